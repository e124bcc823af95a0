//! Standard error, which the command shares with the drivers.
//!
//! A driver's compiler writes tallies such as "1 error generated." straight to the descriptor. While
//! programs build, that leads through a filter, and the command writes to a copy of the original.

use std::fmt::Display;
use std::io::Write;

use crate::file::printable;

pub use self::platform::without_tallies;
use crate::command::progress;
use crate::command::terminal::terminal;

/// Writes a message. If standard error is closed, there is nobody to tell.
pub fn say(message: impl Display) {
    write(printable(&format!("{message}\n")).as_bytes());
}

fn write(line: &[u8]) {
    progress::clear();
    _ = terminal().write_all(line);
}

#[cfg(unix)]
mod platform {
    use std::fs::File;
    use std::io::{self, BufRead, BufReader};
    use std::os::fd::AsRawFd;
    use std::thread;
    use std::time::Duration;

    use crossbeam::channel::{Receiver, bounded};

    use crate::command::terminal::ORIGINAL;

    /// How long the last lines have to pass. A driver's child process may keep the pipe open for ever.
    const DRAIN: Duration = Duration::from_millis(200);

    /// Does `work`, and passes on what is written to standard error meanwhile, less compilers' tallies.
    pub fn without_tallies<T>(work: impl FnOnce() -> T) -> T {
        let _filter = ORIGINAL.as_deref().and_then(|original| Filter::start(original).ok());
        work()
    }

    struct Filter {
        original: &'static File,
        /// Disconnects when every line has been passed on.
        drained: Receiver<()>,
    }

    impl Filter {
        fn start(original: &'static File) -> io::Result<Self> {
            let (reader, writer) = io::pipe()?;
            let (draining, drained) = bounded(0);
            thread::Builder::new().spawn(move || {
                let lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
                for mut line in lines.filter(|line| !is_tally(line)) {
                    line.push(b'\n');
                    super::write(&line);
                }
                drop(draining);
            })?;
            redirect_to(&writer);
            Ok(Self { original, drained })
        }
    }

    impl Drop for Filter {
        fn drop(&mut self) {
            redirect_to(self.original);
            _ = self.drained.recv_timeout(DRAIN);
        }
    }

    fn redirect_to(file: &impl AsRawFd) {
        // SAFETY: both descriptors stay open, so nobody is left with a closed one.
        unsafe { libc::dup2(file.as_raw_fd(), libc::STDERR_FILENO) };
    }

    /// Whether it is Clang's closing line, such as "2 warnings and 1 error generated.".
    fn is_tally(line: &[u8]) -> bool {
        line.first().is_some_and(u8::is_ascii_digit) && line.ends_with(b" generated.")
    }
}

#[cfg(not(unix))]
mod platform {

    pub fn without_tallies<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}
