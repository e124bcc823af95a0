//! What one rank refuses, all do, and they can go on afterwards.

use clflow::{Error, Graph, Options};

use super::{on_ranks, runtime, together};
use crate::support::graph;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.is_refusal() && error.to_string().contains(words), "{error}");
}

#[test]
fn ranks_with_different_graphs_or_options_are_refused() {
    on_ranks(&[3], |cluster| {
        let odd = u32::from(cluster.rank() == 2);
        let declare = |[param, len, contents, amount]: [u32; 4]| {
            let (mut graph, program) = graph();
            graph.param("param", param);
            let x = graph.output::<u32>("x", [8 + len as usize]);
            graph.initialize(x, &vec![contents; 8 + len as usize]);
            graph.kernel(program, "add").global([8]).args((x, amount));
            graph
        };
        let runtime = runtime(cluster);
        for (at, what) in ["params", "buffers", "contents", "nodes"].into_iter().enumerate() {
            let graph = declare(std::array::from_fn(|index| odd * u32::from(index == at)));
            assert_refused(runtime.compile(&graph), &format!("ranks 0 and 2 were given different {what}"));
        }
        let other = together(cluster).options(Options::new().optimize(odd == 0)).build().unwrap();
        assert_refused(other.compile(&declare([0; 4])), "different options");

        let mut bad = declare([0; 4]);
        (0..odd).for_each(|_| _ = bad.buffer::<u32>("x", [1]));
        assert_refused(runtime.compile(&bad), "`x`");
        runtime.compile(&declare([0; 4])).unwrap().run().unwrap();
    });
}

#[test]
fn a_kernel_that_does_not_build_on_another_rank_is_refused_with_its_log() {
    on_ranks(&[2], |cluster| {
        let mut graph = Graph::new();
        // SAFETY: it does not build.
        let program = unsafe { graph.program("main", "kernel void k() { undeclared = 1; }") };
        graph.kernel(program, "k").global([1]).device(1);
        assert_refused(runtime(cluster).compile(&graph), "undeclared");
    });
}

#[test]
fn a_run_is_refused_for_a_missing_input_or_different_params() {
    on_ranks(&[2], |cluster| {
        let ((mut graph, program), rank) = (graph(), cluster.rank() as u32);
        let (x, amount) = (graph.input::<u32>("x", [8]), graph.param("amount", 0u32));
        graph.mark_output(x);
        graph.kernel(program, "add").global([8]).args((x, amount)).device(1);
        let mut pipeline = runtime(cluster).compile(&graph).unwrap();
        assert_refused(pipeline.run(), "the input `x` has not been given contents");

        pipeline.set(x, &[1; 8]).unwrap();
        pipeline.set_param(amount, rank).unwrap();
        assert_refused(pipeline.run(), "different values for params");
        pipeline.set_param(amount, 5).unwrap();
        assert_refused(pipeline.run_times(1 + u64::from(rank)), "numbers of runs");
        assert_refused(pipeline.frames(2), "without a cluster");
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(x).unwrap(), [6; 8]);
    });
}

#[test]
fn nobody_waits_for_a_rank_that_has_left() {
    on_ranks(&[3], |cluster| {
        let (runtime, graph) = (runtime(cluster), Graph::new());
        let mut pipeline = Some(runtime.compile(&graph).unwrap()).filter(|_| cluster.rank() != 1);
        for pipeline in pipeline.iter_mut() {
            (0..2).for_each(|_| assert_refused(pipeline.run(), "rank 1 has left"));
        }
        runtime.compile(&graph).unwrap().run().unwrap();
        if cluster.rank() != 2 {
            assert_refused(runtime.compile(&graph), "rank 2 has left");
        }
    });
}

#[test]
fn ranks_that_make_different_calls_are_told() {
    on_ranks(&[2], |cluster| match cluster.rank() {
        0 => assert_refused(cluster.gather(&1), "same calls"),
        _ => assert_refused(runtime(cluster).compile(&Graph::new()), "same calls"),
    });
}
