//! Params, and arithmetic over them that is evaluated when a node runs.

use std::marker::PhantomData;

use super::{Declarations, Graph, GraphError, Mistake, Subject, Term};
use crate::types::{Element, Number, did_you_mean};

/// A named number that can change between runs without planning again, or a loop's counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param<T> {
    pub(crate) graph: u32,
    pub(crate) index: u32,
    element: PhantomData<T>,
}

#[derive(Clone, Debug)]
pub(crate) struct ParamDecl {
    pub name: String,
    pub value: Number,
    pub kind: ParamKind,
    /// As a buffer's.
    pub stamp: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ParamKind {
    /// Can be set between runs.
    Free,
    /// A graph file used it for a size, range or other part of the graph's structure.
    Fixed,
    /// A loop's counter.
    Index,
}

/// Arithmetic over params and numbers, made with `+`, `-`, `*`, `/` and `%`.
///
/// Integers stay exact, `/` is real division, and `%` takes the sign of its divisor.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr(pub(crate) Term);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unary {
    Negate,
    Floor,
    Ceil,
    Sqrt,
    Log2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    RoundUp,
    Power,
}

impl Unary {
    pub fn apply(self, value: Number) -> Result<Number, Mistake> {
        let whole = |value: f64| Number::Float(value).to_int().map_or(Number::Float(value), Number::Int);
        let x = value.to_f64();
        Ok(match (self, value) {
            (Self::Sqrt, _) if x < 0.0 => {
                return Err(Mistake::Invalid(format!("{value} has no square root")));
            }
            (Self::Log2, _) if x <= 0.0 => return Err(Mistake::Invalid(format!("{value} has no logarithm"))),
            (Self::Sqrt, _) => whole(x.sqrt()),
            (Self::Log2, _) => whole(x.log2()),
            (Self::Negate, Number::Int(value)) => Number::Int(value.saturating_neg()),
            (Self::Negate, Number::Float(value)) => Number::Float(-value),
            (_, Number::Int(_)) => value,
            (Self::Floor, Number::Float(value)) => whole(value.floor()),
            (Self::Ceil, Number::Float(value)) => whole(value.ceil()),
        })
    }
}

impl Binary {
    pub fn apply(self, left: Number, right: Number) -> Result<Number, Mistake> {
        let (x, y) = (left.to_f64(), right.to_f64());
        if y == 0.0 && matches!(self, Self::Divide | Self::Remainder | Self::RoundUp) {
            return Err(Mistake::DivisionByZero(left));
        }
        let overflow = || Mistake::Overflow(left, right);
        if let (Number::Int(a), Number::Int(b)) = (left, right) {
            let modulo =
                |a: i128| a.checked_rem(b).map(|r| if r != 0 && (r < 0) != (b < 0) { r + b } else { r });
            let exact = match self {
                Self::Add => a.checked_add(b),
                Self::Subtract => a.checked_sub(b),
                Self::Multiply => a.checked_mul(b),
                Self::Divide if modulo(a) != Some(0) => return Ok(Number::Float(x / y)),
                Self::Divide => a.checked_div(b),
                Self::Remainder => modulo(a),
                Self::Min => Some(a.min(b)),
                Self::Max => Some(a.max(b)),
                Self::RoundUp => a.checked_neg().and_then(modulo).and_then(|gap| a.checked_add(gap)),
                Self::Power if b < 0 => return self.apply(left, Number::Float(y)),
                Self::Power => u32::try_from(b).ok().and_then(|b| a.checked_pow(b)),
            };
            return exact.map(Number::Int).ok_or_else(overflow);
        }
        let value = match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::Remainder => x - y * (x / y).floor(),
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::RoundUp => (x / y).ceil() * y,
            Self::Power if x < 0.0 && y.fract() != 0.0 => {
                return Err(Mistake::Invalid(format!("{left} to the power {right} is not a real number")));
            }
            Self::Power => x.powf(y),
        };
        let overflowed = !value.is_finite() && x.is_finite() && y.is_finite();
        if overflowed { Err(overflow()) } else { Ok(Number::Float(value)) }
    }
}

impl<N: Into<Number>> From<N> for Expr {
    fn from(number: N) -> Self {
        Self(Term::Number(number.into()))
    }
}

impl<T> From<Param<T>> for Expr {
    fn from(param: Param<T>) -> Self {
        Self(Term::Param { graph: param.graph, index: param.index })
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<R: Into<Expr>> std::ops::$trait<R> for Expr {
            type Output = Expr;

            fn $method(self, right: R) -> Expr {
                Expr(Term::binary(Binary::$op, self.0, right.into().0))
            }
        }

        impl<T, R: Into<Expr>> std::ops::$trait<R> for Param<T> {
            type Output = Expr;

            fn $method(self, right: R) -> Expr {
                Expr::from(self).$method(right)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder);

impl Declarations {
    pub fn add_param<T>(&mut self, name: &str, value: Number, kind: ParamKind) -> Param<T> {
        self.params.push(ParamDecl { name: name.to_owned(), value, kind, stamp: self.stamp });
        Param { graph: self.identity ^ self.stamp, index: self.params.len() as u32 - 1, element: PhantomData }
    }

    /// The declaration behind a param's handle, if this graph made it.
    pub fn resolve_param(&self, graph: u32, index: u32) -> Option<&ParamDecl> {
        self.params.get(index as usize).filter(|found| graph == self.identity ^ found.stamp)
    }

    /// The declared value of each param, by index.
    pub fn param_values(&self) -> Vec<Number> {
        self.params.iter().map(|param| param.value).collect()
    }

    /// Whether `term` changes from one round of a loop to the next.
    pub fn uses_index(&self, term: &Term) -> bool {
        term.any_param(&mut |_, index| self.params[index as usize].kind == ParamKind::Index)
    }
}

impl Graph {
    /// Declares a param that starts as `value`.
    pub fn param<T: Element>(&mut self, name: &str, value: T) -> Param<T> {
        self.builder().param(name, value.into(), ParamKind::Free)
    }

    /// Looks a param up by name, as after loading a graph file.
    ///
    /// # Errors
    /// If there is none.
    pub fn find_param<T: Element>(&self, name: &str) -> Result<Param<T>, GraphError> {
        let data = self.declared();
        let params = || (0..).zip(&data.params).filter(|(_, param)| param.kind != ParamKind::Index);
        match params().find(|(_, param)| param.name == name) {
            Some((index, found)) => {
                Ok(Param { graph: data.identity ^ found.stamp, index, element: PhantomData })
            }
            None => {
                let hint = did_you_mean(name, params().map(|(_, param)| &param.name));
                Err(self.error(Subject::Graph, Mistake::Unknown { what: "param", name: name.into(), hint }))
            }
        }
    }
}
