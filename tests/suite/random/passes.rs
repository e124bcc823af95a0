//! Each pass of the optimiser, alone and with the others, on random graphs that give it work.

use clflow::plan::Split;
use clflow::{Machine, Options, Plan, view};
use fastrand::Rng;

use super::compare;
use super::generate::{Bias, generate_with};
use crate::support::{builder, rounds};

/// What the plan says when each pass has done something.
const FUSE: &str = "fused into";
const BATCH: &str = "batched: ";
const SPLIT: &str = "split over";
const UNROLL: &str = "unrolled, to batch";
const RENAME: &str = "overwrites a new";

fn fired(plan: &Plan) -> Vec<&'static str> {
    let text = view::plan_text(plan);
    assert!(!text.contains("nothing is optimised") && !text.contains("does not build"), "{text}");
    [FUSE, BATCH, SPLIT, UNROLL, RENAME].into_iter().filter(|words| text.contains(words)).collect()
}

/// Runs the first few graphs in which these passes fire: just these, unless there are over two.
fn exercise(passes: &[&str], bias: Bias, devices: usize, split: Split) {
    let (options, mut runs) = (Options::new().split(split), 0);
    let runtime = builder(devices).options(options.clone()).learn(false).build().unwrap();
    let wanted = rounds(40).div_ceil(10);
    let suits = |plan: &Plan| {
        let fired = fired(plan);
        fired == passes || passes.len() > 2 && fired.starts_with(passes)
    };
    for seed in 0..400 * wanted {
        let case = generate_with(seed, devices, bias);
        let described = Plan::new(&case.graph, &Machine::with_gpus(devices), &options).unwrap();
        if suits(&described) && suits(&runtime.plan(&case.graph).unwrap()) {
            assert_eq!(described.verify(), Ok(()), "seed {seed}");
            compare(&runtime, case, &mut Rng::with_seed(!seed), seed);
            runs += 1;
        }
        if runs == wanted {
            return;
        }
    }
    panic!("only {runs} graphs made just {passes:?} fire");
}

#[test]
fn fusing_changes_no_result() {
    exercise(
        &[FUSE],
        Bias { kinds: &[1, 1, 1, 1, 2, 2, 2, 3, 4, 8, 10, 11, 12, 14], wide: true, ..Bias::default() },
        2,
        Split::Never,
    );
}

#[test]
fn batching_changes_no_result() {
    exercise(
        &[BATCH],
        Bias { kinds: &[0, 0, 0, 5, 5, 3, 4, 7, 8, 10, 11, 12, 14], wide: false, ..Bias::default() },
        2,
        Split::Never,
    );
}

#[test]
fn unrolling_changes_no_result() {
    exercise(
        &[BATCH, UNROLL],
        Bias { kinds: &[0, 1, 5, 12, 14], wide: false, ..Bias::default() },
        1,
        Split::Never,
    );
}

#[test]
fn splitting_changes_no_result() {
    exercise(
        &[SPLIT],
        Bias { kinds: &[4, 4, 4, 3, 0, 8, 10, 12, 14], wide: true, ..Bias::default() },
        3,
        Split::Always,
    );
}

#[test]
fn renaming_changes_no_result() {
    exercise(&[RENAME], Bias { kinds: &[4, 4, 4, 8, 11], wide: true, ..Bias::default() }, 2, Split::Never);
}

#[test]
fn all_passes_together_change_no_result() {
    let bias = Bias { kinds: &[1, 1, 1, 2, 2, 4, 5, 5, 5, 5, 8, 11, 12], wide: true, ..Bias::default() };
    exercise(&[FUSE, BATCH, SPLIT], bias, 3, Split::Always);
}
