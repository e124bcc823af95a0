//! Chooses a queue for each command.
//!
//! Drivers run commands at once only if they are in different queues, but each dependency across
//! queues costs an event. So a chain stays in one queue, kernels that could overlap take others, small
//! commands go with their neighbours, and large transfers have a queue for each direction.

use rustc_hash::FxHashMap;

use super::clock::{Clock, NONE, knows};
use crate::plan::block::{Action, Block, LARGE, Slot};
use crate::plan::cost;
use crate::plan::ir::WorkOp;
use crate::plan::layout::Arrangement;
use crate::types::{Adjacency, Site};

#[derive(Clone, Copy, PartialEq)]
enum Weight {
    Light,
    Heavy,
    LargeUpload,
    LargeDownload,
}

pub(super) struct Queues<'b> {
    arrangement: Arrangement<'b>,
    block: &'b Block,
    succs: &'b Adjacency,
    /// For each device, the last step in each of its queues. The last two are for large transfers.
    tails: Vec<Vec<u32>>,
    /// For each device, a bit for each queue that has a heavy step.
    loaded: Vec<u64>,
    /// Queues chosen ahead of time, because a light step was put there for them.
    reserved: FxHashMap<u32, u8>,
    /// For a host step, the last command before it. That is over when the step runs.
    through: FxHashMap<u32, u32>,
}

impl<'b> Queues<'b> {
    pub fn new(arrangement: Arrangement<'b>, block: &'b Block, succs: &'b Adjacency) -> Self {
        let tails =
            vec![vec![NONE; usize::from(arrangement.options.queues) + 2]; arrangement.machine.devices.len()];
        let loaded = vec![0; tails.len()];
        Self {
            arrangement,
            block,
            succs,
            tails,
            loaded,
            reserved: FxHashMap::default(),
            through: FxHashMap::default(),
        }
    }

    pub fn used(&self) -> Vec<u64> {
        let mask = |tails: &Vec<u32>| {
            (0..tails.len()).filter(|&queue| tails[queue] != NONE).map(|queue| 1 << queue).sum()
        };
        self.tails.iter().map(mask).collect()
    }

    pub fn pass_through(&mut self, host_step: u32) {
        if let Some(command) = self.commands_before(host_step).max() {
            self.through.insert(host_step, command);
        }
    }

    fn commands_before(&self, id: u32) -> impl DoubleEndedIterator<Item = u32> + Clone {
        self.block.needs.row(id).iter().filter_map(|need| match self.block.steps[*need as usize].site {
            Site::Device(_) => Some(*need),
            Site::Host(_) => self.through.get(need).copied(),
        })
    }

    pub fn choose(&mut self, id: u32, device: usize, slots: &[Slot], clocks: &[Clock]) -> u8 {
        let kernel_queues = self.arrangement.machine.devices[device].queues(self.arrangement.options);
        let weight = self.weight(id);
        let queue = match weight {
            _ if kernel_queues == 1 => 0,
            Weight::LargeUpload => kernel_queues,
            Weight::LargeDownload => kernel_queues + 1,
            _ => (self.reserved.remove(&id).or_else(|| self.pick(id, id, device, slots, clocks)))
                .unwrap_or_else(|| self.before_its_user(id, device, slots, clocks)),
        };
        self.tails[device][usize::from(queue)] = id;
        self.loaded[device] |= u64::from(weight == Weight::Heavy) << queue;
        queue
    }

    /// A light step that follows nothing goes in front of the step that it is for. If that is light
    /// too, both keep out of the queues where they could wait for an unrelated heavy one.
    fn before_its_user(&mut self, id: u32, device: usize, slots: &[Slot], clocks: &[Clock]) -> u8 {
        let calm = self.loaded[device].trailing_ones() as u8 % self.arrangement.options.queues;
        // Only the end of the block waits for it, and a queue of its own would cost that an event.
        if self.succs.row(id).is_empty() {
            return 0;
        }
        let steps = &self.block.steps;
        let here = |&&succ: &&u32| {
            steps[succ as usize].site.device() == Some(device) && !steps[succ as usize].elided
        };
        let Some(&user) = self.succs.row(id).iter().find(here) else { return calm };
        let queue = self.reserved.get(&user).copied().or_else(|| self.pick(user, id, device, slots, clocks));
        *self.reserved.entry(user).or_insert(queue.unwrap_or(calm))
    }

    /// A queue for step `id`, knowing only the steps before `now`. `None` if any would do.
    fn pick(&self, id: u32, now: u32, device: usize, slots: &[Slot], clocks: &[Clock]) -> Option<u8> {
        let tails = &self.tails[device][..usize::from(self.arrangement.options.queues)];
        let queue = |step: u32| slots[step as usize].queue;
        let here = |&step: &u32| step < now && self.block.steps[step as usize].site.device() == Some(device);
        let before = self.commands_before(id).filter(here);
        let queues = before.clone().filter(|&step| usize::from(queue(step)) < tails.len());
        let last_in_line =
            queues.clone().filter(|&step| tails[usize::from(queue(step))] == step).map(queue).min();
        if last_in_line.is_some() || self.weight(id) != Weight::Heavy {
            return last_in_line.or_else(|| queues.map(queue).next_back());
        }
        let drained = |&index: &u8| {
            before.clone().any(|step| knows(&clocks[step as usize], index, tails[usize::from(index)]))
        };
        let all = 0..tails.len() as u8;
        // An unused queue, whose tail is the largest number, wraps to the least recently used.
        all.clone()
            .find(drained)
            .or_else(|| all.min_by_key(|&index| tails[usize::from(index)].wrapping_add(1)))
    }

    fn weight(&self, id: u32) -> Weight {
        let work = self.arrangement.work;
        match self.block.steps[id as usize].action {
            Action::Transfer(index) => match &self.block.transfers[index as usize] {
                transfer if transfer.bytes < LARGE || transfer.from.is_none() => Weight::Light,
                transfer if transfer.to.device().is_some() => Weight::LargeUpload,
                _ => Weight::LargeDownload,
            },
            Action::Run(node) => match work.node(node).op {
                WorkOp::Kernel(_) if self.arrangement.placement.is_worth_an_event(node) => Weight::Heavy,
                WorkOp::Foreign => Weight::Heavy,
                WorkOp::Copy | WorkOp::CopyBox(_) | WorkOp::Fill(_)
                    if cost::bytes(work, &work.accesses(node)[0]) >= 16 * LARGE =>
                {
                    Weight::Heavy
                }
                _ => Weight::Light,
            },
            Action::Join => Weight::Light,
        }
    }
}
