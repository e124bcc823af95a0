//! Data files: `.npy`, `.png` and raw little-endian `.bin`.
//!
//! Invariant: a value is never changed on its way in or out, except a float that rounds to a narrower
//! float and a PNG's sample that keeps its brightness in a normalised image. Nothing is allocated on a
//! header's word alone.

mod array;
mod bulk;
#[cfg(unix)]
mod descriptor;
mod dtype;
mod encoding;
mod fields;
mod input;
mod npy;
mod output;
mod png;
mod raw;
mod shape;
mod target;

pub use array::{Array, Header};
pub use bulk::ConvertError;
pub(super) use encoding::Encoding;
pub(super) use input::{Input, Unusable, Wanted};
pub use output::Outputs;
pub(super) use shape::{byte_count, match_shape, shape_for};
