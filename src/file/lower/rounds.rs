//! Decides which of a subgraph's own buffers the rounds of an unrolled loop share.
//!
//! Such a loop includes the subgraph once a round. It must keep its state as any other loop would, and
//! should not need much more memory than one.

use rustc_hash::FxHashMap;

use crate::graph::{
    Access, BufferDecl, BufferIndex, BufferInfo, Contents, Declarations, Graph, Launch, Mode, NodeId, Op,
    Scope,
};

/// Rounds overlap only if their temporaries are apart, so they take turns in this many sets at least,
/// which is one for each GPU of a large machine.
const FEWEST_TEMPORARY_SETS: usize = 8;
/// They get more while all fit in this, since small rounds are batched by the thousand.
const TEMPORARY_BYTES: usize = 256 << 20;

/// How a subgraph uses one of its buffers.
#[derive(Clone, Copy, PartialEq)]
enum Usage {
    /// It is never written.
    Constant,
    /// It is written, and may carry something from one round to the next.
    State,
    /// All of it is certainly replaced before any other use.
    Temporary,
    /// The same, but it is an output or counts the rows of one, so that each round's can be read.
    Result,
}

/// A buffer of a subgraph that the file which includes it does not bind.
pub(super) struct OwnBuffer {
    pub name: String,
    /// The bytes of contents that are written out in its file.
    pub data_bytes: usize,
    usage: Usage,
    /// Equal for buffers that can stand for each other.
    form: blake3::Hash,
    /// How many of that form the rounds take turns in.
    most_copies: usize,
}

impl OwnBuffer {
    /// Those of a graph, in order.
    pub fn all(graph: &Graph, is_bound: impl Fn(&str) -> bool) -> Vec<Self> {
        let data = graph.declared();
        let replaced = replaced_first(data);
        let used = data.buffers.iter().filter_map(BufferDecl::used);
        let counters: Vec<_> = used.flat_map(|rows| rows.buffers()).map(|counter| counter.id).collect();
        let usage = |info: &BufferInfo<'_>| match replaced.get(&info.id) {
            None => Usage::Constant,
            Some(false) => Usage::State,
            Some(true) if info.is_output() || counters.contains(&info.id) => Usage::Result,
            Some(true) => Usage::Temporary,
        };
        let own = || graph.buffers().filter(|info| !is_bound(&info.name()));
        let temporaries = own().filter(|info| usage(info) == Usage::Temporary);
        let set_bytes = temporaries.map(|info| data.buffer(info.id).bytes()).fold(1, usize::saturating_add);
        let describe = |info: BufferInfo<'_>| {
            let usage = usage(&info);
            let buffer = data.buffer(info.id);
            Self {
                name: info.name().into_owned(),
                data_bytes: written_contents(buffer).len(),
                usage,
                form: form(&info.name(), buffer, usage),
                most_copies: match usage {
                    Usage::Constant | Usage::State => 1,
                    Usage::Temporary => (TEMPORARY_BYTES / set_bytes).max(FEWEST_TEMPORARY_SETS),
                    Usage::Result => usize::MAX,
                },
            }
        };
        own().map(describe).collect()
    }
}

/// The buffers that one `graph` node has made in the rounds so far.
#[derive(Default)]
pub(super) struct Copies {
    /// By name alone, since only the first round's starting contents count.
    state: FxHashMap<String, BufferIndex>,
    by_form: FxHashMap<blake3::Hash, Turns>,
}

#[derive(Default)]
struct Turns {
    buffers: Vec<BufferIndex>,
    taken: usize,
}

impl Copies {
    /// The buffer of an earlier round that this round uses for `own`, unless it needs a new one.
    pub fn reuse(&mut self, own: &OwnBuffer) -> Option<BufferIndex> {
        if let Some(&state) = self.state.get(&own.name) {
            return Some(state);
        }
        let turns = self.by_form.get_mut(&own.form).filter(|turns| turns.buffers.len() >= own.most_copies)?;
        let buffer = turns.buffers[turns.taken % turns.buffers.len()];
        turns.taken += 1;
        Some(buffer)
    }

    pub fn add(&mut self, own: &OwnBuffer, copy: BufferIndex) {
        match own.usage {
            Usage::State => _ = self.state.insert(own.name.clone(), copy),
            _ => self.by_form.entry(own.form).or_default().buffers.push(copy),
        }
    }
}

/// A buffer's `data`. Empty if it has none, or is loaded.
fn written_contents(buffer: &BufferDecl) -> &[u8] {
    let is_loaded = buffer.details().is_some_and(|details| details.load.is_some());
    match buffer.contents() {
        Contents::Data(data) if !is_loaded => data.held().unwrap_or_default(),
        _ => &[],
    }
}

/// A loaded buffer is known by its file, which the other ranks of a cluster have not read.
fn form(name: &str, buffer: &BufferDecl, usage: Usage) -> blake3::Hash {
    let is_replaced = matches!(usage, Usage::Temporary | Usage::Result);
    let grid = buffer.tiling().map(|tiling| &tiling.grid);
    let load = buffer.details().and_then(|details| details.load.as_ref());
    let fill = if let Contents::Fill(value) = buffer.contents() { Some(value) } else { None };
    let declaration = (name, is_replaced, buffer.ty, buffer.shape(), grid, buffer.image(), load, fill);
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{declaration:?}").as_bytes());
    hasher.update(written_contents(buffer));
    hasher.finalize()
}

/// For each buffer that the graph writes, whether it certainly replaces all of it before any other use.
fn replaced_first(data: &Declarations) -> FxHashMap<BufferIndex, bool> {
    let whole = |access: &Access| data.buffer(access.buffer).tile_of().unwrap_or(access.buffer);
    let mut first_uses = FxHashMap::<BufferIndex, (NodeId, bool)>::default();
    let mut written = Vec::new();
    // For each open bracket, whether its nodes may not run.
    let mut conditional = Vec::new();
    for id in data.node_ids() {
        let node = data.node(id);
        for access in &data.accesses_with_values(id).collect::<Vec<_>>() {
            let (first_user, replaced) =
                first_uses.entry(whole(access)).or_insert_with(|| (id, !conditional.contains(&true)));
            if *first_user == id {
                *replaced &=
                    replaces(access, data.buffer(whole(access)), node.launch()) && !node.reads_values();
            }
            if access.mode.writes() {
                written.push(whole(access));
            }
        }
        match &node.op {
            Op::Begin(scope) => conditional.push(!matches!(**scope, Scope::Group(_))),
            Op::End => _ = conditional.pop(),
            _ => {}
        }
    }
    written.into_iter().map(|buffer| (buffer, first_uses[&buffer].1)).collect()
}

fn replaces(access: &Access, buffer: &BufferDecl, launch: Option<&Launch>) -> bool {
    let covers = |launch: &Launch| {
        let has_its_shape = launch.global == [buffer.len] || launch.global.iter().rev().eq(buffer.shape());
        has_its_shape && launch.offset.is_empty()
    };
    access.mode == Mode::Overwrite
        && access.range() == (0..buffer.len)
        && (access.pattern().is_none() || launch.is_some_and(covers))
}
