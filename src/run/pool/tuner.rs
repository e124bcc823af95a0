//! Picks the mode in which a run starts, from the times of earlier runs.
//!
//! A mode that could win is tried once; then the fastest is kept. The others get another try ever
//! more rarely, and at once when the costs of the tasks change. All costs are nanoseconds a task.

/// Tasks cheaper than this are never worth moving to another core: one cache miss costs as much.
const CHEAP: f32 = 50.0;
/// Tasks dearer than this leave solo mode in the middle of a run. Cheap ones reach less on a cold cache.
pub(super) const COSTLY: f32 = 200.0;
/// Stealing costs more than it gains on tasks cheaper than this.
const WORTH_STEALING: f32 = 150.0;
/// Beside tasks dearer than this, stealing costs nothing, and it balances best.
pub(super) const COARSE: f32 = 20_000.0;
/// A run shorter than this is over before other threads can help.
pub(super) const SHORT_RUN: f32 = 15_000.0;
/// Tasks that take this much each when spread over a few threads are coarse on one.
const COARSE_WHEN_SPREAD: f32 = COARSE / 4.0;
/// A parallel run shorter than this may be mostly the time that its threads take to wake.
const SHORT_WHEN_SPREAD: f32 = SHORT_RUN * 8.0;
/// How much slower one run can make a mode seem, so that it takes several bad runs to lose.
const MOST_SLOWING: f32 = 1.25;
/// Costs that differ by this factor are of other tasks, and not only noise.
const CHANGE: f32 = 2.0;
/// The first tries are repeated after this many runs: one for each mode.
const FIRST_RUNS: u32 = 3;
/// Then the gap grows by this factor each time, so that few runs of a short job are tries.
const BACK_OFF: u32 = 4;
/// With this gap, the tries of the two modes that have lost are under 1% of the runs.
const MOST_RUNS_BETWEEN_TRIES: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RunMode {
    Solo,
    Lanes,
    Stealing,
}

#[derive(Clone, Copy, Debug)]
struct ModeRecord {
    /// Its latest cost, as far as that is believed.
    cost: Option<f32>,
    is_due_a_try: bool,
}

#[derive(Debug)]
pub(super) struct Tuner {
    tasks: f32,
    /// By mode.
    records: [ModeRecord; 3],
    runs_to_next_try: u32,
    runs_between_tries: u32,
}

impl Tuner {
    pub fn new(tasks: u32) -> Self {
        Self {
            tasks: tasks as f32,
            records: [ModeRecord { cost: None, is_due_a_try: true }; 3],
            runs_to_next_try: FIRST_RUNS,
            runs_between_tries: FIRST_RUNS,
        }
    }

    fn of(&self, mode: RunMode) -> ModeRecord {
        self.records[mode as usize]
    }

    fn of_mut(&mut self, mode: RunMode) -> &mut ModeRecord {
        &mut self.records[mode as usize]
    }

    /// What a task costs on one thread, as far as is known.
    pub fn solo_cost(&self) -> Option<f32> {
        self.of(RunMode::Solo).cost
    }

    pub fn choose(&self) -> RunMode {
        let Some(solo_cost) = self.solo_cost() else { return RunMode::Solo };
        if solo_cost < CHEAP || solo_cost * self.tasks < SHORT_RUN {
            return RunMode::Solo;
        }
        let cost_of = |mode| self.of(mode).cost.unwrap_or(solo_cost);
        let parallel_cost = cost_of(RunMode::Lanes).min(cost_of(RunMode::Stealing));
        // A try of solo mode would hold up coarse tasks, but fine ones soon leave it.
        let may_be_fine =
            parallel_cost < COARSE_WHEN_SPREAD || parallel_cost * self.tasks < SHORT_WHEN_SPREAD;
        let tries_solo = self.of(RunMode::Solo).is_due_a_try && may_be_fine;
        let parallel = self.parallel_mode(solo_cost);
        if tries_solo || self.has_lost(parallel, solo_cost) { RunMode::Solo } else { parallel }
    }

    /// The mode in which to spread tasks of that cost.
    pub fn parallel_mode(&self, cost: f32) -> RunMode {
        // A mode that is due a try ranks first, since `None` is less than any cost.
        let rank = |mode| self.of(mode).cost.filter(|_| !self.of(mode).is_due_a_try);
        let lanes_win = cost < COARSE && rank(RunMode::Lanes) <= rank(RunMode::Stealing);
        if cost < WORTH_STEALING || lanes_win { RunMode::Lanes } else { RunMode::Stealing }
    }

    fn has_lost(&self, mode: RunMode, solo_cost: f32) -> bool {
        let record = self.of(mode);
        !record.is_due_a_try && record.cost.is_some_and(|cost| cost >= solo_cost)
    }

    /// Whether to leave solo mode on meeting tasks of that cost: not if solo has won with them.
    pub fn is_worth_spreading(&self, cost: f32) -> bool {
        let is_familiar = self.solo_cost().is_some_and(|known| !differ(known, cost));
        !is_familiar || !self.has_lost(self.parallel_mode(cost), cost)
    }

    pub fn record(&mut self, mode: RunMode, cost: f32) {
        let before = self.of(mode).cost;
        // One hiccup of the machine can spoil a run of cheap tasks, or of threads that wait for each other.
        let is_sure = mode == RunMode::Solo && cost >= COSTLY;
        let believed = match before {
            Some(before) if !is_sure => cost.min(before * MOST_SLOWING),
            _ => cost,
        };
        if before.is_some_and(|before| differ(before, cost)) {
            if mode != RunMode::Solo {
                // Solo mode tells whether the tasks have changed, or only the load on the machine.
                self.of_mut(RunMode::Solo).is_due_a_try = true;
            } else if believed == cost {
                *self = Self::new(self.tasks as u32);
            }
        }
        // The very first run also pays for cold caches and fresh pages.
        let is_due_a_try = mode == RunMode::Solo && before.is_none();
        *self.of_mut(mode) = ModeRecord { cost: Some(believed), is_due_a_try };
    }

    pub fn end_run(&mut self) {
        self.runs_to_next_try -= 1;
        if self.runs_to_next_try > 0 {
            return;
        }
        if self.runs_between_tries == FIRST_RUNS {
            // The first try of lanes also paid for starting the threads, so its second comes early.
            self.of_mut(RunMode::Lanes).is_due_a_try = true;
        } else {
            self.records.iter_mut().for_each(|record| record.is_due_a_try = true);
        }
        self.runs_between_tries = (self.runs_between_tries * BACK_OFF).min(MOST_RUNS_BETWEEN_TRIES);
        self.runs_to_next_try = self.runs_between_tries;
    }
}

fn differ(a: f32, b: f32) -> bool {
    a > CHANGE * b || b > CHANGE * a
}
