//! Descriptions of images and samplers.

use std::fmt;
use std::str::FromStr;

use super::{ElementType, ParseError, did_you_mean};

/// Declares an enum whose variants have a name in graph files.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$about:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* $variant,)*
        }

        impl $name {
            /// Every value.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $text,)* })
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                let known = [$($text),*];
                match known.iter().position(|name| name.eq_ignore_ascii_case(text.trim())) {
                    Some(index) => Ok(Self::ALL[index]),
                    None => {
                        let hint = did_you_mean(text, known);
                        let message = format!("unknown {} `{text}` (one of: {}){hint}", $what, known.join(" "));
                        Err(ParseError::new(text, message))
                    }
                }
            }
        }
    };
}

named! {
    /// The channels of a pixel, in memory order.
    ChannelOrder, "channel order" {
        /// Red only.
        R "r",
        /// Red and green.
        Rg "rg",
        /// Red, green, blue and alpha.
        Rgba "rgba",
        /// Blue, green, red and alpha.
        Bgra "bgra",
        /// Alpha, red, green and blue.
        Argb "argb",
        /// Alpha only.
        A "a",
        /// One value, read as red, green and blue.
        Luminance "luminance",
        /// One value, read as all four channels.
        Intensity "intensity",
    }
}

named! {
    /// How one channel is stored.
    ChannelType, "channel type" {
        /// A `u8`, read as 0 to 1.
        Unorm8 "unorm8",
        /// A `u16`, read as 0 to 1.
        Unorm16 "unorm16",
        /// An `i8`, read as -1 to 1.
        Snorm8 "snorm8",
        /// An `i16`, read as -1 to 1.
        Snorm16 "snorm16",
        /// An `i8`.
        I8 "i8",
        /// A `u8`.
        U8 "u8",
        /// An `i16`.
        I16 "i16",
        /// A `u16`.
        U16 "u16",
        /// An `i32`.
        I32 "i32",
        /// A `u32`.
        U32 "u32",
        /// An `f16`.
        F16 "f16",
        /// An `f32`.
        F32 "f32",
    }
}

named! {
    /// What a sampler returns outside the image.
    Addressing, "addressing mode" {
        /// Undefined: the kernel promises to stay inside.
        None "none",
        /// The border colour.
        Clamp "clamp",
        /// The nearest pixel of the edge.
        ClampToEdge "clamp_to_edge",
        /// The image, tiled. Needs normalized coordinates.
        Repeat "repeat",
        /// The image, tiled with every other copy mirrored. Needs normalized coordinates.
        MirroredRepeat "mirrored_repeat",
    }
}

named! {
    /// What a sampler returns between pixels.
    Filter, "filter" {
        /// The nearest pixel.
        Nearest "nearest",
        /// A linear blend of the neighbours.
        Linear "linear",
    }
}

/// The layout of one pixel. Parses from and prints as `rgba/unorm8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageFormat {
    /// The channels.
    pub order: ChannelOrder,
    /// How each is stored.
    pub channel: ChannelType,
}

impl ImageFormat {
    /// A format from its two halves.
    pub const fn new(order: ChannelOrder, channel: ChannelType) -> Self {
        Self { order, channel }
    }

    /// Channels per pixel.
    pub const fn channels(self) -> usize {
        match self.order {
            ChannelOrder::Rg => 2,
            ChannelOrder::Rgba | ChannelOrder::Bgra | ChannelOrder::Argb => 4,
            _ => 1,
        }
    }

    /// The type of one channel in host memory.
    pub const fn element(self) -> ElementType {
        match self.channel {
            ChannelType::Unorm8 | ChannelType::U8 => ElementType::U8,
            ChannelType::Unorm16 | ChannelType::U16 => ElementType::U16,
            ChannelType::Snorm8 | ChannelType::I8 => ElementType::I8,
            ChannelType::Snorm16 | ChannelType::I16 => ElementType::I16,
            ChannelType::I32 => ElementType::I32,
            ChannelType::U32 => ElementType::U32,
            ChannelType::F16 => ElementType::F16,
            ChannelType::F32 => ElementType::F32,
        }
    }

    /// Bytes per pixel.
    pub const fn pixel_size(self) -> usize {
        self.channels() * self.element().size()
    }
}

impl fmt::Display for ImageFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.order, self.channel)
    }
}

impl FromStr for ImageFormat {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (order, channel) = text.split_once('/').ok_or_else(|| {
            ParseError::new(text, format!("`{text}` is not an image format, such as `rgba/unorm8`"))
        })?;
        Ok(Self::new(order.parse()?, channel.parse()?))
    }
}

/// The size of an image in pixels. Converts from `[width, height]` and `[width, height, depth]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageSize {
    /// Pixels per row.
    pub width: usize,
    /// Rows per slice.
    pub height: usize,
    /// Slices of a 3-D image; `None` for a 2-D one.
    pub depth: Option<usize>,
}

impl From<[usize; 2]> for ImageSize {
    fn from([width, height]: [usize; 2]) -> Self {
        Self { width, height, depth: None }
    }
}

impl From<[usize; 3]> for ImageSize {
    fn from([width, height, depth]: [usize; 3]) -> Self {
        Self { width, height, depth: Some(depth) }
    }
}

/// How a sampler reads an image. The default is pixel coordinates, clamped to the edge, nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sampling {
    /// Whether coordinates run from 0 to 1 rather than counting pixels.
    pub normalized: bool,
    /// What lies outside the image.
    pub addressing: Addressing,
    /// What lies between pixels.
    pub filter: Filter,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { normalized: false, addressing: Addressing::ClampToEdge, filter: Filter::Nearest }
    }
}

impl Sampling {
    /// Refuses the combination that OpenCL leaves undefined.
    pub(crate) fn check(self) -> Result<(), String> {
        if !self.normalized && matches!(self.addressing, Addressing::Repeat | Addressing::MirroredRepeat) {
            return Err(format!(
                "a sampler with `{}` addressing needs normalized coordinates",
                self.addressing
            ));
        }
        Ok(())
    }
}
