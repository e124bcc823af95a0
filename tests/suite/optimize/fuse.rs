use clflow::graph::{Expr, KernelBuilder, Program};
use clflow::{Buffer, Graph, Machine, Options, Plan};

use super::{N, assert_launches, assert_says, compare, compare_with, floats, graph, words};
use crate::support::Log;

/// Declares `to = kernel(from, k)` over `N` elements.
pub fn stage<'g>(
    graph: &'g mut Graph,
    program: Program,
    kernel: &str,
    [from, to]: [Buffer<f32>; 2],
    k: impl Into<Expr>,
) -> KernelBuilder<'g> {
    let args = (from.read().element(), to.overwrite().element(), k.into(), N);
    graph.kernel(program, kernel).global([N]).local([64]).args(args)
}

/// An input, `count - 1` temporaries and an output.
pub fn buffers(graph: &mut Graph, count: usize) -> Vec<Buffer<f32>> {
    let mut all = vec![floats(graph, "in", &[N])];
    all.extend((1..count).map(|index| graph.buffer::<f32>(&format!("t{index}"), [N])));
    all.push(graph.output("out", [N]));
    all
}

fn planned(graph: &Graph) -> Plan {
    Plan::new(graph, &Machine::with_gpus(1), &Options::new()).unwrap()
}

#[test]
fn a_chain_is_one_launch_with_no_temporaries_and_the_same_rounding() {
    let (mut graph, program) = graph();
    let (all, gain) = (buffers(&mut graph, 8), graph.param("gain", 1.1_f32));
    for (index, pair) in all.windows(2).enumerate() {
        stage(&mut graph, program, ["scale", "shift"][index % 2], [pair[0], pair[1]], gain + index / 2);
    }
    let run = compare_with(&graph, 1, Options::new(), |pipeline| pipeline.set_param(gain, 0.37).unwrap());
    assert_launches(&run, 1);
    assert_eq!(run.0.bytes_per_device(), [2 * 4 * N as u64]);
    assert!(planned(&graph).generated_source().unwrap().contains("clflow_fused"));
}

#[test]
fn buffers_that_are_aliased_read_later_or_reached_through_pointers_stay_right() {
    let (mut graph, program) = graph();
    let (all, kept, seen) =
        (buffers(&mut graph, 4), graph.output::<f32>("kept", [N]), graph.output("seen", [N]));
    stage(&mut graph, program, "scale", [all[0], all[1]], 1.7);
    stage(&mut graph, program, "shift", [all[1], all[1]], 0.1);
    stage(&mut graph, program, "scale", [all[1], all[2]], 0.9);
    stage(&mut graph, program, "shift_far", [all[2], kept], 0.2);
    stage(&mut graph, program, "shift", [kept, all[0]], 0.3);
    stage(&mut graph, program, "scale", [all[1], all[4]], 3);
    graph.copy(all[1], seen);
    assert_launches(&compare(&graph), 1);
}

#[test]
fn launches_of_other_sizes_fuse_and_keep_their_own_geometry() {
    let (mut graph, program) = graph();
    let (x, y) = (words(&mut graph, "x", &[N]), words(&mut graph, "y", &[N]));
    let add = |graph: &mut Graph, items, from: Buffer<u32>, to: Buffer<u32>| {
        let args = (from.read().element(), to.overwrite().element(), N);
        graph.kernel(program, "add_index").global([items]).args(args);
    };
    add(&mut graph, 1500, x, y);
    graph.kernel(program, "ask").global([N]).local([64]).args((y.read_write().element(), 0, 0));
    add(&mut graph, 1999, y, x);
    // `ask` has a loop, which a CPU keeps apart from kernels that have none.
    let is_gpu = crate::support::context(1).devices()[0].kind() == clflow::DeviceKind::Gpu;
    assert_launches(&compare(&graph), if is_gpu { 1 } else { 3 });
    assert_eq!(planned(&graph).traffic().launches, 1);
    graph.kernel(program, "ask").global([N]).local([32]).args((x.read_write().element(), 0, 0));
    assert_says(&planned(&graph), "their launches differ in shape");
}

#[test]
fn two_dimensional_launches_larger_than_their_buffers_fuse_even_with_flat_ones() {
    let ((mut graph, program), shape) = (graph(), [45, 50]);
    let all = [floats(&mut graph, "a", &shape), graph.output("b", shape), graph.output("c", shape)];
    for pair in all.windows(2) {
        let args = (pair[0].read().element(), pair[1].overwrite().element(), 50, 45);
        graph.kernel(program, "index_2d").global([56, 48]).local([8, 8]).args(args);
    }
    graph.kernel(program, "shift").global([2250]).args((
        all[2].read().element(),
        all[0].write().element(),
        1,
        2250,
    ));
    assert_launches(&compare(&graph), 1);
}

#[test]
fn nothing_fuses_across_a_halo_a_host_node_or_a_pin() {
    let (mut graph, program) = graph();
    let all = buffers(&mut graph, 2);
    stage(&mut graph, program, "scale", [all[0], all[1]], 2);
    let mut haloed = graph.clone();
    let args = (all[1].read().halo(1), all[2].overwrite().element(), 1, N);
    haloed.kernel(program, "shift").global([N]).args(args);
    assert_says(&planned(&haloed), "do not both use `t1` element by element");
    let mut pinned = graph.clone();
    stage(&mut pinned, program, "shift", [all[1], all[2]], 1).device(0);
    assert_says(&planned(&pinned), "devices or priorities differ");

    graph.host("look", (all[1].read(), all[2].overwrite()), |_| Ok(()));
    stage(&mut graph, program, "shift", [all[1], all[2]], 1);
    assert_says(&planned(&graph), "may have to run between them");
}

#[test]
fn callbacks_fire_for_each_fused_node_and_wait_for_nothing_long() {
    let ((mut graph, program), log) = (graph(), Log::default());
    let all = buffers(&mut graph, 2);
    stage(&mut graph, program, "scale", [all[0], all[1]], 2).name("first").on_complete(log.callback());
    let mut slow = graph.clone();
    stage(&mut graph, program, "shift", [all[1], all[2]], 1).name("second").on_complete(log.callback());
    assert_launches(&compare(&graph), 1);
    assert_eq!(log.take(), [["first: done"; 4], ["second: done"; 4]].concat());
    stage(&mut slow, program, "shift", [all[1], all[2]], 1).cost_us(1e4);
    assert_says(&planned(&slow), "that would delay a callback");
}

#[test]
fn a_loop_body_fuses_and_still_sees_its_counter() {
    let (mut graph, program) = graph();
    let all = buffers(&mut graph, 2);
    graph.repeat(5, |graph, round| {
        stage(graph, program, "shift", [all[2], all[1]], round + 1);
        stage(graph, program, "scale", [all[1], all[2]], 0.7);
    });
    assert_launches(&compare(&graph), 5);
}
