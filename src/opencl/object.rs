//! Ownership of the driver's objects: each is one of opencl3's, which the context's registry releases.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::cl::{self, Native, RawHandle, Status};
use super::downloads::PendingDownloads;
use super::driver::Driver;
use super::error::ensure;
use super::first_launches::FirstLaunches;
use super::registry::{Kind, unique_id};
use super::{Device, Result};

/// One reference to an object of the driver.
pub(super) struct Handle<T> {
    pub driver: Driver,
    pub id: u64,
    kind: Kind,
    native: ManuallyDrop<T>,
}

// SAFETY: as for `cl::Raw`, which is all that a native type holds of the driver's.
unsafe impl<T: Native> Sync for Handle<T> {}

impl<T: Native> Handle<T> {
    /// Takes ownership of the object that `make` creates, by the function of the C API named `call`.
    pub fn new(
        driver: &Driver,
        kind: Kind,
        call: &'static str,
        make: impl FnOnce() -> Status<T>,
    ) -> Result<Self> {
        let id = unique_id();
        let register =
            |native: &ManuallyDrop<T>| driver.gate.objects.insert(id, kind, native.raw(), driver.entry);
        let native = driver.create(call, || make().map(ManuallyDrop::new), register)?;
        Ok(Self { driver: driver.clone(), id, kind, native })
    }

    /// Takes a reference of our own to the application's object. `wrap` gives it a type.
    pub fn adopt(
        driver: &Driver,
        kind: Kind,
        raw: RawHandle,
        wrap: impl FnOnce(RawHandle) -> T,
    ) -> Result<Self> {
        Self::new(driver, kind, kind.retain_call(), || {
            kind.retain(driver.entry.api, raw)?;
            Ok(wrap(raw))
        })
    }

    /// Gives the application a reference of its own. `wrap` gives it a type that will release it.
    pub fn share<Shared>(&self, wrap: impl FnOnce(RawHandle) -> Shared) -> Result<Shared> {
        self.driver.call(self.kind.retain_call(), || self.kind.retain(self.driver.entry.api, self.raw()))?;
        Ok(wrap(self.raw()))
    }

    /// Makes one call on the object, through the gate. `name` is the function of the C API.
    #[inline]
    pub fn call<R>(&self, name: &'static str, body: impl FnOnce(&T) -> Status<R>) -> Result<R> {
        self.driver.call(name, || body(&self.native))
    }

    /// The object, which is valid only inside a call through the gate.
    #[inline]
    pub fn native(&self) -> &T {
        &self.native
    }

    /// Its handle, which is valid likewise.
    #[inline]
    pub fn raw(&self) -> RawHandle {
        self.native.raw()
    }

    /// The handle, for a user.
    pub fn checked_raw(&self) -> Result<RawHandle> {
        self.driver.gate.check_open()?;
        Ok(self.raw())
    }

    /// Makes `owner` appear in the context's lists for as long as this object lives.
    pub fn list<Owner: Any + Send + Sync>(&self, owner: &Arc<Owner>) {
        self.driver.gate.objects.set_owner(self.id, Some(Arc::<Owner>::downgrade(owner)));
    }

    pub fn unlist(&self) {
        self.driver.gate.objects.set_owner(self.id, None);
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        self.driver.gate.objects.release(self.id);
    }
}

/// An opened device: its `cl_context` and its place in the context.
pub(super) struct Session {
    pub context: Handle<cl::Context>,
    pub index: usize,
    pub device: Device,
    pub downloads: PendingDownloads,
    pub first_launches: FirstLaunches,
}

impl Session {
    #[inline]
    pub fn driver(&self) -> &Driver {
        &self.context.driver
    }

    /// Fails if the driver could not run a kernel here, and told no wait of it.
    pub fn check_first_launches(&self) -> Result<()> {
        self.first_launches.check(self.driver(), &self.device)
    }

    /// Refuses an object of `other` that this device's driver would not know.
    #[inline]
    pub fn check_shares(&self, other: &Self, what: &str) -> Result<()> {
        if std::ptr::eq(self, other) { Ok(()) } else { self.check_same_context(other, what) }
    }

    /// Refuses an object of the application's whose `cl_context` is not this device's.
    pub fn check_adoptable(&self, context: RawHandle, what: &str) -> Result<()> {
        ensure!(
            context == self.context.raw(),
            "the {what} does not belong to the cl_context of device {}",
            self.index
        );
        Ok(())
    }

    fn check_same_context(&self, other: &Self, what: &str) -> Result<()> {
        ensure!(
            Arc::ptr_eq(&self.driver().gate, &other.driver().gate),
            "the {what} belongs to another context"
        );
        ensure!(
            self.context.raw() == other.context.raw(),
            "the {what} belongs to device {} and cannot be used on device {}",
            other.index,
            self.index
        );
        Ok(())
    }
}

/// An object of one device. It keeps that device open.
pub(super) struct Object<T> {
    pub handle: Handle<T>,
    pub session: Arc<Session>,
}

impl<T: Native> Object<T> {
    /// Like [`Handle::new`]; `make` also receives the device's context.
    pub fn new(
        session: &Arc<Session>,
        kind: Kind,
        call: &'static str,
        make: impl FnOnce(&cl::Context) -> Status<T>,
    ) -> Result<Self> {
        let handle = Handle::new(session.driver(), kind, call, || make(session.context.native()))?;
        Ok(Self { handle, session: session.clone() })
    }

    /// Like [`Handle::adopt`].
    pub fn adopt(
        session: &Arc<Session>,
        kind: Kind,
        raw: RawHandle,
        wrap: impl FnOnce(RawHandle) -> T,
    ) -> Result<Self> {
        let handle = Handle::adopt(session.driver(), kind, raw, wrap)?;
        Ok(Self { handle, session: session.clone() })
    }
}

impl<T> std::ops::Deref for Object<T> {
    type Target = Handle<T>;

    #[inline]
    fn deref(&self) -> &Handle<T> {
        &self.handle
    }
}

/// Gives a public handle with `fn object(&self) -> &Object` its device, raw handle and identity.
macro_rules! object_handle {
    ($type:ident, $c_name:literal) => {
        impl $type {
            /// The index of its device in the context.
            #[inline]
            pub fn device(&self) -> usize {
                self.object().session.index
            }

            #[doc = concat!("The `", $c_name, "`, valid until this is dropped or the context is released.")]
            pub fn raw(&self) -> $crate::opencl::Result<$crate::opencl::RawHandle> {
                self.object().checked_raw()
            }
        }

        impl PartialEq for $type {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.object().id == other.object().id
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.object().id.hash(state);
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}(#{}, {self})", stringify!($type), self.object().id)
            }
        }
    };
}
pub(super) use object_handle;
