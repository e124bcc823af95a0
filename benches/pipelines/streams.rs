//! Streams of frames.

use clflow::Graph;
use clflow::opencl::NdRange;

use crate::Bench;
use crate::examples::video;
use crate::hand::Arg::{Buffer, Int};
use crate::hand::Hand;

const FRAMES: usize = 32;

/// Only the first element of each frame is written, so that moving it is all that is timed.
pub fn frames(bench: &Bench) {
    const SOURCE: &str = "kernel void twice(global const uint* x, global uint* y) {
        y[get_global_id(0)] = 2 * x[get_global_id(0)];
    }";
    let (mut graph, len) = (Graph::new(), if bench.is_gpu { 8 << 20 } else { 1 << 20 });
    // SAFETY: each work item has an element.
    let program = unsafe { graph.program("main", SOURCE) };
    let (x, y) = (graph.input::<u32>("x", [len]), graph.output::<u32>("y", [len]));
    graph.kernel(program, "twice").global([len]).args((x.read(), y.overwrite()));

    let hand = Hand::new(&bench.context, SOURCE);
    let ([from, to], [mut up, mut down]) = (hand.buffers(4 * len), [0; 2].map(|_| hand.staging(4 * len)));
    bench.compare(
        &format!("{FRAMES} frames of {} MiB", len >> 18),
        &graph,
        |pipeline| {
            let streamed = pipeline.run_frames(
                0..FRAMES as u32,
                |index, frame| frame.input(x).map(|x| x[0] = index),
                |frame| frame.get(y).map(|y| assert_eq!(y[0] as usize, 2 * frame.index())),
            );
            streamed.unwrap();
        },
        || {
            for index in 0..FRAMES as u32 {
                up.view()[0] = index;
                hand.up(&up, &from);
                hand.launch("twice", NdRange::new([len]), &[Buffer(&from), Buffer(&to)]);
                assert_eq!(hand.down::<u32>(&to, &mut down)[0], 2 * index);
            }
        },
    );
}

pub fn video(bench: &Bench) {
    let (w, h) = (1920, 1080);
    let (graph, frame, moving) = video::declare(w, h);
    let hand = Hand::new(&bench.context, include_str!("../../examples/video/kernels.cl"));
    let ([pixels, marks], [background]) = (hand.buffers(w * h), hand.buffers(4 * w * h));
    let [mut up, mut down] = [0; 2].map(|_| hand.staging(w * h));
    hand.fill(&background, 0);
    // The bar is on the first pixel in just one frame.
    bench.compare(
        &format!("video, {FRAMES} frames of {w} x {h}"),
        &graph,
        |pipeline| {
            let streamed = pipeline.run_frames(
                0..FRAMES,
                |time, next| next.input(frame).map(|pixels| video::film(time, w, pixels)),
                |done| done.get(moving).map(|marks| assert_eq!(marks[0] != 0, done.index() == 0)),
            );
            streamed.unwrap();
        },
        || {
            for time in 0..FRAMES {
                video::film(time, w, up.view());
                hand.up(&up, &pixels);
                let args = [Buffer(&pixels), Buffer(&background), Buffer(&marks), Int(video::THRESHOLD)];
                hand.launch("detect", NdRange::new([w * h]), &args);
                hand.launch("learn", NdRange::new([w * h]), &args[..2]);
                assert_eq!(hand.down::<u8>(&marks, &mut down)[0] != 0, time == 0);
            }
        },
    );
}
