//! Pipelines learn what their kernels cost, remember it, and plan again without losing anything.

use std::fs;
use std::path::{Path, PathBuf};

use clflow::opencl::{self, Context};
use clflow::{Buffer, DeviceKind, Graph, Machine, Options, Pipeline, Runtime};
use fastrand::Rng;
use tempfile::TempDir;

use crate::random::generate::generate;
use crate::random::{compare, options};
use crate::support::{Log, graph, rounds};

/// So many copies of the first device, with a cache of their own.
fn context(count: usize, cache: &Path) -> Context {
    let context = Context::from_devices(&vec![opencl::devices().unwrap()[0].clone(); count]).unwrap();
    context.set_cache_dir(Some(cache.to_owned()));
    context
}

fn learning(context: &Context) -> Runtime {
    Runtime::builder().devices(context.clone()).options(Options::new().optimize(false)).build().unwrap()
}

fn cost_files(cache: &Path) -> Vec<PathBuf> {
    fs::read_dir(cache.join("costs-1")).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Two independent kernels of one work item, which count to `rounds`.
fn slow_pair(rounds: u32) -> (Graph, Buffer<u32>) {
    let (mut graph, program) = graph();
    let from = graph.data("from", [1], &[7u32]);
    let outputs = ["a", "b"].map(|name| graph.output::<u32>(name, [1]));
    for to in outputs {
        graph.kernel(program, "slow_copy").global([1]).args((from.read(), to.overwrite(), rounds));
    }
    (graph, outputs[0])
}

/// Whether the runtime knows that a graph's kernels take much longer than their size suggests.
fn knows(runtime: &Runtime, graph: &Graph) -> bool {
    runtime.plan(graph).unwrap().simulate().lower_bound_seconds > 100e-6
}

fn calls_of_a_run(context: &Context, pipeline: &mut Pipeline) -> u64 {
    let before = context.calls();
    pipeline.run().unwrap();
    context.calls() - before
}

#[test]
fn one_run_teaches_later_runtimes_unless_they_do_not_learn() {
    let (cache, (graph, _)) = (TempDir::new().unwrap(), slow_pair(2_000_000));
    let context = context(1, cache.path());
    let fixed = || Runtime::builder().devices(context.clone()).learn(false).build().unwrap();
    fixed().compile(&graph).unwrap().run().unwrap();
    assert!(cost_files(cache.path()).is_empty() && !knows(&learning(&context), &graph));
    learning(&context).compile(&graph).unwrap().run().unwrap();
    assert!(knows(&learning(&context), &graph) && !knows(&fixed(), &graph));
}

#[test]
fn one_kernel_with_different_counts_has_different_costs() {
    let cache = TempDir::new().unwrap();
    let runtime = learning(&context(1, cache.path()));
    let [short, long] = [1, 20_000_000].map(|rounds| slow_pair(rounds).0);
    for graph in [&short, &long] {
        runtime.compile(graph).unwrap().run_times(3).unwrap();
    }
    let [short, long] =
        [short, long].map(|graph| runtime.plan(&graph).unwrap().simulate().lower_bound_seconds);
    assert!(long > 4.0 * short, "{short} and {long}");
}

#[test]
fn a_damaged_or_unwritable_cache_is_only_forgotten() {
    let (cache, (graph, output)) = (TempDir::new().unwrap(), slow_pair(2_000_000));
    let context = context(1, cache.path());
    let run = || {
        let mut pipeline = learning(&context).compile(&graph).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(output).unwrap(), [7]);
    };
    run();
    let file = cost_files(cache.path()).remove(0);
    let good = fs::read_to_string(&file).unwrap();
    let negative = good.replace("\"micros\":", "\"micros\":-");
    for damaged in [&[0xff, 0][..], b"", &good.as_bytes()[..good.len() / 2], negative.as_bytes()] {
        fs::write(&file, damaged).unwrap();
        assert!(!knows(&learning(&context), &graph));
        run();
        assert!(knows(&learning(&context), &graph));
    }
    fs::remove_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file.parent().unwrap(), "not a folder").unwrap();
    run();
}

#[test]
fn writers_of_one_cache_keep_what_the_others_saved() {
    let (cache, (first, _)) = (TempDir::new().unwrap(), slow_pair(2_000_000));
    let mut second = Graph::new();
    // SAFETY: it is launched as in `slow_pair`.
    let program = unsafe { second.program("other", concat!(include_str!("kernels.cl"), "\n")) };
    for name in ["a", "b"] {
        let (from, to) = (second.buffer::<u32>("", [1]), second.buffer::<u32>(name, [1]));
        second.kernel(program, "slow_copy").global([1]).args((from.read(), to.overwrite(), 2_000_000u32));
    }
    let context = context(1, cache.path());
    // Both have read the empty cache before either writes.
    let pipelines = [&first, &second].map(|graph| learning(&context).compile(graph).unwrap());
    pipelines.into_iter().for_each(|mut pipeline| _ = pipeline.run().unwrap());
    assert!(knows(&learning(&context), &first) && knows(&learning(&context), &second));

    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| learning(&context).compile(&first).unwrap().run().unwrap());
        }
    });
    assert!(knows(&learning(&context), &first) && knows(&learning(&context), &second));
    assert_eq!(cost_files(cache.path()).len(), 1);
}

#[test]
fn timing_stops_once_costs_settle_and_never_starts_where_it_can_change_nothing() {
    let cache = TempDir::new().unwrap();
    let context = context(1, cache.path());
    let fixed =
        Runtime::builder().devices(context.clone()).options(Options::new().optimize(false)).learn(false);
    let fixed = fixed.build().unwrap();
    let calls = |runtime: &Runtime, graph: &Graph| {
        let mut pipeline = runtime.compile(graph).unwrap();
        (0..6).map(|_| calls_of_a_run(&context, &mut pipeline)).collect::<Vec<_>>()
    };
    let (pair, _) = slow_pair(500_000);
    let (plain, learned) = (calls(&fixed, &pair), calls(&learning(&context), &pair));
    assert!(learned[1] > plain[1] && learned[5] <= plain[5], "{learned:?} against {plain:?}");

    let (mut chain, program) = graph();
    let x = chain.output::<u32>("x", [64]);
    (0..3).for_each(|_| _ = chain.kernel(program, "add").global([64]).args((x.read_write(), 1u32)));
    assert_eq!(calls(&learning(&context), &chain), calls(&fixed, &chain));
}

#[test]
fn a_long_loop_is_timed_for_only_a_few_rounds() {
    let cache = TempDir::new().unwrap();
    let (context, (mut graph, program)) = (context(1, cache.path()), graph());
    let buffers = ["x", "y"].map(|name| graph.output::<u32>(name, [64]));
    graph.repeat(500, |graph, _| {
        buffers
            .iter()
            .for_each(|x| _ = graph.kernel(program, "add").global([64]).args((x.read_write(), 1u32)));
    });
    let [plain, learned] = [false, true].map(|learn| {
        let runtime = Runtime::builder().devices(context.clone()).options(Options::new().optimize(false));
        let mut pipeline = runtime.learn(learn).build().unwrap().compile(&graph).unwrap();
        let calls = calls_of_a_run(&context, &mut pipeline);
        assert_eq!(pipeline.get(buffers[1]).unwrap(), [500; 64]);
        calls
    });
    assert!(learned < plain + 500, "{learned} against {plain}");
}

#[test]
fn wrong_hints_are_corrected_in_a_live_pipeline_that_keeps_its_state() {
    let cache = TempDir::new().unwrap();
    let (context, (mut graph, program), log) = (context(2, cache.path()), graph(), Log::default());
    // Enough to fill a device, or the two would simply overlap on one.
    let units = context.devices()[0].capabilities().compute_units as usize;
    let len = if context.devices()[0].kind() == DeviceKind::Gpu { 512 * units } else { 64.max(units) };
    let (step, sum) = (graph.param("step", 1u32), graph.output::<u32>("sum", [len]));
    let hidden = ["x", "y"].map(|name| graph.buffer::<u32>(name, [len]));
    for x in hidden {
        graph.kernel(program, "add").global([len]).args((x.read_write(), step)).cost_us(1e6);
    }
    let args = (hidden[0].read(), hidden[1].read(), sum.overwrite());
    graph.kernel(program, "sum2").global([len]).args(args).cost_us(1.0).on_complete(log.callback());
    let runtime = learning(&context);
    let mut pipeline = runtime.compile(&graph).unwrap();
    pipeline.set_param(step, 3).unwrap();
    let on_both = |stats: clflow::run::Stats| !stats.traffic.launches_per_device.contains(&0);
    assert!(on_both(pipeline.run().unwrap()));
    let mut runs = 2;
    while on_both(pipeline.run().unwrap()) {
        runs += 1;
        assert!(runs < 5000, "the plan never changed");
    }
    assert!(pipeline.plan().traffic().launches_per_device.contains(&0));
    assert_eq!(pipeline.get(sum).unwrap(), vec![6 * runs; len]);
    assert_eq!(log.take().len(), runs as usize);
}

#[test]
fn a_chain_opens_one_device_and_host_nodes_open_none() {
    let cache = TempDir::new().unwrap();
    let (context, mut hosted) = (context(3, cache.path()), Graph::new());
    let x = hosted.output::<u32>("x", [1]);
    hosted.host("", (x.read_write(),), |_| Ok(()));
    learning(&context).compile(&hosted).unwrap().run_times(10).unwrap();
    assert_eq!(context.calls(), 0);

    let (mut chain, program) = graph();
    let x = chain.output::<u32>("x", [64]);
    (0..3).for_each(|_| _ = chain.kernel(program, "add").global([64]).args((x.read_write(), 1u32)));
    learning(&context).compile(&chain).unwrap().run_times(10).unwrap();
    assert_eq!(context.programs().len(), 1);
}

#[test]
fn calibration_is_done_once_and_gives_a_machine_file() {
    let cache = TempDir::new().unwrap();
    let context = context(2, cache.path());
    let guessed = learning(&context).machine().unwrap();
    let measured = learning(&context).calibrate().unwrap();
    assert_ne!(measured.devices[0].speed, guessed.devices[0].speed);
    assert_eq!(measured.devices[0], measured.devices[1]);
    let calls = context.calls();
    assert_eq!(learning(&context).calibrate().unwrap(), measured);
    assert_eq!(context.calls(), calls);
    assert_eq!(Machine::from_json(&measured.to_json()), Ok(measured));
}

#[test]
fn random_graphs_keep_their_results_while_they_learn_and_plan_again() {
    let context = crate::support::context(2);
    context.set_cache_dir(None);
    for seed in 1000..1000 + rounds(40) {
        let mut rng = Rng::with_seed(!seed);
        let runtime = Runtime::builder().devices(context.clone()).options(options(&mut rng));
        compare(&runtime.profile(seed % 8 == 0).build().unwrap(), generate(seed, 2), &mut rng, seed);
    }
}

#[test]
fn a_while_loop_is_predicted_by_the_rounds_that_it_took() {
    let (cache, (mut graph, program)) = (TempDir::new().unwrap(), graph());
    let (left, flag) = (graph.data("left", [1], &[200u32]), graph.data("flag", [1], &[1u32]));
    graph.repeat_while(flag, 1000, |graph, _| {
        graph.kernel(program, "count_down").global([1]).args((left.read_write(), flag.overwrite()));
    });
    // The optimiser would run a few rounds past the last.
    let runtime = Runtime::builder().options(Options::new().optimize(false));
    let runtime = runtime.devices(context(1, cache.path())).profile(true).build().unwrap();
    let downloading = || runtime.plan(&graph).unwrap().simulate().devices[0].download_seconds;
    let guessed = downloading();
    runtime.compile(&graph).unwrap().run().unwrap();
    assert!((downloading() / guessed - 200.0 / 16.0).abs() < 0.1);
}
