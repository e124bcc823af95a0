//! Abstract DAGs in JSON: costs and data sizes, but nothing to run. `docs/placement.md` has the formats.
//!
//! Invariant: a [`Dag`]'s problem is valid, and its tasks and processors have distinct names.

mod error;
mod instance;
mod model;
mod names;
mod wfformat;

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

pub use error::DagError;
use error::Fault;
pub use model::{Dag, Processor};

impl Dag {
    /// Reads a file that lists its own processors.
    ///
    /// # Errors
    /// If the file cannot be read or scheduled, or is in WfFormat: see [`DagError::needs_processors`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self, DagError> {
        Self::read(path.as_ref(), None)
    }

    /// Reads a WfFormat file, to be scheduled on `processors`. Times are in seconds.
    ///
    /// # Errors
    /// If the file cannot be read or scheduled, or lists processors of its own.
    pub fn load_on(path: impl AsRef<Path>, processors: &[Processor]) -> Result<Self, DagError> {
        Self::read(path.as_ref(), Some(processors))
    }

    fn read(path: &Path, processors: Option<&[Processor]>) -> Result<Self, DagError> {
        let text = std::fs::read_to_string(path).map_err(Fault::Read);
        text.and_then(|text| Self::parse(&text, processors)).map_err(|fault| DagError::new(path, fault))
    }

    fn parse(text: &str, processors: Option<&[Processor]>) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object that describes a DAG")]
        struct Kind {
            workflow: Option<IgnoredAny>,
            processors: Option<IgnoredAny>,
        }
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let kind: Kind = serde_json::from_str(text)?;
        let dag = match (kind.processors, kind.workflow, processors) {
            (Some(_), _, None) => instance::parse(text)?,
            (Some(_), _, Some(_)) => return Err(Fault::HasProcessors),
            (None, Some(_), Some(processors)) => wfformat::parse(text, processors)?,
            (None, Some(_), None) => return Err(Fault::NeedsProcessors),
            (None, None, _) => return Err(Fault::NotADag),
        };
        dag.problem.validate().map_err(|error| Fault::in_names(error, &dag))?;
        Ok(dag)
    }
}
