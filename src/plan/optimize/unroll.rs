//! Writes out short counted loops of narrow kernels, so that all their rounds can be batched, and tiny
//! inner loops, so that the loop around them can be chained.

use rustc_hash::{FxHashMap, FxHashSet};

use super::context::Optimizer;
use super::swaps::Permutation;
use super::{batch, chain};
use crate::graph::{Access, Argument, Term};
use crate::plan::ir::{Item, Loop, NodeRange, Rewriter, Work, WorkId, WorkOp, ids};
use crate::types::Element;

/// The most nodes that one loop may become, and that the work may grow to. Planning takes time for each.
const MAX_NODES: u64 = 1 << 14;
const MAX_TOTAL: u64 = 1 << 17;
/// An inner loop of up to this many nodes leaves room in a chain for the rest of the outer one.
const MAX_INNER_NODES: u64 = 16;

/// A loop that is worth unrolling.
struct Unrolling {
    body: NodeRange,
    rounds: u64,
    counter: u32,
    is_for_batching: bool,
}

/// Unrolls the innermost loops that qualify.
pub(super) fn unroll(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    if optimizer.always_splits() {
        return None;
    }
    let mut chosen = FxHashMap::default();
    let mut total = work.node_count() as u64;
    let may_chain = optimizer.machine.devices.iter().any(|device| chain::suits(optimizer.options, device));
    let items = work.loops().flat_map(|(_, outer)| outer.body.items());
    let inner: FxHashSet<_> =
        items.filter_map(|item| if let Item::Control(id) = item { Some(*id) } else { None }).collect();
    for (id, found) in work.loops() {
        if let Some(unrolling) = Unrolling::of(optimizer, work, found, may_chain && inner.contains(&id))
            && total + unrolling.nodes() <= MAX_TOTAL
        {
            total += unrolling.nodes();
            chosen.insert(id, unrolling);
        }
    }
    if chosen.is_empty() {
        return None;
    }
    let mut new = Rewriter::new(work);
    new.replace_loops(chosen, |new, id, unrolling| {
        unrolling.write_out(work, new);
        let purpose = if unrolling.is_for_batching { "batch its rounds" } else { "chain the loop around it" };
        optimizer.notes.say(work, id, format!("unrolled, to {purpose}"));
    });
    Some(new.finish())
}

impl Unrolling {
    fn of(optimizer: &mut Optimizer<'_>, work: &Work, found: &Loop, is_in_chain: bool) -> Option<Self> {
        if found.is_while() {
            return None;
        }
        let rounds = u64::from_number(work.fixed_value(&found.rounds)?)?;
        let body = found.body.as_block()?;
        let shape = |access: &Access| work.buffer(access.buffer).shape();
        let can_be_batched = |id: WorkId| match work.node(id).op {
            // Later nodes come to name the other buffer, and their patterns depend on its shape.
            WorkOp::Swap => matches!(work.accesses(id), [a, b] if shape(a) == shape(b)),
            _ => batch::takes(optimizer, work, id),
        };
        let is_for_batching = ids(&body).all(can_be_batched);
        let unrolling = Self { body, rounds, counter: found.counter, is_for_batching };
        let is_tiny = unrolling.nodes() <= MAX_INNER_NODES
            && ids(&unrolling.body).all(|id| work.node(id).launch().is_some());
        let qualifies = (is_for_batching || is_in_chain && is_tiny)
            && rounds > 1
            && unrolling.nodes() <= MAX_NODES
            && unrolling.values_fit(work);
        qualifies.then_some(unrolling)
    }

    fn nodes(&self) -> u64 {
        self.rounds.saturating_mul(self.body.len() as u64)
    }

    /// Whether each scalar that depends on the counter depends on nothing else, and fits in every round.
    /// Otherwise only a run can tell, and must blame the right round.
    fn values_fit(&self, work: &Work) -> bool {
        let launches = ids(&self.body).filter_map(|id| work.node(id).launch());
        let mut values = work.param_values();
        launches.flat_map(|launch| &launch.arguments).all(|argument| {
            let Argument::Scalar(scalar) = argument else { return true };
            let uses = |wanted: &dyn Fn(u32) -> bool| {
                scalar.lanes.iter().any(|lane| lane.any_param(&mut |_, index| wanted(index)))
            };
            if !uses(&|param| param == self.counter) {
                return true;
            }
            let fits = |round: u64| {
                values[self.counter as usize] = round.into();
                scalar.ty.is_none() || scalar.encode(&values).is_ok()
            };
            !uses(&|param| param != self.counter) && (0..self.rounds).all(fits)
        })
    }

    /// A swap only changes which buffers later nodes name, and the net effect of all comes last.
    fn write_out(&self, work: &Work, new: &mut Rewriter<'_>) {
        let mut swapped = Permutation::default();
        let mut last_swap = None;
        for round in 0..self.rounds {
            let value = |index| match index == self.counter {
                true => Term::Number(round.into()),
                false => Term::Param { graph: work.identity, index },
            };
            for id in ids(&self.body) {
                let accesses = work.accesses(id);
                if let WorkOp::Swap = work.node(id).op {
                    swapped.swap(accesses);
                    last_swap = Some(id);
                    continue;
                }
                let kept = new.keep_with(id, accesses.iter().map(|each| swapped.locate(each)));
                let launch = new.work.launch_mut(kept).expect("only kernels and swaps are unrolled");
                launch.terms_mut().for_each(|term| term.substitute(&value));
            }
        }
        let Some(swap) = last_swap else { return };
        let whole = |buffer| work.accesses(swap)[0].moved(buffer, 0..work.buffer(buffer).len);
        for pair in swapped.undo() {
            new.keep_with(swap, pair.map(whole));
        }
    }
}
