//! What a node's accesses promise about each element of its guarded copies.

use std::ops::Range;

use super::Breach;
use super::bench::Bench;
use crate::clc::{Kernel, Unit};
use crate::graph::{Access, Grid, Launch, Mode, Pattern};
use crate::types::Source;

/// The most work items whose patterns are checked, since each takes a byte and a visit.
const MOST_ITEMS: usize = 1 << 26;

/// What may happen to one element. All false for a guard.
#[derive(Clone, Copy, Default)]
pub(super) struct Promise {
    inside: bool,
    /// Some access's range covers it, and some of those read or write.
    in_range: bool,
    range_reads: bool,
    range_writes: bool,
    /// The same, for the work items that take part.
    reads: bool,
    pub writes: bool,
    pub overwritten: bool,
}

impl Promise {
    /// What it would mean if the element changed.
    pub fn if_written(self) -> Option<Breach> {
        match self {
            Self { writes: true, .. } => None,
            Self { range_writes: true, .. } => Some(Breach::WritesOutsidePattern),
            Self { in_range: true, .. } => Some(Breach::WritesReadOnly),
            Self { inside: true, .. } => Some(Breach::WritesOutsideRange),
            _ => Some(Breach::WritesOutsideBuffer),
        }
    }

    /// What it would mean if a result depended on the element.
    pub fn if_read(self) -> Option<Breach> {
        match self {
            Self { reads: true, .. } => None,
            Self { range_reads: true, .. } => Some(Breach::ReadsOutsidePattern),
            Self { in_range: true, .. } => Some(Breach::ReadsOverwritten),
            Self { inside: true, .. } => Some(Breach::ReadsOutsideRange),
            _ => Some(Breach::ReadsOutsideBuffer),
        }
    }
}

/// The position of each work item within the launch, the first axis fastest.
fn items(launch: &Launch) -> impl Iterator<Item = [usize; 3]> {
    let [nx, ny, nz] = [0, 1, 2].map(|axis| launch.global.get(axis).copied().unwrap_or(1));
    (0..nz).flat_map(move |z| (0..ny).flat_map(move |y| (0..nx).map(move |x| [x, y, z])))
}

/// What the access's pattern refers to, if it can be checked.
fn grid(bench: &Bench<'_>, access: &Access) -> Option<Grid> {
    Grid::new(bench.data.buffer(access.buffer), bench.launch, access)
        .filter(|_| bench.launch.work_items() <= MOST_ITEMS)
}

/// The cell at a work item's global index, if that is in the buffer.
fn own_cell(launch: &Launch, shape: &[usize], item: [usize; 3]) -> Option<usize> {
    let id = |axis: usize| item[axis] + launch.offset.get(axis).copied().unwrap_or(0);
    if launch.global.len() == 1 {
        return Some(id(0)).filter(|&flat| flat < shape.iter().product());
    }
    let mut axes = shape.iter().zip((0..shape.len()).rev());
    axes.try_fold(0, |flat, (&extent, axis)| (id(axis) < extent).then(|| flat * extent + id(axis)))
}

/// The elements that the chosen work items may touch through an access, its range apart.
fn reach(bench: &Bench<'_>, access: &Access, chosen: Option<&[u8]>) -> Vec<Range<usize>> {
    let Some((grid, pattern)) = grid(bench, access).zip(access.pattern()) else {
        return vec![access.range()];
    };
    let row = grid.row();
    let mut ranges = Vec::<Range<usize>>::new();
    let taking_part =
        items(bench.launch).enumerate().filter(|(index, _)| chosen.is_none_or(|chosen| chosen[*index] != 0));
    for cell in taking_part.filter_map(|(_, item)| own_cell(bench.launch, &grid.shape, item)) {
        let own = cell * grid.lanes;
        let next = match pattern {
            Pattern::Element => own..own + grid.lanes,
            Pattern::Halo(rows) => {
                (own / row).saturating_sub(rows) * row..(own / row + rows + 1).saturating_mul(row)
            }
        };
        match ranges.last_mut() {
            Some(last) if next.start <= last.end => last.end = next.end,
            _ => ranges.push(next),
        }
    }
    ranges
}

/// For each copy, the promise for each element, when only the `chosen` work items take part.
pub(super) fn promises(bench: &Bench<'_>, chosen: Option<&[u8]>) -> Vec<Vec<Promise>> {
    let mut all: Vec<_> =
        bench.copies.iter().map(|copy| vec![Promise::default(); copy.len + 2 * copy.guard]).collect();
    for (index, access) in &bench.accesses {
        let copy = &bench.copies[*index];
        let elements = &mut all[*index][copy.guard..][..copy.len];
        let reads = access.mode.needs_contents();
        let writes = access.mode.writes();
        elements.iter_mut().for_each(|promise| promise.inside = true);
        for promise in &mut elements[access.range()] {
            promise.in_range = true;
            promise.range_reads |= reads;
            promise.range_writes |= writes;
        }
        // Without a pattern, some of the work items need not write all of it.
        let overwrites = access.mode == Mode::Overwrite
            && (chosen.is_none()
                || access.pattern() == Some(Pattern::Element) && grid(bench, access).is_some());
        for reached in reach(bench, access, chosen) {
            let start = reached.start.max(access.start);
            let end = reached.end.min(access.end);
            for promise in elements.get_mut(start..end).unwrap_or_default() {
                promise.reads |= reads;
                promise.writes |= writes;
                promise.overwritten |= overwrites;
            }
        }
    }
    all
}

/// `false` only if the kernel has no barriers or local memory, however a compiler reads it.
fn may_cooperate(source: &Source, name: &str) -> bool {
    let files = source.files().unwrap_or_default();
    let works_alone = |unit: &Unit| Kernel::new(unit, name).is_ok_and(|kernel| !kernel.cooperates);
    !Unit::readings(source, &files).is_ok_and(|readings| readings.iter().all(works_alone))
}

/// Subsets of the work items that bring out a broken pattern: a scattered half, and a thin band. None
/// if the node has no pattern.
pub(super) fn subsets(bench: &Bench<'_>) -> Vec<Vec<u8>> {
    let launch = bench.launch;
    if !bench.accesses.iter().any(|(_, access)| grid(bench, access).is_some()) {
        return Vec::new();
    }
    // Work items that may wait for each other take part as whole work-groups.
    let grouped = may_cooperate(bench.source(), &launch.kernel);
    let unit = |item: [usize; 3]| {
        [0, 1, 2].map(|axis| item[axis] / launch.local.get(axis).filter(|_| grouped).unwrap_or(&1))
    };
    let scattered = |[x, y, z]: [usize; 3]| {
        fastrand::Rng::with_seed(x as u64 ^ (y as u64) << 24 ^ (z as u64) << 44).bool()
    };
    let slowest = launch.global.len() - 1;
    let middle = unit([launch.global[slowest] / 3; 3])[slowest];
    vec![
        items(launch).map(|item| scattered(unit(item)).into()).collect(),
        items(launch).map(|item| (unit(item)[slowest] == middle).into()).collect(),
    ]
}
