//! Times a `Stream` on tiny kernels, beside hand-written OpenCL and StarPU.
//!
//! `cargo bench --bench stream -- [target/peers] [SHAPE...]` prints one JSON line for each shape.
//! `make -C benches/peers` fills that folder, and any other that `benches/compare` accepts will do.
//! With a folder, a table of ratios to each peer that it has goes to the standard error.
//! Processes differ by several percent, so the stream and `cl-inorder` take turns in fresh ones, and each
//! gets its median.

#[path = "overhead/workload.rs"]
#[expect(dead_code, reason = "it also serves the `overhead` benchmark")]
mod workload;

use std::error::Error;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use clflow::{Buffer, Runtime};
use serde_json::{Value, json};
use workload::Workload;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SHAPES: [&str; 5] = ["chain", "independent", "stencil", "cholesky", "random"];
const NODES: u32 = 5000;
const ROUNDS: usize = 5;
const PASSES: usize = 5;
/// Each with its nodes and rounds. StarPU tries its own settings first, which is slow.
const PEERS: [(&str, u32, usize); 3] =
    [("cl-inorder", NODES, ROUNDS), ("cl-events", NODES, 3), ("starpu-opencl", 2000, 1)];

/// One kernel for each number of reads.
const KERNELS: [&str; 4] = ["reads0", "reads1", "reads2", "reads3"];
const SOURCE: &str = "
    ulong stir(ulong hash, ulong value) {
        hash = (hash ^ value) * 0x9e3779b97f4a7c15UL;
        return hash ^ (hash >> 32);
    }
    ulong busy(ulong hash, uint work) {
        for (uint round = 0; round < work; round++) hash = stir(hash, round);
        return hash;
    }
    kernel void reads0(uint work, uint id, global ulong* x) { *x = busy(stir(*x, id), work); }
    kernel void reads1(uint work, uint id, global ulong* x, global const ulong* a) {
        *x = busy(stir(stir(*x, id), *a), work);
    }
    kernel void reads2(uint work, uint id, global ulong* x, global const ulong* a, global const ulong* b) {
        *x = busy(stir(stir(stir(*x, id), *a), *b), work);
    }
    kernel void reads3(uint work, uint id, global ulong* x, global const ulong* a, global const ulong* b,
                       global const ulong* c) {
        *x = busy(stir(stir(stir(stir(*x, id), *a), *b), *c), work);
    }";

/// The median nanoseconds a kernel, from the first enqueue to the end of `finish`, after one round to
/// warm up. Every round's result is checked.
fn time(runtime: &Runtime, workload: &Workload) -> Result<f64> {
    let mut stream = runtime.stream()?;
    // SAFETY: each launch has one work item, which touches the one element of each buffer.
    let program = unsafe { stream.program("tasks", SOURCE) };
    let buffers = (0..workload.buffers)
        .map(|_| stream.buffer("", [1]))
        .collect::<clflow::Result<Vec<Buffer<u64>>>>()?;
    let mut times = Vec::new();
    for _ in 0..=ROUNDS {
        for (index, &buffer) in buffers.iter().enumerate() {
            stream.set(buffer, &[workload::initial(index)])?;
            stream.upload(buffer, 0)?;
        }
        stream.finish()?;
        let start = Instant::now();
        for task in &workload.tasks {
            let launch = stream.kernel(program, KERNELS[task.reads().len()]).global([1]).local([1]);
            let launch = launch.args((task.work, task.id, buffers[task.write as usize].read_write()));
            task.reads()
                .iter()
                .fold(launch, |launch, &read| launch.args(buffers[read as usize].read()))
                .enqueue()?;
        }
        stream.finish()?;
        times.push(start.elapsed().as_nanos() as f64 / workload.tasks.len() as f64);
        buffers.iter().try_for_each(|&buffer| stream.download(buffer))?;
        let values = buffers.iter().map(|&buffer| Ok(stream.get(buffer)?[0])).collect::<Result<Vec<_>>>()?;
        assert_eq!(workload::checksum(values), workload.sequential_checksum());
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + ROUNDS / 2])
}

/// Runs a program, prints its line, and returns its better time.
fn run(mut command: Command, rounds: usize) -> Option<f64> {
    let output = command.env("PEERS_REPEATS", rounds.to_string()).stderr(Stdio::null()).output().ok()?;
    let line: Value = serde_json::from_slice(&output.stdout).ok()?;
    println!("{line}");
    Some(line["first_ns_per_task"].as_f64()?.min(line["replay_ns_per_task"].as_f64()?))
}

fn peer(folder: &Path, (name, nodes, rounds): (&str, u32, usize), shape: &str) -> Option<f64> {
    let own = folder.join(name);
    let mut command = Command::new(if own.exists() { own.clone() } else { folder.join("run") });
    command.args((!own.exists()).then_some(name)).args([shape, &nodes.to_string()]);
    run(command, rounds)
}

/// Prints the stream's line for one shape.
fn alone(shape: &str) -> Result<()> {
    let first = clflow::opencl::devices()?.into_iter().take(1).collect::<Vec<_>>();
    let runtime = Runtime::builder().devices(clflow::opencl::Context::from_devices(&first)?).build()?;
    eprintln!("{}", first[0]);
    let workload = Workload::new(shape, NODES, 0).expect("a known shape");
    let ours = (time(&runtime, &workload)? * 10.0).round() / 10.0;
    // A stream keeps no graph, so running again is enqueueing again.
    let line = json!({
        "peer": "clflow-stream", "shape": shape, "nodes": NODES, "threads": 1, "work": 0,
        "first_ns_per_task": ours, "replay_ns_per_task": ours,
        "checksum": format!("{:016x}", workload.sequential_checksum()),
    });
    println!("{line}");
    Ok(())
}

fn median(mut times: Vec<f64>) -> Option<f64> {
    times.sort_by(f64::total_cmp);
    times.get(times.len() / 2).copied()
}

fn main() -> Result<()> {
    let (shapes, peers): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with("--"))
        .partition(|word| SHAPES.contains(&&**word));
    for shape in
        SHAPES.into_iter().filter(|shape| shapes.is_empty() || shapes.iter().any(|word| word == shape))
    {
        let Some(folder) = peers.first().map(Path::new) else {
            alone(shape)?;
            continue;
        };
        let (mut ours, mut bare) = (Vec::new(), Vec::new());
        for _ in 0..PASSES {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg(shape);
            ours.push(run(command, ROUNDS).ok_or("the stream failed; run it with no peers to see why")?);
            bare.extend(peer(folder, PEERS[0], shape));
        }
        let ours = median(ours).expect("there was a pass");
        let others = PEERS[1..].iter().map(|&each| peer(folder, each, shape));
        for ((name, ..), theirs) in PEERS.into_iter().zip([median(bare)].into_iter().chain(others)) {
            if let Some(theirs) = theirs {
                eprintln!("{shape:12} {ours:8.0} ns, {:.2} of {name} ({theirs:.0} ns)", ours / theirs);
            }
        }
    }
    Ok(())
}
