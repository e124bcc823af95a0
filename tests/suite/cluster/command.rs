//! `clflow run --mpi`.

use std::process::Command;

use clflow::file::Array;
use serde_json::Value;

use super::MPIRUN;
use crate::cli::{Ended, Folder, expect};

const GRAPH: &str = r#"
params.wanted = 7
programs.main.path = "kernels.cl"
[buffers]
x = { type = "f32", data = [1, 2, 3] }
y = { type = "f32", shape = [3], save = "y.npy" }
z = { type = "f32", shape = [3], fill = "wanted" }
[[nodes]]
kernel = "add"
global = [3]
args = ["x", 1]
device = 1
on_complete = "log"
[[nodes]]
kernel = "scale"
global = [3]
args = ["x", { overwrite = "y" }, 2]
device = 0
[[nodes]]
fill = { buffer = "x", value = 7 }
[[nodes]]
name = "same"
host = "assert_equal"
args = [{ read = "x" }, { read = "z" }]
device = 1
"#;

/// Has one rank for each of the graphs with their options.
fn launcher(folder: &Folder, ranks: &[&str]) -> Command {
    let mut command = Command::new(MPIRUN);
    for (rank, line) in ranks.iter().enumerate() {
        command.args((rank > 0).then_some(":")).args([
            "-n",
            "1",
            env!("CARGO_BIN_EXE_clflow"),
            "run",
            "--mpi",
        ]);
        command.args(["--devices", "0"]).args(line.split(' '));
    }
    command.current_dir(folder.path());
    command
}

#[track_caller]
fn run(folder: &Folder, status: i32, ranks: &[&str]) -> Ended {
    let ended = expect(status, &mut launcher(folder, ranks));
    assert_eq!(ended.err.matches("error:").count(), usize::from(status != 0), "{}", ended.err);
    ended
}

#[test]
fn the_first_rank_writes_the_outputs_and_one_record_of_all() {
    let folder = Folder::new(GRAPH);
    let ended = run(&folder, 0, &["g.toml --stats s.json --trace t.json --report r.html"; 3]);
    assert_eq!(ended.err.matches("add: done").count(), 1);
    assert_eq!(folder.values::<f32>("y.npy"), [4.0, 6.0, 8.0]);
    let stats: Value = serde_json::from_str(&folder.read("s.json")).unwrap();
    assert_eq!(stats["runs"][0]["launches_per_device"], serde_json::json!([1, 1, 0]));
    assert!(["t.json", "r.html"].iter().all(|name| folder.read(name).contains("host 1")));
}

#[test]
fn only_the_first_rank_loads_a_data_file_but_another_ranks_must_be_the_same() {
    let folder = Folder::new(GRAPH);
    for (name, first) in [("a.npy", 4.0f32), ("b.npy", 5.0)] {
        Array::new([3], &[first, 0.0, 1.0]).unwrap().save(folder.path().join(name)).unwrap();
    }
    run(&folder, 0, &["g.toml --load x=a.npy"; 2]);
    assert_eq!(folder.values::<f32>("y.npy"), [10.0, 2.0, 4.0]);
    let ended = run(&folder, 2, &["g.toml --load x=a.npy", "g.toml --load x=b.npy"]);
    assert!(ended.err.contains("ranks 0 and 1 were given different contents"), "{}", ended.err);
}

#[test]
fn all_ranks_stop_with_one_message_and_status_and_save_nothing() {
    let folder = Folder::new(GRAPH);
    for (status, ranks, words) in [
        (1, ["g.toml --set wanted=8"; 2], "on rank 1: node `same` failed"),
        (2, ["g.toml", "g.toml --set wanted=8"], "ranks 0 and 1 were given different params"),
        (2, ["g.toml", "missing.toml"], "on rank 1: missing.toml"),
        (2, ["g.toml --stats nowhere/s.json"; 2], "nowhere"),
    ] {
        let ended = run(&folder, status, &ranks);
        assert!(ended.err.contains(words), "{}", ended.err);
    }
    assert!(!folder.path().join("y.npy").exists());
}

#[test]
fn records_from_standard_input_reach_another_rank() {
    const GRAPH: &str = "
        programs.main.source = 'typedef struct { int a, b, c; } T; kernel void sum(global T* t) { t[1].c = t->a + t->b; }'
        buffers.t = { type = '{a: i32, b: i32, c: i32}', shape = [2], load = '-', save = 'out.npy' }
        nodes = [{ kernel = 'sum', global = [1], args = ['t'], device = 1 }]";
    let folder = Folder::new(GRAPH);
    let input = folder.path().join("in.npy");
    Array::new([2], &[[1, 2, 3], [4, 5, 6]]).unwrap().save(&input).unwrap();
    let piped = |status| {
        expect(status, launcher(&folder, &["g.toml"; 2]).stdin(std::fs::File::open(&input).unwrap()))
    };
    piped(0);
    let saved = Array::load(folder.path().join("out.npy")).unwrap();
    assert_eq!(saved.to_vec::<[i32; 3]>().unwrap(), [[1, 2, 3], [4, 5, 3]]);

    folder.write("g.toml", &GRAPH.replace("[2]", "['n']"));
    assert!(piped(2).err.contains("only the first rank can read standard input"));
}
