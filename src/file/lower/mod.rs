//! Turns parsed files into a [`Graph`](crate::Graph).
//!
//! One [`Lowering`] builds the graph of one file, given the values and buffers that come from outside
//! it. Invariant: a structural name (see `library`) stands for a constant, so a size never holds a term.

mod arguments;
mod buffers;
mod control;
mod names;
mod nodes;
mod programs;
mod rounds;
mod samplers;
mod size;
mod subgraph;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::buffers::Loaded;
use self::rounds::Copies;
use self::size::Size;
use self::subgraph::Instance;
use super::document::{Built, Origin};
use super::error::{Fault, Outcome, unknown};
use super::library::Unit;
use super::{FileError, Loader};
use crate::graph::{Builder, Declarations, GraphError, NodeId, ParamKind};
use crate::types::{ElementType, ImageFormat, Number, Sampling};

/// What every file of one graph shares.
struct Shared<'a> {
    loader: &'a Loader,
    units: &'a [Unit],
    /// Subgraphs built lately, by their file and what they were given.
    subgraphs: RefCell<FxHashMap<(u32, String), Rc<Instance>>>,
    /// Data files read so far, by their path and what was wanted of them.
    loaded: RefCell<FxHashMap<String, Loaded>>,
}

impl Shared<'_> {
    /// Places an error in the graph of a file.
    fn explain(&self, built: &Built, file: u32, error: &GraphError) -> Fault {
        Fault::Placed(built.explain(error, |unit| &self.units[unit as usize].text, file))
    }
}

/// What a file gets from the caller, or from the graph that includes it.
#[derive(Debug, Default)]
struct Given<'a> {
    values: Vec<(&'a str, Number)>,
    contents: Vec<(&'a str, Supplied<'a>)>,
}

#[derive(Debug)]
enum Supplied<'a> {
    File(&'a Path),
    /// A buffer of the including graph.
    Bound {
        ty: ElementType,
        shape: Vec<usize>,
        format: Option<ImageFormat>,
    },
}

struct Lowering<'a> {
    shared: &'a Shared<'a>,
    unit: &'a Unit,
    /// The index of `unit`.
    file: u32,
    built: Built,
    names: names::Names<'a>,
    /// For each shape name that contents have bound, their buffer.
    binders: FxHashMap<&'a str, &'a str>,
    samplers: FxHashMap<&'a str, Sampling>,
    /// The program and plain name of each kernel that has been looked up.
    kernels: FxHashMap<&'a str, (u32, &'a str)>,
    /// For each named node, by its ordinal, its copy in each unrolled round.
    copies: FxHashMap<u32, Vec<NodeId>>,
    /// For each unrolled loop that is open, its ordinal and the first node of this round.
    rounds: Vec<(u32, NodeId)>,
    /// For each `graph` node in an unrolled loop, by its ordinal, the buffers of its earlier rounds.
    kept: FxHashMap<u32, Copies>,
    /// The graph so far, against the limits.
    spent: Cell<Size>,
}

/// Builds the last of `units`, with the loader's overrides.
pub(super) fn root(loader: &Loader, units: &[Unit]) -> Result<Built, FileError> {
    let shared = Shared { loader, units, subgraphs: RefCell::default(), loaded: RefCell::default() };
    let file = units.len() as u32 - 1;
    let unit = &units[file as usize];
    let build = || {
        let (mut given, mut nested) = (Given::default(), Vec::new());
        for (name, value) in &loader.values {
            let value =
                names::literal(value).map_err(|fault| prefix(&format!("cannot set `{name}`: "), fault))?;
            match names::check_settable(unit, name) {
                Ok(()) => given.values.push((name, value)),
                // Perhaps a subgraph's, which has no name until it is included.
                Err(fault) if name.contains('.') => nested.push((name, value, fault)),
                Err(fault) => return Err(fault),
            }
        }
        for (name, path) in &loader.loads {
            check_declared(unit, name)?;
            given.contents.push((name, Supplied::File(path)));
        }
        let (mut built, size) = build(&shared, file, &given)?;
        size::check_planned(&built.graph, size).map_err(|error| shared.explain(&built, file, &error))?;
        for (name, value, fault) in nested {
            let mut params = built.graph.edit().params.iter_mut();
            params.find(|param| param.name == *name && param.kind == ParamKind::Free).ok_or(fault)?.value =
                value;
        }
        for (name, path) in &loader.saves {
            let buffer = built.graph.buffer_info(name).map_err(|error| error.to_string())?.id();
            built.graph.builder().save_to(buffer, path.clone());
        }
        Ok(built)
    };
    build().map_err(|fault| unit.text.place(fault))
}

fn prefix(words: &str, mut fault: Fault) -> Fault {
    if let Fault::Here { message, .. } = &mut fault {
        message.insert_str(0, words);
    }
    fault
}

fn check_declared(unit: &Unit, buffer: &str) -> Outcome {
    let declared = unit.file.buffers.names().chain(unit.file.images.names());
    if declared.clone().any(|name| name == buffer) {
        Ok(())
    } else {
        Err(unknown("buffer", buffer, declared))
    }
}

/// Builds, measures and validates the graph of one file. Its faults come back placed.
fn build<'a>(shared: &'a Shared<'a>, file: u32, given: &Given<'a>) -> Outcome<(Built, Size)> {
    let unit = &shared.units[file as usize];
    let mut lowering = Lowering {
        shared,
        unit,
        file,
        built: Built::default(),
        names: names::Names::default(),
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
    built.graph.validate().map_err(|error| shared.explain(&built, file, &error))?;
    Ok((built, lowering.spent.get()))
}

impl<'a> Lowering<'a> {
    fn file(&mut self, given: &Given<'a>) -> Outcome {
        let nodes = &self.unit.file.nodes;
        self.declare_names(given)?;
        self.buffers(given)?;
        self.remaining_params()?;
        self.built.buffers.resize(self.data().buffers.len(), Origin { unit: self.file, node: None });
        self.samplers()?;
        self.programs()?;
        self.check_unrolled_size()?;
        self.nodes(nodes)
    }

    /// Counts something that is added to the graph, and refuses it past a limit.
    fn spend(&self, size: Size) -> Outcome {
        self.spent.set(self.spent.get() + size);
        self.spent.get().check()
    }

    fn data(&self) -> &Declarations {
        self.built.graph.declared()
    }

    fn builder(&mut self) -> Builder<'_> {
        self.built.graph.builder()
    }
}
