//! Finds the machine's platforms and devices, once per process.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_DEFAULT, CL_DEVICE_TYPE_GPU};
use opencl3::error_codes::CL_PLATFORM_NOT_FOUND_KHR;

use super::cl::{self, ClError, Raw, RawHandle, Status, trimmed};
use super::entry::Entry;
use super::{Error, Result, library};
use crate::types::{Capabilities, DeviceKind, KnownDriver, Quirks, Trust};

/// Every available device: GPUs first, then by platform name, then in the driver's order.
///
/// # Errors
/// [`Error::NoDriver`] if there is none.
pub fn devices() -> Result<Vec<Device>> {
    // Loaders and drivers initialise themselves in these calls, and not all of them under a lock.
    static FOUND: OnceLock<Result<Vec<Device>>> = OnceLock::new();
    library::load()?;
    FOUND.get_or_init(discover).clone()
}

/// Every platform that has a device, in the order of [`devices`].
pub fn platforms() -> Result<Vec<Platform>> {
    let mut platforms = Vec::new();
    for device in devices()? {
        if !platforms.contains(device.platform()) {
            platforms.push(device.platform().clone());
        }
    }
    Ok(platforms)
}

fn discover() -> Result<Vec<Device>> {
    let platforms = match opencl3::platform::get_platforms() {
        Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => Vec::new(),
        found => found.map_err(failed("clGetPlatformIDs"))?,
    };
    let mut devices = Vec::new();
    let mut failure = None;
    for described in platforms.into_iter().flat_map(devices_of) {
        match described {
            Ok(device) if device.0.available => devices.push(device),
            Ok(device) => tracing::debug!("skipping {device}, which is not available"),
            // One broken driver or device must not hide the others.
            Err(error) => {
                tracing::warn!("skipping an OpenCL platform or device: {error}");
                failure = Some(error);
            }
        }
    }
    if devices.is_empty() {
        return Err(failure.unwrap_or(Error::NoDriver { reason: "no platform offers an available device" }));
    }
    devices.sort_by_key(|device| (device.kind() != DeviceKind::Gpu, device.platform_name().to_owned()));
    Ok(devices)
}

fn devices_of(platform: cl::Platform) -> Vec<Result<Device>> {
    match platform.get_devices(CL_DEVICE_TYPE_ALL).map_err(failed("clGetDeviceIDs")) {
        Ok(ids) => ids.into_iter().map(Device::describe).collect(),
        Err(error) => vec![Err(error)],
    }
}

/// Names the function of the C API in the error of a call that belongs to no context.
pub(super) fn failed(call: &'static str) -> impl Fn(ClError) -> Error {
    move |ClError(code)| Error::Call { call, code }
}

/// One vendor's implementation of OpenCL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Platform {
    raw: Raw,
    name: Arc<str>,
    version: Arc<str>,
}

impl Platform {
    fn query(platform: cl::Platform) -> Status<Self> {
        let name = trimmed(platform.name()?);
        let version = trimmed(platform.version()?);
        Ok(Self { raw: Raw(platform.id()), name: name.into(), version: version.into() })
    }

    /// Its name, such as `NVIDIA CUDA`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The version of OpenCL that it implements, followed by the vendor's own words.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The `cl_platform_id`.
    pub fn raw(&self) -> RawHandle {
        self.raw.0
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

/// A processor that runs kernels. Two devices of the same model are not equal.
#[derive(Clone, Debug)]
pub struct Device(Arc<Description>);

#[derive(Debug)]
struct Description {
    raw: Raw,
    platform: Platform,
    name: String,
    vendor: String,
    driver_version: String,
    extensions: String,
    kind: DeviceKind,
    available: bool,
    capabilities: Capabilities,
    float_lanes: u32,
    /// The most pixels along each axis of a 2-D and of a 3-D image.
    max_image_sizes: [[usize; 3]; 2],
}

impl Description {
    fn query(device: &cl::Device, platform: Platform) -> Status<Self> {
        let kind = match device.dev_type()? & !CL_DEVICE_TYPE_DEFAULT {
            CL_DEVICE_TYPE_GPU => DeviceKind::Gpu,
            CL_DEVICE_TYPE_CPU => DeviceKind::Cpu,
            // This includes simulators, which claim every type at once.
            _ => DeviceKind::Other,
        };
        // A device without images may refuse these queries.
        let largest_2d = [device.image2d_max_width(), device.image2d_max_height(), Ok(1)];
        let largest_3d =
            [device.image3d_max_width(), device.image3d_max_height(), device.image3d_max_depth()];
        Ok(Self {
            raw: Raw(device.id()),
            platform,
            name: trimmed(device.name()?),
            vendor: trimmed(device.vendor()?),
            driver_version: trimmed(device.driver_version()?),
            extensions: trimmed(device.extensions()?),
            kind,
            available: device.available().unwrap_or(false),
            capabilities: capabilities(device)?,
            float_lanes: device.native_vector_width_float()?,
            max_image_sizes: [largest_2d, largest_3d].map(|axes| axes.map(|pixels| pixels.unwrap_or(0))),
        })
    }
}

/// A feature whose query the driver refuses is one that the device lacks.
fn capabilities(device: &cl::Device) -> Status<Capabilities> {
    let item_sizes = device.max_work_item_sizes()?;
    let alignment_bits = device.mem_base_addr_align()?;
    Ok(Capabilities {
        compute_units: device.max_compute_units()?,
        clock_mhz: device.max_clock_frequency()?,
        doubles: device.double_fp_config().is_ok_and(|config| config != 0),
        images: device.image_support().unwrap_or(false),
        max_work_group_size: device.max_work_group_size()?,
        max_work_item_sizes: std::array::from_fn(|axis| item_sizes.get(axis).copied().unwrap_or(0)),
        local_memory: device.local_mem_size()?,
        memory: device.global_mem_size()?,
        max_allocation: device.max_mem_alloc_size()?,
        max_constant_bytes: device.max_constant_buffer_size()?,
        max_argument_bytes: device.max_parameter_size()?,
        sub_buffer_alignment: (alignment_bits as usize / 8).max(1),
        unified_memory: device.host_unified_memory().unwrap_or(false),
    })
}

impl Device {
    /// Asks the driver about a valid `cl_device_id`.
    pub(super) fn describe(raw: RawHandle) -> Result<Self> {
        let device = cl::Device::new(raw);
        let platform = device.platform().map_err(failed("clGetDeviceInfo"))?;
        let platform = Platform::query(platform.into()).map_err(failed("clGetPlatformInfo"))?;
        let description = Description::query(&device, platform).map_err(failed("clGetDeviceInfo"))?;
        Ok(Self(Arc::new(description)))
    }

    /// The model's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Who makes it.
    pub fn vendor(&self) -> &str {
        &self.0.vendor
    }

    /// The platform that offers it.
    pub fn platform(&self) -> &Platform {
        &self.0.platform
    }

    /// The name of that platform.
    pub fn platform_name(&self) -> &str {
        self.0.platform.name()
    }

    pub(crate) fn trust(&self) -> Trust {
        KnownDriver::of(self.platform_name(), self.name(), self.kind()).trust
    }

    pub(crate) fn quirks(&self) -> &'static Quirks {
        &KnownDriver::of(self.platform_name(), self.name(), self.kind()).quirks
    }

    /// The version of its driver.
    pub fn driver_version(&self) -> &str {
        &self.0.driver_version
    }

    /// Its class. A simulator that claims to be everything is [`DeviceKind::Other`].
    pub fn kind(&self) -> DeviceKind {
        self.0.kind
    }

    /// Its limits and features.
    pub fn capabilities(&self) -> &Capabilities {
        &self.0.capabilities
    }

    /// The extensions that it supports, such as `cl_khr_fp16`.
    pub fn extensions(&self) -> impl Iterator<Item = &str> {
        self.0.extensions.split_whitespace()
    }

    /// The `cl_device_id`.
    pub fn raw(&self) -> RawHandle {
        self.0.raw.0
    }

    /// A guess at peak arithmetic speed, good for ranking only. OpenCL does not say how wide a GPU's
    /// compute unit is: it is about 8 lanes on Intel's and 64 or more on the others.
    pub(super) fn speed(&self) -> u64 {
        let lanes = match self.kind() {
            DeviceKind::Gpu if self.vendor().contains("Intel") => 8,
            DeviceKind::Gpu => 64,
            _ => self.0.float_lanes.max(1),
        };
        let Capabilities { compute_units, clock_mhz, .. } = *self.capabilities();
        u64::from(compute_units) * u64::from(clock_mhz.max(1)) * u64::from(lanes)
    }

    /// Everything about the device and its driver on which a compiled program depends.
    pub(crate) fn fingerprint(&self) -> String {
        let Description { platform, name, driver_version, extensions, .. } = &*self.0;
        [platform.name(), platform.version(), name, driver_version, extensions].join("\n")
    }

    pub(super) fn max_image_size(&self, dims: usize) -> [usize; 3] {
        self.0.max_image_sizes[dims - 2]
    }

    pub(super) fn entry(&self) -> Result<Entry> {
        let quirks = self.quirks();
        Ok(Entry { api: library::load()?, serial: quirks.single_threaded, early_finish: quirks.early_finish })
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.0.raw == other.0.raw
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.raw.hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.name(), self.kind(), self.platform_name())
    }
}
