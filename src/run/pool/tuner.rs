//! Picks the mode in which a run starts, from the times of earlier runs.
//!
//! A mode that could win is tried once; then the fastest is kept. The others get another try ever
//! more rarely, and at once when the costs of the tasks change. All times are nanoseconds a task.

/// Tasks cheaper than this are never worth moving to another core.
const CHEAP: f32 = 50.0;
/// Tasks dearer than this leave solo mode in the middle of a run.
pub(super) const COSTLY: f32 = 200.0;
/// Stealing costs more than it gains on tasks cheaper than this.
const WORTH_STEALING: f32 = 150.0;
/// Beside tasks dearer than this, stealing costs nothing, and it balances best.
pub(super) const COARSE: f32 = 20_000.0;
/// A run shorter than this is over before other threads can help.
pub(super) const SHORT_RUN: f32 = 15_000.0;
/// How much slower one run can make a mode seem.
const MOST_SLOWING: f32 = 1.25;
/// The most runs between two tries of a mode that has lost.
const MOST_RUNS_BETWEEN_TRIES: u32 = 256;
const FIRST_RUNS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    Solo,
    Lanes,
    Stealing,
}

#[derive(Debug)]
pub(super) struct Tuner {
    tasks: f32,
    /// The latest time of each mode.
    pace: [Option<f32>; 3],
    /// Modes that are due a try.
    due: [bool; 3],
    runs_to_next_try: u32,
    runs_between_tries: u32,
}

impl Tuner {
    pub fn new(tasks: u32) -> Self {
        Self {
            tasks: tasks as f32,
            pace: [None; 3],
            due: [true; 3],
            runs_to_next_try: FIRST_RUNS,
            runs_between_tries: FIRST_RUNS,
        }
    }

    /// What a task costs on one thread, as far as is known.
    pub fn cost(&self) -> Option<f32> {
        self.pace[Mode::Solo as usize]
    }

    pub fn choose(&self) -> Mode {
        let Some(cost) = self.cost() else { return Mode::Solo };
        if cost < CHEAP || cost * self.tasks < SHORT_RUN {
            return Mode::Solo;
        }
        let mode = self.parallel(cost);
        let [_, lanes, stealing] = self.pace.map(|pace| pace.unwrap_or(cost));
        let parallel = lanes.min(stealing);
        // A try of solo mode would hold up coarse tasks, but fine ones soon leave it.
        let may_be_fine = parallel < COARSE / 4.0 || parallel * self.tasks < SHORT_RUN * 8.0;
        let has_lost = !self.due[mode as usize] && self.pace[mode as usize] >= Some(cost);
        if self.due[Mode::Solo as usize] && may_be_fine || has_lost {
            return Mode::Solo;
        }
        mode
    }

    /// The mode in which to spread tasks of that cost.
    pub fn parallel(&self, cost: f32) -> Mode {
        let rank = |mode: Mode| if self.due[mode as usize] { None } else { self.pace[mode as usize] };
        if cost < WORTH_STEALING || cost < COARSE && rank(Mode::Lanes) <= rank(Mode::Stealing) {
            Mode::Lanes
        } else {
            Mode::Stealing
        }
    }

    /// Whether to leave solo mode on meeting tasks of that cost: not if solo has won with them.
    pub fn is_worth_spreading(&self, cost: f32) -> bool {
        let mode = self.parallel(cost) as usize;
        let is_familiar = self.cost().is_some_and(|known| !differ(known, cost));
        !is_familiar || self.due[mode] || self.pace[mode] < Some(cost)
    }

    pub fn record(&mut self, mode: Mode, pace: f32) {
        let before = self.pace[mode as usize];
        // One hiccup of the machine can spoil a run of cheap tasks, or of threads that wait for each other.
        let is_sure = mode == Mode::Solo && pace >= COSTLY;
        let believed = before.filter(|_| !is_sure).map_or(pace, |before| pace.min(before * MOST_SLOWING));
        self.pace[mode as usize] = Some(believed);
        if before.is_some_and(|before| differ(before, pace)) {
            // Solo mode tells whether the tasks have changed, or only the load on the machine.
            match mode {
                Mode::Solo if !is_sure && pace > believed => {}
                Mode::Solo => *self = Self { pace: [Some(pace), None, None], ..Self::new(self.tasks as u32) },
                _ => self.due[Mode::Solo as usize] = true,
            }
        }
        // The very first run also pays for cold caches and fresh pages.
        self.due[mode as usize] = mode == Mode::Solo && before.is_none();
    }

    pub fn end_run(&mut self) {
        self.runs_to_next_try -= 1;
        if self.runs_to_next_try == 0 {
            // The first try of lanes also paid for starting the threads, so its second comes early.
            let is_early = self.runs_between_tries == FIRST_RUNS;
            self.due = [self.due[0] || !is_early, true, self.due[2] || !is_early];
            self.runs_between_tries = (self.runs_between_tries * 4).min(MOST_RUNS_BETWEEN_TRIES);
            self.runs_to_next_try = self.runs_between_tries;
        }
    }
}

fn differ(a: f32, b: f32) -> bool {
    a > 2.0 * b || b > 2.0 * a
}
