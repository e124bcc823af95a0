//! Typed buffers with safe, blocking transfers.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ptr::null_mut;

use opencl3::memory::{CL_MEM_ALLOC_HOST_PTR, CL_MEM_COPY_HOST_PTR, CL_MEM_USE_HOST_PTR};

use super::{Context, Error, KernelAccess, Memory, Queue, Result};
use crate::types::{ElementType, Storable};

/// An array of at least one `T` on one device.
///
/// Its transfers block, and run on the device's [default queue](Context::default_queue). Work on any
/// other queue must be waited for first.
#[derive(Clone, Debug)]
pub struct Buffer<T> {
    memory: Memory,
    queue: Queue,
    element: PhantomData<T>,
}

impl Context {
    /// Makes a buffer of `len` zeros.
    pub fn buffer<T: Storable>(&self, device: usize, access: KernelAccess, len: usize) -> Result<Buffer<T>> {
        // SAFETY: there is no host pointer.
        let buffer = unsafe { self.typed(device, access, 0, len, null_mut()) }?;
        buffer.fill(T::zeroed()).map(|()| buffer)
    }

    /// Makes a buffer that holds a copy of `data`.
    pub fn buffer_from_slice<T: Storable>(
        &self,
        device: usize,
        access: KernelAccess,
        data: &[T],
    ) -> Result<Buffer<T>> {
        // SAFETY: the driver only reads `data`, and only during the call.
        unsafe { self.typed(device, access, CL_MEM_COPY_HOST_PTR, data.len(), data.as_ptr().cast_mut()) }
    }

    /// Makes a buffer that holds a copy of `data` in host memory, which the driver allocates.
    pub fn host_buffer<T: Storable>(
        &self,
        device: usize,
        access: KernelAccess,
        data: &[T],
    ) -> Result<Buffer<T>> {
        let flags = CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;
        // SAFETY: the driver only reads `data`, and only during the call.
        unsafe { self.typed(device, access, flags, data.len(), data.as_ptr().cast_mut()) }
    }

    /// Makes a buffer whose storage is the application's own `len` elements at `data`. A driver may
    /// work on a copy, so read results with [`Buffer::read`].
    ///
    /// # Safety
    /// The elements must be aligned for the types that kernels read them as. They must stay valid, and
    /// otherwise unused, until every handle to the buffer is dropped and every command on it is over.
    pub unsafe fn buffer_over<T: Storable>(
        &self,
        device: usize,
        access: KernelAccess,
        data: *mut T,
        len: usize,
    ) -> Result<Buffer<T>> {
        // SAFETY: the caller keeps the elements alive for as long as the driver uses them.
        unsafe { self.typed(device, access, CL_MEM_USE_HOST_PTR, len, data) }
    }

    /// # Safety
    /// As for [`Memory::buffer`].
    unsafe fn typed<T: Storable>(
        &self,
        device: usize,
        access: KernelAccess,
        flags: u64,
        len: usize,
        host: *mut T,
    ) -> Result<Buffer<T>> {
        // SAFETY: passed on to the caller.
        let memory =
            unsafe { Memory::buffer(self.session(device)?, access, flags, bytes::<T>(len)?, host.cast()) }?;
        Buffer::from_memory(self, memory)
    }
}

fn bytes<T: Storable>(elements: usize) -> Result<usize> {
    let overflow = || {
        Error::Invalid(format!(
            "{elements} elements of `{}` are more than any memory holds",
            ElementType::of::<T>()
        ))
    };
    elements.checked_mul(size_of::<T>()).ok_or_else(overflow)
}

impl<T: Storable> Buffer<T> {
    /// Views an untyped buffer of `context` as elements of `T`.
    pub fn from_memory(context: &Context, memory: Memory) -> Result<Self> {
        let queue = context.default_queue(memory.device())?;
        queue.object().session.check_shares(&memory.object().session, "memory object")?;
        memory.check_array_of::<T>()?;
        Ok(Self { memory, queue, element: PhantomData })
    }

    /// The untyped buffer, for kernels and queues.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// How many elements it has.
    #[expect(clippy::len_without_is_empty, reason = "OpenCL has no empty buffers")]
    pub fn len(&self) -> usize {
        self.memory.size() / size_of::<T>()
    }

    /// Copies `data` to the elements from `start` on.
    pub fn write(&self, start: usize, data: &[T]) -> Result<()> {
        self.queue.write_blocking(&self.memory, bytes::<T>(start)?, bytemuck::cast_slice(data))
    }

    /// Fills `data` with the elements from `start` on.
    pub fn read(&self, start: usize, data: &mut [T]) -> Result<()> {
        self.queue.read_blocking(&self.memory, bytes::<T>(start)?, bytemuck::cast_slice_mut(data))
    }

    /// Reads every element.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut data = bytemuck::zeroed_vec(self.len());
        self.read(0, &mut data).map(|()| data)
    }

    /// Sets every element to `value`.
    pub fn fill(&self, value: T) -> Result<()> {
        Queue::complete(self.queue.fill(
            &self.memory,
            bytemuck::bytes_of(&value),
            0,
            self.memory.size(),
            &[],
            true,
        ))
    }
}

impl<T> PartialEq for Buffer<T> {
    fn eq(&self, other: &Self) -> bool {
        self.memory == other.memory
    }
}

impl<T> Eq for Buffer<T> {}

impl<T> Hash for Buffer<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.memory.hash(state);
    }
}

impl<T: Storable> fmt::Display for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "buffer of {} {} on device {}", self.len(), ElementType::of::<T>(), self.memory.device())
    }
}
