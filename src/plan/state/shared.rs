//! Maps whose copies share all that neither has changed.
//!
//! A plan keeps a state for every block, so a state must cost only what its block changed. Copying and
//! hashing these maps take constant time, and comparing them skips what they share.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::ops::{Deref, Range};

use imbl::OrdMap;

/// An ordered map that keeps its hash up to date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SharedMap<K: Ord, V> {
    /// The sum of the entries' hashes. It comes first, so that unequal maps differ at once.
    digest: u64,
    entries: OrdMap<K, V>,
}

/// Not the usual `FxHasher`, which is nearly linear: sums of its hashes would often collide.
fn digest_of(entry: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(entry)
}

impl<K: Ord + Clone + Hash, V: Clone + Hash> SharedMap<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.digest = self.digest.wrapping_add(digest_of((&key, &value)));
        if let Some(old) = self.entries.insert(key.clone(), value) {
            self.digest = self.digest.wrapping_sub(digest_of((&key, &old)));
        }
    }

    pub fn remove(&mut self, key: &K) {
        if let Some(old) = self.entries.remove(key) {
            self.digest = self.digest.wrapping_sub(digest_of((key, &old)));
        }
    }
}

impl<K: Ord, V> Default for SharedMap<K, V> {
    fn default() -> Self {
        Self { digest: 0, entries: OrdMap::new() }
    }
}

impl<K: Ord, V> Deref for SharedMap<K, V> {
    type Target = OrdMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K: Ord, V> Hash for SharedMap<K, V> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.digest);
    }
}

/// A value for each of some ranges.
///
/// Invariant: no range is empty, none overlap, and two that touch have different values. So equal
/// contents have equal entries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SharedRanges<V> {
    by_start: SharedMap<usize, Stretch<V>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Stretch<V> {
    end: usize,
    value: V,
}

impl<V> Default for SharedRanges<V> {
    fn default() -> Self {
        Self { by_start: SharedMap::default() }
    }
}

impl<V: Clone + Eq + Hash> SharedRanges<V> {
    /// The number of ranges.
    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<usize>, &V)> {
        self.by_start.iter().map(|(&start, entry)| (start..entry.end, &entry.value))
    }

    /// The range that holds `point`.
    pub fn get(&self, point: usize) -> Option<(Range<usize>, &V)> {
        let (&start, entry) = self.by_start.get_prev(&point)?;
        (point < entry.end).then_some((start..entry.end, &entry.value))
    }

    /// `range` in pieces, in order. A gap has no value.
    pub fn pieces(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, Option<&V>)> {
        let mut start = range.start;
        std::iter::from_fn(move || {
            if start >= range.end {
                return None;
            }
            let (end, value) = match self.get(start) {
                Some((listed, value)) => (listed.end, Some(value)),
                None => (self.next_start(start), None),
            };
            let piece = start..end.min(range.end);
            start = piece.end;
            Some((piece, value))
        })
    }

    /// The parts of `range` that have no value, in order.
    pub fn gaps(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.pieces(range).filter(|(_, value)| value.is_none()).map(|(gap, _)| gap)
    }

    /// The whole of the gap that holds `point`.
    pub fn gap_around(&self, point: usize) -> Range<usize> {
        let start = self.by_start.get_prev(&point).map_or(0, |(_, before)| before.end);
        start..self.next_start(point)
    }

    /// Where the first range at or after `point` starts, or else `usize::MAX`.
    fn next_start(&self, point: usize) -> usize {
        self.by_start.get_next(&point).map_or(usize::MAX, |(&start, _)| start)
    }

    pub fn insert(&mut self, mut range: Range<usize>, value: V) {
        if range.is_empty() {
            return;
        }
        let same_at = |point| self.get(point).filter(|(_, other)| **other == value).map(|(same, _)| same);
        if let Some(before) = range.start.checked_sub(1).and_then(same_at) {
            range.start = before.start;
        }
        if let Some(after) = same_at(range.end) {
            range.end = after.end;
        }
        self.remove(range.clone());
        self.by_start.insert(range.start, Stretch { end: range.end, value });
    }

    pub fn remove(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        self.split_at(range.start);
        self.split_at(range.end);
        loop {
            let start = self.next_start(range.start);
            if start >= range.end {
                return;
            }
            self.by_start.remove(&start);
        }
    }

    /// Makes sure that no range crosses `point`. The caller restores the invariant.
    fn split_at(&mut self, point: usize) {
        if let Some((listed, value)) = self.get(point).filter(|(listed, _)| listed.start < point) {
            let value = value.clone();
            self.by_start.insert(listed.start, Stretch { end: point, value: value.clone() });
            self.by_start.insert(point, Stretch { end: listed.end, value });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 6;

    fn values(ranges: &SharedRanges<u8>) -> Vec<Option<u8>> {
        ranges.pieces(0..LEN).flat_map(|(piece, value)| vec![value.copied(); piece.len()]).collect()
    }

    #[test]
    fn copies_are_independent_and_equal_contents_are_equal_and_hash_alike() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut versions = vec![(SharedRanges::default(), vec![None; LEN])];
        for _ in 0..300 {
            let (mut ranges, mut plain) = versions[rng.usize(..versions.len())].clone();
            let start = rng.usize(..LEN);
            let range = start..rng.usize(start..=LEN);
            let value = [None, Some(0), Some(1)][rng.usize(..3)];
            plain[range.clone()].fill(value);
            match value {
                Some(value) => ranges.insert(range, value),
                None => ranges.remove(range),
            }
            for (other, other_plain) in &versions {
                assert_eq!(ranges == *other, plain == *other_plain);
                assert_eq!(digest_of(&ranges) == digest_of(other), plain == *other_plain);
            }
            versions.push((ranges, plain));
        }
        assert!(versions.iter().all(|(ranges, plain)| values(ranges) == *plain));
    }
}
