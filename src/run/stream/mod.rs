//! Runs operations as they are enqueued, with no graph declared ahead.
//!
//! A [`Stream`] has two halves. The caller's half checks each operation as a graph of one node, decides
//! where it runs, adds the transfers that it needs and finds its conflicts (`enqueue`). The half that it
//! shares with its threads holds each resulting task until it can start (`schedule`), puts commands in
//! queues (`lanes`, `issue`) and runs the rest (`jobs`, `workers`, `perform`).
//!
//! Invariant: every result is that of running the operations one at a time, in the order enqueued.

mod buffer_record;
mod buffers;
mod contents;
mod damage;
mod enqueue;
mod flush;
mod host_pool;
mod issue;
mod jobs;
mod kernel;
mod kernel_cache;
mod lanes;
mod listen;
mod operations;
mod pace;
mod perform;
mod pipeline;
mod record;
mod repeat;
mod schedule;
mod store;
mod task;
mod throttle;
mod wait;
mod workers;

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::buffer_record::{BufferCopy, BufferRecord};
pub use self::buffer_record::{ListenerId, Notice};
use self::host_pool::HostPool;
pub use self::kernel::KernelLaunch;
use self::kernel_cache::Kernels;
pub use self::pipeline::PipelineRun;
use self::schedule::Scheduler;
pub use crate::opencl::Foreign;

use self::task::{Keys, TaskId, on_device};
pub use self::wait::StreamCanceller;
use self::workers::SharedScheduler;
use super::{Error, Result, Runtime};
use crate::graph::{Access, BufferIndex, Declarations, Graph, Mistake, NodeId, Subject};
use crate::opencl::{Context, Extent};
use crate::plan::Machine;
use crate::plan::hazard::Tracker;
use crate::types::Site;

/// The node that is being enqueued, which is the only one in the stream's graph.
const NODE: NodeId = NodeId(0);

type Accesses = SmallVec<[Access; 6]>;

/// Runs kernels, transfers and host functions as they are enqueued.
///
/// Each operation names its accesses as a [`Graph`]'s node does. It waits for the earlier ones that it
/// conflicts with, on any queue or device, and its data moves by itself.
///
/// ```
/// let mut stream = clflow::Runtime::new()?.stream()?;
/// let source = "kernel void twice(global float* x) { x[get_global_id(0)] *= 2; }";
/// // SAFETY: each work item touches one element of `x`.
/// let program = unsafe { stream.program("main", source) };
///
/// let x = stream.data("x", [3], &[1.0f32, 2.0, 3.0])?;
/// stream.kernel(program, "twice").global([3]).args(x.read_write()).enqueue()?;
/// stream.host("bump", x.read_write(), |x| Ok(x[0] += 0.5))?;
/// assert_eq!(stream.get(x)?, [2.5, 4.0, 6.0]);
/// # Ok::<(), clflow::Error>(())
/// ```
///
/// Dropping the stream [cancels](Self::cancel) it, and waits for what has started.
///
/// # Errors
///
/// An error from a call that makes a buffer or enqueues means that it was refused, and changed nothing:
/// [`Error::Graph`] for what a graph would be refused for, or another if a program does not build or
/// memory runs out. An operation that fails later spoils what it writes. Those that need that are skipped,
/// and the calls that wait for it return [`Error::Spoiled`].
pub struct Stream {
    runtime: Runtime,
    context: Context,
    machine: Machine,
    /// The devices, fastest first.
    ranking: Vec<Site>,
    /// Declares the buffers and programs.
    graph: Graph,
    /// How many bytes of the graph's names are buffers', and how many of those are of freed ones.
    names: usize,
    dead_names: usize,
    keys: Keys,
    /// By buffer, and by key.
    slots: Vec<BufferRecord>,
    copies: Vec<BufferCopy>,
    adopted: BTreeSet<BufferIndex>,
    /// Of every copy on a device. No two overlap.
    extents: BTreeSet<Extent>,
    tracker: Tracker<TaskId>,
    /// Room for one task's conflicts.
    found: Vec<TaskId>,
    /// Whether anything was spoiled when the state was last locked.
    damaged: bool,
    kernels: Kernels,
    host_pool: HostPool,
    /// The number of the last callback.
    last_callback: u64,
    /// The last run of each pipeline, by the address of its engine.
    last_runs: FxHashMap<usize, TaskId>,
    shared: Arc<SharedScheduler>,
}

impl Runtime {
    /// Makes a stream on this runtime's devices. Streams are independent of each other.
    pub fn stream(&self) -> Result<Stream> {
        let context = self.context()?.clone();
        let machine = self.machine()?;
        let mut ranking: Vec<_> = (0..machine.devices.len()).collect();
        let fastest = context.fastest_device();
        let speed = |device: usize| machine.devices[device].speed.gflops;
        ranking.sort_by(|&a, &b| speed(b).total_cmp(&speed(a)).then((b == fastest).cmp(&(a == fastest))));
        Ok(Stream {
            runtime: self.clone(),
            graph: Graph::new(),
            names: 0,
            dead_names: 0,
            keys: Keys { devices: ranking.len() },
            slots: Vec::new(),
            copies: Vec::new(),
            adopted: BTreeSet::new(),
            extents: BTreeSet::new(),
            tracker: Tracker::new(0),
            found: Vec::new(),
            damaged: false,
            kernels: Kernels::default(),
            host_pool: HostPool::new(&context, &ranking),
            last_callback: 0,
            last_runs: FxHashMap::default(),
            shared: SharedScheduler::start(Scheduler::new(self, &context, &machine))?,
            ranking: ranking.into_iter().map(on_device).collect(),
            context,
            machine,
        })
    }
}

impl Stream {
    /// The devices that it runs on.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Takes the last node and its mistake out of the graph.
    #[inline]
    fn reset(&mut self) -> &mut Declarations {
        let data = self.graph.edit();
        data.nodes.clear();
        data.accesses.clear();
        data.names.truncate(self.names);
        data.mistake = None;
        data
    }

    /// The accesses of the node, once it has passed a graph's checks.
    #[inline]
    fn checked(&self) -> Result<Accesses> {
        let data = self.graph.declared();
        let checked =
            data.mistake.as_ref().map_or_else(|| data.check_node(NODE), |(_, mistake)| Err(mistake.clone()));
        checked.map_err(|mistake| self.refuse(Subject::Node(NODE), mistake))?;
        Ok(Accesses::from_slice(&data.accesses))
    }

    #[cold]
    fn refuse(&self, subject: Subject, mistake: Mistake) -> Error {
        let mistake = match mistake {
            Mistake::Foreign("buffer") => {
                Mistake::Invalid("a buffer is used that was freed, or is not this stream's".into())
            }
            Mistake::Foreign(what) => Mistake::Invalid(format!("a {what} is used that is not this stream's")),
            other => other,
        };
        self.graph.error(subject, mistake).into()
    }

    fn invalid(&self, why: impl Into<String>) -> Error {
        self.refuse(Subject::Graph, Mistake::Invalid(why.into()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // What was computed for an adopted buffer belongs in its owner's memory.
        _ = self.send_home(self.adopted());
        self.shared.close();
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").field("context", &self.context).finish_non_exhaustive()
    }
}
