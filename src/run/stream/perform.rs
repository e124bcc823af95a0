//! Does a task on one of a stream's threads. The user's code runs, and is dropped, with the scheduler
//! unlocked.

use parking_lot::MutexGuard;

use super::jobs::ReadyTask;
use super::pace::Pace;
use super::schedule::{Guard, Scheduler};
use super::task::{ForeignCall, Label, Spot, StreamTask, TaskId, Touch, UserCall, Work};
use crate::graph::BufferIndex;
use crate::opencl::{Event, Queue};
use crate::run::Result;
use crate::run::error::catch;
use crate::run::pool::thread_index;
use crate::run::spoilage::ALL_ELEMENTS;

/// Does the task and lets it go. `dispatch` starts whatever has become ready meanwhile.
pub(super) fn perform(scheduler: &mut Guard<'_>, ready: ReadyTask, dispatch: &dyn Fn(&mut Scheduler)) {
    let ReadyTask { number, task, needs } = ready;
    let StreamTask { label, touches, work } = *task;
    let running = RunningTask { number, label: &label, touches: &touches };
    let mut queued_at = None;
    match work {
        Work::Host(call) | Work::Run(call, _) | Work::Callback(call) => running.call(scheduler, call),
        Work::Foreign(device, call) => queued_at = running.foreign(scheduler, device, &needs, call, dispatch),
        Work::Free(buffer) => free(scheduler, buffer),
        Work::Command(..) | Work::Join => unreachable!("the scheduler starts these itself"),
    }
    scheduler.jobs.end_task(number);
    scheduler.let_go(number, queued_at);
}

fn free(scheduler: &mut Guard<'_>, buffer: BufferIndex) {
    let keys = scheduler.keys;
    let bytes = scheduler.store.bytes_of(keys, buffer);
    let copies = scheduler.store.take(keys, buffer);
    MutexGuard::unlocked(scheduler, || drop(copies));
    scheduler.throttle.end_free(bytes);
    for site in keys.sites() {
        scheduler.damage.spoiled.heal(keys.of(buffer, site), ALL_ELEMENTS);
    }
    if let Some(recorder) = &mut scheduler.recorder {
        recorder.forget(buffer);
    }
    scheduler.store.vacant.push(buffer);
}

#[derive(Clone, Copy)]
struct RunningTask<'a> {
    number: u64,
    label: &'a Label,
    touches: &'a [Touch],
}

impl RunningTask<'_> {
    fn call(self, scheduler: &mut Guard<'_>, call: UserCall) {
        let Self { number, label, touches } = self;
        let verdict = match label {
            Label::Callback => scheduler.damage.before(number),
            _ => scheduler.verdict(number, label, touches),
        };
        let started = scheduler.now().filter(|_| verdict.is_ok());
        let outcome = self.unlocked(scheduler, || call(verdict));
        if let Some((recorder, started)) = scheduler.recorder.as_mut().zip(started) {
            recorder.measure(number, thread_index(), recorder.clock.since(started));
        }
        scheduler.damage.conclude(number, touches, outcome);
    }

    /// Lends `call` a lane between two barriers, so that it is ordered whatever it does with its events.
    /// Returns where the second is, unless it is over.
    fn foreign(
        self,
        scheduler: &mut Guard<'_>,
        device: usize,
        needs: &[TaskId],
        call: ForeignCall,
        dispatch: &dyn Fn(&mut Scheduler),
    ) -> Option<Spot> {
        let Self { number, label, touches } = self;
        let choice = match scheduler.choose_lane(device, needs, Pace::Slow, false) {
            Ok(choice) => choice,
            Err(cause) => {
                MutexGuard::unlocked(scheduler, || _ = catch(|| drop(call)));
                scheduler.damage.conclude(number, touches, Err(label.failure(cause)));
                return None;
            }
        };
        let lane = choice.lane;
        let mut waits: Vec<&Event> = choice.waits.iter().map(|event| &**event).collect();
        let queue = scheduler.lanes.all[lane].queue.clone();
        let started = scheduler.now();
        let start =
            scheduler.verdict(number, label, touches).and_then(|()| self.first_barrier(&queue, &waits));

        scheduler.lanes.all[lane].lent += 1;
        dispatch(scheduler);
        let outcome =
            self.unlocked(scheduler, || call(&queue, &start?).map_err(|cause| label.failure(cause)));
        scheduler.lanes.all[lane].lent -= 1;

        waits.extend(outcome.iter().flatten());
        let end = scheduler.barrier(lane, &waits, choice.behind, Some(number));
        if end.is_some() && outcome.is_ok() {
            self.record_foreign(scheduler, lane, started);
        }
        scheduler.damage.conclude(number, touches, outcome.map(drop));
        end
    }

    fn first_barrier(self, queue: &Queue, waits: &[&Event]) -> Result<Event> {
        let event = queue.barrier(waits, true).map_err(|cause| self.label.failure(cause))?;
        Ok(event.expect("an event was asked for"))
    }

    /// Has the task timed by the last mark of its lane.
    fn record_foreign(self, scheduler: &mut Scheduler, lane: usize, started: Option<u64>) {
        let Some(mut record) = scheduler.record_command(self.number, lane, started) else { return };
        record.submission.is_foreign = true;
        if let Some(mark) = scheduler.lanes.all[lane].marks.back_mut() {
            mark.record = Some(record);
        }
    }

    /// Runs the user's code. Its panic is this task's failure.
    fn unlocked<T>(self, scheduler: &mut Guard<'_>, code: impl FnOnce() -> Result<T>) -> Result<T> {
        MutexGuard::unlocked(scheduler, || catch(code).unwrap_or_else(|panic| Err(self.label.failure(panic))))
    }
}
