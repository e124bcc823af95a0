//! Which stencils are fused, and what that saves. The random ones in `kernels` test the results further.

use clflow::file::{Document, Loader};
use clflow::plan::{FuseStencils, Split};
use clflow::{DeviceKind, Options, Runtime, view};

use crate::support::{builder, context};

const KERNELS: &str = "
#define XY int x = get_global_id(0), y = get_global_id(1);
#define AT(i, j) in[clamp(y + (j), 0, n - 1) * n + clamp(x + (i), 0, n - 1)]
kernel void start(global float* out, int n) { XY out[y * n + x] = (x * 7 + y * 13) % 31; }
kernel void blur(global float* in, global float* out, int n) {
    XY out[y * n + x] = 0.2f * (AT(0, 0) + AT(-2, 0) + AT(2, 0) + AT(0, -2) + AT(0, 2));
}
kernel void placed(global float* in, global float* out, int n) { XY out[y * n + x] = AT(1, 0) + x; }
kernel void sourced(global float* in, global float* out, int n) {
    XY out[y * n + x] = x == n / 2 && y == n / 3 ? 100.0f : 0.5f * AT(1, 0) + 0.4f * AT(0, -1);
}
kernel void paired(global float* in, global float* out, int n) {
    XY float2 p = (float2)(x, y);
    out[y * n + x] = AT(1, 0) + p.x - p.y + (int2)(y, 0).x;
}
kernel void numbered(global float* in, global float* out, int n) { XY out[y * n + x] = AT(1, 0) + get_global_id(0); }
kernel void timed(global float* in, global float* out, int n, uchar t) { XY out[y * n + x] = AT(1, 0) + t; }
kernel void weighted(global float* in, global float* out, int n) {
    XY float sum = 0;
    for (int i = -2; i <= 2; i++) sum += exp(-0.3f * i * i) * AT(i, 0);
    out[y * n + x] = sum;
}
kernel void cast(global float* in, global float* out, int n) { XY out[y * n + x] = (float)(1e-6f * n) + AT(1, 0); }
kernel void selected(global float* in, global float* out, int n) {
    XY out[y * n + x] = select(0.3f, AT(0, 0), x == 0) * 0.7f + AT(1, 0);
}
kernel void masked(global float* in, global float* out, int n) {
    XY int m = (int)AT(0, 0) * (x == 0) + 3;
    out[y * n + x] = m * 0.07f + AT(1, 0);
}
kernel void reread(global float* in, global float* out, int n) {
    XY out[y * n + x] = x == 0 ? 1.0f : 0.3f;
    out[y * n + x] = out[y * n + x] * 0.7f + AT(1, 0);
}
kernel void aliased(global float* in, global float* out, global float* same, int n) {
    XY out[y * n + x] = x == 0 ? 1.0f : 0.3f;
    out[y * n + x] = same[y * n + x] * 0.7f + AT(1, 0);
}
kernel void unpacked(global float* in, global float* out, int n) {
    XY out[y * n + x] = ((int)AT(0, 0) >> 1 & 7) * 0.3f + AT(1, 0) / n * 0.7f + AT(0, 1);
}
kernel void steered(global float* in, global float* out, int n) {
    XY int dy = AT(0, 0) > 1 ? 1 : -1;
    out[y * n + x] = AT(0, dy);
}
kernel void sometimes(global float* in, global float* out, int n) { XY AT(1, 0) > 9 ? out[y * n + x] = AT(0, 1) : 0; }
kernel void flipped(global float* in, global float* out, int n) { XY out[y * n + x] = in[x * n + y]; }
kernel void count(global float* in, global uint* bins) { atomic_inc(bins + (int)in[get_global_id(0)]); }
";

/// What a run of a graph gave.
struct Outcome {
    /// What each buffer then held, even one that was fused away.
    contents: Vec<Vec<u8>>,
    launches: u64,
    report: String,
}

fn launch(kernel: &str, from: &str, to: &str) -> String {
    format!(r#"{{ kernel = "{kernel}", global = ["n", "n"], args = ["{from}", "{to}", "n"] }}"#)
}

/// `a` has a pattern of numbers before `nodes` run.
fn open(side: usize, nodes: &str) -> Document {
    let text = format!(
        r#"
        nodes = [{{ kernel = "start", global = ["n", "n"], args = ["a", "n"] }}, {nodes}]
        params = {{ n = {side}, steps = 7 }}
        programs.main.source = '''{KERNELS}'''
        [buffers]
        a = {{ type = "f32", shape = ["n", "n"], output = true }}
        t = {{ type = "f32", shape = ["n", "n"] }}
        out = {{ type = "f32", shape = ["n", "n"], output = true }}
        bins = {{ type = "u32", shape = [32], output = true }}
        "#
    );
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.toml");
    std::fs::write(&path, text).unwrap();
    // SAFETY: each kernel stays within its buffers.
    unsafe { Loader::new().open(path.as_path()) }.unwrap()
}

fn run(side: usize, nodes: &str, options: Options) -> Outcome {
    let document = open(side, nodes);
    let graph = document.graph();
    let mut pipeline = builder(1).options(options).build().unwrap().compile(graph).unwrap();
    let launches = pipeline.run().unwrap().traffic.launches;
    let contents = graph.buffers().map(|buffer| pipeline.inspect_bytes(buffer.id()).unwrap()).collect();
    Outcome { contents, launches, report: view::plan_text(pipeline.plan()) }
}

/// Also checks the results against those with no optimiser.
fn fuse(nodes: &str) -> Outcome {
    let fused = run(200, nodes, Options::new().fuse_stencils(FuseStencils::Always));
    assert!(fused.contents == run(200, nodes, Options::new().optimize(false)).contents, "{}", fused.report);
    fused
}

#[test]
fn a_producer_its_consumer_and_a_histogram_take_one_launch() {
    let count = r#"{ kernel = "count", global = ["n * n"], args = ["out", "bins"] }"#;
    let fused = fuse(&[&launch("blur", "a", "t"), &launch("blur", "t", "out"), count].join(", "));
    let needs_trial = context(1).devices()[0].platform_name() == "NVIDIA CUDA";
    assert_eq!(fused.launches, if needs_trial { 2 } else { 1 }, "{}", fused.report);
}

#[test]
fn rounds_share_a_launch_whether_they_swap_or_copy() {
    for between in [r#"{ swap = ["a", "t"] }"#, r#"{ copy = { from = "t", to = "a" } }"#] {
        let fused =
            fuse(&format!(r#"{{ repeat = "steps", body = [{}, {between}] }}"#, launch("blur", "a", "t")));
        assert!(fused.launches <= 3 && fused.report.contains("fused as stencils"), "{}", fused.report);
    }
}

#[test]
fn the_colours_of_a_picture_are_fused() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/applications/stencils/photo.toml");
    // SAFETY: nothing runs.
    let document = unsafe { Loader::new().open(std::path::Path::new(path)) }.unwrap();
    let options = Options::new().fuse_stencils(FuseStencils::Always);
    let plan = builder(1).options(options).build().unwrap().plan(document.graph()).unwrap();
    assert_eq!(plan.traffic().launches, 1, "{}", view::plan_text(&plan));
    // That is the picture and its grey, and neither temporary.
    assert!(plan.bytes_per_device()[0] < 5 * 3000 * 3000 * 4, "{}", view::plan_text(&plan));
}

#[test]
fn a_cell_that_is_written_only_for_some_data_keeps_what_it_held() {
    let fused = fuse(
        &[launch("blur", "a", "t"), launch("sometimes", "a", "t"), launch("blur", "t", "out")].join(", "),
    );
    assert_eq!(fused.launches, 1, "{}", fused.report);
}

#[test]
fn devices_exchange_a_deep_halo_once_in_a_launch_and_hold_only_their_slabs() {
    let nodes =
        format!(r#"{{ repeat = 32, body = [{}, {{ swap = ["a", "t"] }}] }}"#, launch("blur", "a", "t"));
    let document = open(600, &nodes);
    let graph = document.graph();
    let run = |stencils| {
        let options = Options::new().split(Split::Always).fuse_stencils(stencils);
        let mut pipeline = builder(3).options(options).build().unwrap().compile(graph).unwrap();
        pipeline.plan().verify().unwrap();
        let traffic = pipeline.run().unwrap().traffic;
        let result = pipeline.get_bytes(graph.buffer_info("a").unwrap().id()).unwrap().to_vec();
        (result, traffic, pipeline.plan().clone())
    };
    let (wanted, apart, _) = run(FuseStencils::Never);
    let (found, fused, plan) = run(FuseStencils::Always);
    let report = view::plan_text(&plan);
    assert!(found == wanted, "{report}");
    assert!(fused.launches_per_device.iter().all(|&launches| launches > 1), "{report}");
    assert!(fused.launches < apart.launches / 2, "{report}");
    // Each has a slab of `a`, of its spare and perhaps of `t`.
    assert!(plan.bytes_per_device().iter().all(|&bytes| bytes < 2 * 600 * 600 * 4), "{report}");
}

#[test]
fn a_kernel_that_a_patch_would_change_is_left_alone_and_the_plan_says_why() {
    for (kernel, why) in [
        ("numbered", "uses its place as data, other than through"),
        ("weighted", "might round its constants differently"),
        ("cast", "might round its constants differently"),
        ("selected", "might round its constants differently"),
        ("masked", "might round its constants differently"),
        ("reread", "might round its constants differently"),
        ("steered", "it uses `in` neither near a work item's own cell"),
        ("flipped", "`t` changes, and is not used only near"),
    ] {
        let fused = fuse(&[launch("blur", "a", "t"), launch(kernel, "t", "out")].join(", "));
        assert!(fused.launches == 2 && fused.report.contains(why), "{}", fused.report);
    }
}

#[test]
fn a_constant_that_is_read_back_under_another_name_rounds_as_it_did() {
    let aliased = r#"{ kernel = "aliased", global = ["n", "n"], args = ["t", "out", "out", "n"] }"#;
    let fused = fuse(&[&launch("blur", "a", "t"), aliased].join(", "));
    assert!(fused.report.contains("under two names"), "{}", fused.report);
}

#[test]
fn data_stays_data_when_it_is_unpacked_or_divided() {
    let fused = fuse(&[launch("blur", "a", "t"), launch("unpacked", "t", "out")].join(", "));
    assert_eq!(fused.launches, 1, "{}", fused.report);
}

#[test]
fn coordinates_may_be_data_and_a_point_source_is_no_border() {
    for kernel in ["placed", "paired", "sourced"] {
        let nodes =
            format!(r#"{{ repeat = 200, body = [{}, {{ swap = ["a", "t"] }}] }}"#, launch(kernel, "a", "t"));
        let fused = run(200, &nodes, Options::new());
        assert!(fused.launches < 20, "{}", fused.report);
        assert!(fused.contents == run(200, &nodes, Options::new().optimize(false)).contents);
    }
}

#[test]
fn an_integer_follows_the_counter_of_any_number_of_rounds_that_it_fits() {
    let step = launch("timed", "a", "t").replace(r#""n"] }"#, r#""n", "10 * i"] }"#);
    let nodes = format!(r#"{{ repeat = "steps", index = "i", body = [{step}, {{ swap = ["a", "t"] }}] }}"#);
    assert!(fuse(&nodes).report.contains("rounds take one launch"));

    let document = open(200, &nodes);
    let options = Options::new().fuse_stencils(FuseStencils::Always);
    let mut pipeline = builder(1).options(options).build().unwrap().compile(document.graph()).unwrap();
    let param = document.graph().find_param::<i32>("steps").unwrap();
    let mut run = |steps: i32| pipeline.set_param(param, steps).and_then(|()| pipeline.run());
    run(26).unwrap();
    let error = run(27).unwrap_err().to_string();
    assert!(error.contains("260"), "{error}");
}

#[test]
fn a_loop_with_a_branch_is_told_how_to_be_fused() {
    let branch = r#"{ if = "i == 3", body = [{ copy = { from = "t", to = "out" } }] }"#;
    let fused =
        fuse(&format!(r#"{{ repeat = 5, index = "i", body = [{}, {branch}] }}"#, launch("blur", "a", "t")));
    assert!(fused.report.contains("in a loop of their own"), "{}", fused.report);
}

#[test]
fn by_default_only_enough_work_is_fused() {
    let nodes = [launch("blur", "a", "t"), launch("blur", "t", "out")].join(", ");
    assert_eq!(run(200, &nodes, Options::new()).launches, 3);
    // A GPU takes too little time for this to repay a build.
    let is_gpu = context(1).devices()[0].kind() == DeviceKind::Gpu;
    assert_eq!(run(1100, &nodes, Options::new()).launches, if is_gpu { 3 } else { 1 });
    assert_eq!(run(1100, &nodes, Options::new().fuse_stencils(FuseStencils::Never)).launches, 3);
}

#[test]
fn a_pipeline_that_learns_does_not_start_with_a_build_that_few_runs_would_not_repay() {
    let nodes = [launch("blur", "a", "t"), launch("blur", "t", "out")].join(", ");
    let document = open(1100, &nodes);
    let cache = tempfile::tempdir().unwrap();
    let context = context(1);
    context.set_cache_dir(Some(cache.path().to_owned()));
    let plan = Runtime::builder().devices(context).build().unwrap().plan(document.graph()).unwrap();
    let report = view::plan_text(&plan);
    assert!(report.contains("until more runs would repay the build"), "{report}");
}
