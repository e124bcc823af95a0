//! Outputs go where they were meant to, and nothing else is changed or mixed in.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;

use super::{Ended, Folder, SCALE, expect};

const SAVE: &str = "buffers.a = { type = 'u8', data = [65], save = 'a.bin' }";

/// Runs a script in which `clflow` is the command.
#[track_caller]
fn shell(folder: &Folder, status: i32, script: &str) -> Ended {
    let script = format!("clflow() {{ \"$0\" \"$@\"; }}; {script}");
    expect(
        status,
        Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_clflow")]).current_dir(folder.path()),
    )
}

#[test]
fn a_log_that_the_shell_opened_is_added_to() {
    let folder = Folder::new("buffers.a = { type = 'u8', data = [1] }");
    symlink("/dev/stdout", folder.path().join("link.json")).unwrap();
    for (name, descriptor) in [
        ("/dev/stdout", 1),
        ("/dev/fd/1", 1),
        ("link.json", 1),
        ("log", 1),
        ("/dev/stderr", 2),
        ("/dev/fd/3", 3),
    ] {
        for redirection in [">", ">>"] {
            folder.write("log", "");
            let run = format!("clflow run g.toml --stats {name}");
            let script = format!("echo before >&{descriptor}; {run} && echo after >&{descriptor}");
            shell(&folder, 0, &format!("{{ {script}; }} {descriptor}{redirection} log"));
            let log = folder.read("log");
            let stats = log.strip_prefix("before\n").and_then(|rest| rest.strip_suffix("after\n"));
            assert!(stats.is_some_and(|stats| serde_json::from_str::<Value>(stats).is_ok()), "{name}: {log}");
        }
    }
}

#[test]
fn outputs_that_would_lose_an_input_or_each_other_are_refused() {
    let folder = Folder::new(SAVE);
    folder.write("in.bin", "kept");
    for (options, cause) in [
        ("--stats /dev/stdin < in.bin", "not open for writing"),
        ("--stats /dev/fd/7", "not open for writing"),
        ("--stats - --trace /dev/stdout", "two outputs"),
        ("--stats g.toml", "replace the graph"),
        ("--load a=in.bin --stats in.bin", "replace the input"),
    ] {
        let error = shell(&folder, 2, &format!("clflow run g.toml {options}")).err;
        assert!(error.contains(cause), "{options}: {error}");
    }
    shell(
        &folder,
        0,
        "clflow run g.toml --load a=in.bin --save a=in.bin --stats /dev/null --dot /dev/null >/dev/null",
    );
    assert_eq!(folder.read("in.bin"), "kept");
}

#[test]
fn a_link_to_a_file_of_another_kind_is_refused() {
    for other in ["notes.txt", "profile", "b.npy", "absent.txt"] {
        let folder = Folder::new(SAVE);
        for name in ["notes.txt", "profile", "b.npy"] {
            folder.write(name, "kept");
        }
        symlink("between.bin", folder.path().join("a.bin")).unwrap();
        symlink(other, folder.path().join("between.bin")).unwrap();
        assert!(folder.expect(2, "run g.toml").err.contains(other));
        assert!(folder.expect(0, "check g.toml").err.contains("cannot save `a`"));
        assert_eq!(["notes.txt", "profile", "b.npy"].map(|name| folder.read(name)), ["kept"; 3]);
        assert_eq!(folder.file_count(), 7);
    }
}

#[test]
fn a_dangling_link_is_followed_and_what_a_graph_writes_is_named() {
    let folder = Folder::new(SAVE);
    assert!(folder.expect(0, "check g.toml").err.contains("a run saves `a` to a.bin\n"));
    symlink("real.bin", folder.path().join("a.bin")).unwrap();
    let said = folder.expect(0, "run g.toml").err;
    assert!(said.starts_with("saved `a` to a.bin, a link to ") && said.ends_with("/real.bin\n"), "{said}");
    assert!(folder.path().join("a.bin").is_symlink());
    assert_eq!(folder.read("real.bin"), "A");
}

#[test]
fn printing_gives_way_to_an_output_on_standard_output() {
    let folder = Folder::new(&format!("{SCALE}[[nodes]]\nhost = 'print'\nargs = ['y']"));
    let printing = "kernel void scale(global const float *in, global float *out, float gain) {
        out[get_global_id(0)] = gain * in[get_global_id(0)];
        printf(\"from the kernel\\n\");
    }";
    folder.write("kernels.cl", printing);
    let has_printing = |text: &str| text.contains("from the kernel") && text.contains("y = [2.0, 4.0, 6.0]");
    assert!(has_printing(&folder.expect(0, "run g.toml").out));
    for name in ["-", "/dev/stdout"] {
        let output = folder.command(&format!("run g.toml --save y={name}")).output().unwrap();
        assert_eq!(output.stdout, fs::read(folder.path().join("y.npy")).unwrap());
        assert!(has_printing(&String::from_utf8(output.stderr).unwrap()));
        let ended = folder.expect(0, &format!("run g.toml --stats {name}"));
        assert!(serde_json::from_str::<Value>(&ended.out).is_ok() && has_printing(&ended.err), "{ended:?}");
    }
}

#[test]
fn control_characters_in_names_do_not_reach_the_terminal() {
    let folder = Folder::new(
        r#"buffers."b\u001b[2J" = { type = "u8", data = [1], save = "f\u0007.bin" }
           buffers."unused\u009b" = { type = "u8", shape = [1] }
           nodes = [{ name = "n\r\u009b", host = "print", args = ["b\u001b[2J"], on_complete = "log" }]"#,
    );
    for (status, line) in [
        (0, "run g.toml --dot -"),
        (0, "run g.toml --trace -"),
        (0, "run g.toml --report -"),
        (0, "check g.toml"),
        (0, "plan g.toml"),
        (0, "plan g.toml --format json"),
        (0, "dot g.toml"),
        (2, "why g.toml n n"),
        (2, "run \u{1b}[2J.toml"),
        (2, "run g.toml \u{9b}\u{7}"),
    ] {
        let ended = folder.expect(status, line);
        let is_control = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
        assert!(!ended.out.contains(is_control) && !ended.err.contains(is_control), "{line}: {ended:?}");
    }
    assert_eq!(folder.expect(0, "run g.toml").out, "b\\u001b[2J = [1]\n");
}
