//! Follows swaps at planning time, so that later nodes name the buffers that really hold their data.

use std::collections::BTreeMap;

use crate::graph::{Access, BufferIndex};

/// For a buffer, the one that holds its contents.
#[derive(Default)]
pub(super) struct Permutation(BTreeMap<BufferIndex, BufferIndex>);

impl Permutation {
    fn of(&self, buffer: BufferIndex) -> BufferIndex {
        self.0.get(&buffer).copied().unwrap_or(buffer)
    }

    /// Takes the accesses of a swap node.
    pub fn swap(&mut self, accesses: &[Access]) {
        let [a, b] = [0, 1].map(|side| accesses[side].buffer);
        let exchanged = [(a, self.of(b)), (b, self.of(a))];
        self.0.extend(exchanged);
    }

    pub fn locate(&self, access: &Access) -> Access {
        access.moved(self.of(access.buffer), access.range())
    }

    pub fn are_home(&self) -> bool {
        self.0.iter().all(|(buffer, holder)| buffer == holder)
    }

    /// The real swaps that leave every buffer with its own contents.
    pub fn undo(mut self) -> Vec<[BufferIndex; 2]> {
        let mut swaps = Vec::new();
        while let Some((buffer, holder)) = self.0.pop_first() {
            if buffer != holder {
                swaps.push([buffer, holder]);
                self.0.values_mut().filter(|other| **other == buffer).for_each(|other| *other = holder);
            }
        }
        swaps
    }
}
