//! Finds the tree of each key, in room that depends on the keys in use rather than on the largest.
//!
//! A small block of a graph with many buffers uses a few large keys, which go in a map. Once the keys
//! in use are dense enough, they all move to an array.

use rustc_hash::FxHashMap;

use super::cell::Cell;

/// The array has at most this many entries for each key in use, or for each that it was made for.
const SPARSEST: usize = 8;

pub(super) struct Roots<Id> {
    pub near: Vec<Cell<Id>>,
    /// The keys beyond `near`, all below `end`.
    far: FxHashMap<usize, Cell<Id>>,
    end: usize,
    /// How many keys are known to be in use.
    used: usize,
}

impl<Id: Clone + Ord> Roots<Id> {
    pub fn new(keys: usize) -> Self {
        Self { near: Vec::with_capacity(keys), far: FxHashMap::default(), end: 0, used: keys.max(SPARSEST) }
    }

    /// Whether a key is in `near`, after adding it if it is the next. Its cell is then made just before
    /// its use, which saves a pass through memory.
    #[inline(always)]
    pub fn reach(&mut self, key: usize) -> bool {
        if key == self.near.len() && key < self.near.capacity() && self.far.is_empty() {
            self.near.push(Cell::new(None));
            self.used = self.used.max(key + 1);
        }
        key < self.near.len()
    }

    #[inline(always)]
    pub fn of(&mut self, key: usize) -> &mut Cell<Id> {
        if self.reach(key) { &mut self.near[key] } else { self.beyond(key) }
    }

    #[inline(never)]
    fn beyond(&mut self, key: usize) -> &mut Cell<Id> {
        self.used += usize::from(!self.far.contains_key(&key));
        self.end = self.end.max(key + 1);
        if self.end > SPARSEST * self.used {
            return self.far.entry(key).or_insert_with(|| Cell::new(None));
        }
        self.near.resize_with(self.end, || Cell::new(None));
        std::mem::take(&mut self.far).into_iter().for_each(|(key, cell)| self.near[key] = cell);
        &mut self.near[key]
    }
}
