//! Abstract DAGs in JSON: costs and data sizes, but nothing to run. `docs/placement.md` has the formats.
//!
//! Invariant: a [`Dag`]'s problem is valid, and its tasks and processors have distinct names.

mod error;
mod instance;
mod names;
mod wfformat;

use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub use error::DagError;
use error::Fault;

use crate::plan::policy::{Problem, Schedule};

/// A processor for a WfFormat file, which records run times but no machine to schedule on.
///
/// Data between two processors goes through the host, so it crosses both of their links in turn.
#[derive(Clone, Debug, PartialEq)]
pub struct Processor {
    /// Its name in the schedule.
    pub name: String,
    /// A task takes its recorded time divided by this.
    pub speed: f64,
    /// Bytes per second to and from the host. Infinite for one that shares the host's memory.
    pub bandwidth: f64,
    /// Seconds that each transfer to or from the host takes beyond that.
    pub latency: f64,
}

/// A placement problem with the names that its file gave.
#[derive(Clone, Debug, PartialEq)]
pub struct Dag {
    tasks: Vec<String>,
    processors: Vec<String>,
    problem: Problem,
}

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

    /// The tasks' names, by index.
    pub fn tasks(&self) -> &[String] {
        &self.tasks
    }

    /// The processors' names, by index.
    pub fn processors(&self) -> &[String] {
        &self.processors
    }

    /// What a policy takes.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// A schedule of this DAG as JSON, with its makespan and the problem's lower bound.
    ///
    /// # Panics
    /// If the schedule names a processor that the DAG does not have.
    pub fn schedule_json(&self, schedule: &Schedule) -> String {
        #[derive(Serialize)]
        struct Document<'a> {
            makespan: f64,
            lower_bound: f64,
            tasks: Vec<Task<'a>>,
        }
        #[derive(Serialize)]
        struct Task<'a> {
            name: &'a str,
            processor: &'a str,
            start: f64,
            end: f64,
        }
        let tasks = self.tasks.iter().zip(&schedule.tasks).map(|(name, placed)| Task {
            name,
            processor: &self.processors[placed.processor],
            start: placed.start,
            end: placed.end,
        });
        let makespan = schedule.makespan();
        // Where the two are equal, their sums may still round differently.
        let lower_bound = self.problem.lower_bound().min(makespan);
        serde_json::to_string_pretty(&Document { makespan, lower_bound, tasks: tasks.collect() })
            .expect("strings and numbers always serialise")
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
