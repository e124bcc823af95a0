//! What the user declares: buffers, nodes, accesses, params and loops.
//!
//! A [`Graph`] is a list of nodes in declaration order, held in flat arrays. Loops, branches and
//! subgraphs are brackets in that list. Declaring never fails; [`Graph::validate`] reports the first
//! mistake, and planning calls it.

mod access;
mod argument;
mod buffer;
mod builder;
mod callback;
mod contents;
mod control;
mod error;
mod expr;
mod grid;
mod host;
mod names;
mod node;
mod subgraph;
mod term;
mod tiles;
mod untyped;
mod validate;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub(crate) use access::{Access, Pattern};
pub use access::{Mode, Read, Reduce, ReduceOp, Write};
pub(crate) use argument::{Argument, Scalar};
pub use argument::{ByValue, KernelArgs, Local};
pub use buffer::{Buffer, BufferId, BufferInfo};
pub(crate) use buffer::{BufferDecl, BufferIndex};
pub use builder::{KernelBuilder, NodeBuilder};
pub(crate) use callback::Callback;
pub use callback::{Completion, Status};
pub(crate) use contents::{Contents, Data};
pub(crate) use control::{MAX_NESTING, Scope};
pub use error::{GraphError, Mistake, Subject};
pub(crate) use expr::{Binary, ParamDecl, ParamKind, Unary};
pub use expr::{Expr, Param};
pub(crate) use grid::Grid;
pub use host::{HostArg, HostArgs, HostCall, HostError, HostResult};
pub(crate) use host::{HostFunction, HostMemory, bind_once};
pub use names::Labels;
pub(crate) use names::Span;
pub(crate) use node::{Block3, Launch, Node, NodeOptions, Op};
pub use node::{NodeId, NodeKind, Pin};
pub use subgraph::Bindings;
pub(crate) use term::{Operation, Symbol, Term};
pub use tiles::Tiles;
pub(crate) use tiles::Tiling;
pub(crate) use untyped::{BufferUse, Builder, OpenLoop, Operand};

use crate::types::Source;

/// Named buffers, and the nodes that read and write them.
///
/// The result of a graph is what running its nodes one at a time, in the order declared, would give.
/// Cloning is cheap, and a clone accepts the handles made so far, but none that the other makes later.
#[derive(Clone)]
pub struct Graph {
    data: Arc<Declarations>,
}

#[derive(Clone, Default)]
pub(crate) struct Declarations {
    /// Tells this graph's handles from another's.
    pub identity: u32,
    /// The stamp of whatever is declared next. It changes when a graph parts from its clones.
    pub stamp: u32,
    pub buffers: Vec<BufferDecl>,
    pub params: Vec<ParamDecl>,
    pub programs: Vec<ProgramDecl>,
    pub nodes: Vec<Node>,
    /// The accesses of every node; each node holds a span of them.
    pub accesses: Vec<Access>,
    /// The names of every buffer and node; each holds a span.
    pub names: String,
    /// How many subgraphs have each name.
    pub subgraphs: rustc_hash::FxHashMap<String, u32>,
    /// The first mistake that only the declaring call could see.
    pub mistake: Option<(Subject, Mistake)>,
    pub plain: validate::Plain,
}

#[derive(Clone, Debug)]
pub(crate) struct ProgramDecl {
    pub name: String,
    pub source: Source,
    /// As a buffer's.
    pub stamp: u32,
}

/// An OpenCL C program of the [`Graph`] that declared it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub(crate) graph: u32,
    pub(crate) index: u32,
}

/// A number that no other graph's handles carry.
pub(crate) fn new_identity() -> u32 {
    static IDENTITIES: AtomicU32 = AtomicU32::new(0);
    IDENTITIES.fetch_add(1, Ordering::Relaxed)
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        let identity = new_identity();
        Self { data: Arc::new(Declarations { identity, ..Declarations::default() }) }
    }

    /// Declares an OpenCL C program. It is built when the graph is compiled.
    ///
    /// # Safety
    ///
    /// Kernels are native code, and on a CPU device they run in this process. Every kernel of this
    /// program that the graph launches must stay within its buffers and keep to the accesses that
    /// its node declares.
    pub unsafe fn program(&mut self, name: &str, source: impl Into<Source>) -> Program {
        self.builder().program(name, source.into())
    }

    pub(crate) fn from_declarations(data: Declarations) -> Self {
        Self { data: Arc::new(data) }
    }

    #[inline]
    pub(crate) fn declared(&self) -> &Declarations {
        &self.data
    }

    pub(crate) fn edit(&mut self) -> &mut Declarations {
        let has_clones = Arc::strong_count(&self.data) > 1;
        let data = Arc::make_mut(&mut self.data);
        if has_clones {
            data.stamp = data.identity ^ new_identity();
        }
        data.plain = validate::Plain::default();
        data
    }
}

impl Declarations {
    pub fn add_program(&mut self, name: String, source: Source) -> Program {
        self.programs.push(ProgramDecl { name, source, stamp: self.stamp });
        Program { graph: self.identity ^ self.stamp, index: self.programs.len() as u32 - 1 }
    }

    #[cold]
    pub fn report(&mut self, subject: Subject, mistake: Mistake) {
        self.mistake.get_or_insert((subject, mistake));
    }
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("buffers", &self.buffers().count())
            .field("nodes", &self.nodes().count())
            .finish_non_exhaustive()
    }
}
