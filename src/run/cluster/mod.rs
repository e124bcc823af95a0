//! Joins the processes that `mpirun` started into one machine.
//!
//! Every rank plans for that machine with the one planner ([`planning`]) and then runs its portion of
//! each block. All talk goes over a [`Channel`], and only a [`Wire`](wire::Wire) knows how.

mod channel;
mod fingerprint;
#[cfg(feature = "mpi")]
mod mpi;
mod planning;
mod report;
mod wire;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::channel::{Channel, Pause, Purpose, Tag};
#[cfg(feature = "mpi")]
use self::mpi::connect;
pub(super) use self::planning::{plan, with_workshop};
pub(super) use self::report::{Cause, blame};
use super::Result;
use crate::plan::{Connection, Machine};

/// The time to learn of a message. Ranks sleep between looks, so this is more than a network's own.
const LATENCY_US: f64 = 100.0;

/// The processes that `mpirun` started, as one machine. Give it to
/// [`RuntimeBuilder::cluster`](super::RuntimeBuilder::cluster).
///
/// Every rank must compile the same graphs, and start the same runs, in the same order. Inputs are
/// those that rank 0 sets. Callbacks and unpinned host nodes run on rank 0.
///
/// ```no_run
/// # use clflow::{Graph, Runtime, run::Cluster};
/// # let graph = Graph::new();
/// let cluster = Cluster::join()?;
/// let stats = Runtime::builder().cluster(&cluster).build()?.compile(&graph)?.run()?;
/// if cluster.rank() == 0 {
///     println!("{:?}", stats.traffic.launches_per_device);
/// }
/// # Ok::<(), clflow::Error>(())
/// ```
#[derive(Clone)]
pub struct Cluster {
    channel: Arc<Mutex<Channel>>,
    rank: usize,
    ranks: usize,
    network: Connection,
    pub(super) shares_outputs: bool,
}

impl Cluster {
    /// Starts MPI, which a process can do once, and needs the `mpi` feature. MPI ends when the last
    /// clone, runtime and pipeline is dropped, on any thread.
    ///
    /// A program that has started MPI itself, with `MPI_THREAD_MULTIPLE`, also ends it itself.
    pub fn join() -> Result<Self> {
        let channel = Channel::new(connect()?);
        Ok(Self {
            rank: channel.rank(),
            ranks: channel.ranks(),
            channel: Arc::new(Mutex::new(channel)),
            network: Connection { latency_us: LATENCY_US, ..Machine::default().network },
            shares_outputs: true,
        })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many processes there are.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// Tells the planner how fast data moves between two ranks. It assumes 12 GB/s and 100 µs.
    #[must_use]
    pub fn network(self, gb_s: f64, latency_us: f64) -> Self {
        Self { network: Connection { gb_s, latency_us }, ..self }
    }

    /// Whether each run ends by sending its outputs to every rank, as it does by default. If not, only
    /// rank 0 holds them and can read them.
    #[must_use]
    pub fn share_outputs(self, shares_outputs: bool) -> Self {
        Self { shares_outputs, ..self }
    }

    /// Waits for every rank to call this, and returns the small value that each gave, by rank.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.channel.lock().gather(Purpose::Gather, Ok(value))
    }

    /// A channel for one pipeline, if every rank has made its part of that.
    pub(super) fn open(&self, outcome: Result<()>) -> Result<Channel> {
        let mut channel = self.channel.lock();
        channel.agree(Purpose::Open, outcome.map(|()| 0))?;
        Ok(channel.fork())
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("rank", &self.rank)
            .field("ranks", &self.ranks)
            .finish_non_exhaustive()
    }
}

#[cfg(not(feature = "mpi"))]
fn connect() -> Result<Box<dyn wire::Wire>> {
    Err(crate::run::Error::Cluster("this build has no MPI; build clflow with `--features mpi`".into()))
}
