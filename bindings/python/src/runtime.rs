//! Chooses devices and options, and compiles graphs.

use clflow::opencl::Context;
use clflow::plan::{Chain, FuseStencils, Split, policy};
use clflow::run::{Devices, RuntimeBuilder};
use clflow::{Machine, Options};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::graph::Graph;
use crate::operand::{self, NodeId};
use crate::pipeline::Pipeline;
use crate::plan::Plan;
use crate::process::ProcessBound;
use crate::stream::Stream;
use crate::values::Names;
use crate::{error, waiting};

#[pyclass(frozen, module = "clflow._clflow")]
pub struct Runtime {
    runtime: ProcessBound<clflow::Runtime>,
    options: Options,
}

/// An OpenCL device.
#[pyclass(frozen, get_all, module = "clflow")]
pub struct Device {
    /// Its place among its runtime's devices, by which a node can be pinned to it.
    index: usize,
    /// What its driver calls it.
    name: String,
    /// "gpu", "cpu" or "other".
    kind: String,
    /// The name of its platform.
    platform: String,
}

#[pymethods]
impl Device {
    fn __repr__(&self) -> String {
        format!("<clflow.Device {}: {} ({}, {})>", self.index, self.name, self.kind, self.platform)
    }
}

/// Reads "auto", "always" or "never".
fn when<T>(option: &str, word: &str, [auto, always, never]: [T; 3]) -> PyResult<T> {
    match word {
        "auto" => Ok(auto),
        "always" => Ok(always),
        "never" => Ok(never),
        _ => Err(error::argument(format!("`{option}` is `auto`, `always` or `never`, not `{word}`"))),
    }
}

fn settings(given: &Bound<'_, PyDict>) -> PyResult<(RuntimeBuilder, Options)> {
    let mut builder = clflow::Runtime::builder();
    let mut options = Options::new();
    for (name, value) in given.iter().filter(|(_, value)| !value.is_none()) {
        let name: &str = name.extract()?;
        match name {
            "devices" => builder = builder.devices(operand::parse::<Devices>(value.extract()?)?),
            "threads" => builder = builder.threads(value.extract()?),
            "profile" => builder = builder.profile(value.extract()?),
            "pin_memory" => builder = builder.pin_memory(value.extract()?),
            "runs_once" => builder = builder.runs_once(value.extract()?),
            "learn" => builder = builder.learn(value.extract()?),
            "optimize" => options = options.optimize(value.extract()?),
            "memory_limit" => options = options.memory_limit(value.extract()?),
            "queues" => options = options.queues(value.extract()?),
            "download_outputs" => options = options.download_outputs(value.extract()?),
            "policy" => options = options.policy(policy::by_name(value.extract()?).map_err(error::argument)?),
            "split" => {
                options =
                    options.split(when(name, value.extract()?, [Split::Auto, Split::Always, Split::Never])?);
            }
            "fuse_stencils" => {
                let choices = [FuseStencils::Auto, FuseStencils::Always, FuseStencils::Never];
                options = options.fuse_stencils(when(name, value.extract()?, choices)?);
            }
            "chain" => {
                options =
                    options.chain(when(name, value.extract()?, [Chain::Auto, Chain::Always, Chain::Never])?);
            }
            _ => return Err(error::argument(format!("there is no option `{name}`"))),
        }
    }
    Ok((builder.options(options.clone()), options))
}

impl Runtime {
    /// Anything may open a driver or build a program, which takes seconds.
    fn work<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&clflow::Runtime) -> clflow::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let runtime = error::unforked(&self.runtime)?.clone();
        waiting::interruptibly(py, move || work(&runtime), &|| {})?.map_err(error::run)
    }
}

/// A clone, so that other threads may go on declaring while it is planned.
fn snapshot(graph: &Bound<'_, Graph>) -> PyResult<clflow::Graph> {
    Ok(graph.try_borrow()?.0.clone())
}

#[pymethods]
impl Runtime {
    /// `context` is the address of a `cl_context`.
    #[new]
    fn new(given: &Bound<'_, PyDict>, context: Option<usize>) -> PyResult<Self> {
        let (mut builder, options) = settings(given)?;
        if let Some(address) = context {
            // SAFETY: the package takes the address from a PyOpenCL context, which is alive meanwhile.
            let context = unsafe { Context::from_raw(std::ptr::with_exposed_provenance_mut(address)) };
            builder = builder.devices(context.map_err(error::driver)?);
        }
        Ok(Self { runtime: ProcessBound::new(builder.build().map_err(error::run)?), options })
    }

    fn devices(&self, py: Python<'_>) -> PyResult<Vec<Device>> {
        self.work(py, |runtime| {
            let describe = |(index, device): (usize, &clflow::opencl::Device)| Device {
                index,
                name: device.name().into(),
                kind: device.kind().to_string(),
                platform: device.platform_name().into(),
            };
            Ok(runtime.context()?.devices().iter().enumerate().map(describe).collect())
        })
    }

    /// The address of a device's `cl_context`.
    fn context(&self, py: Python<'_>, device: usize) -> PyResult<usize> {
        self.work(py, move |runtime| Ok(runtime.context()?.raw(device)?.expose_provenance()))
    }

    fn machine(&self, py: Python<'_>, calibrate: bool) -> PyResult<String> {
        let machine = if calibrate { clflow::Runtime::calibrate } else { clflow::Runtime::machine };
        Ok(self.work(py, machine)?.to_json())
    }

    fn compile(&self, graph: &Bound<'_, Graph>) -> PyResult<Pipeline> {
        let declared = snapshot(graph)?;
        let compiled = self.work(graph.py(), move |runtime| Ok((runtime.compile(&declared)?, declared)))?;
        Ok(Pipeline::new(compiled.0, compiled.1))
    }

    /// `machine` is a description in JSON.
    fn plan(&self, graph: &Bound<'_, Graph>, machine: Option<&str>) -> PyResult<Plan> {
        let machine = machine.map(Machine::from_json).transpose().map_err(error::argument)?;
        let declared = snapshot(graph)?;
        let options = self.options.clone();
        let plan = self.work(graph.py(), move |runtime| match machine {
            Some(machine) => Ok(clflow::Plan::new(&declared, &machine, &options)?),
            None => runtime.plan(&declared),
        });
        plan.map(Plan)
    }

    /// A plan for one imagined GPU, which needs no driver.
    fn sketch(&self, graph: &Bound<'_, Graph>) -> PyResult<Plan> {
        self.plan(graph, Some(&Machine::with_gpus(1).to_json()))
    }

    fn check_accesses(
        &self,
        graph: &Bound<'_, Graph>,
        values: &Bound<'_, PyDict>,
    ) -> PyResult<Vec<(NodeId, String)>> {
        let declared = snapshot(graph)?;
        let values = Names::new(declared.clone()).values(values)?;
        let check = move |runtime: &clflow::Runtime| {
            let mut failure = None;
            let found = runtime.check_accesses(&declared, |pipeline| {
                failure = values.apply(pipeline).err();
                if failure.is_some() { Err(clflow::Error::Cancelled) } else { Ok(()) }
            });
            Ok(failure.map_or(found.map_err(Into::into), Err))
        };
        let found = self.work(graph.py(), check)??;
        Ok(found.into_iter().map(|violation| (NodeId(violation.node), violation.to_string())).collect())
    }

    fn stream(&self, py: Python<'_>) -> PyResult<Stream> {
        self.work(py, clflow::Runtime::stream).map(Stream::new)
    }
}
