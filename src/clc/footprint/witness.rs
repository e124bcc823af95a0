//! Follows a loop for a single work item: its first round, and its last if it plainly counts.
//!
//! Those are where an index leaves its buffer, and the time does not grow with the number of rounds.

use super::Interpreter;
use super::path::Path;
use super::statement::Loop;
use super::value::{Integer, Value};
use crate::clc::Reason;
use crate::clc::syntax::ExpressionKind;

/// A variable that grows by the same amount in every round.
struct Counter {
    slot: usize,
    first: Integer,
    step: i128,
}

impl<'u> Interpreter<'u> {
    /// `changed` are the variables that the loop assigns to.
    pub(super) fn sample_loop(&mut self, rounds: Loop<'u>, changed: &[usize]) -> Result<(), Reason> {
        let before = self.path.clone();
        let returns = self.returns.len();
        self.run_round(rounds, &[])?;
        self.returns.truncate(returns);

        // A round from any values shows every way out.
        self.path = before.clone();
        self.forget(changed);
        let mut any_round = self.path.clone();
        self.path.doubt();
        self.is_rehearsing = true;
        let exits = self.run_round(rounds, &[])?;
        self.is_rehearsing = false;
        let counters: Vec<_> =
            changed.iter().filter_map(|&slot| self.counter(slot, &before, &any_round)).collect();
        // The first exit is the condition's.
        let may_break = exits.iter().skip(1).any(|exit| exit.is_live);
        if self.returns[returns..].iter().any(|returned| returned.path.is_live) {
            any_round.doubt();
        } else if !may_break && rounds.tests_first {
            self.path = any_round.clone();
            self.run_last_round(rounds, counters)?;
        }
        self.path = any_round;
        Ok(())
    }

    /// The current path is at the end of a round that began as `any_round`.
    fn counter(&self, slot: usize, before: &Path<'u>, any_round: &Path<'u>) -> Option<Counter> {
        let values = [before, any_round, &self.path].map(|path| &path.variables[slot].1);
        let [Value::Integer(first), Value::Integer(old), Value::Integer(new)] = values else { return None };
        let step = new.form.minus(&old.form).as_constant().filter(|_| self.path.is_live)?;
        Some(Counter { slot, first: first.clone(), step })
    }

    fn run_last_round(&mut self, rounds: Loop<'u>, counters: Vec<Counter>) -> Result<(), Reason> {
        self.is_rehearsing = true;
        let earlier = self.rounds_before_last(rounds, &counters);
        self.is_rehearsing = false;
        let Some(earlier) = earlier.filter(|&earlier| earlier > 0) else { return Ok(()) };
        for Counter { slot, first, step } in counters {
            let form = step.checked_mul(earlier).map(|growth| first.form.plus(&growth.into()));
            self.path.variables[slot].1 = Value::Integer(self.fit(form, first.ty));
        }
        self.run_round(rounds, &[]).map(drop)
    }

    /// For a condition such as `k < n`, where nothing is negative and so signs cannot matter.
    fn rounds_before_last(&mut self, rounds: Loop<'u>, counters: &[Counter]) -> Option<i128> {
        let ExpressionKind::Binary(comparison, left, right) = self.unit[rounds.condition?].kind else {
            return None;
        };
        let ExpressionKind::Name(symbol) = self.unit[left].kind else { return None };
        let counter = counters.iter().find(|counter| Some(counter.slot) == self.slot(symbol))?;
        let path = self.path.clone();
        let bound = self.evaluate(right);
        self.path = path;
        let Ok(Value::Integer(bound)) = bound else { return None };
        let bound = bound.form.as_constant().filter(|&bound| bound >= 0)?;
        let first = counter.first.form.as_constant().filter(|&first| first >= 0)?;
        let distance = match (comparison, counter.step.signum()) {
            ("<", 1) => bound - 1 - first,
            ("<=", 1) => bound - first,
            (">", -1) => first - bound - 1,
            (">=", -1) => first - bound,
            _ => return None,
        };
        Some(distance.div_euclid(counter.step.abs()))
    }
}
