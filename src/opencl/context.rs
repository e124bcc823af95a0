//! A list of devices, each opened on first use, and what is true of all their objects together.
//!
//! The methods that make programs, memory and samplers live beside those objects.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use opencl3::context::context::{CL_CONTEXT_DEVICES, CL_CONTEXT_PLATFORM, create_context, get_context_info};
use parking_lot::Mutex;

use super::cl::{self, ClError, RawHandle};
use super::device::failed;
use super::driver::{Driver, Gate};
use super::error::ensure;
use super::handlers::park_notice;
use super::lazy::Lazy;
use super::object::{Handle, Object, Session};
use super::program::Programs;
use super::registry::Kind;
use super::{Device, Error, HandlerId, LiveObjects, Platform, Queue, Result, cache_dir, devices};
use crate::types::DeviceKind;

/// A list of devices, possibly of several platforms, and the owner of their OpenCL objects.
///
/// Each device gets its own `cl_context` when it is first used, so listing a device costs nothing.
/// Methods name a device by its index in [`devices`](Self::devices). Clones are equal and share
/// everything, and any thread may use one.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    devices: Vec<Device>,
    slots: Vec<Slot>,
    gate: Arc<Gate>,
    cache_dir: Mutex<Option<PathBuf>>,
}

/// What a context keeps for one device.
#[derive(Default)]
pub(super) struct Slot {
    pub programs: Programs,
    pub default_queue: Lazy<Queue>,
    pub pinned_queue: Mutex<Weak<Object<cl::CommandQueue>>>,
    session: Lazy<Arc<Session>>,
}

impl Context {
    /// A context of every device, in the order of [`devices()`].
    pub fn all() -> Result<Self> {
        Self::from_devices(&devices()?)
    }

    /// A context of every device of these kinds.
    pub fn from_kinds(kinds: &[DeviceKind]) -> Result<Self> {
        let names: Vec<_> = kinds.iter().map(DeviceKind::to_string).collect();
        Self::matching(format!("device of kind `{}`", names.join("` or `")), |device| {
            kinds.contains(&device.kind())
        })
    }

    /// A context of every device of one platform.
    pub fn from_platform(platform: &Platform) -> Result<Self> {
        Self::matching(format!("device of platform `{platform}`"), |device| device.platform() == platform)
    }

    fn matching(wanted: String, keep: impl Fn(&Device) -> bool) -> Result<Self> {
        let all = devices()?;
        let chosen: Vec<_> = all.iter().filter(|device| keep(device)).cloned().collect();
        if chosen.is_empty() { Err(no_device(wanted, &all)) } else { Self::from_devices(&chosen) }
    }

    /// A context of these devices, in this order. A device listed twice acts as two, each with its
    /// own memory objects.
    pub fn from_devices(devices: &[Device]) -> Result<Self> {
        ensure!(!devices.is_empty(), "a context needs at least one device");
        Ok(Self(Arc::new(Shared {
            devices: devices.to_vec(),
            slots: devices.iter().map(|_| Slot::default()).collect(),
            gate: Arc::default(),
            cache_dir: Mutex::new(cache_dir()),
        })))
    }

    /// A context over a `cl_context` that the application already has, with all of its devices.
    /// It takes a reference of its own, so the caller keeps and releases theirs.
    ///
    /// # Safety
    /// `raw` must be a valid `cl_context`.
    pub unsafe fn from_raw(raw: RawHandle) -> Result<Self> {
        ensure!(!raw.is_null(), "the cl_context is null");
        let known = devices()?;
        let ids =
            get_context_info(raw, CL_CONTEXT_DEVICES).map_err(ClError).map_err(failed("clGetContextInfo"))?;
        let mut devices = Vec::new();
        for id in ids.to_vec_intptr() {
            let id: RawHandle = std::ptr::with_exposed_provenance_mut(id as usize);
            // A sub-device is not among the known ones.
            devices.push(match known.iter().find(|device| device.raw() == id) {
                Some(device) => device.clone(),
                None => Device::describe(id)?,
            });
        }
        let context = Self::from_devices(&devices)?;
        for index in 0..devices.len() {
            context.open(index, |driver| Handle::adopt(driver, Kind::Context, raw, native_context))?;
        }
        Ok(context)
    }

    /// Its devices.
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// The index of the device with the highest peak speed, as estimated from compute units, their
    /// width and the clock rate. The first wins a tie.
    pub fn fastest_device(&self) -> usize {
        self.fastest(|_| true).unwrap_or(0)
    }

    /// Like [`fastest_device`](Self::fastest_device), among the devices of one kind.
    pub fn fastest_device_of(&self, kind: DeviceKind) -> Option<usize> {
        self.fastest(|device| device.kind() == kind)
    }

    fn fastest(&self, keep: impl Fn(&Device) -> bool) -> Option<usize> {
        let candidates = self.devices().iter().enumerate().filter(|(_, device)| keep(device));
        candidates.rev().max_by_key(|(_, device)| device.speed()).map(|(index, _)| index)
    }

    /// The `cl_context` of one device, which this opens. It is valid until the context and all its
    /// objects are dropped, or it is released.
    pub fn raw(&self, device: usize) -> Result<RawHandle> {
        self.session(device)?.context.checked_raw()
    }

    /// Makes a new in-order queue. With `profiling`, its events have [times](super::Event::times).
    pub fn queue(&self, device: usize, profiling: bool) -> Result<Queue> {
        super::queue::create(self.session(device)?, Kind::Queue, profiling).map(Queue::new)
    }

    /// The device's one shared queue. Typed buffers and images read and write on it, so they see the
    /// work enqueued here without any event.
    pub fn default_queue(&self, device: usize) -> Result<Queue> {
        self.slot(device)?.default_queue.get_or_make(|| self.queue(device, false)).cloned()
    }

    /// Where compiled programs are kept between runs. It starts as `CLFLOW_CACHE_DIR`, or else
    /// `clflow` in the user's cache folder.
    pub fn cache_dir(&self) -> Option<PathBuf> {
        self.0.cache_dir.lock().clone()
    }

    /// Moves the disk cache for later builds. `None` turns it off.
    pub fn set_cache_dir(&self, dir: Option<PathBuf>) {
        *self.0.cache_dir.lock() = dir;
    }

    /// Calls `handler` for every call that the driver fails, every failed build, and every message
    /// that the driver sends. The error is still returned to the caller.
    ///
    /// Handlers run in the order added, on the thread whose call failed or waited, and may use the
    /// context. A handler that panics does not stop the others.
    pub fn add_error_handler(&self, handler: impl Fn(&Error) + Send + Sync + 'static) -> HandlerId {
        self.0.gate.handlers.add(Arc::new(handler))
    }

    /// Removes that handler and no other. Returns whether it was there.
    pub fn remove_error_handler(&self, handler: HandlerId) -> bool {
        self.0.gate.handlers.remove(handler)
    }

    /// Waits for all enqueued work, then releases every object at once, whoever holds it. From then
    /// on, using the context or its objects gives [`Error::Released`], on any thread.
    ///
    /// [`Pinned`](super::Pinned) memory stays valid, and it and events are freed when dropped.
    pub fn release(&self) {
        self.0.gate.close();
    }

    /// Whether [`release`](Self::release) has been called.
    pub fn is_released(&self) -> bool {
        matches!(self.0.gate.check_open(), Err(Error::Released))
    }

    /// How many OpenCL objects are alive, by kind.
    pub fn live_objects(&self) -> LiveObjects {
        self.0.gate.objects.count(self.0.gate.events.load(Relaxed))
    }

    pub(super) fn gate(&self) -> &Gate {
        &self.0.gate
    }

    pub(super) fn slot(&self, device: usize) -> Result<&Slot> {
        self.0.gate.check_open()?;
        self.0.slots.get(device).ok_or_else(|| no_device(format!("device {device}"), self.devices()))
    }

    /// Opens a device, unless it is open.
    pub(super) fn session(&self, device: usize) -> Result<&Arc<Session>> {
        self.open(device, |driver| {
            let device = &self.devices()[device];
            let properties = [CL_CONTEXT_PLATFORM, device.platform().raw().expose_provenance() as isize, 0];
            let key = driver.gate.handlers.key();
            Handle::new(driver, Kind::Context, "clCreateContext", || {
                let raw = create_context(&[device.raw()], properties.as_ptr(), Some(park_notice), key)?;
                Ok(native_context(raw))
            })
        })
    }

    fn open(
        &self,
        index: usize,
        context: impl FnOnce(&Driver) -> Result<Handle<cl::Context>>,
    ) -> Result<&Arc<Session>> {
        self.slot(index)?.session.get_or_make(|| {
            let device = self.devices()[index].clone();
            let driver = Driver { gate: self.0.gate.clone(), entry: device.entry()? };
            Ok(Arc::new(Session {
                context: context(&driver)?,
                index,
                device,
                downloads: Default::default(),
                first_launches: Default::default(),
            }))
        })
    }
}

/// It lists no devices, because it is never dropped and the list would leak.
fn native_context(raw: RawHandle) -> cl::Context {
    cl::Context::new(raw, &[])
}

fn no_device(wanted: String, devices: &[Device]) -> Error {
    let found = devices.iter().enumerate().map(|(index, device)| format!("{index}: {device}")).collect();
    Error::NoDevice { wanted, found }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl Hash for Context {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.devices().iter().map(Device::to_string).collect();
        let state = if self.is_released() { "released " } else { "" };
        write!(f, "{state}context of {}", names.join(", "))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({self})")
    }
}
