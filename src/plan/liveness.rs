//! Finds the buffers whose contents never outlive a block, or a run.

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::stages::{blocks, stages};
use super::work::Work;
use crate::graph::{BufferId, NodeId, Op};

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

/// Those of `buffers` that every run overwrites whole, outside any loop or branch, before it needs
/// what they held.
pub(crate) fn replaced(work: &Work, buffers: &[BufferId]) -> Vec<BufferId> {
    let (data, mut depth) = (work.data(), 0);
    let mut written: FxHashMap<_, _> = buffers.iter().map(|&buffer| (buffer, RangeSet::new())).collect();
    for id in data.node_ids() {
        match data.node(id).op {
            Op::Nothing => continue,
            Op::Begin(_) => depth += 1,
            Op::End => depth -= 1,
            _ => {}
        }
        let accesses = || data.accesses(id).iter().filter(|access| !access.range().is_empty());
        for access in accesses().filter(|access| access.mode.needs_contents()) {
            if written.get(&access.buffer).is_some_and(|set| set.gaps(&access.range()).next().is_some()) {
                written.remove(&access.buffer);
            }
        }
        for access in accesses().filter(|access| depth == 0 && !access.mode.needs_contents()) {
            written.entry(access.buffer).and_modify(|set| set.insert(access.range()));
        }
    }
    let whole = |&buffer: &BufferId| {
        written.get(&buffer).is_some_and(|set| set.gaps(&(0..data.buffer(buffer).len)).next().is_none())
    };
    let own =
        |buffer: &BufferId| data.buffer(*buffer).tiling().is_none() && !work.packed.contains_key(buffer);
    buffers.iter().copied().filter(own).filter(whole).collect()
}
