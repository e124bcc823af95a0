//! The contents of a data file, in memory.

use std::path::Path;

use super::bulk::{ConvertError, convert};
use super::input::{Input, Unusable, Wanted};
use super::shape::byte_count;
use crate::file::FileError;
use crate::graph::BufferInfo;
use crate::types::{ElementType, ImageFormat, Storable};

/// The contents of a data file: a type, a shape, and the elements in row-major order.
#[derive(Clone, PartialEq, Eq)]
pub struct Array {
    ty: ElementType,
    shape: Vec<usize>,
    /// In the machine's byte order. Not aligned.
    bytes: Vec<u8>,
}

/// The type and shape that [`Array::load`] would give a data file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The type of its elements.
    pub element_type: ElementType,
    /// Its extent along each axis.
    pub shape: Vec<usize>,
}

impl Header {
    /// What a file would give a buffer, if only the axes that are `Some` were fixed.
    #[cfg(feature = "cli")]
    pub(crate) fn read_for(buffer: BufferInfo<'_>, axes: &[Option<usize>], path: &Path) -> Option<Self> {
        let wanted =
            Wanted { ty: Some(buffer.element_type()), shape: Some(axes), format: image_format(buffer) };
        Input::open(path, wanted).ok().map(|input| Self { element_type: input.ty, shape: input.shape })
    }

    /// Reads the start of a data file, and none of its elements.
    ///
    /// # Errors
    /// As [`Array::load`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let input = Input::open(path, Wanted::default()).map_err(|why| why.in_file(path))?;
        Ok(Self { element_type: input.ty, shape: input.shape })
    }
}

impl Array {
    /// An array of `values`, or `None` if `shape` holds another number of elements.
    pub fn new<T: Storable>(shape: impl AsRef<[usize]>, values: &[T]) -> Option<Self> {
        Self::from_bytes(ElementType::of::<T>(), shape, bytemuck::cast_slice(values).to_vec())
    }

    /// An array of native `bytes`, or `None` if `shape` holds another number of them.
    pub fn from_bytes(ty: ElementType, shape: impl AsRef<[usize]>, bytes: Vec<u8>) -> Option<Self> {
        let shape = shape.as_ref().to_vec();
        (byte_count(ty, &shape) == Some(bytes.len())).then_some(Self { ty, shape, bytes })
    }

    /// Reads a file in its own type and shape. A picture is `[height, width]` if grey, else
    /// `[height, width, channels]`, after its pages if it has several; a `.bin` is a list of bytes. The path
    /// `a.npz:key` is one array of an archive, and `-` is standard input.
    ///
    /// # Errors
    /// If it is missing, damaged, over a [limit](crate::file::limits) or of no known format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::read(path.as_ref(), Wanted::default())
    }

    /// Reads a file as the contents of `buffer`, as `load` does in a graph file.
    ///
    /// # Errors
    /// As [`load`](Self::load), and if its shape or a value does not fit the buffer.
    pub fn load_for(buffer: BufferInfo<'_>, path: impl AsRef<Path>) -> Result<Self, FileError> {
        let shape: Vec<_> = buffer.shape().iter().copied().map(Some).collect();
        let wanted =
            Wanted { ty: Some(buffer.element_type()), shape: Some(&shape), format: image_format(buffer) };
        Self::read(path.as_ref(), wanted)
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

    /// Its elements as `T`s, if each converts by [`from_number`](crate::Element::from_number).
    ///
    /// # Errors
    /// Names the first element that does not.
    pub fn to_vec<T: Storable>(&self) -> Result<Vec<T>, ConvertError> {
        let ty = ElementType::of::<T>();
        if ty.matches(self.ty) {
            return Ok(bytemuck::pod_collect_to_vec(&self.bytes));
        }
        Ok(bytemuck::pod_collect_to_vec(&convert(&self.bytes, self.ty, ty)?))
    }

    /// The same values in another type, if each converts by [`from_number`](crate::Element::from_number).
    /// Records' fields are matched by name.
    ///
    /// # Errors
    /// Names the first element that does not.
    pub fn convert(self, ty: ElementType) -> Result<Self, ConvertError> {
        if ty.matches(self.ty) {
            return Ok(Self { ty, ..self });
        }
        Ok(Self { bytes: convert(&self.bytes, self.ty, ty)?, ty, shape: self.shape })
    }

    fn read(path: &Path, wanted: Wanted<'_>) -> Result<Self, FileError> {
        let input = Input::open(path, wanted).map_err(|why| why.in_file(path))?;
        let (ty, shape) = (input.ty, input.shape.clone());
        Ok(Self { ty, shape, bytes: input.read().map_err(|why| Unusable::from(why).in_file(path))? })
    }
}

impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Array({}{:?})", self.ty, self.shape)
    }
}

pub(super) fn image_format(buffer: BufferInfo<'_>) -> Option<ImageFormat> {
    buffer.data.buffer(buffer.id).image().map(|(format, _)| format)
}
