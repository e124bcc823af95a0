//! Safe access to an engine's host copies between runs.
//!
//! During a run, tasks and transfers use those copies through raw pointers, in the order that the plan
//! gives. An [`IdleMemory`] is the proof that none does: it is made only once the devices are drained, and
//! it borrows the engine, so no task is running and nothing can start.

use std::ops::Range;

use super::Engine;
use super::resources::Resources;
use crate::graph::BufferIndex;
use crate::plan::{Plan, State};
use crate::run::Result;

/// Some elements of a buffer of the work.
pub(super) struct Section {
    pub buffer: BufferIndex,
    pub range: Range<usize>,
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
        let Section { buffer, range } = section;
        let storage = self.state.storage(*buffer);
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
        assert_ne!(self.state.storage(source.buffer), self.state.storage(target.buffer));
        let source = self.locate(source)?;
        let target = self.write(target)?;
        // SAFETY: as for `read`, and `target` is in another storage.
        Ok((unsafe { &*source }, target))
    }
}
