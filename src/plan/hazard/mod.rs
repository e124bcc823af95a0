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

mod roots;
#[cfg(test)]
mod tests;

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::roots::Roots;
use crate::graph::{Access, Catalog, Mode, ReduceOp};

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
    pub fn of(catalog: &Catalog, access: &Access) -> Self {
        let effect = match access.mode {
            Mode::Read => Effect::Read,
            Mode::Reduce(op) => Effect::Reduce(op),
            _ => Effect::Write,
        };
        let (len, range) = match catalog.buffer(access.buffer).len {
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
/// [`record`](Self::record) with the same uses. The first may be left out for one that reduces nothing
/// and follows all the others anyway.
pub(crate) struct Tracker<Id> {
    roots: Roots<Id>,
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
