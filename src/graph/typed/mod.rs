//! The Rust API for declaring a graph. It adds types to the [untyped builder](super::untyped), and closures
//! for the bodies of loops, and has no rules of its own.

pub(super) mod access;
pub(super) mod buffer;
pub(super) mod control;
pub(super) mod erased;
mod foreign;
pub(super) mod host_args;
pub(super) mod kernel_args;
pub(super) mod nodes;
pub(super) mod params;
pub(super) mod sizes;
pub(super) mod tiles;
