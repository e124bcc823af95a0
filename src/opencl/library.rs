//! Finds the OpenCL library, and keeps a forked child away from its parent's drivers.
//!
//! Invariant: [`load`] has succeeded before any other call to opencl3 or cl3.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cl3::OpenCl;

use super::{Error, Result};

/// opencl3 can be told of a library in no other way.
const LIBRARY_VARIABLE: &str = "OPENCL_DYLIB_PATH";

static FORKED: AtomicBool = AtomicBool::new(false);

/// Loads the library that opencl3 calls, and gives its entry points.
pub(super) fn load() -> Result<&'static OpenCl> {
    static UNNAMED: OnceLock<Option<PathBuf>> = OnceLock::new();
    if is_forked() {
        return Err(Error::Forked);
    }
    let unnamed = UNNAMED.get_or_init(|| {
        watch_for_forks();
        unnamed_library()
    });
    if let Some(path) = unnamed {
        return Err(Error::Preloaded { path: path.clone() });
    }
    match cl3::load_library() {
        Ok(library) => Ok(library),
        Err(_) => Err(Error::NoDriver { reason: "the OpenCL library cannot be loaded" }),
    }
}

/// Makes the process use an OpenCL that a launcher such as `oclgrind` has preloaded, by naming it in
/// `$OPENCL_DYLIB_PATH`. It does nothing if there is none, or if that variable is set. Call it at the start
/// of `main`.
///
/// # Safety
/// As for [`std::env::set_var`]: no other thread may be running.
pub unsafe fn use_preloaded_library() {
    if let Some(path) = unnamed_library() {
        // SAFETY: passed on to the caller.
        unsafe { std::env::set_var(LIBRARY_VARIABLE, path) };
    }
}

/// A preloaded OpenCL that opencl3 has not been told of. It would load the system's beside it, which would
/// have its own calls redirected there, and crash.
fn unnamed_library() -> Option<PathBuf> {
    let path = preloaded_library()?;
    // What opencl3 loads unless told, on Linux and on macOS.
    let name = path.file_name()?.to_string_lossy();
    let is_the_systems = name.starts_with("libOpenCL.so") || name == "OpenCL";
    let is_named = std::env::var_os(LIBRARY_VARIABLE).is_some();
    (!is_the_systems && !is_named).then_some(path)
}

#[cfg(not(unix))]
fn preloaded_library() -> Option<PathBuf> {
    None
}

/// The file of the OpenCL that the process already has.
#[cfg(unix)]
fn preloaded_library() -> Option<PathBuf> {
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
pub(crate) fn is_forked() -> bool {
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
