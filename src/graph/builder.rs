//! Declares kernel, host and transfer nodes.

use std::marker::PhantomData;
use std::sync::Arc;

use super::argument::Declaring;
use super::{
    Buffer, Callback, Completion, Declarations, Expr, Graph, HostArgs, HostResult, KernelArgs, Launch,
    Mistake, Mode, NodeId, NodeOptions, Op, Pin, Program, Read, Subject, Write, host,
};
use crate::types::Element;

/// Sets the options of the node that was just declared. Dropping it leaves the node in the graph.
///
/// On a loop, branch or subgraph, `device`, `after`, `uses` and `priority` apply to the nodes inside.
pub struct NodeBuilder<'g, Kind = ()> {
    data: &'g mut Declarations,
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
        Self { data, id, kind: PhantomData }
    }

    fn set(self, change: impl FnOnce(&mut NodeOptions)) -> Self {
        change(self.data.node_mut(self.id).options_mut());
        self
    }

    /// The node, to name in another's [`after`](Self::after).
    pub fn id(self) -> NodeId {
        self.id
    }

    /// Names the node in errors, callbacks and drawings.
    pub fn name(self, name: &str) -> Self {
        let node = self.data.node(self.id);
        let function = matches!(node.op, Op::Host(_)).then(|| self.data.text(node.name).to_owned());
        self.data.node_mut(self.id).name = self.data.intern(name);
        match function {
            Some(function) => self.set(|options| _ = options.function.get_or_insert(function)),
            None => self,
        }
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
    fn launch(self, change: impl FnOnce(&mut Launch)) -> Self {
        if let Op::Kernel(launch) = &mut self.data.node_mut(self.id).op {
            change(launch);
        }
        self
    }

    /// The number of work items along one to three axes, the fastest-varying first: `[width, height]`.
    #[inline(always)]
    pub fn global(self, size: impl AsRef<[usize]>) -> Self {
        self.launch(|launch| assign(&mut launch.global, size.as_ref()))
    }

    /// The size of a work-group. Without it the driver chooses.
    #[inline(always)]
    pub fn local(self, size: impl AsRef<[usize]>) -> Self {
        self.launch(|launch| assign(&mut launch.local, size.as_ref()))
    }

    /// The global id of the first work item.
    pub fn offset(self, offset: impl AsRef<[usize]>) -> Self {
        self.launch(|launch| assign(&mut launch.offset, offset.as_ref()))
    }

    /// Appends one argument, or a tuple of them.
    pub fn args(self, args: impl KernelArgs) -> Self {
        args.declare(&mut Declaring(self.data));
        self
    }
}

/// Declaring nodes.
impl Graph {
    /// Launches the kernel `name` of `program`.
    pub fn kernel(&mut self, program: Program, name: &str) -> KernelBuilder<'_> {
        let (data, kernel) = (self.edit(), name.to_owned());
        let launch = Box::new(Launch { program: program.index, kernel, ..Launch::default() });
        let id = data.add_node("", Op::Kernel(launch));
        let known = data.programs.get(program.index as usize);
        if known.is_none_or(|known| program.graph != data.identity ^ known.stamp) {
            data.report(Subject::Node(id), Mistake::Foreign("program"));
        }
        NodeBuilder::new(data, id)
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
        // As `declare`, but with no copy or drop of an `Op`, which would double the cost of a node.
        let data = self.edit();
        let id = data.add_blank_node(name);
        let function = host::bind(&mut Declaring(data), args, function);
        std::mem::forget(std::mem::replace(&mut data.node_mut(id).op, Op::Host(function)));
        NodeBuilder::new(data, id)
    }

    /// Copies all of `from` to the start of `to`.
    pub fn copy<T: Element>(&mut self, from: Buffer<T>, to: Buffer<T>) -> NodeBuilder<'_> {
        self.copy_range(from.read(), to, 0)
    }

    /// Copies the elements that `from` covers into `to`, starting at element `at`.
    pub fn copy_range<T: Element>(&mut self, from: Read<T>, to: Buffer<T>, at: usize) -> NodeBuilder<'_> {
        self.declare("", |node| {
            node.access(from.buffer, from.access);
            let len = node.0.accesses(node.0.last_node()).first().map_or(0, |from| from.range().len());
            node.access(to, to.overwrite().range(at..at.saturating_add(len)).access);
            Op::Copy
        })
    }

    /// Sets every element of `buffer` to `value`.
    pub fn fill<T: Element>(&mut self, buffer: Buffer<T>, value: impl Into<Expr>) -> NodeBuilder<'_> {
        self.fill_range(buffer.overwrite(), value)
    }

    /// Sets the elements that `target` covers to `value`.
    pub fn fill_range<T: Element>(&mut self, target: Write<T>, value: impl Into<Expr>) -> NodeBuilder<'_> {
        self.declare("", |node| {
            node.access(target.buffer, target.access.with_mode(Mode::Overwrite).with_pattern(None));
            Op::Fill(Box::new(node.term(value)))
        })
    }

    /// Brings `buffer` to the node's device, or to the one that uses it next. Never required.
    pub fn upload<T: Element>(&mut self, buffer: Buffer<T>) -> NodeBuilder<'_> {
        self.simple(Op::Upload, Mode::Read, [buffer])
    }

    /// Brings `buffer` to the host. Never required.
    pub fn download<T: Element>(&mut self, buffer: Buffer<T>) -> NodeBuilder<'_> {
        self.simple(Op::Download, Mode::Read, [buffer])
    }

    /// Exchanges the contents of two buffers of one size, without copying.
    pub fn swap<T: Element>(&mut self, first: Buffer<T>, second: Buffer<T>) -> NodeBuilder<'_> {
        self.simple(Op::Swap, Mode::ReadWrite, [first, second])
    }

    fn simple<T: Element, const N: usize>(
        &mut self,
        op: Op,
        mode: Mode,
        buffers: [Buffer<T>; N],
    ) -> NodeBuilder<'_> {
        self.declare("", |node| {
            for buffer in buffers {
                node.access(buffer, buffer.read().access.with_mode(mode));
            }
            op
        })
    }

    /// Appends a node whose accesses and operation `describe` gives.
    #[inline]
    pub(super) fn declare(
        &mut self,
        name: &str,
        describe: impl FnOnce(&mut Declaring<'_>) -> Op,
    ) -> NodeBuilder<'_> {
        let data = self.edit();
        let id = data.add_blank_node(name);
        data.node_mut(id).op = describe(&mut Declaring(data));
        NodeBuilder::new(data, id)
    }
}
