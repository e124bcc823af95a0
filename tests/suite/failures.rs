//! Failures, cancellation and drops: dependants are skipped, each callback fires once, and the next
//! run works.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use clflow::{Error, Graph, Options, Runtime};
use crossbeam::channel::unbounded;

use crate::random::generate::{Case, generate};
use crate::support::{Log, PATIENCE, builder, context, graph, rounds, runtime};

#[test]
fn a_failing_host_node_skips_its_dependants_and_nothing_else() {
    for panics in [false, true] {
        let ((mut graph, program), log, broken) = (graph(), Log::default(), Arc::new(AtomicBool::new(true)));
        let [x, other] = ["x", "other"].map(|name| graph.output::<u32>(name, [4]));
        graph
            .kernel(program, "iota")
            .name("first")
            .global([4])
            .args((x.overwrite(), 0))
            .on_complete(log.callback());
        let is_broken = broken.clone();
        let middle = graph.host("middle", x.read_write(), move |x| match is_broken.load(SeqCst) {
            true if panics => panic!("no luck"),
            true => Err("no luck".into()),
            false => {
                let _: () = x.reverse();
                Ok(())
            }
        });
        middle.on_complete(log.callback());
        graph.kernel(program, "add").name("last").global([4]).args((x, 10)).on_complete(log.callback());
        graph
            .kernel(program, "iota")
            .name("apart")
            .global([4])
            .args((other.overwrite(), 5))
            .on_complete(log.callback());
        let mut pipeline = builder(1).threads(1).build().unwrap().compile(&graph).unwrap();

        let error = pipeline.start().unwrap().wait().unwrap_err().to_string();
        assert!(error.starts_with("node `middle` failed") && error.ends_with("no luck"), "{error}");
        assert_eq!(log.take(), ["apart: done", "first: done", "last: skipped", "middle: failed"]);
        assert_eq!(pipeline.get(x).unwrap_err().to_string(), format!("`x` is incomplete, because {error}"));
        assert_eq!(pipeline.get(other).unwrap(), [5, 6, 7, 8]);

        broken.store(false, SeqCst);
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(x).unwrap(), [13, 12, 11, 10]);
    }
}

#[test]
fn a_panicking_callback_fails_the_run_and_the_others_still_fire() {
    let (mut graph, log) = (Graph::new(), Log::default());
    graph
        .host("first", (), |()| Ok(()))
        .on_complete(|_| panic!("in the callback"))
        .on_complete(log.callback());
    graph.host("second", (), |()| Ok(())).on_complete(log.callback());
    let error = Runtime::new().unwrap().compile(&graph).unwrap().run().unwrap_err().to_string();
    assert_eq!(error, "the callback of node `first` failed: it panicked: in the callback");
    assert_eq!(log.take(), ["first: done", "second: done"]);
}

#[test]
fn a_failure_in_a_loop_fails_the_loop_and_skips_what_follows() {
    let (mut graph, log) = (Graph::new(), Log::default());
    let x = graph.output::<u32>("x", [1]);
    let looped =
        graph.repeat(5, |graph, round| {
            let step = graph.host("step", (x.overwrite(), round), |(_, round)| {
                if round < 1 { Ok(()) } else { Err("late".into()) }
            });
            step.on_complete(log.callback());
        });
    looped.on_complete(log.callback());
    graph.host("after", x.read(), |_| Ok(())).on_complete(log.callback());
    let mut pipeline = Runtime::new().unwrap().compile(&graph).unwrap();
    assert!(pipeline.run().is_err() && pipeline.get(x).is_err());
    assert_eq!(log.take(), ["after: skipped", "repeat: failed", "step: done", "step: failed"]);
}

#[test]
fn cancelling_lets_the_running_node_end_and_starts_no_more() {
    let ((mut graph, program), log) = (graph(), Log::default());
    let (x, (started, has_started), (open, gate)) =
        (graph.output::<u32>("x", [4]), unbounded(), unbounded::<()>());
    let held = graph.host("held", x.overwrite(), move |x| {
        started.send(())?;
        x.fill(1);
        Ok(gate.recv_timeout(PATIENCE)?)
    });
    held.on_complete(log.callback());
    graph.kernel(program, "add").global([4]).args((x, 1)).on_complete(log.callback());
    let mut pipeline = runtime(1).compile(&graph).unwrap();

    let (running, queued) = (pipeline.start().unwrap(), pipeline.start().unwrap());
    has_started.recv_timeout(PATIENCE).unwrap();
    pipeline.canceller().cancel();
    open.send(()).unwrap();
    assert!(matches!((running.wait(), queued.wait()), (Err(Error::Cancelled), Err(Error::Cancelled))));
    assert_eq!(log.take(), ["add: cancelled", "add: cancelled", "held: cancelled", "held: done"]);
    assert!(matches!(pipeline.get(x), Err(Error::Spoiled { .. })));

    open.send(()).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(x).unwrap(), [2; 4]);
}

#[test]
fn an_endless_loop_stops_at_a_deadline_and_when_its_pipeline_is_dropped() {
    let (mut graph, program) = graph();
    let x = graph.output::<u32>("x", [1024]);
    graph.repeat(u64::MAX, |graph, _| _ = graph.kernel(program, "add").global([1024]).args((x, 1)));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    let late = pipeline.start().unwrap().finish_within(Duration::from_millis(50));
    assert!(matches!(late, Err(Error::DeadlinePassed)));

    let run = pipeline.start().unwrap();
    assert!(!run.wait_for(Duration::from_millis(20)));
    drop(pipeline);
    assert!(run.is_finished() && matches!(run.wait(), Err(Error::Cancelled)));
}

/// Makes each OpenCL call of a compile and a run fail in turn, for random graphs.
#[test]
fn a_fault_at_any_call_gives_an_error_or_the_right_result_and_the_next_run_works() {
    let context = context(2);
    for seed in 0..rounds(3) {
        let options = if seed % 3 == 2 { Options::new().memory_limit(3 << 10) } else { Options::new() };
        let runtime =
            Runtime::builder().devices(context.clone()).options(options).learn(false).build().unwrap();
        drop(runtime.compile(&generate(seed, 2).graph).unwrap());
        let baseline = context.live_objects();
        for call in 1.. {
            let Case { graph, mut model, body, inputs, outputs, wholes, log, .. } = generate(seed, 2);
            let start = model.buffers.clone();
            body.run(&mut model);
            let before = context.calls();
            context.fail_call(call);
            let Ok(mut pipeline) = runtime.compile(&graph) else { continue };
            inputs.iter().for_each(|input| pipeline.set(input.handle, &start[input.buffer]).unwrap());
            let result = pipeline.run();
            let reached = context.calls() - before >= call;
            context.fail_call(0);

            let fired = log.take();
            for name in &body.watched {
                assert!(
                    fired.iter().any(|entry| entry.starts_with(&format!("{name}:"))),
                    "seed {seed}, call {call}: {name}"
                );
            }
            for output in &outputs {
                match pipeline.get(output.handle) {
                    Ok(found) => assert_eq!(found, model.buffers[output.buffer], "seed {seed}, call {call}"),
                    Err(error) => {
                        assert!(result.is_err() && matches!(error, Error::Spoiled { .. }), "{error}")
                    }
                }
            }
            if result.is_err() {
                wholes.iter().for_each(|whole| pipeline.set(whole.handle, &start[whole.buffer]).unwrap());
                pipeline.run().unwrap_or_else(|error| panic!("seed {seed}, after call {call}: {error}"));
                for output in &outputs {
                    assert_eq!(
                        pipeline.get(output.handle).unwrap(),
                        model.buffers[output.buffer],
                        "seed {seed}, after call {call}"
                    );
                }
            }
            if !reached {
                break;
            }
        }
        assert_eq!(context.live_objects(), baseline, "seed {seed}");
    }
}
