//! Drawings, traces, reports and explanations.

#[cfg(feature = "cli")]
mod command;
mod dot;
mod explain;
mod report;
mod spans;
mod trace;

use std::io::Write;
use std::process::{Command, Stdio};

use clflow::plan::Profile;
use clflow::{Graph, Machine, Options, Plan};

use crate::support;

/// Names that mean something in DOT, HTML or JSON, and names in other scripts.
const AWKWARD: [&str; 8] = [
    r#"say "hi" \"#,
    "<b>bold</b> &amp; co",
    "</script><img src=x id=injected>",
    r"\N\G\l",
    "a -> b; } ]]> <!--",
    "ぼかし",
    "حافة",
    "it's {x|y}",
];

fn plan(graph: &Graph, gpus: usize) -> Plan {
    Plan::new(graph, &Machine::with_gpus(gpus), &Options::new().optimize(false)).unwrap()
}

fn profile(graph: &Graph, devices: usize, runs: usize) -> Profile {
    let runtime = support::builder(devices).options(Options::new().optimize(false)).profile(true);
    let mut pipeline = runtime.build().unwrap().compile(graph).unwrap();
    (0..runs).for_each(|_| _ = pipeline.run().unwrap());
    pipeline.take_profile().unwrap()
}

/// `make` on device 0 feeds `left` there and `right` on device 1; `join` adds them, and `look` reads that.
fn diamond() -> Graph {
    let (mut graph, program) = support::graph();
    let [x, l, r, sum] = ["x", "l", "r", "sum"].map(|name| graph.buffer::<u32>(name, [256]));
    graph.kernel(program, "iota").global([256]).args((x.overwrite(), 1u32)).name("make").device(0);
    for (name, out, device) in [("left", l, 0), ("right", r, 1)] {
        let args = (x.read(), out.overwrite(), 2u32);
        graph.kernel(program, "scale").global([256]).args(args).name(name).device(device);
    }
    let args = (l.read(), r.read(), sum.overwrite());
    graph.kernel(program, "sum2").global([256]).args(args).name("join").device(0);
    graph.host("look", sum.read(), |_| Ok(()));
    graph
}

/// A chain of host nodes, each of which has the name of the buffer that it writes.
fn chain(names: impl IntoIterator<Item = impl AsRef<str>>) -> Graph {
    let mut graph = Graph::new();
    let mut last = graph.data::<u8>("first", [1], &[1]);
    for name in names {
        let name = name.as_ref();
        let next = graph.buffer::<u8>(name, [1]);
        graph.host(name, (last.read(), next.overwrite()), |_| Ok(()));
        last = next;
    }
    graph
}

/// `width` columns of host nodes, each of which reads two of the row before.
fn lattice(width: usize, nodes: usize) -> Graph {
    let mut graph = Graph::new();
    let cells: Vec<_> =
        (0..2 * width).map(|index| graph.buffer::<u8>(&format!("cell{index}"), [1])).collect();
    for node in 0..nodes {
        let cell = |row: usize, column: usize| cells[row % 2 * width + column % width];
        let row = node / width;
        let args = (cell(row, node).read(), cell(row, node + 1).read(), cell(row + 1, node).overwrite());
        graph.host("step", args, |_| Ok(()));
    }
    graph
}

/// Has Graphviz lay a drawing out, which it must do with no complaint, and returns the text in it.
fn render(dot: &str) -> Vec<String> {
    let mut command = Command::new("dot");
    command.arg("-Tjson").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("the tests need Graphviz");
    child.stdin.take().unwrap().write_all(dot.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !complaints.contains("Warning:"), "{complaints}\n{dot}");

    let layout: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let items = ["objects", "edges"].into_iter().filter_map(|key| layout[key].as_array()).flatten();
    let drawn = items.chain([&layout]).filter_map(|item| item["_ldraw_"].as_array()).flatten();
    drawn.filter_map(|operation| Some(operation["text"].as_str()?.trim().to_owned())).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
