//! Sums up the loads and stores through each parameter.

use super::linear::{Interval, Linear};
use super::value::{Pointer, Value};
use super::{Cells, Footprint, Interpreter};

/// One load or store.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    /// `None` if it may reach any distance.
    pub bytes: Option<i128>,
    pub reads: bool,
    pub writes: bool,
    /// Whether it certainly writes every one of those bytes.
    pub replaces: bool,
}

/// What has been done through one parameter so far.
pub(super) struct Usage {
    pub footprint: Footprint,
    own: Option<OwnCell>,
    /// Whether a load may see what was there before the launch.
    reads_old: bool,
}

/// Where a work item's own cell is in a buffer.
struct OwnCell {
    cells: Cells,
    index: Linear,
    /// The index of a cell in its row, and how many cells of that row certainly follow.
    row_anchor: (Linear, i128),
}

impl Touch {
    pub const ANYTHING: Self = Self { bytes: None, reads: true, writes: true, replaces: false };
}

impl Usage {
    /// `ids` has the global id along each axis of the launch.
    pub fn new(cells: Option<&Cells>, ids: &[Linear]) -> Self {
        let own = cells.and_then(|cells| OwnCell::new(cells, ids));
        let footprint = Footprint {
            reads: false,
            writes: false,
            has_escaped: false,
            bytes: 0..0,
            is_own_cell: own.is_some(),
            halo: own.as_ref().map(|_| 0),
            replaced_cells: 0,
        };
        Self { footprint, own, reads_old: false }
    }

    /// `written_below` is what holds where the kernel ends.
    pub fn finish(self, written_below: i128) -> Footprint {
        let replaces = self.footprint.is_own_cell && !self.reads_old;
        let replaced_cells = if replaces { written_below.clamp(0, u64::MAX.into()) as u64 } else { 0 };
        Footprint { replaced_cells, ..self.footprint }
    }
}

impl OwnCell {
    fn new(cells: &Cells, ids: &[Linear]) -> Option<Self> {
        let mut index = Linear::default();
        let mut stride = 1;
        let mut row_start = Linear::default();
        for (axis, id) in ids.iter().enumerate() {
            row_start = id.times(stride)?;
            index = index.plus(&row_start);
            stride *= cells.inner_extents.get(axis).map_or(1, |&extent| extent as i128);
        }
        let rest_of_row = if ids.len() > 1 { cells.row as i128 - 1 } else { 0 };
        Some(Self { cells: cells.clone(), index, row_anchor: (row_start, rest_of_row) })
    }
}

impl<'u> Interpreter<'u> {
    /// Gives up on a parameter if this value points into its buffer.
    pub(super) fn escape(&mut self, value: &Value<'u>) {
        if let Value::Pointer(pointer) = value {
            self.add(pointer, Touch::ANYTHING);
            self.usages[pointer.parameter].footprint.has_escaped = true;
        }
    }

    /// Takes in an access that the current path makes.
    pub(super) fn record(&mut self, pointer: &Pointer<'u>, touch: Touch) {
        if self.path.is_live && !self.is_rehearsing {
            self.add(pointer, touch);
        }
    }

    fn add(&mut self, pointer: &Pointer<'u>, touch: Touch) {
        let place = pointer.offset.as_ref().zip(touch.bytes);
        let bytes = place.map_or(Interval::ALL, |(offset, size)| {
            let starts = self.bounds(offset);
            Interval::new(starts.low, starts.high + size - 1)
        });
        let own = self.usages[pointer.parameter].own.as_ref();
        let is_own = own.zip(place).is_some_and(|(own, (offset, size))| self.is_own(own, offset, size));
        let halo = own.zip(place).and_then(|(own, (offset, size))| self.rows_away(own, offset, size));

        let written_below = &mut self.path.written_below[pointer.parameter];
        let usage = &mut self.usages[pointer.parameter];
        usage.reads_old |= touch.reads && *written_below < i128::MAX;
        if is_own && touch.replaces {
            *written_below = i128::MAX;
        }
        let footprint = &mut usage.footprint;
        let is_first = !footprint.reads && !footprint.writes;
        let range = bytes.low..bytes.high + 1;
        footprint.bytes = match is_first {
            true => range,
            false => footprint.bytes.start.min(range.start)..footprint.bytes.end.max(range.end),
        };
        footprint.reads |= touch.reads;
        footprint.writes |= touch.writes;
        footprint.is_own_cell &= is_own;
        footprint.halo = footprint.halo.zip(halo).map(|(known, new)| known.max(new));
    }

    fn is_own(&self, own: &OwnCell, offset: &Linear, size: i128) -> bool {
        // An id past the end of a row would reach a cell of the next.
        let mut inner_axes = self.ids.iter().zip(&own.cells.inner_extents);
        size == own.cells.bytes as i128
            && own.index.times(size).as_ref() == Some(offset)
            && inner_axes.all(|(id, &extent)| self.bounds(id).high < extent as i128)
    }

    /// How many rows from the work item's own an access may lie.
    fn rows_away(&self, own: &OwnCell, offset: &Linear, size: i128) -> Option<usize> {
        let cell = own.cells.bytes as i128;
        let (anchor, rest_of_row) = &own.row_anchor;
        let distance = self.bounds(&offset.minus(&anchor.times(cell)?));
        let before = -distance.low;
        let after = distance.high + size - (rest_of_row + 1) * cell;
        let furthest = u64::try_from(before.max(after).max(0)).ok()?;
        usize::try_from(furthest.div_ceil((own.cells.row * own.cells.bytes) as u64)).ok()
    }

    /// Notes that work items which cannot be on this path have nothing to write on it.
    pub(super) fn excuse_absent_items(&mut self) {
        for parameter in 0..self.usages.len() {
            let usage = &self.usages[parameter];
            let Some(own) = usage.own.as_ref().filter(|_| usage.footprint.is_own_cell) else { continue };
            let mut inner_axes = self.ids.iter().zip(&own.cells.inner_extents);
            let has_no_cell = inner_axes.any(|(id, &extent)| self.bounds(id).low >= extent as i128);
            let lowest = if has_no_cell { i128::MAX } else { self.bounds(&own.index).low };
            let written_below = &mut self.path.written_below[parameter];
            *written_below = lowest.max(*written_below);
        }
    }
}
