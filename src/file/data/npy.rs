//! NumPy's `.npy` format, versions 1 to 3.
//!
//! The header is picked apart here, not evaluated as Python, so that its sizes can be checked against
//! the file's before anything is multiplied or allocated.

use std::fs::File;
use std::io::{self, Read, Write};

use super::raw::Elements;
use super::shape::byte_count;
use crate::file::limits;
use crate::types::ElementType;

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER: usize = 1 << 20;

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::other(why.into())
}

/// The type's code without its byte order, such as `f4`.
fn code(ty: ElementType) -> String {
    format!("{}{}", &ty.name()[..1], ty.size())
}

pub(super) fn open(mut file: File, size: u64) -> io::Result<Elements> {
    let (header, start) = read_header(&mut file, size)?;
    let damaged = || invalid("its header is damaged");
    let value = |key: &str| {
        let (_, rest) = header.split_once(&format!("'{key}'"))?;
        Some(rest.trim_start().strip_prefix(':')?.trim_start())
    };

    let descr =
        value("descr").ok_or_else(damaged)?.strip_prefix('\'').and_then(|rest| rest.split('\'').next());
    let descr = descr.ok_or_else(|| invalid("it holds records, not plain numbers"))?;
    let kind = descr.trim_start_matches(['<', '>', '|', '=']);
    let booleans = kind == "b1";
    let ty = (ElementType::ALL.iter().copied().find(|&ty| code(ty) == kind))
        .or(booleans.then_some(ElementType::U8))
        .ok_or_else(|| {
            invalid(format!("its type `{descr}` is not a boolean, integer or float of up to 64 bits"))
        })?;
    let big_endian = descr.starts_with('>') || (!descr.starts_with('<') && cfg!(target_endian = "big"));
    let column_major = match value("fortran_order") {
        Some(rest) if rest.starts_with("True") => true,
        Some(rest) if rest.starts_with("False") => false,
        _ => return Err(damaged()),
    };
    let (axes, _) =
        value("shape").and_then(|rest| rest.strip_prefix('(')?.split_once(')')).ok_or_else(damaged)?;
    let axes = axes.trim().split_terminator(',').map(|axis| axis.trim().trim_end_matches('L').parse());
    let shape: Vec<usize> = axes.collect::<Result<_, _>>().map_err(|_| damaged())?;
    if shape.len() > limits::AXES {
        let message = format!("it has more than the limit of {} axes", limits::AXES);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }

    let held = size - start;
    if byte_count(ty, &shape).is_none_or(|needed| needed as u64 != held) {
        return Err(invalid(format!(
            "its header promises {ty}{shape:?}, but {held} bytes follow; it is cut short or has more added"
        )));
    }
    Ok(Elements { file, start, ty, shape, big_endian, column_major, booleans })
}

/// The header's text with one kind of quote, and where the data starts.
fn read_header(file: &mut File, size: u64) -> io::Result<(String, u64)> {
    let mut lead = [0; 8];
    if size < 12 || file.read_exact(&mut lead).is_err() || !lead.starts_with(MAGIC) {
        return Err(invalid("it is not a NumPy .npy file"));
    }
    let width = match lead[6] {
        1 => 2,
        2 | 3 => 4,
        version => return Err(invalid(format!(".npy version {version} is not known"))),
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
    Ok((String::from_utf8_lossy(&header).replace('"', "'"), start))
}

pub(super) fn write(out: &mut dyn Write, ty: ElementType, shape: &[usize], bytes: &[u8]) -> io::Result<()> {
    let order = match ty.size() {
        1 => '|',
        _ if cfg!(target_endian = "big") => '>',
        _ => '<',
    };
    let axes = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let header =
        format!("{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({axes}{comma}), }}", code(ty));
    // The data starts at a multiple of 64 bytes, after 10 of preamble and a closing newline.
    let width = (10 + header.len() + 1).next_multiple_of(64) - 11;
    let length = u16::try_from(width + 1).map_err(|_| invalid("it has too many axes"))?;
    out.write_all(MAGIC)?;
    out.write_all(&[1, 0])?;
    out.write_all(&length.to_le_bytes())?;
    writeln!(out, "{header:width$}")?;
    out.write_all(bytes)
}
