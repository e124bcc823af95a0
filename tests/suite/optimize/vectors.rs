//! Patterns on pointers to vectors, and on launches with a work item for each row.

use clflow::Graph;
use clflow::graph::Program;

use super::{N, assert_launches, compare, compare_split, floats};
use crate::support::runtime;

const SOURCE: &str = "
    #define I (get_global_id(1) * get_global_size(0) + get_global_id(0))
    kernel void turn(global const float4* in, global float4* out) { out[I] = in[I].yzwx * 0.3f; }
    kernel void add(global const float4* in, global float4* out) { out[I].xy += in[I].zw; }
    kernel void halve(global float2* x) { x[I] *= 0.5f; }
    kernel void behind(global const float4* in, global float4* out) { out[I] = in[I ? I - 1 : 0]; }
    kernel void previous(global const float* in, global float* out) { out[I] = in[I ? I - 1 : 0]; }
    kernel void row_ends(global const float* in, global float* out) { out[I] = in[I * 5] + in[I * 5 + 4]; }
";

fn graph() -> (Graph, Program) {
    let mut graph = Graph::new();
    // SAFETY: each test launches these within its buffers, and one that breaks a pattern only checks it.
    let program = unsafe { graph.program("main", SOURCE) };
    (graph, program)
}

fn violations(graph: &Graph) -> usize {
    runtime(1).check_accesses(graph, |_| Ok(())).unwrap().len()
}

#[test]
fn kernels_on_vectors_are_fused_split_and_found_honest() {
    for (shape, global) in
        [(&[N, 4][..], &[N][..]), (&[4 * N], &[N]), (&[64, 32, 4], &[32, 64]), (&[64, 128], &[32, 64])]
    {
        let (mut graph, program) = graph();
        let (x, y) = (floats(&mut graph, "x", shape), floats(&mut graph, "y", shape));
        let between = graph.buffer::<f32>("between", shape);
        graph.mark_output(y);
        graph
            .kernel(program, "turn")
            .global(global)
            .args((x.read().element(), between.overwrite().element()));
        graph.kernel(program, "add").global(global).args((between.read().element(), y.write().element()));
        let fused = compare(&graph);
        assert_launches(&fused, 1);
        assert_eq!(fused.0.bytes_per_device(), [2 * 16 * N as u64], "`between` is never stored");
        assert_eq!(compare_split(&graph, 3).1.traffic.launches_per_device, [1; 3]);
        assert_eq!(violations(&graph), 0);
    }
}

#[test]
fn vectors_of_different_widths_are_not_fused() {
    let (mut graph, program) = graph();
    let (x, y) = (floats(&mut graph, "x", &[N, 4]), graph.output::<f32>("y", [N, 4]));
    graph.kernel(program, "turn").global([N]).args((x.read().element(), y.overwrite().element()));
    graph.kernel(program, "halve").global([2 * N]).args(y.read_write().element());
    assert_launches(&compare(&graph), 2);
    assert_launches(&compare_split(&graph, 2), 4);
}

#[test]
fn a_halo_counts_vectors_which_stay_aligned_beside_a_halo_of_scalars() {
    let (mut graph, program) = graph();
    let (x, y) = (floats(&mut graph, "x", &[4 * N]), graph.output::<f32>("y", [4 * N]));
    let z = graph.output::<f32>("z", [4 * N]);
    graph.kernel(program, "behind").global([N]).args((x.read().halo(1), y.overwrite().element()));
    graph.kernel(program, "previous").global([4 * N]).args((y.read().halo(1), z.overwrite().element()));
    let (plan, stats) = compare_split(&graph, 2);
    assert_eq!(stats.traffic.launches_per_device, [2, 2]);
    assert_eq!(plan.bytes_per_device()[1] % 16, 0, "the later windows start at whole vectors");
    assert_eq!(violations(&graph), 0);

    graph.kernel(program, "behind").global([N]).args((x.read().element(), y.overwrite().element()));
    assert_eq!(violations(&graph), 1);
}

#[test]
fn a_work_item_for_each_row_finds_its_row_on_every_device() {
    let (mut graph, program) = graph();
    let (matrix, sums) = (floats(&mut graph, "matrix", &[N, 5]), graph.output::<f32>("sums", [N]));
    graph.kernel(program, "row_ends").global([N]).args((matrix.read().halo(0), sums.overwrite().element()));
    assert_launches(&compare_split(&graph, 2), 2);
    assert_eq!(violations(&graph), 0);
}
