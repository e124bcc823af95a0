//! Untyped buffers and images in one device's memory.

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use opencl3::memory::{
    CL_MEM_HOST_NO_ACCESS, CL_MEM_HOST_READ_ONLY, CL_MEM_HOST_WRITE_ONLY, CL_MEM_OBJECT_BUFFER,
    CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, CL_MEM_WRITE_ONLY,
};

use super::cl::{self, ClMem, RawHandle};
use super::error::ensure;
use super::object::{Object, Session, object_handle};
use super::registry::Kind;
use super::{Context, Error, Queue, Result};
use crate::types::{ElementType, ImageFormat, ImageSize, Storable};

/// What kernels may do with a memory object. The host can always read and write it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum KernelAccess {
    /// Read and write it.
    #[default]
    ReadWrite,
    /// Only read it.
    ReadOnly,
    /// Only write it.
    WriteOnly,
}

impl KernelAccess {
    pub(super) fn flags(self) -> u64 {
        match self {
            Self::ReadWrite => CL_MEM_READ_WRITE,
            Self::ReadOnly => CL_MEM_READ_ONLY,
            Self::WriteOnly => CL_MEM_WRITE_ONLY,
        }
    }

    fn from_flags(flags: u64) -> Self {
        [Self::ReadOnly, Self::WriteOnly]
            .into_iter()
            .find(|access| flags & access.flags() != 0)
            .unwrap_or_default()
    }
}

/// An untyped buffer or image on one device. [`Buffer`](super::Buffer) and [`Image`](super::Image)
/// add a type and safe transfers.
#[derive(Clone)]
pub struct Memory(Arc<Allocation>);

struct Allocation {
    object: Object<cl::Memory>,
    size: usize,
    access: KernelAccess,
    layout: Layout,
}

pub(super) enum Layout {
    Buffer,
    SubBuffer { parent: Memory, start: usize },
    Image(ImageFormat, ImageSize),
}

/// Some bytes of one of the driver's memory objects. They sort by the object, and then by position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Extent {
    object: usize,
    start: usize,
    end: usize,
}

impl Extent {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.object == other.object && self.start < other.end && other.start < self.end
    }
}

object_handle!(Memory, "cl_mem");

impl Context {
    /// Allocates a buffer of `bytes` zeros, at least one.
    pub fn allocate(&self, device: usize, bytes: usize) -> Result<Memory> {
        self.zeroed(self.allocate_undefined(device, bytes)?)
    }

    /// Clears new memory, which may hold anything that the process or the device has freed.
    pub(super) fn zeroed(&self, memory: Memory) -> Result<Memory> {
        let queue = self.default_queue(memory.device())?;
        Queue::complete(queue.fill(&memory, &[0], 0, memory.size(), &[], true))?;
        Ok(memory)
    }

    /// As [`allocate`](Self::allocate), for a caller that writes each byte before anything reads it.
    pub(crate) fn allocate_undefined(&self, device: usize, bytes: usize) -> Result<Memory> {
        // SAFETY: there is no host pointer.
        unsafe { Memory::buffer(self.session(device)?, KernelAccess::ReadWrite, 0, bytes, null_mut()) }
    }

    /// Wraps a buffer that the application made. It takes a reference of its own.
    ///
    /// # Safety
    /// `raw` must be a valid `cl_mem`.
    pub unsafe fn adopt_memory(&self, device: usize, raw: RawHandle) -> Result<Memory> {
        const INFO: &str = "clGetMemObjectInfo";
        ensure!(!raw.is_null(), "the cl_mem is null");
        let session = self.session(device)?;
        let driver = session.driver();
        let theirs = ManuallyDrop::new(cl::Memory::new(raw));
        session.check_adoptable(driver.call(INFO, || theirs.context())?, "cl_mem")?;
        ensure!(
            driver.call(INFO, || theirs.mem_type())? == CL_MEM_OBJECT_BUFFER,
            "the cl_mem is not a buffer"
        );
        let size = driver.call(INFO, || theirs.size())?;
        let access = KernelAccess::from_flags(driver.call(INFO, || theirs.flags())?);
        let parent = driver.call(INFO, || theirs.associated_memobject())?;
        let layout = if parent.is_null() {
            Layout::Buffer
        } else {
            // SAFETY: a sub-buffer keeps its parent alive.
            let parent = unsafe { self.adopt_memory(device, parent) }?;
            parent.hide();
            Layout::SubBuffer { parent, start: driver.call(INFO, || theirs.offset())? }
        };
        let object = Object::adopt(session, Kind::Memory, raw, cl::Memory::new)?;
        Ok(Memory::new(object, size, access, layout))
    }

    /// Whether `memory` was made or adopted by this context.
    pub(crate) fn owns(&self, memory: &Memory) -> bool {
        std::ptr::eq(self.gate(), &*memory.object().driver.gate)
    }

    /// The live buffers, sub-buffers and images, oldest first.
    pub fn memory_objects(&self) -> Vec<Memory> {
        self.gate().objects.owners().map(Memory).collect()
    }
}

/// Refuses a size that the device cannot allocate at once.
pub(super) fn check_allocation(session: &Session, bytes: usize) -> Result<()> {
    let limit = session.device.capabilities().max_allocation;
    ensure!(bytes > 0, "OpenCL cannot allocate 0 bytes");
    if bytes as u64 > limit {
        return Err(Error::TooLarge { device: session.device.name().to_owned(), bytes, limit });
    }
    Ok(())
}

impl Memory {
    pub(super) fn new(object: Object<cl::Memory>, size: usize, access: KernelAccess, layout: Layout) -> Self {
        let allocation = Arc::new(Allocation { object, size, access, layout });
        allocation.object.list(&allocation);
        Self(allocation)
    }

    /// # Safety
    /// `host` must be what `flags` promise the driver: null, or `bytes` that live long enough.
    pub(super) unsafe fn buffer(
        session: &Arc<Session>,
        access: KernelAccess,
        flags: u64,
        bytes: usize,
        host: *mut c_void,
    ) -> Result<Self> {
        check_allocation(session, bytes)?;
        let object = Object::new(session, Kind::Memory, "clCreateBuffer", |context| {
            // SAFETY: the caller vouches for `host`.
            unsafe { cl::Memory::create(context, access.flags() | flags, bytes, host) }
        })?;
        Ok(Self::new(object, bytes, access, Layout::Buffer))
    }

    #[inline]
    pub(super) fn object(&self) -> &Object<cl::Memory> {
        &self.0.object
    }

    /// Its size in bytes; for an image, that of its pixels densely packed.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Keeps it out of [`Context::memory_objects`], through which safe code could change it.
    pub(crate) fn hide(&self) {
        self.object().unlist();
    }

    /// If its maker has limited what the host may do with it, a new buffer of `bytes` for the host to use.
    pub(super) fn staging(&self, bytes: usize) -> Result<Option<Self>> {
        const LIMITS: u64 = CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY;
        if bytes == 0 || self.object().call("clGetMemObjectInfo", cl::Memory::flags)? & LIMITS == 0 {
            return Ok(None);
        }
        // SAFETY: there is no host pointer.
        unsafe { Self::buffer(&self.object().session, KernelAccess::ReadWrite, 0, bytes, null_mut()) }
            .map(Some)
    }

    /// What kernels may do with it.
    pub fn access(&self) -> KernelAccess {
        self.0.access
    }

    /// The format and size, if it is an image.
    #[inline]
    pub fn image(&self) -> Option<(ImageFormat, ImageSize)> {
        match self.0.layout {
            Layout::Image(format, size) => Some((format, size)),
            _ => None,
        }
    }

    pub(super) fn is_sub_buffer(&self) -> bool {
        matches!(self.0.layout, Layout::SubBuffer { .. })
    }

    /// Where its bytes are, as far as its handle and its parent's tell.
    pub(crate) fn extent(&self) -> Extent {
        let (whole, start) = match &self.0.layout {
            Layout::SubBuffer { parent, start } => (parent, *start),
            _ => (self, 0),
        };
        Extent { object: whole.object().raw().addr(), start, end: start + self.size() }
    }

    /// A buffer that is a view of some of these bytes. The range must not be empty, and must start at a
    /// multiple of the device's [`sub_buffer_alignment`](crate::Capabilities::sub_buffer_alignment).
    pub fn sub_buffer(&self, bytes: Range<usize>) -> Result<Self> {
        ensure!(self.image().is_none(), "an image has no sub-buffers");
        ensure!(!bytes.is_empty(), "a sub-buffer cannot be empty, as bytes {bytes:?} are");
        self.check_range(bytes.start, bytes.len())?;
        // OpenCL has no sub-buffers of sub-buffers.
        let (parent, start) = match &self.0.layout {
            Layout::SubBuffer { parent, start } => (parent, start + bytes.start),
            _ => (self, bytes.start),
        };
        let session = &self.object().session;
        let alignment = session.device.capabilities().sub_buffer_alignment;
        ensure!(
            start % alignment == 0,
            "a sub-buffer on {} must start at a multiple of {alignment} bytes, not at {start}",
            session.device.name()
        );
        let object = Object::new(session, Kind::Memory, "clCreateSubBuffer", |_| {
            // SAFETY: the range is aligned, and inside the parent.
            unsafe { parent.object().native().create_sub_buffer(0, start, bytes.len()) }
        })?;
        Ok(Self::new(object, bytes.len(), self.access(), Layout::SubBuffer { parent: parent.clone(), start }))
    }

    /// Refuses an image, and a size that is no whole number of `T`s.
    pub(super) fn check_array_of<T: Storable>(&self) -> Result<()> {
        let is_array = self.image().is_none() && self.size().is_multiple_of(size_of::<T>());
        ensure!(is_array, "the {self} is not an array of `{}`", ElementType::of::<T>());
        Ok(())
    }

    /// Refuses bytes past the end, and anything but the whole of an image.
    #[inline]
    pub(super) fn check_range(&self, offset: usize, len: usize) -> Result<()> {
        ensure!(
            offset.checked_add(len).is_some_and(|end| end <= self.size()),
            "{len} bytes at offset {offset} reach past the end of the {self}"
        );
        ensure!(
            self.image().is_none() || len == self.size(),
            "the {self} is moved whole, which takes {} bytes and not {len}",
            self.size()
        );
        Ok(())
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.image() {
            None => write!(f, "buffer of {} bytes", self.size())?,
            Some((format, ImageSize { width, height, depth })) => {
                let depth = depth.map_or_else(String::new, |depth| format!("x{depth}"));
                write!(f, "{width}x{height}{depth} {format} image")?;
            }
        }
        write!(f, " on device {}", self.device())
    }
}
