//! Ownership of the driver's objects.
//!
//! Invariant: an object is released exactly once, by whoever takes it out of the [`Registry`]: its
//! [`Handle`]'s drop, or the release of the whole context. It enters the registry inside the call that
//! made it, so a release cannot miss it. Events are too frequent to register and are only counted.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use cl3::OpenCl;
use parking_lot::Mutex;

use super::downloads::PendingDownloads;
use super::driver::{Driver, Entry, Status, status};
use super::error::ensure;
use super::{Device, RawHandle, Result};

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

/// A handle of the C API that may cross threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Raw(pub RawHandle);

// SAFETY: every OpenCL call is thread-safe except setting a kernel's arguments, which `Kernel` does
// only through `&mut self`. Drivers that fall short of this are serialised by `Entry`.
unsafe impl Send for Raw {}
// SAFETY: as for `Send`.
unsafe impl Sync for Raw {}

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
        self.entry.manage(|api| outcome = self.call_release(api));
        if let Err(code) = outcome {
            tracing::warn!(code, "the driver failed to release an object");
        }
    }

    fn call_release(&self, api: &OpenCl) -> Status {
        let raw = self.raw.0;
        status(match self.kind {
            Kind::Context => api.clReleaseContext(raw),
            Kind::Queue | Kind::PinnedQueue => api.clReleaseCommandQueue(raw),
            Kind::Program => api.clReleaseProgram(raw),
            Kind::Kernel => api.clReleaseKernel(raw),
            Kind::Memory | Kind::PinnedMemory => api.clReleaseMemObject(raw),
            Kind::Sampler => api.clReleaseSampler(raw),
        })
    }
}

/// The live objects of one context, oldest first.
#[derive(Default)]
pub(super) struct Registry(Mutex<BTreeMap<u64, Record>>);

impl Registry {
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

    /// The [listed](Handle::list) owners of type `T`.
    pub fn owners<T: Any + Send + Sync>(&self) -> impl Iterator<Item = Arc<T>> + use<T> {
        // Upgraded outside the lock: dropping the last reference to an owner takes it.
        let weak: Vec<_> = self.0.lock().values().filter_map(|record| record.owner.clone()).collect();
        weak.into_iter().filter_map(|owner| owner.upgrade()?.downcast().ok())
    }
}

/// One reference to an object of the driver.
pub(super) struct Handle {
    pub driver: Driver,
    pub id: u64,
    raw: Raw,
}

impl Handle {
    /// Takes ownership of the object that `make` creates or retains.
    pub fn new(
        driver: &Driver,
        kind: Kind,
        call: &'static str,
        make: impl FnOnce(&OpenCl) -> Status<RawHandle>,
    ) -> Result<Self> {
        let id = unique_id();
        let raw = driver.create(call, make, |raw| {
            let record = Record { kind, raw: Raw(*raw), entry: driver.entry, owner: None };
            driver.gate.objects.0.lock().insert(id, record);
        })?;
        Ok(Self { driver: driver.clone(), id, raw: Raw(raw) })
    }

    /// The handle, which is valid only inside a call through the gate.
    #[inline]
    pub fn raw(&self) -> RawHandle {
        self.raw.0
    }

    /// The handle, for a user.
    pub fn checked_raw(&self) -> Result<RawHandle> {
        self.driver.gate.check_open().map(|()| self.raw())
    }

    /// Makes `owner` appear in the context's lists for as long as this object lives.
    pub fn list<T: Any + Send + Sync>(&self, owner: &Arc<T>) {
        if let Some(record) = self.driver.gate.objects.0.lock().get_mut(&self.id) {
            record.owner = Some(Arc::<T>::downgrade(owner));
        }
    }

    pub fn unlist(&self) {
        if let Some(record) = self.driver.gate.objects.0.lock().get_mut(&self.id) {
            record.owner = None;
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let record = self.driver.gate.objects.0.lock().remove(&self.id);
        if let Some(record) = record {
            record.drain();
            record.release();
        }
    }
}

/// An opened device: its `cl_context` and its place in the context.
pub(super) struct Session {
    pub context: Handle,
    pub index: usize,
    pub device: Device,
    pub downloads: PendingDownloads,
}

impl Session {
    #[inline]
    pub fn driver(&self) -> &Driver {
        &self.context.driver
    }

    /// Refuses an object of `other` that this device's driver would not know.
    #[inline]
    pub fn check_shares(&self, other: &Self, what: &str) -> Result<()> {
        if std::ptr::eq(self, other) { Ok(()) } else { self.check_same_context(other, what) }
    }

    fn check_same_context(&self, other: &Self, what: &str) -> Result<()> {
        ensure!(
            Arc::ptr_eq(&self.driver().gate, &other.driver().gate),
            "the {what} belongs to another context"
        );
        ensure!(
            self.context.raw == other.context.raw,
            "the {what} belongs to device {} and cannot be used on device {}",
            other.index,
            self.index
        );
        Ok(())
    }
}

/// An object of one device. It keeps that device open.
pub(super) struct Object {
    pub handle: Handle,
    pub session: Arc<Session>,
}

impl Object {
    /// Like [`Handle::new`]; `make` also receives the `cl_context`.
    pub fn new(
        session: &Arc<Session>,
        kind: Kind,
        call: &'static str,
        make: impl FnOnce(&OpenCl, RawHandle) -> Status<RawHandle>,
    ) -> Result<Self> {
        let handle = Handle::new(session.driver(), kind, call, |api| make(api, session.context.raw()))?;
        Ok(Self { handle, session: session.clone() })
    }
}

impl std::ops::Deref for Object {
    type Target = Handle;

    #[inline]
    fn deref(&self) -> &Handle {
        &self.handle
    }
}

/// Gives a public handle with `fn object(&self) -> &Object` its device, raw handle and identity.
macro_rules! object_handle {
    ($type:ident, $c_name:literal) => {
        impl $type {
            /// The index of its device in the context.
            #[inline]
            pub fn device(&self) -> usize {
                self.object().session.index
            }

            #[doc = concat!("The `", $c_name, "`, valid until this is dropped or the context is released.")]
            pub fn raw(&self) -> $crate::opencl::Result<$crate::opencl::RawHandle> {
                self.object().checked_raw()
            }
        }

        impl PartialEq for $type {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.object().id == other.object().id
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.object().id.hash(state);
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}(#{}, {self})", stringify!($type), self.object().id)
            }
        }
    };
}
pub(super) use object_handle;
