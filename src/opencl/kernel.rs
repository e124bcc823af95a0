//! Kernels and their arguments.
//!
//! Invariant: the driver only sees an argument of the kind that the parameter takes, since drivers
//! crash on, say, an integer given for a pointer. `Argument::value` is what the driver holds.

use std::ffi::c_void;
use std::fmt;
use std::ptr::null;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::driver::status;
use super::error::ensure;
use super::object::{Object, Session, object_handle};
use super::variants::Variants;
use super::{Error, Memory, Program, RawHandle, Result, Sampler};
use crate::types::{Element, ParameterKind, Signature};

/// One kernel of a [`Program`], with arguments of its own.
///
/// Setting an argument to the value that it has costs no call to the driver. A kernel does not keep
/// its arguments alive.
pub struct Kernel {
    object: Object,
    program: Program,
    /// Its place among the program's signatures.
    position: usize,
    arguments: Vec<Argument>,
    unset: usize,
    /// Only on PoCL.
    pub(super) variants: Option<Arc<Mutex<Variants>>>,
}

struct Argument {
    kind: ParameterKind,
    /// The bytes that a value of a built-in type takes.
    size: Option<usize>,
    value: Value,
}

#[derive(PartialEq)]
enum Value {
    Unset,
    Null,
    /// A memory object or sampler, by an id that no later object reuses.
    Object(u64),
    Local(usize),
    Bytes(SmallVec<[u8; 16]>),
}

object_handle!(Kernel, "cl_kernel");

impl Kernel {
    pub(super) fn new(object: Object, program: Program, position: usize) -> Self {
        let parameters = program.signatures()[position].parameters.iter();
        let arguments: Vec<_> = parameters
            .map(|parameter| Argument {
                kind: parameter.kind,
                size: parameter.element().map(|(element, width)| element.size() * width.next_power_of_two()),
                value: Value::Unset,
            })
            .collect();
        let variants =
            object.session.device.is_pocl().then(|| Variants::of(&program.signatures()[position].name));
        Self { object, program, position, unset: arguments.len(), arguments, variants }
    }

    pub(super) fn program_id(&self) -> u64 {
        self.program.object().id
    }

    #[inline]
    pub(super) fn object(&self) -> &Object {
        &self.object
    }

    /// Its name, parameters and limits.
    pub fn signature(&self) -> &Signature {
        &self.program.signatures()[self.position]
    }

    /// Sets a scalar, whose type must be the parameter's.
    pub fn set_scalar<T: Element>(&mut self, index: usize, value: T) -> Result<()> {
        if self.signature().parameters.get(index).and_then(|parameter| parameter.element())
            != Some((T::TYPE, 1))
        {
            return Err(self.mismatch(index, &format!("a `{}`", T::TYPE.c_name())));
        }
        self.set_bytes(index, bytemuck::bytes_of(&value))
    }

    /// Sets a scalar, vector or struct from its bytes. A vector of three takes the bytes of four.
    #[inline]
    pub fn set_bytes(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        let fits = |argument: &&Argument| {
            argument.kind == ParameterKind::Value
                && argument.size.map_or(!bytes.is_empty(), |size| size == bytes.len())
        };
        let Some(argument) = self.arguments.get(index).filter(fits) else {
            return Err(self.mismatch(index, &format!("a value of {} bytes", bytes.len())));
        };
        if matches!(&argument.value, Value::Bytes(held) if **held == *bytes) {
            return self.object.driver.gate.check_open();
        }
        self.send(index, bytes.len(), bytes.as_ptr().cast())?;
        match &mut self.arguments[index].value {
            Value::Bytes(held) if held.len() == bytes.len() => held.copy_from_slice(bytes),
            _ => self.remember(index, Value::Bytes(SmallVec::from_slice(bytes))),
        }
        Ok(())
    }

    /// Sets a buffer or image. `None` is the null pointer, which stands for an empty buffer.
    #[inline]
    pub fn set_memory(&mut self, index: usize, memory: Option<&Memory>) -> Result<()> {
        let fits = match (self.kind(index), memory.and_then(Memory::image)) {
            (Some(ParameterKind::Global | ParameterKind::Constant), None) => true,
            (Some(ParameterKind::Image), Some((_, size))) => {
                self.signature().parameters[index].type_name
                    != if size.depth.is_some() { "image2d_t" } else { "image3d_t" }
            }
            _ => false,
        };
        match memory {
            Some(memory) if fits => self.set_object(index, memory.object(), "memory object"),
            Some(memory) => Err(self.mismatch(index, &format!("the {memory}"))),
            None if fits => self.set(index, Value::Null, size_of::<RawHandle>(), null()),
            None => Err(self.mismatch(index, "a null pointer")),
        }
    }

    /// Gives a `__local` pointer this many bytes, at least one, in each work-group.
    #[inline]
    pub fn set_local(&mut self, index: usize, bytes: usize) -> Result<()> {
        let limit = self.object.session.device.capabilities().local_memory;
        if self.kind(index) != Some(ParameterKind::Local) {
            return Err(self.mismatch(index, "local memory"));
        }
        ensure!(
            (1..=limit).contains(&(bytes as u64)),
            "parameter `{}` of {self} can have 1 to {limit} bytes of local memory, not {bytes}",
            self.signature().parameters[index].name
        );
        self.set(index, Value::Local(bytes), bytes, null())
    }

    /// Sets a sampler.
    #[inline]
    pub fn set_sampler(&mut self, index: usize, sampler: &Sampler) -> Result<()> {
        if self.kind(index) != Some(ParameterKind::Sampler) {
            return Err(self.mismatch(index, "a sampler"));
        }
        self.set_object(index, sampler.object(), "sampler")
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

    #[inline]
    fn kind(&self, index: usize) -> Option<ParameterKind> {
        self.arguments.get(index).map(|argument| argument.kind)
    }

    #[inline]
    fn set_object(&mut self, index: usize, object: &Object, what: &str) -> Result<()> {
        self.object.session.check_shares(&object.session, what)?;
        let raw = object.raw();
        self.set(index, Value::Object(object.id), size_of::<RawHandle>(), (&raw const raw).cast())
    }

    #[inline]
    fn set(&mut self, index: usize, value: Value, size: usize, data: *const c_void) -> Result<()> {
        if self.arguments[index].value == value {
            return self.object.driver.gate.check_open();
        }
        self.send(index, size, data)?;
        self.remember(index, value);
        Ok(())
    }

    #[inline]
    fn send(&mut self, index: usize, size: usize, data: *const c_void) -> Result<()> {
        let raw = self.object.raw();
        let sent = self
            .object
            .driver
            .call("clSetKernelArg", |api| status(api.clSetKernelArg(raw, index as u32, size, data)));
        // Nothing says what the driver holds after a failure.
        sent.inspect_err(|_| self.remember(index, Value::Unset))
    }

    #[inline]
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
