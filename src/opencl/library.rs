//! Finds the OpenCL library, and keeps a forked child away from its parent's drivers.
//!
//! Invariant: [`load`] has succeeded before any other call to opencl3 or cl3.

use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cl3::OpenCl;

use super::{Error, Result};

static FORKED: AtomicBool = AtomicBool::new(false);

/// Loads the library that opencl3 calls, and gives its entry points.
pub(super) fn load() -> Result<&'static OpenCl> {
    static PREPARED: Once = Once::new();
    if is_forked() {
        return Err(Error::Forked);
    }
    PREPARED.call_once(|| {
        watch_for_forks();
        prefer_preloaded_library();
    });
    match cl3::load_library() {
        Ok(library) => Ok(library),
        Err(_) => Err(Error::NoDriver { reason: "the OpenCL library cannot be loaded" }),
    }
}

/// Points opencl3 at an OpenCL that a launcher such as `oclgrind` has preloaded. The system's library
/// beside it would have its own calls redirected there, and crash.
#[cfg(unix)]
fn prefer_preloaded_library() {
    /// opencl3 can be told of a library in no other way.
    const VARIABLE: &str = "OPENCL_DYLIB_PATH";
    /// What opencl3 loads unless told, on Linux and on macOS.
    const SYSTEM_LIBRARIES: [&str; 2] = ["libOpenCL.so.1", "OpenCL"];

    let Some(path) = preloaded_library() else { return };
    let is_the_systems = SYSTEM_LIBRARIES.iter().any(|name| path.ends_with(name));
    if !is_the_systems && std::env::var_os(VARIABLE).is_none() {
        // SAFETY: Rust's readers of the environment take a lock. C code on another thread takes none,
        // but this comes before the first OpenCL call, so no driver has a thread yet.
        unsafe { std::env::set_var(VARIABLE, path) };
    }
}

#[cfg(not(unix))]
fn prefer_preloaded_library() {}

/// The file of the OpenCL that the process already has.
#[cfg(unix)]
fn preloaded_library() -> Option<std::path::PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: the name is a C string, and the function is only looked up.
    let function = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"clGetPlatformIDs".as_ptr()) };
    // SAFETY: its fields are all pointers, which may be null.
    let mut found: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: `found` is writable, and `dladdr` takes any address.
    if function.is_null() || unsafe { libc::dladdr(function, &raw mut found) } == 0 {
        return None;
    }
    // SAFETY: `dladdr` succeeded, so this is the name of a library that is loaded.
    let name = unsafe { CStr::from_ptr(found.dli_fname) };
    Some(OsStr::from_bytes(name.to_bytes()).into())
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
