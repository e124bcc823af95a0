//! Derives the ordering that buffer accesses imply.
//!
//! Invariant: if two operations touch the same element and either writes it, a path leads from the
//! earlier to the later, and every path follows from such conflicts. Reductions of one kind into one
//! range do not conflict with each other. Edges that others imply may be present or left out.
//!
//! Each buffer is a binary tree over its elements that is only as deep as the ranges used require. A
//! leaf knows its last writer, and any cell knows who has read all of it since. Where many operations
//! would each wait for the same many others, they wait for one join instead, so an access costs
//! amortised logarithmic time and edges whatever came before.

mod cell;
mod roots;
#[cfg(test)]
mod tests;
mod usage;

use rustc_hash::FxHashMap;

use self::cell::{FEW, Joiner};
use self::roots::Roots;
pub(crate) use self::usage::{Effect, Use};
use crate::graph::{Access, Catalog, Mode};

/// The history of every buffer. For each operation, call [`conflicts`](Self::conflicts) and then
/// [`record`](Self::record) with the same uses. The first may be left out for one that reduces nothing
/// and follows all the others anyway.
pub(crate) struct Tracker<Id> {
    roots: Roots<Id>,
    reductions: FxHashMap<usize, Reduction<Id>>,
}

/// A run of reductions, which the tree knows only by the first.
struct Reduction<Id> {
    what: Use,
    before: Vec<Id>,
    members: Vec<Id>,
}

impl<Id: Clone + Ord> Tracker<Id> {
    /// A tracker with room for keys below `keys`. It grows for others.
    pub fn new(keys: usize) -> Self {
        Self { roots: Roots::new(keys), reductions: FxHashMap::default() }
    }

    /// Appends what an operation with these uses must wait for, perhaps with repeats.
    #[inline]
    pub fn conflicts(&mut self, uses: &[Use], found: &mut Vec<Id>, join: &mut impl Joiner<Id>) {
        for each in uses.iter().filter(|each| !each.range.is_empty()) {
            if !self.reductions.is_empty() || matches!(each.effect, Effect::Reduce(_)) {
                self.conflicts_among_reductions(each, uses, found, join);
            } else {
                self.roots.of(each.key).conflicts(each, found, join);
            }
        }
    }

    /// Does the work of [`conflicts`](Self::conflicts) and [`record`](Self::record) at less
    /// cost, in the common case: plain accesses to whole buffers that are in one piece. Returns
    /// false, having changed nothing, in any other. `found` must be empty.
    #[inline(always)]
    pub fn add_whole(&mut self, catalog: &Catalog, accesses: &[Access], found: &mut Vec<Id>, id: Id) -> bool {
        for access in accesses {
            let is_whole = access.end - access.start == catalog.buffer(access.buffer).len;
            let is_plain = self.reductions.is_empty() && !matches!(access.mode, Mode::Reduce(_));
            let key = access.buffer.index();
            match self.roots.reach(key).then(|| &self.roots.near[key]) {
                Some(cell) if is_whole && is_plain && cell.halves.is_none() => {
                    cell.whole_conflicts(access.mode.writes(), found);
                }
                _ => {
                    found.clear();
                    return false;
                }
            }
        }
        for access in accesses {
            let cell = &mut self.roots.near[access.buffer.index()];
            if access.mode.writes() { cell.replace(&id) } else { cell.readers.push(id.clone()) }
        }
        true
    }

    fn conflicts_among_reductions(
        &mut self,
        each: &Use,
        all: &[Use],
        found: &mut Vec<Id>,
        join: &mut impl Joiner<Id>,
    ) {
        // An operation that also uses the buffer in another way counts as writing it.
        let commutes = matches!(each.effect, Effect::Reduce(_))
            && all.iter().filter(|other| other.key == each.key).count() == 1;
        if let Some(open) = self.reductions.get_mut(&each.key) {
            if commutes && open.what.effect == each.effect && open.what.range == each.range {
                if open.before.len() > FEW {
                    open.before = vec![join(each.key, &open.before)];
                }
                return found.extend_from_slice(&open.before);
            }
            let closed = self.reductions.remove(&each.key).expect("just found");
            if closed.members.len() > 1 {
                let joined = join(each.key, &closed.members);
                self.roots.of(each.key).write(0..each.len, &closed.what.range, &joined);
            }
        }
        let first = found.len();
        self.roots.of(each.key).conflicts(each, found, join);
        if commutes {
            let open = Reduction { what: each.clone(), before: found[first..].to_vec(), members: Vec::new() };
            self.reductions.insert(each.key, open);
        }
    }

    /// Forgets the operations on `key` that are not `live`, and returns how much is still held for it.
    /// Whatever an operation waited for must be over once it is.
    pub fn prune(&mut self, key: usize, live: &impl Fn(&Id) -> bool) -> usize {
        self.roots.of(key).prune(live)
    }

    /// Does the work of [`record`](Self::record) for an operation that follows all the others, if it uses
    /// the whole of a buffer that is in one piece. Returns whether it did.
    #[inline(always)]
    pub fn record_last(&mut self, what: &Use, id: Id) -> bool {
        let cell = self.roots.of(what.key);
        if cell.halves.is_some() || what.range.end - what.range.start != what.len {
            return false;
        }
        match (what.effect, &mut cell.readers[..]) {
            (Effect::Read, [.., last]) => *last = id,
            (Effect::Read, []) => cell.readers.push(id),
            _ => cell.replace(&id),
        }
        true
    }

    /// Records that operation `id` has these uses.
    #[inline]
    pub fn record(&mut self, uses: &[Use], id: &Id) {
        for each in uses.iter().filter(|each| !each.range.is_empty()) {
            if let Effect::Reduce(_) = each.effect
                && let Some(open) = self.reductions.get_mut(&each.key)
            {
                open.members.push(id.clone());
                if open.members.len() > 1 {
                    continue;
                }
            }
            match each.effect {
                Effect::Read => self.roots.of(each.key).read(0..each.len, &each.range, id),
                _ => self.roots.of(each.key).write(0..each.len, &each.range, id),
            }
        }
    }
}
