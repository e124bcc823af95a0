//! Puts random kernels in a graph file that gives one of the optimiser's passes work.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::source::{self, MOST_ITEMS, TABLE, TALLY, Traits};

/// How many kernels each graph has.
pub const KERNELS: usize = 8;
/// Each buffer has this many rows and columns.
const ROWS: usize = 32;
const COLUMNS: usize = 48;
const LEN: usize = ROWS * COLUMNS;
/// How many pairs of a `uint` and a `float` buffer the kernels choose from.
const PAIRS: usize = 4;

/// The pass that a graph is made for. Others may take its kernels too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Fuse,
    Batch,
    Chain,
    Guard,
    Split,
    /// A chain of launches whose sizes follow a counter.
    Sequence,
}

/// A launch, with the fastest axis first.
#[derive(Clone)]
struct Geometry {
    global: Vec<usize>,
    local: Option<Vec<usize>>,
}

/// What the driver can run even as it is written.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The work items in a group.
    pub most_items: usize,
    pub nests_barriers: bool,
}

struct Writer<'r> {
    rng: &'r mut Rng,
    pass: Pass,
    limits: Limits,
    program: String,
}

pub fn generate(pass: Pass, limits: Limits, rng: &mut Rng) -> Value {
    let mut writer = Writer { rng, pass, limits, program: include_str!("shared.cl").into() };
    let nodes = writer.nodes();
    let buffers = writer.buffers();
    json!({
        "params": { "key": 5 },
        "programs": { "main": { "source": writer.program } },
        "buffers": buffers,
        "nodes": nodes,
    })
}

/// The same graph, with every kernel declared to read and write all of each buffer. Its result then rests
/// on nothing that is inferred or promised.
pub fn cautious(graph: &Value) -> Value {
    match graph {
        Value::Array(all) => all.iter().map(cautious).collect(),
        Value::Object(fields) => {
            let each = |(key, value): (&String, &Value)| match (&key[..], value) {
                ("args", Value::Array(all)) => (key.clone(), all.iter().map(cautious_argument).collect()),
                ("buffers", _) => (key.clone(), value.clone()),
                _ => (key.clone(), cautious(value)),
            };
            Value::Object(fields.iter().map(each).collect())
        }
        other => other.clone(),
    }
}

fn cautious_argument(argument: &Value) -> Value {
    let declared =
        ["read", "write", "read_write", "overwrite"].into_iter().find_map(|mode| argument.get(mode));
    match declared.unwrap_or(argument).as_str() {
        Some(buffer) if buffer != "key" && !buffer.contains("round") => json!({ "read_write": buffer }),
        _ => argument.clone(),
    }
}

impl Writer<'_> {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn buffers(&mut self) -> Map<String, Value> {
        let mut buffers = Map::new();
        for pair in 0..PAIRS {
            // What is no output may be kept in a register and never stored.
            let output = pair % 2 == 0 || self.chance(50);
            let words: Vec<_> = (0..LEN).map(|_| self.rng.u32(..)).collect();
            let floats: Vec<_> = (0..LEN).map(|_| f64::from(self.rng.i16(..)) / 512.0).collect();
            let buffer =
                |ty, data| json!({ "type": ty, "shape": [ROWS, COLUMNS], "data": data, "output": output });
            buffers.insert(format!("u{pair}"), buffer("u32", json!(words)));
            buffers.insert(format!("f{pair}"), buffer("f32", json!(floats)));
        }
        let table: Vec<_> = (0..TABLE).map(|_| self.rng.u32(..)).collect();
        buffers.insert("table".into(), json!({ "type": "u32", "data": table }));
        buffers.insert("tally".into(), json!({ "type": "u32", "shape": [TALLY], "output": true }));
        buffers.insert("left".into(), json!({ "type": "u32", "shape": [1] }));
        buffers
    }

    fn nodes(&mut self) -> Vec<Value> {
        // Kernels share a launch more often if they are alike.
        let usual = self.geometry();
        let usually_loops = self.chance(50);
        let mut nodes = Vec::new();
        for index in 0..KERNELS {
            let is_odd = self.chance(if self.pass == Pass::Batch { 60 } else { 10 });
            let geometry = if is_odd { self.geometry() } else { usual.clone() };
            let loops = usually_loops != self.chance(10);
            nodes.push(self.node(index, &geometry, loops));
        }
        match self.pass {
            Pass::Chain => {
                let rounds = self.rng.usize(2..6);
                nodes
                    .chunks(KERNELS / 2)
                    .map(|body| json!({ "repeat": rounds, "index": "round", "body": body }))
                    .collect()
            }
            Pass::Sequence => {
                let repeat = |body| json!({ "repeat": 9, "index": "round", "body": body });
                nodes.chunks(2).map(repeat).collect()
            }
            Pass::Guard => {
                self.program += "\nkernel void count_down(global uint* left) { left[0]--; }\n";
                nodes.push(json!({ "kernel": "count_down", "global": [1], "args": ["left"] }));
                let start = json!({ "fill": { "buffer": "left", "value": self.rng.usize(1..12) } });
                vec![start, json!({ "while": "left", "body": nodes })]
            }
            Pass::Fuse | Pass::Batch | Pass::Split => nodes,
        }
    }

    fn geometry(&mut self) -> Geometry {
        let groups: &[&[usize]] =
            &[&[1], &[7], &[32], &[48], &[64], &[256], &[4, 4], &[16, 2], &[3, 5], &[16, 16]];
        let fitting = groups
            .iter()
            .filter(|local| local.iter().product::<usize>() <= self.limits.most_items.min(MOST_ITEMS));
        let local = self.rng.choice(fitting.collect::<Vec<_>>()).expect("any device takes one item").to_vec();
        let global = match local[..] {
            _ if self.pass == Pass::Batch => local.clone(),
            [items] => vec![LEN.next_multiple_of(items)],
            // Only the last axis may be too long, or two work items would have one index.
            [_, rows] => vec![COLUMNS, ROWS.next_multiple_of(rows)],
            _ => unreachable!("groups have one or two axes"),
        };
        Geometry { global, local: self.chance(80).then_some(local) }
    }

    fn node(&mut self, index: usize, geometry: &Geometry, loops: bool) -> Value {
        let items: usize = geometry.global.iter().product();
        let has_groups = geometry.local.is_some();
        let is_patterned =
            matches!(self.pass, Pass::Fuse | Pass::Split) || self.pass != Pass::Batch && self.chance(20);
        // A kernel that the pass must leave alone also keeps its neighbours apart.
        let is_left_alone =
            self.pass == Pass::Fuse || self.pass != Pass::Split && !self.limits.nests_barriers;
        let cooperates = has_groups && self.chance(if is_left_alone { 10 } else { 40 });
        let n = if self.chance(30) { items.min(LEN) - items.min(LEN) / 3 } else { items.min(LEN) };
        let traits = Traits {
            cooperates,
            nests_barriers: self.limits.nests_barriers,
            has_pool: cooperates && self.chance(30),
            asks_groups: has_groups && self.chance(50),
            loops,
            has_atomics: self.chance(if is_patterned { 5 } else { 30 }),
            keeps_products: self.chance(15),
            has_tail: n < items,
        };
        // PoCL 7.1 runs an earlier graph's kernel of the same name in place of one that it cannot load.
        let name = format!("g{:x}_k{index}", self.rng.get_seed());
        self.program += &source::kernel(&name, traits, self.rng);

        let from = self.rng.usize(..PAIRS);
        // The last result must reach an output.
        let to = if index + 1 == KERNELS { 0 } else { self.rng.usize(..PAIRS) };
        let writes =
            if n == LEN && from != to && self.pass != Pass::Sequence { "overwrite" } else { "write" };
        let is_bare = self.chance(50);
        let access = |mode: &str, buffer: String| match (is_bare, is_patterned) {
            (true, _) => json!(buffer),
            (_, true) => json!({ mode: buffer, "pattern": "element" }),
            _ => json!({ mode: buffer }),
        };
        let mut args = Vec::new();
        for kind in ["u", "f"] {
            args.extend([access(writes, format!("{kind}{to}")), access("read", format!("{kind}{from}"))]);
        }
        args.push(if is_bare { json!("table") } else { json!({ "read": "table" }) });
        args.extend(traits.has_atomics.then(|| json!({ "read_write": "tally" })));
        args.extend(traits.has_pool.then(|| json!({ "local": 4 * MOST_ITEMS })));
        let key = match self.rng.u8(..3) {
            0 if matches!(self.pass, Pass::Chain | Pass::Sequence) => json!("9 - round"),
            0 | 1 => json!("key"),
            _ => json!(self.rng.u32(..)),
        };
        let scale = [0.5, 1.0, 1.1, -0.7, 3.0][self.rng.usize(..5)];
        args.extend([key, json!(scale), json!(geometry.global[0].min(COLUMNS)), json!(n)]);

        let mut node = json!({ "kernel": name, "global": geometry.global, "args": args });
        if let Some(local) = &geometry.local {
            node["local"] = json!(local);
        }
        if self.pass == Pass::Sequence {
            let last = geometry.global.len() - 1;
            let group = geometry.local.as_ref().map_or(1, |local| local[last]);
            node["global"][last] = json!(format!("{} - {group} * (round % 2)", geometry.global[last]));
        }
        node
    }
}
