//! What can be wrong with a DAG file, in the file's own names.

use std::path::{Path, PathBuf};

use super::Dag;
use crate::plan::policy::ProblemError;

/// The most tasks of a cycle that a message lists.
const SHOWN: usize = 20;

/// Why a DAG file cannot be used. The message gives the file and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", .path.display())]
pub struct DagError {
    path: PathBuf,
    fault: Fault,
}

impl DagError {
    pub(super) fn new(path: &Path, fault: Fault) -> Self {
        Self { path: path.into(), fault }
    }

    /// Whether the file is in WfFormat, and so must be read with [`Dag::load_on`].
    pub fn needs_processors(&self) -> bool {
        matches!(self.fault, Fault::NeedsProcessors)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("cannot read the file: {0}")]
    Read(std::io::Error),
    #[error("{0}")]
    Json(#[from] serde_json::Error),
    #[error("this is not a DAG to schedule: it has neither `processors` nor, as in WfFormat, `workflow`")]
    NotADag,
    #[error("a WfFormat file has no processors of its own; give a machine to schedule it on")]
    NeedsProcessors,
    #[error("the file lists its own processors, so it takes no machine")]
    HasProcessors,
    #[error("{0}")]
    Content(String),
}

impl Fault {
    pub fn in_names(error: ProblemError, dag: &Dag) -> Self {
        let Dag { tasks, processors, .. } = dag;
        Self::Content(match error {
            ProblemError::Cycle(cycle) => {
                let mut hops: Vec<_> =
                    cycle.iter().take(SHOWN).map(|&at| format!("`{}`", tasks[at])).collect();
                if cycle.len() > SHOWN {
                    hops.push(format!("({} more)", cycle.len() - SHOWN));
                }
                format!(
                    "the tasks form a cycle: {} -> {}; remove one of its edges",
                    hops.join(" -> "),
                    hops[0]
                )
            }
            ProblemError::Nowhere(task) => format!("task `{}` can run on no processor", tasks[task]),
            ProblemError::Cost { task, processor, cost } => format!(
                "task `{}` costs {cost} on processor `{}`; a cost must be 0 or more",
                tasks[task], processors[processor]
            ),
            ProblemError::Data(edge) => format!(
                "the edge from `{}` to `{}` carries {}; data must be finite and 0 or more",
                tasks[edge.from], tasks[edge.to], edge.data
            ),
            ProblemError::Link { from, to, link } => format!(
                "the bandwidth from `{}` to `{}` is {}; it must be above 0",
                processors[from], processors[to], link.bandwidth
            ),
            ProblemError::Overflow => error.to_string(),
        })
    }
}
