//! Eight element-wise stages on the fastest device: fused, unoptimised, and as a CUDA Graph.
//!
//! `cargo bench --bench optimizer -- [target/peers/cuda-stages]`. `make -C benches/peers cuda-stages`
//! builds that peer. Each time is the mean of 20 runs back to back, with the data left on the device.

#[path = "../gpu/timing.rs"]
mod timing;

use std::process::Command;

use clflow::opencl::Context;
use clflow::{DeviceKind, Graph, Options, Runtime};

use self::timing::{fastest_device, median_us};

const RUNS: u64 = 20;

/// The microseconds that the first `stages` take, and their result.
fn measure(context: &Context, n: usize, stages: usize, optimize: bool, rounds: usize) -> (f64, Vec<f32>) {
    let mut graph = Graph::new();
    // SAFETY: each stage reads and writes its own element, if that is below `n`.
    let program = unsafe { graph.program("stages", include_str!("stages.cl")) };
    let input = graph.input::<f32>("input", [n]);
    let last = (0..stages).fold(input, |from, stage| {
        let to = graph.buffer::<f32>(&format!("after{stage}"), [n]);
        let kernel = graph.kernel(program, &format!("stage{stage}")).global([n]).local([256]);
        kernel.args((from.read().element(), to.overwrite().element(), n));
        to
    });
    graph.mark_output(last);
    let options = Options::new().optimize(optimize).download_outputs(false);
    let runtime = Runtime::builder().devices(context.clone()).options(options).learn(false).build().unwrap();
    let mut pipeline = runtime.compile(&graph).unwrap();
    pipeline.set(input, &(0..n).map(|i| (i % 1000) as f32 / 700.0).collect::<Vec<_>>()).unwrap();
    let time = median_us(rounds, || _ = pipeline.run_times(RUNS).unwrap()) / RUNS as f64;
    (time, pipeline.get(last).unwrap().to_vec())
}

fn main() {
    let (context, peer) = (fastest_device(), std::env::args().skip(1).find(|arg| arg != "--bench"));
    let is_gpu = context.devices()[0].kind() == DeviceKind::Gpu;
    for n in [4 << 10, 512 << 10, if is_gpu { 64 << 20 } else { 16 << 20 }] {
        let rounds = if n < 1 << 20 { 15 } else { 1 + 2 * usize::from(is_gpu) };
        let [(fused, ours), (plain, theirs), (single, _)] = [(8, true), (8, false), (1, false)]
            .map(|(stages, optimize)| measure(&context, n, stages, optimize, rounds));
        assert!(ours == theirs, "fusing changed the result");
        print!(
            "{n} floats: fused {fused:.2} us; one stage {single:.2}; unoptimised {plain:.2} ({:.2}x)",
            plain / fused
        );
        if let Some(peer) = &peer {
            let output = Command::new(peer).arg(n.to_string()).output().expect("the peer can be run");
            let time: f64 =
                String::from_utf8_lossy(&output.stdout).trim().parse().expect("the peer prints a time");
            print!("; CUDA Graph {time:.2} ({:.2}x)", time / fused);
        }
        println!();
    }
}
