//! What scheduling costs a task, through the public API with default settings.
//!
//! ```text
//! cargo bench --bench overhead -- host|opencl SHAPE NODES [THREADS] [WORK]
//! cargo bench --bench overhead -- pairs [PAIRS]
//! ```
//!
//! *First* is declaring the nodes, compiling and running; *replay* is running again. Each is the
//! median of `PEERS_REPEATS` rounds (5) after one that warms up. Naming the buffers, giving them their
//! contents, reading them back and dropping the graph are not timed. `pairs` times a kernel followed
//! by a host node that waits for it. `benches/compare` prints these figures beside other schedulers'.
//! `make -C benches/peers` builds those into `target/peers`, where `cuda-pairs` is the peer of `pairs`.

mod pairs;
mod workload;

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clflow::{Buffer, Graph, Pipeline, Runtime};
use workload::{SHAPES, Task, Workload, body, checksum, initial};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Declare = fn(&mut Graph, &[Buffer<u64>], &[Task]);

/// One kernel for each number of reads.
const KERNELS: &str = "
ulong mix64(ulong h, ulong x) { h = (h ^ x) * 0x9e3779b97f4a7c15UL; return h ^ (h >> 32); }
ulong spin(ulong h, uint work) { for (uint k = 0; k < work; k++) h = mix64(h, k); return h; }
kernel void task0(uint work, uint id, global ulong* w) { *w = spin(mix64(*w, id), work); }
kernel void task1(uint work, uint id, global ulong* w, global const ulong* a) {
    *w = spin(mix64(mix64(*w, id), *a), work);
}
kernel void task2(uint work, uint id, global ulong* w, global const ulong* a, global const ulong* b) {
    *w = spin(mix64(mix64(mix64(*w, id), *a), *b), work);
}
kernel void task3(uint work, uint id, global ulong* w, global const ulong* a, global const ulong* b,
                  global const ulong* c) {
    *w = spin(mix64(mix64(mix64(mix64(*w, id), *a), *b), *c), work);
}";

fn declare_host(graph: &mut Graph, buffers: &[Buffer<u64>], tasks: &[Task]) {
    fn node<const N: usize>(graph: &mut Graph, buffers: &[Buffer<u64>], task: &Task) {
        let reads: [_; N] = std::array::from_fn(|index| buffers[task.reads()[index] as usize].read());
        let (id, work) = (task.id, task.work);
        graph.host("task", (buffers[task.write as usize].read_write(), reads), move |(value, reads)| {
            value[0] = body(id, work, value[0], reads.map(|read| read[0]));
            Ok(())
        });
    }
    for task in tasks {
        match task.reads().len() {
            0 => node::<0>(graph, buffers, task),
            1 => node::<1>(graph, buffers, task),
            2 => node::<2>(graph, buffers, task),
            _ => node::<3>(graph, buffers, task),
        }
    }
}

fn declare_kernels(graph: &mut Graph, buffers: &[Buffer<u64>], tasks: &[Task]) {
    // SAFETY: each kernel touches the one element of each buffer, as its node declares.
    let program = unsafe { graph.program("tasks", KERNELS) };
    for task in tasks {
        let kernel = graph.kernel(program, ["task0", "task1", "task2", "task3"][task.reads().len()]);
        let kernel = kernel.global([1]).args((task.work, task.id, buffers[task.write as usize].read_write()));
        task.reads().iter().fold(kernel, |kernel, &read| kernel.args(buffers[read as usize].read()));
    }
}

/// The median of the rounds after the first, in nanoseconds for each of `count` things.
fn median(count: u32, mut round: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let repeats = std::env::var("PEERS_REPEATS").map_or(Ok(5), |text| number(&text, 1))? as usize;
    let mut times = (0..=repeats).map(|_| round()).collect::<Result<Vec<_>>>()?.split_off(1);
    times.sort_unstable();
    Ok((times[(repeats - 1) / 2] + times[repeats / 2]).as_secs_f64() / 2.0 * 1e9 / f64::from(count))
}

/// Times one run from the initial contents, and checks its result.
fn run(pipeline: &mut Pipeline, buffers: &[Buffer<u64>], expected: u64) -> Result<Duration> {
    for (index, &buffer) in buffers.iter().enumerate() {
        pipeline.set(buffer, &[initial(index)])?;
    }
    let start = Instant::now();
    pipeline.run()?;
    let time = start.elapsed();
    let values: Result<Vec<_>> = buffers.iter().map(|&buffer| Ok(pipeline.get(buffer)?[0])).collect();
    if checksum(values?) == expected { Ok(time) } else { Err("the checksum differs from sequential".into()) }
}

fn measure(peer: &str, declare: Declare, shape: &str, sizes: &[&str]) -> Result<()> {
    let size =
        |index: usize, least, default| sizes.get(index).map_or(Ok(default), |text| number(text, least));
    let (nodes, threads, work) = (size(0, 1, 100_000)?, size(1, 1, 2)?, size(2, 0, 0)?);
    let workload = Workload::new(shape, nodes, work)
        .ok_or_else(|| format!("`{shape}` is not a shape; use one of {SHAPES}, perhaps with `-uneven`"))?;
    let expected = workload.sequential_checksum();
    let runtime = Runtime::builder().threads(threads as usize).build()?;

    let mut kept = None;
    let first = median(nodes, || {
        kept = None;
        let mut graph = Graph::new();
        let buffers: Vec<_> = (0..workload.buffers).map(|_| graph.output::<u64>("", [1])).collect();
        let start = Instant::now();
        declare(&mut graph, &buffers, &workload.tasks);
        let mut pipeline = runtime.compile(&graph)?;
        let time = start.elapsed() + run(&mut pipeline, &buffers, expected)?;
        kept = Some((pipeline, buffers));
        Ok(time)
    })?;
    let (mut pipeline, buffers) = kept.expect("a round has run");
    let replay = median(nodes, || run(&mut pipeline, &buffers, expected))?;
    println!(
        "{{\"peer\":\"{peer}\",\"shape\":\"{shape}\",\"nodes\":{nodes},\"threads\":{threads},\"work\":{work},\
         \"first_ns_per_task\":{first:.1},\"replay_ns_per_task\":{replay:.1},\"checksum\":\"{expected:016x}\"}}"
    );
    Ok(())
}

fn number(text: &str, least: u32) -> Result<u32> {
    let number = text.parse().ok().filter(|&number| number >= least);
    Ok(number.ok_or_else(|| format!("`{text}` is not a whole number of at least {least}"))?)
}

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let result = match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => SHAPES.split(' ').try_for_each(|shape| measure("clflow", declare_host, shape, &[])),
        ["host", shape, sizes @ ..] if sizes.len() <= 3 => measure("clflow", declare_host, shape, sizes),
        ["opencl", shape, sizes @ ..] if sizes.len() <= 3 => {
            measure("clflow-opencl", declare_kernels, shape, sizes)
        }
        ["pairs"] => pairs::measure(1000),
        ["pairs", count] => number(count, 1).and_then(pairs::measure),
        _ => Err("arguments: host|opencl SHAPE NODES [THREADS] [WORK], or pairs [PAIRS]".into()),
    };
    result
        .inspect_err(|error| eprintln!("overhead: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
