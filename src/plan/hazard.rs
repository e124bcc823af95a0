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

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::{Access, Declarations, Mode, ReduceOp};
use crate::types::large;

/// Lists longer than this are replaced by a join before they are handed out twice.
const FEW: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    Write,
    Reduce(ReduceOp),
}

/// One use of part of one tracked thing.
#[derive(Clone, Debug)]
pub(crate) struct Use {
    /// A small index that names the thing.
    pub key: usize,
    /// Its size, the same in every use.
    pub len: usize,
    pub range: Range<usize>,
    pub effect: Effect,
}

impl Use {
    /// An empty buffer counts as one element, so that its users keep their order.
    #[inline]
    pub fn of(data: &Declarations, access: &Access) -> Self {
        let effect = match access.mode {
            Mode::Read => Effect::Read,
            Mode::Reduce(op) => Effect::Reduce(op),
            _ => Effect::Write,
        };
        let (len, range) = match data.buffer(access.buffer).len {
            0 => (1, 0..1),
            len => (len, access.range()),
        };
        Self { key: access.buffer.index(), len, range, effect }
    }
}

/// Makes an operation that does nothing but wait for the given ones, on account of the given key.
pub(crate) trait Joiner<Id>: FnMut(usize, &[Id]) -> Id {}
impl<Id, F: FnMut(usize, &[Id]) -> Id> Joiner<Id> for F {}

type Ids<Id> = SmallVec<[Id; 4]>;

/// The history of every buffer. For each operation, call [`conflicts`](Self::conflicts) and then
/// [`record`](Self::record) with the same uses.
pub(crate) struct Tracker<Id> {
    roots: Vec<Cell<Id>>,
    reductions: FxHashMap<usize, Reduction<Id>>,
}

struct Cell<Id> {
    /// Always `None` where there are halves.
    writer: Option<Id>,
    /// They read the whole cell, after every write to any of it.
    readers: Ids<Id>,
    halves: Option<Box<Halves<Id>>>,
}

struct Halves<Id> {
    cells: [Cell<Id>; 2],
    /// The last writers of both, or joins of them, if nothing was written since they were listed.
    writers: Option<Ids<Id>>,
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
        let mut roots = large::with_capacity(keys);
        roots.resize_with(keys, || Cell::new(None));
        Self { roots, reductions: FxHashMap::default() }
    }

    /// Appends what an operation with these uses must wait for, perhaps with repeats.
    #[inline]
    pub fn conflicts(&mut self, uses: &[Use], found: &mut Vec<Id>, join: &mut impl Joiner<Id>) {
        for each in uses.iter().filter(|each| !each.range.is_empty()) {
            if each.key >= self.roots.len() {
                self.roots.resize_with(each.key + 1, || Cell::new(None));
            }
            if !self.reductions.is_empty() || matches!(each.effect, Effect::Reduce(_)) {
                self.conflicts_among_reductions(each, uses, found, join);
            } else {
                self.roots[each.key].conflicts(each, found, join);
            }
        }
    }

    /// Does the work of [`conflicts`](Self::conflicts) and [`record`](Self::record) at less
    /// cost, in the common case: plain accesses to whole buffers that are in one piece. Returns
    /// false, having changed nothing, in any other. `found` must be empty.
    #[inline(always)]
    pub fn add_whole(
        &mut self,
        data: &Declarations,
        accesses: &[Access],
        found: &mut Vec<Id>,
        id: Id,
    ) -> bool {
        for access in accesses {
            let is_whole = access.end - access.start == data.buffer(access.buffer).len;
            let is_plain = self.reductions.is_empty() && !matches!(access.mode, Mode::Reduce(_));
            match self.roots.get(access.buffer.index()) {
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
            let cell = &mut self.roots[access.buffer.index()];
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
                self.roots[each.key].write(0..each.len, &closed.what.range, &joined);
            }
        }
        let first = found.len();
        self.roots[each.key].conflicts(each, found, join);
        if commutes {
            let open = Reduction { what: each.clone(), before: found[first..].to_vec(), members: Vec::new() };
            self.reductions.insert(each.key, open);
        }
    }

    /// Forgets the operations on `key` that are not `live`, and returns how much is still held for it.
    /// Whatever an operation waited for must be over once it is.
    pub fn prune(&mut self, key: usize, live: &impl Fn(&Id) -> bool) -> usize {
        self.roots.get_mut(key).map_or(0, |root| root.prune(live))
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
                Effect::Read => self.roots[each.key].read(0..each.len, &each.range, id),
                _ => self.roots[each.key].write(0..each.len, &each.range, id),
            }
        }
    }
}

#[inline]
fn covers(range: &Range<usize>, span: &Range<usize>) -> bool {
    range.start <= span.start && span.end <= range.end
}

/// The halves of `span` that `range` touches, each with its index.
fn touched(span: &Range<usize>, range: &Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let middle = span.start + span.len() / 2;
    let halves = [span.start..middle, middle..span.end].into_iter().enumerate();
    halves.filter(|(_, half)| half.start < range.end && range.start < half.end)
}

fn shorten<Id: Clone + Ord>(ids: &mut Ids<Id>, key: usize, join: &mut impl Joiner<Id>) {
    ids.sort_unstable();
    ids.dedup();
    if ids.len() > FEW {
        *ids = smallvec::smallvec![join(key, ids)];
    }
}

impl<Id: Clone + Ord> Cell<Id> {
    #[inline]
    fn new(writer: Option<Id>) -> Self {
        Self { writer, readers: Ids::new(), halves: None }
    }

    #[inline]
    fn conflicts(&mut self, what: &Use, found: &mut Vec<Id>, join: &mut impl Joiner<Id>) {
        match what.effect {
            Effect::Read if self.halves.is_none() => self.whole_conflicts(false, found),
            Effect::Read => self.writers(0..what.len, what, found, join),
            _ if self.halves.is_none() && what.range.len() == what.len => self.whole_conflicts(true, found),
            _ => self.users(0..what.len, what, false, found, join),
        }
    }

    /// For a cell with no halves.
    #[inline(always)]
    fn whole_conflicts(&self, writes: bool, found: &mut Vec<Id>) {
        match (&self.readers[..], &self.writer) {
            (readers @ [_, ..], _) if writes => readers.iter().for_each(|reader| found.push(reader.clone())),
            (_, Some(writer)) => found.push(writer.clone()),
            _ => {}
        }
    }

    fn writers(&mut self, span: Range<usize>, what: &Use, found: &mut Vec<Id>, join: &mut impl Joiner<Id>) {
        let Some(halves) = &mut self.halves else { return found.extend(self.writer.clone()) };
        let whole = covers(&what.range, &span);
        if let (true, Some(known)) = (whole, &halves.writers) {
            return found.extend_from_slice(known);
        }
        let first = found.len();
        for (index, half) in touched(&span, &what.range) {
            halves.cells[index].writers(half, what, found, join);
        }
        if whole {
            let mut all = found.drain(first..).collect();
            shorten(&mut all, what.key, join);
            found.extend_from_slice(halves.writers.insert(all));
        }
    }

    /// Readers wait for the writers already, so under a cell that was `read` those are left out.
    fn users(
        &mut self,
        span: Range<usize>,
        what: &Use,
        read: bool,
        found: &mut Vec<Id>,
        join: &mut impl Joiner<Id>,
    ) {
        if !covers(&what.range, &span) {
            shorten(&mut self.readers, what.key, join);
        }
        found.extend_from_slice(&self.readers);
        let read = read || !self.readers.is_empty();
        match &mut self.halves {
            Some(halves) => {
                for (index, half) in touched(&span, &what.range) {
                    halves.cells[index].users(half, what, read, found, join);
                }
            }
            None if read => {}
            None => found.extend(self.writer.clone()),
        }
    }

    fn prune(&mut self, live: &impl Fn(&Id) -> bool) -> usize {
        self.writer = self.writer.take().filter(live);
        self.readers.retain(|id| live(id));
        let below = self.halves.as_mut().map_or(0, |halves| {
            halves.writers = None;
            halves.cells.iter_mut().map(|cell| cell.prune(live)).sum()
        });
        if below == 0 {
            self.halves = None;
        }
        below + self.readers.len() + usize::from(self.writer.is_some())
    }

    fn divide(&mut self) -> &mut Halves<Id> {
        let writer = self.writer.take();
        self.halves.get_or_insert_with(|| {
            Box::new(Halves { cells: [Cell::new(writer.clone()), Cell::new(writer)], writers: None })
        })
    }

    #[inline]
    fn read(&mut self, span: Range<usize>, range: &Range<usize>, id: &Id) {
        if covers(range, &span) { self.readers.push(id.clone()) } else { self.read_part(span, range, id) }
    }

    fn read_part(&mut self, span: Range<usize>, range: &Range<usize>, id: &Id) {
        let halves = self.divide();
        for (index, half) in touched(&span, range) {
            halves.cells[index].read(half, range, id);
        }
    }

    #[inline]
    fn write(&mut self, span: Range<usize>, range: &Range<usize>, id: &Id) {
        if !covers(range, &span) {
            return self.write_part(span, range, id);
        }
        self.replace(id);
        self.halves = None;
    }

    #[inline(always)]
    fn replace(&mut self, writer: &Id) {
        self.writer = Some(writer.clone());
        self.readers.clear();
    }

    fn write_part(&mut self, span: Range<usize>, range: &Range<usize>, id: &Id) {
        let readers = std::mem::take(&mut self.readers);
        let halves = self.divide();
        halves.writers = None;
        for cell in &mut halves.cells {
            cell.readers.extend(readers.iter().cloned());
        }
        for (index, half) in touched(&span, range) {
            halves.cells[index].write(half, range, id);
        }
    }
}

#[cfg(test)]
mod tests {
    use fixedbitset::FixedBitSet;

    use super::*;

    /// The predecessors of every vertex, joins included, and the vertex of each operation.
    fn track(operations: &[Vec<Use>]) -> (Vec<Vec<usize>>, Vec<usize>) {
        let (mut tracker, mut preds, mut vertices) = (Tracker::new(0), Vec::new(), Vec::new());
        for uses in operations {
            let mut found = Vec::new();
            tracker.conflicts(uses, &mut found, &mut |_, ids: &[usize]| {
                preds.push(ids.to_vec());
                preds.len() - 1
            });
            tracker.record(uses, &preds.len());
            vertices.push(preds.len());
            preds.push(found);
        }
        (preds, vertices)
    }

    fn ancestors(preds: &[Vec<usize>]) -> Vec<FixedBitSet> {
        let mut all: Vec<FixedBitSet> = Vec::new();
        for list in preds {
            let mut set = FixedBitSet::with_capacity(preds.len());
            for &pred in list {
                set.insert(pred);
                set.union_with(&all[pred]);
            }
            all.push(set);
        }
        all
    }

    #[test]
    fn paths_are_exactly_those_that_conflicts_imply() {
        for seed in 0..150 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (len, reads) = (rng.usize(1..70), rng.f64());
            let mut random_use = || {
                let (a, b) = if rng.u8(..4) == 0 { (0, len) } else { (rng.usize(..=len), rng.usize(..=len)) };
                let b = if rng.bool() { b } else { (a + 1).min(len) };
                let effect = if rng.f64() < reads { Effect::Read } else { Effect::Write };
                Use { key: rng.usize(..2), len, range: a.min(b)..a.max(b), effect }
            };
            let operations: Vec<Vec<Use>> =
                (0..90).map(|n| (0..=n % 2).map(|_| random_use()).collect()).collect();
            let conflict = |a: &Use, b: &Use| {
                let overlap =
                    a.key == b.key && a.range.start.max(b.range.start) < a.range.end.min(b.range.end);
                overlap && (a.effect, b.effect) != (Effect::Read, Effect::Read)
            };
            let clash = |a: usize, b: usize| {
                operations[a].iter().any(|a| operations[b].iter().any(|b| conflict(a, b)))
            };
            let pairs: Vec<_> = (0..90).map(|b| (0..b).filter(|&a| clash(a, b)).collect()).collect();

            let (preds, vertices) = track(&operations);
            let (found, wanted) = (ancestors(&preds), ancestors(&pairs));
            for (a, b) in (0..90).flat_map(|b| (0..b).map(move |a| (a, b))) {
                assert_eq!(found[vertices[b]][vertices[a]], wanted[b][a], "seed {seed}: {a} before {b}");
            }
        }
    }

    #[test]
    fn many_readers_and_many_ranges_make_few_edges() {
        let n = 2000;
        let one = |range, effect| vec![Use { key: 0, len: n, range, effect }];
        let writers = (0..n).map(|i| one(i..i + 1, Effect::Write));
        let readers = (0..n).map(|_| one(0..n, Effect::Read));
        let prefixes = (0..n).flat_map(|i| [one(i..i + 1, Effect::Write), one(0..i, Effect::Read)]);
        let operations: Vec<_> = writers.clone().chain(readers).chain(writers).chain(prefixes).collect();
        let edges: usize = track(&operations).0.iter().map(Vec::len).sum();
        assert!(edges < 12 * operations.len(), "{edges} edges");
    }

    #[test]
    fn pruning_forgets_only_what_is_over() {
        let (mut tracker, mut found) = (Tracker::new(1), Vec::new());
        let one = |range, effect| [Use { key: 0, len: 64, range, effect }];
        tracker.record(&one(0..64, Effect::Write), &0);
        for id in 1..1000 {
            tracker.record(&one(id % 7..64, Effect::Read), &id);
            assert!(tracker.prune(0, &|old| old + 2 > id) <= 70);
        }
        tracker.conflicts(&one(0..64, Effect::Write), &mut found, &mut |_, _: &[usize]| unreachable!());
        found.sort_unstable();
        found.dedup();
        assert_eq!((found, tracker.prune(0, &|_| false)), (vec![998, 999], 0));
    }

    #[test]
    fn reductions_commute_between_a_writer_and_a_reader() {
        let one = |effect| vec![Use { key: 0, len: 4, range: 0..4, effect }];
        let [add, max] = [ReduceOp::Add, ReduceOp::Max].map(Effect::Reduce);
        let (preds, at) = track(&[Effect::Write, add, add, max, Effect::Read].map(one));
        let before = ancestors(&preds);
        assert!(before[at[1]][at[0]] && before[at[2]][at[0]] && !before[at[2]][at[1]]);
        assert!(before[at[3]][at[1]] && before[at[3]][at[2]] && before[at[4]][at[3]]);
    }
}
