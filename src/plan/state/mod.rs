//! Where all the data is between two blocks.

pub(crate) mod pages;
pub(crate) mod residency;
mod shared;
mod table;

use std::ops::Range;

use self::pages::Pages;
use self::residency::Residency;
use self::table::SharedArray;
use crate::graph::{BufferIndex, Contents};
use crate::plan::block::{Action, Block};
use crate::plan::ir::WorkOp;
use crate::plan::layout::{Arrangement, View};
use crate::types::Site;

/// A block is lowered for the state that it starts in, and gives the state that it ends in. Copies share
/// all that neither has changed, so a plan can keep one for every block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct State {
    /// By storage. It means nothing for one that is not tracked.
    pub residency: SharedArray<Residency>,
    /// How many buffers are not in their own storage; by buffer where those are, and the reverse.
    displaced: usize,
    storages: SharedArray<Option<BufferIndex>>,
    buffers: SharedArray<Option<BufferIndex>>,
    pub pages: Pages,
}

impl State {
    /// The state before anything is set or run.
    pub fn new(arrangement: Arrangement<'_>) -> Self {
        let len = arrangement.work.buffers.len();
        Self {
            residency: SharedArray::new(len),
            storages: SharedArray::new(len),
            buffers: SharedArray::new(len),
            ..Self::default()
        }
    }

    #[inline]
    pub fn storage(&self, buffer: BufferIndex) -> BufferIndex {
        if self.any_displaced() { self.storages[buffer.index()].unwrap_or(buffer) } else { buffer }
    }

    /// The buffer that a storage holds.
    pub fn buffer_in(&self, storage: BufferIndex) -> BufferIndex {
        if self.any_displaced() { self.buffers[storage.index()].unwrap_or(storage) } else { storage }
    }

    #[inline]
    pub fn any_displaced(&self) -> bool {
        self.displaced > 0
    }

    pub fn swap(&mut self, first: BufferIndex, second: BufferIndex) {
        for (buffer, storage) in [(first, self.storage(second)), (second, self.storage(first))] {
            let new = (buffer != storage).then_some(storage);
            self.buffers[storage.index()] = new.and(Some(buffer));
            let old = std::mem::replace(&mut self.storages[buffer.index()], new);
            self.displaced = self.displaced + usize::from(new.is_some()) - usize::from(old.is_some());
        }
    }

    /// The caller has put new contents in host memory.
    pub fn set(&mut self, arrangement: Arrangement<'_>, buffer: BufferIndex, range: Range<usize>) {
        let storage = self.storage(buffer);
        if arrangement.layout.is_tracked(storage) {
            self.residency[storage.index()].write(arrangement.work.padded(buffer, range), Site::HOST);
        }
    }

    /// The host has new inputs and, before the `first` run, the contents that the graph declares.
    pub fn give_inputs(&mut self, arrangement: Arrangement<'_>, first: bool) {
        let work = arrangement.work;
        let is_given = |&id: &BufferIndex| match work.buffer(id).contents() {
            _ if work.buffer(id).role.input => true,
            Contents::Zeros => false,
            Contents::Fill(_) => first && work.is_packed(id),
            Contents::Data(_) | Contents::Unread => first,
        };
        for piece in work.buffer_ids().filter(is_given).flat_map(|id| work.pieces(id)) {
            self.set(arrangement, piece.buffer, piece.range);
        }
    }

    /// Whether the first host holds all of one of the user's buffers.
    pub fn is_on_host(&self, arrangement: Arrangement<'_>, buffer: BufferIndex) -> bool {
        arrangement.work.pieces(buffer).iter().all(|piece| {
            let storage = self.storage(piece.buffer);
            let missing =
                || self.residency[storage.index()].missing(&piece.range, Site::HOST, |holders| holders[0]);
            !arrangement.layout.is_tracked(storage) || missing().is_empty()
        })
    }

    /// The state after a block that started in this one, if only some of its steps `ran`. A step runs
    /// only if all that it needs did.
    pub fn after_part_of(
        &self,
        arrangement: Arrangement<'_>,
        block: &Block,
        ran: impl Fn(u32) -> bool,
    ) -> Self {
        let mut state = self.clone();
        let work = arrangement.work;
        for (id, step) in (0..).zip(&block.steps) {
            match step.action {
                Action::Transfer(index) if ran(id) => {
                    let transfer = &block.transfers[index as usize];
                    state.occupy(arrangement, transfer.storage, transfer.view);
                    state.residency[transfer.storage.index()].add(&transfer.range, transfer.to);
                }
                // Later steps name storages as if every swap took place, so each does.
                Action::Run(node) if matches!(work.node(node).op, WorkOp::Swap) => {
                    state.swap(work.accesses(node)[0].buffer, work.accesses(node)[1].buffer);
                }
                Action::Run(node) if ran(id) && work.node(node).touches_data() => {
                    for (access, view) in block.operands(arrangement.work, step) {
                        state.occupy(arrangement, access.buffer, view);
                        if access.mode.writes() && arrangement.layout.is_tracked(access.buffer) {
                            state.residency[access.buffer.index()].write(access.range(), step.site);
                        }
                    }
                }
                _ => {}
            }
        }
        state
    }

    /// The same state, but for the contents of scratch buffers, which no block hands on.
    pub fn without_scratch(&self, arrangement: Arrangement<'_>) -> Self {
        let mut state = self.clone();
        for storage in arrangement.work.buffer_ids().filter(|&storage| arrangement.layout.is_scratch(storage))
        {
            state.residency[storage.index()] = Residency::default();
        }
        state
    }

    /// Records that a storage is at `view`, in place of whatever else was there.
    fn occupy(&mut self, arrangement: Arrangement<'_>, storage: BufferIndex, view: Option<View>) {
        let Some(view) = view.filter(|view| arrangement.layout.allocations[view.allocation as usize].arena)
        else {
            return;
        };
        let device = arrangement.layout.allocations[view.allocation as usize].device;
        if self.pages.view(device, storage) == Some(view) {
            return;
        }
        let overlaps = |other: &View| {
            other.allocation == view.allocation
                && other.offset < view.offset + view.bytes
                && view.offset < other.offset + other.bytes
        };
        let gone: Vec<_> =
            self.pages.on(device).filter(|(other, place)| *other == storage || overlaps(place)).collect();
        for (other, _) in gone {
            self.pages.remove(arrangement.layout, device, other);
            self.residency[other.index()].remove(Site::Device(device as u16));
        }
        self.pages.insert(arrangement.layout, storage, view);
    }
}
