//! What an engine knows about the contents of the user's buffers.

use std::collections::BTreeSet;

use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{Access, BufferIndex, Declarations};
use crate::run::Error;

/// Buffers here are the user's, and a tiled one counts as its tiles unless said otherwise.
#[derive(Default)]
pub(super) struct Ledger {
    /// Set since the state last took note; whole or tile.
    pub changed: Vec<BufferIndex>,
    pub unset: BTreeSet<BufferIndex>,
    pub spoiled: Spoilage,
    /// The tiled buffers whose whole host copy is current, and may be borrowed.
    pub gathered: FxHashSet<BufferIndex>,
}

impl Ledger {
    pub fn begin_run(&mut self) {
        self.gathered.clear();
    }

    pub fn any_spoiled(&self) -> bool {
        !self.spoiled.is_empty()
    }

    /// Takes over from the ledger of another plan for the same graph, which has nothing spoiled.
    pub fn inherit(&mut self, old: &Self) {
        self.unset.clone_from(&old.unset);
    }
}

/// A buffer's tiles, or else the buffer.
pub(super) fn parts(data: &Declarations, buffer: BufferIndex) -> impl Iterator<Item = BufferIndex> + use<> {
    let tiles = data.buffer(buffer).tiling().map(|tiling| tiling.tiles());
    let whole = tiles.is_none().then_some(buffer);
    tiles.into_iter().flatten().chain(whole)
}

/// No entry is empty.
#[derive(Default)]
pub(super) struct Spoilage(pub FxHashMap<BufferIndex, Spoiled>);

pub(super) struct Spoiled {
    elements: RangeSet<usize>,
    /// The first failure since the buffer was last good.
    pub cause: Error,
}

impl Spoilage {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn heal_whole(&mut self, buffer: BufferIndex) {
        self.0.remove(&buffer);
    }

    /// Forgets the buffers that cannot be read.
    #[inline]
    pub fn keep_outputs(&mut self, data: &Declarations) {
        self.0.retain(|&part, _| data.buffer(data.buffer(part).tile_of().unwrap_or(part)).role.output);
    }

    pub fn spoil(&mut self, access: &Access, cause: &Error) {
        let fresh = || Spoiled { elements: RangeSet::new(), cause: cause.clone() };
        self.0.entry(access.buffer).or_insert_with(fresh).elements.insert(access.range());
    }

    pub fn heal(&mut self, access: &Access) {
        let Some(spoiled) = self.0.get_mut(&access.buffer) else { return };
        spoiled.elements.remove(access.range());
        if spoiled.elements.is_empty() {
            self.0.remove(&access.buffer);
        }
    }

    /// A swap writes nothing new, so it heals a buffer only if the other one is good.
    pub fn heal_by_swap(&mut self, first: BufferIndex, second: BufferIndex) {
        if !(self.0.contains_key(&first) && self.0.contains_key(&second)) {
            self.heal_whole(first);
            self.heal_whole(second);
        }
    }
}
