//! Declares kernel, host and transfer nodes.

use std::marker::PhantomData;
use std::sync::Arc;

use super::host_args::bind;
use crate::graph::{
    Buffer, Builder, Callback, Completion, Declarations, Expr, ExtentList, Extents, Graph, HostArgs,
    HostResult, KernelArgs, LaunchSize, NodeId, NodeOptions, Pin, Program, Read, Write,
};
use crate::types::Storable;

/// Sets the options of the node that was just declared. Dropping it leaves the node in the graph.
///
/// On a loop, branch or subgraph, `device`, `after`, `uses` and `priority` apply to the nodes inside.
pub struct NodeBuilder<'g, Kind = ()> {
    builder: Builder<'g>,
    id: NodeId,
    kind: PhantomData<Kind>,
}

#[doc(hidden)]
#[derive(Debug)]
pub enum Kernel {}

/// A [`NodeBuilder`] that also takes a kernel's sizes and arguments.
pub type KernelBuilder<'g> = NodeBuilder<'g, Kernel>;

impl<'g, Kind> NodeBuilder<'g, Kind> {
    #[inline]
    pub(crate) fn new(data: &'g mut Declarations, id: NodeId) -> Self {
        Self { builder: Builder(data), id, kind: PhantomData }
    }

    fn set(mut self, change: impl FnOnce(&mut NodeOptions)) -> Self {
        change(self.builder.options(self.id));
        self
    }

    /// The node, to name in another's [`after`](Self::after).
    pub fn id(self) -> NodeId {
        self.id
    }

    /// Names the node in errors, callbacks and drawings.
    pub fn name(mut self, name: &str) -> Self {
        self.builder.rename(self.id, name);
        self
    }

    /// Runs it on this device, or on one of this kind.
    pub fn device(self, pin: impl Into<Pin>) -> Self {
        self.set(|options| options.pin = Some(pin.into()))
    }

    /// Orders it after an earlier node with which it shares no buffer.
    pub fn after(self, earlier: NodeId) -> Self {
        self.set(|options| options.after.push(earlier))
    }

    /// Names something other than a buffer that it uses, such as a log. Nodes that use the same thing
    /// run in the order declared.
    pub fn uses(self, resource: &str) -> Self {
        self.set(|options| options.uses.push(resource.to_owned()))
    }

    /// Of the nodes that are ready, those of higher priority go first. The default is 0.
    pub fn priority(self, priority: i32) -> Self {
        self.set(|options| options.priority = priority)
    }

    /// Hints at how long it takes, in microseconds.
    pub fn cost_us(self, microseconds: f64) -> Self {
        self.set(|options| options.cost_us = Some(microseconds))
    }

    /// Calls `callback` when the node ends, however it ends: once a run, or once a round inside a
    /// loop. It never runs on a driver's thread, and the run is not over until it returns.
    pub fn on_complete(self, callback: impl Fn(&Completion<'_>) + Send + Sync + 'static) -> Self {
        self.set(|options| options.callbacks.push(Callback { name: None, function: Arc::new(callback) }))
    }

    /// As [`on_complete`](Self::on_complete), under the name that a saved graph file will use.
    pub fn on_complete_named(
        self,
        name: &str,
        callback: impl Fn(&Completion<'_>) + Send + Sync + 'static,
    ) -> Self {
        let callback = Callback { name: Some(name.to_owned()), function: Arc::new(callback) };
        self.set(|options| options.callbacks.push(callback))
    }
}

impl<Kind> std::fmt::Debug for NodeBuilder<'_, Kind> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("NodeBuilder").field(&self.id).finish()
    }
}

#[inline(always)]
fn assign(sizes: &mut Vec<usize>, new: &[usize]) {
    sizes.clear();
    sizes.reserve_exact(new.len());
    sizes.extend_from_slice(new);
}

impl KernelBuilder<'_> {
    #[inline(always)]
    fn size(mut self, size: LaunchSize, extents: impl Extents) -> Self {
        match extents.list() {
            ExtentList::Numbers(numbers) => {
                self.builder.forget_launch_size(self.id, size);
                self.builder.change_launch(self.id, |launch| assign(launch.size_mut(size), numbers));
            }
            ExtentList::Expressions(dims) => self.builder.set_launch_size(self.id, size, dims),
        }
        self
    }

    /// The number of work items along one to three axes, the fastest-varying first: `[width, height]`.
    #[inline(always)]
    pub fn global(self, size: impl Extents) -> Self {
        self.size(LaunchSize::Global, size)
    }

    /// The size of a work-group. Without it the driver chooses.
    #[inline(always)]
    pub fn local(self, size: impl Extents) -> Self {
        self.size(LaunchSize::Local, size)
    }

    /// The global id of the first work item.
    pub fn offset(self, offset: impl Extents) -> Self {
        self.size(LaunchSize::Offset, offset)
    }

    /// Appends one argument, or a tuple of them.
    pub fn args(mut self, args: impl KernelArgs) -> Self {
        args.declare(&mut self.builder);
        self
    }
}

/// Declaring nodes.
impl Graph {
    /// Launches the kernel `name` of `program`.
    pub fn kernel(&mut self, program: Program, name: &str) -> KernelBuilder<'_> {
        self.declare(|builder| builder.kernel(program, name))
    }

    /// Calls `function` on the host with slices of `args`; see [`HostArgs`].
    ///
    /// `name` names the node, and the function in a saved graph file.
    #[inline]
    pub fn host<A: HostArgs>(
        &mut self,
        name: &str,
        args: A,
        function: impl Fn(A::Views<'_>) -> HostResult + Send + Sync + 'static,
    ) -> NodeBuilder<'_> {
        self.declare(|builder| builder.host(name, |node| bind(node, args, function)))
    }

    /// Copies all of `from` to the start of `to`.
    pub fn copy<T: Storable>(&mut self, from: Buffer<T>, to: Buffer<T>) -> NodeBuilder<'_> {
        self.copy_range(from.read(), to, 0)
    }

    /// Copies the elements that `from` covers into `to`, starting at element `at`.
    pub fn copy_range<T: Storable>(&mut self, from: Read<T>, to: Buffer<T>, at: usize) -> NodeBuilder<'_> {
        self.declare(|builder| builder.copy(from.untyped(), to.id(), at))
    }

    /// Sets every element of `buffer` to `value`.
    pub fn fill<T: Storable>(&mut self, buffer: Buffer<T>, value: impl Into<Expr>) -> NodeBuilder<'_> {
        self.fill_range(buffer.overwrite(), value)
    }

    /// Sets the elements that `target` covers to `value`.
    pub fn fill_range<T: Storable>(&mut self, target: Write<T>, value: impl Into<Expr>) -> NodeBuilder<'_> {
        self.declare(|builder| builder.fill(target.untyped(), value.into().0))
    }

    /// Brings `buffer` to the node's device, or to the one that uses it next. Never required.
    pub fn upload<T: Storable>(&mut self, buffer: Buffer<T>) -> NodeBuilder<'_> {
        self.declare(|builder| builder.upload(buffer.id()))
    }

    /// Brings `buffer` to the host. Never required.
    pub fn download<T: Storable>(&mut self, buffer: Buffer<T>) -> NodeBuilder<'_> {
        self.declare(|builder| builder.download(buffer.id()))
    }

    /// Exchanges the contents of two buffers of one size, without copying.
    pub fn swap<T: Storable>(&mut self, first: Buffer<T>, second: Buffer<T>) -> NodeBuilder<'_> {
        self.declare(|builder| builder.swap(first.id(), second.id()))
    }

    /// Gives the node that `declare` returns, for its options to be set.
    #[inline(always)]
    pub(super) fn declare<Kind>(
        &mut self,
        declare: impl FnOnce(&mut Builder<'_>) -> NodeId,
    ) -> NodeBuilder<'_, Kind> {
        let mut builder = self.builder();
        let id = declare(&mut builder);
        NodeBuilder::new(builder.0, id)
    }
}
