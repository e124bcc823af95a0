//! Bad input is refused before anything runs, with the node and the cause.

use clflow::graph::Program;
use clflow::{Buffer, Error, Graph, Local};

use crate::support::{graph, runtime};

#[track_caller]
fn assert_refused(words: &[&str], declare: impl FnOnce(&mut Graph, Program, Buffer<u32>)) {
    let (mut graph, program) = graph();
    let x = graph.output::<u32>("x", [8]);
    declare(&mut graph, program, x);
    let Err(Error::Graph(error)) = runtime(1).compile(&graph) else { panic!("it was not refused") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

#[test]
fn kernels_must_exist_and_get_the_arguments_that_they_take() {
    assert_refused(&["node `scael`", "did you mean `scale`"], |graph, program, _| {
        graph.kernel(program, "scael").global([8]);
    });
    assert_refused(&["node `add`", "takes 2 arguments (x, amount), but 1 were"], |graph, program, x| {
        graph.kernel(program, "add").global([8]).args(x);
    });
    assert_refused(&["argument 1 (`x`)", "a buffer of u32", "`floats` of f32"], |graph, program, _| {
        let floats = graph.buffer::<f32>("floats", [8]);
        graph.kernel(program, "add").global([8]).args((floats, 1));
    });
    assert_refused(&["argument 2 (`amount`)", "a `uint` value", "local memory"], |graph, program, x| {
        graph.kernel(program, "add").global([8]).args((x, Local(4)));
    });
    assert_refused(&["argument 2", "-1 does not fit in u32"], |graph, program, x| {
        graph.kernel(program, "add").global([8]).args((x, -1));
    });
    assert_refused(&["argument 1 (`in`)", "to read", "to overwrite"], |graph, program, x| {
        graph.kernel(program, "scale").global([8]).args((x.overwrite(), x, 1));
    });
}

#[test]
fn a_scalar_where_a_buffer_belongs_names_the_parameter_and_both_types() {
    assert_refused(
        &["node `step`", "(`x`) takes a buffer of u32 (`uint*`)", "given a scalar"],
        |graph, program, _| {
            graph.kernel(program, "add").name("step").global([8]).args((7u64, 1));
        },
    );
}

#[test]
fn sizes_and_ranges_must_make_sense() {
    assert_refused(&["node `add`", "4..9 of `x`, which has only 8"], |graph, program, x| {
        graph.kernel(program, "add").global([8]).args((x.read_write().range(4..9), 1));
    });
    assert_refused(&["needs a `global` size"], |graph, program, x| {
        _ = graph.kernel(program, "add").args((x, 1))
    });
    assert_refused(&["[8] must be a multiple of `local` [3]"], |graph, program, x| {
        graph.kernel(program, "add").global([8]).local([3]).args((x, 1));
    });
    assert_refused(&["buffer `huge`", "too large"], |graph, _, _| {
        _ = graph.buffer::<u64>("huge", [1 << 40, 1 << 40])
    });
    assert_refused(&["`few` has 3 elements, but 2 were given"], |graph, _, _| {
        _ = graph.data("few", [3], &[1u8, 2])
    });
    assert_refused(&["source and destination overlap"], |graph, _, x| {
        _ = graph.copy_range(x.read().range(..4), x, 2)
    });
}

#[test]
fn a_host_node_cannot_borrow_the_same_elements_twice_if_it_writes_them() {
    assert_refused(&["node `both`", "accesses to `x` overlap"], |graph, _, x| {
        graph.host("both", (x.read().range(..5), x.write().range(4..)), |_| Ok(()));
    });
    assert_refused(&["node `many`", "accesses to `x` overlap"], |graph, _, x| {
        let each: Vec<_> = (0..8).map(|at| x.write().range(at..=at)).collect();
        graph.host("many", (each, x.read().range(7..)), |_| Ok(()));
    });
}

#[test]
fn handles_and_names_belong_to_one_graph() {
    let foreign = Graph::new().buffer::<u32>("x", [8]);
    assert_refused(&["node `fill`", "did not declare"], |graph, _, _| _ = graph.fill(foreign, 0));
    assert_refused(&["the name `x` is taken"], |graph, _, _| _ = graph.param("x", 1u8));
    assert_refused(&["counter of a loop that it is not inside"], |graph, _, x| {
        let mut leaked = None;
        graph.repeat(2, |_, counter| leaked = Some(counter));
        graph.fill(x, leaked.unwrap());
    });
}

#[test]
fn a_program_that_does_not_build_gives_the_compilers_words() {
    assert_refused(&["node `broken`", "program `bad` does not build", "nonsense"], |graph, _, x| {
        // SAFETY: it is never launched.
        let bad = unsafe { graph.program("bad", "kernel void broken(global uint* x) { nonsense; }") };
        graph.kernel(bad, "broken").global([8]).args(x);
    });
}

#[test]
fn a_pipeline_refuses_bad_data_and_params_and_loses_nothing() {
    let (mut graph, program) = graph();
    let (x, hidden) = (graph.input::<u32>("x", [2]), graph.buffer::<u32>("hidden", [2]));
    let amount = graph.param("amount", 1.0f64);
    graph.mark_output(x);
    graph.kernel(program, "add").global([2]).args((x, amount));
    let mut pipeline = runtime(1).compile(&graph).unwrap();

    assert_eq!(pipeline.run().unwrap_err().to_string(), "the input `x` has not been given contents");
    pipeline.set(x, &[1, 2]).unwrap();
    assert_eq!(pipeline.set(x, &[9]).unwrap_err().to_string(), "`x` has 2 elements, but 1 were given");
    assert!(pipeline.get(hidden).unwrap_err().to_string().contains("only outputs can be read"));
    pipeline.set_param(amount, 0.5).unwrap();
    assert_eq!(pipeline.run().unwrap_err().to_string(), "node `add`: argument 2: 0.5 does not fit in u32");
    pipeline.set_param(amount, 10.0).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(x).unwrap(), [11, 12]);
}
