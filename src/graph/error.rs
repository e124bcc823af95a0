//! Mistakes in a graph, in the user's names.

use std::ops::Range;

use super::{BufferId, NodeId};
use crate::types::{ElementType, Number};

/// The part of a graph that an error is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// No one part.
    Graph,
    /// A node.
    Node(NodeId),
    /// A buffer.
    Buffer(BufferId),
}

/// A graph that cannot run as declared.
#[derive(Clone, PartialEq, thiserror::Error)]
#[error("{prefix}{mistake}")]
pub struct GraphError {
    pub(super) subject: Subject,
    /// Names the subject.
    pub(super) prefix: String,
    pub(super) mistake: Box<Mistake>,
}

crate::types::debug_as_display!(GraphError);

impl GraphError {
    /// Where the mistake is.
    pub fn subject(&self) -> Subject {
        self.subject
    }

    /// Says first under what `conditions` it arises.
    pub(crate) fn about(mut self, conditions: &str) -> Self {
        self.prefix = format!("{conditions}: {}", self.prefix);
        self
    }

    /// What it is.
    pub fn mistake(&self) -> &Mistake {
        &self.mistake
    }
}

/// What is wrong with a graph. Each message explains its variant's fields.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Mistake {
    #[error("there is no {what} named `{name}`{hint}")]
    Unknown { what: &'static str, name: String, hint: String },
    #[error("the name `{0}` is taken; buffers and params share one namespace")]
    DuplicateName(String),
    #[error("a {0} is used that this graph did not declare")]
    Foreign(&'static str),
    #[error("a tile is used that is outside its buffer's grid")]
    NoSuchTile,
    #[error(
        "uses elements {range:?} of `{buffer}`, which has only {len}; shorten the range or enlarge `{buffer}`"
    )]
    RangePastEnd { buffer: String, range: Range<usize>, len: usize },
    #[error("the range {range:?} of `{buffer}` ends before it starts")]
    RangeBackwards { buffer: String, range: Range<usize> },
    #[error("`{buffer}` holds {found}, not {wanted}")]
    WrongType { buffer: String, found: ElementType, wanted: ElementType },
    #[error("`{buffer}` has {len} elements, but {given} were given")]
    WrongLength { buffer: String, len: usize, given: usize },
    #[error("the shape {0:?} is too large to address")]
    TooLarge(Vec<usize>),
    #[error("`{first}` and `{second}` differ in {what}")]
    Incompatible { first: String, second: String, what: &'static str },
    #[error("two of its accesses to `{0}` overlap, and one of them writes; use one `read_write` access")]
    Aliased(String),
    #[error("can only run after earlier nodes that do not contain it, and `{0}` is not one")]
    AfterLater(String),
    #[error("{value} does not fit in {ty}")]
    DoesNotFit { value: String, ty: ElementType },
    #[error("kernel `{kernel}` takes {wanted} arguments ({parameters}), but {given} were given")]
    ArgumentCount { kernel: String, parameters: String, wanted: usize, given: usize },
    #[error("argument {position} (`{parameter}`) takes {wanted}, but was given {given}")]
    Argument { position: usize, parameter: String, wanted: String, given: String },
    #[error("argument {position} (`{parameter}`) cannot take `{buffer}`: {why}")]
    Layout { position: usize, parameter: String, buffer: String, why: String },
    #[error("no device can run it: {0}")]
    NoDevice(String),
    #[error("`global` {global:?} must be a multiple of `local` {local:?}; round it up")]
    UnevenWorkGroups { global: Vec<usize>, local: Vec<usize> },
    #[error("loops, branches and subgraphs nest more than {limit} deep")]
    NestedTooDeep { limit: usize },
    #[error("tiles {grid:?} are more than the limit of {limit}")]
    TooManyTiles { grid: Vec<usize>, limit: usize },
    #[error("{extent} elements in {tiles} tiles leave nothing for the last tile")]
    EmptyTile { extent: usize, tiles: usize },
    #[error("the subgraph's input `{0}` is not bound")]
    UnboundInput(String),
    #[error("{0}")]
    InSubgraph(GraphError),
    #[error("{0} is divided by zero")]
    DivisionByZero(Number),
    #[error("arithmetic on {0} and {1} overflows")]
    Overflow(Number, Number),
    #[error("the inputs disagree: {0}")]
    SizesDisagree(String),
    #[error("{0} is not a size or position, which is a whole number from 0")]
    NotASize(Number),
    #[error("{0} is not a number of rounds")]
    NotACount(Number),
    #[error("`{buffer}` has {len} elements, so it has no element {index}")]
    NoSuchElement { buffer: String, index: Number, len: usize },
    #[error("a buffer's value is known only while a graph runs")]
    ValueOutsideRun,
    #[error("its condition still holds after the `max` of {0} rounds")]
    TooManyRounds(u64),
    #[error("only outputs can be read; declare it as one")]
    NotAnOutput,
    #[error("`{0}` decides a size or range, so it can only be set when loading")]
    FixedParam(String),
    /// Any other mistake. One that is reported so today may get a variant of its own later.
    #[error("{0}")]
    Invalid(String),
}
