//! Fuses stencils, across kernels and across the rounds of a loop.
//!
//! The grid is divided into *patches*. A work-group loads one, with a halo, into local memory or registers, and
//! runs every step on it, each on a little less of the halo than the last. So it repeats some of its neighbours' work,
//! but waits for none of them, and only the final results go back to memory.

mod claim;
mod code;
mod cover;
mod fusion;
mod group;
mod slabs;
mod step;
mod uses;

use rustc_hash::FxHashMap;

use self::code::Rounds;
use self::fusion::{Fusion, MAX_STEPS, is_large};
use self::uses::Uses;
use super::context::Optimizer;
use super::counter::Counter;
use crate::graph::{Binary, Term, Unary};
use crate::plan::ir::{Loop, Rewriter, Work, WorkId, WorkOp};
use crate::plan::{FuseStencils, Machine, Options};

/// Whether stencils may be fused on a machine.
pub(super) fn suits(options: &Options, machine: &Machine) -> bool {
    let is_wanted = options.stencils != FuseStencils::Never;
    // The generated code holds the sizes of its grid.
    let may_build = options.merge && !options.any_size;
    is_wanted && may_build && machine.devices.iter().all(|device| device.trust().stencils)
}

/// Whether there may be stencils to fuse, and room for a spare of every buffer.
fn applies(optimizer: &Optimizer<'_>, work: &Work) -> bool {
    suits(optimizer.options, optimizer.machine) && work.bytes() <= optimizer.usable_bytes() / 2
}

/// Runs several rounds of each loop of stencils in a launch.
pub(super) fn fuse_loops(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    work.loops().next().filter(|_| applies(optimizer, work))?;
    let uses = Uses::of(optimizer, work);
    let mut chosen = FxHashMap::default();
    for (id, found) in work.loops() {
        match Fusion::of_loop(optimizer, work, &uses, found) {
            Ok(Some(fusion)) => _ = chosen.insert(id, (found, fusion)),
            Ok(None) => {}
            Err(why) => optimizer.notes.say(work, id, format!("its rounds are not fused as stencils: {why}")),
        }
    }
    if chosen.is_empty() {
        return None;
    }
    let mut new = Rewriter::new(work);
    new.replace_loops(chosen, |new, id, (found, fusion)| {
        let most = fusion.cover.rounds as usize;
        let number = |value: usize| Term::Number(value.into());
        let counter = Counter { graph: work.identity, index: found.counter, period: 1, per_launch: most };
        let launched = Term::Param { graph: work.identity, index: found.counter };
        let done = Term::binary(Binary::Multiply, launched, number(most));
        let to_do = Term::binary(Binary::Subtract, found.rounds.clone(), done);
        let count = Term::binary(Binary::Min, number(most), to_do);
        let launches =
            Term::unary(Unary::Ceil, Term::binary(Binary::Divide, found.rounds.clone(), number(most)));
        optimizer.notes.say(work, id, format!("fused as stencils: {most} rounds take one launch"));
        new.replace_control(id, |new| {
            let body = new.region(|new| fusion.emit(optimizer, work, new, Some(&Rounds { count, counter })));
            WorkOp::Loop(Box::new(Loop { rounds: launches, body, ..found.clone() }))
        });
    });
    Some(new.finish())
}

/// Makes one launch of each run of stencils in a block.
pub(super) fn fuse_blocks(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    if !applies(optimizer, work) || !work.node_ids().any(|id| is_large(optimizer, work, id, MAX_STEPS as i64))
    {
        return None;
    }
    let uses = Uses::of(optimizer, work);
    let mut by_first = FxHashMap::default();
    for block in work.blocks() {
        let fusions = Fusion::in_block(optimizer, work, &uses, &block);
        by_first.extend(fusions.into_iter().map(|fusion| (fusion.group.steps[0].id.0, fusion)));
    }
    if by_first.is_empty() {
        return None;
    }
    let mut new = Rewriter::new(work);
    new.rewrite_blocks(|new, mut block| {
        while let Some(next) = block.next() {
            let Some(fusion) = by_first.get(&next) else {
                new.keep(WorkId(next));
                continue;
            };
            let count = fusion.group.steps.len();
            let text = match count {
                1 => "runs as a stencil, with no tests in its interior".into(),
                _ => format!("fused as stencils into one launch of {count} nodes"),
            };
            optimizer.notes.say(work, WorkId(next), text);
            fusion.emit(optimizer, work, new, None);
            block.start = next + count as u32;
        }
    });
    Some(new.finish())
}
