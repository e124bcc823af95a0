//! Notes the signals that ask the command to stop.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use signal_hook::consts::{SIGINT, SIGTERM};

/// The number of the last such signal, or 0.
pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let signals = Self(Arc::default());
        signals.note(SIGINT)?;
        signals.note(SIGTERM)?;
        #[cfg(unix)]
        {
            // `nohup` has it ignored.
            if !is_ignored(libc::SIGHUP) {
                signals.note(libc::SIGHUP)?;
            }
            // Once this is caught, a write past `ulimit -f` fails as any other write can.
            signal_hook::flag::register(libc::SIGXFSZ, Arc::default())?;
            delay_aborts()?;
        }
        Ok(signals)
    }

    pub fn received(&self) -> Option<c_int> {
        Some(self.0.load(Relaxed) as c_int).filter(|&signal| signal != 0)
    }

    fn note(&self, signal: c_int) -> io::Result<()> {
        signal_hook::flag::register_usize(signal, self.0.clone(), signal as usize).map(drop)
    }
}

#[cfg(unix)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with no new action, this only writes the current one to `action`.
    unsafe { libc::sigaction(signal, std::ptr::null(), &mut action) };
    action.sa_sigaction == libc::SIG_IGN
}

/// Gives the last words of a compiler that aborts the time to pass the [filter](crate::command::stderr).
#[cfg(unix)]
fn delay_aborts() -> io::Result<()> {
    use signal_hook::low_level;

    const DELAY: std::time::Duration = std::time::Duration::from_millis(200);
    let abort_later = || {
        std::thread::sleep(DELAY);
        _ = low_level::emulate_default_handler(libc::SIGABRT);
    };
    // SAFETY: sleeping and raising a signal are both safe in a signal handler.
    unsafe { low_level::register(libc::SIGABRT, abort_later) }.map(drop)
}
