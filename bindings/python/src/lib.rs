//! The native part of the Python package, which only that package's own modules use.
//!
//! It carries values across and keeps the interpreter safe; keywords, defaults and docstrings are in Python.
//!
//! Invariant: no thread waits while it is attached to the interpreter, since host functions need to attach.

mod arrays;
mod calls;
mod device_array;
mod error;
mod frames;
mod graph;
mod loan;
mod operand;
mod pace;
mod pipeline;
mod plan;
mod process;
mod runtime;
mod stream;
mod values;
mod waiting;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `clflow` command, and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| clflow::command::main(words))
}

#[pymodule(gil_used = true)]
mod _clflow {
    #[pymodule_export]
    use super::arrays::{load_array, save_array};
    #[pymodule_export]
    use super::calls::{Completion, Notice};
    #[pymodule_export]
    use super::command;
    #[pymodule_export]
    use super::error::Mistake;
    #[pymodule_export]
    use super::frames::Frames;
    #[pymodule_export]
    use super::graph::{Document, Graph, Tiles, load};
    #[pymodule_export]
    use super::operand::{BufferId, NodeId, Operand, ProgramId};
    #[pymodule_export]
    use super::pipeline::{Pipeline, Run, Stats, Tuning};
    #[pymodule_export]
    use super::plan::{Plan, Profile};
    #[pymodule_export]
    use super::process::{begin_exit, forked, set_main_thread, waiting_calls};
    #[pymodule_export]
    use super::runtime::{Device, Runtime};
    #[pymodule_export]
    use super::stream::{ListenerId, Stream};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
