//! Finds the buffers whose contents never outlive a block, or a run.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::node::WorkOp;
use super::region::{Item, NodeRange, Region, WorkId, ids};
use super::work::Work;
use crate::graph::{Access, BufferIndex, Mode};

/// For each buffer, whether it is scratch: nobody outside the graph reads it, and every block that
/// uses it overwrites each element before reading it. Its contents may be dropped after its last use
/// in a block.
pub(crate) fn scratch(work: &Work) -> Vec<bool> {
    // A tiled buffer's contents are in its tiles.
    let is_seen = |id| work.buffer(work.buffer(id).tile_of().unwrap_or(id)).role.is_seen();
    let may_be_scratch = |id| work.buffer(id).tiling().is_some() || !is_seen(id);
    let mut scratch: Vec<_> = work.buffer_ids().map(may_be_scratch).collect();
    for place in work.packing.places.values() {
        scratch[place.pack.index()] = false;
    }
    for id in work.node_ids() {
        let node = work.node(id);
        if node.is_control() || matches!(node.op, WorkOp::Swap) {
            work.accesses(id).iter().for_each(|access| scratch[access.buffer.index()] = false);
        }
    }
    for block in work.blocks() {
        rule_out_live_in(work, &block, &mut scratch);
    }
    scratch
}

/// Clears `scratch` for each buffer that a block reads before it has overwritten those elements.
fn rule_out_live_in(work: &Work, block: &NodeRange, scratch: &mut [bool]) {
    let mut overwritten = Overwritten::default();
    for id in ids(block).filter(|&id| !matches!(work.node(id).op, WorkOp::Nothing)) {
        let accesses = work.accesses(id).iter().filter(|access| !access.range().is_empty());
        for access in accesses.clone().filter(|access| access.mode.needs_contents()) {
            scratch[access.buffer.index()] &=
                covers(std::slice::from_ref(&overwritten), access.buffer, access.range());
        }
        for access in accesses.filter(|access| !access.mode.needs_contents()) {
            if scratch[access.buffer.index()] {
                overwritten.entry(access.buffer).or_default().insert(access.range());
            }
        }
    }
}

/// The buffers, and tiles, of which a run may need what the run before left. An output is needed whole
/// at the end.
pub(crate) fn needed(work: &Work) -> FxHashSet<BufferIndex> {
    let mut search = NeedSearch { work, levels: vec![Overwritten::default()], needed: FxHashSet::default() };
    search.region(work.body());
    for output in work.buffer_ids().filter(|&id| work.buffer(id).role.output) {
        let whole = Access::new(output, Mode::Read, 0..work.buffer(output).len);
        work.spread(whole).for_each(|part| search.read(&part));
    }
    search.needed
}

/// The elements of each buffer that the nodes directly in one region have overwritten so far.
type Overwritten = FxHashMap<BufferIndex, RangeSet<usize>>;

struct NeedSearch<'w> {
    work: &'w Work,
    /// One for each region that the search is in, the outermost first.
    levels: Vec<Overwritten>,
    needed: FxHashSet<BufferIndex>,
}

impl NeedSearch<'_> {
    fn region(&mut self, region: &Region) {
        for item in region.items() {
            match item {
                Item::Block(nodes) => ids(nodes).for_each(|id| self.node(id)),
                Item::Control(id) => self.node(*id),
            }
        }
    }

    fn node(&mut self, id: WorkId) {
        let work = self.work;
        if matches!(work.node(id).op, WorkOp::Nothing) {
            return;
        }
        let parts = || {
            let all = work.accesses(id).iter().flat_map(|access| work.spread(*access));
            all.filter(|access| !access.range().is_empty())
        };
        for access in parts().filter(|access| access.mode.needs_contents()) {
            self.read(&access);
        }
        let level = self.levels.last_mut().expect("the outermost level stays");
        for access in parts().filter(|access| !access.mode.needs_contents()) {
            level.entry(access.buffer).or_default().insert(access.range());
        }
        // An inner region may not run, so what it overwrites counts only inside it.
        for region in work.node(id).regions() {
            self.levels.push(Overwritten::default());
            self.region(region);
            self.levels.pop();
        }
    }

    fn read(&mut self, access: &Access) {
        if !covers(&self.levels, access.buffer, access.range()) {
            self.needed.insert(access.buffer);
        }
    }
}

/// Whether these levels cover a range between them.
fn covers(levels: &[Overwritten], buffer: BufferIndex, range: Range<usize>) -> bool {
    let Some((innermost, outer)) = levels.split_last() else { return range.is_empty() };
    match innermost.get(&buffer) {
        Some(ranges) => ranges.gaps(&range).all(|gap| covers(outer, buffer, gap)),
        None => covers(outer, buffer, range),
    }
}
