//! Random pipelines and loops of stencils give the same bits fused as they do launch by launch.

use std::fmt::Write;

use clflow::plan::{FuseStencils, Split};
use clflow::{DeviceKind, Options, view};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::graph::cautious;
use super::{open, run};
use crate::support::{context, seeds};

const FIELDS: usize = 4;
const BINS: usize = 16;
const AXES: [&str; 3] = ["x", "y", "z"];
const EXTENTS: [&str; 3] = ["w", "h", "d"];

/// The index that stands for `i`, which may be off either end of an axis of `n`.
const BORDERS: [&str; 7] = [
    "clamp(i, 0, n - 1)",
    "min(max(i, 0), n - 1)",
    "i < 0 ? 0 : i >= n ? n - 1 : i",
    "(i + n) % n",
    "i < 0 ? i + n : i >= n ? i - n : i",
    "i < 0 ? -i : i >= n ? 2 * n - 2 - i : i",
    "n - 1 - (int)abs(n - 1 - (int)abs(i))",
];

/// What a kernel does with its `sum` before it stores it.
const ENDINGS: [&str; 14] = [
    "",
    "sum = sum > 0.1f ? sum * 0.5f : gain - sum;",
    "sum += profile[x] * gain;",
    "sum += signal[step];",
    "if (sum > 0.3f) return;",
    "sum = sin(sum) + exp(-fabs(sum)) + atan2(sum, gain);",
    "sum = sqrt(fabs(sum)) / (1.5f + gain * gain);",
    // These use the work item's place as data.
    "if (x == w / 2 && y == h / 2) sum = gain;",
    "sum *= x > w / 2 ? 0.25f : gain;",
    "sum += x * (gain / 4096) - sin(own * gain) / 8;",
    "int dx = x - w / 3, dy = y - z; if (dx * dx + dy * dy < w * w / 9) sum = 0.5f * sum + gain;",
    "if ((x + y + z + step) % 2) return;",
    "uchar low = own; short folded = 77 * x - y; sum += (low ^ folded) * (gain / 65536);",
    "if (x == step + 3) sum += profile[(own * 7) % w];",
];

/// `scramble` fills a field in the first run, and leaves it to carry over into the second.
const SHARED: &str = "
constant float weights[7] = {0.02f, -0.1f, 0.21f, 0.3f, 0.19f, 0.11f, -0.03f};
kernel void scramble(global float* field, uint seed, uint key) {
    uint i = get_global_id(0);
    if (key == 5) field[i] = (char)(i * i * seed * 2654435761u >> 24) / 128.0f;
}
";

struct Writer {
    rng: Rng,
    /// Fastest axis first.
    extents: Vec<usize>,
    channels: usize,
    are_interleaved: bool,
    is_loop: bool,
    program: String,
}

impl Writer {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn cells(&self) -> usize {
        self.extents.iter().product()
    }

    fn numbers(&mut self, count: usize) -> Vec<f64> {
        (0..count).map(|_| f64::from(self.rng.i8(..)) / 128.0).collect()
    }

    fn graph(&mut self) -> Value {
        let mut nodes = Vec::new();
        for index in 0..self.rng.usize(1..5) {
            nodes.push(self.stencil(index));
            let from = self.rng.usize(..FIELDS);
            let [from, to] = [from, (from + self.rng.usize(1..FIELDS)) % FIELDS].map(|it| format!("f{it}"));
            match self.rng.u8(..8) {
                0 => nodes.push(json!({ "copy": { "from": from, "to": to } })),
                1 | 2 if self.is_loop => nodes.push(json!({ "swap": [from, to] })),
                _ => {}
            }
        }
        let rounds = self.rng.usize(2..14);
        if self.is_loop {
            let count = if self.chance(50) { json!(rounds) } else { json!("rounds") };
            nodes = vec![json!({ "repeat": count, "index": "round", "body": nodes })];
        }
        if self.chance(30) {
            nodes.push(self.histogram());
        }
        // The last field starts as zeros, and so may be a temporary.
        let scramble = |field| {
            let args = json!([format!("f{field}"), 2 * field + 1, "key"]);
            json!({ "kernel": "scramble", "global": [self.channels * self.cells()], "args": args })
        };
        let nodes: Vec<_> = (0..FIELDS - 1).map(scramble).chain(nodes).collect();
        let buffers = self.buffers();
        let programs = json!({ "main": { "source": self.program } });
        json!({ "params": { "key": 5, "rounds": rounds }, "programs": programs, "buffers": buffers, "nodes": nodes })
    }

    fn buffers(&mut self) -> Map<String, Value> {
        let mut shape =
            if self.chance(70) { self.extents.iter().rev().copied().collect() } else { vec![self.cells()] };
        if self.channels > 1 {
            shape.insert(if self.are_interleaved { shape.len() } else { 0 }, self.channels);
        }
        let mut buffers = Map::new();
        for field in 0..FIELDS {
            let output = field == 0 || self.chance(50);
            buffers.insert(format!("f{field}"), json!({ "type": "f32", "shape": shape, "output": output }));
        }
        buffers.insert("profile".into(), json!({ "type": "f32", "data": self.numbers(self.extents[0]) }));
        buffers.insert("signal".into(), json!({ "type": "f32", "data": self.numbers(16) }));
        buffers.insert("bins".into(), json!({ "type": "u32", "shape": [BINS], "output": true }));
        buffers
    }

    fn histogram(&mut self) -> Value {
        self.program += "kernel void count(global float* in, global uint* bins) {
            atomic_inc(&bins[(as_uint(in[get_global_id(0)]) >> 9) & 15]);
        }\n";
        json!({ "kernel": "count", "global": [self.cells()], "args": ["f0", "bins"] })
    }

    /// Returns the global size, and the statements that find a work item's cell.
    fn launch(&mut self) -> (Vec<usize>, String) {
        let padding = self.rng.usize(..2) * self.rng.usize(1..9);
        if self.chance(25) {
            let find = "int i = get_global_id(0); if (i >= w * h * d) return; \
                        int x = i % w, y = i / w % h, z = i / (w * h);";
            return (vec![self.cells() + padding], find.into());
        }
        // The launch may leave the first cells of each row out.
        let skipped = if self.chance(20) { 1 } else { 0 };
        let mut global: Vec<_> = self.extents.iter().map(|extent| extent + padding).collect();
        global[0] -= skipped;
        let find = format!(
            "int x = get_global_id(0) + {skipped}, y = get_global_id(1), z = get_global_id(2); \
             if (x >= w || y >= h || z >= d) return;"
        );
        (global, find)
    }

    /// The statements that add up some neighbours, each read by `read`.
    fn taps(&mut self, radius: i32, read: impl Fn(&str, [String; 3]) -> String) -> String {
        let axes = self.extents.len();
        let mut text = String::new();
        if self.chance(30) {
            let along = self.rng.usize(..axes);
            let offsets = [0, 1, 2].map(|axis| if axis == along { "k".into() } else { "0".into() });
            let tap = read("a", offsets);
            _ = write!(text, "for (int k = -{radius}; k <= {radius}; k++) sum += weights[k + 3] * {tap};");
        }
        for _ in 0..self.rng.usize(1..5) {
            let mut offset = |axis| if axis < axes { self.rng.i32(-radius..=radius) } else { 0 }.to_string();
            let offsets = [0, 1, 2].map(&mut offset);
            let field = if self.chance(70) { "a" } else { "b" };
            _ = write!(text, " sum += {:.3}f * {};", self.rng.f32() * 0.6 - 0.3, read(field, offsets));
        }
        text
    }

    fn stencil(&mut self, index: usize) -> Value {
        let radius = [0, 1, 1, 1, 2, 3][self.rng.usize(..if self.extents.len() == 3 { 4 } else { 6 })];
        let (global, find) = self.launch();
        let border = BORDERS[self.rng.usize(..BORDERS.len())];
        let place = format!("(fix{index}(z + k, d) * h + fix{index}(y + j, h)) * w + fix{index}(x + i, w)");
        _ = writeln!(
            self.program,
            "int fix{index}(int i, int n) {{ return {border}; }}
            float at{index}(global float* p, int c, int x, int y, int z, int i, int j, int k, int w, int h, int d) {{
                return p[AT({place}, c)];
            }}"
        );
        let axes = AXES.iter().zip(EXTENTS).take(self.extents.len());
        let tests: Vec<_> =
            axes.map(|(at, n)| format!("{at} < {radius} || {at} + {radius} >= {n}")).collect();
        let on_border = tests.join(" || ");
        let by_helper = |field: &str, [i, j, k]: [String; 3]| {
            format!("at{index}({field}, other, x, y, z, {i}, {j}, {k}, w, h, d)")
        };
        let directly = |field: &str, [i, j, k]: [String; 3]| {
            format!("{field}[AT(own + ({k} * h + {j}) * w + {i}, other)]")
        };
        let sum = match self.rng.u8(..4) {
            0 => format!("if ({on_border}) return; {}", self.taps(radius, directly)),
            1 => format!("if ({on_border}) sum = b[AT(own, c)]; else {{ {} }}", self.taps(radius, directly)),
            _ => self.taps(radius, by_helper),
        };
        let for_each_channel =
            if self.channels > 1 { "for (int c = 0; c < CHANNELS; c++)" } else { "int c = 0;" };
        let ending = ENDINGS[self.rng.usize(..ENDINGS.len())];
        let store = if self.chance(25) { "0.5f * out[AT(own, c)] + sum" } else { "sum" };
        _ = writeln!(
            self.program,
            "kernel void k{index}(global float* a, global float* b, global float* out, global float* profile,
                                  global float* signal, int w, int h, int d, int step, uint key) {{
                {find}
                int own = (z * h + y) * w + x;
                float gain = key / 16.0f;
                {for_each_channel} {{
                    int other = (c + {index}) % CHANNELS;
                    float sum = 0;
                    {sum}
                    {ending}
                    out[AT(own, c)] = {store};
                }}
            }}"
        );

        let out = self.rng.usize(..FIELDS);
        let [a, b] = [0, 1].map(|_| (out + self.rng.usize(1..FIELDS)) % FIELDS);
        let mut args: Vec<_> = [a, b, out].iter().map(|field| json!(format!("f{field}"))).collect();
        args.extend([json!("profile"), json!("signal")]);
        args.extend((0..3).map(|axis| json!(self.extents.get(axis).unwrap_or(&1))));
        args.extend([if self.is_loop { json!("round + 1") } else { json!(3) }, json!("key")]);
        json!({ "kernel": format!("k{index}"), "global": global, "args": args })
    }
}

/// Its grid has about `cells` cells.
fn generate(seed: u64, cells: usize) -> Value {
    let mut rng = Rng::with_seed(seed);
    let axes = [2, 1, 2, 3][seed as usize % 4];
    let side = (cells as f64).powf(1.0 / axes as f64) as usize;
    let mut extents: Vec<_> = (0..axes).map(|_| rng.usize(side * 2 / 3..side * 4 / 3).max(8)).collect();
    // On a GPU, rows of such lengths move in vectors.
    extents[0] = extents[0].next_multiple_of([1, 2, 4][rng.usize(..3)]);
    let (channels, are_interleaved) = ([1, 3, 1, 1, 2, 1, 4][seed as usize % 7], rng.bool());
    let place = if are_interleaved { "(cell) * CHANNELS + (c)" } else { "(c) * w * h * d + (cell)" };
    let program = format!("#define CHANNELS {channels}\n#define AT(cell, c) ({place})\n{SHARED}");
    Writer { is_loop: rng.bool(), rng, extents, channels, are_interleaved, program }.graph()
}

/// Returns whether anything was fused.
fn compare(seed: u64, cells: usize) -> bool {
    let graph = generate(seed, cells);
    let (plain_path, plain) = open(&cautious(&graph), &format!("stencils-{seed}-plain"));
    let (_, wanted) = run(plain.graph(), 1, Options::new().optimize(false));
    std::fs::remove_file(plain_path).unwrap();

    let (path, document) = open(&graph, &format!("stencils-{seed}"));
    let options = Options::new().fuse_stencils(FuseStencils::Always).split(Split::Always);
    let (plan, found) = run(document.graph(), [1, 1, 2, 1, 3][seed as usize % 5], options);
    let report = view::plan_text(&plan);
    assert!(found == wanted, "the results of {} differ:\n{report}", path.display());
    assert!(!report.contains("does not build"), "{}:\n{report}", path.display());
    std::fs::remove_file(path).unwrap();
    plan.generated_source().is_some_and(|source| source.contains("clflow_stencils"))
}

#[test]
fn fused_stencils_agree() {
    let context = context(1);
    let device = &context.devices()[0];
    // Enough for several patches.
    let cells = |seed: u64| match device.kind() {
        DeviceKind::Gpu => [5_000, 40_000, 300_000][seed as usize % 3],
        _ => device.capabilities().local_memory.min(512 << 10) as usize / 12,
    };
    let fused = seeds(8).filter(|&seed| compare(seed, cells(seed))).count();
    println!("{} pipelines of stencils agree, of which {fused} were fused", seeds(8).count());
    let is_trusted = ["Portable Computing Language", "Intel(R) OpenCL", "Oclgrind", "NVIDIA CUDA"]
        .contains(&device.platform_name());
    assert_eq!(fused > 0, is_trusted);
}
