//! An array or buffer of PyOpenCL's.

use clflow::graph::BufferId;
use clflow::opencl::{self, Memory, RawHandle};
use clflow::{ElementType, Pipeline};
use pyo3::prelude::*;

use crate::{arrays, error};

pub struct DeviceArray {
    pub ty: ElementType,
    pub shape: Vec<usize>,
    /// The address of its `cl_mem`, and the byte of that where it starts.
    address: usize,
    offset: usize,
    /// Keeps the `cl_mem` valid.
    _owner: Py<PyAny>,
}

impl DeviceArray {
    pub fn is(value: &Bound<'_, PyAny>) -> PyResult<bool> {
        value.py().import("clflow._pyopencl")?.call_method1("is_memory", (value,))?.extract()
    }

    /// Replaces an array that cannot be shared as it is by one with the same values, perhaps on the host.
    pub fn as_input<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        value.py().import("clflow._pyopencl")?.call_method1("as_input", (value,))
    }

    /// Waits for the work in an array's queue. A plain buffer holds `wanted`, and an array must.
    pub fn new(value: &Bound<'_, PyAny>, wanted: Option<ElementType>) -> PyResult<Self> {
        value.py().import("clflow._pyopencl")?.call_method1("finish", (value,))?;
        Self::busy(value, wanted)
    }

    /// As [`new`](Self::new), for a caller that orders its work with events.
    pub fn busy(value: &Bound<'_, PyAny>, wanted: Option<ElementType>) -> PyResult<Self> {
        let py = value.py();
        let dtype = wanted.map(|ty| arrays::dtype_of(py, ty)).transpose()?;
        let region = py.import("clflow._pyopencl")?.call_method1("region", (value, dtype))?;
        let ty = arrays::element_type(&region.getattr("dtype")?)?;
        if let Some(wanted) = wanted.filter(|&wanted| wanted != ty) {
            return Err(error::argument(format!("the PyOpenCL array holds {ty}, not {wanted}")));
        }
        Ok(Self {
            ty,
            shape: region.getattr("shape")?.extract()?,
            address: region.getattr("address")?.extract()?,
            offset: region.getattr("offset")?.extract()?,
            _owner: value.clone().unbind(),
        })
    }

    /// Its memory, on one device of a context.
    pub fn on(&self, context: &opencl::Context, device: usize) -> clflow::Result<Memory> {
        // SAFETY: the handle is that of the owner.
        self.part_of(unsafe { context.adopt_memory(device, self.raw()) }?)
    }

    /// Its memory, on the device that holds a buffer.
    pub fn beside(&self, pipeline: &Pipeline, buffer: BufferId) -> clflow::Result<Memory> {
        // SAFETY: the handle is that of the owner.
        self.part_of(unsafe { pipeline.adopt_beside(buffer, self.raw()) }?)
    }

    fn raw(&self) -> RawHandle {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    fn part_of(&self, whole: Memory) -> clflow::Result<Memory> {
        let len = self.shape.iter().fold(self.ty.size(), |bytes, &extent| bytes.saturating_mul(extent));
        let bytes = self.offset..self.offset.saturating_add(len);
        Ok(if bytes == (0..whole.size()) { whole } else { whole.sub_buffer(bytes)? })
    }
}
