//! Plain data that every layer shares. Imports nothing from the rest of the crate.

mod adjacency;
mod debug;
mod device;
mod division;
mod drivers;
mod element;
pub(crate) mod huge_pages;
mod image;
mod misfit;
pub(crate) mod panic;
mod parse_error;
mod path_pattern;
mod record;
mod signature;
mod site;
mod source;
mod suggest;
pub(crate) mod temporary;
mod type_text;
pub(crate) mod whole;

pub(crate) use adjacency::Adjacency;
pub(crate) use debug::debug_as_display;
pub use device::{Capabilities, DeviceKind};
pub(crate) use division::{Bands, Division};
pub(crate) use drivers::{KnownDriver, Quirks, Trust};
pub use element::{Element, ElementType, Field, Number, Record, Storable};
pub(crate) use element::{HOST_ALIGNMENT, with_element};
pub use image::{Addressing, ChannelOrder, ChannelType, Filter, ImageFormat, ImageSize, Sampling};
pub(crate) use misfit::misfit;
pub use parse_error::ParseError;
pub(crate) use path_pattern::PathPattern;
pub use record::RecordError;
pub(crate) use record::{Member, Part, StructLayout};
pub(crate) use signature::Definition;
pub use signature::{Parameter, ParameterKind, Signature};
pub use site::Site;
pub use source::Source;
pub(crate) use source::SourceFile;
#[doc(hidden)]
pub use suggest::did_you_mean;
