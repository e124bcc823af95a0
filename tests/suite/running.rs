//! Running a compiled graph: what moves, what overlaps, and the ways to wait.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use clflow::graph::ByValue;
use clflow::{Buffer, Graph, Local, Pipeline, Runtime};
use crossbeam::channel::unbounded;

use crate::support::{Log, PATIENCE, graph, runtime};

#[test]
fn a_later_run_uploads_only_what_changed() {
    let (mut graph, program) = graph();
    let [a, b] = ["a", "b"].map(|name| graph.input::<u32>(name, [1024]));
    let sum = graph.output::<u32>("sum", [1024]);
    graph.kernel(program, "sum2").global([1024]).args((a, b, sum.overwrite()));
    let mut pipeline = runtime(1).compile(&graph).unwrap();

    let mut uploads = Vec::new();
    for changed in [&[a, b][..], &[], &[b]] {
        changed.iter().for_each(|&input| pipeline.set(input, &[uploads.len() as u32 + 1; 1024]).unwrap());
        uploads.push(pipeline.run().unwrap().traffic.bytes_to_devices);
    }
    assert_eq!(uploads, [8192, 0, 4096]);
    assert_eq!(pipeline.get(sum).unwrap(), [4; 1024]);
}

#[test]
fn runs_started_back_to_back_each_see_their_own_params() {
    let (mut graph, program) = graph();
    let (x, amount) = (graph.output::<u32>("x", [4]), graph.param("amount", 0u32));
    graph.kernel(program, "add").global([4]).args((x, amount));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    let ended = Arc::new(AtomicUsize::new(0));
    pipeline.on_complete({
        let ended = ended.clone();
        move |result| _ = ended.fetch_add(result.is_ok().into(), SeqCst)
    });

    for value in 1..=200 {
        pipeline.set_param(amount, value).unwrap();
        drop(pipeline.start().unwrap());
    }
    assert_eq!(pipeline.get(x).unwrap(), [200 * 201 / 2; 4]);
    assert_eq!(ended.load(SeqCst), 200);
}

#[test]
fn a_run_can_be_polled_and_awaited() {
    struct Signal(crossbeam::channel::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let ((open, gate), (signal, woken)) = (unbounded::<()>(), unbounded());
    let mut graph = Graph::new();
    graph.host("gate", (), move |()| Ok(gate.recv_timeout(PATIENCE)?));
    let mut pipeline = Runtime::new().unwrap().compile(&graph).unwrap();

    let (mut run, waker) = (pipeline.start().unwrap(), Waker::from(Arc::new(Signal(signal))));
    let mut poll = || std::pin::Pin::new(&mut run).poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending());
    open.send(()).unwrap();
    woken.recv_timeout(PATIENCE).unwrap();
    assert!(matches!(poll(), Poll::Ready(Ok(_))));
    assert!(run.is_finished());
}

#[test]
fn a_callback_fires_when_its_node_completes_and_not_on_a_drivers_thread() {
    let (mut graph, program) = graph();
    let (x, (tell, heard)) = (graph.output::<u32>("x", [4]), unbounded());
    // The run cannot end until the kernel's callback has fired.
    graph.host("listener", (), move |()| Ok(heard.recv_timeout(PATIENCE)?));
    graph.kernel(program, "add").global([4]).args((x, 1)).on_complete(move |done| {
        // Only threads that Rust started have names.
        assert!(std::thread::current().name().is_some());
        assert_eq!(format!("{} on {}: {}", done.node, done.device, done.status), "add on device 0: done");
        tell.send(()).unwrap();
    });
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    (0..3).for_each(|_| _ = pipeline.run().unwrap());
    assert_eq!(pipeline.get(x).unwrap(), [3; 4]);
}

#[test]
fn a_blocked_host_node_holds_up_only_its_own_kernels() {
    let (mut graph, program) = graph();
    let (tell, heard) = unbounded();
    let buffers: Vec<_> = (0..40).map(|index| graph.output::<u32>(&format!("x{index}"), [4])).collect();
    for (index, &x) in buffers.iter().enumerate() {
        let (tell, heard) = (tell.clone(), heard.clone());
        graph.host("before", x.overwrite(), move |x| {
            x.fill(1);
            let _: () = if index == 0 {
                heard.recv_timeout(PATIENCE)?
            };
            Ok(())
        });
        graph.kernel(program, "add").global([4]).args((x, 1));
        graph.host("after", x.read(), move |_| {
            let _: () = if index == 39 {
                tell.send(())?
            };
            Ok(())
        });
    }
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert!(buffers.iter().all(|&x| pipeline.get(x).unwrap() == [2; 4]));
}

#[test]
fn an_empty_node_keeps_its_place_and_fires_its_callback() {
    let ((mut graph, program), log) = (graph(), Log::default());
    let (x, empty) = (graph.data::<u32>("x", [2], &[5, 6]), graph.output::<u32>("empty", [0, 3]));
    graph.mark_output(x);
    graph
        .kernel(program, "iota")
        .name("none")
        .global([0])
        .args((x.overwrite(), 0))
        .on_complete(log.callback());
    graph.fill(empty, 1).on_complete(log.callback());
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert_eq!(pipeline.run().unwrap().traffic.launches, 0);
    assert_eq!(log.take(), ["fill: done", "none: done"]);
    assert_eq!((pipeline.get(x).unwrap(), pipeline.get(empty).unwrap()), (&[5, 6][..], &[][..]));
}

#[test]
fn every_kind_of_argument_arrives() {
    let source = "
        typedef struct { int a; float b; } Pair;
        // Some drivers rename a kernel that has the name of a built-in function.
        kernel void all(global float4* out, constant short* table, local float* shared, float3 v, Pair pair, long n) {
            shared[0] = table[1];
            out[get_global_id(0)] = (float4)(v.x + v.z, pair.a + pair.b, shared[0], n);
        }";
    let mut graph = Graph::new();
    // SAFETY: the one work item writes the second vector of two.
    let program = unsafe { graph.program("main", source) };
    let (out, table) = (graph.output::<f32>("out", [2, 4]), graph.data::<i16>("table", [2], &[0, -7]));
    let (n, pair) = (graph.param("n", 5i64), ByValue([3, 0.5f32.to_bits()]));
    graph.kernel(program, "all").global([1]).offset([1]).args((
        out,
        table,
        Local(4),
        [1.0, 2.0, 4.0],
        pair,
        n * -2,
    ));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(out).unwrap(), [0.0, 0.0, 0.0, 0.0, 5.0, 3.5, -7.0, -10.0]);
}

#[test]
fn eight_threads_share_one_runtime() {
    let (runtime, seen) = (runtime(2), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (runtime, seen) = (&runtime, &seen);
            scope.spawn(move || {
                let (mut graph, program) = graph();
                let x = graph.output::<u32>("x", [64]);
                graph.kernel(program, "add").global([64]).args((x, thread)).device(0);
                graph.host("bump", x.read_write(), |x| {
                    let _: () = x.iter_mut().for_each(|value| *value += 100);
                    Ok(())
                });
                graph.kernel(program, "add").global([64]).args((x, thread)).device(1);
                let mut pipeline = runtime.compile(&graph).unwrap();
                (0..crate::support::rounds(20)).for_each(|_| _ = pipeline.run().unwrap());
                seen.lock().unwrap().push(pipeline.get(x).unwrap()[63] / crate::support::rounds(20) as u32);
            });
        }
    });
    let mut seen = seen.into_inner().unwrap();
    seen.sort_unstable();
    assert_eq!(seen, [100, 102, 104, 106, 108, 110, 112, 114]);
}

#[test]
fn a_runs_callback_can_read_its_outputs_but_cannot_wait_for_later_runs() {
    for later_runs in [0, 1] {
        let (mut graph, (go, gate)) = (Graph::new(), unbounded::<()>());
        let x = graph.output::<u32>("x", [1]);
        graph.host("count", x.read_write(), move |x| {
            _ = gate.recv_timeout(PATIENCE);
            x[0] += 1;
            Ok(())
        });
        let pipeline = Arc::new(Mutex::new(Runtime::new().unwrap().compile(&graph).unwrap()));
        let runs: Vec<_> = (0..=later_runs).map(|_| pipeline.lock().unwrap().start().unwrap()).collect();
        let (own, (tell, seen)) = (pipeline.clone(), unbounded());
        runs[0].on_complete(move |_| tell.send(own.lock().unwrap().get(x).unwrap()[0]).unwrap());
        drop(go);
        assert!(runs.iter().all(|run| run.wait_for(PATIENCE)));
        match runs.into_iter().next().unwrap().wait() {
            Ok(_) => assert_eq!((later_runs, seen.try_recv()), (0, Ok(1))),
            Err(error) => assert!(later_runs > 0 && error.to_string().contains("later runs"), "{error}"),
        }
    }
}

#[test]
fn a_slow_narrow_launch_and_a_quick_wide_one_of_one_kernel_do_not_abort_the_driver() {
    let source = "kernel void two_sizes(global uint* x, uint rounds) {
        uint busy = 1;
        for (uint i = 0; i < rounds; i++) busy = rotate(busy ^ (busy << 1), 5u);
        x[get_global_id(0)] += busy != 0;
    }";
    let mut graph = Graph::new();
    // SAFETY: each work item has an element.
    let program = unsafe { graph.program("main", source) };
    let [slow, wide, shifted] = ["slow", "wide", "shifted"].map(|name| graph.output::<u32>(name, [4]));
    graph.kernel(program, "two_sizes").global([1]).local([1]).args((slow, 100_000_000));
    graph.kernel(program, "two_sizes").global([4]).local([1]).args((wide, 0));
    graph.kernel(program, "two_sizes").global([2]).local([1]).offset([2]).args((shifted, 0));
    let runtime = crate::support::builder(1).options(clflow::Options::new().optimize(false));
    let mut pipeline = runtime.build().unwrap().compile(&graph).unwrap();
    pipeline.run_times(2).unwrap();
    let found = [slow, wide, shifted].map(|x| pipeline.get(x).unwrap());
    assert_eq!(found, [[2, 0, 0, 0], [2; 4], [0, 0, 2, 2]]);
}

#[test]
fn a_node_that_uses_its_own_pipeline_is_refused_at_once() {
    type Own = Arc<Mutex<Option<Pipeline>>>;
    type Use = fn(&Own, Buffer<u32>) -> clflow::Result<()>;
    let uses: [Use; 6] = [
        |own, x| own.lock().unwrap().as_ref().unwrap().get(x).map(drop),
        |own, x| own.lock().unwrap().as_mut().unwrap().set(x, &[1]),
        |own, _| own.lock().unwrap().as_mut().unwrap().run().map(drop),
        |own, _| own.lock().unwrap().as_mut().unwrap().start()?.wait().map(drop),
        |own, _| own.lock().unwrap().as_mut().unwrap().replan().map(drop),
        |own, x| {
            let (mut inner, own) = (Graph::new(), own.clone());
            inner.host("inner", (), move |()| Ok(own.lock().unwrap().as_ref().unwrap().get(x).map(drop)?));
            Runtime::new()?.compile(&inner)?.run().map(drop)
        },
    ];
    for (used, in_callback) in uses.into_iter().flat_map(|used| [(used, false), (used, true)]) {
        let (mut graph, own, (tell, told)) = (Graph::new(), Own::default(), unbounded());
        let (x, captured, calls) = (graph.output::<u32>("x", [1]), own.clone(), AtomicUsize::new(0));
        let attempt = move || {
            if calls.fetch_add(1, SeqCst) == 0 {
                tell.send(used(&captured, x)).unwrap();
            }
        };
        if in_callback {
            graph.fill(x, 1).on_complete(move |_| attempt());
        } else {
            graph.host("node", x.write(), move |_| {
                attempt();
                Ok(())
            });
        }
        let run =
            own.lock().unwrap().insert(Runtime::new().unwrap().compile(&graph).unwrap()).start().unwrap();
        let error = told.recv_timeout(PATIENCE).unwrap().unwrap_err();
        assert!(error.to_string().contains("its own pipeline"), "{error}");
        run.wait().unwrap();
        let pipeline = own.lock().unwrap().take();
        pipeline.unwrap().get(x).unwrap();
    }
}

#[test]
fn a_node_on_any_thread_may_drop_its_own_pipeline() {
    let (mut graph, own) = (Graph::new(), Arc::new(Mutex::new(None)));
    for _ in 0..16 {
        let own = own.clone();
        graph.host("node", (), move |()| {
            drop(own.lock().unwrap().take());
            Ok(())
        });
    }
    let pipeline = Runtime::builder().threads(4).build().unwrap().compile(&graph).unwrap();
    let run = own.lock().unwrap().insert(pipeline).start().unwrap();
    assert!(run.wait_for(PATIENCE));
}

#[test]
fn an_untyped_id_of_another_graph_is_refused() {
    let (mut ours, mut theirs) = (Graph::new(), Graph::new());
    let (own, other) = (ours.output::<u8>("x", [1]), theirs.output::<u8>("x", [1]));
    let mut pipeline = Runtime::new().unwrap().compile(&ours).unwrap();
    pipeline.set_bytes(own.id(), &[7]).unwrap();
    for id in [other.id(), theirs.buffer_info("x").unwrap().id()] {
        for error in [pipeline.set_bytes(id, &[9]).unwrap_err(), pipeline.get_bytes(id).unwrap_err()] {
            assert!(error.to_string().contains("did not declare"), "{error}");
        }
    }
    assert_eq!(pipeline.get_bytes(ours.buffer_info("x").unwrap().id()).unwrap(), [7]);
}

#[test]
fn an_instance_runs_the_programs_that_its_pipeline_was_built_with() {
    let folder = tempfile::tempdir().unwrap();
    let header = folder.path().join("answer.h");
    let kernels = folder.path().join("answer.cl");
    std::fs::write(&header, "#define ANSWER 42\n").unwrap();
    std::fs::write(&kernels, "#include \"answer.h\"\nkernel void answer(global int* x) { *x = ANSWER; }")
        .unwrap();
    let mut graph = Graph::new();
    // SAFETY: the kernel writes the one element of its buffer.
    let program = unsafe { graph.program("main", clflow::Source::from_file(&kernels).unwrap()) };
    let x = graph.output::<i32>("x", [1]);
    graph.kernel(program, "answer").global([1]).args(x.overwrite());
    let original = runtime(1).compile(&graph).unwrap();

    std::fs::write(&header, "#define ANSWER 0\n").unwrap();
    let after_change = original.instance().unwrap();
    folder.close().unwrap();
    let after_removal = after_change.instance().unwrap();
    for mut pipeline in [original, after_change, after_removal] {
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(x).unwrap(), [42]);
    }
}
