//! What is inferred of kernels with random indices covers all that they really touch.
//!
//! An access that is inferred too small leaves elements behind on the host or on another device, which a
//! run with nothing inferred shows.

use clflow::plan::Split;
use clflow::{Options, view};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::graph::cautious;
use super::{open, run};
use crate::support::seeds;

const KERNELS: usize = 10;
const ROWS: usize = 24;
const COLUMNS: usize = 20;

const HELPERS: &str = "
int limit(int v, int size) { if (v < 0) return 0; return v < size ? v : size - 1; }
int first_multiple(int from, int of) { for (int k = 0; k < 5; k++) if ((from + k) % of == 0) return k; return -1; }
uint at(global uint* p, int i) { return p[i]; }
";

fn pick<'t>(rng: &mut Rng, choices: &[&'t str]) -> &'t str {
    choices[rng.usize(..choices.len())]
}

/// An `int` that may have wrapped on its way, but never overflows a signed type.
fn integer(rng: &mut Rng, depth: usize) -> String {
    if depth == 0 {
        return match rng.u8(..4) {
            0 => rng.i8(-3..9).to_string(),
            _ => pick(rng, &["x", "y", "i", "a", "b", "w", "(int)get_local_id(0)", "(int)get_group_id(0)"])
                .into(),
        };
    }
    let left = integer(rng, depth - 1);
    let right = integer(rng, 0);
    let small = rng.u8(1..9);
    match rng.u8(..12) {
        0 => format!("(int)({})({left} * {small} - 90)", pick(rng, &["char", "uchar", "ushort"])),
        1 => format!("(int)(((uint){left} - {small}) {} 29)", pick(rng, &["%", ">>"])),
        2 => format!("(int)(((size_t){left} * 0x10000001u) % 77)"),
        3 => format!("({left} {} {small})", pick(rng, &["/", "%", "&", ">>", "|", "*"])),
        4 => format!("{}({left}, {right})", pick(rng, &["min", "max"])),
        5 => format!("limit({left}, {})", pick(rng, &["w", "h"])),
        6 => format!("({} ? {left} : {right})", condition(rng)),
        7 => format!("(int)(table[{small}] % 50)"),
        8 => format!("first_multiple({left}, {small})"),
        _ => format!("({left} {} {right})", pick(rng, &["+", "-"])),
    }
}

fn condition(rng: &mut Rng) -> String {
    let cast = pick(rng, &["", "", "(uint)", "(size_t)"]);
    let test =
        format!("{cast}{} {} {}", integer(rng, 0), pick(rng, &["<", "<=", ">", "==", "!="]), integer(rng, 0));
    match rng.u8(..5) {
        0 => format!("!({test} {} {})", pick(rng, &["&&", "||"]), condition(rng)),
        _ => test,
    }
}

fn index(rng: &mut Rng) -> String {
    match rng.u8(..3) {
        0 => format!("limit(y + {}, h) * w + clamp({}, 0, w - 1)", rng.i8(-2..3), integer(rng, 1)),
        _ => integer(rng, 2),
    }
}

fn statement(rng: &mut Rng, depth: usize) -> String {
    let variable = pick(rng, &["a", "b"]);
    let inside = "int j = INDEX; if (j >= 0 && j < w * h)".replace("INDEX", &index(rng));
    match rng.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => format!("{variable} = {} % 1000;", integer(rng, 2)),
        1 | 2 => {
            format!("{{ {inside} sum += {}; }}", pick(rng, &["in[j]", "at(in + 2, j - 2)", "*(&in[j])"]))
        }
        // Work items that meet here all store the same.
        3 => format!("{{ {inside} marks[j] = 7; }}"),
        4 => format!("if ({}) {{ out[i] = sum; {} }}", condition(rng), pick(rng, &["", "return;"])),
        5 | 6 => format!(
            "if ({}) {{ {} }} else {{ {} }}",
            condition(rng),
            statement(rng, depth - 1),
            statement(rng, depth - 1)
        ),
        _ => {
            let head = pick(
                rng,
                &["int k = 0; k < 3; k++", "uchar k = 254; k != 1; k++", "int k = x % 4; k > 0; k -= 2"],
            );
            let step = pick(rng, &["+= 3", "-= 1", "= k", "+= k % 2"]);
            format!("for ({head}) {{ {} {variable} {step}; }}", statement(rng, depth - 1))
        }
    }
}

fn generate(rng: &mut Rng) -> Value {
    let mut source = HELPERS.to_owned();
    let mut buffers = Map::new();
    let mut nodes = Vec::new();
    buffers.insert(
        "table".into(),
        json!({ "type": "u32", "data": (0..9).map(|_| rng.u32(..)).collect::<Vec<_>>() }),
    );
    for kernel in 0..KERNELS {
        let body: Vec<_> = (0..rng.u8(1..4)).map(|_| statement(rng, 2)).collect();
        source += &format!(
            "kernel void k{kernel}(global uint* in, global uint* out, global uint* marks, global uint* table, int w, int h) {{
                int x = get_global_id(0), y = get_global_id(1), i = y * w + x, a = 1, b = y;
                if (x >= w || y >= h) return;
                uint sum = 1;
                {}
                {}
            }}\n",
            body.join("\n"),
            pick(rng, &["out[i] = sum;", "out[i] = sum;", "out[i] += sum;", "if (x) out[i] = sum;"])
        );
        let names = ["in", "out", "marks"].map(|name| format!("{name}{kernel}"));
        for name in &names {
            let data: Vec<_> = (0..ROWS * COLUMNS).map(|_| rng.u32(..)).collect();
            buffers.insert(
                name.clone(),
                json!({ "type": "u32", "shape": [ROWS, COLUMNS], "data": data, "output": true }),
            );
        }
        let rows = [4, 8, ROWS, ROWS + 4][rng.usize(..4)];
        let args = json!([names[0], names[1], names[2], "table", COLUMNS, ROWS]);
        nodes.push(
            json!({ "kernel": format!("k{kernel}"), "global": [24, rows], "local": [8, 4], "args": args }),
        );
    }
    json!({ "params": { "key": 0 }, "programs": { "main": { "source": source } }, "buffers": buffers, "nodes": nodes })
}

#[test]
fn inferred_accesses_cover_what_kernels_touch() {
    let mut reports = String::new();
    for seed in seeds(2) {
        let graph = generate(&mut Rng::with_seed(seed));
        let (plain_path, plain) = open(&cautious(&graph), &format!("indices-{seed}-plain"));
        let (path, bare) = open(&graph, &format!("indices-{seed}"));
        let (_, wanted) = run(plain.graph(), 1, Options::new().optimize(false));
        let (plan, found) = run(bare.graph(), 2, Options::new().split(Split::Always));
        let report = view::plan_text(&plan);
        assert!(found == wanted, "the results of {} differ:\n{report}", path.display());
        reports += &report;
        [plain_path, path].iter().for_each(|path| std::fs::remove_file(path).unwrap());
    }
    assert!(reports.contains("overwrite `out") && !reports.contains("assumed"), "{reports}");
}
