//! Bare buffers plan as well as annotated ones.

use clflow::{Graph, Machine, Options, Plan};

use super::{assert_launches, assert_says, compare, compare_split, floats};

const SHAPE: [usize; 2] = [60, 50];

const KERNELS: &str = "
    #define INSIDE int x = get_global_id(0), y = get_global_id(1); if (x >= w || y >= h) return
    kernel void scale(global float* in, global float* out, int w, int h) {
        INSIDE;
        out[y * w + x] = 3 * in[y * w + x];
    }
    kernel void smooth(global float* in, global float* out, int w, int h) {
        INSIDE;
        out[y * w + x] = in[max(y - 1, 0) * w + x] + in[min(y + 1, h - 1) * w + x];
    }
    kernel void sneak(global float* in, const global float* out, int w, int h) {
        INSIDE;
        ((global float*)out)[y * w + x] = in[0] + 1;
    }
    kernel void depends(global float* in, global float* out, int w, int h) {
        INSIDE;
    #ifdef __SOME_VENDOR__
        in[y * w + x] = 0;
    #endif
        out[y * w + x] = 1;
    }
    kernel void jump(global float* in, global float* out, int w, int h) { goto end; end: out[0] = 1; }";

/// Each kernel reads what the one before wrote.
fn stages(kernels: &[&str]) -> Graph {
    let mut graph = Graph::new();
    // SAFETY: each kernel stays within buffers of `SHAPE`.
    let program = unsafe { graph.program("main", KERNELS) };
    let mut last = floats(&mut graph, "b0", &SHAPE);
    for (index, kernel) in kernels.iter().enumerate() {
        let next = graph.buffer::<f32>(&format!("b{}", index + 1), SHAPE);
        graph.kernel(program, kernel).global([56, 64]).local([8, 8]).args((last, next, 50, 60));
        last = next;
    }
    graph.mark_output(last);
    graph
}

#[test]
fn plain_kernels_fuse_and_need_no_temporaries() {
    let run = compare(&stages(&["scale"; 3]));
    assert_launches(&run, 1);
    assert_eq!(run.0.bytes_per_device(), [2 * 4 * 3000]);
    assert_says(&run.0, "inferred: read `b0` by element, overwrite `b1` by element");
}

#[test]
fn a_plain_stencil_is_split() {
    let (plan, _) = compare_split(&stages(&["smooth"; 2]), 2);
    assert_says(&plan, "read `b0` with a halo of 1");
    assert_says(&plan, "split over 2 devices");
}

#[test]
fn a_write_counts_even_through_const_or_for_another_compiler() {
    assert_says(&compare(&stages(&["sneak"])).0, "read `b0` 0..1, overwrite `b1`");
    assert_says(&compare(&stages(&["depends"])).0, "inferred: write `b0`");
}

#[test]
fn a_kernel_that_cannot_be_read_may_write_everything() {
    let plan = Plan::new(&stages(&["jump"]), &Machine::with_gpus(1), &Options::new()).unwrap();
    assert_says(
        &plan,
        "assumed, because its kernel uses `goto` (<source>:22): read_write `b0`, read_write `b1`",
    );
}
