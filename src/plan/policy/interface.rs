//! What every policy does.

use super::{Budget, Problem, Schedule};

/// A way of placing tasks on processors.
pub trait Policy: Send + Sync {
    /// The name shown in plans and messages.
    fn name(&self) -> &str;

    /// Places every task, searching for no longer than `budget` allows. The result must pass
    /// [`Schedule::check`].
    ///
    /// # Panics
    /// May panic if `problem` does not pass [`Problem::validate`].
    fn schedule(&self, problem: &Problem, budget: Budget) -> Schedule;
}

impl std::fmt::Debug for dyn Policy {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Policy").field(&self.name()).finish()
    }
}
