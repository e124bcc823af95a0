//! Lets a view in another language keep alive the host memory that it points into.
//!
//! Rust ends a borrowed slice with its call, but a NumPy array can be stored anywhere. Every block of host
//! copies is therefore counted, and can be found by address, so that no executor has to pass owners around.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::graph::HostMemory;
use crate::opencl::Pinned;

/// Every block that has any bytes, by the address of its first.
static BLOCKS: Mutex<BTreeMap<usize, Weak<Block>>> = Mutex::new(BTreeMap::new());

/// Keeps some host memory allocated, even once its pipeline or stream is gone.
///
/// It says nothing of the contents, which are the buffer's only for as long as they were lent.
#[derive(Clone, Debug)]
pub struct KeptMemory(Arc<Block>);

struct Block {
    start: HostMemory,
    len: usize,
    _owner: Box<dyn Send + Sync>,
}

impl KeptMemory {
    /// Keeps the memory of `bytes`, if a pipeline, frame or stream has lent them.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let wanted = bytes.as_ptr_range();
        let nearest = BLOCKS.lock().range(..=wanted.start.addr()).next_back()?.1.clone();
        let block = nearest.upgrade()?;
        (wanted.end.addr() <= block.start.0.addr() + block.len).then_some(Self(block))
    }

    pub(super) fn heap(mut bytes: Vec<u8>) -> Self {
        Self::new(Block { start: HostMemory(bytes.as_mut_ptr()), len: bytes.len(), _owner: Box::new(bytes) })
    }

    pub(super) fn pinned(pinned: Pinned) -> Self {
        Self::new(Block { start: HostMemory(pinned.as_ptr()), len: pinned.size(), _owner: Box::new(pinned) })
    }

    fn new(block: Block) -> Self {
        let block = Arc::new(block);
        if block.len > 0 {
            BLOCKS.lock().insert(block.start.0.addr(), Arc::downgrade(&block));
        }
        Self(block)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len
    }

    /// Whether a view keeps it too.
    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.0.start.0
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.len > 0 {
            BLOCKS.lock().remove(&self.start.0.addr());
        }
    }
}

impl std::fmt::Debug for Block {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.len)
    }
}
