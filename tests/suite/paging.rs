//! Data larger than a device's memory moves in and out as it is needed.

use clflow::{Options, Runtime};

use crate::support::{builder, graph};

const LEN: usize = 1024;
const BYTES: u64 = 4 * LEN as u64;

fn limited(bytes: u64) -> Runtime {
    builder(1).options(Options::new().memory_limit(bytes).optimize(false)).build().unwrap()
}

#[test]
fn only_what_changed_is_written_back() {
    let (mut graph, program) = graph();
    let sum = graph.output::<u32>("sum", [LEN]);
    let parts: Vec<_> = (0..12).map(|n| graph.data::<u32>(&format!("part{n}"), [LEN], &[n; LEN])).collect();
    graph.kernel(program, "add").global([LEN]).args((parts[0].read_write(), 1));
    for part in parts.iter().chain(&parts) {
        graph.kernel(program, "total").global([LEN]).args((part.read(), sum.read_write()));
    }
    let mut pipeline = limited(3 * BYTES).compile(&graph).unwrap();
    let traffic = pipeline.run().unwrap().traffic;
    assert_eq!(pipeline.get(sum).unwrap()[0], 2 * 67 * LEN as u32);
    // The output and the one part that changed.
    assert_eq!(traffic.bytes_to_host, 2 * BYTES);
    assert!(traffic.bytes_to_devices > 12 * BYTES);
}

#[test]
fn what_is_needed_latest_is_evicted() {
    let (mut graph, program) = graph();
    let sum = graph.output::<u32>("sum", [LEN]);
    let parts: Vec<_> = (0..20).map(|n| graph.data::<u32>(&format!("part{n}"), [LEN], &[n; LEN])).collect();
    for part in parts.iter().cycle().take(5 * 20) {
        graph.kernel(program, "total").global([LEN]).args((part.read(), sum.read_write()));
    }
    let mut pipeline = limited(17 * BYTES).compile(&graph).unwrap();
    let uploads = pipeline.run().unwrap().traffic.bytes_to_devices / BYTES;
    assert_eq!(pipeline.get(sum).unwrap()[0], 5 * 190 * LEN as u32);
    // Evicting what was used longest ago would upload all 100.
    assert!(uploads <= 50, "{uploads} uploads");
}

#[test]
fn memory_is_reused_only_after_its_slow_reader() {
    let (mut graph, program) = graph();
    let outputs: Vec<_> = (0..4).map(|n| graph.output::<u32>(&format!("out{n}"), [LEN])).collect();
    for (n, out) in outputs.iter().enumerate() {
        let temporary = graph.buffer::<u32>(&format!("t{n}"), [LEN]);
        graph.kernel(program, "iota").global([LEN]).args((temporary.overwrite(), 10_000 * n));
        graph.kernel(program, "slow_copy").global([LEN]).args((temporary.read(), out.overwrite(), 5000));
    }
    for buffers in [2, 3, 5] {
        let mut pipeline = limited(buffers * BYTES).compile(&graph).unwrap();
        for _ in 0..2 {
            pipeline.run().unwrap();
            for (first, &out) in (0..).step_by(10_000).zip(&outputs) {
                assert_eq!(pipeline.get(out).unwrap(), Vec::from_iter(first..first + LEN as u32));
            }
        }
    }
}

#[test]
fn a_node_that_can_never_fit_is_refused_with_the_sizes() {
    let (mut graph, program) = graph();
    let (x, y) = (graph.buffer::<u32>("x", [LEN]), graph.output::<u32>("y", [LEN]));
    graph.kernel(program, "scale").global([LEN]).args((x.read(), y.overwrite(), 2)).name("big");
    let message = limited(5000).plan(&graph).unwrap_err().to_string();
    assert!(["`big`", "8192", "5000"].iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn snapshots_go_to_a_history_that_is_larger_than_the_device() {
    let (mut graph, program) = graph();
    let (state, history) = (graph.buffer::<u32>("state", [LEN]), graph.output::<u32>("history", [8, LEN]));
    for shot in 0..8 {
        graph.kernel(program, "iota").global([LEN]).args((state.overwrite(), shot * LEN));
        graph.copy_range(state.read(), history, shot * LEN);
    }
    let mut pipeline = limited(3 * BYTES).compile(&graph).unwrap();
    let traffic = pipeline.run().unwrap().traffic;
    assert_eq!(pipeline.get(history).unwrap(), Vec::from_iter(0..8 * LEN as u32));
    assert_eq!((traffic.bytes_to_host, traffic.bytes_to_devices), (8 * BYTES, 0));
}
