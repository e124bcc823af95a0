//! Decides when a size has stayed for long enough to be planned for in full.

/// A size is steady, and so worth a plan of its own, once it has had this many runs, and they have taken
/// about as long as a build.
const STEADY_RUNS: u64 = 8;
const STEADY_US: f64 = 500e3;

/// The runs of a plan that was made in haste, for a size that might not come again.
#[derive(Default)]
pub(super) struct Provisional {
    runs: u64,
    micros: f64,
}

impl Provisional {
    pub fn count(&mut self, runs: u64, micros: f64) {
        self.runs += runs;
        self.micros += micros;
    }

    pub fn is_steady(&self) -> bool {
        self.runs >= STEADY_RUNS && self.micros >= STEADY_US
    }

    /// How many more runs can go back to back before it may be steady.
    pub fn stride(&self) -> u64 {
        self.runs.max(1)
    }
}
