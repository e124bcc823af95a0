//! Parses a graph file and those that it includes, each once, and works out what does not depend on
//! any value: the order of nodes, which loops must be unrolled, and which names set the structure.
//!
//! A name is *structural* if a size, range, tile, pin, define or choice of buffer depends on it. Such a
//! param is fixed when the file is loaded, and a loop with such an index is unrolled.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::error::{At, Fault, Outcome, Step, fail, over_limit};
use super::expr::{for_each_name, mentions_value};
use super::syntax::{Argument, Define, Entries, File, Node, Num, Pattern, Target, Text};
use super::text::GraphText;
use super::{FileError, FileErrorKind, limits};
use crate::types::PathPattern;

type NameSet = FxHashSet<String>;

/// So many arguments take about the memory of one more node.
pub(super) const ARGUMENTS_PER_NODE: usize = 16;

/// One parsed file.
pub(super) struct Unit {
    pub text: GraphText,
    pub file: File,
    pub structural: NameSet,
    /// The ordinal of each node that has a name.
    pub named: FxHashMap<Text, u32>,
    /// Its nodes with every subgraph included, but no loop unrolled.
    pub weight: usize,
}

/// Every file of one graph. A file comes after those that it includes, so the root is last.
#[derive(Default)]
pub(super) struct Library {
    pub units: Vec<Unit>,
    /// `None` while a file is being read, when including it again is a cycle.
    by_path: FxHashMap<PathBuf, Option<u32>>,
    chain: Vec<PathBuf>,
}

impl Library {
    pub fn new(root: GraphText) -> Result<Self, FileError> {
        let mut library = Self::default();
        library.by_path.extend(root.path.canonicalize().map(|path| (path, None)));
        library.add(root)?;
        Ok(library)
    }

    fn add(&mut self, text: GraphText) -> Result<u32, FileError> {
        let mut file = text.parse()?;
        self.chain.push(text.path.clone());
        let mut survey =
            Survey { library: self, text: &text, named: FxHashMap::default(), count: 0, weight: 0 };
        let mut structural = NameSet::default();
        survey.nodes(&mut file.nodes, 0, &mut structural).map_err(|fault| text.place(fault))?;
        let Survey { named, weight, .. } = survey;
        self.chain.pop();
        declarations(&file, &mut structural);
        self.units.push(Unit { text, file, structural, named, weight });
        Ok(self.units.len() as u32 - 1)
    }

    fn include(&mut self, path: PathBuf) -> Outcome<u32> {
        let real = path.canonicalize().map_err(|error| {
            Fault::of_kind(FileErrorKind::of_io(&error), format!("cannot read {}: {error}", path.display()))
        })?;
        match self.by_path.insert(real.clone(), None) {
            Some(None) => {
                let chain: Vec<_> =
                    self.chain.iter().chain([&path]).map(|path| path.to_string_lossy()).collect();
                fail(format!("a graph cannot include itself, and this is a cycle: {}", chain.join(" -> ")))
            }
            None if self.chain.len() > limits::INCLUDE_DEPTH => over_limit(format!(
                "graphs include one another deeper than the limit of {}",
                limits::INCLUDE_DEPTH
            )),
            None if self.by_path.len() > limits::INCLUDED_FILES => over_limit(format!(
                "the graph includes more than the limit of {} files",
                limits::INCLUDED_FILES
            )),
            known => {
                let read = || GraphText::read(&path).and_then(|text| self.add(text)).map_err(Fault::Placed);
                let index = known.flatten().map_or_else(read, Ok)?;
                self.by_path.insert(real, Some(index));
                Ok(index)
            }
        }
    }
}

/// Refuses a graph of `weight` nodes, if that is too many.
pub(super) fn check_weight(weight: usize) -> Outcome {
    if weight > limits::NODES {
        return over_limit(format!(
            "with loops unrolled and subgraphs included, the graph has more than the limit of {} nodes",
            limits::NODES
        ));
    }
    Ok(())
}

/// What a node counts for against the limit, with the file that it includes but not the nodes inside it.
pub(super) fn weight(node: &Node, units: &[Unit]) -> usize {
    own_weight(node) + node.graph.as_ref().map_or(0, |_| units[node.included as usize].weight)
}

/// The same without that file.
pub(super) fn own_weight(node: &Node) -> usize {
    let names = [&node.after, &node.uses, &node.on_complete]
        .into_iter()
        .flatten()
        .map(|names| names.as_slice().len());
    1 + (node.args.as_ref().map_or(0, |args| args.len()) + names.sum::<usize>()) / ARGUMENTS_PER_NODE
}

struct Survey<'a> {
    library: &'a mut Library,
    text: &'a GraphText,
    named: FxHashMap<Text, u32>,
    count: u32,
    weight: usize,
}

impl Survey<'_> {
    /// Adds the structural names of `nodes` to `found`.
    fn nodes(&mut self, nodes: &mut [Node], depth: usize, found: &mut NameSet) -> Outcome {
        for node in nodes {
            node.ordinal = self.count;
            self.count += 1;
            self.node(node, depth, found).at(Step::Node(node.ordinal))?;
        }
        Ok(())
    }

    fn node(&mut self, node: &mut Node, depth: usize, found: &mut NameSet) -> Outcome {
        if let Err((message, key)) = node.kind() {
            return key.into_iter().fold(fail(message), At::at);
        }
        if depth > limits::NESTING {
            return over_limit(format!(
                "loops and branches nest deeper than the limit of {}",
                limits::NESTING
            ));
        }
        if let Some(name) = &node.name
            && self.named.insert(name.clone(), node.ordinal).is_some()
        {
            return fail(format!("an earlier node is also named `{name}`; names must be unique")).at("name");
        }
        if let Some(path) = &node.graph {
            node.included = self.library.include(self.text.beside(path)).at("graph")?;
            let theirs = &self.library.units[node.included as usize].structural;
            for (name, value) in node.set.iter().flat_map(|set| set.iter()) {
                note(found, [value], theirs.contains(name));
            }
        }
        self.weight += weight(node, &self.library.units);
        check_weight(self.weight)?;

        let mut inside = NameSet::default();
        for body in [&mut node.body, &mut node.r#else, &mut node.group].into_iter().flatten() {
            self.nodes(body, depth + 1, &mut inside)?;
        }
        let index_is_structural = node.index.as_deref().is_some_and(|index| inside.remove(index));
        if index_is_structural && node.repeat.is_some() {
            node.unroll = Some(true);
        }
        note(found, [&node.from, &node.step].into_iter().flatten().map(|own| &**own), index_is_structural);
        found.extend(inside);
        own_names(node, found);
        Ok(())
    }
}

/// Adds the names in `numbers` to `found`: all if the place is `structural`, else those in an `extent`.
fn note<'a>(found: &mut NameSet, numbers: impl IntoIterator<Item = &'a Num>, structural: bool) {
    for number in numbers {
        for_each_name(number.text(), |name, in_extent| {
            if (structural || in_extent) && !found.contains(name) {
                found.insert(name.to_owned());
            }
        });
    }
}

/// Adds the names that pick a buffer from a list, as `i` does in `blurred[i]`.
fn note_position(found: &mut NameSet, buffer: &str) {
    if buffer.contains('[') {
        note(found, [&Num::Text(buffer.into())], false);
    }
}

/// As [`note`], for numbers that set the structure unless one uses a buffer's value, when a run works all out.
fn note_extent<'a>(found: &mut NameSet, numbers: impl IntoIterator<Item = &'a Num> + Clone) {
    let is_computed = numbers.clone().into_iter().any(|number| mentions_value(number.text()));
    note(found, numbers, !is_computed);
}

fn own_names(node: &Node, found: &mut NameSet) {
    node.global.iter().flatten().for_each(|axis| note_extent(found, [axis]));
    note(found, [&node.local, &node.offset].into_iter().flatten().flatten(), true);
    note(found, [&node.device, &node.priority, &node.cost_us].into_iter().flatten().map(|own| &**own), true);
    note(found, node.repeat.as_deref(), node.unroll == Some(true));
    note(found, node.max.as_deref(), false);
    for condition in [&node.r#while, &node.r#if].into_iter().flatten() {
        if let Target::Whole(text) = &**condition {
            note(found, [&Num::Text(text.clone())], false);
        }
    }
    let single = [&node.upload, &node.download, &node.save, &node.r#while, &node.r#if].into_iter().flatten();
    let targets = (single.map(|target| &**target))
        .chain(node.swap.iter().flat_map(|pair| &pair.0))
        .chain(node.copy.iter().flat_map(|copy| [&copy.from, &copy.to]))
        .chain(node.bind.iter().flat_map(|bind| bind.iter()).map(|(_, ours)| ours));
    for target in targets {
        match target {
            Target::Whole(name) => note_position(found, name),
            Target::Tile(of) => {
                note_position(found, &of.buffer);
                note(found, &of.tile, true);
            }
        }
    }
    if let Some(Ok((_, contents))) = node.path.as_deref().map(|path| PathPattern::parse(path, Path::new("")))
    {
        contents.into_iter().for_each(|text| note(found, [&Num::Text(text.into())], false));
    }
    if let Some(copy) = &node.copy {
        note_extent(found, copy.range.iter().flat_map(|range| &range.0).chain(&copy.at));
    }
    if let Some(fill) = &node.fill {
        note_extent(found, fill.range.iter().flat_map(|range| &range.0));
        note(found, fill.tile.iter().flatten(), true);
        note(found, [&fill.value], false);
        note_position(found, &fill.buffer);
    }
    for argument in node.args.iter().flatten() {
        match argument {
            Argument::Bare(value) => note(found, [value], false),
            Argument::Vector(lanes) => note(found, lanes, false),
            Argument::Whole(_, name) => note_position(found, name),
            Argument::Table(table) => {
                table.accesses().for_each(|(_, _, name)| note_position(found, name));
                note_extent(found, table.range.iter().flat_map(|range| &range.0));
                note(found, table.tile.iter().flatten(), true);
                note(found, table.local.as_deref(), true);
                if let Some(Pattern::Halo(rows)) = table.pattern.as_deref() {
                    note(found, [&rows.halo], true);
                }
                note(found, table.typed().flat_map(|(_, values)| values.flatten()), false);
            }
        }
    }
}

/// Adds the names that buffers, images and defines depend on, then those that structural params do.
fn declarations(file: &File, found: &mut NameSet) {
    let buffers = file.buffers.iter().map(|(_, buffer)| ([&buffer.shape, &buffer.tiles], buffer.storage()));
    let images = file.images.iter().map(|(_, image)| ([&image.size, &None], image.storage()));
    for (lists, storage) in buffers.chain(images) {
        note(found, lists.into_iter().flatten().flatten().chain(storage.fill).chain(storage.count), true);
        for path in storage.load.into_iter().chain(storage.save).filter(|_| storage.count.is_some()) {
            let expressions = path.split('{').skip(1).filter_map(|rest| rest.split('}').next());
            expressions.for_each(|text| note(found, [&Num::Text(text.into())], true));
        }
        note(found, storage.data.into_iter().flat_map(|data| data.flatten()), true);
    }
    for (_, define) in file.programs.iter().flat_map(|(_, program)| &program.defines).flat_map(Entries::iter)
    {
        if let Define::Number(value) = define {
            note(found, [value], true);
        }
    }
    note(found, file.buffers.iter().filter_map(|(_, buffer)| buffer.used.as_ref()), false);
    note(found, file.params.iter().map(|(_, value)| value), false);
    let params: FxHashMap<_, _> = file.params.iter().collect();
    let mut waiting: Vec<_> = file.params.names().filter(|name| found.contains(*name)).collect();
    while let Some(name) = waiting.pop() {
        for_each_name(params.get(name).map_or("", |value| value.text()), |name, _| {
            if found.insert(name.to_owned()) {
                waiting.push(name);
            }
        });
    }
}
