//! Times the engine's steps when its learner asks, and changes its plan between runs.
//!
//! Invariant: a change of plan is all or nothing. The new engine is complete, with every buffer's
//! contents, before the old one goes.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashSet;

use super::Engine;
use super::lineage::Lineage;
use super::prepared::Job;
use super::record::Recorder;
use super::succession::{Occasion, Provisional, Successor};
use crate::graph::BufferIndex;
use crate::plan::{DeviceDescription, Options, Plan, Traffic};
use crate::run::Result;
use crate::run::alert::Alert;
use crate::run::compile::Draft;
use crate::run::learn::{self, Due, Trial};
use crate::run::tune::{self, Preparation, Tuning};
use crate::types::{DeviceKind, Number};

/// A new plan must be predicted to take at most this part of the old one's time.
const CLEARLY_BETTER: f64 = 0.92;
/// What unmerged launches are taken to need of a merged plan's time on a CPU, whatever is predicted. There,
/// either may be the one that the compiler vectorises.
const HOPED_ON_CPU: f64 = 0.75;
/// The runs after which a much slower plan is given up.
const TRIAL_RUNS: f64 = 2.0;
/// Microseconds to change plans, for each byte that is kept, and for each program that was generated anew.
const CHANGE_US: f64 = 200.0;
const CHANGE_US_PER_BYTE: f64 = 1e-3;
const CHANGE_US_PER_BUILD: f64 = 500e3;
/// Some drivers finish compiling a kernel when it is first launched.
const CHANGE_US_PER_KERNEL: f64 = 100e3;

fn micros_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e6
}

impl Engine {
    pub fn lineage(&self) -> Arc<Lineage> {
        self.lineage.clone()
    }

    /// As [`run`](Self::run), stopping between runs for whatever the learner wants.
    #[inline]
    pub fn run_and_learn(
        &mut self,
        values: &[Number],
        times: u64,
        alert: &Alert,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let mut left = times;
        while let Some(stride) = self.provisional.as_ref().map(Provisional::stride).filter(|&it| it < left) {
            left -= stride;
            let result = self.run(values, stride, alert, traffic).and_then(|()| self.drain());
            result.inspect_err(|error| self.spoil_all(error))?;
            self.end_lap(true);
            self.adapt();
        }
        while let Some(learner) = self.learner.as_ref().filter(|_| left > 0) {
            let (stride, timing) = (learner.stride().min(left), learner.is_timing());
            if stride == left && !timing {
                break;
            }
            left -= stride;
            let result = self.run(values, stride, alert, traffic).and_then(|()| self.drain());
            self.learn(timing, result.is_ok());
            result.inspect_err(|error| {
                if left > 0 {
                    self.spoil_all(error);
                }
            })?;
            self.end_lap(true);
            if left > 0 {
                self.adapt();
            }
        }
        if left > 0 { self.run(values, left, alert, traffic) } else { Ok(()) }
    }

    /// Tells the learner of the runs since the lap began. Unless `paced`, they also waited for others.
    #[inline]
    pub fn end_lap(&mut self, paced: bool) {
        if self.learner.is_none() && self.provisional.is_none() {
            return;
        }
        let (start, before) = std::mem::replace(&mut self.lap, (Instant::now(), self.runs));
        self.provisional.iter_mut().for_each(|it| it.count(self.runs - before, micros_since(start)));
        let Some(learner) = &mut self.learner else { return };
        match self.runs - before {
            0 => {}
            runs if paced => learner.ran(runs, micros_since(start)),
            runs => learner.count(runs, micros_since(start)),
        }
    }

    pub(super) fn is_timing(&self) -> bool {
        self.learner.as_ref().is_some_and(|learner| learner.is_timing())
    }

    /// Hands over the times of a run, if it was `timed`. Nothing may be in flight.
    pub(super) fn learn(&mut self, timed: bool, good: bool) {
        let Some(learner) = self.learner.as_mut().filter(|_| timed) else { return };
        match &mut self.recorder {
            Some(recorder) if self.runtime.settings().profile => {
                learner.executions.extend(recorder.of_run(self.runs.wrapping_sub(1)).cloned());
            }
            Some(recorder) => learner.executions.extend(recorder.take()),
            None => {}
        }
        learner.timed(&self.plan, &self.values, good);
    }

    /// Starts or stops timing steps for the learner, before a job.
    #[inline]
    pub(super) fn choose_timing(&mut self, job: &Job) -> Result<()> {
        let Some(learner) = self.learner.as_mut().filter(|_| !self.runtime.settings().profile) else {
            return Ok(());
        };
        let wanted = matches!(job, Job::Nodes(nodes) if learner.wants(nodes));
        if wanted == self.recorder.is_some() { Ok(()) } else { self.time_steps(wanted) }
    }

    /// Starts or stops timing steps, unless every one is timed for a profile.
    pub(super) fn time_steps(&mut self, wanted: bool) -> Result<()> {
        if wanted == self.recorder.is_some() || self.runtime.settings().profile {
            return Ok(());
        }
        self.drain()?;
        self.resources.time_commands(wanted)?;
        let ended = std::mem::replace(&mut self.recorder, wanted.then(Recorder::new));
        if let Some((learner, mut recorder)) = self.learner.as_mut().zip(ended) {
            learner.executions.extend(recorder.take());
        }
        Ok(())
    }

    /// Does what has fallen due, and begins a lap. Nothing may be in flight. The old plan still works,
    /// so a failure here only ends the search for a better one.
    #[inline]
    pub fn adapt(&mut self) {
        if self.learner.is_none() && self.provisional.is_none() {
            return;
        }
        if self.can_change()
            && let Err(error) = self.replace_plan()
        {
            tracing::debug!(%error, "cannot change plans");
        }
        while self.can_change()
            && self.successor.is_none()
            && let Some(due) = self.learner.as_mut().and_then(|learner| learner.due())
        {
            let rests = matches!(due, Due::GoBack(_));
            let result = match due {
                Due::Calibrate => {
                    self.runtime.calibrate().and_then(|_| self.review(Occasion::Learned)).map(drop)
                }
                Due::Review => self.review(Occasion::Learned).map(drop),
                Due::Tune => self.tune_in_background(),
                Due::TryUnmerged => self.try_unmerged(),
                Due::GoBack(plan) if self.has_room_for(&plan) => self.adopt(plan, None),
                Due::GoBack(_) => Ok(()),
            };
            if let Err(error) = &result {
                tracing::debug!(%error, "cannot plan again");
            }
            if let Some(learner) = self.learner.as_mut().filter(|_| rests || result.is_err()) {
                learner.rest();
            }
        }
        self.lap = (Instant::now(), self.runs);
    }

    /// Changes to the successor once that is built, or asks for one once a provisional plan has served.
    fn replace_plan(&mut self) -> Result<()> {
        if let Some(Successor { plan, trial }) = self.successor.take_if(|it| it.plan.is_over()) {
            // Nothing more is sought for this plan, even if the change fails.
            self.provisional = None;
            self.learner.iter_mut().for_each(|learner| learner.rest());
            let plan = plan.wait().transpose()?.filter(|plan| self.may_adopt(plan));
            return plan.map_or(Ok(()), |plan| self.adopt(Arc::new(plan), trial));
        }
        if self.successor.is_none() && self.provisional.as_ref().is_some_and(Provisional::has_served) {
            let reviewed = self.review(Occasion::Served);
            self.provisional.take_if(|_| self.successor.is_none());
            reviewed?;
        }
        Ok(())
    }

    /// As [`adapt`](Self::adapt), before runs between which the plan cannot change.
    pub fn prepare_for_many_runs(&mut self) {
        if self.plan.options.is_interim
            && let Err(error) = self.review(Occasion::Asked)
        {
            tracing::debug!(%error, "cannot replace the interim plan");
        }
        self.adapt();
    }

    /// Not in a cluster, while outputs are spoiled, or while the user has yet to take a profile.
    fn can_change(&self) -> bool {
        let profiled =
            self.runtime.settings().profile && self.recorder.as_ref().is_some_and(Recorder::holds_any);
        !profiled && !self.ledger.any_spoiled() && self.member.is_none()
    }

    /// Plans with what is known now, and changes to that plan, or starts to, if the occasion calls for it.
    /// Returns whether it does. Nothing may be in flight.
    pub fn review(&mut self, occasion: Occasion) -> Result<bool> {
        if !self.can_change() || self.plan.launches().next().is_none() {
            return Ok(false);
        }
        let (_span, start) = (tracing::debug_span!("review").entered(), Instant::now());
        let demanded = occasion != Occasion::Learned;
        self.successor = None;
        let outlook = self.learner.as_ref().filter(|_| !demanded).map(|learner| learner.outlook());
        let runtime = self.runtime.clone();
        let optimize = runtime.settings().options.optimize;
        let options = Options { any_size: false, is_interim: false, optimize, ..self.plan.options.clone() };
        // An interim plan gives way to the one that it stood in for.
        let stood_in = self.plan.options.is_interim && occasion == Occasion::Served;
        let runs = if stood_in { Some(learn::first_outlook(true)) } else { outlook };
        let draft = Draft::after(&runtime, &self.plan, &options, runs)?;
        let (machine, mut pays_after) = (draft.plan.machine.clone(), draft.plan.pays_after());
        let mut pays = demanded;
        if let Some(outlook) = outlook {
            let old = self.plan.predict_on(&machine);
            let new = draft.plan.predict_on(&draft.plan.machine);
            let price = self.price_of(&draft);
            tracing::debug!(old, new, price, outlook, "microseconds by each plan");
            if new < CLEARLY_BETTER * old {
                let runs = price / (old - new);
                (pays, pays_after) =
                    (runs <= outlook, Some(pays_after.map_or(runs, |other| other.min(runs))));
            }
        }
        if pays && self.may_adopt(&draft.plan) {
            match occasion {
                Occasion::Learned => self.change_once_built(draft, Some(Trial::OfPrediction))?,
                Occasion::Served => self.change_once_built(draft, None)?,
                Occasion::Asked => self.adopt(Arc::new(draft.finish()?), None)?,
            }
            return Ok(true);
        }
        if let Some(learner) = &mut self.learner {
            learner.kept(machine, pays_after.filter(|_| !pays), micros_since(start));
        }
        Ok(false)
    }

    /// Runs go on under the current plan while a generated program is built.
    fn change_once_built(&mut self, draft: Draft<'_>, trial: Option<Trial>) -> Result<()> {
        if draft.generated().is_empty() {
            return self.adopt(Arc::new(draft.finish()?), trial);
        }
        let plan = draft.finish_in_background(self.runtime.context()?.clone());
        self.successor = Some(Successor { plan, trial });
        Ok(())
    }

    /// Starts the builds for tuning, or runs the trials if those are over.
    fn tune_in_background(&mut self) -> Result<()> {
        let preparation = match self.preparation.take() {
            Some(preparation) => preparation,
            None => Preparation::start(&self.runtime, &self.plan, &self.resources.built, false)?,
        };
        if preparation.is_ready() {
            return self.finish_tuning(preparation).map(drop);
        }
        self.preparation = Some(preparation);
        self.learner.iter_mut().for_each(|learner| learner.put_off_tuning());
        Ok(())
    }

    /// Tunes every kernel now. Nothing may be in flight.
    pub fn tune(&mut self) -> Result<Vec<Tuning>> {
        self.preparation = None;
        if self.plan.options.is_interim {
            self.review(Occasion::Asked)?;
        }
        if !tune::applies(&self.runtime, &self.plan) {
            return Ok(Vec::new());
        }
        self.finish_tuning(Preparation::start(&self.runtime, &self.plan, &self.resources.built, true)?)
    }

    fn finish_tuning(&mut self, preparation: Preparation) -> Result<Vec<Tuning>> {
        let held = self.spares.bytes_per_device().into_iter().zip(&self.plan.machine.devices);
        let usable =
            |device: &DeviceDescription| self.plan.options.usable_memory(&device.capabilities) as u64;
        let room: Vec<_> = held.map(|(bytes, device)| usable(device).saturating_sub(bytes)).collect();
        let findings = preparation.try_all(&self.runtime, &room)?;
        if !findings.tuned.is_empty() {
            self.resources.use_tuned(findings.tuned);
            self.cache.clear();
        }
        Ok(findings.report)
    }

    /// The microseconds that changing to a plan would take.
    fn price_of(&self, draft: &Draft<'_>) -> f64 {
        let bytes: usize = self.lasting().map(|id| self.plan.graph.declared().buffer(id).bytes()).sum();
        CHANGE_US + CHANGE_US_PER_BYTE * bytes as f64 + CHANGE_US_PER_BUILD * draft.generated().len() as f64
    }

    /// Tries the kernels in launches of their own, if they might beat the merged ones by enough to pay.
    /// No model knows what a driver's compiler makes of a generated kernel.
    fn try_unmerged(&mut self) -> Result<()> {
        let Some(learner) = &self.learner else { return Ok(()) };
        let (outlook, pace) = (learner.outlook(), learner.pace());
        let options = Options { merge: false, ..self.plan.options.clone() };
        let runtime = self.runtime.clone();
        let draft = Draft::after(&runtime, &self.plan, &options, Some(outlook))?;
        let predicted = draft.plan.predict_on(&draft.plan.machine);
        let is_cpu = |device: usize| self.plan.machine.devices[device].kind == DeviceKind::Cpu;
        let hoped = match self.plan.launches().all(|(.., device)| is_cpu(device)) {
            true => predicted.min(HOPED_ON_CPU * pace),
            false => predicted,
        };
        if hoped >= CLEARLY_BETTER * pace {
            return Ok(());
        }
        let kernels: FxHashSet<_> = draft.plan.launches().map(|(_, launch, _)| &launch.kernel).collect();
        let lost_in_trial = TRIAL_RUNS * (predicted - pace).max(0.0);
        let price = self.price_of(&draft) + CHANGE_US_PER_KERNEL * kernels.len() as f64 + lost_in_trial;
        if price > (pace - hoped) * outlook {
            self.learner.iter_mut().for_each(|learner| learner.put_off_unmerged());
        } else if self.may_adopt(&draft.plan) {
            self.change_once_built(draft, Some(Trial::OfDoubt))?;
        }
        Ok(())
    }

    /// The most that each device has held, given that it now holds `more` as well.
    pub fn peak_with(&self, more: &[u64]) -> Vec<u64> {
        let at = |list: &[u64], device: usize| list.get(device).copied().unwrap_or(0);
        let now = self.spares.bytes_per_device().into_iter().enumerate();
        now.map(|(device, bytes)| bytes.saturating_add(at(more, device)).max(at(&self.peak, device)))
            .collect()
    }

    fn may_adopt(&self, plan: &Plan) -> bool {
        self.has_room_for(plan) && self.resources.programs_are_current(&self.plan)
    }

    /// Both plans hold their memory for a moment.
    fn has_room_for(&self, plan: &Plan) -> bool {
        let mut needs = self.peak_with(&plan.bytes_per_device()).into_iter().zip(&plan.machine.devices);
        needs.all(|(bytes, device)| bytes <= plan.options.usable_memory(&device.capabilities) as u64)
    }

    /// The user's buffers whose contents a later run or the caller may see. An input counts as set even if no
    /// run reads it.
    pub(super) fn lasting(&self) -> impl Iterator<Item = BufferIndex> {
        let declared = self.plan.graph.declared();
        let wholes = declared.buffer_ids().filter(|&id| declared.buffer(id).tile_of().is_none());
        wholes.filter(|&id| declared.buffer(id).role.input || !self.is_temporary(id))
    }

    fn is_temporary(&self, buffer: BufferIndex) -> bool {
        self.plan.work.pieces(buffer).iter().all(|piece| self.plan.layout.is_temporary(piece.buffer))
    }

    /// The user's buffers and tiles that nodes write, and whose contents end with this plan.
    fn written_temporaries(&self) -> impl Iterator<Item = BufferIndex> {
        let declared = self.plan.graph.declared();
        let writes = declared.accesses.iter().filter(|access| access.mode.writes());
        let parts = writes.flat_map(|access| declared.spread(*access)).map(|access| access.buffer);
        parts.filter(|part| self.is_temporary(*part) || self.plan.work.unstored.contains(part))
    }

    /// Copies the lasting buffers to an engine that has the same ones.
    pub fn hand_contents_to(&mut self, new: &mut Self) -> Result<()> {
        for buffer in self.lasting().collect::<Vec<_>>() {
            new.write(buffer, self.read_whole(buffer)?)?;
        }
        Ok(())
    }

    fn adopt(&mut self, plan: Arc<Plan>, trial: Option<Trial>) -> Result<()> {
        let mut new = Self::new(&self.runtime, plan.clone(), self.resources.built.clone())?;
        self.hand_contents_to(&mut new)?;
        new.ledger.inherit(&self.ledger);
        new.ledger.history.dropped.extend(self.written_temporaries());
        new.used = self.used.handed_on();
        new.peak = self.peak_with(&plan.bytes_per_device());
        if self.runtime.settings().profile {
            new.recorder = self.recorder.take();
        }
        if let Some(mut learner) = self.learner.take() {
            learner.changed(&plan, trial.map(|trial| (self.plan.clone(), trial)));
            new.learner = Some(learner);
        }
        (new.runs, new.lineage) = (self.runs, self.lineage.next.get_or_init(|| new.lineage.clone()).clone());
        new.lap.1 = self.runs;
        *self = new;
        Ok(())
    }
}
