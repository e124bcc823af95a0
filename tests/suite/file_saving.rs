//! A saved graph loads back as it was, and no damaged file makes the loader panic.

use std::fs;

use clflow::file::{self, Format, Loader};
use clflow::graph::ByValue;
use clflow::{Bindings, DeviceKind, Graph, Local, ReduceOp, Sampling};
use tempfile::TempDir;

use crate::file_loading::{open, open_text};
use crate::support::rounds;

/// A graph with one of everything.
fn everything() -> Graph {
    let mut inner = Graph::new();
    let (theirs, step) = (inner.input::<f32>("v", [4, 4]), inner.param("step", 2u32));
    let own = inner.data("own", [3], &[0.1f32, f32::NEG_INFINITY, -0.0]);
    inner.host("work", (theirs.write(), step, own.read()), |_| Ok(())).name("named");

    let mut graph = Graph::new();
    // SAFETY: the graph is never run.
    let program = unsafe { graph.program("my.main", "kernel void k() {\n  \"\"\" '''\n}") };
    let (x, y) = (graph.input::<f32>("x", [4, 4]), graph.output::<f32>("a \"b\"\n", [4, 4]));
    let flag = graph.data("flag", [1], &[u64::MAX]);
    let big = graph.data("big", [2000], &[7u8; 2000]);
    let image = graph.image::<u8>("image", "rgba/unorm8".parse().unwrap(), [3, 2]);
    let (tiles, gain) = (graph.tile(x, [2, 2]), graph.param("the gain", 0.5f32));
    let first = (graph.kernel(program, "k").global([4, 4]).local([2, 2]).offset([0, 1]))
        .args((x.read().halo(1), y.overwrite().element(), big, tiles.at([1, 0]), image.read()))
        .args((Local(64), Sampling::default(), ByValue([1u8, 2, 3]), [1, 2], (gain - 1) * -2 / (gain % 3)))
        .device(DeviceKind::Gpu)
        .priority(-3)
        .cost_us(2.5)
        .on_complete_named("log", |_| {})
        .id();
    graph.repeat(gain * 4, |graph, i| {
        graph.repeat_while(flag, 9, |graph, j| {
            graph.fill_range(tiles.at([0, 1]).write().range(1..3), i + j).after(first).device(0);
        });
        graph.branch(
            flag,
            |graph| _ = graph.swap(tiles.at([0, 0]), tiles.at([1, 1])),
            |graph| _ = graph.upload(y),
        );
        graph.subgraph("sub", &inner, Bindings::new().bind("v", y)).uses("disk");
    });
    graph.kernel(program, "k").global([1]).args(flag.reduce(ReduceOp::Max));
    graph.copy_range(x.read().range(2..5), y, 7);
    graph.download(y);
    graph.host("work", (), |()| Ok(()));
    graph
}

fn saved(graph: &Graph, folder: &TempDir, name: &str) -> String {
    file::save(graph, folder.path().join(name)).unwrap();
    fs::read_to_string(folder.path().join(name)).unwrap()
}

#[test]
fn a_graph_built_in_code_loads_back_from_either_format() {
    let (graph, folder) = (everything(), TempDir::new().unwrap());
    let labels =
        |graph: &Graph| graph.nodes().map(|node| graph.labels().get(node).into_owned()).collect::<Vec<_>>();
    for name in ["g.toml", "g.json"] {
        let text = saved(&graph, &folder, name);
        let loaded = open(Loader::new().host("work", |_| Ok(())), &folder.path().join(name));
        let loaded = loaded.unwrap_or_else(|error| panic!("{error}\n{text}")).into_graph();
        assert_eq!(labels(&loaded), labels(&graph));
        assert_eq!(saved(&loaded, &folder, name), text);
        for part in [
            "halo",
            "bytes",
            "-inf",
            "18446744073709551615",
            "sub.step",
            "(`the gain` - 1) * -2 / (`the gain` % 3)",
        ] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
        assert_eq!(
            file::Array::load(folder.path().join(format!("{name}.big.npy"))).unwrap().bytes(),
            [7; 2000]
        );
    }
}

#[test]
fn what_a_file_cannot_hold_is_an_error_and_nothing_is_written() {
    let (mut graph, folder) = (everything(), TempDir::new().unwrap());
    graph.host("last", (), |()| Ok(())).on_complete(|_| {});
    let error = file::save(&graph, folder.path().join("g.toml")).unwrap_err();
    assert!(
        error.message().contains("node `last`") && error.message().contains("on_complete_named"),
        "{error}"
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

const WORDS: &[&str] = &[
    "0",
    "1",
    "-1",
    "3",
    "0.5",
    "1e308",
    "4294967296",
    "9223372036854775807",
    "170141183460469231731687303715884105727",
    "nan",
    "inf",
    "i",
    "x",
    "n",
    "é",
    "(",
    ")",
    "[",
    "]",
    "[]",
    "{}",
    ",",
    "+",
    "-",
    "*",
    "/",
    "%",
    "`",
    "\"",
    "\n",
    "floor(",
    "min(",
    "round_up(",
    "pow(2, ",
    "log2(",
    "extent(x, 0, ",
    "true",
];

/// What a saved file never has: shape names, structural params and loops to unroll.
const WRITTEN: &str = r#"
params = { n = 3, gain = 0.5, area = "n * w", twice = "2 * gain" }
programs.p.source = "kernel void k() {}"
images.picture = { format = "rg/f16", size = ["w", 1], data = [1, 2, 3, 4] }
buffers.x = { type = "f32", shape = ["area", 2], tiles = ["n", 1], fill = "n" }
buffers.y = { type = "i8", shape = ["h", "w"], data = [[1, 2], [3, "n"]] }
[[nodes]]
repeat = "n"
index = "i"
body = [
  { name = "a", kernel = "k", global = ["extent(x, 0, i)"], args = [{ write = "x", tile = ["i", 0] }, "twice"] },
  { repeat = "n - i", index = "j", after = "a", body = [{ fill = { buffer = "y", range = ["j", 4], value = "i" } }] },
]
"#;

#[test]
fn a_mutated_file_is_refused_or_saves_and_loads_again() {
    let folder = TempDir::new().unwrap();
    let samples = [("g.toml", Format::Toml), ("g.json", Format::Json)].map(|(name, format)| {
        let text = saved(&everything(), &folder, name).replace("\"work\"", "\"print\"");
        let text = text.replace("load = \"g.toml.big.npy\"", "fill = 7");
        (text.replace("\"load\": \"g.json.big.npy\"", "\"fill\": 7"), format)
    });
    let samples = [&samples[..], &[(WRITTEN.to_owned(), Format::Toml)]].concat();
    for (text, format) in &samples {
        open_text(text, *format).unwrap_or_else(|error| panic!("{error}"));
    }
    let mut accepted = 0;
    for seed in 0..rounds(400) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (sample, format) = &samples[random.usize(..samples.len())];
        let mut pieces: Vec<_> =
            sample.split_inclusive(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect();
        for _ in 0..random.usize(1..3) {
            let (at, other) = (random.usize(..pieces.len()), pieces[random.usize(..pieces.len())].clone());
            let end = pieces[at].trim_start_matches(char::is_alphanumeric).to_owned();
            pieces[at] = match random.u8(..4) {
                0 => String::new(),
                1 => other.trim_end_matches(|c: char| !c.is_alphanumeric()).to_owned() + &end,
                _ => WORDS[random.usize(..WORDS.len())].to_owned() + &end,
            };
        }
        match open_text(&pieces.concat(), *format) {
            Err(error) => assert!(!error.to_string().is_empty()),
            Ok(document) if file::save(document.graph(), folder.path().join("again.toml")).is_ok() => {
                let again = open(Loader::new(), &folder.path().join("again.toml"));
                let again = again.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                assert_eq!(again.graph().nodes().count(), document.graph().nodes().count(), "seed {seed}");
                accepted += 1;
            }
            Ok(_) => {}
        }
    }
    assert!(accepted > 0, "no mutation got past the parser");
}

#[test]
fn a_random_expression_is_refused_or_survives_saving() {
    let folder = TempDir::new().unwrap();
    for seed in 0..rounds(1200) {
        let mut random = fastrand::Rng::with_seed(seed);
        let words: Vec<_> = (0..random.usize(1..8))
            .map(|at| match random.bool() {
                true => WORDS[random.usize(..WORDS.len())],
                false if at % 2 == 0 => WORDS[random.usize(..14)],
                false => ["+", "-", "*", "/", "%"][random.usize(..5)],
            })
            .collect();
        let graph = serde_json::json!({
            "params": { "n": 2 },
            "buffers": { "x": { "type": "u8", "shape": [5], "tiles": [2] } },
            "nodes": [{ "repeat": 2, "index": "i", "body": [{ "host": "print", "args": [words.join(" ")] }] }],
        });
        if let Ok(document) = open_text(&graph.to_string(), Format::Json) {
            let text = saved(document.graph(), &folder, "g.json");
            let again = open_text(&text, Format::Json).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert_eq!(saved(again.graph(), &folder, "g.json"), text, "seed {seed}");
        }
    }
}
