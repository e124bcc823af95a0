//! What the device benchmarks share.

use std::time::Instant;

use clflow::opencl::Context;

/// The machine's fastest device, alone.
pub fn fastest_device() -> Context {
    let all = Context::all().unwrap();
    let device = all.devices()[all.fastest_device()].clone();
    println!("on {device}");
    Context::from_devices(&[device]).unwrap()
}

/// The median of `rounds` calls of `action`, in microseconds, after as many to warm up.
pub fn median_us(rounds: usize, mut action: impl FnMut()) -> f64 {
    let mut time = |_| {
        let start = Instant::now();
        action();
        start.elapsed().as_secs_f64() * 1e6
    };
    let mut samples: Vec<_> = (0..2 * rounds).map(&mut time).skip(rounds).collect();
    samples.sort_by(f64::total_cmp);
    samples[rounds / 2]
}
