//! The planner's intermediate representation (IR), called the *work*.
//!
//! A [`Work`] is a [`Region`] of nodes. A loop or branch is one node that holds regions of its own, and
//! the straight runs of other nodes between those are *blocks*. All ordering within a block comes from
//! accesses, so a pass that keeps the order of conflicting accesses keeps the meaning.
//!
//! A pass reads one work and builds the next with a [`Rewriter`].

mod claim;
mod elements;
pub(crate) mod liveness;
mod node;
mod region;
mod rewrite;
mod sum;
#[cfg(test)]
mod tests;
mod unit;
mod work;

pub(crate) use claim::Claim;
pub(crate) use elements::Elements;
pub(crate) use node::{Directives, WorkNode, WorkOp};
pub(crate) use region::{Branch, Evaluate, Item, Loop, LoopKind, NodeRange, Region, WorkId, ids};
pub(crate) use rewrite::Rewriter;
pub(crate) use sum::{AccessSum, position};
pub(crate) use unit::Unit;
pub(crate) use work::{PackPlace, Piece, Work};
