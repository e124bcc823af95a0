//! Chains of kernels that divide their buffers in random ways give the same results fused and split.
//!
//! Many of the ways differ from another only slightly, so that taking one for the other would show.

use clflow::plan::Split;
use clflow::{Options, view};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::graph::cautious;
use super::indices::pick;
use super::{open, run};
use crate::support::seeds;

const CHAINS: usize = 4;
const STAGES: usize = 3;
/// More work items than would be batched.
const W: usize = 40;
const H: usize = 32;

/// A launch, and how its work items find their `x` and `y`. No two that go on have the same.
fn launch(rng: &mut Rng) -> (Value, &'static str) {
    let plane = "int x = get_global_id(0), y = get_global_id(1);";
    let flat = "int x = get_global_id(0) % w, y = get_global_id(0) / w;";
    let grouped = "int x = get_local_id(0), y = get_group_id(0);";
    match rng.u8(..12) {
        0 | 1 => (json!({ "global": [W, H] }), plane),
        2 => (json!({ "global": [W + 8, H + 4], "local": [8, 4] }), plane),
        3 => (json!({ "global": [W - 1, H - 2], "offset": [rng.u8(..2), rng.u8(..3)] }), plane),
        4 | 5 => (json!({ "global": [W * H + 8 * rng.usize(..9) - 16] }), flat),
        6 => (json!({ "global": [W * H], "local": [W], "offset": [rng.u8(..2)] }), grouped),
        7 => (
            json!({ "global": [W, 4, H / 4] }),
            "int x = get_global_id(0), y = 4 * get_global_id(2) + get_global_id(1);",
        ),
        8 => (json!({ "global": [H, W] }), "int y = get_global_id(0), x = get_global_id(1);"),
        9 => (
            json!({ "global": [W * H], "local": [8] }),
            "int y = get_global_id(0); for (int x = 0; x < w; x++)",
        ),
        10 => (
            json!({ "global": [W * H], "local": [8] }),
            "int x = get_global_id(0); for (int y = 0; y < h; y++)",
        ),
        _ => (json!({ "global": [W * H, 1] }), flat),
    }
}

/// Where a work item writes, which is nowhere that another does.
fn target(rng: &mut Rng) -> &'static str {
    let others = [
        "i + 1",
        "i + w",
        "y * w + w - 1 - x",
        "y * (w - 1) + x + y % 2 * w * h",
        "2 * i",
        "y * (w + 1) + x",
        "(y + 1) % h * w + x",
        "x ? -1 : y",
    ];
    if rng.bool() { "i" } else { pick(rng, &others) }
}

fn neighbour(rng: &mut Rng, id: &str, size: &str) -> String {
    let step = rng.i8(-2..3);
    match rng.u8(..6) {
        0 => format!("clamp({id} + {step}, 0, {size} - 1)"),
        1 => format!("({id} + {size} + {step}) % {size}"),
        2 => format!("({id} == 0 ? {size} - 1 : {id} - 1)"),
        3 => format!("({id} + {step})"),
        _ => id.into(),
    }
}

/// With `is_in_place`, both pointers are to one buffer.
fn kernel(rng: &mut Rng, name: &str, ids: &str, is_in_place: bool) -> String {
    let target = target(rng);
    let source = |rng: &mut Rng| match rng.u8(..3) {
        _ if is_in_place => target.to_owned(),
        0 => format!("{} * w + {}", neighbour(rng, "y", "h"), neighbour(rng, "x", "w")),
        _ => "i".into(),
    };
    let [first, second] = [source(rng), source(rng)];
    let store = pick(
        rng,
        &[
            "out[to] = sum;",
            "out[to] = sum;",
            "out[to] += sum;",
            "if (sum % 3) out[to] = sum;",
            "if (y > 2) out[to] = sum;",
        ],
    );
    // Every other element is then free for a second store.
    let beside = if target == "2 * i" {
        pick(rng, &["", "out[to + 1] = i;", "out[to + 1] = i;", "if (x) out[to + 1] = i;"])
    } else {
        ""
    };
    format!(
        "kernel void {name}(global uint* in, global uint* out, int w, int h) {{
            {ids} if (x < w && y < h) {{
                int i = y * w + x, to = {target}, a = {first}, b = {second};
                uint sum = i;
                if (a >= 0 && a < w * h) sum += 3 * in[a];
                if (b >= 0 && b < w * h) sum ^= in[b];
                if (to >= 0 && to < w * h) {{ {store} {beside} }}
            }}
        }}\n"
    )
}

fn generate(rng: &mut Rng) -> Value {
    let mut source = String::new();
    let mut buffers = Map::new();
    let mut nodes = Vec::new();
    let mut buffer = |rng: &mut Rng, is_output: bool| {
        let name = format!("b{}", buffers.len());
        let shape = [json!([W * H]), json!([H, W]), json!([W, H])][rng.usize(..3)].clone();
        let data: Vec<_> = (0..W * H).map(|_| rng.u32(..)).collect();
        buffers.insert(
            name.clone(),
            json!({ "type": "u32", "shape": shape, "data": data, "output": is_output }),
        );
        name
    };
    for _ in 0..CHAINS {
        let mut last = buffer(rng, true);
        let (mut node, mut ids) = launch(rng);
        for stage in 1..=STAGES {
            if rng.bool() {
                (node, ids) = launch(rng);
            }
            let is_in_place = stage < STAGES && rng.u8(..6) == 0;
            let is_output = stage == STAGES || rng.bool();
            let next = if is_in_place { last.clone() } else { buffer(rng, is_output) };
            let name = format!("k{}", nodes.len());
            source += &kernel(rng, &name, ids, is_in_place);
            node["kernel"] = json!(name);
            node["args"] = json!([last, next, W, H]);
            nodes.push(node.clone());
            last = next;
        }
    }
    json!({ "params": { "key": 0 }, "programs": { "main": { "source": source } }, "buffers": buffers, "nodes": nodes })
}

#[test]
fn inferred_divisions_cover_what_kernels_touch() {
    let mut reports = String::new();
    for seed in seeds(2) {
        let graph = generate(&mut Rng::with_seed(seed));
        let (plain_path, plain) = open(&cautious(&graph), &format!("divisions-{seed}-plain"));
        let (path, bare) = open(&graph, &format!("divisions-{seed}"));
        let (_, wanted) = run(plain.graph(), 1, Options::new().optimize(false));
        let (plan, found) = run(bare.graph(), 2 + seed as usize % 2, Options::new().split(Split::Always));
        assert!(found == wanted, "the results of {} differ:\n{}", path.display(), view::plan_text(&plan));
        reports += &view::plan_json(&plan);
        [plain_path, path].iter().for_each(|path| std::fs::remove_file(path).unwrap());
    }
    assert!(
        reports.contains("split over") && !reports.contains("assumed") && !reports.contains("does not build"),
        "{reports}"
    );
}
