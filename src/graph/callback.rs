//! What a completion callback is told.

use std::fmt;
use std::sync::Arc;

use crate::types::Site;

/// How a node or a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    /// It ran to its end.
    Done,
    /// It returned an error, panicked, or the driver refused it.
    Failed,
    /// It did not run: something that it depends on failed, or its branch was not taken.
    Skipped,
    /// It did not run: the run was cancelled or passed its deadline.
    Cancelled,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
        })
    }
}

/// The end of one node, as its callback sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Completion<'a> {
    /// The node's label.
    pub node: &'a str,
    /// Where it was to run. For a kernel that was split, where its first part was.
    pub device: Site,
    /// How it ended.
    pub status: Status,
}

#[derive(Clone)]
pub(crate) struct Callback {
    /// What a graph file calls it; a callback without a name cannot be saved.
    pub name: Option<String>,
    pub function: Arc<dyn Fn(&Completion<'_>) + Send + Sync>,
}
