//! Lets the rounds of one launch each have their own value of a scalar that follows the loop's counter.
//!
//! The host gives the value for the launch's first period, and the device adds a step for each later one.

use crate::graph::{Binary, Catalog, Operation, Scalar, Term, Unary};
use crate::plan::ir::Loop;
use crate::types::Number;

/// How a loop's rounds are dealt out to launches, which its counter then counts instead.
#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub graph: u32,
    pub index: u32,
    /// The rounds in a period, and in a launch.
    pub period: usize,
    pub per_launch: usize,
}

/// An integer expression, as a function of the counter.
#[derive(Clone, Copy)]
struct Line {
    start: i64,
    slope: i64,
}

/// How much an expression grows in each round, if it is linear in the counter and otherwise fixed.
fn slope(catalog: &Catalog, term: &Term, counter: u32) -> Option<i64> {
    let constant = |number: Number| Some(Line { start: number.to_int()?.try_into().ok()?, slope: 0 });
    let compute = |operation: Operation<Line>| match operation {
        Operation::Number(number) => constant(number),
        Operation::Param(index) if index == counter => Some(Line { start: 0, slope: 1 }),
        Operation::Param(index) => {
            constant(catalog.fixed_value(&Term::Param { graph: catalog.identity, index })?)
        }
        Operation::Unary(Unary::Negate, line) => line.times(-1),
        Operation::Binary(Binary::Add, left, right) => left.plus(right),
        Operation::Binary(Binary::Subtract, left, right) => left.plus(right.times(-1)?),
        Operation::Binary(Binary::Multiply, line, Line { start, slope: 0 })
        | Operation::Binary(Binary::Multiply, Line { start, slope: 0 }, line) => line.times(start),
        _ => None,
    };
    term.fold(|operation| compute(operation).ok_or(())).ok().map(|line| line.slope)
}

impl Line {
    fn plus(self, other: Self) -> Option<Self> {
        Some(Self {
            start: self.start.checked_add(other.start)?,
            slope: self.slope.checked_add(other.slope)?,
        })
    }

    fn times(self, factor: i64) -> Option<Self> {
        Some(Self { start: self.start.checked_mul(factor)?, slope: self.slope.checked_mul(factor)? })
    }
}

fn uses(scalar: &Scalar, counter: u32) -> bool {
    scalar.lanes.iter().any(|lane| lane.any_param(&mut |_, index| index == counter))
}

/// Whether the device can find a scalar's value in every round. It must fit in all of them, since only
/// the host could refuse one, and no round may be left over for a loop whose counter starts again.
pub(super) fn can_follow(catalog: &Catalog, scalar: &Scalar, found: &Loop, period: usize) -> bool {
    if !uses(scalar, found.counter) {
        return true;
    }
    let rounds = catalog.fixed_value(&found.rounds).and_then(Number::to_int).filter(|&rounds| rounds > 0);
    let Some(rounds) = rounds.and_then(|rounds| u64::try_from(rounds).ok()) else { return false };
    let mut values = catalog.param_values();
    let fits = |round: u64| {
        values[found.counter as usize] = round.into();
        scalar.ty.is_none() || scalar.encode(&values).is_ok()
    };
    grows_evenly(catalog, scalar, found)
        && rounds.is_multiple_of(period as u64)
        && [0, rounds - 1].into_iter().all(fits)
}

/// Whether a scalar is the same in every round, or an integer that grows by the same step in each.
pub(super) fn grows_evenly(catalog: &Catalog, scalar: &Scalar, found: &Loop) -> bool {
    let is_linear = |term| slope(catalog, term, found.counter).is_some();
    !uses(scalar, found.counter) || scalar.as_integer().is_some_and(is_linear)
}

impl Counter {
    /// For a scalar in this `round` of a period: its value in a launch's first period, and what each later
    /// one adds, modulo 2^64. `None` if it does not follow the counter.
    pub fn stepped(self, catalog: &Catalog, scalar: &Scalar, round: usize) -> Option<(Scalar, u64)> {
        let term = scalar.lanes.first().filter(|_| uses(scalar, self.index))?;
        let step = (slope(catalog, term, self.index)? as u64).wrapping_mul(self.period as u64);
        Some((self.in_round(scalar, Term::Number(round.into())), step))
    }

    /// A scalar's value in a round, which counts from the start of a launch.
    pub fn in_round(self, scalar: &Scalar, round: Term) -> Scalar {
        let param = |index| Term::Param { graph: self.graph, index };
        let launched =
            Term::binary(Binary::Multiply, param(self.index), Term::Number(self.per_launch.into()));
        let round = Term::binary(Binary::Add, launched, round);
        let mut term = scalar.lanes[0].clone();
        term.substitute(&|index| if index == self.index { round.clone() } else { param(index) });
        Scalar::single(scalar.ty, term)
    }
}
