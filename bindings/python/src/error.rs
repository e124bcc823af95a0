//! Turns errors into the exceptions of `clflow._errors`.

use std::fmt::{self, Display};

use clflow::file::FileError;
use clflow::graph::{HostError, Subject};
use clflow::{Error, GraphError, opencl};
use parking_lot::Mutex;
use pyo3::exceptions::{PyException, PySystemExit};
use pyo3::prelude::*;

use crate::operand::{BufferId, NodeId};
use crate::process::{self, ProcessBound};

/// The advice in the library's messages that names Rust's API, and what Python says instead.
const PYTHON_ADVICE: [(&str, &str); 2] = [
    ("`Graph::size`", "`graph.size`"),
    ("a value from `set_size`", "a value as a keyword of `run` or `set`"),
];

fn in_python_terms(error: &impl Display) -> String {
    PYTHON_ADVICE.iter().fold(error.to_string(), |message, (rust, python)| message.replace(rust, python))
}

/// A mistake in a graph, for the package to find the line that declared its subject.
#[pyclass(frozen, module = "clflow._clflow")]
pub struct Mistake(pub GraphError);

#[pymethods]
impl Mistake {
    fn __str__(&self) -> String {
        in_python_terms(&self.0)
    }

    fn subject<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(match self.0.subject() {
            Subject::Node(node) => Some(Bound::new(py, NodeId(node))?.into_any()),
            Subject::Buffer(buffer) => Some(Bound::new(py, BufferId(buffer))?.into_any()),
            _ => None,
        })
    }
}

/// An exception on its way through a run. It prints without the interpreter.
#[derive(Debug)]
pub struct Raised {
    message: String,
    /// Taken when the failure is reported. The pipeline keeps its errors, and a traceback may refer to the
    /// pipeline, in a cycle that the collector could not see.
    exception: Mutex<Option<Py<PyAny>>>,
}

impl Raised {
    pub fn boxed(py: Python<'_>, exception: PyErr) -> HostError {
        let message = exception.to_string();
        Box::new(Self { message, exception: Mutex::new(Some(exception.into_value(py).into_any())) })
    }
}

impl Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Raised {}

/// Ends a thread that the exiting interpreter has left behind. `threading` prints nothing for it.
pub fn thread_exit() -> PyErr {
    PySystemExit::new_err(())
}

/// An exception of the named class.
pub fn new(class: &str, message: impl Display) -> PyErr {
    with_arguments(class, (message.to_string(),))
}

fn with_arguments(class: &str, arguments: impl for<'py> pyo3::call::PyCallArgs<'py>) -> PyErr {
    if process::is_left_behind() {
        return thread_exit();
    }
    Python::attach(|py| {
        let made = py.import("clflow._errors").and_then(|errors| errors.getattr(class)?.call1(arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// A value of the wrong kind was passed.
pub fn argument(message: impl Display) -> PyErr {
    new("ArgumentError", message)
}

pub fn graph(error: GraphError) -> PyErr {
    with_arguments("GraphError", (in_python_terms(&error), None::<&str>, None::<usize>, Mistake(error)))
}

pub fn file(error: FileError) -> PyErr {
    let path = error.path().to_string_lossy().into_owned();
    with_arguments("GraphError", (in_python_terms(&error), path, error.line()))
}

pub fn driver(error: opencl::Error) -> PyErr {
    new("DriverError", error)
}

/// The exception that reports `error` to whoever waited for it.
pub fn run(error: Error) -> PyErr {
    convert(&error, matches!(error, Error::Failed { .. }))
}

/// The same for a callback, which leaves the cause for the waiter.
pub fn notice(error: &Error) -> PyErr {
    convert(error, false)
}

/// The exception for that of a function which is no part of a run.
pub fn failed(what: &str, cause: &HostError) -> PyErr {
    with_cause(new("RunError", format!("{what} failed: {cause}")), cause.downcast_ref(), true)
}

/// The exception for a listener's own, or for a panic.
pub fn unwound(payload: Box<dyn std::any::Any + Send>) -> PyErr {
    if let Some(cause) = payload.downcast_ref::<HostError>() {
        return failed("a listener", cause);
    }
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    new("Error", formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("clflow panicked"))
}

fn convert(error: &Error, takes_cause: bool) -> PyErr {
    let class = match error {
        Error::Graph(error) => return graph(error.clone()),
        Error::InputNotSet(_) => "GraphError",
        Error::OpenCl(_) => "DriverError",
        Error::Cancelled | Error::DeadlinePassed => "Cancelled",
        _ => "RunError",
    };
    with_cause(new(class, error), raised(error), takes_cause)
}

fn raised(error: &Error) -> Option<&Raised> {
    match error {
        Error::Failed { cause, .. } => cause.downcast_ref(),
        Error::Spoiled { cause, .. } => raised(cause),
        _ => None,
    }
}

fn with_cause(error: PyErr, raised: Option<&Raised>, takes_cause: bool) -> PyErr {
    let Some(raised) = raised else { return error };
    Python::attach(|py| {
        let mut kept = raised.exception.lock();
        let cause = if takes_cause { kept.take() } else { kept.as_ref().map(|cause| cause.clone_ref(py)) };
        drop(kept);
        let Some(cause) = cause.map(|cause| PyErr::from_value(cause.into_bound(py))) else { return error };
        // Ctrl-C and `sys.exit` are not failures, and `except Exception` must not catch them.
        if takes_cause && !cause.is_instance_of::<PyException>(py) {
            return cause;
        }
        error.set_cause(py, Some(cause));
        error
    })
}

/// The value, unless this process was forked from its owner.
pub fn unforked<T: Send>(value: &ProcessBound<T>) -> PyResult<&T> {
    value.get().ok_or_else(|| {
        let why =
            "this was made by the parent of a forked process, whose threads and drivers the child lacks";
        new("DriverError", format!("{why}; use multiprocessing's `spawn` or `forkserver` start method"))
    })
}
