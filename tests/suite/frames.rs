//! Frames in flight give what setting, running and reading one frame at a time would.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use clflow::{Buffer, Error, Graph, Options, Pipeline, Runtime};
use fastrand::Rng;

use crate::random::generate::{Case, generate};
use crate::support::{self, PATIENCE, context, graph, rounds};

/// With enough threads that frames overlap on a CPU too.
fn builder(devices: usize) -> clflow::run::RuntimeBuilder {
    support::builder(devices).threads(4)
}

fn runtime(devices: usize) -> Runtime {
    builder(devices).build().unwrap()
}

/// Enough for transfers to get queues of their own, and so to overlap.
const LEN: usize = 1 << 18;
const BYTES: u64 = 4 * LEN as u64;

/// `y = 3 x`, slowly enough that later frames catch up with it.
fn tripler(runtime: &Runtime) -> (Pipeline, Buffer<u32>, Buffer<u32>) {
    let (mut graph, program) = graph();
    let (x, t, y) = (graph.input("x", [LEN]), graph.buffer::<u32>("t", [LEN]), graph.output("y", [LEN]));
    graph.kernel(program, "slow_copy").global([LEN]).args((x.read(), t.overwrite(), 10));
    graph.kernel(program, "scale").global([LEN]).args((t.read(), y.overwrite(), 3));
    (runtime.compile(&graph).unwrap(), x, y)
}

/// Sends frames full of 1, 2, 3 and so on, and returns the value that each `y` is full of.
fn stream(pipeline: &mut Pipeline, x: Buffer<u32>, y: Buffer<u32>, count: u32) -> clflow::Result<Vec<u32>> {
    let mut seen = Vec::new();
    pipeline.run_frames(
        1..=count,
        |value, frame| frame.set(x, &vec![value; LEN]),
        |frame| {
            let all = frame.get(y)?;
            assert!(all[1..] == all[..all.len() - 1], "frame {} is a mixture", frame.index());
            assert_eq!(frame.index(), seen.len());
            seen.push(all[0]);
            Ok(())
        },
    )?;
    Ok(seen)
}

/// A host graph that sums its input, and fails on 0.
fn summer() -> (Pipeline, Buffer<u32>, Buffer<u32>) {
    let mut graph = Graph::new();
    let (x, sum) = (graph.input::<u32>("x", [1]), graph.output::<u32>("sum", [1]));
    graph.host("add", (x.read(), sum.read_write()), |(x, sum)| {
        assert_ne!(x[0], 0, "a bad frame");
        sum[0] += x[0];
        Ok(())
    });
    (Runtime::new().unwrap().compile(&graph).unwrap(), x, sum)
}

#[test]
fn results_come_in_order_and_the_pipeline_goes_on_from_the_last() {
    let (mut pipeline, x, y) = tripler(&runtime(1));
    for _ in 0..2 {
        assert_eq!(stream(&mut pipeline, x, y, 12).unwrap(), Vec::from_iter((1..=12).map(|n| 3 * n)));
        assert_eq!(pipeline.get(y).unwrap()[LEN - 1], 36);
        assert_eq!(pipeline.run().unwrap().traffic.bytes_to_devices, 0);
    }
    let (planned, used) = (pipeline.plan().bytes_per_device()[0], pipeline.bytes_per_device()[0]);
    assert!(planned < used && used <= planned + 8 * BYTES, "{used} bytes for a plan of {planned}");
}

#[test]
fn state_is_carried_on_the_device() {
    let (mut graph, program) = graph();
    let (x, sum) = (graph.input("x", [LEN]), graph.output("sum", [LEN]));
    let before = graph.buffer::<u32>("before", [LEN]);
    graph.kernel(program, "slow_copy").global([LEN]).args((sum.read(), before.overwrite(), 10));
    graph.kernel(program, "sum2").global([LEN]).args((x.read(), before.read(), sum.overwrite()));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert_eq!(stream(&mut pipeline, x, sum, 8).unwrap(), [1, 3, 6, 10, 15, 21, 28, 36]);

    let stats = pipeline.run_frames(0..5, |_, frame| frame.input(x).map(|x| x.fill(0)), |_| Ok(())).unwrap();
    assert_eq!((stats.traffic.bytes_to_devices, stats.traffic.bytes_to_host), (5 * BYTES, 5 * BYTES));
}

#[test]
fn a_swap_keeps_the_frame_before() {
    let (mut graph, program) = graph();
    let (x, y) = (graph.input("x", [LEN]), graph.output("y", [LEN]));
    let before = graph.buffer::<u32>("before", [LEN]);
    graph.kernel(program, "sum2").global([LEN]).args((x.read(), before.read(), y.overwrite()));
    graph.swap(x, before);
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert_eq!(stream(&mut pipeline, x, y, 8).unwrap(), [1, 3, 5, 7, 9, 11, 13, 15]);
}

#[test]
fn one_buffer_can_be_input_and_output() {
    let (mut graph, program) = graph();
    let x = graph.input("x", [LEN]);
    graph.mark_output(x);
    graph.repeat(3, |graph, _| _ = graph.kernel(program, "add").global([LEN]).args((x.read_write(), 10)));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert_eq!(stream(&mut pipeline, x, x, 8).unwrap(), Vec::from_iter(31..=38));
}

#[test]
fn large_frames_pass_through_tiles_host_nodes_and_several_devices() {
    let (mut graph, program) = graph();
    let (x, t, y) = (graph.input("x", [LEN]), graph.buffer::<u32>("t", [LEN]), graph.output("y", [LEN]));
    graph.tile(y, [2]);
    graph.kernel(program, "scale").global([LEN]).args((x.read(), t.overwrite(), 2)).device(0);
    graph.host("mark", t.read_write(), |t| {
        t.fill(t[0] + 1);
        Ok(())
    });
    graph.kernel(program, "sum2").global([LEN]).args((x.read(), t.read(), y.overwrite())).device(1);
    let mut pipeline = runtime(2).compile(&graph).unwrap();
    assert_eq!(stream(&mut pipeline, x, y, 6).unwrap(), [4, 7, 10, 13, 16, 19]);
}

#[test]
fn frames_keep_to_the_memory_limit() {
    for buffers in [2, 3, 4] {
        let options = Options::new().memory_limit(buffers * BYTES).download_outputs(buffers != 3);
        let runtime = builder(1).options(options).build().unwrap();
        let (mut pipeline, x, y) = tripler(&runtime);
        assert_eq!(stream(&mut pipeline, x, y, 6).unwrap(), [3, 6, 9, 12, 15, 18]);
        assert!(pipeline.bytes_per_device()[0] <= buffers * BYTES);
    }
}

#[test]
fn random_graphs_give_what_one_frame_at_a_time_gives() {
    let contexts = [context(1), context(2)];
    for seed in 0..rounds(16) {
        let (mut rng, devices) = (Rng::with_seed(!seed), 1 + seed as usize % 2);
        let runtime = Runtime::builder().devices(contexts[devices - 1].clone());
        let runtime = runtime.options(crate::random::options(&mut rng)).build().unwrap();
        let Case { graph, mut model, body, param, inputs, outputs, .. } = generate(seed, devices);
        let mut pipeline = runtime.compile(&graph).unwrap();
        let (feed, results) = pipeline.frames(6).unwrap();
        let mut expected = Vec::new();
        for index in 0..6 {
            let mut frame = feed.frame();
            for input in &inputs {
                if index == 0 || rng.bool() {
                    model.buffers[input.buffer].fill_with(|| rng.u32(..));
                    frame.set(input.handle, &model.buffers[input.buffer]).unwrap();
                }
            }
            model.param = rng.u32(..1000);
            frame.set_param(param, model.param).unwrap();
            feed.send(frame).unwrap();
            body.run(&mut model);
            expected.push(model.buffers.clone());
        }
        drop(feed);
        let frames: Vec<_> = results.collect::<Result<_, _>>().unwrap();
        assert_eq!(frames.len(), 6);
        for (frame, expected) in frames.iter().zip(&expected) {
            for output in &outputs {
                assert_eq!(
                    frame.get(output.handle).unwrap(),
                    expected[output.buffer],
                    "seed {seed}, {frame:?}"
                );
            }
        }
        for output in &outputs {
            assert_eq!(pipeline.get(output.handle).unwrap(), model.buffers[output.buffer], "seed {seed}");
        }
    }
}

#[test]
fn a_slow_consumer_holds_the_producer_back() {
    let ((mut pipeline, x, _), sent) = (summer(), AtomicUsize::new(0));
    let (feed, mut results) = pipeline.frames(2).unwrap();
    thread::scope(|scope| {
        let producer = scope.spawn(|| -> clflow::Result<()> {
            loop {
                let mut frame = feed.frame();
                frame.set(x, &[1])?;
                feed.send(frame)?;
                sent.fetch_add(1, SeqCst);
            }
        });
        for taken in 0..4 {
            thread::sleep(Duration::from_millis(20));
            assert!(sent.load(SeqCst) <= taken + 2);
            results.next().unwrap().unwrap();
        }
        drop(results);
        assert!(matches!(producer.join().unwrap(), Err(Error::Cancelled)));
    });
}

#[test]
fn a_slow_producer_does_not_delay_results() {
    let ((mut pipeline, x, y), (ask, asked)) = (tripler(&runtime(1)), mpsc::channel());
    ask.send(1).unwrap();
    // Each frame is produced only once the one before has been read.
    let items = (0..5).map(move |_| asked.recv_timeout(PATIENCE).expect("the result was held back"));
    let mut last = 0;
    let read = |frame: clflow::run::Finished<'_>| {
        last = frame.get(y)?[0];
        _ = ask.send(last);
        Ok(())
    };
    pipeline.run_frames(items, |value, frame| frame.input(x).map(|x| x.fill(value)), read).unwrap();
    assert_eq!(last, 243);
}

#[test]
fn a_failed_frame_ends_the_stream_after_the_good_ones() {
    let ((mut pipeline, x, sum), mut sums, ends) = (summer(), Vec::new(), Arc::new(AtomicUsize::new(0)));
    let count = ends.clone();
    pipeline.on_complete(move |_| _ = count.fetch_add(1, SeqCst));
    let items = [1, 2, 0].into_iter().chain(5..);
    let outcome = pipeline.run_frames(
        items,
        |value, frame| frame.set(x, &[value]),
        |frame| frame.get(sum).map(|sum| sums.push(sum[0])),
    );
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("`add`") && message.contains("a bad frame"), "{message}");
    assert_eq!((sums, ends.load(SeqCst)), (vec![1, 3], 1));

    pipeline.set(x, &[4]).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(sum).unwrap(), [7]);
}

#[test]
fn errors_and_panics_at_either_end_leave_the_pipeline_usable() {
    let (mut pipeline, x, y) = tripler(&runtime(1));
    for (in_producer, panics) in [(true, true), (true, false), (false, true), (false, false)] {
        let trip = |here: bool| match (here, panics) {
            (false, _) => Ok(()),
            (true, true) => panic!("tripped"),
            (true, false) => Err(Error::Exhausted("patience".into())),
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            pipeline.run_frames(
                0..,
                |index, frame| frame.set(x, &vec![index; LEN]).and(trip(in_producer && index == 5)),
                |frame| trip(!in_producer && frame.index() == 2),
            )
        }));
        assert_eq!(outcome.is_err(), panics);
        assert!(panics || matches!(outcome, Ok(Err(Error::Exhausted(_)))));
        assert_eq!(stream(&mut pipeline, x, y, 3).unwrap(), [3, 6, 9]);
    }
}

#[test]
fn a_stream_can_be_cancelled_or_dropped_with_frames_in_flight() {
    let context = context(1);
    let runtime = Runtime::builder().devices(context.clone()).build().unwrap();
    let (mut pipeline, x, _) = tripler(&runtime);
    let canceller = pipeline.canceller();
    let outcome = pipeline.run_frames(
        0..,
        |n, frame| frame.set(x, &vec![n; LEN]),
        |_| {
            canceller.cancel();
            Ok(())
        },
    );
    assert!(matches!(outcome, Err(Error::Cancelled)));

    let (feed, results) = pipeline.frames(3).unwrap();
    (0..3).for_each(|_| feed.send(feed.frame()).unwrap());
    drop((results, feed));
    drop(pipeline);
    assert!(context.memory_objects().is_empty());
}

#[test]
fn bad_frames_are_refused() {
    let ((mut pipeline, x, _), (mut other, ..)) = (summer(), summer());
    assert!(pipeline.frames(0).unwrap_err().to_string().contains("depth"));
    let (feed, mut results) = pipeline.frames(1).unwrap();
    assert!(feed.frame().set(x, &[1, 2]).unwrap_err().to_string().contains("`x`"));
    let (other, _results) = other.frames(1).unwrap();
    assert!(feed.send(other.frame()).unwrap_err().to_string().contains("another pipeline"));

    feed.send(feed.frame()).unwrap();
    assert!(matches!(results.next(), Some(Err(Error::InputNotSet(name))) if name == "x"));
    assert!(results.next().is_none());
    assert!(matches!(feed.send(feed.frame()), Err(Error::Cancelled)));
}

#[test]
fn one_compiled_graph_serves_several_threads() {
    let (pipeline, x, y) = tripler(&runtime(1));
    thread::scope(|scope| {
        for value in 1..=4 {
            let pipeline = &pipeline;
            scope.spawn(move || {
                let mut own = pipeline.instance().unwrap();
                assert_eq!(stream(&mut own, x, y, 3).unwrap(), [3, 6, 9]);
                own.set(x, &vec![100 * value; LEN]).unwrap();
                own.run().unwrap();
                assert!(own.get(y).unwrap() == vec![300 * value; LEN]);
            });
        }
    });
}

#[test]
fn cancelling_wakes_a_consumer_that_has_no_frame_to_wait_for() {
    let (mut pipeline, ..) = summer();
    let canceller = pipeline.canceller();
    let (feed, mut results) = pipeline.frames(2).unwrap();
    let (tell, told) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || tell.send(results.next().map(|frame| frame.map(drop))));
        canceller.cancel();
        let heard = told.recv_timeout(PATIENCE);
        drop(feed);
        assert!(matches!(heard, Ok(Some(Err(Error::Cancelled)))), "{heard:?}");
    });
}

#[test]
fn cancelling_wakes_a_producer_that_waits_for_room() {
    let (mut pipeline, x, _) = summer();
    let canceller = pipeline.canceller();
    let (feed, results) = pipeline.frames(1).unwrap();
    let send = move || {
        let mut frame = feed.frame();
        frame.set(x, &[1])?;
        feed.send(frame)
    };
    send().unwrap();
    let (tell, told) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || tell.send(send()));
        canceller.cancel();
        let heard = told.recv_timeout(PATIENCE);
        drop(results);
        assert!(matches!(heard, Ok(Err(Error::Cancelled))), "{heard:?}");
    });
}
