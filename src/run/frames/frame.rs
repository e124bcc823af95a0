//! One frame's inputs before it runs, and its outputs afterwards.

use std::fmt;
use std::sync::Arc;

use crate::graph::{Buffer, BufferId, BufferIndex, Param};
use crate::run::engine::{FrameOutput, Lease, Spares};
use crate::run::{Pipeline, Result, Stats};
use crate::types::{Number, Storable};

/// The inputs of one run, in the memory that they are uploaded from. See [`Feed`](super::Feed).
///
/// A buffer that is not set keeps its contents from the frame before.
#[must_use = "a frame does nothing until it is sent"]
pub struct Frame<'p> {
    pub(super) pipeline: &'p Pipeline,
    pub(super) spares: Arc<Spares>,
    /// In the order in which they were last set, since a tile and its whole overlap.
    pub(super) inputs: Vec<Lease>,
    pub(super) values: Option<Arc<[Number]>>,
}

impl Frame<'_> {
    /// The memory for a buffer's new contents, pinned if that helps a device. Write all of it: what
    /// it holds when first asked for is unspecified.
    pub fn input<T: Storable>(&mut self, buffer: Buffer<T>) -> Result<&mut [T]> {
        self.lend(self.pipeline.resolve(buffer)?).map(bytemuck::cast_slice_mut)
    }

    /// As [`input`](Self::input), as native bytes.
    pub fn input_bytes(&mut self, buffer: BufferId) -> Result<&mut [u8]> {
        self.lend(self.pipeline.resolve_any(buffer)?)
    }

    /// Copies `data` into [`input`](Self::input).
    pub fn set<T: Storable>(&mut self, buffer: Buffer<T>, data: &[T]) -> Result<()> {
        self.set_bytes(buffer.id(), bytemuck::cast_slice(data))
    }

    /// As [`set`](Self::set), from native bytes.
    pub fn set_bytes(&mut self, buffer: BufferId, bytes: &[u8]) -> Result<()> {
        let buffer = self.pipeline.resolve_for(buffer, bytes)?;
        let runtime = self.pipeline.runtime();
        self.lend(buffer).map(|target| runtime.copy_input(bytes, target))
    }

    /// Sets a param for this frame alone. The others keep the pipeline's values.
    pub fn set_param<T: Into<Number>>(&mut self, param: Param<T>, value: T) -> Result<()> {
        let index = self.pipeline.settable(param)?;
        Arc::make_mut(self.values.get_or_insert_with(|| self.pipeline.values()))[index] = value.into();
        Ok(())
    }

    fn lend(&mut self, buffer: BufferIndex) -> Result<&mut [u8]> {
        let lease = match self.inputs.iter().position(|input| input.buffer == buffer) {
            Some(known) => self.inputs.remove(known),
            None => self.spares.lease(buffer)?,
        };
        self.inputs.push(lease);
        Ok(self.inputs.last_mut().expect("it was just added").bytes_mut())
    }
}

/// The outputs of one frame, in the memory that they were downloaded to. Later frames use that memory
/// again once this is dropped.
pub struct Finished<'p> {
    pub(super) pipeline: &'p Pipeline,
    pub(super) outputs: Vec<FrameOutput>,
    pub(super) index: usize,
    pub(super) stats: Stats,
}

impl Finished<'_> {
    /// How many frames were sent before it.
    pub fn index(&self) -> usize {
        self.index
    }

    /// What it moved and launched. Its time runs from its start to its being taken.
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    /// The contents of a whole output.
    pub fn get<T: Storable>(&self, buffer: Buffer<T>) -> Result<&[T]> {
        self.get_bytes(buffer.id()).map(bytemuck::cast_slice)
    }

    /// As [`get`](Self::get), as native bytes.
    pub fn get_bytes(&self, buffer: BufferId) -> Result<&[u8]> {
        let buffer = self.pipeline.resolve_output(buffer)?;
        let output = self.outputs.iter().find(|output| output.buffer == buffer);
        let output = output.ok_or_else(|| self.pipeline.invalid("a frame gives whole outputs, not tiles"))?;
        let lease = output.contents.as_ref().map_err(Clone::clone)?;
        Ok(&lease.bytes()[..output.used_bytes])
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame").field("inputs", &self.inputs.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Finished<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finished").field("index", &self.index).finish_non_exhaustive()
    }
}
