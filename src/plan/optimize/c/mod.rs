//! Reads OpenCL C closely enough to copy kernels into a generated program.
//!
//! A source is preprocessed here, so that no macro or option can hide what a kernel does, and is then
//! cut into its top-level items. Nothing is type-checked: the driver has already accepted the original,
//! and judges the copy. Whatever is not understood is refused, with a reason for the user.

mod condition;
mod copy;
mod kernel;
mod lex;
mod macros;
mod preprocess;
#[cfg(test)]
mod tests;
mod unit;

pub(super) use copy::{PRELUDE, Variant};
pub(super) use kernel::{Asks, Kernel, Parameter, Space};
pub(super) use unit::Unit;

/// Why some text cannot be copied. It reads as a clause about a node: "its kernel calls `printf`".
pub(super) type Reason = String;
