//! Moves contents between the caller and a pipeline's host memory.

use std::borrow::Cow;

use super::Engine;
use super::failures::Failures;
use super::host::{constant, copy_box, fill};
use super::idle_memory::Section;
use super::ledger::parts;
use super::prepared::Job;
use super::resources::pinning_device;
use crate::graph::{BufferIndex, Contents, Mistake};
use crate::plan::Traffic;
use crate::plan::ir::Piece;
use crate::run::alert::Alert;
use crate::run::{Error, Result};
use crate::types::HOST_ALIGNMENT;

impl Engine {
    /// Gives the `chosen` buffers the contents that the graph declares.
    pub(super) fn load_contents(&mut self, chosen: impl Fn(BufferIndex) -> bool) -> Result<()> {
        if self.follows() {
            return Ok(());
        }
        let plan = self.plan.clone();
        let declared = plan.graph.declared();
        let data = &plan.work;
        for (id, buffer) in data.buffer_ids().zip(&data.buffers).filter(|(id, _)| chosen(*id)) {
            match buffer.contents() {
                Contents::Zeros if buffer.role.input && id.index() < declared.buffers.len() => {
                    self.ledger.unset.extend(parts(data, id));
                }
                Contents::Zeros => {}
                Contents::Unread => self.ledger.unset.extend(parts(data, id)),
                Contents::Data(contents) => match contents.bytes() {
                    Ok(Cow::Owned(bytes)) if self.can_keep(id, &bytes) => {
                        self.resources.keep_on_host(id, bytes);
                        self.note_written(id);
                    }
                    Ok(bytes) => self.write(id, &bytes)?,
                    Err(why) => {
                        return Err(plan.graph.error(declared.subject(id), Mistake::Invalid(why)).into());
                    }
                },
                // The planner fills a tracked storage where it is first needed.
                Contents::Fill(_) if plan.layout.is_tracked(id) || buffer.tiling().is_some() => {}
                Contents::Fill(_) => self.edit(id, |bytes| fill(bytes, &constant(buffer)))?,
            }
        }
        Ok(())
    }

    /// Whether `bytes` can become the host's copy of a buffer as they are, before the first run.
    fn can_keep(&self, buffer: BufferIndex, bytes: &[u8]) -> bool {
        // A type's size is a multiple of its alignment.
        let alignment = 1 << self.plan.work.buffer(buffer).ty.size().trailing_zeros();
        self.is_one_storage(buffer)
            && bytes.as_ptr().addr().is_multiple_of(HOST_ALIGNMENT.min(alignment))
            && pinning_device(&self.runtime, &self.plan, buffer).is_none()
    }

    pub fn check_inputs(&self) -> Result<()> {
        let data = self.plan.graph.declared();
        let name = |&id: &BufferIndex| data.buffer_name(data.buffer(id).tile_of().unwrap_or(id)).into();
        self.ledger.unset.first().map_or(Ok(()), |id| Err(Error::InputNotSet(name(id))))
    }

    /// Replaces the contents of one of the user's buffers.
    pub fn write(&mut self, buffer: BufferIndex, bytes: &[u8]) -> Result<()> {
        if self.follows() {
            return Ok(());
        }
        let plan = self.plan.clone();
        let runtime = self.runtime.clone();
        let size = plan.work.buffer(buffer).ty.size();
        let pieces = plan.work.pieces(buffer);
        let mut memory = self.idle_memory()?;
        // All are allocated first, so that a failure changes none.
        for piece in pieces.iter().skip(1) {
            memory.locate(&section(piece))?;
        }
        for piece in &pieces {
            let target = memory.write(&section(piece))?;
            if piece.copies.is_empty() {
                runtime.copy_input(bytes, target);
            }
            scatter(piece, size, bytes, target);
        }
        self.note_written(buffer);
        Ok(())
    }

    /// Lets `change` work on the host's copy of a buffer, whatever that holds.
    pub fn edit(&mut self, buffer: BufferIndex, change: impl FnOnce(&mut [u8])) -> Result<()> {
        if self.follows() {
            return Ok(());
        }
        let whole = self.assemble(buffer)?;
        self.idle_memory()?.locate(&whole)?;
        // If `change` panics, what it has written so far still counts.
        self.note_written(buffer);
        let plan = self.plan.clone();
        let mut memory = self.idle_memory()?;
        change(memory.write(&whole)?);
        let declared = plan.work.buffer(buffer);
        if declared.tiling().is_some() {
            for piece in &plan.work.pieces(buffer) {
                let (whole, tile) = memory.read_and_write(&whole, &section(piece))?;
                scatter(piece, declared.ty.size(), whole, tile);
            }
        }
        Ok(())
    }

    pub(super) fn note_written(&mut self, buffer: BufferIndex) {
        if self.plan.layout.tracks_any() || self.runtime.cluster().is_some() {
            // Setting without ever running must not pile up.
            if self.ledger.changed.len() > 2 * self.plan.work.buffers.len() {
                self.ledger.changed.sort_unstable();
                self.ledger.changed.dedup();
            }
            self.ledger.changed.push(buffer);
        }
        self.ledger.history.set.insert(buffer);
        self.ledger.gathered.clear();
        self.used.forget(self.plan.work.buffer(buffer).tile_of().unwrap_or(buffer));
        if !self.ledger.unset.is_empty() || !self.ledger.spoiled.is_empty() {
            for part in parts(&self.plan.work, buffer) {
                self.ledger.unset.remove(&part);
                self.ledger.heal_whole(part);
            }
        }
    }

    /// Brings the used rows of one of the user's buffers to the host. The bytes stay as they are until the
    /// next run, `write` or `edit`.
    pub fn read(&mut self, buffer: BufferIndex) -> Result<&[u8]> {
        self.check_readable(buffer)?;
        let bytes = self.used_len(buffer)? * self.plan.work.buffer(buffer).ty.size();
        Ok(&self.read_after(buffer, Self::fetch_used)?[..bytes])
    }

    /// As [`read`](Self::read), with the rows that are not used.
    pub fn read_whole(&mut self, buffer: BufferIndex) -> Result<&[u8]> {
        self.check_readable(buffer)?;
        self.read_as_it_is(buffer)
    }

    /// As [`read_whole`](Self::read_whole), even if it is spoiled. In a cluster it must be on this host already.
    pub(super) fn read_as_it_is(&mut self, buffer: BufferIndex) -> Result<&[u8]> {
        if self.plan.work.buffer(buffer).used().is_some() {
            // Its tiles may have been gathered with only the used rows in them.
            self.ledger.gathered.remove(&buffer);
        }
        self.read_after(buffer, Self::fetch)
    }

    fn check_readable(&mut self, buffer: BufferIndex) -> Result<()> {
        self.check_unspoiled(buffer)?;
        if self.member.is_some() { self.check_delivered(buffer) } else { Ok(()) }
    }

    fn read_after(
        &mut self,
        buffer: BufferIndex,
        fetch: fn(&mut Self, BufferIndex, &mut Traffic) -> Result<()>,
    ) -> Result<&[u8]> {
        if self.member.is_none() {
            let fetched = fetch(self, buffer, &mut Traffic::default());
            self.drain().and(fetched)?;
        }
        self.host_copy(buffer)
    }

    /// The host's copy of one of the user's buffers, whatever that holds.
    pub(super) fn host_copy(&mut self, buffer: BufferIndex) -> Result<&[u8]> {
        let whole = self.assemble(buffer)?;
        self.idle_memory()?.read(&whole)
    }

    /// Starts whatever transfers bring one of the user's buffers to the host.
    pub(super) fn fetch(&mut self, buffer: BufferIndex, traffic: &mut Traffic) -> Result<()> {
        self.cache.set(&self.plan, &mut self.ledger.changed);
        if self.cache.state().is_on_host(self.plan.arrangement(), buffer) {
            return Ok(());
        }
        let index = self.enter(&Job::Fetch(buffer))?;
        self.execute(index, &Failures::new(&Alert::default()), traffic)
    }

    /// Puts the host's copy of one of the user's buffers in one piece, and says where that is.
    fn assemble(&mut self, buffer: BufferIndex) -> Result<Section> {
        let pieces = self.plan.work.pieces(buffer);
        let declared = self.plan.work.buffer(buffer);
        if declared.tiling().is_none() {
            return Ok(section(&pieces[0]));
        }
        let size = declared.ty.size();
        let whole = Section { buffer, range: 0..declared.len };
        // Once it is gathered, the pipeline may have lent it.
        if !self.ledger.gathered.contains(&buffer) {
            let mut memory = self.idle_memory()?;
            for piece in &pieces {
                let (tile, whole) = memory.read_and_write(&section(piece), &whole)?;
                gather(piece, size, tile, whole);
            }
            self.ledger.gathered.insert(buffer);
        }
        Ok(whole)
    }
}

pub(super) fn section(piece: &Piece) -> Section {
    Section { buffer: piece.buffer, range: piece.range.clone() }
}

/// Copies a tile's elements, of `size` bytes each, out of its whole.
fn scatter(piece: &Piece, size: usize, whole: &[u8], tile: &mut [u8]) {
    for (shape, [in_tile, in_whole]) in &piece.copies {
        copy_box(shape.reversed(), size, &whole[in_whole * size..], &mut tile[in_tile * size..]);
    }
}

/// The reverse of [`scatter`].
fn gather(piece: &Piece, size: usize, tile: &[u8], whole: &mut [u8]) {
    for (shape, [in_tile, in_whole]) in &piece.copies {
        copy_box(*shape, size, &tile[in_tile * size..], &mut whole[in_whole * size..]);
    }
}
