//! What the user declares: buffers, nodes, accesses, params and loops.
//!
//! A [`Graph`] is a list of nodes in declaration order, held in flat arrays. Loops, branches and
//! subgraphs are brackets in that list. Declaring never fails; [`Graph::validate`] reports the first
//! mistake, and planning calls it.
//!
//! Its files build on each other in this order: the stored parts (`ids`, `buffer`, `node` and the like),
//! the stored graph (`catalog`, `declarations`), the builder that adds to it (`untyped`), and the Rust API
//! (`typed`).

mod access;
mod argument;
mod arithmetic;
mod buffer;
mod callback;
mod catalog;
mod computed;
mod contents;
mod declarations;
mod error;
mod expr;
mod extents;
mod follow;
mod grid;
mod host;
mod ids;
mod info;
mod names;
mod node;
mod size_rule;
mod sizes;
mod subgraph;
mod term;
mod tiles;
mod typed;
mod untyped;
mod validate;
mod value;

pub(crate) use access::Access;
pub use access::{Mode, Pattern, ReduceOp};
pub(crate) use argument::{Argument, Scalar};
pub(crate) use arithmetic::{Binary, Comparison, Unary, is_true};
pub(crate) use buffer::BufferDecl;
pub(crate) use callback::Callback;
pub use callback::{Completion, Status};
pub(crate) use catalog::{Catalog, ProgramDecl};
pub(crate) use computed::{Assignment, ComputedAxis, ComputedRange};
pub(crate) use contents::{Contents, Data};
pub(crate) use declarations::{
    Declarations, FileOrigin, ForeignFunction, FrameFiles, HostFunction, HostMemory, Node, Op,
};
pub use declarations::{Graph, HostCall, HostError, HostResult};
pub use error::{GraphError, Mistake, Subject};
pub use expr::{Condition, Expr, Param};
pub(crate) use expr::{ParamDecl, ParamKind};
#[doc(hidden)]
pub use extents::ExtentList;
pub use extents::{Dims, Extents};
pub(crate) use grid::Grid;
pub use host::{HostArg, HostView};
pub use ids::{BufferId, NodeId, Program};
pub(crate) use ids::{BufferIndex, Span, new_identity};
pub use info::{BufferInfo, ParamInfo};
pub use names::Labels;
pub(crate) use node::{Finding, Launch, MAX_NESTING, NodeOptions, Scope};
pub use node::{NodeKind, Pin};
pub(crate) use size_rule::{
    Axis, LaunchSize, Place, STAND_IN, ShapeName, ShapeNames, SizeRule, shape_of_len,
};
pub(crate) use sizes::Resizable;
pub use subgraph::Bindings;
pub(crate) use term::{Evaluated, Operation, Symbol, Term, count};
pub(crate) use tiles::{Block3, Tiling};
pub use typed::access::{Read, Reduce, Write};
pub use typed::buffer::Buffer;
pub use typed::erased::Arg;
pub(crate) use typed::host_args::bind_once;
pub use typed::host_args::{Bytes, HostArgs};
pub use typed::kernel_args::{ByValue, Cast, KernelArgs, Local, Null};
pub use typed::nodes::{KernelBuilder, NodeBuilder};
pub use typed::sizes::{Between, SizedLocal};
pub use typed::tiles::Tiles;
pub(crate) use untyped::Operand;
pub use untyped::{BufferUse, Builder, OpenLoop};
