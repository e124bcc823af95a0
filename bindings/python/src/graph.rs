//! Declares graphs, and loads and saves their files.

use std::collections::HashMap;
use std::path::PathBuf;

use clflow::file::{Format, GraphSource, Loader};
use clflow::graph::{Arg, BufferInfo, Builder, Expr, NodeBuilder};
use clflow::{Bindings, Source, view};
use pyo3::prelude::*;

use crate::arrays::{self, Dtype, Elements};
use crate::error::{self, Mistake};
use crate::operand::{self, AnyArg, BufferId, NodeId, Operand, ProgramId, Scalar, Sizes, args, exprs};
use crate::{calls, waiting};

#[pyclass(module = "clflow._clflow")]
pub struct Graph(pub clflow::Graph);

/// A buffer's id, name, dtype and shape.
type BufferRow<'py> = (BufferId, String, Dtype<'py>, Vec<usize>);

fn buffer_row<'py>(py: Python<'py>, info: BufferInfo<'_>) -> PyResult<BufferRow<'py>> {
    let dtype = arrays::dtype_of(py, info.element_type())?;
    Ok((BufferId(info.id()), info.name().into(), dtype, info.shape().to_vec()))
}

pub fn source(text: String, options: &str, path: Option<PathBuf>) -> Source {
    path.into_iter().fold(Source::new(text).options(options), Source::path)
}

impl Graph {
    fn declare(&mut self, declare: impl FnOnce(&mut Builder<'_>) -> clflow::graph::NodeId) -> NodeId {
        NodeId(declare(&mut self.0.builder()))
    }

    fn node(&mut self, node: NodeId) -> PyResult<NodeBuilder<'_>> {
        self.0.node(node.0).ok_or_else(|| error::argument("the node is another graph's"))
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new() -> Self {
        Self(clflow::Graph::new())
    }

    fn copy_graph(&self) -> Self {
        Self(self.0.clone())
    }

    fn buffer<'py>(
        &mut self,
        name: &str,
        dtype: &Bound<'py, PyAny>,
        shape: Sizes,
    ) -> PyResult<(BufferId, Dtype<'py>)> {
        let ty = arrays::element_type(dtype)?;
        Ok((BufferId(self.0.builder().sized_buffer(name, ty, shape)), arrays::dtype_of(dtype.py(), ty)?))
    }

    fn image<'py>(
        &mut self,
        py: Python<'py>,
        name: &str,
        format: &str,
        size: Vec<Scalar>,
    ) -> PyResult<(BufferId, Dtype<'py>, usize)> {
        let format: clflow::ImageFormat = operand::parse(format)?;
        let image = self.0.builder().sized_image(name, format, exprs(size).into());
        Ok((BufferId(image), arrays::dtype_of(py, format.element())?, format.channels()))
    }

    fn mark(&mut self, buffer: BufferId, input: bool, output: bool) {
        if input {
            self.0.builder().mark_input(buffer.0);
        }
        if output {
            self.0.builder().mark_output(buffer.0);
        }
    }

    fn initialize(
        &mut self,
        buffer: BufferId,
        name: &str,
        dtype: &Bound<'_, PyAny>,
        data: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let elements = Elements::converted(name, data, arrays::element_type(dtype)?)?;
        self.0.builder().initialize_bytes(buffer.0, elements.bytes().to_vec());
        Ok(())
    }

    fn set_used(&mut self, buffer: BufferId, rows: Scalar) {
        self.0.builder().set_used(buffer.0, rows.0);
    }

    fn tile(&mut self, buffer: BufferId, grid: Vec<usize>) -> Tiles {
        Tiles(self.0.tile_any(buffer.0, &grid))
    }

    fn param(&mut self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<Operand> {
        let value = operand::number(value)?;
        Ok(Expr::from(self.0.builder().number_param(name, value)).into())
    }

    fn size(&mut self, name: &str) -> Operand {
        Expr::from(self.0.size(name)).into()
    }

    fn expression(&self, text: &str) -> PyResult<Operand> {
        self.0.parse_expression(text).map(Operand::from).map_err(error::argument)
    }

    fn program(&mut self, name: &str, text: String, options: &str, path: Option<PathBuf>) -> ProgramId {
        // SAFETY: a Python program vouches for its kernels, as it does for any native code that it loads.
        ProgramId(unsafe { self.0.program(name, source(text, options, path)) })
    }

    fn define(&mut self, program: ProgramId, name: &str, value: Scalar) {
        self.0.define(program.0, name, value.0);
    }

    fn kernel(
        &mut self,
        program: ProgramId,
        name: &str,
        global_size: Sizes,
        local_size: Option<Sizes>,
        offset: Option<Sizes>,
        arguments: Vec<AnyArg>,
    ) -> NodeId {
        let mut launch = self.0.kernel(program.0, name).global(global_size);
        if let Some(size) = local_size {
            launch = launch.local(size);
        }
        if let Some(offset) = offset {
            launch = launch.offset(offset);
        }
        NodeId(launch.args(args(arguments)).id())
    }

    fn host(&mut self, name: &str, function: Py<PyAny>, arguments: Vec<AnyArg>) -> NodeId {
        self.declare(|builder| builder.host_call(name, args(arguments), calls::host(function)))
    }

    fn foreign(&mut self, name: &str, function: Py<PyAny>, arguments: Vec<AnyArg>) -> NodeId {
        self.declare(|builder| builder.foreign_call(name, args(arguments), calls::foreign(function)))
    }

    fn copy(&mut self, source: AnyArg, target: BufferId, at: &Bound<'_, PyAny>) -> PyResult<NodeId> {
        let mut builder = self.0.builder();
        Ok(NodeId(match source.0 {
            Arg::Buffer(from) => builder.copy(from, target.0, at.extract()?),
            Arg::Between(from, start, end) => {
                builder.copy_between(from, [start, end], target.0, at.extract::<Scalar>()?.0)
            }
            _ => return Err(error::argument("only a buffer can be copied")),
        }))
    }

    fn fill(&mut self, target: AnyArg, value: Scalar) -> PyResult<NodeId> {
        let mut builder = self.0.builder();
        Ok(NodeId(match target.0 {
            Arg::Buffer(target) => builder.fill_with(target, value.0),
            Arg::Between(target, start, end) => builder.fill_between(target, [start, end], value.0),
            _ => return Err(error::argument("only a buffer can be filled")),
        }))
    }

    fn upload(&mut self, buffer: BufferId) -> NodeId {
        self.declare(|builder| builder.upload(buffer.0))
    }

    fn download(&mut self, buffer: BufferId) -> NodeId {
        self.declare(|builder| builder.download(buffer.0))
    }

    fn swap(&mut self, first: BufferId, second: BufferId) -> NodeId {
        self.declare(|builder| builder.swap(first.0, second.0))
    }

    fn snapshot(&mut self, buffer: BufferId, path: &str, numbers: Vec<Scalar>) -> NodeId {
        self.declare(|builder| builder.save(buffer.0, path, exprs(numbers)))
    }

    fn subgraph(
        &mut self,
        name: &str,
        other: &Self,
        buffers: Vec<(String, BufferId)>,
        params: Vec<(String, Scalar)>,
    ) -> NodeId {
        let bound = buffers.iter().fold(Bindings::new(), |all, (theirs, ours)| all.bind_any(theirs, ours.0));
        let bindings = params.into_iter().fold(bound, |all, (theirs, ours)| all.set(&theirs, ours.0));
        NodeId(self.0.subgraph(name, &other.0, bindings).id())
    }

    fn begin_repeat(&mut self, rounds: Scalar, stepping: Option<(Scalar, Scalar)>) -> (NodeId, Operand) {
        let mut builder = self.0.builder();
        let open = builder.begin_repeat("", rounds.0);
        let index = match stepping {
            Some((start, step)) => builder.stepped_index(&open, start.0, step.0),
            None => open.counter.into(),
        };
        (NodeId(open.node), index.into())
    }

    fn begin_while(&mut self, condition: Scalar, max_rounds: Scalar) -> (NodeId, Operand) {
        let open = self.0.builder().begin_while("", condition.0, max_rounds.0);
        (NodeId(open.node), Expr::from(open.counter).into())
    }

    fn begin_if(&mut self, condition: Scalar) -> NodeId {
        self.declare(|builder| builder.begin_if(condition.0))
    }

    fn otherwise(&mut self) {
        self.0.builder().otherwise();
    }

    fn close(&mut self) {
        self.0.builder().close();
    }

    #[pyo3(signature = (node, *, name=None, device=None, after=None, uses=None, priority=None, cost_us=None))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords")]
    fn set_options(
        &mut self,
        node: NodeId,
        name: Option<&str>,
        device: Option<&str>,
        after: Option<Vec<NodeId>>,
        uses: Option<Vec<String>>,
        priority: Option<i32>,
        cost_us: Option<f64>,
    ) -> PyResult<()> {
        let mut node = self.node(node)?;
        node = name.into_iter().fold(node, NodeBuilder::name);
        node = operand::pin(device)?.into_iter().fold(node, NodeBuilder::device);
        node = after.into_iter().flatten().fold(node, |node, earlier| node.after(earlier.0));
        node = uses.iter().flatten().fold(node, |node, resource| node.uses(resource));
        node = priority.into_iter().fold(node, NodeBuilder::priority);
        cost_us.into_iter().fold(node, NodeBuilder::cost_us);
        Ok(())
    }

    fn on_complete(&mut self, node: NodeId, name: &str, callback: Py<PyAny>) -> PyResult<()> {
        self.node(node)?.on_complete_named(name, calls::callback(callback));
        Ok(())
    }

    fn buffers<'py>(&self, py: Python<'py>) -> PyResult<Vec<BufferRow<'py>>> {
        self.0.buffers().map(|info| buffer_row(py, info)).collect()
    }

    fn inputs(&self) -> Vec<String> {
        self.0.buffers().filter(|info| info.is_input()).map(|info| info.name().into()).collect()
    }

    fn outputs(&self) -> Vec<String> {
        self.0.buffers().filter(|info| info.is_output()).map(|info| info.name().into()).collect()
    }

    fn params<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, Operand, Bound<'py, PyAny>)>> {
        let rows = self.0.params().map(|info| {
            Ok((info.name, Expr::from(info.param).into(), operand::number_to_python(py, info.value)?))
        });
        rows.collect()
    }

    fn node_count(&self) -> usize {
        self.0.nodes().count()
    }

    fn validate(&self) -> PyResult<()> {
        self.0.validate().map_err(error::graph)
    }

    fn warnings(&self) -> Vec<Mistake> {
        view::warnings(&self.0).into_iter().map(Mistake).collect()
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        waiting::briefly(py, || clflow::file::save(&self.0, path))?.map_err(error::file)
    }
}

#[pyclass(frozen, module = "clflow._clflow")]
pub struct Tiles(clflow::graph::Tiles<()>);

#[pymethods]
impl Tiles {
    fn at(&self, position: Vec<usize>) -> (BufferId, Vec<usize>) {
        let shape = position.iter().enumerate().map(|(axis, &index)| self.0.extent(axis, index)).collect();
        (BufferId(self.0.at(position).id()), shape)
    }
}

/// A graph file that has been loaded.
#[pyclass(frozen, module = "clflow._clflow")]
pub struct Document(clflow::file::Document);

#[pymethods]
impl Document {
    fn graph(&self) -> Graph {
        Graph(self.0.graph().clone())
    }

    /// The exception that places a mistake in the file.
    fn explain(&self, mistake: &Mistake) -> PyErr {
        error::file(self.0.explain(&mistake.0))
    }
}

#[pyfunction]
#[pyo3(signature = (path, text, *, params, data, hosts, foreign, callbacks))]
#[allow(clippy::too_many_arguments, reason = "they are keywords")]
pub fn load(
    py: Python<'_>,
    path: PathBuf,
    text: Option<String>,
    params: Vec<(String, Bound<'_, PyAny>)>,
    data: Vec<(String, PathBuf)>,
    hosts: HashMap<String, Py<PyAny>>,
    foreign: HashMap<String, Py<PyAny>>,
    callbacks: HashMap<String, Py<PyAny>>,
) -> PyResult<Document> {
    let mut loader = Loader::new();
    for (name, value) in params {
        loader = match value.extract::<String>() {
            Ok(text) => loader.set_text(&name, &text),
            Err(_) => loader.set(&name, operand::number(&value)?),
        };
    }
    loader = data.into_iter().fold(loader, |loader, (buffer, path)| loader.load(&buffer, path));
    loader = hosts.into_iter().fold(loader, |loader, (name, host)| loader.host(&name, calls::host(host)));
    for (name, function) in foreign {
        loader = loader.foreign(&name, calls::foreign(function));
    }
    for (name, callback) in callbacks {
        loader = loader.callback(&name, calls::callback(callback));
    }
    let open = move || {
        let source = match &text {
            Some(text) => GraphSource::Text(text, Format::of(&path)),
            None => GraphSource::Path(&path),
        };
        // SAFETY: as for a program that is declared.
        unsafe { loader.open(source) }
    };
    waiting::interruptibly(py, open, &|| {})?.map(Document).map_err(error::file)
}
