//! Simulates the proposed placements, and keeps everything on one device unless another is better.

use super::layout::{Arrangement, Layout};
use super::machine::eligible::Eligibility;
use super::place::{Candidate, Placement, Proposals, Refusal};
use super::simulate::{self, Forecast};
use super::{Machine, cost, lower};
use crate::types::DeviceKind;

/// To be chosen, a placement must be predicted to take at most this part of the time on one device. A smaller
/// gain is within the error of the model.
const CLEARLY_BETTER: f64 = 0.92;
/// Equal devices share work even if that is predicted to take this much longer, as it is when they
/// share their cores, provided that a run is this long. Their driver may well have more in reserve.
/// GPUs do so only if no data passes between them.
const NO_WORSE: f64 = 1.08;
const LONG_RUN_US: f64 = 250.0;
/// The runs that a plan for a described machine is meant for: enough that what is paid once hardly counts.
const MANY_RUNS: f64 = 1000.0;

/// The placement that won, with its layout.
pub(super) struct Chosen {
    pub placement: Placement,
    pub layout: Layout,
}

/// Predicted microseconds for a candidate.
#[derive(Clone, Copy)]
struct Score {
    /// For a run, with its share of what is paid once.
    mean_us: f64,
    /// For each run after the first.
    later_us: f64,
    once_us: f64,
}

/// A candidate that has been laid out and simulated.
struct Trial {
    candidate: Candidate,
    layout: Layout,
    score: Score,
}

struct Referee<'a> {
    judge: &'a Eligibility<'a>,
    /// The machine that simulations use.
    doubting: Machine,
    runs: f64,
}

/// Fails if the first proposal does not fit in memory. A rival that does not is passed over.
pub(super) fn choose(judge: &Eligibility<'_>, proposals: Proposals) -> Result<Chosen, Refusal> {
    let (home, rivals) = match proposals {
        Proposals::Only(placement) => return Ok(Chosen { layout: lay_out(judge, &placement)?, placement }),
        Proposals::Several { home, rivals } => (home, rivals),
    };
    let layout = lay_out(judge, &home.placement)?;
    let runs = judge.machine.learned.runs.unwrap_or(MANY_RUNS);
    let referee = Referee { judge, doubting: cost::doubting(judge.machine), runs };
    let (Some(rival), scores) = referee.best_of(rivals) else {
        return Ok(Chosen { placement: home.placement, layout });
    };

    // Simulating one device is spared if the rival beats even its bound.
    let score = if rival.score.mean_us < CLEARLY_BETTER * home.least_us {
        Score { mean_us: home.least_us, later_us: home.least_us, once_us: home.once_us }
    } else {
        referee.score(&home, &layout)
    };
    let home = Trial { candidate: home, layout, score };
    let margin = if referee.should_share(&rival, home.score) { NO_WORSE } else { CLEARLY_BETTER };
    let rival_wins = rival.score.mean_us < margin * home.score.mean_us;
    let (winner, loser) = if rival_wins { (rival, home) } else { (home, rival) };

    let mut placement = winner.candidate.placement;
    let verdict = &mut placement.verdict;
    verdict.rival = Some(loser.score.later_us / winner.score.later_us);
    let waits = scores.iter().filter_map(|other| runs_to_repay(*other, winner.score));
    verdict.pays_after = waits.chain(verdict.pays_after).reduce(f64::min);
    Ok(Chosen { placement, layout: winner.layout })
}

fn lay_out(judge: &Eligibility<'_>, placement: &Placement) -> Result<Layout, Refusal> {
    Layout::new(judge.work, placement, judge.machine, judge.options)
}

/// After how many runs a candidate that costs more to set up would be clearly better than the winner.
fn runs_to_repay(other: Score, winner: Score) -> Option<f64> {
    let gain = CLEARLY_BETTER * winner.later_us - other.later_us;
    let outlay = other.once_us - winner.once_us;
    (gain > 0.0 && outlay > 0.0).then(|| outlay / gain)
}

impl Referee<'_> {
    fn arrange<'s>(&'s self, candidate: &'s Candidate, layout: &'s Layout) -> Arrangement<'s> {
        let Eligibility { work, options, .. } = *self.judge;
        Arrangement { work, machine: &self.doubting, options, placement: &candidate.placement, layout }
    }

    fn score(&self, candidate: &Candidate, layout: &Layout) -> Score {
        let Forecast { first_us, later_us } = if candidate.is_sketched {
            Forecast { first_us: candidate.least_us, later_us: candidate.least_us }
        } else {
            simulate::predict(self.arrange(candidate, layout))
        };
        let total_us = candidate.once_us + first_us + (self.runs - 1.0) * later_us;
        Score { mean_us: total_us / self.runs, later_us, once_us: candidate.once_us }
    }

    /// The best that fits in memory, and the score of each that was simulated.
    fn best_of(&self, mut candidates: Vec<Candidate>) -> (Option<Trial>, Vec<Score>) {
        // The best sketch then spares the others their layouts.
        if candidates.iter().all(|candidate| candidate.is_sketched) {
            candidates.sort_by(|a, b| a.least_us.total_cmp(&b.least_us));
        }
        let mut best = None::<Trial>;
        let mut scores = Vec::new();
        for candidate in candidates {
            if best.as_ref().is_some_and(|best| best.score.mean_us <= candidate.least_us) {
                continue;
            }
            let Ok(layout) = lay_out(self.judge, &candidate.placement) else { continue };
            let score = self.score(&candidate, &layout);
            scores.push(score);
            if best.as_ref().is_none_or(|best| score.mean_us < best.score.mean_us) {
                best = Some(Trial { candidate, layout, score });
            }
        }
        (best, scores)
    }

    /// Whether a rival that is about as fast as one device should be taken anyway; see [`NO_WORSE`].
    fn should_share(&self, rival: &Trial, home: Score) -> bool {
        let is_close = (CLEARLY_BETTER..NO_WORSE).contains(&(rival.score.mean_us / home.mean_us));
        let has_gpu = self.doubting.devices.iter().any(|device| device.kind == DeviceKind::Gpu);
        let passes_data =
            || lower::traffic(self.arrange(&rival.candidate, &rival.layout)).bytes_between_devices > 0;
        is_close && rival.candidate.among_equals && home.later_us > LONG_RUN_US && !(has_gpu && passes_data())
    }
}
