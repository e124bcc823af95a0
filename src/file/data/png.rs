//! PNG files.

use std::io::{self, BufReader, Write};

use png::{BitDepth, ColorType, Transformations};

use super::bulk::{reorder, zeroed};
use super::encoding::BEST_DEFLATE;
use super::picture::{Picture, Samples, Size};
use super::source::Source;
use crate::types::ElementType;

fn damaged(error: png::DecodingError) -> io::Error {
    io::Error::other(format!("it is not a readable PNG: {error}"))
}

pub(super) fn open(source: Source) -> io::Result<Picture> {
    let file_bytes = source.size()?;
    let mut decoder = png::Decoder::new(BufReader::with_capacity(256 << 10, source));
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let info = reader.info();
    if info.animation_control.is_some_and(|animation| animation.num_frames > 1) {
        return Err(io::Error::other("it is an animation; save one frame of it"));
    }
    let (color, depth) = reader.output_color_type();
    let ty = if depth == BitDepth::Sixteen { ElementType::U16 } else { ElementType::U8 };
    let size = Size {
        pages: 1,
        height: info.height as usize,
        width: info.width as usize,
        channels: color.samples(),
    };
    size.check(
        ty,
        (info.raw_row_length() as u64).saturating_mul(info.height.into()) / BEST_DEFLATE,
        file_bytes,
    )?;
    let bits = if info.color_type == ColorType::Grayscale { info.bit_depth } else { depth } as u8;

    let decode = move || {
        let mut bytes = zeroed(size.height * size.width * size.channels * ty.size())?;
        reader.next_frame(&mut bytes).map_err(damaged)?;
        reorder(&mut bytes, ty, true);
        if bits < 8 {
            // The decoder stretched the grey to 8 bits. Any alpha beside it has 8 bits of its own.
            bytes.iter_mut().step_by(size.channels).for_each(|grey| *grey >>= 8 - bits);
        }
        Ok(bytes)
    };
    Ok(Picture { ty, bits, size, is_colour: true, orientation: 1, decode: Box::new(decode) })
}

/// Refuses a shape that a PNG cannot hold.
pub(super) fn size(shape: &[usize]) -> io::Result<Size> {
    let fits = |size: &Size| size.pages == 1 && size.height.max(size.width) <= i32::MAX as usize;
    Size::of(shape).filter(fits).ok_or_else(|| {
        io::Error::other(format!(
            "a PNG is [height, width] or [height, width, 1 to 4 channels], not {shape:?}; save it as .npy"
        ))
    })
}

pub(super) fn write(out: &mut dyn Write, samples: Samples<'_>) -> io::Result<()> {
    let mut samples = samples.unsigned(&[ElementType::U8, ElementType::U16]).map_err(|why| {
        io::Error::other(format!("{why}; a PNG holds whole numbers from 0 to 65535, so save it as .npy"))
    })?;
    let Size { height, width, channels, .. } = samples.size;
    let mut encoder = png::Encoder::new(out, width as u32, height as u32);
    encoder.set_color(
        [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba][channels - 1],
    );
    encoder.set_compression(png::Compression::Fast);
    if samples.ty == ElementType::U16 {
        encoder.set_depth(BitDepth::Sixteen);
        reorder(samples.bytes.to_mut(), samples.ty, true);
    }
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&samples.bytes)?;
    Ok(writer.finish()?)
}
