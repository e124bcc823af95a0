//! JPEG files.

use std::io::{self, BufReader, Write};

use jpeg_encoder::{ColorType, Encoder};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::bulk::zeroed;
use super::channels::{layout, rearrange};
use super::picture::{Picture, Samples, Size};
use super::source::Source;
use crate::types::ElementType;

const LONGEST_SIDE: usize = u16::MAX as usize;
/// Each block of 8 x 8 pixels takes at least a bit.
const MOST_PIXELS_IN_A_BYTE: usize = 512;
/// The highest that libjpeg advises. At this quality the encoder also keeps colour at full resolution.
const QUALITY: u8 = 95;

fn damaged(error: DecodeErrors) -> io::Error {
    io::Error::other(match error {
        DecodeErrors::IllegalMagicBytes(_) => "despite its name it is not a JPEG; convert it to one".into(),
        DecodeErrors::ExhaustedData => "it is not a whole JPEG; it is cut short".into(),
        _ => format!("it is not a readable JPEG: {}", error.to_string().trim().replace('"', "")),
    })
}

pub(super) fn open(source: Source) -> io::Result<Picture> {
    let file_bytes = source.size()?;
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(LONGEST_SIDE)
        .set_max_height(LONGEST_SIDE);
    let mut decoder = JpegDecoder::new_with_options(BufReader::with_capacity(256 << 10, source), options);
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().expect("the headers have been read");
    let space =
        if decoder.input_colorspace() == Some(ColorSpace::Luma) { ColorSpace::Luma } else { ColorSpace::RGB };
    // Stray bytes between headers are harmless, but from here on a lenient decoder would make up what is missing.
    decoder.set_options(options.set_strict_mode(true).jpeg_set_out_colorspace(space));
    let size = Size { pages: 1, height, width, channels: space.num_components() };
    size.check(ElementType::U8, (width * height / MOST_PIXELS_IN_A_BYTE) as u64, file_bytes)?;
    let orientation = decoder.exif().and_then(|exif| orientation(exif)).unwrap_or(1);

    let decode = move || {
        let mut bytes = zeroed(height * width * size.channels)?;
        decoder.decode_into(&mut bytes).map_err(damaged)?;
        Ok(bytes)
    };
    Ok(Picture { ty: ElementType::U8, bits: 8, size, is_colour: true, orientation, decode: Box::new(decode) })
}

/// Cameras and editors often damage other entries, which viewers pass over too.
fn orientation(block: &[u8]) -> Option<u32> {
    let read = exif::Reader::new().continue_on_error(true).read_raw(block.to_vec());
    let entries = read.or_else(|error| error.distill_partial_result(drop)).ok()?;
    entries.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)
}

/// Refuses a shape that a JPEG cannot hold.
pub(super) fn size(shape: &[usize]) -> io::Result<Size> {
    let fits = |size: &Size| size.pages == 1 && size.height.max(size.width) <= LONGEST_SIDE;
    Size::of(shape).filter(fits).ok_or_else(|| {
        io::Error::other(format!(
            "a JPEG is [height, width] or [height, width, 1 to 4 channels], with sides of up to {LONGEST_SIDE}, \
             not {shape:?}; save it as .npy"
        ))
    })
}

pub(super) fn write(out: &mut dyn Write, samples: Samples<'_>) -> io::Result<()> {
    let samples = samples.unsigned(&[ElementType::U8]).map_err(|why| {
        io::Error::other(format!(
            "{why}; a JPEG holds whole numbers from 0 to 255, so save it as .tif or .npy"
        ))
    })?;
    let Size { height, width, channels, .. } = samples.size;
    let (kept, color) = if channels < 3 { (1, ColorType::Luma) } else { (3, ColorType::Rgb) };
    let mut bytes = samples.bytes;
    if kept != channels {
        if bytes.chunks_exact(channels).any(|pixel| pixel[kept] != u8::MAX) {
            return Err(io::Error::other("a JPEG has no alpha, and this is not opaque; save it as .png"));
        }
        bytes = rearrange(&bytes, ElementType::U8, layout(channels, None), layout(kept, None))?.into();
    }
    Encoder::new(out, QUALITY).encode(&bytes, width as u16, height as u16, color).map_err(io::Error::other)
}
