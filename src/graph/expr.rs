//! Params, and arithmetic over them that is evaluated when a node runs.

use std::marker::PhantomData;

use super::{Binary, Term};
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
}

/// Arithmetic over params and numbers, made with `+`, `-`, `*`, `/` and `%`.
///
/// Integers stay exact, `/` is real division, and `%` takes the sign of its divisor.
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
