//! A library call is a node of a graph.

#[path = "../../examples/libraries/main.rs"]
mod example;

use clflow::file::{self, Loader};
use clflow::graph::{HostError, NodeKind};
use clflow::opencl::{Event, Foreign};
use clflow::{Error, Graph};

use crate::support::{builder, graph, runtime};

/// Stands for a library: copies the first buffer to the second, from the element that its scalar gives.
fn copy_to(call: Foreign<'_>) -> Result<Option<Event>, HostError> {
    let bytes = 4 * call.shapes[0].iter().product::<usize>();
    let at = bytes * call.scalars.first().map_or(0, |row| row.to_f64() as usize);
    call.queue.copy(&call.memory[0], 0, &call.memory[1], at, bytes, &[], false)?;
    Ok(None)
}

#[test]
fn clblast_and_clfft_run_between_kernels_in_a_loop() {
    example::main().unwrap();
}

/// Row `i` of `rows` gets `i + 1`, by a call in a loop that runs on the `last` device.
pub fn history(last: usize) -> Graph {
    let (mut graph, program) = graph();
    let n = graph.size("n");
    let x = graph.input::<u32>("x", n);
    let rows = graph.output::<u32>("rows", clflow::dims![3, n]);
    graph.repeat(3, |graph, round| {
        graph.kernel(program, "add").global(n).args((x, 1)).device(0);
        graph.foreign("copy_to", (x.read(), rows.write(), round), copy_to).device(last);
    });
    graph
}

pub fn check_history(graph: &Graph, runtime: &clflow::Runtime) {
    let mut pipeline = runtime.compile(graph).unwrap();
    for n in [2, 0, 5] {
        pipeline.set(graph.find::<u32>("x").unwrap(), &vec![0; n]).unwrap();
        pipeline.run().unwrap();
        let expected: Vec<u32> = (1..=3).flat_map(|row| vec![row; n]).collect();
        assert_eq!(pipeline.get(graph.find::<u32>("rows").unwrap()).unwrap(), expected);
    }
}

#[test]
fn a_call_in_a_loop_gets_the_counter_and_the_data_of_another_device() {
    check_history(&history(1), &runtime(2));
    check_history(&history(0), &builder(1).profile(true).build().unwrap());
}

#[test]
fn work_on_another_queue_is_ordered_by_the_events() {
    let (mut graph, program) = graph();
    let [x, slow, copied] = ["x", "slow", "copied"].map(|name| graph.buffer::<u32>(name, [64]));
    let y = graph.output::<u32>("y", [64]);
    let runtime = runtime(1);
    let own = runtime.context().unwrap().queue(0, false).unwrap();
    graph.fill(x, 7);
    graph.kernel(program, "slow_copy").global([64]).args((x, slow, 100_000));
    graph.foreign("aside", (slow.read(), copied.overwrite()), move |call| {
        Ok(own.copy(&call.memory[0], 0, &call.memory[1], 0, 256, call.waits, true)?)
    });
    graph.kernel(program, "scale").global([64]).args((copied, y, 2));
    let mut pipeline = runtime.compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(y).unwrap(), [14; 64]);
}

#[test]
fn an_error_or_a_panic_fails_the_node_and_the_next_run_goes_ahead() {
    let mut graph = Graph::new();
    let (x, y) = (graph.data::<u32>("x", [2], &[4, 5]), graph.output::<u32>("y", [2]));
    let (how, row) = (graph.param("how", 0u32), graph.param("row", 0u32));
    graph.foreign("moody", (x.read(), y.overwrite(), row, how), |call| match call.scalars[1].to_f64() {
        0.0 => Err("not today".into()),
        1.0 => panic!("never"),
        _ => copy_to(call),
    });
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    for (value, cause) in [(0, "not today"), (1, "never")] {
        pipeline.set_param(how, value).unwrap();
        let message = pipeline.run().unwrap_err().to_string();
        assert!(message.starts_with("node `moody` failed") && message.contains(cause), "{message}");
        assert!(matches!(pipeline.get(y), Err(Error::Spoiled { .. })));
    }
    pipeline.set_param(how, 2).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(y).unwrap(), [4, 5]);
}

#[test]
fn an_empty_buffer_to_read_is_refused() {
    let mut graph = Graph::new();
    let (x, y) = (graph.buffer::<u32>("x", [0]), graph.output::<u32>("y", [2]));
    graph.foreign("copy_to", (x.read(), y.write()), copy_to);
    assert!(graph.validate().unwrap_err().to_string().contains("`x`, so that has no memory object"));
}

#[test]
fn a_call_is_saved_and_loaded_by_name() {
    let mut graph = Graph::new();
    let (x, y) = (graph.data::<u32>("x", [2], &[4, 5]), graph.output::<u32>("y", [4]));
    let row = graph.param("row", 1u32);
    graph.foreign("copy_to", (x.read(), y.write(), row), copy_to).name("second");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("g.toml");
    file::save(&graph, &path).unwrap();
    // SAFETY: it has no programs.
    let open = |loader: Loader| unsafe { loader.open(&path) };
    assert!(
        open(Loader::new()).unwrap_err().to_string().contains("no registered library call named `copy_to`")
    );

    let loaded = open(Loader::new().foreign("copy_to", copy_to)).unwrap().into_graph();
    assert_eq!(loaded.nodes().map(|node| loaded.kind(node)).collect::<Vec<_>>(), [NodeKind::Foreign]);
    let mut pipeline = runtime(1).compile(&loaded).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(loaded.find::<u32>("y").unwrap()).unwrap(), [0, 0, 4, 5]);
}
