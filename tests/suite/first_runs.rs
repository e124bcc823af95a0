//! A short pipeline starts without its generated program, which is built if it runs again.

use std::time::Instant;

use clflow::opencl::Context;
use clflow::plan::Split;
use clflow::{Buffer, Graph, Options, Pipeline, Runtime};
use tempfile::TempDir;

use crate::support::{PATIENCE, context};

const STAGES: usize = 3;

/// A runtime that learns, with a cache of its own.
struct Cold {
    runtime: Runtime,
    context: Context,
    _cache: TempDir,
}

impl Cold {
    fn new() -> Self {
        Self::with(Options::new())
    }

    fn with(options: Options) -> Self {
        let (context, cache) = (context(1), TempDir::new().unwrap());
        context.set_cache_dir(Some(cache.path().into()));
        let runtime = Runtime::builder().devices(context.clone()).options(options).build().unwrap();
        Self { runtime, context, _cache: cache }
    }

    /// Each run adds `STAGES` to every element of the buffer, in kernels that fuse.
    fn counter(&self) -> (Pipeline, Buffer<u32>) {
        let mut graph = Graph::new();
        let source = "kernel void add_one(global uint* x) { x[get_global_id(0)]++; }";
        // SAFETY: the kernel stays within `x`.
        let program = unsafe { graph.program("main", source) };
        let x = graph.output::<u32>("x", [4096]);
        for _ in 0..STAGES {
            graph.kernel(program, "add_one").global([4096]).args(x);
        }
        (self.runtime.compile(&graph).unwrap(), x)
    }
}

fn launches(pipeline: &Pipeline) -> usize {
    pipeline.plan().traffic().launches as usize
}

#[test]
fn a_pipeline_that_runs_once_builds_only_its_own_program() {
    let cold = Cold::new();
    let (mut pipeline, x) = cold.counter();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(x).unwrap(), [STAGES as u32; 4096]);
    assert_eq!((launches(&pipeline), cold.context.programs().len()), (STAGES, 1));
}

#[test]
fn one_that_runs_on_changes_to_the_optimised_plan_and_keeps_its_state() {
    let cold = Cold::new();
    let (mut pipeline, x) = cold.counter();
    let (start, mut runs) = (Instant::now(), 0);
    while launches(&pipeline) > 1 {
        assert!(start.elapsed() < PATIENCE);
        pipeline.run().unwrap();
        runs += 1;
    }
    assert!(runs > 2, "the second run must not wait for the build");
    assert_eq!(pipeline.get(x).unwrap(), [runs * STAGES as u32; 4096]);
}

#[test]
fn the_second_pipeline_that_wants_a_program_starts_with_it() {
    let cold = Cold::new();
    assert_eq!([cold.counter(), cold.counter()].map(|(pipeline, _)| launches(&pipeline)), [STAGES, 1]);
}

#[test]
fn tuning_and_frames_start_from_the_optimised_plan() {
    let colds = [Cold::new(), Cold::new()];
    let [mut tuned, mut streamed] = colds.each_ref().map(|cold| cold.counter().0);
    tuned.tune().unwrap();
    drop(streamed.frames(2).unwrap());
    assert_eq!((launches(&tuned), launches(&streamed)), (1, 1));
}

#[test]
fn an_option_that_says_always_holds_from_the_first_run() {
    let cold = Cold::with(Options::new().split(Split::Always));
    assert_eq!(launches(&cold.counter().0), 1);
}
