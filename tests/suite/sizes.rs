//! Sizes follow the inputs from run to run.

use std::fs;

use clflow::file::{Array, Format, Loader};
use clflow::graph::{Program, SizedLocal};
use clflow::plan::Split;
use clflow::{Bindings, Buffer, Error, Graph, Options, Pipeline, Runtime, dims};

use crate::support::{builder, graph, runtime};

const SIZES: [usize; 9] = [1000, 3, 64, 0, 4097, 1, 1000, 70_000, 3];

fn ramp(len: usize) -> Vec<u32> {
    (1..=len as u32).collect()
}

/// `y = 6 * x`, through a temporary, and `sum` adds up every `y` so far.
pub struct Chain {
    pub graph: Graph,
    pub x: Buffer<u32>,
    pub y: Buffer<u32>,
    pub sum: Buffer<u32>,
}

impl Chain {
    pub fn new() -> Self {
        let (mut graph, program) = graph();
        let n = graph.size("n");
        let x = graph.input::<u32>("x", n);
        let t = graph.buffer::<u32>("t", n);
        let y = graph.output::<u32>("y", n);
        let sum = graph.output::<u32>("sum", [1]);
        graph.kernel(program, "scale").global(n).args((x, t, 2));
        graph.kernel(program, "scale").global(n).args((t, y, 3));
        graph.kernel(program, "total").global(n).args((y, sum));
        Self { graph, x, y, sum }
    }

    pub fn check(&self, runtime: &Runtime) {
        let mut pipeline = runtime.compile(&self.graph).unwrap();
        let mut sum = 0u32;
        for n in SIZES {
            pipeline.set(self.x, &ramp(n)).unwrap();
            pipeline.run().unwrap();
            let expected: Vec<_> = ramp(n).iter().map(|x| 6 * x).collect();
            sum = expected.iter().fold(sum, |sum, y| sum.wrapping_add(*y));
            assert_eq!(pipeline.get(self.y).unwrap(), expected);
            assert_eq!(pipeline.shape(self.y.id()).unwrap(), [n]);
            assert_eq!(pipeline.get(self.sum).unwrap(), [sum]);
        }
    }
}

fn message<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    let error = result.unwrap_err();
    assert!(error.is_refusal(), "{error}");
    error.to_string()
}

#[test]
fn one_pipeline_takes_any_size_and_a_buffer_of_fixed_shape_carries_on() {
    let chain = Chain::new();
    chain.check(&runtime(1));
    chain.check(&builder(2).options(Options::new().split(Split::Always)).build().unwrap());
    chain.check(&builder(1).options(Options::new().memory_limit(700 << 10).optimize(false)).build().unwrap());
}

#[test]
fn a_new_size_builds_nothing_and_stays_fused() {
    let (chain, runtime) = (Chain::new(), runtime(1));
    let mut pipeline = runtime.compile(&chain.graph).unwrap();
    let mut run = |n| {
        pipeline.set(chain.x, &ramp(n)).unwrap();
        (pipeline.run().unwrap().traffic.launches, runtime.context().unwrap().programs())
    };
    let first = run(5000);
    assert!(first.0 < 3);
    for n in [1, 7, 256, 257, 100_000] {
        assert_eq!(run(n), first, "{n}");
    }
}

fn adder() -> (Graph, [Buffer<u32>; 3]) {
    let (mut graph, program) = graph();
    let n = graph.size("n");
    let buffers = [graph.input("a", n), graph.input("b", n), graph.output("sum", n)];
    graph.kernel(program, "sum2").global(n).args(buffers.to_vec());
    (graph, buffers)
}

#[test]
fn inputs_that_disagree_are_refused_and_nothing_is_lost() {
    let (graph, [a, b, sum]) = adder();
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert!(matches!(pipeline.run(), Err(Error::InputNotSet(name)) if name == "a"));
    assert!(message(pipeline.get(sum)).contains("not known"));
    pipeline.set(a, &[1, 2]).unwrap();
    pipeline.set(b, &[10, 20]).unwrap();
    pipeline.run().unwrap();

    pipeline.set(a, &[1, 2, 3]).unwrap();
    assert_eq!(message(pipeline.run()), "the inputs disagree: `n` is 3 in `a` [3], but 2 in `b` [2]");
    assert_eq!(pipeline.get(sum).unwrap(), [11, 22]);
    pipeline.set(b, &[5, 5, 5]).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(sum).unwrap(), [6, 7, 8]);

    pipeline.set(a, &[9]).unwrap();
    pipeline.run().unwrap_err();
    pipeline.set(a, &[0, 0, 1]).unwrap();
    pipeline.start().unwrap().wait().unwrap();
    assert_eq!(pipeline.get(sum).unwrap(), [5, 5, 6]);
}

#[test]
fn a_size_that_the_graph_cannot_take_names_its_cause() {
    let (mut graph, program) = graph();
    let n = graph.size("n");
    let (x, half) = (graph.input::<u32>("x", n), graph.output::<u32>("half", n / 2));
    graph.kernel(program, "scale").global(n / 2).args((x, half, 1));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.set(x, &ramp(4)).unwrap();
    pipeline.run().unwrap();
    pipeline.set(x, &ramp(5)).unwrap();
    let why = message(pipeline.run());
    assert!(why.starts_with("where `n` is 5: buffer `half`: 2.5 is not a size"), "{why}");
    assert_eq!(pipeline.get(half).unwrap(), [1, 2]);
}

#[test]
fn mistakes_that_no_size_mends_are_found_when_compiling() {
    let refusal = |declare: fn(&mut Graph, Program)| {
        let (mut graph, program) = graph();
        declare(&mut graph, program);
        message(runtime(1).compile(&graph))
    };
    let missing = refusal(|graph, program| {
        let n = graph.size("n");
        graph.kernel(program, "add").global(n);
    });
    assert!(missing.contains("takes 2 arguments"), "{missing}");
    let by_param = refusal(|graph, _| {
        let k = graph.param("k", 3);
        graph.buffer::<u8>("x", k);
    });
    assert!(by_param.contains("Graph::size"), "{by_param}");
}

#[test]
fn ranges_scalars_and_local_memory_follow_names_of_several_axes() {
    let source = "kernel void flip(global const uint* in, global uint* out, local uint* row, uint w) {
        uint x = get_local_id(0), y = get_global_id(1);
        row[x] = in[y * w + x];
        barrier(CLK_LOCAL_MEM_FENCE);
        out[y * w + x] = row[w - 1 - x];
    }";
    let mut graph = Graph::new();
    // SAFETY: it is launched over the shape of both buffers.
    let program = unsafe { graph.program("main", source) };
    let (h, w) = (graph.size("h"), graph.size("w"));
    let photo = graph.input::<u32>("photo", dims![h, w]);
    let flipped = graph.buffer::<u32>("flipped", dims![h, w]);
    let ends = graph.output::<u32>("ends", dims![3, w]);
    let flip = graph.kernel(program, "flip").global(dims![w, h]).local(dims![w, 1]);
    flip.args((photo.read(), flipped.overwrite(), SizedLocal(w * 4), w));
    graph.copy_between(flipped.read().between((h - 1) * w, h * w), ends, 0);
    graph.fill_between(ends.overwrite().between(w, w * 2), h);
    let first_row = (flipped.read().between(0, w), ends.overwrite().between(w * 2, w * 3));
    graph.host("first", first_row, |(row, out)| {
        out.copy_from_slice(row);
        Ok(())
    });

    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert!(message(pipeline.set(photo, &ramp(6))).contains("[h, w]; use `set_shaped`"));
    assert!(message(pipeline.set_shaped(photo, [6], &ramp(6))).contains("cannot be [6]"));
    pipeline.set_shaped(photo, [2, 3], &ramp(6)).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(ends).unwrap(), [6, 5, 4, 2, 2, 2, 3, 2, 1]);
    pipeline.set_shaped(photo, [3, 2], &ramp(6)).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(ends).unwrap(), [6, 5, 3, 3, 2, 1]);
}

#[test]
fn state_starts_again_only_if_its_shape_changes_and_the_rest_stays_on_its_device() {
    let (mut graph, program) = graph();
    let (n, m) = (graph.size("n"), graph.size("m"));
    let table = graph.data::<u32>("table", m, &ramp(50_000));
    let (x, seen) = (graph.input::<u32>("x", n), graph.output::<u32>("seen", n));
    graph.kernel(program, "sum2").global(n).args((x, seen, seen));
    graph.kernel(program, "sum2").global(n).args((table.read(), seen, seen));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    let mut run = |n| {
        pipeline.set(x, &vec![10; n]).unwrap();
        let uploaded = pipeline.run().unwrap().traffic.bytes_to_devices;
        (pipeline.get(seen).unwrap()[..2].to_vec(), uploaded)
    };
    run(2000);
    assert_eq!(run(2000), (vec![22, 24], 8000));
    assert_eq!(run(3000), (vec![11, 12], 12_000));
}

#[test]
fn a_subgraph_takes_its_names_from_the_buffers_that_are_bound() {
    let inner = Chain::new();
    let mut graph = Graph::new();
    let len = graph.size("len");
    let (x, y) = (graph.input::<u32>("x", len), graph.output::<u32>("y", len));
    let (fixed, other) = (graph.data::<u32>("fixed", [2], &[1, 2]), graph.output::<u32>("other", [2]));
    graph.subgraph("a", &inner.graph, Bindings::new().bind("x", x).bind("y", y));
    graph.subgraph("b", &inner.graph, Bindings::new().bind("x", fixed).bind("y", other));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    for n in [3, 1] {
        pipeline.set(x, &ramp(n)).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(y).unwrap(), &[6, 12, 18][..n]);
        assert_eq!(pipeline.get(other).unwrap(), [6, 12]);
    }
    graph.subgraph("c", &inner.graph, Bindings::new().bind("x", fixed).bind("y", y));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.set(x, &ramp(3)).unwrap();
    assert!(pipeline.run().unwrap_err().to_string().contains("needs 2 along axis 0 of `y`"));
}

#[test]
fn a_name_of_no_input_is_set_by_hand_and_instances_start_afresh() {
    let (mut graph, program) = graph();
    let k = graph.size("k");
    let out = graph.output::<u32>("out", k);
    graph.kernel(program, "iota").global(k).args((out, k));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert!(message(pipeline.run()).contains("`set_size`"));
    pipeline.set_size("k", 2).unwrap();
    pipeline.run().unwrap();
    let mut other = pipeline.instance().unwrap();
    other.set_size("k", 3).unwrap();
    other.run().unwrap();
    assert_eq!([pipeline.get(out).unwrap(), other.get(out).unwrap()], [&[2, 3][..], &[3, 4, 5]]);
}

/// The graph's text, and the pipeline, once its folder is gone.
fn from_file(text: &str) -> (Graph, Pipeline) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("g.toml"), format!("programs.main.path = 'kernels.cl'\n{text}")).unwrap();
    fs::write(path("kernels.cl"), include_str!("kernels.cl")).unwrap();
    Array::new([4], &ramp(4)).unwrap().save(path("four.npy")).unwrap();
    // SAFETY: the tests' graphs launch the kernels within their buffers.
    let graph = unsafe { Loader::new().open(&path("g.toml")) }.unwrap().into_graph();
    let pipeline = runtime(1).compile(&graph).unwrap();
    (graph, pipeline)
}

#[test]
fn in_a_file_tiles_rounds_and_params_follow_too() {
    let (graph, mut pipeline) = from_file(
        r#"
        params = { gain = 1, twice = "2 * n" }
        buffers.x = { shape = ["n"], load = "four.npy" }
        buffers.table = { load = "four.npy" }
        buffers.sum = { type = "u32", shape = [1], output = true }
        buffers.y = { type = "u32", shape = ["n"], output = true, tiles = ["n / 2"] }
        nodes = [
            { kernel = "scale", global = ["n"], args = ["x", "y", "gain"] },
            { repeat = "n / 2", index = "i", body = [
                { kernel = "add", global = [2], args = [{ buffer = "y", tile = ["i"] }, "twice * i"] },
            ] },
            { kernel = "total", global = ["extent(table, 0)"], args = ["table", "sum"] },
        ]"#,
    );
    let [x, y, sum, table] = ["x", "y", "sum", "table"].map(|name| graph.find::<u32>(name).unwrap());
    pipeline.set_param(graph.find_param("gain").unwrap(), 10).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(y).unwrap(), [10, 20, 38, 48]);
    pipeline.set(x, &ramp(6)).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(y).unwrap(), [10, 20, 42, 52, 74, 84]);
    pipeline.set(table, &[100]).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(sum).unwrap(), [120]);

    pipeline.set(x, &ramp(3)).unwrap();
    let why = message(pipeline.run());
    assert!(why.contains("`n` is 3") && why.contains("g.toml:") && why.contains("1.5"), "{why}");
}

#[test]
fn in_a_file_a_name_can_wait_for_an_input() {
    let text = r#"
        buffers.x = { type = "u8", shape = ["h", "w"], input = true }
        buffers.y = { type = "u8", shape = ["h * w / 7"], output = true }
        nodes = [{ copy = { from = "x", to = "y", range = [0, "h * w / 7"] } }]"#;
    // SAFETY: it has no programs.
    let graph = unsafe { Loader::new().open((text, Format::Toml)) }.unwrap().into_graph();
    assert_eq!(graph.sizes(), [("h".into(), None), ("w".into(), None)]);
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.set_shaped(graph.find::<u8>("x").unwrap(), [2, 7], &[5; 14]).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(graph.find::<u8>("y").unwrap()).unwrap(), [5, 5]);
}

#[test]
fn a_failed_call_of_the_driver_during_a_change_of_size_loses_nothing() {
    let (chain, runtime) = (Chain::new(), runtime(1));
    let mut pipeline = runtime.compile(&chain.graph).unwrap();
    pipeline.set(chain.x, &[1]).unwrap();
    pipeline.run().unwrap();
    pipeline.set(chain.x, &vec![1; 5000]).unwrap();
    runtime.context().unwrap().fail_call(1);
    pipeline.run().unwrap_err();
    assert_eq!(pipeline.get(chain.y).unwrap(), [6]);
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(chain.sum).unwrap(), [30_006]);
}

#[test]
fn accesses_are_checked_at_the_size_of_the_inputs() {
    let chain = Chain::new();
    let found = runtime(1).check_accesses(&chain.graph, |pipeline| pipeline.set(chain.x, &ramp(5)));
    assert!(found.unwrap().is_empty());
}

#[test]
fn a_flat_launch_stays_fused_with_one_of_rows_at_any_size() {
    let source = "kernel void bump(global const uint* in, global uint* out, uint n) {
        uint i = get_global_id(0);
        if (i < n) out[i] = in[i] + 1;
    }
    kernel void add_row(global const uint* in, global uint* out, uint w) {
        uint x = get_global_id(0), y = get_global_id(1);
        if (x < w) out[y * w + x] = in[y * w + x] + 10 * y;
    }";
    let mut graph = Graph::new();
    // SAFETY: both kernels test their bounds.
    let program = unsafe { graph.program("main", source) };
    let (h, w) = (graph.size("h"), graph.size("w"));
    let x = graph.input::<u32>("x", dims![h, w]);
    let [t, y] = ["t", "y"].map(|name| graph.output::<u32>(name, dims![h, w]));
    graph.kernel(program, "bump").global(h * w).args((x, t, h * w));
    graph.kernel(program, "add_row").global(dims![w.round_up(8), h]).local([8, 1]).args((t, y, w));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    for [h, w] in [[32, 32], [3, 5], [7, 16], [20, 9]] {
        pipeline.set_shaped(x, [h, w], &ramp(h * w)).unwrap();
        assert_eq!(pipeline.run().unwrap().traffic.launches, 1, "{h} by {w}");
        let expected: Vec<_> = (0..h * w).map(|at| (at + 2 + 10 * (at / w)) as u32).collect();
        assert_eq!(pipeline.get(y).unwrap(), expected);
    }
}

#[test]
fn planning_again_gives_a_later_size_the_whole_optimiser() {
    let (graph, [a, b, sum]) = adder();
    let runtime = builder(2).options(Options::new().split(Split::Always)).build().unwrap();
    let mut pipeline = runtime.compile(&graph).unwrap();
    let launches = |pipeline: &mut Pipeline, n: usize| {
        pipeline.set(a, &ramp(n)).unwrap();
        pipeline.set(b, &ramp(n)).unwrap();
        let launches = pipeline.run().unwrap().traffic.launches;
        assert_eq!(pipeline.get(sum).unwrap()[n - 1], 2 * n as u32);
        launches
    };
    assert_eq!(launches(&mut pipeline, 4096), 2);
    assert_eq!(launches(&mut pipeline, 8192), 1);
    assert!(pipeline.replan().unwrap());
    assert_eq!(launches(&mut pipeline, 8192), 2);
    // Both plans are kept.
    assert_eq!([4096, 8192].map(|n| launches(&mut pipeline, n)), [2, 2]);
}

#[test]
fn an_image_follows_its_input() {
    let mut graph = Graph::new();
    let (h, w) = (graph.size("h"), graph.size("w"));
    let source = "kernel void first_column(read_only image2d_t image, global uint* out) {
        out[get_global_id(0)] = read_imageui(image, (int2)(0, get_global_id(0))).x;
    }";
    // SAFETY: it is launched over the image's rows.
    let program = unsafe { graph.program("main", source) };
    let image = graph.sized_image::<u32>("image", "rgba/u32".parse().unwrap(), dims![w, h]);
    graph.mark_input(image);
    let column = graph.output::<u32>("column", h);
    graph.kernel(program, "first_column").global(h).args((image.read(), column));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    for (shape, expected) in [([2, 3, 4], &[1, 13][..]), ([3, 2, 4], &[1, 9, 17])] {
        pipeline.set_shaped(image, shape, &ramp(24)).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(column).unwrap(), expected);
    }
}

/// The last element of `out` after a run at each of these sizes, whose inputs hold the size throughout.
fn lasts(graph: &Graph, x: Buffer<u32>, out: Buffer<u32>, sizes: &[u32]) -> Vec<u32> {
    let mut pipeline = runtime(1).compile(graph).unwrap();
    let run = |&size: &u32| {
        pipeline.set(x, &vec![size; size as usize]).unwrap();
        pipeline.run().unwrap();
        pipeline.get(out).unwrap().last().copied().unwrap_or(0)
    };
    sizes.iter().map(run).collect()
}

#[test]
fn state_survives_a_size_at_which_nothing_touches_it() {
    for follows_a_name in [false, true] {
        let (mut graph, program) = graph();
        let n = graph.size("n");
        let x = graph.input::<u32>("x", n);
        let sum = graph.buffer::<u32>("sum", dims![if follows_a_name { n.max(1).min(1) } else { 1.into() }]);
        let [seen, other] = ["seen", "other"].map(|name| graph.output::<u32>(name, [1]));
        let unrelated = graph.buffer::<u32>("unrelated", [1]);
        graph.kernel(program, "scale").global([1]).args((unrelated, other, 2));
        graph.kernel(program, "total").global(n).args((x, sum));
        graph.kernel(program, "scale").global(n.min(1)).args((sum, seen, 1));
        assert_eq!(lasts(&graph, x, seen, &[2, 0, 2]), [4, 4, 8]);
    }
}

#[test]
fn a_fixed_buffer_keeps_what_a_size_that_filled_it_left() {
    let (mut graph, program) = graph();
    let n = graph.size("n");
    let x = graph.input::<u32>("x", n);
    let slots = graph.buffer::<u32>("slots", [4]);
    let seen = graph.output::<u32>("seen", [4]);
    graph.kernel(program, "scale").global(n).args((x, slots, 1));
    graph.kernel(program, "scale").global([4]).args((slots, seen, 1));
    assert_eq!(lasts(&graph, x, seen, &[3, 4, 2]), [0, 4, 4]);
}

#[test]
fn a_graph_compiles_whatever_its_size_must_be_a_multiple_of() {
    const SOURCE: &str = "kernel void first(global uint* x, global uint* y) { y[get_global_id(0)] = x[0]; }";
    let mut graph = Graph::new();
    // SAFETY: the kernel is launched over `y`, and `x` is not empty.
    let program = unsafe { graph.program("main", SOURCE) };
    let n = graph.size("n");
    let (x, y) = (graph.input::<u32>("x", n), graph.output::<u32>("y", n / 11));
    graph.kernel(program, "first").global(n / 11).local([100]).args((x, y));

    let folder = tempfile::tempdir().unwrap();
    let text = format!(
        "params.group = 100
        programs.main.source = '{SOURCE}'
        buffers.x = {{ type = 'u32', shape = ['n'], input = true }}
        buffers.y = {{ type = 'u32', shape = ['n / 11'], output = true }}
        nodes = [{{ kernel = 'first', global = ['n / 11'], local = ['group'], args = ['x', 'y'] }}]"
    );
    fs::write(folder.path().join("g.toml"), text).unwrap();
    // SAFETY: likewise.
    let document = unsafe { Loader::new().open(&folder.path().join("g.toml")) }.unwrap();

    for graph in [&graph, document.graph()] {
        let [x, y] = ["x", "y"].map(|name| graph.find::<u32>(name).unwrap());
        let mut pipeline = runtime(1).compile(graph).unwrap();
        pipeline.set(x, &ramp(2200)).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(y).unwrap(), [1; 200]);
    }
}
