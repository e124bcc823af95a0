//! OpenCL C text, with what is needed to build it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::ensure;
use super::{Error, Result};
pub use crate::types::Source;

/// The most bytes of source that are read for one program, headers included.
pub(super) const MAX_SOURCE_BYTES: usize = 64 << 20;

impl Source {
    /// Reads a file as [`from_reader`](Self::from_reader) does, and remembers its [path](Self::path).
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self::new(read_file(path)?).path(path))
    }

    /// Reads up to 64 MiB of UTF-8 text. Other bytes, as in an old comment, become U+FFFD.
    pub fn from_reader(reader: impl Read) -> Result<Self> {
        read(reader, Path::new(Self::UNNAMED)).map(Self::new)
    }
}

pub(super) fn read_file(path: &Path) -> Result<String> {
    read(File::open(path).map_err(Error::io(path))?, path)
}

fn read(reader: impl Read, name: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(Error::io(name))?;
    ensure!(
        bytes.len() <= MAX_SOURCE_BYTES,
        "`{}` is over the limit of {} MiB of source",
        name.display(),
        MAX_SOURCE_BYTES >> 20
    );
    let text = String::from_utf8_lossy(&bytes).into_owned();
    check_text(&text, name)?;
    Ok(text)
}

/// Refuses a text that a driver would cut short.
pub(super) fn check_text(text: &str, name: &Path) -> Result<()> {
    ensure!(
        !text.contains('\0'),
        "`{}` holds a NUL byte; is it saved as UTF-16 and not UTF-8?",
        name.display()
    );
    Ok(())
}
