//! Copies contents between a pipeline and a device's memory that is not its own, on the device where it can.
//!
//! Nothing may be in flight when these are called, and nothing is when they return.

use std::ops::Range;

use super::Engine;
use crate::graph::BufferIndex;
use crate::opencl::{Memory, Queue};
use crate::plan::{Plan, State};
use crate::run::Result;
use crate::types::Site;

/// Where one of the user's buffers is on a device.
pub(super) struct DevicePlace {
    pub storage: BufferIndex,
    pub elements: Range<usize>,
    pub allocation: usize,
    offset: usize,
}

/// `None` unless the whole buffer has a place there for good. `storage` gives a buffer's storage.
pub(super) fn place(
    plan: &Plan,
    buffer: BufferIndex,
    device: usize,
    storage: impl Fn(BufferIndex) -> BufferIndex,
) -> Option<DevicePlace> {
    let declared = plan.work.buffer(buffer);
    let piece = declared.tiling().is_none().then(|| plan.work.pieces(buffer).remove(0))?;
    let storage = storage(piece.buffer);
    let view = plan.layout.devices.get(device)?.views.get(&storage)?;
    let bytes = (view.start <= piece.range.start).then(|| view.locate(&piece.range, declared.ty.size()))?;
    let whole = !bytes.is_empty() && bytes.end <= view.bytes && !plan.layout.is_temporary(storage);
    whole.then_some(DevicePlace {
        storage,
        elements: piece.range,
        allocation: view.allocation as usize,
        offset: bytes.start,
    })
}

/// The first device that holds the whole of one of the user's buffers.
pub(crate) fn home_device(plan: &Plan, buffer: BufferIndex) -> Option<usize> {
    (0..plan.machine.devices.len()).find(|&device| place(plan, buffer, device, |own| own).is_some())
}

impl Engine {
    fn place_beside(&mut self, buffer: BufferIndex, memory: &Memory) -> Result<Option<DevicePlace>> {
        self.resources.open_queues(memory.device(), 1)?;
        self.cache.set(&self.plan, &mut self.ledger.changed);
        Ok(place(&self.plan, buffer, memory.device(), |own| self.cache.state().storage(own)))
    }

    /// Replaces the contents of one of the user's buffers with those of a memory of the same size.
    pub fn import(&mut self, buffer: BufferIndex, from: &Memory) -> Result<()> {
        let len = self.plan.work.buffer(buffer).bytes();
        let place = self.place_beside(buffer, from)?;
        let queue = self.resources.queue(from.device(), 0);
        let Some(DevicePlace { storage, elements, allocation, offset }) = place else {
            let bytes = queue.read_adopted(from)?;
            return self.write(buffer, &bytes);
        };
        Queue::complete(queue.copy(from, 0, &self.resources.memories[allocation], offset, len, &[], true))?;
        self.note_written(buffer);
        self.cache.set(&self.plan, &mut self.ledger.changed);
        let mut state = State::clone(self.cache.state());
        state.residency[storage.index()].write(elements, Site::Device(from.device() as u16));
        self.cache.move_to(state);
        Ok(())
    }

    /// Copies one of the user's buffers to a memory of the same size, after a run that went well.
    pub fn export(&mut self, buffer: BufferIndex, to: &Memory) -> Result<()> {
        self.check_unspoiled(buffer)?;
        let len = self.plan.work.buffer(buffer).bytes();
        let place = self.place_beside(buffer, to)?;
        let queue = self.resources.queue(to.device(), 0);
        if let Some(place) = place.filter(|place| self.is_current(place, to.device())) {
            let from = &self.resources.memories[place.allocation];
            return Ok(Queue::complete(queue.copy(from, place.offset, to, 0, len, &[], true))?);
        }
        let queue = queue.clone();
        Ok(queue.write_adopted(to, self.read_whole(buffer)?)?)
    }

    pub(super) fn is_current(&self, place: &DevicePlace, device: usize) -> bool {
        let site = Site::Device(device as u16);
        let residency = &self.cache.state().residency[place.storage.index()];
        residency.missing(&place.elements, site, |_| site).is_empty()
    }
}
