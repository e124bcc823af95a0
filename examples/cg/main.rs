//! Conjugate gradients solve Poisson's equation, looping until they converge:
//! `cargo run --release --example cg`. Only the four bytes of `more` come to the host in each round.

use clflow::{Buffer, Graph, Result, Runtime};

/// It stops when the residual is this share of what it was at the start.
pub const TOLERANCE: f32 = 1e-4;
/// A dot product is summed by this many work-groups of this many items.
pub const GROUP: usize = 64;

/// Solves `A x = b` on an `n` by `n` grid. Returns `b` and `x`.
pub fn declare(n: usize) -> (Graph, Buffer<f32>, Buffer<f32>) {
    let (mut graph, len) = (Graph::new(), n * n);
    // SAFETY: each kernel stays within its buffers.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    let (b, x) = (graph.input("b", [n, n]), graph.output("x", [n, n]));
    let [r, p, q] = ["r", "p", "q"].map(|name| graph.buffer::<f32>(name, [n, n]));
    let [rr, goal, alpha, beta] = ["rr", "goal", "alpha", "beta"].map(|name| graph.buffer::<f32>(name, [1]));
    let (parts, more) = (graph.buffer::<f32>("parts", [GROUP]), graph.buffer::<i32>("more", [1]));

    let dot = |graph: &mut Graph, a: Buffer<f32>, b: Buffer<f32>| {
        graph.kernel(program, "dot_parts").global([GROUP * GROUP]).local([GROUP]).args((a, b, parts, len));
    };
    let axpy = |graph: &mut Graph, y: Buffer<f32>, x: Buffer<f32>, sign: f32| {
        graph.kernel(program, "axpy").global([len]).args((y, x, alpha, sign));
    };
    graph.fill(x, 0);
    graph.copy(b, r);
    graph.copy(r, p);
    dot(&mut graph, r, r);
    graph.kernel(program, "begin").global([1]).args((parts, rr, goal, more, TOLERANCE));
    graph.repeat_while(more, len, |graph, _| {
        graph.kernel(program, "apply").global([len]).args((p, q, n));
        dot(graph, p, q);
        graph.kernel(program, "step_length").global([1]).args((parts, rr, alpha));
        axpy(graph, x, p, 1.0);
        axpy(graph, r, q, -1.0);
        dot(graph, r, r);
        graph.kernel(program, "progress").global([1]).args((parts, rr, goal, beta, more));
        graph.kernel(program, "turn").global([len]).args((p, r, beta));
    });
    (graph, b, x)
}

/// Scattered sources and sinks.
pub fn sources(n: usize) -> Vec<f32> {
    (0..n * n).map(|at| (at * at % 1009) as f32 - 504.0).collect()
}

/// Solves one system, and checks the solution.
pub fn run(runtime: &Runtime, n: usize) -> Result<()> {
    let ((graph, b, x), sources) = (declare(n), sources(n));
    let mut pipeline = runtime.compile(&graph)?;
    pipeline.set(b, &sources)?;
    let stats = pipeline.run()?;

    // The true residual, which the solver never computes.
    let x = pipeline.get(x)?;
    let at = |i: usize, j: usize| if i < n && j < n { f64::from(x[i * n + j]) } else { 0.0 };
    let (mut left, mut whole) = (0.0, 0.0);
    for (index, b) in sources.into_iter().map(f64::from).enumerate() {
        let (i, j) = (index / n, index % n);
        let around = at(i.wrapping_sub(1), j) + at(i + 1, j) + at(i, j.wrapping_sub(1)) + at(i, j + 1);
        (left, whole) = (left + (b - 4.0 * at(i, j) + around).powi(2), whole + b * b);
    }
    let residual = (left / whole).sqrt();
    assert!(residual < 10.0 * f64::from(TOLERANCE), "the residual is {residual}");
    println!("{} unknowns: residual {residual:.1e} after {} launches", n * n, stats.traffic.launches);
    Ok(())
}

fn main() -> Result<()> {
    run(&Runtime::new()?, 128)
}
