//! `why`, the plan as text and as JSON, and warnings.

use std::collections::{HashMap, HashSet};

use clflow::graph::Subject;
use clflow::{Bindings, Graph, Machine, Options, Plan, view};
use serde_json::Value;

use super::{AWKWARD, assert_has, chain, diamond, plan};
use crate::support;

#[test]
fn why_gives_the_chain_of_accesses_or_says_that_there_is_none() {
    let plan = plan(&diamond(), 2);
    let why = |a, b| view::why(&plan, a, b).unwrap();
    let expected = "`look` waits for `left`:\n  \
        `join` reads `l`, which `left` overwrites (read after write)\n  \
        `look` reads `sum`, which `join` overwrites (read after write)\n";
    assert_eq!(why("left", "look"), expected);
    assert_has(&why("look", "left"), &["`left` does not wait for `look`", "the other way round"]);
    assert_has(&why("left", "right"), &["`right` does not wait for `left`: no chain"]);
    assert_has(&view::why(&plan, "make", "jion").unwrap_err().to_string(), &["`jion`", "`join`"]);
}

#[test]
fn a_loop_counts_the_launches_of_every_round_and_each_conflict_once() {
    let (mut graph, program) = support::graph();
    let x = graph.output::<u32>("x", [1 << 16]);
    graph.kernel(program, "iota").global([1 << 16]).args((x.overwrite(), 0));
    graph.repeat(12, |graph, _| {
        graph.kernel(program, "add").global([1 << 16]).args((x.read_write(), 1));
        graph.host("look", x.read(), |_| Ok(()));
    });
    let plan = plan(&graph, 1);
    assert_has(&view::plan_text(&plan), &["in 13 launches"]);
    assert_eq!(view::why(&plan, "iota", "repeat").unwrap().matches("read after write").count(), 1);
}

#[test]
fn a_loop_that_is_tested_on_the_device_is_told_in_the_users_names() {
    let (mut graph, program) = support::graph();
    let (flag, x) = (graph.data::<u32>("flag", [1], &[1]), graph.output::<u32>("x", [4096]));
    graph.repeat_while(flag, 10, |graph, _| {
        graph.fill(flag, 0).name("clear");
        graph.kernel(program, "add").global([4096]).args((x.read_write(), 1));
    });
    let runtime = support::builder(1).options(clflow::Options::new().chain(clflow::plan::Chain::Never));
    let text = view::plan_text(runtime.build().unwrap().compile(&graph).unwrap().plan());
    assert_has(&text, &["tested on the device", "`test of while`", "`clear`"]);
    assert!(!text.contains("nothing to do"), "{text}");
}

#[test]
fn why_names_ranges_resources_and_loops() {
    let mut graph = Graph::new();
    let x = graph.buffer::<u8>("x", [10]);
    graph.host("low", x.read().range(0..6), |_| Ok(()));
    let body = |graph: &mut Graph, _| _ = graph.host("high", x.write().range(4..10), |_| Ok(())).uses("log");
    graph.repeat(2, body).name("twice");
    graph.host("note", (), |()| Ok(())).uses("log");

    let plan = plan(&graph, 0);
    let why = |a, b| view::why(&plan, a, b).unwrap();
    assert_has(&why("low", "note"), &["elements 4..6 of `x`", "write after read", "`note` uses `log` after"]);
    assert_has(&why("low", "high"), &["`high` waits for `low`", "`high` is part of `twice`"]);
    assert_has(&why("twice", "high"), &["does not wait"]);
}

#[test]
fn why_sees_through_a_subgraph_but_not_past_a_loop() {
    let mut inner = Graph::new();
    let [a, b] = ["a", "b"].map(|name| inner.buffer::<u8>(name, [1]));
    inner.fill(a, 1).name("set a");
    inner.fill(b, 1).name("set b");
    let mut graph = Graph::new();
    let x = graph.buffer::<u8>("x", [1]);
    graph.subgraph("both", &inner, Bindings::new().bind("a", x));
    graph.host("look", x.read(), |_| Ok(()));
    graph.repeat(2, |graph, _| _ = graph.host("idle", (), |()| Ok(()))).name("twice");

    let (plan, labels) = (plan(&graph, 0), graph.labels());
    let label = |index| labels.get(graph.nodes().nth(index).unwrap());
    assert_has(&view::why(&plan, &label(1), "look").unwrap(), &["`look` waits for"]);
    assert_has(&view::why(&plan, &label(2), "look").unwrap(), &["`look` does not wait for"]);
    assert_has(&view::why(&plan, "both", "look").unwrap(), &["`look` waits for `both`"]);
    assert_has(&view::why(&plan, "look", "idle").unwrap(), &["does not wait", "such as `twice`"]);
}

#[test]
fn a_long_chain_is_told_by_its_ends() {
    let text =
        view::why(&plan(&chain((0..5000).map(|index| format!("n{index}"))), 0), "n0", "n4999").unwrap();
    assert!(text.lines().count() == 42 && text.contains("4,959 more links"), "{text}");
}

#[test]
fn the_text_says_where_each_node_runs_and_why() {
    let text = view::plan_text(&plan(&diamond(), 2));
    let row = |name: &str| text.lines().find(|line| line.get(2..).is_some_and(|it| it.starts_with(name)));
    assert_has(row("right").unwrap(), &["*", "kernel", "device 1", "pinned to `1`"]);
    assert_has(row("look").unwrap(), &["host", "a host function"]);
    assert_has(&text, &["5 nodes in 4 launches", "Critical path: `make`", "`x` crosses devices once a run"]);

    let (mut graph, program) = support::graph();
    let x = graph.buffer::<u32>("x", [1 << 24]);
    graph.kernel(program, "add").global([1 << 24]).args((x, 1u32));
    assert_has(
        &view::plan_text(&plan(&graph, 1)),
        &["the only device", "inferred: read_write `x` by element"],
    );
    let mut machine = Machine::with_gpus(2);
    machine.devices[0].speed.memory_gb_s /= 100.0;
    let describe = |machine: &Machine| {
        view::plan_text(&Plan::new(&graph, machine, &Options::new().optimize(false)).unwrap())
    };
    assert_has(&describe(&machine), &["device 0 would take", "No kernel runs on device 0"]);
    machine.devices[1].cannot_build.push("main".into());
    assert_has(&describe(&machine), &["on device 1, "]);
}

#[test]
fn many_to_many_dependencies_pass_through_a_join_that_is_no_node() {
    let mut graph = Graph::new();
    let x = graph.buffer::<u8>("x", [300]);
    (0..300).for_each(|index| _ = graph.host(&format!("(join {})", 300 + index), x.read(), |_| Ok(())));
    (0..300).for_each(|index| _ = graph.host("writer", x.overwrite().range(index..index + 1), |_| Ok(())));

    let json: Value = serde_json::from_str(&view::plan_json(&plan(&graph, 0))).unwrap();
    let names: HashSet<_> = json["nodes"].as_array().unwrap().iter().map(|node| &node["name"]).collect();
    let mut next = HashMap::<_, Vec<_>>::new();
    for edge in json["dependencies"].as_array().unwrap() {
        next.entry(&edge["from"]).or_default().push(&edge["to"]);
    }
    assert!(names.len() == 600 && next.values().flatten().count() < 2000);
    let (mut reached, mut pending) = (HashSet::new(), vec![&json["nodes"][0]["name"]]);
    while let Some(name) = pending.pop() {
        pending.extend(next.get(name).into_iter().flatten().filter(|&&to| reached.insert(to)));
    }
    let writers: Vec<_> = reached.intersection(&names).map(|name| name.as_str().unwrap()).collect();
    assert!(writers.len() == 300 && writers.iter().all(|name| name.starts_with("writer")));
}

#[test]
fn names_stay_text_and_cannot_steer_a_terminal() {
    let json: Value = serde_json::from_str(&view::plan_json(&plan(&chain(AWKWARD), 0))).unwrap();
    assert!(json["nodes"].as_array().unwrap().iter().map(|node| &node["name"]).eq(&AWKWARD));

    let mut graph = Graph::new();
    graph.host("two\nlines\x1b[2J", (), |()| Ok(()));
    let text = view::plan_text(&plan(&graph, 0));
    assert!(text.contains(r"two\nlines\u{1b}[2J") && !text.contains('\x1b'), "{text}");
}

#[test]
fn warnings_name_what_is_never_given_and_what_is_never_used() {
    let mut graph = Graph::new();
    let [unset, wasted, _, twice] =
        ["unset", "wasted", "idle", "twice"].map(|name| graph.buffer::<u8>(name, [4]));
    graph.output::<u8>("blank", [4]);
    graph.copy(unset, wasted).name("move");
    graph.fill(twice, 1).name("first");
    graph.fill(twice, 2).name("second");
    graph.mark_output(twice);

    let warnings = view::warnings(&graph);
    let expected = [
        "buffer `unset`: `move` reads it, but it is never given contents",
        "buffer `wasted`: `move` writes it, but nothing uses the result;",
        "buffer `idle`: it is unused",
        "buffer `twice`: `first` writes it, but nothing uses the result before `second` overwrites it",
        "buffer `blank`: it is an output, but it is never given contents",
    ];
    assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
    warnings.iter().zip(expected).for_each(|(warning, text)| assert_has(&warning.to_string(), &[text]));
    assert_eq!(warnings[0].subject(), Subject::Buffer(unset.id()));
}

#[test]
fn swaps_tiles_counters_and_conditions_earn_no_warning() {
    let (mut graph, program) = support::graph();
    let (u, v) = (graph.input::<u32>("u", [4]), graph.buffer::<u32>("v", [4]));
    let [grid, left, flag] = ["grid", "left", "flag"].map(|name| graph.buffer::<u32>(name, [4]));
    let (tiles, total) = (graph.tile(grid, [2]), graph.output::<u32>("total", [1]));
    graph.fill(flag, 1);
    graph.repeat_while(flag, 9, |graph, _| {
        graph.copy(u, v);
        graph.swap(u, v);
        graph.kernel(program, "count_down").global([1]).args((left.read_write(), flag.overwrite()));
    });
    graph.fill(tiles.at([0]), 1);
    graph.kernel(program, "total").global([4]).args((grid.read(), total.read_write()));
    graph.validate().unwrap();
    assert_eq!(view::warnings(&graph), []);
}
