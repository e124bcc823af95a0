//! Finds an access that certainly breaks what is promised of a launch.
//!
//! Following all work items together only raises suspicions. Each is then tried on a few single work
//! items, for which conditions on ids and sizes are decided.
//!
//! Invariant: a fault is reported only with a work item that makes it, whatever the buffers hold.

use std::ops::Range;

use super::linear::{Interval, Linear, Unknowns};
use super::memory::{OwnCell, Surely, Visit};
use super::{Footprint, Geometry, Given, Interpreter, Reader};
use crate::clc::Location;

/// Enough for the corners and the middle of a launch of three axes, and for both sides of a buffer's end.
const MAX_WITNESSES: usize = 12;

/// What a launch may do through one parameter, in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Promise {
    pub buffer_bytes: usize,
    pub range: Range<usize>,
    pub may_write: bool,
    /// In terms of the cells that are given for the parameter.
    pub neighbourhood: Neighbourhood,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Neighbourhood {
    OwnCell,
    Rows(usize),
    Anywhere,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub parameter: usize,
    pub kind: FaultKind,
    pub is_store: bool,
    /// Whether the parameter points to vectors of three, whose size surprises many.
    pub is_through_triples: bool,
    /// The global ids of a work item that makes it.
    pub item: Vec<i128>,
    pub location: Location,
}

/// Each but the first has a byte that should not be touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    WritesReadOnly,
    OutsideBuffer(i128),
    OutsideRange(i128),
    OutsidePattern(i128),
}

impl Promise {
    /// Whether a launch with this footprint cannot break it.
    pub fn is_kept_by(&self, footprint: &Footprint) -> bool {
        let keeps_pattern = match self.neighbourhood {
            Neighbourhood::OwnCell => footprint.is_own_cell,
            Neighbourhood::Rows(rows) => footprint.halo.is_some_and(|halo| halo <= rows),
            Neighbourhood::Anywhere => true,
        };
        let bytes = Interval::new(footprint.bytes.start, footprint.bytes.end - 1);
        let keeps_range = footprint.bytes.is_empty() || self.bytes().contains(bytes);
        keeps_range && keeps_pattern && (self.may_write || !footprint.writes)
    }

    fn bytes(&self) -> Interval {
        Interval::new(self.range.start as i128, self.range.end as i128 - 1)
    }

    /// Whether it is worth trying single work items on a visit that stands for all of them.
    fn suspects(&self, visit: &Visit, own: Option<&OwnCell>, unknowns: &Unknowns) -> bool {
        let strays = |own: &OwnCell| match self.neighbourhood {
            Neighbourhood::OwnCell => !own.holds(visit, unknowns),
            Neighbourhood::Rows(rows) => own.rows_away(visit, unknowns).is_none_or(|away| away > rows),
            Neighbourhood::Anywhere => false,
        };
        let overreaches = |bytes: Interval| !self.bytes().contains(bytes) || own.is_some_and(strays);
        visit.touch.writes && !self.may_write || visit.bounded_bytes(unknowns).is_some_and(overreaches)
    }

    /// How a visit that one work item certainly makes breaks it.
    fn broken_by(&self, visit: &Visit, own: Option<&OwnCell>, unknowns: &Unknowns) -> Option<FaultKind> {
        if visit.touch.writes && !self.may_write {
            return Some(FaultKind::WritesReadOnly);
        }
        let Interval { low: first, high: last } = visit.bounded_bytes(unknowns)?;
        let is_exact = visit.touch.bytes == Some(last - first + 1);
        let outside = |allowed: Interval| match if is_exact { visit.touch.surely } else { Surely::Some } {
            Surely::All if first < allowed.low => Some(first),
            Surely::All if last > allowed.high => Some(first.max(allowed.high + 1)),
            _ => (last < allowed.low || first > allowed.high).then_some(first),
        };
        let in_pattern = own.and_then(|own| self.neighbourhood.bytes(own, own.exists_at(visit, unknowns)));
        outside(Interval::new(0, self.buffer_bytes as i128 - 1))
            .map(FaultKind::OutsideBuffer)
            .or_else(|| outside(self.bytes()).map(FaultKind::OutsideRange))
            .or_else(|| outside(in_pattern?).map(FaultKind::OutsidePattern))
    }
}

impl Neighbourhood {
    /// What it allows one work item, if that is definite.
    fn bytes(self, own: &OwnCell, has_cell: bool) -> Option<Interval> {
        let index = own.index.as_constant()?;
        let row = own.cells.row as i128;
        let cells = match self {
            Self::OwnCell if has_cell => index..index + 1,
            Self::OwnCell => 0..0,
            Self::Rows(rows) if has_cell => {
                (index / row - rows as i128) * row..(index / row + rows as i128 + 1) * row
            }
            Self::Rows(_) | Self::Anywhere => return None,
        };
        let size = own.cells.bytes as i128;
        Some(Interval::new(cells.start * size, cells.end * size - 1))
    }
}

impl Reader<'_> {
    /// `promises` has an entry for each parameter. Finding nothing proves nothing.
    pub fn fault(
        &self,
        geometry: Geometry<'_>,
        given: &[Given],
        promises: &[Option<Promise>],
    ) -> Option<Fault> {
        let all = self.follow(Some(geometry), None, given).ok().filter(|_| !geometry.global.contains(&0))?;
        let mut suspects = Vec::new();
        let mut witnesses = Vec::new();
        for (parameter, usage) in all.usages.iter().enumerate() {
            // Where a pointer was lost sight of, even which buffer an access is to is not certain.
            let Some(promise) = promises[parameter].as_ref().filter(|_| !usage.footprint.has_escaped) else {
                continue;
            };
            let own = self.cell_in(&all, parameter);
            let mut visits =
                usage.visits.iter().filter(|visit| promise.suspects(visit, own, &all.unknowns)).peekable();
            suspects.extend(visits.peek().map(|_| (parameter, promise)));
            for item in
                visits.take(MAX_WITNESSES).flat_map(|visit| all.witnesses(visit, promise, usage.own.as_ref()))
            {
                if !witnesses.contains(&item) {
                    witnesses.push(item);
                }
            }
        }
        // If one takes too many steps, so would the others.
        let follow = |item: Vec<i128>| Some((self.follow(Some(geometry), Some(&item), given).ok()?, item));
        witnesses.into_iter().take(MAX_WITNESSES).map_while(follow).find_map(|(one, item)| {
            suspects.iter().find_map(|&(parameter, promise)| {
                let usage = &one.usages[parameter];
                let own = self.cell_in(&one, parameter);
                let mut certain = usage
                    .visits
                    .iter()
                    .filter(|visit| visit.is_certain && visit.touch.surely != Surely::None);
                certain.find_map(|visit| {
                    Some(Fault {
                        parameter,
                        kind: promise.broken_by(visit, own, &one.unknowns)?,
                        is_store: visit.touch.writes,
                        is_through_triples: matches!(self.target_numbers(parameter), Some((_, 3))),
                        item: item.clone(),
                        location: self.unit.location(visit.token).clone(),
                    })
                })
            })
        })
    }

    /// A work item's own cell, if the parameter points to whole cells. If not, nothing relies on its pattern.
    fn cell_in<'i>(&self, followed: &'i Interpreter<'_>, parameter: usize) -> Option<&'i OwnCell> {
        let size = followed.size_of(self.target(parameter)?)?;
        followed.usages[parameter].own.as_ref().filter(|own| own.cells.bytes as i128 == size)
    }
}

impl Interpreter<'_> {
    /// The work items that are likeliest to break a promise in a visit.
    fn witnesses(&self, visit: &Visit, promise: &Promise, own: Option<&OwnCell>) -> Vec<Vec<i128>> {
        let ranges: Vec<_> = self.ids.iter().map(|id| self.unknowns.bounds(id, &visit.facts)).collect();
        let corner = |lows: usize| {
            let end =
                |(axis, ids): (usize, &Interval)| if lows >> axis & 1 == 1 { ids.low } else { ids.high };
            ranges.iter().enumerate().map(end).collect()
        };
        let corners = 1 << ranges.len();
        let middle = ranges.iter().map(|ids| i128::midpoint(ids.low, ids.high)).collect();
        let mut items: Vec<Vec<_>> = vec![corner(0), corner(corners - 1), middle];
        if let Some(own) = own {
            let cells = (promise.range.end / own.cells.bytes) as i128;
            items.extend([cells, cells - 1].map(|index| owner(index, &own.cells.inner_extents)));
        }
        items.extend((1..corners - 1).map(corner));
        let is_launched = |(id, value): (&Linear, &i128)| {
            self.unknowns.bounds(id, &[]).contains(Interval::new(*value, *value))
        };
        items.retain(|item| self.ids.iter().zip(item).all(is_launched));
        items
    }
}

/// The ids of the work item whose own cell has this index.
fn owner(mut index: i128, inner_extents: &[usize]) -> Vec<i128> {
    let mut ids = Vec::new();
    for &extent in inner_extents {
        ids.push(index % extent as i128);
        index /= extent as i128;
    }
    ids.push(index);
    ids
}
