//! The binary tree that holds the history of one buffer's elements.

use std::ops::Range;

use smallvec::SmallVec;

use super::usage::{Effect, Use};

/// Lists longer than this are replaced by a join before they are handed out twice.
pub(super) const FEW: usize = 8;

/// Makes an operation that does nothing but wait for the given ones, on account of the given key.
pub(crate) trait Joiner<Id>: FnMut(usize, &[Id]) -> Id {}
impl<Id, F: FnMut(usize, &[Id]) -> Id> Joiner<Id> for F {}

pub(super) type Ids<Id> = SmallVec<[Id; 4]>;

pub(super) struct Cell<Id> {
    /// Always `None` where there are halves.
    pub writer: Option<Id>,
    /// They read the whole cell, after every write to any of it.
    pub readers: Ids<Id>,
    pub halves: Option<Box<Halves<Id>>>,
}

pub(super) struct Halves<Id> {
    pub cells: [Cell<Id>; 2],
    /// The last writers of both, or joins of them, if nothing was written since they were listed.
    pub writers: Option<Ids<Id>>,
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
    pub fn new(writer: Option<Id>) -> Self {
        Self { writer, readers: Ids::new(), halves: None }
    }

    #[inline]
    pub fn conflicts(&mut self, what: &Use, found: &mut Vec<Id>, join: &mut impl Joiner<Id>) {
        match what.effect {
            Effect::Read if self.halves.is_none() => self.whole_conflicts(false, found),
            Effect::Read => self.writers(0..what.len, what, found, join),
            _ if self.halves.is_none() && what.range.len() == what.len => self.whole_conflicts(true, found),
            _ => self.users(0..what.len, what, false, found, join),
        }
    }

    /// For a cell with no halves.
    #[inline(always)]
    pub fn whole_conflicts(&self, writes: bool, found: &mut Vec<Id>) {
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

    pub fn prune(&mut self, live: &impl Fn(&Id) -> bool) -> usize {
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
    pub fn read(&mut self, span: Range<usize>, range: &Range<usize>, id: &Id) {
        if covers(range, &span) { self.readers.push(id.clone()) } else { self.read_part(span, range, id) }
    }

    fn read_part(&mut self, span: Range<usize>, range: &Range<usize>, id: &Id) {
        let halves = self.divide();
        for (index, half) in touched(&span, range) {
            halves.cells[index].read(half, range, id);
        }
    }

    #[inline]
    pub fn write(&mut self, span: Range<usize>, range: &Range<usize>, id: &Id) {
        if !covers(range, &span) {
            return self.write_part(span, range, id);
        }
        self.replace(id);
        self.halves = None;
    }

    #[inline(always)]
    pub fn replace(&mut self, writer: &Id) {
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
