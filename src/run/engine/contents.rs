//! Moves contents between the caller and a pipeline's host memory.

use std::borrow::Cow;
use std::ops::Range;

use super::Engine;
use super::failures::Failures;
use super::host::{constant, copy_box, fill};
use super::ledger::parts;
use super::prepared::Job;
use super::resources::pinning_device;
use crate::graph::{BufferIndex, Contents, Mistake};
use crate::plan::Traffic;
use crate::plan::ir::WorkId;
use crate::run::alert::Alert;
use crate::run::{Error, Result};

impl Engine {
    /// Gives buffers the contents that the graph declares.
    pub(super) fn load_contents(&mut self) -> Result<()> {
        let plan = self.plan.clone();
        let (declared, data) = (plan.graph.declared(), &plan.work);
        for (id, buffer) in data.buffer_ids().zip(&data.buffers) {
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
        self.is_one_storage(buffer)
            && bytes.as_ptr().cast::<u64>().is_aligned()
            && pinning_device(&self.runtime, &self.plan, buffer).is_none()
    }

    pub fn check_inputs(&self) -> Result<()> {
        let data = self.plan.graph.declared();
        let name = |&id: &BufferIndex| data.buffer_name(data.buffer(id).tile_of().unwrap_or(id)).into();
        self.ledger.unset.first().map_or(Ok(()), |id| Err(Error::InputNotSet(name(id))))
    }

    /// The host's copy of some elements of a buffer of the work.
    pub(super) fn host_bytes(&mut self, buffer: BufferIndex, range: &Range<usize>) -> Result<*mut [u8]> {
        let (storage, size) = (self.cache.state().storage(buffer), self.plan.work.buffer(buffer).ty.size());
        let start = self.resources.on_host(&self.plan, storage)?.0.wrapping_add(range.start * size);
        Ok(std::ptr::slice_from_raw_parts_mut(start, range.len() * size))
    }

    /// Replaces the contents of one of the user's buffers. Nothing may be in flight.
    pub fn write(&mut self, buffer: BufferIndex, bytes: &[u8]) -> Result<()> {
        if self.follows() {
            return Ok(());
        }
        let size = self.plan.work.buffer(buffer).ty.size();
        let pieces = self.plan.work.pieces(buffer);
        let targets: smallvec::SmallVec<[_; 1]> =
            pieces.iter().map(|piece| self.host_bytes(piece.buffer, &piece.range)).collect::<Result<_>>()?;
        for (piece, target) in pieces.iter().zip(targets) {
            // SAFETY: nothing is in flight, and `&mut self` excludes runs and borrowed outputs.
            let target = unsafe { &mut *target };
            if piece.copies.is_empty() {
                self.runtime.pool().copy(bytes, target);
            }
            for (shape, [in_tile, in_whole]) in &piece.copies {
                copy_box(shape.reversed(), size, &bytes[in_whole * size..], &mut target[in_tile * size..]);
            }
        }
        self.note_written(buffer);
        Ok(())
    }

    /// Lets `change` work on the host's copy of a buffer, whatever that holds. Nothing may be in flight.
    pub fn edit(&mut self, buffer: BufferIndex, change: impl FnOnce(&mut [u8])) -> Result<()> {
        if self.follows() {
            return Ok(());
        }
        let bytes = self.assemble(buffer)?;
        let tiled = self.plan.work.buffer(buffer).tiling().is_some();
        // If `change` panics, what it has written so far still counts.
        self.note_written(buffer);
        // SAFETY: nothing is in flight, and `&mut self` excludes runs and borrowed outputs. A tiled
        // buffer's whole copy is apart from the tiles that `write` goes on to change.
        let bytes = unsafe { &mut *bytes };
        change(bytes);
        if tiled { self.write(buffer, bytes) } else { Ok(()) }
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
        self.ledger.gathered.clear();
        if !self.ledger.unset.is_empty() || !self.ledger.spoiled.is_empty() {
            for part in parts(&self.plan.work, buffer) {
                self.ledger.unset.remove(&part);
                self.ledger.heal_whole(part);
            }
        }
    }

    /// Brings one of the user's buffers to the host. The bytes stay as they are until the next run,
    /// `write` or `edit`.
    pub fn read(&mut self, buffer: BufferIndex) -> Result<*mut [u8]> {
        self.check_unspoiled(buffer)?;
        if self.member.is_some() {
            self.check_delivered(buffer)?;
        } else {
            let fetched = self.fetch(buffer, &mut Traffic::default());
            self.drain().and(fetched)?;
        }
        self.assemble(buffer)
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

    /// The host's copy of one of the user's buffers, in one piece.
    fn assemble(&mut self, buffer: BufferIndex) -> Result<*mut [u8]> {
        let (pieces, declared) = (self.plan.work.pieces(buffer), self.plan.work.buffer(buffer));
        if declared.tiling().is_none() {
            return self.host_bytes(pieces[0].buffer, &pieces[0].range);
        }
        let size = declared.ty.size();
        let whole = self.host_bytes(buffer, &(0..declared.len))?;
        if !self.ledger.gathered.contains(&buffer) {
            for piece in &pieces {
                let tile = self.host_bytes(piece.buffer, &piece.range)?;
                // SAFETY: nothing is in flight, so the tile has no writer.
                let tile = unsafe { &*tile };
                // SAFETY: the whole copy is only lent while it is listed as gathered.
                let whole = unsafe { &mut *whole };
                for (shape, [in_tile, in_whole]) in &piece.copies {
                    copy_box(*shape, size, &tile[in_tile * size..], &mut whole[in_whole * size..]);
                }
            }
            self.ledger.gathered.insert(buffer);
        }
        Ok(whole)
    }

    /// Whether the flag of a `while` or an `if` is set. The block before it has downloaded that.
    pub(super) fn condition(&mut self, node: WorkId) -> Result<bool> {
        if self.member.is_some() {
            return self.condition_distributed(node);
        }
        self.drain()?;
        self.flag(node)
    }

    pub(super) fn flag(&mut self, node: WorkId) -> Result<bool> {
        let flag = self.plan.work.accesses(node)[0];
        let bytes = self.host_bytes(flag.buffer, &flag.range())?;
        // SAFETY: nothing is in flight, and no task is running.
        Ok(self.plan.work.buffer(flag.buffer).ty.decode(unsafe { &*bytes }).to_f64() != 0.0)
    }
}
