//! `clflow run` writes what it measured.

use super::trace::Trace;
use super::{assert_has, render};
use crate::cli::Folder;

const GRAPH: &str = r#"
programs.main.path = "kernels.cl"
buffers.x = { type = "f32", data = [1, 2, 3], output = true }
nodes = [{ name = "bump", kernel = "add", global = [3], args = ["x", 1] }]
"#;

#[test]
fn a_run_writes_its_trace_report_and_drawing() {
    let folder = Folder::new(GRAPH);
    folder.expect(0, "run g.toml --repeat 2 --trace t.json --report r.html --dot m.dot --view graph");
    assert_eq!(Trace::read(&folder.read("t.json")).named("bump").len(), 2);
    assert_has(&folder.read("r.html"), &["<title>g.toml", "The last of 2 runs", "bump"]);
    assert_has(&render(&folder.read("m.dot")).join("\n"), &["Measured: ", "bump"]);
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_the_run() {
    let folder = Folder::new(GRAPH);
    assert_has(&folder.expect(2, "run g.toml --trace same --report same").err, &["two outputs"]);
    assert_has(&folder.expect(2, "run g.toml --report missing/r.html").err, &["missing"]);
}
