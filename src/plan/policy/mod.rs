//! Placement policies: which processor runs each task of a weighted DAG, and when.
//!
//! A [`Policy`] turns a [`Problem`] into a [`Schedule`]. Policies read no clock: the same problem and
//! [`Budget`] always give the same schedule.
//!
//! ```
//! use clflow::plan::policy::{Budget, Policy, Problem, Refine};
//!
//! let mut problem = Problem::new(2);
//! problem.set_link(0, 1, 4.0, 0.0);
//! let decode = problem.add_task(&[2.0, 5.0]);
//! let filter = problem.add_task(&[9.0, 1.0]);
//! problem.add_edge(decode, filter, 6.0);
//! problem.validate()?;
//!
//! let schedule = Refine.schedule(&problem, Budget::DEFAULT);
//! assert_eq!(schedule.makespan(), 4.5);
//! # Ok::<(), clflow::plan::policy::ProblemError>(())
//! ```

mod bound;
mod budget;
mod checks;
mod classic;
mod interface;
mod list;
mod network;
mod problem;
mod refine;
mod schedule;
mod search;
mod sweep;
mod timeline;

use std::sync::Arc;

pub use budget::Budget;
pub use classic::{Heft, Peft, RoundRobin};
pub use interface::Policy;
pub use problem::{Edge, Link, Problem, ProblemError};
pub use refine::Refine;
pub use schedule::{Placed, Schedule, ScheduleError};

use crate::types::did_you_mean;

/// The names that [`by_name`] knows.
pub const NAMES: [&str; 4] = ["default", "heft", "peft", "round-robin"];

/// A name that no built-in policy has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no policy `{name}` (the policies are {}){}", NAMES.join(", "), did_you_mean(.name, NAMES))]
pub struct UnknownPolicy {
    name: String,
}

/// Returns the built-in policy with this name.
///
/// # Errors
/// If `name` is not one of [`NAMES`].
pub fn by_name(name: &str) -> Result<Arc<dyn Policy>, UnknownPolicy> {
    let all: [Arc<dyn Policy>; NAMES.len()] =
        [Arc::new(Refine), Arc::new(Heft), Arc::new(Peft), Arc::new(RoundRobin)];
    all.into_iter().find(|policy| policy.name() == name).ok_or_else(|| UnknownPolicy { name: name.into() })
}
