//! Writes out short counted loops of narrow kernels, so that all their rounds can be batched.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::swaps::Holders;
use super::{Optimizer, batch};
use crate::graph::{Argument, Declarations, NodeId, Op, Scope, Term};
use crate::plan::ir::work::{Rewriter, Work};

/// The most nodes that one loop may become, and that the work may grow to.
const MAX_NODES: u64 = 1 << 14;
const MAX_TOTAL: u64 = 1 << 17;

struct Loop {
    body: Range<u32>,
    rounds: u64,
    counter: u32,
}

/// Unrolls the innermost loops that qualify.
pub(super) fn unroll(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    if optimizer.always_splits() {
        return None;
    }
    let data = work.data();
    let (mut loops, mut total) = (FxHashMap::default(), data.nodes.len() as u64);
    for id in data.node_ids() {
        if let Some(found) = Loop::at(optimizer, data, id).filter(|found| total + found.nodes() <= MAX_TOTAL)
        {
            total += found.nodes();
            loops.insert(id.0, found);
        }
    }
    if loops.is_empty() {
        return None;
    }
    let (mut new, mut next) = (work.rewrite(), 0);
    while (next as usize) < data.nodes.len() {
        match loops.get(&next) {
            Some(found) => {
                found.write_out(data, &mut new);
                optimizer.notes.say(work, NodeId(next), "unrolled, to batch its rounds".into());
                next = found.body.end;
            }
            None => _ = new.keep(NodeId(next)),
        }
        next += 1;
    }
    Some(new.finish())
}

impl Loop {
    fn at(optimizer: &mut Optimizer<'_>, data: &Declarations, id: NodeId) -> Option<Self> {
        let Op::Begin(scope) = &data.node(id).op else { return None };
        let Scope::Repeat { rounds, index } = &**scope else { return None };
        let rounds = rounds.is_constant().then(|| rounds.count(&[]).ok())??;
        let shape = |buffer| data.buffer(buffer).shape();
        let mut plain = |id: NodeId| match data.node(id).op {
            // Later nodes come to name the other buffer, and their patterns depend on its shape.
            Op::Swap => matches!(data.accesses(id), [a, b] if shape(a.buffer) == shape(b.buffer)),
            _ => batch::takes(optimizer, data, id),
        };
        let end = (id.0 + 1..).find(|&id| !plain(NodeId(id)))?;
        let found = Self { body: id.0 + 1..end, rounds, counter: *index };
        let whole = matches!(data.node(NodeId(end)).op, Op::End) && rounds > 1;
        (whole && (1..=MAX_NODES).contains(&found.nodes()) && found.values_fit(data)).then_some(found)
    }

    fn nodes(&self) -> u64 {
        self.rounds.saturating_mul(self.body.len() as u64)
    }

    /// Whether each scalar that depends on the counter depends on nothing else, and fits in every round.
    /// Otherwise only a run can tell, and must blame the right round.
    fn values_fit(&self, data: &Declarations) -> bool {
        let launches = self.body.clone().filter_map(|id| data.node(NodeId(id)).launch());
        let mut values = data.param_values();
        launches.flat_map(|launch| &launch.arguments).all(|argument| {
            let Argument::Scalar(scalar) = argument else { return true };
            let uses = |counter: bool| {
                scalar
                    .lanes
                    .iter()
                    .any(|lane| lane.any_param(&mut |_, index| (index == self.counter) == counter))
            };
            let mut fits = |round: u64| {
                values[self.counter as usize] = round.into();
                scalar.ty.is_none() || scalar.encode(&values).is_ok()
            };
            !uses(true) || !uses(false) && (0..self.rounds).all(&mut fits)
        })
    }

    /// A swap only changes which buffers later nodes name, and the net effect of all comes last.
    fn write_out(&self, data: &Declarations, new: &mut Rewriter<'_>) {
        let (mut holders, mut last_swap) = (Holders::default(), None);
        for (round, id) in
            (0..self.rounds).flat_map(|round| self.body.clone().map(move |id| (round, NodeId(id))))
        {
            let accesses = data.accesses(id);
            if let Op::Swap = data.node(id).op {
                holders.swap(accesses);
                last_swap = Some(id);
                continue;
            }
            let kept = new.keep_with(id, accesses.iter().map(|each| holders.locate(each)));
            let value = |index| match index == self.counter {
                true => Term::Number(round.into()),
                false => Term::Param { graph: data.identity, index },
            };
            new.data.node_mut(kept).terms_mut().into_iter().for_each(|term| term.substitute(&value));
        }
        for (pair, id) in holders.undo().into_iter().zip(last_swap.into_iter().cycle()) {
            new.keep_with(id, pair.map(|each| data.accesses(id)[0].moved(each, 0..data.buffer(each).len)));
        }
    }
}
