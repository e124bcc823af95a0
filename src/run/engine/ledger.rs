//! What an engine knows about the contents of the user's buffers.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::history::{History, LastRun};
use crate::graph::{Access, BufferIndex, Catalog};
use crate::run::Error;
use crate::run::spoilage::{ALL_ELEMENTS, Spoilage};
use crate::types::Number;

/// Buffers here are the user's, and a tiled one counts as its tiles unless said otherwise.
#[derive(Default)]
pub(super) struct Ledger {
    /// Set since the state last took note; whole or tile.
    pub changed: Vec<BufferIndex>,
    pub unset: BTreeSet<BufferIndex>,
    pub spoiled: Spoilage<BufferIndex>,
    /// The tiled buffers whose whole host copy is current, and may be borrowed.
    pub gathered: FxHashSet<BufferIndex>,
    pub history: History,
}

impl Ledger {
    pub fn begin_run(&mut self) {
        self.gathered.clear();
        self.history.begin_run();
    }

    pub fn any_spoiled(&self) -> bool {
        !self.spoiled.is_empty()
    }

    /// The first failure since a buffer was last good, unless it is good now.
    pub fn cause(&self, buffer: BufferIndex) -> Option<&Error> {
        self.spoiled.cause(buffer, &ALL_ELEMENTS)
    }

    pub fn spoil(&mut self, access: &Access, cause: &Error) {
        self.history.last_run = LastRun::Unfinished;
        let first = self.cause(access.buffer).unwrap_or(cause).clone();
        self.spoiled.spoil(access.buffer, access.range(), first);
    }

    pub fn heal_whole(&mut self, buffer: BufferIndex) {
        self.spoiled.heal(buffer, ALL_ELEMENTS);
    }

    /// A swap writes nothing new, so it heals a buffer only if the other one is good.
    pub fn heal_by_swap(&mut self, first: BufferIndex, second: BufferIndex) {
        if self.cause(first).is_none() || self.cause(second).is_none() {
            self.heal_whole(first);
            self.heal_whole(second);
        }
    }

    /// After a good run, forgets the spoiled buffers that cannot be read.
    #[inline]
    pub fn end_run(&mut self, data: &Catalog, values: &[Number]) {
        self.history.end_run(values);
        self.spoiled.retain(|part| data.buffer(data.buffer(part).tile_of().unwrap_or(part)).role.output);
    }

    /// Takes over from the ledger of another plan for the same graph, which has nothing spoiled.
    pub fn inherit(&mut self, old: &Self) {
        self.unset.clone_from(&old.unset);
        self.history = old.history.handed_on();
    }
}

/// A buffer's tiles, or else the buffer.
pub(super) fn parts(data: &Catalog, buffer: BufferIndex) -> impl Iterator<Item = BufferIndex> + use<> {
    let tiles = data.buffer(buffer).tiling().map(|tiling| tiling.tiles());
    let whole = tiles.is_none().then_some(buffer);
    tiles.into_iter().flatten().chain(whole)
}
