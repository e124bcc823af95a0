//! Faults that other runtimes have had. Random graphs cover their kinds; these are the reported cases.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use clflow::{Graph, Machine, Options, Plan, Runtime, view};

use crate::support::{builder, context, graph, rounds, runtime};

#[test]
fn data_follows_its_writers_across_devices_in_every_run() {
    let (mut graph, program) = graph();
    let (b, sum, first) =
        (graph.buffer::<u32>("b", [100]), graph.output::<u32>("sum", [1]), graph.param("first", 0));
    graph.kernel(program, "iota").global([100]).args((b.overwrite(), first)).device(0);
    graph.kernel(program, "scale").global([100]).args((b.read(), b.write(), 2)).device(1);
    graph.host("sum", (b.read(), sum.overwrite()), |(b, sum)| {
        let _: () = sum[0] = b.iter().sum();
        Ok(())
    });
    let mut pipeline = runtime(2).compile(&graph).unwrap();
    assert_eq!(pipeline.plan().traffic().bytes_between_devices, 400);
    for run in 0..3u32 {
        pipeline.set_param(first, run).unwrap();
        assert_eq!(pipeline.run().unwrap().traffic.bytes_between_devices, 400);
        assert_eq!(pipeline.get(sum).unwrap(), [9900 + 200 * run]);
    }
}

#[test]
fn what_lies_outside_an_overwritten_range_survives() {
    let (mut graph, program) = graph();
    let b = graph.output::<u32>("b", [6]);
    graph.host("sevens", b.overwrite(), |b| {
        let _: () = b.fill(7);
        Ok(())
    });
    graph.kernel(program, "iota").global([2]).offset([2]).args((b.overwrite().range(2..4), 0));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(b).unwrap(), [7, 7, 2, 3, 7, 7]);
}

#[test]
fn overlapping_unaligned_ranges_gain_from_both_devices() {
    let (mut graph, program) = graph();
    let (b, copy) = (graph.buffer::<u32>("b", [9]), graph.output::<u32>("copy", [9]));
    graph.kernel(program, "add").global([5]).offset([1]).args((b.read_write().range(1..6), 1)).device(0);
    graph.kernel(program, "add").global([5]).offset([3]).args((b.read_write().range(3..8), 10)).device(1);
    graph.kernel(program, "scale").global([9]).args((b, copy, 1)).device(2);
    let mut pipeline = runtime(3).compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(copy).unwrap(), [0, 1, 1, 11, 11, 11, 10, 10, 0]);
}

#[test]
fn a_kernel_on_another_queue_waits_for_a_large_upload() {
    const LEN: usize = 16 << 20;
    let source = "kernel void sum(global const uint* in, global uint* sums, uint each) {
        uint sum = 0;
        for (uint i = 0; i < each; i++) sum += in[get_global_id(0) * each + i];
        sums[get_global_id(0)] = sum;
    }";
    let mut graph = Graph::new();
    // SAFETY: the 256 work items cover the input exactly.
    let program = unsafe { graph.program("main", source) };
    let (data, sums) = (graph.input::<u32>("data", [LEN]), graph.output::<u32>("sums", [256]));
    graph.kernel(program, "sum").global([256]).args((data, sums.overwrite(), LEN / 256));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    for run in 1..=rounds(20).min(200) as u8 {
        pipeline.set_bytes(data.id(), &vec![run; 4 * LEN]).unwrap();
        pipeline.run().unwrap();
        assert_eq!(
            pipeline.get(sums).unwrap(),
            [u32::from_ne_bytes([run; 4]).wrapping_mul(LEN as u32 / 256); 256]
        );
    }
}

#[test]
fn a_shared_log_is_in_order_with_no_barrier() {
    let ((mut graph, program), log) = (graph(), Arc::new(Mutex::new(Vec::new())));
    let mut nodes = Vec::new();
    for step in 0..50u32 {
        let (x, log) = (graph.buffer::<u32>("", [1]), log.clone());
        let kernel = graph.kernel(program, "iota").global([1]).args((x.overwrite(), step)).id();
        let append = graph.host("append", x.read(), move |x| {
            std::thread::sleep(Duration::from_millis(5u64.saturating_sub(step.into())));
            let _: () = log.lock().unwrap().push(x[0]);
            Ok(())
        });
        nodes.push((kernel, append.uses("log").id()));
    }
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert_eq!(*log.lock().unwrap(), (0..50).collect::<Vec<_>>());
    assert!(!pipeline.plan().dependencies().orders(nodes[0].1, nodes[49].0));
}

#[test]
fn node_callbacks_end_before_the_runs_and_all_before_wait_returns() {
    let (mut graph, order) = (Graph::new(), Arc::new(Mutex::new(Vec::new())));
    let note = |what: &'static str| {
        let order = order.clone();
        move || order.lock().unwrap().push(what)
    };
    let (node, whole, late) = (note("node"), note("run"), note("late"));
    graph.host("quick", (), |()| Ok(())).on_complete(move |_| {
        std::thread::sleep(Duration::from_millis(30));
        node();
    });
    let mut pipeline = Runtime::new().unwrap().compile(&graph).unwrap();
    let run = pipeline.start().unwrap();
    run.on_complete(move |_| whole());
    assert!(run.wait_for(crate::support::PATIENCE));
    assert_eq!(*order.lock().unwrap(), ["node", "run"]);
    run.on_complete(move |_| late());
    run.wait().unwrap();
    assert_eq!(*order.lock().unwrap(), ["node", "run", "late"]);
}

#[test]
fn a_host_node_and_a_callback_can_run_another_pipeline_on_one_thread() {
    let runtime = builder(1).threads(1).build().unwrap();
    let (mut inner, program) = graph();
    let x = inner.output::<u32>("x", [1]);
    inner.kernel(program, "add").global([1]).args((x, 1));
    inner.host("double", x.read_write(), |x| {
        let _: () = x[0] *= 2;
        Ok(())
    });
    let inner = Arc::new(Mutex::new(runtime.compile(&inner).unwrap()));

    let (mut outer, from_node, from_callback) = (Graph::new(), inner.clone(), inner.clone());
    let nested = outer.host("nested", (), move |()| Ok(from_node.lock().unwrap().run().map(drop)?));
    nested.on_complete(move |_| _ = from_callback.lock().unwrap().start().unwrap().wait().unwrap());
    runtime.compile(&outer).unwrap().run().unwrap();
    assert_eq!(inner.lock().unwrap().get(x).unwrap(), [6]);
}

#[test]
fn many_steps_and_replays_that_read_one_constant_keep_few_objects_alive() {
    let (context, steps) = (context(1), rounds(5000) as usize);
    let options = Options::new().optimize(false);
    let runtime = Runtime::builder().devices(context.clone()).options(options).build().unwrap();
    for (unrolled, replays) in [(steps, 1), (2, steps / 2)] {
        let (mut graph, program) = graph();
        let (one, sums) =
            (graph.data::<u32>("one", [1], &[1]), ["a", "b"].map(|name| graph.output::<u32>(name, [1])));
        for &sum in sums.iter().cycle().take(unrolled) {
            graph.kernel(program, "sum2").global([1]).args((one, sum.read(), sum.write()));
        }
        let mut pipeline = runtime.compile(&graph).unwrap();
        (0..replays).for_each(|_| _ = pipeline.run().unwrap());
        assert_eq!(pipeline.get(sums[1]).unwrap(), [steps as u32 / 2]);
        assert!(context.live_objects().events < 16, "{:?}", context.live_objects());
    }
}

#[test]
fn deep_graphs_are_planned_drawn_and_dropped_on_a_small_stack() {
    let deep = || {
        let (mut diamonds, program) = graph();
        let [top, left, right] = ["top", "left", "right"].map(|name| diamonds.buffer::<u32>(name, [1024]));
        for _ in 0..1000 {
            for side in [left, right] {
                diamonds.kernel(program, "scale").global([1024]).args((top.read(), side.overwrite(), 2));
            }
            diamonds.kernel(program, "sum2").global([1024]).args((
                left.read(),
                right.read(),
                top.overwrite(),
            ));
        }
        let mut chain = Graph::new();
        let x = chain.buffer::<u32>("x", [1]);
        (0..rounds(50_000)).for_each(|_| _ = chain.host("step", x.read_write(), |_| Ok(())));
        for graph in [diamonds, chain] {
            let plan = Plan::new(&graph, &Machine::with_gpus(2), &Options::new()).unwrap();
            let (first, last) = (graph.nodes().next().unwrap(), graph.nodes().last().unwrap());
            assert!(plan.dependencies().orders(first, last));
            assert!(
                view::graph_dot(&plan).contains("digraph") && view::schedule_dot(&plan).contains("digraph")
            );
        }
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(deep).unwrap().join().unwrap();
}

#[test]
fn a_refused_work_group_gives_both_sizes_and_leaks_nothing() {
    let context = context(1);
    let limit = context.devices()[0].capabilities().max_work_group_size;
    let runtime = Runtime::builder().devices(context.clone()).build().unwrap();
    let refuse = || {
        let (mut graph, program) = graph();
        let x = graph.buffer::<u32>("x", [2 * limit]);
        graph.kernel(program, "add").global([2 * limit]).local([2 * limit]).args((x, 1));
        runtime.compile(&graph).unwrap_err().to_string()
    };
    let (error, baseline) = (refuse(), context.live_objects());
    assert!(
        error.contains(&format!("{} items", 2 * limit)) && error.contains(&format!("limit of {limit}")),
        "{error}"
    );
    (0..rounds(1000).min(10_000)).for_each(|_| _ = refuse());
    assert_eq!(context.live_objects(), baseline);
}
