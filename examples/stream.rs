//! Solves a heat equation on a stream, deciding as it goes when to stop.
//!
//! Run with `cargo run --example stream`.

use clflow::Runtime;

const CELLS: usize = 64;
const SOURCE: &str = "
    kernel void relax(global const float* old, global float* next) {
        size_t i = get_global_id(0), last = get_global_size(0) - 1;
        next[i] = i == 0 || i == last ? old[i] : 0.5f * (old[i - 1] + old[i + 1]);
    }";

fn main() -> clflow::Result<()> {
    let mut stream = Runtime::new()?.stream()?;
    // SAFETY: each launch has one work item for each cell of its two buffers.
    let program = unsafe { stream.program("heat", SOURCE) };
    let (mut rod, mut next) = (stream.buffer::<f32>("rod", [CELLS])?, stream.buffer::<f32>("next", [CELLS])?);
    let change = stream.buffer::<f32>("change", [1])?;
    stream.set_range(rod.write().range(..1), &[100.0])?;

    for batch in 1.. {
        for _ in 0..1000 {
            stream.kernel(program, "relax").global([CELLS]).args((rod, next)).enqueue()?;
            (rod, next) = (next, rod);
        }
        stream.host("compare", (rod.read(), next.read(), change.overwrite()), |(rod, next, change)| {
            change[0] = rod.iter().zip(next).map(|(new, old)| (new - old).abs()).fold(0.0, f32::max);
            Ok(())
        })?;
        stream.on_complete_with(batch, |outcome, batch| println!("batch {batch}: {outcome:?}"));
        if stream.get(change)?[0] < 1e-3 {
            break;
        }
    }
    stream.finish()?;
    println!("the middle of the rod is at {:.1} degrees", stream.get(rod)?[CELLS / 2]);
    Ok(())
}
