//! Finds the OpenCL library, and keeps a forked child away from its parent's drivers.
//!
//! Invariant: every call goes through [`api`]. The helper functions of `cl3` and `opencl3` load a
//! library of their own choice, whose objects this one may not know.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cl3::{OpenCl, OpenClRuntime};

use super::{Error, Result};

static FORKED: AtomicBool = AtomicBool::new(false);

/// The entry points of the OpenCL library.
pub(super) fn api() -> Result<&'static OpenCl> {
    static LINKED: OnceLock<Option<OpenClRuntime>> = OnceLock::new();
    if is_forked() {
        return Err(Error::Forked);
    }
    let linked = LINKED.get_or_init(|| {
        watch_for_forks();
        linked_library()
    });
    match linked.as_ref().or_else(|| cl3::load_library().as_ref().ok()) {
        Some(library) => Ok(library),
        None => Err(Error::NoDriver { reason: "the OpenCL library cannot be loaded" }),
    }
}

/// The OpenCL that the process is linked with, or that a launcher such as `oclgrind` has preloaded.
/// Another library beside it would have its own calls redirected there, and crash.
fn linked_library() -> Option<OpenClRuntime> {
    if std::env::var_os("OPENCL_DYLIB_PATH").is_some() {
        return None;
    }
    // SAFETY: this loads no code, and a function with the name of an OpenCL call has its type.
    let own = unsafe { OpenClRuntime::load_self() }.ok()?;
    let mut platforms = 0;
    let has_opencl = own.clGetPlatformIDs(0, null_mut(), &raw mut platforms).is_some();
    has_opencl.then_some(own)
}

/// Whether this process was forked from one that had loaded OpenCL. It then has the drivers' locks and
/// queues but none of their threads, so any call might wait for ever.
#[inline]
pub(super) fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

#[cfg(unix)]
fn watch_for_forks() {
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, which is allowed between `fork` and `exec`.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[cfg(not(unix))]
fn watch_for_forks() {}
