//! What profiling adds to each step, and how long the views of 100,000 steps take to make.

#[path = "gpu/timing.rs"]
mod timing;

use std::time::Instant;

use clflow::plan::Profile;
use clflow::{Graph, Options, Runtime, view};

use self::timing::{fastest_device, median_us};

type View = fn(&Profile) -> String;

fn main() {
    let mut kernels = Graph::new();
    // SAFETY: the kernel touches only the first element of its buffer.
    let program = unsafe { kernels.program("main", "kernel void bump(global uint* x) { *x += 1; }") };
    let x = kernels.buffer::<u32>("x", [1]);
    for _ in 0..1000 {
        kernels.kernel(program, "bump").global([1]).args((x.read_write(),));
    }
    compare("a chain of tiny kernels", &kernels);

    let mut hosts = Graph::new();
    let x = hosts.buffer::<u32>("x", [1]);
    for _ in 0..100_000 {
        hosts.host("empty", x.read_write(), |_| Ok(()));
    }
    let profile = compare("a chain of empty host nodes", &hosts);

    let views: [(_, View); 4] = [
        ("trace", view::trace),
        ("report", view::report),
        ("graph as DOT", view::measured_graph_dot),
        ("schedule as DOT", view::measured_schedule_dot),
    ];
    for (name, view) in views {
        let start = Instant::now();
        let bytes = view(&profile).len();
        println!(
            "{name} of 100,000 steps: {:.0} ms, {} KiB",
            start.elapsed().as_secs_f64() * 1e3,
            bytes >> 10
        );
    }
}

/// Prints the time of a step with profiling off and on, and returns the profile of one run.
fn compare(name: &str, graph: &Graph) -> Profile {
    let (device, mut profile) = (fastest_device(), None);
    let [off, on] = [false, true].map(|profiles| {
        let runtime = Runtime::builder().devices(device.clone()).options(Options::new().optimize(false));
        let mut pipeline = runtime.profile(profiles).build().unwrap().compile(graph).unwrap();
        let micros = median_us(15, || {
            pipeline.run().unwrap();
            profile = pipeline.take_profile();
        });
        micros / graph.nodes().count() as f64
    });
    println!("{name}: {off:.3} µs a step, {on:.3} µs profiled (+{:.3} µs)", on - off);
    profile.expect("the last pipeline profiles")
}
