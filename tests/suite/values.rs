//! A buffer's value serves as a scalar, a launch size, a range and a count of used rows.

use clflow::file::{self, Array, Format, Loader, Outputs};
use clflow::graph::{Read, Write};
use clflow::{Error, Graph, Options, Pipeline, Runtime};
use tempfile::TempDir;

use crate::file_loading::{open, open_text};
use crate::support::{builder, graph, runtime};

const LEN: usize = 4096;

const HEADER: &str = r#"
programs.main.source = """
kernel void keep_odd(global const uint *x, global uint *kept, global int *count) {
    uint value = x[get_global_id(0)];
    if (value & 1) kept[atomic_inc(count)] = value;
}
kernel void mark(global uint *y, uint with) { y[get_global_id(0)] = with; }
kernel void mark_below(global uint *y, uchar end) { if (get_global_id(0) < end) y[get_global_id(0)] = 1; }
kernel void mark_cells(global uint *y) { y[get_global_id(1) * 4 + get_global_id(0)] = 1; }
kernel void pair(global const uint *kept, global uint *pairs) {
    size_t i = get_global_id(0);
    pairs[2 * i] = kept[i];
    pairs[2 * i + 1] = kept[i] * 10;
}
"""
"#;

/// Compiles a saved copy of a file, so that saving is tested too.
fn compiled(runtime: &Runtime, text: &str) -> (Graph, Pipeline) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("graph.toml");
    let loader = || {
        Loader::new().host("count_up", |call| {
            let (from, part) = call.typed::<(Read<f64>, Write<u32>)>()?;
            part.iter_mut().zip(from.len() as u32..).for_each(|(element, value)| *element = value);
            Ok(())
        })
    };
    std::fs::write(&path, format!("{HEADER}{text}")).unwrap();
    let original = open(loader(), &path).unwrap_or_else(|error| panic!("{error}"));
    file::save(original.graph(), &path).unwrap();
    let graph = open(loader(), &path).unwrap_or_else(|error| panic!("{error}")).graph().clone();
    let pipeline = runtime.compile(&graph).unwrap();
    (graph, pipeline)
}

/// Runs one node on `y`, which starts as 8 nines, with these contents of `v`.
fn run_node(node: &str, tiles: &str, v: [f64; 2]) -> Result<Vec<u32>, Error> {
    let text = format!(
        r#"buffers.v = {{ type = "f64", shape = [2], input = true }}
           buffers.x = {{ type = "u32", data = [10, 11, 12, 13] }}
           buffers.y = {{ type = "u32", shape = [8], fill = 9, output = true {tiles} }}
           nodes = [{{ name = "user", {node} }}]"#
    );
    let (graph, mut pipeline) = compiled(&runtime(2), &text);
    pipeline.set(graph.find("v").unwrap(), &v).unwrap();
    pipeline.run()?;
    Ok(pipeline.get(graph.find::<u32>("y").unwrap())?.to_vec())
}

const SCALAR: &str = r#"kernel = "mark_below", global = [8], args = ["y", "value(v, 1)"]"#;
const SIZE: &str = r#"kernel = "mark", global = ["value(v, 1)"], args = [{ overwrite = "y" }, "value(v)"]"#;
const GROUPS: &str = r#"kernel = "mark", global = ["value(v, 1)"], local = [2], args = ["y", 1]"#;
const ROWS: &str = r#"kernel = "mark_cells", global = [3, "value(v, 1) - 1"], args = ["y"]"#;
const PROMISE: &str = r#"kernel = "mark", global = [2], args = [{ overwrite = "y", range = ["value(v) - 1", "value(v, 1)"] }, 0]"#;
const FILL: &str = r#"fill = { buffer = "y", value = "value(v)", range = ["value(v)", "value(v, 1)"] }"#;
const DEVICE_FILL: &str = r#"fill = { buffer = "y", value = 0, range = [2, "value(v, 1)"] }, device = 1"#;
const COPY: &str =
    r#"copy = { from = "x", to = "y", range = [1, "value(v, 1)"], at = "value(v)" }, device = 1"#;
const PLACED_COPY: &str = r#"copy = { from = "x", to = "y", at = "value(v, 1)" }"#;
const HOST: &str = r#"host = "count_up", args = [
    { read = "v", range = [0, "value(v)"] }, { overwrite = "y", range = ["value(v)", "value(v, 1)"] }]"#;

#[test]
fn a_value_serves_as_a_scalar_a_size_or_a_range() {
    for tiles in ["", ", tiles = [3]"] {
        for (node, v, expected) in [
            (SCALAR, [0.0, 3.0], [1, 1, 1, 9, 9, 9, 9, 9]),
            (SIZE, [5.0, 3.0], [5, 5, 5, 9, 9, 9, 9, 9]),
            (SIZE, [5.0, 0.0], [9; 8]),
            (GROUPS, [0.0, 8.0], [1; 8]),
            (ROWS, [0.0, 3.0], [1, 1, 1, 9, 1, 1, 1, 9]),
            (PROMISE, [1.0, 2.0], [0, 0, 9, 9, 9, 9, 9, 9]),
            (FILL, [2.0, 5.0], [9, 9, 2, 2, 2, 9, 9, 9]),
            (DEVICE_FILL, [0.0, 8.0], [9, 9, 0, 0, 0, 0, 0, 0]),
            (DEVICE_FILL, [0.0, 2.0], [9; 8]),
            (COPY, [5.0, 4.0], [9, 9, 9, 9, 9, 11, 12, 13]),
            (COPY, [8.0, 1.0], [9; 8]),
            (PLACED_COPY, [0.0, 3.0], [9, 9, 9, 10, 11, 12, 13, 9]),
            (HOST, [1.0, 4.0], [9, 1, 2, 3, 9, 9, 9, 9]),
        ] {
            assert_eq!(run_node(node, tiles, v).unwrap(), expected, "{node} {v:?}{tiles}");
        }
    }
}

#[test]
fn a_value_that_does_not_suit_its_use_fails_the_run_and_is_named() {
    let bad =
        |value| [SCALAR, SIZE, PROMISE, FILL, DEVICE_FILL, COPY, PLACED_COPY, HOST].map(|node| (node, value));
    let too_large = [
        (SCALAR, 256.0),
        (SIZE, 9.0),
        (ROWS, 4.0),
        (GROUPS, 3.0),
        (GROUPS, 1e9),
        (FILL, 9.0),
        (FILL, 0.0),
        (COPY, 5.0),
        (PLACED_COPY, 5.0),
    ];
    for (node, value) in [-1.0, 2.5, 4294967295.0].into_iter().flat_map(bad).chain(too_large) {
        let message = run_node(node, "", [1.0, value]).unwrap_err().to_string();
        let named = format!("element 1 of `v` is {value}");
        assert!(message.contains("`user`") && message.contains(&named), "{node}: {message}");
    }
}

#[test]
fn an_index_may_follow_a_counter_and_only_its_element_travels() {
    let (mut graph, program) = graph();
    let (table, sum) = (graph.buffer::<u32>("table", [LEN]), graph.output::<u32>("sum", [1]));
    let rounds = graph.param("rounds", 300u32);
    graph.kernel(program, "iota").global([LEN]).args((table, 1));
    graph.fill(sum, 0);
    graph.repeat(rounds, |graph, round| {
        graph.kernel(program, "add").global([1]).args((sum, table.value_at(round * 13))).name("step");
    });
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    let traffic = pipeline.run().unwrap().traffic;
    assert_eq!(pipeline.get(sum).unwrap(), [(0..300).map(|round| 1 + round * 13).sum::<u32>()]);
    assert!(traffic.bytes_to_host <= 4 * 300 + 4, "{traffic:?}");

    pipeline.set_param(rounds, 400).unwrap();
    let message = pipeline.run().unwrap_err().to_string();
    assert!(
        message.contains("`step`")
            && message.contains("`table` has 4096 elements, so it has no element 4108")
    );
}

const COMPACTION: &str = r#"
params.more = 0
buffers.x = { type = "u32", shape = [4096], input = true }
buffers.count = { type = "i32", shape = [1] }
buffers.kept = { type = "u32", shape = [4096] }
buffers.pairs = { type = "u32", shape = [4096, 2], used = "value(count) + more", output = true }
nodes = [
  { fill = { buffer = "count", value = 0 } },
  { kernel = "keep_odd", global = [4096], args = ["x", "kept", "count"] },
  { kernel = "pair", global = ["value(count)"], args = ["kept", "pairs"] },
]
"#;

/// An input with this many odd values.
fn with_odd(count: usize) -> Vec<u32> {
    (0..LEN).map(|at| 2 * at as u32 + u32::from(at < count)).collect()
}

fn assert_pairs(found: &[u32], count: usize) {
    let mut found: Vec<_> = found.chunks(2).collect();
    found.sort();
    let expected: Vec<_> = (0..count as u32).map(|at| [2 * at + 1, 10 * (2 * at + 1)]).collect();
    assert_eq!(found, expected);
}

pub fn compacts(runtime: &Runtime, device: usize) {
    let pinned = COMPACTION.replace("{ kernel", &format!("{{ device = {device}, kernel"));
    let (graph, mut pipeline) = compiled(runtime, &pinned);
    let (x, pairs) = (graph.find::<u32>("x").unwrap(), graph.find::<u32>("pairs").unwrap());
    for count in [7, 0, LEN, 100] {
        pipeline.set(x, &with_odd(count)).unwrap();
        let traffic = pipeline.run().unwrap().traffic;
        assert!(traffic.bytes_to_host <= 4 + 8 * count as u64, "{traffic:?}");
        assert_pairs(pipeline.get(pairs).unwrap(), count);
        assert_eq!(pipeline.shape(pairs.id()).unwrap(), [count, 2]);
    }

    let more = graph.find_param::<i32>("more").unwrap();
    for (value, cause) in [(4000, "4100 rows are more than the 4096"), (-101, "-1 is not a")] {
        pipeline.set_param(more, value).unwrap();
        let message = pipeline.run().unwrap_err().to_string();
        assert!(
            ["`pairs`", "`count` holds 100", cause].iter().all(|part| message.contains(part)),
            "{message}"
        );
        assert!(matches!(pipeline.get(pairs), Err(Error::Spoiled { .. })));
    }
    pipeline.set_param(more, 0).unwrap();
    pipeline.run().unwrap();
    pipeline.replan().unwrap();
    assert_pairs(pipeline.get(pairs).unwrap(), 100);
}

#[test]
fn only_the_used_rows_travel_and_are_returned() {
    compacts(&runtime(2), 1);
    compacts(&builder(1).options(Options::new().download_outputs(false)).build().unwrap(), 0);
}

#[test]
fn frames_and_files_get_only_the_used_rows() {
    let (graph, mut pipeline) = compiled(&runtime(1), COMPACTION);
    let (x, pairs) = (graph.find::<u32>("x").unwrap(), graph.buffer_info("pairs").unwrap());
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("pairs.npy");
    let (feed, mut results) = pipeline.frames(2).unwrap();
    for count in [5, 0, 9] {
        let mut frame = feed.frame();
        frame.set(x, &with_odd(count)).unwrap();
        feed.send(frame).unwrap();
        let finished = results.next().unwrap().unwrap();
        let bytes = finished.get_bytes(pairs.id()).unwrap();
        assert_pairs(bytemuck::cast_slice(bytes), count);

        let mut outputs = Outputs::new();
        outputs.add_buffer(pairs, bytes, &path).unwrap();
        outputs.commit().unwrap();
        assert_eq!(Array::load(&path).unwrap().shape(), [count, 2]);
    }
}

#[test]
fn an_update_follows_a_value_and_the_params_beside_it() {
    let (mut graph, program) = graph();
    let (seed, y) = (graph.input::<u32>("seed", [1]), graph.output::<u32>("y", [4]));
    let (gain, rows) = (graph.param("gain", 2u32), graph.param("rows", 4u32));
    graph.kernel(program, "iota").global([4]).args((y, seed.value() * gain));
    graph.set_used(y, rows);
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    for (values, launches, expected) in [
        ((Some(5), 2, 4), 1, &[10, 11, 12, 13][..]),
        ((None, 3, 4), 1, &[15, 16, 17, 18]),
        ((None, 3, 2), 0, &[15, 16]),
        ((Some(1), 3, 3), 1, &[3, 4, 5]),
    ] {
        values.0.inspect(|&value| pipeline.set(seed, &[value]).unwrap());
        pipeline.set_param(gain, values.1).unwrap();
        pipeline.set_param(rows, values.2).unwrap();
        assert_eq!(pipeline.update().unwrap().traffic.launches, launches);
        assert_eq!(pipeline.get(y).unwrap(), expected);
    }
}

#[test]
fn a_subgraph_takes_a_value_and_has_used_rows_of_its_own() {
    let mut inner = Graph::new();
    let (amount, flag) = (inner.param("amount", 0u32), inner.buffer::<u32>("flag", [1]));
    let (rows, out) = (inner.buffer::<u8>("rows", [1]), inner.output::<u32>("out", [5]));
    inner.fill(flag, 1);
    inner.fill(rows, 2);
    inner.repeat(amount, |graph, _| _ = graph.fill(out, flag.value() + amount));
    inner.set_used(out, rows.value());

    let mut graph = Graph::new();
    let source = graph.data::<u32>("source", [1], &[6]);
    let bindings = clflow::Bindings::new().set("amount", source.value());
    let mut changing = graph.clone();
    graph.subgraph("inner", &inner, bindings.clone());
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(graph.find::<u32>("inner.out").unwrap()).unwrap(), [7, 7]);

    changing.subgraph("inner", &inner, bindings.bind("flag", source));
    assert!(changing.validate().unwrap_err().to_string().contains("which the subgraph may change"));
}

#[test]
fn each_buffer_of_a_list_has_its_own_used_rows() {
    let text = r#"buffers.counts = { type = "u8", data = [3, 1] }
        buffers.lists = { type = "u8", count = 2, index = "l", data = [5, 6, 7], used = "value(counts, l)", output = true }"#;
    let graph = open_text(text, Format::Toml).unwrap().graph().clone();
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    let lists = ["lists[0]", "lists[1]"].map(|name| pipeline.get(graph.find::<u8>(name).unwrap()).unwrap());
    assert_eq!(lists, [&[5, 6, 7][..], &[5]]);
}

#[test]
fn a_value_is_refused_where_no_run_could_use_it() {
    for (text, cause) in [
        (
            "nodes = [{ kernel = 'mark', global = [8], local = ['value(x)'] }]",
            "cannot use a buffer's `value`",
        ),
        ("buffers.y = { type = 'u8', shape = ['value(x)'] }", "cannot use a buffer's `value`"),
        ("buffers.y = { type = 'u8', shape = [2], used = 3 }", "3 rows are more than the 2"),
        ("buffers.y = { type = 'u8', shape = [], used = 1 }", "first axis"),
        ("buffers.y = { type = 'u8', shape = [2], used = 'value(z)' }", "no buffer named `z`"),
    ] {
        let text = format!("{HEADER}buffers.x = {{ type = 'u32', shape = [1] }}\n{text}");
        let error = open_text(&text, Format::Toml).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn a_kernel_fetches_a_scalar_itself_unless_it_might_not_fit() {
    let (mut graph, program) = graph();
    let (narrow, signed) = (graph.buffer::<u16>("narrow", [9]), graph.buffer::<i32>("signed", [1]));
    let (same, x) = (graph.buffer::<u32>("same", [9]), graph.output::<u32>("x", [LEN]));
    graph.fill(narrow, 20).device(0);
    graph.fill(signed, 300).device(0);
    graph.kernel(program, "iota").global([9]).args((same, 1));
    graph.kernel(program, "iota").global([LEN]).args((x, same.value_at(3)));
    graph.repeat(3, |graph, _| _ = graph.kernel(program, "add").global([LEN]).args((x, narrow.value_at(8))));
    let mut checked = graph.clone();
    checked.kernel(program, "add").global([LEN]).args((x, signed.value()));

    for (graph, first, values_fetched) in [(graph, 64, 0), (checked, 364, 4)] {
        let mut pipeline = runtime(1).compile(&graph).unwrap();
        assert_eq!(pipeline.run().unwrap().traffic.bytes_to_host, 4 * LEN as u64 + values_fetched);
        assert!(pipeline.get(x).unwrap().iter().copied().eq(first..first + LEN as u32));
    }
}

#[test]
fn values_serve_beside_shape_names() {
    let (mut graph, program) = graph();
    let n = graph.size("n");
    let (x, count) = (graph.input::<u32>("x", n), graph.input::<u32>("count", [1]));
    let y = graph.output::<u32>("y", n * 2);
    graph.fill_between(y.overwrite().between(count.value(), n * 2), 7);
    let head = y.overwrite().between(0, count.value());
    graph.kernel(program, "scale").global(count.value()).args((x, head, count.value()));
    graph.copy_between(x.read().between(n - 1, n), y, count.value());
    graph.host("mark", y.read_write().between(count.value() + 1, n * 2), |rest| {
        rest[0] += 1;
        Ok(())
    });
    graph.set_used(y, count.value() + n);

    let runtime = runtime(2);
    let mut pipeline = runtime.compile(&graph).unwrap();
    let give = |pipeline: &mut Pipeline, input: &[u32], value| {
        pipeline.set(x, input).and_then(|()| pipeline.set(count, &[value]))
    };
    for (input, value, expected) in [(&[1, 2, 3][..], 2, &[2, 4, 3, 8, 7][..]), (&[5, 6], 0, &[6, 8])] {
        give(&mut pipeline, input, value).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(y).unwrap(), expected);
    }
}

#[test]
fn the_access_checker_holds_a_kernel_to_its_computed_range() {
    for (end, violations) in [(0, 0), (-1, 1)] {
        let (mut graph, program) = graph();
        let (count, y) = (graph.data::<u32>("count", [1], &[3]), graph.output::<u32>("y", [8]));
        let head = y.overwrite().between(0, count.value() + end);
        graph.kernel(program, "iota").global(count.value()).args((head, count.value()));
        assert_eq!(runtime(1).check_accesses(&graph, |_| Ok(())).unwrap().len(), violations);
    }
}
