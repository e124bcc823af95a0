//! Data files: `.npy`, `.npz`, PNG, JPEG, TIFF and raw little-endian `.bin`.
//!
//! Invariant: a value is never changed on its way in or out, except a float that rounds to a narrower
//! float, a picture's sample that keeps its brightness in a normalised image, and what is saved as JPEG.
//! Nothing is allocated on a header's word alone.

mod array;
mod bulk;
mod channels;
#[cfg(unix)]
mod descriptor;
mod dtype;
mod encoding;
mod fields;
mod input;
#[cfg(feature = "formats")]
mod jpeg;
mod npy;
#[cfg(feature = "formats")]
mod npz;
mod output;
mod picture;
mod png;
mod raw;
mod shape;
mod source;
mod target;
#[cfg(feature = "formats")]
mod tiff;
mod writer;

pub use array::{Array, Header};
pub use bulk::ConvertError;
pub(crate) use encoding::{Encoding, split_key};
pub(super) use input::{Input, Unusable, Wanted};
pub use output::Outputs;
pub(super) use shape::{byte_count, match_shape, shape_for};
pub(super) use source::is_stdin;
