//! Moves small buffers that no kernel outside a batch uses into shared allocations, called packs.
//!
//! Buffers that travel at the same times lie side by side, and an access to the end of one also covers
//! the padding after it, so that their transfers merge.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::task::SmallLaunch;
use crate::graph::{Access, BufferDecl, BufferIndex, Contents, Mode};
use crate::plan::ir::{Directives, PackPlace, Rewriter, Work, WorkOp, ids};
use crate::plan::optimize::context::Optimizer;
use crate::types::ElementType;

/// The largest buffer that is packed. A larger one takes long enough to move that its own transfer costs
/// little more.
const MAX_BUFFER_BYTES: usize = 512 << 10;
/// The largest pack. Each device that uses any of it holds all of it.
const MAX_PACK_BYTES: usize = 256 << 20;
/// The alignment of the largest type that a kernel can cast a pointer to.
const ALIGNMENT: usize = 128;

pub(super) struct Packs<'w> {
    pub work: &'w Work,
    /// Each pack's type and length. Their ids follow those of the buffers in `data`.
    packs: Vec<(ElementType, usize)>,
    /// For a packed buffer, its pack and its elements there, padding included.
    places: FxHashMap<BufferIndex, (BufferIndex, Range<usize>)>,
}

/// In elements. No type that is larger than a buffer can be read from it.
fn alignment(buffer: &BufferDecl) -> usize {
    let bytes = (1 << buffer.bytes().ilog2()).min(ALIGNMENT);
    // A record's size need not be a power of two.
    (bytes >> buffer.ty.size().trailing_zeros()).max(1)
}

impl<'w> Packs<'w> {
    pub fn choose(optimizer: &Optimizer<'_>, work: &'w Work, tasks: &[&SmallLaunch<'_>]) -> Self {
        let mut packs = Self { work, packs: Vec::new(), places: FxHashMap::default() };
        let largest = optimizer.largest_allocation();
        // Eviction works best on small buffers.
        if work.bytes() > optimizer.usable_bytes() / 2 {
            return packs;
        }
        let batched: FxHashSet<_> = tasks.iter().map(|task| task.id).collect();
        let mut taken = vec![false; work.buffers.len()];
        for id in work.node_ids().filter(|id| {
            matches!(work.node(*id).op, WorkOp::Kernel(_) | WorkOp::Foreign | WorkOp::Swap)
                && !batched.contains(id)
        }) {
            work.accesses(id).iter().for_each(|access| taken[access.buffer.index()] = true);
        }
        // Each device that uses a pack holds all of it.
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for (task, access) in
            tasks.iter().flat_map(|task| work.accesses(task.id).iter().map(move |each| (task, each)))
        {
            let buffer = work.buffer(access.buffer);
            let small = (1..=MAX_BUFFER_BYTES.min(largest / 2)).contains(&buffer.bytes())
                && buffer.tiling().is_none();
            let may_move = task.home.trust(optimizer.machine).moved_pointers;
            if small && may_move && !std::mem::replace(&mut taken[access.buffer.index()], true) {
                let role = work.buffer(buffer.tile_of().unwrap_or(access.buffer)).role;
                let given = !matches!(
                    work.buffer(buffer.tile_of().unwrap_or(access.buffer)).contents(),
                    Contents::Zeros
                );
                let order =
                    (role.input, role.output != role.input, given, std::cmp::Reverse(alignment(buffer)));
                families.entry((buffer.ty, task.home.device)).or_default().push((order, access.buffer));
            }
        }
        for ((ty, _), mut buffers) in families.into_iter().filter(|(_, buffers)| buffers.len() > 1) {
            buffers.sort_unstable();
            packs.fill(ty, buffers.into_iter().map(|(_, id)| id), largest.min(MAX_PACK_BYTES) / ty.size());
        }
        packs
    }

    fn fill(&mut self, ty: ElementType, buffers: impl Iterator<Item = BufferIndex>, most: usize) {
        let mut len = 0_usize;
        let mut last = None;
        for id in buffers {
            let buffer = self.work.buffer(id);
            let mut start = len.next_multiple_of(alignment(buffer));
            if start + buffer.len > most {
                self.packs.push((ty, len));
                start = 0;
                last = None;
            }
            if let Some((_, range)) = last.and_then(|last| self.places.get_mut(&last)) {
                range.end = start;
            }
            (len, last) = (start + buffer.len, Some(id));
            self.places
                .insert(id, (BufferIndex((self.work.buffers.len() + self.packs.len()) as u32), start..len));
        }
        self.packs.push((ty, len));
    }

    /// The allocation that holds a buffer, and the byte at which it starts there.
    pub fn locate(&self, buffer: BufferIndex) -> (BufferIndex, usize) {
        let size = self.work.buffer(buffer).ty.size();
        self.places.get(&buffer).map_or((buffer, 0), |(pack, range)| (*pack, range.start * size))
    }

    pub fn holds_any(&self, accesses: &[Access]) -> bool {
        accesses.iter().any(|access| self.places.contains_key(&access.buffer))
    }

    /// The same access in the buffer's pack.
    fn exact(&self, access: &Access) -> Access {
        self.places.get(&access.buffer).map_or(*access, |(pack, range)| {
            access.moved(*pack, range.start + access.start..range.start + access.end).with_pattern(None)
        })
    }

    /// The same, and the padding that follows it.
    pub fn padded(&self, access: &Access) -> Access {
        let mut moved = self.exact(access);
        if let Some((_, range)) = self.places.get(&access.buffer)
            && access.end == self.work.buffer(access.buffer).len
            && !access.range().is_empty()
        {
            moved.end = range.end;
        }
        moved
    }

    /// Must come before any other buffer is added.
    pub fn declare(&self, new: &mut Rewriter<'_>) {
        for (index, &(ty, len)) in self.packs.iter().enumerate() {
            new.work.catalog_mut().add_buffer(
                &format!("(small {} buffers {})", ty.name(), index + 1),
                ty,
                &[len],
            );
        }
        for (&buffer, (pack, range)) in &self.places {
            new.work.packing.places.insert(buffer, PackPlace { pack: *pack, start: range.start });
            let end = range.start + self.work.buffer(buffer).len;
            new.work.packing.padding.extend((end < range.end).then_some(((*pack, end), range.end)));
        }
    }

    /// Points the nodes that are not batched at the packs.
    pub fn redirect(&self, new: &mut Rewriter<'_>) {
        new.accesses_mut().iter_mut().for_each(|access| *access = self.exact(access));
    }

    /// Brings the outputs in packs to the host with one node.
    pub fn merge_downloads(&self, work: Work) -> Work {
        let packs = self.work.buffers.len()..self.work.buffers.len() + self.packs.len();
        let in_pack = |access: &Access| packs.contains(&access.buffer.index());
        let outputs = work.node_ids().rev().take_while(|&id| work.origins(id).next().is_none());
        let outputs: Vec<_> = outputs.filter(|&id| matches!(work.node(id).op, WorkOp::Download)).collect();
        let mut ranges = BTreeMap::<_, RangeSet<usize>>::new();
        for access in outputs.iter().flat_map(|&id| work.accesses(id)).filter(|access| in_pack(access)) {
            ranges.entry(access.buffer).or_default().insert(work.padded(access.buffer, access.range()));
        }
        if ranges.is_empty() {
            return work;
        }
        let mut new = Rewriter::new(&work);
        new.rewrite_blocks(|new, nodes| {
            for id in ids(&nodes) {
                let is_output = outputs.binary_search_by(|other| id.cmp(other)).is_ok();
                let unpacked = || work.accesses(id).iter().copied().filter(|access| !in_pack(access));
                if !is_output {
                    new.keep(id);
                } else if unpacked().next().is_some() {
                    new.keep_with(id, unpacked());
                }
            }
        });
        for (pack, ranges) in ranges {
            new.push(
                WorkOp::Download,
                Directives::default(),
                ranges.into_iter().map(|range| Access::new(pack, Mode::Read, range)),
                &[],
            );
        }
        new.finish()
    }
}
