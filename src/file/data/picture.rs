//! What PNG, JPEG and TIFF files share. The channels adapt to the buffer. Samples keep their values at every
//! bit depth, except in a normalised image, where they keep their brightness.

use std::borrow::Cow;
use std::io;

use super::bulk::{convert, in_parts, zeroed};
use super::channels::{is_normalised, layout, rearrange, rescale};
use crate::file::limits;
use crate::types::{ElementType, ImageFormat};

/// A picture as its file stores it. Only its header has been read.
pub(super) struct Picture {
    pub ty: ElementType,
    /// A sample's bits in the file. One of under 8 is decoded into a byte, with its value.
    pub bits: u8,
    pub size: Size,
    /// Whether its channels are grey or RGB and perhaps alpha, and not bands with meanings of their own.
    pub is_colour: bool,
    /// How to turn it upright, as EXIF numbers the ways: 1 leaves it as it is.
    pub orientation: u32,
    /// Gives the native samples of every page, row by row.
    pub decode: Box<dyn FnOnce() -> io::Result<Vec<u8>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Size {
    pub pages: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

/// A picture, with the shape that its samples will take.
pub(super) struct Pixels {
    pub shape: Vec<usize>,
    pub picture: Picture,
    channels: usize,
    format: Option<ImageFormat>,
}

impl Size {
    /// That of an array which is to be saved. Three axes are pages only if the last is too long for channels.
    pub fn of(shape: &[usize]) -> Option<Self> {
        let (pages, height, width, channels) = match *shape {
            [height, width] => (1, height, width, 1),
            [height, width, channels @ ..=4] => (1, height, width, channels),
            [pages, height, width] => (pages, height, width, 1),
            [pages, height, width, channels @ ..=4] => (pages, height, width, channels),
            _ => return None,
        };
        (!shape.contains(&0)).then_some(Self { pages, height, width, channels })
    }

    /// Refuses a header that claims more than the limit, or than a file of `file_bytes` could hold.
    pub fn check(self, ty: ElementType, fewest_bytes: u64, file_bytes: u64) -> io::Result<()> {
        let Self { height, width, channels, .. } = self;
        if fewest_bytes > file_bytes {
            return Err(io::Error::other(format!("it is too short for its {width} x {height} pixels")));
        }
        let page = [height, width, channels].into_iter().fold(ty.size(), usize::saturating_mul);
        if page as u64 > limits::PICTURE_BYTES {
            let limit = limits::PICTURE_BYTES >> 30;
            let message = format!("{width} x {height} pixels are over the limit of {limit} GiB");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(())
    }
}

impl Picture {
    fn is_transposed(&self) -> bool {
        (5..=8).contains(&self.orientation)
    }
}

impl Pixels {
    pub fn new(picture: Picture, wanted: Option<&[Option<usize>]>, format: Option<ImageFormat>) -> Self {
        let Size { pages, height, width, channels: found } = picture.size;
        let has_page_axis = pages > 1 || matches!(wanted, Some([_, _, _, _]));
        let wanted_of_page = wanted.map(|axes| axes.get(usize::from(has_page_axis)..).unwrap_or_default());
        let channel_axis = match wanted_of_page {
            Some([_, _]) if picture.is_colour => None,
            Some(&[_, _, Some(channels @ 1..=4)]) if picture.is_colour => Some(channels),
            Some([_, _, _]) => Some(found),
            _ => Some(found).filter(|&found| found > 1),
        };
        let upright = if picture.is_transposed() { [width, height] } else { [height, width] };
        let shape = has_page_axis.then_some(pages).into_iter().chain(upright).chain(channel_axis).collect();
        Self { shape, picture, channels: channel_axis.unwrap_or(1), format }
    }

    /// Reads the samples as native elements of type `to`.
    pub fn read(self, to: ElementType) -> io::Result<Vec<u8>> {
        let is_transposed = self.picture.is_transposed();
        let Picture { ty, bits, size, is_colour, orientation, decode } = self.picture;
        let normalised = self.format.is_some_and(is_normalised);
        if normalised && to != ty && !matches!(ty, ElementType::U8 | ElementType::U16) {
            let why = format!("its {ty} samples have no set white; load it into an image of {ty} channels");
            return Err(io::Error::other(why));
        }
        let mut bytes = decode()?;
        if normalised && bits < 8 {
            let step = u8::MAX / ((1 << bits) - 1);
            bytes.iter_mut().step_by(size.channels).for_each(|grey| *grey *= step);
        }
        let (found, wanted) = (layout(size.channels, None), layout(self.channels, self.format));
        if is_colour && found != wanted {
            bytes = rearrange(&bytes, ty, found, wanted)?;
        }
        if (2..=8).contains(&orientation) {
            bytes = turn_upright(&bytes, size, self.channels * ty.size(), orientation, is_transposed)?;
        }
        if to == ty {
            Ok(bytes)
        } else if normalised {
            rescale(&bytes, ty, to)
        } else {
            convert(&bytes, ty, to).map_err(io::Error::other)
        }
    }
}

/// `pixel` is the bytes of one.
fn turn_upright(
    bytes: &[u8],
    stored: Size,
    pixel: usize,
    orientation: u32,
    is_transposed: bool,
) -> io::Result<Vec<u8>> {
    let Size { height, width, .. } = stored;
    let reverses_rows = matches!(orientation, 3 | 4 | 6 | 7);
    let reverses_columns = matches!(orientation, 2 | 3 | 7 | 8);
    let (new_height, new_width) = if is_transposed { (width, height) } else { (height, width) };
    let mut upright = zeroed(bytes.len())?;
    in_parts(&mut upright, new_width * pixel, |_, line, target| {
        let (page, y) = (line / new_height, line % new_height);
        for (x, target) in target.chunks_exact_mut(pixel).enumerate() {
            let (row, column) = if is_transposed { (x, y) } else { (y, x) };
            let row = if reverses_rows { height - 1 - row } else { row };
            let column = if reverses_columns { width - 1 - column } else { column };
            target.copy_from_slice(&bytes[((page * height + row) * width + column) * pixel..][..pixel]);
        }
        io::Result::Ok(())
    })?;
    Ok(upright)
}

/// Elements on their way into a picture's file.
pub(super) struct Samples<'b> {
    pub ty: ElementType,
    pub size: Size,
    /// In the order grey or red, green, blue, and then alpha.
    pub bytes: Cow<'b, [u8]>,
    is_normalised: bool,
}

impl<'b> Samples<'b> {
    pub fn new(
        ty: ElementType,
        size: Size,
        bytes: &'b [u8],
        format: Option<ImageFormat>,
    ) -> io::Result<Self> {
        let (from, to) = (layout(size.channels, format), layout(size.channels, None));
        let bytes = if from == to { bytes.into() } else { rearrange(bytes, ty, from, to)?.into() };
        Ok(Self { ty, size, bytes, is_normalised: format.is_some_and(is_normalised) })
    }

    /// The same as `u8`s or `u16`s, in the first of `depths` that holds them all. Those of a normalised
    /// image keep their brightness. The error names a sample that does not fit.
    pub fn unsigned(self, depths: &[ElementType]) -> Result<Self, String> {
        if depths.contains(&self.ty) {
            return Ok(self);
        }
        if self.is_normalised {
            let own = if self.ty.size() == 1 { ElementType::U8 } else { ElementType::U16 };
            let positive = convert(&self.bytes, self.ty, own).map_err(|why| why.to_string())?;
            let ty = if depths.contains(&own) { own } else { depths[0] };
            let bytes = rescale(&positive, self.ty, ty).map_err(|why| why.to_string())?;
            return Ok(Self { ty, bytes: bytes.into(), ..self });
        }
        let mut refusal = String::new();
        for &ty in depths {
            match convert(&self.bytes, self.ty, ty) {
                Ok(bytes) => return Ok(Self { ty, bytes: bytes.into(), ..self }),
                Err(why) => refusal = why.to_string(),
            }
        }
        Err(refusal)
    }
}
