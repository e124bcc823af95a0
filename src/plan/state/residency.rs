//! Tracks which memories hold the current contents of each range of one buffer.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use imbl::OrdMap;
use smallvec::{SmallVec, smallvec};

use crate::plan::state::shared::SharedRanges;
use crate::types::Site;

/// Looking through this many pieces costs less than keeping an index of them.
const MOST_UNINDEXED: usize = 16;

/// Who holds one range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Holders {
    /// Ascending, so hosts come first.
    pub sites: SmallVec<[Site; 4]>,
    /// It still has the constant that it started with, which any memory can fill in for itself.
    pub initial: bool,
}

/// All that each site holds.
type Index = OrdMap<Site, SharedRanges<()>>;

/// Copies share all that neither has changed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Residency {
    /// A range that is not listed has its initial constant, and no memory holds it.
    holders: SharedRanges<Holders>,
    /// Made once there are many pieces, so that a read need not look at those that its site has.
    index: Option<Index>,
}

impl PartialEq for Residency {
    fn eq(&self, other: &Self) -> bool {
        self.holders == other.holders
    }
}

impl Eq for Residency {}

impl Hash for Residency {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.holders.hash(hasher);
    }
}

impl Residency {
    /// `range` in pieces, in order, each with its holders.
    pub fn pieces(&self, range: &Range<usize>) -> SmallVec<[(Range<usize>, Holders); 2]> {
        let nobody = || Holders { sites: SmallVec::new(), initial: true };
        let pieces = self.holders.pieces(range.clone());
        pieces.map(|(piece, holders)| (piece, holders.cloned().unwrap_or_else(nobody))).collect()
    }

    /// Those of the [`pieces`](Self::pieces) that `site` does not hold.
    fn lacking(&self, range: &Range<usize>, site: Site) -> SmallVec<[(Range<usize>, Holders); 2]> {
        if let Some(held) = self.index.as_ref().and_then(|index| index.get(&site)) {
            return held.gaps(range.clone()).flat_map(|gap| self.pieces(&gap)).collect();
        }
        let mut pieces = self.pieces(range);
        pieces.retain(|(_, holders)| !holders.sites.contains(&site));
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
        for (piece, holders) in self.lacking(range, site) {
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
        let old = self.holders.get(range.start);
        let unchanged = old.is_some_and(|(piece, old)| range.end <= piece.end && *old == holders);
        if !unchanged {
            self.set(range, holders);
        }
    }

    /// `site` has received a copy of `range`.
    pub fn add(&mut self, range: &Range<usize>, site: Site) {
        for (piece, mut holders) in self.lacking(range, site) {
            let at = holders.sites.partition_point(|&holder| holder < site);
            holders.sites.insert(at, site);
            self.set(piece, holders);
        }
    }

    /// `site` no longer holds anything. What it alone held is lost.
    pub fn remove(&mut self, site: Site) {
        self.remove_from(&(0..usize::MAX), site);
    }

    /// `site` no longer holds `range`. What it alone held of that is lost.
    pub fn remove_from(&mut self, range: &Range<usize>, site: Site) {
        for (piece, mut holders) in self.pieces(range) {
            if let Ok(at) = holders.sites.binary_search(&site) {
                holders.sites.remove(at);
                self.set(piece, holders);
            }
        }
    }

    /// The ranges that would be lost with `site`.
    pub fn only_at(&self, site: Site) -> Vec<Range<usize>> {
        let alone = |holders: &Holders| !holders.initial && holders.sites[..] == [site];
        self.holders.iter().filter(|(_, holders)| alone(holders)).map(|(range, _)| range).collect()
    }

    fn set(&mut self, range: Range<usize>, holders: Holders) {
        if let Some(index) = &mut self.index {
            for (piece, old) in self.holders.pieces(range.clone()) {
                let old_sites = old.map_or(&[][..], |old| &old.sites);
                for &site in old_sites.iter().filter(|site| holders.sites.binary_search(site).is_err()) {
                    index.entry(site).or_default().remove(piece.clone());
                }
                for &site in holders.sites.iter().filter(|site| old_sites.binary_search(site).is_err()) {
                    index.entry(site).or_default().insert(piece.clone(), ());
                }
            }
        }
        if holders.sites.is_empty() {
            self.holders.remove(range);
        } else {
            self.holders.insert(range, holders);
        }
        if self.index.is_none() && self.holders.len() > MOST_UNINDEXED {
            self.index = Some(self.make_index());
        }
    }

    fn make_index(&self) -> Index {
        let mut index = Index::new();
        for (piece, holders) in self.holders.iter() {
            for &site in &holders.sites {
                index.entry(site).or_default().insert(piece.clone(), ());
            }
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_in_many_pieces_lacks_at_each_site_what_a_list_of_elements_would() {
        const LEN: usize = 300;
        let sites = [Site::HOST, Site::Device(0), Site::Device(1)];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut residency = Residency::default();
        let mut held = [[false; LEN]; 3];
        for _ in 0..1000 {
            let start = rng.usize(..LEN);
            let range = start..LEN.min(start + rng.usize(..12));
            let at = rng.usize(..sites.len());
            match rng.u8(..3) {
                0 => {
                    residency.write(range.clone(), sites[at]);
                    held.iter_mut().for_each(|elements| elements[range.clone()].fill(false));
                    held[at][range].fill(true);
                }
                1 => {
                    residency.add(&range, sites[at]);
                    held[at][range].fill(true);
                }
                _ => {
                    residency.remove_from(&range, sites[at]);
                    held[at][range].fill(false);
                }
            }
            let at = rng.usize(..sites.len());
            let missing = residency.missing(&(0..LEN), sites[at], |holders| holders[0]);
            let elements = missing.into_iter().flat_map(|(range, _)| range);
            assert!(elements.eq((0..LEN).filter(|&element| !held[at][element])));
        }
        assert!(residency.index.is_some());
    }
}
