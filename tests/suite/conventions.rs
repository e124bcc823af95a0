//! Graph files for kernels as people write them: lists of buffers, defines and several sources.

use std::fs;

use clflow::file::{self, Array, Document, FileError, Loader};
use clflow::{Bindings, Graph, Pipeline, Source, dims};
use tempfile::TempDir;

use crate::file_loading::open;
use crate::support::runtime;

const PYRAMID: &str = r#"
params.levels = "floor(log2(n)) + 1"
programs.main.source = """
kernel void halve(global const int* in, global int* out) {
    size_t i = get_global_id(0);
    out[i] = in[2 * i] + in[2 * i + 1];
}"""
[buffers]
x = { type = "i32", shape = ["n"], data = [1, 2, 3, 4, 5, 6, 7, 8] }
sums = { type = "i32", count = "levels", index = "l", shape = ["n / pow(2, l)"], save = "sums-{l + 1}.npy" }
[[nodes]]
copy = { from = "x", to = "sums[0]" }
[[nodes]]
repeat = "levels - 1"
index = "i"
body = [{ kernel = "halve", global = ["extent(sums[i + 1], 0)"], args = [{ read = "sums[i]" }, "sums[i + 1]"] }]
[[nodes]]
if = "value(sums[levels - 1]) == 36"
body = [{ fill = { buffer = "sums[ 0 ]", value = 0 } }]
"#;

/// The first file is the graph.
fn open_in(folder: &TempDir, loader: Loader, files: &[(&str, &str)]) -> Result<Document, FileError> {
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    open(loader, &folder.path().join(files[0].0))
}

fn refusal(loader: Loader, graph: &str) -> String {
    open_in(&TempDir::new().unwrap(), loader, &[("g.toml", graph)]).unwrap_err().to_string()
}

fn run(document: &Document) -> Pipeline {
    let mut pipeline = runtime(2).compile(document.graph()).unwrap();
    pipeline.run().unwrap();
    pipeline
}

fn ints(document: &Document, pipeline: &Pipeline, name: &str) -> Vec<i32> {
    pipeline.get(document.graph().find::<i32>(name).unwrap()).unwrap().to_vec()
}

#[test]
fn a_loop_walks_the_levels_of_a_pyramid_also_once_it_is_saved() {
    let folder = TempDir::new().unwrap();
    let written = open_in(&folder, Loader::new(), &[("g.toml", PYRAMID)]).unwrap();
    file::save(written.graph(), folder.path().join("saved.toml")).unwrap();
    for document in [written, open(Loader::new(), &folder.path().join("saved.toml")).unwrap()] {
        let pipeline = run(&document);
        let levels = [0, 1, 2, 3].map(|level| ints(&document, &pipeline, &format!("sums[{level}]")));
        assert_eq!(levels, [&[0; 8][..], &[3, 7, 11, 15], &[10, 26], &[36]]);
        assert!(
            document.graph().buffer_info("sums[3]").unwrap().save_path().unwrap().ends_with("sums-4.npy")
        );
    }
}

#[test]
fn each_buffer_of_a_list_loads_its_own_file_and_picking_one_unrolls_a_loop() {
    let folder = TempDir::new().unwrap();
    for (name, values) in [("a0.npy", &[1][..]), ("a1.npy", &[2, 3]), ("other.npy", &[4, 5, 6])] {
        Array::new([values.len()], values).unwrap().save(folder.path().join(name)).unwrap();
    }
    let graph = "buffers.a = { count = 3, index = 'k', load = 'a{k}.npy', output = true }
        nodes = [{ repeat = 2, index = 'i', from = 1, body = [{ fill = { buffer = 'a[i]', value = 'i', range = [0, 1] } }] }]";
    let loader = Loader::new().load("a[2]", folder.path().join("other.npy"));
    let document = open_in(&folder, loader, &[("g.toml", graph)]).unwrap();
    let pipeline = run(&document);
    assert_eq!(
        ["a[0]", "a[1]", "a[2]"].map(|name| ints(&document, &pipeline, name)),
        [&[1][..], &[1, 3], &[2, 5, 6]]
    );
}

#[test]
fn a_bad_use_of_a_list_is_named() {
    for (old, new, cause) in [
        ("\"levels - 1\"", "\"levels\"", "`sums` has 4 buffers, so there is no `sums[4]`"),
        ("to = \"sums[0]\"", "to = \"sums\"", "pick one, as in `sums[0]`"),
        ("to = \"sums[0]\"", "to = \"sums[0\"", "lacks its `]`"),
        ("to = \"sums[0]\"", "to = \"sums[-1]\"", "negative"),
        ("count = \"levels\", ", "", "`index` goes with `count`"),
        ("count = \"levels\"", "count = 1e12", "limit"),
    ] {
        let error = refusal(Loader::new(), &PYRAMID.replace(old, new));
        assert!(error.contains(cause), "{error}");
    }
    assert!(refusal(Loader::new().load("sums[9]", "a.npy"), PYRAMID).contains("no `sums[9]`"));
}

const DEFINES: &str = r#"
params = { gain = 2.0, half = "n / 2" }
[programs.main]
path = ["lib/types.cl", "main.cl"]
defines = { HALF = "half", GAIN = "gain", LOW = -3, T = { text = "int" } }
[buffers]
x = { type = "i32", shape = ["n"], data = [0, 0, 0, 0], output = true }
[[nodes]]
kernel = "k"
global = [1]
args = ["x"]
"#;

const SOURCES: [(&str, &str); 4] = [
    ("lib/types.cl", "#include \"names.h\"\ntypedef T Item; // no newline"),
    ("lib/names.h", "#define INNER 100"),
    ("names.h", "#define OUTER 7"),
    (
        "main.cl",
        "#include \"names.h\"
        kernel void k(global Item* x) { int all[HALF]; x[0] = sizeof all / 4; x[1] = INNER / GAIN * 3; x[2] = OUTER-LOW; }",
    ),
];

#[test]
fn defines_follow_params_and_shape_names_in_sources_that_keep_their_own_headers() {
    let folder = TempDir::new().unwrap();
    let files = [&[("g.toml", DEFINES)][..], &SOURCES].concat();
    let document = open_in(&folder, Loader::new().set("gain", 8), &files).unwrap();
    assert_eq!(ints(&document, &run(&document), "x"), [2, 37, 10, 0]);

    let elsewhere = TempDir::new().unwrap();
    file::save(document.graph(), elsewhere.path().join("g.json")).unwrap();
    let saved = open(Loader::new(), &elsewhere.path().join("g.json")).unwrap();
    assert_eq!(ints(&saved, &run(&saved), "x"), [2, 37, 10, 0]);

    fs::write(folder.path().join("main.cl"), "\nkernel void k(global Item* x) { x[0] = missing; }").unwrap();
    let error = runtime(1).compile(document.graph()).unwrap_err().to_string();
    assert!(error.contains("main.cl:2:"), "{error}");
}

#[test]
fn a_bad_define_or_source_is_named() {
    let folder = TempDir::new().unwrap();
    for (old, new, cause) in [
        ("{ text = \"int\" }", "\"int\"", "write { text = \"int\" }"),
        ("\"int\"", "\"unsigned int\"", "cannot hold a space"),
        ("LOW", "\"A -w\"", "`A -w` cannot be the name of a macro"),
        ("\"main.cl\"", "\"mian.cl\"", "mian.cl"),
    ] {
        let graph = DEFINES.replace(old, new);
        let error =
            open_in(&folder, Loader::new(), &[&[("g.toml", &*graph)][..], &SOURCES].concat()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_source_takes_defines_in_rust() {
    let source = Source::new("").options("-w").define("N", 3).define("G", 2.0).define("E", f32::NEG_INFINITY);
    assert_eq!(source, Source::new("").options("-w -D N=3 -D G=2.0 -D E=-INFINITY"));
}

#[test]
fn the_levels_of_a_pyramid_follow_its_input() {
    let graph = PYRAMID
        .replace("data = [1, 2, 3, 4, 5, 6, 7, 8]", "input = true")
        .replace(", save = \"sums-{l + 1}.npy\"", "")
        + "[[nodes]]\ncopy = { from = 'sums[levels - 1]', to = 'total' }
           [buffers.total]\ntype = 'i32'\nshape = [1]\noutput = true";
    let document = open_in(&TempDir::new().unwrap(), Loader::new(), &[("g.toml", &graph)]).unwrap();
    let mut pipeline = runtime(2).compile(document.graph()).unwrap();
    for len in [4, 32, 1] {
        pipeline.set(document.graph().find::<i32>("x").unwrap(), &vec![3; len]).unwrap();
        pipeline.run().unwrap();
        assert_eq!(ints(&document, &pipeline, "total"), [3 * len as i32]);
    }
}

#[test]
fn a_define_follows_the_inputs_in_rust_through_a_subgraph_and_in_a_file() {
    const KERNEL: &str = "kernel void k(global int* x) { x[0] = TWICE; }";
    let mut inner = Graph::new();
    // SAFETY: the buffer is never empty.
    let program = unsafe { inner.program("main", KERNEL) };
    let n = inner.size("n");
    let theirs = inner.input::<i32>("x", dims![n]);
    inner.define(program, "TWICE", n * 2);
    inner.kernel(program, "k").global([1]).args(theirs);
    let mut graph = Graph::new();
    let m = graph.size("m");
    let x = graph.input::<i32>("x", dims![m]);
    graph.mark_output(x);
    graph.subgraph("inner", &inner, Bindings::new().bind("x", x));

    let text = format!(
        "programs.main = {{ source = '{KERNEL}', defines = {{ TWICE = '2 * n' }} }}
         buffers.x = {{ type = 'i32', shape = ['n'], input = true, output = true }}
         nodes = [{{ kernel = 'k', global = [1], args = ['x'] }}]"
    );
    let document = open_in(&TempDir::new().unwrap(), Loader::new(), &[("g.toml", &text)]).unwrap();
    for graph in [&graph, document.graph()] {
        let x = graph.find::<i32>("x").unwrap();
        let mut pipeline = runtime(1).compile(graph).unwrap();
        for len in [3, 5, 3] {
            pipeline.set(x, &vec![0; len]).unwrap();
            pipeline.run().unwrap();
            assert_eq!(pipeline.get(x).unwrap()[0], 2 * len as i32);
        }
    }
}

#[test]
fn a_branch_that_a_size_rules_out_may_hold_what_that_size_cannot() {
    let text = r#"
programs.main.source = "kernel void add(global int* x, int by) { x[get_global_id(0)] += by; }"
buffers.x = { type = "i32", shape = ["n"], data = [1, 2, 3], output = true }
[[nodes]]
if = "n > 4"
body = [{ kernel = "add", global = ["n - 4"], args = ["x", 100] }]
else = [{ kernel = "add", global = ["n"], args = ["x", "abs(n - 5)"] }]
"#;
    let document = open_in(&TempDir::new().unwrap(), Loader::new(), &[("g.toml", text)]).unwrap();
    let mut pipeline = run(&document);
    assert_eq!(ints(&document, &pipeline, "x"), [3, 4, 5]);
    let x = document.graph().find::<i32>("x").unwrap();
    pipeline.set(x, &[0; 5]).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(x).unwrap(), [100, 0, 0, 0, 0]);
}
