//! Writes out short counted loops of narrow kernels, so that all their rounds can be batched.

use rustc_hash::FxHashMap;

use super::batch;
use super::context::Optimizer;
use super::swaps::Permutation;
use crate::graph::{Access, Argument, Term};
use crate::plan::ir::{Loop, NodeRange, Rewriter, Work, WorkId, WorkOp, ids};

/// The most nodes that one loop may become, and that the work may grow to. Planning takes time for each.
const MAX_NODES: u64 = 1 << 14;
const MAX_TOTAL: u64 = 1 << 17;

/// A loop that is worth unrolling.
struct Unrolling {
    body: NodeRange,
    rounds: u64,
    counter: u32,
}

/// Unrolls the innermost loops that qualify.
pub(super) fn unroll(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    if optimizer.always_splits() {
        return None;
    }
    let mut chosen = FxHashMap::default();
    let mut total = work.node_count() as u64;
    for (id, found) in work.loops() {
        if let Some(unrolling) = Unrolling::of(optimizer, work, found)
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
        optimizer.notes.say(work, id, "unrolled, to batch its rounds".into());
    });
    Some(new.finish())
}

impl Unrolling {
    fn of(optimizer: &mut Optimizer<'_>, work: &Work, found: &Loop) -> Option<Self> {
        if found.is_while() || !found.rounds.is_constant() {
            return None;
        }
        let rounds = found.rounds.count(&[]).ok()?;
        let unrolling = Self { body: found.body.as_block()?, rounds, counter: found.counter };
        let shape = |access: &Access| work.buffer(access.buffer).shape();
        let can_be_batched = |id: WorkId| match work.node(id).op {
            // Later nodes come to name the other buffer, and their patterns depend on its shape.
            WorkOp::Swap => matches!(work.accesses(id), [a, b] if shape(a) == shape(b)),
            _ => batch::takes(optimizer, work, id),
        };
        let qualifies = ids(&unrolling.body).all(can_be_batched)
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
                let launch = new.work.launch_mut(kept).expect("only kernels are batched");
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
