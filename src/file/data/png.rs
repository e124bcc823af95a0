//! PNG files. Samples keep their values at every bit depth; only the channels adapt to the buffer.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, Write};

use png::{BitDepth, ColorType, Transformations};

use super::{Array, Wanted, convert, reorder, reserve};
use crate::file::limits;
use crate::types::{ChannelOrder, ElementType};

/// Deflate cannot pack more bytes than this into one.
const BEST_COMPRESSION: u64 = 1032;

pub(super) fn read(file: File, size: u64, wanted: Wanted<'_>) -> io::Result<Array> {
    let damaged = |error| io::Error::other(format!("it is not a readable PNG: {error}"));
    let mut decoder = png::Decoder::new(BufReader::new(file));
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let info = reader.info();
    let (width, height, stored) = (info.width as usize, info.height as usize, info.bit_depth as u32);
    let packed_grey = info.color_type == ColorType::Grayscale && stored < 8;
    if info.animation_control.is_some_and(|animation| animation.num_frames > 1) {
        return Err(io::Error::other("it is an animation; save one frame of it"));
    }
    if (info.raw_row_length() as u64).saturating_mul(height as u64) / BEST_COMPRESSION > size {
        return Err(io::Error::other(format!("it is too short for its {width} x {height} pixels")));
    }
    let needed = reader.output_buffer_size().filter(|&needed| needed as u64 <= limits::PNG_BYTES);
    let needed = needed.ok_or_else(|| {
        io::Error::other(format!(
            "{width} x {height} pixels are over the limit of {} GiB",
            limits::PNG_BYTES >> 30
        ))
    })?;
    let mut bytes = reserve(needed)?;
    bytes.resize(needed, 0);
    let frame = reader.next_frame(&mut bytes).map_err(damaged)?;

    let ty = if frame.bit_depth == BitDepth::Sixteen { ElementType::U16 } else { ElementType::U8 };
    reorder(&mut bytes, ty, true);
    let mut opaque = if ty == ElementType::U16 { u16::MAX } else { 255 };
    if packed_grey {
        // The decoder stretched these to 8 bits.
        opaque = (1 << stored) - 1;
        bytes.iter_mut().for_each(|sample| *sample >>= 8 - stored);
    }
    let found = frame.color_type.samples();
    let channels = match wanted.shape {
        Some([_, _]) => None,
        Some(&[_, _, Some(channels @ 1..=4)]) => Some(channels),
        Some([_, _, _]) => Some(found),
        _ => Some(found).filter(|&found| found > 1),
    };
    let layout = layout(channels.unwrap_or(1), wanted.order);
    if layout != self::layout(found, None) {
        bytes = match ty {
            ElementType::U16 => rearrange::<2>(&bytes, self::layout(found, None), layout, opaque)?,
            _ => rearrange::<1>(&bytes, self::layout(found, None), layout, opaque)?,
        };
    }
    Ok(Array { ty, shape: [height, width].into_iter().chain(channels).collect(), bytes })
}

/// A letter for each channel of a pixel; `y` is grey.
fn layout(channels: usize, order: Option<ChannelOrder>) -> &'static [u8] {
    match (order, channels) {
        (Some(ChannelOrder::Bgra), _) => b"bgra",
        (Some(ChannelOrder::Argb), _) => b"argb",
        (_, 1) => b"y",
        (_, 2) => b"ya",
        (_, 3) => b"rgb",
        _ => b"rgba",
    }
}

/// Moves samples of `SIZE` bytes from one layout to another.
fn rearrange<const SIZE: usize>(bytes: &[u8], from: &[u8], to: &[u8], opaque: u16) -> io::Result<Vec<u8>> {
    let find = |letter: u8| from.iter().position(|&held| held == letter || (held == b'y' && letter != b'a'));
    let sources: Vec<_> = to.iter().map(|&letter| (letter, find(letter))).collect();
    let mut out = reserve(bytes.len() / from.len() * to.len())?;
    for pixel in bytes.as_chunks::<SIZE>().0.chunks_exact(from.len()) {
        let sample = |at: usize| match pixel[at][..] {
            [first, second] => u32::from(u16::from_ne_bytes([first, second])),
            _ => u32::from(pixel[at][0]),
        };
        for &source in &sources {
            let value = match source {
                (_, Some(at)) => sample(at),
                (b'a', None) => opaque.into(),
                // The weights of ITU-R BT.601, in 65,536ths.
                _ => (19595 * sample(0) + 38470 * sample(1) + 7471 * sample(2) + 32768) >> 16,
            };
            match SIZE {
                1 => out.push(value as u8),
                _ => out.extend_from_slice(&(value as u16).to_ne_bytes()),
            }
        }
    }
    Ok(out)
}

/// The width, height and channels of a shape that a PNG can hold.
pub(super) fn dimensions(shape: &[usize]) -> io::Result<(u32, u32, usize)> {
    const MOST: usize = i32::MAX as usize;
    match *shape {
        [height @ 1..=MOST, width @ 1..=MOST] => Ok((width as u32, height as u32, 1)),
        [height @ 1..=MOST, width @ 1..=MOST, channels @ 1..=4] => {
            Ok((width as u32, height as u32, channels))
        }
        _ => Err(io::Error::other(format!(
            "a PNG is [height, width] or [height, width, 1 to 4 channels], not {shape:?}; save it as .npy"
        ))),
    }
}

pub(super) fn write(
    out: &mut dyn Write,
    ty: ElementType,
    shape: &[usize],
    bytes: &[u8],
    order: Option<ChannelOrder>,
) -> io::Result<()> {
    let (width, height, channels) = dimensions(shape)?;
    let (ty, mut samples) = match ty {
        ElementType::U8 | ElementType::U16 => (ty, Cow::Borrowed(bytes)),
        _ => {
            let attempt = |to| convert(bytes, ty, to).map(|samples| (to, Cow::Owned(samples)));
            attempt(ElementType::U8).or_else(|_| attempt(ElementType::U16)).map_err(|why| {
                io::Error::other(format!("{why}; a PNG holds whole numbers to 65535, so save it as .npy"))
            })?
        }
    };
    let (from, to) = (layout(channels, order), layout(channels, None));
    if from != to {
        let rearrange = if ty == ElementType::U16 { rearrange::<2> } else { rearrange::<1> };
        samples = rearrange(&samples, from, to, 0)?.into();
    }
    let mut encoder = png::Encoder::new(out, width, height);
    encoder.set_color(
        [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba][channels - 1],
    );
    encoder.set_compression(png::Compression::Fast);
    if ty == ElementType::U16 {
        encoder.set_depth(BitDepth::Sixteen);
        reorder(samples.to_mut(), ty, true);
    }
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&samples)?;
    Ok(writer.finish()?)
}
