//! When an engine replaces its plan, and what it holds until then.

use crate::plan::Plan;
use crate::run::Result;
use crate::run::compiler_thread::CompilerThread;
use crate::run::learn::Trial;

/// A size is steady, and so worth a plan of its own, once it has had this many runs, and they have taken
/// about as long as a build.
const STEADY_RUNS: u64 = 8;
const STEADY_US: f64 = 500e3;

/// Why an engine plans again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    /// Its learner knows more. It changes plans only if that is predicted to pay.
    Learned,
    /// Its provisional plan has served.
    Served,
    /// The caller wants the best plan, and waits for its builds.
    Asked,
}

/// The next plan, while its generated program is being built.
pub(super) struct Successor {
    pub plan: CompilerThread<Result<Plan>>,
    pub trial: Option<Trial>,
}

/// The runs of a plan that was made in haste.
pub(super) struct Provisional {
    runs: u64,
    micros: f64,
    least_runs: u64,
    least_micros: f64,
}

impl Provisional {
    /// For a size that might not come again.
    pub fn for_new_size() -> Self {
        Self { runs: 0, micros: 0.0, least_runs: STEADY_RUNS, least_micros: STEADY_US }
    }

    /// For an [interim](crate::run::interim) plan, which is only meant for a pipeline that runs once.
    pub fn for_first_run() -> Self {
        Self { runs: 0, micros: 0.0, least_runs: 1, least_micros: 0.0 }
    }

    pub fn count(&mut self, runs: u64, micros: f64) {
        self.runs += runs;
        self.micros += micros;
    }

    pub fn has_served(&self) -> bool {
        self.runs >= self.least_runs && self.micros >= self.least_micros
    }

    /// How many more runs can go back to back before the engine looks again.
    pub fn stride(&self) -> u64 {
        self.runs.max(1)
    }
}
