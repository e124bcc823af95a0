//! The files that the process was started with, such as standard output.
//!
//! They are written through their descriptors. Opening one again by name, or renaming over it, would
//! lose what `>>` and the shell's other commands put there.

use std::fs::{self, File};
use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::OnceLock;

pub(super) const STDOUT: RawFd = libc::STDOUT_FILENO;
pub(super) const STDERR: RawFd = libc::STDERR_FILENO;
/// Copies are numbered from here, so that a script's `/dev/fd/3` never means one of them.
const FIRST_COPY: RawFd = 10;

/// What was standard output before [`reserve_stdout`].
static RESERVED: OnceLock<File> = OnceLock::new();

pub(super) fn reserved_stdout() -> Option<&'static File> {
    RESERVED.get()
}

/// Keeps standard output for [`reserved_stdout`], and points its descriptor at standard error.
pub(super) fn reserve_stdout() -> io::Result<()> {
    let original = writer(STDOUT)?;
    RESERVED.get_or_init(|| original);
    // SAFETY: both descriptors stay open, so nobody is left with a closed one.
    checked(unsafe { libc::dup2(STDERR, STDOUT) }).map(drop)
}

/// The descriptor that `path` names, as `/dev/fd/3` does. The path's folder has no links left in it.
pub(super) fn named_by(path: &Path) -> Option<RawFd> {
    let number = path.file_name()?.to_str()?.parse().ok()?;
    let is_listing = |listing: &&str| fs::canonicalize(listing).ok().as_deref() == path.parent();
    ["/dev/fd", "/proc/thread-self/fd"].iter().any(is_listing).then_some(number)
}

/// A handle that shares the descriptor's file and position.
pub(super) fn writer(descriptor: RawFd) -> io::Result<File> {
    // SAFETY: this only reads flags, and fails for a number that is not open.
    let flags = checked(unsafe { libc::fcntl(descriptor, libc::F_GETFL) });
    if !flags.is_ok_and(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY) {
        return Err(io::Error::other(format!("descriptor {descriptor} is not open for writing")));
    }
    // SAFETY: this leaves `descriptor` as it is.
    let copy = checked(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, FIRST_COPY) })?;
    // SAFETY: `copy` is open, and has no other owner.
    Ok(unsafe { File::from_raw_fd(copy) })
}

/// Whether `descriptor` writes to this file or pipe. A device such as `/dev/null` is anyone's.
pub(super) fn writes_to(descriptor: RawFd, file: &fs::Metadata) -> bool {
    let own = match reserved_stdout() {
        Some(reserved) if descriptor == STDOUT => reserved.metadata(),
        _ => writer(descriptor).and_then(|writer| writer.metadata()),
    };
    let is_same = own.is_ok_and(|own| own.dev() == file.dev() && own.ino() == file.ino());
    is_same && !file.file_type().is_char_device()
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
