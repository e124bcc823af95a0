//! Page-locked host memory, which a GPU transfers at full speed and without blocking.

use std::fmt;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use opencl3::memory::{CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, CL_TRUE};

use super::driver::created;
use super::memory::check_allocation;
use super::object::{Kind, Object, Raw};
use super::{Context, Result};

/// A block of page-locked host memory, to use as the host side of transfers.
///
/// It stays valid until its last clone is dropped, even if the context is released first.
#[derive(Clone)]
pub struct Pinned(Arc<Mapping>);

struct Mapping {
    pointer: Raw,
    size: usize,
    buffer: Object,
    queue: Arc<Object>,
}

impl Context {
    /// Allocates `bytes` of zeroed host memory, at least one, pinned by this device's driver.
    pub fn pinned(&self, device: usize, bytes: usize) -> Result<Pinned> {
        let session = self.session(device)?;
        check_allocation(session, bytes)?;
        let shared = &self.slot(device)?.pinned_queue;
        let existing = shared.lock().upgrade();
        let queue = match existing {
            Some(queue) => queue,
            None => Arc::new(super::queue::create(session, Kind::PinnedQueue, false)?),
        };
        *shared.lock() = Arc::downgrade(&queue);

        let buffer = Object::new(session, Kind::PinnedMemory, "clCreateBuffer", |api, context| {
            let flags = CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR;
            created(|code| api.clCreateBuffer(context, flags, bytes, null_mut(), code))
        })?;
        let pointer = buffer.driver.call("clEnqueueMapBuffer", |api| {
            let (queue, buffer, flags) = (queue.raw(), buffer.raw(), CL_MAP_READ | CL_MAP_WRITE);
            created(|code| {
                api.clEnqueueMapBuffer(queue, buffer, CL_TRUE, flags, 0, bytes, 0, null(), null_mut(), code)
            })
        })?;
        // SAFETY: the mapping has this many bytes, and nothing else knows of it.
        unsafe { pointer.cast::<u8>().write_bytes(0, bytes) };
        Ok(Pinned(Arc::new(Mapping { pointer: Raw(pointer), size: bytes, buffer, queue })))
    }
}

impl Pinned {
    /// The first byte. It is aligned for every element type.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.pointer.0.cast()
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // This bypasses the gate: a release of the context leaves both objects alone.
        let (queue, buffer) = (self.queue.raw(), self.buffer.raw());
        let entry = self.buffer.driver.entry;
        entry.manage(|api| {
            api.clEnqueueUnmapMemObject(queue, buffer, self.pointer.0, 0, null(), null_mut());
            _ = entry.finish(queue);
        });
    }
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pinned({} bytes for device {})", self.size(), self.0.buffer.session.index)
    }
}
