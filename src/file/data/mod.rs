//! Data files: `.npy`, `.png` and raw little-endian `.bin`.
//!
//! Invariant: a value is never changed on its way in or out, except a float that rounds to a narrower
//! float, and nothing is allocated on a header's word alone.

mod npy;
mod output;
mod png;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub use output::Outputs;

use super::FileError;
use crate::graph::BufferInfo;
use crate::types::{ChannelOrder, Element, ElementType, with_element};

/// The contents of a data file: a type, a shape, and the elements in row-major order.
#[derive(Clone, PartialEq, Eq)]
pub struct Array {
    ty: ElementType,
    shape: Vec<usize>,
    /// In the machine's byte order. Not aligned.
    bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Npy,
    Png,
    Raw,
}

impl Encoding {
    pub fn of(path: &Path) -> Result<Self, String> {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "npy" => Ok(Self::Npy),
            "png" => Ok(Self::Png),
            "bin" => Ok(Self::Raw),
            _ => Err("a data file's name must end in .npy, .png or .bin".into()),
        }
    }
}

/// What a buffer asks of a file. `None` takes whatever the file has.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted<'a> {
    pub ty: Option<ElementType>,
    pub shape: Option<&'a [Option<usize>]>,
    /// The order of an image's channels.
    pub order: Option<ChannelOrder>,
    /// The array is to have no bytes.
    pub shape_only: bool,
}

impl Array {
    /// An array of `values`, or `None` if `shape` holds another number of elements.
    pub fn new<T: Element>(shape: impl AsRef<[usize]>, values: &[T]) -> Option<Self> {
        Self::from_bytes(T::TYPE, shape, bytemuck::cast_slice(values).to_vec())
    }

    /// An array of native `bytes`, or `None` if `shape` holds another number of them.
    pub fn from_bytes(ty: ElementType, shape: impl AsRef<[usize]>, bytes: Vec<u8>) -> Option<Self> {
        let shape = shape.as_ref().to_vec();
        (byte_count(ty, &shape) == Some(bytes.len())).then_some(Self { ty, shape, bytes })
    }

    /// Reads a file in its own type and shape. A PNG is `[height, width]` if grey, else
    /// `[height, width, channels]`; a `.bin` is a list of bytes.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::read(path.as_ref(), Wanted::default())
    }

    /// Reads a file as the contents of `buffer`, as `load` does in a graph file.
    pub fn load_for(buffer: BufferInfo<'_>, path: impl AsRef<Path>) -> Result<Self, FileError> {
        let shape: Vec<_> = buffer.shape().iter().copied().map(Some).collect();
        let (ty, order) = (Some(buffer.element_type()), channel_order(buffer));
        Self::read(path.as_ref(), Wanted { ty, shape: Some(&shape), order, shape_only: false })
    }

    /// Writes it whole or not at all, in the format that the name ends with.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let mut outputs = Outputs::new();
        outputs.add_array(self, path)?;
        outputs.commit()
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.ty
    }

    /// Its extent along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its elements, in the machine's byte order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its elements, in the machine's byte order.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Its elements as `T`s, if each converts by [`Element::from_number`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>, ConvertError> {
        if T::TYPE == self.ty {
            return Ok(bytemuck::pod_collect_to_vec(&self.bytes));
        }
        Ok(bytemuck::pod_collect_to_vec(&convert(&self.bytes, self.ty, T::TYPE)?))
    }

    /// The same values in another type, if each converts by [`Element::from_number`].
    pub fn convert(self, ty: ElementType) -> Result<Self, ConvertError> {
        if ty == self.ty {
            return Ok(self);
        }
        Ok(Self { bytes: convert(&self.bytes, self.ty, ty)?, ty, shape: self.shape })
    }

    pub(super) fn read(path: &Path, wanted: Wanted<'_>) -> Result<Self, FileError> {
        let read = || -> Result<Self, Box<dyn std::error::Error>> {
            let encoding = Encoding::of(path)?;
            let metadata = std::fs::metadata(path).map_err(|error| format!("cannot read it: {error}"))?;
            if !metadata.is_file() {
                return Err("it is not a regular file".into());
            }
            let (mut file, size) = (File::open(path)?, metadata.len());
            let mut array = match encoding {
                Encoding::Npy => npy::read(&mut file, size, wanted.shape_only)?,
                Encoding::Png => png::read(file, size, wanted)?,
                Encoding::Raw => read_raw(&mut file, size, wanted)?,
            };
            if let Some(shape) = wanted.shape {
                array.shape = match_shape(&array.shape, shape)?;
            }
            if wanted.shape_only {
                array.bytes = Vec::new();
            }
            let ty = wanted.ty.unwrap_or(array.ty);
            Ok(array.convert(ty)?)
        };
        read().map_err(|why| FileError::new(path, why))
    }
}

impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Array({}{:?})", self.ty, self.shape)
    }
}

/// Values that cannot take another type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConvertError(String);

fn convert(bytes: &[u8], from: ElementType, to: ElementType) -> Result<Vec<u8>, ConvertError> {
    fn each<A: Element, B: Element>(bytes: &[u8]) -> Result<Vec<u8>, ConvertError> {
        let size = bytes.len() / size_of::<A>() * size_of::<B>();
        let mut converted = reserve(size).map_err(|error| ConvertError(error.to_string()))?;
        converted.resize(size, 0);
        let pairs = bytes.chunks_exact(size_of::<A>()).zip(converted.chunks_exact_mut(size_of::<B>()));
        for (index, (from, to)) in pairs.enumerate() {
            let value: A = bytemuck::pod_read_unaligned(from);
            let Some(value) = B::from_number(value.into()) else {
                let (from, to) = (A::TYPE, B::TYPE);
                return Err(ConvertError(format!(
                    "element {index} is the {from} {value}, which {to} cannot hold"
                )));
            };
            to.copy_from_slice(bytemuck::bytes_of(&value));
        }
        Ok(converted)
    }
    with_element!(from, A => with_element!(to, B => each::<A, B>(bytes)))
}

fn channel_order(buffer: BufferInfo<'_>) -> Option<ChannelOrder> {
    buffer.data.buffer(buffer.id).image().map(|(format, _)| format.order)
}

/// `None` if it overflows, even where another axis is 0.
pub(super) fn byte_count(ty: ElementType, shape: &[usize]) -> Option<usize> {
    let most = shape.iter().try_fold(ty.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)))?;
    Some(if shape.contains(&0) { 0 } else { most })
}

fn reserve(size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).map_err(|_| io::Error::other(format!("no memory for {size} bytes")))?;
    Ok(bytes)
}

fn read_bytes(file: &mut File, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = reserve(size)?;
    match file.take(size as u64).read_to_end(&mut bytes)? {
        read if read == size => Ok(bytes),
        _ => Err(io::Error::other("it became shorter while it was read")),
    }
}

/// Converts either way between the machine's byte order and a file's.
fn reorder(bytes: &mut [u8], ty: ElementType, big_endian: bool) {
    if big_endian != cfg!(target_endian = "big") {
        with_element!(ty, T => bytes.chunks_exact_mut(size_of::<T>()).for_each(<[u8]>::reverse));
    }
}

fn read_raw(file: &mut File, size: u64, wanted: Wanted<'_>) -> io::Result<Array> {
    let (ty, size) = (wanted.ty.unwrap_or(ElementType::U8), usize::try_from(size).map_err(io::Error::other)?);
    if size % ty.size() != 0 {
        return Err(io::Error::other(format!("its {size} bytes are not a whole number of {ty} values")));
    }
    let shape = shape_for(size / ty.size(), wanted.shape.unwrap_or(&[None])).map_err(io::Error::other)?;
    let mut bytes = read_bytes(file, if wanted.shape_only { 0 } else { size })?;
    reorder(&mut bytes, ty, false);
    Ok(Array { ty, shape, bytes })
}

fn describe(shape: &[Option<usize>]) -> String {
    let axes: Vec<_> = shape.iter().map(|axis| axis.map_or("any".into(), |n| n.to_string())).collect();
    format!("[{}]", axes.join(", "))
}

/// Completes `wanted` from the shape that data has. Axes of 1 may come and go; nothing else may.
pub(super) fn match_shape(found: &[usize], wanted: &[Option<usize>]) -> Result<Vec<usize>, String> {
    if found.len() == wanted.len() && found.iter().zip(wanted).all(|(&n, w)| w.is_none_or(|w| w == n)) {
        return Ok(found.to_vec());
    }
    let mut axes = found.iter().copied().filter(|&extent| extent != 1);
    let shape = wanted.iter().map(|&wanted| match wanted {
        Some(1) => Some(1),
        _ => axes.next().filter(|&extent| wanted.is_none_or(|wanted| wanted == extent)),
    });
    shape
        .collect::<Option<Vec<_>>>()
        .filter(|_| axes.next().is_none())
        .ok_or_else(|| format!("the data has the shape {found:?}, but {} is needed", describe(wanted)))
}

/// Completes `wanted` for data that has only a length.
pub(super) fn shape_for(len: usize, wanted: &[Option<usize>]) -> Result<Vec<usize>, String> {
    let known = wanted.iter().flatten().fold(1usize, |all, &extent| all.saturating_mul(extent));
    let rest = match wanted.iter().filter(|axis| axis.is_none()).count() {
        0 if known == len => 1,
        1 if known != 0 && len.is_multiple_of(known) => len / known,
        0 | 1 => return Err(format!("{len} values do not fill the shape {}", describe(wanted))),
        _ => return Err(format!("{len} values in a row cannot tell the shape {}", describe(wanted))),
    };
    Ok(wanted.iter().map(|axis| axis.unwrap_or(rest)).collect())
}
