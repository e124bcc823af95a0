//! A picture as plain data, and its DOT text. This is the only place that escapes names for DOT.

use std::fmt::Write;

use crate::graph::NodeKind;
use crate::view::words;

/// Longer lines are cut short. Graphviz cannot lay out a very wide node.
const MOST_CHARS: usize = 48;
const CRITICAL: &str = "#c1272d";
const FONT: &str = "fontname=\"Helvetica,Arial,sans-serif\"";

#[derive(Default)]
pub(super) struct Drawing {
    pub caption: Vec<String>,
    /// Each comes after its parent.
    pub clusters: Vec<Cluster>,
    pub vertices: Vec<Vertex>,
    pub edges: Vec<Edge>,
}

pub(super) struct Cluster {
    pub title: String,
    pub parent: Option<u32>,
    pub frame: Frame,
}

#[derive(Clone, Copy)]
pub(super) enum Frame {
    Site,
    Lane,
    Scope,
    Fused,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Shape {
    Node(NodeKind),
    Buffer,
    Join,
}

#[derive(Clone)]
pub(super) struct Vertex {
    pub name: String,
    pub details: Vec<String>,
    pub shape: Shape,
    pub cluster: Option<u32>,
    /// Whether it stands for several things, or for one in several parts.
    pub plural: bool,
    pub critical: bool,
    /// Its nanoseconds and the bytes that it moves, to be summed when it is folded.
    pub time: u64,
    pub bytes: u64,
}

/// Goes from a vertex to a later one, until the drawing is folded.
#[derive(Clone)]
pub(super) struct Edge {
    pub from: u32,
    pub to: u32,
    pub critical: bool,
    /// How many edges it stands for.
    pub count: usize,
    /// The vertices that it joined before folding, by which it is described.
    pub original: [u32; 2],
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Line {
    /// Data passes along it.
    #[default]
    Data,
    /// It only keeps an order.
    Order,
    /// One step is behind the other in a queue.
    Queue,
}

/// What an edge means. It is worked out only for the edges that are drawn.
#[derive(Default)]
pub(super) struct Meaning {
    pub labels: Vec<String>,
    pub line: Line,
    /// Whether it is a wait for another queue, device or host.
    pub waits: bool,
}

impl Vertex {
    pub fn new(name: impl Into<String>, shape: Shape, cluster: Option<u32>) -> Self {
        Self {
            name: name.into(),
            details: Vec::new(),
            shape,
            cluster,
            plural: false,
            critical: false,
            time: 0,
            bytes: 0,
        }
    }
}

impl Drawing {
    pub fn cluster(&mut self, title: String, parent: Option<u32>, frame: Frame) -> u32 {
        self.clusters.push(Cluster { title, parent, frame });
        self.clusters.len() as u32 - 1
    }

    pub fn vertex(&mut self, vertex: Vertex) -> u32 {
        self.vertices.push(vertex);
        self.vertices.len() as u32 - 1
    }

    pub fn edge(&mut self, from: u32, to: u32, critical: bool) {
        self.edges.push(Edge { from, to, critical, count: 1, original: [from, to] });
    }

    /// Folds it if it is large, and writes it. `meaning` is given the ends of an edge as they were added.
    pub fn into_dot(mut self, name: &str, meaning: impl Fn(u32, u32) -> Meaning) -> String {
        self.fold();
        let caption: Vec<_> = self.caption.iter().map(|line| escape(line)).collect();
        let mut dot = format!(
            "digraph {name} {{\n  graph [{FONT}, fontsize=10, fontcolor=\"#555555\", label=\"\\n{}\", \
             newrank=true, nodesep=0.3, ranksep=0.32, pad=0.15];\n  \
             node [{FONT}, fontsize=12, margin=\"0.1,0.03\", height=0.4];\n  \
             edge [{FONT}, fontsize=9, fontcolor=\"#333333\", color=\"#666666\", arrowsize=0.7];\n",
            caption.join("\\n")
        );
        // The vertices and clusters directly in each cluster, and last those in none.
        let slot = |cluster: Option<u32>| cluster.map_or(self.clusters.len(), |id| id as usize);
        let mut contents = vec![(Vec::new(), Vec::new()); self.clusters.len() + 1];
        for (id, vertex) in self.vertices.iter().enumerate() {
            contents[slot(vertex.cluster)].0.push(id);
        }
        for (id, cluster) in self.clusters.iter().enumerate().rev() {
            if !(contents[id].0.is_empty() && contents[id].1.is_empty()) {
                contents[slot(cluster.parent)].1.push(id);
            }
        }
        self.write_contents(&mut dot, &contents, slot(None), 1);
        for edge in &self.edges {
            let [from, to] = [edge.from, edge.to].map(|end| self.vertices[end as usize].cluster);
            let in_lane =
                from == to && from.is_some_and(|id| matches!(self.clusters[id as usize].frame, Frame::Lane));
            let attributes = edge_attributes(edge, meaning(edge.original[0], edge.original[1]), in_lane);
            let _ = writeln!(dot, "  n{} -> n{} [{attributes}];", edge.from, edge.to);
        }
        dot + "}\n"
    }

    fn write_contents(
        &self,
        dot: &mut String,
        contents: &[(Vec<usize>, Vec<usize>)],
        of: usize,
        depth: usize,
    ) {
        let (indent, (vertices, clusters)) = ("  ".repeat(depth), &contents[of]);
        for &id in vertices {
            let _ = writeln!(dot, "{indent}n{id} [{}];", vertex_attributes(&self.vertices[id]));
        }
        for &id in clusters.iter().rev() {
            let (style, fill, colour, size) = match self.clusters[id].frame {
                Frame::Site => ("rounded,filled", "#f3f4f6", "#9ca3af", 12),
                Frame::Lane => ("rounded,filled", "#ffffff", "#d1d5db", 9),
                Frame::Scope => ("rounded,filled", "#faf7fd", "#8e6bb0", 11),
                Frame::Fused => ("rounded,filled,dashed", "#f2f7fc", "#2f6aa3", 9),
            };
            let _ = writeln!(
                dot,
                "{indent}subgraph cluster_{id} {{\n{indent}  graph [label=\"{}\", labeljust=l, labelloc=t, \
                 fontsize={size}, fontcolor=\"#333333\", style=\"{style}\", fillcolor=\"{fill}\", color=\"{colour}\"];",
                escape(&shorten(&self.clusters[id].title))
            );
            self.write_contents(dot, contents, id, depth + 1);
            let _ = writeln!(dot, "{indent}}}");
        }
    }
}

fn vertex_attributes(vertex: &Vertex) -> String {
    let (shape, fill, colour) = match vertex.shape {
        Shape::Join => return "shape=point, width=0.08, color=\"#666666\"".into(),
        Shape::Buffer => ("cylinder, margin=\"0.1,0.09\"", "#ffffff", "#666666"),
        Shape::Node(kind) => match kind {
            NodeKind::Kernel => ("box", "#d6e6f7", "#2f6aa3"),
            NodeKind::Foreign => ("component", "#d6e6f7", "#2f6aa3"),
            NodeKind::Host => ("ellipse, margin=0", "#d9f0dd", "#2e7d46"),
            NodeKind::Upload | NodeKind::Download => ("polygon, skew=0.1", "#fde8c8", "#b9770e"),
            NodeKind::Copy | NodeKind::Swap => ("note", "#fdf3d0", "#a08410"),
            NodeKind::Fill => ("tab", "#fdf3d0", "#a08410"),
            NodeKind::While | NodeKind::If => ("hexagon", "#eadff5", "#74509a"),
            NodeKind::Repeat | NodeKind::Subgraph => ("folder", "#eadff5", "#74509a"),
            NodeKind::Nothing => ("box", "#ffffff", "#999999"),
        },
    };
    let mut rows = format!("<tr><td>{}</td></tr>", markup(&shorten(&vertex.name)));
    for line in vertex.details.iter().filter(|line| !line.is_empty()) {
        let line = markup(&shorten(line));
        let _ = write!(rows, "<tr><td><font point-size=\"9\" color=\"#444444\">{line}</font></td></tr>");
    }
    // Graphviz would make these shapes twice the size of their text.
    let snug = shape.starts_with("polygon") || shape == "hexagon";
    let size = if snug { snug_size(vertex) } else { String::new() };
    let (colour, width) = if vertex.critical { (CRITICAL, 2) } else { (colour, 1) };
    format!(
        "label=<<table border=\"0\" cellspacing=\"0\" cellpadding=\"1\">{rows}</table>>, shape={shape}{size}, \
         style=filled, fillcolor=\"{fill}\", color=\"{colour}\", penwidth={width}{}",
        if vertex.plural { ", peripheries=2" } else { "" }
    )
}

/// Attributes for a shape a little larger than its text is likely to be.
fn snug_size(vertex: &Vertex) -> String {
    let letters =
        |text: &String| shorten(text).chars().map(|c| if c.is_ascii() { 1.0 } else { 1.8 }).sum::<f64>();
    let details = vertex.details.iter().filter(|line| !line.is_empty());
    let width = details.clone().map(|line| 0.75 * letters(line)).fold(letters(&vertex.name), f64::max);
    let height = 0.32 + 0.16 * details.count() as f64;
    format!(", margin=0, fixedsize=shape, width={:.2}, height={height:.2}", 0.4 + 0.09 * width)
}

fn edge_attributes(edge: &Edge, meaning: Meaning, in_lane: bool) -> String {
    let Meaning { mut labels, line, waits } = meaning;
    if edge.count > 1 {
        labels.truncate(1);
        let more = format!("and {}", words::count(edge.count - 1, "more edge"));
        labels.push(if labels.is_empty() { words::count(edge.count, "edge") } else { more });
    } else if labels.len() > 3 {
        let more = labels.split_off(2).len();
        labels.push(format!("and {} more", words::number(more)));
    }
    let label: String = labels.iter().map(|line| format!(" {} \\l", escape(&shorten(line)))).collect();
    let attributes = [
        Some(format!("label=\"{label}\"")).filter(|_| !label.is_empty()),
        (line == Line::Order).then(|| "style=dashed".into()),
        (line == Line::Queue).then(|| "style=dotted, arrowhead=none".into()),
        waits.then(|| "arrowhead=empty".into()),
        edge.critical.then(|| format!("color=\"{CRITICAL}\", penwidth=2")),
        // Heavier edges are kept straighter.
        (in_lane || edge.critical).then(|| format!("weight={}", if in_lane { 16 } else { 4 })),
    ];
    attributes.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn shorten(text: &str) -> String {
    let text = words::plain(text);
    match text.chars().count() {
        ..=MOST_CHARS => text.into(),
        _ => text.chars().take(MOST_CHARS - 1).chain(['…']).collect(),
    }
}

/// Text for a quoted string, in which Graphviz also expands backslashes and entities.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

/// Text for an HTML-like label, in which Graphviz still expands `\N` and the like.
fn markup(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('\\', "\\\\")
        .replace(']', "&#93;")
}
