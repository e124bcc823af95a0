//! The form in which a graph keeps arithmetic.
//!
//! A formula is a flat list, so that nothing recurses on it however deep the user's expression is.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt;

use smallvec::SmallVec;

use super::{Binary, BufferId, BufferIndex, Mistake, Unary};
use crate::types::{Element, Number};

#[derive(Clone, PartialEq)]
pub(crate) enum Term {
    Number(Number),
    Param { graph: u32, index: u32 },
    Formula(Box<Formula>),
}

/// Operands and at least one operator, in postfix order.
#[derive(Clone, PartialEq)]
pub(crate) struct Formula(VecDeque<Symbol>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Symbol {
    Number(Number),
    Param {
        graph: u32,
        index: u32,
    },
    Unary(Unary),
    Binary(Binary),
    /// The element of this buffer whose flat index is the operand.
    Element(BufferId),
}

/// A symbol with the values of its operands, for [`Term::fold`].
pub(crate) enum Operation<T> {
    Number(Number),
    Param(u32),
    Unary(Unary, T),
    Binary(Binary, T, T),
    Element(BufferIndex, T),
}

/// A number, or why there is none. A mistake is passed on as an operand, since `&&` and `||` may ignore it.
pub(crate) type Evaluated = Result<Number, Mistake>;

impl Operation<Evaluated> {
    /// `values` holds the value of each param, by index. Only a run can tell an element.
    pub fn evaluate(self, values: &[Number]) -> Evaluated {
        match self {
            Self::Number(number) => Ok(number),
            Self::Param(index) => Ok(values[index as usize]),
            Self::Unary(op, operand) => op.apply(operand?),
            Self::Binary(op, left, right) => {
                let left = left?;
                op.decided_by(left).map_or_else(|| op.apply(left, right?), Ok)
            }
            Self::Element(..) => Err(Mistake::ValueOutsideRun),
        }
    }
}

impl Term {
    pub fn unary(op: Unary, operand: Self) -> Self {
        let mut formula = operand.into_formula();
        formula.0.push_back(Symbol::Unary(op));
        Self::Formula(formula)
    }

    pub fn element(buffer: BufferId, index: Self) -> Self {
        let mut formula = index.into_formula();
        formula.0.push_back(Symbol::Element(buffer));
        Self::Formula(formula)
    }

    /// The shorter side moves, so that building takes about linear time in any order.
    pub fn binary(op: Binary, left: Self, right: Self) -> Self {
        let mut formula;
        if left.symbol_count() >= right.symbol_count() {
            formula = left.into_formula();
            formula.0.extend(right.symbols());
        } else {
            formula = right.into_formula();
            for symbol in left.symbols().rev() {
                formula.0.push_front(symbol);
            }
        }
        formula.0.push_back(Symbol::Binary(op));
        Self::Formula(formula)
    }

    /// The index of a loop in this `round`.
    pub fn stepped(round: Self, from: Self, step: Self) -> Result<Self, Mistake> {
        // The index is worked out anew for each use, by when the body may have changed the buffer.
        if from.reads_buffers() || step.reads_buffers() {
            let why = "`from` and `step` cannot be a buffer's value; add that to the index where it is used";
            return Err(Mistake::Invalid(why.into()));
        }
        let is = |term: &Self, value| *term == Self::Number(Number::Int(value));
        let advance = if is(&step, 1) { round } else { Self::binary(Binary::Multiply, step, round) };
        let index = if is(&from, 0) { advance } else { Self::binary(Binary::Add, from, advance) };
        if index.is_constant() { index.evaluate(&[]).map(Self::Number) } else { Ok(index) }
    }

    fn into_formula(self) -> Box<Formula> {
        match self {
            Self::Formula(formula) => formula,
            operand => Box::new(Formula(operand.symbols().collect())),
        }
    }

    fn symbol_count(&self) -> usize {
        if let Self::Formula(formula) = self { formula.0.len() } else { 1 }
    }

    /// Its operands and operators, in postfix order.
    pub fn symbols(&self) -> impl DoubleEndedIterator<Item = Symbol> {
        let (alone, listed) = match self {
            Self::Number(number) => (Some(Symbol::Number(*number)), Default::default()),
            &Self::Param { graph, index } => (Some(Symbol::Param { graph, index }), Default::default()),
            Self::Formula(formula) => (None, formula.0.iter()),
        };
        alone.into_iter().chain(listed.copied())
    }

    /// Computes a value for each operation from those of its operands, and returns the last.
    pub fn fold<T, E>(&self, mut compute: impl FnMut(Operation<T>) -> Result<T, E>) -> Result<T, E> {
        let mut stack = SmallVec::<[T; 8]>::new();
        for symbol in self.symbols() {
            let mut pop = || stack.pop().expect("an operator follows its operands");
            let operation = match symbol {
                Symbol::Number(number) => Operation::Number(number),
                Symbol::Param { index, .. } => Operation::Param(index),
                Symbol::Unary(op) => Operation::Unary(op, pop()),
                Symbol::Element(buffer) => Operation::Element(buffer.id, pop()),
                Symbol::Binary(op) => {
                    let right = pop();
                    Operation::Binary(op, pop(), right)
                }
            };
            stack.push(compute(operation)?);
        }
        Ok(stack.pop().expect("a term has a symbol"))
    }

    /// `values` holds the value of each param, by index.
    pub fn evaluate(&self, values: &[Number]) -> Result<Number, Mistake> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Param { index, .. } => Ok(values[*index as usize]),
            Self::Formula(_) => {
                let Ok(evaluated) = self.fold::<_, Infallible>(|operation| Ok(operation.evaluate(values)));
                evaluated
            }
        }
    }

    /// Evaluates a number of rounds.
    pub fn count(&self, values: &[Number]) -> Result<u64, Mistake> {
        self.evaluate(values).and_then(count)
    }

    /// Whether `test(graph, index)` holds for any param that it uses.
    #[inline]
    pub fn any_param(&self, test: &mut impl FnMut(u32, u32) -> bool) -> bool {
        let passes = |symbol| matches!(symbol, Symbol::Param { graph, index } if test(graph, index));
        !matches!(self, Self::Number(_)) && self.symbols().any(passes)
    }

    /// The index of each param that it uses.
    pub fn params(&self) -> impl Iterator<Item = u32> {
        self.symbols()
            .filter_map(|symbol| if let Symbol::Param { index, .. } = symbol { Some(index) } else { None })
    }

    /// The buffer of each element that it reads.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.symbols()
            .filter_map(|symbol| if let Symbol::Element(buffer) = symbol { Some(buffer) } else { None })
    }

    #[inline]
    pub fn reads_buffers(&self) -> bool {
        matches!(self, Self::Formula(_)) && self.buffers().next().is_some()
    }

    /// The buffer, if this is its first element and nothing more.
    pub fn as_flag(&self) -> Option<BufferIndex> {
        let mut symbols = self.symbols();
        match (symbols.next()?, symbols.next()?, symbols.next()) {
            (Symbol::Number(Number::Int(0)), Symbol::Element(buffer), None) => Some(buffer.id),
            _ => None,
        }
    }

    pub fn is_constant(&self) -> bool {
        !self.any_param(&mut |_, _| true) && !self.reads_buffers()
    }

    /// Replaces each buffer by `with(buffer)`.
    pub fn replace_buffers(&mut self, with: impl Fn(BufferIndex) -> BufferId) {
        let Self::Formula(formula) = self else { return };
        for symbol in &mut formula.0 {
            if let Symbol::Element(buffer) = symbol {
                *buffer = with(buffer.id);
            }
        }
    }

    /// Replaces each param by `with(index)`.
    pub fn substitute(&mut self, with: &impl Fn(u32) -> Term) {
        match self {
            Self::Number(_) => {}
            Self::Param { index, .. } => *self = with(*index),
            Self::Formula(formula) => {
                for symbol in std::mem::take(&mut formula.0) {
                    match symbol {
                        Symbol::Param { index, .. } => formula.0.extend(with(index).symbols()),
                        other => formula.0.push_back(other),
                    }
                }
            }
        }
    }
}

/// The value of a term as a size or position.
pub(super) fn size(term: &Term, values: &[Number]) -> Result<usize, Mistake> {
    term.evaluate(values).and_then(as_size)
}

pub(super) fn as_size(value: Number) -> Result<usize, Mistake> {
    value.to_int().and_then(|int| usize::try_from(int).ok()).ok_or(Mistake::NotASize(value))
}

/// A number as a number of rounds.
pub(crate) fn count(value: Number) -> Result<u64, Mistake> {
    u64::from_number(value).ok_or(Mistake::NotACount(value))
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Formula(formula) => formula.0.fmt(f),
            operand => operand.symbols().try_for_each(|symbol| symbol.fmt(f)),
        }
    }
}

/// Leaves out whose handle a param or buffer was, so that equal graphs read alike in every process.
impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number:?}"),
            Self::Param { index, .. } => write!(f, "Param({index})"),
            Self::Unary(op) => write!(f, "{op:?}"),
            Self::Binary(op) => write!(f, "{op:?}"),
            Self::Element(buffer) => write!(f, "Element({})", buffer.index()),
        }
    }
}
