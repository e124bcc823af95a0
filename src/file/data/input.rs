//! Reads a data file in two steps: its header, which settles the type and the shape, then its elements.

use std::io;
use std::path::Path;

use super::dtype::Dtype;
use super::picture::Pixels;
use super::raw::Elements;
use super::shape::{byte_count, match_shape, shape_for};
use super::source::{Source, is_stdin};
use super::{Encoding, npy, png, split_key};
#[cfg(feature = "formats")]
use super::{jpeg, npz, tiff};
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
    /// With what gives their file, which an archive has first to unpack.
    Plain(Elements, Box<dyn FnOnce() -> io::Result<Source>>),
    Picture(Pixels),
}

impl Body {
    fn open(path: &Path, wanted: Wanted<'_>) -> Result<Self, Unusable> {
        let (file, key) = split_key(path);
        let named = (!is_stdin(path)).then(|| Encoding::of(path)).transpose().map_err(io::Error::other)?;
        let mut source = Source::open(file)?;
        // Pictures from the web often have the wrong extension.
        let encoding = if named == Some(Encoding::Raw) { named } else { source.sniff()?.or(named) };
        let encoding = encoding.expect("standard input has a signature");
        if let Some(key) = key.filter(|_| encoding != Encoding::Npz) {
            return Err(
                io::Error::other(format!("it is not a .npz archive, so it has no key `{key}`")).into()
            );
        }
        let size = source.size()?;
        let picture = |picture| Self::Picture(Pixels::new(picture, wanted.shape, wanted.format));
        Ok(match encoding {
            Encoding::Npy => Self::Plain(npy::open(&mut source, size)?, Box::new(|| Ok(source))),
            Encoding::Raw => Self::Plain(open_raw(size, wanted)?, Box::new(|| Ok(source))),
            Encoding::Png => picture(png::open(source)?),
            #[cfg(feature = "formats")]
            Encoding::Jpeg => picture(jpeg::open(source)?),
            #[cfg(feature = "formats")]
            Encoding::Tiff => picture(tiff::open(source)?),
            #[cfg(feature = "formats")]
            Encoding::Npz => {
                let (elements, unpack) = npz::open(source, key)?;
                Self::Plain(elements, Box::new(unpack))
            }
            #[cfg(not(feature = "formats"))]
            _ => return Err(super::encoding::left_out().into()),
        })
    }

    /// What to add to the message of a shape that does not fit.
    fn remark(&self) -> String {
        match self {
            Self::Picture(pixels) if pixels.picture.size.pages > 1 => {
                format!("; the file has {} pages, which are its first axis", pixels.picture.size.pages)
            }
            _ => String::new(),
        }
    }
}

impl Input {
    pub fn open(path: &Path, wanted: Wanted<'_>) -> Result<Self, Unusable> {
        let body = Body::open(path, wanted)?;
        let (ty, found) = match &body {
            Body::Plain(elements, _) => (elements.dtype.ty, &elements.shape),
            Body::Picture(pixels) => (pixels.picture.ty, &pixels.shape),
        };
        let shape = wanted.shape.map_or_else(|| Ok(found.clone()), |shape| match_shape(found, shape));
        Ok(Self {
            ty: wanted.ty.unwrap_or(ty),
            shape: shape.map_err(|why| Unusable::Shape(why + &body.remark()))?,
            format: wanted.format,
            body,
        })
    }

    pub fn read(self) -> io::Result<Vec<u8>> {
        match self.body {
            Body::Plain(elements, source) => elements.read(&source()?, self.ty),
            Body::Picture(pixels) => pixels.read(self.ty),
        }
    }

    /// The elements as a buffer's contents. Those that are deferred hold no file open meanwhile.
    pub fn into_data(self, path: &Path, defer: bool) -> io::Result<Data> {
        let Some(len) = byte_count(self.ty, &self.shape).filter(|&len| defer && len >= DEFERRED_BYTES) else {
            return self.read().map(Data::Held);
        };
        let shown = path.to_owned();
        let path = if is_stdin(path) { path.to_owned() } else { std::path::absolute(path)? };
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
