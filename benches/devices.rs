//! Placement on real devices, from an empty cache of costs.
//!
//! `cargo bench --bench devices -- [slower|mixed|predict|scale|branches]...` runs these parts, or else all:
//! graphs on the fastest device and on all of them, a graph of wide and serial kernels on each device
//! and on all, the examples' predicted and measured times, planning for 512 GPUs, and many branches.

use std::time::Instant;

use clflow::file::Loader;
use clflow::opencl::{self, Context, Device};
use clflow::{DeviceKind, Graph, Machine, Options, Pipeline, Plan, Runtime};
use tempfile::TempDir;

const SOURCE: &str = "
    kernel void churn(global uint* x, uint rounds) {
        uint h = x[get_global_id(0)] + get_global_id(0);
        for (uint i = 0; i < rounds; i++) { h = (h ^ i) * 0x9e3779b9; h ^= h >> 15; }
        x[get_global_id(0)] = h;
    }
    kernel void walk(global uint* x, global uint* table, uint rounds) {
        uint h = x[0];
        for (uint i = 0; i < rounds; i++) { h = table[h % 4096] + h * 33 + i; table[i % 4096] = h; }
        x[0] = h;
    }";

/// `count` independent chains of `length` kernels.
fn chains(count: usize, length: usize, items: usize, rounds: u32) -> Graph {
    let mut graph = Graph::new();
    // SAFETY: each work item has an element.
    let program = unsafe { graph.program("main", SOURCE) };
    for _ in 0..count {
        let x = graph.buffer::<u32>("", [items]);
        for _ in 0..length {
            graph.kernel(program, "churn").global([items]).args((x.read_write(), rounds));
        }
    }
    graph
}

/// Wide and serial kernels in turn, each needing one word of the one before.
fn mixed_graph(items: usize) -> Graph {
    let mut graph = Graph::new();
    // SAFETY: each work item has an element, and the table has 4096.
    let program = unsafe { graph.program("main", SOURCE) };
    let (x, table) = (graph.buffer::<u32>("x", [items]), graph.buffer::<u32>("table", [4096]));
    for _ in 0..2 {
        graph.kernel(program, "churn").global([items]).args((x.read_write(), 2000u32));
        let args = (x.read_write().range(..1), table.read_write(), 200_000u32);
        graph.kernel(program, "walk").global([1]).args(args);
    }
    graph
}

fn runtime(devices: &[Device], cache: &TempDir) -> clflow::run::RuntimeBuilder {
    let context = Context::from_devices(devices).unwrap();
    context.set_cache_dir(Some(cache.path().to_owned()));
    Runtime::builder().devices(context)
}

/// The median milliseconds of the later half of the runs that fit in `seconds`.
fn settled_ms(pipeline: &mut Pipeline, seconds: f64) -> f64 {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 2 || start.elapsed().as_secs_f64() < seconds {
        times.push(pipeline.run().unwrap().seconds * 1e3);
    }
    let mut later = times.split_off(times.len() / 2);
    later.sort_by(f64::total_cmp);
    later[later.len() / 2]
}

fn report(label: &str, graph: &Graph, devices: &[Device], cache: &TempDir, seconds: f64) -> f64 {
    let (runtime, start) = (runtime(devices, cache).build().unwrap(), Instant::now());
    let mut pipeline = runtime.compile(graph).unwrap();
    let compile = start.elapsed().as_secs_f64() * 1e3;
    let first = pipeline.run().unwrap().seconds * 1e3;
    let settled = settled_ms(&mut pipeline, seconds);
    let launches = pipeline.plan().traffic().launches_per_device;
    println!(
        "  {label:<14} compile {compile:8.1} ms, first {first:9.3}, settled {settled:9.3}, launches {launches:?}"
    );
    settled
}

fn slower(all: &[Device], fastest: &[Device], wide: usize) {
    for (name, graph) in [
        ("one wide chain", chains(1, 8, wide, 100)),
        ("8 wide chains", chains(8, 4, wide / 4, 100)),
        ("64 narrow kernels", chains(64, 1, 256, 2000)),
        ("400 tiny kernels", chains(100, 4, 1, 1)),
    ] {
        println!("{name}");
        let [alone, together] = [("fastest alone", fastest), ("all devices", all)]
            .map(|(label, devices)| report(label, &graph, devices, &TempDir::new().unwrap(), 0.8));
        println!("  all / fastest: {:.2}", together / alone);
    }
}

fn mixed(all: &[Device], wide: usize) {
    println!("wide and serial kernels");
    let graph = mixed_graph(wide);
    for (index, device) in all.iter().enumerate().filter(|(_, device)| device.kind() != DeviceKind::Other) {
        report(
            &format!("device {index}"),
            &graph,
            std::slice::from_ref(device),
            &TempDir::new().unwrap(),
            0.3,
        );
    }
    let cache = TempDir::new().unwrap();
    report("all devices", &graph, all, &cache, 3.0);
    report("all, cached", &graph, all, &cache, 0.3);
}

fn predict(fastest: &[Device], folder: &str) {
    let cache = TempDir::new().unwrap();
    let start = Instant::now();
    let machine = runtime(fastest, &cache).build().unwrap().calibrate().unwrap();
    println!(
        "calibrated in {:.2?}: {:?} {:?}",
        start.elapsed(),
        machine.devices[0].speed,
        machine.devices[0].link
    );
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    for path in paths.iter().filter(|path| path.join("graph.toml").exists()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        // These examples take their sizes from the data that they are given.
        let sizes: &[_] = match name {
            "cholesky" => &[("n", 256)],
            "video" => &[("h", 1080), ("w", 1920)],
            _ => &[],
        };
        let loader = sizes.iter().fold(Loader::new(), |loader, &(name, size)| loader.set(name, size));
        // SAFETY: the examples keep to their declarations.
        let graph = unsafe { loader.open(&path.join("graph.toml")) };
        let Ok(graph) =
            graph.map(|document| document.into_graph()).inspect_err(|error| println!("  {error}"))
        else {
            continue;
        };
        let inputs: Vec<_> = graph.buffers().filter(|buffer| buffer.is_input()).collect();
        let feed = |pipeline: &mut Pipeline| {
            for input in &inputs {
                let bytes = input.shape().iter().product::<usize>() * input.element_type().size();
                pipeline.set_bytes(input.id(), &vec![1; bytes]).unwrap();
            }
        };
        let times = |runtime: &Runtime, runs: usize| {
            let mut pipeline = runtime.compile(&graph).unwrap();
            let run = |_| {
                feed(&mut pipeline);
                pipeline.run().unwrap().seconds * 1e3
            };
            let mut times: Vec<_> = (0..runs).map(run).collect();
            times.sort_by(f64::total_cmp);
            times[runs / 2]
        };
        // A profiled pipeline learns even where that cannot change its plan.
        let profiled = runtime(fastest, &cache).profile(true).build().unwrap();
        times(&profiled, 3);
        let predicted = profiled.plan(&graph).unwrap().simulate().seconds * 1e3;
        let measured = times(&runtime(fastest, &cache).build().unwrap(), 15);
        println!(
            "  {name:<10} predicted {predicted:9.3} ms, measured {measured:9.3}: {:.2}",
            predicted / measured
        );
    }
}

fn scale() {
    let mut machine = Machine::with_gpus(512);
    machine.hosts = 64;
    machine.devices.iter_mut().enumerate().for_each(|(index, device)| device.host = index / 8);
    let mut wavefront = Graph::new();
    // SAFETY: it is only planned.
    let program = unsafe { wavefront.program("main", SOURCE) };
    let mut rows =
        [0, 1].map(|_| (0..2000).map(|_| wavefront.buffer::<u32>("", [1 << 18])).collect::<Vec<_>>());
    for _ in 0..50 {
        for at in 0..2000 {
            let args = (rows[0][at].read(), rows[0][(at + 1) % 2000].read(), rows[1][at].overwrite());
            wavefront.kernel(program, "mix").global([1 << 18]).args(args).cost_us(500.0);
        }
        rows.swap(0, 1);
    }
    for (name, graph) in [("chains", chains(2000, 50, 1 << 20, 1)), ("wavefront", wavefront)] {
        let start = Instant::now();
        let plan = Plan::new(&graph, &machine, &Options::new()).unwrap();
        let (planned, simulation) = (start.elapsed(), plan.simulate());
        println!(
            "100,000 kernels in {name} on 512 GPUs: planned in {planned:.2?}, simulated in {:.2?}; {:.1} ms, bound {:.1}",
            start.elapsed() - planned,
            simulation.seconds * 1e3,
            simulation.lower_bound_seconds * 1e3,
        );
    }
}

/// Each branch has a buffer of its own, so each leaves the data in a new state.
fn branches(fastest: &[Device]) {
    for count in [1000, 10_000] {
        let mut graph = Graph::new();
        // SAFETY: each work item has an element.
        let program = unsafe { graph.program("main", SOURCE) };
        let flag = graph.data("flag", [1], &[1i32]);
        for _ in 0..count {
            let x = graph.buffer::<u32>("", [64]);
            graph.when(flag, |graph| {
                _ = graph.kernel(program, "churn").global([64]).args((x.read_write(), 1u32))
            });
        }
        let start = Instant::now();
        Plan::new(&graph, &Machine::with_gpus(2), &Options::new()).unwrap();
        println!("{count} branches: planned for two GPUs in {:.2?}", start.elapsed());
        report("on the fastest", &graph, fastest, &TempDir::new().unwrap(), 0.8);
    }
}

fn main() {
    let parts: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    if wants("scale") {
        scale();
    }
    let all = opencl::devices().expect("an OpenCL driver");
    let fastest = [all[Context::all().unwrap().fastest_device()].clone()];
    all.iter().for_each(|device| println!("on {device}"));
    let wide = if fastest[0].kind() == DeviceKind::Gpu { 1 << 21 } else { 1 << 14 };
    if wants("slower") {
        slower(&all, &fastest, wide);
    }
    if wants("mixed") {
        mixed(&all, wide);
    }
    if wants("branches") {
        branches(&fastest);
    }
    if wants("predict") {
        predict(&fastest, "examples");
    }
}
