//! Draws the nodes as declared, between the graph's inputs and its outputs.
//!
//! A small loop, branch or subgraph is *open*: a cluster, with edges to the nodes inside that they
//! concern. Any other is one vertex. A loop that was unrolled is drawn as just its nodes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::drawing::{Drawing, Frame, Line, Meaning, Shape, Vertex};
use super::fold::MOST_VERTICES;
use crate::graph::{BufferIndex, Contents, Declarations, Labels, Mode, NodeId, NodeKind, Op, Scope};
use crate::plan::dag;
use crate::plan::dependencies::Reason;
use crate::plan::timeline::Form;
use crate::plan::{Dependencies, Plan, Timeline};
use crate::view::analysis::{NodeRun, Run};
use crate::view::{why, words};

const NONE: u32 = u32::MAX;
/// A scope with more nodes directly in it is never open.
const MOST_IN_SCOPE: usize = 24;
/// With more inputs or outputs than this, none is drawn.
const MOST_BUFFERS: usize = 12;

/// What a vertex of the drawing stands for.
#[derive(Clone, Copy)]
enum Item {
    Dag(dag::Vertex<NodeId>),
    Buffer,
}

struct Artist<'p> {
    data: &'p Declarations,
    timeline: &'p Timeline,
    dependencies: Dependencies,
    labels: Labels,
    runs: Vec<NodeRun>,
    drawing: Drawing,
    items: Vec<Item>,
    /// For each vertex of the dependencies, the drawing's vertex that is or contains it.
    drawn: Vec<u32>,
    /// The cluster of each open scope.
    open: FxHashMap<NodeId, u32>,
    /// The cluster of each fused step, within each other cluster.
    fused: FxHashMap<(u32, Option<u32>), u32>,
}

pub(super) fn draw(plan: &Plan, timeline: &Timeline) -> String {
    let (run, data) = (Run::last(timeline), plan.graph.declared());
    let dependencies = Dependencies::seeing_through(&plan.graph, &[NodeKind::Repeat]);
    let path = run.critical_chain(false);
    let legend = "RAW: read after write. Dashed edges only keep an order, as WAR and WAW do.";
    let mut artist = Artist {
        data,
        timeline,
        labels: plan.graph.labels(),
        runs: run.nodes(data.nodes.len(), &run.tallies(&path)),
        drawing: Drawing { caption: vec![super::caption(&run), legend.into()], ..Drawing::default() },
        items: Vec::new(),
        drawn: vec![NONE; dependencies.dag.len()],
        dependencies,
        open: FxHashMap::default(),
        fused: FxHashMap::default(),
    };
    let given = |id| {
        data.buffer(id).role.input
            || matches!(data.buffer(id).contents(), Contents::Data(_) | Contents::Unread)
    };
    let inputs = artist.add_buffers(plan.graph.buffers().map(|it| it.id).filter(|&id| given(id)).collect());
    artist.add_nodes();
    let outputs =
        artist.add_buffers(plan.graph.buffers().filter(|it| it.is_output()).map(|it| it.id).collect());
    artist.add_edges();
    artist.connect_buffers(&inputs, &outputs);

    let steps = path.iter().map(|&id| timeline.step(run.event(id))).filter(|step| step.form != Form::Added);
    let ranks = steps.flat_map(|step| &step.nodes).map(|&node| artist.drawn_as(node));
    artist.mark_path(&ranks.collect::<Vec<_>>());
    std::mem::take(&mut artist.drawing).into_dot("dependencies", |from, to| artist.meaning(from, to))
}

impl Artist<'_> {
    fn add(&mut self, item: Item, vertex: Vertex) -> u32 {
        self.items.push(item);
        self.drawing.vertex(vertex)
    }

    fn drawn_as(&self, node: NodeId) -> u32 {
        self.drawn[self.dependencies.vertex(node) as usize]
    }

    /// A node and those inside it.
    fn within(&self, node: NodeId) -> impl DoubleEndedIterator<Item = NodeId> {
        let all = (node.0..=self.dependencies.extent(node).0).map(NodeId);
        all.filter(|&id| self.dependencies.has(id))
    }

    fn add_buffers(&mut self, mut buffers: Vec<BufferIndex>) -> FxHashMap<BufferIndex, u32> {
        // An edge to every tile's node would hide the graph.
        buffers.retain(|&id| self.data.buffer(id).tiling().is_none());
        let few = buffers.len() <= MOST_BUFFERS;
        let each = |id| {
            let buffer = self.data.buffer(id);
            let shape: Vec<_> = buffer.shape().iter().map(usize::to_string).collect();
            let details =
                vec![format!("{} {}, {}", buffer.ty, shape.join(" × "), words::bytes(buffer.bytes() as u64))];
            let vertex = Vertex { details, ..Vertex::new(self.data.buffer_name(id), Shape::Buffer, None) };
            (id, self.add(Item::Buffer, vertex))
        };
        buffers.into_iter().filter(|_| few).map(each).collect()
    }

    fn add_nodes(&mut self) {
        let mut sizes = FxHashMap::<Option<NodeId>, usize>::default();
        self.dependencies.parents.iter().for_each(|&parent| *sizes.entry(parent).or_default() += 1);
        let mut room =
            (MOST_VERTICES - 2 * MOST_BUFFERS).saturating_sub(sizes.get(&None).copied().unwrap_or(0));
        let alone = sizes.get(&None) == Some(&1);
        for index in self.dependencies.dag.vertices() {
            let (item, parent) =
                (self.dependencies.dag.vertex(index), self.dependencies.parents[index as usize]);
            let mut cluster = parent.and_then(|parent| self.open.get(&parent).copied());
            if let (Some(parent), None) = (parent, cluster) {
                self.drawn[index as usize] = self.drawn_as(parent);
                continue;
            }
            let dag::Vertex::Node(node) = item else {
                self.drawn[index as usize] = self.add(Item::Dag(item), Vertex::new("", Shape::Join, cluster));
                continue;
            };
            let size = sizes.get(&Some(node)).copied().unwrap_or(0);
            // Folding the only node would leave nothing to see.
            if size > 0 && (size <= room.min(MOST_IN_SCOPE) || alone && parent.is_none()) {
                room = room.saturating_sub(size);
                let title = self.scope_title(node);
                cluster = Some(self.drawing.cluster(title, cluster, Frame::Scope));
                self.open.extend(cluster.map(|cluster| (node, cluster)));
                if self.data.accesses(node).is_empty() {
                    continue;
                }
            }
            let vertex = self.vertex(node, cluster);
            self.drawn[index as usize] = self.add(Item::Dag(item), vertex);
        }
    }

    fn scope_title(&self, node: NodeId) -> String {
        let (label, word) = (self.labels.get(node), self.data.node(node).kind().word());
        let mut title = if label.starts_with(word) { label.into() } else { format!("{word} {label}") };
        if let Op::Begin(scope) = &self.data.node(node).op
            && let Scope::Repeat { rounds, .. } = &**scope
            && let Ok(rounds) = rounds.count(&self.data.param_values())
        {
            title += &format!(", {}", words::count(rounds as usize, "round"));
        }
        title
    }

    fn vertex(&mut self, node: NodeId, cluster: Option<u32>) -> Vertex {
        let (kind, run) = (self.data.node(node).kind(), &self.runs[node.index()]);
        let mut vertex = Vertex::new(self.labels.get(node), Shape::Node(kind), cluster);
        if self.open.contains_key(&node) {
            vertex.name =
                format!("{} {}", kind.word(), self.data.buffer_name(self.data.accesses(node)[0].buffer));
        } else if let Op::Begin(_) = self.data.node(node).op {
            vertex.name = self.scope_title(node);
            vertex.details.push(words::count(self.within(node).count() - 1, "node"));
            vertex.critical = self.within(node).any(|inner| self.runs[inner.index()].critical);
            vertex.plural = true;
        } else if let Some(&first) = run.steps.first() {
            let step = &self.timeline.steps[first as usize];
            let (mut place, together) = (words::sites(&run.sites), step.nodes.len());
            if let Form::Part { .. } = step.form {
                (place, vertex.plural) = (format!("split over {place}"), true);
            } else if step.form == Form::Batched && together == 1 {
                place = format!("batched on {place}");
            }
            let summary = format!("{place}, {}", words::time(run.duration));
            (vertex.critical, vertex.time) = (run.critical, run.duration / together as u64);
            if together > 1 {
                let title =
                    format!("{}: {summary}", if step.form == Form::Batched { "batched" } else { "fused" });
                let frame = || self.drawing.cluster(title, cluster, Frame::Fused);
                vertex.cluster = Some(*self.fused.entry((first, cluster)).or_insert_with(frame));
            } else {
                vertex.details.push(summary);
            }
        } else if kind == NodeKind::Kernel {
            vertex.details.push("nothing to do".into());
        }
        vertex
    }

    fn add_edges(&mut self) {
        let dag = &self.dependencies.dag;
        let mut edges = Vec::new();
        for (from, to) in dag.edges() {
            let parent = self.dependencies.parents[from as usize];
            if parent.is_none_or(|parent| self.open.contains_key(&parent)) {
                self.resolve(from, to, &mut edges);
            }
        }
        // A condition comes before the nodes of its body that wait for nothing else.
        for index in dag.vertices().filter(|&it| dag.preds(it).next().is_none()) {
            let parent =
                self.dependencies.parents[index as usize].filter(|parent| self.open.contains_key(parent));
            if let Some(condition) = parent.map(|parent| self.drawn_as(parent)).filter(|&it| it != NONE) {
                edges.extend(self.ends(index).first().map(|&(first, _)| (condition, first)));
            }
        }
        edges.into_iter().for_each(|(from, to)| self.drawing.edge(from, to, false));
    }

    /// The drawing's vertices for one of the dependencies, in order, each with its node.
    fn ends(&self, index: u32) -> Vec<(u32, Option<NodeId>)> {
        match self.dependencies.dag.vertex(index) {
            dag::Vertex::Node(node) if self.open.contains_key(&node) => {
                let mut ends: Vec<_> =
                    self.within(node).map(|inner| (self.drawn_as(inner), Some(inner))).collect();
                ends.retain(|&(vertex, _)| vertex != NONE);
                ends.dedup_by_key(|(vertex, _)| *vertex);
                ends
            }
            dag::Vertex::Node(node) => vec![(self.drawn[index as usize], Some(node))],
            dag::Vertex::Join(_) => vec![(self.drawn[index as usize], None)],
        }
    }

    /// Turns one dependency into edges between the nodes inside its ends. For each buffer, they are
    /// those from its last writer on, and those up to its next writer.
    fn resolve(&self, from: u32, to: u32, edges: &mut Vec<(u32, u32)>) {
        let (sources, targets, before) = (self.ends(from), self.ends(to), edges.len());
        let mut rewritten = FxHashSet::default();
        for &(target, b) in targets.iter().filter(|_| sources.len() * targets.len() > 1) {
            let mut hidden = rewritten.clone();
            for &(source, a) in sources.iter().rev() {
                for reason in a.zip(b).map_or(Vec::new(), |(a, b)| self.reasons(a, b)) {
                    if let Reason::Conflict { buffer, earlier, later, .. } = reason
                        && !hidden.contains(&buffer)
                    {
                        edges.push((source, target));
                        hidden.extend((earlier != Mode::Read).then_some(buffer));
                        rewritten.extend((later != Mode::Read).then_some(buffer));
                    }
                }
            }
        }
        if edges.len() == before {
            edges.extend(sources.last().zip(targets.first()).map(|(a, b)| (a.0, b.0)));
        }
    }

    /// As [`Dependencies::reasons`], but the vertex of an open scope is only its condition.
    fn reasons(&self, earlier: NodeId, later: NodeId) -> Vec<Reason> {
        let mut reasons = self.dependencies.reasons(earlier, later);
        for node in [earlier, later].into_iter().filter(|node| self.open.contains_key(node)) {
            let flag = self.data.accesses(node)[0];
            reasons.retain(|reason| {
                matches!(*reason, Reason::Conflict { buffer, earlier: a, later: b, .. }
                    if buffer == flag.buffer && flag.mode == if node == earlier { a } else { b })
            });
        }
        reasons
    }

    /// Joins each input to the nodes that see its first contents, and each output to its last writers.
    fn connect_buffers(
        &mut self,
        inputs: &FxHashMap<BufferIndex, u32>,
        outputs: &FxHashMap<BufferIndex, u32>,
    ) {
        let data = self.data;
        for (ends, forward) in [(inputs, true), (outputs, false)] {
            let mut written = FxHashMap::<BufferIndex, rangemap::RangeSet<usize>>::default();
            let last = data.nodes.len() as u32;
            for node in (0..last).map(|index| NodeId(if forward { index } else { last - 1 - index })) {
                for access in data.accesses(node).iter().filter(|access| !access.range().is_empty()) {
                    let Some(&end) = ends.get(&access.buffer) else { continue };
                    let (written, vertex) = (written.entry(access.buffer).or_default(), self.drawn_as(node));
                    match (written.gaps(&access.range()).next(), forward) {
                        (Some(_), true) if access.mode.needs_contents() => {
                            self.drawing.edge(end, vertex, false)
                        }
                        (Some(_), false) if access.mode.writes() => self.drawing.edge(vertex, end, false),
                        _ => {}
                    }
                    if access.mode.writes() {
                        written.insert(access.range());
                    }
                }
            }
        }
    }

    /// Marks the edge into each vertex of the path from the latest vertex before it on the path. Joins,
    /// swaps and conditions take no time and are never on it, so it is followed through them.
    fn mark_path(&mut self, path: &[u32]) {
        let Drawing { vertices, edges, .. } = &mut self.drawing;
        let mut ranks = vec![None; vertices.len()];
        for (rank, &vertex) in path.iter().enumerate() {
            ranks[vertex as usize].get_or_insert(rank);
        }
        let is_passage = |vertex: &Vertex| {
            use NodeKind::{If, Swap, While};
            !vertex.plural && matches!(vertex.shape, Shape::Join | Shape::Node(Swap | While | If))
        };
        edges.sort_by_key(|edge| edge.to);
        // For each vertex, the rank that its best edge comes from, and that edge.
        let mut best = vec![None::<(usize, usize)>; vertices.len()];
        for (index, edge) in edges.iter().enumerate() {
            let (from, to) = (edge.from as usize, edge.to as usize);
            let through = best[from].filter(|_| is_passage(&vertices[from])).map(|(rank, _)| rank);
            best[to] = best[to].max(ranks[from].or(through).map(|rank| (rank, index)));
        }
        for vertex in (0..vertices.len()).rev() {
            if let Some((_, index)) = best[vertex].filter(|_| vertices[vertex].critical) {
                edges[index].critical = true;
                vertices[edges[index].from as usize].critical = true;
            }
        }
    }

    fn meaning(&self, from: u32, to: u32) -> Meaning {
        use dag::Vertex::{Join, Node};
        let only = |label: String| Meaning { labels: vec![label], ..Meaning::default() };
        let (a, b) = match (self.items[from as usize], self.items[to as usize]) {
            (Item::Dag(Node(a)), Item::Dag(Node(b))) if self.dependencies.extent(a) < b => (a, b),
            (Item::Dag(Node(a)), Item::Dag(Node(b))) => {
                let otherwise = |&id: &NodeId| matches!(self.data.node(id).op, Op::Else);
                let mut before = std::iter::successors(Some(NodeId(a.0 + 1)), |&id| {
                    Some(NodeId(self.dependencies.extent(id).0 + 1)).filter(|&next| next < b)
                });
                let arm = if before.any(|id| otherwise(&id)) { "is 0" } else { "is not 0" };
                return Meaning { line: Line::Order, ..only(arm.into()) };
            }
            (_, Item::Dag(Join(buffer))) if self.dependencies.token(buffer).is_none() => {
                return only(self.data.buffer_name(buffer).into());
            }
            _ => return Meaning::default(),
        };
        let mut meaning = Meaning { line: Line::Order, ..Meaning::default() };
        let (mut reasons, mut named) = (self.reasons(a, b), FxHashSet::default());
        reasons.sort_by_key(
            |it| !matches!(*it, Reason::Conflict { earlier, later, .. } if why::flows(earlier, later)),
        );
        for reason in reasons {
            meaning.labels.push(match reason {
                Reason::After => "after".into(),
                Reason::Uses(resource) => format!("uses {resource}"),
                Reason::Conflict { buffer, .. } if !named.insert(buffer) => continue,
                Reason::Conflict { buffer, range, earlier, later } if why::flows(earlier, later) => {
                    meaning.line = Line::Data;
                    let bytes = range.len() * self.data.buffer(buffer).ty.size();
                    format!("{}, {} (RAW)", self.data.buffer_name(buffer), words::bytes(bytes as u64))
                }
                Reason::Conflict { buffer, earlier, .. } => {
                    format!(
                        "{} ({})",
                        self.data.buffer_name(buffer),
                        if earlier.writes() { "WAW" } else { "WAR" }
                    )
                }
            });
        }
        meaning
    }
}
