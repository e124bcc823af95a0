//! Checks a lowered block, sharing no logic with the passes that made it.
//!
//! It works out from tasks, queues and waits alone what is certain to happen before what, and then
//! tries every pair of steps, so it is quadratic and meant for tests and modest graphs.

mod order;
mod versions;

use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::graph::{Access, BufferIndex, Mode};
use crate::plan::Plan;
use crate::plan::block::{Action, Block, Step};
use crate::plan::ir::WorkId;
use crate::plan::layout::View;
use crate::plan::state::State;
use crate::types::Site;

/// A way in which a plan is wrong. It is a fault in the planner, never in the graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err($crate::plan::verify::Violation(format!($($message)*)));
        }
    };
}
use require;

/// A piece of real memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    Host(Site, BufferIndex),
    Allocation(u32),
}

/// The bytes that hold some elements of a storage at a site.
fn bytes_of(
    plan: &Plan,
    site: Site,
    storage: BufferIndex,
    range: &Range<usize>,
    view: Option<View>,
) -> Result<(Place, Range<usize>), Violation> {
    let size = plan.work.buffer(storage).ty.size();
    let Some(device) = site.device() else {
        return Ok((Place::Host(site, storage), range.start * size..range.end * size));
    };
    require!(view.is_some(), "{storage:?} has no place on {site}");
    let View { allocation, offset, bytes, start } = view.expect("just checked");
    let memory = &plan.layout.allocations[allocation as usize];
    require!(memory.device == device && offset + bytes <= memory.bytes, "{view:?} is not within {site}");
    require!(start <= range.start && (range.end - start) * size <= bytes, "{range:?} is outside {view:?}");
    Ok((
        Place::Allocation(allocation),
        offset + (range.start - start) * size..offset + (range.end - start) * size,
    ))
}

/// The memory that a step touches, and whether it writes there.
fn touches(plan: &Plan, block: &Block, step: &Step) -> Result<Vec<(Place, Range<usize>, bool)>, Violation> {
    let touch = |site, storage, range: &Range<usize>, view, writes| {
        bytes_of(plan, site, storage, range, view).map(|(place, bytes)| (place, bytes, writes))
    };
    match step.action {
        Action::Transfer(index) => {
            let transfer = &block.transfers[index as usize];
            let ends = transfer.from.map(|from| (from, false)).into_iter().chain([(transfer.to, true)]);
            ends.map(|(site, writes)| touch(site, transfer.storage, &transfer.range, transfer.view, writes))
                .collect()
        }
        Action::Run(node) if !plan.work.node(node).op.only_waits() => (block.operands(plan, step))
            .filter(|(access, _)| !access.range().is_empty() && plan.work.node(node).touches_data())
            .map(|(access, view)| {
                touch(step.site, access.buffer, &access.range(), view, access.mode.writes())
            })
            .collect(),
        _ => Ok(Vec::new()),
    }
}

pub(super) fn check(
    plan: &Plan,
    nodes: Range<u32>,
    entry: &State,
    block: &Block,
    exit: &State,
) -> Result<(), Violation> {
    for (device, description) in plan.machine.devices.iter().enumerate() {
        let (used, limits) = (plan.layout.bytes_on(device) as u64, &description.capabilities);
        let limit = limits.memory.min(plan.options.memory_limit.unwrap_or(u64::MAX));
        require!(used <= limit, "device {device} takes {used} bytes of {limit}");
    }
    for allocation in &plan.layout.allocations {
        let most = plan.machine.devices[allocation.device].capabilities.max_allocation;
        require!(allocation.bytes as u64 <= most, "{allocation:?} is over the limit of {most}");
    }
    let before = order::before(block)?;
    declared_order(plan, nodes.clone(), block, &before)?;

    let touches: Vec<_> =
        block.steps.iter().map(|step| touches(plan, block, step)).collect::<Result<_, _>>()?;
    for (later, ours) in touches.iter().enumerate() {
        for earlier in before[later].zeroes().take_while(|&earlier| earlier < later) {
            for (a, b) in touches[earlier].iter().flat_map(|a| ours.iter().map(move |b| (a, b))) {
                let race = a.0 == b.0 && a.1.start < b.1.end && b.1.start < a.1.end && (a.2 || b.2);
                require!(!race, "steps {earlier} and {later} race on {:?}", a.0);
            }
        }
    }
    // With no races, every order that can happen gives what this one does.
    versions::check(plan, nodes, entry, block, exit)
}

/// Every node has one step, and two that conflict, directly or through others, keep their order.
fn declared_order(
    plan: &Plan,
    nodes: Range<u32>,
    block: &Block,
    before: &[FixedBitSet],
) -> Result<(), Violation> {
    let work = &plan.work;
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
            let mut pairs = work
                .accesses(nodes[earlier])
                .iter()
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
