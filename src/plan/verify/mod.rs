//! Checks a lowered block, sharing no logic with the passes that made it.
//!
//! It works out from tasks, queues and waits alone what is certain to happen before what, and then
//! tries every pair of steps, so it is quadratic and meant for tests and modest graphs.

mod memory;
mod order;
mod versions;
mod violation;

use std::ops::Range;

use fixedbitset::FixedBitSet;

use self::memory::{Location, bytes_of};
pub use self::violation::Violation;
use self::violation::require;
use crate::graph::{Access, Mode};
use crate::plan::block::{Action, Block, Step};
use crate::plan::ir::{WorkId, WorkOp};
use crate::plan::layout::Arrangement;
use crate::plan::state::State;

/// A step's use of some real memory.
struct Contact {
    location: Location,
    bytes: Range<usize>,
    writes: bool,
}

impl Contact {
    fn races_with(&self, other: &Self) -> bool {
        let overlaps = self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end;
        self.location == other.location && overlaps && (self.writes || other.writes)
    }
}

/// The memory that a step touches.
fn touches(arrangement: Arrangement<'_>, block: &Block, step: &Step) -> Result<Vec<Contact>, Violation> {
    let touch = |site, storage, range: &Range<usize>, view, writes| {
        bytes_of(arrangement, site, storage, range, view).map(|(location, bytes)| Contact {
            location,
            bytes,
            writes,
        })
    };
    match step.action {
        Action::Transfer(index) => {
            let transfer = &block.transfers[index as usize];
            let ends = transfer.from.map(|from| (from, false)).into_iter().chain([(transfer.to, true)]);
            ends.map(|(site, writes)| touch(site, transfer.storage, &transfer.range, transfer.view, writes))
                .collect()
        }
        Action::Run(node) if !arrangement.work.node(node).op.only_waits() => (block
            .operands(arrangement.work, step))
        .filter(|(access, _)| !access.range().is_empty() && arrangement.work.node(node).touches_data())
        .map(|(access, view)| touch(step.site, access.buffer, &access.range(), view, access.mode.writes()))
        .collect(),
        _ => Ok(Vec::new()),
    }
}

pub(super) fn check(
    arrangement: Arrangement<'_>,
    nodes: impl Iterator<Item = u32> + Clone,
    entry: &State,
    block: &Block,
    exit: &State,
) -> Result<(), Violation> {
    for (device, description) in arrangement.machine.devices.iter().enumerate() {
        let used = arrangement.layout.bytes_on(device) as u64;
        let limits = &description.capabilities;
        let limit = limits.memory.min(arrangement.options.memory_limit.unwrap_or(u64::MAX));
        require!(used <= limit, "device {device} takes {used} bytes of {limit}");
    }
    for allocation in &arrangement.layout.allocations {
        let most = arrangement.machine.devices[allocation.device].capabilities.max_allocation;
        require!(allocation.bytes as u64 <= most, "{allocation:?} is over the limit of {most}");
    }
    let before = order::before(block)?;
    declared_order(arrangement, nodes.clone(), block, &before)?;

    let touches: Vec<_> =
        block.steps.iter().map(|step| touches(arrangement, block, step)).collect::<Result<_, _>>()?;
    for (later, ours) in touches.iter().enumerate() {
        for earlier in before[later].zeroes().take_while(|&earlier| earlier < later) {
            for (a, b) in touches[earlier].iter().flat_map(|a| ours.iter().map(move |b| (a, b))) {
                require!(!a.races_with(b), "steps {earlier} and {later} race on {:?}", a.location);
            }
        }
    }
    // With no races, every order that can happen gives what this one does.
    versions::check(arrangement, nodes, entry, block, exit)
}

/// Every node has one step, and two that conflict, directly or through others, keep their order.
fn declared_order(
    arrangement: Arrangement<'_>,
    nodes: impl Iterator<Item = u32> + Clone,
    block: &Block,
    before: &[FixedBitSet],
) -> Result<(), Violation> {
    let work = arrangement.work;
    let nodes: Vec<_> = nodes.map(WorkId).collect();
    let mut steps = Vec::new();
    for &node in &nodes {
        let all: Vec<_> =
            (0..block.steps.len()).filter(|&step| block.steps[step].action == Action::Run(node)).collect();
        require!(all.len() == 1, "{node:?} has {} steps", all.len());
        require!(!block.steps[all[0]].elided || work.node(node).op.only_waits(), "{node:?} is left out");
        steps.push(all[0]);
    }
    let conflict = |a: &Access, b: &Access| {
        let commute =
            matches!((a.mode, b.mode), (Mode::Read, Mode::Read) | (Mode::Reduce(_), Mode::Reduce(_)));
        a.buffer == b.buffer && !commute && (a.overlap(b).is_some() || work.buffer(a.buffer).len == 0)
    };
    let mut ancestors = vec![FixedBitSet::with_capacity(nodes.len()); nodes.len()];
    for later in 0..nodes.len() {
        let (done, rest) = ancestors.split_at_mut(later);
        for earlier in (0..later).rev() {
            // What a mere onlooker on the host sees is safe from a later write, unless their memory is the same.
            let only_looks =
                matches!(work.node(nodes[earlier]).op, WorkOp::Host) && work.only_reads(nodes[earlier]);
            let mut pairs = work
                .accesses(nodes[earlier])
                .iter()
                .filter(|access| !(only_looks && arrangement.layout.is_tracked(access.buffer)))
                .flat_map(|a| work.accesses(nodes[later]).iter().map(move |b| (a, b)));
            if !rest[0][earlier] && pairs.any(|(a, b)| conflict(a, b)) {
                rest[0].insert(earlier);
                rest[0].union_with(&done[earlier]);
            }
        }
        for earlier in rest[0].ones() {
            let elided = block.steps[steps[earlier]].elided || block.steps[steps[later]].elided;
            require!(
                elided || before[steps[later]][steps[earlier]],
                "{:?} need not follow {:?}",
                nodes[later],
                nodes[earlier]
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
