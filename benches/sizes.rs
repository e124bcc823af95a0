//! What a size that a pipeline has never had costs on the host, for a graph of ten kernels.
//!
//! `cargo bench --bench sizes` prints the median microseconds to set, run and read at a new size, the same at
//! a size that stays, and their difference.

use std::fmt::Write;
use std::time::Instant;

use clflow::file::{Format, Loader};
use clflow::{Graph, Result, Runtime};

const STAGES: usize = 10;
const SIZES: std::ops::Range<usize> = 1000..3000;
/// Some drivers compile again for each work-group that they choose, which is no cost of clflow's.
const GROUP: usize = 64;

fn source() -> String {
    let kernel = |stage| {
        format!(
            "kernel void stage{stage}(global const float* in, global float* out, int n) {{
                int i = get_global_id(0);
                if (i < n) out[i] = in[i] * 0.5f + {stage};
            }}\n"
        )
    };
    (0..STAGES).map(kernel).collect()
}

/// A chain in which this many different `kernels` take turns.
fn in_code(kernels: usize) -> Graph {
    let mut graph = Graph::new();
    // SAFETY: each kernel stays below `n`.
    let program = unsafe { graph.program("main", source()) };
    let n = graph.size("n");
    let mut last = graph.input::<f32>("b0", n);
    for stage in 0..STAGES {
        let next = graph.buffer::<f32>(&format!("b{}", stage + 1), n);
        let launch = graph.kernel(program, &format!("stage{}", stage % kernels));
        launch.global(n.round_up(GROUP)).local([GROUP]).args((last, next, n));
        last = next;
    }
    graph.mark_output(last);
    graph
}

fn from_file(kernels: usize) -> Graph {
    let mut text = format!("programs.main.source = '''{}'''\n", source());
    for buffer in 0..=STAGES {
        let (input, output) = (buffer == 0, buffer == STAGES);
        _ = writeln!(
            text,
            "buffers.b{buffer} = {{ type = 'f32', shape = ['n'], input = {input}, output = {output} }}"
        );
    }
    for stage in 0..STAGES {
        _ = writeln!(text, "[[nodes]]\nkernel = 'stage{}'\nlocal = [{GROUP}]", stage % kernels);
        _ = writeln!(text, "global = ['round_up(n, {GROUP})']\nargs = ['b{stage}', 'b{}', 'n']", stage + 1);
    }
    // SAFETY: as in `in_code`.
    unsafe { Loader::new().open((&text, Format::Toml)) }.expect("the text is valid").into_graph()
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The microseconds of the first run at each size, and of the third.
fn measure(runtime: &Runtime, graph: &Graph) -> Result<[f64; 2]> {
    let (x, y) = (graph.find::<f32>("b0")?, graph.find::<f32>(&format!("b{STAGES}"))?);
    let mut pipeline = runtime.compile(graph)?;
    let data = vec![1.0; SIZES.end];
    let (mut new, mut same) = (Vec::new(), Vec::new());
    for n in SIZES {
        let mut run = || -> Result<f64> {
            let start = Instant::now();
            pipeline.set(x, &data[..n])?;
            pipeline.run()?;
            assert_eq!(pipeline.get(y)?.len(), n);
            Ok(start.elapsed().as_secs_f64() * 1e6)
        };
        new.push(run()?);
        run()?;
        same.push(run()?);
    }
    Ok([median(new), median(same)])
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    println!("{:<10} {:>8} {:>8} {:>8} {:>8}", "graph", "kernels", "new", "same", "cost");
    for kernels in [1, STAGES] {
        for (name, graph) in [("in code", in_code(kernels)), ("from file", from_file(kernels))] {
            let [new, same] = measure(&runtime, &graph)?;
            println!("{name:<10} {kernels:>8} {new:>8.1} {same:>8.1} {:>8.1}", new - same);
        }
    }
    Ok(())
}
