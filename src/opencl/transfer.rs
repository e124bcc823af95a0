//! Commands that move or fill bytes.
//!
//! Invariant: every range is checked here, since drivers do not all notice one that overflows.

use std::ptr::null_mut;

use opencl3::memory::CL_FALSE;

use super::command::enqueue;
use super::error::ensure;
use super::image::region;
use super::{Event, KernelAccess, Memory, Queue, Result};

const ORIGIN: &[usize; 3] = &[0; 3];

impl Queue {
    #[inline]
    pub(super) fn check(&self, memory: &Memory, offset: usize, len: usize) -> Result<()> {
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
        // Without a wait list, a driver might take the bytes before a download has delivered them.
        let needs_wait_list = waits.is_empty() && self.object().session.downloads.any();
        let marker = if needs_wait_list { self.marker(&[], true)? } else { None };
        let marker = marker.as_ref();
        let waits = if needs_wait_list { marker.as_slice() } else { waits };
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
        let mut event = match memory.image() {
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
        }?;
        let is_counted = self.count_download();
        if is_counted && let Some(event) = &mut event {
            event.count_as_download();
        }
        Ok(event)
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

    /// Repeats `pattern` over `len` bytes at `offset`, or over the whole of an image. The pattern is 1,
    /// 2, 4, and so on up to 128 bytes long, or one byte over and over, and `offset` and `len` are multiples of that.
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
        let pattern = fill_pattern(pattern);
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
        // Apple's driver is reported to lose fills that have no event.
        let with_event = want_event || !self.has_slow_events();
        let event = enqueue!(self, waits, with_event, clEnqueueFillBuffer(raw, pattern, step, offset, len))?;
        Ok(event.filter(|_| want_event))
    }

    /// As [`write`](Self::write), but waits until it is over.
    pub(crate) fn write_blocking(&self, memory: &Memory, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: `from` stays borrowed until `complete` has waited for the command.
        Self::complete(unsafe { self.write(memory, offset, from.as_ptr(), from.len(), &[], true) })
    }

    /// As [`read`](Self::read), but waits until it is over.
    pub(crate) fn read_blocking(&self, memory: &Memory, offset: usize, to: &mut [u8]) -> Result<()> {
        // SAFETY: `to` stays borrowed until `complete` has waited for the command.
        Self::complete(unsafe { self.read(memory, offset, to.as_mut_ptr(), to.len(), &[], true) })
    }

    /// Fills the start of a buffer of the application's, even one that the host may not write.
    pub(crate) fn write_adopted(&self, memory: &Memory, from: &[u8]) -> Result<()> {
        let Some(staging) = memory.staging(from.len())? else { return self.write_blocking(memory, 0, from) };
        self.write_blocking(&staging, 0, from)?;
        Self::complete(self.copy(&staging, 0, memory, 0, from.len(), &[], true))
    }

    /// Reads all of a buffer of the application's, even one that the host may not read.
    pub(crate) fn read_adopted(&self, memory: &Memory) -> Result<Vec<u8>> {
        let staging = memory.staging(memory.size())?;
        if let Some(staging) = &staging {
            Self::complete(self.copy(memory, 0, staging, 0, memory.size(), &[], true))?;
        }
        let mut bytes = vec![0; memory.size()];
        self.read_blocking(staging.as_ref().unwrap_or(memory), 0, &mut bytes)?;
        Ok(bytes)
    }

    /// Waits for the command just enqueued with an event.
    pub(crate) fn complete(enqueued: Result<Option<Event>>) -> Result<()> {
        enqueued?.map_or(Ok(()), |event| event.wait())
    }
}

/// Cuts a pattern of one repeated byte, such as a struct of zeros, to a length that OpenCL takes.
fn fill_pattern(pattern: &[u8]) -> &[u8] {
    match pattern {
        [first, rest @ ..] if rest.iter().all(|byte| byte == first) => {
            &pattern[..(1 << pattern.len().trailing_zeros()).min(128)]
        }
        _ => pattern,
    }
}
