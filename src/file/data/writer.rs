//! Chooses how elements are written, by a file's name.

use std::borrow::Cow;
use std::io::{self, Write};

use super::bulk::reorder;
use super::picture::Samples;
use super::{Encoding, npy, png};
#[cfg(feature = "formats")]
use super::{jpeg, tiff};
use crate::types::{ElementType, ImageFormat};

/// What is to be saved, apart from its elements.
#[derive(Clone, Copy)]
pub(super) struct Form<'s> {
    pub ty: ElementType,
    pub shape: &'s [usize],
    /// `Some` for an image.
    pub format: Option<ImageFormat>,
}

impl Form<'_> {
    /// Refuses what a format cannot hold, whatever its values.
    pub fn check(self, encoding: Encoding) -> io::Result<()> {
        match encoding {
            Encoding::Npy | Encoding::Raw => Ok(()),
            Encoding::Png | Encoding::Jpeg | Encoding::Tiff if !self.ty.is_number() => Err(io::Error::other(
                format!("a picture holds plain numbers, not {}; save it as .npy", self.ty),
            )),
            Encoding::Png => png::size(self.shape).map(drop),
            #[cfg(feature = "formats")]
            Encoding::Jpeg => jpeg::size(self.shape).map(drop),
            #[cfg(feature = "formats")]
            Encoding::Tiff => tiff::size(self.ty, self.shape).map(drop),
            #[cfg(feature = "formats")]
            Encoding::Npz => Ok(()),
            #[cfg(not(feature = "formats"))]
            _ => Err(super::encoding::left_out()),
        }
    }

    /// For an archive, this writes the one entry.
    pub fn write(self, out: &mut dyn Write, encoding: Encoding, bytes: &[u8]) -> io::Result<()> {
        self.check(encoding)?;
        let samples = |size| Samples::new(self.ty, size, bytes, self.format);
        match encoding {
            Encoding::Png => png::write(out, samples(png::size(self.shape)?)?),
            #[cfg(feature = "formats")]
            Encoding::Jpeg => jpeg::write(out, samples(jpeg::size(self.shape)?)?),
            #[cfg(feature = "formats")]
            Encoding::Tiff => tiff::write(out, samples(tiff::size(self.ty, self.shape)?)?),
            Encoding::Raw => {
                let mut bytes = Cow::Borrowed(bytes);
                if cfg!(target_endian = "big") {
                    reorder(bytes.to_mut(), self.ty, false);
                }
                out.write_all(&bytes)
            }
            _ => npy::write(out, self.ty, self.shape, bytes),
        }
    }
}
