//! Puts commands in lanes, and takes note when they are over.

use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::SmallVec;

use super::jobs::ThreadJob;
use super::lanes::{EventMark, RecordedCommand, TaskAt};
use super::pace::{CostHint, Pace};
use super::schedule::Scheduler;
use super::task::{Label, Spot, StreamTask, TaskId, Work, on_device};
use crate::graph::HostError;
use crate::opencl::{self, Event};
use crate::run::clock::{DeviceTimes, Measurement, Submission};
use crate::run::engine::command::Command;
use crate::types::Site;

/// While other lanes are busy, one quick command in this many looks whether they still are. Once they are
/// not, later quick commands need not look for conflicts. A look costs about as much as a launch.
const LOOK_ASIDE: u64 = 32;

/// Where a command goes, and what it must wait for there.
pub(super) struct LaneChoice {
    pub lane: usize,
    pub waits: SmallVec<[Arc<Event>; 4]>,
    pub behind: u64,
}

impl Scheduler {
    /// Enqueues a command whose `needs` are over or in its device's lanes. Returns `None` if it is over
    /// already.
    #[inline]
    pub fn issue(&mut self, number: u64, task: &StreamTask, needs: &[TaskId]) -> Option<Spot> {
        let Work::Command(device, command, cost_hint) = &task.work else {
            unreachable!("only commands are issued")
        };
        let pace = self.paces.judge(cost_hint);
        let transfer = matches!(command, Command::Transfer { .. });
        let plain = pace == Pace::Quick && !transfer && self.recorder.is_none() && self.damage.is_empty();
        if plain
            && let Some(lane) =
                self.lanes.eventless_lane(*device, needs).filter(|_| !self.is_cancelled(number))
        {
            return match self.enqueue(command, lane, &[], false) {
                Ok(_) => {
                    self.flush_soon(lane, false);
                    let spot = self.lanes.push(lane);
                    if spot.at.is_multiple_of(LOOK_ASIDE) && !self.lanes.only_first_is_busy(*device) {
                        self.poll(|each| each == *device);
                    }
                    Some(spot)
                }
                Err(cause) => {
                    self.damage.conclude(number, &task.touches, Err(task.label.failure(cause)));
                    self.barrier(lane, &[], 0, None)
                }
            };
        }
        self.issue_with_events(number, task, needs, pace)
    }

    #[inline(never)]
    fn issue_with_events(
        &mut self,
        number: u64,
        task: &StreamTask,
        needs: &[TaskId],
        pace: Pace,
    ) -> Option<Spot> {
        let Work::Command(device, command, cost_hint) = &task.work else {
            unreachable!("only commands are issued")
        };
        let transfer = matches!(command, Command::Transfer { .. });
        let choice = match self.choose_lane(*device, needs, pace, transfer) {
            Ok(choice) => choice,
            Err(cause) => {
                self.damage.conclude(number, &task.touches, Err(task.label.failure(cause)));
                return None;
            }
        };
        let lane = &self.lanes.all[choice.lane];
        let side = lane.rank > 0;
        let checkpoint = lane.is_at_checkpoint();
        let download = matches!(command, Command::Transfer { upload: false, .. });
        let signals = side || checkpoint || download || pace != Pace::Quick || self.recorder.is_some();
        let started = self.now();
        let waits: SmallVec<[&Event; 4]> = choice.waits.iter().map(|event| &**event).collect();
        let enqueued = self.verdict(number, &task.label, &task.touches).and_then(|()| {
            let enqueued = self.enqueue(command, choice.lane, &waits, signals);
            enqueued.map_err(|cause| task.label.failure(cause))
        });
        let event = match enqueued {
            Ok(event) => event,
            Err(error) => {
                self.damage.conclude(number, &task.touches, Err(error));
                return self.barrier(choice.lane, &waits, choice.behind, None);
            }
        };
        match &task.touches[..] {
            [from, to] if transfer => {
                self.damage.spoiled.copy(from.what.key, to.what.key, to.what.range.clone())
            }
            touches => self.damage.conclude(number, touches, Ok(())),
        }
        let spot = self.lanes.push(choice.lane);
        if let Some(event) = event {
            let to_host = task
                .touches
                .iter()
                .find(|touch| touch.writes() && self.keys.site(touch.what.key) == Site::HOST);
            let mark = EventMark {
                behind: choice.behind,
                slow: (pace == Pace::Slow).then_some(number),
                cost_hint: (side && matches!(cost_hint, CostHint::Launch(..))).then(|| cost_hint.clone()),
                download: to_host.map(|touch| touch.what.clone()),
                record: self.record_command(number, choice.lane, started),
                ..EventMark::new(spot.at, event)
            };
            self.lanes.add_mark(choice.lane, mark);
        }
        self.flush_soon(choice.lane, side);
        if checkpoint {
            self.poll(|_| true);
        }
        Some(spot)
    }

    /// Only for the command that is being issued, with the lane and waits that were chosen for its needs.
    #[inline(always)]
    fn enqueue(
        &self,
        command: &Command,
        lane: usize,
        waits: &[&Event],
        signals: bool,
    ) -> Result<Option<Event>, HostError> {
        // SAFETY: the store keeps a copy until every task that uses it is over. All that conflict with this
        // command are over, ahead of it in this lane, or among `waits`.
        unsafe { command.enqueue(&self.store, &[], &self.lanes.all[lane].queue, waits, signals) }
    }

    /// What the mark of a command that was enqueued just after `started` must keep for the recorder.
    pub fn record_command(&self, number: u64, lane: usize, started: Option<u64>) -> Option<RecordedCommand> {
        let submission = Submission { device: self.lanes.all[lane].device, at: started?, is_foreign: false };
        self.recorder.as_ref()?.has(number).then_some(RecordedCommand { number, submission })
    }

    #[inline]
    pub fn choose_lane(
        &mut self,
        device: usize,
        needs: &[TaskId],
        pace: Pace,
        transfer: bool,
    ) -> opencl::Result<LaneChoice> {
        let mut spots = SmallVec::<[Spot; 4]>::new();
        for &id in needs {
            let Some(TaskId::Queued(spot)) = self.locate(id) else { continue };
            match spots.iter_mut().find(|known| known.lane == spot.lane) {
                Some(known) => known.at = known.at.max(spot.at),
                None => spots.push(spot),
            }
        }
        if pace != Pace::Quick || self.lanes.behind(device, &spots) != 0 {
            self.poll(|each| each == device);
        }
        let lane = self.lanes.choose(device, &spots, pace, transfer)?;
        let behind = self.lanes.behind(device, &spots);
        let mut waits = SmallVec::new();
        for &spot in spots.iter().filter(|spot| spot.lane != lane) {
            waits.extend(self.event(spot).map(|(_, event)| event));
        }
        Ok(LaneChoice { lane, waits, behind })
    }

    /// Adds a command that only waits, in place of one that others will take to have waited. If even
    /// that fails, this waits itself.
    pub fn barrier(&mut self, lane: usize, waits: &[&Event], behind: u64, slow: Option<u64>) -> Option<Spot> {
        let Ok(Some(event)) = self.lanes.all[lane].queue.barrier(waits, true) else {
            let waited = waits.iter().map(|event| event.wait()).fold(Ok(()), Result::and);
            self.drain(lane, waited);
            return None;
        };
        let spot = self.lanes.push(lane);
        self.lanes.add_mark(lane, EventMark { behind, slow, ..EventMark::new(spot.at, event) });
        self.flush_soon(lane, true);
        Some(spot)
    }

    /// An event that completes with a command or soon after, and its place. `None` if it is over.
    pub fn event(&mut self, spot: Spot) -> Option<(u64, Arc<Event>)> {
        if self.lanes.is_over(spot) {
            return None;
        }
        let lane = &self.lanes.all[spot.lane];
        if lane.mark_from(spot.at).is_none() {
            match lane.queue.marker(&[], true) {
                Ok(Some(event)) => self.lanes.add_mark(spot.lane, EventMark::new(lane.last, event)),
                _ => self.drain(spot.lane, Ok(())),
            }
        }
        self.lanes.all[spot.lane].mark_from(spot.at).map(|mark| (mark.at, mark.event.clone()))
    }

    #[cold]
    fn drain(&mut self, lane: usize, so_far: opencl::Result<()>) {
        let finished = self.lanes.all[lane].queue.finish();
        self.retire(Spot { lane, at: self.lanes.all[lane].last }, so_far.and(finished));
    }

    #[inline]
    fn flush_soon(&mut self, lane: usize, at_once: bool) {
        let lane = &self.lanes.all[lane];
        if !(at_once && lane.queue.flush().is_ok()) && lane.flusher.note() {
            self.jobs.add(ThreadJob::Flush(lane.flusher.clone()));
        }
    }

    /// Takes note of what has completed on some devices, without waiting.
    pub fn poll(&mut self, chosen: impl Fn(usize) -> bool) {
        for lane in 0..self.lanes.all.len() {
            let each = &self.lanes.all[lane];
            let complete =
                |mark: &&EventMark| chosen(each.device) && mark.event.is_complete().unwrap_or(false);
            if let Some(at) = each.marks.iter().take_while(complete).last().map(|mark| mark.at) {
                self.retire(Spot { lane, at }, Ok(()));
            }
        }
    }

    /// Has a thread wait for a lane, if anything waits for it.
    pub fn watch(&mut self, lane: usize) {
        let each = &mut self.lanes.all[lane];
        if !each.watched && !each.marks.is_empty() && (!each.waiters.is_empty() || self.jobs.watch_all) {
            each.watched = true;
            self.jobs.add(ThreadJob::Watch(lane));
        }
    }

    /// The commands up to `spot` are over. `waited` is what the wait for them returned.
    pub fn retire(&mut self, spot: Spot, waited: opencl::Result<()>) {
        let device = self.lanes.device(spot);
        // Only waiting for its own event tells reliably that a command has failed.
        let marks = self.lanes.all[spot.lane].marks.iter().take_while(|mark| mark.at <= spot.at);
        if let Err(cause) = waited.and_then(|()| marks.into_iter().try_for_each(|mark| mark.event.wait())) {
            self.lose(device, cause);
        }
        while let Some(mark) = self.lanes.pop_mark(spot.lane, spot.at) {
            let timed = mark.cost_hint.is_some() || mark.record.is_some();
            let Some(Ok(times)) = timed.then(|| mark.event.times().map(DeviceTimes::new)) else { continue };
            if let Some(cost_hint) = &mark.cost_hint {
                self.paces.learn(cost_hint, times.end - times.start);
            }
            if let Some((recorder, record)) = self.recorder.as_mut().zip(mark.record) {
                let rank = self.lanes.all[spot.lane].rank;
                recorder.measure(record.number, rank, Measurement::Device(record.submission, times));
            }
        }
        let lane = &mut self.lanes.all[spot.lane];
        self.lanes.outstanding -= spot.at.saturating_sub(lane.over) as usize;
        lane.over = lane.over.max(spot.at);
        while let Some(&TaskAt { number, .. }) = lane.aliases.front().filter(|alias| alias.at <= spot.at) {
            lane.aliases.pop_front();
            self.moved.remove(&number);
        }
        while let Some(&Reverse(TaskAt { at, number })) = self.lanes.all[spot.lane].waiters.peek()
            && at <= spot.at
        {
            self.lanes.all[spot.lane].waiters.pop();
            self.meet(number);
        }
    }

    /// A command has failed while running. OpenCL then promises nothing about its context, so no copy
    /// on that device is trusted, nor any download that is under way.
    #[cold]
    fn lose(&mut self, device: usize, cause: opencl::Error) {
        let error = Label::Internal.failure(cause);
        for key in (0..self.store.memories.len()).filter(|&key| self.keys.site(key) == on_device(device)) {
            if self.store.memories[key].is_some() {
                self.damage.spoil(key, 0..self.store.facts[self.keys.buffer(key).index()].len, &error);
            }
        }
        let marks = self.lanes.all.iter().filter(|lane| lane.device == device).flat_map(|lane| &lane.marks);
        for download in marks.filter_map(|mark| mark.download.as_ref()) {
            self.damage.spoil(download.key, download.range.clone(), &error);
        }
        self.damage.conclude(0, &[], Err(error));
    }
}
