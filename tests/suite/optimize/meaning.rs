//! A copy of a kernel means what its source does, or the kernel is left alone.

use clflow::plan::Chain;
use clflow::{Graph, Machine, Options, Plan, Source};

use super::{N, assert_launches, assert_says, compare, compare_with, words};

/// Launches `k(x)` of a source three times over one work item.
fn thrice(source: impl Into<Source>) -> Graph {
    let mut graph = Graph::new();
    // SAFETY: every `k` here touches only `x[0]`.
    let program = unsafe { graph.program("main", source.into()) };
    let x = words(&mut graph, "x", &[1]);
    for _ in 0..3 {
        graph.kernel(program, "k").global([1]).args(x);
    }
    graph
}

fn adding(before: &str, value: &str) -> String {
    format!("{before}\nkernel void k(global uint* x) {{ x[0] = x[0] * 3 + ({value}); }}")
}

#[test]
fn names_are_told_apart_by_their_scopes() {
    for (before, value) in [
        (
            "enum { packed = 2 }; typedef struct __attribute__((packed)) { char a; int b; } P;",
            "sizeof(P) + packed",
        ),
        (
            "constant uint lo = 4; typedef struct { uint lo; } R; constant R r = {.lo = 6};",
            "r.lo + ((uint2)(lo, 1)).lo",
        ),
        ("typedef uint n; uint f(uint a) { uint n = a + 1; return n * n; }", "f((n)2)"),
        ("struct s { uint s; }; uint s(void) { struct s s = {get_work_dim()}; return s.s; }", "s()"),
        (
            "uint late(void); uint early(void) { return late(); } uint late(void) { return get_global_size(0); }",
            "early()",
        ),
    ] {
        assert_launches(&compare(&thrice(adding(before, value))), 1);
    }
}

#[test]
fn the_compiler_is_asked_about_its_own_macros() {
    for before in [
        "#ifdef CLK_LOCAL_MEM_FENCE\n#define K 2\n#else\n#define K 3\n#endif",
        "#ifndef FLT_EPSILON\n#define FLT_EPSILON 1\n#define K 2\n#else\n#define K 3\n#endif",
        "#if __OPENCL_VERSION__ > 120\n#if INT_MAX > 5\n#define K 2\n#else\n#define K 4\n#endif\n#else\n#define K 3\n#endif",
        "#undef min\n#ifdef cl_khr_fp16\n#define K 2\n#else\n#define K 3\n#endif",
    ] {
        assert_launches(&compare(&thrice(adding(before, "K"))), 1);
    }
    assert_launches(&compare(&thrice(Source::new(adding("", "7")).options("-cl-std=CL1.1"))), 1);
}

#[test]
fn what_a_copy_could_change_is_left_alone() {
    for (before, value, reason) in [
        ("enum { A = __LINE__ };\n\nenum { B = __LINE__ };", "B - A", "uses `__LINE__`"),
        (
            "#define J(a, b) a##b\n#define V(n) J(v, n)\nenum { v8 = 1, vCHAR_BIT = 2 };",
            "V(CHAR_BIT)",
            "`CHAR_BIT`",
        ),
    ] {
        let run = compare(&thrice(adding(before, value)));
        assert_launches(&run, 3);
        assert_says(&run.0, reason);
    }
}

#[test]
fn a_pragma_in_a_macro_still_forbids_contraction() {
    let before = "#define EXACT _Pragma(\"OPENCL FP_CONTRACT OFF\")\nEXACT
                  uint error(float a) { float square = a * a; return as_uint(a * a - square) + 1; }";
    assert_launches(&compare(&thrice(adding(before, "error(1.1f + x[0] % 7)"))), 1);
}

#[test]
fn what_a_batch_knows_of_a_launch_changes_no_rounding() {
    // A compiler that knew the count would unroll the loop, and might fuse each product into the next sum.
    let before = "uint fade(float f) {
        for (uint n = get_group_id(0) + 3; n > 0; n--) f = (f + 0.7f) * 0.3f;
        return as_uint(f + 0.1f) ^ as_uint(f / (get_local_size(0) + 2));
    }";
    let value = "fade(x[0] % 97) ^ fade(x[0] % 89) << 1 ^ fade(x[0] % 83) << 2 ^ fade(x[0] % 79) << 3";
    let graph = thrice(adding(before, value));
    compare(&graph);
    let mut machine = Machine::with_gpus(1);
    machine.devices[0].platform = "NVIDIA CUDA".into();
    assert_says(
        &Plan::new(&graph, &machine, &Options::new()).unwrap(),
        "`f` holds a product that a copy might round",
    );
}

#[test]
fn helpers_are_inlined_no_more_than_they_were() {
    let graph = thrice(adding("__attribute__((noinline)) uint f(uint a) { return a + 1; }", "f(f(1))"));
    let (plan, _) = compare(&graph);
    let helper = plan.generated_source().unwrap().lines().find(|line| line.contains("noinline")).unwrap();
    assert!(!helper.contains("INLINE"), "{helper}");
}

const WAITING: &str = "
    kernel void spread(global uint* x, uint n) {
        local uint first;
        if (get_local_id(0) == 0) first = x[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_global_id(0) < n) x[get_global_id(0)] += first + 1;
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (get_local_id(0) == 0) for (uint i = 0; i < n % 5; i++) x[get_global_id(0) + i] *= 3;
    }
    kernel void hoard(global uint* x) {
        uint all[5000];
        for (uint i = 0; i < 5000; i++) all[i] = x[0] + i;
        x[0] = all[x[1] % 5000];
    }
    kernel void count_down(global uint* left) { left[0]--; }";

#[test]
fn barriers_stay_right_in_a_row_and_in_loops() {
    let mut graph = Graph::new();
    // SAFETY: the launches below keep within `x`.
    let program = unsafe { graph.program("main", WAITING) };
    let x = words(&mut graph, "x", &[N]);
    let left = graph.buffer::<u32>("left", [1]);
    let spread = |graph: &mut Graph, items, n: u32| {
        graph.kernel(program, "spread").global([items]).local([32]).args((x, n));
    };
    (11..15).for_each(|n| spread(&mut graph, 32, n));
    graph.kernel(program, "hoard").global([1]).args(x);
    graph.repeat(6, |graph, _| spread(graph, N, 1999));
    graph.fill(left, 9);
    graph.repeat_while(left, 9, |graph, _| {
        spread(graph, N, 1998);
        graph.kernel(program, "count_down").global([1]).args(left);
    });
    for chain in [Chain::Auto, Chain::Always] {
        let (plan, _) = compare_with(&graph, 1, Options::new().chain(chain), |_| {});
        assert_says(&plan, "not batched: its kernel has large private arrays");
    }
}

#[test]
fn an_untested_driver_gets_no_barrier_in_generated_code() {
    let mut graph = Graph::new();
    // SAFETY: nothing runs.
    let program = unsafe { graph.program("main", WAITING) };
    let x = words(&mut graph, "x", &[N]);
    for _ in 0..4 {
        graph.kernel(program, "spread").global([32]).local([32]).args((x, 32_u32));
    }
    for _ in 0..4 {
        graph.kernel(program, "count_down").global([1]).args(x);
    }
    let mut machine = Machine::with_gpus(1);
    assert_eq!(Plan::new(&graph, &machine, &Options::new()).unwrap().traffic().launches, 1);
    machine.devices[0].platform = "AMD Accelerated Parallel Processing".into();
    let plan = Plan::new(&graph, &machine, &Options::new().chain(Chain::Always)).unwrap();
    assert_eq!(plan.traffic().launches, 5);
    assert!(
        !plan.generated_source().unwrap().split("\nkernel ").skip(1).any(|text| text.contains("barrier"))
    );
}

#[test]
fn a_launch_holds_few_kernels_that_may_be_slow() {
    let mut graph = Graph::new();
    // SAFETY: nothing runs.
    let program =
        unsafe { graph.program("main", "kernel void k(global uint* x) { while (*x % 9) *x += 1; }") };
    let x = words(&mut graph, "x", &[1]);
    for _ in 0..96 {
        graph.kernel(program, "k").global([1]).args(x);
    }
    let plan = Plan::new(&graph, &Machine::with_gpus(1), &Options::new()).unwrap();
    assert_eq!(plan.traffic().launches, 96 / 8);
}
