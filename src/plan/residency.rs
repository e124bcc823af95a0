//! Tracks which memories hold the current contents of each range of one buffer.

use std::ops::Range;

use rangemap::RangeMap;
use smallvec::{SmallVec, smallvec};

use crate::types::Site;

/// Who holds one range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Holders {
    /// Ascending, so hosts come first.
    pub sites: SmallVec<[Site; 4]>,
    /// It still has the constant that it started with, which any memory can fill in for itself.
    pub initial: bool,
}

/// A range that is not listed has its initial constant, and no memory holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Residency(RangeMap<usize, Holders>);

impl Residency {
    /// `range` in pieces, in order, each with its holders.
    pub fn pieces(&self, range: &Range<usize>) -> SmallVec<[(Range<usize>, Holders); 2]> {
        let nobody = || Holders { sites: SmallVec::new(), initial: true };
        let (mut pieces, mut next) = (SmallVec::new(), range.start);
        for (listed, holders) in self.0.overlapping(range).filter(|_| !range.is_empty()) {
            if next < listed.start {
                pieces.push((next..listed.start, nobody()));
            }
            next = listed.end.min(range.end);
            pieces.push((listed.start.max(range.start)..next, holders.clone()));
        }
        if next < range.end {
            pieces.push((next..range.end, nobody()));
        }
        pieces
    }

    /// The parts of `range` that `site` lacks, each with the source that `choose` picks from its
    /// holders, or `None` where it is the initial constant. Neighbours with one source are merged.
    pub fn missing(
        &self,
        range: &Range<usize>,
        site: Site,
        choose: impl Fn(&[Site]) -> Site,
    ) -> Vec<(Range<usize>, Option<Site>)> {
        let mut missing = Vec::<(Range<usize>, Option<Site>)>::new();
        for (piece, holders) in
            self.pieces(range).into_iter().filter(|(_, holders)| !holders.sites.contains(&site))
        {
            let source = (!holders.initial).then(|| choose(&holders.sites));
            match missing.last_mut() {
                Some((last, same)) if last.end == piece.start && *same == source => last.end = piece.end,
                _ => missing.push((piece, source)),
            }
        }
        missing
    }

    /// `site` has written `range`, so every other copy is stale.
    pub fn write(&mut self, range: Range<usize>, site: Site) {
        let holders = Holders { sites: smallvec![site], initial: false };
        let known = self
            .0
            .get_key_value(&range.start)
            .is_some_and(|(at, old)| range.end <= at.end && *old == holders);
        if !range.is_empty() && !known {
            self.0.insert(range, holders);
        }
    }

    /// `site` has received a copy of `range`.
    pub fn add(&mut self, range: &Range<usize>, site: Site) {
        for (piece, mut holders) in self.pieces(range) {
            if let Err(at) = holders.sites.binary_search(&site) {
                holders.sites.insert(at, site);
                self.0.insert(piece, holders);
            }
        }
    }

    /// `site` no longer holds anything. What it alone held is lost.
    pub fn remove(&mut self, site: Site) {
        let kept = std::mem::take(&mut self.0).into_iter().filter_map(|(range, mut holders)| {
            holders.sites.retain(|holder| *holder != site);
            (!holders.sites.is_empty()).then_some((range, holders))
        });
        self.0 = kept.collect();
    }

    /// `site` no longer holds `range`, which must be initial or have another holder.
    pub fn remove_from(&mut self, range: &Range<usize>, site: Site) {
        for (piece, mut holders) in self.pieces(range) {
            holders.sites.retain(|holder| *holder != site);
            if holders.sites.is_empty() { self.0.remove(piece) } else { self.0.insert(piece, holders) }
        }
    }

    /// The ranges that would be lost with `site`.
    pub fn only_at(&self, site: Site) -> Vec<Range<usize>> {
        let alone = |holders: &Holders| !holders.initial && holders.sites[..] == [site];
        self.0.iter().filter(|(_, holders)| alone(holders)).map(|(range, _)| range.clone()).collect()
    }
}
