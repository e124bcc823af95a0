//! The declarations that a binding for another language needs beyond those of the builder's own file.
//!
//! Invariant: no sequence of these calls can leave the brackets of the node list unmatched, except by
//! leaving one open, which `validate` reports.

use std::sync::Arc;

use crate::graph::{
    Argument, BufferId, BufferUse, Builder, Cast, Data, Expr, Graph, HostCall, HostResult, KernelArgs, Local,
    Mistake, NodeBuilder, NodeId, NodeKind, Null, Op, Operand, Param, ParamKind, Scalar, Subject,
};
use crate::types::{Number, Sampling};

/// An argument whose kind is known only at run time. A host function takes only the first three.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Arg {
    /// A buffer or image.
    Buffer(BufferUse),
    /// The elements of a buffer from one position up to another, which may follow shape names.
    Between(BufferUse, Expr, Expr),
    /// A scalar, converted to the parameter's type if it fits.
    Scalar(Expr),
    /// A vector, likewise.
    Vector(Vec<Expr>),
    /// A struct, as its bytes.
    Bytes(Vec<u8>),
    /// This many bytes of local memory.
    Local(usize),
    /// The same, following shape names.
    SizedLocal(Expr),
    /// A sampler.
    Sampler(Sampling),
    /// A buffer whose bytes are passed as they are, though the parameter points to another type.
    Cast(BufferUse),
    /// A null pointer.
    Null,
}

impl KernelArgs for Arg {
    fn declare(self, node: &mut Builder<'_>) {
        match self {
            Self::Buffer(used) => node.kernel_argument(Operand::Buffer(used)),
            Self::Between(used, start, end) => {
                node.kernel_argument(Operand::Buffer(used));
                node.narrow_last(start, end);
            }
            Self::SizedLocal(bytes) => node.local_bytes(bytes),
            Self::Scalar(value) => value.declare(node),
            Self::Vector(lanes) => {
                let lanes = lanes.into_iter().map(|lane| lane.0).collect();
                node.kernel_argument(Operand::Value(Argument::Scalar(Scalar { ty: None, lanes })));
            }
            Self::Bytes(bytes) => node.kernel_argument(Operand::Value(Argument::Bytes(bytes))),
            Self::Local(bytes) => Local(bytes).declare(node),
            Self::Sampler(sampling) => sampling.declare(node),
            Self::Cast(used) => Cast(Self::Buffer(used)).declare(node),
            Self::Null => Null.declare(node),
        }
    }
}

impl Graph {
    /// Sets the options of a node that is already declared. `None` if this graph has no such node.
    pub fn node(&mut self, node: NodeId) -> Option<NodeBuilder<'_>> {
        let found = self.declared().nodes.get(node.index())?;
        let is_bracket = matches!(found.op, Op::Else | Op::End);
        (!is_bracket).then(|| NodeBuilder::new(self.edit(), node))
    }
}

/// A loop or branch that has not been closed.
struct OpenBracket {
    node: NodeId,
    /// Whether it is a branch that is still in its first arm.
    awaits_else: bool,
}

impl Builder<'_> {
    /// Gives a buffer its starting contents, as native bytes.
    pub fn initialize_bytes(&mut self, buffer: BufferId, bytes: Vec<u8>) {
        self.initialize(buffer, Data::Held(bytes).into(), None);
    }

    /// Declares a param that starts as `value`, and can be set to any number.
    pub fn number_param(&mut self, name: &str, value: Number) -> Param<Number> {
        self.param(name, value, ParamKind::Free)
    }

    /// Sets the elements that `target` covers to `value`.
    pub fn fill_with(&mut self, target: BufferUse, value: Expr) -> NodeId {
        self.fill(target, value.0)
    }

    /// Calls `function` on the host, which takes its arguments from [`HostCall::views`].
    pub fn host_call(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = Arg>,
        function: impl Fn(&mut HostCall<'_>) -> HostResult + Send + Sync + 'static,
    ) -> NodeId {
        // Taken first, since a panic in the caller's iterator must not leave half a node.
        let args: Vec<_> = args.into_iter().collect();
        self.host(name, |builder| {
            builder.function_arguments(args);
            Arc::new(function)
        })
    }

    /// Declares the arguments of a host function or a library call.
    pub(super) fn function_arguments(&mut self, args: Vec<Arg>) {
        for arg in args {
            match arg {
                Arg::Buffer(used) => self.function_access(used),
                Arg::Between(used, start, end) => {
                    self.note_next_access_is_ranged();
                    self.access(used);
                    self.narrow_last(start, end);
                }
                Arg::Scalar(value) => self.host_scalar(value.0),
                _ => {
                    let node = Subject::Node(self.0.last_node());
                    let why = "a function takes only buffers and scalars";
                    self.0.report(node, Mistake::Invalid(why.into()));
                }
            }
        }
    }

    /// Begins the second arm of the innermost branch.
    pub fn otherwise(&mut self) {
        match self.innermost() {
            Some(OpenBracket { awaits_else: true, .. }) => self.begin_else(),
            _ => self.report_misplaced("an `else` must follow the first arm of a branch"),
        }
    }

    /// Ends the innermost loop or branch.
    pub fn close(&mut self) {
        let Some(open) = self.innermost() else {
            return self.report_misplaced("a loop or branch is closed, but none is open");
        };
        if open.awaits_else {
            self.begin_else();
        }
        self.end();
    }

    fn innermost(&self) -> Option<OpenBracket> {
        let mut closed = 0;
        let mut has_else = false;
        for node in self.0.node_ids().rev() {
            match &self.0.node(node).op {
                Op::End => closed += 1,
                Op::Else if closed == 0 => has_else = true,
                Op::Begin(scope) if closed == 0 => {
                    return Some(OpenBracket {
                        node,
                        awaits_else: scope.kind() == NodeKind::If && !has_else,
                    });
                }
                Op::Begin(_) => closed -= 1,
                _ => {}
            }
        }
        None
    }

    fn report_misplaced(&mut self, why: &str) {
        let subject = self.innermost().map_or(Subject::Graph, |open| Subject::Node(open.node));
        self.0.report(subject, Mistake::Invalid(why.into()));
    }
}
