//! NumPy's `.npy` format, versions 1 to 3.
//!
//! Readers of the whole format multiply a header's extents, and allocate its length, unchecked. So only
//! its text is left to a library, and its sizes are checked here against the file's.

use std::io::{self, Read, Write};

use super::dtype::{self, Dtype};
use super::raw::Elements;
use super::shape::byte_count;
use crate::file::limits;
use crate::types::ElementType;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses over 10,000 bytes unless it is told to trust the file.
const MAX_HEADER: usize = 1 << 20;
/// The most that version 1 can say is the length of its header.
const MAX_WRITTEN_HEADER: usize = u16::MAX as usize;

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::other(why.into())
}

/// Reads the header of a file of `size` bytes.
pub(super) fn open(file: &mut impl Read, size: u64) -> io::Result<Elements> {
    let (text, start) = read_header(file, size)?;
    let header = dtype::literal(&text).map_err(|why| invalid(format!("its header is damaged: {why}")))?;
    let damaged = || invalid("its header is damaged");
    let value = |wanted: &str| {
        let mut entries = header.as_dict()?.iter();
        entries.find(|(key, _)| key.as_string().is_some_and(|key| key == wanted)).map(|(_, value)| value)
    };

    let dtype = Dtype::of(value("descr").ok_or_else(damaged)?).map_err(invalid)?;
    let column_major = value("fortran_order").and_then(|value| value.as_boolean()).ok_or_else(damaged)?;
    let shape = value("shape").and_then(dtype::shape).ok_or_else(damaged)?;
    if shape.len() > limits::AXES {
        let message = format!("it has more than the limit of {} axes", limits::AXES);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }

    let held = size - start;
    if byte_count(dtype.ty, &shape).is_none_or(|needed| needed as u64 != held) {
        return Err(invalid(format!(
            "its header promises {}{shape:?}, but {held} bytes follow; it is cut short or has more added",
            dtype.ty
        )));
    }
    Ok(Elements { start, dtype, shape, column_major })
}

/// The header's text, and where the data starts.
fn read_header(file: &mut impl Read, size: u64) -> io::Result<(String, u64)> {
    let mut lead = [0; 8];
    if size < 12 || file.read_exact(&mut lead).is_err() || !lead.starts_with(MAGIC) {
        return Err(invalid("it is not a NumPy .npy file"));
    }
    let version = lead[6];
    let width = match version {
        1 => 2,
        2 | 3 => 4,
        _ => return Err(invalid(format!(".npy version {version} is not known"))),
    };
    let mut length = [0; 4];
    file.read_exact(&mut length[..width])?;
    let length = u32::from_le_bytes(length) as usize;
    let start = (8 + width) as u64 + length as u64;
    if length > MAX_HEADER || start > size {
        return Err(invalid("its header is damaged or cut short"));
    }
    let mut header = vec![0; length];
    file.read_exact(&mut header)?;
    // Before version 3, the text is Latin-1.
    let text = match version {
        3 => String::from_utf8_lossy(&header).into_owned(),
        _ => header.into_iter().map(char::from).collect(),
    };
    Ok((text, start))
}

pub(super) fn write(out: &mut dyn Write, ty: ElementType, shape: &[usize], bytes: &[u8]) -> io::Result<()> {
    let header =
        format!("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}", ty.to_numpy(), dtype::tuple(shape));
    // The data starts at a multiple of 64 bytes, after 10 of preamble and a closing newline.
    let width = (10 + header.len() + 1).next_multiple_of(64) - 11;
    if width >= MAX_WRITTEN_HEADER {
        return Err(invalid("it has too many axes or fields"));
    }
    out.write_all(MAGIC)?;
    out.write_all(&[1, 0])?;
    out.write_all(&(width as u16 + 1).to_le_bytes())?;
    writeln!(out, "{header:width$}")?;
    out.write_all(bytes)
}
