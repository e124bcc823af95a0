//! Why compiling or running failed.

use std::fmt;
use std::sync::Arc;

use crate::graph::{GraphError, Status};
use crate::opencl;
pub(crate) use crate::types::panic::{catch, discard};

/// The result of a call to the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to compile or run a graph.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The graph, or something given to it, was refused. Nothing ran.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// The run was refused, because an input has no contents.
    #[error("the input `{0}` has not been given contents")]
    InputNotSet(String),
    /// The driver failed outside any one node, or is missing.
    #[error(transparent)]
    OpenCl(#[from] opencl::Error),
    /// A node, a transfer or a callback failed. This was the first to.
    #[error("{what} failed: {cause}")]
    #[non_exhaustive]
    Failed {
        /// What failed, such as ``node `blur` ``.
        what: String,
        /// What it returned, or the message of its panic.
        cause: Arc<dyn std::error::Error + Send + Sync>,
        #[doc(hidden)]
        guard: CauseGuard,
    },
    /// The run was cancelled.
    #[error("the run was cancelled")]
    Cancelled,
    /// The run was cancelled at its deadline.
    #[error("the run passed its deadline")]
    DeadlinePassed,
    /// An output was read after a run that did not finish writing it.
    #[error("`{buffer}` is incomplete, because {cause}")]
    #[non_exhaustive]
    Spoiled {
        /// The output's name.
        buffer: String,
        /// How that run ended.
        cause: Box<Error>,
    },
    /// A host node or callback tried to wait for its own pipeline.
    #[error("a host node or callback cannot use or wait for its own pipeline, which is waiting for it")]
    OwnPipeline,
    /// The host has no memory or thread to give.
    #[error("the host cannot provide {0}")]
    Exhausted(String),
    /// Another rank of the cluster had this error.
    #[error("on rank {rank}: {message}")]
    #[non_exhaustive]
    Remote {
        /// Which rank.
        rank: usize,
        /// What its error says.
        message: String,
        /// Whether that [is a refusal](Self::is_refusal).
        refused: bool,
    },
    /// The ranks of a cluster cannot do this together, or there is no cluster.
    #[error("{0}")]
    Cluster(String),
}

crate::types::debug_as_display!(Error);

impl Error {
    /// How a run with this error ended.
    pub fn status(&self) -> Status {
        match self {
            Self::Cancelled | Self::DeadlinePassed => Status::Cancelled,
            _ => Status::Failed,
        }
    }

    /// Whether the graph, its data or the machine was refused, so that nothing ran.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::OpenCl(opencl::Error::Call { .. } | opencl::Error::LaunchFailed { .. }) => false,
            Self::Graph(_) | Self::InputNotSet(_) | Self::OpenCl(_) | Self::Cluster(_) => true,
            Self::Remote { refused, .. } => *refused,
            _ => false,
        }
    }

    pub(crate) fn failed(what: String, cause: impl Into<crate::graph::HostError>) -> Self {
        let cause: Arc<_> = cause.into().into();
        Self::Failed { what, guard: CauseGuard(Some(Arc::clone(&cause))), cause }
    }

    pub(crate) fn no_thread(cause: std::io::Error) -> Self {
        Self::Exhausted(format!("a thread: {cause}"))
    }

    pub(crate) fn spoiled(buffer: &str, cause: &Self) -> Self {
        Self::Spoiled { buffer: buffer.into(), cause: Box::new(cause.clone()) }
    }
}

/// A second owner of the user's error, which is dropped after the first. Any of our threads may hold the
/// last clone of an [`Error`], and must outlive a panic in the destructor of its cause.
#[derive(Clone)]
pub struct CauseGuard(Option<Arc<dyn std::error::Error + Send + Sync>>);

impl Drop for CauseGuard {
    fn drop(&mut self) {
        discard(self.0.take());
    }
}

impl fmt::Debug for CauseGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
