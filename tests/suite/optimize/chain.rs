//! Loops of short, wide kernels run in few launches, whose work-groups wait for each other.

use clflow::graph::Program;
use clflow::opencl::Source;
use clflow::plan::{Chain, Split};
use clflow::run::Stats;
use clflow::{Buffer, Graph, Local, Machine, Options, Pipeline, Plan, view};

use super::{N, assert_launches, assert_says, compare_with, floats, graph, words};
use crate::random;
use crate::random::generate::{Bias, generate_with};
use crate::support::{builder, context, rounds};

fn compare(graph: &Graph, between: impl Fn(&mut Pipeline)) -> (Plan, Stats) {
    compare_with(graph, 1, Options::new().chain(Chain::Always), between)
}

/// Moves every element to another work-group, so that a step that starts early is noticed.
fn stir(graph: &mut Graph, program: Program, from: Buffer<u32>, to: Buffer<u32>, len: usize) {
    graph.kernel(program, "stir").global([len]).args((from.read(), to.overwrite(), len));
}

fn ping_pong(len: usize, rounds: u32) -> (Graph, clflow::Param<u32>) {
    let (mut graph, program) = graph();
    let ([a, b], rounds) =
        (["a", "b"].map(|name| words(&mut graph, name, &[len])), graph.param("rounds", rounds));
    graph.repeat(rounds, |graph, _| {
        stir(graph, program, a, b, len);
        graph.swap(a, b);
    });
    (graph, rounds)
}

#[test]
fn many_rounds_share_a_launch_and_their_number_can_change() {
    let (graph, rounds) = ping_pong(N + 5, 301);
    for (count, launches) in [(0, 0), (1, 1), (2, 1), (64, 1), (65, 2), (130, 3)] {
        assert_launches(&compare(&graph, |pipeline| pipeline.set_param(rounds, count).unwrap()), launches);
    }
}

#[test]
fn every_work_group_sees_what_the_others_wrote() {
    let is_gpu = context(1).devices()[0].kind() == clflow::DeviceKind::Gpu;
    for len in [300, 20_000, 250_000] {
        let (plan, _) = compare(&ping_pong(len, if is_gpu { 20_000 } else { 100 }).0, |_| {});
        assert_says(&plan, "chained: 64 rounds take one launch");
    }
}

/// Each launch is shorter than the last, and needs all of that one.
fn shrinking(launches: usize) -> Graph {
    let (mut graph, program) = graph();
    let sides = ["a", "b"].map(|name| words(&mut graph, name, &[20_000]));
    for nth in 0..launches {
        let (from, to, len) = (sides[nth % 2], sides[1 - nth % 2], 20_000 - 37 * nth);
        graph.kernel(program, "stir").global([len]).args((from.read(), to.write(), len));
    }
    graph
}

#[test]
fn a_sequence_of_changing_sizes_takes_few_launches_of_one_kernel() {
    let compared = compare(&shrinking(83), |_| {});
    assert_launches(&compared, 10 + 3);
    assert_eq!(compared.0.generated_source().unwrap().matches("void clflow_chain").count(), 1);
}

#[test]
fn by_default_only_a_long_sequence_is_chained() {
    let mut machine = Machine::with_gpus(1);
    machine.devices[0].platform = "NVIDIA CUDA".into();
    let launches =
        |count| Plan::new(&shrinking(count), &machine, &Options::new()).unwrap().traffic().launches;
    assert_eq!([40, 80].map(launches), [40, 10]);
}

#[test]
fn the_fence_is_one_that_the_driver_is_known_to_honour() {
    let (plan, _) = compare(&ping_pong(N, 2).0, |_| {});
    let check =
        "#if !defined(__NV_CL_C_VERSION) && !defined(POCL_DEVICE_ADDRESS_BITS)\n#error neither\n#endif\n";
    let source = Source::new(check.to_owned() + plan.generated_source().unwrap());
    context(1).program(0, &source).unwrap();
}

#[test]
fn kernels_keep_their_ids_barriers_and_local_memory() {
    let (mut graph, program) = graph();
    let [x, y, z] = ["x", "y", "z"].map(|name| words(&mut graph, name, &[N]));
    let total = words(&mut graph, "total", &[1]);
    graph.repeat(5, |graph, round| {
        graph.kernel(program, "reverse").global([N / 4, 4]).local([16, 4]).args((x, Local(256), round + 1));
        graph.kernel(program, "sum").global([64]).local([64]).args((x, total));
        let ask = graph.kernel(program, "ask").global([12, 6, 4]).local([3, 2, 2]).offset([1, 2, 3]);
        ask.args((y, 13, 8));
        graph.kernel(program, "spread").global([N]).args((y, total));
        graph.copy_range(y.read().range(7..1007), z, 3);
        graph.fill_range(y.overwrite().range(100..900), round * 3);
        stir(graph, program, z, x, N);
    });
    let outcome = compare(&graph, |_| {});
    assert_launches(&outcome, if super::wraps_barriers() { 5 } else { 25 });
}

#[test]
fn fused_kernels_and_a_cycle_of_three_buffers_are_chained() {
    let (mut graph, program) = graph();
    let [a, b, c, t] = ["a", "b", "c", "t"].map(|name| floats(&mut graph, name, &[N]));
    [a, b, c].into_iter().for_each(|each| _ = graph.mark_output(each));
    graph.repeat(11, |graph, _| {
        graph.kernel(program, "scale").global([N]).args((
            a.read().element(),
            t.overwrite().element(),
            0.3,
            N,
        ));
        graph.kernel(program, "shift").global([N]).args((
            t.read().element(),
            b.overwrite().element(),
            0.7,
            N,
        ));
        graph.kernel(program, "smooth").global([64, 32]).args((b.read(), c.overwrite(), 64, 32));
        graph.swap(a, b);
        graph.swap(a, c);
    });
    let outcome = compare(&graph, |_| {});
    assert_says(&outcome.0, "fused into");
    // Nine rounds, and two of two launches each.
    assert_launches(&outcome, 5);
}

#[test]
fn rounds_share_a_launch_though_their_scalars_follow_the_counter() {
    for (rounds, launches) in [(150, 5), (151, 151)] {
        let (mut graph, program) = graph();
        let [a, b] = ["a", "b"].map(|name| words(&mut graph, name, &[N]));
        graph.repeat(rounds, |graph, round| {
            stir(graph, program, a, b, N);
            graph.kernel(program, "mix_in").global([1]).args((b, a, (round - 200) * -3));
            graph.swap(a, b);
        });
        assert_launches(&compare(&graph, |_| {}), launches);
    }
}

#[test]
fn a_tiny_inner_loop_joins_the_chain_around_it() {
    let (mut graph, program) = graph();
    let [a, b] = ["a", "b"].map(|name| words(&mut graph, name, &[N]));
    graph.repeat(8, |graph, _| {
        graph.repeat(3, |graph, stage| {
            stir(graph, program, a, b, N);
            graph.kernel(program, "mix_in").global([1]).args((a, b, stage));
        });
        graph.copy(b, a);
    });
    assert_launches(&compare(&graph, |_| {}), 1);
}

#[test]
fn a_while_loop_ends_in_the_same_round() {
    for swaps in [false, true] {
        let (mut graph, program) = graph();
        let ([a, b], left) =
            (["a", "b"].map(|name| words(&mut graph, name, &[N])), graph.buffer::<u32>("left", [1]));
        graph.fill(left, 37);
        graph.repeat_while(left, 37, |graph, _| {
            stir(graph, program, a, b, N);
            graph.kernel(program, "count_down").global([1]).args(left);
            if swaps { _ = graph.swap(a, b) } else { stir(graph, program, b, a, N) }
        });
        assert_says(&compare(&graph, |_| {}).0, "chained: each round takes one launch");
    }
}

#[test]
fn by_default_only_short_kernels_on_a_known_gpu_are_chained() {
    let chained = |graph: &Graph, platform: &str, chain: Chain| {
        let may_chain = platform == "NVIDIA CUDA" && chain != Chain::Never;
        let options = Options::new().chain(chain);
        let mut machine = Machine::with_gpus(1);
        machine.devices[0].platform = platform.into();
        let plan = Plan::new(graph, &machine, &options).unwrap();
        assert_eq!(plan.verify(), Ok(()));
        let report = view::plan_text(&plan);
        let is_chained = report.contains("chained");
        // Where a loop could have been, the plan says why it was not.
        assert!(is_chained || !may_chain || report.contains("not run as a chain: "), "{report}");
        is_chained
    };
    let [short, long] = [N, 1 << 22].map(|len| ping_pong(len, 100).0);
    assert!(chained(&short, "NVIDIA CUDA", Chain::Auto));
    assert!(!chained(&short, "NVIDIA CUDA", Chain::Never));
    assert!(!chained(&long, "NVIDIA CUDA", Chain::Auto));
    assert!(!chained(&short, "Portable Computing Language", Chain::Auto));
    for (rounds, local, wanted) in [(9, 256, true), (9, 32, false), (1, 256, false)] {
        let (mut graph, program) = graph();
        let x = words(&mut graph, "x", &[1]);
        graph.repeat(rounds, |graph, _| {
            _ = graph.kernel(program, "spin").global([N]).local([local]).args((x, 5))
        });
        assert_eq!(chained(&graph, "NVIDIA CUDA", Chain::Auto), wanted, "{rounds} of {local}");
    }
    assert!(!chained(&short, "another", Chain::Always));
}

#[test]
fn random_graphs_keep_their_results() {
    let runtime =
        builder(2).options(Options::new().chain(Chain::Always).split(Split::Never)).build().unwrap();
    let bias = Bias { kinds: &[0, 1, 1, 2, 3, 4, 5, 7, 10, 11, 12, 14, 14], wide: true, ..Bias::default() };
    let chained = |&seed: &u64| {
        let plan = runtime.plan(&generate_with(seed, 2, bias).graph).unwrap();
        let text = view::plan_text(&plan);
        assert!(!text.contains("nothing is optimised"), "{text}");
        text.contains("chained: ")
    };
    let wanted = rounds(40).div_ceil(8);
    let seeds: Vec<_> = (0..100 * wanted).filter(chained).take(wanted as usize).collect();
    assert_eq!(seeds.len() as u64, wanted);
    for seed in seeds {
        random::compare(&runtime, generate_with(seed, 2, bias), &mut fastrand::Rng::with_seed(!seed), seed);
    }
}
