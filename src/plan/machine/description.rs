//! A description of the processors that a plan may use.

use serde::{Deserialize, Serialize};

use crate::plan::cost::Learned;
use crate::plan::options::Options;
use crate::types::whole;
use crate::types::{Capabilities, DeviceKind, KnownDriver, Quirks, Site, Trust};

/// The most devices, and the most hosts, in one machine.
const MAX_DEVICES: usize = 4096;

/// Hosts and OpenCL devices. As JSON this is a machine file, which `clflow devices --json` writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Machine {
    /// The version of the file format, which is 1.
    #[serde(deserialize_with = "whole::one")]
    pub version: u32,
    /// How many host nodes one host runs at once.
    #[serde(deserialize_with = "whole::one")]
    pub host_threads: usize,
    /// How many hosts there are. With more than one, each device names its own.
    #[serde(deserialize_with = "whole::one")]
    pub hosts: usize,
    /// The link between any two hosts.
    pub network: Connection,
    /// The devices, in the order of their indices.
    pub devices: Vec<DeviceDescription>,
    #[serde(skip)]
    pub(crate) learned: Learned,
}

/// One device of a [`Machine`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DeviceDescription {
    /// Its name.
    pub name: String,
    /// The name of its OpenCL platform.
    pub platform: String,
    /// Its class.
    pub kind: DeviceKind,
    /// The host that it is attached to.
    #[serde(deserialize_with = "whole::one")]
    pub host: usize,
    /// Its limits and features.
    pub capabilities: Capabilities,
    /// How fast it is.
    pub speed: Speed,
    /// The link between it and its host.
    pub link: Connection,
    /// The names of programs that do not build for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cannot_build: Vec<String>,
}

/// How fast a device is, roughly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Speed {
    /// Microseconds per kernel, when tiny ones are queued back to back.
    pub launch_us: f64,
    /// Billions of `float` operations a second, with every compute unit busy.
    pub gflops: f64,
    /// Gigabytes a second to and from its own memory.
    pub memory_gb_s: f64,
}

/// A link that data crosses.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Connection {
    /// Gigabytes a second, each way.
    pub gb_s: f64,
    /// Microseconds until the other side knows of the smallest transfer.
    pub latency_us: f64,
}

impl Default for Machine {
    /// One host with no devices.
    fn default() -> Self {
        let network = Connection { gb_s: 12.0, latency_us: 5.0 };
        Self {
            version: 1,
            host_threads: 8,
            hosts: 1,
            network,
            devices: Vec::new(),
            learned: Learned::default(),
        }
    }
}

impl Default for DeviceDescription {
    /// A mid-range GPU.
    fn default() -> Self {
        Self {
            name: "GPU".into(),
            platform: String::new(),
            kind: DeviceKind::Gpu,
            host: 0,
            capabilities: Capabilities::default(),
            speed: Speed::default(),
            link: Connection::default(),
            cannot_build: Vec::new(),
        }
    }
}

impl Default for Speed {
    fn default() -> Self {
        Self { launch_us: 5.0, gflops: 15_000.0, memory_gb_s: 450.0 }
    }
}

impl Default for Connection {
    fn default() -> Self {
        Self { gb_s: 24.0, latency_us: 15.0 }
    }
}

impl DeviceDescription {
    /// Describes a device, guessing its speed from its size.
    pub fn new(name: &str, kind: DeviceKind, capabilities: Capabilities) -> Self {
        let units = f64::from(capabilities.compute_units.max(1));
        let (speed, link) = match kind {
            DeviceKind::Gpu => (
                Speed { launch_us: 5.0, gflops: 375.0 * units, memory_gb_s: 12.0 * units },
                Connection::default(),
            ),
            DeviceKind::Cpu => (
                Speed { launch_us: 6.0, gflops: 15.0 * units, memory_gb_s: 10.0 * units.sqrt() },
                Connection { gb_s: 8.0, latency_us: 30.0 },
            ),
            DeviceKind::Other => (
                Speed { launch_us: 200.0, gflops: 0.01, memory_gb_s: 0.01 },
                Connection { gb_s: 2.0, latency_us: 50.0 },
            ),
        };
        Self { name: name.to_owned(), kind, capabilities, speed, link, ..Self::default() }
    }

    /// What generated kernels may do on it.
    pub(crate) fn trust(&self) -> Trust {
        KnownDriver::of(&self.platform, &self.name, self.kind).trust
    }

    pub(crate) fn quirks(&self) -> Quirks {
        KnownDriver::of(&self.platform, &self.name, self.kind).quirks
    }

    /// How many queues a plan may use on it for kernels.
    pub(crate) fn queues(&self, options: &Options) -> u8 {
        /// With more, the core that a second queue costs is under an eighth, and overlap may win that back.
        const FEW_CORES: u32 = 8;
        let prefers_one =
            self.quirks().works_on_waiting_thread && self.capabilities.compute_units <= FEW_CORES;
        if prefers_one && !options.are_queues_chosen { 1 } else { options.queues }
    }

    /// Whether the two differ only in their hosts.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.speed, self.link, self.kind, &self.name, &self.platform)
            == (other.speed, other.link, other.kind, &other.name, &other.platform)
            && (&self.capabilities, &self.cannot_build) == (&other.capabilities, &other.cannot_build)
    }
}

/// A machine description that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad machine description: {0}")]
pub struct MachineError(String);

impl Machine {
    /// One host with `count` equal mid-range GPUs.
    pub fn with_gpus(count: usize) -> Self {
        Self { devices: vec![DeviceDescription::default(); count], ..Self::default() }
    }

    /// Reads the text of a machine file.
    pub fn from_json(text: &str) -> Result<Self, MachineError> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let machine: Self = serde_json::from_str(text).map_err(|error| MachineError(error.to_string()))?;
        machine.validate().map(|()| machine)
    }

    /// The text of a machine file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a machine has only strings for keys")
    }

    /// Checks that every number is in range. Planning does this too.
    pub fn validate(&self) -> Result<(), MachineError> {
        let require =
            |holds: bool, why: &dyn Fn() -> String| holds.then_some(()).ok_or_else(|| MachineError(why()));
        let usable = |link: Connection| link.gb_s > 0.0 && (0.0..f64::INFINITY).contains(&link.latency_us);
        require(self.version == 1, &|| format!("this release reads version 1, not {}", self.version))?;
        require(self.devices.len() <= MAX_DEVICES && (1..=MAX_DEVICES).contains(&self.hosts), &|| {
            format!("there can be 1 to {MAX_DEVICES} hosts and up to {MAX_DEVICES} devices")
        })?;
        require(self.host_threads > 0, &|| "`host_threads` must be at least 1".into())?;
        require(usable(self.network), &|| {
            "`network` needs a speed above 0 and a latency of 0 or more".into()
        })?;
        for (index, device) in self.devices.iter().enumerate() {
            let Speed { launch_us, gflops, memory_gb_s } = device.speed;
            let limits = &device.capabilities;
            require(device.host < self.hosts, &|| {
                format!("device {index} is on host {}, but `hosts` is {}", device.host, self.hosts)
            })?;
            require(
                usable(device.link)
                    && gflops > 0.0
                    && memory_gb_s > 0.0
                    && (0.0..f64::INFINITY).contains(&launch_us),
                &|| format!("device {index} needs speeds above 0 and latencies of 0 or more"),
            )?;
            require(limits.compute_units > 0 && limits.sub_buffer_alignment.is_power_of_two(), &|| {
                format!("device {index} needs a compute unit, and a power of two for `sub_buffer_alignment`")
            })?;
        }
        Ok(())
    }

    /// Every device, as a site.
    pub(crate) fn device_sites(&self) -> impl Iterator<Item = Site> + use<> {
        (0..self.devices.len() as u16).map(Site::Device)
    }

    /// For each device, the first that runs on the same hardware. A host's CPU devices share its cores.
    pub(crate) fn engines(&self) -> Vec<usize> {
        let mut cpus = vec![None; self.hosts];
        let engine = |(index, device): (usize, &DeviceDescription)| match device.kind {
            DeviceKind::Cpu => *cpus[device.host].get_or_insert(index),
            _ => index,
        };
        self.devices.iter().enumerate().map(engine).collect()
    }

    /// The first device of each model.
    pub(crate) fn models(&self) -> Vec<usize> {
        let mut models = Vec::<usize>::new();
        for (index, device) in self.devices.iter().enumerate() {
            if !models.iter().any(|&known| self.devices[known].is_like(device)) {
                models.push(index);
            }
        }
        models
    }

    /// The host that a site is, or is attached to.
    #[inline]
    pub(crate) fn host_of(&self, site: Site) -> Site {
        Site::Host(self.rank_of(site))
    }

    /// The number of that host.
    #[inline]
    pub(crate) fn rank_of(&self, site: Site) -> u16 {
        match site {
            Site::Host(rank) => rank,
            Site::Device(device) => self.devices[usize::from(device)].host as u16,
        }
    }

    /// The devices of one host, in a machine that lists them host by host.
    pub(crate) fn devices_of(&self, host: usize) -> std::ops::Range<usize> {
        let before = |host| self.devices.partition_point(|device| device.host < host);
        before(host)..before(host + 1)
    }

    /// The way between two sites, all hops together. Devices exchange data through their hosts.
    pub(crate) fn route(&self, from: Site, to: Site) -> Connection {
        let ends = [from, to].into_iter().filter_map(Site::device).map(|device| self.devices[device].link);
        let hops = ends.chain((self.host_of(from) != self.host_of(to)).then_some(self.network));
        let (per_gb, latency_us) = (hops.filter(|_| from != to))
            .fold((0.0, 0.0), |(per_gb, latency), hop| (per_gb + 1.0 / hop.gb_s, latency + hop.latency_us));
        Connection { gb_s: 1.0 / per_gb, latency_us }
    }
}
