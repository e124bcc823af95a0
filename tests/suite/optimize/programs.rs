//! What the optimiser makes of programs' text and options.

use clflow::{Graph, Machine, Options, Plan, Source};

use super::fuse::{buffers, stage};
use super::{assert_launches, assert_says, compare};

const HEAD: &str = "kernel void k(global const float* in, global float* out, float k, uint n)";

/// A chain with the kernel `k` of each source.
fn chain(sources: &[Source]) -> Graph {
    let mut graph = Graph::new();
    let all = buffers(&mut graph, sources.len());
    for (index, source) in sources.iter().enumerate() {
        // SAFETY: every `k` here reads and writes only its own element.
        let program = unsafe { graph.program(&format!("p{index}"), source.clone()) };
        stage(&mut graph, program, "k", [all[index], all[index + 1]], 1.5);
    }
    graph
}

fn source(before: &str, value: &str) -> Source {
    Source::new(format!("{before}\n{HEAD} {{ size_t i = get_global_id(0); out[i] = {value}; }}"))
}

#[test]
fn programs_with_clashing_names_macros_and_headers_share_one_launch() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("common.h"), "#pragma once\ntypedef struct { float f; } T;\n").unwrap();
    let shared =
        "enum { E = C }; constant float table[] = {C, 2}; float f(float x) { return x * table[0] + E; }";
    let included = "#include \"common.h\"\n#include \"common.h\"\nfloat f(T t) { return t.f - 1; }";
    let graph = chain(&[
        source(shared, "f(in[i])").options("-D C=3"),
        source(shared, "f(in[i])").options("-DC=5 -w"),
        source(included, "f((T){in[i]})").path(folder.path().join("main.cl")),
        source(
            "#ifndef C\n#define C 7\n#endif\ntypedef float T; constant T x = C;",
            "((float2)(in[i], x)).x * x",
        ),
    ]);
    assert_launches(&compare(&graph), 1);
    let described = Plan::new(&graph, &Machine::with_gpus(1), &Options::new()).unwrap();
    assert_says(&described, "includes \"common.h\", which was not read");
}

#[test]
fn hidden_barriers_output_and_other_options_are_left_alone() {
    let plain = || source("", "in[i] + k");
    for (other, reason) in [
        (source("#define J(a, b) a##b", "(J(bar, W)(0), in[i])").options("-D barW=barrier"), "barriers"),
        (source("", "printf(\"\") + in[i]"), "uses `printf`"),
        (plain().options("-cl-fast-relaxed-math"), "has the options `-cl-fast-relaxed-math`"),
    ] {
        let plan =
            Plan::new(&chain(&[plain(), plain(), other]), &Machine::with_gpus(1), &Options::new()).unwrap();
        assert_eq!(plan.traffic().launches, 2);
        assert_says(&plan, reason);
    }
}
