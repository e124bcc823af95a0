//! Finds where the bytes for an output's path would really go.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

#[cfg(unix)]
use super::descriptor::{self, STDERR, STDOUT};

/// The path that stands for standard output.
pub(super) const STDOUT_PATH: &str = "-";

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

pub(super) enum Target {
    /// A regular file to make or replace, with every link followed.
    File(PathBuf),
    Stream(Stream),
}

/// What is written in place, since it cannot be renamed over.
#[derive(Debug)]
pub(super) enum Stream {
    Stdout,
    /// Another file that the process has open.
    #[cfg_attr(not(unix), expect(dead_code))]
    Open(File),
    /// A pipe or terminal. It is opened late, because opening a pipe waits for its reader.
    Named,
}

impl Target {
    pub fn of(path: &Path) -> io::Result<Self> {
        if path.as_os_str() == STDOUT_PATH {
            return Ok(Self::Stream(Stream::Stdout));
        }
        let real = follow_links(path)?;
        #[cfg(unix)]
        if let Some(number) = descriptor::named_by(&real) {
            return Stream::of_descriptor(number).map(Self::Stream);
        }
        // By the first name, since a link to another process's pipe holds no path.
        let found = match fs::metadata(path) {
            Ok(found) => found,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                check_kind(path, &real)?;
                return Ok(Self::File(real));
            }
            Err(error) => return Err(error),
        };
        if found.is_dir() {
            return Err(io::Error::other("it is a folder"));
        }
        if found.is_file() {
            check_kind(path, &real)?;
        }
        #[cfg(unix)]
        if let Some(number) = [STDOUT, STDERR].into_iter().find(|&own| descriptor::writes_to(own, &found)) {
            return Stream::of_descriptor(number).map(Self::Stream);
        } else if std::os::unix::fs::FileTypeExt::is_block_device(&found.file_type()) {
            return Err(io::Error::other("it is a disk"));
        }
        if !found.is_file() {
            return Ok(Self::Stream(Stream::Named));
        }
        if found.permissions().readonly() {
            return Err(io::Error::other("it is read-only"));
        }
        Ok(Self::File(real))
    }
}

impl Stream {
    #[cfg(unix)]
    fn of_descriptor(number: std::os::fd::RawFd) -> io::Result<Self> {
        let file = descriptor::writer(number)?;
        let is_stdout = number == STDOUT || descriptor::writes_to(STDOUT, &file.metadata()?);
        Ok(if is_stdout { Self::Stdout } else { Self::Open(file) })
    }
}

/// The name at the end of a chain of links, whether or not a file has it.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::Error::other("it is a folder"));
        };
        let missing = |_| io::Error::other(format!("there is no folder {}", folder.display()));
        let folder = folder.canonicalize().map_err(missing)?;
        let real = folder.join(name);
        #[cfg(unix)]
        if descriptor::named_by(&real).is_some() {
            return Ok(real);
        }
        if !real.is_symlink() {
            return Ok(real);
        }
        path = folder.join(fs::read_link(&real)?);
    }
    Err(io::Error::other("its links go round in a circle"))
}

/// Refuses a link such as `out.bin` to `notes.txt`. It would let a graph file, which can name only data
/// files, replace any other.
fn check_kind(path: &Path, real: &Path) -> io::Result<()> {
    let Some(extension) = path.extension() else { return Ok(()) };
    if real.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension)) {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "it is a link to {}, which is not a .{} file; remove the link or save elsewhere",
        real.display(),
        extension.display()
    )))
}
