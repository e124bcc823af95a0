//! Finds the machine's platforms and devices, once per process.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cl3::OpenCl;
use cl3::platform::{CL_PLATFORM_NAME, CL_PLATFORM_VERSION};
use opencl3::device::*;
use opencl3::error_codes::{CL_DEVICE_NOT_FOUND, CL_PLATFORM_NOT_FOUND_KHR};

use super::driver::{Entry, list, query, text, value};
use super::library::api;
use super::object::Raw;
use super::{Error, RawHandle, Result};
use crate::types::{Capabilities, DeviceKind, KnownDriver, Quirks};

/// Every available device: GPUs first, then by platform name, then in the driver's order.
///
/// # Errors
/// [`Error::NoDriver`] if there is none.
pub fn devices() -> Result<Vec<Device>> {
    // Loaders and drivers initialise themselves in these calls, and not all of them under a lock.
    static FOUND: OnceLock<Result<Vec<Device>>> = OnceLock::new();
    api()?;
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
    let api = api()?;
    let platforms = match list(null_mut(), |room, to, len| api.clGetPlatformIDs(room, to, len)) {
        Err(CL_PLATFORM_NOT_FOUND_KHR) => Vec::new(),
        found => found.map_err(failed("clGetPlatformIDs"))?,
    };
    let mut devices = Vec::new();
    let mut failure = None;
    for described in platforms.into_iter().flat_map(|platform| devices_of(api, platform)) {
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

fn devices_of(api: &OpenCl, platform: RawHandle) -> Vec<Result<Device>> {
    match list(null_mut(), |room, to, len| api.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, room, to, len)) {
        Ok(ids) => ids.into_iter().map(Device::describe).collect(),
        Err(CL_DEVICE_NOT_FOUND) => Vec::new(),
        Err(code) => vec![Err(Error::Call { call: "clGetDeviceIDs", code })],
    }
}

fn failed(call: &'static str) -> impl Fn(i32) -> Error {
    move |code| Error::Call { call, code }
}

/// One vendor's implementation of OpenCL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Platform {
    raw: Raw,
    name: Arc<str>,
    version: Arc<str>,
}

impl Platform {
    fn describe(raw: RawHandle) -> Result<Self> {
        let api = api()?;
        let info =
            |name| query!(api.clGetPlatformInfo(raw, name)).map(text).map_err(failed("clGetPlatformInfo"));
        Ok(Self {
            raw: Raw(raw),
            name: info(CL_PLATFORM_NAME)?.into(),
            version: info(CL_PLATFORM_VERSION)?.into(),
        })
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

impl Device {
    /// Asks the driver about a valid `cl_device_id`.
    pub(super) fn describe(raw: RawHandle) -> Result<Self> {
        let api = api()?;
        let info = |name| query!(api.clGetDeviceInfo(raw, name)).map_err(failed("clGetDeviceInfo"));
        let flag = |name| info(name).is_ok_and(|bytes| bytes.iter().any(|&byte| byte != 0));
        let pixels = |name| info(name).map_or(0, value);
        let kind = match value::<u64>(info(CL_DEVICE_TYPE)?) & !CL_DEVICE_TYPE_DEFAULT {
            CL_DEVICE_TYPE_GPU => DeviceKind::Gpu,
            CL_DEVICE_TYPE_CPU => DeviceKind::Cpu,
            // This includes simulators, which claim every type at once.
            _ => DeviceKind::Other,
        };
        let capabilities = Capabilities {
            compute_units: value(info(CL_DEVICE_MAX_COMPUTE_UNITS)?),
            clock_mhz: value(info(CL_DEVICE_MAX_CLOCK_FREQUENCY)?),
            doubles: flag(CL_DEVICE_DOUBLE_FP_CONFIG),
            images: flag(CL_DEVICE_IMAGE_SUPPORT),
            max_work_group_size: value(info(CL_DEVICE_MAX_WORK_GROUP_SIZE)?),
            max_work_item_sizes: value(info(CL_DEVICE_MAX_WORK_ITEM_SIZES)?),
            local_memory: value(info(CL_DEVICE_LOCAL_MEM_SIZE)?),
            memory: value(info(CL_DEVICE_GLOBAL_MEM_SIZE)?),
            max_allocation: value(info(CL_DEVICE_MAX_MEM_ALLOC_SIZE)?),
            max_constant_bytes: value(info(CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE)?),
            max_argument_bytes: value(info(CL_DEVICE_MAX_PARAMETER_SIZE)?),
            sub_buffer_alignment: (value::<u32>(info(CL_DEVICE_MEM_BASE_ADDR_ALIGN)?) as usize / 8).max(1),
            unified_memory: flag(CL_DEVICE_HOST_UNIFIED_MEMORY),
        };
        let platform = std::ptr::with_exposed_provenance_mut(value(info(CL_DEVICE_PLATFORM)?));
        Ok(Self(Arc::new(Description {
            raw: Raw(raw),
            platform: Platform::describe(platform)?,
            name: text(info(CL_DEVICE_NAME)?),
            vendor: text(info(CL_DEVICE_VENDOR)?),
            driver_version: text(info(CL_DRIVER_VERSION)?),
            extensions: text(info(CL_DEVICE_EXTENSIONS)?),
            kind,
            available: flag(CL_DEVICE_AVAILABLE),
            capabilities,
            float_lanes: value(info(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT)?),
            max_image_sizes: [
                [pixels(CL_DEVICE_IMAGE2D_MAX_WIDTH), pixels(CL_DEVICE_IMAGE2D_MAX_HEIGHT), 1],
                [CL_DEVICE_IMAGE3D_MAX_WIDTH, CL_DEVICE_IMAGE3D_MAX_HEIGHT, CL_DEVICE_IMAGE3D_MAX_DEPTH]
                    .map(pixels),
            ],
        })))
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

    pub(crate) fn quirks(&self) -> &'static Quirks {
        &KnownDriver::of(self.platform_name(), self.kind()).quirks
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
        Ok(Entry { api: api()?, serial: quirks.single_threaded, early_finish: quirks.early_finish })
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
