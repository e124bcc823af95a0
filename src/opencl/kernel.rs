//! Kernels and their arguments.
//!
//! Invariant: the driver only sees an argument of the kind that the parameter takes, since drivers
//! crash on, say, an integer given for a pointer. `Argument::value` is what the driver holds,
//! unless it is still to be sent.

use std::fmt;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cl3::OpenCl;
use parking_lot::Mutex;

use super::cl::{self, Native, RawHandle, Status, status};
use super::error::ensure;
use super::object::{Object, Session, object_handle};
use super::variants::Variants;
use super::{Error, Memory, Program, Result, Sampler, reflect};
use crate::types::{Element, Parameter, ParameterKind, Signature, did_you_mean};

/// One kernel of a [`Program`], with arguments of its own.
///
/// Setting an argument to the value that it has costs no call to the driver. A kernel does not keep
/// its arguments alive.
pub struct Kernel {
    object: Object<cl::Kernel>,
    program: Program,
    /// Its place among the program's signatures.
    position: usize,
    arguments: Vec<Argument>,
    unset: usize,
    /// A bit for each argument that goes to the driver with the next launch.
    unsent: AtomicU64,
    /// Only on PoCL.
    pub(super) variants: Option<Arc<Mutex<Variants>>>,
}

struct Argument {
    kind: ParameterKind,
    /// The bytes that a value takes, if that is known.
    size: Option<usize>,
    value: Value,
}

/// An argument, as it is given.
#[derive(Clone, Copy)]
pub(crate) enum Given<'a> {
    Bytes(&'a [u8]),
    Memory(Option<&'a Memory>),
    Local(usize),
    Sampler(&'a Sampler),
}

#[derive(Clone, Copy, PartialEq)]
#[repr(usize)]
enum Value {
    Unset,
    Null,
    /// A memory object or sampler, by an id that no later object reuses, and the address of its handle.
    Object {
        id: u64,
        address: usize,
    },
    Local(usize),
    /// The first `len` bytes of `bits`.
    Bytes {
        len: usize,
        bits: u128,
    },
    /// More bytes than that, which are sent at once and not kept.
    Large,
}

impl Value {
    /// As `==`, in few instructions where the kind of `other` is known.
    #[inline(always)]
    fn is(&self, other: Self) -> bool {
        match other {
            Self::Object { id, .. } => matches!(*self, Self::Object { id: held, .. } if held == id),
            Self::Bytes { len, bits } => {
                matches!(*self, Self::Bytes { len: held_len, bits: held } if held_len == len && held == bits)
            }
            _ => *self == other,
        }
    }
}

object_handle!(Kernel, "cl_kernel");

impl Program {
    /// Makes a new kernel, with no arguments set.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let names = || self.signatures().iter().map(|signature| signature.name.as_str());
        let Some(position) = names().position(|other| other == name) else {
            let hint = did_you_mean(name, names());
            return Err(Error::NoKernel { name: name.to_owned(), program: self.to_string(), hint });
        };
        if let Some(why) = &self.signatures()[position].refusal {
            return Err(Error::Invalid(why.clone()));
        }
        Ok(Kernel::new(reflect::kernel(self.object(), name)?, self.clone(), position))
    }
}

impl Kernel {
    fn new(object: Object<cl::Kernel>, program: Program, position: usize) -> Self {
        let parameters = program.signatures()[position].parameters.iter();
        let arguments: Vec<_> = parameters
            .map(|parameter| Argument {
                kind: parameter.kind,
                size: parameter.value_bytes(),
                value: Value::Unset,
            })
            .collect();
        let shares_variants = object.session.device.quirks().shares_kernel_variants;
        let variants = shares_variants.then(|| Variants::of(&program.signatures()[position].name));
        Self { object, program, position, unset: arguments.len(), unsent: 0.into(), arguments, variants }
    }

    pub(super) fn program_id(&self) -> u64 {
        self.program.object().id
    }

    #[inline]
    pub(super) fn object(&self) -> &Object<cl::Kernel> {
        &self.object
    }

    /// Its name, parameters and limits.
    pub fn signature(&self) -> &Signature {
        &self.program.signatures()[self.position]
    }

    /// Sets a scalar, whose type must be the parameter's.
    pub fn set_scalar<T: Element>(&mut self, index: usize, value: T) -> Result<()> {
        let fits =
            |parameter: &Parameter| matches!(parameter.element(), Some((_, 1))) && parameter.takes(T::TYPE);
        if !self.signature().parameters.get(index).is_some_and(fits) {
            return Err(self.mismatch(index, &format!("a `{}`", T::TYPE.c_name())));
        }
        self.set_bytes(index, bytemuck::bytes_of(&value))
    }

    /// Sets a scalar, vector or struct from its bytes. A vector of three takes the bytes of four.
    pub fn set_bytes(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        self.set(index, Given::Bytes(bytes))
    }

    /// Sets a buffer or image. `None` is the null pointer, which stands for an empty buffer.
    pub fn set_memory(&mut self, index: usize, memory: Option<&Memory>) -> Result<()> {
        self.set(index, Given::Memory(memory))
    }

    /// Gives a `__local` pointer this many bytes, at least one, in each work-group.
    pub fn set_local(&mut self, index: usize, bytes: usize) -> Result<()> {
        self.set(index, Given::Local(bytes))
    }

    /// Sets a sampler.
    pub fn set_sampler(&mut self, index: usize, sampler: &Sampler) -> Result<()> {
        self.set(index, Given::Sampler(sampler))
    }

    fn set(&mut self, index: usize, given: Given<'_>) -> Result<()> {
        match self.check(index, given)? {
            value if value == self.arguments[index].value && value != Value::Large => {
                self.object.driver.gate.check_open()
            }
            value => self.send_now(index, value, given),
        }
    }

    /// Sets an argument for the next launch, which sends all that have changed in one passage of the
    /// context's gate. An object must be alive during that launch, or be replaced before it.
    #[inline(always)]
    pub(crate) fn stage(&mut self, index: usize, given: Given<'_>) -> Result<()> {
        let value = self.check(index, given)?;
        if matches!(value, Value::Large) || index >= u64::BITS as usize {
            return self.set(index, given);
        }
        if !self.arguments[index].value.is(value) {
            self.remember(index, value);
            *self.unsent.get_mut() |= 1 << index;
        }
        Ok(())
    }

    /// Sends what was staged. The gate must have been passed.
    #[inline]
    pub(super) fn send_staged(&self, api: &OpenCl) -> Status {
        let mut unsent = self.unsent.load(Relaxed);
        while unsent != 0 {
            let index = unsent.trailing_zeros() as usize;
            self.send(api, index, &self.arguments[index].value, &[])?;
            unsent &= unsent - 1;
            self.unsent.store(unsent, Relaxed);
        }
        Ok(())
    }

    fn send_now(&mut self, index: usize, value: Value, given: Given<'_>) -> Result<()> {
        let large = if let Given::Bytes(bytes) = given { bytes } else { &[] };
        let driver = &self.object.driver;
        let sent = driver.call("clSetKernelArg", || self.send(driver.entry.api, index, &value, large));
        // Nothing says what the driver holds after a failure.
        self.remember(index, if sent.is_ok() { value } else { Value::Unset });
        *self.unsent.get_mut() &= !1u64.unbounded_shl(index as u32);
        sent
    }

    #[inline(always)]
    fn send(&self, api: &OpenCl, index: usize, value: &Value, large: &[u8]) -> Status {
        let (size, data) = match value {
            Value::Object { address, .. } => (size_of::<RawHandle>(), std::ptr::from_ref(address).cast()),
            Value::Bytes { len, bits } => (*len, std::ptr::from_ref(bits).cast()),
            Value::Large => (large.len(), large.as_ptr().cast()),
            Value::Local(bytes) => (*bytes, null()),
            Value::Null | Value::Unset => (size_of::<RawHandle>(), null()),
        };
        status(api.clSetKernelArg(self.object.raw(), index as u32, size, data))
    }

    /// Refuses an argument that the parameter does not take.
    #[inline(always)]
    fn check(&self, index: usize, given: Given<'_>) -> Result<Value> {
        use ParameterKind::{Constant, Global, Image};
        let Some(&Argument { kind, size, .. }) = self.arguments.get(index) else {
            return Err(self.refuse(index, given));
        };
        match (given, kind) {
            (Given::Bytes(bytes), ParameterKind::Value)
                if size.map_or(!bytes.is_empty(), |size| size == bytes.len()) =>
            {
                let short = |bytes: &[u8]| {
                    let mut kept = [0; 16];
                    kept[..bytes.len()].copy_from_slice(bytes);
                    Value::Bytes { len: bytes.len(), bits: u128::from_ne_bytes(kept) }
                };
                Ok(match bytes.len() {
                    // The usual size needs no call to copy it.
                    4 => short(&bytes[..4]),
                    ..=16 => short(bytes),
                    _ => Value::Large,
                })
            }
            (Given::Memory(None), Global | Constant) => Ok(Value::Null),
            (Given::Memory(Some(memory)), Global | Constant) if memory.image().is_none() => {
                self.object_value(memory.object(), "memory object")
            }
            (Given::Memory(Some(memory)), Image) if self.takes_image(index, memory) => {
                self.object_value(memory.object(), "memory object")
            }
            (Given::Local(bytes), ParameterKind::Local)
                if (1..=self.local_memory()).contains(&(bytes as u64)) =>
            {
                Ok(Value::Local(bytes))
            }
            (Given::Sampler(sampler), ParameterKind::Sampler) => {
                self.object_value(sampler.object(), "sampler")
            }
            _ => Err(self.refuse(index, given)),
        }
    }

    /// Refuses an object of another device.
    #[inline(always)]
    fn object_value<T: Native>(&self, object: &Object<T>, what: &str) -> Result<Value> {
        self.object.session.check_shares(&object.session, what)?;
        Ok(Value::Object { id: object.id, address: object.raw().expose_provenance() })
    }

    fn takes_image(&self, index: usize, memory: &Memory) -> bool {
        let Some((_, size)) = memory.image() else { return false };
        let parameter = &self.signature().parameters[index];
        // A kind of image that is not known here is left for the driver to judge.
        !parameter.takes_image(if size.depth.is_some() { 2 } else { 3 })
    }

    fn local_memory(&self) -> u64 {
        self.object.session.device.capabilities().local_memory
    }

    #[cold]
    fn refuse(&self, index: usize, given: Given<'_>) -> Error {
        match (given, self.signature().parameters.get(index)) {
            (Given::Local(bytes), Some(parameter)) if parameter.kind == ParameterKind::Local => {
                Error::Invalid(format!(
                    "parameter `{}` of {self} can have 1 to {} bytes of local memory, not {bytes}",
                    parameter.name,
                    self.local_memory()
                ))
            }
            (Given::Local(_), _) => self.mismatch(index, "local memory"),
            (Given::Bytes(bytes), _) => self.mismatch(index, &format!("a value of {} bytes", bytes.len())),
            (Given::Memory(Some(memory)), _) => self.mismatch(index, &format!("the {memory}")),
            (Given::Memory(None), _) => self.mismatch(index, "a null pointer"),
            (Given::Sampler(_), _) => self.mismatch(index, "a sampler"),
        }
    }

    /// Refuses a launch on another device, or with an argument missing.
    #[inline]
    pub(super) fn check_launch(&self, session: &Session) -> Result<()> {
        session.check_shares(&self.object.session, "kernel")?;
        ensure!(session.index == self.device(), "{self} cannot be launched on device {}", session.index);
        ensure!(self.unset == 0, "{self} has no argument for `{}`", self.unset_names().join("`, `"));
        Ok(())
    }

    #[cold]
    fn unset_names(&self) -> Vec<&str> {
        let all = self.signature().parameters.iter().zip(&self.arguments);
        all.filter(|(_, argument)| argument.value == Value::Unset)
            .map(|(parameter, _)| &*parameter.name)
            .collect()
    }

    #[inline(always)]
    fn remember(&mut self, index: usize, value: Value) {
        let held = &mut self.arguments[index].value;
        self.unset += usize::from(matches!(value, Value::Unset));
        self.unset -= usize::from(matches!(held, Value::Unset));
        *held = value;
    }

    #[cold]
    fn mismatch(&self, index: usize, given: &str) -> Error {
        let Signature { name, parameters, .. } = self.signature();
        let Some(parameter) = parameters.get(index) else {
            return Error::Invalid(format!(
                "kernel `{name}` has {} parameters, so none has index {index}",
                parameters.len()
            ));
        };
        let (space, star) = match parameter.kind {
            ParameterKind::Global => ("__global ", "*"),
            ParameterKind::Constant => ("__constant ", "*"),
            ParameterKind::Local => ("__local ", "*"),
            _ => ("", ""),
        };
        Error::Invalid(format!(
            "parameter `{}` of kernel `{name}` is a `{space}{}{star}`, and cannot take {given}",
            parameter.name, parameter.type_name
        ))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel `{}` on device {}", self.signature().name, self.device())
    }
}
