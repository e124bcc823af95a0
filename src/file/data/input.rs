//! Reads a data file in two steps: its header, which settles the type and the shape, then its elements.

use std::fs::File;
use std::io;
use std::path::Path;

use super::dtype::Dtype;
use super::raw::Elements;
use super::shape::{byte_count, match_shape, shape_for};
use super::{Encoding, npy, png};
use crate::file::{FileError, FileErrorKind};
use crate::graph::Data;
use crate::types::{ElementType, ImageFormat};

/// Smaller contents are never deferred, since reading them costs next to nothing.
const DEFERRED_BYTES: usize = 1 << 20;

/// What a buffer asks of a file. `None` takes whatever the file has.
#[derive(Clone, Copy, Default)]
pub(in crate::file) struct Wanted<'a> {
    pub ty: Option<ElementType>,
    pub shape: Option<&'a [Option<usize>]>,
    /// `Some` for an image.
    pub format: Option<ImageFormat>,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::file) enum Unusable {
    #[error("{0}")]
    Shape(String),
    #[error(transparent)]
    Other(#[from] io::Error),
}

impl Unusable {
    pub fn in_file(self, path: &Path) -> FileError {
        let kind = match &self {
            Self::Shape(_) => FileErrorKind::Invalid,
            Self::Other(error) => FileErrorKind::of_io(error),
        };
        FileError::new(path, self).with_kind(kind)
    }
}

/// A file whose header has been read, with the type and shape that its elements will take.
pub(in crate::file) struct Input {
    pub ty: ElementType,
    pub shape: Vec<usize>,
    format: Option<ImageFormat>,
    body: Body,
}

enum Body {
    Plain(Elements, File),
    Png(Box<png::Pixels>),
}

impl Input {
    pub fn open(path: &Path, wanted: Wanted<'_>) -> Result<Self, Unusable> {
        let encoding = Encoding::of(path).map_err(io::Error::other)?;
        let metadata = path
            .metadata()
            .map_err(|error| io::Error::new(error.kind(), format!("cannot read it: {error}")))?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file").into());
        }
        let (mut file, size) = (File::open(path)?, metadata.len());
        let body = match encoding {
            Encoding::Npy => Body::Plain(npy::open(&mut file, size)?, file),
            Encoding::Png => Body::Png(Box::new(png::Pixels::open(file, size, wanted.shape, wanted.format)?)),
            Encoding::Raw => Body::Plain(open_raw(size, wanted)?, file),
        };
        let (ty, found) = match &body {
            Body::Plain(elements, _) => (elements.dtype.ty, &elements.shape),
            Body::Png(pixels) => (pixels.ty, &pixels.shape),
        };
        let shape = wanted.shape.map_or_else(|| Ok(found.clone()), |shape| match_shape(found, shape));
        Ok(Self {
            ty: wanted.ty.unwrap_or(ty),
            shape: shape.map_err(Unusable::Shape)?,
            format: wanted.format,
            body,
        })
    }

    pub fn read(self) -> io::Result<Vec<u8>> {
        match self.body {
            Body::Plain(elements, file) => elements.read(&file, self.ty),
            Body::Png(pixels) => pixels.read(self.ty),
        }
    }

    /// The elements as a buffer's contents. Those that are deferred hold no file open meanwhile.
    pub fn into_data(self, path: &Path, defer: bool) -> io::Result<Data> {
        let Some(len) = byte_count(self.ty, &self.shape).filter(|&len| defer && len >= DEFERRED_BYTES) else {
            return self.read().map(Data::Held);
        };
        let shown = path.to_owned();
        let path = std::path::absolute(path)?;
        let Self { ty, shape, format, .. } = self;
        let shape: Vec<_> = shape.into_iter().map(Some).collect();
        Ok(Data::deferred(len, move || {
            let input = Self::open(&path, Wanted { ty: Some(ty), shape: Some(&shape), format });
            input.and_then(|input| Ok(input.read()?)).map_err(|why| FileError::new(&shown, why).to_string())
        }))
    }
}

fn open_raw(size: u64, wanted: Wanted<'_>) -> Result<Elements, Unusable> {
    let (ty, size) = (wanted.ty.unwrap_or(ElementType::U8), usize::try_from(size).map_err(io::Error::other)?);
    if size % ty.size() != 0 {
        return Err(
            io::Error::other(format!("its {size} bytes are not a whole number of {ty} values")).into()
        );
    }
    let shape = shape_for(size / ty.size(), wanted.shape.unwrap_or(&[None])).map_err(Unusable::Shape)?;
    Ok(Elements { start: 0, dtype: Dtype::new(ty, false), shape, column_major: false })
}
