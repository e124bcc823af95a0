//! The devices and threads that pipelines share.

use std::sync::{Arc, OnceLock};

use super::learn::Store;
use super::pool::Pool;
use super::tune::Memo;
use super::{Cluster, Devices, Error, Result};
use crate::opencl::{self, Context};
use crate::plan::{DeviceDescription, Machine, Options};
use crate::types::DeviceKind;

/// Compiles graphs for this machine. Clones share their devices and threads, and any number of
/// threads may use one.
///
/// No driver is loaded until a graph needs a device, and no device is opened until it is used.
#[derive(Clone, Debug)]
pub struct Runtime(Arc<RuntimeInner>);

#[derive(Debug)]
struct RuntimeInner {
    settings: RuntimeBuilder,
    context: OnceLock<opencl::Result<Context>>,
    pool: Pool,
    store: Store,
    tunings: Memo,
}

/// The settings of a [`Runtime`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RuntimeBuilder {
    devices: Devices,
    threads: Option<usize>,
    cluster: Option<Cluster>,
    pub(super) options: Options,
    pub(super) profile: bool,
    pub(super) pin_memory: bool,
    pub(super) runs_once: bool,
    pub(super) learn: bool,
}

impl RuntimeBuilder {
    /// Uses these devices rather than all. A node's pin counts among them.
    pub fn devices(self, devices: impl Into<Devices>) -> Self {
        Self { devices: devices.into(), ..self }
    }

    /// Runs host nodes on this many threads, the caller's included, rather than one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Runs graphs on the selected devices of all the cluster's ranks, numbered rank by rank.
    pub fn cluster(self, cluster: &Cluster) -> Self {
        Self { cluster: Some(cluster.clone()), ..self }
    }

    /// Plans with these options.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Whether pipelines time every step, for [`Pipeline::take_profile`](super::Pipeline::take_profile). This slows small kernels.
    pub fn profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }

    /// Whether host memory that a GPU transfers is pinned, as it is by default. That makes transfers
    /// several times faster, but costs more than it saves on data that moves only once.
    pub fn pin_memory(self, pin_memory: bool) -> Self {
        Self { pin_memory, ..self }
    }

    /// Says that each pipeline will run only once, so that memory is pinned only where a loop or a
    /// memory limit may move it again. More runs still work, with slower transfers.
    pub fn runs_once(self, runs_once: bool) -> Self {
        Self { runs_once, ..self }
    }

    /// Whether pipelines learn their kernels' costs, keep them in the disk cache and plan again, as they
    /// do by default. If not, a plan depends only on the graph and on what the drivers report.
    pub fn learn(self, learn: bool) -> Self {
        Self { learn, ..self }
    }

    /// Makes the runtime.
    ///
    /// # Errors
    /// [`Error::Exhausted`] if the threads cannot be started.
    pub fn build(self) -> Result<Runtime> {
        let threads =
            self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let pool =
            Pool::new(threads).map_err(|error| Error::Exhausted(format!("{threads} threads: {error}")))?;
        Ok(Runtime(Arc::new(RuntimeInner {
            store: Store::new(self.learn),
            tunings: Memo::new(self.learn),
            settings: self,
            context: OnceLock::new(),
            pool,
        })))
    }
}

impl Runtime {
    /// A runtime for every device and core.
    ///
    /// # Errors
    /// As [`RuntimeBuilder::build`].
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts from the settings of [`new`](Self::new).
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder {
            devices: Devices::All,
            threads: None,
            cluster: None,
            options: Options::default(),
            profile: false,
            pin_memory: true,
            runs_once: false,
            learn: true,
        }
    }

    /// The selected devices.
    ///
    /// # Errors
    /// If there is no driver, or no such device.
    pub fn context(&self) -> Result<&Context> {
        self.0
            .context
            .get_or_init(|| self.0.settings.devices.open())
            .as_ref()
            .map_err(|error| error.clone().into())
    }

    /// Describes the host and the selected devices, without opening any. The speeds of a device that
    /// has not been [calibrated](Self::calibrate) are guessed from its size.
    ///
    /// # Errors
    /// As [`context`](Self::context).
    pub fn machine(&self) -> Result<Machine> {
        let describe = |device: &opencl::Device| DeviceDescription {
            platform: device.platform_name().to_owned(),
            ..DeviceDescription::new(device.name(), device.kind(), device.capabilities().clone())
        };
        let mut machine = Machine {
            devices: self.context()?.devices().iter().map(describe).collect(),
            ..self.host_machine()
        };
        self.store().inform(self.context()?, &mut machine);
        Ok(machine)
    }

    /// As [`machine`](Self::machine), after measuring each device that the cache has no speeds for.
    /// That opens it and builds a program, which can take a second or two.
    ///
    /// # Errors
    /// As [`context`](Self::context).
    pub fn calibrate(&self) -> Result<Machine> {
        self.store().calibrate(self.context()?, false);
        self.machine()
    }

    /// As [`calibrate`](Self::calibrate), but measures every device anew.
    ///
    /// # Errors
    /// As [`context`](Self::context).
    pub fn recalibrate(&self) -> Result<Machine> {
        self.store().calibrate(self.context()?, true);
        self.machine()
    }

    /// Copies an input into the host memory that it is uploaded from.
    pub(super) fn copy_input(&self, source: &[u8], target: &mut [u8]) {
        let devices = self.0.context.get().and_then(|context| context.as_ref().ok()).map(Context::devices);
        let has_gpu = devices
            .unwrap_or_default()
            .iter()
            .any(|device| !device.capabilities().unified_memory && device.kind() == DeviceKind::Gpu);
        self.pool().copy(source, target, has_gpu);
    }

    pub(super) fn tunings(&self) -> &Memo {
        &self.0.tunings
    }

    pub(super) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(super) fn host_machine(&self) -> Machine {
        Machine { host_threads: self.pool().threads(), ..Machine::default() }
    }

    pub(super) fn cluster(&self) -> Option<&Cluster> {
        self.0.settings.cluster.as_ref()
    }

    /// Refuses `what` in a cluster.
    pub(super) fn check_alone(&self, what: &str) -> Result<()> {
        self.cluster()
            .map_or(Ok(()), |_| Err(Error::Cluster(format!("{what} needs a runtime without a cluster"))))
    }

    /// This process's number in its cluster; 0 without one.
    pub(super) fn rank(&self) -> usize {
        self.cluster().map_or(0, Cluster::rank)
    }

    pub(super) fn settings(&self) -> &RuntimeBuilder {
        &self.0.settings
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.0.pool
    }
}
