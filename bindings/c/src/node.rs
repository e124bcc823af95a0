//! Adds nodes to a graph, and sets their options.

use std::ffi::c_void;

use clflow::graph::{Dims, NodeBuilder, NodeId, Pin};

use crate::argument::{clflow_arg, clflow_dims, resolve_all};
use crate::error::{Failure, Result, clflow_status};
use crate::function::{self, clflow_callback, clflow_foreign_function, clflow_host_function};
use crate::graph::{Draft, clflow_graph, edit};
use crate::pointer::{Text, required};

/// A launch of a kernel. Its sizes list the fastest-varying axis first, as OpenCL's do.
#[repr(C)]
pub struct clflow_launch {
    /// The name that was given to clflow_graph_program.
    pub program: Text,
    /// The kernel's name.
    pub kernel: Text,
    /// The number of work items along one to three axes.
    pub global: clflow_dims,
    /// The size of a work-group. Leave it as zeros to have one chosen.
    pub local: clflow_dims,
    /// The global id of the first work item. Leave it as zeros for none.
    pub offset: clflow_dims,
    /// The kernel's arguments, in order.
    pub args: *const clflow_arg,
    /// How many there are.
    pub arg_count: usize,
}

/// The body of a function that declares a node.
fn add(graph: *mut clflow_graph, declare: impl FnOnce(&mut Draft) -> Result<NodeId>) -> clflow_status {
    edit(graph, |draft| {
        draft.last_node = Some(declare(draft)?);
        Ok(())
    })
}

fn last_node(draft: &mut Draft) -> Result<NodeBuilder<'_>> {
    let node = draft.last_node.and_then(|node| draft.graph.node(node));
    node.ok_or_else(|| Failure::refused("no node has been declared to take this option"))
}

fn launch_size(size: clflow_dims, draft: &Draft) -> Result<Dims> {
    size.resolve(|text| draft.graph.parse_dims(text))
}

/// Adds a node that launches a kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_graph_kernel(
    graph: *mut clflow_graph,
    launch: Option<&clflow_launch>,
) -> clflow_status {
    add(graph, |draft| {
        let launch = required(launch, "launch")?;
        let program = draft.program(launch.program)?;
        let kernel = launch.kernel.get("kernel")?;
        let in_kernel = |failure: Failure| failure.of("kernel", kernel);
        let global = launch_size(launch.global, draft).map_err(in_kernel)?;
        let local = launch_size(launch.local, draft).map_err(in_kernel)?;
        let offset = launch_size(launch.offset, draft).map_err(in_kernel)?;
        // SAFETY: the caller vouches for them.
        let args = unsafe { resolve_all(launch.args, launch.arg_count, draft) }.map_err(in_kernel)?;
        Ok(draft.graph.kernel(program, kernel).global(global).local(local).offset(offset).args(args).id())
    })
}

/// Adds a node that calls `function` with a view of each of `args`, which are buffers and scalars.
///
/// `user` must stay valid for as long as a pipeline of this graph may run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_graph_host(
    graph: *mut clflow_graph,
    name: Text,
    function: clflow_host_function,
    user: *mut c_void,
    args: *const clflow_arg,
    arg_count: usize,
) -> clflow_status {
    add(graph, |draft| {
        let name = name.get("name")?;
        let function = function::host(function, user)?;
        // SAFETY: the caller vouches for them.
        let args =
            unsafe { resolve_all(args, arg_count, draft) }.map_err(|failure| failure.of("node", name))?;
        Ok(draft.graph.builder().host_call(name, args, function))
    })
}

/// As clflow_graph_host, for a function that enqueues OpenCL work of its own on the buffers in `args`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_graph_foreign(
    graph: *mut clflow_graph,
    name: Text,
    function: clflow_foreign_function,
    user: *mut c_void,
    args: *const clflow_arg,
    arg_count: usize,
) -> clflow_status {
    add(graph, |draft| {
        let name = name.get("name")?;
        let function = function::foreign(function, user)?;
        // SAFETY: the caller vouches for them.
        let args =
            unsafe { resolve_all(args, arg_count, draft) }.map_err(|failure| failure.of("node", name))?;
        Ok(draft.graph.builder().foreign_call(name, args, function))
    })
}

/// Adds a node that sets a buffer, or a range of one, to a number or an expression.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_fill(
    graph: *mut clflow_graph,
    target: clflow_arg,
    value: clflow_arg,
) -> clflow_status {
    add(graph, |draft| {
        let target = target.buffer(draft)?;
        let value = value.scalar(draft)?;
        Ok(draft.graph.builder().fill_with(target, value))
    })
}

/// Adds a node that copies a buffer, or a range of one, into the buffer `to` from its element `at` on.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_copy(
    graph: *mut clflow_graph,
    from: clflow_arg,
    to: Text,
    at: usize,
) -> clflow_status {
    add(graph, |draft| {
        let from = from.buffer(draft)?;
        let to = draft.buffer(to)?;
        Ok(draft.graph.builder().copy(from, to, at))
    })
}

/// Adds a node that exchanges the contents of two buffers of one size, without copying.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_swap(graph: *mut clflow_graph, first: Text, second: Text) -> clflow_status {
    add(graph, |draft| {
        let first = draft.buffer(first)?;
        let second = draft.buffer(second)?;
        Ok(draft.graph.builder().swap(first, second))
    })
}

/// Begins a loop of so many rounds, which holds the nodes up to its clflow_graph_end. Unless it is null,
/// `counter` is the name by which their expressions know the round, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_repeat(
    graph: *mut clflow_graph,
    counter: Text,
    rounds: clflow_arg,
) -> clflow_status {
    add(graph, |draft| {
        let counter = counter.optional("counter")?.unwrap_or("");
        let rounds = rounds.scalar(draft)?;
        Ok(draft.graph.builder().begin_repeat(counter, rounds).node)
    })
}

/// Begins a loop that goes on while `condition` holds. That is an expression such as "value(error) > 1e-6",
/// or a buffer's name for its first element. More than `max_rounds` rounds fail the run.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_while(
    graph: *mut clflow_graph,
    counter: Text,
    condition: Text,
    max_rounds: clflow_arg,
) -> clflow_status {
    add(graph, |draft| {
        let counter = counter.optional("counter")?.unwrap_or("");
        let max_rounds = max_rounds.scalar(draft)?;
        let counter = draft.graph.builder().counter(counter);
        let condition = draft.graph.parse_condition(condition.get("condition")?)?;
        Ok(draft.graph.builder().begin_while_with(counter, condition, max_rounds).node)
    })
}

/// Begins a branch, whose nodes run if `condition` holds as for clflow_graph_while.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_if(graph: *mut clflow_graph, condition: Text) -> clflow_status {
    add(graph, |draft| {
        let condition = draft.graph.parse_condition(condition.get("condition")?)?;
        Ok(draft.graph.builder().begin_if(condition))
    })
}

/// Begins the second arm of the innermost branch.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_else(graph: *mut clflow_graph) -> clflow_status {
    edit(graph, |draft| {
        draft.graph.builder().otherwise();
        Ok(())
    })
}

/// Ends the innermost loop or branch.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_graph_end(graph: *mut clflow_graph) -> clflow_status {
    edit(graph, |draft| {
        draft.graph.builder().close();
        Ok(())
    })
}

/// Names the node that was added last, in errors, callbacks and reports.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_node_name(graph: *mut clflow_graph, name: Text) -> clflow_status {
    add(graph, |draft| Ok(last_node(draft)?.name(name.get("name")?).id()))
}

/// Runs the node that was added last on a "gpu", a "cpu", or the device with an index such as "1".
#[unsafe(no_mangle)]
pub extern "C" fn clflow_node_device(graph: *mut clflow_graph, device: Text) -> clflow_status {
    add(graph, |draft| Ok(last_node(draft)?.device(device.get("device")?.parse::<Pin>()?).id()))
}

/// Names something other than a buffer that the node which was added last uses, such as a log. Nodes that
/// use the same thing run in the order declared.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_node_uses(graph: *mut clflow_graph, resource: Text) -> clflow_status {
    add(graph, |draft| Ok(last_node(draft)?.uses(resource.get("resource")?).id()))
}

/// Calls `callback` whenever the node that was added last ends, however it ends.
///
/// `user` must stay valid for as long as a pipeline of this graph may run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_node_on_complete(
    graph: *mut clflow_graph,
    callback: clflow_callback,
    user: *mut c_void,
) -> clflow_status {
    add(graph, |draft| Ok(last_node(draft)?.on_complete(function::callback(callback, user)?).id()))
}
