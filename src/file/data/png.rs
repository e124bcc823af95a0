//! PNG files. The channels adapt to the buffer. Samples keep their values at every bit depth, except in
//! a normalised image, where they keep their brightness.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, Write};

use png::{BitDepth, ColorType, Transformations};

use super::bulk::{PART, convert, in_parts, reorder, zeroed};
use crate::file::limits;
use crate::types::{ChannelOrder, ChannelType, ElementType, ImageFormat};

/// Deflate cannot pack more bytes than this into one.
const BEST_COMPRESSION: u64 = 1032;

/// A PNG whose header has been read, with the type and shape that its samples will take.
pub(super) struct Pixels {
    pub ty: ElementType,
    pub shape: Vec<usize>,
    reader: png::Reader<BufReader<File>>,
    decoded_bytes: usize,
    layout: &'static [u8],
    normalised: bool,
}

fn damaged(error: png::DecodingError) -> io::Error {
    io::Error::other(format!("it is not a readable PNG: {error}"))
}

impl Pixels {
    pub fn open(
        file: File,
        size: u64,
        wanted: Option<&[Option<usize>]>,
        format: Option<ImageFormat>,
    ) -> io::Result<Self> {
        let mut decoder = png::Decoder::new(BufReader::with_capacity(256 << 10, file));
        decoder.set_transformations(Transformations::EXPAND);
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        let reader = decoder.read_info().map_err(damaged)?;
        let info = reader.info();
        let (width, height) = (info.width as usize, info.height as usize);
        if info.animation_control.is_some_and(|animation| animation.num_frames > 1) {
            return Err(io::Error::other("it is an animation; save one frame of it"));
        }
        if (info.raw_row_length() as u64).saturating_mul(height as u64) / BEST_COMPRESSION > size {
            return Err(io::Error::other(format!("it is too short for its {width} x {height} pixels")));
        }
        let Some(decoded_bytes) =
            reader.output_buffer_size().filter(|&needed| needed as u64 <= limits::PNG_BYTES)
        else {
            let limit = limits::PNG_BYTES >> 30;
            let message = format!("{width} x {height} pixels are over the limit of {limit} GiB");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        };
        let (color, depth) = reader.output_color_type();
        let channels = match wanted {
            Some([_, _]) => None,
            Some(&[_, _, Some(channels @ 1..=4)]) => Some(channels),
            Some([_, _, _]) => Some(color.samples()),
            _ => Some(color.samples()).filter(|&found| found > 1),
        };
        Ok(Self {
            ty: if depth == BitDepth::Sixteen { ElementType::U16 } else { ElementType::U8 },
            shape: [height, width].into_iter().chain(channels).collect(),
            reader,
            decoded_bytes,
            layout: layout(channels.unwrap_or(1), format),
            normalised: format.is_some_and(is_normalised),
        })
    }

    /// Reads the samples as native elements of type `to`.
    pub fn read(mut self, to: ElementType) -> io::Result<Vec<u8>> {
        let mut bytes = zeroed(self.decoded_bytes)?;
        let frame = self.reader.next_frame(&mut bytes).map_err(damaged)?;
        reorder(&mut bytes, self.ty, true);
        let found = layout(frame.color_type.samples(), None);
        let info = self.reader.info();
        let bits = info.bit_depth as u32;
        if info.color_type == ColorType::Grayscale && bits < 8 && !self.normalised {
            // The decoder stretched the grey to 8 bits. Any alpha beside it has 8 bits of its own.
            bytes.iter_mut().step_by(found.len()).for_each(|grey| *grey >>= 8 - bits);
        }
        if found != self.layout {
            bytes = rearrange(&bytes, self.ty, found, self.layout)?;
        }
        if to == self.ty {
            Ok(bytes)
        } else if self.normalised {
            rescale(&bytes, self.ty, to)
        } else {
            convert(&bytes, self.ty, to).map_err(io::Error::other)
        }
    }
}

/// Whether a kernel sees the largest value of a channel's type as 1.
fn is_normalised(format: ImageFormat) -> bool {
    use ChannelType::{Snorm8, Snorm16, Unorm8, Unorm16};
    matches!(format.channel, Unorm8 | Unorm16 | Snorm8 | Snorm16)
}

/// Gives normalised samples, of which none is negative, the nearest brightness that `to` has.
fn rescale(bytes: &[u8], from: ElementType, to: ElementType) -> io::Result<Vec<u8>> {
    let white = |ty| match ty {
        ElementType::I8 => i8::MAX as u32,
        ElementType::U8 => u8::MAX as u32,
        ElementType::I16 => i16::MAX as u32,
        _ => u16::MAX as u32,
    };
    let (old_white, new_white) = (white(from), white(to));
    let mut scaled = zeroed(bytes.len() / from.size() * to.size())?;
    for (source, target) in bytes.chunks_exact(from.size()).zip(scaled.chunks_exact_mut(to.size())) {
        let sample = match *source {
            [first, second] => u16::from_ne_bytes([first, second]),
            _ => source[0].into(),
        };
        let nearest = (u32::from(sample) * new_white + old_white / 2) / old_white;
        match target {
            [only] => *only = nearest as u8,
            _ => target.copy_from_slice(&(nearest as u16).to_ne_bytes()),
        }
    }
    Ok(scaled)
}

/// A letter for each channel of a pixel; `y` is grey.
fn layout(channels: usize, format: Option<ImageFormat>) -> &'static [u8] {
    match (format.map(|format| format.order), channels) {
        (Some(ChannelOrder::Bgra), _) => b"bgra",
        (Some(ChannelOrder::Argb), _) => b"argb",
        (_, 1) => b"y",
        (_, 2) => b"ya",
        (_, 3) => b"rgb",
        _ => b"rgba",
    }
}

/// Moves samples from one layout to another. Alpha that is added is opaque.
fn rearrange(bytes: &[u8], ty: ElementType, from: &[u8], to: &[u8]) -> io::Result<Vec<u8>> {
    let mut moved = zeroed(bytes.len() / from.len() * to.len())?;
    in_parts(&mut moved, PART * to.len() * ty.size(), |_, index, target| {
        let source = &bytes[index * PART * from.len() * ty.size()..];
        let part = if ty == ElementType::U16 { rearrange_part::<2> } else { rearrange_part::<1> };
        part(source, from, target, to);
        io::Result::Ok(())
    })?;
    Ok(moved)
}

fn rearrange_part<const SIZE: usize>(source: &[u8], from: &[u8], target: &mut [u8], to: &[u8]) {
    let decode = |sample: [u8; SIZE]| match sample[..] {
        [first, second] => u32::from(u16::from_ne_bytes([first, second])),
        _ => u32::from(sample[0]),
    };
    let encode = |value: u32| {
        std::array::from_fn(|at| if SIZE == 1 { value as u8 } else { (value as u16).to_ne_bytes()[at] })
    };
    for (channel, &letter) in to.iter().enumerate() {
        let pixels = source.as_chunks::<SIZE>().0.chunks_exact(from.len());
        let targets = target.as_chunks_mut::<SIZE>().0.chunks_exact_mut(to.len());
        let pairs = targets.map(|pixel| &mut pixel[channel]).zip(pixels);
        match from.iter().position(|&held| held == letter || (held == b'y' && letter != b'a')) {
            Some(at) => pairs.for_each(|(sample, pixel)| *sample = pixel[at]),
            None if letter == b'a' => pairs.for_each(|(sample, _)| *sample = [u8::MAX; SIZE]),
            None => pairs.for_each(|(sample, pixel)| {
                let [red, green, blue] = [pixel[0], pixel[1], pixel[2]].map(decode);
                // The weights of ITU-R BT.601, in 65,536ths.
                *sample = encode((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16);
            }),
        }
    }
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
    format: Option<ImageFormat>,
) -> io::Result<()> {
    let (width, height, channels) = dimensions(shape)?;
    let (ty, mut samples) = match ty {
        ElementType::U8 | ElementType::U16 => (ty, Cow::Borrowed(bytes)),
        _ if format.is_some_and(is_normalised) => {
            let unsigned = if ty.size() == 1 { ElementType::U8 } else { ElementType::U16 };
            let positive = convert(bytes, ty, unsigned).map_err(|why| {
                io::Error::other(format!("{why}; a PNG holds nothing below 0, so save it as .npy"))
            })?;
            (unsigned, Cow::Owned(rescale(&positive, ty, unsigned)?))
        }
        _ => {
            let attempt = |to| convert(bytes, ty, to).map(|samples| (to, Cow::Owned(samples)));
            attempt(ElementType::U8).or_else(|_| attempt(ElementType::U16)).map_err(|why| {
                io::Error::other(format!("{why}; a PNG holds whole numbers to 65535, so save it as .npy"))
            })?
        }
    };
    let (from, to) = (layout(channels, format), layout(channels, None));
    if from != to {
        samples = rearrange(&samples, ty, from, to)?.into();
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
