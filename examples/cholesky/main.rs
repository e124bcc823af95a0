//! Tiled Cholesky factorisation: `cargo run --release --example cholesky`.
//!
//! The textbook's three loops declare thousands of small kernels. All that may overlap follows from
//! which tiles each one reads and writes.

use clflow::{Buffer, Graph, Result, Runtime};

/// The side of a tile, as in `kernels.cl`.
pub const B: usize = 16;

/// Factors the lower triangle of a matrix of `t` by `t` tiles in place.
pub fn declare(t: usize) -> (Graph, Buffer<f32>) {
    let mut graph = Graph::new();
    // SAFETY: each kernel stays within its tiles.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    let matrix = graph.input("a", [t * B, t * B]);
    graph.mark_output(matrix);
    let a = graph.tile(matrix, [t, t]);
    let mut step = |kernel, tiles: &[[usize; 2]]| {
        let tiles: Vec<_> = tiles.iter().map(|tile| a.at(tile)).collect();
        graph.kernel(program, kernel).global([B, B]).local([B, B]).args(tiles);
    };
    for k in 0..t {
        step("potrf", &[[k, k]]);
        for i in k + 1..t {
            step("trsm", &[[k, k], [i, k]]);
            for j in k + 1..=i {
                step("gemm", &[[i, k], [j, k], [i, j]]);
            }
        }
    }
    (graph, matrix)
}

/// The covariances of `n` points on a line, which are positive definite.
pub fn covariances(n: usize) -> Vec<f32> {
    let between = |i: usize, j: usize| 1.0 / (1.0 + i.abs_diff(j) as f32 / 8.0) + f32::from(i == j);
    (0..n * n).map(|at| between(at / n, at % n)).collect()
}

/// Factors one matrix, and checks the factor.
pub fn run(runtime: &Runtime, t: usize) -> Result<()> {
    let ((graph, matrix), n) = (declare(t), t * B);
    let (mut pipeline, a) = (runtime.compile(&graph)?, covariances(n));
    pipeline.set(matrix, &a)?;
    let stats = pipeline.run()?;

    // The factor times its transpose is the matrix.
    let l = pipeline.get(matrix)?;
    for (i, j) in (0..n).flat_map(|i| (0..=i).map(move |j| (i, j))) {
        let product: f32 = (0..=j).map(|k| l[i * n + k] * l[j * n + k]).sum();
        assert!((product - a[i * n + j]).abs() < 1e-4, "element ({i}, {j}) is {product}");
    }
    println!("{n} x {n} factored: {} kernels in {} launches", graph.nodes().count(), stats.traffic.launches);
    Ok(())
}

fn main() -> Result<()> {
    run(&Runtime::new()?, 32)
}
