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
    any_on_device: bool,
}

impl Steps {
    pub fn with_capacity(steps: usize, needs: usize) -> Self {
        Self {
            steps: Vec::with_capacity(steps),
            needs: Adjacency::with_capacity(steps, needs),
            any_elided: false,
            any_on_device: false,
        }
    }

    /// The id that the next step will get.
    #[inline]
    pub fn next(&self) -> u32 {
        self.steps.len() as u32
    }

    /// Appends a step, and empties `needs`.
    #[inline(always)]
    pub fn push(&mut self, mut step: Step, only_waits: bool, needs: &mut Vec<u32>) -> u32 {
        if self.any_elided {
            for at in 0..needs.len() {
                if self.steps[needs[at] as usize].elided {
                    needs.extend_from_slice(self.needs.row(needs[at]));
                }
            }
            needs.retain(|&need| !self.steps[need as usize].elided);
        }
        if !needs.is_sorted_by(|a, b| a < b) {
            needs.sort_unstable();
            needs.dedup();
        }
        self.any_on_device |= step.site.device().is_some();
        if self.any_on_device && (2..=MOST_INHERITED).contains(&needs.len()) {
            self.drop_implied_waits(step.site, needs);
        }
        if only_waits && needs.len() <= MOST_INHERITED {
            step.elided = true;
            self.any_elided = true;
        } else if only_waits {
            let first = self.steps[needs[0] as usize].site;
            let together = needs.iter().all(|&need| self.steps[need as usize].site == first);
            step.site = if together { first } else { Site::HOST };
        }
        self.steps.push(step);
        let id = self.needs.push(needs.iter().copied());
        needs.clear();
        id
    }

    /// The host waits for each command that a step elsewhere needs, so one is dropped if another of the
    /// needs follows it directly, as a download follows its kernel.
    fn drop_implied_waits(&self, site: Site, needs: &mut Vec<u32>) {
        let all = smallvec::SmallVec::<[u32; MOST_INHERITED]>::from_slice(needs);
        needs.retain(|need| {
            let there = self.steps[*need as usize].site;
            let implies = |&other: &u32| self.needs.row(other).binary_search(need).is_ok();
            there == site || there.device().is_none() || !all.iter().any(implies)
        });
    }

    pub fn join(&mut self, waits: &[u32]) -> u32 {
        let step = Step { action: Action::Join, site: Site::HOST, located: Step::AS_DECLARED, elided: false };
        self.push(step, true, &mut waits.to_vec())
    }

    pub fn finish(mut self) -> (Vec<Step>, Adjacency) {
        self.steps.shrink_to_fit();
        self.needs.shrink_to_fit();
        (self.steps, self.needs)
    }
}
