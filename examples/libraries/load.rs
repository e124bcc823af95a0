//! Loads a library when the program runs, so that building needs none.

use clflow::graph::HostError;
use libloading::{Library, library_filename};

/// It is never unloaded, since it keeps OpenCL objects until the process ends.
pub fn library(name: &str, package: &str) -> Result<&'static Library, HostError> {
    // SAFETY: loading CLBlast or clFFT only initialises its own caches.
    let library = unsafe { Library::new(library_filename(name)) }.map_err(|error| {
        format!("cannot load {name} ({error}); install it, as with `apt install {package}`")
    })?;
    Ok(Box::leak(Box::new(library)))
}
