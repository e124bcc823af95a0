//! Elements that lie uncompressed in a file: all of a `.bin`, and what follows the header of a `.npy`.

use std::io;

use super::bulk::{self, PART};
use super::dtype::Dtype;
use super::source::Source;
use crate::types::ElementType;

/// How a file holds its elements.
pub(super) struct Elements {
    /// The byte at which they start.
    pub start: u64,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub column_major: bool,
}

impl Elements {
    /// Reads them as native, row-major elements of type `to`.
    pub fn read(&self, source: &Source, to: ElementType) -> io::Result<Vec<u8>> {
        let ty = self.dtype.ty;
        let axes: Vec<_> = self.shape.iter().copied().filter(|&extent| extent != 1).collect();
        if !self.column_major || axes.len() < 2 || axes.contains(&0) {
            return self.read_in_order(source, to);
        }
        let bytes = bulk::to_row_major(&self.read_in_order(source, ty)?, ty, &axes)?;
        if to.matches(ty) { Ok(bytes) } else { bulk::convert(&bytes, ty, to).map_err(io::Error::other) }
    }

    fn read_in_order(&self, source: &Source, to: ElementType) -> io::Result<Vec<u8>> {
        let ty = self.dtype.ty;
        let read = |index: usize, target: &mut [u8]| {
            let at = self.start + (index * PART * ty.size()) as u64;
            source.read_at(at, target).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => io::Error::other("it became shorter while it was read"),
                _ => error,
            })?;
            self.dtype.make_native(target);
            Ok(())
        };
        let mut bytes = bulk::zeroed(self.shape.iter().product::<usize>().saturating_mul(to.size()))?;
        bulk::in_parts(&mut bytes, PART * to.size(), |stored, index, target| {
            if to.matches(ty) {
                return read(index, target);
            }
            stored.resize(target.len() / to.size() * ty.size(), 0);
            read(index, stored)?;
            bulk::convert_part(index, stored, ty, target, to).map_err(io::Error::other)
        })?;
        Ok(bytes)
    }
}
