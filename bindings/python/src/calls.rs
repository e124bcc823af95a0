//! Calls the user's Python functions from whichever thread runs a node.

use std::cell::Cell;

use clflow::graph::{Bytes, HostCall, HostError, HostResult, HostView};
use clflow::opencl::{Event, Foreign};
use clflow::run::Stats;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::arrays::{self, Form, Lent};
use crate::error::{self, Raised};
use crate::operand::number_to_python;

thread_local! {
    /// How many of the user's functions are on this thread's stack.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

unsafe extern "C-unwind" {
    /// Declared again because it can unwind: before Python 3.14, a thread that wants the GIL of an
    /// interpreter that has exited is ended by `pthread_exit`.
    fn PyObject_CallObject(callable: *mut ffi::PyObject, arguments: *mut ffi::PyObject)
    -> *mut ffi::PyObject;
}

/// Stops such a thread for good, since unwinding through a run would abort the process.
struct ParkOnUnwind;

impl Drop for ParkOnUnwind {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// Whether the caller is inside one of the user's functions.
pub fn is_inside() -> bool {
    DEPTH.get() > 0
}

pub fn call<'py>(function: &Py<PyAny>, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
    DEPTH.set(DEPTH.get() + 1);
    let guard = ParkOnUnwind;
    // SAFETY: the thread is attached, and both objects are alive.
    let result = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
    std::mem::forget(guard);
    DEPTH.set(DEPTH.get() - 1);
    // SAFETY: the call returns a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(arguments.py(), result) }
}

/// Does `work` in the interpreter, and carries its exception as a run's error.
pub fn attached<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, HostError> {
    let done = Python::try_attach(|py| work(py).map_err(|exception| Raised::boxed(py, exception)));
    done.unwrap_or_else(|| Err("Python has exited".into()))
}

/// Calls a function of one argument where Rust expects no error. The library reports the unwinding.
pub fn notify(function: &Py<PyAny>, argument: impl FnOnce(Python<'_>) -> PyResult<Bound<'_, PyAny>>) {
    if let Err(cause) = attached(|py| call(function, &PyTuple::new(py, [argument(py)?])?).map(drop)) {
        std::panic::resume_unwind(Box::new(cause));
    }
}

/// Calls `function` with the exception of a failure, or else `None`.
pub fn notify_end(function: &Py<PyAny>, failure: Option<&clflow::Error>) {
    notify(function, |py| {
        let exception = failure.map(|failure| error::notice(failure).into_value(py).into_any());
        Ok(exception.unwrap_or_else(|| py.None()).into_bound(py))
    });
}

/// One argument of a host function.
pub enum HostValue {
    Array(Lent),
    Scalar(clflow::Number),
}

/// Calls `function` with views, which it can no longer write through once it has returned.
pub fn call_with_views(py: Python<'_>, function: &Py<PyAny>, values: Vec<HostValue>) -> PyResult<()> {
    let convert = |value: &HostValue| match value {
        HostValue::Array(lent) => lent.view(py),
        HostValue::Scalar(number) => number_to_python(py, *number),
    };
    let arguments = PyTuple::new(py, values.iter().map(convert).collect::<PyResult<Vec<_>>>()?)?;
    let result = call(function, &arguments).and_then(|returned| check_returned(&returned, &arguments));
    for (value, view) in values.iter().zip(&arguments) {
        if let HostValue::Array(lent) = value {
            lent.take_back(&view)?;
        }
    }
    result
}

/// Refuses a value that shows the function's results to be lost, such as an array of its own.
fn check_returned(returned: &Bound<'_, PyAny>, arguments: &Bound<'_, PyTuple>) -> PyResult<()> {
    static CHECK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if returned.is_none() {
        return Ok(());
    }
    let py = returned.py();
    let check = CHECK.import(py, "clflow._returned", "check")?;
    call(check.as_unbound(), &(returned, arguments).into_pyobject(py)?).map(drop)
}

/// A host function of a graph.
pub fn host(function: Py<PyAny>) -> impl Fn(&mut HostCall<'_>) -> HostResult + Send + Sync {
    move |call| {
        let convert = |(view, has_range)| match view {
            HostView::Read(info, bytes) => {
                HostValue::Array(Form::of(info).lend(Bytes::Read(bytes), has_range))
            }
            HostView::Write(info, bytes) => {
                HostValue::Array(Form::of(info).lend(Bytes::Write(bytes), has_range))
            }
            HostView::Scalar(number) => HostValue::Scalar(number),
        };
        let has_ranges = call.has_ranges();
        let values = call.views()?.into_iter().zip(has_ranges).map(convert).collect();
        attached(|py| call_with_views(py, &function, values))
    }
}

/// The end of one node, as its callback sees it.
#[pyclass(frozen, get_all, module = "clflow")]
pub struct Completion {
    /// The node's label.
    node: String,
    /// The index of the device where it was to run, or None for the host.
    device: Option<usize>,
    /// "done", "failed", "skipped" or "cancelled".
    status: String,
}

#[pymethods]
impl Completion {
    fn __repr__(&self) -> String {
        format!("<clflow.Completion of {}: {}>", self.node, self.status)
    }
}

/// A node's callback.
pub fn callback(function: Py<PyAny>) -> impl Fn(&clflow::graph::Completion<'_>) + Send + Sync {
    move |done| {
        let done = Completion {
            node: done.node.into(),
            device: done.device.device(),
            status: done.status.to_string(),
        };
        notify(&function, |py| Ok(Bound::new(py, done)?.into_any()));
    }
}

/// A run's callback.
pub fn run_callback(function: Py<PyAny>) -> impl Fn(&clflow::Result<Stats>) + Send + Sync {
    move |result| notify_end(&function, result.as_ref().err())
}

/// One access to a stream's buffer, as its listeners see it.
#[pyclass(frozen, get_all, module = "clflow")]
pub struct Notice {
    /// The buffer's name.
    buffer: String,
    /// The operation's name.
    operation: String,
    /// Such as "read" or "overwrite".
    mode: String,
    /// The first element that is accessed, counted flat.
    start: usize,
    /// The element after the last.
    stop: usize,
    /// The index of the device where it runs, or None for the host.
    device: Option<usize>,
}

/// A listener to a stream's buffer.
pub fn listener(function: Py<PyAny>) -> impl FnMut(&clflow::run::stream::Notice<'_>) + Send {
    move |heard| {
        let heard = Notice {
            buffer: heard.buffer.into(),
            operation: heard.operation.into(),
            mode: heard.mode.to_string(),
            start: heard.range.start,
            stop: heard.range.end,
            device: heard.site.device(),
        };
        notify(&function, |py| Ok(Bound::new(py, heard)?.into_any()));
    }
}

/// A library call. The package's wrapper takes the address of a queue; the address, dtype and shape of each
/// array; and the numbers. It returns a PyOpenCL event or `None`.
pub fn foreign(
    function: Py<PyAny>,
) -> impl Fn(Foreign<'_>) -> Result<Option<Event>, HostError> + Send + Sync {
    move |work| {
        attached(|py| {
            let queue = work.queue.raw().map_err(error::driver)?.expose_provenance();
            let mut arrays = Vec::new();
            for ((memory, &ty), shape) in work.memory.iter().zip(work.types).zip(work.shapes) {
                let address = memory.raw().map_err(error::driver)?.expose_provenance();
                arrays.push((address, arrays::dtype_of(py, ty)?, shape));
            }
            let numbers = work.scalars.iter().map(|&number| number_to_python(py, number));
            let numbers = numbers.collect::<PyResult<Vec<_>>>()?;
            let event = call(&function, &(queue, arrays, numbers).into_pyobject(py)?)?;
            if event.is_none() {
                return Ok(None);
            }
            let raw = std::ptr::with_exposed_provenance_mut(event.getattr("int_ptr")?.extract()?);
            // SAFETY: the wrapper has checked that it is a PyOpenCL event, which holds a reference meanwhile.
            unsafe { work.queue.adopt_event(raw) }.map(Some).map_err(error::driver)
        })
    }
}
