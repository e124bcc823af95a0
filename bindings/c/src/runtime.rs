//! Chooses devices and threads.

use std::mem::MaybeUninit;

use clflow::opencl::Context;
use clflow::run::{Devices, RuntimeBuilder};
use clflow::{Options, Runtime};

use crate::error::{Failure, Result, clflow_status, guard};
use crate::handle::{self, Object};
use crate::pointer::Text;

/// The devices and threads that pipelines run on.
pub struct clflow_runtime(pub(crate) Runtime);

impl Object for clflow_runtime {
    const KIND: &'static str = "runtime";
}

/// What a `cl_context` points to.
pub enum ClContext {}

/// The settings of a runtime. Zero is the default for each.
#[repr(C)]
pub struct clflow_options {
    /// "gpu", "cpu", or indices such as "0,2". By default it uses every device.
    pub devices: Text,
    /// A cl_context of yours, whose devices it uses. It takes a reference of its own. Outputs then stay on
    /// their devices until they are read.
    pub context: *mut ClContext,
    /// How many threads run host functions, the caller's included. By default there is one for each core.
    pub threads: usize,
    /// The most bytes to use on each device. Data is evicted to the host as needed.
    pub memory_limit: u64,
    /// Whether to time every step, for clflow_pipeline_report. This slows small kernels.
    pub profile: bool,
}

impl clflow_options {
    fn builder(&self) -> Result<RuntimeBuilder> {
        let devices = match (self.devices.optional("devices")?, self.context.is_null()) {
            (None, true) => Devices::All,
            (Some(text), true) => text.parse()?,
            // SAFETY: the caller vouches for the context.
            (None, false) => unsafe { Context::from_raw(self.context.cast()) }?.into(),
            (Some(_), false) => return Err(Failure::refused("give `devices` or a `context`, not both")),
        };
        let mut options = Options::new().download_outputs(self.context.is_null());
        if self.memory_limit > 0 {
            options = options.memory_limit(self.memory_limit);
        }
        let builder = Runtime::builder().devices(devices).options(options).profile(self.profile);
        Ok(if self.threads > 0 { builder.threads(self.threads) } else { builder })
    }
}

/// Makes a runtime. `options` may be null. No driver is loaded until a graph needs a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_runtime_new(
    options: Option<&clflow_options>,
    runtime: Option<&mut MaybeUninit<*mut clflow_runtime>>,
) -> clflow_status {
    handle::create(runtime, || {
        let builder = options.map_or_else(|| Ok(Runtime::builder()), clflow_options::builder)?;
        Ok(clflow_runtime(builder.build()?))
    })
}

/// Frees a runtime. Its pipelines go on working.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_runtime_free(runtime: *mut clflow_runtime) -> clflow_status {
    guard(|| handle::free(runtime))
}
