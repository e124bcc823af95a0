//! The API that bindings use, in which element types are values.

use clflow::graph::{Arg, BufferUse, Builder, Bytes, HostView, Mode};
use clflow::run::KeptMemory;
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

#[test]
fn a_stream_runs_with_no_rust_types() {
    let mut stream = Runtime::new().unwrap().stream().unwrap();
    let [x, y] = ["x", "y"].map(|name| stream.buffer_any(name, ElementType::U16, &[3]).unwrap());
    let all = |buffer, mode| BufferUse::new(buffer, mode);
    stream.fill_any(all(x, Mode::Overwrite), Number::Int(7)).unwrap();
    stream.set_bytes(all(x, Mode::Overwrite).with_range(2..3), &9u16.to_ne_bytes()).unwrap();
    stream.copy_any(all(x, Mode::Read).with_range(1..3), y, 0).unwrap();
    let uses = [all(x, Mode::Read).with_range(0..1), all(y, Mode::Write).with_range(2..3)];
    let copied = stream.host("copy", &uses[..], |mut bytes| match &mut bytes[..] {
        [Bytes::Read(from), Bytes::Write(to)] => {
            to.copy_from_slice(from);
            Ok(())
        }
        other => Err(format!("{other:?}").into()),
    });
    copied.unwrap();
    assert_eq!(bytemuck::cast_slice::<u8, u16>(stream.get_bytes(all(y, Mode::Read)).unwrap()), [7, 9, 7]);
    assert!(stream.fill_any(all(x, Mode::Overwrite), Number::Int(-1)).is_err());
}

#[test]
fn kept_memory_outlives_its_pipeline() {
    let mut graph = Graph::new();
    let x = graph.output::<u8>("x", [1 << 26]);
    let mut pipeline = Runtime::new().unwrap().compile(&graph).unwrap();
    pipeline.set_with(x, |x| x[1 << 25] = 5).unwrap();
    let bytes = pipeline.get(x).unwrap();
    let _kept = KeptMemory::of(bytes).unwrap();
    let middle = &raw const bytes[1 << 25];
    drop(pipeline);
    // SAFETY: the memory is kept, and nothing writes it.
    assert_eq!(unsafe { *middle }, 5);
    assert!(KeptMemory::of(&[1, 2, 3]).is_none());
}
