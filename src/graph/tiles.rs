//! Buffers stored as a grid of separately placed tiles.
//!
//! Each tile is a dense buffer of its own, declared right after the others in row-major order.

use std::ops::Range;

use rangemap::RangeSet;

use super::{Access, BufferIndex};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tiling {
    shape: Vec<usize>,
    /// Tiles along each axis.
    pub grid: Vec<usize>,
    first: BufferIndex,
}

impl Tiling {
    /// The id of a tile that is not in the grid.
    pub const OUTSIDE: BufferIndex = BufferIndex(u32::MAX);

    /// The tiles follow each other from `first`.
    pub fn new(shape: Vec<usize>, grid: Vec<usize>, first: BufferIndex) -> Self {
        Self { shape, grid, first }
    }

    pub fn tiles(&self) -> impl Iterator<Item = BufferIndex> + use<> {
        (self.first.0..self.end().0).map(BufferIndex)
    }

    /// The number of tiles.
    pub fn count(&self) -> usize {
        self.grid.iter().product()
    }

    /// The id after that of the last tile.
    pub fn end(&self) -> BufferIndex {
        BufferIndex(self.first.0 + self.count() as u32)
    }

    /// The tile at the position that `tile` has in `other`, which has the same grid.
    pub fn counterpart(&self, other: &Self, tile: BufferIndex) -> BufferIndex {
        BufferIndex(self.first.0 + (tile.0 - other.first.0))
    }

    pub fn tile(&self, position: &[usize]) -> Option<BufferIndex> {
        let axes = || position.iter().zip(&self.grid);
        let inside = position.len() == self.grid.len() && axes().all(|(at, count)| at < count);
        inside
            .then(|| BufferIndex(self.first.0 + axes().fold(0, |flat, (at, count)| flat * count + at) as u32))
    }

    pub fn position(&self, tile: BufferIndex) -> Vec<usize> {
        unflatten((tile.0 - self.first.0) as usize, &self.grid)
    }

    /// The indices along `axis` that its `index`-th tile holds.
    pub fn span(&self, axis: usize, index: usize) -> Range<usize> {
        let step = self.step(axis);
        index * step..((index + 1) * step).min(self.shape[axis])
    }

    /// The length along `axis` of every tile but the last.
    fn step(&self, axis: usize) -> usize {
        self.shape[axis].div_ceil(self.grid[axis])
    }

    pub fn spans(&self, tile: BufferIndex) -> Vec<Range<usize>> {
        self.position(tile).iter().enumerate().map(|(axis, &index)| self.span(axis, index)).collect()
    }

    /// The ids of the tiles that hold any of these elements of the whole buffer. They make at most two
    /// runs for each axis, so this takes no longer for more tiles.
    pub fn touched(&self, elements: Range<usize>) -> RangeSet<u32> {
        let mut touched = RangeSet::new();
        let mut parts = vec![Part { axis: 0, first_tile: self.first.0, elements }];
        while let Some(Part { axis, first_tile, elements }) = parts.pop() {
            if elements.is_empty() {
                continue;
            }
            // A slice is all that has one index along this axis.
            let slice_len: usize = self.shape[axis + 1..].iter().product();
            let tiles_per_slice = self.grid[axis + 1..].iter().product::<usize>() as u32;
            let first_tile_of =
                |slice: usize| first_tile + (slice / self.step(axis)) as u32 * tiles_per_slice;

            let covered = elements.start.div_ceil(slice_len)..elements.end / slice_len;
            if !covered.is_empty() {
                touched
                    .insert(first_tile_of(covered.start)..first_tile_of(covered.end - 1) + tiles_per_slice);
            }
            let mut ends = vec![elements.start / slice_len, (elements.end - 1) / slice_len];
            ends.dedup();
            for slice in ends.into_iter().filter(|slice| !covered.contains(slice)) {
                let start = slice * slice_len;
                let inside = elements.start.saturating_sub(start)..(elements.end - start).min(slice_len);
                parts.push(Part { axis: axis + 1, first_tile: first_tile_of(slice), elements: inside });
            }
        }
        touched
    }

    /// How many tiles are [`touched`](Self::touched).
    pub fn count_touched(&self, elements: Range<usize>) -> usize {
        self.touched(elements).iter().map(Range::len).sum()
    }

    /// The accesses to tiles that cover exactly what an access to the whole buffer does.
    pub fn spread(&self, access: Access) -> impl Iterator<Item = Access> {
        let tiles = self.touched(access.range()).into_iter().flatten();
        tiles.map(move |tile| self.part_in(BufferIndex(tile), access))
    }

    /// The part of an access to the whole buffer that is in one tile.
    pub fn part_in(&self, tile: BufferIndex, access: Access) -> Access {
        let spans = self.spans(tile);
        let range = self.elements_before(access.start, &spans)..self.elements_before(access.end, &spans);
        access.moved(tile, range).with_pattern(None)
    }

    /// How many of a tile's elements come before element `flat` of the whole buffer.
    fn elements_before(&self, flat: usize, spans: &[Range<usize>]) -> usize {
        let mut count = 0;
        for (axis, at) in unflatten(flat, &self.shape).into_iter().enumerate() {
            let inner: usize = spans[axis + 1..].iter().map(Range::len).product();
            count += (at.clamp(spans[axis].start, spans[axis].end) - spans[axis].start) * inner;
            if !spans[axis].contains(&at) {
                break;
            }
        }
        count
    }

    /// The extents of the whole buffer and a tile's span of each, where an axis that is not divided is
    /// merged into the one before it.
    fn merged_axes(&self, tile: BufferIndex) -> (Vec<usize>, Vec<Range<usize>>) {
        let mut shape = Vec::new();
        let mut spans = Vec::<Range<usize>>::new();
        for (span, &extent) in self.spans(tile).into_iter().zip(&self.shape) {
            match shape.last_mut().zip(spans.last_mut()) {
                Some((outer_extent, outer_span)) if span.len() == extent => {
                    *outer_extent *= extent;
                    *outer_span = outer_span.start * extent..outer_span.end * extent;
                }
                _ => {
                    shape.push(extent);
                    spans.push(span);
                }
            }
        }
        (shape, spans)
    }

    /// The most [`copies`](Self::copies) that a tile has. No tile is larger than the first.
    pub fn most_copies(&self) -> usize {
        let (_, spans) = self.merged_axes(self.first);
        spans.iter().rev().skip(3).map(Range::len).product()
    }

    /// The copies that move a tile into the whole buffer, each with where it starts in the tile and
    /// in the whole. There is one unless three or more axes after the first are divided.
    pub fn copies(&self, tile: BufferIndex) -> Vec<(Block3, [usize; 2])> {
        let (shape, spans) = self.merged_axes(tile);
        let lens: Vec<_> = spans.iter().map(Range::len).collect();
        let from_end = |list: &[usize], nth: usize| list.iter().rev().nth(nth).copied().unwrap_or(1);
        let size = [0, 1, 2].map(|nth| from_end(&lens, nth));
        let pitches =
            [&lens, &shape].map(|shape| [from_end(shape, 0), from_end(shape, 0) * from_end(shape, 1)]);
        let starts = (0..lens.iter().product()).step_by(size.iter().product());
        starts
            .map(|start| {
                let at = unflatten(start, &lens);
                let whole =
                    (0..at.len()).fold(0, |flat, axis| flat * shape[axis] + spans[axis].start + at[axis]);
                (Block3 { size, pitches }, [start, whole])
            })
            .collect()
    }
}

/// Some elements of the sub-array that has one index along each axis before `axis`.
struct Part {
    axis: usize,
    /// The id of the tile in which that sub-array starts.
    first_tile: u32,
    elements: Range<usize>,
}

/// The first axis takes whatever is left, so one past the end is a valid position.
fn unflatten(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        position[axis] = if axis == 0 { flat } else { flat % shape[axis] };
        flat /= shape[axis];
    }
    position
}

/// A strided copy. Everything counts elements, and each side starts where its access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block3 {
    /// Elements per row, rows and slices.
    pub size: [usize; 3],
    /// The row and slice pitch of the source, then of the destination.
    pub pitches: [[usize; 2]; 2],
}

impl Block3 {
    /// Where each row starts in the source and in the destination.
    pub fn rows(self) -> impl Iterator<Item = [usize; 2]> {
        (0..self.size[2]).flat_map(move |slice| {
            (0..self.size[1]).map(move |row| self.pitches.map(|pitch| row * pitch[0] + slice * pitch[1]))
        })
    }

    /// Elements from the first to the last that it touches, in the source and in the destination.
    pub fn reach(self) -> [usize; 2] {
        self.pitches.map(|pitch| self.size[0] + (self.size[1] - 1) * pitch[0] + (self.size[2] - 1) * pitch[1])
    }

    pub fn reversed(self) -> Self {
        Self { pitches: [self.pitches[1], self.pitches[0]], ..self }
    }
}
