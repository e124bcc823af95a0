//! Where the bytes of a data file are: in a file, or in memory, as those of standard input.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::OnceLock;

use super::encoding::{Encoding, SIGNATURE_BYTES, split_key};
use crate::file::limits;

pub(super) enum Source {
    File(File),
    Memory(Cursor<Cow<'static, [u8]>>),
}

/// Whether a path stands for standard input.
pub(in crate::file) fn is_stdin(path: &Path) -> bool {
    let (file, _) = split_key(path);
    file == Path::new("-") || file == Path::new("/dev/stdin")
}

impl Source {
    pub fn open(path: &Path) -> io::Result<Self> {
        if is_stdin(path) {
            return Ok(Self::Memory(Cursor::new(stdin()?.into())));
        }
        let metadata = path
            .metadata()
            .map_err(|error| io::Error::new(error.kind(), format!("cannot read it: {error}")))?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file; give a pipe as standard input, `-`"));
        }
        File::open(path).map(Self::File)
    }

    pub fn size(&self) -> io::Result<u64> {
        match self {
            Self::File(file) => Ok(file.metadata()?.len()),
            Self::Memory(bytes) => Ok(bytes.get_ref().len() as u64),
        }
    }

    /// The format that its first bytes show, if any.
    pub fn sniff(&mut self) -> io::Result<Option<Encoding>> {
        let signature = read_signature(self)?;
        self.rewind()?;
        Ok(Encoding::of_signature(&signature))
    }

    /// Fills `target` from this byte on. Several threads can do so at once.
    pub fn read_at(&self, at: u64, target: &mut [u8]) -> io::Result<()> {
        match self {
            Self::File(file) => read_file_at(file, at, target),
            Self::Memory(bytes) => bytes.get_ref().get(at as usize..).unwrap_or_default().read_exact(target),
        }
    }
}

impl Read for Source {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(target),
            Self::Memory(bytes) => bytes.read(target),
        }
    }
}

impl Seek for Source {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match self {
            Self::File(file) => file.seek(to),
            Self::Memory(bytes) => bytes.seek(to),
        }
    }
}

/// All of standard input. It is kept, since several buffers may want it, and a graph may be loaded again.
fn stdin() -> io::Result<&'static [u8]> {
    static READ: OnceLock<io::Result<Vec<u8>>> = OnceLock::new();
    let bytes = READ.get_or_init(read_stdin).as_deref();
    bytes.map_err(|error| io::Error::new(error.kind(), format!("standard input {error}")))
}

fn read_stdin() -> io::Result<Vec<u8>> {
    let mut input = io::stdin().lock();
    if input.is_terminal() {
        return Err(io::Error::other("is a terminal; pipe or redirect a file to it"));
    }
    let unreadable = |error: io::Error| io::Error::new(error.kind(), format!("cannot be read: {error}"));
    let mut bytes = read_signature(&mut input).map_err(unreadable)?;
    if bytes.is_empty() {
        return Err(io::Error::other("is empty"));
    }
    // Before the rest, which may be endless.
    if Encoding::of_signature(&bytes).is_none() {
        return Err(io::Error::other(
            "holds no format that can be told by its first bytes, such as .npy or PNG",
        ));
    }
    input.take(limits::STDIN_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > limits::STDIN_BYTES {
        let message = format!("is over the limit of {} GiB; give a file", limits::STDIN_BYTES >> 30);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

fn read_signature(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut signature = Vec::new();
    from.take(SIGNATURE_BYTES).read_to_end(&mut signature)?;
    Ok(signature)
}

#[cfg(unix)]
fn read_file_at(file: &File, at: u64, target: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, target, at)
}

#[cfg(not(unix))]
fn read_file_at(mut file: &File, at: u64, target: &mut [u8]) -> io::Result<()> {
    static CURSOR: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _alone = CURSOR.lock();
    file.seek(SeekFrom::Start(at))?;
    file.read_exact(target)
}
