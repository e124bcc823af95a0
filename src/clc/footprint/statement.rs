//! Follows statements. A loop's body is followed once, with values that stand for all its rounds.

use super::Interpreter;
use super::linear::{Interval, Linear};
use super::path::{Fork, Outcome, Path};
use super::value::{Integer, IntegerType, Pointer, Value};
use crate::clc::Reason;
use crate::clc::syntax::{AddressSpace, ExpressionId, Shape, Statement, StatementKind, SymbolId};

/// The paths that have jumped out of the innermost loop or `switch`.
#[derive(Default)]
pub(super) struct Jumps<'u> {
    breaks: Vec<Path<'u>>,
    continues: Vec<Path<'u>>,
    /// What held where the innermost `switch` began.
    switch_entry: Option<Path<'u>>,
}

#[derive(Clone, Copy)]
pub(super) struct Loop<'u> {
    pub condition: Option<ExpressionId>,
    step: Option<ExpressionId>,
    body: &'u Statement,
    pub tests_first: bool,
}

impl<'u> Interpreter<'u> {
    /// Starts to follow a variable, if it is an integer or a pointer that only plain assignments change.
    pub(super) fn declare(&mut self, symbol: SymbolId, value: Value<'u>) {
        let ty = &self.unit[symbol].ty;
        let is_simple = IntegerType::of(&ty.shape).is_some() || matches!(ty.shape, Shape::Pointer(_));
        if is_simple && ty.space == AddressSpace::Private && !self.unfollowed.contains(&symbol) {
            let value = self.convert(value, ty);
            self.path.variables.push((symbol, value));
        } else {
            self.escape(&value);
        }
    }

    pub(super) fn run_all(&mut self, statements: &'u [Statement]) -> Result<(), Reason> {
        let scope = self.path.variables.len();
        for statement in statements {
            self.run(statement)?;
        }
        self.path.variables.truncate(scope);
        Ok(())
    }

    fn run(&mut self, statement: &'u Statement) -> Result<(), Reason> {
        // No variable that a `switch` changes is followed, so its entry stands for every way to a label.
        if let Some(entry) =
            self.jumps.switch_entry.as_ref().filter(|entry| statement.is_labelled && entry.is_live)
        {
            self.path = entry.clone();
        }
        if !self.path.is_live && self.jumps.switch_entry.is_none() {
            return Ok(());
        }
        self.nested(|interpreter| interpreter.run_kind(statement))
    }

    fn run_kind(&mut self, statement: &'u Statement) -> Result<(), Reason> {
        match statement.kind {
            StatementKind::Nothing => {}
            StatementKind::Expression(id) => _ = self.evaluate(id)?,
            StatementKind::Declaration(ref variables) => {
                for &(variable, initialiser) in variables {
                    let value = initialiser.map_or(Ok(Value::Other), |id| self.evaluate(id))?;
                    self.declare(variable, value);
                }
            }
            StatementKind::Block(ref inner) => self.run_all(inner)?,
            StatementKind::If { condition, ref arms } => {
                let Fork { yes, no } = self.test(condition)?;
                self.path = yes;
                self.run(&arms[0])?;
                let after_first = std::mem::replace(&mut self.path, no);
                arms[1..].iter().try_for_each(|arm| self.run(arm))?;
                let after_second = self.leave();
                self.path = self.join(after_first, after_second);
            }
            StatementKind::Switch { subject, ref body } => self.run_switch(subject, body)?,
            StatementKind::Loop { condition, step, ref body, tests_first } => {
                self.run_loop(statement, Loop { condition, step, body, tests_first })?;
            }
            StatementKind::Break => {
                let path = self.leave();
                self.jumps.breaks.push(path);
            }
            StatementKind::Continue => {
                let path = self.leave();
                self.jumps.continues.push(path);
            }
            StatementKind::Return(value) => {
                let value = value.map_or(Ok(Value::Other), |id| self.evaluate(id))?;
                let path = self.leave();
                self.returns.push(Outcome { path, value });
            }
            StatementKind::Goto => {
                return Err(self.unit.location(statement.span.start).cite("its kernel uses `goto`"));
            }
        }
        Ok(())
    }

    fn run_switch(&mut self, subject: ExpressionId, body: &'u Statement) -> Result<(), Reason> {
        self.evaluate(subject)?;
        self.path.doubt();
        let entry = self.leave();
        let outer_entry = self.jumps.switch_entry.replace(entry.clone());
        let outer_breaks = std::mem::take(&mut self.jumps.breaks);
        self.run(body)?;
        self.jumps.switch_entry = outer_entry;
        self.jumps.breaks = outer_breaks;
        self.path = entry;
        Ok(())
    }

    fn run_loop(&mut self, statement: &'u Statement, rounds: Loop<'u>) -> Result<(), Reason> {
        if self.jumps.switch_entry.is_some() && statement.has_label_inside() {
            return Err(self
                .unit
                .location(statement.span.start)
                .cite("its kernel has a label in a loop in a `switch`"));
        }
        let mut changed: Vec<_> =
            self.unit.assigned_in(statement).filter_map(|symbol| self.slot(symbol)).collect();
        changed.sort_unstable();
        changed.dedup();
        if self.is_one_item && !self.is_rehearsing {
            return self.sample_loop(rounds, &changed);
        }
        let before = self.path.clone();
        self.forget(&changed);
        let after = self.path.clone();
        // A loop inside a rehearsal needs none of its own.
        if self.is_rehearsing {
            self.run_round(rounds, &[])?;
            self.path = after;
            return Ok(());
        }

        // A round from any values shows which variables only ever move one way.
        let returns = self.returns.len();
        self.is_rehearsing = true;
        self.run_round(rounds, &[])?;
        self.is_rehearsing = false;
        self.returns.truncate(returns);
        let rehearsed = std::mem::replace(&mut self.path, after.clone());
        let mut counters = Vec::new();
        for &slot in changed.iter().filter(|_| rehearsed.is_live) {
            let values = [&before, &after, &rehearsed].map(|path| &path.variables[slot].1);
            if let [Value::Integer(first), Value::Integer(old), Value::Integer(new)] = values
                && let Some(form) = self.induction(first, &new.form.minus(&old.form), &rehearsed.facts)
            {
                if new.form.minus(&old.form).as_constant().is_some_and(|step| step != 0) {
                    counters.push(form.clone());
                }
                self.path.variables[slot].1 = Value::Integer(Integer { form, ty: first.ty });
            }
        }

        let exits = self.run_round(rounds, &counters)?;
        let next_round = std::mem::replace(&mut self.path, after);
        for path in exits.iter().chain([&next_round]).filter(|path| path.is_live) {
            self.check_pointers_stay(&changed, path);
        }
        Ok(())
    }

    /// Takes some variables to have any value. A pointer is taken to stay within its buffer.
    pub(super) fn forget(&mut self, slots: &[usize]) {
        for &slot in slots {
            self.path.variables[slot].1 = match self.path.variables[slot].1.clone() {
                // Only a sum with a `long` can be a negative `size_t`, and never a variable.
                Value::Integer(Integer { ty: ty @ IntegerType::Size, .. }) => {
                    Value::Integer(Integer { ty, ..self.any_integer(IntegerType::UnsignedLong) })
                }
                Value::Integer(integer) => Value::Integer(self.any_integer(integer.ty)),
                Value::Pointer(pointer) => Value::Pointer(Pointer { offset: None, ..pointer }),
                Value::Other => Value::Other,
            };
        }
    }

    /// Gives up on both buffers if a pointer is in another on `later` than on the current path.
    fn check_pointers_stay(&mut self, slots: &[usize], later: &Path<'u>) {
        for &slot in slots {
            let values = [&self.path, later].map(|path| path.variables[slot].1.clone());
            if !matches!(&values, [Value::Pointer(old), Value::Pointer(new)] if old.parameter == new.parameter)
            {
                values.iter().for_each(|value| self.escape(value));
            }
        }
    }

    /// The values of a variable that starts as `first` and grows by `change` in each round.
    fn induction(&mut self, first: &Integer, change: &Linear, facts: &[Linear]) -> Option<Linear> {
        let changes = self.unknowns.bounds(change, facts);
        let step = match change.as_constant() {
            Some(0) => return Some(first.form.clone()),
            Some(step) => step,
            None if changes.low >= 0 => 1,
            None if changes.high <= 0 => -1,
            None => return None,
        };
        let values = first.ty.possible();
        let rounds = Interval::new(0, (values.high - values.low) / step.abs());
        Some(self.unknowns.near(&first.form, step, rounds, values)).filter(Linear::is_small)
    }

    /// Follows one round, and returns the paths that leave the loop. The current one goes round again.
    /// Each of the `counters` has another value in every round.
    pub(super) fn run_round(
        &mut self,
        rounds: Loop<'u>,
        counters: &[Linear],
    ) -> Result<Vec<Path<'u>>, Reason> {
        let scope = self.path.variables.len();
        let outer = std::mem::take(&mut self.jumps);
        self.test_loop(rounds.condition.filter(|_| rounds.tests_first))?;
        let outer_rounds = self.rounds;
        if !self.is_rehearsing && self.path.is_live {
            let spans = counters.iter().map(|counter| self.bounds(counter)).map(|it| it.high - it.low + 1);
            let own_rounds = spans.min().and_then(|span| u64::try_from(span).ok());
            self.rounds = outer_rounds.saturating_mul(own_rounds.unwrap_or(u64::MAX));
            self.most_rounds = self.most_rounds.max(self.rounds);
        }
        self.run(rounds.body)?;
        self.rounds = outer_rounds;
        for mut path in std::mem::take(&mut self.jumps.continues) {
            path.variables.truncate(scope);
            let current = self.leave();
            self.path = self.join(current, path);
        }
        if let Some(step) = rounds.step {
            self.evaluate(step)?;
        }
        self.test_loop(rounds.condition.filter(|_| !rounds.tests_first))?;
        Ok(std::mem::replace(&mut self.jumps, outer).breaks)
    }

    fn test_loop(&mut self, condition: Option<ExpressionId>) -> Result<(), Reason> {
        if let Some(condition) = condition {
            let Fork { yes, no } = self.test(condition)?;
            self.path = yes;
            self.jumps.breaks.push(no);
        }
        Ok(())
    }
}
