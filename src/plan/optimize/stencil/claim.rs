//! Prepares the trial that a fused launch must pass on a device whose compiler may round a copy differently.

use super::code::{ROUNDS_PARAMETER, Recipe};
use super::group::Group;
use crate::clc::Reason;
use crate::clc::stencil::Margin;
use crate::graph::{Access, Argument, Launch, Mode, Scalar, Term};
use crate::plan::ir::{Claim, Work, WorkOp};
use crate::types::ElementType;

/// A compiler may treat a loop's first round apart.
const ROUNDS: u64 = 2;

/// Checks that random data would try all of a group's code, and could do no harm. `counter` is its loop's.
pub(super) fn check_can_be_tried(work: &Work, group: &Group, counter: Option<u32>) -> Result<(), Reason> {
    let mut values = work.param_values();
    for step in &group.steps {
        let Some(stage) = step.stage() else { continue };
        let mut stays_within_tables = |round: u64| {
            counter.iter().for_each(|&counter| values[counter as usize] = round.into());
            stage.stays_within_tables(work, |argument| argument.integer(&values))
        };
        if stage.dependence().has_branches
            || !step.runs_on_any_data()
            || !(0..ROUNDS).all(&mut stays_within_tables)
        {
            return Err(format!(
                "this driver needs a trial on random data, but `{}` has atomics, an `if` on data or an index \
                 that might leave its buffer",
                stage.launch.kernel
            ));
        }
    }
    Ok(())
}

impl Recipe<'_> {
    /// That its `launch` and then its `swaps` do what the group's steps do.
    pub fn claim(&self, mut launch: Launch, accesses: Vec<Access>, swaps: &[[Access; 2]]) -> Claim {
        let Self { work, group, cover, .. } = self;
        let rounds = ROUNDS.min(cover.rounds as u64);
        if self.rounds.is_some() {
            let count = Scalar::single(Some(ElementType::I32), Term::Number(rounds.into()));
            launch.arguments[ROUNDS_PARAMETER] = Argument::Scalar(count);
        }
        let swaps = swaps.iter().map(|both| (WorkOp::Swap, both.to_vec()));
        let declared =
            group.steps.iter().map(|step| (work.node(step.id).op.clone(), work.accesses(step.id).to_vec()));
        let stored = group.fields.iter().filter(|(_, field)| field.is_stored);
        Claim {
            kernel: launch.kernel.clone(),
            generated: [(WorkOp::Kernel(Box::new(launch)), accesses)].into_iter().chain(swaps).collect(),
            declared: declared.collect(),
            rounds,
            counter: self.rounds.map(|rounds| rounds.counter.index),
            results: stored.map(|(&it, _)| self.access(it, it, Mode::Read, Margin::default())).collect(),
        }
    }
}
