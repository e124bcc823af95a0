//! Draws expressions that read buffers, each with what it is in the model.

use std::rc::Rc;

use clflow::graph::Expr;
use clflow::{Param, Pipeline};
use fastrand::Rng;

use super::model::{Model, Operand};

/// An expression, and the same in the model.
#[derive(Clone)]
pub struct Twin {
    pub expr: Expr,
    value: Rc<dyn Fn(&Model) -> u32>,
}

impl Twin {
    pub fn new(expr: impl Into<Expr>, value: impl Fn(&Model) -> u32 + 'static) -> Self {
        Self { expr: expr.into(), value: Rc::new(value) }
    }

    pub fn constant(value: usize) -> Self {
        Self::new(value, move |_| value as u32)
    }

    pub fn value(&self, model: &Model) -> u32 {
        (self.value)(model)
    }

    pub fn modulo(self, divisor: usize) -> Self {
        Self::new(self.expr.clone() % divisor, move |model| self.value(model) % divisor as u32)
    }

    fn with(self, other: Self, expr: fn(Expr, Expr) -> Expr, value: fn(u32, u32) -> bool) -> Self {
        let both = expr(self.expr.clone(), other.expr.clone());
        Self::new(both, move |model| value(self.value(model), other.value(model)).into())
    }
}

/// An output of which only some rows are used.
pub struct Counted {
    pub output: Operand,
    pub rows: Twin,
}

impl Counted {
    pub fn compare(&self, pipeline: &Pipeline, model: &Model, place: &str) {
        let used = &model.get(&self.output)[..self.rows.value(model) as usize * self.output.width];
        assert_eq!(pipeline.get(self.output.handle).unwrap(), used, "{place}, the used rows");
    }
}

/// It has a generator of its own, so that a graph has the same nodes with values as without.
pub struct Values {
    pub rng: Rng,
    /// How often, in 100, a number is a buffer's value.
    pub share: u8,
    pub param: Param<u32>,
    pub operands: Vec<Operand>,
    /// The index of each loop that is open.
    pub counters: Vec<Expr>,
}

impl Values {
    pub fn is_wanted(&mut self) -> bool {
        self.rng.u8(..100) < self.share
    }

    /// An element, whose index may be a constant or anything that a run works out.
    pub fn element(&mut self) -> Twin {
        let operand = self.operands[self.rng.usize(..self.operands.len())].clone();
        let index = match self.rng.u8(..3) {
            0 => self.varying().modulo(operand.len()),
            _ => Twin::constant(self.rng.usize(..operand.len())),
        };
        let expr = operand.handle.value_at(index.expr.clone());
        Twin::new(expr, move |model| model.get(&operand)[index.value(model) as usize])
    }

    /// The param, a loop's index or an element.
    fn varying(&mut self) -> Twin {
        match (self.rng.u8(..3), self.counters.len().checked_sub(1)) {
            (0, _) => Twin::new(self.param, |model| model.param),
            (1, Some(depth)) => Twin::new(self.counters[depth].clone(), move |model| model.counters[depth]),
            _ => self.element(),
        }
    }

    /// Now and then, a number up to `most` that comes from a buffer.
    pub fn up_to(&mut self, most: usize) -> Option<Twin> {
        self.is_wanted().then(|| self.element().modulo(most + 1))
    }

    pub fn condition(&mut self) -> Twin {
        match self.rng.u8(..4) {
            0 => self.comparison().with(self.comparison(), Expr::and, |a, b| a != 0 && b != 0),
            1 => self.comparison().with(self.comparison(), Expr::or, |a, b| a != 0 || b != 0),
            _ => self.comparison(),
        }
    }

    fn comparison(&mut self) -> Twin {
        let (left, right) = (self.varying().modulo(3), Twin::constant(1));
        match self.rng.u8(..6) {
            0 => left.with(right, Expr::less_than, |a, b| a < b),
            1 => left.with(right, Expr::at_most, |a, b| a <= b),
            2 => left.with(right, Expr::equals, |a, b| a == b),
            3 => left.with(right, Expr::differs_from, |a, b| a != b),
            4 => left.with(right, Expr::at_least, |a, b| a >= b),
            _ => left.with(right, Expr::greater_than, |a, b| a > b),
        }
    }
}
