//! Reads and writes a stream's buffers on the caller's thread.

use super::{Result, Stream};
use crate::graph::{Access, Buffer, BufferUse, Mistake, Mode, Read, Subject, Write};
use crate::types::{Site, Storable};

impl Stream {
    /// The contents of a buffer or image. It waits for the last write to it, and for nothing else.
    pub fn get<T: Storable>(&mut self, buffer: Buffer<T>) -> Result<&[T]> {
        self.get_range(buffer.read())
    }

    /// As [`get`](Self::get), for the elements that `access` covers.
    pub fn get_range<T: Storable>(&mut self, access: Read<T>) -> Result<&[T]> {
        self.get_bytes(access.untyped()).map(bytemuck::cast_slice)
    }

    /// As [`get_range`](Self::get_range), as native bytes.
    pub fn get_bytes(&mut self, access: BufferUse) -> Result<&[u8]> {
        let elements = self.borrow("get", access.with_mode(Mode::Read), |_| Ok(()))?;
        // SAFETY: they have no writer, and none can be enqueued while `self` is borrowed.
        Ok(unsafe { &*elements })
    }

    /// Replaces the contents of a buffer or image. Operations enqueued before still see the old ones,
    /// so it waits for those that use them on the host or have yet to fetch them from there.
    pub fn set<T: Storable>(&mut self, buffer: Buffer<T>, data: &[T]) -> Result<()> {
        self.set_range(buffer.overwrite(), data)
    }

    /// As [`set`](Self::set), for the elements that `target` covers.
    pub fn set_range<T: Storable>(&mut self, target: Write<T>, data: &[T]) -> Result<()> {
        self.set_bytes(target.untyped(), bytemuck::cast_slice(data))
    }

    /// As [`set_range`](Self::set_range), from native bytes.
    pub fn set_bytes(&mut self, target: BufferUse, bytes: &[u8]) -> Result<()> {
        let id = self.resolve(target.buffer())?;
        let name = self.slots[id.index()].name.clone();
        let size = self.graph.declared().buffer(id).ty.size();
        let runtime = self.runtime.clone();
        let elements = self.borrow_mut(target.with_mode(Mode::Overwrite), |len| {
            if bytes.len() == len * size {
                return Ok(());
            }
            Err(Mistake::WrongLength { buffer: name.to_string(), len, given: bytes.len().div_ceil(size) })
        })?;
        runtime.copy_input(bytes, elements);
        Ok(())
    }

    /// Lends the elements that `access` covers, to change in the memory that they are uploaded from. It
    /// waits as [`set`](Self::set) does. With `overwrite`, what they hold at first is unspecified.
    pub fn get_mut<T: Storable>(&mut self, access: Write<T>) -> Result<&mut [T]> {
        self.get_bytes_mut(access.untyped()).map(bytemuck::cast_slice_mut)
    }

    /// As [`get_mut`](Self::get_mut), as native bytes. An access that only reads counts as `read_write`.
    pub fn get_bytes_mut(&mut self, access: BufferUse) -> Result<&mut [u8]> {
        let mode = if access.mode().writes() { access.mode() } else { Mode::ReadWrite };
        self.borrow_mut(access.with_mode(mode), |_| Ok(()))
    }

    fn borrow_mut(
        &mut self,
        access: BufferUse,
        check: impl FnOnce(usize) -> Result<(), Mistake>,
    ) -> Result<&mut [u8]> {
        let elements = self.borrow("set", access, check)?;
        // SAFETY: they have no other user, and none can be enqueued while `self` is borrowed.
        Ok(unsafe { &mut *elements })
    }

    /// The host's copy of what one access covers, with no conflicting task left. If the access writes,
    /// the write is taken as done. `check` can refuse its length.
    fn borrow(
        &mut self,
        name: &str,
        access: BufferUse,
        check: impl FnOnce(usize) -> Result<(), Mistake>,
    ) -> Result<*mut [u8]> {
        let access: Access = self.describe(name, &[access][..])?[0];
        check(access.range().len()).map_err(|mistake| self.refuse(Subject::Graph, mistake))?;
        self.check_may_wait()?;
        self.prepare(&[access], Site::HOST)?;
        let needs = self.conflicts_at(&[access], [Site::HOST].into_iter());
        let mut scheduler = self.shared.lock();
        let touch = self.touch(&access, Site::HOST);
        self.shared.wait_only_for(&mut scheduler, &needs);
        self.damaged = !scheduler.damage.is_empty();
        if touch.needs {
            scheduler.check(touch.what.key, &touch.what.range)?;
        }
        scheduler.damage.conclude(0, &[touch], Ok(()));
        drop(scheduler);
        // A listener that panics leaves the buffer as it was.
        self.notify(name, &access, Site::HOST);
        if access.mode.writes() {
            self.note_write(&access, Site::HOST);
        }
        let size = self.graph.declared().buffer(access.buffer).ty.size();
        let start = self.on_host(access.buffer).0.wrapping_add(access.start * size);
        Ok(std::ptr::slice_from_raw_parts_mut(start, access.range().len() * size))
    }
}
