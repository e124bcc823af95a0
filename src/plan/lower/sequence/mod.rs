//! Turns a block's steps into tasks for the host: submit these commands, wait for that one, run this
//! function.
//!
//! Nothing is enqueued until all that it needs from the host or from other devices is over, so no
//! command ever waits for a user event. Commands that are held back for the same reasons form a
//! *group*, which is submitted in order, in one task or a few. Groups may share a queue, but one is
//! never held for another that it does not depend on, so queue order is relied on only within a group
//! and along the edges between tasks.

mod clock;
mod queues;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use self::clock::{Clock, NONE, knows, learn};
use self::queues::Queues;
use crate::plan::block::{Action, Block, LARGE, Sequence, Slot, Step, Task};
use crate::plan::ir::{Item, WorkOp};
use crate::plan::layout::Arrangement;
use crate::types::Adjacency;

#[derive(Default)]
struct CommandGroup {
    /// The groups that it was made to follow.
    parents: SmallVec<[u32; 2]>,
    /// Its latest task, and whether that takes more commands.
    task: Option<(u32, bool)>,
    /// Its last step in each queue.
    tails: Clock,
    /// Its last `Await` task for each queue.
    awaits: Clock,
}

/// Why a group is held back.
#[derive(PartialEq, Eq, Hash)]
struct Hold {
    device: usize,
    /// The tasks that it waits for.
    gates: Vec<u32>,
    parents: SmallVec<[u32; 2]>,
}

struct Sequencer<'b> {
    block: &'b Block,
    /// Whether a download may have to wait for a host node of the round before.
    may_be_held: bool,
    tasks: Vec<Task>,
    preds: Adjacency,
    commands: Vec<Vec<u32>>,
    slots: Vec<Slot>,
    waits: Adjacency,
    /// The first group of each device has its index, and is held for nothing.
    groups: Vec<CommandGroup>,
    by_hold: FxHashMap<Hold, u32>,
    /// Each group, with every task that it is known to follow.
    follows: FxHashSet<(u32, u32)>,
    /// Each group and queue, with the steps of other groups that it has waited for.
    waited: FxHashSet<(u32, u8, u32)>,
    /// For each step: its group, the task that runs or submits it, the task after which it is over,
    /// and what is over when it is.
    group: Vec<u32>,
    task: Vec<u32>,
    over: Vec<u32>,
    clocks: Vec<Clock>,
}

pub(super) fn sequence(arrangement: Arrangement<'_>, block: &Block) -> Sequence {
    let len = block.steps.len();
    let devices = arrangement.machine.devices.len();
    let succs = block.needs.reversed();
    let mut builder = Sequencer {
        block,
        may_be_held: block.steps.iter().any(|step| is_nested_host_node(arrangement, step)),
        tasks: Vec::new(),
        preds: Adjacency::default(),
        commands: Vec::new(),
        slots: vec![Slot::default(); len],
        waits: Adjacency::with_capacity(len, 0),
        groups: (0..devices).map(|_| CommandGroup::default()).collect(),
        by_hold: FxHashMap::default(),
        follows: FxHashSet::default(),
        waited: FxHashSet::default(),
        group: vec![NONE; len],
        task: vec![NONE; len],
        over: vec![NONE; len],
        clocks: vec![Clock::new(); len],
    };
    let mut queues = Queues::new(arrangement, block, &succs);
    // Nothing else orders one device's transfer against another's in the next block.
    let several = arrangement.layout.devices.iter().filter(|device| !device.windows.is_empty()).count() > 1
        || arrangement.machine.hosts > 1;
    let produced = uploads_for_next_round(arrangement, block);
    for (id, step) in (0..).zip(&block.steps) {
        match step.site.device() {
            _ if step.elided => _ = builder.waits.push([]),
            None => {
                builder.host(id);
                queues.pass_through(id);
            }
            Some(device) => {
                let queue = queues.choose(id, device, &builder.slots, &builder.clocks);
                builder.command(id, device, queue);
                let elsewhere = |&succ: &u32| {
                    !block.steps[succ as usize].elided && block.steps[succ as usize].site != step.site
                };
                let moves = matches!(step.action, Action::Transfer(index) if block.transfers[index as usize].from.is_some());
                if succs.row(id).iter().any(elsewhere) || several && moves || produced.contains(&id) {
                    builder.await_event(id, queue);
                }
            }
        }
    }
    let Sequencer { tasks, preds, commands, slots, waits, .. } = builder;
    Sequence {
        tasks,
        preds: Arc::new(preds),
        commands: commands.into_iter().collect(),
        slots,
        waits,
        queues: queues.used(),
    }
}

/// The uploads of what a host node in a loop makes, if nothing else on the host waits for them. Once they
/// are over, that node can start its next round while the kernels of this one run.
fn uploads_for_next_round(arrangement: Arrangement<'_>, block: &Block) -> FxHashSet<u32> {
    let is_producer = |&step: &u32| is_nested_host_node(arrangement, &block.steps[step as usize]);
    let is_upload = |&step: &u32| match block.steps[step as usize].action {
        Action::Transfer(index) => block.transfers[index as usize].to.device().is_some(),
        _ => false,
    };
    let uploads = (0..block.steps.len() as u32).filter(is_upload);
    let mut uploads: FxHashSet<_> =
        uploads.filter(|&step| block.needs.row(step).iter().any(is_producer)).collect();
    if !uploads.is_empty() {
        let awaited = block.leads_to_host();
        uploads.retain(|&step| !awaited[step as usize]);
    }
    uploads
}

fn is_nested_host_node(arrangement: Arrangement<'_>, step: &Step) -> bool {
    let Action::Run(node) = step.action else { return false };
    let work = arrangement.work;
    matches!(work.node(node).op, WorkOp::Host) && matches!(work.outermost(node), Item::Control(_))
}

impl Sequencer<'_> {
    fn add_task(&mut self, task: Task, mut preds: Vec<u32>) -> u32 {
        preds.sort_unstable();
        preds.dedup();
        self.tasks.push(task);
        self.commands.push(Vec::new());
        self.preds.push(preds)
    }

    fn host(&mut self, id: u32) {
        let preds = self.block.needs.row(id).iter().map(|&need| self.over[need as usize]).collect();
        let task = self.add_task(Task::Host(id), preds);
        (self.task[id as usize], self.over[id as usize]) = (task, task);
        self.waits.push([]);
    }

    fn command(&mut self, id: u32, device: usize, queue: u8) {
        let block = self.block;
        let here = |need: &u32| block.steps[*need as usize].site == block.steps[id as usize].site;
        let (own, foreign): (SmallVec<[u32; 8]>, SmallVec<[u32; 8]>) =
            block.needs.row(id).iter().copied().partition(here);
        let gates: Vec<_> = foreign.iter().map(|&need| self.over[need as usize]).collect();
        let group = self.choose_group(device, &own, &gates);

        let submitters = own
            .iter()
            .filter(|&&need| self.group[need as usize] != group)
            .map(|&need| self.task[need as usize]);
        let mut preds: Vec<_> =
            submitters.chain(gates).filter(|&task| self.follows.insert((group, task))).collect();
        let (task, is_open) = match self.groups[group as usize].task {
            Some((task, is_open)) if preds.is_empty() && (is_open || self.fetches_result(id, task)) => {
                (task, is_open)
            }
            previous => {
                preds.extend(previous.map(|(task, _)| task));
                (self.add_task(Task::Submit(device), preds), true)
            }
        };
        self.groups[group as usize].task = Some((task, is_open));
        self.commands[task as usize].push(id);
        self.group[id as usize] = group;
        self.task[id as usize] = task;
        self.slots[id as usize].queue = queue;
        self.add_waits(id, group, queue, &own);
    }

    /// Whether a step is a small download of what a task's last command made. The wait for that command
    /// is better off behind it than on another thread, which takes far longer to wake.
    fn fetches_result(&self, id: u32, task: u32) -> bool {
        let Action::Transfer(index) = self.block.steps[id as usize].action else { return false };
        let transfer = &self.block.transfers[index as usize];
        let last = self.commands[task as usize].last();
        transfer.to.device().is_none()
            && !self.may_be_held
            && transfer.bytes < LARGE
            && last.is_some_and(|last| self.block.needs.row(id).contains(last))
    }

    /// The latest group among those of its `own` needs, if the step adds no reason to hold that back.
    fn choose_group(&mut self, device: usize, own: &[u32], gates: &[u32]) -> u32 {
        let root = device as u32;
        let mut parents: SmallVec<[u32; 2]> =
            own.iter().map(|&need| self.group[need as usize]).filter(|&group| group != root).collect();
        parents.sort_unstable();
        parents.dedup();
        let (&latest, others) = parents.split_last().unwrap_or((&root, &[]));
        if gates.iter().all(|&gate| self.follows.contains(&(latest, gate)))
            && others.iter().all(|other| self.groups[latest as usize].parents.binary_search(other).is_ok())
        {
            return latest;
        }
        let hold = Hold { device, gates: gates.to_vec(), parents: parents.clone() };
        *self.by_hold.entry(hold).or_insert_with(|| {
            self.groups.push(CommandGroup { parents, ..CommandGroup::default() });
            self.groups.len() as u32 - 1
        })
    }

    /// Keeps only the waits that queue order and the other waits do not imply.
    fn add_waits(&mut self, id: u32, group: u32, queue: u8, own: &[u32]) {
        let tails = &mut self.groups[group as usize].tails;
        let tail = tails.iter().find(|(known, _)| *known == queue);
        let mut clock = tail.map_or_else(Clock::new, |&(_, tail)| self.clocks[tail as usize].clone());
        let mut waits = SmallVec::<[u32; 4]>::new();
        // Of several needs in one queue of another group, the last implies the rest.
        let mut covered = SmallVec::<[(u32, u8); 4]>::new();
        for &need in own.iter().rev() {
            let their_group = self.group[need as usize];
            let their_queue = self.slots[need as usize].queue;
            if their_queue == queue {
                continue;
            } else if their_group == group && !knows(&clock, their_queue, need) {
                learn(&mut clock, &self.clocks[need as usize]);
                waits.push(need);
            } else if their_group != group && covered.last() != Some(&(their_group, their_queue)) {
                covered.push((their_group, their_queue));
                waits.extend(self.waited.insert((group, queue, need)).then_some(need));
            }
        }
        waits.iter().for_each(|&wait| self.slots[wait as usize].signals = true);
        self.waits.push(waits);
        learn(&mut clock, &[(queue, id)]);
        learn(tails, &[(queue, id)]);
        self.clocks[id as usize] = clock;
    }

    /// Ends the group's task here, so that the wait starts without waiting for later submissions.
    fn await_event(&mut self, id: u32, queue: u8) {
        let group = self.group[id as usize] as usize;
        let submitter = self.task[id as usize];
        // A queue finishes in order, so one thread at a time is enough to wait on it.
        let previous =
            self.groups[group].awaits.iter().filter(|(known, _)| *known == queue).map(|&(_, task)| task);
        let task = self.add_task(Task::Await(id), previous.chain([submitter]).collect());
        learn(&mut self.groups[group].awaits, &[(queue, task)]);
        self.groups[group].task = Some((submitter, false));
        self.over[id as usize] = task;
        self.slots[id as usize].signals = true;
    }
}
