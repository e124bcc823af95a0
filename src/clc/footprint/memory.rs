//! Sums up the loads and stores through each parameter.

use super::linear::{Interval, Linear, Unknowns};
use super::value::{Pointer, Value};
use super::{Cells, Footprint, Interpreter, Lines};

/// One load or store.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    /// `None` if it may reach any distance.
    pub bytes: Option<i128>,
    pub reads: bool,
    pub writes: bool,
    pub surely: Surely,
}

/// How many of its bytes a touch certainly reaches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Surely {
    All,
    Some,
    None,
}

/// A touch where a kernel makes it.
pub(super) struct Visit {
    /// In bytes, if it is known.
    pub offset: Option<Linear>,
    pub touch: Touch,
    /// What holds there.
    pub facts: Vec<Linear>,
    /// Whether every work item that is being followed gets there.
    pub is_certain: bool,
    pub token: usize,
}

/// What has been done through one parameter so far.
pub(super) struct Usage {
    pub footprint: Footprint,
    pub visits: Vec<Visit>,
    pub own: Option<OwnCell>,
    /// Whether a load may see what was there before the launch.
    reads_old: bool,
}

/// Where a work item's own cell is in a buffer.
pub(super) struct OwnCell {
    pub cells: Cells,
    pub index: Linear,
    /// The id along each axis but the last.
    inner_ids: Vec<Linear>,
    /// Its place among the work items that share the cell. Only the first need write it.
    rank: Linear,
    /// The index of a cell in its row, and how many cells of that row certainly follow.
    row_anchor: (Linear, i128),
}

impl Touch {
    pub const ANYTHING: Self = Self { bytes: None, reads: true, writes: true, surely: Surely::None };

    pub fn load(bytes: Option<i128>, surely: Surely) -> Self {
        Self { bytes, reads: true, writes: false, surely }
    }

    pub fn store(bytes: Option<i128>, surely: Surely) -> Self {
        Self { bytes, reads: false, writes: true, surely }
    }
}

impl Visit {
    /// Its offset and its size, if both are known.
    pub fn place(&self) -> Option<(&Linear, i128)> {
        self.offset.as_ref().zip(self.touch.bytes)
    }

    /// The bytes that it may reach, counted from `start`.
    pub fn bytes_from(&self, start: &Linear, unknowns: &Unknowns) -> Interval {
        self.place().map_or(Interval::ALL, |(offset, size)| {
            let starts = unknowns.bounds(&offset.minus(start), &self.facts);
            Interval::new(starts.low, starts.high + size - 1)
        })
    }

    /// The bytes that it may reach, unless its index could be anything.
    pub fn bounded_bytes(&self, unknowns: &Unknowns) -> Option<Interval> {
        Some(self.bytes_from(&Linear::default(), unknowns)).filter(|bytes| !is_unbounded(*bytes))
    }
}

/// Whether they reach as far as an index of which nothing is known but its 32 bits.
fn is_unbounded(bytes: Interval) -> bool {
    bytes.low <= i32::MIN.into() || bytes.high >= u32::MAX.into()
}

impl Usage {
    pub fn new(own: Option<OwnCell>) -> Self {
        let footprint = Footprint {
            reads: false,
            writes: false,
            has_escaped: false,
            bytes: 0..0,
            replaced_below: 0,
            is_own_cell: own.is_some(),
            halo: own.as_ref().map(|_| 0),
            division: None,
            lines: Lines::default(),
        };
        Self { footprint, visits: Vec::new(), own, reads_old: false }
    }

    /// The byte below which all that it touches is replaced, if the cells below `written_below` are written.
    pub fn replaced_below(&self, written_below: i128, unknowns: &Unknowns) -> i128 {
        let Some(own) = self.own.as_ref().filter(|_| self.footprint.is_own_cell) else { return 0 };
        // Those that share a cell may read it before the first has written it.
        let reads_old = self.reads_old || self.footprint.reads && own.cells.items > 1;
        let fills_rows = own
            .inner_axes()
            .all(|(id, extent)| unknowns.bounds(id, &[]).contains(Interval::new(0, extent - 1)));
        let size = own.cells.bytes as i128;
        let rows = unknowns.bounds(&own.row_anchor.0, &[]);
        let launched = rows.low..rows.high + own.inner_axes().map(|(_, extent)| extent).product::<i128>();
        let starts_in_launch = self.footprint.bytes.start.max(0) >= launched.start.saturating_mul(size);
        if reads_old || !fills_rows || !starts_in_launch {
            return 0;
        }
        written_below.min(launched.end).saturating_mul(size)
    }
}

impl OwnCell {
    /// `ids` has the global id along each axis of the launch.
    pub fn new(cells: &Cells, ids: &[Linear], unknowns: &mut Unknowns) -> Option<Self> {
        let (last_id, inner_ids) = ids.split_last()?;
        let (last_step, rank) = unknowns.divide(last_id, cells.items as i128)?;
        let mut index = Linear::default();
        let mut stride = 1_i128;
        for (id, &extent) in inner_ids.iter().zip(&cells.inner_extents) {
            index = index.plus(&id.times(stride)?);
            stride = stride.checked_mul(extent as i128)?;
        }
        let row_start = last_step.times(stride)?;
        let rest_of_row = if ids.len() > 1 { cells.row as i128 - 1 } else { 0 };
        Some(Self {
            cells: cells.clone(),
            index: index.plus(&row_start),
            inner_ids: inner_ids.to_vec(),
            rank,
            row_anchor: (row_start, rest_of_row),
        })
    }

    fn inner_axes(&self) -> impl Iterator<Item = (&Linear, i128)> {
        self.inner_ids.iter().zip(self.cells.inner_extents.iter().map(|&extent| extent as i128))
    }

    /// Whether the work items that make a visit all have a cell. An id past the end of a row would stand
    /// for a cell of the next.
    pub fn exists_at(&self, visit: &Visit, unknowns: &Unknowns) -> bool {
        self.inner_axes().all(|(id, extent)| unknowns.bounds(id, &visit.facts).high < extent)
    }

    /// The bytes that a visit may reach, counted from the cell's start.
    fn bytes_of(&self, visit: &Visit, unknowns: &Unknowns) -> Option<Interval> {
        Some(visit.bytes_from(&self.index.times(self.cells.bytes as i128)?, unknowns))
    }

    pub fn holds(&self, visit: &Visit, unknowns: &Unknowns) -> bool {
        let whole = Interval::new(0, self.cells.bytes as i128 - 1);
        self.bytes_of(visit, unknowns).is_some_and(|bytes| whole.contains(bytes))
            && self.exists_at(visit, unknowns)
    }

    /// How many rows from the work item's own a visit may lie.
    pub fn rows_away(&self, visit: &Visit, unknowns: &Unknowns) -> Option<usize> {
        let cell = self.cells.bytes as i128;
        let (anchor, rest_of_row) = &self.row_anchor;
        let bytes = visit.bytes_from(&anchor.times(cell)?, unknowns);
        let before = -bytes.low;
        let after = bytes.high + 1 - (rest_of_row + 1) * cell;
        let furthest = u64::try_from(before.max(after).max(0)).ok()?;
        usize::try_from(furthest.div_ceil(self.cells.row.checked_mul(self.cells.bytes)? as u64)).ok()
    }
}

impl<'u> Interpreter<'u> {
    /// Gives up on a parameter if this value points into its buffer.
    pub(super) fn escape(&mut self, value: &Value<'u>) {
        if let Value::Pointer(pointer) = value {
            self.add(pointer, Touch::ANYTHING);
            let footprint = &mut self.usages[pointer.parameter].footprint;
            footprint.has_escaped = true;
            footprint.lines.escape.get_or_insert_with(|| self.unit.location(self.token).clone());
        }
    }

    /// Takes in an access that the current path makes.
    pub(super) fn record(&mut self, pointer: &Pointer<'u>, touch: Touch) {
        if self.path.is_live && !self.is_rehearsing {
            self.add(pointer, touch);
        }
    }

    fn add(&mut self, pointer: &Pointer<'u>, touch: Touch) {
        let visit = Visit {
            offset: pointer.offset.clone(),
            touch,
            facts: self.path.facts.clone(),
            is_certain: self.path.is_certain(),
            token: self.token,
        };
        let unknowns = &self.unknowns;
        let Usage { footprint, visits, own, reads_old } = &mut self.usages[pointer.parameter];
        let bytes = visit.bytes_from(&Linear::default(), unknowns);
        let own = own.as_ref();
        let cell = own.filter(|own| footprint.is_own_cell && own.holds(&visit, unknowns));

        let written = &mut self.path.written[pointer.parameter];
        *reads_old |= touch.reads && !written.is_complete();
        if let Some(own) = cell.filter(|_| touch.writes && touch.surely == Surely::All)
            && let Some(part) = own.bytes_of(&visit, unknowns)
            && touch.bytes == Some(part.high - part.low + 1)
        {
            written.add(part, own.cells.bytes as i128);
        }
        let range = bytes.low..bytes.high + 1;
        footprint.bytes = match visits.is_empty() {
            true => range,
            false => footprint.bytes.start.min(range.start)..footprint.bytes.end.max(range.end),
        };
        footprint.reads |= touch.reads;
        footprint.writes |= touch.writes;
        footprint.is_own_cell = cell.is_some();
        footprint.halo = footprint.halo.and_then(|known| Some(known.max(own?.rows_away(&visit, unknowns)?)));

        let Lines { load, store, stray, unknown_index, .. } = &mut footprint.lines;
        let marks = [
            (load, touch.reads),
            (store, touch.writes),
            (stray, cell.is_none()),
            (unknown_index, is_unbounded(bytes)),
        ];
        for (line, _) in marks.into_iter().filter(|(_, applies)| *applies) {
            line.get_or_insert_with(|| self.unit.location(visit.token).clone());
        }
        visits.push(visit);
    }

    /// Notes that work items which cannot be on this path have nothing to write on it.
    pub(super) fn excuse_absent_items(&mut self) {
        for parameter in 0..self.usages.len() {
            let usage = &self.usages[parameter];
            let Some(own) = usage.own.as_ref().filter(|_| usage.footprint.is_own_cell) else { continue };
            let has_no_cell = own.inner_axes().any(|(id, extent)| self.bounds(id).low >= extent);
            let is_excused = has_no_cell || self.bounds(&own.rank).low > 0;
            let lowest = if is_excused { i128::MAX } else { self.bounds(&own.index).low };
            let written_below = &mut self.path.written[parameter].below;
            *written_below = lowest.max(*written_below);
        }
    }
}
