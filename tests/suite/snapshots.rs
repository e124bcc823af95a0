//! A `save` node writes whole data files, at its point of a run.

use std::fs;
use std::path::Path;

use clflow::file::{self, Array, FileError, Loader};
use clflow::{Graph, Plan};
use tempfile::TempDir;

use crate::support::{graph, runtime};

const COUNTING: &str = r#"
params.run = 0
programs.main.source = "kernel void add(global uint* x) { x[get_global_id(0)]++; }"
buffers.u = { type = "u32", shape = [2, 600] }
[[nodes]]
repeat = 7
index = "i"
body = [{ kernel = "add", global = [1200], args = ["u"] }, { if = "i % 3 == 0", body = [SAVE] }]
"#;

fn counting(folder: &Path, save: &str) -> Result<Graph, FileError> {
    fs::write(folder.join("g.toml"), COUNTING.replace("SAVE", save)).unwrap();
    open(&folder.join("g.toml"))
}

fn open(path: &Path) -> Result<Graph, FileError> {
    // SAFETY: the kernel has a work item for each element.
    Ok(unsafe { Loader::new().open(path) }?.into_graph())
}

/// The name and the last value of every file in a folder, hidden ones too.
fn saved(folder: &Path) -> Vec<(String, u32)> {
    let describe = |entry: fs::DirEntry| {
        let values = Array::load(entry.path()).unwrap().to_vec::<u32>().unwrap();
        (entry.file_name().into_string().unwrap(), values[values.len() - 1])
    };
    let mut all: Vec<_> = fs::read_dir(folder).unwrap().map(Result::unwrap).map(describe).collect();
    all.sort();
    all
}

fn named(files: &[(&str, u32)]) -> Vec<(String, u32)> {
    files.iter().map(|&(name, value)| (name.to_owned(), value)).collect()
}

#[test]
fn a_file_and_its_copy_save_snapshots_in_folders_that_they_make() {
    let folder = tempfile::Builder::new().prefix("a{b}").tempdir().unwrap();
    let graph =
        counting(folder.path(), r#"{ save = "u", path = "snap/{run}/u{{{i + 1:03}}}.npy" }"#).unwrap();
    fs::create_dir(folder.path().join("other")).unwrap();
    for (run, copy) in [(1, "copy.json"), (2, "other/copy.toml")] {
        file::save(&graph, folder.path().join(copy)).unwrap();
        let copy = open(&folder.path().join(copy)).unwrap();
        let mut pipeline = runtime(2).compile(&copy).unwrap();
        pipeline.set_param(copy.find_param("run").unwrap(), run).unwrap();
        pipeline.run().unwrap();
        let snapshots = folder.path().join(format!("snap/{run}"));
        assert_eq!(saved(&snapshots), named(&[("u{001}.npy", 1), ("u{004}.npy", 4), ("u{007}.npy", 7)]));
        assert_eq!(Array::load(snapshots.join("u{001}.npy")).unwrap().shape(), [2, 600]);
    }
}

#[test]
fn the_last_node_to_name_a_file_decides_its_contents() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("last-{}.npy");
    let (mut graph, program) = graph();
    let large = graph.buffer::<u32>("large", [1 << 18]);
    let small = graph.buffer::<u32>("small", [1]);
    graph.repeat(4, |graph, round| {
        graph.save(large, path.to_str().unwrap(), [round % 2]);
        graph.kernel(program, "iota").global([1]).args((small, round));
        graph.save(small, path.to_str().unwrap(), [round % 2]);
    });
    runtime(1).compile(&graph).unwrap().run().unwrap();
    assert_eq!(saved(folder.path()), named(&[("last-0.npy", 2), ("last-1.npy", 3)]));
}

#[test]
fn a_file_that_cannot_be_written_fails_the_run_and_leaves_only_whole_ones() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("u.png");
    let mut graph = Graph::new();
    let u = graph.buffer::<u32>("u", [2, 2]);
    graph.repeat(5, |graph, round| {
        graph.fill(u, round * 30_000);
        graph.save(u, path.to_str().unwrap(), []);
    });
    let error = runtime(1).compile(&graph).unwrap().run().unwrap_err().to_string();
    assert!(error.starts_with("node `save` failed") && error.contains("u.png"), "{error}");
    assert_eq!(saved(folder.path()), named(&[("u.png", 60_000)]));

    let graph = counting(folder.path(), r#"{ save = "u", path = "u.png/u.npy" }"#).unwrap();
    let error = runtime(1).compile(&graph).unwrap().run().unwrap_err().to_string();
    assert!(error.contains("cannot make its folder"), "{error}");
}

#[test]
fn a_bad_save_is_refused_before_anything_runs() {
    let folder = TempDir::new().unwrap();
    for (node, cause) in [
        (r#"{ save = "u" }"#, "needs the `path`"),
        (r#"{ download = "u", path = "u.npy" }"#, "`path` goes with `save`"),
        (r#"{ save = "v", path = "u.npy" }"#, "`v`"),
        (r#"{ save = "u", path = "u-{i}.txt" }"#, "must end in"),
        (r#"{ save = "u", path = "u-{j}.npy" }"#, "`j`"),
        (r#"{ save = "u", path = "u-{i.npy" }"#, "has no partner"),
        (r#"{ save = "u", path = "u-{i:x}.npy" }"#, "is not a format"),
    ] {
        let error = counting(folder.path(), node).unwrap_err();
        assert!(error.message().contains(cause) && error.line().is_some(), "{node}: {error}");
    }
    let mut graph = Graph::new();
    let u = graph.buffer::<u32>("u", [4]);
    graph.save(u, "u-{}.npy", []);
    let error = Plan::new(&graph, &clflow::Machine::with_gpus(1), &clflow::Options::new()).unwrap_err();
    assert!(error.to_string().contains("for each of its 0 numbers"), "{error}");
}

#[test]
fn only_the_used_rows_are_saved_and_a_value_can_name_the_file() {
    let folder = TempDir::new().unwrap();
    let text = r#"
        buffers.count = { type = "u32", shape = [1] }
        buffers.found = { type = "u32", data = [[1, 2], [3, 4], [5, 6]], used = "value(count)" }
        nodes = [{ repeat = 2, index = "i", from = 1, body = [
            { fill = { buffer = "count", value = "i" } },
            { save = "found", path = "out/{value(count)}.npy" },
        ] }]"#;
    fs::write(folder.path().join("g.toml"), text).unwrap();
    runtime(1).compile(&open(&folder.path().join("g.toml")).unwrap()).unwrap().run().unwrap();
    assert_eq!(saved(&folder.path().join("out")), named(&[("1.npy", 2), ("2.npy", 4)]));
    assert_eq!(Array::load(folder.path().join("out/2.npy")).unwrap().shape(), [2, 2]);
}

#[test]
fn a_numbered_snapshot_does_not_replace_an_input_but_a_checkpoint_does() {
    let restart = |path: &str| {
        let folder = TempDir::new().unwrap();
        let input = folder.path().join("u-3.npy");
        Array::new(vec![2, 600], &[100_u32; 1200]).unwrap().save(&input).unwrap();
        let text = COUNTING.replace("SAVE", &format!("{{ save = 'u', path = '{path}' }}"));
        fs::write(folder.path().join("g.toml"), text.replace("600] }", "600], load = 'u-3.npy' }")).unwrap();
        let outcome = runtime(1).compile(&open(&folder.path().join("g.toml")).unwrap()).unwrap().run();
        (
            outcome.map(drop).map_err(|error| error.to_string()),
            Array::load(input).unwrap().to_vec::<u32>().unwrap()[0],
        )
    };
    let (refusal, left) = restart("u-{i}.npy");
    assert!(refusal.unwrap_err().contains("the file that `u` was loaded from"));
    assert_eq!((left, restart("u-3.npy")), (100, (Ok(()), 107)));
}
