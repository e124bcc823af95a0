//! A graph, with its programs, buffers and params.

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;

use clflow::file::Document;
use clflow::graph::{BufferId, NodeId, Program};
use clflow::{Graph, Number, Source};
use parking_lot::Mutex;

use crate::argument::clflow_dims;
use crate::error::{Failure, Result, catch, clflow_status, guard};
use crate::handle::{self, Object};
use crate::pointer::{Text, array};

/// A buffer that must be given contents before the first run.
pub const CLFLOW_INPUT: u32 = 1;
/// A buffer that can be read after a run.
pub const CLFLOW_OUTPUT: u32 = 2;

/// Buffers, and the nodes that use them. Its result is what running the nodes in order would give.
///
/// A graph remembers the first call on it that failed, and then does not compile. So it is enough to
/// check clflow_compile.
pub struct clflow_graph(Mutex<Draft>);

impl Object for clflow_graph {
    const KIND: &'static str = "graph";
}

/// A graph, and the handles that C knows by their names.
#[derive(Default)]
pub(crate) struct Draft {
    pub graph: Graph,
    buffers: HashMap<String, BufferId>,
    programs: HashMap<String, Program>,
    pub last_node: Option<NodeId>,
    /// The file that it began as.
    document: Option<Arc<Document>>,
    first_failure: Option<Failure>,
}

/// A graph as it was when it was compiled.
pub(crate) struct Snapshot {
    pub graph: Graph,
    document: Option<Arc<Document>>,
}

impl Draft {
    pub fn buffer(&self, name: Text) -> Result<BufferId> {
        let name = name.get("buffer")?;
        // The graph's own search is slow, but finds a file's buffers and suggests a name.
        self.buffers.get(name).map_or_else(|| Ok(self.graph.buffer_info(name)?.id()), |&id| Ok(id))
    }

    pub fn program(&self, name: Text) -> Result<Program> {
        let name = name.get("program")?;
        let found = self.programs.get(name).copied();
        found.ok_or_else(|| Failure::refused(format!("`clflow_graph_program` has declared no `{name}`")))
    }
}

impl Snapshot {
    /// Gives a mistake in a graph file its line.
    pub fn explain(&self, error: clflow::Error) -> Failure {
        match (&error, &self.document) {
            (clflow::Error::Graph(error), Some(document)) => Failure::refused(document.explain(error)),
            _ => error.into(),
        }
    }
}

impl clflow_graph {
    pub(crate) fn of_file(document: Document) -> Self {
        let graph = document.graph().clone();
        Self(Mutex::new(Draft { graph, document: Some(Arc::new(document)), ..Draft::default() }))
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        let draft = self.0.lock();
        match &draft.first_failure {
            Some(failure) => {
                Err(Failure::refused(format!("a call on the graph failed: {}", failure.message)))
            }
            None => Ok(Snapshot { graph: draft.graph.clone(), document: draft.document.clone() }),
        }
    }
}

/// The body of a function that adds to a graph.
pub(crate) fn edit(graph: *mut clflow_graph, change: impl FnOnce(&mut Draft) -> Result) -> clflow_status {
    guard(|| {
        let graph = handle::get(graph)?;
        let mut draft = graph.0.lock();
        // A panic may leave half a node, so it is remembered too.
        catch(|| change(&mut draft))
            .inspect_err(|failure| _ = draft.first_failure.get_or_insert(failure.clone()))
    })
}

/// Makes an empty graph. `name` is what reports call it, and may be null.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_new(
    name: Text,
    graph: Option<&mut MaybeUninit<*mut clflow_graph>>,
) -> clflow_status {
    handle::create(graph, || {
        let mut draft = Draft::default();
        if let Some(name) = name.optional("name")? {
            draft.graph.set_name(name);
        }
        Ok(clflow_graph(Mutex::new(draft)))
    })
}

/// Frees a graph. Its pipelines go on working.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_free(graph: *mut clflow_graph) -> clflow_status {
    guard(|| handle::free(graph))
}

/// Declares a program of OpenCL C. `options` are the compiler's, and may be null.
///
/// Its kernels must stay within their buffers, and do only what their nodes declare.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_program(
    graph: *mut clflow_graph,
    name: Text,
    source: Text,
    options: Text,
) -> clflow_status {
    edit(graph, |draft| {
        let name = name.get("name")?;
        let source = Source::new(source.get("source")?).options(options.optional("options")?.unwrap_or(""));
        // SAFETY: the header passes the contract on to the caller.
        let program = unsafe { draft.graph.program(name, source) };
        draft.programs.insert(name.into(), program);
        Ok(())
    })
}

/// Declares a shape name that is no axis of an input. It gets its value from clflow_pipeline_set_size.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_size(graph: *mut clflow_graph, name: Text) -> clflow_status {
    edit(graph, |draft| {
        draft.graph.size(name.get("name")?);
        Ok(())
    })
}

/// Declares a buffer, which starts as zeros.
///
/// `element` is a scalar type of OpenCL C or of a graph file, such as "float" or "u8", or a struct's fields,
/// such as "{ pos: float3, id: uint }". `shape` is row-major. In an input's shape, an axis that is only a
/// new name follows the data that each run is given. `roles` is 0, CLFLOW_INPUT, CLFLOW_OUTPUT or both.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_buffer(
    graph: *mut clflow_graph,
    name: Text,
    element: Text,
    shape: clflow_dims,
    roles: u32,
) -> clflow_status {
    edit(graph, |draft| {
        let name = name.get("name")?;
        let element = element.get("element")?.parse()?;
        if roles & !(CLFLOW_INPUT | CLFLOW_OUTPUT) != 0 {
            return Err(Failure::refused(format!("{roles} is no combination of the roles of a buffer")));
        }
        let is_input = roles & CLFLOW_INPUT != 0;
        let shape = shape.resolve(|text| match is_input {
            true => draft.graph.parse_input_shape(text),
            false => draft.graph.parse_dims(text),
        })?;
        let mut builder = draft.graph.builder();
        let buffer = builder.sized_buffer(name, element, shape);
        if is_input {
            builder.mark_input(buffer);
        }
        if roles & CLFLOW_OUTPUT != 0 {
            builder.mark_output(buffer);
        }
        draft.buffers.insert(name.into(), buffer);
        Ok(())
    })
}

/// Gives a buffer its starting contents, which are copied. `size` is in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_graph_data(
    graph: *mut clflow_graph,
    buffer: Text,
    data: *const c_void,
    size: usize,
) -> clflow_status {
    edit(graph, |draft| {
        let buffer = draft.buffer(buffer)?;
        // SAFETY: the caller vouches for them.
        let bytes = unsafe { array(data.cast::<u8>(), size, "data") }?;
        draft.graph.builder().initialize_bytes(buffer, bytes.to_vec());
        Ok(())
    })
}

/// Says how many rows of an output, along its first axis, count at the end of a run. Only those are read
/// back. `rows` is an expression such as "value(count)".
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_used(graph: *mut clflow_graph, buffer: Text, rows: Text) -> clflow_status {
    edit(graph, |draft| {
        let buffer = draft.buffer(buffer)?;
        let rows = draft.graph.parse_expression(rows.get("rows")?)?;
        draft.graph.builder().set_used(buffer, rows);
        Ok(())
    })
}

/// Declares a param that starts as an integer. Expressions can use it, and a pipeline can change it.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_param_int(graph: *mut clflow_graph, name: Text, value: i64) -> clflow_status {
    param(graph, name, value.into())
}

/// Declares a param that starts as a floating-point number.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_param_float(
    graph: *mut clflow_graph,
    name: Text,
    value: f64,
) -> clflow_status {
    param(graph, name, value.into())
}

fn param(graph: *mut clflow_graph, name: Text, value: Number) -> clflow_status {
    edit(graph, |draft| {
        draft.graph.builder().number_param(name.get("name")?, value);
        Ok(())
    })
}
