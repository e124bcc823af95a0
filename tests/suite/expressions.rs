//! An expression may be of any length and depth.

use clflow::graph::Expr;
use clflow::{Bindings, Graph, Param, Runtime};

/// Enough to overflow a thread's stack, if anything recursed on it.
const TERMS: i64 = 100_000;

/// A graph that stores what `build` makes of a param.
fn storing(build: impl FnOnce(Param<i64>) -> Expr) -> Graph {
    let mut graph = Graph::new();
    let value = build(graph.param("step", 3i64));
    assert_eq!(value.clone(), value);
    assert!(format!("{value:?}").len() > TERMS as usize);
    let out = graph.output::<i64>("out", [1]);
    graph.fill(out, value);
    graph
}

fn stored(graph: &Graph) -> i64 {
    let mut pipeline = Runtime::new().unwrap().compile(graph).unwrap();
    pipeline.run().unwrap();
    pipeline.get(graph.find::<i64>("out").unwrap()).unwrap()[0]
}

fn long_sum(step: Param<i64>) -> Expr {
    (0..TERMS).fold(Expr::from(0), |sum, _| sum + step)
}

#[test]
fn a_long_expression_is_evaluated_whichever_side_it_grows_on() {
    assert_eq!(stored(&storing(long_sum)), 3 * TERMS);
    let nested = storing(|step| (0..TERMS).fold(Expr::from(step), |inner, at| Expr::from(at) - inner));
    assert_eq!(stored(&nested), (0..TERMS).fold(3, |inner, at| at - inner));
}

#[test]
fn a_long_expression_is_evaluated_in_a_subgraph() {
    let inner = storing(long_sum);
    let mut graph = Graph::new();
    let out = graph.output::<i64>("out", [1]);
    let twice = graph.param("half", 2i64) * 2;
    graph.subgraph("inner", &inner, Bindings::new().bind("out", out).set("step", twice));
    assert_eq!(stored(&graph), 4 * TERMS);
}

#[test]
fn an_expression_too_long_for_a_file_is_refused_when_saved() {
    let folder = tempfile::tempdir().unwrap();
    let refusal =
        clflow::file::save(&storing(long_sum), folder.path().join("long.toml")).unwrap_err().to_string();
    assert!(refusal.contains("more than the limit"), "{refusal}");
}
