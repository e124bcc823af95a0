//! The API that bindings use, in which element types are values.

use clflow::graph::{Arg, BufferUse, Builder, HostView, Mode};
use clflow::{ElementType, Graph, Number, Runtime};

#[test]
fn a_graph_is_built_and_run_with_no_rust_types() {
    let mut graph = Graph::new();
    let source = "kernel void add(global uchar* x, uchar step) { x[get_global_id(0)] += step; }";
    // SAFETY: each work item touches one element of `x`.
    let program = unsafe { graph.program("main", source) };
    let mut builder = graph.builder();
    let x = builder.buffer("x", ElementType::U8, &[3]);
    builder.mark_input(x);
    builder.mark_output(x);
    let step = builder.number_param("step", Number::Int(1));
    let open = builder.begin_repeat("", 2.into());
    let args = vec![Arg::Buffer(BufferUse::new(x, Mode::Inferred)), Arg::Scalar(step.into())];
    graph.kernel(program, "add").global([3]).args(args);
    let args =
        [Arg::Scalar(open.counter.into()), Arg::Buffer(BufferUse::new(x, Mode::Write).with_range(1..2))];
    graph.builder().host_call("note", args, |call| match &mut call.views()?[..] {
        [HostView::Scalar(round), HostView::Write(_, [middle])] => {
            *middle = round.to_f64() as u8;
            Ok(())
        }
        other => Err(format!("{other:?}").into()),
    });
    graph.builder().close();
    graph.node(open.node).unwrap().name("twice");

    let mut pipeline = Runtime::new().unwrap().compile(&graph).unwrap();
    pipeline.set_bytes_with(x, |bytes| bytes.copy_from_slice(&[1, 2, 3])).unwrap();
    pipeline.set_param(graph.param_info("step").unwrap().param, Number::Int(10)).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get_bytes(x).unwrap(), [21, 1, 23]);
}

#[test]
fn brackets_that_do_not_match_are_mistakes() {
    let refusal = |declare: fn(&mut Builder<'_>)| {
        let mut graph = Graph::new();
        declare(&mut graph.builder());
        graph.validate().unwrap_err().to_string()
    };
    assert!(refusal(|builder| builder.close()).contains("none is open"));
    assert!(refusal(|builder| _ = builder.begin_repeat("", 1.into())).contains("never closed"));
    let two_elses = refusal(|builder| {
        let flag = builder.buffer("flag", ElementType::U8, &[1]);
        builder.begin_if(flag);
        builder.otherwise();
        builder.otherwise();
        builder.close();
    });
    assert!(two_elses.contains("must follow the first arm"), "{two_elses}");
}
