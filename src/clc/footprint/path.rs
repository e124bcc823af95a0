//! What holds at one point of a kernel, and how ways through it part and meet.

use super::Interpreter;
use super::linear::{Interval, Linear};
use super::value::{Integer, Pointer, Value};
use crate::clc::operators::Operator;
use crate::clc::syntax::SymbolId;

/// More facts than this cost more time than they are worth.
const MAX_FACTS: usize = 24;

/// The weight of a path that is certainly taken.
const CERTAIN: u64 = 1 << 63;

/// What holds for every work item that gets to a point by certain ways.
#[derive(Clone, Default)]
pub(super) struct Path<'u> {
    /// Whether any may get there.
    pub is_live: bool,
    /// Those that are followed and in scope, the innermost last.
    pub variables: Vec<(SymbolId, Value<'u>)>,
    /// None of these is negative.
    pub facts: Vec<Linear>,
    /// For each parameter.
    pub written: Vec<Written>,
    /// An undecided condition halves it and a join adds it up, so it is whole only if no way was left out.
    weight: u64,
}

/// What the work items on a path have certainly written of their own cells in one buffer.
#[derive(Clone, Copy, Default)]
pub(super) struct Written {
    /// The cells below this are written whole.
    pub below: i128,
    /// A bit for each byte that is written of every cell, if a cell has no more bytes than this has bits.
    bytes: u128,
}

/// A path, and what an expression or a function gives on it.
pub(super) struct Outcome<'u> {
    pub path: Path<'u>,
    pub value: Value<'u>,
}

/// The paths on which a condition holds, and on which it does not.
pub(super) struct Fork<'u> {
    pub yes: Path<'u>,
    pub no: Path<'u>,
}

impl Written {
    pub fn is_complete(self) -> bool {
        self.below == i128::MAX
    }

    /// Takes in a store to these `bytes` of each work item's cell.
    pub fn add(&mut self, bytes: Interval, cell_bytes: i128) {
        let bits_below = |end: i128| u128::MAX.unbounded_shl(end as u32) ^ u128::MAX;
        let has_bits = cell_bytes <= u128::BITS.into();
        if has_bits {
            self.bytes |= bits_below(bytes.high + 1) ^ bits_below(bytes.low);
        }
        if bytes == Interval::new(0, cell_bytes - 1) || has_bits && self.bytes == bits_below(cell_bytes) {
            self.below = i128::MAX;
        }
    }

    /// What holds on either of two paths.
    fn or(self, other: Self) -> Self {
        let bytes = |written: Self| if written.is_complete() { u128::MAX } else { written.bytes };
        let below = self.below.min(other.below);
        Self { below, bytes: if below == i128::MAX { 0 } else { bytes(self) & bytes(other) } }
    }
}

impl Path<'_> {
    /// Where a kernel with so many parameters starts.
    pub fn entry(parameters: usize) -> Self {
        Self {
            is_live: true,
            written: vec![Written::default(); parameters],
            weight: CERTAIN,
            ..Self::default()
        }
    }

    pub fn is_certain(&self) -> bool {
        self.weight == CERTAIN
    }

    /// Neither it nor any path that it joins is certain from here on.
    pub fn doubt(&mut self) {
        self.weight = 0;
    }
}

impl<'u> Fork<'u> {
    fn new(mut yes: Path<'u>, mut no: Path<'u>) -> Self {
        if yes.is_live && no.is_live {
            yes.weight /= 2;
            no.weight /= 2;
        }
        Self { yes, no }
    }
}

fn negation(comparison: Operator) -> Operator {
    match comparison {
        "<" => ">=",
        ">" => "<=",
        "<=" => ">",
        ">=" => "<",
        "==" => "!=",
        _ => "==",
    }
}

impl<'u> Interpreter<'u> {
    /// Takes the current path away, and leaves a dead one.
    pub(super) fn leave(&mut self) -> Path<'u> {
        let path = self.path.clone();
        self.path.is_live = false;
        path
    }

    /// Goes on only with the work items for which `fact` is not negative.
    pub(super) fn assume(&mut self, fact: Linear) {
        let bounds = self.bounds(&fact);
        if bounds.high < 0 {
            self.path.is_live = false;
        } else if bounds.low < 0 && fact.is_small() && self.path.facts.len() < MAX_FACTS {
            self.path.facts.push(fact);
            self.excuse_absent_items();
        }
    }

    /// Goes on only where `difference` compares with zero in this way.
    fn assume_comparison(&mut self, comparison: Operator, difference: &Linear) {
        let negated = Linear::default().minus(difference);
        let one = Linear::from(1);
        match comparison {
            ">=" => self.assume(difference.clone()),
            ">" => self.assume(difference.minus(&one)),
            "<=" => self.assume(negated),
            "<" => self.assume(negated.minus(&one)),
            "==" => {
                self.assume(difference.clone());
                self.assume(negated);
            }
            _ => match self.bounds(difference) {
                Interval { low: 0, .. } => self.assume_comparison(">", difference),
                Interval { high: 0, .. } => self.assume_comparison("<", difference),
                _ => {}
            },
        }
    }

    /// Divides the current path by a comparison.
    pub(super) fn compare(&mut self, comparison: Operator, left: Value<'u>, right: Value<'u>) -> Fork<'u> {
        let (Value::Integer(left), Value::Integer(right)) = (left, right) else {
            return Fork::new(self.path.clone(), self.leave());
        };
        let ty = left.ty.common(right.ty);
        let difference = self.convert_integer(left, ty).form.minus(&self.convert_integer(right, ty).form);
        let before = self.path.clone();
        self.assume_comparison(comparison, &difference);
        let yes = std::mem::replace(&mut self.path, before);
        self.assume_comparison(negation(comparison), &difference);
        Fork::new(yes, self.leave())
    }

    /// What holds on either of two paths.
    pub(super) fn join(&mut self, one: Path<'u>, other: Path<'u>) -> Path<'u> {
        if !one.is_live || !other.is_live {
            return if one.is_live { one } else { other };
        }
        let mut variables = Vec::new();
        for ((symbol, first), (_, second)) in one.variables.iter().zip(&other.variables) {
            variables.push((*symbol, self.either([(first, &one.facts), (second, &other.facts)])));
        }
        let shared = one.facts.iter().zip(&other.facts).take_while(|(first, second)| first == second);
        let written = one.written.iter().zip(&other.written);
        Path {
            is_live: true,
            variables,
            facts: shared.map(|(fact, _)| fact.clone()).collect(),
            written: written.map(|(first, second)| first.or(*second)).collect(),
            weight: one.weight.saturating_add(other.weight),
        }
    }

    pub(super) fn join_outcomes(&mut self, one: Outcome<'u>, other: Outcome<'u>) -> Outcome<'u> {
        let value = match (one.path.is_live, other.path.is_live) {
            (true, true) => self.either([(&one.value, &one.path.facts), (&other.value, &other.path.facts)]),
            (true, false) => one.value,
            (false, _) => other.value,
        };
        Outcome { value, path: self.join(one.path, other.path) }
    }

    /// A value that stands for two, each with the facts that hold where it is the one.
    pub(super) fn either(&mut self, choices: [(&Value<'u>, &Vec<Linear>); 2]) -> Value<'u> {
        let facts = choices.map(|choice| &choice.1[..]);
        match choices.map(|choice| choice.0) {
            [first, second] if first == second => first.clone(),
            [Value::Integer(first), Value::Integer(second)] => {
                let ty = if first.ty == second.ty { first.ty } else { first.ty.common(second.ty) };
                let form = self.either_form([&first.form, &second.form], facts, ty.exact());
                Value::Integer(form.map_or_else(|| self.any_integer(ty), |form| Integer { form, ty }))
            }
            [Value::Pointer(first), Value::Pointer(second)]
                if first.parameter == second.parameter && first.target == second.target =>
            {
                Value::Pointer(Pointer { offset: None, ..first.clone() })
            }
            values => {
                values.into_iter().for_each(|value| self.escape(value));
                Value::Other
            }
        }
    }

    /// A form that stands for two, if both stay within `limits`. It keeps how far they are from the work
    /// item's own place, so that a clamped index is still seen to be a neighbour's.
    fn either_form(
        &mut self,
        forms: [&Linear; 2],
        facts: [&[Linear]; 2],
        limits: Interval,
    ) -> Option<Linear> {
        let sides =
            |base: &Linear| [0, 1].map(|side| self.unknowns.bounds(&forms[side].minus(base), facts[side]));
        let distance = |base: &Linear| {
            let [first, second] = sides(base);
            first.hull(second)
        };
        let values = distance(&Linear::default());
        if !limits.contains(values) {
            return None;
        }
        let bases = forms.map(|form| self.unknowns.positional_part(form));
        // An index that is wrapped by hand lies at one of just two distances.
        let is_exact = |base: &&Linear| {
            base.as_constant().is_none() && sides(base).iter().all(|side| side.low == side.high)
        };
        let exact = bases.iter().find(is_exact).map(|base| (distance(base), base));
        if let Some((Interval { low, high }, base)) =
            exact.filter(|(distances, _)| distances.high > distances.low + 1)
        {
            let choice = self.unknowns.near(&base.plus(&low.into()), high - low, Interval::new(0, 1), values);
            return Some(choice).filter(Linear::is_small);
        }
        let choices =
            bases.into_iter().map(|base| (distance(&base), base)).chain([(values, Linear::default())]);
        let (distances, base) = choices.min_by_key(|(distances, _)| distances.high - distances.low)?;
        let is_modest =
            distances.low.abs().max(distances.high.abs()) <= 1 << 65 && distances.low <= distances.high;
        is_modest.then(|| self.unknowns.near(&base, 1, distances, values))
    }
}
