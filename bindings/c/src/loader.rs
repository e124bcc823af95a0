//! Opens graph files.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use clflow::file::Loader;
use parking_lot::Mutex;

use crate::error::{Failure, Result, clflow_status, guard};
use crate::function::{self, clflow_callback, clflow_foreign_function, clflow_host_function};
use crate::graph::clflow_graph;
use crate::handle::{self, Object};
use crate::pointer::Text;

/// The host functions, callbacks and settings that graph files are opened with.
pub struct clflow_loader(Mutex<Loader>);

impl Object for clflow_loader {
    const KIND: &'static str = "loader";
}

fn change(loader: *mut clflow_loader, change: impl FnOnce(Loader) -> Loader) -> Result {
    let loader = handle::get(loader)?;
    let mut loader = loader.0.lock();
    *loader = change(std::mem::take(&mut *loader));
    Ok(())
}

fn open(loader: &Loader, path: Text) -> Result<clflow_graph> {
    // SAFETY: the header passes the contract of a program on to the caller.
    unsafe { loader.open(path.path("path")?) }.map(clflow_graph::of_file).map_err(Failure::refused)
}

/// Opens a graph file that needs no settings or functions of yours. Its programs are trusted as those of
/// clflow_graph_program are.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_load(
    path: Text,
    graph: Option<&mut MaybeUninit<*mut clflow_graph>>,
) -> clflow_status {
    handle::create(graph, || open(&Loader::new(), path))
}

/// Makes a loader that has only the built-in functions.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_loader_new(loader: Option<&mut MaybeUninit<*mut clflow_loader>>) -> clflow_status {
    handle::create(loader, || Ok(clflow_loader(Mutex::default())))
}

/// Frees a loader. Its graphs go on working.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_loader_free(loader: *mut clflow_loader) -> clflow_status {
    guard(|| handle::free(loader))
}

/// Overrides a param, or binds a shape name, as `--set` does. `value` is a number or arithmetic on numbers.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_loader_set(loader: *mut clflow_loader, name: Text, value: Text) -> clflow_status {
    guard(|| {
        let name = name.get("name")?;
        let value = value.get("value")?;
        change(loader, |loader| loader.set_text(name, value))
    })
}

/// Takes a buffer's contents from a data file, as `--load` does.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_loader_load(loader: *mut clflow_loader, buffer: Text, path: Text) -> clflow_status {
    guard(|| {
        let buffer = buffer.get("buffer")?;
        let path = path.path("path")?;
        change(loader, |loader| loader.load(buffer, path))
    })
}

/// Registers the function that `host = "name"` calls. `user` is as for clflow_graph_host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_loader_host(
    loader: *mut clflow_loader,
    name: Text,
    function: clflow_host_function,
    user: *mut c_void,
) -> clflow_status {
    guard(|| {
        let name = name.get("name")?;
        let function = function::host(function, user)?;
        change(loader, |loader| loader.host(name, function))
    })
}

/// Registers the function that `foreign = "name"` calls. `user` is as for clflow_graph_host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_loader_foreign(
    loader: *mut clflow_loader,
    name: Text,
    function: clflow_foreign_function,
    user: *mut c_void,
) -> clflow_status {
    guard(|| {
        let name = name.get("name")?;
        let function = function::foreign(function, user)?;
        change(loader, |loader| loader.foreign(name, function))
    })
}

/// Registers the callback that `on_complete = "name"` calls. `user` is as for clflow_graph_host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_loader_callback(
    loader: *mut clflow_loader,
    name: Text,
    callback: clflow_callback,
    user: *mut c_void,
) -> clflow_status {
    guard(|| {
        let name = name.get("name")?;
        let callback = function::callback(callback, user)?;
        change(loader, |loader| loader.callback(name, callback))
    })
}

/// As clflow_graph_load, with the loader's functions and settings.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_loader_open(
    loader: *mut clflow_loader,
    path: Text,
    graph: Option<&mut MaybeUninit<*mut clflow_graph>>,
) -> clflow_status {
    handle::create(graph, || open(&handle::get(loader)?.0.lock(), path))
}
