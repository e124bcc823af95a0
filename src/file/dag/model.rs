//! A DAG, whatever format it came from.

use serde::Serialize;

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
    pub(super) tasks: Vec<String>,
    pub(super) processors: Vec<String>,
    pub(super) problem: Problem,
}

impl Dag {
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
}
