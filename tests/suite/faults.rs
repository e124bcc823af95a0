//! What is certainly wrong in a kernel is refused with its file and line, and nothing else is.

use clflow::graph::{KernelArgs, Read, Write};
use clflow::{Buffer, Graph, Machine, Options, Plan, Source, view};

use crate::cli::Folder;
use crate::support::runtime;

const LEN: usize = 1000;

/// `statements` are on line 4, and run in 1,024 work items for `n` = 1,000 elements.
fn graph<A: KernelArgs>(statements: &str, declare: fn(Buffer<f32>, Buffer<f32>) -> A) -> Graph {
    let text = format!(
        "float at(global float* p, int i) {{ return p[i]; }}
         kernel void k(global float* in, global float* out, int n, int free) {{
             int i = get_global_id(0);
             {statements}
         }}"
    );
    let mut graph = Graph::new();
    // SAFETY: it never runs.
    let program = unsafe { graph.program("main", Source::new(text).path("k.cl")) };
    let [a, b] = ["a", "b"].map(|name| graph.output::<f32>(name, [LEN]));
    let free = graph.param("free", 5000);
    graph.kernel(program, "k").global([1024]).local([64]).args(declare(a, b)).args((LEN, free));
    graph
}

fn refusal<A: KernelArgs>(statements: &str, declare: fn(Buffer<f32>, Buffer<f32>) -> A) -> Option<String> {
    let plan = Plan::new(&graph(statements, declare), &Machine::with_gpus(1), &Options::new());
    plan.err().map(|error| error.to_string())
}

#[track_caller]
fn assert_refused(refusal: Option<String>, words: &str) {
    assert!(refusal.as_ref().is_some_and(|text| text.contains(words)), "{refusal:?} lacks {words:?}");
}

fn bare(a: Buffer<f32>, b: Buffer<f32>) -> (Buffer<f32>, Buffer<f32>) {
    (a, b)
}

#[test]
fn an_access_outside_a_buffer_is_refused() {
    for (statements, words) in [
        (
            "out[i] = 1;",
            "k.cl:4: work item [1023] writes element 1023 of `b` through `out`, but it has only 1000",
        ),
        ("if (i <= n) out[i] = 1;", "work item [1000] writes element 1000 of `b`"),
        ("if (i < n) out[i] = at(in, i + 1);", "k.cl:1: work item [999] reads element 1000 of `a`"),
        ("if (i < n) out[i] = in[i - 1];", "work item [0] reads element -1 of `a`"),
        ("for (int k = 0; k <= n; k++) out[0] += in[k];", "reads element 1000 of `a`"),
        ("for (size_t k = i; k < 2 * n; k += 1024) out[k] = 0;", "of `b`"),
        (
            "for (int r = 0; r < 11; r++) for (int c = 0; c < 91; c++) out[0] = in[91 * r + c];",
            "element 1000 of `a`",
        ),
        (
            "if (in[0] > 0) out[0] = 1; else out[1] = 1; while (in[1] > 0) out[2] = 0; out[n] = 1;",
            "element 1000 of `b`",
        ),
        ("if (i < 250) vstore4(0, i, out + 1);", "work item [249] writes element 1000 of `b`"),
        ("if (i == 0) atomic_add((global int*)out + n, 1);", "element 1000 of `b`"),
    ] {
        assert_refused(refusal(statements, bare), words);
    }
}

#[test]
fn what_is_only_possibly_wrong_is_not_refused() {
    for statements in [
        "if (i < free) out[i] = 1;",
        "out[(int)in[0]] = 1;",
        "if (in[0] > 0) out[i] = 1;",
        "if (in[0] > 0) return; out[i] = 1;",
        "for (int k = 0; k < 3; k++) if (in[k] > 0) return; out[i] = 1;",
        "for (int k = 0; k < 2 * n; k++) { if (in[k] == 0) break; }",
        "for (int k = 0; k < 2 * n; k++) { if (k < n) out[k] = 1; }",
        "for (int k = 0; k < 2 * n; k++) { out[k] = 1; if (in[0] > 0) k += 3 * n; }",
        "for (int k = n; k < n; k++) out[k] = 1;",
        "switch (free) { case 1: return; case 2: out[i] = 1; } out[i] = 1;",
        "if (i * i < n) out[i * i] = 1;",
        "if (i % 2 == 0 && i <= n + 1 && i != n) out[i] = 1;",
        "global float* p = out + n; if (p - out < n) *p = 1; out[0] = sizeof in[n];",
        "global float* p = in; while (free--) p = out - n; p[n] = 1;",
        "if (i == 0) ((global float4*)(out + n - 1))->x = 1;",
        "\n#ifdef __SOME_VENDOR__\nif (i < n)\n#endif\nout[i] = 1;",
    ] {
        assert_eq!(refusal(statements, bare), None, "{statements}");
    }
}

#[test]
fn a_broken_declaration_is_refused() {
    let modes = |a: Buffer<f32>, b: Buffer<f32>| (a.read(), b.write());
    assert_refused(
        refusal("in[(int)out[0]] = 0;", modes),
        "writes to `a` through `in`, but it is declared `read`",
    );
    assert_eq!(refusal("if (free) in[0] = 0; atomic_add((global int*)in, 0);", modes), None);

    let ranges = |a: Buffer<f32>, b: Buffer<f32>| (a.read().range(..500), b.write());
    assert_refused(refusal("if (i < n) out[i] = in[i];", ranges), "outside its declared range 0..500");

    type Declare = fn(Buffer<f32>, Buffer<f32>) -> (Read<f32>, Write<f32>);
    let patterns: Declare = |a, b| (a.read().halo(1), b.overwrite().element());
    assert_eq!(refusal("if (i < n) out[i] = in[min(i + 1, n - 1)];", patterns), None);
    assert_refused(
        refusal("if (i < n) out[i] = in[min(i + 2, n - 1)];", patterns),
        "outside its declared halo of 1",
    );
    assert_refused(
        refusal("if (i < n) out[n - 1 - i] = 0;", patterns),
        "not its own as the pattern `element` promises",
    );

    // One argument may declare what is done through another.
    assert_eq!(refusal("in[0] = 0;", |a, _| (a.read(), a.write())), None);
}

#[test]
fn packed_triples_that_would_be_overrun_are_refused() {
    let text =
        "kernel void k(global float3* p, int n) { if (get_global_id(0) < n) p[get_global_id(0)] = 1; }";
    let compile = |count: usize| {
        let mut graph = Graph::new();
        // SAFETY: it never runs.
        let program = unsafe { graph.program("main", text) };
        let points = graph.output::<f32>("points", [3 * 100]);
        graph.kernel(program, "k").global([100]).args((points, count));
        runtime(1).compile(&graph).err().map(|error| error.to_string())
    };
    assert_refused(compile(100), "use `vload3` and `vstore3` on packed triples");
    assert_eq!(compile(75), None);
}

#[test]
fn the_command_names_the_line_of_a_header() {
    let folder = Folder::new(
        "programs.main.source = '''\n#include \"put.h\"\nkernel void k(global float* x) { put(x); }'''\n\
         buffers.x = { type = 'f32', shape = [4] }\nnodes = [{ kernel = 'k', global = [5], args = ['x'] }]",
    );
    folder.write("put.h", "void put(global float* to) {\n    to[get_global_id(0)] = 1;\n}\n");
    let ended = folder.expect(2, "run g.toml");
    assert!(ended.err.contains("put.h:2: work item [4] writes element 4 of `x`"), "{ended:?}");
}

#[test]
fn plan_and_why_name_the_line_that_stands_in_the_way() {
    for (statements, words) in [
        ("out[(int)in[0]] = 1;", "its index could be anything at k.cl:4"),
        ("*(free ? in : out) = 1;", "its pointer is lost sight of at k.cl:4"),
        ("again: goto again;", "assumed, because its kernel uses `goto` (k.cl:4)"),
    ] {
        let mut graph = graph(statements, bare);
        let b = graph.find::<f32>("b").unwrap();
        graph.host("look", b.read(), |_| Ok(()));
        let plan = Plan::new(&graph, &Machine::with_gpus(1), &Options::new()).unwrap();
        for text in [view::plan_json(&plan), view::why(&plan, "k", "look").unwrap()] {
            assert!(text.contains(words), "{text}");
        }
    }
    let plan = Plan::new(
        &graph("out[2 * get_group_id(0) + (i > 5)] = 1;", bare),
        &Machine::with_gpus(1),
        &Options::new(),
    )
    .unwrap();
    assert!(view::plan_json(&plan).contains("write `b` 0..32 by a block of 2 for each group"));
    let plan = Plan::new(&graph("out[i % 7] = 1;", bare), &Machine::with_gpus(1), &Options::new()).unwrap();
    assert!(view::plan_json(&plan).contains("work items may share an element at k.cl:4"));
}
