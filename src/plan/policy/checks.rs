//! What can be said of a problem before it is scheduled.

use super::bound;
use super::network::Network;
use super::{Link, Problem, ProblemError};

impl Problem {
    /// A makespan that no schedule can beat: the larger of a critical-path bound and a load bound.
    ///
    /// # Panics
    /// If the tasks form a cycle.
    pub fn lower_bound(&self) -> f64 {
        bound::lower_bound(&Network::of(self))
    }

    /// Checks that the problem can be scheduled.
    ///
    /// # Errors
    /// Names a bad number, a task that can run nowhere, or a cycle.
    pub fn validate(&self) -> Result<(), ProblemError> {
        let is_amount = |value: f64| (0.0..f64::INFINITY).contains(&value);
        let mut worst = Link::FREE;
        for (at, &link) in self.links.iter().enumerate() {
            if !(link.bandwidth > 0.0 && is_amount(link.latency)) {
                let from = at / self.processors();
                let to = at % self.processors();
                return Err(ProblemError::Link { from, to, link });
            }
            worst.bandwidth = worst.bandwidth.min(link.bandwidth);
            worst.latency = worst.latency.max(link.latency);
        }
        let mut total = 0.0;
        for task in 0..self.tasks() {
            let costs = self.costs(task);
            if let Some(processor) = costs.iter().position(|&cost| cost < 0.0 || cost.is_nan()) {
                return Err(ProblemError::Cost { task, processor, cost: costs[processor] });
            }
            let finite = costs.iter().copied().filter(|cost| cost.is_finite());
            total += finite.reduce(|sum, cost| sum + cost).ok_or(ProblemError::Nowhere(task))?;
        }
        for &edge in self.edges() {
            if !is_amount(edge.data) {
                return Err(ProblemError::Data(edge));
            }
            total += worst.time(edge.data);
        }
        // Policies add and scale several such sums.
        if total > f64::MAX / 1e6 {
            return Err(ProblemError::Overflow);
        }
        Network::new(self).map(drop)
    }
}
