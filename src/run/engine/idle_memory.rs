//! Safe access to an engine's host copies between runs.
//!
//! During a run, tasks and transfers use those copies through raw pointers, in the order that the plan
//! gives. An [`IdleMemory`] is the proof that none does: it is made only once the devices are drained, and
//! it borrows the engine, so no task is running and nothing can start. Within a run, its user must first wait for the
//! [trailers](super::trailing) that conflict with it.

use std::ops::Range;

use super::Engine;
use super::resources::Resources;
use crate::graph::{Access, BufferIndex, Mode};
use crate::plan::{Plan, State};
use crate::run::Result;

/// Some elements of a buffer of the work.
pub(super) struct Section {
    pub buffer: BufferIndex,
    pub range: Range<usize>,
}

impl Section {
    pub fn of(access: &Access) -> Self {
        Self { buffer: access.buffer, range: access.range() }
    }
}

pub(super) struct IdleMemory<'e> {
    plan: &'e Plan,
    state: &'e State,
    resources: &'e mut Resources,
}

impl Engine {
    /// Waits for whatever is in flight.
    #[inline]
    pub(super) fn idle_memory(&mut self) -> Result<IdleMemory<'_>> {
        if !self.in_flight.is_empty() {
            self.drain()?;
        }
        Ok(IdleMemory { plan: &self.plan, state: self.cache.state(), resources: &mut self.resources })
    }
}

impl<'e> IdleMemory<'e> {
    /// Where a section is. Its storage is allocated if need be, and then stays as long as the engine.
    #[inline]
    pub fn locate(&mut self, section: &Section) -> Result<*mut [u8]> {
        self.locate_in(self.state.storage(section.buffer), &section.range)
    }

    #[inline]
    fn locate_in(&mut self, storage: BufferIndex, range: &Range<usize>) -> Result<*mut [u8]> {
        let declared = self.plan.work.buffer(storage);
        assert!(range.start <= range.end && range.end <= declared.len, "a section is within its storage");
        let size = declared.ty.size();
        let start = self.resources.on_host(self.plan, storage)?.0.wrapping_add(range.start * size);
        Ok(std::ptr::slice_from_raw_parts_mut(start, range.len() * size))
    }

    #[inline]
    pub fn read(mut self, section: &Section) -> Result<&'e [u8]> {
        let bytes = self.locate(section)?;
        // SAFETY: they are allocated, and nothing can write them while the engine is borrowed.
        Ok(unsafe { &*bytes })
    }

    #[inline]
    pub fn write(&mut self, section: &Section) -> Result<&mut [u8]> {
        let bytes = self.locate(section)?;
        // SAFETY: they are allocated, and nothing else can use them while `self` is borrowed.
        Ok(unsafe { &mut *bytes })
    }

    /// Lends `source` to read and `target` to write. They must be of different buffers.
    pub fn read_and_write(&mut self, source: &Section, target: &Section) -> Result<(&[u8], &mut [u8])> {
        let stored = |section: &Section, mode| {
            Access::new(self.state.storage(section.buffer), mode, section.range.clone())
        };
        self.operands(&stored(source, Mode::Read), &stored(target, Mode::Write))
    }

    /// As [`read_and_write`](Self::read_and_write), for accesses that name storages.
    pub fn operands(&mut self, source: &Access, target: &Access) -> Result<(&[u8], &mut [u8])> {
        assert_ne!(source.buffer, target.buffer);
        let source = self.locate_in(source.buffer, &source.range())?;
        let target = self.locate_in(target.buffer, &target.range())?;
        // SAFETY: they are allocated and in different storages, and nothing else can use them while `self`
        // is borrowed.
        Ok(unsafe { (&*source, &mut *target) })
    }
}
