//! Turns the graph's flat list of nodes back into the nested nodes of a file.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::expr;
use super::names::{ParamNames, relative};
use crate::file::syntax::{
    self, ArgumentTable, File, Halo, List, Names, Node, Num, Pair, REDUCTIONS, Target, Text, Values,
};
use crate::file::{limits, snapshot};
use crate::graph::{
    Access, Argument, BufferIndex, Declarations, Graph, Labels, Launch, Mode, NodeId, NodeKind, Op, Pattern,
    Pin, Scalar, Scope, Term,
};
use crate::types::{Number, Sampling};

struct Writer<'g> {
    data: &'g Declarations,
    labels: Labels,
    params: &'g ParamNames,
    /// That of the file.
    folder: &'g Path,
    programs: Vec<&'g str>,
    /// The nodes that some `after` names.
    followed: FxHashSet<NodeId>,
    samplers: Vec<Sampling>,
    next: usize,
}

/// Fills in the nodes and samplers of `file`, whose programs are there already.
pub(super) fn write(
    graph: &Graph,
    params: &ParamNames,
    folder: &Path,
    file: &mut File,
) -> Result<(), String> {
    let data = graph.declared();
    let mut writer = Writer {
        data,
        labels: graph.labels(),
        params,
        folder,
        programs: file.programs.names().collect(),
        followed: data.nodes.iter().flat_map(|node| node.options().after.iter().copied()).collect(),
        samplers: Vec::new(),
        next: 0,
    };
    file.nodes = writer.list(0)?;
    for (index, sampling) in writer.samplers.iter().enumerate() {
        let sampler = syntax::Sampler {
            normalized: Some(sampling.normalized),
            addressing: Some(sampling.addressing.to_string().into()),
            filter: Some(sampling.filter.to_string().into()),
        };
        file.samplers.0.push((format!("sampler{index}").into(), sampler));
    }
    Ok(())
}

fn boxed(number: impl Into<Number>) -> Option<Box<Num>> {
    Some(Box::new(number.into().into()))
}

fn names<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Option<Box<Names>> {
    let names: List<Text> = names.into_iter().map(|name| name.as_ref().into()).collect();
    (!names.is_empty()).then(|| Box::new(Names::List(names)))
}

impl Writer<'_> {
    /// The nodes up to the next closing bracket, which it passes.
    fn list(&mut self, depth: usize) -> Result<Vec<Node>, String> {
        let mut nodes = Vec::new();
        while let Some(entry) = self.data.nodes.get(self.next) {
            let id = NodeId(self.next as u32);
            self.next += 1;
            if matches!(entry.op, Op::Else | Op::End) {
                break;
            }
            let mut node =
                self.node(id, depth).map_err(|why| format!("node `{}`: {why}", self.labels.get(id)))?;
            if let Op::Begin(scope) = &entry.op {
                let body = Some(self.list(depth + 1)?.into());
                match **scope {
                    Scope::Group(NodeKind::Subgraph) => node.group = body,
                    _ => node.body = body,
                }
                if matches!(self.data.nodes[self.next - 1].op, Op::Else) {
                    node.r#else =
                        Some(self.list(depth + 1)?).filter(|nodes| !nodes.is_empty()).map(List::from);
                }
            }
            nodes.push(node);
        }
        Ok(nodes)
    }

    fn node(&mut self, id: NodeId, depth: usize) -> Result<Node, String> {
        if depth > limits::NESTING {
            return Err(format!("it nests deeper than a file's limit of {}", limits::NESTING));
        }
        let (entry, accesses) = (self.data.node(id), self.data.accesses(id));
        let mut node = self.options(id)?;
        let target = |index: usize| self.target(accesses[index].buffer);
        match &entry.op {
            Op::Kernel(launch) => self.launch(launch, accesses, &mut node)?,
            Op::Host(_) if entry.options().saves_to.is_some() => self.snapshot(id, &mut node)?,
            Op::Host(_) | Op::Foreign(_) => {
                let function = entry.options().function.as_deref().unwrap_or(self.data.text(entry.name));
                if function.is_empty() {
                    return Err("its function has no name".into());
                }
                if node.name.as_deref() == Some(function) && !self.followed.contains(&id) {
                    node.name = None;
                }
                let mut args: Vec<_> = accesses.iter().map(|access| self.access(access, false)).collect();
                for (position, term) in &entry.options().scalars {
                    args.insert(*position, syntax::Argument::Bare(self.number(term)?));
                }
                let key = if matches!(entry.op, Op::Host(_)) { &mut node.host } else { &mut node.foreign };
                *key = Some(function.into());
                node.args = Some(args.into());
            }
            Op::Copy => {
                let at = (accesses[1].start > 0).then(|| Number::from(accesses[1].start).into());
                node.copy = Some(Box::new(syntax::Copy {
                    from: target(0),
                    to: target(1),
                    range: self.range(&accesses[0]),
                    at,
                }));
            }
            Op::Fill(value) => {
                let ((buffer, tile), range) = (self.locate(accesses[0].buffer), self.range(&accesses[0]));
                node.fill = Some(Box::new(syntax::Fill { buffer, value: self.number(value)?, range, tile }));
            }
            Op::Upload => node.upload = Some(Box::new(target(0))),
            Op::Download => node.download = Some(Box::new(target(0))),
            Op::Swap => node.swap = Some(Box::new(Pair([target(0), target(1)]))),
            Op::Begin(scope) => {
                let counter = |index: &u32| Some(self.params.declared[*index as usize].as_str().into());
                match &**scope {
                    Scope::Repeat { rounds, index } => {
                        (node.repeat, node.index) = (Some(Box::new(self.number(rounds)?)), counter(index));
                    }
                    Scope::While { condition, rounds, index } => {
                        node.r#while = Some(Box::new(self.condition(condition)?));
                        (node.max, node.index) = (Some(Box::new(self.number(rounds)?)), counter(index));
                    }
                    Scope::If { condition } => node.r#if = Some(Box::new(self.condition(condition)?)),
                    Scope::Group(NodeKind::Subgraph) => {}
                    Scope::Group(_) => (node.repeat, node.unroll) = (boxed(1), Some(true)),
                }
            }
            _ => return Err("only the planner makes such a node".into()),
        }
        self.computed(id, &mut node)?;
        Ok(node)
    }

    /// Puts in the sizes and ranges that a run works out.
    fn computed(&self, id: NodeId, node: &mut Node) -> Result<(), String> {
        let entry = self.data.node(id);
        if let Some((launch, global)) = entry.launch().zip(node.global.as_mut()) {
            for computed in &launch.computed {
                global[computed.axis] = self.number(&computed.size)?;
            }
        }
        for computed in &entry.options().ranges {
            let range = Some(Box::new(Pair([self.number(&computed.start)?, self.number(&computed.end)?])));
            match (&mut node.copy, &mut node.fill, &mut node.args) {
                (Some(copy), ..) if computed.access == 0 => copy.range = range,
                (Some(copy), ..) => copy.at = Some(self.number(&computed.start)?),
                (_, Some(fill), _) => fill.range = range,
                (.., Some(arguments)) => {
                    let at = position(entry, computed.access);
                    let is_cast = entry.launch().is_some_and(|launch| launch.casts.contains(&at));
                    let mut table = self.access_table(&self.data.accesses(id)[computed.access], is_cast);
                    table.range = range;
                    arguments[at] = syntax::Argument::Table(Box::new(table));
                }
                _ => unreachable!("no other node has a range"),
            }
        }
        Ok(())
    }

    fn options(&self, id: NodeId) -> Result<Node, String> {
        let (entry, unnamed) = (self.data.node(id), "a callback has no name; use `on_complete_named`");
        let options = entry.options();
        let callbacks: Option<Vec<_>> =
            options.callbacks.iter().map(|callback| callback.name.as_deref()).collect();
        let is_named = !entry.name.range().is_empty() || self.followed.contains(&id);
        Ok(Node {
            name: is_named.then(|| self.labels.get(id).into()),
            device: options.pin.and_then(|pin| match pin {
                Pin::Index(index) => boxed(index),
                Pin::Kind(kind) => Some(Box::new(Num::Text(kind.to_string().into()))),
            }),
            after: names(options.after.iter().map(|&earlier| self.labels.get(earlier))),
            uses: names(&options.uses),
            priority: Some(options.priority).filter(|&priority| priority != 0).and_then(boxed),
            cost_us: options.cost_us.and_then(boxed),
            on_complete: names(callbacks.ok_or(unnamed)?),
            ..Node::default()
        })
    }

    fn snapshot(&self, id: NodeId, node: &mut Node) -> Result<(), String> {
        let options = self.data.node(id).options();
        let pattern = options.saves_to.as_ref().expect("it is a `save` node");
        let contents =
            options.scalars.iter().map(|(_, term)| expr::print_checked(term, &self.params.written));
        let folder = relative(&pattern.folder().join("."), self.folder)?;
        node.path = Some(pattern.text(&folder, &contents.collect::<Result<Vec<_>, _>>()?).into());
        node.save = Some(Box::new(self.target(self.data.accesses(id)[0].buffer)));
        node.uses = names(options.uses.iter().filter(|name| *name != snapshot::FILES));
        Ok(())
    }

    fn launch(&mut self, launch: &Launch, accesses: &[Access], node: &mut Node) -> Result<(), String> {
        node.kernel = Some(match self.programs[..] {
            [_] => launch.kernel.as_str().into(),
            _ => format!("{}.{}", self.programs[launch.program as usize], launch.kernel).into(),
        });
        let sizes = |sizes: &[usize]| (!sizes.is_empty()).then(|| numbers(sizes));
        (node.global, node.local, node.offset) =
            (sizes(&launch.global), sizes(&launch.local), sizes(&launch.offset));
        let args = launch.arguments.iter().enumerate().map(|(position, argument)| match argument {
            Argument::Buffer(index) => {
                Ok(self.access(&accesses[*index as usize], launch.casts.contains(&position)))
            }
            value => self.value(value),
        });
        node.args = Some(args.collect::<Result<_, _>>()?);
        Ok(())
    }

    fn value(&mut self, argument: &Argument) -> Result<syntax::Argument, String> {
        let mut table = ArgumentTable::default();
        match argument {
            Argument::Null => table.null = Some(true),
            Argument::Scalar(Scalar { ty, lanes }) => {
                let mut lanes = lanes.iter().map(|lane| self.number(lane)).collect::<Result<Vec<_>, _>>()?;
                let values = match (ty, lanes.len()) {
                    (None, 1) => return Ok(syntax::Argument::Bare(lanes.remove(0))),
                    (None, _) => return Ok(syntax::Argument::Vector(lanes.into())),
                    (_, 1) => Values::One(lanes.remove(0)),
                    _ => Values::List(lanes.into_iter().map(Values::One).collect()),
                };
                *table.typed_mut(ty.expect("untyped scalars have returned")) = Some(Box::new(values));
            }
            Argument::Bytes(bytes) => table.bytes = Some(bytes[..].into()),
            Argument::Local(bytes) => table.local = boxed(*bytes),
            Argument::Sampler(sampling) => {
                let index = self.samplers.iter().position(|known| known == sampling).unwrap_or_else(|| {
                    self.samplers.push(*sampling);
                    self.samplers.len() - 1
                });
                table.sampler = Some(format!("sampler{index}").into());
            }
            _ => return Err("only the planner makes such an argument".into()),
        }
        Ok(syntax::Argument::Table(Box::new(table)))
    }

    fn access(&self, access: &Access, is_cast: bool) -> syntax::Argument {
        let table = self.access_table(access, is_cast);
        match &table.buffer {
            Some(name) if !table.narrows() && !is_cast => syntax::Argument::Bare(Num::Text(name.clone())),
            _ => syntax::Argument::Table(Box::new(table)),
        }
    }

    fn access_table(&self, access: &Access, is_cast: bool) -> ArgumentTable {
        let (name, tile) = self.locate(access.buffer);
        let pattern = access.pattern().map(|pattern| match pattern {
            Pattern::Element => Box::new(syntax::Pattern::Word("element".into())),
            Pattern::Halo(rows) => Box::new(syntax::Pattern::Halo(Halo { halo: Number::from(rows).into() })),
        });
        let mut table = ArgumentTable {
            tile,
            range: self.range(access),
            pattern,
            cast: is_cast.then_some(true),
            ..ArgumentTable::default()
        };
        let key = match access.mode {
            Mode::Inferred => &mut table.buffer,
            Mode::Read => &mut table.read,
            Mode::Write => &mut table.write,
            Mode::ReadWrite => &mut table.read_write,
            Mode::Overwrite => &mut table.overwrite,
            Mode::Reduce(op) => {
                table.op = REDUCTIONS.iter().find(|(_, known)| *known == op).map(|(word, _)| (*word).into());
                &mut table.reduce
            }
        };
        *key = Some(name);
        table
    }

    /// The name of the whole buffer, and the position of a tile in it.
    fn locate(&self, id: BufferIndex) -> (Text, Option<List<Num>>) {
        let whole = self.data.buffer(id).tile_of();
        let tile = whole
            .and_then(|whole| self.data.buffer(whole).tiling())
            .map(|tiling| numbers(&tiling.position(id)));
        (self.data.buffer_name(whole.unwrap_or(id)).into(), tile)
    }

    fn target(&self, id: BufferIndex) -> Target {
        match self.locate(id) {
            (buffer, Some(tile)) => Target::Tile(Box::new(syntax::TileOf { buffer, tile })),
            (buffer, None) => Target::Whole(buffer),
        }
    }

    fn condition(&self, condition: &Term) -> Result<Target, String> {
        match condition.as_flag() {
            Some(flag) => Ok(self.target(flag)),
            None => Ok(Target::Whole(expr::print_checked(condition, &self.params.written)?.into())),
        }
    }

    fn range(&self, access: &Access) -> Option<Box<Pair<Num>>> {
        let ends = || Box::new(Pair([access.start, access.end].map(|end| Number::from(end).into())));
        (access.range() != (0..self.data.buffer(access.buffer).len)).then(ends)
    }

    fn number(&self, term: &Term) -> Result<Num, String> {
        expr::number(term, &self.params.written)
    }
}

/// Which of the arguments of a kernel or host function is the access with this index.
fn position(node: &crate::graph::Node, access: usize) -> usize {
    match node.launch() {
        Some(launch) => {
            let found = launch.arguments.iter().position(|it| *it == Argument::Buffer(access as u32));
            found.expect("each access of a kernel is an argument")
        }
        None => node.options().scalars.iter().fold(access, |at, (scalar, _)| at + usize::from(*scalar <= at)),
    }
}

pub(super) fn numbers(sizes: &[usize]) -> List<Num> {
    sizes.iter().map(|&size| Number::from(size).into()).collect()
}
