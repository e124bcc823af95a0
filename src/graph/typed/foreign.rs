//! Declares library calls.

use std::sync::Arc;

use crate::graph::{Arg, Builder, Graph, HostArgs, HostError, NodeBuilder, NodeId};
use crate::opencl::{Event, Foreign};

impl Graph {
    /// Lets other OpenCL code, such as a library, take its turn on a device.
    ///
    /// `function` is called each time that the node's turn comes, once the data of `args` is on its way there.
    /// It enqueues its work and returns without waiting. Later nodes follow all that it put in
    /// [`Foreign::queue`], and the event that it returns, if any. It must keep to the accesses in `args`.
    ///
    /// It may be given any device, unless the node has a [`device`](NodeBuilder::device), and other memory
    /// objects each time. `name` names the node, and the function in a saved graph file.
    pub fn foreign(
        &mut self,
        name: &str,
        args: impl HostArgs,
        function: impl Fn(Foreign<'_>) -> Result<Option<Event>, HostError> + Send + Sync + 'static,
    ) -> NodeBuilder<'_> {
        self.declare(|builder| builder.foreign(name, Arc::new(function), |builder| _ = args.declare(builder)))
    }
}

impl Builder<'_> {
    /// As [`Graph::foreign`]. It takes the same arguments as a host function, and so any expression as a scalar.
    pub fn foreign_call(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = Arg>,
        function: impl Fn(Foreign<'_>) -> Result<Option<Event>, HostError> + Send + Sync + 'static,
    ) -> NodeId {
        // Taken first, since a panic in the caller's iterator must not leave half a node.
        let args: Vec<_> = args.into_iter().collect();
        self.foreign(name, Arc::new(function), |builder| builder.function_arguments(args))
    }
}
