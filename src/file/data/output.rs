//! Writes a set of files whole or not at all.
//!
//! Each is first written under a temporary name beside its target. No target changes until all have
//! been written, and dropping the set removes the temporaries.

use std::borrow::Cow;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use super::bulk::reorder;
use super::{Array, Encoding, byte_count, channel_order, npy, png};
use crate::file::FileError;
use crate::graph::BufferInfo;
use crate::types::{ChannelOrder, ElementType};

/// Files that appear together on [`commit`](Self::commit), or not at all.
///
/// The path `-` is standard output, which gets data as `.npy`.
#[derive(Debug, Default)]
#[must_use = "nothing is saved until `commit`"]
pub struct Outputs {
    files: Vec<(TempPath, PathBuf)>,
    /// What goes to terminals and pipes, which cannot be renamed over.
    streams: Vec<(Vec<u8>, PathBuf)>,
}

impl Outputs {
    /// The path that stands for standard output.
    pub const STDOUT: &str = "-";

    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses, before any work is done, a path that cannot be written. Returns the file that it
    /// resolves to, by which two targets can be compared.
    ///
    /// # Errors
    /// If it is a folder or read-only, or its folder is missing or takes no new file.
    pub fn check_path(path: impl AsRef<Path>) -> Result<PathBuf, FileError> {
        let path = path.as_ref();
        let check = || match resolve(path)? {
            Some(target) => temporary(&target).map(|_| target),
            None => Ok(path.to_owned()),
        };
        check().map_err(|error| cannot_write(path, error))
    }

    /// As [`check_path`](Self::check_path), and refuses a format that cannot hold `buffer`'s shape.
    ///
    /// # Errors
    /// Also if the name ends in no known format.
    pub fn check_buffer(buffer: BufferInfo<'_>, path: impl AsRef<Path>) -> Result<PathBuf, FileError> {
        let path = path.as_ref();
        if encoding(path)? == Encoding::Png {
            png::dimensions(buffer.shape()).map_err(|error| cannot_write(path, error))?;
        }
        Self::check_path(path)
    }

    /// Adds a data file that holds `bytes`, the contents of `buffer`.
    ///
    /// # Errors
    /// If the file cannot be written, `bytes` are not the whole buffer, or the format cannot hold them.
    pub fn add_buffer(
        &mut self,
        buffer: BufferInfo<'_>,
        bytes: &[u8],
        path: impl AsRef<Path>,
    ) -> Result<(), FileError> {
        self.add_data(buffer.element_type(), buffer.shape(), bytes, channel_order(buffer), path.as_ref())
    }

    /// Adds a data file that holds `array`.
    ///
    /// # Errors
    /// If the file cannot be written, or its format cannot hold the array.
    pub fn add_array(&mut self, array: &Array, path: impl AsRef<Path>) -> Result<(), FileError> {
        self.add_data(array.ty, &array.shape, &array.bytes, None, path.as_ref())
    }

    /// Adds a file that holds whatever `write` writes.
    ///
    /// # Errors
    /// If the file cannot be written, or `write` fails.
    pub fn add(
        &mut self,
        path: impl AsRef<Path>,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), FileError> {
        let path = path.as_ref();
        let stage = || {
            let Some(target) = resolve(path)? else {
                let mut bytes = Vec::new();
                write(&mut bytes)?;
                self.streams.push((bytes, path.to_owned()));
                return Ok(());
            };
            let (file, name) = temporary(&target)?.into_parts();
            let mut out = BufWriter::new(file);
            write(&mut out)?;
            out.flush()?;
            self.files.push((name, target));
            Ok(())
        };
        stage().map_err(|error| cannot_write(path, error))
    }

    /// Writes to standard output at once. A reader that has gone away, as `head` does, is no failure.
    ///
    /// # Errors
    /// If `write` or the stream fails for any other reason.
    pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        match write(&mut out).and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other,
        }
    }

    /// Gives every file its name.
    ///
    /// # Errors
    /// If a rename or a stream fails. The files before it keep their new contents.
    pub fn commit(self) -> Result<(), FileError> {
        for (bytes, path) in self.streams {
            let written = if is_stdout(&path) {
                Self::print(|out| out.write_all(&bytes))
            } else {
                fs::write(&path, bytes)
            };
            written.map_err(|error| cannot_write(&path, error))?;
        }
        for (name, target) in self.files {
            name.persist(&target).map_err(|failure| cannot_write(&target, failure.error))?;
        }
        Ok(())
    }

    fn add_data(
        &mut self,
        ty: ElementType,
        shape: &[usize],
        bytes: &[u8],
        order: Option<ChannelOrder>,
        path: &Path,
    ) -> Result<(), FileError> {
        if byte_count(ty, shape) != Some(bytes.len()) {
            return Err(FileError::new(path, format!("{} bytes are not a {ty}{shape:?}", bytes.len())));
        }
        let encoding = encoding(path)?;
        self.add(path, |out| match encoding {
            Encoding::Npy => npy::write(out, ty, shape, bytes),
            Encoding::Png => png::write(out, ty, shape, bytes, order),
            Encoding::Raw => {
                let mut bytes = Cow::Borrowed(bytes);
                if cfg!(target_endian = "big") {
                    reorder(bytes.to_mut(), ty, false);
                }
                out.write_all(&bytes)
            }
        })
    }
}

fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == Outputs::STDOUT
}

fn encoding(path: &Path) -> Result<Encoding, FileError> {
    if is_stdout(path) {
        Ok(Encoding::Npy)
    } else {
        Encoding::of(path).map_err(|why| FileError::new(path, why))
    }
}

fn cannot_write(path: &Path, error: io::Error) -> FileError {
    FileError::new(path, format!("cannot write it: {error}"))
}

/// The file to replace, with links followed; `None` for a terminal or pipe.
fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    match fs::metadata(path) {
        _ if is_stdout(path) => Ok(None),
        Ok(found) if found.is_dir() => Err(io::Error::other("it is a folder")),
        Ok(found) if !found.is_file() => Ok(None),
        Ok(found) if found.permissions().readonly() => Err(io::Error::other("it is read-only")),
        Ok(_) => path.canonicalize().map(Some),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        Err(error) => {
            let path = std::path::absolute(path)?;
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(error)?;
            let missing = |_| io::Error::other(format!("there is no folder {}", folder.display()));
            Ok(Some(folder.canonicalize().map_err(missing)?.join(name)))
        }
    }
}

/// A new file beside `target`, with its permissions or else those of any new file.
fn temporary(target: &Path) -> io::Result<NamedTempFile> {
    let folder = target.parent().expect("a resolved file is in a folder");
    let file =
        tempfile::Builder::new().prefix(".clflow-").make_in(folder, |path| fs::File::create_new(path))?;
    if let Ok(old) = fs::metadata(target) {
        file.as_file().set_permissions(old.permissions())?;
    }
    Ok(file)
}
