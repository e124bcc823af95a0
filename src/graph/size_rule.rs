//! The numbers of a graph that follow its shape names, as they are stored.
//!
//! Nodes and buffers hold plain numbers, so that no later stage knows of names. A rule says how to work
//! one of those numbers out again.

use std::collections::BTreeSet;

use num_integer::gcd;

use super::{BufferIndex, NodeId, Term};

/// One of the three sizes of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaunchSize {
    Global,
    Local,
    Offset,
}

/// Where in a node a number is. An `access` counts among the node's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Launch {
        size: LaunchSize,
        axis: usize,
    },
    Start {
        access: usize,
    },
    End {
        access: usize,
    },
    /// The bytes of local memory in an argument.
    LocalBytes {
        argument: usize,
    },
    /// No number, but a demand of a subgraph: the buffer that is bound must have this extent.
    Required {
        buffer: BufferIndex,
        axis: usize,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct SizeRule {
    pub node: NodeId,
    pub place: Place,
    pub term: Term,
}

/// What decides one axis of a shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Axis {
    Fixed(usize),
    /// The name with this index, which contents therefore bind.
    Name(usize),
    /// An expression of names.
    Derived,
}

#[derive(Clone, Debug)]
pub(crate) struct ShapeName {
    /// As a message says it.
    pub label: String,
    /// `None` for an axis that a graph file leaves to its data.
    pub name: Option<String>,
    /// `None` until an input gives it a value.
    pub start: Option<usize>,
}

/// A graph's shape names, and the buffers that follow them.
#[derive(Clone, Debug, Default)]
pub(crate) struct ShapeNames {
    pub names: Vec<ShapeName>,
    /// Ascending.
    pub shapes: Vec<(BufferIndex, Vec<Axis>)>,
    /// The numbers that the graph's sizes are written with, which a name may have to be a multiple of.
    pub factors: BTreeSet<usize>,
}

/// What a name counts as in the numbers of a graph that has not been given sizes.
pub(crate) const STAND_IN: usize = 64;
/// For graphs that refuse that: larger, smaller, with many divisors, odd, very large, and the least.
const OTHER_STAND_INS: [usize; 7] = [1024, 8, 5040, 65, 1 << 16, 1 << 20, 1];
/// A buffer with every unknown name as an axis gets at most this many elements from stand-ins.
const MOST_STAND_IN_ELEMENTS: usize = 1 << 26;
/// Each is one more attempt, which a graph with a real mistake also pays for.
const MOST_FACTORS_TRIED: usize = 8;

impl Axis {
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(extent) = self { Some(*extent) } else { None }
    }
}

impl ShapeName {
    pub fn new(name: &str, start: Option<usize>) -> Self {
        Self { label: format!("`{name}`"), name: Some(name.to_owned()), start }
    }
}

impl ShapeNames {
    /// `None` for a buffer whose shape is fixed.
    pub fn axes(&self, buffer: BufferIndex) -> Option<&[Axis]> {
        let found = self.shapes.binary_search_by_key(&buffer, |(id, _)| *id).ok()?;
        Some(&self.shapes[found].1)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known.name.as_deref() == Some(name))
    }

    pub fn all_known(&self) -> bool {
        self.names.iter().all(|name| name.start.is_some())
    }

    /// Calls `attempt` with the names' starting values. Those that have none get one stand-in after another,
    /// until it succeeds. The error is that of the first.
    pub fn try_starts<T, E>(&self, mut attempt: impl FnMut(Vec<usize>) -> Result<T, E>) -> Result<T, E> {
        let unknown = self.names.iter().filter(|name| name.start.is_none()).count() as u32;
        let is_modest = |value: &usize| value.saturating_pow(unknown) <= MOST_STAND_IN_ELEMENTS;
        let values = |stand_in| self.names.iter().map(|name| name.start.unwrap_or(stand_in)).collect();
        let halves = std::iter::successors(Some(STAND_IN), |value| Some(value / 2));
        let first = halves.take_while(|&value| value > 0).find(is_modest).unwrap_or(1);
        attempt(values(first)).or_else(|error| {
            let others = OTHER_STAND_INS.into_iter().chain(self.multiples());
            let mut others = others.filter(|value| unknown > 0 && is_modest(value));
            others.find_map(|value| attempt(values(value)).ok()).ok_or(error)
        })
    }

    /// Stand-ins that suit its factors: the largest of them, their least common multiple, and their product.
    fn multiples(&self) -> impl Iterator<Item = usize> {
        let factors = || self.factors.iter().copied().filter(|&factor| factor > 1);
        let common = factors().try_fold(1_usize, |all, factor| all.checked_mul(factor / gcd(all, factor)));
        let product = factors().try_fold(1, usize::checked_mul);
        factors().rev().take(MOST_FACTORS_TRIED).chain(common).chain(product)
    }
}

/// The shape of `len` elements, if these axes leave only one.
pub(crate) fn shape_of_len(axes: &[Axis], len: usize) -> Option<Vec<usize>> {
    let fixed = Axis::fixed;
    let row: usize = axes.iter().filter_map(fixed).product();
    let open = axes.iter().filter(|axis| fixed(axis).is_none()).count();
    let fits = open == 1 && row > 0 && len.is_multiple_of(row);
    fits.then(|| axes.iter().map(|axis| fixed(axis).unwrap_or(len / row)).collect())
}
