//! Params, and arithmetic over them that is evaluated when a node runs.

use std::marker::PhantomData;

use super::{Binary, BufferId, Comparison, Term, Unary};
use crate::types::Number;

/// A named number that can change between runs without planning again, or a loop's counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param<T> {
    pub(crate) graph: u32,
    pub(crate) index: u32,
    element: PhantomData<T>,
}

impl<T> Param<T> {
    pub(super) fn new(graph: u32, index: u32) -> Self {
        Self { graph, index, element: PhantomData }
    }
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
    /// A shape name. It is `Fixed` in the graph that is planned.
    Size,
}

/// Arithmetic over numbers, params and [buffers' values](crate::Buffer::value), made with `+`, `-`, `*`, `/`,
/// `%` and the methods below.
///
/// Integers stay exact, `/` is real division, and `%` takes the sign of its divisor. A comparison gives 1 or 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr(pub(crate) Term);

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

macro_rules! methods {
    ($($(#[$doc:meta])* $method:ident $op:expr;)*) => {
        impl Expr {$(
            $(#[$doc])*
            #[must_use]
            pub fn $method(self, other: impl Into<Expr>) -> Expr {
                Expr(Term::binary($op, self.0, other.into().0))
            }
        )*}

        impl<T> Param<T> {$(
            $(#[$doc])*
            #[must_use]
            pub fn $method(self, other: impl Into<Expr>) -> Expr {
                Expr::from(self).$method(other)
            }
        )*}
    };
}

methods! {
    /// `self < other`.
    less_than Binary::Compare(Comparison::Less);
    /// `self <= other`.
    at_most Binary::Compare(Comparison::LessOrEqual);
    /// `self == other`.
    equals Binary::Compare(Comparison::Equal);
    /// `self != other`.
    differs_from Binary::Compare(Comparison::NotEqual);
    /// `self >= other`.
    at_least Binary::Compare(Comparison::GreaterOrEqual);
    /// `self > other`.
    greater_than Binary::Compare(Comparison::Greater);
    /// `self && other`. If `self` is 0, a mistake in `other` does not count.
    and Binary::And;
    /// `self || other`. Unless `self` is 0, a mistake in `other` does not count.
    or Binary::Or;
    /// The lesser of the two.
    min Binary::Min;
    /// The greater of the two.
    max Binary::Max;
    /// The next multiple of `other` at or above `self`.
    round_up Binary::RoundUp;
    /// `self` to the power `other`.
    pow Binary::Power;
}

impl Expr {
    /// Its magnitude.
    #[must_use]
    pub fn abs(self) -> Self {
        Self(Term::unary(Unary::Abs, self.0))
    }

    /// The next whole number at or below it.
    #[must_use]
    pub fn floor(self) -> Self {
        Self(Term::unary(Unary::Floor, self.0))
    }

    /// The next whole number at or above it.
    #[must_use]
    pub fn ceil(self) -> Self {
        Self(Term::unary(Unary::Ceil, self.0))
    }
}

impl BufferId {
    /// The element with this flat index, as it is when the node that uses the expression starts.
    pub fn value_at(self, index: impl Into<Expr>) -> Expr {
        Expr(Term::element(self, index.into().0))
    }
}

/// What a loop or branch tests: an [`Expr`] or a [`Param`], or a buffer for its first element. It holds
/// unless that is 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition(pub(crate) Term);

impl From<Expr> for Condition {
    fn from(expr: Expr) -> Self {
        Self(expr.0)
    }
}

impl<T> From<Param<T>> for Condition {
    fn from(param: Param<T>) -> Self {
        Expr::from(param).into()
    }
}

impl From<BufferId> for Condition {
    fn from(flag: BufferId) -> Self {
        flag.value_at(0).into()
    }
}
