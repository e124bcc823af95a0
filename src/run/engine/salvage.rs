//! Puts what nodes wrote into their buffers, where a failure has left it half way there.
//!
//! Some nodes do not write the buffer that they name. A reduction may accumulate into a private copy,
//! which a later step combines, and the whole of a tiled buffer is scattered to its tiles by later steps.
//! Such a step serves many nodes, and is left out if any of them fails. It is then made up for on the host.

use super::Engine;
use super::failures::Failures;
use super::host::copy_or_combine;
use super::prepared::Job;
use crate::graph::Access;
use crate::plan::block::{Action, Block};
use crate::plan::ir::{Elements, Work, WorkId, WorkOp};
use crate::plan::{Plan, State, Traffic};
use crate::run::Result;
use crate::run::alert::Alert;
use crate::types::Site;

/// A step that was left out, and would have delivered the work of nodes that ran.
struct Delivery {
    node: WorkId,
    /// These name storages.
    source: Access,
    target: Access,
}

/// Whether a node combines a private copy, or copies out of the whole of a tiled buffer.
fn may_deliver(work: &Work, node: WorkId) -> bool {
    match work.node(node).op {
        WorkOp::Combine(_) => true,
        WorkOp::Copy | WorkOp::CopyBox(_) => work.buffer(work.accesses(node)[0].buffer).tiling().is_some(),
        _ => false,
    }
}

/// The deliveries that a block owes, in order. `ran` says whether a step touched its data.
fn owed(plan: &Plan, block: &Block, ran: impl Fn(u32) -> bool) -> Vec<Delivery> {
    let work = &plan.work;
    let nodes = (0..).zip(&block.steps).filter_map(|(id, step)| match step.action {
        Action::Run(node) if work.node(node).touches_data() => Some((node, id)),
        _ => None,
    });
    if !nodes.clone().any(|(node, id)| may_deliver(work, node) && !ran(id)) {
        return Vec::new();
    }
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_unstable();

    let mut deliveries = Vec::new();
    // What was written since it was last combined, and the tiles whose new contents are in the whole.
    let mut uncombined = Elements::default();
    let mut unscattered = Elements::default();
    for (node, id) in nodes {
        let op = &work.node(node).op;
        let accesses = work.accesses(node);
        let has_cargo = match op {
            WorkOp::Combine(_) => uncombined.take(&accesses[0]),
            _ => may_deliver(work, node) && unscattered.take(&accesses[1]),
        };
        if !ran(id) {
            if let (true, &[source, target, ..]) =
                (has_cargo, block.accesses(&plan.work, &block.steps[id as usize]))
            {
                deliveries.push(Delivery { node, source, target });
            }
            continue;
        }
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            uncombined.insert(access.buffer, access.range());
            unscattered.take(access);
            if work.buffer(access.buffer).tiling().is_some() && !is_gathering(plan, node) {
                for piece in work.spread(*access).flat_map(|tile| plan.work.pieces(tile.buffer)) {
                    unscattered.insert(piece.buffer, piece.range);
                }
            }
        }
    }
    deliveries.retain(|delivery| !plan.layout.is_temporary(delivery.target.buffer));
    deliveries
}

/// Whether a node that writes the whole of a tiled buffer only clears it or copies a tile into it.
fn is_gathering(plan: &Plan, node: WorkId) -> bool {
    let work = &plan.work;
    match (&work.node(node).op, work.accesses(node)) {
        (WorkOp::Fill(_) | WorkOp::CopyBox(_), _) => true,
        (WorkOp::Copy, [source, whole, ..]) => plan
            .work
            .pieces(whole.buffer)
            .iter()
            .any(|tile| tile.buffer == source.buffer && tile.range.contains(&source.start)),
        _ => false,
    }
}

impl Engine {
    /// Makes the deliveries that a block owes. The state must be that which the block left, with its
    /// scratch buffers. In a cluster every rank must call this.
    pub(super) fn salvage(&mut self, block: &Block, ran: impl Fn(u32) -> bool) -> Result<()> {
        owed(&self.plan, block, ran).into_iter().try_for_each(|delivery| self.make_delivery(&delivery))
    }

    fn make_delivery(&mut self, delivery: &Delivery) -> Result<()> {
        let Delivery { source, target, .. } = *delivery;
        for access in [source, target] {
            if access.mode.needs_contents() && self.plan.layout.is_tracked(access.buffer) {
                let job = self.enter(&Job::Bring(access.buffer, access.range()))?;
                self.execute(job, &Failures::new(&Alert::default()), &mut Traffic::default())?;
            }
        }
        let delivered = self.drain().and_then(|()| self.deliver_on_first_host(delivery));
        self.share_outcome(delivered)?;
        if self.plan.layout.is_tracked(target.buffer) {
            let mut state = State::clone(self.cache.state());
            state.residency[target.buffer.index()].write(target.range(), Site::HOST);
            self.cache.move_to(state);
        }
        Ok(())
    }

    fn deliver_on_first_host(&mut self, delivery: &Delivery) -> Result<()> {
        if self.follows() {
            return Ok(());
        }
        let plan = self.plan.clone();
        let mut memory = self.idle_memory()?;
        let (source, target) = memory.operands(&delivery.source, &delivery.target)?;
        let ty = plan.work.buffer(delivery.source.buffer).ty;
        copy_or_combine(&plan.work.node(delivery.node).op, ty, source, target);
        Ok(())
    }
}
