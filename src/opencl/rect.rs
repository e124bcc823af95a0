//! Copies boxes of bytes between buffers, in as many commands as it takes to suit every driver.

use super::command::enqueue;
use super::error::ensure;
use super::{Event, Memory, Queue, Result};

/// Where a box of bytes lies in a buffer. All three fields count bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rect {
    /// Its first byte.
    pub offset: usize,
    /// From one row to the next; 0 means that rows are adjacent.
    pub row_pitch: usize,
    /// From one slice to the next, a multiple of the row pitch; 0 means that slices are adjacent.
    pub slice_pitch: usize,
}

impl Rect {
    /// Fills in the pitches for a box of `[bytes per row, rows, slices]`, none of them zero, and gives
    /// the bytes from its first to its last.
    pub(super) fn resolve(self, [width, rows, slices]: [usize; 3]) -> Result<(Self, usize)> {
        let row_pitch = if self.row_pitch == 0 { width } else { self.row_pitch };
        let slice = row_pitch.saturating_mul(rows);
        let slice_pitch = if self.slice_pitch == 0 || slices == 1 { slice } else { self.slice_pitch };
        ensure!(row_pitch >= width, "a row pitch of {row_pitch} bytes is less than a row of {width}");
        ensure!(slice_pitch >= slice, "a slice pitch of {slice_pitch} bytes is less than a slice of {slice}");
        let span = slice_pitch.saturating_mul(slices - 1).saturating_add(row_pitch.saturating_mul(rows - 1));
        Ok((Self { row_pitch, slice_pitch, ..self }, span.saturating_add(width)))
    }

    /// The bytes from the offset to the end of a row, counting rows from the start of the buffer.
    fn room(self) -> usize {
        self.row_pitch - self.offset % self.row_pitch
    }

    /// Whether the buffer could be a whole array with these pitches, and the box a block of it. Drivers
    /// are given no other: NVIDIA's refuses one that wraps around a row, and both it and PoCL 3.1 crash
    /// on any box in a sub-buffer.
    fn is_plain(self, memory: &Memory, size: [usize; 3]) -> bool {
        let ([_, row, slice], slice_pitch) = self.origin(size);
        let end = match size[2] {
            1 => (row + size[1]).saturating_mul(self.row_pitch),
            slices => (slice + slices).saturating_mul(slice_pitch),
        };
        let in_slices = slice_pitch.is_multiple_of(self.row_pitch)
            && (slice_pitch == 0 || row + size[1] <= slice_pitch / self.row_pitch);
        !memory.is_sub_buffer() && size[0] <= self.room() && in_slices && end <= memory.size()
    }

    /// The offset as a column, row and slice, and the slice pitch, which a flat box has none of.
    fn origin(self, size: [usize; 3]) -> ([usize; 3], usize) {
        let slice_pitch = if size[2] == 1 { 0 } else { self.slice_pitch };
        let in_slice = self.offset.checked_rem(slice_pitch).unwrap_or(self.offset);
        let slice = self.offset.checked_div(slice_pitch).unwrap_or(0);
        ([in_slice % self.row_pitch, in_slice / self.row_pitch, slice], slice_pitch)
    }
}

/// Whether every driver copies this box rightly. Where both row pitches equal the number of rows,
/// rusticl 25 takes the rows to be adjacent.
fn is_one_command(sides: [(&Memory, Rect); 2], size: [usize; 3]) -> bool {
    let [width, rows, _] = size;
    let looks_dense = width < rows && sides.iter().all(|(_, rect)| rect.row_pitch == rows);
    !looks_dense && sides.iter().all(|(memory, rect)| rect.is_plain(memory, size))
}

impl Queue {
    /// Copies a box of `size`, which is `[bytes per row, rows, slices]`, between two buffers.
    #[expect(clippy::too_many_arguments, reason = "it follows clEnqueueCopyBufferRect")]
    pub fn copy_rect(
        &self,
        from: &Memory,
        from_rect: &Rect,
        to: &Memory,
        to_rect: &Rect,
        size: [usize; 3],
        waits: &[&Event],
        want_event: bool,
    ) -> Result<Option<Event>> {
        if size.contains(&0) {
            return self.nothing(waits, want_event);
        }
        let place = |memory: &Memory, rect: &Rect| {
            ensure!(memory.image().is_none(), "boxes of bytes are copied between buffers, not the {memory}");
            let (rect, span) = rect.resolve(size)?;
            self.check(memory, rect.offset, span).map(|()| rect)
        };
        let sides = [(from, place(from, from_rect)?), (to, place(to, to_rect)?)];
        if is_one_command(sides, size) {
            return self.copy_plain_rect(sides, size, waits, want_event);
        }
        self.nothing(waits, false)?;
        self.copy_rect_in_parts(sides, size)?;
        self.nothing(&[], want_event)
    }

    fn copy_rect_in_parts(&self, sides: [(&Memory, Rect); 2], size: [usize; 3]) -> Result<()> {
        let ([(from, source), (to, target)], [width, rows, slices]) = (sides, size);
        let moved = |by: &dyn Fn(Rect) -> usize| {
            sides.map(|(memory, rect)| (memory, Rect { offset: rect.offset + by(rect), ..rect }))
        };
        let room = source.room().min(target.room());
        if rows == 1 && slices == 1 {
            self.copy(from, source.offset, to, target.offset, width, &[], false).map(drop)
        } else if is_one_command(sides, size) {
            self.copy_plain_rect(sides, size, &[], false).map(drop)
        } else if slices > 1 {
            (0..slices).try_for_each(|slice| {
                self.copy_rect_in_parts(moved(&|rect| slice * rect.slice_pitch), [width, rows, 1])
            })
        } else if from.is_sub_buffer() || to.is_sub_buffer() {
            (0..rows).try_for_each(|row| {
                self.copy_rect_in_parts(moved(&|rect| row * rect.row_pitch), [width, 1, 1])
            })
        } else if room < width {
            self.copy_rect_in_parts(sides, [room, rows, 1])?;
            self.copy_rect_in_parts(moved(&|_| room), [width - room, rows, 1])
        } else {
            // A buffer ends within the last row, or the box has as many rows as its pitch.
            self.copy_rect_in_parts(sides, [width, rows - 1, 1])?;
            self.copy_rect_in_parts(moved(&|rect| (rows - 1) * rect.row_pitch), [width, 1, 1])
        }
    }

    fn copy_plain_rect(
        &self,
        [(from, source), (to, target)]: [(&Memory, Rect); 2],
        size: [usize; 3],
        waits: &[&Event],
        want_event: bool,
    ) -> Result<Option<Event>> {
        let [(from_origin, from_slice), (to_origin, to_slice)] =
            [source, target].map(|rect| rect.origin(size));
        enqueue!(
            self,
            waits,
            want_event,
            clEnqueueCopyBufferRect(
                from.object().raw(),
                to.object().raw(),
                from_origin.as_ptr(),
                to_origin.as_ptr(),
                size.as_ptr(),
                source.row_pitch,
                from_slice,
                target.row_pitch,
                to_slice
            )
        )
    }
}
