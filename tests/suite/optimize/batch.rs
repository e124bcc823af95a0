use std::sync::mpsc;

use clflow::graph::Program;
use clflow::plan::Chain;
use clflow::{Buffer, DeviceKind, Graph, Local, Machine, Options, Plan};
use fastrand::Rng;

use super::{N, assert_launches, assert_says, compare, compare_with, floats, graph, words};
use crate::support::{Log, PATIENCE, runtime};

fn mix_in(
    graph: &mut Graph,
    program: Program,
    to: Buffer<u32>,
    from: Buffer<u32>,
    k: impl Into<clflow::graph::Expr>,
) {
    graph.kernel(program, "mix_in").global([1]).args((to.read_write(), from.read(), k.into()));
}

fn scalars(graph: &mut Graph, count: usize) -> Vec<Buffer<u32>> {
    (0..count).map(|index| words(graph, &format!("s{index}"), &[1])).collect()
}

fn planned(graph: &Graph) -> Plan {
    Plan::new(graph, &Machine::with_gpus(1), &Options::new()).unwrap()
}

#[test]
fn a_thousand_tangled_kernels_take_a_few_launches() {
    for buffers in [2, 64, 1000] {
        let ((mut graph, program), mut rng) = (graph(), Rng::with_seed(buffers as u64));
        let all = scalars(&mut graph, buffers);
        for k in 0..1000 {
            mix_in(&mut graph, program, all[rng.usize(..buffers)], all[rng.usize(..buffers)], k);
        }
        assert!(compare(&graph).1.traffic.launches <= 4);
        assert!(planned(&graph).traffic().launches <= 4);
    }
}

#[test]
fn small_buffers_of_any_length_travel_together() {
    let (mut graph, program) = graph();
    for index in 0..200 {
        let (from, to) = (graph.input::<u32>("", [1 + index % 7]), graph.output::<u32>("", [1 + index % 5]));
        mix_in(&mut graph, program, to, from, index);
    }
    let plan: serde_json::Value = serde_json::from_str(&clflow::view::plan_json(&planned(&graph))).unwrap();
    assert!((2..=4).contains(&plan["transfers"].as_array().unwrap().len()), "{}", plan["transfers"]);
}

#[test]
fn a_batched_kernel_sees_the_ids_and_sizes_of_its_own_launch() {
    let (mut graph, program) = graph();
    let x = words(&mut graph, "x", &[4, 8, 16]);
    let launches: [(&[usize], &[usize]); 4] =
        [(&[1], &[0]), (&[5], &[3]), (&[4, 3], &[2, 1]), (&[3, 2, 2], &[0, 4, 1])];
    for (size, offset) in launches {
        graph.kernel(program, "ask").global(size).local(size).offset(offset).args((x, 16, 8));
    }
    assert_launches(&compare(&graph), 1);
    graph.kernel(program, "ask").global([8]).args((x, 16, 8));
    assert_says(&planned(&graph), "`local` is left to the driver");
}

#[test]
fn scalars_of_every_type_arrive_and_params_stay_changeable() {
    let (mut graph, program) = graph();
    let (x, table, k) =
        (graph.output::<u64>("x", [1]), words(&mut graph, "table", &[1]), graph.param("k", 1));
    for step in 0..60 {
        let args = (
            x,
            -step,
            60_000 + step,
            -(1_i64 << 40) + i64::from(step),
            k * 0.5,
            [k + step, (-2).into(), k * 3],
            table,
        );
        graph.kernel(program, "every_type").global([1]).args(args);
    }
    let run = compare_with(&graph, 1, Options::new(), |pipeline| pipeline.set_param(k, -9).unwrap());
    assert_launches(&run, 2);
}

/// For a graph of kernels with barriers.
fn assert_batched_if_trusted(graph: &Graph) {
    let run = compare(graph);
    match super::wraps_barriers() {
        true => assert_launches(&run, 1),
        false => super::assert_says(&run.0, "this driver is not trusted to batch"),
    }
}

#[test]
fn kernels_with_barriers_and_local_memory_share_launches_with_scalar_ones() {
    let (mut graph, program) = graph();
    let totals = scalars(&mut graph, 6);
    for (index, &total) in totals.iter().enumerate() {
        let x = words(&mut graph, &format!("x{index}"), &[64]);
        for k in 0..3 {
            let size: &[usize] = if (index + k) % 2 == 0 { &[64] } else { &[16, 4] };
            graph.kernel(program, "reverse").global(size).local(size).args((x, Local(256), k));
            graph.kernel(program, "sum").global([64]).local([64]).args((x.read(), total));
            mix_in(&mut graph, program, total, total, k);
            graph.kernel(program, "spread").global([40]).args((x, total.read()));
        }
    }
    assert_batched_if_trusted(&graph);
}

#[test]
fn many_different_kernels_with_barriers_share_a_launch() {
    let kernel = |k| {
        format!(
            "kernel void k{k}(global uint* x) {{
                local uint t[16];
                uint i = get_local_id(0);
                for (uint round = 0; round < 2 + x[16] % 2; round++) {{
                    t[i] = x[i] + {k};
                    barrier(CLK_LOCAL_MEM_FENCE);
                    if (i % 3 != round) x[i] += t[(i + {k}) % 16];
                    barrier(CLK_LOCAL_MEM_FENCE);
                }}
            }}"
        )
    };
    let mut graph = Graph::new();
    // SAFETY: each kernel stays within the 17 elements of its buffer.
    let program = unsafe { graph.program("many", (0..8).map(kernel).collect::<String>()) };
    let x = words(&mut graph, "x", &[17]);
    for step in 0..8 {
        graph.kernel(program, &format!("k{}", step * 3 % 8)).global([16]).local([16]).args(x);
    }
    assert_batched_if_trusted(&graph);
}

#[test]
fn scalar_kernels_between_wide_ones_are_batched_on_buffers_of_their_own() {
    let (mut graph, program) = graph();
    let (all, wide, rounds) =
        (scalars(&mut graph, 2), words(&mut graph, "wide", &[N]), graph.param("rounds", 3));
    graph.repeat(rounds, |graph, round| {
        for _ in 0..2 {
            graph.kernel(program, "spread").global([N]).local([64]).args((wide, all[0].read()));
            mix_in(graph, program, all[1], wide, round);
            mix_in(graph, program, all[0], all[1], 2);
            mix_in(graph, program, all[1], all[0], round * 2);
        }
    });
    assert_launches(&compare_with(&graph, 1, Options::new().chain(Chain::Never), |_| {}), 3 * 4);
}

#[test]
fn a_short_counted_loop_is_one_launch_even_with_swaps() {
    let (mut graph, program) = graph();
    let all = scalars(&mut graph, 3);
    graph.repeat(7, |graph, outer| {
        mix_in(graph, program, all[2], all[0], outer);
        graph.repeat(4, |graph, inner| mix_in(graph, program, all[0], all[1], inner + 5));
        graph.swap(all[0], all[1]);
        graph.swap(all[1], all[2]);
    });
    assert_launches(&compare(&graph), 1);
}

#[test]
fn packed_buffers_still_serve_host_nodes_copies_and_conditions() {
    let (mut graph, program) = graph();
    let all = scalars(&mut graph, 4);
    let pair = |graph: &mut Graph| (0..2).for_each(|k| mix_in(graph, program, all[k], all[k + 2], k));
    pair(&mut graph);
    graph.host("add", (all[0].read(), all[2].read_write()), |(a, b)| {
        b[0] = b[0].wrapping_add(a[0]);
        Ok(())
    });
    graph.copy(all[1], all[3]);
    graph.when(all[3], pair);
    graph.fill(all[0], 0);
    graph.when(all[0], pair);
    let run = compare_with(&graph, 1, Options::new(), |pipeline| pipeline.set(all[1], &[77]).unwrap());
    assert_launches(&run, 2);
}

#[test]
fn no_kernel_waits_for_a_host_node_that_it_does_not_need() {
    let ((mut graph, program), (sender, receiver)) = (graph(), mpsc::channel());
    let (all, receiver) = (scalars(&mut graph, 4), std::sync::Mutex::new(receiver));
    graph.host("wait", all[0].read_write(), move |_| Ok(receiver.lock().unwrap().recv_timeout(PATIENCE)?));
    for pair in all.chunks(2) {
        (0..2).for_each(|k| mix_in(&mut graph, program, pair[k], pair[1 - k], k));
    }
    graph.host("release", all[3].read(), move |_| Ok(sender.send(())?));
    let runtime = crate::support::builder(1).threads(2).build().unwrap();
    assert_eq!(runtime.compile(&graph).unwrap().run().unwrap().traffic.launches, 2);
}

#[test]
fn callbacks_fire_once_each_and_never_wait_for_a_kernel_that_may_be_long() {
    let ((mut graph, program), log) = (graph(), Log::default());
    let all = scalars(&mut graph, 2);
    for name in ["a", "b"] {
        graph
            .kernel(program, "mix_in")
            .name(name)
            .global([1])
            .args((all[0], all[1].read(), 1))
            .on_complete(log.callback());
    }
    assert_eq!(runtime(1).compile(&graph).unwrap().run().unwrap().traffic.launches, 1);
    assert_eq!(log.take(), ["a: done", "b: done"]);
    graph.kernel(program, "spin").global([1]).args((all[0], 1_000_000));
    assert_eq!(planned(&graph).traffic().launches, 3);
}

#[test]
fn independent_kernels_become_work_groups_unless_they_are_known_to_be_long() {
    for (cost, launches) in [(None, 1), (Some(500.0), 64)] {
        let (mut graph, program) = graph();
        for x in scalars(&mut graph, 64) {
            let node = graph.kernel(program, "spin").global([1]).args((x, 1000));
            cost.map(|cost| node.cost_us(cost));
        }
        assert_eq!(planned(&graph).traffic().launches, launches);
    }
}

#[test]
fn a_batch_shaped_for_a_gpu_stays_off_the_cpu() {
    let (mut graph, program) = graph();
    let all = scalars(&mut graph, 2);
    (0..100).for_each(|k| mix_in(&mut graph, program, all[0], all[1], k));
    let mut machine = Machine::with_gpus(2);
    let cpu = &mut machine.devices[0];
    (cpu.kind, cpu.speed.gflops, cpu.speed.launch_us, cpu.link.latency_us) =
        (DeviceKind::Cpu, 14_000.0, 0.1, 0.0);
    assert_eq!(Plan::new(&graph, &machine, &Options::new()).unwrap().traffic().launches_per_device, [0, 1]);
}

#[test]
fn a_memory_limit_that_fits_each_node_is_enough() {
    let (mut graph, program) = graph();
    let all: Vec<_> = (0..40).map(|index| words(&mut graph, &format!("x{index}"), &[256])).collect();
    (0..80).for_each(|k| mix_in(&mut graph, program, all[k % 40], all[(k * 7 + 1) % 40], k));
    for limit in [2 << 10, 16 << 10] {
        let (plan, _) = compare_with(&graph, 1, Options::new().memory_limit(limit), |_| {});
        assert!(plan.bytes_per_device()[0] <= limit);
    }
}

#[test]
fn swapped_buffers_keep_their_own_shapes_in_every_round() {
    let (mut graph, program) = graph();
    let (wide, tall) = (floats(&mut graph, "wide", &[4, 8]), floats(&mut graph, "tall", &[8, 4]));
    graph.mark_output(wide);
    graph.mark_output(tall);
    graph.repeat(2, |graph, _| {
        graph.swap(wide, tall);
        let args = (wide.read().element(), wide.write().element(), 8, 4);
        graph.kernel(program, "index_2d").global([8, 4]).args(args);
        graph.kernel(program, "index_2d").global([8, 4]).args(args);
    });
    // Too wide to batch, so what comes before it is fused with it.
    let args = (wide.read().element(), wide.write().element(), 8, 4);
    graph.kernel(program, "index_2d").global([32, 32]).args(args);
    let args = (tall.read().element(), tall.write().element(), 4, 8);
    graph.kernel(program, "index_2d").global([32, 32]).args(args);
    compare(&graph);
}
