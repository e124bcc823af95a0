//! Knows which elements failures have left incomplete, and why. Pipelines and streams both keep one.
//!
//! An element is *spoiled* when something that should have written it does not finish, and is good again
//! once something has written it.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::Error;

/// Every element, whatever the length.
pub(super) const ALL_ELEMENTS: Range<usize> = 0..usize::MAX;

/// Errors cannot be compared, so neighbouring ranges merge only if they share one.
#[derive(Clone)]
struct SharedError(Arc<Error>);

impl PartialEq for SharedError {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedError {}

/// `K` names a buffer, or one copy of one. No entry is empty.
pub(super) struct Spoilage<K>(FxHashMap<K, RangeMap<usize, SharedError>>);

impl<K> Default for Spoilage<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Copy + Eq + Hash> Spoilage<K> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What spoiled the first of these elements that is spoiled.
    pub fn cause(&self, key: K, range: &Range<usize>) -> Option<&Error> {
        self.overlapping(key, range).next().map(|(_, cause)| &*cause.0)
    }

    pub fn ranges(&self, key: K) -> impl Iterator<Item = &Range<usize>> {
        self.overlapping(key, &ALL_ELEMENTS).map(|(range, _)| range)
    }

    pub fn spoil(&mut self, key: K, range: Range<usize>, cause: Error) {
        if !range.is_empty() {
            self.0.entry(key).or_default().insert(range, SharedError(Arc::new(cause)));
        }
    }

    pub fn heal(&mut self, key: K, range: Range<usize>) {
        let Some(ranges) = self.0.get_mut(&key) else { return };
        if !range.is_empty() {
            ranges.remove(range);
        }
        if ranges.is_empty() {
            self.0.remove(&key);
        }
    }

    /// Records that elements were copied as they were, so that only the spoiled ones arrive spoiled.
    pub fn copy(&mut self, from: K, to: K, range: Range<usize>) {
        self.heal(to, range.clone());
        let clip = |spoiled: &Range<usize>| spoiled.start.max(range.start)..spoiled.end.min(range.end);
        let copied: Vec<_> =
            self.overlapping(from, &range).map(|(spoiled, cause)| (clip(spoiled), cause.clone())).collect();
        for (spoiled, cause) in copied {
            self.0.entry(to).or_default().insert(spoiled, cause);
        }
    }

    #[inline]
    pub fn retain(&mut self, keep: impl Fn(K) -> bool) {
        self.0.retain(|&key, _| keep(key));
    }

    fn overlapping(
        &self,
        key: K,
        range: &Range<usize>,
    ) -> impl Iterator<Item = (&Range<usize>, &SharedError)> + use<'_, K> {
        let ranges = self.0.get(&key).filter(|_| !range.is_empty());
        ranges.map(|ranges| ranges.overlapping(range.clone())).into_iter().flatten()
    }
}
