//! Reaches the user's standard error, even while the descriptor leads through a filter.

#[cfg(unix)]
use std::{
    fs::File,
    os::fd::{FromRawFd, RawFd},
    sync::{Arc, LazyLock},
};

use console::Term;

/// The copy is numbered from here, so that a script's `/dev/fd/3` never means it.
#[cfg(unix)]
const FIRST_COPY: RawFd = 10;

/// Standard error as the command was given it.
#[cfg(unix)]
pub static ORIGINAL: LazyLock<Option<Arc<File>>> = LazyLock::new(|| {
    // SAFETY: this leaves the descriptor as it is.
    let copy = unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, FIRST_COPY) };
    // SAFETY: a number that is not negative is open, and has no other owner.
    (copy >= 0).then(|| Arc::new(unsafe { File::from_raw_fd(copy) }))
});

#[cfg(unix)]
pub fn terminal() -> Term {
    match &*ORIGINAL {
        Some(file) => Term::read_write_pair(file.clone(), file.clone()),
        None => Term::stderr(),
    }
}

#[cfg(not(unix))]
pub fn terminal() -> Term {
    Term::stderr()
}
