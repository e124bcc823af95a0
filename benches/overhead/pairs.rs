//! The round trip between a device and the host: a kernel, a host node, the next kernel, and so on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use clflow::{Graph, Runtime};

use super::{Result, median};

pub fn measure(pairs: u32) -> Result<()> {
    let runtime = Runtime::new()?;
    let (ordered, read_back) = (time(&runtime, pairs, false)?, time(&runtime, pairs, true)?);
    println!(
        "{{\"peer\":\"clflow\",\"pairs\":{pairs},\"ns_per_pair\":{ordered:.1},\
         \"ns_per_pair_with_read\":{read_back:.1}}}"
    );
    Ok(())
}

/// With `reads`, the host node checks the kernel's result; without, no data moves.
fn time(runtime: &Runtime, pairs: u32, reads: bool) -> Result<f64> {
    let mut graph = Graph::new();
    // SAFETY: the kernel touches the one element of the buffer that its node writes.
    let program = unsafe { graph.program("count", "kernel void count(global uint* n) { ++*n; }") };
    let counter = graph.output::<u32>("counter", [1]);
    let (seen, mut last) = (Arc::new(AtomicU32::new(0)), None);
    for _ in 0..pairs {
        let kernel = graph.kernel(program, "count").global([1]).args(counter.read_write());
        let kernel = last.into_iter().fold(kernel, |kernel, host| kernel.after(host)).id();
        let seen = Arc::clone(&seen);
        let host = if reads {
            graph.host("check", counter.read(), move |counter| {
                let is_next = counter[0] == seen.fetch_add(1, Relaxed) + 1;
                if is_next { Ok(()) } else { Err("the host saw a stale count".into()) }
            })
        } else {
            graph.host("nothing", (), |()| Ok(())).after(kernel)
        };
        last = Some(host.id());
    }
    let mut pipeline = runtime.compile(&graph)?;
    median(pairs, || {
        let start = Instant::now();
        pipeline.run()?;
        Ok(start.elapsed())
    })
}
