//! A graph's clone shares the handles made before it, and no later ones.

use clflow::graph::{Bindings, Program};
use clflow::{Buffer, Graph, Param, Runtime};

use crate::support::graph;

#[derive(Clone, Copy)]
struct Handles {
    buffer: Buffer<u32>,
    tile: Buffer<u32>,
    param: Param<u32>,
    program: Program,
}

fn declare(graph: &mut Graph, shared: Buffer<u32>) -> Handles {
    Handles {
        buffer: graph.output("own", [4]),
        tile: graph.tile(shared, [2]).at([0]),
        param: graph.param("k", 1),
        // SAFETY: it is never launched.
        program: unsafe { graph.program("own", "kernel void nothing() {}") },
    }
}

#[test]
fn handles_made_after_a_clone_belong_to_one_side() {
    let mut first = graph().0;
    let shared = first.buffer::<u32>("shared", [4]);
    let (mut second, mut inner) = (first.clone(), Graph::new());
    let handles = [declare(&mut first, shared), declare(&mut second, shared)];
    inner.input::<u32>("x", [4]);
    type Use<'a> = &'a dyn Fn(&mut Graph, Handles);
    let uses: [Use<'_>; 5] = [
        &|graph, with| _ = graph.fill(with.buffer, 0),
        &|graph, with| _ = graph.fill(with.tile, 0),
        &|graph, with| _ = graph.fill(shared, with.param),
        &|graph, with| _ = graph.kernel(with.program, "nothing").global([1]),
        &|graph, with| _ = graph.subgraph("inner", &inner, Bindings::new().bind("x", with.buffer)),
    ];
    for (side, graph) in [first, second].iter().enumerate() {
        let (own, other) = (handles[side], handles[1 - side]);
        for add in uses {
            let accepts = |handles| {
                let mut graph = graph.clone();
                add(&mut graph, handles);
                graph.validate().is_ok()
            };
            assert!(accepts(own) && !accepts(other));
        }
        assert_eq!((graph.find("own"), graph.find_param("k")), (Ok(own.buffer), Ok(own.param)));
        let mut pipeline = Runtime::new().unwrap().compile(graph).unwrap();
        assert!(pipeline.get(own.buffer).is_ok() && pipeline.get(other.buffer).is_err());
        assert!(pipeline.set_param(own.param, 2).is_ok() && pipeline.set_param(other.param, 2).is_err());
    }
}

#[test]
fn a_clone_made_inside_a_loop_is_refused() {
    let (mut graph, mut clone) = (Graph::new(), None);
    graph.repeat(2, |graph, _| clone = Some(graph.clone()));
    let error = Runtime::new().unwrap().compile(&clone.unwrap()).unwrap_err();
    assert!(error.to_string().contains("never closed"), "{error}");
}
