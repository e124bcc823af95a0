//! Random kernels give the same bits with the optimiser as without it, on whichever driver is there.

mod graph;
mod source;

use clflow::file::Loader;
use clflow::plan::{Chain, Split};
use clflow::{Graph, Options, Plan, view};
use fastrand::Rng;

use self::graph::{KERNELS, Pass, generate};
use crate::support::{builder, context, seeds};

/// The plan, and every output after two runs with different keys.
fn run(graph: &Graph, devices: usize, options: Options) -> (Plan, Vec<Vec<u8>>) {
    let mut pipeline = builder(devices).options(options).build().unwrap().compile(graph).unwrap();
    pipeline.run().unwrap();
    pipeline.set_param(graph.find_param::<u32>("key").unwrap(), 12).unwrap();
    pipeline.run().unwrap();
    let outputs = graph.buffers().filter(|buffer| buffer.is_output());
    let outputs = outputs.map(|buffer| pipeline.get_bytes(buffer.id()).unwrap().to_vec()).collect();
    (pipeline.plan().clone(), outputs)
}

/// Returns how many of the graph's kernels the optimiser rewrote.
fn compare(pass: Pass, seed: u64) -> usize {
    let most_items = context(1).devices()[0].capabilities().max_work_group_size;
    let text = generate(pass, most_items, &mut Rng::with_seed(5 * seed + pass as u64)).to_string();
    // It stays behind if the test fails or the driver crashes, for the command to run.
    let path =
        std::env::temp_dir().join(format!("clflow-kernels-{}-{pass:?}-{seed}.json", std::process::id()));
    std::fs::write(&path, text).unwrap();
    // SAFETY: generated kernels keep to the accesses that their graph declares.
    let document = unsafe { Loader::new().open(path.as_path()) }.unwrap();

    let (_, wanted) = run(document.graph(), 1, Options::new().optimize(false));
    let (devices, options) = match pass {
        Pass::Split => (2 + seed as usize % 2, Options::new().split(Split::Always)),
        Pass::Chain => (1, Options::new().chain(Chain::Always)),
        Pass::Guard => (1, Options::new().chain(Chain::Never)),
        Pass::Fuse | Pass::Batch => (1, Options::new()),
    };
    let (plan, found) = run(document.graph(), devices, options);
    let report = view::plan_text(&plan);
    assert!(found == wanted, "the results of {} differ:\n{report}", path.display());
    assert!(
        !report.contains("does not build") && !report.contains("not understood"),
        "{}:\n{report}",
        path.display()
    );
    std::fs::remove_file(path).unwrap();
    let generated = plan.generated_source().unwrap_or_default();
    (0..KERNELS).filter(|index| generated.contains(&format!("_k{index}("))).count()
}

/// Returns how many kernels were rewritten.
fn exercise(pass: Pass) -> usize {
    let seeds = seeds(2);
    let kernels = seeds.clone().count() * KERNELS;
    let rewritten = seeds.map(|seed| compare(pass, seed)).sum();
    println!("{pass:?}: {kernels} kernels agree, of which {rewritten} were rewritten");
    rewritten
}

#[test]
fn fused_kernels_agree() {
    assert!(exercise(Pass::Fuse) > 0);
}

#[test]
fn batched_kernels_agree() {
    assert!(exercise(Pass::Batch) > 0);
}

#[test]
fn split_kernels_agree() {
    assert!(exercise(Pass::Split) > 0);
}

// Whether these two passes take a loop depends on what the driver is trusted with.

#[test]
fn kernels_in_counted_loops_agree() {
    exercise(Pass::Chain);
}

#[test]
fn kernels_in_while_loops_agree() {
    exercise(Pass::Guard);
}
