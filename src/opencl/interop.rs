//! Passes objects to and from code that uses opencl3.
//!
//! Invariant: each side holds a reference of its own, so either may drop its handle first.

use opencl3::command_queue::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
use opencl3::memory::ClMem;

use super::error::ensure;
use super::object::Object;
use super::registry::Kind;
use super::{Buffer, Context, Device, Event, Memory, Queue, Result, cl};
use crate::types::Element;

impl Device {
    /// The same device as opencl3's.
    pub fn to_opencl3(&self) -> cl::Device {
        cl::Device::new(self.raw())
    }
}

impl Context {
    /// A context over opencl3's, with all of its devices.
    pub fn from_opencl3(context: &cl::Context) -> Result<Self> {
        // SAFETY: opencl3's context owns a reference for as long as it is borrowed.
        unsafe { Self::from_raw(context.get()) }
    }

    /// The `cl_context` of one device as opencl3's. Its default device is that one.
    pub fn to_opencl3(&self, device: usize) -> Result<cl::Context> {
        let session = self.session(device)?;
        session.context.share(|raw| cl::Context::new(raw, &[session.device.raw()]))
    }
}

impl Queue {
    /// Wraps opencl3's queue, which must be in order and on `device`.
    pub fn from_opencl3(context: &Context, device: usize, queue: &cl::CommandQueue) -> Result<Self> {
        const INFO: &str = "clGetCommandQueueInfo";
        let session = context.session(device)?;
        let driver = session.driver();
        session.check_adoptable(driver.call(INFO, || queue.context())?, "queue")?;
        let its_device = driver.call(INFO, || queue.device())?;
        ensure!(its_device == session.device.raw(), "the queue is not on device {device}");
        let properties = driver.call(INFO, || queue.properties())?;
        ensure!(
            properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0,
            "the queue is out of order; make one that is in order, and join the two with events"
        );
        let wrap = |raw| cl::CommandQueue::new(raw, queue.max_work_item_dimensions());
        Object::adopt(session, Kind::Queue, queue.get(), wrap).map(Self::new)
    }

    /// The same queue as opencl3's.
    pub fn to_opencl3(&self) -> Result<cl::CommandQueue> {
        let dimensions = self.object().native().max_work_item_dimensions();
        self.object().share(|raw| cl::CommandQueue::new(raw, dimensions))
    }
}

impl Memory {
    /// The same buffer as opencl3's, with elements of `T`.
    pub fn to_opencl3<T: Element>(&self) -> Result<opencl3::memory::Buffer<T>> {
        self.check_array_of::<T>()?;
        self.object().share(opencl3::memory::Buffer::new)
    }
}

impl<T: Element> Buffer<T> {
    /// Wraps opencl3's buffer, for use on `device`. Nothing is copied.
    pub fn from_opencl3(
        context: &Context,
        device: usize,
        buffer: &opencl3::memory::Buffer<T>,
    ) -> Result<Self> {
        // SAFETY: opencl3's buffer owns a reference for as long as it is borrowed.
        let memory = unsafe { context.adopt_memory(device, buffer.get()) }?;
        Self::from_memory(context, memory)
    }

    /// The same buffer as opencl3's.
    pub fn to_opencl3(&self) -> Result<opencl3::memory::Buffer<T>> {
        self.memory().to_opencl3()
    }
}

impl Event {
    /// Wraps opencl3's event, and flushes its queue so that others may wait for it.
    pub fn from_opencl3(context: &Context, device: usize, event: &cl::Event) -> Result<Self> {
        // SAFETY: opencl3's event owns a reference for as long as it is borrowed.
        unsafe { context.adopt_event(device, event.get()) }
    }
}
