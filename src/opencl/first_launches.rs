//! Finds the launches that PoCL fails without a word from `clFinish` or from any later command.
//!
//! PoCL compiles and loads a kernel when it first runs at a shape. If that goes wrong, only the launch's own
//! event says so. The first launch at each shape is therefore watched until it is over.
//!
//! Invariant: once one has failed, so does every wait on its device. Nothing says which data it left stale.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use opencl3::event::CL_COMPLETE;
use parking_lot::Mutex;

use super::cl::{self, RawHandle};
use super::driver::Driver;
use super::entry::Entry;
use super::{Device, Error, Result};

/// One device's first launches that are not known to have ended well.
#[derive(Default)]
pub(super) struct FirstLaunches {
    /// Spares a wait the lock.
    has_any: AtomicBool,
    launches: Mutex<Vec<Launch>>,
}

struct Launch {
    kernel: String,
    /// Not an [`Event`](super::Event), which would keep its own session alive.
    event: ManuallyDrop<cl::Event>,
    entry: Entry,
}

impl FirstLaunches {
    /// Watches a launch of `kernel`, and takes over this reference to its event.
    pub fn watch(&self, driver: &Driver, kernel: &str, event: RawHandle) {
        let event = ManuallyDrop::new(cl::Event::new(event));
        let mut launches = self.launches.lock();
        launches.push(Launch { kernel: kernel.to_owned(), event, entry: driver.entry });
        self.has_any.store(true, Release);
    }

    /// Fails if a watched launch has, and forgets those that ended well.
    pub fn check(&self, driver: &Driver, device: &Device) -> Result<()> {
        if !self.has_any.load(Acquire) {
            return Ok(());
        }
        // The gate comes first, since a fork may have left the lock held.
        match driver.call("clGetEventInfo", || Ok(self.failed_kernel()))? {
            Some(kernel) => Err(Error::LaunchFailed { kernel, device: device.name().to_owned() }),
            None => Ok(()),
        }
    }

    fn failed_kernel(&self) -> Option<String> {
        let mut launches = self.launches.lock();
        launches.retain(|launch| launch.state() != Some(CL_COMPLETE));
        self.has_any.store(!launches.is_empty(), Release);
        let failed = launches.iter().find(|launch| launch.state().is_some_and(|state| state < CL_COMPLETE));
        failed.map(|launch| launch.kernel.clone())
    }
}

impl Launch {
    /// `CL_QUEUED` down to `CL_COMPLETE`, or below that the code of a failure.
    fn state(&self) -> Option<i32> {
        self.event.command_execution_status().ok().map(|state| state.0)
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        self.entry.manage(|api| _ = api.clReleaseEvent(self.event.get()));
    }
}
