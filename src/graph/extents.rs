//! Lists of sizes, which may hold shape names.

use super::{Expr, Param};

/// Sizes that may be expressions of [shape names](super::Graph::size). [`dims!`](crate::dims) makes one.
#[derive(Clone, Debug, PartialEq)]
pub struct Dims(pub(crate) Vec<Expr>);

/// Lists sizes, each a number or an expression of [shape names](crate::Graph::size): `dims![h / 2, w, 3]`.
#[macro_export]
macro_rules! dims {
    ($($extent:expr),* $(,)?) => {
        $crate::graph::Dims::from(::std::vec![$($crate::graph::Expr::from($extent)),*])
    };
}

impl From<Vec<Expr>> for Dims {
    fn from(extents: Vec<Expr>) -> Self {
        Self(extents)
    }
}

/// A shape, or the size of a launch: an array, slice or `Vec` of numbers, [`Dims`], or for one axis a
/// [shape name](super::Graph::size) or an [`Expr`].
pub trait Extents {
    #[doc(hidden)]
    fn list(&self) -> ExtentList<'_>;
}

/// Public only so that [`Extents`] can name it.
#[doc(hidden)]
#[derive(Debug)]
pub enum ExtentList<'a> {
    Numbers(&'a [usize]),
    Expressions(Dims),
}

impl<T: AsRef<[usize]>> Extents for T {
    #[inline(always)]
    fn list(&self) -> ExtentList<'_> {
        ExtentList::Numbers(self.as_ref())
    }
}

impl Extents for Dims {
    fn list(&self) -> ExtentList<'_> {
        ExtentList::Expressions(self.clone())
    }
}

impl Extents for Expr {
    fn list(&self) -> ExtentList<'_> {
        ExtentList::Expressions(Dims(vec![self.clone()]))
    }
}

impl<T: Copy> Extents for Param<T> {
    fn list(&self) -> ExtentList<'_> {
        ExtentList::Expressions(Dims(vec![(*self).into()]))
    }
}
