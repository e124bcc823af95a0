//! Heat spreads over a plate that is divided among all devices: `cargo run --release --example heat`.
//!
//! The halo pattern is all that it takes. Each device keeps its rows, and only the rows beside a cut move.

use std::f64::consts::PI;

use clflow::plan::Split;
use clflow::{Buffer, Graph, Options, Result, Runtime};

/// The share of each difference in temperature that flows in a step.
pub const RATE: f32 = 0.2;

/// Returns the graph and its plate, which is `n` by `n`.
pub fn declare(n: usize, steps: i32) -> (Graph, Buffer<f32>) {
    let mut graph = Graph::new();
    // SAFETY: the kernel stays within its buffers.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    let (plate, next) = (graph.input("plate", [n, n]), graph.buffer("next", [n, n]));
    graph.mark_output(plate);
    graph.repeat(steps, |graph, _| {
        graph.kernel(program, "diffuse").global([n, n]).args((plate, next, RATE, n));
        graph.swap(plate, next);
    });
    (graph, plate)
}

/// Lets one plate cool, and checks it.
pub fn run(runtime: &Runtime, n: usize, steps: i32) -> Result<()> {
    // A product of sines keeps its shape, and fades by a known factor in each step.
    let angle = 7.0 * PI / (n + 1) as f64;
    let wave = |at: usize| (angle * (at + 1) as f64).sin() as f32;
    let start: Vec<_> = (0..n * n).map(|at| wave(at / n) * wave(at % n)).collect();
    let fade = (1.0 - 4.0 * f64::from(RATE) * (1.0 - angle.cos())).powi(steps) as f32;

    let (graph, plate) = declare(n, steps);
    let mut pipeline = runtime.compile(&graph)?;
    pipeline.set(plate, &start)?;
    let traffic = pipeline.run()?.traffic;

    let mut pairs = pipeline.get(plate)?.iter().zip(start);
    assert!(pairs.all(|(end, start)| (end - fade * start).abs() < 1e-4), "the exact solution differs");
    println!("{n} x {n} faded to {fade:.4} in {steps} steps");
    println!(
        "launches {:?}, {} bytes between devices",
        traffic.launches_per_device, traffic.bytes_between_devices
    );
    Ok(())
}

fn main() -> Result<()> {
    // By default the plate is divided only where that is predicted to pay.
    run(&Runtime::builder().options(Options::new().split(Split::Always)).build()?, 1024, 500)
}
