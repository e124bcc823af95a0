//! What can go wrong in the OpenCL layer.

use std::path::PathBuf;
use std::sync::Arc;

use opencl3::error_codes::error_text;

/// The result of an OpenCL operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed OpenCL operation.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The machine has no OpenCL library, or no driver with a device.
    #[error(
        "no OpenCL driver found ({reason}); install your GPU vendor's driver, or one for the CPU, \
         such as with `apt install pocl-opencl-icd ocl-icd-libopencl1`"
    )]
    NoDriver {
        /// What is missing.
        reason: &'static str,
    },
    /// No device is of the kind or platform asked for.
    #[error("there is no {wanted}; the devices are: {}", found.join(", "))]
    NoDevice {
        /// What was asked for.
        wanted: String,
        /// The devices that there are.
        found: Vec<String>,
    },
    /// The driver refused a call, or the command that it enqueued failed.
    #[error("{call} failed with {} ({code})", error_text(*code))]
    Call {
        /// The function of the C API.
        call: &'static str,
        /// Its error code.
        code: i32,
    },
    /// A program did not compile.
    #[error("the program does not build for {device}:\n{log}")]
    #[non_exhaustive]
    Build {
        /// The device's name.
        device: String,
        /// What the compiler said.
        log: String,
    },
    /// A source file could not be read, or a header could not be handed to the compiler.
    #[error("cannot use `{}`: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: Arc<std::io::Error>,
    },
    /// A request was refused before it reached the driver. The text says why.
    #[error("{0}")]
    Invalid(String),
    /// A message that the driver sent of its own accord. Only error handlers see these.
    #[error("the driver reports: {0}")]
    Notice(String),
    /// The object's context has been [released](super::Context::release).
    #[error("the OpenCL context has been released")]
    Released,
    /// This process was forked from one that had used OpenCL, and drivers do not survive that.
    #[error(
        "OpenCL cannot be used in a process that was forked after its parent had used it; \
         fork first, or start the child as a new program"
    )]
    Forked,
}

impl Error {
    /// Whether the device or the host ran out of memory, so that freeing some may help.
    pub fn is_out_of_memory(&self) -> bool {
        use opencl3::error_codes::{
            CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES,
        };
        matches!(
            self,
            Self::Call {
                code: CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY,
                ..
            }
        )
    }

    pub(super) fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause: Arc::new(cause) }
    }
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::opencl::Error::Invalid(format!($($message)*)));
        }
    };
}
pub(super) use ensure;
