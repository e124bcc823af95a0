//! Graph files mean what they say, and their mistakes are shown where they are.

use std::fs;
use std::path::Path;

use clflow::file::{self, Array, Document, FileError, FileErrorKind, Format, Loader};
use clflow::graph::Subject;
use serde_json::{Value, json};
use tempfile::TempDir;

const BUFFERS: &str = r#"
programs.main.source = "kernel void k() {}"
buffers.x = { type = "f32", shape = [10], tiles = [3] }
buffers.y = { type = "f32", shape = [10] }
"#;

pub fn open_text(text: &str, format: Format) -> Result<Document, FileError> {
    // SAFETY: the tests run none of these graphs whose kernels break their declarations.
    unsafe { Loader::new().open((text, format)) }
}

pub fn open(loader: Loader, path: &Path) -> Result<Document, FileError> {
    // SAFETY: the tests run none of these graphs whose kernels break their declarations.
    unsafe { loader.open(path) }
}

/// A folder of files, of which the first is the graph.
fn open_files(loader: Loader, files: &[(&str, &str)]) -> Result<Document, FileError> {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    open(loader, &folder.path().join(files[0].0))
}

/// The graph as it is saved, which shows every value that the loader worked out.
fn lowered(document: Result<Document, FileError>) -> Value {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("graph.json");
    file::save(document.unwrap_or_else(|error| panic!("{error}")).graph(), &path).unwrap();
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn with_buffers(text: &str) -> Result<Document, FileError> {
    open_text(&format!("{BUFFERS}{text}"), Format::Toml)
}

#[test]
fn expressions_follow_the_rules_of_arithmetic() {
    for (expression, value) in [
        ("2 + 3 * 4 - -1", json!(15)),
        ("10 - 3 - 2", json!(5)),
        ("7 / 2", json!(3.5)),
        ("8 / 2 % 3", json!(1)),
        ("-1 % 4", json!(3)),
        ("floor(7 / 2) + ceil(0.5e-1)", json!(4)),
        ("min(3, 1, 2) * max(4, 5)", json!(5)),
        ("round_up(1_000, 0x40)", json!(1024)),
        ("pow(2, ceil(log2(3199))) + log2(1024)", json!(4106)),
        ("pow(3, 35)", json!(3i64.pow(35))),
        ("sqrt(49) + pow(2, -1) + sqrt(0.0625)", json!(7.75)),
        ("extent(x, 0, 1) * 100 + extent(x, 0, 2) + extent(y, 0)", json!(412)),
        ("18446744073709551615", json!("18446744073709551615")),
    ] {
        let graph =
            lowered(with_buffers(&format!("nodes = [{{ host = 'print', args = ['{expression}'] }}]")));
        assert_eq!(graph["nodes"][0]["args"][0], value, "{expression}");
    }
}

#[test]
fn a_misused_function_is_refused_with_the_cause() {
    for (expression, cause) in [
        ("log2(0)", "no logarithm"),
        ("sqrt(-1)", "no square root"),
        ("pow(-8, 0.5)", "not a real number"),
        ("pow(2, 200)", "overflows"),
        ("2 ^ 9", "a power is written `pow(2, k)`"),
        ("exp(1)", "the functions are abs, floor, ceil"),
    ] {
        let error = with_buffers(&format!("params.p = '{expression}'")).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn only_params_that_set_no_size_stay_open() {
    let graph = lowered(with_buffers(
        r#"params = { twice = "2 * gain", gain = 1.5, all = "side * side", side = 3 }
           nodes = [{ kernel = "k", global = ["all"], args = ["twice + side"] }]"#,
    ));
    assert_eq!(graph["params"], json!({ "gain": 1.5 }));
    assert_eq!(graph["nodes"][0], json!({ "kernel": "k", "global": [9], "args": ["2 * gain + 3"] }));
}

#[test]
fn data_binds_shape_names_in_any_order() {
    let folder = TempDir::new().unwrap();
    Array::new([2, 3], &[0u8; 6]).unwrap().save(folder.path().join("a.npy")).unwrap();
    Array::new([4, 3], &[0u8; 12]).unwrap().save(folder.path().join("b.npy")).unwrap();
    fs::write(folder.path().join("raw.bin"), [0; 24]).unwrap();
    let path = folder.path().join("graph.toml");
    let text = r#"
        params.area = "h * w"
        [buffers]
        early = { type = "Float", shape = ["area", 2.0] }
        raw = { type = "u16", shape = ["rows", "w"], load = "raw.bin" }
        a = { type = "f32", shape = ["h", "w"], load = "a.npy" }
        table = { type = "i8", data = [[1, 2], [3, "-w"]] }
    "#;
    fs::write(&path, text).unwrap();
    let graph = lowered(open(Loader::new().load("a", folder.path().join("b.npy")), &path));
    assert_eq!(graph["buffers"]["early"]["shape"], json!([12, 2]));
    assert_eq!(graph["buffers"]["raw"]["shape"], json!([4, 3]));
    assert_eq!(graph["buffers"]["table"], json!({ "type": "i8", "shape": [2, 2], "data": [1, 2, 3, -3] }));
    let error = open(Loader::new().set("h", 5), &path).unwrap_err();
    assert!(error.message().contains("[2, 3], but [5, any]"), "{error}");
}

#[test]
fn a_loop_is_unrolled_only_if_its_index_sets_the_structure() {
    let count = |text| with_buffers(text).unwrap().graph().nodes().count();
    assert_eq!(
        count("nodes = [{ repeat = 1e9, index = 'i', body = [{ host = 'print', args = ['i'] }] }]"),
        2
    );
    let triangle = r#"nodes = [{ repeat = 3, index = "i", body = [{ repeat = "i", index = "j", body = [
        { kernel = "k", global = [1], args = [{ read = "x", tile = ["j"] }] }] }] }]"#;
    assert_eq!(count(triangle), 1 + 3 + 3);
}

#[test]
fn after_means_the_same_round_inside_a_loop_and_every_round_outside() {
    let graph = lowered(with_buffers(
        r#"nodes = [
            { repeat = 2, index = "i", body = [
                { name = "a", fill = { buffer = "x", tile = ["i"], value = 1 } },
                { host = "print", after = ["a"] }] },
            { host = "print", after = ["a"] }]"#,
    ));
    let body = &graph["nodes"][0]["body"];
    assert_eq!([&body[1]["after"], &body[3]["after"]], [&json!(["a"]), &json!(["a#2"])]);
    assert_eq!(graph["nodes"][1]["after"], json!(["a", "a#2"]));
}

#[test]
fn a_subgraph_takes_its_sizes_from_what_is_bound_and_keeps_its_state_across_rounds() {
    let outer = r#"nodes = [{ repeat = 3, index = "i", body = [
        { graph = "inner.toml", bind = { v = { buffer = "x", tile = ["i"] } }, set = { gain = "i + 1" } }] }]"#;
    let inner = r#"
        params.gain = 0
        programs.p.source = "kernel void k() {}"
        [buffers]
        v = { type = "f32", shape = ["n"], input = true }
        scratch = { type = "f32", shape = ["n"] }
        total = { type = "f32", shape = [1] }
        [[nodes]]
        kernel = "k"
        global = ["n"]
        args = [{ read = "v" }, { overwrite = "scratch" }, { read_write = "total" }, "gain"]
    "#;
    let graph = lowered(open_files(
        Loader::new(),
        &[("g.toml", &format!("{BUFFERS}{outer}")), ("inner.toml", inner)],
    ));
    let last = &graph["nodes"][0]["body"][2]["group"][0];
    assert_eq!(last["global"], json!([2]));
    let expected = json!([{ "read": "x", "tile": [2] }, { "overwrite": "inner#3.scratch" }, { "read_write": "inner.total" }, 3]);
    assert_eq!(last["args"], expected);
}

#[test]
fn a_kernel_is_found_in_the_program_that_defines_it() {
    let graph = |kernel: &str| {
        let text = format!(
            r#"programs.a.source = "// kernel void one()\nkernel void both() {{}}"
               programs.b.source = '#include "b.h"'
               nodes = [{{ kernel = "{kernel}", global = [1] }}]"#
        );
        open_files(
            Loader::new(),
            &[("g.toml", &text), ("b.h", "__kernel void one() {} kernel void both() {}")],
        )
    };
    assert_eq!(lowered(graph("one"))["nodes"][0]["kernel"], "b.one");
    assert_eq!(lowered(graph("a.both"))["nodes"][0]["kernel"], "a.both");
    assert!(graph("both").unwrap_err().message().contains("`a.both` or `b.both`"));
}

#[test]
fn a_kernel_is_found_behind_macros_spliced_lines_and_strings() {
    for source in [
        "#define MAKE(end) kernel void wan##end() {}\nMAKE(ted)",
        "kernel void wan\\\nted() {}",
        "constant char all[] = \"/*\"; kernel void wanted() {}",
        "#pragma unheard of\n#define MAKE(name) kernel void name() {}\nMAKE(wanted)",
    ] {
        let text = r#"programs.a.source = 'constant char text[] = "kernel void wanted";'
                      programs.b.path = "b.cl"
                      nodes = [{ kernel = "wanted", global = [1] }]"#;
        let graph = lowered(open_files(Loader::new(), &[("g.toml", text), ("b.cl", source)]));
        assert_eq!(graph["nodes"][0]["kernel"], "b.wanted", "{source}");
    }
}

#[test]
fn a_mistake_shows_its_line_its_node_and_the_near_miss() {
    for (wrong, expected) in [
        ("globl = [1]", "did you mean `global`?"),
        ("args = [{ raed = 'x' }]", "did you mean `read`?"),
        ("args = [1, { read = 'xx' }]", "no buffer named `xx`; did you mean `x`?"),
        ("args = [{ read = 'x', tile = [3] }]", "no tile [3]"),
        ("args = [{ read = 'y', range = [0, 1, 2] }]", "two values"),
        ("args = [{ u8 = 256 }]", "256 does not fit in u8"),
        ("args = [{ reduce = 'y' }]", "needs an `op`"),
        ("args = [{ read = 'y', write = 'y' }]", "exactly one of"),
        ("args = ['1 +']", "expected a number or a name"),
        ("args = ['flor(1)']", "did you mean `floor`?"),
        ("local = ['3 / 2']", "1.5 is not a whole number"),
        ("local = [-1]", "negative"),
        ("offset = ['1 / 0']", "divided by zero"),
        ("device = 'gup'", "did you mean `gpu`?"),
        ("after = ['first']", "earlier nodes"),
        ("on_complete = 'lgo'", "did you mean `log`?"),
        ("host = 'print'", "both `kernel` and `host`"),
        ("args = [1, { read = 'y', range = [0, 11] }]", "has only 10"),
        ("cost_us = -1", "0 or more"),
        ("body = []", "`body` goes with"),
    ] {
        let text = format!("{BUFFERS}[[nodes]]\nname = 'first'\nkernel = 'k'\n{wrong}\nglobal = [1]\n");
        let error = open_text(&text, Format::Toml).unwrap_err();
        assert!(
            error.message().starts_with("node `first`: ") && error.message().contains(expected),
            "{error}"
        );
        assert!(error.line() == Some(8) && error.to_string().contains(wrong), "{error}");

        let json = serde_json::to_string_pretty(&toml::from_str::<Value>(&text).unwrap()).unwrap();
        let in_json = open_text(&json, Format::Json).unwrap_err();
        assert!(in_json.message().contains(expected), "{in_json}");
        let key = format!("\"{}\":", wrong.split(' ').next().unwrap());
        let first = json.lines().position(|line| line.contains(&key)).unwrap() + 1;
        assert!((first..json.lines().count() - 5).contains(&in_json.line().unwrap()), "{in_json}");
    }
}

#[test]
fn bad_declarations_are_refused() {
    for (text, expected) in [
        ("images.x = { format = 'r/f32' }", "the name `x` is taken"),
        ("params = { a = 'b', b = 'a' }", "in terms of itself"),
        ("params.p = '-170141183460469231731687303715884105727 - 1'", "overflows"),
        ("version = 2\nnovelty = 1", "version 2"),
        ("buffers.z = { type = 'u8', shape = ['m'] }", "`m` is not a param"),
        ("buffers.z = { type = 'u8', shape = [2], data = [1, 2, 3] }", "3 values"),
        ("buffers.z = { type = 'u8', data = [[1, 2], [3]] }", "differ in length"),
        ("buffers.z = { type = 'u8', data = [1], fill = 1 }", "only one of"),
        ("buffers.z = { type = 'u8', shape = [5], tiles = [4] }", "nothing for the last"),
        ("buffers.z = { type = 'u8', load = 'absent.npy' }", "absent.npy"),
        ("nodes = [{ repeat = 2, index = 'y', body = [] }]", "the name `y` is taken"),
        ("nodes = [{ name = 'a', upload = 'y' }, { name = 'a', upload = 'y' }]", "unique"),
        ("nodes = [{ host = 'prnt' }]", "did you mean `print`?"),
        ("nodes = [{ copy = { from = 'x', to = 'y', at = 1 } }]", "1..11"),
        ("nodes = [{ while = 'y', index = 'i', body = [{ kernel = 'k', global = ['i'] }] }]", "`while`"),
    ] {
        let error = with_buffers(text).unwrap_err();
        assert!(error.message().contains(expected) && error.line() == Some(5), "{error}");
    }
    assert!(open_text(" \n", Format::Toml).unwrap_err().message().contains("empty"));
    assert!(open_text("[]", Format::Json).unwrap_err().message().contains("list"));
    let twice = open_text(r#"{"params": {"a": 1, "a": 2}}"#, Format::Json).unwrap_err();
    assert!(twice.message().contains("twice"), "{twice}");
}

#[test]
fn a_later_error_is_placed_in_the_file_that_declared_the_node() {
    let files = [
        ("g.toml", "nodes = [{ graph = 'inner.json' }]"),
        ("inner.json", "{\"nodes\": [\n{\"host\": \"print\"}]}"),
    ];
    let document = open_files(Loader::new(), &files).unwrap();
    let error = document.locate(Subject::Node(document.graph().nodes().last().unwrap()), "too slow");
    assert!(error.path().ends_with("inner.json") && error.line() == Some(2), "{error}");
}

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    let clean = format!("{BUFFERS}nodes = [{{ upload = 'y', device = 'GPU' }}]\n");
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    assert_eq!(
        lowered(open_files(Loader::new(), &[("é g.toml", &saved)])),
        lowered(open_text(&clean, Format::Toml))
    );
}

#[test]
fn whatever_is_past_a_limit_is_refused() {
    let nested = |depth| format!("nodes = [{}{}]", "{ group = [".repeat(depth), "] }".repeat(depth));
    let doubling: String = (0..20).map(|n| format!("params.p{} = 'p{n} + p{n}'\n", n + 1)).collect();
    let chain: String = (0..5000).map(|n| format!("params.p{n} = 'p{}'\n", n + 1)).collect();
    let tile = "{ fill = { buffer = 'y', value = 0, range = ['i % 2', 'j % 2 + 2'] } }";
    assert!(open_text(&nested(33), Format::Toml).is_ok());
    for text in [
        nested(36),
        (0..78).map(|depth| format!("[[nodes{}]]\n", ".group".repeat(depth))).collect::<String>()
            + &nested(38).replacen("nodes", "group", 1),
        format!("params.p = '{}1'", "(".repeat(100_000)),
        format!("params.p = '{}1'", "1+".repeat(100_000)),
        format!("params.p0 = 1\n{doubling}"),
        chain,
        (0..4).map(|n| format!("buffers.t{n} = {{ type = 'u8', shape = [1e6], tiles = [1e6] }}\n")).collect(),
        "buffers.z = { type = 'f64', shape = [1e10, 1e10, 1e10] }".into(),
        format!(
            "nodes = [{{ repeat = 1e5, index = 'i', body = [{{ repeat = 1e5, index = 'j', body = [{tile}] }}] }}]"
        ),
    ] {
        let error = with_buffers(&text).unwrap_err();
        assert!(error.message().contains("limit") && error.to_string().len() < 1000, "{error}");
    }
    assert!(open_text(&nested(100_000), Format::Toml).is_err());
    assert!(
        open_text(
            &"{\"nodes\": [".chars().chain("{\"group\": [".repeat(100_000).chars()).collect::<String>(),
            Format::Json
        )
        .is_err()
    );
}

#[test]
fn cycles_and_explosions_of_includes_are_refused() {
    let cycle =
        [("a.toml", "nodes = [{ graph = 'b.toml' }]"), ("b.toml", "nodes = [{ graph = './a.toml' }]")];
    assert!(open_files(Loader::new(), &cycle).unwrap_err().message().contains("cycle"));
    let level = |n: usize| {
        format!("nodes = [{}]", format!("{{ graph = '{}' }},", n + 1).repeat(if n < 9 { 10 } else { 0 }))
    };
    let files: Vec<_> = (0..10).map(|n| (n.to_string(), level(n))).collect();
    let files: Vec<_> = files.iter().map(|(name, text)| (&**name, &**text)).collect();
    assert!(open_files(Loader::new(), &files).unwrap_err().message().contains("limit"));
}

#[test]
fn a_long_file_reads_the_same_wherever_its_tables_are() {
    let nodes = "[[nodes]]\nupload = 'y'\n".repeat(8000);
    let count = |text: String| with_buffers(&text).unwrap().graph().nodes().count();
    assert_eq!(count(nodes.clone()), 8000);
    assert_eq!(count(format!("{nodes}[[nodes]]\nhost = 'print'\nargs = ['n']\n[params]\nn = 1")), 8001);
    assert_eq!(count(format!("[[nodes]]\nupload = 'y'\nname = \"\"\"\n{nodes}\"\"\"")), 1);
    assert_eq!(with_buffers(&format!("{nodes}typo = 1")).unwrap_err().line(), Some(16_005));
}

#[test]
fn the_published_schema_is_current() {
    let published = include_str!("../../docs/graph.schema.json");
    assert!(published == file::schema(), "run `cargo run -- schema > docs/graph.schema.json`");
}

#[test]
fn text_that_was_pasted_from_elsewhere_is_named() {
    for (text, format, cause) in [
        ("```toml\nversion = 1\n```", Format::Toml, "Markdown fence"),
        ("version =\u{a0}1", Format::Toml, "U+00A0"),
        ("params.n = “4”", Format::Toml, "straight quotes"),
        ("// A graph.\n{}", Format::Json, "no comments"),
        (r#"{"params": {"n": NaN}}"#, Format::Json, "\"nan\""),
    ] {
        let error = open_text(text, format).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn an_error_says_what_kind_it_is() {
    let missing = FileErrorKind::Io(std::io::ErrorKind::NotFound);
    let cases = [
        ("nodes = [", FileErrorKind::Syntax),
        ("version = 2", FileErrorKind::UnknownVersion),
        (r#"buffers.x = { load = "absent.npy" }"#, missing),
        (r#"programs.main.path = "absent.cl""#, missing),
        (r#"nodes = [{ graph = "absent.toml" }]"#, missing),
        (r#"buffers.x = { type = "u8", shape = ["pow(2, 41)"] }"#, FileErrorKind::OverLimit),
        (r#"nodes = [{ upload = "absent" }]"#, FileErrorKind::Invalid),
    ];
    for (text, kind) in cases {
        assert_eq!(open_files(Loader::new(), &[("g.toml", text)]).unwrap_err().kind(), kind, "{text}");
    }
    assert_eq!(Array::load("absent.npy").unwrap_err().kind(), missing);
}
