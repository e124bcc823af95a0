//! Makes and changes large blocks of elements: in parts that stay in the cache, and on every core.

use std::io;

use rayon::prelude::*;

use super::fields::FieldMap;
use crate::types::{Element, ElementType, huge_pages, with_element};

/// The elements in one part.
pub(super) const PART: usize = 64 << 10;
/// Fewer bytes do not repay waking other threads.
const SHARED: usize = 8 << 20;

/// Values that cannot take another type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConvertError(String);

pub(super) fn zeroed(size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = bytemuck::try_zeroed_vec(size)
        .map_err(|()| io::Error::other(format!("no memory for {size} bytes")))?;
    huge_pages::advise(bytes.as_mut_ptr(), size);
    Ok(bytes)
}

/// Has `fill` write each `part` bytes of `target`, given scratch memory and the part's index. The
/// error is that of the earliest part that has one.
pub(super) fn in_parts<E: Send>(
    target: &mut [u8],
    part: usize,
    fill: impl Fn(&mut Vec<u8>, usize, &mut [u8]) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let fill = |scratch: &mut Vec<u8>, (index, target)| fill(scratch, index, target);
    if target.len() < SHARED {
        let mut scratch = Vec::new();
        return target.chunks_mut(part).enumerate().try_for_each(|part| fill(&mut scratch, part));
    }
    target
        .par_chunks_mut(part)
        .enumerate()
        .map_init(Vec::new, fill)
        .find_first(Result::is_err)
        .unwrap_or(Ok(()))
}

/// Converts either way between the machine's byte order and a file's.
pub(super) fn reorder(bytes: &mut [u8], ty: ElementType, big_endian: bool) {
    macro_rules! swap {
        ($word:ty) => {
            for word in bytes.as_chunks_mut().0 {
                *word = <$word>::from_be_bytes(*word).to_le_bytes();
            }
        };
    }
    match ty.scalar().size() {
        _ if big_endian == cfg!(target_endian = "big") => {}
        2 => swap!(u16),
        4 => swap!(u32),
        8 => swap!(u64),
        _ => {}
    }
}

pub(super) fn convert(bytes: &[u8], from: ElementType, to: ElementType) -> Result<Vec<u8>, ConvertError> {
    let converted = zeroed((bytes.len() / from.size()).saturating_mul(to.size()));
    let mut converted = converted.map_err(|error| ConvertError(error.to_string()))?;
    in_parts(&mut converted, PART * to.size(), |_, index, target| {
        convert_part(index, &bytes[index * PART * from.size()..], from, target, to)
    })?;
    Ok(converted)
}

/// Fills `target`, the part with this index, from the start of `source`.
pub(super) fn convert_part(
    index: usize,
    source: &[u8],
    from: ElementType,
    target: &mut [u8],
    to: ElementType,
) -> Result<(), ConvertError> {
    /// The position of the first value that does not fit.
    fn each<A: Element, B: Element>(source: &[u8], target: &mut [u8]) -> Option<usize> {
        let values = || {
            let values = source.chunks_exact(size_of::<A>()).map(bytemuck::pod_read_unaligned::<A>);
            values.map(|value| B::from_number(value.into()))
        };
        // A loop that does not stop early can use vectors.
        let mut all_fit = true;
        for (value, target) in values().zip(target.chunks_exact_mut(size_of::<B>())) {
            all_fit &= value.is_some();
            target.copy_from_slice(bytemuck::bytes_of(&value.unwrap_or(B::zeroed())));
        }
        if all_fit { None } else { values().position(|value| value.is_none()) }
    }
    if !from.is_number() || !to.is_number() {
        let converted = FieldMap::new(from, to).and_then(|map| map.convert(index * PART, source, target));
        return converted.map_err(ConvertError);
    }
    let Some(at) = with_element!(from, A => with_element!(to, B => each::<A, B>(source, target))) else {
        return Ok(());
    };
    let source = &source[at * from.size()..][..from.size()];
    let value = with_element!(from, A => bytemuck::pod_read_unaligned::<A>(source).to_string());
    Err(ConvertError(format!("element {} is the {from} {value}, which {to} cannot hold", index * PART + at)))
}

/// The row-major form of column-major elements. `shape` has at least two axes, and none of 0.
pub(super) fn to_row_major(bytes: &[u8], ty: ElementType, shape: &[usize]) -> io::Result<Vec<u8>> {
    match ty.size() {
        1 => transpose::<1>(bytes, shape),
        2 => transpose::<2>(bytes, shape),
        4 => transpose::<4>(bytes, shape),
        8 => transpose::<8>(bytes, shape),
        size => {
            let positions: Vec<_> = (0..(bytes.len() / size) as u64).flat_map(u64::to_ne_bytes).collect();
            let positions = transpose::<8>(&positions, shape)?;
            let element = |at: &[u8; 8]| &bytes[u64::from_ne_bytes(*at) as usize * size..][..size];
            Ok(positions.as_chunks().0.iter().flat_map(element).copied().collect())
        }
    }
}

/// Goes through a square tile of the first and last axes, so that both sides move in runs.
fn transpose<const SIZE: usize>(bytes: &[u8], shape: &[usize]) -> io::Result<Vec<u8>> {
    const TILE: usize = 64;
    let (height, between, width) = (shape[0], &shape[1..shape.len() - 1], shape[shape.len() - 1]);
    let (source, planes) = (bytes.as_chunks::<SIZE>().0, between.iter().product::<usize>());
    let mut ordered = zeroed(bytes.len())?;
    in_parts(&mut ordered, TILE * planes * width * SIZE, |_, band, target| {
        let (target, mut tile) = (target.as_chunks_mut::<SIZE>().0, [[[0; SIZE]; TILE]; TILE]);
        let rows = target.len() / (planes * width);
        for plane in 0..planes {
            let reverse = |(rest, at), extent| (rest / extent, at * extent + rest % extent);
            let (_, stored) = between.iter().copied().rfold((plane, 0), reverse);
            for left in (0..width).step_by(TILE) {
                let tile = &mut tile[..TILE.min(width - left)];
                for (x, column) in (left..).zip(&mut *tile) {
                    column[..rows]
                        .copy_from_slice(&source[(x * planes + stored) * height + band * TILE..][..rows]);
                }
                for y in 0..rows {
                    let row = target[(y * planes + plane) * width + left..].iter_mut();
                    row.zip(&*tile).for_each(|(element, column)| *element = column[y]);
                }
            }
        }
        io::Result::Ok(())
    })?;
    Ok(ordered)
}
