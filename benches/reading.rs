//! What reading kernels adds to planning, and to a launch on a stream.
//!
//! ```text
//! cargo bench --bench reading -- [LAUNCHES]
//! ```
//!
//! It times a program of 10,000 lines against one of ten, and a graph of a million launches with bare
//! arguments against the same with annotated ones; then, with a driver, likewise a repeated launch. Each time is the best of a few.

use std::time::Instant;

use clflow::{Graph, Machine, Options, Plan, Runtime};

const LINES_PER_KERNEL: usize = 10;
const SIDE: usize = 64;
/// How many independent chains the launches are dealt over.
const CHAINS: usize = 100;

fn kernel(number: usize) -> String {
    format!(
        "kernel void blur{number}(global float* in, global float* out, int w, int h) {{
            int x = get_global_id(0), y = get_global_id(1);
            if (x >= w || y >= h) return;
            float sum = 0;
            for (int d = -1; d <= 1; d++) {{
                // The border repeats.
                sum += in[clamp(y + d, 0, h - 1) * w + x];
            }}
            out[y * w + x] = sum / {number}.5f;
        }}\n"
    )
}

/// Launches the first of the `kernels` again and again.
fn graph(kernels: usize, launches: usize, is_annotated: bool) -> Graph {
    let mut graph = Graph::new();
    // SAFETY: it is only planned.
    let program = unsafe { graph.program("main", (0..kernels).map(kernel).collect::<String>()) };
    let mut pairs = [(); CHAINS].map(|()| [(); 2].map(|()| graph.output::<f32>("", [SIDE, SIDE])));
    for launch in 0..launches {
        let pair = &mut pairs[launch % CHAINS];
        let [from, to] = *pair;
        let node = graph.kernel(program, "blur0").global([SIDE, SIDE]);
        match is_annotated {
            true => node.args((from.read().halo(1), to.overwrite().element(), SIDE, SIDE)),
            false => node.args((from, to, SIDE, SIDE)),
        };
        pair.reverse();
    }
    graph
}

fn planning_ms(graph: &Graph, options: &Options, tries: usize) -> f64 {
    let time = |_| {
        let start = Instant::now();
        let _plan = Plan::new(graph, &Machine::with_gpus(1), options).expect("the graph is valid");
        start.elapsed().as_secs_f64() * 1e3
    };
    (0..tries).map(time).fold(f64::INFINITY, f64::min)
}

/// How long a stream takes over a tiny launch with a counter.
fn launch_ns(runtime: &Runtime, is_annotated: bool) -> clflow::Result<f64> {
    const LAUNCHES: u32 = 100_000;
    let mut stream = runtime.stream()?;
    // SAFETY: its one work item writes the buffer's one element.
    let program =
        unsafe { stream.program("main", "kernel void put(global uint* x, uint step) { *x = step; }") };
    let x = stream.buffer::<u32>("x", [1])?;
    let mut best = f64::INFINITY;
    for _ in 0..5 {
        let start = Instant::now();
        for step in 0..LAUNCHES {
            let launch = stream.kernel(program, "put").global([1]);
            if is_annotated { launch.args((x.overwrite(), step)) } else { launch.args((x, step)) }
                .enqueue()?;
        }
        stream.finish()?;
        best = best.min(start.elapsed().as_secs_f64() * 1e9 / f64::from(LAUNCHES));
    }
    Ok(best)
}

fn main() -> clflow::Result<()> {
    // The optimiser would read the program a second time.
    let plain = Options::new().optimize(false);
    let [short, long] =
        [10, 10_000].map(|lines| planning_ms(&graph(lines / LINES_PER_KERNEL, 1, false), &plain, 10));
    println!("reading 10,000 lines: {:.1} ms", long - short);

    let launches = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000_000);
    let [annotated, bare] =
        [true, false].map(|is_annotated| planning_ms(&graph(1, launches, is_annotated), &Options::new(), 2));
    println!(
        "planning {launches} launches: {annotated:.0} ms annotated, {bare:.0} ms bare, {:.2}x",
        bare / annotated
    );

    let runtime = Runtime::new()?;
    println!(
        "a launch on a stream: {:.0} ns annotated, {:.0} ns bare",
        launch_ns(&runtime, true)?,
        launch_ns(&runtime, false)?
    );
    Ok(())
}
