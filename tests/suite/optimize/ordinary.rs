//! Kernels as people write them are optimised, and give the bits that they do when left alone.

use clflow::graph::Program;
use clflow::plan::Chain;
use clflow::{Graph, ImageFormat, Machine, Options, Plan};

use super::{
    N, assert_launches, assert_says, compare, compare_split, compare_with, floats, words, wraps_barriers,
};

fn program(graph: &mut Graph, name: &str, text: &str) -> Program {
    // SAFETY: each test launches its kernels within its buffers.
    unsafe { graph.program(name, text) }
}

/// Runs `k(x)` of each source in turn, over `items` floats.
fn in_turn(sources: &[String], items: usize) -> Graph {
    let mut graph = Graph::new();
    let x = floats(&mut graph, "x", &[items]);
    graph.mark_output(x);
    for (index, source) in sources.iter().enumerate() {
        let program = program(&mut graph, &format!("p{index}"), source);
        graph.kernel(program, "k").global([items]).args(x.read_write().element());
    }
    graph
}

/// A kernel that replaces its element `v` of `x` with `value`.
fn mapping(before: &str, inside: &str, value: &str) -> String {
    format!(
        "{before}\nkernel void k(global float* x) {{\n{inside}\n\
         size_t i = get_global_id(0); float v = x[i]; x[i] = {value}; }}"
    )
}

fn assert_fused_and_batched(sources: &[String]) {
    for items in [N, 32] {
        assert_launches(&compare(&in_turn(sources, items)), 1);
    }
}

/// The rounding error of a product, which is zero unless the product is fused into the difference.
const RESIDUE: &str = "float residue(float a) { float square = a * a; return a * a - square; }";

#[test]
fn a_contraction_pragma_keeps_its_scope_among_other_programs() {
    let on = "#pragma clang fp contract(on)";
    let value = "v + 1e6f * residue(v)";
    let sources = [
        mapping(&format!("{on}\n{RESIDUE}"), "", value),
        mapping(RESIDUE, on, value),
        mapping(RESIDUE, "", value),
    ];
    assert_fused_and_batched(&sources);

    let plan = Plan::new(&in_turn(&sources, N), &Machine::with_gpus(1), &Options::new()).unwrap();
    let lines: Vec<_> = plan.generated_source().unwrap().lines().collect();
    let before_pragmas: Vec<_> = lines.windows(2).filter(|pair| pair[1].contains("fp contract")).collect();
    assert_eq!(before_pragmas.len(), 3);
    assert!(before_pragmas.iter().all(|pair| pair[0].ends_with('{')), "{lines:#?}");
}

#[test]
fn a_later_pragma_overrules_an_earlier_one() {
    let before = format!("#pragma clang fp contract(on)\n#pragma clang fp contract(off)\n{RESIDUE}");
    let source = mapping(&before, "", "v + 1e6f * residue(v)");
    assert_fused_and_batched(&[source.clone(), source]);
}

#[test]
fn a_product_that_free_contraction_could_round_differently_is_left_alone() {
    let source = mapping(
        "#pragma clang fp contract(fast)",
        "float f = x[get_global_id(0)]; if (f > 9) f *= 0.3f;",
        "f + v",
    );
    let run = compare(&in_turn(&[source.clone(), source], N));
    assert_launches(&run, 2);
    assert_says(&run.0, "`f` holds a product");
}

#[test]
fn constant_tables_are_copied_from_either_scope() {
    assert_fused_and_batched(&[
        mapping("constant float table[] = {0.5f, 0.25f, 3};", "", "v * table[i % 3]"),
        mapping("", "constant float table[2][2] = {{1, 2 * 3}, {0.1f, 7}};", "v + table[i % 2][i / 2 % 2]"),
        mapping(
            "constant float table = 9; float f(constant float* p) { return p[1] + table; }",
            "const int n = 2; enum { A = n + 1 }; typedef struct { float w[n]; } Row;
             constant int rows = A; constant Row table[rows] = {{{1, A}}, {{2, n}}, {{3, 0.7f}}};",
            "v / f(table[i % rows].w)",
        ),
    ]);
}

#[test]
fn samplers_are_copied_from_either_scope() {
    const SAMPLER: &str =
        "sampler_t s = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR;";
    let mut graph = Graph::new();
    let format: ImageFormat = "r/f32".parse().unwrap();
    let image = graph.image::<f32>("image", format, [8, 8]);
    let pixels = floats(&mut graph, "pixels", &[64]);
    graph.copy(pixels, image);
    let x = floats(&mut graph, "x", &[N]);
    graph.mark_output(x);
    let outside =
        ["const", "constant", "static const"].map(|words| [format!("{words} {SAMPLER}"), String::new()]);
    let inside = ["const", "constant"].map(|words| [String::new(), format!("{words} {SAMPLER}")]);
    for (index, [before, inside]) in outside.into_iter().chain(inside).enumerate() {
        let text = format!(
            "{before} kernel void k(read_only image2d_t image, global float* x) {{ {inside}
                 size_t i = get_global_id(0);
                 x[i] += read_imagef(image, s, (float2)(i % 29 / 4.0f, {index})).x;
             }}"
        );
        let program = program(&mut graph, &format!("p{index}"), &text);
        graph.kernel(program, "k").global([N]).args((image.read(), x.read_write().element()));
    }
    assert_launches(&compare(&graph), 1);
}

#[test]
fn local_arrays_may_come_late_and_depend_on_their_kernel() {
    for declaration in [
        "#pragma clang fp contract(on)\nlocal uint tile[32];",
        "x[get_global_id(0)] += 1; if (x[get_global_id(0)] == 3) x[get_global_id(0)] = 5; local uint tile[32];",
        "const int half_size = 16; const size_t size = 2 * half_size; local uint tile[size + half_size];",
        "enum { ROWS = 4, COLUMNS = 8 }; typedef uint Cell; local Cell tile[ROWS * COLUMNS];",
        "constant uint size = 32; local uint tile[size];",
        "local uint tile[SIZE];",
    ] {
        let text = format!(
            "constant int SIZE = 32;
             kernel void k(global uint* x) {{\n{declaration}
                 tile[get_local_id(0)] = x[get_global_id(0)];
                 barrier(CLK_LOCAL_MEM_FENCE);
                 x[get_global_id(0)] = 3 * tile[31 - get_local_id(0)] + sizeof(tile);
             }}"
        );
        let launched = |items: usize| {
            let mut graph = Graph::new();
            let program = program(&mut graph, "main", &text);
            let x = words(&mut graph, "x", &[items]);
            for _ in 0..2 {
                graph.kernel(program, "k").global([items]).local([32]).args(x.read_write().element());
            }
            graph
        };
        if wraps_barriers() {
            assert_launches(&compare(&launched(32)), 1);
        }
        let is_split = compare_split(&launched(N), 2).0.generated_source().is_some();
        assert_eq!(is_split, super::splits_barriers(), "{declaration}");
        let described = Plan::new(&launched(32), &Machine::with_gpus(1), &Options::new()).unwrap();
        assert_eq!(described.traffic().launches, 1, "{declaration}");
    }
}

#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct Particle {
    position: f32,
    speed: f32,
}

const PARTICLES: &str = "
    typedef struct { float gain, offsets[3]; } Settings;
    typedef struct { float position, speed; } Particle;
    typedef global Particle* Particles;
    constant float drag[] = {0.9f, 0.7f};
    float slowed(constant float* table, size_t i, float speed) { return speed * table[i % 2]; }
    void push(global Particle* p, float by) { p->speed += by; }
    kernel void scale(constant Settings* settings, global float* x) {
        size_t i = get_global_id(0);
        x[i] = slowed(drag, i, x[i]) * settings->gain + (*settings).offsets[i % 3];
    }
    kernel void step(constant Settings* settings, Particles all) {
        size_t i = get_global_id(0);
        push(all + i, settings->gain);
        all[i].position += slowed(drag, i, all[i].speed);
    }";

#[test]
fn a_pointer_to_settings_does_not_keep_kernels_from_fusing() {
    let mut graph = Graph::new();
    let program = program(&mut graph, "main", PARTICLES);
    let settings = graph.data("settings", [4], &[1.1_f32, 2.0, 3.0, 4.0]);
    let x = floats(&mut graph, "x", &[N]);
    graph.mark_output(x);
    for _ in 0..3 {
        graph.kernel(program, "scale").global([N]).args((settings.read(), x.read_write().element()));
    }
    assert_launches(&compare(&graph), 1);
}

#[test]
fn kernels_are_fused_through_a_struct_of_one_program() {
    // In one kernel, a compiler might fuse the product that `slow` stores into the sum in `advance`.
    const MOVING: &str = "
        typedef struct { float position, speed; } Particle;
        kernel void slow(global Particle* all) { all[get_global_id(0)].speed *= 0.7f; }
        kernel void advance(global Particle* all) {
            global Particle* own = all + get_global_id(0);
            own->position += own->speed;
        }";
    let moving = |second_source: &str| {
        let mut graph = Graph::new();
        let first = program(&mut graph, "first", MOVING);
        let second = program(&mut graph, "second", second_source);
        let values: Vec<_> =
            (0..N).map(|at| Particle { position: at as f32 / 7.0, speed: 3.1 * at as f32 }).collect();
        let particles = graph.data("particles", [N], &values);
        graph.mark_output(particles);
        graph.kernel(first, "slow").global([N]).args(particles.read_write().element());
        graph.kernel(second, "advance").global([N]).args(particles.read_write().element());
        compare(&graph)
    };
    assert_launches(&moving(MOVING), 1);
    let apart = moving(&format!("// Another program.\n{MOVING}"));
    assert_launches(&apart, 2);
    assert_says(&apart.0, "as the same struct of one program");
}

#[test]
fn kernels_over_structs_are_batched_and_chained() {
    let stepping = |items: usize| {
        let mut graph = Graph::new();
        let program = program(&mut graph, "main", PARTICLES);
        let settings = graph.data("settings", [4], &[1.1_f32, 2.0, 3.0, 4.0]);
        let particles = floats(&mut graph, "particles", &[items, 2]);
        graph.mark_output(particles);
        graph.repeat(4, |graph, _| {
            graph.kernel(program, "step").global([items]).args((settings.read(), particles.read_write()));
        });
        graph
    };
    assert_launches(&compare(&stepping(32)), 1);
    compare_with(&stepping(N), 1, Options::new().chain(Chain::Always), |_| {});
    let described = Plan::new(&stepping(N), &Machine::with_gpus(1), &Options::new()).unwrap();
    assert_eq!(described.traffic().launches, 1);
}
