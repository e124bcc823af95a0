//! Graphviz draws both views of any graph, and they say what the plan does.

use clflow::plan::Split;
use clflow::{Bindings, Graph, Machine, Options, Plan, view};
use fastrand::Rng;

use super::{AWKWARD, assert_has, chain, diamond, lattice, plan, profile, render};
use crate::random::{generate::generate, options};
use crate::support::{self, rounds};

/// Each edge of a drawing as `from -> to` by the vertices' names, followed by its attributes.
fn edges(dot: &str) -> Vec<String> {
    let name = |id: &str| {
        let line = dot.lines().find(|line| line.trim().starts_with(&format!("{id} [label"))).unwrap();
        line.split_once("<td>").unwrap().1.split_once('<').unwrap().0.to_owned()
    };
    let edge = |line: &str| {
        let (from, rest) = line.trim().split_once(" -> ")?;
        let (to, attributes) = rest.split_once(' ')?;
        Some(format!("{} -> {} {attributes}", name(from), name(to)))
    };
    dot.lines().filter_map(edge).collect()
}

#[test]
fn the_graph_view_gives_each_edge_its_buffer_size_and_kind() {
    let mut graph = Graph::new();
    let x = graph.output::<f32>("x", [512]);
    graph.host("make", x.overwrite(), |_| Ok(()));
    let look = graph.host("look", x.read(), |_| Ok(())).id();
    graph.fill(x, 0).name("clear");
    graph.host("then", (), |()| Ok(())).after(look);

    let dot = view::graph_dot(&plan(&graph, 0));
    let expected = [
        r#"make -> look [label=" x, 2 KiB (RAW)"#,
        r#"look -> clear [label=" x (WAR) \l", style=dashed"#,
        r#"look -> then [label=" after"#,
        "clear -> x",
    ];
    assert_has(&edges(&dot).join("\n"), &expected);
    assert_has(&dot, &["shape=ellipse", "shape=tab", "shape=cylinder"]);
    render(&dot);
}

#[test]
fn the_schedule_view_has_devices_queues_transfers_and_waits() {
    let dot = view::schedule_dot(&plan(&diamond(), 2));
    assert_has(&render(&dot).join("\n"), &["device 0: GPU", "device 1: GPU", "queue 0", "host", "1 KiB"]);
    let edges = edges(&dot);
    let edge = |ends: &str| edges.iter().find(|edge| edge.starts_with(ends)).expect(ends);
    assert_has(edge("download x -> upload x"), &["arrowhead=empty", "penwidth=2"]);
    assert_has(&edges.join("\n"), &["upload x -> right", "upload r -> join"]);
}

#[test]
fn the_critical_path_is_the_one_through_the_other_device() {
    let mut bold = edges(&view::graph_dot(&plan(&diamond(), 2)));
    bold.retain(|edge| edge.contains("penwidth=2"));
    let ends: Vec<_> = bold.iter().map(|edge| edge.split_once(" [").unwrap().0).collect();
    assert_eq!(ends, ["make -> right", "right -> join", "join -> look"]);
}

#[test]
fn a_small_loop_is_a_box_around_its_body_and_a_large_subgraph_is_one_node() {
    let (mut graph, program) = support::graph();
    let [x, left, flag] = ["x", "left", "flag"].map(|name| graph.buffer::<u32>(name, [1]));
    graph.fill(x, 1).name("start");
    graph.repeat(1000, |graph, _| _ = graph.kernel(program, "add").global([1]).args((x.read_write(), 1u32)));
    graph.repeat_while(flag, 9, |graph, _| {
        graph.kernel(program, "count_down").global([1]).args((left.read_write(), flag.overwrite()));
    });
    graph.subgraph("inner", &lattice(5, 200), Bindings::new());
    graph.host("look", x.read(), |_| Ok(()));

    let plan = plan(&graph, 1);
    let dot = view::graph_dot(&plan);
    assert_has(&render(&dot).join("\n"), &["repeat, 1,000 rounds", "graph inner", "200 nodes"]);
    assert_has(&edges(&dot).join("\n"), &["start -> add", "add -> look", "while flag -> count_down"]);
    assert_has(&render(&view::schedule_dot(&plan)).join("\n"), &["1,000 × "]);
}

#[test]
fn fused_batched_and_split_kernels_are_shown_as_such() {
    let show = |split: Split| {
        let size = 1 << 20;
        let (mut graph, program) = support::graph();
        let (x, y) = (graph.buffer::<u32>("x", [size]), graph.output::<u32>("y", [size]));
        graph.kernel(program, "iota").global([size]).args((x.overwrite().element(), 1u32));
        let args = (x.read().element(), y.overwrite().element(), 2u32);
        graph.kernel(program, "scale").global([size]).args(args);
        let z = graph.output::<u32>("z", [1]);
        graph
            .repeat(50, |graph, _| _ = graph.kernel(program, "add").global([1]).args((z.read_write(), 1u32)));
        let plan =
            support::builder(2).options(Options::new().split(split)).build().unwrap().plan(&graph).unwrap();
        [view::graph_dot(&plan), view::schedule_dot(&plan)].map(|dot| render(&dot).join("\n"))
    };
    let [graph, schedule] = show(Split::Never);
    assert_has(&graph, &["fused: device", "iota", "scale", "batched on device"]);
    assert_has(&schedule, &["iota + scale", "2 kernels fused", "rounds batched"]);
    assert!(!graph.contains("split") && !schedule.contains("part"), "{graph}\n{schedule}");
    let [graph, schedule] = show(Split::Always);
    assert_has(&graph, &["split over devices 0 and 1"]);
    assert_has(&schedule, &["part 1 of 2", "part 2 of 2"]);
}

#[test]
fn a_hundred_thousand_nodes_fold_to_a_small_drawing() {
    let plan = plan(&lattice(100, 100_000), 0);
    for dot in [view::graph_dot(&plan), view::schedule_dot(&plan)] {
        assert!(dot.lines().count() < 200, "{dot}");
        assert_has(&render(&dot).join("\n"), &["100,000 nodes are folded"]);
    }
}

#[test]
fn names_stay_text() {
    let plan = plan(&chain(AWKWARD), 0);
    for dot in [view::graph_dot(&plan), view::schedule_dot(&plan)] {
        let texts = render(&dot);
        for (index, name) in AWKWARD.into_iter().enumerate() {
            assert!(texts.iter().any(|text| text == name), "no node {name:?} in {texts:?}");
            let on_edge = texts.iter().any(|text| text.starts_with(&format!("{name}, 1 B")));
            assert!(on_edge || index == AWKWARD.len() - 1, "no buffer {name:?} in {texts:?}");
        }
    }
}

#[test]
fn measured_views_have_times_and_the_critical_path() {
    let profile = profile(&diamond(), 2, 2);
    for dot in [view::measured_graph_dot(&profile), view::measured_schedule_dot(&profile)] {
        assert_has(&render(&dot).join("\n"), &["Measured: ", "make", "look"]);
        assert!(edges(&dot).iter().any(|edge| edge.starts_with("make -> ") && edge.contains("penwidth=2")));
    }
}

#[test]
fn random_graphs_and_empty_ones_are_drawn_and_described_the_same_way_each_time() {
    let views = [view::graph_dot, view::schedule_dot, view::plan_text, view::plan_json];
    views[..2].iter().for_each(|view| _ = render(&view(&plan(&Graph::new(), 0))));
    for seed in 0..rounds(20) {
        let show = || {
            let (graph, options) = (generate(seed, 3).graph, options(&mut Rng::with_seed(seed)));
            let plan = Plan::new(&graph, &Machine::with_gpus(3), &options).unwrap();
            views.map(|view| view(&plan))
        };
        let shown = show();
        assert_eq!(shown, show(), "seed {seed}");
        shown[..2].iter().for_each(|dot| _ = render(dot));
    }
}
