//! Handles, expressions and the arguments of nodes.

use std::str::FromStr;

use clflow::graph::{self, Arg, BufferUse, Dims, Expr, Mode, Pattern, Pin};
use clflow::{Number, ReduceOp, Sampling};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};

use crate::error;

#[pyclass(frozen, eq, hash, from_py_object, module = "clflow._clflow")]
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct BufferId(pub graph::BufferId);

#[pyclass(frozen, eq, hash, from_py_object, module = "clflow._clflow")]
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct NodeId(pub graph::NodeId);

#[pyclass(frozen, from_py_object, module = "clflow._clflow")]
#[derive(Clone, Copy)]
pub struct ProgramId(pub graph::Program);

/// Reads a name that the library knows, such as an image format.
pub fn parse<T: FromStr<Err: std::fmt::Display>>(text: &str) -> PyResult<T> {
    text.parse().map_err(error::argument)
}

pub fn pin(device: Option<&str>) -> PyResult<Option<Pin>> {
    device.map(parse).transpose()
}

/// Takes Python's numbers and NumPy's.
pub fn number(value: &Bound<'_, PyAny>) -> PyResult<Number> {
    if let Ok(float) = value.cast::<PyFloat>() {
        return Ok(Number::Float(float.value()));
    }
    if value.is_instance_of::<PyInt>() {
        let too_large = |_| error::argument(format!("{value} is too large for any type"));
        return value.extract().map(Number::Int).map_err(too_large);
    }
    let plain = value.call_method0("item").ok();
    match plain.filter(|plain| plain.is_instance_of::<PyInt>() || plain.is_instance_of::<PyFloat>()) {
        Some(plain) => number(&plain),
        None => Err(error::argument(format!("a number is needed, not {}", value.get_type().name()?))),
    }
}

pub fn number_to_python(py: Python<'_>, number: Number) -> PyResult<Bound<'_, PyAny>> {
    Ok(match number {
        Number::Int(value) => value.into_pyobject(py)?.into_any(),
        Number::Float(value) => PyFloat::new(py, value).into_any(),
    })
}

/// An [`Operand`] or a number.
pub struct AnyArg(pub Arg);

impl FromPyObject<'_, '_> for AnyArg {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match value.cast::<Operand>() {
            Ok(operand) => Ok(Self(operand.get().0.clone())),
            Err(_) => Ok(Self(Arg::Scalar(number(&value)?.into()))),
        }
    }
}

pub fn args(values: Vec<AnyArg>) -> Vec<Arg> {
    values.into_iter().map(|value| value.0).collect()
}

/// An expression or a number.
pub struct Scalar(pub Expr);

impl FromPyObject<'_, '_> for Scalar {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match AnyArg::extract(value)?.0 {
            Arg::Scalar(expr) => Ok(Self(expr)),
            _ => Err(error::argument("a number or an expression is needed")),
        }
    }
}

/// An access whose range, if any, is in numbers.
pub struct FixedUse(pub BufferUse);

impl FromPyObject<'_, '_> for FixedUse {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match AnyArg::extract(value)?.0 {
            Arg::Buffer(used) => Ok(Self(used)),
            _ => Err(error::argument("a buffer is needed, with no cast and no expression in its range")),
        }
    }
}

pub fn uses(values: Vec<FixedUse>) -> Vec<BufferUse> {
    values.into_iter().map(|value| value.0).collect()
}

/// A shape, or the size of a launch.
pub enum Sizes {
    Numbers(Vec<usize>),
    Expressions(Dims),
}

impl FromPyObject<'_, '_> for Sizes {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(numbers) = value.extract() {
            return Ok(Self::Numbers(numbers));
        }
        Ok(Self::Expressions(exprs(value.extract()?).into()))
    }
}

impl graph::Extents for Sizes {
    fn list(&self) -> graph::ExtentList<'_> {
        match self {
            Self::Numbers(numbers) => numbers.list(),
            Self::Expressions(dims) => dims.list(),
        }
    }
}

pub fn exprs(values: Vec<Scalar>) -> Vec<Expr> {
    values.into_iter().map(|value| value.0).collect()
}

/// One argument of a node. An expression is a scalar one.
#[pyclass(frozen, module = "clflow._clflow")]
pub struct Operand(pub Arg);

impl From<Expr> for Operand {
    fn from(expr: Expr) -> Self {
        Self(Arg::Scalar(expr))
    }
}

#[pymethods]
impl Operand {
    #[staticmethod]
    fn access(
        buffer: BufferId,
        mode: &str,
        range: Option<(Bound<'_, PyAny>, Bound<'_, PyAny>)>,
        element: bool,
        halo: Option<usize>,
        cast: bool,
    ) -> PyResult<Self> {
        let pattern = halo.map(Pattern::Halo).or(element.then_some(Pattern::Element));
        let mut used = BufferUse::new(buffer.0, parse_mode(mode)?).with_pattern(pattern);
        if let Some((start, stop)) = range {
            match (start.extract(), stop.extract()) {
                (Ok(start), Ok(stop)) => used = used.with_range(start..stop),
                _ if cast => return Err(error::argument("a cast buffer's range must be numbers")),
                _ => {
                    return Ok(Self(Arg::Between(
                        used,
                        start.extract::<Scalar>()?.0,
                        stop.extract::<Scalar>()?.0,
                    )));
                }
            }
        }
        Ok(Self(if cast { Arg::Cast(used) } else { Arg::Buffer(used) }))
    }

    #[staticmethod]
    fn value(buffer: BufferId, index: Scalar) -> Self {
        buffer.0.value_at(index.0).into()
    }

    #[staticmethod]
    fn vector(lanes: Vec<Scalar>) -> Self {
        Self(Arg::Vector(exprs(lanes)))
    }

    #[staticmethod]
    fn record(bytes: &[u8]) -> Self {
        Self(Arg::Bytes(bytes.to_vec()))
    }

    #[staticmethod]
    fn local(bytes: &Bound<'_, PyAny>) -> PyResult<Self> {
        match bytes.extract() {
            Ok(bytes) => Ok(Self(Arg::Local(bytes))),
            Err(_) => Ok(Self(Arg::SizedLocal(bytes.extract::<Scalar>()?.0))),
        }
    }

    #[staticmethod]
    fn null() -> Self {
        Self(Arg::Null)
    }

    #[staticmethod]
    fn sampler(normalized: bool, addressing: &str, filter: &str) -> PyResult<Self> {
        Ok(Self(Arg::Sampler(Sampling {
            normalized,
            addressing: parse(addressing)?,
            filter: parse(filter)?,
        })))
    }

    #[staticmethod]
    fn binary(operator: &str, left: Scalar, right: Scalar) -> PyResult<Self> {
        let (Scalar(left), Scalar(right)) = (left, right);
        let result = match operator {
            "+" => left + right,
            "-" => left - right,
            "*" => left * right,
            "/" => left / right,
            "//" => (left / right).floor(),
            "%" => left % right,
            "**" => left.pow(right),
            "<" => left.less_than(right),
            "<=" => left.at_most(right),
            "==" => left.equals(right),
            "!=" => left.differs_from(right),
            ">=" => left.at_least(right),
            ">" => left.greater_than(right),
            "&" => left.and(right),
            "|" => left.or(right),
            "min" => left.min(right),
            "max" => left.max(right),
            "round_up" => left.round_up(right),
            _ => return Err(error::argument(format!("there is no operator `{operator}`"))),
        };
        Ok(result.into())
    }
}

fn parse_mode(mode: &str) -> PyResult<Mode> {
    Ok(match mode {
        "inferred" => Mode::Inferred,
        "read" => Mode::Read,
        "write" => Mode::Write,
        "read_write" => Mode::ReadWrite,
        "overwrite" => Mode::Overwrite,
        "add" => Mode::Reduce(ReduceOp::Add),
        "min" => Mode::Reduce(ReduceOp::Min),
        "max" => Mode::Reduce(ReduceOp::Max),
        _ => return Err(error::argument(format!("a reduction is `add`, `min` or `max`, not `{mode}`"))),
    })
}
