//! Turns an operation into tasks: moves its data to its site, and finds what each task must follow.
//!
//! Conflicts are tracked for each copy of a buffer, so a transfer is a task like any other: it reads one
//! copy and overwrites another.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::pace::CostHint;
use super::schedule::{Admission, Scheduler};
use super::task::{Keys, Label, StreamTask, TaskId, Touch, Touches, Work, on_device};
use super::{Result, Stream};
use crate::graph::{Access, BufferIndex, Mode, NodeKind};
use crate::plan::hazard::{Effect, Tracker, Use};
use crate::plan::route::{Hop, route};
use crate::run::engine::command::{Command, Region, Value};
use crate::types::Site;

/// A copy's history is pruned after at least this many uses, so that each pays little of the cost.
const PRUNE_AFTER: usize = 32;

/// Appends the tasks that conflict with a use.
#[inline(never)]
fn conflicts(
    tracker: &mut Tracker<TaskId>,
    scheduler: &mut Scheduler,
    keys: Keys,
    what: &Use,
    found: &mut Vec<TaskId>,
) {
    tracker.conflicts(std::slice::from_ref(what), found, &mut |key, ids: &[TaskId]| {
        let on_device = |device| Work::Command(device, Command::Wait, CostHint::Quick);
        scheduler.submit(StreamTask::internal(keys.site(key).device().map_or(Work::Join, on_device)), ids)
    });
}

/// Records a task's use, and now and then forgets the tasks that are over.
#[inline(never)]
fn record(tracker: &mut Tracker<TaskId>, scheduler: &Scheduler, credit: &mut usize, what: &Use, id: TaskId) {
    tracker.record(std::slice::from_ref(what), &id);
    let recorded = |old: &TaskId| scheduler.recorder.as_ref().is_some_and(|all| all.wants(old));
    let live = |old: &TaskId| *old == id || scheduler.locate(*old).is_some() || recorded(old);
    *credit = credit.checked_sub(1).unwrap_or_else(|| PRUNE_AFTER + tracker.prune(what.key, &live));
}

impl Stream {
    /// Enqueues one of the user's operations, whose accesses are all at `site`. Returns its task if
    /// that has gone to a queue.
    #[inline]
    pub(super) fn enqueue(
        &mut self,
        kind: NodeKind,
        name: Arc<str>,
        site: Site,
        accesses: &[Access],
        work: Work,
    ) -> Option<Box<StreamTask>> {
        let touches = accesses.iter().map(|access| self.touch(access, site)).collect();
        let listened = accesses.iter().any(|access| !self.slots[access.buffer.index()].listeners.is_empty());
        let heard_as = listened.then(|| name.clone());
        let (_, task) =
            self.order(Box::new(StreamTask { label: Label::Node(kind, name), touches, work }), None);
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            self.note_write(access, site);
        }
        if let Some(name) = heard_as {
            accesses.iter().for_each(|access| self.notify(&name, access, site));
        }
        task
    }

    /// Gives these accesses their memory at a site, and the contents that they need.
    #[inline]
    pub(super) fn prepare(&mut self, accesses: &[Access], site: Site) -> Result<()> {
        for access in accesses {
            self.allocate(access.buffer, site)?;
            if self.damaged {
                self.distrust_spoiled(access.buffer);
            }
            if access.mode.needs_contents() && !self.copies[self.keys.of(access.buffer, site)].whole {
                self.bring(access.buffer, &access.range(), site)?;
            }
        }
        Ok(())
    }

    /// Reductions simply take their turns.
    #[inline]
    pub(super) fn touch(&self, access: &Access, site: Site) -> Touch {
        let effect = if access.mode.writes() { Effect::Write } else { Effect::Read };
        let what =
            Use { key: self.keys.of(access.buffer, site), effect, ..Use::of(self.graph.declared(), access) };
        // A kernel gets the memory object even for no elements, so freeing it must wait for the kernel.
        if what.range.is_empty() && site != Site::HOST {
            return Touch { what: Use { range: 0..1, effect: Effect::Read, ..what }, needs: false };
        }
        Touch { what, needs: access.mode.needs_contents() }
    }

    /// Submits a task after those that it conflicts with, and after `also`. Gives it back unless it is held.
    pub(super) fn order(
        &mut self,
        task: Box<StreamTask>,
        also: Option<TaskId>,
    ) -> (TaskId, Option<Box<StreamTask>>) {
        let Self { tracker, found, copies, shared, keys, .. } = self;
        let mut scheduler = shared.lock();
        let touches = &task.touches;
        found.clear();
        found.extend(also);
        let follows_all = scheduler.follows_all(&task);
        if !follows_all {
            touches.iter().for_each(|touch| conflicts(tracker, &mut scheduler, *keys, &touch.what, found));
        }
        let Admission { id, queued } = scheduler.admit(&task, found);
        // A transfer may be for `get`, which must wait for nothing else.
        let is_transfer = matches!(task.label, Label::Transfer { .. });
        for Touch { what, .. } in touches {
            if !(follows_all && tracker.record_last(what, id)) {
                record(tracker, &scheduler, &mut copies[what.key].credit, what, id);
            }
        }
        let mut task = Some(task);
        if let Some(task) = task.take_if(|_| !queued) {
            scheduler.hold(task, found);
        }
        shared.dispatch(&mut scheduler);
        if !is_transfer {
            shared.limit_tasks(&mut scheduler);
        }
        self.damaged = !scheduler.damage.is_empty();
        (id, task)
    }

    /// Submits a task that touches no buffer.
    pub(super) fn submit(&mut self, task: StreamTask, needs: &[TaskId]) -> TaskId {
        let mut scheduler = self.shared.lock();
        let id = scheduler.submit(task, needs);
        self.shared.dispatch(&mut scheduler);
        self.shared.limit_tasks(&mut scheduler);
        id
    }

    /// The tasks that these accesses would have to follow at these sites.
    pub(super) fn conflicts_at(
        &mut self,
        accesses: &[Access],
        sites: impl Iterator<Item = Site>,
    ) -> Vec<TaskId> {
        let mut scheduler = self.shared.lock();
        let mut found = Vec::new();
        for (site, access) in sites.flat_map(|site| accesses.iter().map(move |access| (site, access))) {
            let what = self.touch(access, site).what;
            conflicts(&mut self.tracker, &mut scheduler, self.keys, &what, &mut found);
        }
        self.shared.dispatch(&mut scheduler);
        found
    }

    pub(super) fn conflicts_everywhere(&mut self, accesses: &[Access]) -> Vec<TaskId> {
        self.conflicts_at(accesses, self.keys.sites())
    }

    /// Records that a site has the only copy of what an access covers.
    #[inline]
    pub(super) fn note_write(&mut self, access: &Access, site: Site) {
        let slot = &mut self.slots[access.buffer.index()];
        if slot.sole == Some(site) || access.range().is_empty() {
            return;
        }
        slot.write(access.range(), self.graph.declared().buffer(access.buffer).len, site);
        let all = slot.sole.is_some();
        for each in self.keys.sites() {
            let whole = &mut self.copies[self.keys.of(access.buffer, each)].whole;
            *whole = each == site && (all || *whole);
        }
    }

    /// Makes a site that has a copy hold `range` of it.
    fn bring(&mut self, id: BufferIndex, range: &Range<usize>, site: Site) -> Result<()> {
        let declared = self.graph.declared().buffer(id);
        let len = declared.len;
        let residency = self.slots[id.index()].residency();
        for hop in route(&self.machine, residency, declared.image().is_some(), range, site) {
            self.allocate(id, hop.to)?;
            // A host copy starts as zeros.
            if hop.from.is_some() || hop.to != Site::HOST {
                self.transfer(id, &hop);
            }
            let slot = &mut self.slots[id.index()];
            slot.residency().add(&hop.range, hop.to);
            slot.sole = None;
            self.copies[self.keys.of(id, hop.to)].whole |= hop.range.len() == len;
        }
        self.copies[self.keys.of(id, site)].whole |= range.len() == len;
        Ok(())
    }

    /// Moves some elements between a device and the host, or with no source makes them zeros.
    fn transfer(&mut self, id: BufferIndex, hop: &Hop) {
        let Hop { from, to, relay, .. } = *hop;
        let read = Access::new(id, Mode::Read, hop.range.clone());
        let device = from.and_then(Site::device).or(to.device()).expect("one end is a device");
        let region = self.region(&read, on_device(device));
        let command = if from.is_some() {
            Command::Transfer { region, storage: id, at: region.offset, upload: to != Site::HOST }
        } else {
            let zero = SmallVec::from_elem(0, self.graph.declared().buffer(id).ty.size());
            Command::Fill(region, Value::Constant(zero))
        };
        let source = from.map(|from| self.touch(&read, from));
        let target = self.touch(&read.with_mode(Mode::Overwrite), to);
        let touches: Touches = source.into_iter().chain([target]).collect();
        let label = Label::Transfer { buffer: self.slots[id.index()].name.clone(), from, to, relay };
        let work = Work::Command(device, command, CostHint::of_bytes(region.len));
        self.order(Box::new(StreamTask { label, touches, work }), None);
    }

    pub(super) fn region(&self, access: &Access, site: Site) -> Region {
        let size = self.graph.declared().buffer(access.buffer).ty.size();
        let memory = self.keys.of(access.buffer, site) as u32;
        Region { memory, offset: access.start * size, len: access.range().len() * size }
    }

    /// Forgets the spoiled copies of elements that are good elsewhere, so that they are moved again.
    #[cold]
    pub(super) fn distrust_spoiled(&mut self, id: BufferIndex) {
        let scheduler = self.shared.lock();
        let slot = &mut self.slots[id.index()];
        let keys = self.keys;
        for site in keys.sites() {
            for spoiled in scheduler.damage.spoiled.ranges(keys.of(id, site)) {
                for (piece, holders) in slot.residency().pieces(spoiled) {
                    let good =
                        |&other: &Site| scheduler.damage.spoiled.cause(keys.of(id, other), &piece).is_none();
                    if holders.sites.contains(&site) && (holders.initial || holders.sites.iter().any(good)) {
                        slot.residency().remove_from(&piece, site);
                        slot.sole = None;
                        self.copies[keys.of(id, site)].whole = false;
                    }
                }
            }
        }
    }

    /// Of sites listed fastest first, the first of those that hold the most of what accesses need.
    #[inline]
    pub(super) fn nearest(&self, sites: &[Site], accesses: &[Access]) -> Site {
        if let [only] = sites {
            return *only;
        }
        let held = |site: Site, access: &Access| -> usize {
            let elements = if self.copies[self.keys.of(access.buffer, site)].whole {
                access.range().len()
            } else {
                self.slots[access.buffer.index()].held_at(&access.range(), site)
            };
            elements * self.graph.declared().buffer(access.buffer).ty.size()
        };
        let score = |&&site: &&Site| {
            let sum = |needed| accesses.iter().filter(move |access| access.mode.needs_contents() == needed);
            [true, false].map(|needed| sum(needed).map(|access| held(site, access)).sum::<usize>())
        };
        *sites.iter().rev().max_by_key(score).expect("an operation has somewhere to run")
    }

    /// Starts bringing those of these buffers that were adopted back to their owners' memory.
    pub(super) fn send_home(&mut self, ids: impl IntoIterator<Item = BufferIndex>) -> Result<()> {
        for id in ids {
            if let Some(home) = self.slots[id.index()].home {
                self.prepare(&[self.whole(id, Mode::Read)], home)?;
            }
        }
        Ok(())
    }
}
