//! One graph is used inside another, with other buffers and params each time.

use clflow::{Bindings, Graph};

use crate::support::{graph, runtime};

const LEN: usize = 1024;

/// `y = gain * x`, plus the number of times that it has run.
fn amplifier() -> Graph {
    let (mut graph, program) = graph();
    let (x, y) = (graph.input::<u32>("x", [LEN]), graph.output::<u32>("y", [LEN]));
    let (scaled, runs) = (graph.buffer::<u32>("scaled", [LEN]), graph.buffer::<u32>("runs", [LEN]));
    let gain = graph.param("gain", 2u32);
    graph.kernel(program, "scale").global([LEN]).args((x.read(), scaled.overwrite(), gain));
    graph.kernel(program, "add").global([LEN]).args((runs.read_write(), 1));
    graph.kernel(program, "sum2").global([LEN]).args((scaled.read(), runs.read(), y.overwrite()));
    graph
}

#[test]
fn each_use_has_its_own_buffers_params_and_state() {
    let (mut graph, inner) = (Graph::new(), amplifier());
    let (a, b) = (graph.data::<u32>("a", [LEN], &[1; LEN]), graph.output::<u32>("b", [LEN]));
    let c = graph.output::<u32>("c", [2 * LEN]);
    let (halves, gain) = (graph.tile(c, [2]), graph.param("gain", 10u32));
    graph.subgraph("first", &inner, Bindings::new().bind("x", a).bind("y", b));
    graph.subgraph(
        "second",
        &inner,
        Bindings::new().bind("x", b).bind("y", halves.at([0])).set("gain", gain),
    );
    graph.repeat(3, |graph, round| {
        graph.subgraph(
            "third",
            &inner,
            Bindings::new().bind("x", a).bind("y", halves.at([1])).set("gain", round),
        );
    });

    let mut pipeline = runtime(2).compile(&graph).unwrap();
    for (value, expected) in [(10, [3, 31, 5]), (100, [4, 402, 8])] {
        pipeline.set_param(gain, value).unwrap();
        pipeline.run().unwrap();
        let (b, c) = (pipeline.get(b).unwrap(), pipeline.get(c).unwrap());
        assert_eq!([b, &c[..LEN], &c[LEN..]], expected.map(|value| [value; LEN]));
    }
}

#[test]
fn bad_bindings_are_refused_by_name() {
    let refusal = |bindings: fn(&mut Graph) -> Bindings| {
        let mut graph = Graph::new();
        let bindings = bindings(&mut graph);
        graph.subgraph("amp", &amplifier(), bindings);
        graph.validate().unwrap_err().to_string()
    };
    for (message, expected) in [
        (refusal(|_| Bindings::new()), "`x` is not bound"),
        (refusal(|graph| Bindings::new().bind("x", graph.buffer::<u32>("short", [3]))), "shape"),
        (refusal(|graph| Bindings::new().bind("x", graph.buffer::<f32>("real", [LEN]))), "type"),
        (refusal(|_| Bindings::new().set("gian", 1)), "`gain`"),
    ] {
        assert!(message.contains("`amp`") && message.contains(expected), "{message}");
    }
}
