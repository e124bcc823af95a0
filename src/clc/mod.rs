//! Reads OpenCL C, with no driver.
//!
//! A source is preprocessed, so that no macro or option can hide what it does, and parsed into a
//! [`Unit`] in which every name is resolved by its scope. [`Kernel`] then sums up one of its kernels.
//!
//! Invariant: whatever is not fully understood is refused, with a reason for the user. Only the built-in
//! names in [`builtins`] count as understood. Nothing is type-checked, since the driver has already
//! accepted the source.

pub(crate) mod builtins;
mod condition;
pub(crate) mod copy;
pub(crate) mod footprint;
mod guess;
mod hazards;
mod hoisting;
mod includes;
mod kernel;
pub(crate) mod layout;
mod lex;
mod location;
mod macros;
mod moved;
mod operators;
mod outline;
mod parse;
mod pointers;
mod preprocess;
pub(crate) mod specialize;
mod splice;
pub(crate) mod stencil;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;
mod variation;

pub(crate) use builtins::Asks;
pub(crate) use guess::Answers;
pub(crate) use includes::Includes;
pub(crate) use kernel::{Kernel, Parameter, Space};
pub(crate) use lex::{Token, print};
pub(crate) use location::Location;
pub(crate) use outline::Outline;
pub(crate) use preprocess::Dialect;
pub(crate) use syntax::Unit;
pub(crate) use variation::DataDependence;

/// Why some text is not understood. It reads as a clause about a node: "its kernel uses `printf`".
pub(crate) type Reason = String;
