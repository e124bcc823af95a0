//! `run` takes a folder of frames.

use std::fs;

use clflow::ElementType;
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
    let ended = folder.expect(
        0,
        "run g.toml --load x=in --save total=last.npy --save total=out --save x=a/{}-x.bin --stats s.json",
    );
    assert_eq!(
        ["out/f1.npy", "out/f9.npy", "out/f10.npy", "last.npy"].map(|name| folder.values::<i32>(name)[0]),
        [2, 12, 112, 112]
    );
    assert!(ended.err.contains("skipping notes.txt;"), "{ended:?}");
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

    let folder = with_frames(TALLY, &frames);
    folder.expect(0, "run g.toml --load x=in --save total=total.npy");
    assert_eq!(folder.values::<i32>("total.npy"), [21]);

    let message = with_frames(&TALLY.replace("[1]", r#"["n"]"#), &frames)
        .expect(1, "run g.toml --load x=in --save total=out")
        .err;
    assert!(message.contains("b.npy") && message.contains("`total` is carried"), "{message}");
}

#[test]
fn a_damaged_frame_is_named_and_those_before_it_are_saved() {
    let folder = with_frames(SCALE, &[("a.npy", &[1]), ("b.npy", &[2]), ("d.npy", &[4])]);
    folder.write("in/c.npy", "damaged");
    assert!(folder.expect(1, "run g.toml --load x=in --save y=out").err.contains("c.npy"));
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

#[test]
fn no_output_replaces_a_frame_an_input_or_another_frames_result() {
    let folder = with_frames(SCALE, &[("1.npy", &[1]), ("2.npy", &[2])]);
    fs::create_dir(folder.path().join("old")).unwrap();
    fs::copy(folder.path().join("in/2.npy"), folder.path().join("old/1.npy")).unwrap();
    for (options, expected) in [
        ("--save y=in/1.npy", "would replace the frame"),
        ("--stats in/../in/2.npy", "would replace the frame"),
        ("--save x=out/ --save y=out/1.npy", "two outputs"),
        ("--save x=out/ --trace out/2.npy", "two outputs"),
        ("--load y=old/1.npy --save x=old", "would replace the input"),
    ] {
        let message = folder.expect(2, &format!("run g.toml --load x=in {options}")).err;
        assert!(message.contains(expected), "{options}: {message}");
    }
    folder.write("g.toml", &SCALE.replace("y.npy", "in/1.npy"));
    folder.expect(2, "run g.toml --load x=in");
    assert_eq!(["in/1.npy", "in/2.npy", "old/1.npy"].map(|name| folder.values::<u8>(name)), [[1], [2], [2]]);
}

#[test]
fn each_frame_keeps_the_type_and_channels_that_the_graph_leaves_open() {
    let grey = Array::new([1, 2], &[1u8, 2]).unwrap();
    let colour = Array::new([1, 2, 3], &[255u8, 0, 0, 0, 0, 255]).unwrap();
    let narrow = Array::new([1, 2, 3], &[0.5f32; 6]).unwrap();
    let wide = Array::new([1, 2, 3], &[0.1f64; 6]).unwrap();
    let frames = [("1.png", grey), ("2.png", colour), ("3.npy", narrow), ("4.npy", wide)];
    for shape in ["", ", shape = ['h', 'w', 'channels']"] {
        let folder = with_frames(&format!("buffers.x = {{ input = true{shape} }}"), &[]);
        for (name, array) in &frames {
            array.save(folder.path().join("in").join(name)).unwrap();
        }
        folder.expect(0, "run g.toml --load x=in --save x=out");
        for (name, array) in &frames {
            assert_eq!(Array::load(folder.path().join("out").join(name)).unwrap(), *array, "{name}");
        }
    }
}

#[test]
fn frames_of_other_types_take_the_declared_one_and_state_goes_on() {
    let folder = with_frames(TALLY, &[("1.npy", &[1]), ("3.npy", &[3])]);
    Array::new([1], &[2.0f64]).unwrap().save(folder.path().join("in/2.npy")).unwrap();
    folder.expect(0, "run g.toml --load x=in --save total=total.npy --save x=out");
    assert_eq!(folder.values::<i32>("total.npy"), [6]);
    assert_eq!(Array::load(folder.path().join("out/2.npy")).unwrap().element_type(), ElementType::F32);
}

#[test]
fn an_empty_frame_carries_nothing() {
    let frames = [("1.npy", &[][..]), ("2.npy", &[1, 2]), ("3.npy", &[]), ("4.npy", &[3, 4])];
    let folder = with_frames(SCALE, &frames);
    folder.expect(0, "run g.toml --load x=in --save y=out");
    let doubled = frames.map(|(name, _)| folder.values::<u8>(&format!("out/{name}")));
    assert_eq!(doubled, [vec![], vec![2, 4], vec![], vec![6, 8]]);
}

#[test]
fn a_frame_in_a_format_that_cannot_be_read_is_refused() {
    let folder = with_frames(SCALE, &[("1.npy", &[1]), ("3.npy", &[3])]);
    folder.write("in/1.tif", "the original of 1.npy");
    assert!(folder.expect(0, "run g.toml --load x=in").err.contains("skipping 1.tif;"));
    folder.write("in/2.WEBP", "a frame");
    assert!(folder.expect(2, "run g.toml --load x=in").err.contains("cannot read 2.WEBP;"));
}

const REVERSE: &str = r#"
programs.main.source = """
kernel void reverse(global uchar* x, global uchar* y, int n) { y[n - 1 - get_global_id(0) % n] = x[get_global_id(0)]; }
kernel void count(global int* frame) { frame[0]++; }"""
buffers.x = { type = "u8", shape = ["n"], input = true }
buffers.y = { type = "u8", shape = ["n"] }
buffers.frame = { type = "i32", shape = [1] }
[[nodes]]
kernel = "reverse"
global = ["n"]
args = ["x", { write = "y" }, "n"]
"#;

#[test]
fn a_result_that_no_node_reads_may_change_size() {
    let folder = with_frames(REVERSE, &[("a.npy", &[1, 2]), ("b.npy", &[3, 4, 5])]);
    folder.expect(0, "run g.toml --load x=in --save y=out/");
    assert_eq!(folder.values::<u8>("out/b.npy"), [5, 4, 3]);
}

#[test]
fn a_save_node_replaces_neither_a_frame_nor_an_earlier_frames_file() {
    let saving = |path: &str| {
        let nodes = "[[nodes]]\nkernel = 'count'\nglobal = [1]\nargs = ['frame']\n[[nodes]]\nsave = 'y'";
        with_frames(&format!("{REVERSE}{nodes}\npath = '{path}'"), &[("1.npy", &[1, 2]), ("2.npy", &[3, 4])])
    };
    let refusal = |path| saving(path).expect(2, "run g.toml --load x=in").err;
    assert!(refusal("in/{value(frame)}.npy").contains("into a folder of frames"));
    assert!(refusal("y.npy").contains("each frame would replace"));
    let folder = saving("out/{value(frame)}.npy");
    folder.expect(0, "run g.toml --load x=in");
    assert_eq!(names(&folder, "out"), ["1.npy", "2.npy"]);
}

#[test]
fn a_save_node_replaces_no_frame_by_a_roundabout_path() {
    let nodes = "[[nodes]]\nkernel = 'count'\nglobal = [1]\nargs = ['frame']\n[[nodes]]\nsave = 'y'";
    let graph = format!("{REVERSE}{nodes}\npath = 'new/../in/{{value(frame) + 1}}.npy'");
    let folder = with_frames(&graph, &[("1.npy", &[1, 2]), ("2.npy", &[3, 4])]);
    assert!(folder.expect(1, "run g.toml --load x=in").err.contains("would replace one of the frames"));
    assert_eq!(folder.values::<u8>("in/2.npy"), [3, 4]);
}

#[test]
fn state_outlasts_a_frame_with_another_number_of_axes() {
    let graph = "
        programs.main.source = 'kernel void mark(global uchar* x, global uchar* seen) { seen[x[0]] = 7; }'
        buffers.x = { type = 'u8', input = true }
        buffers.seen = { type = 'u8', shape = [3] }
        nodes = [{ kernel = 'mark', global = [1], args = ['x', 'seen'] }]";
    let folder = with_frames(graph, &[("a.npy", &[0]), ("b.png", &[2])]);
    folder.expect(0, "run g.toml --load x=in --save seen=out/");
    assert_eq!(folder.values::<u8>("out/b.npy"), [7, 0, 7]);
}

#[test]
fn a_subgraphs_state_outlasts_a_size_that_changes_what_comes_before_it() {
    let counter = "
        programs.main.source = 'kernel void count(global int* state, global int* y) { y[0] = ++state[0]; }'
        buffers.state = { type = 'i32', shape = [1] }
        buffers.y = { type = 'i32', shape = [1], output = true }
        nodes = [{ kernel = 'count', global = [1], args = ['state', 'y'] }]";
    let graph = "
        buffers.x = { type = 'u8', shape = ['n'], input = true }
        buffers.long = { type = 'i32', shape = [1] }
        buffers.all = { type = 'i32', shape = [1] }
        buffers.tiled = { type = 'u8', shape = ['n'], tiles = ['n'] }
        nodes = [
            { if = 'n > 1', body = [{ graph = 'counter.toml', bind = { y = 'long' } }] },
            { graph = 'counter.toml', bind = { y = 'all' } },
        ]";
    let folder = with_frames(graph, &[("a.npy", &[1, 1]), ("b.npy", &[1]), ("c.npy", &[1, 1])]);
    folder.write("counter.toml", counter);
    folder.expect(0, "run g.toml --load x=in --save long=long.npy --save all=all.npy");
    assert_eq!([folder.values::<i32>("long.npy"), folder.values("all.npy")], [[2], [3]]);
}
