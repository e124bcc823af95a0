//! Finds how the work items divide a buffer, where its shape does not say.
//!
//! Each division is guessed from the coefficients of an offset, and kept only if every visit fits it.

use super::linear::{Interval, Linear, Unknowns};
use super::memory::{OwnCell, Usage, Visit};
use super::{Cells, Footprint, Geometry};
use crate::types::{Bands, Division};

/// Each guess looks at every visit, so a kernel with more than this many to one buffer gets none.
const MAX_VISITS: usize = 1024;

pub(super) struct Divider<'d> {
    pub geometry: Geometry<'d>,
    /// The global id along each axis.
    pub ids: &'d [Linear],
    pub unknowns: &'d mut Unknowns,
}

/// A guess at how far a launch's accesses move for some ids of its last axis.
#[derive(Clone, Copy, PartialEq)]
struct Pace {
    items: usize,
    stride: usize,
}

fn positive(number: i128) -> Option<usize> {
    usize::try_from(number).ok().filter(|&number| number > 0)
}

/// The cells that a launch might overwrite one by one, if it divides a buffer in this way.
pub(super) fn cells_of(division: &Division, axes: usize) -> Option<Cells> {
    let (bytes, inner_extents, items) = match division {
        Division::Cells { bytes, inner_extents } => (*bytes, inner_extents.clone(), 1),
        Division::Bands(bands)
            if axes == 1 && bands.period.is_none() && bands.near == (0..bands.stride as i128) =>
        {
            (bands.stride, Vec::new(), bands.items)
        }
        _ => return None,
    };
    Some(Cells { bytes, inner_extents, row: 1, items })
}

impl Divider<'_> {
    pub fn divide(&mut self, usage: &Usage) -> Option<Division> {
        let Usage { footprint, visits, .. } = usage;
        if footprint.is_own_cell || visits.len() > MAX_VISITS {
            return None;
        }
        let offsets: Vec<_> = visits.iter().map(|visit| Some(visit.place()?.0)).collect::<Option<_>>()?;
        self.cells(visits, &offsets)
            .or_else(|| self.bands(footprint, visits, &offsets).map(Division::Bands))
            .or_else(|| self.columns(visits))
    }

    /// The size of the cells that the first offset to follow the first axis steps through.
    fn cell_bytes<'o>(&self, mut offsets: impl Iterator<Item = &'o Linear>) -> Option<(usize, &'o Linear)> {
        offsets.find_map(|offset| Some((positive(offset.factor_of(&self.ids[0]))?, offset)))
    }

    fn cells(&mut self, visits: &[Visit], offsets: &[&Linear]) -> Option<Division> {
        let (bytes, offset) = self.cell_bytes(offsets.iter().copied())?;
        let mut inner_extents = Vec::new();
        let mut stride = bytes;
        for axis in 1..self.ids.len() {
            let extent = match self.ids[axis].as_constant() {
                // With only one row, any length will do that holds the launch's.
                Some(_) => positive(self.unknowns.bounds(&self.ids[axis - 1], &[]).high + 1)?,
                None => positive(offset.factor_of(&self.ids[axis]) / stride as i128)?,
            };
            inner_extents.push(extent);
            stride = stride.checked_mul(extent)?;
        }
        let division = Division::Cells { bytes, inner_extents };
        let own = OwnCell::new(&cells_of(&division, self.ids.len())?, self.ids, self.unknowns)?;
        visits.iter().all(|visit| own.holds(visit, self.unknowns)).then_some(division)
    }

    fn columns(&self, visits: &[Visit]) -> Option<Division> {
        let (id, other_ids) = self.ids.split_first()?;
        let (bytes, _) = self.cell_bytes(visits.iter().filter_map(|visit| visit.offset.as_ref()))?;
        let own_start = id.times(bytes as i128)?;
        let mut row_bytes = 0;
        let mut width = 0;
        for visit in visits {
            let (offset, _) = visit.place().filter(|&(_, size)| size <= bytes as i128)?;
            row_bytes = offset.minus(&own_start).common_divisor(row_bytes);
            width = width.max(self.unknowns.bounds(id, &visit.facts).high + 1);
        }
        let is_one_row = other_ids.iter().all(|id| id.as_constant().is_some());
        let row_bytes =
            positive(row_bytes).filter(|&row| is_one_row && width * bytes as i128 <= row as i128)?;
        Some(Division::Columns { bytes, row_bytes })
    }

    /// Bands that do not overlap, or that are only read and spare at least half of the footprint.
    fn bands(&mut self, footprint: &Footprint, visits: &[Visit], offsets: &[&Linear]) -> Option<Bands> {
        let bytes = &footprint.bytes;
        let wraps = positive(bytes.end).filter(|_| bytes.start == 0 && !footprint.writes);
        let paces = self.paces(offsets);
        let guesses = [None].into_iter().chain(wraps.map(Some));
        let mut guesses = guesses.flat_map(|period| paces.iter().map(move |&pace| (pace, period)));
        guesses.find_map(|(Pace { items, stride }, period)| {
            let (step, _) = self.unknowns.divide(self.ids.last()?, items as i128)?;
            let start = step.times(stride as i128)?;
            let near = visits.iter().map(|visit| self.near(visit, &start, period)).reduce(Interval::hull)?;
            let bands = Bands { items, stride, near: near.low..near.high + 1, period };
            let is_modest = Interval::new(i64::MIN.into(), i64::MAX.into()).contains(near);
            let is_narrow = near.high - near.low < (bytes.end - bytes.start) / 2;
            (is_modest && (bands.are_disjoint() || !footprint.writes && is_narrow)).then_some(bands)
        })
    }

    /// What the first offset that moves at all does for each id, and for each work-group.
    fn paces(&mut self, offsets: &[&Linear]) -> Vec<Pace> {
        let axis = self.ids.len() - 1;
        let id = &self.ids[axis];
        let starts_at_zero = self.geometry.offset.get(axis).is_none_or(|&offset| offset == 0);
        let group_size = self.geometry.local.get(axis).copied().filter(|&size| size > 1 && starts_at_zero);
        let by_id = offsets.iter().find_map(|offset| positive(offset.factor_of(id)));
        let by_group = group_size.and_then(|items| {
            let (group, _) = self.unknowns.divide(id, items as i128)?;
            let stride_of =
                |offset: &&Linear| positive(offset.factor_of(id) * items as i128 + offset.factor_of(&group));
            Some(Pace { items, stride: offsets.iter().find_map(stride_of)? })
        });
        by_id.map(|stride| Pace { items: 1, stride }).into_iter().chain(by_group).collect()
    }

    /// The bytes that a visit may reach from `start`, give or take whole periods.
    fn near(&self, visit: &Visit, start: &Linear, period: Option<usize>) -> Interval {
        let whole_periods = visit
            .offset
            .as_ref()
            .zip(period)
            .map(|(offset, period)| offset.minus(start).multiples_of(period as i128));
        visit.bytes_from(&start.plus(&whole_periods.unwrap_or_default()), self.unknowns)
    }
}
