//! The examples pass their own checks, and their graph files give the same results.

#[path = "../../benches/pipelines/examples.rs"]
mod all;

use clflow::file::{Array, Loader};
use clflow::plan::Split;
use clflow::{Graph, Machine, Options, Plan, Runtime, view};

use self::all::{canny, cg, cholesky, heat, keypoints, matmul, video};
use crate::support::{builder, context, runtime};

/// Runs the graph and its file on the same inputs, and compares one output.
fn compare_with_file(
    example: &str,
    graph: Graph,
    params: &[(&str, i32)],
    inputs: &[(&str, &[u8])],
    output: &str,
) {
    let loader = params.iter().fold(Loader::new(), |loader, &(name, value)| loader.set(name, value));
    let path = format!("{}/examples/{example}/graph.toml", env!("CARGO_MANIFEST_DIR"));
    // SAFETY: the examples' kernels keep to what their files declare.
    let document = unsafe { loader.open(std::path::Path::new(&path)) }.unwrap();
    let results = [&graph, document.graph()].map(|graph| {
        let (mut pipeline, id) =
            (runtime(1).compile(graph).unwrap(), |name| graph.buffer_info(name).unwrap().id());
        inputs.iter().for_each(|(name, bytes)| pipeline.set_bytes(id(name), bytes).unwrap());
        pipeline.run().unwrap();
        pipeline.get_bytes(id(output)).unwrap().to_vec()
    });
    assert!(results[0] == results[1] && results[0].iter().any(|&byte| byte != 0));
}

fn bytes(values: &[f32]) -> &[u8] {
    bytemuck::cast_slice(values)
}

#[test]
fn canny_finds_what_a_flood_fill_does() {
    let edges = canny::run(&runtime(2), canny::SCENE).unwrap();
    let (graph, ..) = canny::declare(edges.shape()[1], edges.shape()[0]);
    let photo = Array::load_for(graph.buffer_info("photo").unwrap(), canny::SCENE).unwrap();
    compare_with_file("canny", graph, &[], &[("photo", photo.bytes())], "edges");
}

#[test]
fn one_pipeline_finds_the_keypoints_of_photos_of_any_size() {
    let (scene, scene_w, _) = keypoints::grey(keypoints::SCENE).unwrap();
    let graph = keypoints::declare().unwrap();
    let mut pipeline = runtime(2).compile(&graph).unwrap();
    let mut noise = fastrand::Rng::with_seed(1);
    let corner = scene.chunks(scene_w).take(150).flat_map(|row| &row[..203]).copied().collect();
    for (pixels, w, h, least) in [
        (corner, 203, 150, 1),
        ((0..40 * 33).map(|_| noise.u8(..)).collect(), 40, 33, 10),
        (vec![7; 6], 3, 2, 0),
    ] {
        assert!(keypoints::detect(&graph, &mut pipeline, &pixels, w, h).unwrap() >= least);
    }
}

#[test]
fn heat_fades_as_the_exact_solution_does() {
    for devices in 1..=3 {
        heat::run(&builder(devices).options(Options::new().split(Split::Always)).build().unwrap(), 64, 25)
            .unwrap();
    }
    let (params, plate) = ([("n", 64), ("steps", 25)], cg::sources(64));
    compare_with_file("heat", heat::declare(64, 25).0, &params, &[("plate", bytes(&plate))], "plate");
}

#[test]
fn conjugate_gradients_converge() {
    cg::run(&runtime(2), 32).unwrap();
    compare_with_file("cg", cg::declare(32).0, &[("n", 32)], &[("b", bytes(&cg::sources(32)))], "x");
}

#[test]
fn the_cholesky_factor_gives_the_matrix_back() {
    cholesky::run(&runtime(2), 5).unwrap();
    let a = cholesky::covariances(80);
    compare_with_file("cholesky", cholesky::declare(5).0, &[("n", 80)], &[("a", bytes(&a))], "a");
}

#[test]
fn the_video_keeps_its_background() {
    video::run(&runtime(2), 64, 48, 40).unwrap();
    let mut frame = [0; 64 * 48];
    video::film(3, 64, &mut frame);
    compare_with_file(
        "video",
        video::declare(64, 48).0,
        &[("w", 64), ("h", 48)],
        &[("frame", &frame)],
        "moving",
    );
}

#[test]
fn the_product_is_right_in_a_sixth_of_its_memory() {
    (1..=2).for_each(|devices| matmul::run(builder(devices), 4, 32).unwrap());
    let (a, b) = (matmul::numbers(128 * 128, 11), matmul::numbers(128 * 128, 13));
    let inputs = [("a", bytes(&a)), ("b", bytes(&b))];
    compare_with_file("matmul", matmul::declare(4, 32).0, &[("t", 4), ("side", 32)], &inputs, "c");
}

#[test]
fn the_product_never_allocates_past_its_limit() {
    let (context, limit) = (context(1), 3 * 128 * 128 * 4 / 6);
    let runtime = Runtime::builder().devices(context.clone()).options(Options::new().memory_limit(limit));
    let (graph, [a, b, c]) = matmul::declare(4, 32);
    let mut pipeline = runtime.build().unwrap().compile(&graph).unwrap();
    // Later objects are only views of these.
    let allocated: usize = context.memory_objects().iter().map(|memory| memory.size()).sum();
    assert!(allocated as u64 <= limit, "{allocated} bytes");
    let fill = |value, frame: &mut clflow::run::Frame<'_>| {
        frame.input(a)?.fill(value);
        frame.input(b).map(|b| b.fill(2.0))
    };
    let mut corners = Vec::new();
    pipeline.run_frames([1.0, 2.0, 3.0], fill, |frame| frame.get(c).map(|c| corners.push(c[0]))).unwrap();
    assert_eq!((corners, pipeline.bytes_per_device()), (vec![256.0, 512.0, 768.0], vec![allocated as u64]));
}

#[test]
fn the_examples_need_no_annotations() {
    let wanted: [(_, &[_], &[_]); 7] = [
        (
            "canny",
            &[],
            &[
                "overwrite `soft`",
                "overwrite `size`",
                "overwrite `line`",
                "overwrite `marks`",
                "overwrite `grown`",
                "overwrite `edges`",
            ],
        ),
        (
            "cg",
            &[],
            &[
                "overwrite `parts`",
                "overwrite `q` by element",
                "read_write `x` by element, read `p` by element",
                "read_write `p` by element, read `r` by element",
            ],
        ),
        ("cholesky", &[("n", 64)], &["read `a[1, 0]`", "read_write `a[1, 1]`"]),
        (
            "edges",
            &[],
            &[
                "read `photo` with a halo of 2, overwrite `soft` by element",
                "read `soft` with a halo of 1, overwrite `gx` by element",
                "read `gx` by element, read `gy` by element, overwrite `strength` by element",
                "read `counts`, overwrite `level`",
                "overwrite `edges` by element",
            ],
        ),
        ("heat", &[], &["read `plate` with a halo of 1, overwrite `next` by element"]),
        ("matmul", &[], &["read `a[0, 0]`", "read `b[0, 0]`", "read_write `c[0, 0]`"]),
        (
            "video",
            &[("w", 64), ("h", 48)],
            &[
                "read `frame` by element, read `background` by element, overwrite `moving` by element",
                "read_write `background` by element",
            ],
        ),
    ];
    for (example, params, inferred) in wanted {
        let loader = params.iter().fold(Loader::new(), |loader, &(name, value)| loader.set(name, value));
        let path = format!("{}/examples/{example}/graph.toml", env!("CARGO_MANIFEST_DIR"));
        // SAFETY: it is only planned.
        let document = unsafe { loader.open(std::path::Path::new(&path)) }.unwrap();
        let plan =
            Plan::new(document.graph(), &Machine::with_gpus(1), &Options::new().optimize(false)).unwrap();
        let text = view::plan_json(&plan);
        inferred.iter().for_each(|words| {
            assert!(text.contains(words), "{example}: {words}\n{}", view::plan_text(&plan))
        });
    }
}

/// The ripples' heights after each step, by the rules of their kernels.
fn ripples_on_the_host(n: usize) -> impl Iterator<Item = Vec<f32>> {
    let mut now = vec![0.0f32; n * n];
    let mut other = now.clone();
    (1..).map(move |step| {
        (0..n).for_each(|y| now[y * n] = (std::f32::consts::TAU * step as f32 / 32.0).sin());
        for (at, height) in other.iter_mut().enumerate() {
            let (y, x) = (at / n, at % n);
            let beside = [x.saturating_sub(1), (x + 1).min(n - 1)].map(|x| now[y * n + x]);
            let above_and_below = [y.saturating_sub(1), (y + 1).min(n - 1)].map(|y| now[y * n + x]);
            let around: f32 = beside.iter().chain(&above_and_below).sum();
            let is_wall = x == n / 4 && !(n / 16..n / 8).contains(&y.abs_diff(n / 2));
            *height = if is_wall { 0.0 } else { now[at] + around / 4.0 - *height };
        }
        std::mem::swap(&mut now, &mut other);
        now.clone()
    })
}

#[test]
fn each_snapshot_of_the_ripples_is_that_of_its_step() {
    for devices in [1, 2] {
        let folder = tempfile::TempDir::new().unwrap();
        for name in ["graph.toml", "kernels.cl"] {
            let original = format!("{}/examples/ripples/{name}", env!("CARGO_MANIFEST_DIR"));
            std::fs::copy(original, folder.path().join(name)).unwrap();
        }
        let loader = Loader::new().set("n", 48).set("steps", 80).set("every", 15);
        // SAFETY: the example's kernels keep within their buffers.
        let document = unsafe { loader.open(&folder.path().join("graph.toml")) }.unwrap();
        let runtime = builder(devices).options(Options::new().split(Split::Always)).build().unwrap();
        runtime.compile(document.graph()).unwrap().run().unwrap();

        assert_eq!(std::fs::read_dir(folder.path().join("snap")).unwrap().count(), 5);
        for (step, expected) in (1..=80).zip(ripples_on_the_host(48)).filter(|(step, _)| step % 15 == 0) {
            let saved = Array::load(folder.path().join(format!("snap/height-{step:05}.npy"))).unwrap();
            let saved = saved.to_vec::<f32>().unwrap();
            assert!(saved.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-3), "step {step}");
            assert!(step < 75 || saved[24 * 48 + 24].abs() > 1e-3, "the waves have passed the slits");
        }
    }
}
