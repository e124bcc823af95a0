//! A failure or cancellation on one rank ends the run on all, and the next run works.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use clflow::plan::Split;
use clflow::{Error, Graph, Options, Pipeline};

use super::scaling::Stencil;
use super::{on_ranks, runtime, together};
use crate::random::generate::{Case, generate};
use crate::support::{Log, context, graph, rounds};

#[test]
fn a_failure_skips_its_dependants_on_every_rank_and_nothing_else() {
    on_ranks(&[2, 3], |cluster| {
        let ((mut graph, program), log, last) = (graph(), Log::default(), cluster.ranks() - 1);
        let [x, other] = ["x", "other"].map(|name| graph.output::<u32>(name, [8]));
        let kernel = |graph: &mut Graph, name, buffer: clflow::Buffer<u32>, device| {
            let node = graph.kernel(program, "add").name(name).global([8]).args((buffer, 1));
            node.device(device).on_complete(log.callback());
        };
        let broken = AtomicBool::new(true);
        kernel(&mut graph, "first", x, 0);
        let middle = graph.host("middle", x.read_write(), move |x| match broken.swap(false, SeqCst) {
            true => panic!("no luck"),
            false => {
                let _: () = x.fill(7);
                Ok(())
            }
        });
        middle.device(1).on_complete(log.callback());
        kernel(&mut graph, "last", x, 2 % cluster.ranks());
        kernel(&mut graph, "apart", other, last);
        let mut pipeline = runtime(cluster).compile(&graph).unwrap();

        let error = pipeline.run().unwrap_err();
        let place = if cluster.rank() == 1 { "" } else { "on rank 1: " };
        assert_eq!(error.to_string(), format!("{place}node `middle` failed: it panicked: no luck"));
        let told = ["apart: done", "first: done", "last: skipped", "middle: failed"];
        assert_eq!(log.take(), told[..if cluster.rank() == 0 { 4 } else { 0 }]);
        assert!(!error.is_refusal() && matches!(pipeline.get(x), Err(Error::Spoiled { .. })));
        assert_eq!(pipeline.get(other).unwrap(), [1; 8]);

        pipeline.run().unwrap();
        assert_eq!([x, other].map(|buffer| pipeline.get(buffer).unwrap()[7]), [8, 2]);
    });
}

#[test]
fn a_failure_in_a_loop_stops_every_rank_in_the_same_round() {
    on_ranks(&[3], |cluster| {
        let ((mut graph, program), log) = (graph(), Log::default());
        let (count, rounds) = (graph.output::<u32>("count", [8]), graph.param("rounds", 100u32));
        let looped = graph.repeat(rounds, |graph, round| {
            graph.kernel(program, "add").global([8]).args((count, 1)).device(1);
            graph.host("step", round, |round| if round < 3 { Ok(()) } else { Err("late".into()) }).device(2);
        });
        looped.on_complete(log.callback());
        let mut pipeline = runtime(cluster).compile(&graph).unwrap();
        assert!(pipeline.run().unwrap_err().to_string().ends_with("node `step` failed: late"));
        assert_eq!(log.take(), ["repeat: failed"][..usize::from(cluster.rank() == 0)]);
        pipeline.set_param(rounds, 2).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(count).unwrap(), [4 + 2; 8]);
    });
}

#[test]
fn a_fault_in_any_round_between_two_meetings_ends_the_loop_on_all_and_loses_no_other_data() {
    on_ranks(&[3], |cluster| {
        let (context, stencil) = (context(1), Stencil::new(96, 40));
        let options = Options::new().split(Split::Always);
        let runtime = together(cluster).devices(context.clone()).options(options).build().unwrap();
        let mut pipeline = runtime.compile(&stencil.graph).unwrap();
        // It is set once, so it has to survive every fault.
        pipeline.set(stencil.source, &stencil.start()).unwrap();
        let mut failures = 0;
        for call in (1..600).step_by(23) {
            pipeline.set(stencil.plate, &stencil.start()).unwrap();
            context.fail_call(if cluster.rank() as u64 == call % 3 { call } else { 0 });
            let failed = pipeline.run().is_err();
            context.fail_call(0);
            assert_eq!(cluster.gather(&failed).unwrap(), [failed; 3], "call {call}");
            if failed {
                failures += 1;
                assert!(matches!(pipeline.get(stencil.plate), Err(Error::Spoiled { .. })), "call {call}");
                pipeline.set(stencil.plate, &stencil.start()).unwrap();
                pipeline.run().unwrap();
            }
            assert_eq!(pipeline.get(stencil.plate).unwrap(), stencil.expected(), "call {call}");
        }
        assert!(failures > 10, "{failures}");
    });
}

#[test]
fn any_rank_can_cancel_an_endless_loop() {
    on_ranks(&[3], |cluster| {
        let (mut graph, program) = graph();
        let (x, rounds) = (graph.output::<u32>("x", [8]), graph.param("rounds", 0u64));
        graph.fill(x, 0);
        graph.repeat(rounds, |graph, _| {
            (0..2)
                .for_each(|device| _ = graph.kernel(program, "add").global([8]).args((x, 1)).device(device));
        });
        let mut pipeline = runtime(cluster).compile(&graph).unwrap();
        for canceller in 0..3 {
            pipeline.set_param(rounds, 1 << 60).unwrap();
            let run = pipeline.start().unwrap();
            let result = if cluster.rank() == canceller {
                run.finish_within(Duration::from_millis(50))
            } else {
                run.wait()
            };
            assert!(matches!(result, Err(Error::DeadlinePassed)), "{result:?}");
            pipeline.set_param(rounds, 3).unwrap();
            pipeline.run().unwrap();
            assert_eq!(pipeline.get(x).unwrap(), [6; 8]);
        }
    });
}

#[test]
fn a_rank_with_nothing_to_do_can_cancel_anothers_nodes() {
    on_ranks(&[2], |cluster| {
        let (mut graph, started) = (Graph::new(), Arc::new(AtomicBool::new(false)));
        let x = graph.output::<u32>("x", [1]);
        for _ in 0..6000 {
            graph
                .host("slow", x.read_write(), |_| {
                    std::thread::sleep(Duration::from_millis(10));
                    Ok(())
                })
                .device(1);
        }
        let last = started.clone();
        graph
            .host("last", x.read(), move |_| {
                let _: () = last.store(true, SeqCst);
                Ok(())
            })
            .device(1);
        let mut pipeline = runtime(cluster).compile(&graph).unwrap();
        let run = pipeline.start().unwrap();
        if cluster.rank() == 0 && !run.wait_for(Duration::from_secs(1)) {
            run.cancel();
        }
        assert!(matches!(run.wait(), Err(Error::Cancelled)) && !started.load(SeqCst));
    });
}

/// Makes each OpenCL call of making a pipeline and running it fail in turn on one rank, for random graphs.
#[test]
fn a_fault_at_any_call_on_one_rank_gives_an_error_or_the_right_result_and_the_next_run_works() {
    on_ranks(&[2], |cluster| {
        let context = context(1);
        for seed in 0..rounds(3) {
            let options = if seed % 3 == 2 { Options::new().memory_limit(3 << 10) } else { Options::new() };
            let runtime = together(cluster).devices(context.clone()).options(options).build().unwrap();
            let Case { graph, mut model, body, inputs, outputs, wholes, .. } = generate(seed, 2);
            let (first, start) = (runtime.compile(&graph).unwrap(), model.buffers.clone());
            body.run(&mut model);
            let unlucky = cluster.rank() as u64 != seed % 2;
            for call in 1.. {
                let before = context.calls();
                context.fail_call(if unlucky { call } else { 0 });
                let Ok(mut pipeline) = first.instance() else {
                    assert!(!unlucky || context.calls() - before >= call, "seed {seed}, call {call}");
                    continue;
                };
                inputs.iter().for_each(|input| pipeline.set(input.handle, &start[input.buffer]).unwrap());
                let failed = pipeline.run().is_err();
                let reached = unlucky && context.calls() - before >= call;
                context.fail_call(0);
                let all = cluster.gather(&(failed, reached)).unwrap();
                assert_eq!(all[0].0, all[1].0, "seed {seed}, call {call}");

                let check = |pipeline: &Pipeline, may_be_spoiled: bool| {
                    for output in &outputs {
                        match pipeline.get(output.handle) {
                            Ok(found) => {
                                assert_eq!(found, model.buffers[output.buffer], "seed {seed}, call {call}")
                            }
                            Err(error) => {
                                assert!(may_be_spoiled && matches!(error, Error::Spoiled { .. }), "{error}")
                            }
                        }
                    }
                };
                check(&pipeline, failed);
                if failed {
                    wholes.iter().for_each(|whole| pipeline.set(whole.handle, &start[whole.buffer]).unwrap());
                    pipeline.run().unwrap_or_else(|error| panic!("seed {seed}, after call {call}: {error}"));
                    check(&pipeline, false);
                }
                if !all.iter().any(|&(_, reached)| reached) {
                    break;
                }
            }
        }
    });
}

#[test]
fn a_failed_reduction_keeps_what_the_other_ranks_added() {
    on_ranks(&[2], |cluster| {
        let (mut graph, program) = graph();
        let sum = graph.output::<u32>("sum", [1]);
        for rank in 0..2 {
            let part = graph.data("", [8], &[1u32; 8]);
            let args = (part.read(), sum.reduce(clflow::ReduceOp::Add));
            graph.kernel(program, "total").global([8]).args(args).device(rank);
        }
        let broken = AtomicBool::new(true);
        graph.host("last", sum.reduce(clflow::ReduceOp::Add), move |_| {
            if broken.swap(false, SeqCst) { Err("no luck".into()) } else { Ok(()) }
        });
        let mut pipeline = runtime(cluster).compile(&graph).unwrap();
        assert!(pipeline.run().is_err());
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(sum).unwrap(), [32]);
    });
}
