//! Kernels fuse and split by how their text divides a buffer, whatever shape that was declared with.

use bytemuck::{Pod, Zeroable};
use clflow::{Graph, Machine, Options, Plan};

use super::{assert_launches, assert_says, compare, compare_split, floats};

const W: usize = 48;
const H: usize = 64;

const KERNELS: &str = "
    #define KERNEL(name) kernel void name(global float* in, global float* out, int w, int h)
    #define PLANE int x = get_global_id(0), y = get_global_id(1); if (x >= w || y >= h) return
    KERNEL(plane) { PLANE; out[y * w + x] = in[y * w + x] + y; }
    KERNEL(volume) { int i = (get_global_id(2) * 8 + get_global_id(1)) * w + get_global_id(0); out[i] = in[i] + i; }
    KERNEL(flat) { int i = get_global_id(0); if (i < w * h) out[i] = 3 * in[i] + i; }
    KERNEL(clamped) { PLANE; out[y * w + x] = in[max(y - 2, 0) * w + min(x + 1, w - 1)]; }
    KERNEL(wrapped) { PLANE; out[y * w + x] = in[(y + 1) % h * w + x] + in[(y ? y - 1 : h - 1) * w + (x + w - 1) % w]; }
    KERNEL(inner) { PLANE; if (x < w - 2 && y < h - 2) out[(y + 1) * w + x + 1] = in[y * w + x]; }
    KERNEL(rows) { int y = get_global_id(0); if (y < h) for (int x = 0; x < w; x++) out[y * w + x] = in[y * w + w - 1 - x] + 1; }
    KERNEL(columns) { int x = get_global_id(0); if (x < w) for (int y = 1; y < h; y++) out[y * w + x] = in[(y - 1) * w + x] + 1; }
    KERNEL(sums) {
        local float all[48];
        all[get_local_id(0)] = in[get_group_id(0) * 48 + 47 - get_local_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0) out[get_group_id(0)] = all[0] + all[47];
    }";

/// Each kernel reads what the one before wrote.
fn stages(shape: &[usize], kernels: &[&str]) -> Graph {
    let mut graph = Graph::new();
    // SAFETY: each kernel stays within buffers of `W` x `H` elements.
    let program = unsafe { graph.program("main", KERNELS) };
    let mut last = floats(&mut graph, "b0", shape);
    for (index, &kernel) in kernels.iter().enumerate() {
        let next = graph.buffer::<f32>(&format!("b{}", index + 1), shape);
        let launch = graph.kernel(program, kernel).args((last, next, W, H));
        match kernel {
            "flat" => launch.global([W * H + 64]),
            "volume" => launch.global([W, 8, H / 8]),
            "rows" | "columns" => launch.global([2048]),
            "sums" => launch.global([W * H]).local([W]),
            _ => launch.global([W + 8, H + 8]).local([8, 8]),
        };
        last = next;
    }
    graph.mark_output(last);
    graph
}

#[test]
fn launches_of_any_axes_over_the_same_elements_fuse() {
    for shape in [&[W * H][..], &[H, W], &[W, H]] {
        for kernels in [["plane", "flat", "plane"], ["flat", "volume", "flat"]] {
            let run = compare(&stages(shape, &kernels));
            assert_launches(&run, 1);
            assert_eq!(run.0.bytes_per_device(), [2 * 4 * (W * H) as u64]);
        }
    }
    let (plan, _) = compare_split(&stages(&[W * H], &["flat", "plane"]), 2);
    assert_says(&plan, "fused into one launch");
    assert_says(&plan, "split over 2 devices");
}

#[test]
fn rows_fuse_with_rows_and_columns_with_columns() {
    assert_launches(&compare(&stages(&[H, W], &["rows", "rows"])), 1);
    assert_launches(&compare(&stages(&[H, W], &["columns", "columns"])), 1);
    assert_launches(&compare(&stages(&[H, W], &["rows", "columns"])), 2);
}

#[test]
fn halos_rows_and_blocks_are_split() {
    for (kernel, words) in [
        ("clamped", "by rows of 48 with a halo of 2"),
        ("wrapped", "by rows of 48 with a wrapped halo of 1"),
        ("inner", "write `b1` by rows of 48"),
        ("rows", "write `b1` by 48 elements for each item"),
        ("sums", "overwrite `b1` 0..64 by a block of 1 for each group"),
    ] {
        let (plan, stats) = compare_split(&stages(&[W * H], &[kernel; 2]), 2);
        assert_says(&plan, words);
        let may_split = kernel != "sums" || super::splits_barriers();
        assert_says(
            &plan,
            if may_split { "split over 2 devices" } else { "not trusted to copy its barriers" },
        );
        let moved = stats.traffic.bytes_between_devices;
        // Two rows each way, and the eight that the spare work items would wrap round to.
        assert!(moved <= 12 * 4 * W as u64, "{kernel} moves {moved} bytes");
    }
}

#[test]
fn several_stores_may_overwrite_together() {
    for (stores, mode) in [
        ("p[2] = 1; if (p[3] > 0) p[0] = 1; else p[0] = 2; p[1] = 1;", "read_write"),
        ("p[2] = 1; if (i % 5) p[0] = 1; else p[0] = 2; p[1] = 1;", "overwrite"),
        ("vstore2(1, 0, p + 1); p[0] = 1; p[1] += p[0];", "overwrite"),
        ("p[0] = 1; p[1] = p[2]; p[2] = 1;", "read_write"),
        ("p[0] = 1; p[2] = 1;", "write"),
        ("p[0] = 1; p[1] = 1; if (i % 5) p[2] = 1;", "write"),
        ("p[0] = 1; p[1] = 1; p[1 + (i > 5)] = 1;", "write"),
        ("if (i % 5) p[0] = 1; else p[1] = 1; p[2] = 1;", "write"),
    ] {
        let text = format!(
            "kernel void k(global float* out) {{ int i = get_global_id(0); global float* p = out + 3 * i; if (i < 100) {{ {stores} }} }}"
        );
        let mut graph = Graph::new();
        // SAFETY: it is only planned.
        let program = unsafe { graph.program("main", text) };
        let out = graph.output::<f32>("out", [600]);
        graph.kernel(program, "k").global([128]).args(out);
        let plan = Plan::new(&graph, &Machine::with_gpus(1), &Options::new()).unwrap();
        assert_says(&plan, &format!("inferred: {mode} `out`"));
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Body {
    mass: f32,
    hits: i32,
    speed: [f32; 2],
}

#[test]
fn structs_are_divided_as_numbers_are() {
    let text = "typedef struct { float mass; int hits; float speed[2]; } Body;
        kernel void weigh(global Body* from, global Body* to) {
            global Body* own = to + get_global_id(0);
            own->mass = 2 * from[get_global_id(0)].mass + 1;
            atomic_inc(&own->hits);
        }";
    let graph = |items: usize| {
        let mut graph = Graph::new();
        // SAFETY: it runs only with a work item for each element.
        let program = unsafe { graph.program("main", text) };
        let [from, to] = ["from", "to"].map(|name| graph.output::<Body>(name, [W * H]));
        graph.kernel(program, "weigh").global([items]).args((from, to));
        graph
    };
    let (plan, _) = compare_split(&graph(W * H), 2);
    assert_says(&plan, "read `from` by element, read_write `to` by element");
    assert_says(&plan, "split over 2 devices");
    let error = Plan::new(&graph(W * H + 1), &Machine::with_gpus(1), &Options::new()).unwrap_err();
    assert!(error.to_string().contains("reads element 3072 of `from`"), "{error}");
}
