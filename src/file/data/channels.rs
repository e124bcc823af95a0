//! Changes the channels and the depth of pixels.

use std::io;

use super::bulk::{PART, in_parts, zeroed};
use crate::types::{ChannelOrder, ChannelType, Element, ElementType, ImageFormat, Number, with_element};

/// The weights of red, green and blue in ITU-R BT.601, in 65,536ths.
const GREY_WEIGHTS: [i128; 3] = [19595, 38470, 7471];

/// Whether a kernel sees the largest value of a channel's type as 1.
pub(super) fn is_normalised(format: ImageFormat) -> bool {
    use ChannelType::{Snorm8, Snorm16, Unorm8, Unorm16};
    matches!(format.channel, Unorm8 | Unorm16 | Snorm8 | Snorm16)
}

/// The value of an integer type that stands for white, or for opaque.
fn white(ty: ElementType) -> u64 {
    let is_signed = ty.name().starts_with('i');
    u64::MAX >> (64 - 8 * ty.size() + usize::from(is_signed))
}

/// Gives normalised samples of 8 or 16 bits, of which none is negative, the nearest brightness that `to` has.
pub(super) fn rescale(bytes: &[u8], from: ElementType, to: ElementType) -> io::Result<Vec<u8>> {
    let (old_white, new_white) = (white(from) as u32, white(to) as u32);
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
pub(super) fn layout(channels: usize, format: Option<ImageFormat>) -> &'static [u8] {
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
pub(super) fn rearrange(bytes: &[u8], ty: ElementType, from: &[u8], to: &[u8]) -> io::Result<Vec<u8>> {
    let mut moved = zeroed(bytes.len() / from.len() * to.len())?;
    in_parts(&mut moved, PART * to.len() * ty.size(), |_, index, target| {
        let source = &bytes[index * PART * from.len() * ty.size()..];
        with_element!(ty, T => rearrange_part::<T>(source, from, target, to));
        io::Result::Ok(())
    })?;
    Ok(moved)
}

fn rearrange_part<T: Element>(source: &[u8], from: &[u8], target: &mut [u8], to: &[u8]) {
    let size = size_of::<T>();
    let sample =
        |pixel: &[u8], channel: usize| bytemuck::pod_read_unaligned::<T>(&pixel[channel * size..][..size]);
    let typed = |number: Number| T::from_number(number).unwrap_or(T::zeroed());
    let opaque = typed(if T::TYPE.is_float() { 1.into() } else { white(T::TYPE).into() });
    for (channel, &letter) in to.iter().enumerate() {
        let pixels = source.chunks_exact(from.len() * size);
        let targets =
            target.chunks_exact_mut(to.len() * size).map(|pixel| &mut pixel[channel * size..][..size]);
        let pairs = targets.zip(pixels);
        let write = |target: &mut [u8], value: T| target.copy_from_slice(bytemuck::bytes_of(&value));
        match from.iter().position(|&held| held == letter || (held == b'y' && letter != b'a')) {
            Some(at) => pairs.for_each(|(target, pixel)| write(target, sample(pixel, at))),
            None if letter == b'a' => pairs.for_each(|(target, _)| write(target, opaque)),
            None => pairs.for_each(|(target, pixel)| {
                write(target, typed(grey([0, 1, 2].map(|at| sample(pixel, at).into()))));
            }),
        }
    }
}

/// Integers round to the nearest.
#[inline(always)]
fn grey(colour: [Number; 3]) -> Number {
    let [red_weight, green_weight, blue_weight] = GREY_WEIGHTS;
    if let [Number::Int(red), Number::Int(green), Number::Int(blue)] = colour {
        return Number::Int((red_weight * red + green_weight * green + blue_weight * blue + (1 << 15)) >> 16);
    }
    let parts = colour
        .into_iter()
        .zip(GREY_WEIGHTS)
        .map(|(value, weight)| value.to_f64() * (weight as f64 / 65536.0));
    Number::Float(parts.sum())
}
