//! Plain data that every layer shares. Imports nothing from the rest of the crate.

mod adjacency;
mod device;
mod drivers;
mod element;
pub(crate) mod huge_pages;
mod image;
pub(crate) mod panic;
mod parse_error;
mod signature;
mod site;
mod source;
mod suggest;
pub(crate) mod temporary;
pub(crate) mod whole;

pub(crate) use adjacency::Adjacency;
pub use device::{Capabilities, DeviceKind};
pub(crate) use drivers::{KnownDriver, Quirks, Trust};
pub(crate) use element::with_element;
pub use element::{Element, ElementType, Number};
pub use image::{Addressing, ChannelOrder, ChannelType, Filter, ImageFormat, ImageSize, Sampling};
pub use parse_error::ParseError;
pub(crate) use signature::Definition;
pub use signature::{Parameter, ParameterKind, Signature};
pub use site::Site;
pub use source::Source;
pub(crate) use source::SourceFile;
pub(crate) use suggest::did_you_mean;
