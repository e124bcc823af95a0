//! A matrix product in a sixth of the memory that its matrices take:
//! `cargo run --release --example matmul`. The graph says nothing of that; the plan moves the tiles.

use clflow::run::RuntimeBuilder;
use clflow::{Buffer, Graph, Options, Result, Runtime};

/// `c = a * b`, for matrices of `t` by `t` tiles of this `side`.
pub fn declare(t: usize, side: usize) -> (Graph, [Buffer<f32>; 3]) {
    let (mut graph, shape) = (Graph::new(), [t * side, t * side]);
    // SAFETY: the kernel stays within its tiles.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    let matrices = [graph.input("a", shape), graph.input("b", shape), graph.output("c", shape)];
    let [a, b, c] = matrices.map(|matrix| graph.tile(matrix, [t, t]));
    for i in 0..t {
        for j in 0..t {
            graph.fill(c.at([i, j]), 0);
            for k in 0..t {
                let args = (a.at([i, k]), b.at([k, j]), c.at([i, j]), side);
                graph.kernel(program, "multiply_add").global([side, side]).local([16, 16]).args(args);
            }
        }
    }
    (graph, matrices)
}

/// Small whole numbers, whose products and sums are exact.
pub fn numbers(len: usize, period: usize) -> Vec<f32> {
    (0..len).map(|at| (at * at % period % 9) as f32 - 4.0).collect()
}

/// Multiplies two matrices, and checks the product.
pub fn run(runtime: RuntimeBuilder, t: usize, side: usize) -> Result<()> {
    let ((graph, [a, b, c]), n) = (declare(t, side), t * side);
    let limit = (3 * n * n * size_of::<f32>() / 6) as u64;
    let mut pipeline = runtime.options(Options::new().memory_limit(limit)).build()?.compile(&graph)?;
    let (left, right) = (numbers(n * n, 1009), numbers(n * n, 2003));
    pipeline.set(a, &left)?;
    pipeline.set(b, &right)?;
    let traffic = pipeline.run()?.traffic;

    // Freivalds' check: c v = a (b v).
    let times = |matrix: &[f32], v: &[f64]| -> Vec<f64> {
        matrix.chunks(n).map(|row| row.iter().zip(v).map(|(&x, y)| f64::from(x) * y).sum()).collect()
    };
    let v: Vec<_> = (1..=n).map(|at| at as f64).collect();
    assert!(times(pipeline.get(c)?, &v) == times(&left, &times(&right, &v)), "the product is wrong");
    assert!(pipeline.bytes_per_device().iter().all(|&bytes| bytes <= limit));
    println!("{n} x {n} in {limit} bytes: {} up, {} down", traffic.bytes_to_devices, traffic.bytes_to_host);
    Ok(())
}

fn main() -> Result<()> {
    run(Runtime::builder(), 8, 128)
}
