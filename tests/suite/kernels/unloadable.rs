//! A kernel that PoCL 7.1 builds and then cannot load gives its result or an error, and never stale data.

use clflow::{Graph, Options};

use crate::support::builder;

/// No other test may use this name: PoCL 7.1 would run that kernel instead.
const KERNEL: &str = "choose_an_axis";
const SOURCE: &str = "kernel void choose_an_axis(global uint* x) {
    size_t i = get_global_id(0);
    x[i] = x[i] < 3 ? (uint)get_local_size(0) : (uint)get_local_size(2);
}";

fn assert_right_or_refused(outcome: clflow::Result<Vec<u32>>) {
    match outcome {
        Ok(sizes) => assert_eq!(sizes, [4; 8]),
        Err(error) => {
            assert!(error.to_string().contains(&format!("failed to run kernel `{KERNEL}`")), "{error}")
        }
    }
}

#[test]
fn in_each_run_of_a_pipeline() {
    let mut graph = Graph::new();
    // SAFETY: each work item touches its own element.
    let program = unsafe { graph.program("main", SOURCE) };
    let x = graph.output::<u32>("x", [8]);
    graph.fill(x, 0);
    graph.kernel(program, KERNEL).global([8]).local([4]).args((x,));
    let runtime = builder(1).options(Options::new().optimize(false)).build().unwrap();
    let mut pipeline = runtime.compile(&graph).unwrap();
    for _ in 0..3 {
        assert_right_or_refused(pipeline.run().and_then(|_| Ok(pipeline.get(x)?.to_vec())));
    }
}

#[test]
fn on_a_stream() {
    let mut stream = builder(1).build().unwrap().stream().unwrap();
    // SAFETY: each work item touches its own element.
    let program = unsafe { stream.program("main", SOURCE) };
    let x = stream.buffer::<u32>("x", [8]).unwrap();
    stream.fill(x, 0).unwrap();
    stream.kernel(program, KERNEL).global([8]).local([4]).args((x,)).enqueue().unwrap();
    assert_right_or_refused(stream.get(x).map(|sizes| sizes.to_vec()));
}
