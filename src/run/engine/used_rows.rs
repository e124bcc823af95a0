//! What an engine knows about how many rows of its buffers are used.

use rustc_hash::FxHashMap;

use crate::graph::{BufferIndex, Catalog};
use crate::run::{Error, Result};

/// What the last run found for each buffer with a `used`. One that has been set since counts whole.
#[derive(Clone, Default)]
pub(super) struct UsedRows {
    /// Those buffers, ascending.
    pub buffers: Vec<BufferIndex>,
    pub found: FxHashMap<BufferIndex, Result<Rows>>,
}

#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub count: usize,
    /// The state takes no note of their download.
    pub are_on_host: bool,
}

impl UsedRows {
    pub fn new(catalog: &Catalog) -> Self {
        let buffers = catalog.buffer_ids().filter(|&id| catalog.buffer(id).used().is_some()).collect();
        Self { buffers, found: FxHashMap::default() }
    }

    /// Notes that the caller has set a buffer.
    pub fn forget(&mut self, buffer: BufferIndex) {
        self.found.remove(&buffer);
    }

    /// Notes that a run failed before it could tell.
    pub fn spoil(&mut self, cause: &Error) {
        self.found.extend(self.buffers.iter().map(|&buffer| (buffer, Err(cause.clone()))));
    }

    /// The same counts, for an engine with other host memory.
    pub fn handed_on(&self) -> Self {
        let mut copy = self.clone();
        copy.found.values_mut().flatten().for_each(|rows| rows.are_on_host = false);
        copy
    }
}
