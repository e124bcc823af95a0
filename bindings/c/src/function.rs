//! Calls the user's host functions, library calls and callbacks.

use std::ffi::{c_char, c_int, c_void};

use clflow::graph::{BufferInfo, Completion, HostCall, HostError, HostResult, HostView};
use clflow::opencl::{Event, Foreign, Memory};
use clflow::{Number, Status};

use crate::error::{Result, replace_last_error};
use crate::pipeline::ClMem;
use crate::pointer::{required, to_c};

/// One argument of a host function, which lasts for the call.
#[repr(C)]
pub struct clflow_view {
    /// The elements that a buffer's access covers. Do not write them unless `writable`. Null for a scalar.
    pub data: *mut c_void,
    /// How many elements there are.
    pub count: usize,
    /// The bytes in each.
    pub element_size: usize,
    /// Whether the access writes.
    pub writable: bool,
    /// A scalar's value, cut to the nearest integer towards 0 that fits.
    pub integer: i64,
    /// A scalar's value.
    pub real: f64,
}

/// A host function. It returns 0, or anything else to fail the run; see clflow_fail. It may be called on any
/// thread, and beside other nodes. It must not throw or longjmp out.
pub type clflow_host_function =
    Option<unsafe extern "C-unwind" fn(args: *const clflow_view, count: usize, user: *mut c_void) -> c_int>;

/// What a `cl_command_queue` points to.
pub enum ClQueue {}

/// What your own OpenCL code is given when its turn on a device comes. It lasts for the call.
#[repr(C)]
pub struct clflow_turn {
    /// An in-order cl_command_queue. Enqueue all of your work here, and do not wait for it.
    pub queue: *mut ClQueue,
    /// The cl_mem of each buffer among the arguments, in order. It may have more bytes than the buffer.
    pub memory: *const *mut ClMem,
    /// How many elements each of those buffers has.
    pub lengths: *const usize,
    /// How many buffers there are.
    pub memory_count: usize,
    /// The arguments that are scalars, in order.
    pub scalars: *const clflow_view,
    /// How many of those there are.
    pub scalar_count: usize,
}

/// Enqueues OpenCL work, such as a library's. It is called, and fails, as a host function does.
pub type clflow_foreign_function =
    Option<unsafe extern "C-unwind" fn(turn: *const clflow_turn, user: *mut c_void) -> c_int>;

/// How a node ended.
#[repr(C)]
pub enum clflow_ending {
    /// It ran to its end.
    CLFLOW_NODE_DONE = 0,
    /// It failed.
    CLFLOW_NODE_FAILED = 1,
    /// It did not run: something that it needs failed, its branch was not taken, or an update had no need.
    CLFLOW_NODE_SKIPPED = 2,
    /// It did not run, because the run was cancelled.
    CLFLOW_NODE_CANCELLED = 3,
}

/// Hears that a node has ended. It is called as a host function is.
pub type clflow_callback =
    Option<unsafe extern "C-unwind" fn(node: *const c_char, ending: clflow_ending, user: *mut c_void)>;

struct User(*mut c_void);

// SAFETY: the pointer is only handed back to C, whose functions are told that any thread may call them.
unsafe impl Send for User {}
// SAFETY: as above.
unsafe impl Sync for User {}

impl User {
    /// A closure that named the field would capture only the bare pointer.
    fn get(&self) -> *mut c_void {
        self.0
    }
}

impl clflow_view {
    fn new(view: HostView<'_>) -> Self {
        match view {
            HostView::Read(info, bytes) => Self::buffer(info, bytes.as_ptr().cast_mut(), bytes.len(), false),
            HostView::Write(info, bytes) => Self::buffer(info, bytes.as_mut_ptr(), bytes.len(), true),
            HostView::Scalar(value) => {
                let integer = match value {
                    Number::Int(value) => value.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
                    Number::Float(value) => value as i64,
                };
                let data = std::ptr::null_mut();
                Self { data, count: 0, element_size: 0, writable: false, integer, real: value.to_f64() }
            }
        }
    }

    fn buffer(info: BufferInfo<'_>, data: *mut u8, bytes: usize, writable: bool) -> Self {
        let element_size = info.element_type().size();
        Self { data: data.cast(), count: bytes / element_size, element_size, writable, integer: 0, real: 0.0 }
    }
}

pub(crate) fn host(
    function: clflow_host_function,
    user: *mut c_void,
) -> Result<impl Fn(&mut HostCall<'_>) -> HostResult + Send + Sync + 'static> {
    let function = required(function, "function")?;
    let user = User(user);
    Ok(move |call: &mut HostCall<'_>| {
        let views: Vec<_> = call.views()?.into_iter().map(clflow_view::new).collect();
        // SAFETY: the caller vouched for the function, and `call` lends the views until it returns.
        outcome(|| unsafe { function(views.as_ptr(), views.len(), user.get()) })
    })
}

pub(crate) fn foreign(
    function: clflow_foreign_function,
    user: *mut c_void,
) -> Result<impl Fn(Foreign<'_>) -> std::result::Result<Option<Event>, HostError> + Send + Sync + 'static> {
    let function = required(function, "function")?;
    let user = User(user);
    Ok(move |call: Foreign<'_>| {
        let memory = call.memory.iter().map(Memory::raw).collect::<clflow::opencl::Result<Vec<_>>>()?;
        let lengths: Vec<usize> = call.shapes.iter().map(|shape| shape.iter().product()).collect();
        let scalars: Vec<_> =
            call.scalars.iter().map(|&value| clflow_view::new(HostView::Scalar(value))).collect();
        let turn = clflow_turn {
            queue: call.queue.raw()?.cast(),
            memory: memory.as_ptr().cast(),
            lengths: lengths.as_ptr(),
            memory_count: memory.len(),
            scalars: scalars.as_ptr(),
            scalar_count: scalars.len(),
        };
        // SAFETY: the caller vouched for the function, and all that `turn` points to outlives the call.
        outcome(|| unsafe { function(&turn, user.get()) }).map(|()| None)
    })
}

/// Calls a function of the user's. Its errors are kept apart from those of the thread that it borrows.
fn outcome(call: impl FnOnce() -> c_int) -> HostResult {
    let outer = replace_last_error("");
    let code = call();
    let reason = replace_last_error(&outer);
    match code {
        0 => Ok(()),
        _ if reason.is_empty() => Err(format!("it returned {code}").into()),
        _ => Err(reason.into()),
    }
}

pub(crate) fn callback(
    callback: clflow_callback,
    user: *mut c_void,
) -> Result<impl Fn(&Completion<'_>) + Send + Sync + 'static> {
    let callback = required(callback, "callback")?;
    let user = User(user);
    Ok(move |completion: &Completion<'_>| {
        let ending = match completion.status {
            Status::Done => clflow_ending::CLFLOW_NODE_DONE,
            Status::Failed => clflow_ending::CLFLOW_NODE_FAILED,
            Status::Skipped => clflow_ending::CLFLOW_NODE_SKIPPED,
            Status::Cancelled => clflow_ending::CLFLOW_NODE_CANCELLED,
        };
        let node = to_c(completion.node);
        // SAFETY: the caller vouched for the function, and `node` outlives the call.
        unsafe { callback(node.as_ptr(), ending, user.get()) }
    })
}
