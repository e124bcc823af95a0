//! The live objects of a context.
//!
//! Invariant: an object is released exactly once, by whoever takes it out of the [`Registry`]: its
//! handle's drop, or the release of the whole context. It enters the registry inside the call that
//! made it, so a release cannot miss it. Events are too frequent to register and are only counted.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use cl3::OpenCl;
use parking_lot::Mutex;

use super::cl::{ClError, Raw, RawHandle, Status, status};
use super::entry::Entry;

/// A number that this process never gives out twice.
pub(super) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// How many OpenCL objects of each kind a [`Context`](super::Context) holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveObjects {
    /// One `cl_context` for each device that has been opened.
    pub contexts: usize,
    /// Command queues.
    pub queues: usize,
    /// Programs.
    pub programs: usize,
    /// Kernels.
    pub kernels: usize,
    /// Buffers, sub-buffers, images and pinned blocks.
    pub memory: usize,
    /// Samplers.
    pub samplers: usize,
    /// Events. Each clone of an [`Event`](super::Event) counts.
    pub events: usize,
}

impl LiveObjects {
    /// All kinds together.
    pub fn total(&self) -> usize {
        self.contexts + self.queues + self.programs + self.kernels + self.memory + self.samplers + self.events
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Context,
    Queue,
    Program,
    Kernel,
    Memory,
    Sampler,
    /// The buffer behind pinned host memory, which outlives a release of the context.
    PinnedMemory,
    /// The queue that maps pinned memory, which outlives it likewise.
    PinnedQueue,
}

impl Kind {
    /// The function of the C API that [`retain`](Self::retain) calls.
    pub fn retain_call(self) -> &'static str {
        match self {
            Self::Context => "clRetainContext",
            Self::Queue | Self::PinnedQueue => "clRetainCommandQueue",
            Self::Program => "clRetainProgram",
            Self::Kernel => "clRetainKernel",
            Self::Memory | Self::PinnedMemory => "clRetainMemObject",
            Self::Sampler => "clRetainSampler",
        }
    }

    pub fn retain(self, api: &OpenCl, raw: RawHandle) -> Status {
        status(match self {
            Self::Context => api.clRetainContext(raw),
            Self::Queue | Self::PinnedQueue => api.clRetainCommandQueue(raw),
            Self::Program => api.clRetainProgram(raw),
            Self::Kernel => api.clRetainKernel(raw),
            Self::Memory | Self::PinnedMemory => api.clRetainMemObject(raw),
            Self::Sampler => api.clRetainSampler(raw),
        })
    }

    fn release(self, api: &OpenCl, raw: RawHandle) -> Status {
        status(match self {
            Self::Context => api.clReleaseContext(raw),
            Self::Queue | Self::PinnedQueue => api.clReleaseCommandQueue(raw),
            Self::Program => api.clReleaseProgram(raw),
            Self::Kernel => api.clReleaseKernel(raw),
            Self::Memory | Self::PinnedMemory => api.clReleaseMemObject(raw),
            Self::Sampler => api.clReleaseSampler(raw),
        })
    }
}

struct Record {
    kind: Kind,
    raw: Raw,
    entry: Entry,
    /// The public handle's contents, for the context's lists.
    owner: Option<Weak<dyn Any + Send + Sync>>,
}

impl Record {
    /// Waits for a queue's commands, which may still use host memory that is about to be freed.
    fn drain(&self) {
        if matches!(self.kind, Kind::Queue | Kind::PinnedQueue) {
            self.entry.manage(|_| _ = self.entry.finish(self.raw.0));
        }
    }

    fn release(self) {
        let mut outcome = Ok(());
        self.entry.manage(|api| outcome = self.kind.release(api, self.raw.0));
        if let Err(ClError(code)) = outcome {
            tracing::warn!(code, "the driver failed to release an object");
        }
    }
}

/// The live objects of one context, oldest first.
#[derive(Default)]
pub(super) struct Registry(Mutex<BTreeMap<u64, Record>>);

impl Registry {
    pub fn insert(&self, id: u64, kind: Kind, raw: RawHandle, entry: Entry) {
        self.0.lock().insert(id, Record { kind, raw: Raw(raw), entry, owner: None });
    }

    /// Says which public handle stands for an object in the context's lists, if any does.
    pub fn set_owner(&self, id: u64, owner: Option<Weak<dyn Any + Send + Sync>>) {
        if let Some(record) = self.0.lock().get_mut(&id) {
            record.owner = owner;
        }
    }

    /// Releases one object, unless all have been.
    pub fn release(&self, id: u64) {
        let record = self.0.lock().remove(&id);
        if let Some(record) = record {
            record.drain();
            record.release();
        }
    }

    /// Drains every queue, then releases the newest object first, so that none outlives its parent.
    pub fn release_all(&self) {
        let mut all = self.0.lock();
        let (kept, doomed): (BTreeMap<_, _>, _) = std::mem::take(&mut *all)
            .into_iter()
            .partition(|(_, record)| matches!(record.kind, Kind::PinnedMemory | Kind::PinnedQueue));
        *all = kept;
        // The lock is held throughout, so that dropping a queue still means that it has drained.
        doomed.values().for_each(Record::drain);
        doomed.into_values().rev().for_each(Record::release);
    }

    pub fn count(&self, events: usize) -> LiveObjects {
        let mut live = LiveObjects { events, ..LiveObjects::default() };
        for record in self.0.lock().values() {
            *match record.kind {
                Kind::Context => &mut live.contexts,
                Kind::Queue | Kind::PinnedQueue => &mut live.queues,
                Kind::Program => &mut live.programs,
                Kind::Kernel => &mut live.kernels,
                Kind::Memory | Kind::PinnedMemory => &mut live.memory,
                Kind::Sampler => &mut live.samplers,
            } += 1;
        }
        live
    }

    /// The [owners](Self::set_owner) of type `T`.
    pub fn owners<T: Any + Send + Sync>(&self) -> impl Iterator<Item = Arc<T>> + use<T> {
        // Upgraded outside the lock: dropping the last reference to an owner takes it.
        let weak: Vec<_> = self.0.lock().values().filter_map(|record| record.owner.clone()).collect();
        weak.into_iter().filter_map(|owner| owner.upgrade()?.downcast().ok())
    }
}
