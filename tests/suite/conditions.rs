//! Conditions are expressions, and a loop's index has a start and a step.

use std::sync::{Arc, Mutex};

use clflow::file::{self, Format, Loader};
use clflow::graph::HostArg;
use clflow::{Graph, Runtime};
use tempfile::TempDir;

use crate::file_loading::{open, open_text};
use crate::support::{graph, runtime};

/// The numbers that a file's `note` nodes are given in one run. A saved copy must give the same.
pub fn noted(text: &str) -> Vec<f64> {
    let folder = TempDir::new().unwrap();
    let [path, copy] = ["graph.toml", "copy.toml"].map(|name| folder.path().join(name));
    std::fs::write(&path, text).unwrap();
    let run = |path| {
        let notes = Arc::new(Mutex::new(Vec::new()));
        let kept = notes.clone();
        let loader = Loader::new().host("note", move |call| {
            for argument in call.arguments()? {
                let HostArg::Scalar(number) = argument else { return Err("`note` takes numbers".into()) };
                kept.lock().unwrap().push(number.to_f64());
            }
            Ok(())
        });
        let document = open(loader, path).unwrap_or_else(|error| panic!("{error}"));
        file::save(document.graph(), &copy).unwrap();
        runtime(2).compile(document.graph()).unwrap().run().unwrap();
        notes.lock().unwrap().clone()
    };
    let original = run(&path);
    assert_eq!(run(&copy), original);
    original
}

/// The values of `i` in 0..12 for which a condition holds.
fn rounds_where(condition: &str) -> Vec<f64> {
    noted(&format!(
        r#"params.k = 5
           buffers.table = {{ type = "i16", data = [0, -3, 0, 7] }}
           nodes = [{{ repeat = 12, index = "i", body = [
               {{ if = "{condition}", body = [{{ host = "note", args = ["i"], uses = "notes" }}] }},
           ] }}]"#
    ))
}

#[test]
fn a_condition_compares_and_combines() {
    for (condition, expected) in [
        ("i % 10 == 0", &[0.0, 10.0][..]),
        ("i < 1 || i >= k && i <= k + 1", &[0.0, 5.0, 6.0]),
        ("(i < 1 || i >= k) && i <= k - 1", &[0.0]),
        ("i > 8 && i != 10", &[9.0, 11.0]),
        ("(i < 2) == (i < 4) && i < 6", &[0.0, 1.0, 4.0, 5.0]),
        ("i == nan || i < nan", &[]),
        ("i != 0 && 4 / i > 1.5", &[1.0, 2.0]),
        ("i < 4 && value(table, i)", &[1.0, 3.0]),
        ("value(table, 3) == i || value(table, value(table) + 1) == -i", &[3.0, 7.0]),
        ("table", &[]),
    ] {
        assert_eq!(rounds_where(condition), expected, "{condition}");
    }
}

#[test]
fn an_index_starts_and_steps_whether_or_not_the_loop_is_unrolled() {
    for more in ["", "unroll = true,"] {
        let body = r#"body = [{ host = "note", args = ["i"], uses = "notes" }]"#;
        let text = format!(
            r#"params.top = 9
               nodes = [{{ repeat = 5, index = "i", from = "top", step = -2, {more} {body} }},
                        {{ while = "i < 2", index = "i", from = 0.5, step = 0.5, {body} }}]"#
        );
        assert_eq!(noted(&text), [9.0, 7.0, 5.0, 3.0, 1.0, 0.5, 1.0, 1.5]);
    }
}

#[test]
fn an_unrolled_round_leaves_out_the_arm_that_it_does_not_take() {
    let text = r#"
        params.last = 2
        buffers.x = { type = "u8", shape = [3], tiles = [3], output = true }
        nodes = [{ repeat = 3, index = "k", from = "last", step = -1, body = [
            { if = "k > 0 && 2 / k >= 1", body = [{ fill = { buffer = "x", tile = ["k - 1"], value = "k" } }] },
        ] }]"#;
    let document = open_text(text, Format::Toml).unwrap();
    let mut pipeline = Runtime::new().unwrap().compile(document.graph()).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(document.graph().find::<u8>("x").unwrap()).unwrap(), [1, 2, 0]);
}

#[test]
fn a_mistake_in_a_condition_or_an_index_is_named() {
    for (keys, cause) in [
        ("if = '1 = 2'", "did you mean `==`"),
        ("if = '1 < 2 < 3'", "need a `&&`"),
        ("if = 'x > 0'", "`value(x)`"),
        ("if = 'value(x, 4)'", "`x` has 4 elements, so it has no element 4"),
        ("if = 'value(x, 0, 1)'", "one index"),
        ("repeat = 2, step = 2", "`step` needs an `index`"),
        ("if = 'x', from = 2", "`from` goes with `repeat` or `while`"),
        ("repeat = 2, index = 'i', from = 'value(x)'", "cannot be a buffer's value"),
        ("repeat = 'value(x)', unroll = true", "cannot use a buffer's `value`"),
    ] {
        let text = format!("buffers.x = {{ type = 'u8', shape = [4] }}\nnodes = [{{ {keys}, body = [] }}]");
        let error = open_text(&text, Format::Toml).unwrap_err();
        assert!(error.message().contains(cause), "{keys}: {error}");
    }
}

#[test]
fn a_loop_tests_a_value_on_the_device_against_a_param_and_only_that_value_travels() {
    let (mut graph, program) = graph();
    let (x, rounds) = (graph.buffer::<u32>("x", [4096]), graph.output::<u64>("rounds", [1]));
    let limit = graph.param("limit", 10u32);
    graph.fill(x, 0);
    graph.repeat_while(x.value_at(7).less_than(limit), 100, |graph, round| {
        graph.kernel(program, "add").global([4096]).args((x, 3));
        graph.fill(rounds, round + 1);
    });
    let mut pipeline = runtime(2).compile(&graph).unwrap();
    for (value, expected) in [(10, 4), (30, 10)] {
        pipeline.set_param(limit, value).unwrap();
        let traffic = pipeline.run().unwrap().traffic;
        assert_eq!(pipeline.get(rounds).unwrap(), [expected]);
        assert!(traffic.bytes_to_host <= 4 * (expected + 1) + 8 * expected, "{traffic:?}");
    }
}

#[test]
fn a_stepped_index_reaches_a_kernel_in_the_rounds_that_a_condition_picks() {
    let (mut graph, program) = graph();
    let x = graph.output::<u32>("x", [8]);
    graph.repeat_from(5, 9, -2, |graph, index| {
        graph.when(index.clone().differs_from(5), |graph| {
            graph.kernel(program, "add").global([8]).args((x, index));
        });
    });
    graph.repeat_while_with(
        |round| round.less_than(3),
        9,
        |graph, _| _ = graph.kernel(program, "add").global([8]).args((x, 100)),
    );
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(x).unwrap(), [9 + 7 + 3 + 1 + 300; 8]);
}

#[test]
fn a_count_that_is_no_count_fails_the_run_and_names_its_buffer() {
    let mut graph = Graph::new();
    let count = graph.input::<f32>("count", [1]);
    graph.repeat(count.value(), |graph, _| _ = graph.host("idle", (), |()| Ok(()))).name("rounds");
    let mut pipeline = Runtime::new().unwrap().compile(&graph).unwrap();
    for value in [-1.0, 2.5, f32::NAN] {
        pipeline.set(count, &[value]).unwrap();
        let message = pipeline.run().unwrap_err().to_string();
        assert!(
            message.contains("`rounds`") && message.contains(&format!("`count` holds {value}")),
            "{message}"
        );
    }
    pipeline.set(count, &[2.0]).unwrap();
    pipeline.run().unwrap();
}
