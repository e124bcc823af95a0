//! Random kernels give the same bits with the optimiser as without it, on whichever driver is there.

mod divisions;
mod graph;
mod indices;
mod source;
mod stencils;
mod unloadable;

use std::path::PathBuf;

use clflow::file::{Document, Loader};
use clflow::plan::{Chain, Split};
use clflow::{Graph, Options, Plan, Source, view};
use fastrand::Rng;

use self::graph::{KERNELS, Limits, Pass, cautious, generate};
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

/// Saves a graph and opens it. The file stays behind if the test fails, for the command to run.
fn open(graph: &serde_json::Value, name: &str) -> (PathBuf, Document) {
    let path = std::env::temp_dir().join(format!("clflow-kernels-{}-{name}.json", std::process::id()));
    std::fs::write(&path, graph.to_string()).unwrap();
    // SAFETY: generated kernels keep to the accesses that their graph declares.
    let document = unsafe { Loader::new().open(path.as_path()) }.unwrap();
    (path, document)
}

fn limits() -> Limits {
    let context = context(1);
    // A device may report a larger work-group than any kernel can have.
    let program = context.program(0, &Source::new("kernel void k(int a) {}")).unwrap();
    Limits {
        most_items: program.signatures()[0].max_work_group_size,
        // PoCL miscompiles or crashes on some such kernels, with no optimiser involved.
        nests_barriers: context.devices()[0].platform_name() != "Portable Computing Language",
    }
}

/// Returns how many of the graph's kernels the optimiser rewrote.
fn compare(pass: Pass, seed: u64, limits: Limits) -> usize {
    let graph = generate(pass, limits, &mut Rng::with_seed(5 * seed + pass as u64));
    let (plain_path, plain) = open(&cautious(&graph), &format!("{pass:?}-{seed}-plain"));
    let (_, wanted) = run(plain.graph(), 1, Options::new().optimize(false));
    std::fs::remove_file(plain_path).unwrap();

    let (path, document) = open(&graph, &format!("{pass:?}-{seed}"));
    let (devices, options) = match pass {
        Pass::Split => (2 + seed as usize % 2, Options::new().split(Split::Always)),
        Pass::Chain | Pass::Sequence => (1, Options::new().chain(Chain::Always)),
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
    let limits = limits();
    let counts: Vec<_> = seeds(3).map(|seed| compare(pass, seed, limits)).collect();
    let rewritten = counts.iter().sum();
    println!("{pass:?}: {} kernels agree, of which {rewritten} were rewritten", counts.len() * KERNELS);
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

// Whether these passes take a loop depends on what the driver is trusted with.

#[test]
fn kernels_in_counted_loops_agree() {
    exercise(Pass::Chain);
}

#[test]
fn kernels_in_loops_that_change_their_sizes_agree() {
    exercise(Pass::Sequence);
}

#[test]
fn kernels_in_while_loops_agree() {
    exercise(Pass::Guard);
}
