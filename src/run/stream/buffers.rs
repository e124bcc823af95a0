//! Makes, adopts and frees a stream's buffers, and allocates their copies when first needed.

use std::sync::Arc;

use super::buffer_record::{BufferCopy, BufferRecord, CopyMemory};
use super::store::Facts;
use super::task::{StreamTask, Work, on_device};
use super::{Result, Stream};
use crate::graph::{
    Access, Buffer, BufferId, BufferIndex, Graph, HostMemory, Mistake, Mode, Subject, new_identity,
};
use crate::opencl::{self, Memory, RawHandle};
use crate::run::host_memory::NOWHERE;
use crate::types::{ElementType, ImageFormat, ImageSize, Site, Storable};

/// Making buffers. A shape is row-major, and a buffer starts as zeros. It takes memory only where it is
/// used, until it is freed or the stream is dropped.
impl Stream {
    /// Makes a buffer.
    pub fn buffer<T: Storable>(&mut self, name: &str, shape: impl AsRef<[usize]>) -> Result<Buffer<T>> {
        self.buffer_any(name, ElementType::of::<T>(), shape.as_ref()).map(Buffer::from_id)
    }

    /// As [`buffer`](Self::buffer), for a type that is known only at run time.
    pub fn buffer_any(&mut self, name: &str, ty: ElementType, shape: &[usize]) -> Result<BufferId> {
        self.declare(|graph| graph.builder().buffer(name, ty, shape))
    }

    /// Makes a buffer that starts as `data`.
    pub fn data<T: Storable>(
        &mut self,
        name: &str,
        shape: impl AsRef<[usize]>,
        data: &[T],
    ) -> Result<Buffer<T>> {
        let buffer = self.buffer(name, shape)?;
        self.set(buffer, data).inspect_err(|_| _ = self.free(buffer))?;
        Ok(buffer)
    }

    /// Makes a 2-D or 3-D image, as [`Graph::image`] does.
    pub fn image<T: Storable>(
        &mut self,
        name: &str,
        format: ImageFormat,
        size: impl Into<ImageSize>,
    ) -> Result<Buffer<T>> {
        self.declare(|graph| graph.image::<T>(name, format, size).id()).map(Buffer::from_id)
    }

    /// As [`image`](Self::image), for a format that is known only at run time.
    pub fn image_any(&mut self, name: &str, format: ImageFormat, size: ImageSize) -> Result<BufferId> {
        self.declare(|graph| graph.builder().image(name, format, size))
    }

    /// Uses an existing buffer or image of the stream's [context](Self::context), with no copy. No other
    /// work on it may be under way.
    ///
    /// The stream may keep newer contents elsewhere. After [`wait`](Self::wait) for a write to it, or
    /// [`finish`](Self::finish), they are in `memory`, and its owner may use or change them there until
    /// the stream next does. Freeing it or dropping the stream also puts them there.
    pub fn adopt<T: Storable>(&mut self, name: &str, memory: &Memory) -> Result<Buffer<T>> {
        self.check_adoptable(name, memory)?;
        let buffer = match memory.image() {
            Some((format, size)) => self.image(name, format, size)?,
            None => {
                self.buffer(name, [opencl::Buffer::<T>::from_memory(&self.context, memory.clone())?.len()])?
            }
        };
        self.take_over(buffer.id, memory);
        Ok(buffer)
    }

    /// As [`adopt`](Self::adopt), for a type that is known only at run time. An image has its own.
    pub fn adopt_any(&mut self, name: &str, ty: ElementType, memory: &Memory) -> Result<BufferId> {
        self.check_adoptable(name, memory)?;
        let buffer = match memory.image() {
            Some((format, size)) => self.image_any(name, format, size)?,
            None if memory.size().is_multiple_of(ty.size()) => {
                self.buffer_any(name, ty, &[memory.size() / ty.size()])?
            }
            None => return Err(self.invalid(format!("the {memory} is not a whole number of {ty}"))),
        };
        self.take_over(buffer.id, memory);
        Ok(buffer)
    }

    fn check_adoptable(&self, name: &str, memory: &Memory) -> Result<()> {
        if !self.context.owns(memory) {
            return Err(
                self.invalid(format!("`{name}` cannot adopt the {memory}, which is of another context"))
            );
        }
        if self.has_any_of(memory) {
            return Err(self.invalid(format!(
                "`{name}` cannot adopt the {memory}, which this stream has already, in whole or in part"
            )));
        }
        Ok(())
    }

    fn take_over(&mut self, id: BufferIndex, memory: &Memory) {
        let site = on_device(memory.device());
        self.install(self.keys.of(id, site), memory.clone());
        self.slots[id.index()].home = Some(site);
        self.adopted.insert(id);
        self.note_write(&self.whole(id, Mode::Overwrite), site);
    }

    fn has_any_of(&self, memory: &Memory) -> bool {
        let extent = memory.extent();
        let before = self.extents.range(..extent).next_back();
        let after = self.extents.range(extent..).next();
        before.into_iter().chain(after).any(|neighbour| neighbour.overlaps(&extent))
    }

    /// As [`adopt`](Self::adopt), for a `cl_mem` of a device's `cl_context`. The stream takes a
    /// reference of its own.
    ///
    /// # Safety
    ///
    /// `raw` must be a valid `cl_mem`, and must not overlap another buffer of the stream.
    pub unsafe fn adopt_raw<T: Storable>(
        &mut self,
        name: &str,
        device: usize,
        raw: RawHandle,
    ) -> Result<Buffer<T>> {
        // SAFETY: the caller vouches for it.
        self.adopt(name, &unsafe { self.context.adopt_memory(device, raw) }?)
    }

    /// Frees a buffer once the operations that use it are over. Its handle is refused from now on.
    ///
    /// It does not wait for them, unless the buffers that are on their way out hold much memory.
    pub fn free(&mut self, buffer: impl Into<BufferId>) -> Result<()> {
        let id = self.resolve(buffer)?;
        self.send_home([id])?;
        let needs = self.conflicts_everywhere(&[self.whole(id, Mode::Write)]);
        for key in self.keys.sites().map(|site| self.keys.of(id, site)) {
            self.tracker.prune(key, &|_| false);
            if let Some(CopyMemory::Device(memory)) = std::mem::take(&mut self.copies[key]).memory {
                self.extents.remove(&memory.extent());
            }
        }
        self.slots[id.index()] = BufferRecord::default();
        self.adopted.remove(&id);
        let data = self.reset();
        data.buffer_mut(id).stamp = data.identity ^ new_identity();
        self.dead_names += std::mem::take(&mut data.buffer_mut(id).name).range().len();
        let mut scheduler = self.shared.lock();
        let bytes = scheduler.store.bytes_of(self.keys, id);
        scheduler.throttle.begin_free(bytes);
        scheduler.submit(StreamTask::internal(Work::Free(id)), &needs);
        self.shared.dispatch(&mut scheduler);
        self.shared.limit_tasks(&mut scheduler);
        self.shared.limit_freed_memory(&mut scheduler);
        Ok(())
    }

    pub(super) fn resolve(&self, buffer: impl Into<BufferId>) -> Result<BufferIndex> {
        let buffer = buffer.into();
        let found = self.graph.declared().resolve_any(buffer);
        found.map(|_| buffer.id).map_err(|mistake| self.refuse(Subject::Graph, mistake))
    }

    pub(super) fn whole(&self, id: BufferIndex, mode: Mode) -> Access {
        Access::new(id, mode, 0..self.graph.declared().buffer(id).len)
    }

    /// Adds a buffer to the graph, and moves it to an id that is vacant if there is one.
    fn declare(&mut self, add: impl FnOnce(&mut Graph) -> BufferId) -> Result<BufferId> {
        self.reset();
        self.compact_names();
        let new = add(&mut self.graph).id;
        if let Some((subject, mistake)) = self.graph.edit().mistake.take() {
            let error = self.refuse(subject, mistake);
            self.graph.edit().buffers.pop();
            return Err(error);
        }
        let data = self.graph.edit();
        let mut scheduler = self.shared.lock();
        let id = scheduler.store.vacant.pop().unwrap_or(new);
        if id != new {
            data.buffers[new.index()].stamp = data.buffer(id).stamp;
            data.buffers.swap_remove(id.index());
        }
        self.names = data.names.len();
        let name = Arc::<str>::from(data.buffer_name(id));
        let declared = data.buffer(id);
        let facts = Facts { name: name.clone(), len: declared.len, element_size: declared.ty.size() };
        if id == new {
            self.slots.push(BufferRecord::default());
            self.copies.extend(self.keys.sites().map(|_| BufferCopy::default()));
            scheduler.store.memories.resize(self.copies.len(), None);
            scheduler.store.blocks.push(None);
            scheduler.store.facts.push(facts);
        } else {
            scheduler.store.facts[id.index()] = facts;
        }
        self.slots[id.index()].name = name;
        Ok(data.handle(id))
    }

    fn compact_names(&mut self) {
        if self.dead_names > self.names / 2 + self.slots.len() {
            let data = self.graph.edit();
            let old = std::mem::take(&mut data.names);
            for id in data.buffer_ids() {
                let name = &old[data.buffer(id).name.range()];
                data.buffer_mut(id).name = data.intern(name);
            }
            self.names = data.names.len();
            self.dead_names = 0;
        }
    }

    /// Makes sure that a buffer has a copy at a site, unless it is empty.
    #[inline]
    pub(super) fn allocate(&mut self, id: BufferIndex, site: Site) -> Result<()> {
        let key = self.keys.of(id, site);
        if self.copies[key].memory.is_some() { Ok(()) } else { self.allocate_new(id, site, key) }
    }

    fn allocate_new(&mut self, id: BufferIndex, site: Site, key: usize) -> Result<()> {
        let declared = self.graph.declared().buffer(id);
        let failed = |cause| {
            crate::run::Error::failed(
                format!("allocating `{}` on {site}", self.slots[id.index()].name),
                cause,
            )
        };
        match (site.device(), declared.image()) {
            _ if declared.len == 0 => {}
            (Some(device), image) => {
                let memory = match image {
                    Some((format, size)) => self.context.allocate_undefined_image(device, format, size),
                    None => self.context.allocate_undefined(device, declared.bytes()),
                };
                self.install(key, memory.map_err(failed)?);
            }
            (None, _) => {
                let block = self.host_pool.zeroed(declared.bytes())?;
                self.copies[key].memory = Some(CopyMemory::Host(block.start));
                self.shared.lock().store.blocks[id.index()] = Some(block);
            }
        }
        Ok(())
    }

    fn install(&mut self, key: usize, memory: Memory) {
        self.extents.insert(memory.extent());
        self.shared.lock().store.insert(key, memory.clone());
        self.copies[key].memory = Some(CopyMemory::Device(memory));
    }

    /// A copy that has been allocated. That of an empty buffer is nowhere on the host.
    pub(super) fn copy_at(&self, id: BufferIndex, site: Site) -> CopyMemory {
        self.copies[self.keys.of(id, site)].memory.clone().unwrap_or(CopyMemory::Host(NOWHERE))
    }

    pub(super) fn on_host(&self, id: BufferIndex) -> HostMemory {
        if let CopyMemory::Host(start) = self.copy_at(id, Site::HOST) { start } else { NOWHERE }
    }

    /// Refuses to let a kernel use adopted memory in a way that its flags forbid.
    pub(super) fn check_flags(&self, access: &Access, site: Site) -> Result<(), Mistake> {
        let CopyMemory::Device(memory) = self.copy_at(access.buffer, site) else { return Ok(()) };
        let only = match (memory.access(), access.mode) {
            (opencl::KernelAccess::ReadOnly, mode) if mode.writes() => "read",
            (opencl::KernelAccess::WriteOnly, Mode::Read | Mode::ReadWrite | Mode::Reduce(_)) => "write",
            _ => return Ok(()),
        };
        let name = &self.slots[access.buffer.index()].name;
        Err(Mistake::Invalid(format!("`{name}` was adopted from memory that kernels may only {only}")))
    }
}
