//! Runs a plan on the calling thread, with the pool's help.
//!
//! Invariant: the cache's current state describes the data as it will be once the commands in flight
//! are over, also after a failure. Nothing is freed while a command is in flight.

mod adapt;
pub(super) mod command;
mod contents;
mod distributed;
mod exchange;
mod execute;
mod failures;
mod foreign;
mod frame;
mod history;
mod host;
mod idle_memory;
mod in_flight;
mod inspect;
mod known_values;
mod ledger;
mod lineage;
mod notify;
mod prepared;
mod record;
mod resize;
mod resources;
mod salvage;
mod spares;
mod spoilage;
mod stock;
mod succession;
mod trailing;
mod update;
mod used;
mod used_rows;
mod values;
mod walk;

use std::sync::Arc;
use std::time::Instant;

use self::distributed::RankState;
pub(super) use self::exchange::home_device;
use self::execute::BlockExecution;
use self::failures::{Failures, UndoneSteps};
pub(super) use self::frame::{FrameInFlight, FrameOutput};
use self::history::Updates;
use self::host::Host;
pub(super) use self::host::fill;
use self::in_flight::InFlight;
use self::known_values::KnownValues;
use self::ledger::Ledger;
pub(super) use self::lineage::Lineage;
use self::notify::Notifier;
use self::prepared::{Cache, Job, Prepared, Steps};
use self::record::Recorder;
use self::resources::Resources;
pub(super) use self::spares::{Lease, Spares};
pub(super) use self::succession::Occasion;
use self::succession::{Provisional, Successor};
use self::trailing::crew::Crew;
use self::trailing::trailers::Trailers;
use self::used_rows::UsedRows;
use crate::plan::block::Block;
use crate::plan::infer::OverrunChecks;
use crate::plan::ir::WorkOp;
use crate::plan::lockstep::{Locksteps, locksteps};
use crate::plan::{Plan, Profile, State, Traffic};
use crate::run::learn::Learner;
use crate::run::programs::BuiltPrograms;
use crate::run::tune::{self, Preparation};
use crate::run::{Error, Result, Runtime};
use crate::types::Number;

pub(super) struct Engine {
    runtime: Runtime,
    plan: Arc<Plan>,
    cache: Cache,
    in_flight: InFlight,
    trailers: Trailers,
    /// Whether any host node could outlast its block.
    may_trail: bool,
    locksteps: Locksteps,
    resources: Resources,
    /// Some of the resources may have come from here.
    spares: Arc<Spares>,
    notifier: Arc<Notifier>,
    ledger: Ledger,
    recorder: Option<Recorder>,
    learner: Option<Box<Learner>>,
    /// `Some` if its plan was made in haste, and is to be replaced once it has served.
    provisional: Option<Provisional>,
    successor: Option<Successor>,
    /// The builds for tuning, while they go on beside its runs.
    preparation: Option<Preparation>,
    lineage: Arc<Lineage>,
    /// The most that each device has held under earlier plans. Empty under the first.
    peak: Vec<u64>,
    /// When the learner last heard of runs, and how many there had been.
    lap: (Instant, u64),
    updates: Option<Box<Updates>>,
    /// In a cluster.
    member: Option<Box<RankState>>,
    /// The value of each param, and of each loop's counter.
    values: Vec<Number>,
    known: KnownValues,
    overruns: OverrunChecks,
    used: UsedRows,
    runs: u64,
}

impl Engine {
    pub fn new(runtime: &Runtime, plan: Arc<Plan>, built: BuiltPrograms) -> Result<Self> {
        let mut engine = Self::alone(runtime, plan, built);
        if let Some(cluster) = runtime.cluster() {
            let member = RankState::new(cluster, engine.as_ref().map(drop).map_err(Clone::clone))?;
            engine.as_mut().map_err(|error| error.clone())?.member = Some(Box::new(member));
        }
        engine
    }

    fn alone(runtime: &Runtime, plan: Arc<Plan>, built: BuiltPrograms) -> Result<Self> {
        let resources = Resources::new(runtime, &plan, built)?;
        let mut engine = Self::with_resources(runtime, plan, resources);
        engine.start_learning();
        engine.load_contents(|_| true)?;
        engine.ledger.history.set.clear();
        Ok(engine)
    }

    fn start_learning(&mut self) {
        if self.plan.options.is_interim {
            self.provisional = Some(Provisional::for_first_run());
            return;
        }
        self.learner = Learner::new(&self.runtime, &self.plan);
        self.resources.use_tuned(tune::recall(&self.runtime, &self.plan, &self.resources.built));
    }

    /// It has no learner, and its buffers have no contents.
    fn with_resources(runtime: &Runtime, plan: Arc<Plan>, resources: Resources) -> Self {
        Self {
            runtime: runtime.clone(),
            cache: Cache::new(State::new(plan.arrangement()), plan.work.blocks().len()),
            in_flight: InFlight::new(&plan),
            trailers: Trailers::default(),
            may_trail: plan.work.body().as_block().is_none()
                && plan.work.nodes().any(|node| matches!(node.op, WorkOp::Host)),
            locksteps: locksteps(&plan),
            spares: Spares::new(runtime, &plan, &resources),
            resources,
            notifier: Arc::new(if runtime.rank() == 0 { Notifier::new(&plan) } else { Notifier::default() }),
            ledger: Ledger::default(),
            recorder: runtime.settings().profile.then(Recorder::new),
            learner: None,
            provisional: None,
            successor: None,
            preparation: None,
            lineage: Lineage::new(plan.clone()),
            peak: Vec::new(),
            lap: (Instant::now(), 0),
            updates: None,
            member: None,
            values: Vec::new(),
            known: KnownValues::default(),
            overruns: OverrunChecks::default(),
            used: UsedRows::new(plan.graph.declared()),
            runs: 0,
            plan,
        }
    }

    /// Whether a run calls any of the user's code.
    pub fn calls_back(&self) -> bool {
        self.plan.work.nodes().any(|node| node.op.calls_back())
    }

    /// Waits for the commands in flight. If that fails, no output can be trusted.
    pub fn drain(&mut self) -> Result<()> {
        let result = self.in_flight.drain(&self.resources).map_err(Into::into);
        if let Some(recorder) = &mut self.recorder {
            recorder.resolve();
        }
        result.inspect_err(|error: &Error| _ = self.fault(error.clone()))
    }

    pub fn take_profile(&mut self) -> Option<Profile> {
        let recorder =
            self.recorder.as_mut().filter(|_| self.runtime.settings().profile && self.runtime.rank() == 0)?;
        Some(Profile { plan: self.plan.clone(), cut_short: recorder.is_full(), executions: recorder.take() })
    }

    /// Prepares a job and orders it after those before. If this fails, none of it has run.
    #[inline]
    fn enter(&mut self, job: &Job) -> Result<usize> {
        self.choose_timing(job)?;
        self.cache.set(&self.plan, &mut self.ledger.changed);
        let index = match self.member {
            None => self.cache.prepare(job, &self.plan, &mut self.resources)?,
            Some(_) => self.prepare_distributed(job)?,
        };
        self.follow_trailers(index)?;
        if self.must_drain_for(index) {
            self.in_flight.drain(&self.resources).or_else(|error| self.fault(error.into()))?;
        }
        let Prepared { steps: Steps { block, .. }, large, left_in_use, waits, .. } = self.cache.get(index);
        if let Some(sequence) = &block.sequence {
            let fenced = self.in_flight.fence(&self.resources, &sequence.queues, large, block.steps.len());
            self.in_flight.add(left_in_use, *waits);
            fenced.or_else(|error| self.fault(error.into()))?;
        }
        Ok(index)
    }

    /// Executes a job that was entered. Its commands may still be running afterwards.
    #[inline]
    fn execute(&mut self, index: usize, failures: &Failures<'_>, traffic: &mut Traffic) -> Result<()> {
        self.execute_with(None, index, failures, traffic)
    }

    /// The same, and with a `crew` its last host nodes may be too.
    #[inline]
    fn execute_with(
        &mut self,
        crew: Option<Crew<'_>>,
        index: usize,
        failures: &Failures<'_>,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let entry = self.member.as_ref().map(|_| self.cache.state().clone());
        let prepared = self.cache.get(index);
        let recording = self.recorder.as_ref().and_then(Recorder::start);
        let span = tracing::trace_span!("block");
        let tail = prepared.tail.as_ref().zip(crew).filter(|(tail, _)| tail.is_worth_trailing());
        let trailers = (self.trailers.forget_done() || tail.is_some()).then_some(&self.trailers);
        let execution = BlockExecution {
            host: Host { plan: &self.plan, memory: &self.resources.host, values: &self.values },
            steps: &prepared.steps,
            resources: &self.resources,
            notifier: &self.notifier,
            failures,
            recording: recording.as_ref(),
            trailers,
            tail,
            watched: recording.is_some() || trailers.is_some() || !span.is_disabled(),
            span: &span,
        };
        traffic.add(&prepared.traffic);
        if let (Some(member), Some(rank_schedule), Some(entry)) =
            (&mut self.member, &prepared.rank_schedule, entry)
        {
            member.execute(&execution, rank_schedule, entry, self.runtime.pool());
            if let Some((recorder, recording)) = self.recorder.as_mut().zip(recording) {
                recorder.add(self.runs, &rank_schedule.whole(), rank_schedule.renumber(recording));
            }
            return self.conclude(index, failures);
        }
        prepared.replay.run(self.runtime.pool(), &|task| execution.task(task));
        if let Some((recorder, recording)) = self.recorder.as_mut().zip(recording) {
            recorder.add(self.runs, &prepared.steps.block, recording);
        }
        let Err(error) = failures.so_far() else {
            self.cache.advance(index);
            return Ok(());
        };
        let block = prepared.steps.block.clone();
        self.recover(&block, &failures.take_undone(), &error, true);
        Err(error)
    }

    /// Follows a block of which some steps are not done.
    fn recover(&mut self, block: &Block, undone: &UndoneSteps, error: &Error, salvage: bool) {
        self.finish_trailers();
        let ran = |step| undone.get(&step).copied().unwrap_or(true);
        self.cache.move_to(self.cache.state().after_part_of(self.plan.arrangement(), block, ran));
        self.spoil_steps(block, |step| undone.contains_key(&step), error);
        // The buffers that this would have added to are spoiled already.
        if salvage && let Err(error) = self.salvage(block, ran) {
            tracing::debug!(%error, "cannot keep all that the nodes of a failed run wrote");
        }
        self.cache.move_to(self.cache.state().without_scratch(self.plan.arrangement()));
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Transfers point into host memory that is about to be freed.
        _ = self.in_flight.drain(&self.resources);
    }
}
