//! Passes a pipeline's buffers to and from memory objects of the caller's, on the device.

use super::engine::home_device;
use super::{Pipeline, Result};
use crate::graph::BufferId;
use crate::opencl::{Memory, RawHandle};

/// Memory of the runtime's [context](super::Runtime::context). No other work on it may be under way, and
/// the copy is over when a call returns. It goes through the host only if the memory's device does not hold
/// the whole buffer, or the buffer's shape changes.
impl Pipeline {
    /// As [`set`](Self::set), from all of `memory`.
    ///
    /// # Errors
    /// As [`set`](Self::set), and if `memory` is an image or of another context.
    pub fn set_from(&mut self, buffer: BufferId, memory: &Memory) -> Result<()> {
        let id = self.resolve_any(buffer)?;
        self.check_exchangeable(buffer, memory)?;
        let declared = self.plan.graph.declared().buffer(id);
        let keeps_shape =
            self.shape_for(buffer, memory.size())?.is_none_or(|shape| shape == declared.shape());
        if !keeps_shape || memory.size() != declared.bytes() || declared.image().is_some() {
            let bytes = self.runtime.context()?.default_queue(memory.device())?.read_adopted(memory)?;
            return self.set_bytes(buffer, &bytes);
        }
        self.try_settled()?.import(id, memory)?;
        self.note_given(id);
        Ok(())
    }

    /// As [`get`](Self::get), to the start of `memory`.
    ///
    /// # Errors
    /// As [`get`](Self::get), and if `memory` is too small, an image or of another context.
    pub fn get_into(&mut self, buffer: BufferId, memory: &Memory) -> Result<()> {
        let id = self.resolve_output(buffer)?;
        self.check_exchangeable(buffer, memory)?;
        let data = self.plan.graph.declared();
        let declared = data.buffer(id);
        let shape = self.shape(buffer)?;
        let bytes = shape.iter().product::<usize>() * declared.ty.size();
        if memory.size() < bytes {
            let name = data.buffer_name(id);
            return Err(
                self.invalid(&format!("`{name}` has {bytes} bytes, which do not fit in the {memory}"))
            );
        }
        let is_waiting = self.sizes.as_ref().is_some_and(|sizes| sizes.waiting(id).is_some());
        if is_waiting || bytes != declared.bytes() || declared.image().is_some() {
            let queue = self.runtime.context()?.default_queue(memory.device())?;
            return Ok(queue.write_adopted(memory, self.get_bytes(buffer)?)?);
        }
        self.try_settled()?.export(id, memory)
    }

    /// Wraps a `cl_mem` for those two, on the device that holds `buffer`. It takes a reference of its own.
    ///
    /// # Safety
    /// `raw` must be a valid `cl_mem`, or null.
    ///
    /// # Errors
    /// If it is null, or no buffer of that device's `cl_context`.
    pub unsafe fn adopt_beside(&self, buffer: BufferId, raw: RawHandle) -> Result<Memory> {
        let device = home_device(self.plan(), self.resolve_any(buffer)?).unwrap_or(0);
        // SAFETY: the caller vouches for it.
        Ok(unsafe { self.runtime.context()?.adopt_memory(device, raw) }?)
    }

    fn check_exchangeable(&self, buffer: BufferId, memory: &Memory) -> Result<()> {
        self.runtime.check_alone("a memory object of the caller's")?;
        if self.runtime.context()?.owns(memory) && memory.image().is_none() {
            return Ok(());
        }
        let name = self.plan.graph.declared().buffer_name(self.resolve_any(buffer)?);
        Err(self.invalid(&format!("for `{name}`, the {memory} must be a buffer of the runtime's context")))
    }
}
