//! What is inferred of kernels with random indices covers all that they really touch.
//!
//! An access that is inferred too small leaves elements behind on the host or on another device, which a
//! run with nothing inferred shows.

use clflow::plan::Split;
use clflow::{Graph, Machine, Options, Plan, view};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::graph::cautious;
use super::{open, run};
use crate::support::{runtime, seeds};

const KERNELS: usize = 10;
const ROWS: usize = 24;
const COLUMNS: usize = 20;

const HELPERS: &str = "
int limit(int v, int size) { if (v < 0) return 0; return v < size ? v : size - 1; }
int first_multiple(int from, int of) { for (int k = 0; k < 5; k++) if ((from + k) % of == 0) return k; return -1; }
uint at(global uint* p, int i) { return p[i]; }
";

pub fn pick<'t>(rng: &mut Rng, choices: &[&'t str]) -> &'t str {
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
    let inside = "int j = INDEX; if (INSIDE(j))".replace("INDEX", &index(rng));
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

/// It touches `in` and `marks` only where the macro `INSIDE` holds of the index.
fn kernel_text(rng: &mut Rng, number: usize) -> String {
    let body: Vec<_> = (0..rng.u8(1..4)).map(|_| statement(rng, 2)).collect();
    format!(
        "kernel void k{number}(global uint* in, global uint* out, global uint* marks, global uint* table, int w, int h) {{
            int x = get_global_id(0), y = get_global_id(1), i = y * w + x, a = 1, b = y;
            if (x >= w || y >= h) return;
            uint sum = 1;
            {}
            {}
        }}\n",
        body.join("\n"),
        pick(rng, &["out[i] = sum;", "out[i] = sum;", "out[i] += sum;", "if (x) out[i] = sum;"])
    )
}

fn generate(rng: &mut Rng) -> Value {
    let mut source = format!("#define INSIDE(j) (j >= 0 && j < w * h)\n{HELPERS}");
    let mut buffers = Map::new();
    let mut nodes = Vec::new();
    buffers.insert(
        "table".into(),
        json!({ "type": "u32", "data": (0..9).map(|_| rng.u32(..)).collect::<Vec<_>>() }),
    );
    for kernel in 0..KERNELS {
        source += &kernel_text(rng, kernel);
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

/// A graph that launches these kernels, and the `table` that each is given.
fn launches(inside: &str, kernels: &str, numbers: &[usize]) -> (Graph, Vec<clflow::Buffer<u32>>) {
    let mut graph = Graph::new();
    // SAFETY: a graph is run only with an `INSIDE` that keeps its kernels within their buffers.
    let program = unsafe { graph.program("main", format!("#define INSIDE(j) {inside}\n{HELPERS}{kernels}")) };
    let mut tables = Vec::new();
    for number in numbers {
        let [input, out, marks] = ["in", "out", "marks"]
            .map(|name| graph.buffer::<u32>(&format!("{name}{number}"), [ROWS, COLUMNS]));
        let table = graph.output::<u32>(&format!("table{number}"), [9 + ROWS * COLUMNS]);
        let args =
            (input.read_write(), out.read_write(), marks.read_write(), table.read_write(), COLUMNS, ROWS);
        graph.kernel(program, &format!("k{number}")).global([24, ROWS + 4]).local([8, 4]).args(args);
        tables.push(table);
    }
    (graph, tables)
}

#[test]
fn a_work_item_that_is_blamed_really_leaves_its_buffer() {
    let mut blamed_in_all = 0;
    for seed in seeds(2) {
        let rng = &mut Rng::with_seed(seed);
        let kernels: String = (0..2 * KERNELS).map(|number| kernel_text(rng, number)).collect();
        let blame = |number: usize| {
            let refusal =
                Plan::new(&launches("1", &kernels, &[number]).0, &Machine::with_gpus(1), &Options::new())
                    .err()?;
            let message = refusal.to_string();
            let ids = message.split(['[', ']']).nth(1).unwrap().split(", ").map(|id| id.parse().unwrap());
            Some((number, <[usize; 2]>::try_from(ids.collect::<Vec<_>>()).unwrap()))
        };
        let (numbers, items): (Vec<_>, Vec<_>) = (0..2 * KERNELS).filter_map(blame).unzip();
        // In place of a stray access, each work item now sets a flag of its own.
        let (graph, tables) = launches("(j >= 0 && j < w * h || !(table[9 + i] = 1))", &kernels, &numbers);
        let mut pipeline = runtime(1).compile(&graph).unwrap();
        pipeline.run().unwrap();
        for ((number, [x, y]), table) in numbers.iter().zip(items).zip(tables) {
            assert_eq!(
                pipeline.get(table).unwrap()[9 + y * COLUMNS + x],
                1,
                "[{x}, {y}] of k{number}:\n{kernels}"
            );
        }
        blamed_in_all += numbers.len();
    }
    assert!(blamed_in_all > 0);
}
