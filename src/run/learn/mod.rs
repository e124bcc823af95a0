//! Learns what kernels cost from runs as they happen, and decides when to plan again.
//!
//! Whatever costs time is put off until the pipeline has run for long enough to afford it: timing its
//! steps, planning, calibrating, opening another device and moving its data. The engine does those;
//! a [`Learner`] only keeps the accounts.

mod calibrate;
mod measure;
mod store;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::measure::Measured;
pub(super) use self::store::Store;
use crate::graph::NodeId;
use crate::plan::cost::{self, Evidence};
use crate::plan::ir::{WorkId, ids};
use crate::plan::timeline::profile::Execution;
use crate::plan::{Machine, Plan};
use crate::run::{Runtime, tune};
use crate::types::{DeviceKind, Number, Site};

/// The runs that a new pipeline is expected to make, and that one which cannot learn is.
const FIRST_RUNS: f64 = 8.0;
const FIXED_RUNS: f64 = 1000.0;
/// One that has made some runs is expected to make this many times as many again.
const LIFE: f64 = 4.0;
/// Steps are timed for at most this many runs in a row, and this many rounds of a loop in each.
const TIMED_RUNS: u32 = 3;
const TIMED_ROUNDS: u32 = 3;
/// Timing stops once a run lowers the total by less than this part.
const SETTLED: f64 = 0.1;
/// Costs that are off by less than this part of the total cannot matter.
const WRONG: f64 = 0.1;
/// The microseconds of running that pay for timing one kernel whose cost is known, and for planning one node.
const RUN_PER_TIMING: f64 = 2000.0;
const RUN_PER_NODE: f64 = 50.0;
/// Devices of different models are calibrated after this long, which is once in their lives.
const CALIBRATE_AFTER_US: f64 = 20e6;
/// Runs that take this many times as long or as short, for this long, are timed again.
const DRIFT: f64 = 2.0;
const DRIFT_US: f64 = 50e3;
/// Merged launches are doubted after this long, which is about what one more plan costs to set up.
const UNMERGE_AFTER_US: f64 = 200e3;
/// A plan that nothing speaks for must take at most this part of the time.
const CLEAR_WIN: f64 = 0.8;
/// A run that takes longer is hardly slowed by the timing of its steps, so two tell a plan's pace.
const LONG_RUN_US: f64 = 20e3;
/// About what tuning one kernel takes. A CPU's driver compiles slowly, and on the cores that runs need.
const TUNING_US: f64 = 250e3;
const CPU_TUNING_US: f64 = 2e6;
/// How often a pipeline looks whether the builds for tuning are over.
const TUNING_POLL_US: f64 = 20e3;
/// Above this many launches, their events would take too much memory.
const MOST_LAUNCHES: usize = 200_000;

/// The runs that setting up a device must be repaid in, when a graph is compiled.
pub(super) fn first_outlook(learns: bool) -> f64 {
    if learns { FIRST_RUNS } else { FIXED_RUNS }
}

/// What the engine should do before the next run.
pub(super) enum Due {
    Calibrate,
    Review,
    /// The optimiser's merged launches may be slower than those they replaced.
    TryUnmerged,
    /// The pipeline has run for long enough to afford the next step of tuning its kernels.
    Tune,
    /// The plan before this one was faster, whatever the estimates say.
    GoBack(Arc<Plan>),
}

/// Why a plan is tried, which decides how well it must do to stay.
#[derive(Clone, Copy)]
pub(super) enum Trial {
    /// It is predicted to be faster, and stays unless it is clearly slower.
    OfPrediction,
    /// Nothing says that it is faster, so it stays only if it clearly is.
    OfDoubt,
}

/// The plan before the one on trial.
struct Former {
    plan: Arc<Plan>,
    pace: f64,
    trial: Trial,
}

/// For how long, and in how many reports in a row, runs have been far from the pace that they were timed at.
#[derive(Default)]
struct Drift {
    micros: f64,
    reports: u32,
}

pub(super) struct Learner {
    runtime: Runtime,
    /// Whether other costs could give another plan.
    adapts: bool,
    calibrates: bool,
    /// The runs so far, and their microseconds.
    runs: f64,
    spent: f64,
    /// The runs of the current plan, and the least time of one.
    plan_runs: f64,
    pace: f64,
    former: Option<Former>,
    /// The costs that the plan was last judged by.
    basis: Machine,
    /// The value of `spent` at which to time the steps, and at which to plan again.
    time_at: f64,
    review_at: f64,
    /// The value of `spent` at which to think of trying the launches unmerged.
    unmerge_at: f64,
    /// The same for tuning.
    tune_at: f64,
    /// What `spent` must grow by for timing, and for planning, to be affordable.
    timing_price: f64,
    review_price: f64,
    drift: Drift,
    /// The pace once the steps were last timed.
    timed_pace: Option<f64>,
    timed_runs: u32,
    rounds: FxHashMap<u32, u32>,
    least: Measured,
    /// What the current run has timed so far.
    pub executions: Vec<Execution>,
}

impl Learner {
    /// `None` if there is nothing to gain by learning.
    pub fn new(runtime: &Runtime, plan: &Plan) -> Option<Box<Self>> {
        let settings = runtime.settings();
        // The ranks of a cluster would each learn something else, and must keep to one plan.
        if !settings.learn
            || runtime.cluster().is_some()
            || !(1..=MOST_LAUNCHES).contains(&plan.launches().count())
        {
            return None;
        }
        let adapts =
            plan.placement.had_choice() || may_split(plan) || !is_chain(plan) || plan.pays_after().is_some();
        let merges = plan.merges_launches();
        let review_price = RUN_PER_NODE * plan.graph.declared().nodes.len() as f64;
        let mut learner = Box::new(Self {
            runtime: runtime.clone(),
            adapts,
            calibrates: plan.placement.had_choice() && plan.machine.models().len() > 1,
            runs: 0.0,
            spent: 0.0,
            plan_runs: 0.0,
            pace: f64::INFINITY,
            former: None,
            basis: plan.machine.clone(),
            time_at: 0.0,
            review_at: f64::INFINITY,
            unmerge_at: if merges { UNMERGE_AFTER_US + LIFE * review_price } else { f64::INFINITY },
            tune_at: tuning_price(runtime, plan),
            timing_price: 0.0,
            review_price,
            drift: Drift::default(),
            timed_pace: None,
            timed_runs: 0,
            rounds: FxHashMap::default(),
            least: Measured::default(),
            executions: Vec::new(),
        });
        learner.begin(plan);
        (learner.times_steps() || merges || learner.tune_at.is_finite()).then_some(learner)
    }

    /// Where the user times the steps anyway, learning from them is free.
    fn times_steps(&self) -> bool {
        self.adapts || self.runtime.settings().profile
    }

    fn begin(&mut self, plan: &Plan) {
        let work = &plan.work;
        let weights = cost::weights(work, &plan.machine);
        let mut launches = 0.0;
        let mut total = 0.0;
        let mut known = true;
        for (id, _, device) in plan.launches() {
            let cost::KernelTime { micros, evidence } = cost::kernel(work, id, &plan.machine, device);
            launches += 1.0;
            total += weights[id.index()] * micros;
            known &= evidence == Evidence::Measured;
        }
        self.timing_price = RUN_PER_TIMING * launches;
        // Known costs are checked once, when that is a small part of the time.
        let free = !known || self.runtime.settings().profile;
        let wait = if free { 0.0 } else { self.timing_price - total };
        self.time_at = if self.times_steps() { self.spent + wait } else { f64::INFINITY };
        self.plan_runs = 0.0;
        self.pace = f64::INFINITY;
        self.timed_pace = None;
        self.timed_runs = 0;
        self.least = Measured::default();
        self.basis = plan.machine.clone();
        self.review_at = f64::INFINITY;
        self.review_after(plan.pays_after(), total);
    }

    /// The engine has changed plans. If the new one turns out slower than `former`, it goes back.
    pub fn changed(&mut self, plan: &Plan, former: Option<(Arc<Plan>, Trial)>) {
        self.former = former.map(|(plan, trial)| Former { plan, pace: self.pace, trial });
        // The new plan may launch other kernels as written. Those that were tried are not tried again.
        self.tune_at = tuning_price(&self.runtime, plan);
        self.begin(plan);
    }

    /// Stops timing and planning, until runs change their pace.
    pub fn rest(&mut self) {
        self.time_at = f64::INFINITY;
        self.review_at = f64::INFINITY;
        self.former = None;
    }

    /// The runs that the pipeline is still expected to make.
    pub fn outlook(&self) -> f64 {
        FIRST_RUNS + LIFE * self.runs
    }

    /// The least microseconds that a run of this plan has taken.
    pub fn pace(&self) -> f64 {
        self.pace
    }

    /// Trying the launches unmerged might pay, but only in a longer life.
    pub fn put_off_unmerged(&mut self) {
        self.unmerge_at = LIFE * self.spent;
    }

    /// The builds for tuning are not over yet.
    pub fn put_off_tuning(&mut self) {
        self.tune_at = self.spent + TUNING_POLL_US;
    }

    /// A review kept the plan. Another might not, once `pays_after` runs are expected.
    pub fn kept(&mut self, basis: Machine, pays_after: Option<f64>, took_us: f64) {
        self.basis = basis;
        self.review_at = f64::INFINITY;
        self.review_price = self.review_price.max(LIFE * took_us);
        self.review_after(pays_after, self.spent / self.runs.max(1.0));
    }

    fn review_after(&mut self, outlook: Option<f64>, micros_per_run: f64) {
        if let Some(outlook) = outlook {
            let runs = ((outlook - FIRST_RUNS) / LIFE - self.runs).max(self.runs).max(1.0);
            self.review_at = self.spent + (runs * micros_per_run).max(self.review_price);
        }
    }

    #[inline]
    pub fn is_timing(&self) -> bool {
        self.spent >= self.time_at
    }

    /// Whether to time this execution of a block.
    pub fn wants(&mut self, nodes: &Range<u32>) -> bool {
        self.is_timing() && {
            let rounds = self.rounds.entry(nodes.start).or_insert(0);
            *rounds = rounds.saturating_add(1);
            *rounds <= TIMED_ROUNDS
        }
    }

    /// How many runs can go back to back before anything falls due.
    pub fn stride(&self) -> u64 {
        let next = if self.adapts { self.time_at.min(self.review_at) } else { self.time_at };
        let next = next.min(self.unmerge_at).min(self.tune_at);
        let on_trial = self.former.is_some();
        if on_trial || self.plan_runs == 0.0 { 1 } else { (((next - self.spent) / self.pace) as u64).max(1) }
    }

    pub fn due(&mut self) -> Option<Due> {
        if let Some(former) = self.former.as_ref().filter(|_| self.plan_runs >= 2.0) {
            let settled = self.plan_runs >= f64::from(2 * TIMED_RUNS);
            let allowed = match former.trial {
                Trial::OfDoubt if !settled && former.pace > LONG_RUN_US => 1.0,
                _ if !settled => DRIFT,
                Trial::OfPrediction => 1.0 + WRONG,
                Trial::OfDoubt => CLEAR_WIN,
            };
            if self.pace > allowed * former.pace {
                return self.former.take().map(|former| Due::GoBack(former.plan));
            }
            self.former.take_if(|_| settled);
        }
        // The first runs of a plan are slowed by timing and by drivers that compile late.
        let has_pace = self.pace.is_finite() && self.plan_runs > f64::from(TIMED_RUNS);
        if self.spent >= self.unmerge_at && has_pace && self.former.is_none() {
            self.unmerge_at = f64::INFINITY;
            return Some(Due::TryUnmerged);
        }
        if self.spent >= self.tune_at && self.runs >= FIRST_RUNS && self.former.is_none() {
            self.tune_at = f64::INFINITY;
            return Some(Due::Tune);
        }
        if !self.adapts {
            return None;
        }
        if self.calibrates && self.spent >= CALIBRATE_AFTER_US {
            self.calibrates = false;
            return Some(Due::Calibrate);
        }
        (self.spent >= self.review_at).then_some(Due::Review)
    }

    /// Takes in the `executions` of a timed run, unless it failed.
    pub fn timed(&mut self, plan: &Plan, values: &[Number], good: bool) {
        let executions = std::mem::take(&mut self.executions);
        self.rounds.clear();
        self.timed_runs += 1;
        let mut lowered = 1.0;
        if good && let Ok(context) = self.runtime.context() {
            lowered = self.least.keep_least(Measured::of(plan, &executions));
            self.least.add_rounds(plan, values);
            self.runtime.store().add(context, &self.least);
            if self.adapts && self.runtime.machine().is_ok_and(|machine| self.was_wrong(plan, &machine)) {
                self.review_at = self.review_at.min(self.review_price);
            }
        }
        if lowered < SETTLED || self.timed_runs >= TIMED_RUNS {
            self.time_at = f64::INFINITY;
            self.timed_runs = 0;
            self.least = Measured::default();
            self.runtime.store().save();
        }
    }

    fn was_wrong(&self, plan: &Plan, machine: &Machine) -> bool {
        let work = &plan.work;
        let mut total = 0.0;
        let mut error = 0.0;
        for (id, weight) in work.node_ids().zip(cost::weights(work, machine)) {
            let site = plan.placement.site(id);
            let old = cost::estimate(work, id, &self.basis, site);
            let new = cost::estimate(work, id, machine, site);
            let was_unmeasured =
                |device| cost::kernel(work, id, &self.basis, device).evidence != Evidence::Measured;
            let was_guessed = work.node(id).launch().is_some() && site.device().is_some_and(was_unmeasured);
            // What was never measured was planned with caution, even if the guess was right.
            let miss = if was_guessed { old.max(new) } else { (new - old).abs() };
            total += weight * new;
            error += weight * miss;
        }
        error > WRONG * total
    }

    /// Counts runs whose time says nothing of the plan's speed, since they waited for the caller.
    pub fn count(&mut self, runs: u64, micros: f64) {
        self.runs += runs as f64;
        self.spent += micros;
    }

    /// Counts runs that went back to back and ended well.
    pub fn ran(&mut self, runs: u64, micros: f64) {
        let was_timing = self.is_timing();
        let each = micros / runs as f64;
        self.count(runs, micros);
        self.plan_runs += runs as f64;
        self.pace = self.pace.min(each);
        if was_timing || self.time_at.is_finite() || !self.times_steps() {
            return;
        }
        self.watch_pace(each, micros);
    }

    /// Has the steps timed again once runs have long been far from their pace. The latest took `each`
    /// microseconds apiece, and `micros` in all.
    fn watch_pace(&mut self, each: f64, micros: f64) {
        let usual = *self.timed_pace.get_or_insert(self.pace);
        let is_far = each > DRIFT * usual || usual > DRIFT * each;
        if !is_far {
            self.drift = Drift::default();
            return;
        }
        self.drift.micros += micros;
        self.drift.reports += 1;
        let price = self.timing_price.max(DRIFT_US);
        if self.drift.micros > price && self.drift.reports >= TIMED_RUNS {
            // A graph whose runs differ by nature is timed ever more rarely.
            self.timing_price = 2.0 * price;
            self.time_at = self.spent;
            self.drift = Drift::default();
            self.timed_pace = None;
            self.pace = each;
            self.former = None;
        }
    }
}

impl Drop for Learner {
    fn drop(&mut self) {
        self.runtime.store().save();
    }
}

/// For how long a pipeline must have run before its kernels are tuned. Tuning saves about a quarter, and
/// it is expected to run for `LIFE` times as long again.
fn tuning_price(runtime: &Runtime, plan: &Plan) -> f64 {
    let declared = plan.graph.declared().programs.len();
    let as_written = plan.launches().filter(|(_, launch, _)| (launch.program as usize) < declared);
    let kernels: FxHashSet<_> = as_written.map(|(_, launch, device)| (&launch.kernel, device)).collect();
    if kernels.is_empty() || !tune::applies(runtime, plan) {
        return f64::INFINITY;
    }
    let is_gpu = |device: usize| plan.machine.devices[device].kind == DeviceKind::Gpu;
    kernels.iter().map(|&(_, device)| if is_gpu(device) { TUNING_US } else { CPU_TUNING_US }).sum()
}

/// Whether a kernel's parts are on several devices, in shares that their costs decide.
fn may_split(plan: &Plan) -> bool {
    let by_user = |id: NodeId| plan.graph.declared().node(id).options().pin.is_some();
    let pinned_here = |id: WorkId| plan.work.node(id).directives().pin.is_some();
    plan.launches().any(|(id, ..)| pinned_here(id) && !plan.work.origins(id).any(by_user))
}

/// Whether each kernel conflicts with the one before on its device, which leaves no choice of queue.
fn is_chain(plan: &Plan) -> bool {
    let work = &plan.work;
    let conflict = |earlier: WorkId, later: WorkId| {
        let mut pairs =
            work.accesses(earlier).iter().flat_map(|a| work.accesses(later).iter().map(move |b| (a, b)));
        pairs.any(|(a, b)| (a.mode.writes() || b.mode.writes()) && a.overlap(b).is_some())
    };
    work.blocks().iter().all(|block| {
        let mut last = FxHashMap::<Site, WorkId>::default();
        let mut kernels = ids(block).filter(|&id| work.node(id).launch().is_some());
        kernels.all(|id| last.insert(plan.placement.site(id), id).is_none_or(|before| conflict(before, id)))
    })
}
