//! The state of lowering one file, and its steps in order. Each step is a method in a file of its own.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::given::Given;
use super::instance::Instance;
use super::rounds::Copies;
use super::size::Size;
use crate::file::FileError;
use crate::file::document::{Built, Origin};
use crate::file::error::{Fault, Outcome};
use crate::file::library::Unit;
use crate::file::settings::Settings;
use crate::file::syntax::Num;
use crate::graph::{BufferIndex, Builder, Contents, Declarations, GraphError, NodeId, Term};
use crate::types::{ElementType, Sampling};

/// What every file of one graph shares.
pub(super) struct Shared<'a> {
    pub settings: &'a Settings,
    pub units: &'a [Unit],
    /// Subgraphs built lately, by their file and what they were given.
    pub subgraphs: RefCell<FxHashMap<(u32, String), Rc<Instance>>>,
    /// Data files read so far, by their path and what was wanted of them.
    pub loaded: RefCell<FxHashMap<String, Loaded>>,
    pub programs: RefCell<ProgramFiles>,
}

/// What the disk has said about programs. A graph that is lowered again does not ask it twice.
#[derive(Clone, Default)]
pub(super) struct ProgramFiles {
    pub texts: FxHashMap<PathBuf, Arc<str>>,
    /// By file and kernel, the program that defines it.
    pub definers: FxHashMap<(u32, String), usize>,
}

pub(super) struct Lowering<'a> {
    pub shared: &'a Shared<'a>,
    pub unit: &'a Unit,
    /// The index of `unit`.
    pub file: u32,
    pub built: Built,
    pub names: Names<'a>,
    /// For each shape name that contents have bound, their buffer.
    pub binders: FxHashMap<&'a str, &'a str>,
    pub samplers: FxHashMap<&'a str, Sampling>,
    /// The program and plain name of each kernel that has been looked up.
    pub kernels: FxHashMap<&'a str, (u32, &'a str)>,
    /// For each named node, by its ordinal, its copy in each unrolled round.
    pub copies: FxHashMap<u32, Vec<NodeId>>,
    /// For each unrolled loop that is open, its ordinal and the first node of this round.
    pub rounds: Vec<(u32, NodeId)>,
    /// For each `graph` node in an unrolled loop, by its ordinal, the buffers of its earlier rounds.
    pub kept: FxHashMap<u32, Copies>,
    /// The graph so far, against the limits.
    pub spent: Cell<Size>,
}

/// The params, then the buffers and images, in the file's order; then whatever else has a name.
pub(super) type Names<'a> = IndexMap<&'a str, Meaning<'a>, FxBuildHasher>;

pub(super) enum Meaning<'a> {
    Value(Term),
    Buffer(BufferIndex),
    /// An entry with a `count`.
    Buffers(Vec<BufferIndex>),
    /// A param that nothing has needed yet. It may depend on shape names, and shapes on it.
    Param(&'a Num),
    /// A param whose value is being worked out.
    Resolving,
    /// A buffer whose shape is not known yet.
    Undeclared,
}

/// What a data file gave.
#[derive(Clone)]
pub(super) struct Loaded {
    pub ty: ElementType,
    pub shape: Vec<usize>,
    pub contents: Contents,
}

impl Shared<'_> {
    /// Places an error in the graph of a file.
    pub fn explain(&self, built: &Built, file: u32, error: &GraphError) -> FileError {
        built.explain(error, |unit| &self.units[unit as usize].text, file)
    }
}

/// Builds, measures and validates the graph of one file. Its faults come back placed.
pub(super) fn build<'a>(shared: &'a Shared<'a>, file: u32, given: &Given<'a>) -> Outcome<(Built, Size)> {
    let unit = &shared.units[file as usize];
    let mut lowering = Lowering {
        shared,
        unit,
        file,
        built: Built::default(),
        names: Names::default(),
        binders: FxHashMap::default(),
        samplers: FxHashMap::default(),
        kernels: FxHashMap::default(),
        copies: FxHashMap::default(),
        rounds: Vec::new(),
        kept: FxHashMap::default(),
        spent: Cell::default(),
    };
    lowering.file(given).map_err(|fault| Fault::Placed(unit.text.place(fault)))?;
    let built = lowering.built;
    built.graph.validate().map_err(|error| Fault::Placed(shared.explain(&built, file, &error)))?;
    Ok((built, lowering.spent.get()))
}

impl<'a> Lowering<'a> {
    fn file(&mut self, given: &Given<'a>) -> Outcome {
        let nodes = &self.unit.file.nodes;
        self.declare_names(given)?;
        self.buffers(given)?;
        self.remaining_params()?;
        self.built.buffers.resize(self.data().buffers.len(), Origin { unit: self.file, node: None });
        self.used_rows(given)?;
        self.samplers()?;
        self.programs()?;
        self.check_unrolled_size()?;
        self.nodes(nodes)
    }

    /// Counts something that is added to the graph, and refuses it past a limit.
    pub fn spend(&self, size: Size) -> Outcome {
        self.spent.set(self.spent.get() + size);
        self.spent.get().check()
    }

    pub fn data(&self) -> &Declarations {
        self.built.graph.declared()
    }

    pub fn builder(&mut self) -> Builder<'_> {
        self.built.graph.builder()
    }
}
