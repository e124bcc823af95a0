//! Writes random kernels that have no races and no undefined behaviour.
//!
//! A work item reads its own elements of `own` and `own_float`, and any of `table`. It writes only its own
//! elements of `out` and `out_float`, adds to `tally`, and reaches a barrier only where its whole group does.

use fastrand::Rng;

/// How many elements `table` and `tally` have.
pub const TABLE: usize = 64;
pub const TALLY: usize = 8;
/// The most work items in a group that shares local memory, as `shared.cl` also has it.
pub const MOST_ITEMS: usize = 256;

const MAX_DEPTH: usize = 3;

/// What a kernel may do.
#[derive(Clone, Copy)]
pub struct Traits {
    /// It has barriers and local memory.
    pub cooperates: bool,
    /// Its barriers may be in loops, branches and helpers.
    pub nests_barriers: bool,
    /// It takes its local memory as an argument.
    pub has_pool: bool,
    pub asks_groups: bool,
    pub loops: bool,
    pub has_atomics: bool,
    /// It keeps products in variables, which some drivers round unsteadily.
    pub keeps_products: bool,
    /// Its launch may have more work items than `n`.
    pub has_tail: bool,
}

/// Where a statement stands.
#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    /// Whether it may wait at a barrier, since all work items of a group get there together.
    may_wait: bool,
    /// Whether it may leave the kernel, since no barrier follows.
    may_return: bool,
}

struct Writer<'r> {
    rng: &'r mut Rng,
    traits: Traits,
}

const STORE: &str = "if (i < n) { out[i] = v0 + v1 + v2; out_float[i] = f0 + f1; }";

pub fn kernel(name: &str, traits: Traits, rng: &mut Rng) -> String {
    let mut writer = Writer { rng, traits };
    let parameters = writer.parameters();
    let start = writer.start();
    let place = Place { depth: 0, may_wait: traits.cooperates, may_return: !traits.cooperates };
    let mut body = writer.statements(place, 2..6);
    if traits.cooperates {
        body += &writer.cooperation(place);
    }
    if traits.loops {
        body += &writer.repetition(place);
    }
    let tail = writer.statements(Place { may_wait: false, may_return: true, ..place }, 0..3);
    format!("\nkernel void {name}({parameters}) {{\n{start}{body}{tail}{STORE}\n}}\n")
}

impl Writer<'_> {
    fn pick<'t>(&mut self, choices: &[&'t str]) -> &'t str {
        choices[self.rng.usize(..choices.len())]
    }

    fn parameters(&mut self) -> String {
        let own = self.pick(&["global uint*", "__global const uint*"]);
        let table = self.pick(&["global uint*", "global const uint* restrict", "constant uint*"]);
        let tally = if self.traits.has_atomics { "volatile global uint* tally, " } else { "" };
        let pool = if self.traits.has_pool { "local uint* tile, " } else { "" };
        format!(
            "global uint* out, {own} own, global float* out_float, global float* own_float, {table} table, \
             {tally}{pool}uint k, float s, int w, const uint n"
        )
    }

    fn start(&mut self) -> String {
        let index = self.pick(&["int", "uint", "const size_t"]);
        let mut text = format!("{index} i = get_global_id(1) * w + get_global_id(0);\n");
        if self.traits.has_tail && !self.traits.cooperates && self.rng.bool() {
            text += "if (i >= n) return;\n";
        }
        text +=
            "uint v0 = i < n ? own[i] : 0, v1 = k, v2 = i;\nfloat f0 = i < n ? own_float[i] : 0, f1 = s;\n";
        if self.traits.cooperates {
            if !self.traits.has_pool {
                text +=
                    self.pick(&["local uint tile[MOST_ITEMS];\n", "__local uint spare, tile[16 * 16];\n"]);
            }
            text += "local uint total;\nconst uint l = LOCAL_INDEX;\n";
        }
        text
    }

    fn variable(&mut self) -> &'static str {
        self.pick(&["v0", "v1", "v2"])
    }

    /// A number that all work items of a group agree on.
    fn uniform(&mut self) -> String {
        let base = if self.traits.asks_groups {
            self.pick(&["k", "(uint)get_group_id(0)", "(uint)get_num_groups(0)", "table[k & 63]"])
        } else {
            self.pick(&["k", "(uint)w", "table[k & 63]"])
        };
        format!("({base} + {})", self.rng.u8(..8))
    }

    fn leaf(&mut self) -> String {
        match self.rng.u8(..10) {
            0 => format!("{}u", self.rng.u32(..)),
            1 => self.uniform(),
            2 if self.traits.asks_groups => {
                let query =
                    self.pick(&["local_id", "local_size", "group_id", "global_size", "global_offset"]);
                format!("(uint)get_{query}({})", self.rng.u8(..3))
            }
            3 => self.pick(&["(uint)SMALL", "(uint)LARGE", "own_id()", "as_uint(f0)", "JOIN(v, 1)"]).into(),
            _ => self.variable().into(),
        }
    }

    fn value(&mut self, depth: usize) -> String {
        if depth == 0 {
            return self.leaf();
        }
        let left = self.value(depth - 1);
        let right = self.leaf();
        match self.rng.u8(..12) {
            0 => format!("{}({left})", self.pick(&["stir", "apart", "salted", "popcount"])),
            1 => format!("{}({left}, {right})", self.pick(&["min", "max", "mul_hi"])),
            2 => format!("SPREAD({left}, {})", self.rng.u8(1..15)),
            3 => format!("table[{left} & {}]", TABLE - 1),
            4 => format!("PRIMES[{left} % 8]"),
            5 => format!("({left} < {right} ? {} : {})", self.leaf(), self.leaf()),
            6 => format!("({left} / ({right} | 1))"),
            _ => format!("({left} {} {right})", self.pick(&["+", "-", "*", "^", "|"])),
        }
    }

    fn statements(&mut self, place: Place, count: std::ops::Range<usize>) -> String {
        (0..self.rng.usize(count)).map(|_| self.statement(place)).collect()
    }

    fn block(&mut self, place: Place) -> String {
        format!("{{\n{}}}\n", self.statements(Place { depth: place.depth + 1, ..place }, 1..3))
    }

    fn statement(&mut self, place: Place) -> String {
        let may_nest = place.depth < MAX_DEPTH;
        match self.rng.u8(..16) {
            0..=3 if place.may_wait => self.cooperation(place),
            4..=6 if may_nest => self.branch(place),
            7 | 8 if may_nest && self.traits.loops => self.repetition(place),
            9 if place.may_return => format!("if ({} % 5 == 0) {{ {STORE} return; }}\n", self.value(1)),
            10 | 11 => self.arithmetic(),
            12 => self.aggregate(),
            13 if self.traits.has_atomics => {
                format!("atomic_add(&tally[{} % {TALLY}], {});\n", self.leaf(), self.value(1))
            }
            _ => format!("{} {} {};\n", self.variable(), self.pick(&["=", "+=", "^="]), self.value(2)),
        }
    }

    /// Sums of products, which a compiler may or may not round in between.
    fn arithmetic(&mut self) -> String {
        let term = self.pick(&["f1", "s", "0.37f", "(float)(v0 & 255)"]);
        match self.rng.u8(..4) {
            0 => format!("f0 = tame(f0 * s + {term});\n"),
            1 | 3 if !self.traits.keeps_products => format!("f0 = tame(f0 * {term} - f1 * 0.3f);\n"),
            1 => format!("f1 = f0 * {term}; f0 = tame(f1 - f0); f1 = tame(f1);\n"),
            2 => format!("f1 = tame({term} / (1.0f + fabs(f0)) + sqrt(fabs(f1)));\n"),
            _ => format!("f0 = tame(f0 + {term}) * 0.3f;\n"),
        }
    }

    /// A private array, a struct or a vector.
    fn aggregate(&mut self) -> String {
        let target = self.variable();
        let value = self.value(1);
        match self.rng.u8(..8) {
            0 if self.traits.loops => {
                let len = [16, 60, 700][self.rng.usize(..3)];
                format!(
                    "{{ uint many[{len}]; for (uint j = 0; j < {len}; j++) many[j] = v1 + j * v2;\n\
                     {target} += many[{value} % {len}]; }}\n"
                )
            }
            0..=2 => format!(
                "{{ uint few[] = {{v0, v1, v2, k}}; few[v2 & 3]++; {target} ^= few[{value} & 3]; }}\n"
            ),
            3..=5 => {
                format!("{{ Record r = {{v1, {{1, 2}}, f1}}; fill_in(&r, {value}); {target} = weigh(r); }}\n")
            }
            _ => format!(
                "{{ uint4 q = (uint4)(v0, v1, v2, {value}); q += q.wzyx >> 3; {target} = q.x ^ q.s2; }}\n"
            ),
        }
    }

    fn may_wait_inside(&self, place: Place) -> bool {
        place.may_wait && self.traits.nests_barriers
    }

    fn branch(&mut self, place: Place) -> String {
        let is_uniform = self.rng.bool();
        let subject = if is_uniform { self.uniform() } else { self.value(1) };
        let inside = Place { may_wait: self.may_wait_inside(place) && is_uniform, ..place };
        let first = self.block(inside);
        match self.rng.u8(..4) {
            0 => format!("if ({subject} & 1) {first}else {}", self.block(inside)),
            1 => {
                let second = self.block(inside);
                format!(
                    "switch ({subject} % 3) {{\ncase 0: {first}break;\ncase 1: {second}default: v2++;\n}}\n"
                )
            }
            _ => format!("if ({subject} % 3) {first}"),
        }
    }

    fn repetition(&mut self, place: Place) -> String {
        let is_uniform = self.rng.bool();
        let count = if is_uniform { self.uniform() } else { self.value(1) };
        let counter = format!("c{}", place.depth);
        let body = self.block(Place { may_wait: self.may_wait_inside(place) && is_uniform, ..place });
        let exit =
            if is_uniform { "" } else { self.pick(&["", "if (v0 & 4) break;\n", "if (v1 & 2) continue;\n"]) };
        match self.rng.u8(..3) {
            0 => {
                format!("for (uint {counter} = {count} % 4; {counter} > 0; {counter}--) {{\n{exit}{body}}}\n")
            }
            1 => format!("{{ uint {counter} = {count} % 4; while ({counter}--) {{\n{exit}{body}}} }}\n"),
            _ => format!("{{ uint {counter} = {count} % 3; do {{\n{exit}{body}}} while ({counter}--); }}\n"),
        }
    }

    /// Something that the whole group does together.
    fn cooperation(&mut self, place: Place) -> String {
        let target = self.variable();
        let step = self.rng.u8(1..9);
        let first = if self.traits.nests_barriers { 0 } else { 4 };
        match self.rng.u8(first..7) {
            0 => format!("{target} += exchange(tile, {}, {step});\n", self.value(1)),
            1 => format!("TWICE({target} ^= exchange(tile, {target} + 1, {step}));\n"),
            2 if self.traits.loops => format!(
                "tile[l] = {target};\nSYNC;\n\
                 for (uint gap = 1; gap < GROUP_ITEMS; gap *= 2) {{\n\
                 if (l % (2 * gap) == 0 && l + gap < GROUP_ITEMS) tile[l] += tile[l + gap];\nSYNC;\n}}\n\
                 {target} += tile[0];\nSYNC;\n"
            ),
            4 => format!(
                "if (l == 0) total = k;\nSYNC;\natomic_add(&total, {});\nSYNC;\n{target} ^= total;\nSYNC;\n",
                self.value(1)
            ),
            3 if place.depth == 0 => format!("if ({} % 7 == 0) {{ {STORE} return; }}\n", self.uniform()),
            _ => format!(
                "tile[l] = {};\nSYNC;\n{target} += tile[GROUP_ITEMS - 1 - l];\nSYNC;\n",
                self.value(1)
            ),
        }
    }
}
