//! Commands that move or fill bytes.
//!
//! Invariant: every range is checked here, since drivers do not all notice one that overflows.

use std::ptr::null_mut;

use cl3::memory::CL_FALSE;

use super::error::ensure;
use super::image::region;
use super::queue::enqueue;
use super::{Event, KernelAccess, Memory, Queue, Result};

const ORIGIN: &[usize; 3] = &[0; 3];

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

    /// The offset as a column, row and slice, because some drivers bound each of them separately.
    fn origin(self) -> [usize; 3] {
        let in_slice = self.offset % self.slice_pitch;
        [in_slice % self.row_pitch, in_slice / self.row_pitch, self.offset / self.slice_pitch]
    }
}

impl Queue {
    #[inline]
    fn check(&self, memory: &Memory, offset: usize, len: usize) -> Result<()> {
        self.object().session.check_shares(&memory.object().session, "memory object")?;
        memory.check_range(offset, len)
    }

    /// Copies `len` bytes from the host into `memory` at `offset`. An image is written whole, from
    /// densely packed pixels.
    ///
    /// # Safety
    /// The `len` bytes at `from` must stay valid and unchanged until the command is over.
    pub unsafe fn write(
        &self,
        memory: &Memory,
        offset: usize,
        from: *const u8,
        len: usize,
        waits: &[&Event],
        want_event: bool,
    ) -> Result<Option<Event>> {
        self.check(memory, offset, len)?;
        let (raw, from) = (memory.object().raw(), from.cast());
        match memory.image() {
            _ if len == 0 => self.nothing(waits, want_event),
            None => enqueue!(self, waits, want_event, clEnqueueWriteBuffer(raw, CL_FALSE, offset, len, from)),
            Some((_, size)) => {
                let (origin, region) = (ORIGIN.as_ptr(), region(size));
                enqueue!(
                    self,
                    waits,
                    want_event,
                    clEnqueueWriteImage(raw, CL_FALSE, origin, region.as_ptr(), 0, 0, from)
                )
            }
        }
    }

    /// Copies `len` bytes of `memory` at `offset` to the host. An image is read whole, into densely
    /// packed pixels.
    ///
    /// # Safety
    /// The `len` bytes at `to` must stay valid, and otherwise unused, until the command is over.
    pub unsafe fn read(
        &self,
        memory: &Memory,
        offset: usize,
        to: *mut u8,
        len: usize,
        waits: &[&Event],
        want_event: bool,
    ) -> Result<Option<Event>> {
        self.check(memory, offset, len)?;
        let (raw, to) = (memory.object().raw(), to.cast());
        match memory.image() {
            _ if len == 0 => self.nothing(waits, want_event),
            None => enqueue!(self, waits, want_event, clEnqueueReadBuffer(raw, CL_FALSE, offset, len, to)),
            Some((_, size)) => {
                let (origin, region) = (ORIGIN.as_ptr(), region(size));
                enqueue!(
                    self,
                    waits,
                    want_event,
                    clEnqueueReadImage(raw, CL_FALSE, origin, region.as_ptr(), 0, 0, to)
                )
            }
        }
    }

    /// Copies `len` bytes on the device; the two ranges must not overlap. An image on either side is
    /// copied whole, and two images must be alike.
    #[expect(clippy::too_many_arguments, reason = "it follows clEnqueueCopyBuffer")]
    pub fn copy(
        &self,
        from: &Memory,
        from_offset: usize,
        to: &Memory,
        to_offset: usize,
        len: usize,
        waits: &[&Event],
        want_event: bool,
    ) -> Result<Option<Event>> {
        self.check(from, from_offset, len)?;
        self.check(to, to_offset, len)?;
        let (source, target) = (from.object().raw(), to.object().raw());
        let pixels = from.image().or(to.image()).map_or([0; 3], |(_, size)| region(size));
        let (origin, pixels) = (ORIGIN.as_ptr(), pixels.as_ptr());
        match (from.image(), to.image()) {
            _ if len == 0 => self.nothing(waits, want_event),
            (None, None) => {
                enqueue!(
                    self,
                    waits,
                    want_event,
                    clEnqueueCopyBuffer(source, target, from_offset, to_offset, len)
                )
            }
            (None, Some(_)) => {
                enqueue!(
                    self,
                    waits,
                    want_event,
                    clEnqueueCopyBufferToImage(source, target, from_offset, origin, pixels)
                )
            }
            (Some(_), None) => {
                enqueue!(
                    self,
                    waits,
                    want_event,
                    clEnqueueCopyImageToBuffer(source, target, origin, pixels, to_offset)
                )
            }
            (Some(first), Some(second)) => {
                ensure!(first == second, "cannot copy the {from} to the {to}");
                enqueue!(self, waits, want_event, clEnqueueCopyImage(source, target, origin, origin, pixels))
            }
        }
    }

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
        let (source, target) = (place(from, from_rect)?, place(to, to_rect)?);
        // Both PoCL 3.1 and NVIDIA's driver crash on a box in a sub-buffer, so it goes row by row.
        if from.is_sub_buffer() || to.is_sub_buffer() {
            self.nothing(waits, false)?;
            for (slice, row) in (0..size[2]).flat_map(|slice| (0..size[1]).map(move |row| (slice, row))) {
                let at = |rect: &Rect| rect.offset + slice * rect.slice_pitch + row * rect.row_pitch;
                self.copy(from, at(&source), to, at(&target), size[0], &[], false)?;
            }
            return self.nothing(&[], want_event);
        }
        let origins = [source.origin(), target.origin()];
        enqueue!(
            self,
            waits,
            want_event,
            clEnqueueCopyBufferRect(
                from.object().raw(),
                to.object().raw(),
                origins[0].as_ptr(),
                origins[1].as_ptr(),
                size.as_ptr(),
                source.row_pitch,
                source.slice_pitch,
                target.row_pitch,
                target.slice_pitch
            )
        )
    }

    /// Repeats `pattern` over `len` bytes at `offset`, or over the whole of an image. The pattern is 1,
    /// 2, 4, and so on up to 128 bytes long, and `offset` and `len` are multiples of that.
    pub fn fill(
        &self,
        memory: &Memory,
        pattern: &[u8],
        offset: usize,
        len: usize,
        waits: &[&Event],
        want_event: bool,
    ) -> Result<Option<Event>> {
        self.check(memory, offset, len)?;
        let step = pattern.len();
        ensure!(
            step.is_power_of_two() && step <= 128,
            "a fill pattern is a power of two up to 128 bytes, not {step}"
        );
        ensure!(
            offset.is_multiple_of(step) && len.is_multiple_of(step),
            "cannot fill {len} bytes at offset {offset} with a pattern of {step} bytes"
        );
        if len == 0 {
            return self.nothing(waits, want_event);
        }
        if memory.image().is_some() {
            // OpenCL fills an image with a colour, which cannot give every pattern of bits.
            // SAFETY: there is no host pointer.
            let staged = unsafe {
                Memory::buffer(&self.object().session, KernelAccess::ReadWrite, 0, len, null_mut())
            }?;
            self.fill(&staged, pattern, 0, len, &[], false)?;
            return self.copy(&staged, 0, memory, 0, len, waits, want_event);
        }
        let (raw, pattern) = (memory.object().raw(), pattern.as_ptr().cast());
        enqueue!(self, waits, want_event, clEnqueueFillBuffer(raw, pattern, step, offset, len))
    }

    /// Waits for the command just enqueued with an event.
    pub(super) fn complete(enqueued: Result<Option<Event>>) -> Result<()> {
        enqueued?.map_or(Ok(()), |event| event.wait())
    }
}
