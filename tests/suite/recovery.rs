//! After a failure, buffers hold all that the finished nodes wrote, and what is incomplete says so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use clflow::graph::{Completion, HostResult};
use clflow::{Buffer, Error, Graph, Pipeline, ReduceOp, Runtime, Status};
use fastrand::Rng;

use crate::support::{builder, context, graph, rounds, runtime};

/// Fails the first time that it is called.
fn fail_once() -> impl Fn() -> HostResult + Send + Sync {
    let is_first = AtomicBool::new(true);
    move || if is_first.swap(false, SeqCst) { Err("no luck".into()) } else { Ok(()) }
}

fn is_spoiled(pipeline: &Pipeline, buffer: Buffer<u32>) -> bool {
    matches!(pipeline.get(buffer), Err(Error::Spoiled { .. }))
}

#[test]
fn a_reduction_keeps_what_each_finished_host_node_added() {
    const MEMBERS: u32 = 6;
    for threads in 1..=4 {
        for failing in 0..MEMBERS {
            let mut graph = Graph::new();
            let sum = graph.output::<u32>("sum", [1]);
            let added = Arc::new(AtomicU32::new(0));
            for member in 0..MEMBERS {
                let (attempt, added) = (fail_once(), added.clone());
                graph.host("", sum.reduce(ReduceOp::Add), move |sum| {
                    if member == failing {
                        attempt()?;
                    }
                    added.fetch_add(1 << member, SeqCst);
                    sum[0] += 1 << member;
                    Ok(())
                });
            }
            let mut pipeline = builder(1).threads(threads).build().unwrap().compile(&graph).unwrap();
            assert!(pipeline.run().is_err() && is_spoiled(&pipeline, sum));
            pipeline.run().unwrap();
            assert_eq!(pipeline.get(sum).unwrap(), [added.load(SeqCst)], "{failing} of {threads} threads");
        }
    }
}

#[test]
fn a_reduction_keeps_what_each_device_added() {
    let (mut graph, program) = graph();
    let sum = graph.output::<u32>("sum", [1]);
    let attempt = fail_once();
    graph.host("first", sum.reduce(ReduceOp::Add), move |_| attempt());
    for device in 0..2 {
        let part = graph.data("", [8], &[1u32; 8]);
        let args = (part.read(), sum.reduce(ReduceOp::Add));
        graph.kernel(program, "total").global([8]).args(args).device(device);
    }
    let mut pipeline = runtime(2).compile(&graph).unwrap();
    assert!(pipeline.run().is_err());
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(sum).unwrap(), [32]);
}

#[test]
fn tiles_keep_what_a_finished_node_wrote_to_the_whole() {
    for on_device in [false, true] {
        let (mut graph, program) = graph();
        let grid = graph.output::<u32>("grid", [4, 4]);
        graph.tile(grid, [2, 2]);
        if on_device {
            graph.kernel(program, "add").global([16]).args((grid.read_write(), 1));
        } else {
            graph.host("add", grid.read_write(), |grid| {
                grid.iter_mut().for_each(|cell| *cell += 1);
                Ok(())
            });
        }
        let attempt = fail_once();
        graph.host("attempt", grid.read_write(), move |_| attempt());
        let mut pipeline = runtime(1).compile(&graph).unwrap();
        assert!(pipeline.run().is_err());
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(grid).unwrap(), [2; 16]);
    }
}

/// Every node adds to each cell of a grid or of one of its tiles, so the order does not matter.
#[test]
fn a_random_accumulation_holds_exactly_what_its_finished_nodes_added() {
    const SIDE: usize = 4;
    const HALF: usize = SIDE / 2;
    let context = context(2);
    for seed in 0..rounds(100) {
        let mut rng = Rng::with_seed(seed);
        let (mut graph, program) = graph();
        let grid = graph.output::<u32>("grid", [SIDE, SIDE]);
        let tiles = rng.bool().then(|| graph.tile(grid, [2, 2]));
        let expected = Arc::new([const { AtomicU32::new(0) }; SIDE * SIDE]);
        let failing = rng.u32(0..10);
        for node in 0..10 {
            let at = [rng.usize(0..2), rng.usize(0..2)];
            let tile = tiles.as_ref().filter(|_| rng.bool()).map(|tiles| tiles.at(at));
            let is_covered = |cell: &usize| tile.is_none() || [cell / SIDE / HALF, cell % SIDE / HALF] == at;
            let cells: Vec<_> = (0..SIDE * SIDE).filter(is_covered).collect();
            let target = tile.unwrap_or(grid);
            let amount = 1u32 << (2 * node);
            let expected = expected.clone();
            let len = cells.len();
            let tally = move |ended: &Completion<'_>| {
                for &cell in cells.iter().filter(|_| ended.status == Status::Done) {
                    expected[cell].fetch_add(amount, SeqCst);
                }
            };
            let reduces = rng.u8(0..4) > 0;
            if node != failing && rng.bool() {
                let launch = graph.kernel(program, "add").global([len]).device(rng.usize(0..2));
                let launch = match reduces {
                    true => launch.args((target.reduce(ReduceOp::Add), amount)),
                    false => launch.args((target.read_write(), amount)),
                };
                launch.on_complete(tally);
                continue;
            }
            let attempt = fail_once();
            let add = move |cells: &mut [u32]| {
                if node == failing {
                    attempt()?;
                }
                cells.iter_mut().for_each(|cell| *cell += amount);
                Ok(())
            };
            let function = match reduces {
                true => graph.host("", target.reduce(ReduceOp::Add), add),
                false => graph.host("", target.read_write(), add),
            };
            function.on_complete(tally);
        }
        let runtime = Runtime::builder().devices(context.clone()).learn(false).threads(rng.usize(1..4));
        let mut pipeline = runtime.build().unwrap().compile(&graph).unwrap();
        assert!(pipeline.run().is_err());
        pipeline.run().unwrap();
        assert_eq!(
            pipeline.get(grid).unwrap(),
            expected.each_ref().map(|cell| cell.load(SeqCst)),
            "seed {seed}"
        );
    }
}

/// A failed run has spoiled `out`, whose halves are written only if their flags are set.
struct Halves {
    pipeline: Pipeline,
    flags: [Buffer<u32>; 2],
    out: Buffer<u32>,
}

impl Halves {
    fn spoiled() -> Self {
        let mut graph = Graph::new();
        let flags = ["front", "back"].map(|name| graph.data::<u32>(name, [1], &[1]));
        let out = graph.output::<u32>("out", [2]);
        let attempt = fail_once();
        graph.host("attempt", (), move |()| attempt());
        for (half, flag) in flags.into_iter().enumerate() {
            graph.when(flag, |graph| {
                _ = graph.host("", out.overwrite().range(half..=half), |half| {
                    half.fill(7);
                    Ok(())
                })
            });
        }
        let mut pipeline = runtime(1).compile(&graph).unwrap();
        assert!(pipeline.run().is_err());
        Self { pipeline, flags, out }
    }

    fn run_with(&mut self, values: [u32; 2]) {
        for (flag, value) in self.flags.into_iter().zip(values) {
            self.pipeline.set(flag, &[value]).unwrap();
        }
        self.pipeline.run().unwrap();
    }
}

#[test]
fn an_output_stays_spoiled_until_all_of_it_is_written_again() {
    let mut halves = Halves::spoiled();
    for flags in [[0, 0], [1, 0], [1, 0]] {
        halves.run_with(flags);
        assert!(is_spoiled(&halves.pipeline, halves.out), "after {flags:?}");
    }
    halves.run_with([0, 1]);
    assert_eq!(halves.pipeline.get(halves.out).unwrap(), [7, 7]);
}

#[test]
fn a_spoiled_output_does_not_reach_a_frame_or_a_stream() {
    let mut halves = Halves::spoiled();
    halves.run_with([0, 0]);
    let Halves { mut pipeline, out, .. } = halves;
    let read = pipeline.run_frames(0..1, |_, _| Ok(()), |frame| frame.get(out).map(drop));
    assert!(matches!(read, Err(Error::Spoiled { .. })), "{read:?}");

    let mut stream = runtime(1).stream().unwrap();
    let copy = stream.buffer::<u32>("copy", [2]).unwrap();
    let run = stream.pipeline("halves", &mut pipeline).output(out, copy).enqueue().unwrap();
    assert!(run.wait().is_err());
    assert!(matches!(stream.get(copy), Err(Error::Spoiled { .. })));
}

#[test]
fn a_loop_of_no_rounds_leaves_its_output_spoiled() {
    let (mut graph, program) = graph();
    let (out, rounds) = (graph.output::<u32>("out", [4]), graph.param("rounds", 3u32));
    let attempt = fail_once();
    graph.host("attempt", (), move |()| attempt());
    graph.repeat(rounds, |graph, _| _ = graph.kernel(program, "iota").global([4]).args((out.overwrite(), 1)));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert!(pipeline.run().is_err());

    pipeline.set_param(rounds, 0).unwrap();
    pipeline.run().unwrap();
    assert!(is_spoiled(&pipeline, out));
    pipeline.set_param(rounds, 3).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(out).unwrap(), [1, 2, 3, 4]);
}
