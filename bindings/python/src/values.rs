//! The inputs and params of a call, and the outputs that it returns, by name.

use std::collections::HashMap;
use std::sync::Arc;

use clflow::graph::{BufferId, BufferInfo, HostError, Mistake};
use clflow::run::Frame;
use clflow::{ElementType, Graph, GraphError, Number, Param, Pipeline};
use numpy::PyUntypedArray;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Elements, Lent};
use crate::calls::{self, HostValue};
use crate::device_array::DeviceArray;
use crate::{error, operand};

/// What a name of a graph stands for.
#[derive(Clone, Copy)]
enum Slot {
    Buffer(Named),
    Param(Param<Number>),
    Size,
}

#[derive(Clone, Copy)]
pub struct Named {
    pub id: BufferId,
    pub ty: ElementType,
}

/// Finds the names of one graph, and remembers them.
pub struct Names {
    graph: Graph,
    known: Mutex<HashMap<String, Slot>>,
    pub outputs: Arc<[(String, Named)]>,
}

/// The shape of every buffer of a graph.
pub type Shapes = HashMap<BufferId, Vec<usize>>;

/// Values that have been checked and converted, with their names.
pub struct Values(Vec<(String, Value)>);

enum Value {
    Array(BufferId, Elements),
    Device(BufferId, DeviceArray),
    /// A function that writes a buffer's contents into a view.
    Filler(Named, Py<PyAny>),
    Param(Param<Number>, Number),
    Size(usize),
}

impl Value {
    /// Sets what [`Values::apply_shapes`] leaves.
    fn apply_rest(&self, pipeline: &mut Pipeline) -> Result<(), Failure> {
        match self {
            Self::Param(param, value) => pipeline.set_param(*param, *value)?,
            Self::Device(buffer, array) => {
                reshape(pipeline, *buffer, &array.shape)?;
                // Only a buffer that has taken its new shape can be copied to on the device. If the inputs
                // disagree for now, the copy goes through the host, and the run has the last word.
                _ = pipeline.follow_inputs();
                pipeline.set_from(*buffer, &array.beside(pipeline, *buffer)?)?;
            }
            Self::Filler(buffer, filler) => {
                let shape = pipeline.full_shape(buffer.id)?.to_vec();
                let mut filled = Ok(());
                pipeline.set_bytes_with(buffer.id, |bytes| {
                    filled = fill(filler, Lent::writable(buffer.ty, shape, bytes));
                })?;
                filled?;
            }
            Self::Array(..) | Self::Size(_) => {}
        }
        Ok(())
    }

    fn contents(name: &str, buffer: Named, mut value: Bound<'_, PyAny>) -> PyResult<Self> {
        if value.is_callable() {
            return Ok(Self::Filler(buffer, value.unbind()));
        }
        if !value.is_instance_of::<PyUntypedArray>() {
            let py = value.py();
            let refusal = |why| refusal(py, name, why);
            value = DeviceArray::as_input(&value).map_err(refusal)?;
            if DeviceArray::is(&value)? {
                let array = DeviceArray::new(&value, Some(buffer.ty)).map_err(refusal)?;
                return Ok(Self::Device(buffer.id, array));
            }
        }
        let elements = Elements::converted(name, &value, buffer.ty)?;
        Ok(Self::Array(buffer.id, elements.apart_from_buffers(value.py())?))
    }
}

/// Says which name's value was refused.
fn refusal(py: Python<'_>, name: &str, why: PyErr) -> PyErr {
    error::argument(format!("`{name}`: {}", why.value(py)))
}

/// Why values were not set, or what followed failed. It needs no interpreter until it is raised.
pub enum Failure {
    Library(clflow::Error),
    Filler(HostError),
    Argument(&'static str),
}

impl From<clflow::Error> for Failure {
    fn from(error: clflow::Error) -> Self {
        Self::Library(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Library(error) => error::run(error),
            Failure::Argument(why) => error::argument(why),
            Failure::Filler(cause) => error::failed("a function that fills a buffer", &cause),
        }
    }
}

impl Names {
    pub fn new(graph: Graph) -> Self {
        let outputs = graph.buffers().filter(|buffer| buffer.is_output());
        let outputs =
            outputs.map(|info| (info.name().into(), Named { id: info.id(), ty: info.element_type() }));
        Self { outputs: outputs.collect(), graph, known: Mutex::default() }
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn buffer(&self, name: &str) -> PyResult<Named> {
        match self.slot(name).map_err(error::graph)? {
            Slot::Buffer(buffer) => Ok(buffer),
            _ => Err(error::argument(format!("`{name}` is a number, not a buffer"))),
        }
    }

    pub fn values(&self, given: &Bound<'_, PyDict>) -> PyResult<Values> {
        let mut values = Vec::with_capacity(given.len());
        for (name, value) in given {
            let name: &str = name.extract()?;
            let refusal = |why| refusal(given.py(), name, why);
            let value = match self.slot(name).map_err(|_| self.unknown_keyword(name))? {
                Slot::Buffer(buffer) => Value::contents(name, buffer, value)?,
                Slot::Param(param) => Value::Param(param, operand::number(&value).map_err(refusal)?),
                Slot::Size => Value::Size(value.extract().map_err(refusal)?),
            };
            values.push((name.to_owned(), value));
        }
        Ok(Values(values))
    }

    fn slot(&self, name: &str) -> Result<Slot, GraphError> {
        if let Some(&slot) = self.known.lock().get(name) {
            return Ok(slot);
        }
        let slot = self.find(name)?;
        self.known.lock().insert(name.into(), slot);
        Ok(slot)
    }

    /// The error is that there is no such buffer.
    fn find(&self, name: &str) -> Result<Slot, GraphError> {
        if self.graph.sizes().iter().any(|(size, _)| size == name) {
            return Ok(Slot::Size);
        }
        if let Ok(info) = self.graph.param_info(name) {
            return Ok(Slot::Param(info.param));
        }
        let info = self.graph.buffer_info(name)?;
        Ok(Slot::Buffer(Named { id: info.id(), ty: info.element_type() }))
    }

    fn unknown_keyword(&self, name: &str) -> PyErr {
        let inputs = self.graph.buffers().filter(|buffer| buffer.is_input()).map(BufferInfo::name);
        let params = self.graph.params().map(|param| param.name.into());
        let hint = clflow::did_you_mean(name, inputs.chain(params));
        error::new("GraphError", Mistake::Unknown { what: "input or param", name: name.into(), hint })
    }
}

impl Values {
    /// The numbers that may decide how long a run takes, by name. Params count only if `with_params`.
    pub fn determinants(&self, with_params: bool) -> impl Iterator<Item = (&str, Vec<Number>)> {
        self.0.iter().filter_map(move |(name, value)| {
            let numbers = match value {
                Value::Array(_, array) => array.shape.iter().map(|&extent| extent.into()).collect(),
                Value::Device(_, array) => array.shape.iter().map(|&extent| extent.into()).collect(),
                Value::Param(_, value) if with_params => vec![*value],
                Value::Size(value) => vec![(*value).into()],
                Value::Param(..) | Value::Filler(..) => return None,
            };
            Some((name.as_str(), numbers))
        })
    }

    pub fn apply(&self, pipeline: &mut Pipeline) -> Result<(), Failure> {
        for (_, value) in &self.0 {
            if let Value::Device(buffer, array) = value {
                // One of another context is refused before anything changes.
                array.beside(pipeline, *buffer)?;
            }
        }
        let mut outcome = self.apply_shapes(pipeline).map_err(Failure::from);
        // A buffer that has been given only its shape counts as set, so it gets its contents after a failure too.
        for (_, value) in &self.0 {
            outcome = outcome.and(value.apply_rest(pipeline));
        }
        outcome
    }

    /// Sets the arrays and shape names, and gives the buffers whose contents come later their shapes.
    pub fn apply_shapes(&self, pipeline: &mut Pipeline) -> clflow::Result<()> {
        for (name, value) in &self.0 {
            match value {
                Value::Array(buffer, array) => {
                    pipeline.set_bytes_shaped(*buffer, &array.shape, array.bytes())?
                }
                Value::Device(buffer, array) => reshape(pipeline, *buffer, &array.shape)?,
                Value::Size(value) => pipeline.set_size(name, *value)?,
                Value::Filler(..) | Value::Param(..) => {}
            }
        }
        for (_, value) in &self.0 {
            if let Value::Filler(buffer, _) = value {
                reshape(pipeline, buffer.id, &pipeline.next_shape(buffer.id)?)?;
            }
        }
        Ok(())
    }

    /// The shape names that are given.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.iter().filter_map(|(name, value)| match value {
            Value::Size(value) => Some((name.as_str(), *value)),
            _ => None,
        })
    }

    /// Whether every array has the shape that its buffer has now.
    pub fn arrays_fit(&self, shapes: &Shapes) -> bool {
        let misfits =
            |value: &Value| matches!(value, Value::Array(buffer, array) if shapes[buffer] != array.shape);
        !self.0.iter().any(|(_, value)| misfits(value))
    }

    pub fn apply_to_frame(&self, shapes: &Shapes, frame: &mut Frame<'_>) -> Result<(), Failure> {
        for (_, value) in &self.0 {
            match value {
                Value::Array(buffer, array) => frame.set_bytes(*buffer, array.bytes())?,
                Value::Param(param, value) => frame.set_param(*param, *value)?,
                Value::Filler(buffer, filler) => {
                    let shape = shapes[&buffer.id].clone();
                    fill(filler, Lent::writable(buffer.ty, shape, frame.input_bytes(buffer.id)?))?;
                }
                Value::Device(..) => return Err(Failure::Argument("a frame's arrays must be on the host")),
                Value::Size(_) => {}
            }
        }
        Ok(())
    }
}

/// Gives a buffer a shape, ahead of the contents that something else will bring.
pub fn reshape(pipeline: &mut Pipeline, buffer: BufferId, shape: &[usize]) -> clflow::Result<()> {
    if pipeline.full_shape(buffer).is_ok_and(|current| current == shape) {
        return Ok(());
    }
    pipeline.set_shaped_with(buffer, shape, |_| {})
}

pub fn fill(filler: &Py<PyAny>, target: Lent) -> Result<(), Failure> {
    calls::attached(|py| calls::call_with_views(py, filler, vec![HostValue::Array(target)]))
        .map_err(Failure::Filler)
}

/// Brings an output to the host.
pub fn read(pipeline: &Pipeline, buffer: Named) -> clflow::Result<Lent> {
    let bytes = pipeline.get_bytes(buffer.id)?;
    Ok(Lent::readable(buffer.ty, used_shape(buffer.ty, pipeline.full_shape(buffer.id)?, bytes), bytes))
}

/// The shape of a buffer's `bytes`, which may be only the rows that are used.
pub fn used_shape(ty: ElementType, whole: &[usize], bytes: &[u8]) -> Vec<usize> {
    let mut shape = whole.to_vec();
    if let [rows, others @ ..] = &mut shape[..] {
        *rows = bytes.len().checked_div(others.iter().product::<usize>() * ty.size()).unwrap_or(*rows);
    }
    shape
}

/// Pairs the names of outputs with their contents.
pub fn results<'py>(
    py: Python<'py>,
    outputs: &[(String, Named)],
    contents: &[Lent],
    copy: bool,
) -> PyResult<Bound<'py, PyDict>> {
    let results = PyDict::new(py);
    for ((name, _), contents) in outputs.iter().zip(contents) {
        results.set_item(name, contents.to_python(py, copy)?)?;
    }
    Ok(results)
}
