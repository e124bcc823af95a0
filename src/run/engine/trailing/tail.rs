//! Finds the steps of a block that may outlast it, and learns whether that is worth a thread.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fixedbitset::FixedBitSet;

use super::contacts::{conflict, contacts};
use crate::graph::Access;
use crate::plan::Plan;
use crate::plan::block::{Action, Block, Step};
use crate::plan::ir::{WorkId, WorkOp};

/// More host nodes than this are better off in the pool, which limits how many compute at once.
const MOST_NODES: usize = 16;
/// After this many trailers in a row have overlapped nothing, the block runs its tail itself.
const MOST_WASTED: u32 = 64;
/// It then tries again once in this many executions, which adds some tens of nanoseconds to each.
const BETWEEN_TRIES: u32 = 1024;

/// Host nodes, and callbacks after them, that no other step of their block waits for.
pub(in crate::run::engine) struct Tail {
    steps: FixedBitSet,
    wasted: AtomicU32,
    executions: AtomicU32,
}

impl Tail {
    /// `rank` is this one's, in a cluster, where the block is its portion.
    pub fn of(plan: &Plan, block: &Block, rank: Option<u16>) -> Option<Self> {
        let work = &plan.work;
        let op =
            |step: &Step| if let Action::Run(node) = step.action { Some(&work.node(node).op) } else { None };
        let is_host_node = |step: &Step| matches!(op(step), Some(WorkOp::Host));
        if work.body().as_block().is_some() || !block.steps.iter().any(is_host_node) {
            return None;
        }
        let mut steps = FixedBitSet::with_capacity(block.steps.len());
        let mut is_needed = steps.clone();
        for (id, step) in block.steps.iter().enumerate().rev() {
            let is_users_code = matches!(op(step), Some(WorkOp::Host | WorkOp::Notify(_)));
            let trails =
                is_users_code && !is_needed[id] && rank.is_none_or(|rank| is_private(plan, step, rank));
            steps.set(id, trails);
            // A step that does nothing holds nothing up, unless a later block may wait for it.
            let waits_for = |&need: &usize| {
                !step.elided
                    || conflict(
                        work,
                        &contacts(work, block, step),
                        &contacts(work, block, &block.steps[need]),
                    )
            };
            if !trails {
                is_needed
                    .extend(block.needs.row(id as u32).iter().map(|&need| need as usize).filter(waits_for));
            }
        }
        // The callbacks of other nodes stay with those.
        for (id, step) in block.steps.iter().enumerate() {
            if !is_host_node(step) && !block.needs.row(id as u32).iter().any(|&need| steps[need as usize]) {
                steps.remove(id);
            }
        }
        let nodes = steps.ones().filter(|&id| is_host_node(&block.steps[id])).count();
        (1..=MOST_NODES).contains(&nodes).then(|| Self { steps, wasted: 0.into(), executions: 0.into() })
    }

    pub fn has(&self, step: u32) -> bool {
        self.steps[step as usize]
    }

    /// Whether it should trail in the execution that is about to start.
    #[inline]
    pub fn is_worth_trailing(&self) -> bool {
        let executions = self.executions.load(Relaxed).wrapping_add(1);
        self.executions.store(executions, Relaxed);
        self.wasted.load(Relaxed) < MOST_WASTED || executions.is_multiple_of(BETWEEN_TRIES)
    }

    /// Notes whether one of its host nodes gained from trailing.
    pub fn note(&self, gained: bool) {
        self.wasted.store(if gained { 0 } else { self.wasted.load(Relaxed).saturating_add(1) }, Relaxed);
    }
}

/// Whether no other rank can have to wait for a step, or to hear how it went before the run is over.
fn is_private(plan: &Plan, step: &Step, rank: u16) -> bool {
    let Action::Run(node) = step.action else { return false };
    let work = &plan.work;
    let is_token = |access: &&Access| work.buffer(access.buffer).len == 0;
    let tokens: Vec<_> = work.accesses(node).iter().filter(is_token).copied().collect();
    let is_elsewhere = |&other: &WorkId| {
        plan.machine.rank_of(plan.placement.site(other)) != 0 || work.node(other).op.only_waits()
    };
    let mut others = work.node_ids().take_while(|_| !tokens.is_empty()).filter(is_elsewhere);
    rank == 0 && work.only_reads(node) && !others.any(|other| conflict(work, &tokens, work.accesses(other)))
}
