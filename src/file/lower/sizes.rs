//! Finds the shape names of the outermost file, and keeps what is needed to lower it again for other values.
//!
//! Lowering again lets anything follow a name: tiles, unrolled loops and subgraphs too. It reads nothing from
//! the disk that it has read before.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::given::{Given, Supplied};
use super::lowering::{Loaded, ProgramFiles, Shared};
use super::root::build_root;
use crate::file::document::Built;
use crate::file::library::Unit;
use crate::file::settings::Settings;
use crate::file::syntax::{Num, Storage};
use crate::file::{Document, FileError, expr};
use crate::graph::{
    Axis, BufferDecl, BufferIndex, Catalog, Declarations, FileOrigin, Graph, ShapeName, ShapeNames,
};

/// Enough stack for whatever nests within the parsers' limits and ours, even in a debug build.
const STACK_BYTES: usize = 16 << 20;

/// Calls `load` on a thread of its own, so that the caller's stack need not hold the deepest file.
pub(in crate::file) fn on_deep_stack<T: Send>(
    path: &Path,
    load: impl FnOnce() -> Result<T, FileError> + Send,
) -> Result<T, FileError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, load);
        let thread =
            thread.map_err(|error| FileError::new(path, format!("no thread to read it on: {error}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Builds the last of `units`, as a graph with this `name`.
pub(in crate::file) fn root(
    settings: &Settings,
    units: Vec<Unit>,
    name: Option<&str>,
) -> Result<Document, FileError> {
    let shared = Shared {
        settings,
        units: &units,
        subgraphs: RefCell::default(),
        loaded: RefCell::default(),
        programs: RefCell::default(),
    };
    let unit = &units[units.len() - 1];
    let awaited = awaited_names(settings, unit);
    let names = awaited.iter().map(|name| ShapeName::new(name, None)).collect();
    let mut built =
        ShapeNames { names, shapes: Vec::new(), factors: factors(unit) }.try_starts(|values| {
            let values = awaited.iter().zip(values).map(|(name, value)| (*name, value.into())).collect();
            lower(&shared, Given { values, contents: Vec::new() })
        })?;

    built.graph.edit().name = name.map(str::to_owned);
    let names = shape_names(settings, unit, &built.graph, &awaited);
    let Shared { loaded, programs, .. } = shared;
    if names.names.is_empty() {
        return Ok(Document::new(built, units.into_iter().map(|unit| unit.text).collect()));
    }
    let texts = units.iter().map(|unit| unit.text.clone()).collect();
    let names = Arc::new(names);
    let catalog = built.graph.declared().catalog.clone();
    let file = ParsedFile {
        settings: settings.clone(),
        // The outermost file's own data is in `first`.
        loaded: if units.len() > 1 { loaded.into_inner() } else { FxHashMap::default() },
        units,
        programs: programs.into_inner(),
        names: names.clone(),
        first: Graph::from_declarations(Declarations { catalog, ..Declarations::default() }),
    };
    let lower = Box::new(move |values: &[usize]| file.lower_again(values).map_err(|error| error.to_string()));
    built.graph.edit().file = Some(Arc::new(FileOrigin { names, lower }));
    Ok(Document::new(built, texts))
}

fn lower<'a>(shared: &'a Shared<'a>, last_word: Given<'a>) -> Result<Built, FileError> {
    build_root(shared, last_word).map_err(|fault| shared.units[shared.units.len() - 1].text.place(fault))
}

/// A buffer or image as the file declares it.
struct Declared<'a> {
    name: &'a str,
    storage: Storage<'a>,
    /// Row-major, without an image's channels.
    axes: Option<Vec<&'a Num>>,
    is_loaded: bool,
}

fn declarations<'a>(settings: &'a Settings, unit: &'a Unit) -> impl Iterator<Item = Declared<'a>> {
    let declared = |name: &'a str, storage: Storage<'a>, axes| {
        let is_loaded = storage.load.is_some() || settings.loads.iter().any(|(loaded, _)| loaded == name);
        Declared { name, storage, axes, is_loaded }
    };
    let buffers = unit.file.buffers.iter().map(move |(name, buffer)| {
        declared(name, buffer.storage(), buffer.shape.as_deref().map(|axes| axes.iter().collect()))
    });
    let images = unit.file.images.iter().map(move |(name, image)| {
        declared(name, image.storage(), image.size.as_deref().map(|axes| axes.iter().rev().collect()))
    });
    buffers.chain(images)
}

/// Each declaration that is one buffer of the graph, with that.
fn lowered<'a>(settings: &'a Settings, unit: &'a Unit, graph: &Graph) -> Vec<(Declared<'a>, BufferIndex)> {
    let ids: FxHashMap<_, _> = graph.buffers().map(|info| (info.name(), info.id)).collect();
    let with_id = |declared: Declared<'a>| ids.get(declared.name).map(|&id| (declared, id));
    declarations(settings, unit).filter_map(with_id).collect()
}

impl<'a> Declared<'a> {
    fn lone_names(&self) -> impl Iterator<Item = &'a str> {
        self.axes.iter().flatten().filter_map(|axis| expr::lone_name(axis.text()))
    }
}

/// The names in the shapes of inputs that nothing in the file or the loader gives a value.
fn awaited_names<'a>(settings: &'a Settings, unit: &'a Unit) -> Vec<&'a str> {
    let set = settings.values.iter().map(|(name, _)| &**name);
    let mut known: FxHashSet<_> = unit.file.params.names().chain(set).collect();
    let mut awaited = Vec::new();
    for buffer in declarations(settings, unit) {
        if buffer.is_loaded || buffer.storage.data.is_some() {
            known.extend(buffer.lone_names());
        } else if buffer.storage.input {
            awaited.extend(buffer.lone_names());
        }
    }
    awaited.retain(|name| known.insert(name));
    awaited
}

fn shape_names(settings: &Settings, unit: &Unit, graph: &Graph, awaited: &[&str]) -> ShapeNames {
    let params: FxHashSet<_> = unit.file.params.names().collect();
    let is_open = |buffer: &Declared<'_>| match buffer.axes {
        Some(_) => buffer.lone_names().any(|name| !params.contains(name) && !["inf", "nan"].contains(&name)),
        None => buffer.is_loaded,
    };
    if !declarations(settings, unit).any(|buffer| is_open(&buffer)) {
        return ShapeNames::default();
    }

    let mut found = ShapeNames { factors: factors(unit), ..ShapeNames::default() };
    let mut indices = FxHashMap::default();
    let all_names = declarations(settings, unit).flat_map(|it| it.lone_names().collect::<Vec<_>>());
    let varying = with_dependents(unit, all_names.filter(|name| !params.contains(name)).collect());
    for (declared, id) in lowered(settings, unit, graph) {
        let buffer = graph.declared().buffer(id);
        let mut axes: Vec<_> = buffer.shape().iter().map(|&extent| Axis::Fixed(extent)).collect();
        let open_axes = buffer.image().map_or(axes.len(), |(_, size)| 2 + usize::from(size.depth.is_some()));
        for (at, &extent) in buffer.shape().iter().enumerate().take(open_axes) {
            let mut add = |name: ShapeName| {
                found.names.push(name);
                found.names.len() - 1
            };
            let text = declared.axes.as_ref().map(|axes| axes[at].text());
            axes[at] = match (text, text.and_then(expr::lone_name)) {
                (None, _) if declared.is_loaded => {
                    let label = format!("axis {at} of `{}`", declared.name);
                    Axis::Name(add(ShapeName { label, name: None, start: Some(extent) }))
                }
                (_, Some(name)) if !params.contains(name) => {
                    let start = (!awaited.contains(&name)).then_some(extent);
                    Axis::Name(*indices.entry(name).or_insert_with(|| add(ShapeName::new(name, start))))
                }
                (Some(text), _) if may_vary(text, &varying) => Axis::Derived,
                _ => continue,
            };
        }
        if axes.iter().any(|axis| !matches!(axis, Axis::Fixed(_))) {
            found.shapes.push((id, axes));
        }
    }
    found.shapes.sort_unstable_by_key(|(id, _)| *id);
    found
}

/// The whole numbers in a file's shapes and launch sizes, and in the params that those name.
fn factors(unit: &Unit) -> BTreeSet<usize> {
    let buffers = unit.file.buffers.iter().flat_map(|(_, buffer)| [&buffer.shape, &buffer.tiles]);
    let mut lists: Vec<_> = buffers.collect();
    let mut unseen: Vec<_> = unit.file.nodes.iter().collect();
    while let Some(node) = unseen.pop() {
        lists.extend([&node.global, &node.local]);
        unseen.extend(node.children());
    }
    let sizes = lists.into_iter().flatten().flatten();
    let params = unit.file.params.iter().filter(|(name, _)| unit.structural.contains(*name));
    let whole_numbers = |size: &Num| match *size {
        Num::Int(value) => usize::try_from(value).into_iter().collect(),
        _ => expr::whole_numbers(size.text()),
    };
    sizes.chain(params.map(|(_, value)| value)).flat_map(whole_numbers).collect()
}

fn may_vary(expression: &str, varying: &FxHashSet<&str>) -> bool {
    let mut varies = false;
    expr::for_each_name(expression, |name, in_extent| varies |= in_extent || varying.contains(name));
    varies
}

/// Adds the params that depend on these names.
fn with_dependents<'a>(unit: &'a Unit, mut names: FxHashSet<&'a str>) -> FxHashSet<&'a str> {
    loop {
        let known = names.len();
        for (name, value) in unit.file.params.iter() {
            if may_vary(value.text(), &names) {
                names.insert(name);
            }
        }
        if names.len() == known {
            return names;
        }
    }
}

struct ParsedFile {
    settings: Settings,
    units: Vec<Unit>,
    loaded: FxHashMap<String, Loaded>,
    programs: ProgramFiles,
    names: Arc<ShapeNames>,
    /// The buffers as they were first lowered, with their contents.
    first: Graph,
}

impl ParsedFile {
    fn lower_again(&self, values: &[usize]) -> Result<Graph, FileError> {
        // A thread costs more than lowering a small file, and only subgraphs nest deeply.
        match &self.units[..] {
            [.., _, root] => on_deep_stack(&root.text.path, || self.lower_here(values)),
            _ => self.lower_here(values),
        }
    }

    fn lower_here(&self, values: &[usize]) -> Result<Graph, FileError> {
        let unit = &self.units[self.units.len() - 1];
        let first = self.first.declared();
        let named = self.names.names.iter().zip(values);
        let mut given = Given {
            values: named.filter_map(|(name, &value)| Some((name.name.as_deref()?, value.into()))).collect(),
            contents: Vec::new(),
        };
        let mut kept = Vec::new();
        let own = lowered(&self.settings, unit, &self.first);
        for &(ref declared, id) in &own {
            let axes = self.names.axes(id);
            if declared.is_loaded || declared.storage.data.is_some() && axes.is_some() {
                let shapeless = axes.filter(|_| declared.axes.is_none());
                given.contents.push((declared.name, supplied(first.buffer(id), shapeless, values)));
                kept.push(id);
            }
        }
        let shared = Shared {
            settings: &self.settings,
            units: &self.units,
            subgraphs: RefCell::default(),
            loaded: self.loaded.clone().into(),
            programs: self.programs.clone().into(),
        };
        let mut graph = lower(&shared, given)?.graph;
        let data = graph.edit();
        let outputs = self.first.buffers().filter(|it| it.is_output()).map(|it| it.id);
        if let Some(id) = own.iter().map(|(_, id)| *id).chain(outputs).find(|&id| has_moved(id, data, first))
        {
            let why = "comes after tiles or buffers whose number would change; declare it before them";
            return Err(FileError::new(&unit.text.path, format!("`{}` {why}", first.buffer_name(id))));
        }
        adopt_handles(data, first);
        for id in kept {
            let old = first.buffer(id);
            let new = data.buffer_mut(id);
            if new.shape() == old.shape() {
                new.details_mut().contents = old.contents().clone();
                new.details_mut().load = old.details().and_then(|details| details.load.clone());
            } else {
                new.await_contents();
            }
        }
        Ok(graph)
    }
}

/// Makes the handles of the `first` graph fit this one, but for those whose index now means something else.
fn adopt_handles(data: &mut Catalog, first: &Catalog) {
    // Odd, so that it always changes a stamp.
    let mark = |name: &str| FxBuildHasher.hash_one(name) as u32 | 1;
    data.identity = first.identity;
    for id in data.buffer_ids() {
        if has_moved(id, data, first) {
            data.buffer_mut(id).stamp ^= mark(&data.buffer_name(id));
        }
    }
    for (index, param) in data.params.iter_mut().enumerate() {
        if first.params.get(index).is_none_or(|old| old.name != param.name) {
            param.stamp ^= mark(&param.name);
        }
    }
}

fn has_moved(id: BufferIndex, data: &Catalog, first: &Catalog) -> bool {
    id.index() >= data.buffers.len().min(first.buffers.len()) || data.buffer_name(id) != first.buffer_name(id)
}

/// What stands for a buffer's data. One with no shape in the file gets the axes `shapeless`.
fn supplied<'a>(buffer: &BufferDecl, shapeless: Option<&[Axis]>, values: &[usize]) -> Supplied<'a> {
    let Some(axes) = shapeless else { return Supplied::Kept(buffer.ty) };
    let extent =
        |(axis, &old): (&Axis, &usize)| if let Axis::Name(name) = axis { values[*name] } else { old };
    let shape = axes.iter().zip(buffer.shape()).map(extent).collect();
    Supplied::Bound { ty: buffer.ty, shape, format: buffer.image().map(|(format, _)| format) }
}
