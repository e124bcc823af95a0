//! The optimiser takes fewer launches, less memory or more devices, and changes no bit of any result.

mod batch;
mod chain;
mod divisions;
mod fuse;
mod infer;
mod meaning;
mod memory;
mod ordinary;
mod programs;
mod split;
mod stencil;
mod tune;
mod vectors;

use clflow::graph::Program;
use clflow::plan::Split;
use clflow::run::Stats;
use clflow::{Buffer, Graph, Options, Pipeline, Plan, view};

use crate::support::{builder, context};

/// Too many work items to be batched.
const N: usize = 2048;

fn graph() -> (Graph, Program) {
    let mut graph = Graph::new();
    // SAFETY: each test launches these within its buffers, as it declares.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    (graph, program)
}

fn floats(graph: &mut Graph, name: &str, shape: &[usize]) -> Buffer<f32> {
    let values: Vec<_> = (0..shape.iter().product()).map(|i| (i % 997) as f32 / 7.0).collect();
    graph.data(name, shape, &values)
}

fn words(graph: &mut Graph, name: &str, shape: &[usize]) -> Buffer<u32> {
    let seed = graph.buffers().count() as u32;
    let values: Vec<_> = (0..shape.iter().product::<usize>() as u32).map(|i| i * 13 + seed).collect();
    let buffer = graph.data(name, shape, &values);
    graph.mark_output(buffer)
}

/// Runs a graph twice with and twice without the optimiser, calling `between` in between, and checks
/// that the outputs agree. Returns the optimised plan, and what its second run did.
fn compare_with(
    graph: &Graph,
    devices: usize,
    options: Options,
    between: impl Fn(&mut Pipeline),
) -> (Plan, Stats) {
    let [plain, ours] =
        [(1, Options::new().optimize(false)), (devices, options)].map(|(devices, options)| {
            let mut pipeline = builder(devices).options(options).build().unwrap().compile(graph).unwrap();
            pipeline.run().unwrap();
            between(&mut pipeline);
            let stats = pipeline.run().unwrap();
            let outputs = graph.buffers().filter(|buffer| buffer.is_output());
            let outputs: Vec<_> =
                outputs.map(|buffer| pipeline.get_bytes(buffer.id()).unwrap().to_vec()).collect();
            (outputs, pipeline.plan().clone(), stats)
        });
    assert!(plain.0 == ours.0, "the results differ:\n{}", ours.1.generated_source().unwrap_or_default());
    assert!(plain.0.iter().flatten().any(|&byte| byte != 0));
    (ours.1, ours.2)
}

fn compare(graph: &Graph) -> (Plan, Stats) {
    compare_with(graph, 1, Options::new(), |_| {})
}

fn compare_split(graph: &Graph, devices: usize) -> (Plan, Stats) {
    compare_with(graph, devices, Options::new().split(Split::Always), |_| {})
}

/// Whether the driver is trusted with a kernel's barriers inside generated loops and branches.
fn wraps_barriers() -> bool {
    context(1).devices()[0].platform_name() != "Portable Computing Language"
}

#[track_caller]
fn assert_launches((plan, stats): &(Plan, Stats), launches: u64) {
    assert_eq!(stats.traffic.launches, launches, "{}", view::plan_text(plan));
}

#[track_caller]
fn assert_says(plan: &Plan, words: &str) {
    let text = view::plan_text(plan);
    assert!(text.contains(words), "{text}");
}

/// Whether the driver is trusted to split a kernel with barriers, as PoCL is only up to version 3.
fn splits_barriers() -> bool {
    wraps_barriers() || context(1).devices()[0].name().starts_with("pthread")
}
