//! The experiments on one launch.
//!
//! A write shows as a changed element. A read shows as a result that changes when the element is
//! disturbed, and halving the disturbed elements finds one that matters.

use super::Breach;
use super::bench::{Bench, Snapshot};
use super::promise::{Promise, promises, subsets};
use crate::graph::HostError;
use crate::types::{ElementType, Number};

/// The index of a copy, an element of its buffer, and what happened to it.
pub(super) type Finding = (usize, isize, Breach);

/// The index of a copy, and of an element in it, guard included.
type Place = (usize, usize);

/// How often a difference must recur, since a kernel with atomics may differ by itself.
const CONFIRMATIONS: usize = 8;

pub(super) fn examine(bench: &mut Bench<'_>, before: &Snapshot) -> Result<Vec<Finding>, HostError> {
    let mut found = Experiment::new(bench, before, None)?.run()?;
    let subsets = subsets(bench);
    // What is wrong with all the work items would only be found again, under another name.
    if found.is_empty() && !subsets.is_empty() && bench.can_choose() {
        for chosen in &subsets {
            found.extend(Experiment::new(bench, before, Some(chosen))?.run()?);
        }
    }
    Ok(found)
}

struct Experiment<'e, 'b> {
    bench: &'e mut Bench<'b>,
    before: &'e Snapshot,
    chosen: Option<&'e [u8]>,
    promises: Vec<Vec<Promise>>,
    /// The outcome with nothing disturbed.
    after: Snapshot,
    found: Vec<Finding>,
}

impl<'e, 'b> Experiment<'e, 'b> {
    fn new(
        bench: &'e mut Bench<'b>,
        before: &'e Snapshot,
        chosen: Option<&'e [u8]>,
    ) -> Result<Self, HostError> {
        let promises = promises(bench, chosen);
        let after = bench.launch(before, chosen)?;
        Ok(Self { bench, before, chosen, promises, after, found: Vec::new() })
    }

    fn run(mut self) -> Result<Vec<Finding>, HostError> {
        let unreadable: Vec<_> =
            self.places().filter(|&place| self.promise(place).if_read().is_some()).collect();
        self.note_writes(self.before, &self.after.clone());
        let untouched =
            |&place: &Place| self.promise(place).overwritten && self.same(self.before, &self.after, place);
        let mut gaps: Vec<_> = unreadable.iter().copied().filter(untouched).collect();
        for style in [false, true] {
            let disturbed = self.disturb(&unreadable, style);
            let after = self.bench.launch(&disturbed, self.chosen)?;
            self.note_writes(&disturbed, &after);
            gaps.retain(|&place| self.same(&disturbed, &after, place));
            if self.differs(&disturbed, &after) {
                self.find_reads(&unreadable, style)?;
            }
        }
        if let Some(&place) = gaps.first() {
            self.note(place, Breach::LeavesGap);
        }
        Ok(self.found)
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        self.promises
            .iter()
            .enumerate()
            .flat_map(|(copy, elements)| (0..elements.len()).map(move |at| (copy, at)))
    }

    fn promise(&self, (copy, at): Place) -> Promise {
        self.promises[copy][at]
    }

    fn same(&self, a: &Snapshot, b: &Snapshot, (copy, at): Place) -> bool {
        let size = self.bench.copies[copy].ty.size();
        a[copy][at * size..][..size] == b[copy][at * size..][..size]
    }

    fn note(&mut self, (copy, at): Place, breach: Breach) {
        if !self.found.iter().any(|known| (known.0, known.2) == (copy, breach)) {
            self.found.push((copy, at as isize - self.bench.copies[copy].guard as isize, breach));
        }
    }

    fn note_writes(&mut self, before: &Snapshot, after: &Snapshot) {
        let changed = self.places().filter(|&place| !self.same(before, after, place));
        let breaches: Vec<_> =
            changed.filter_map(|place| Some((place, self.promise(place).if_written()?))).collect();
        breaches.into_iter().for_each(|(place, breach)| self.note(place, breach));
    }

    /// Whether a launch on `disturbed` gave another result. An element that neither launch changed is
    /// no result.
    fn differs(&self, disturbed: &Snapshot, after: &Snapshot) -> bool {
        self.places().any(|place| {
            self.promise(place).writes
                && !self.same(&self.after, after, place)
                && !(self.same(self.before, &self.after, place) && self.same(disturbed, after, place))
        })
    }

    fn matters(&mut self, places: &[Place], style: bool) -> Result<bool, HostError> {
        let disturbed = self.disturb(places, style);
        let after = self.bench.launch(&disturbed, self.chosen)?;
        Ok(self.differs(&disturbed, &after))
    }

    /// Finds one element that is read for each copy and kind of breach.
    fn find_reads(&mut self, unreadable: &[Place], style: bool) -> Result<(), HostError> {
        let mut suspects = unreadable.to_vec();
        let kind = |this: &Self, place: Place| (place.0, this.promise(place).if_read());
        suspects.sort_by_key(|&place| (place.0, kind(self, place).1.map(|breach| breach as u8)));
        let groups: Vec<_> = suspects.chunk_by(|&a, &b| kind(self, a) == kind(self, b)).collect();
        'groups: for group in groups {
            // The shortest beginning of the group that matters ends with an element that is read.
            let mut harmless = 0;
            let mut harmful = group.len();
            for _ in 0..CONFIRMATIONS {
                if !self.matters(group, style)? || self.matters(&[], style)? {
                    continue 'groups;
                }
            }
            while harmful - harmless > 1 {
                let middle = harmless.midpoint(harmful);
                *(if self.matters(&group[..middle], style)? { &mut harmful } else { &mut harmless }) = middle;
            }
            let place = group[harmless];
            self.note(place, self.promise(place).if_read().expect("only unreadable elements are disturbed"));
        }
        Ok(())
    }

    /// The starting contents with other values at `places`.
    fn disturb(&self, places: &[Place], style: bool) -> Snapshot {
        let mut snapshot = self.before.clone();
        for &(copy, at) in places {
            let ty = self.bench.copies[copy].ty;
            let element = &mut snapshot[copy][at * ty.size()..][..ty.size()];
            if ty.is_number() {
                disturb(ty, element, at + 7 * copy, style);
                continue;
            }
            // Bytes whose fields are not known may hold indices, so only the first of every eight changes.
            let slots = ty.slots().into_iter().step_by(if ty.is_opaque() { 8 } else { 1 });
            for (offset, ty) in slots {
                disturb(ty, &mut element[offset..][..ty.size()], at + 7 * copy, style);
            }
        }
        snapshot
    }
}

/// Always changes the element. An integer changes little, since a kernel might use it as an index.
fn disturb(ty: ElementType, element: &mut [u8], at: usize, style: bool) {
    let noise = (at.wrapping_mul(0x9e37_79b9) >> 7) as u8;
    if ty.is_float() {
        let mut bytes = smallvec::SmallVec::<[u8; 8]>::new();
        ty.encode(Number::Float(if style { -1000.0 - f64::from(noise) } else { f64::NAN }), &mut bytes);
        if bytes[..] != *element {
            return element.copy_from_slice(&bytes);
        }
    }
    let lowest = if cfg!(target_endian = "little") { 0 } else { element.len() - 1 };
    element[lowest] ^= if style { 0x40 | noise & 0x3e } else { 1 };
}
