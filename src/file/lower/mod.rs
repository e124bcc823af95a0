//! Turns parsed files into a [`Graph`](crate::Graph).
//!
//! One [`Lowering`](lowering::Lowering) builds the graph of one file, given the values and buffers that come
//! from outside it.
//!
//! Invariant: a structural name (see `library`) stands for a constant, so a size never holds a term.

mod arguments;
mod buffers;
mod control;
mod given;
mod instance;
mod lists;
mod lowering;
mod names;
mod nodes;
mod programs;
mod root;
mod rounds;
mod samplers;
mod size;
mod sizes;
mod snapshot;
mod subgraph;
mod values;

pub(super) use self::sizes::{on_deep_stack, root};
