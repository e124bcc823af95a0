//! Finds the buffers whose contents never outlive a block, or a run.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{Access, BufferIndex, BufferInfo, Declarations, Mode, NodeId, Op, Scope};
use crate::plan::Plan;
use crate::plan::ir::stages::{blocks, stages};
use crate::plan::ir::work::Work;

/// For each buffer, whether it is scratch: nobody outside the graph reads it, and every block that
/// uses it overwrites each element before reading it. Its contents may be dropped after its last use
/// in a block.
pub(crate) fn scratch(work: &Work) -> Vec<bool> {
    let data = work.data();
    // A tiled buffer's contents are in its tiles.
    let output = |id| data.buffer(data.buffer(id).tile_of().unwrap_or(id)).role.output;
    let mut scratch: Vec<_> =
        data.buffer_ids().map(|id| data.buffer(id).tiling().is_some() || !output(id)).collect();
    for (pack, _) in work.packed.values() {
        scratch[pack.index()] = false;
    }
    for id in data.node_ids().filter(|&id| matches!(data.node(id).op, Op::Swap | Op::Begin(_))) {
        data.accesses(id).iter().for_each(|access| scratch[access.buffer.index()] = false);
    }
    for nodes in blocks(&stages(data)) {
        let mut replaced = FxHashMap::<_, RangeSet<usize>>::default();
        for id in nodes.map(NodeId).filter(|&id| !matches!(data.node(id).op, Op::Nothing)) {
            let accesses = || data.accesses(id).iter().filter(|access| !access.range().is_empty());
            for access in accesses().filter(|access| access.mode.needs_contents()) {
                let covered = |set: &RangeSet<usize>| set.gaps(&access.range()).next().is_none();
                scratch[access.buffer.index()] &= replaced.get(&access.buffer).is_some_and(covered);
            }
            for access in
                accesses().filter(|access| !access.mode.needs_contents() && scratch[access.buffer.index()])
            {
                replaced.entry(access.buffer).or_default().insert(access.range());
            }
        }
    }
    scratch
}

/// The buffers, and tiles, of which a run may need what the run before left. An output is needed whole
/// at the end.
pub(crate) fn needed(data: &Declarations) -> FxHashSet<BufferIndex> {
    let mut levels = vec![Overwritten::default()];
    let mut needed = FxHashSet::default();
    let mut are_groups = Vec::new();
    for id in data.node_ids().filter(|&id| !matches!(data.node(id).op, Op::Nothing)) {
        let accesses = data.accesses(id).iter().flat_map(|access| data.spread(*access));
        let (reads, overwrites): (Vec<_>, Vec<_>) = accesses
            .filter(|access| !access.range().is_empty())
            .partition(|access| access.mode.needs_contents());
        let unknown = reads.iter().filter(|access| !is_overwritten(&levels, access.buffer, access.range()));
        needed.extend(unknown.map(|access| access.buffer));
        let level = levels.last_mut().expect("brackets match");
        for access in overwrites {
            level.entry(access.buffer).or_default().insert(access.range());
        }
        match &data.node(id).op {
            Op::Begin(scope) => {
                are_groups.push(matches!(**scope, Scope::Group(_)));
                levels.extend((are_groups.last() == Some(&false)).then(FxHashMap::default));
            }
            Op::Else => levels.last_mut().expect("brackets match").clear(),
            Op::End if are_groups.pop() == Some(false) => _ = levels.pop(),
            _ => {}
        }
    }
    let outputs = data.buffer_ids().filter(|&id| data.buffer(id).role.output);
    let ends = outputs.flat_map(|id| data.spread(Access::new(id, Mode::Read, 0..data.buffer(id).len)));
    let unknown = ends.filter(|access| !is_overwritten(&levels, access.buffer, access.range()));
    needed.extend(unknown.map(|access| access.buffer));
    needed
}

/// What the nodes directly in the graph, or in one loop or branch, have overwritten so far.
type Overwritten = FxHashMap<BufferIndex, RangeSet<usize>>;

/// Whether these levels, the outermost first, cover a range between them.
fn is_overwritten(levels: &[Overwritten], buffer: BufferIndex, range: Range<usize>) -> bool {
    let Some((innermost, outer)) = levels.split_last() else { return range.is_empty() };
    match innermost.get(&buffer) {
        Some(ranges) => ranges.gaps(&range).all(|gap| is_overwritten(outer, buffer, gap)),
        None => is_overwritten(outer, buffer, range),
    }
}

impl Plan {
    /// The buffers that carry state: a run may write them, and may need what the run before left there.
    pub fn carried(&self) -> impl Iterator<Item = BufferInfo<'_>> {
        let (data, needed) = (self.graph.declared(), needed(self.graph.declared()));
        let writes = data.accesses.iter().filter(|access| access.mode.writes());
        let parts = writes.flat_map(|access| data.spread(*access)).map(|access| access.buffer);
        let carried: FxHashSet<_> = parts
            .filter(|part| needed.contains(part))
            .map(|part| data.buffer(part).tile_of().unwrap_or(part))
            .collect();
        self.graph.buffers().filter(move |buffer| carried.contains(&buffer.id))
    }
}
