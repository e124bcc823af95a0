//! What a pipeline keeps when a new size or a better plan replaces its plan.

use std::fs;

use clflow::file::Loader;
use clflow::{Graph, Pipeline};

use crate::support::{graph, runtime};

/// Adds `step` to `count`, and copies that to `seen`.
const COUNTER: &str = r#"
    params.step = 1
    programs.main.path = "kernels.cl"
    buffers.count = { type = "u32", shape = [1] }
    buffers.seen = { type = "u32", shape = [1] }
    nodes = [
        { kernel = "add", global = [1], args = ["count", "step"] },
        { copy = { from = "count", to = "seen" } },
    ]"#;

const STATELESS: &str = r#"
    params.step = 7
    programs.main.path = "kernels.cl"
    buffers.scratch = { type = "u32", shape = [1] }
    nodes = [{ kernel = "iota", global = [1], args = [{ overwrite = "scratch" }, "step"] }]"#;

/// A file with the input `x` of shape `[n]`, the output `y` of shape `[1]`, and `more`.
fn compiled(more: &str) -> (Graph, Pipeline) {
    let root = format!(
        "buffers.x = {{ type = 'u32', shape = ['n'], data = [0, 0] }}
        buffers.y = {{ type = 'u32', shape = [1], output = true }}
        {more}"
    );
    let folder = tempfile::tempdir().unwrap();
    let kernels = include_str!("kernels.cl");
    for (name, text) in [
        ("g.toml", &*root),
        ("counter.toml", COUNTER),
        ("stateless.toml", STATELESS),
        ("kernels.cl", kernels),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    // SAFETY: the kernels are launched over buffers of one element.
    let graph = unsafe { Loader::new().open(&folder.path().join("g.toml")) }.unwrap().into_graph();
    let pipeline = runtime(1).compile(&graph).unwrap();
    (graph, pipeline)
}

/// `y` after a run at this size.
fn run_at(graph: &Graph, pipeline: &mut Pipeline, size: usize) -> clflow::Result<u32> {
    pipeline.set(graph.find::<u32>("x").unwrap(), &vec![0; size])?;
    pipeline.run()?;
    Ok(pipeline.get(graph.find::<u32>("y").unwrap())?[0])
}

#[test]
fn a_subgraphs_handles_and_params_hold_when_the_rounds_before_it_change() {
    let (graph, mut pipeline) = compiled(
        "nodes = [
            { repeat = 'n', unroll = true, body = [{ graph = 'stateless.toml' }] },
            { graph = 'counter.toml', bind = { seen = 'y' } },
        ]",
    );
    let count = graph.find::<u32>("counter.count").unwrap();
    let step = graph.find_param("counter.step").unwrap();
    pipeline.set_param(step, 10).unwrap();
    assert_eq!([2, 4, 1].map(|size| run_at(&graph, &mut pipeline, size).unwrap()), [10, 20, 30]);
    assert_eq!(pipeline.inspect(count).unwrap(), [30]);

    let absent = pipeline.inspect(graph.find::<u32>("stateless#2.scratch").unwrap()).unwrap_err();
    assert!(absent.to_string().contains("has no `stateless#2.scratch`"), "{absent}");

    for size in [3, 5] {
        pipeline.set(count, &[100]).unwrap();
        pipeline.set_param(step, size as u32).unwrap();
        assert_eq!(run_at(&graph, &mut pipeline, size).unwrap(), 100 + size as u32);
    }
}

#[test]
fn a_size_that_would_renumber_state_is_refused() {
    let nodes = |name: &str| {
        format!(
            "nodes = [
                {{ repeat = 'n', unroll = true, body = [{{ graph = 'counter.toml' }}] }},
                {{ graph = 'counter.toml', bind = {{ seen = 'y' }} {name} }},
            ]"
        )
    };
    let (graph, mut pipeline) = compiled(&nodes(""));
    assert_eq!(run_at(&graph, &mut pipeline, 2).unwrap(), 1);
    for size in [0, 3] {
        let error = run_at(&graph, &mut pipeline, size).unwrap_err();
        assert!(error.is_refusal() && error.to_string().contains("`counter#3.count`"), "{error}");
    }
    assert_eq!(run_at(&graph, &mut pipeline, 2).unwrap(), 2);

    let (graph, mut pipeline) = compiled(&nodes(", name = 'last'"));
    assert_eq!([2, 0, 3].map(|size| run_at(&graph, &mut pipeline, size).unwrap()), [1, 2, 3]);
}

#[test]
fn contents_that_were_just_set_win_over_a_fill_that_follows_the_size() {
    let (graph, mut pipeline) = compiled(
        "buffers.limit = { type = 'u32', shape = [1], fill = 'n' }
        nodes = [{ copy = { from = 'limit', to = 'y' } }]",
    );
    assert_eq!(run_at(&graph, &mut pipeline, 3).unwrap(), 3);
    pipeline.set(graph.find::<u32>("limit").unwrap(), &[99]).unwrap();
    assert_eq!([4, 5].map(|size| run_at(&graph, &mut pipeline, size).unwrap()), [99, 5]);
}

#[test]
fn a_new_size_spoils_no_more_than_the_failure_did() {
    let mut graph = Graph::new();
    let n = graph.size("n");
    let (x, y) = (graph.input::<u32>("x", n), graph.output::<u32>("y", [4]));
    graph.host("first_half", (x.read(), y.overwrite().range(0..2)), |(x, y)| {
        y.fill(*x.get(1).ok_or("too short")?);
        Ok(())
    });
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.set(x, &[1]).unwrap();
    pipeline.run().unwrap_err();
    pipeline.set(x, &[1, 2]).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(y).unwrap(), [2, 2, 0, 0]);
}

#[test]
fn only_the_used_rows_count_after_a_new_size() {
    let (mut graph, program) = graph();
    let n = graph.size("n");
    let (x, y) = (graph.input::<u32>("x", n), graph.output::<u32>("y", [8]));
    graph.kernel(program, "scale").global(n).args((x, y, 2));
    graph.set_used(y, n);
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.set(x, &[1, 2]).unwrap();
    pipeline.run().unwrap();
    pipeline.set(x, &[1, 2, 3]).unwrap();
    pipeline.follow_inputs().unwrap();
    assert_eq!(pipeline.get(y).unwrap(), [2, 4]);
}

#[test]
fn inputs_and_temporaries_can_be_inspected_once_a_new_plan_has_packed_them() {
    let (mut graph, program) = graph();
    let n = graph.size("n");
    let unread = graph.input::<u32>("unread", n);
    let mut temporaries = Vec::new();
    for first in 0..64u32 {
        let (t, y) = (graph.buffer::<u32>("", n), graph.output::<u32>("", [1]));
        graph.kernel(program, "iota").global(n).args((t, first));
        graph.kernel(program, "total").global(n).args((t, y));
        temporaries.push((t, first));
    }
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    // A later size builds nothing, so it is not batched at first.
    let [_, unbatched] = [&[5, 6][..], &[5, 6, 7]].map(|contents| {
        pipeline.set(unread, contents).unwrap();
        pipeline.run().unwrap().traffic.launches
    });
    assert!(pipeline.replan().unwrap());
    assert_eq!(pipeline.inspect(unread).unwrap(), [5, 6, 7]);
    for (t, first) in temporaries.into_iter().step_by(21) {
        assert_eq!(pipeline.inspect(t).unwrap(), [first, first + 1, first + 2]);
    }
    assert!(pipeline.run().unwrap().traffic.launches < unbatched);
}
