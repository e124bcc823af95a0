//! The native part of the Python package.

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `clflow` command, and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| clflow::command::main(words))
}

#[pymodule]
fn _clflow(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(command, module)?)
}
