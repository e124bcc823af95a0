//! `run` takes a folder of frames.

use std::fs;

use clflow::file::Array;
use serde_json::Value;

use super::{Folder, SCALE};

/// Sums its frames.
const TALLY: &str = r#"
programs.main.path = "kernels.cl"
buffers.x = { type = "f32", shape = ["n"], input = true }
buffers.total = { type = "i32", shape = [1] }
nodes = [{ kernel = "tally", global = ["n"], args = ["x", "total"] }]
"#;

fn with_frames(graph: &str, frames: &[(&str, &[u8])]) -> Folder {
    let folder = Folder::new(graph);
    fs::create_dir(folder.0.path().join("in")).unwrap();
    for (name, values) in frames {
        let shape = if name.ends_with("png") { vec![1, values.len()] } else { vec![values.len()] };
        Array::new(shape, values).unwrap().save(folder.0.path().join("in").join(name)).unwrap();
    }
    folder
}

fn names(folder: &Folder, inside: &str) -> Vec<String> {
    let entries = fs::read_dir(folder.0.path().join(inside)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn frames_run_in_the_order_of_their_numbers_and_carry_state() {
    let folder = with_frames(TALLY, &[("f10.npy", &[100, 0]), ("f9.png", &[10, 0]), ("f1.npy", &[1, 1])]);
    folder.write("in/notes.txt", "not a frame");
    folder.write("in/._f1.npy", "nor this");
    folder.expect(
        0,
        "run g.toml --load x=in --save total=last.npy --save total=out --save x=a/{}-x.bin --stats s.json",
    );
    assert_eq!(
        ["out/f1.npy", "out/f9.npy", "out/f10.npy", "last.npy"].map(|name| folder.values::<i32>(name)[0]),
        [2, 12, 112, 112]
    );
    assert_eq!(names(&folder, "a"), ["f1-x.bin", "f10-x.bin", "f9-x.bin"]);
    let stats: Value = serde_json::from_str(&folder.read("s.json")).unwrap();
    assert_eq!(stats["runs"].as_array().unwrap().len(), 3);
}

#[test]
fn frames_may_change_size_unless_state_would_be_lost() {
    let frames = [("a.npy", &[1][..]), ("b.npy", &[2, 3]), ("c.npy", &[4, 5]), ("d.npy", &[6])];
    let folder = with_frames(SCALE, &frames);
    folder.expect(0, "run g.toml --load x=in --save y=out/");
    let doubled: Vec<_> =
        frames.iter().flat_map(|(name, _)| folder.values::<u8>(&format!("out/{name}"))).collect();
    assert_eq!(doubled, [2, 4, 6, 8, 10, 12]);

    let message = with_frames(TALLY, &frames).expect(2, "run g.toml --load x=in --save total=out").err;
    assert!(message.contains("b.npy") && message.contains("`total` is carried"), "{message}");
}

#[test]
fn a_damaged_frame_is_named_and_those_before_it_are_saved() {
    let folder = with_frames(SCALE, &[("a.npy", &[1]), ("b.npy", &[2]), ("d.npy", &[4])]);
    folder.write("in/c.npy", "damaged");
    assert!(folder.expect(2, "run g.toml --load x=in --save y=out").err.contains("c.npy"));
    assert_eq!(names(&folder, "out"), ["a.npy", "b.npy"]);
}

#[test]
fn a_frame_that_cannot_be_saved_fails_the_command() {
    let graph = SCALE.replace(r#"["n"], save = "y.npy""#, r#"[1, "n"]"#);
    let folder = with_frames(&graph, &[("a.npy", &[2]), ("b.npy", &[3])]);
    let message = folder.expect(1, "run g.toml --set gain=0.5 --load x=in --save y=out/{}.png").err;
    assert!(message.contains("b.png"), "{message}");
    assert_eq!(names(&folder, "out"), ["a.png"]);
}

#[test]
fn folders_that_cannot_work_are_refused_before_the_run() {
    let folder = with_frames(SCALE, &[("a.npy", &[1]), ("a.png", &[2])]);
    fs::create_dir(folder.0.path().join("empty")).unwrap();
    for (options, expected) in [
        ("--load x=empty", "no .npy"),
        ("--load x=in --save y=in", "would replace the frame"),
        ("--load x=in --save y=out", "two outputs"),
        ("--load x=in --save z=out", "`z`"),
        ("--load x=in --repeat 2", "--repeat"),
    ] {
        let message = folder.expect(2, &format!("run g.toml {options}")).err;
        assert!(message.contains(expected), "{options}: {message}");
    }
    assert_eq!(folder.values::<u8>("in/a.npy"), [1]);
}
