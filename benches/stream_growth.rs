//! Whether a stream's calls get slower as it holds more.
//!
//! `cargo bench --bench stream_growth` prints the microseconds a call, which should not grow with the count.

use std::time::{Duration, Instant};

use clflow::{Result, Runtime};

const SOURCE: &str = "kernel void bump(global uint* x) { ++*x; }";

fn adopt(runtime: &Runtime, count: u32) -> Result<Duration> {
    let mut stream = runtime.stream()?;
    let memories = (0..count).map(|_| stream.context().allocate(0, 4)).collect::<Result<Vec<_>, _>>()?;
    let start = Instant::now();
    for memory in &memories {
        stream.adopt::<u32>("x", memory)?;
    }
    stream.finish()?;
    Ok(start.elapsed())
}

/// Declares programs, and launches a kernel of each.
fn program(runtime: &Runtime, count: u32) -> Result<Duration> {
    let mut stream = runtime.stream()?;
    let x = stream.buffer::<u32>("x", [1])?;
    let start = Instant::now();
    for _ in 0..count {
        // SAFETY: the kernel touches the one element of its buffer.
        let program = unsafe { stream.program("main", SOURCE) };
        stream.kernel(program, "bump").global([1]).args(x.read_write()).enqueue()?;
    }
    assert_eq!(stream.get(x)?, [count]);
    Ok(start.elapsed())
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    // The first launch builds the program.
    program(&runtime, 1)?;
    println!("{:>8} {:>8} {:>8}", "count", "adopt", "program");
    for count in [1_000, 4_000, 16_000] {
        let each = |total: Duration| total.as_secs_f64() * 1e6 / f64::from(count);
        println!(
            "{count:>8} {:>8.1} {:>8.1}",
            each(adopt(&runtime, count)?),
            each(program(&runtime, count)?)
        );
    }
    Ok(())
}
