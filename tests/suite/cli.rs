//! The command, run as a user runs it.

mod folders;
#[cfg(unix)]
mod stopping;
#[cfg(unix)]
mod targets;

use std::fs;
use std::process::{Command, Stdio};

use clflow::Element;
use clflow::file::Array;
use serde_json::Value;
use tempfile::TempDir;

const KERNELS: &str = "
kernel void scale(global const float *in, global float *out, float gain) {
    out[get_global_id(0)] = gain * in[get_global_id(0)];
}
kernel void add(global float *x, float step) { x[get_global_id(0)] += step; }
kernel void count_down(global int *left) { left[0] -= 1; }
kernel void tally(global const float *x, global int *total) { atomic_add(total, (int)x[get_global_id(0)]); }
";

const SCALE: &str = r#"
params.gain = 2
programs.main.path = "kernels.cl"
[buffers]
x = { type = "f32", shape = ["n"], data = [1, 2, 3] }
y = { type = "f32", shape = ["n"], save = "y.npy" }
[[nodes]]
name = "first"
kernel = "scale"
global = ["n"]
args = ["x", { overwrite = "y" }, "gain"]
on_complete = "log"
"#;

/// A folder with `g.toml` and `kernels.cl`, in which commands run.
pub struct Folder(TempDir);

/// How a command ended.
#[derive(Debug)]
pub struct Ended {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Folder {
    pub fn new(graph: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("g.toml", graph);
        folder.write("kernels.cl", KERNELS);
        folder
    }

    pub fn path(&self) -> &std::path::Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path().join(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn values<T: Element>(&self, name: &str) -> Vec<T> {
        Array::load(self.0.path().join(name)).unwrap().to_vec().unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_clflow"));
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    /// Runs the command, which must end with `status`.
    #[track_caller]
    pub fn expect(&self, status: i32, line: &str) -> Ended {
        expect(status, &mut self.command(line))
    }

    /// As [`expect`](Self::expect), on a machine with no OpenCL driver.
    #[track_caller]
    pub fn expect_without_driver(&self, status: i32, line: &str) -> Ended {
        let none = TempDir::new().unwrap();
        expect(status, self.command(line).env("OCL_ICD_VENDORS", none.path()).env_remove("OCL_ICD_FILENAMES"))
    }

    fn file_count(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }
}

#[track_caller]
pub fn expect(status: i32, command: &mut Command) -> Ended {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let ended = Ended { status: output.status.code().unwrap_or(-1), out, err };
    assert_eq!(ended.status, status, "{command:?}: {}{}", ended.out, ended.err);
    ended
}

#[test]
fn a_graph_runs_with_other_params_inputs_and_outputs() {
    let folder = Folder::new(SCALE);
    assert!(folder.expect(0, "run g.toml").err.contains("first: done\n"));
    assert_eq!(folder.values::<f32>("y.npy"), [2.0, 4.0, 6.0]);

    Array::new([2], &[5u8, 7]).unwrap().save(folder.0.path().join("in.npy")).unwrap();
    folder
        .expect(0, "run g.toml --set gain=1/2 --load x=in.npy --save y=a.npy --save y=b.npy --save x=x.npy");
    assert_eq!(
        ["a.npy", "b.npy", "x.npy"].map(|name| folder.values::<f32>(name)),
        [[2.5, 3.5], [2.5, 3.5], [5.0, 7.0]]
    );
    assert_eq!(folder.values::<f32>("y.npy").len(), 3);
}

#[test]
fn stats_count_each_run_and_a_later_run_uploads_nothing() {
    let folder = Folder::new(SCALE);
    let planning = "--devices 0 --policy heft --threads 2 --split never --memory-limit 1MiB --no-optimize";
    folder.expect(0, &format!("run g.toml --repeat 2 --stats s.json --timeout 10m {planning}"));
    let stats: Value = serde_json::from_str(&folder.read("s.json")).unwrap();
    let (first, second) = (&stats["runs"][0], &stats["runs"][1]);
    assert_eq!([&first["launches"], &first["bytes_to_devices"], &first["bytes_to_host"]], [1, 12, 12]);
    assert_eq!([&second["launches_per_device"][0], &second["bytes_to_devices"]], [1, 0]);
    assert!(stats["peak_bytes_per_device"][0].as_u64() >= Some(24) && first["seconds"].as_f64() > Some(0.0));
}

#[test]
fn loops_branches_tiles_and_subgraphs_give_the_result_of_running_in_order() {
    let folder = Folder::new(
        r#"
        programs.main.path = "kernels.cl"
        [buffers]
        x = { type = "f32", shape = [5], tiles = [2], fill = 1 }
        y = { type = "f32", shape = [5] }
        left = { type = "i32", data = [3] }
        total = { type = "i32", shape = [1] }
        [[nodes]]
        repeat = 2
        index = "t"
        body = [{ graph = "add.toml", bind = { v = { buffer = "x", tile = ["t"] } }, set = { step = "10 * t" } }]
        [[nodes]]
        while = "left"
        max = 3
        index = "i"
        body = [{ kernel = "count_down", global = [1], args = ["left"] },
                { kernel = "add", global = [5], args = ["x", "i"] }]
        [[nodes]]
        if = "left"
        body = [{ fill = { buffer = "y", value = -1 } }]
        else = [{ copy = { from = "x", to = "y", range = [2, 4], at = 1 } }, { swap = ["y", "y2"] }]
        [[nodes]]
        kernel = "tally"
        global = [5]
        args = [{ read = "x" }, { reduce = "total", op = "add" }]
        [[nodes]]
        host = "print"
        args = ["x", "y2", { read = "y2", range = [2, 3] }, "total", "1 / 4"]
        [buffers.y2]
        type = "f32"
        shape = [5]
        "#,
    );
    folder.write(
        "add.toml",
        r#"params.step = 0
           programs.main.path = "kernels.cl"
           buffers.v = { type = "f32", shape = ["n"], input = true }
           nodes = [{ kernel = "add", global = ["n"], args = ["v", "step"] }]"#,
    );
    let expected =
        "x = [4.0, 4.0, 4.0, 14.0, 14.0]\ny2 = [0.0, 4.0, 14.0, 0.0, 0.0]\ny2 = [14.0]\ntotal = [40]\n0.25\n";
    assert_eq!(folder.expect(0, "run g.toml").out, expected);
}

#[test]
fn a_failed_run_leaves_earlier_files_as_they_were() {
    let folder = Folder::new(&format!("{SCALE}[[nodes]]\nhost = 'assert_equal'\nargs = ['x', 'y']"));
    folder.write("y.npy", "old");
    let ended = folder.expect(1, "run g.toml --stats s.json");
    assert!(ended.err.contains("differ at element 0: 1.0 is not 2.0"), "{ended:?}");
    assert_eq!((&*folder.read("y.npy"), folder.file_count()), ("old", 3));
    folder.expect(0, "run g.toml --set gain=1");
}

#[test]
fn one_output_that_cannot_be_saved_keeps_the_others_from_being() {
    let folder = Folder::new(
        "buffers.a = { type = 'u8', data = [1], save = 'a.npy' }\nbuffers.b = { type = 'f32', data = [[0.5]] }",
    );
    assert!(folder.expect(1, "run g.toml --save b=b.png").err.contains("0.5"));
    assert_eq!(folder.file_count(), 2);
}

#[test]
fn bad_usage_and_bad_targets_are_refused_before_the_run() {
    let folder = Folder::new(SCALE);
    for (options, cause) in [
        ("--set gian=1", "did you mean `gain`?"),
        ("--set gain=lots", "`lots` is not a number"),
        ("--set gain", "NAME=VALUE"),
        ("--load x=absent.npy", "absent.npy"),
        ("--load z=absent.npy", "no buffer named `z`"),
        ("--save y=y.txt", ".npy, .npz, .png, .jpg, .tif or .bin"),
        ("--save y=y.png", "[height, width]"),
        ("--save y=absent/y.npy", "no folder"),
        ("--save x=./y.npy", "two outputs"),
        ("--stats .", "folder"),
        ("--devices 99", "device 99"),
        ("--memory-limit 3parsecs", "64MiB"),
        ("--repeat 0", "--repeat"),
    ] {
        let ended = folder.expect(2, &format!("run g.toml {options}"));
        assert!(ended.err.contains(cause) && !ended.err.contains("first: "), "{ended:?}");
    }
    assert_eq!(folder.file_count(), 2);
}

#[test]
fn an_input_must_be_given_to_run_but_not_to_check() {
    let folder = Folder::new(&SCALE.replace("data = [1, 2, 3]", "input = true"));
    folder.expect(0, "check g.toml --set n=3");
    assert!(folder.expect(2, "run g.toml --set n=3").err.contains("--load x=FILE"));
}

#[test]
fn what_only_the_driver_knows_is_shown_at_its_line() {
    let ended = Folder::new(&SCALE.replace("[\"x\",", "[3,")).expect(2, "check g.toml");
    assert!(ended.err.contains("g.toml:11:9: node `first`: argument 1"), "{ended:?}");

    let inline = SCALE.replace("path = \"kernels.cl\"", "source = '''\nkernel void scale() {\n  oops;\n}'''");
    let ended = Folder::new(&inline).expect(2, "check g.toml");
    assert!(ended.err.contains("g.toml:5:3"), "{ended:?}");
    assert!(ended.err.starts_with("error: g.toml:") && !ended.err.contains("generated."), "{ended:?}");
}

#[test]
fn only_a_graph_with_kernels_needs_a_driver() {
    let folder = Folder::new(
        "buffers.a = { type = 'f32', data = [0.1] }\nnodes = [{ host = 'assert_equal', args = ['a', 0.1] }]",
    );
    folder.expect_without_driver(0, "run g.toml");
    folder.write("g.toml", SCALE);
    for line in ["run g.toml", "devices"] {
        assert!(folder.expect_without_driver(2, line).err.contains("install"));
    }
    folder.write("m.json", &folder.expect(0, "devices --json").out);
    folder.expect_without_driver(0, "check g.toml --machine m.json");
}

#[test]
fn a_graph_is_shown_without_its_inputs_its_functions_or_a_driver() {
    let graph = SCALE.replace("data = [1, 2, 3]", "input = true");
    let folder = Folder::new(&format!("{graph}[[nodes]]\nhost = 'theirs'\nargs = [{{ read = 'y' }}]"));
    folder.write("m.json", &folder.expect(0, "devices --json").out);
    let show =
        |line: &str| folder.expect_without_driver(0, &format!("{line} --set n=3 --machine m.json")).out;
    let plan: Value = serde_json::from_str(&show("plan g.toml --format json")).unwrap();
    assert_eq!([&plan["dependencies"][0]["from"], &plan["dependencies"][0]["to"]], ["first", "theirs"]);
    assert!(show("plan g.toml").contains("inferred: read `x`"));
    assert!(show("why g.toml first theirs").contains('y'));
    let [graph, schedule] = ["dot g.toml", "dot g.toml --view schedule"].map(show);
    assert!(graph.starts_with("digraph") && schedule.starts_with("digraph") && graph != schedule);
    assert!(folder.expect(2, "why g.toml frist theirs --set n=3").err.contains("did you mean `first`?"));
    assert!(folder.expect(2, "run g.toml --set n=3").err.contains("`theirs`"));
}

#[test]
fn check_warns_at_the_line_of_a_buffer_that_is_never_given_contents() {
    assert!(!Folder::new(SCALE).expect(0, "check g.toml").err.contains("warning"));
    let folder = Folder::new(&SCALE.replace(", data = [1, 2, 3]", ""));
    let ended = folder.expect(0, "check g.toml --set n=3");
    assert!(ended.err.starts_with("warning: g.toml:") && ended.err.contains("`x`"), "{ended:?}");
}

#[test]
fn check_warns_of_an_output_that_a_run_could_not_save() {
    let ended = Folder::new(&SCALE.replace("y.npy", "y.csv")).expect(0, "check g.toml");
    assert!(ended.err.starts_with("warning: g.toml:") && ended.err.contains("cannot save `y`"), "{ended:?}");
}

/// Prints for ever, and would then save `a.bin`.
const ENDLESS: &str = "buffers.a = { type = 'u8', data = [1], save = 'a.bin' }
nodes = [{ repeat = 1e18, body = [{ host = 'print', args = ['a'] }] }]";

#[test]
fn a_timeout_fails_the_run_and_saves_nothing() {
    let folder = Folder::new(ENDLESS);
    assert!(
        expect(1, folder.command("run g.toml --timeout 50ms").stdout(Stdio::null())).err.contains("timeout")
    );
    assert_eq!(folder.file_count(), 2);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = Folder::new(&ENDLESS.replace("1e18", "3"));
    for line in ["run g.toml --save a=a.bin", "schema", "completions bash"] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(expect(0, folder.command(line).stdout(closed)).err, "");
    }
    assert_eq!(folder.values::<u8>("a.bin"), [1]);
    let (_, closed) = std::io::pipe().unwrap();
    expect(0, folder.command("run g.toml --save a=-").stdout(closed));
}

#[test]
fn a_dag_is_scheduled_by_the_policy_asked_for() {
    let folder = Folder::new(SCALE);
    folder.write(
        "dag.json",
        r#"{"processors": ["slow", "fast"], "bandwidth": [[0, 1], [1, 0]],
            "tasks": [{"name": "a", "cost": [5, 2]}], "edges": []}"#,
    );
    let makespan =
        |line| serde_json::from_str::<Value>(&folder.expect(0, line).out).unwrap()["makespan"].as_f64();
    assert_eq!(
        [makespan("schedule dag.json"), makespan("schedule dag.json --policy round-robin")],
        [Some(2.0), Some(5.0)]
    );
    folder.expect(2, "schedule dag.json --policy hfet");
}

#[test]
fn a_dash_is_standard_output_for_one_output() {
    let folder = Folder::new(SCALE);
    for (option, start) in [("stats", "{"), ("trace", "{"), ("report", "<!"), ("dot", "digraph")] {
        assert!(folder.expect(0, &format!("run g.toml --{option} -")).out.starts_with(start), "{option}");
    }
    let saved = folder.command("run g.toml --save y=-").output().unwrap().stdout;
    assert_eq!(saved, fs::read(folder.path().join("y.npy")).unwrap());
    assert!(folder.expect(2, "run g.toml --stats - --trace -").err.contains("two outputs"));
    assert!(!folder.path().join("-").exists());
}

#[test]
fn a_refusal_under_a_memory_limit_names_only_what_the_graph_has() {
    let more =
        "[[nodes]]\nkernel = 'add'\nglobal = [3]\nargs = ['z', 1]\n[buffers.z]\ntype = 'f32'\nshape = [3]";
    let error = Folder::new(&format!("{SCALE}{more}")).expect(2, "run g.toml --memory-limit 30").err;
    assert!(error.contains("do not fit in the memory limit of 30") && !error.contains("images"), "{error}");
}

#[test]
fn data_of_the_wrong_shape_is_told_what_fixed_the_shape() {
    let folder = Folder::new(SCALE);
    Array::new([2], &[5u8, 7]).unwrap().save(folder.path().join("in.npy")).unwrap();
    folder.write("param.toml", &format!("params.n = 3{SCALE}"));
    for (line, cause) in [
        ("run param.toml --load x=in.npy", "but [3] is needed; the param `n` is 3"),
        ("run g.toml --set n=4 --load x=in.npy", "; `n` was set to 4"),
        ("run g.toml --load y=in.npy", "; `n` is 2, from the data of `y`"),
    ] {
        let error = folder.expect(2, line).err;
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn large_data_is_read_only_for_a_run_and_a_bad_value_in_it_is_refused() {
    let folder = Folder::new(SCALE);
    let mut values: Vec<_> = (0..3_000_000).collect();
    let save = |values: &[i32]| {
        Array::new([values.len()], values).unwrap().save(folder.path().join("in.npy")).unwrap()
    };
    save(&values);
    folder.expect(0, "run g.toml --load x=in.npy --repeat 2");
    assert!(folder.values::<i32>("y.npy").into_iter().eq(values.iter().map(|value| 2 * value)));

    (values[1_400_000], values[1_600_000]) = (i32::MAX, i32::MAX);
    save(&values);
    folder.expect(0, "plan g.toml --load x=in.npy");
    for command in ["run", "check"] {
        let error = folder.expect(2, &format!("{command} g.toml --load x=in.npy")).err;
        assert!(error.contains("g.toml:5:") && error.contains("in.npy: element 1400000 is"), "{error}");
    }
}
