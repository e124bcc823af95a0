//! What can go wrong in the OpenCL layer.

use std::path::PathBuf;
use std::sync::Arc;

use opencl3::error_codes::error_text;

use crate::types::ImageFormat;

/// The result of an OpenCL operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed OpenCL operation.
#[derive(Clone, thiserror::Error)]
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
    /// A launcher has preloaded another OpenCL than the system's, and the two cannot share a process. See
    /// [`use_preloaded_library`](super::use_preloaded_library).
    #[error("another OpenCL library is preloaded; to use it, set OPENCL_DYLIB_PATH={}", path.display())]
    #[non_exhaustive]
    Preloaded {
        /// Its file.
        path: PathBuf,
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
    /// The driver accepted a launch and then could not run it. Every later wait on that device fails too.
    #[error(
        "the driver failed to run kernel `{kernel}` on {device}; POCL_DEBUG=err makes PoCL say why. \
         The device cannot be used again in this context"
    )]
    #[non_exhaustive]
    LaunchFailed {
        /// The kernel's name.
        kernel: String,
        /// The device's name.
        device: String,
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
    /// A program has no kernel of this name.
    #[error("there is no kernel `{name}` in the {program}{hint}")]
    #[non_exhaustive]
    NoKernel {
        /// The name that was asked for.
        name: String,
        /// The program, as it prints.
        program: String,
        /// Suggests the nearest name, if any is near.
        hint: String,
    },
    /// More memory was asked for than the device allows in one allocation.
    #[error("cannot allocate {bytes} bytes on {device}, which allows {limit} in one allocation")]
    #[non_exhaustive]
    TooLarge {
        /// The device's name.
        device: String,
        /// What was asked for.
        bytes: usize,
        /// The most that it allows.
        limit: u64,
    },
    /// The device has no images or samplers at all.
    #[error("{device} does not support images")]
    #[non_exhaustive]
    NoImages {
        /// The device's name.
        device: String,
    },
    /// The device has no images of this format.
    #[error("{device} has no {dims}-D images of format `{format}`; it has: {}", spaced(supported))]
    #[non_exhaustive]
    UnsupportedFormat {
        /// The device's name.
        device: String,
        /// How many axes the image has.
        dims: usize,
        /// What was asked for.
        format: ImageFormat,
        /// The formats that it has.
        supported: Vec<ImageFormat>,
    },
    /// A program's binary is not whole. Build the program from its source.
    #[error("the binary is damaged, or did not come from `Program::binary`")]
    DamagedBinary,
    /// A program's binary is for something else. Build the program from its source.
    #[error("the binary was built for another device or driver than {device}")]
    #[non_exhaustive]
    ForeignBinary {
        /// The device and the version of its driver.
        device: String,
    },
    /// A request was refused before it reached the driver, for a mistake in the calling code.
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

crate::types::debug_as_display!(Error);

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

fn spaced(formats: &[ImageFormat]) -> String {
    formats.iter().map(ImageFormat::to_string).collect::<Vec<_>>().join(" ")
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
