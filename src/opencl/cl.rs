//! opencl3's types, as `cl::Context` beside our `Context`, and the raw handles inside them.
//!
//! Objects are made and queried through these types. Three kinds of call go to cl3's table of entry
//! points instead, because opencl3's form of them is wrong for us:
//!
//! - Commands. opencl3 asks for an event for each, which can double the cost of a small launch.
//! - Setting an argument. opencl3 takes its size from a Rust type, and we learn it at run time.
//! - Retaining and releasing. opencl3's types cannot be cloned, and their `Drop` panics if the driver
//!   fails. So they are held in `ManuallyDrop`, and the registry releases them.

pub use opencl3::command_queue::CommandQueue;
pub use opencl3::context::Context;
pub use opencl3::device::Device;
pub use opencl3::error_codes::ClError;
use opencl3::error_codes::{CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE};
pub use opencl3::event::Event;
pub use opencl3::kernel::Kernel;
pub use opencl3::memory::{ClMem, Image, Sampler};
pub use opencl3::platform::Platform;
pub use opencl3::program::Program;

/// Any `cl_mem`. Its elements are bytes, so opencl3's counts and offsets agree.
pub type Memory = opencl3::memory::Buffer<u8>;

/// A handle of the C API, such as a `cl_mem` or a `cl_event`. All of them are this pointer type.
pub type RawHandle = *mut std::ffi::c_void;

/// The result of a call, with the driver's code as the error.
pub type Status<T = ()> = Result<T, ClError>;

/// Turns what an entry of cl3's table returned into a result. `None` means that the library lacks it.
#[inline]
pub fn status(code: Option<i32>) -> Status {
    match code {
        Some(CL_SUCCESS) => Ok(()),
        Some(code) => Err(ClError(code)),
        None => Err(ClError(DLOPEN_FUNCTION_NOT_AVAILABLE)),
    }
}

/// A string of the driver's, without the padding that some drivers give it.
pub fn trimmed(text: String) -> String {
    text.trim_matches(|c: char| c == '\0' || c.is_whitespace()).to_owned()
}

/// One of opencl3's types that stands for an object of the driver.
pub trait Native {
    fn raw(&self) -> RawHandle;
}

macro_rules! natives {
    ($($type:ty),*) => {$(
        impl Native for $type {
            #[inline]
            fn raw(&self) -> RawHandle {
                self.get()
            }
        }
    )*};
}
natives!(Context, CommandQueue, Program, Kernel, Memory, Sampler);

/// A handle of the C API that may cross threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Raw(pub RawHandle);

// SAFETY: every OpenCL call is thread-safe except setting a kernel's arguments, which our `Kernel` does
// only through `&mut self`. Drivers that fall short of this are serialised by `Entry`.
unsafe impl Send for Raw {}
// SAFETY: as for `Send`.
unsafe impl Sync for Raw {}
