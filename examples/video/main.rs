//! Finds motion in a stream of video frames: `cargo run --release --example video`.
//!
//! While one frame is on the device, the next goes up and the last comes down. The background is
//! state, which stays on the device from frame to frame.

use clflow::{Buffer, Graph, Result, Runtime};

/// A pixel moves if it is more than this many grey levels from the background.
pub const THRESHOLD: i32 = 40;

/// Returns the graph, its frame and its mask of what moves.
pub fn declare(w: usize, h: usize) -> (Graph, Buffer<u8>, Buffer<u8>) {
    let mut graph = Graph::new();
    // SAFETY: each work item touches its own element of each buffer.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    let (frame, moving) = (graph.input("frame", [h, w]), graph.output("moving", [h, w]));
    let background = graph.buffer::<i32>("background", [h, w]);

    graph.kernel(program, "detect").global([w * h]).args((frame, background, moving, THRESHOLD));
    graph.kernel(program, "learn").global([w * h]).args((frame, background));
    (graph, frame, moving)
}

/// Stands in for a camera: a bright bar crosses a shaded wall.
pub fn film(time: usize, w: usize, pixels: &mut [u8]) {
    for (y, row) in pixels.chunks_mut(w).enumerate() {
        row.fill((y % 100) as u8);
        row[time % 32 * (w / 32)..][..w / 32].fill(250);
    }
}

/// Streams some frames, and checks each.
pub fn run(runtime: &Runtime, w: usize, h: usize, frames: usize) -> Result<()> {
    let (graph, frame, moving) = declare(w, h);
    let (mut pixels, mut background) = (vec![0; w * h], vec![0; w * h]);
    let stats = runtime.compile(&graph)?.run_frames(
        0..frames,
        // The camera writes straight into the memory that is uploaded.
        |time, next| next.input(frame).map(|pixels| film(time, w, pixels)),
        // The same on this thread, one frame at a time.
        |done| {
            film(done.index(), w, &mut pixels);
            for ((&pixel, average), &mark) in pixels.iter().zip(&mut background).zip(done.get(moving)?) {
                let change = 256 * i32::from(pixel) - *average;
                assert_eq!(mark != 0, change.abs() > 256 * THRESHOLD, "in frame {}", done.index());
                *average += change / 8;
            }
            Ok(())
        },
    )?;
    println!("{frames} frames of {w} x {h} checked; {} bytes went up", stats.traffic.bytes_to_devices);
    Ok(())
}

fn main() -> Result<()> {
    run(&Runtime::new()?, 1920, 1080, 60)
}
