//! The only user of the `mpi` crate.
//!
//! Invariant: every call to MPI is made under one lock, so `MPI_THREAD_SERIALIZED` is enough.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use crossbeam::channel::{Sender, bounded};
use mpi::collective::SystemOperation;
use mpi::environment::{self, Threading};
use mpi::ffi;
use mpi::request::{self, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use parking_lot::Mutex;

use super::wire::{Request, Wire, WireOperation};
use crate::run::{Error, Result};

static CALLS: Mutex<()> = Mutex::new(());
/// Every cluster of the process shares it, so that none ends MPI under another.
static MAIN_THREAD: Mutex<Weak<MainThread>> = Mutex::new(Weak::new());

/// MPI expects to start on a process's first thread, and this is the usual stack of that.
const STACK_BYTES: usize = 8 << 20;

/// The largest tag that every MPI takes.
const PORTABLE_TAG: u32 = 32767;

struct Mpi {
    communicator: ManuallyDrop<SimpleCommunicator>,
    rank: usize,
    ranks: usize,
    largest_tag: u32,
    /// The operations in progress: MPI's handle and ours.
    handles: Vec<ffi::MPI_Request>,
    requests: Vec<Request>,
    started: Request,
    /// Ends MPI when the last communicator goes, unless the program started MPI.
    main_thread: Option<Arc<MainThread>>,
}

// SAFETY: MPI's handles belong to no thread at the level of threading that `connect` demands.
unsafe impl Send for Mpi {}

/// The thread that starts MPI, sleeps, and ends MPI when this is dropped. MPI demands that one thread
/// does both, and the last cluster may be dropped on any.
struct MainThread {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl MainThread {
    /// `None` if the program has started MPI. The caller holds the lock.
    fn get_or_start() -> Result<Option<Arc<Self>>> {
        let mut shared = MAIN_THREAD.lock();
        if environment::is_initialized() {
            return Ok(shared.upgrade());
        }
        let (started, has_started) = bounded::<()>(0);
        let (stop, stopped) = bounded(1);
        let builder = thread::Builder::new().name("clflow-mpi".into()).stack_size(STACK_BYTES);
        let thread = builder.spawn(move || {
            let universe = mpi::initialize_with_threading(Threading::Multiple);
            drop(started);
            _ = stopped.recv();
            drop(universe);
        });
        let thread = thread.map_err(|error| Error::Exhausted(format!("a thread: {error}")))?;
        _ = has_started.recv();
        let main_thread = Arc::new(Self { stop, thread: Some(thread) });
        *shared = Arc::downgrade(&main_thread);
        Ok(Some(main_thread))
    }
}

impl Drop for MainThread {
    fn drop(&mut self) {
        let _calls = CALLS.lock();
        _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

pub(super) fn connect() -> Result<Box<dyn Wire>> {
    let calls = CALLS.lock();
    if environment::is_finalized() {
        return Err(Error::Cluster("MPI has ended and cannot start again; keep the first `Cluster`".into()));
    }
    let main_thread = MainThread::get_or_start()?;
    let wanted = if main_thread.is_some() { Threading::Serialized } else { Threading::Multiple };
    let found = environment::threading_support();
    if found < wanted {
        // Ending MPI takes the lock.
        drop(calls);
        return Err(Error::Cluster(format!("MPI's level of threading is {found:?}, but must be {wanted:?}")));
    }
    Ok(Mpi::copy_of(&SimpleCommunicator::world(), main_thread))
}

fn largest_tag() -> u32 {
    let world = SimpleCommunicator::world();
    let mut value = std::ptr::null_mut::<c_int>();
    let mut found = 0;
    // SAFETY: MPI is running, and both pointers are to the types that this attribute takes.
    unsafe {
        ffi::MPI_Comm_get_attr(world.as_raw(), ffi::MPI_TAG_UB as c_int, (&raw mut value).cast(), &mut found)
    };
    // SAFETY: MPI keeps the integer that it has pointed to.
    if found != 0 { unsafe { *value as u32 } } else { PORTABLE_TAG }
}

impl Mpi {
    /// The caller holds the lock.
    fn copy_of(communicator: &SimpleCommunicator, main_thread: Option<Arc<MainThread>>) -> Box<dyn Wire> {
        Box::new(Self {
            communicator: ManuallyDrop::new(communicator.duplicate()),
            rank: communicator.rank() as usize,
            ranks: communicator.size() as usize,
            largest_tag: largest_tag(),
            handles: Vec::new(),
            requests: Vec::new(),
            started: 0,
            main_thread,
        })
    }

    fn launch<D: ?Sized + 'static>(
        &mut self,
        operation: impl FnOnce(&SimpleCommunicator) -> request::Request<'static, D>,
    ) -> Request {
        let _calls = CALLS.lock();
        // SAFETY: `finished` completes it, and the caller keeps its memory until then.
        self.handles.push(unsafe { operation(&self.communicator).into_raw() }.0);
        self.started += 1;
        self.requests.push(self.started);
        self.started
    }
}

impl Wire for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks
    }

    fn largest_tag(&self) -> u32 {
        self.largest_tag
    }

    fn duplicate(&self) -> Box<dyn Wire> {
        let _calls = CALLS.lock();
        Self::copy_of(&self.communicator, self.main_thread.clone())
    }

    unsafe fn start(&mut self, operation: WireOperation<'_>) -> Request {
        // SAFETY: only the lifetime changes, and the caller keeps the slices for as long as MPI has them.
        let operation =
            unsafe { std::mem::transmute::<WireOperation<'_>, WireOperation<'static>>(operation) };
        match operation {
            WireOperation::Send { to, tag, bytes } => self.launch(|ranks| {
                ranks.process_at_rank(to as i32).immediate_send_with_tag(StaticScope, bytes, tag as i32)
            }),
            WireOperation::Receive { from, tag, bytes } => self.launch(|ranks| {
                ranks.process_at_rank(from as i32).immediate_receive_into_with_tag(
                    StaticScope,
                    bytes,
                    tag as i32,
                )
            }),
            WireOperation::Broadcast(bytes) => {
                self.launch(|ranks| ranks.process_at_rank(0).immediate_broadcast_into(StaticScope, bytes))
            }
            WireOperation::Max { own, all } => self.launch(|ranks| {
                ranks.immediate_all_reduce_into(StaticScope, own, all, SystemOperation::max())
            }),
            WireOperation::Gather { own, all } => {
                self.launch(|ranks| ranks.immediate_all_gather_into(StaticScope, own, all))
            }
        }
    }

    fn finished(&mut self) -> Vec<Request> {
        if self.handles.is_empty() {
            return Vec::new();
        }
        let _calls = CALLS.lock();
        let mut count = 0;
        let mut indices = vec![0; self.handles.len()];
        let len = self.handles.len() as c_int;
        let handles = self.handles.as_mut_ptr();
        // SAFETY: the handles are active, and there is room for an index of each.
        unsafe {
            ffi::MPI_Testsome(len, handles, &mut count, indices.as_mut_ptr(), ffi::RSMPI_STATUSES_IGNORE)
        };
        indices.truncate(count as usize);
        indices.sort_unstable();
        let remove = |index: c_int| {
            self.handles.swap_remove(index as usize);
            self.requests.swap_remove(index as usize)
        };
        indices.into_iter().rev().map(remove).collect()
    }

    fn take(&mut self, tag: u32) -> Option<(usize, Vec<u8>)> {
        let _calls = CALLS.lock();
        // A probe looks before it moves messages along, so one that fails may have found something.
        let probe = || self.communicator.any_process().immediate_matched_probe_with_tag(tag as i32);
        let (bytes, status) = probe().or_else(probe)?.matched_receive_vec();
        Some((status.source_rank() as usize, bytes))
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        let _calls = CALLS.lock();
        if !environment::is_finalized() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.communicator) };
        }
    }
}
