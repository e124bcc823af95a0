//! The graphs of the Cholesky and heat examples, at any size.

use clflow::{Buffer, Graph};

/// Factors `t` by `t` tiles with sides of `b`. With `gflops`, kernels have hints and are only planned.
pub fn cholesky(b: usize, t: usize, gflops: Option<f64>) -> (Graph, Buffer<f32>) {
    let source =
        include_str!("../../examples/cholesky/kernels.cl").replace("#define B 16", &format!("#define B {b}"));
    let mut graph = Graph::new();
    // SAFETY: each kernel stays within its tiles, and writes only the last.
    let program = unsafe { graph.program("main", source) };
    let matrix = graph.buffer("a", [t * b, t * b]);
    if gflops.is_none() {
        graph.mark_input(matrix);
        graph.mark_output(matrix);
    }
    let a = graph.tile(matrix, [t, t]);
    for k in 0..t {
        let side = if gflops.is_some() { 16 } else { b };
        let mut step = |kernel, cubes: f64, reads: &[[usize; 2]], target: [usize; 2]| {
            let node = graph.kernel(program, kernel).global([b, b]).local([side, side]);
            let target = a.at(target).read_write();
            let node = match *reads {
                [x] => node.args((a.at(x).read(), target)),
                [x, y] => node.args((a.at(x).read(), a.at(y).read(), target)),
                _ => node.args(target),
            };
            if let Some(gflops) = gflops {
                node.cost_us(cubes * (b as f64).powi(3) / gflops / 1e3);
            }
        };
        step("potrf", 1.0 / 3.0, &[], [k, k]);
        for i in k + 1..t {
            step("trsm", 1.0, &[[k, k]], [i, k]);
            (k + 1..=i).for_each(|j| step("gemm", 2.0, &[[i, k], [j, k]], [i, j]));
        }
    }
    (graph, matrix)
}

/// Cools a plate with sides of `n`.
pub fn heat(n: usize, steps: u64, is_output: bool) -> (Graph, Buffer<f32>) {
    let mut graph = Graph::new();
    // SAFETY: the kernel reads one row beyond its own, and writes only its element.
    let program = unsafe { graph.program("main", include_str!("../../examples/heat/kernels.cl")) };
    let [plate, next] = ["plate", "next"].map(|name| graph.buffer::<f32>(name, [n, n]));
    if is_output {
        graph.mark_input(plate);
        graph.mark_output(plate);
    }
    graph.repeat(steps, |graph, _| {
        let args = (plate.read().halo(1), next.overwrite().element(), 0.2f32, n as i32);
        graph.kernel(program, "diffuse").global([n, n]).args(args);
        graph.swap(plate, next);
    });
    (graph, plate)
}
