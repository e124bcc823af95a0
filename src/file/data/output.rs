//! Writes a set of files whole or not at all.
//!
//! Each is first written under a temporary name beside its target. No target changes until all have
//! been written, and dropping the set removes the temporaries.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use tempfile::NamedTempFile;

use super::array::image_format;
use super::target::{STDOUT_PATH, Stream, Target};
use super::writer::Form;
use super::{Array, Encoding, byte_count, split_key};
use crate::file::{FileError, FileErrorKind};
use crate::graph::BufferInfo;
use crate::types::temporary::{self, Tracked};

/// Files that appear together on [`commit`](Self::commit), or not at all.
///
/// The path `-` is standard output, which gets data as `.npy`. It, and any other file that is named by
/// its descriptor, as in `/dev/stderr`, is written to where it stands and never replaced. The path
/// `a.npz:key` sets one array of an archive, which keeps its others.
#[derive(Debug, Default)]
#[must_use = "nothing is saved until `commit`"]
pub struct Outputs {
    files: Vec<StagedFile>,
    streams: Vec<StagedStream>,
    /// For each `.npz`, its new arrays as `.npy` files, by key. It is written once they are all known.
    archives: IndexMap<PathBuf, IndexMap<String, Vec<u8>, FxBuildHasher>, FxBuildHasher>,
}

#[derive(Debug)]
struct StagedFile {
    temporary: tempfile::TempPath,
    _tracked: Tracked,
    target: PathBuf,
}

#[derive(Debug)]
struct StagedStream {
    bytes: Vec<u8>,
    stream: Stream,
    path: PathBuf,
}

impl Outputs {
    /// The path that stands for standard output.
    pub(crate) const STDOUT: &str = STDOUT_PATH;

    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses, before any work is done, a path that cannot be written. Returns the file that it
    /// resolves to, by which two targets can be compared. That is `-` for any name of standard output.
    ///
    /// # Errors
    /// If it is a folder or read-only, or its folder is missing or takes no new file, or it is a link to a
    /// file with another extension.
    pub(crate) fn check_path(path: impl AsRef<Path>) -> Result<PathBuf, FileError> {
        let (path, _) = split_key(path.as_ref());
        let check = || match Target::of(path)? {
            Target::File(target) => temporary_beside(&target).map(|_| target),
            Target::Stream(Stream::Stdout) => Ok(Self::STDOUT.into()),
            Target::Stream(_) => Ok(path.canonicalize().unwrap_or_else(|_| path.to_owned())),
        };
        check().map_err(|error| cannot_write(path, error))
    }

    /// As [`check_path`](Self::check_path), and refuses a format that cannot hold `buffer`'s shape.
    /// For an archive, it returns the file with the buffer's key.
    ///
    /// # Errors
    /// Also if the name ends in no known format.
    pub(crate) fn check_buffer(buffer: BufferInfo<'_>, path: impl AsRef<Path>) -> Result<PathBuf, FileError> {
        let path = path.as_ref();
        Self::check_format(buffer, path)?;
        let mut target = Self::check_path(path)?;
        if encoding(path)? == Encoding::Npz {
            target.as_mut_os_string().push(format!(":{}", split_key(path).1.unwrap_or(&buffer.name())));
        }
        Ok(target)
    }

    /// Refuses a format that cannot hold `buffer`.
    pub(in crate::file) fn check_format(buffer: BufferInfo<'_>, path: &Path) -> Result<(), FileError> {
        form_of(buffer).check(encoding(path)?).map_err(|error| cannot_write(path, error))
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
        let form = Form { shape: &buffer.shape_of(bytes), ..form_of(buffer) };
        self.add_data(&buffer.name(), form, bytes, path.as_ref())
    }

    /// Adds a data file that holds `array`.
    ///
    /// # Errors
    /// If the file cannot be written, or its format cannot hold the array.
    pub fn add_array(&mut self, array: &Array, path: impl AsRef<Path>) -> Result<(), FileError> {
        let form = Form { ty: array.element_type(), shape: array.shape(), format: None };
        // NumPy gives this key to an array with no name.
        self.add_data("arr_0", form, array.bytes(), path.as_ref())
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
            match Target::of(path)? {
                Target::Stream(stream) => {
                    let mut bytes = Vec::new();
                    write(&mut bytes)?;
                    self.streams.push(StagedStream { bytes, stream, path: path.to_owned() });
                }
                Target::File(target) => {
                    let (file, tracked) = temporary_beside(&target)?;
                    write_buffered(file.as_file(), write)?;
                    self.files.push(StagedFile {
                        temporary: file.into_temp_path(),
                        _tracked: tracked,
                        target,
                    });
                }
            }
            Ok(())
        };
        stage().map_err(|error| cannot_write(path, error))
    }

    /// Writes to standard output at once. A reader that has gone away, as `head` does, is no failure.
    ///
    /// # Errors
    /// If `write` or the stream fails for any other reason.
    pub(crate) fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        unless_reader_left(write_buffered(io::stdout().lock(), write))
    }

    /// Keeps standard output for the output whose path is `-`, for the rest of the process. All else that
    /// is printed, as by a `print` node or a kernel's `printf`, goes to standard error instead.
    ///
    /// # Errors
    /// If standard output is not open.
    #[cfg(unix)]
    pub(crate) fn reserve_stdout() -> io::Result<()> {
        io::stdout().flush()?;
        super::descriptor::reserve_stdout()
    }

    /// Writes to the streams, then gives every file its name.
    ///
    /// # Errors
    /// If a stream or a rename fails. The files before it keep their new contents.
    #[cfg_attr(not(feature = "formats"), expect(unused_mut))]
    pub fn commit(mut self) -> Result<(), FileError> {
        #[cfg(feature = "formats")]
        for (path, arrays) in std::mem::take(&mut self.archives) {
            self.add(&path, |out| super::npz::write(out, &path, &arrays))?;
        }
        for staged in self.streams {
            staged.write().map_err(|error| cannot_write(&staged.path, error))?;
        }
        let Some(first) = self.files.first().map(|file| file.target.clone()) else { return Ok(()) };
        let rename_all = || self.files.into_iter().try_for_each(StagedFile::rename);
        temporary::uninterrupted(rename_all).map_err(|error| cannot_write(&first, error))?
    }

    /// `name` is the key in an archive whose path gives none.
    fn add_data(&mut self, name: &str, form: Form<'_>, bytes: &[u8], path: &Path) -> Result<(), FileError> {
        let Form { ty, shape, .. } = form;
        if byte_count(ty, shape) != Some(bytes.len()) {
            return Err(FileError::new(path, format!("{} bytes are not a {ty}{shape:?}", bytes.len())));
        }
        let encoding = encoding(path)?;
        if encoding != Encoding::Npz {
            return self.add(path, |out| form.write(out, encoding, bytes));
        }
        let (archive, key) = split_key(path);
        let mut entry = Vec::new();
        form.write(&mut entry, encoding, bytes).map_err(|error| cannot_write(path, error))?;
        let arrays = self.archives.entry(Self::check_path(archive)?).or_default();
        arrays.insert(key.unwrap_or(name).to_owned(), entry);
        Ok(())
    }
}

impl Array {
    /// Writes it whole or not at all, in the format that the name ends with.
    ///
    /// # Errors
    /// As [`Outputs::add_array`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let mut outputs = Outputs::new();
        outputs.add_array(self, path)?;
        outputs.commit()
    }
}

impl StagedFile {
    fn rename(self) -> Result<(), FileError> {
        self.temporary.persist(&self.target).map_err(|failure| cannot_write(&self.target, failure.error))
    }
}

impl StagedStream {
    fn write(&self) -> io::Result<()> {
        let write = |out: &mut dyn Write| out.write_all(&self.bytes);
        match &self.stream {
            Stream::Stdout => {
                #[cfg(unix)]
                if let Some(reserved) = super::descriptor::reserved_stdout() {
                    return unless_reader_left(write_buffered(reserved, write));
                }
                Outputs::print(write)
            }
            Stream::Open(file) => write_buffered(file, write),
            Stream::Named => write_buffered(File::options().write(true).open(&self.path)?, write),
        }
    }
}

fn write_buffered(out: impl Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    write(&mut out)?;
    out.flush()
}

fn unless_reader_left(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

fn form_of(buffer: BufferInfo<'_>) -> Form<'_> {
    Form { ty: buffer.element_type(), shape: buffer.shape(), format: image_format(buffer) }
}

fn encoding(path: &Path) -> Result<Encoding, FileError> {
    if path == Path::new(Outputs::STDOUT) || path == Path::new("/dev/stdout") {
        return Ok(Encoding::Npy);
    }
    Encoding::of(path).map_err(|why| FileError::new(path, why))
}

fn cannot_write(path: &Path, error: io::Error) -> FileError {
    FileError::new(path, format!("cannot write it: {error}")).with_kind(FileErrorKind::of_io(&error))
}

/// A new file beside `target`, with its permissions or else those of any new file.
fn temporary_beside(target: &Path) -> io::Result<(NamedTempFile, Tracked)> {
    let folder = target.parent().expect("a resolved file is in a folder");
    let make = || tempfile::Builder::new().prefix(".clflow-").make_in(folder, |path| File::create_new(path));
    let (file, tracked) = temporary::tracked(make)?;
    if let Ok(old) = fs::metadata(target) {
        file.as_file().set_permissions(old.permissions())?;
    }
    Ok((file, tracked))
}
