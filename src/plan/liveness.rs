//! Finds the buffers whose contents never outlive a block, or a run.

use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Plan;
use super::stages::{blocks, stages};
use super::work::Work;
use crate::graph::{Access, BufferIndex, BufferInfo, Declarations, Mode, NodeId, Op, Scope};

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
    // What is certain to have been overwritten, in each loop or branch that is open.
    let mut levels = vec![FxHashMap::<BufferIndex, RangeSet<usize>>::default()];
    let known = |levels: &[FxHashMap<_, RangeSet<_>>], access: &Access| {
        let set = levels.iter().rev().find_map(|level| level.get(&access.buffer));
        access.range().is_empty() || set.is_some_and(|set| set.gaps(&access.range()).next().is_none())
    };
    let (mut needed, mut are_groups) = (FxHashSet::default(), Vec::new());
    for id in data.node_ids().filter(|&id| !matches!(data.node(id).op, Op::Nothing)) {
        let accesses = data.accesses(id).iter().flat_map(|access| data.spread(*access));
        let (reads, overwrites): (Vec<_>, Vec<_>) = accesses
            .filter(|access| !access.range().is_empty())
            .partition(|access| access.mode.needs_contents());
        needed.extend(reads.iter().filter(|access| !known(&levels, access)).map(|access| access.buffer));
        for access in overwrites {
            let (level, outer) = levels.split_last_mut().expect("brackets match");
            let inherited = || outer.iter().rev().find_map(|level| level.get(&access.buffer)).cloned();
            level
                .entry(access.buffer)
                .or_insert_with(|| inherited().unwrap_or_default())
                .insert(access.range());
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
    needed.extend(ends.filter(|access| !known(&levels, access)).map(|access| access.buffer));
    needed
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
