//! Copies contents between a pipeline and memory that is not its own, on the device where it can.
//!
//! Nothing may be in flight when these are called, and nothing is when they return.

use std::ops::Range;

use super::Engine;
use crate::graph::{BufferIndex, HostMemory};
use crate::opencl::{Event, Memory};
use crate::plan::{Plan, State};
use crate::run::Result;
use crate::types::Site;

/// Someone else's copy of a buffer, of the same size.
#[derive(Clone)]
pub(crate) enum Outside {
    Host(HostMemory),
    Device(Memory),
}

/// Where one of the user's buffers is on a device.
struct DevicePlace {
    storage: BufferIndex,
    elements: Range<usize>,
    allocation: usize,
    offset: usize,
}

/// `None` unless the whole buffer has a place there for good. `storage` gives a buffer's storage.
fn place(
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
    let whole = !bytes.is_empty() && bytes.end <= view.bytes && !plan.layout.is_scratch(storage);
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

fn complete(enqueued: crate::opencl::Result<Option<Event>>) -> Result<()> {
    Ok(enqueued?.map_or(Ok(()), |event| event.wait())?)
}

impl Engine {
    fn place_beside(&mut self, buffer: BufferIndex, memory: &Memory) -> Result<Option<DevicePlace>> {
        self.resources.open_queues(memory.device(), 1)?;
        self.cache.set(&self.plan, &mut self.ledger.changed);
        Ok(place(&self.plan, buffer, memory.device(), |own| self.cache.state().storage(own)))
    }

    /// Replaces the contents of one of the user's buffers.
    ///
    /// # Safety
    ///
    /// `from` must hold as many bytes as the buffer, and have no writer during the call.
    pub unsafe fn import(&mut self, buffer: BufferIndex, from: &Outside) -> Result<()> {
        let len = self.plan.work.buffer(buffer).bytes();
        let memory = match from {
            Outside::Host(start) => {
                // SAFETY: the caller vouches for it.
                return self.write(buffer, unsafe { std::slice::from_raw_parts(start.0, len) });
            }
            Outside::Device(memory) => memory,
        };
        let place = self.place_beside(buffer, memory)?;
        let queue = self.resources.queue(memory.device(), 0);
        let Some(DevicePlace { storage, elements, allocation, offset }) = place else {
            let mut bytes = vec![0; len];
            // SAFETY: `bytes` is left alone until `complete` has waited.
            complete(unsafe { queue.read(memory, 0, bytes.as_mut_ptr(), len, &[], true) })?;
            return self.write(buffer, &bytes);
        };
        complete(queue.copy(memory, 0, &self.resources.memories[allocation], offset, len, &[], true))?;
        self.note_written(buffer);
        self.cache.set(&self.plan, &mut self.ledger.changed);
        let mut state = State::clone(self.cache.state());
        state.residency[storage.index()].write(elements, Site::Device(memory.device() as u16));
        self.cache.move_to(state);
        Ok(())
    }

    /// Copies out one of the user's buffers, after a run that went well.
    ///
    /// # Safety
    ///
    /// `to` must have room for the buffer, and no other user during the call.
    pub unsafe fn export(&mut self, buffer: BufferIndex, to: &Outside) -> Result<()> {
        self.check_unspoiled(buffer)?;
        let len = self.plan.work.buffer(buffer).bytes();
        if let Outside::Device(memory) = to
            && let Some(DevicePlace { storage, elements, allocation, offset }) =
                self.place_beside(buffer, memory)?
            && let (site, residency) =
                (Site::Device(memory.device() as u16), &self.cache.state().residency[storage.index()])
            && residency.missing(&elements, site, |_| site).is_empty()
        {
            let queue = self.resources.queue(memory.device(), 0);
            return complete(queue.copy(
                &self.resources.memories[allocation],
                offset,
                memory,
                0,
                len,
                &[],
                true,
            ));
        }
        let bytes = self.read(buffer)?.as_ptr();
        match to {
            // SAFETY: both hold `len` bytes, in different allocations.
            Outside::Host(start) => unsafe { start.0.copy_from_nonoverlapping(bytes, len) },
            Outside::Device(memory) => {
                let queue = self.resources.queue(memory.device(), 0);
                // SAFETY: the engine's bytes stay as they are until `complete` has waited.
                complete(unsafe { queue.write(memory, 0, bytes, len, &[], true) })?;
            }
        }
        Ok(())
    }
}
