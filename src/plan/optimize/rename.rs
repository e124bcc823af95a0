//! Gives a new buffer to a node that would otherwise wait only to overwrite one that is still in use.
//!
//! Only scratch buffers are renamed, so no contents have to come back to the old name.

use rustc_hash::{FxHashMap, FxHashSet};

use super::context::Optimizer;
use crate::graph::{Access, BufferIndex, Mode};
use crate::plan::cost;
use crate::plan::dag::DagBuilder;
use crate::plan::ir::{NodeRange, Rewriter, Work, WorkId, WorkOp, ids, liveness};

/// The most copies of one buffer, which then take turns. A device has no more queues to overlap them on.
const MAX_COPIES: usize = 64;
/// The most vertices that a search visits, which keeps the pass linear.
const VISITS: usize = 128;
/// Copies may take this much memory even in a graph that has less.
const LEAST_ROOM: usize = 16 << 20;

/// What a buffer is called at some point of a block.
#[derive(Clone, Copy)]
struct Alias {
    /// How many times it has been renamed in the block.
    turn: usize,
    buffer: BufferIndex,
}

struct Renamer<'w> {
    work: &'w Work,
    /// For each buffer, whether it is scratch and is replaced more than once.
    renamable: Vec<bool>,
    copies: FxHashMap<BufferIndex, Vec<BufferIndex>>,
    /// The bytes that more copies may take.
    room: usize,
}

pub(super) fn rename(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    let mut replacements = vec![0_u8; work.buffers.len()];
    for access in work.all_accesses().iter().filter(|access| replaces(work, access)) {
        let count = &mut replacements[access.buffer.index()];
        *count = count.saturating_add(1);
    }
    if replacements.iter().all(|&count| count < 2) {
        return None;
    }
    let scratch = liveness::scratch(work);
    let renamable = scratch.iter().zip(replacements).map(|(&scratch, count)| scratch && count > 1).collect();
    // Copies may at most double the memory in use, and must leave it ample.
    let in_use = work.bytes();
    let room = in_use.max(LEAST_ROOM).min((optimizer.usable_bytes() / 2).saturating_sub(in_use));

    let mut renamer = Renamer { work, renamable, copies: FxHashMap::default(), room };
    let mut new = Rewriter::new(work);
    new.rewrite_blocks(|new, nodes| renamer.block(optimizer, new, &nodes));
    renamer.copies.values().any(|own| !own.is_empty()).then(|| new.finish())
}

impl Renamer<'_> {
    fn block(&mut self, optimizer: &mut Optimizer<'_>, new: &mut Rewriter<'_>, nodes: &NodeRange) {
        let work = self.work;
        let mut builder = DagBuilder::new();
        let mut aliases = FxHashMap::<BufferIndex, Alias>::default();
        for id in ids(nodes) {
            let mut accesses = work.accesses(id).to_vec();
            for access in &mut accesses {
                access.buffer = aliases.get(&access.buffer).map_or(access.buffer, |alias| alias.buffer);
            }
            for (index, original) in work.accesses(id).iter().enumerate() {
                if !self.may_rename(id, original) {
                    continue;
                }
                let obstacles = obstacles(&mut builder, &new.work, &accesses, accesses[index].buffer);
                if obstacles.iter().any(|&other| can_overlap(optimizer, work, id, builder.dag().node(other)))
                {
                    let turn = aliases.get(&original.buffer).map_or(0, |alias| alias.turn) + 1;
                    let buffer = self.copy_for_turn(optimizer, new, id, original.buffer, turn);
                    aliases.insert(original.buffer, Alias { turn, buffer });
                    accesses[index].buffer = buffer;
                }
            }
            builder.push(&new.work, id, &accesses);
            new.keep_with(id, accesses);
        }
    }

    fn may_rename(&self, id: WorkId, access: &Access) -> bool {
        let uses = || self.work.accesses(id).iter().filter(|other| other.buffer == access.buffer).count();
        self.renamable[access.buffer.index()]
            && replaces(self.work, access)
            && self.work.node(id).touches_data()
            && uses() == 1
    }

    /// The buffer itself or one of its copies. This adds a copy if all are taken and there is room.
    fn copy_for_turn(
        &mut self,
        optimizer: &mut Optimizer<'_>,
        new: &mut Rewriter<'_>,
        id: WorkId,
        buffer: BufferIndex,
        turn: usize,
    ) -> BufferIndex {
        let declared = self.work.buffer(buffer);
        let copies = self.copies.entry(buffer).or_default();
        if turn > copies.len() && copies.len() + 1 < MAX_COPIES && self.room >= declared.bytes() {
            self.room -= declared.bytes();
            let name = self.work.buffer_name(buffer);
            let copy_name = format!("{name} (version {})", copies.len() + 2);
            copies.push(new.work.catalog_mut().add_buffer(&copy_name, declared.ty, declared.shape()));
            new.work.unstored.insert(buffer);
            let text = format!("overwrites a new `{name}`, so as not to wait for the old one's users");
            optimizer.notes.say(self.work, id, text);
        }
        match turn % (copies.len() + 1) {
            0 => buffer,
            number => copies[number - 1],
        }
    }
}

fn replaces(work: &Work, access: &Access) -> bool {
    let buffer = work.buffer(access.buffer);
    let plain = buffer.len > 0 && buffer.image().is_none() && buffer.tiling().is_none();
    access.mode == Mode::Overwrite && plain && access.range().len() == buffer.len
}

/// The vertices that the next node would wait for only on account of `buffer`. None if the search is too
/// long to tell.
fn obstacles(builder: &mut DagBuilder, work: &Work, accesses: &[Access], buffer: BufferIndex) -> Vec<u32> {
    let mut hazards = Vec::new();
    let mut waits = Vec::new();
    for conflict in builder.conflicts(work, accesses) {
        let list = if conflict.version.buffer == buffer { &mut hazards } else { &mut waits };
        list.push(conflict.vertex);
    }
    let oldest = hazards.iter().copied().min().unwrap_or(u32::MAX);
    let mut seen = FxHashSet::default();
    while let Some(vertex) = waits.pop() {
        if vertex >= oldest && seen.insert(vertex) {
            waits.extend(builder.dag().preds(vertex).take(VISITS));
        }
        if seen.len() > VISITS {
            return Vec::new();
        }
    }
    hazards.retain(|hazard| !seen.contains(hazard));
    hazards
}

/// Whether a node would gain from running at the same time as an earlier one, or a join of many.
fn can_overlap(optimizer: &Optimizer<'_>, work: &Work, id: WorkId, earlier: Option<WorkId>) -> bool {
    let devices = &optimizer.machine.devices;
    let leaves_room = |id: WorkId| match &work.node(id).op {
        WorkOp::Kernel(launch) => devices.len() > 1 || cost::share(launch, &devices[0]) <= 0.5,
        op => matches!(op, WorkOp::Host),
    };
    let is_host = |id: WorkId| matches!(work.node(id).op, WorkOp::Host);
    is_host(id) || earlier.map_or(leaves_room(id), leaves_room)
}
