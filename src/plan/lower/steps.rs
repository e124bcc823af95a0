//! Collects a block's steps and what each needs, leaving out the steps that would only wait.

use crate::plan::block::{Action, Step};
use crate::types::{Adjacency, Site};

/// A step that only waits for at most this many others is elided. Running it would cost a command or
/// a visit to the host.
const MOST_INHERITED: usize = 8;

pub(super) struct Steps {
    steps: Vec<Step>,
    needs: Adjacency,
    any_elided: bool,
}

impl Steps {
    pub fn with_capacity(steps: usize) -> Self {
        Self {
            steps: Vec::with_capacity(steps),
            needs: Adjacency::with_capacity(steps, 2 * steps),
            any_elided: false,
        }
    }

    /// Appends a step, and empties `needs`.
    #[inline]
    pub fn push(&mut self, mut step: Step, only_waits: bool, needs: &mut Vec<u32>) -> u32 {
        if self.any_elided {
            for at in 0..needs.len() {
                if self.steps[needs[at] as usize].elided {
                    needs.extend_from_slice(self.needs.row(needs[at]));
                }
            }
            needs.retain(|&need| !self.steps[need as usize].elided);
        }
        if needs.len() > 1 {
            needs.sort_unstable();
            needs.dedup();
        }
        if only_waits && needs.len() <= MOST_INHERITED {
            (step.elided, self.any_elided) = (true, true);
        } else if only_waits {
            let first = self.steps[needs[0] as usize].site;
            let together = needs.iter().all(|&need| self.steps[need as usize].site == first);
            step.site = if together { first } else { Site::HOST };
        }
        self.steps.push(step);
        self.needs.push(needs.drain(..))
    }

    pub fn join(&mut self, waits: &[u32]) -> u32 {
        let step = Step { action: Action::Join, site: Site::HOST, located: Step::AS_DECLARED, elided: false };
        self.push(step, true, &mut waits.to_vec())
    }

    pub fn finish(self) -> (Vec<Step>, Adjacency) {
        (self.steps, self.needs)
    }
}
