//! The examples beside the same kernels hand-written on one in-order queue, on the fastest device.
//!
//! `cargo bench --bench pipelines -- [--cpu] [NAME..]` runs those named, or all. Each time runs from inputs on
//! the host to results on the host, and the two results must agree.

mod examples;
mod hand;
mod keypoints;
mod loops;
mod snapshots;
mod streams;
mod tiled;
#[path = "../gpu/timing.rs"]
mod timing;

use clflow::opencl::Context;
use clflow::{DeviceKind, Graph, Options, Pipeline, Runtime};

use self::timing::{fastest_device, median_us};

struct Bench {
    context: Context,
    /// The sizes are larger on a GPU.
    is_gpu: bool,
}

impl Bench {
    fn compile(&self, graph: &Graph, options: Options) -> Pipeline {
        Runtime::builder()
            .devices(self.context.clone())
            .options(options)
            .build()
            .unwrap()
            .compile(graph)
            .unwrap()
    }

    /// Prints the times of `by_hand`, and of `ours` with and without the optimiser.
    fn compare(&self, what: &str, graph: &Graph, mut ours: impl FnMut(&mut Pipeline), by_hand: impl FnMut()) {
        let by_hand = milliseconds(by_hand);
        let [plain, optimised] = [false, true].map(|optimize| {
            let mut pipeline = self.compile(graph, Options::new().optimize(optimize));
            // It would otherwise change plans while it is timed, or after that.
            ours(&mut pipeline);
            pipeline.replan().unwrap();
            milliseconds(|| ours(&mut pipeline))
        });
        let ratio = by_hand / optimised;
        println!("{what}: {optimised:.2} ms ({plain:.2} unoptimised); by hand {by_hand:.2} ms; {ratio:.2}x");
    }
}

fn milliseconds(action: impl FnMut()) -> f64 {
    median_us(9, action) / 1e3
}

fn assert_close(ours: &[f32], theirs: &[f32]) {
    let scale = theirs.iter().fold(0.0, |most, value| value.abs().max(most));
    assert!(
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() <= 1e-3 * scale)
    );
}

fn first_cpu() -> Context {
    let all = Context::from_kinds(&[DeviceKind::Cpu]).unwrap();
    println!("on {}", all.devices()[0]);
    Context::from_devices(&all.devices()[..1]).unwrap()
}

fn main() {
    let (mut wanted, cpus): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|arg| arg != "--cpu");
    wanted.retain(|arg| !arg.starts_with('-'));
    let context = if cpus.is_empty() { fastest_device() } else { first_cpu() };
    let bench = Bench { is_gpu: context.devices()[0].kind() == DeviceKind::Gpu, context };
    let all = [
        ("frames", streams::frames as fn(&Bench)),
        ("video", streams::video),
        ("canny", loops::canny),
        ("keypoints", keypoints::keypoints),
        ("heat", loops::heat),
        ("ripples", snapshots::ripples),
        ("cg", loops::cg),
        ("cholesky", tiled::cholesky),
        ("matmul", tiled::matmul),
    ];
    for (_, run) in all.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|arg| arg == name)) {
        run(&bench);
    }
}
