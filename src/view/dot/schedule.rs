//! Draws a run by device and queue. A step that is done many times, as in a loop, is drawn once.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::drawing::{Drawing, Frame, Line, Meaning, Shape, Vertex};
use super::fold::MOST_VERTICES;
use crate::graph::NodeKind;
use crate::plan::Timeline;
use crate::plan::timeline::{Activity, Form, TimelineStep, Touch};
use crate::types::Site;
use crate::view::analysis::{Run, Tally};
use crate::view::words;

const NONE: u32 = u32::MAX;
/// An edge is labelled from this many of each end's touches.
const MOST_TOUCHES: usize = 64;

pub(super) fn draw(timeline: &Timeline) -> String {
    let run = Run::last(timeline);
    let path = run.critical_chain(true);
    let tallies = run.tallies(&path);
    let legend = "Hollow arrows wait for another queue or a host. Dotted lines are only queue order.";
    let mut drawing = Drawing { caption: vec![super::caption(&run), legend.into()], ..Drawing::default() };
    let clusters = clusters(&run, &mut drawing);

    // For each event its vertex, and for each vertex its step.
    let (mut vertices, mut steps) = (Vec::with_capacity(run.events.len()), Vec::new());
    let (mut of_step, mut edges) = (vec![NONE; timeline.steps.len()], FxHashSet::default());
    let mut pairs = Vec::new();
    let mut repeating = false;
    for id in run.events.clone() {
        let (event, known) = (run.event(id), steps.len() as u32);
        let (step, tally) = (timeline.step(event), &tallies[event.step as usize]);
        let vertex = match of_step[event.step as usize] {
            // The joins of a loop's later rounds add nothing to the first's.
            _ if step.activity == Activity::Wait && repeating => NONE,
            _ if step.activity == Activity::Wait => drawing.vertex(Vertex::new("", Shape::Join, None)),
            NONE => {
                let cluster = clusters[&lane_of(step, event.lane)];
                of_step[event.step as usize] = drawing.vertex(vertex(step, tally, cluster));
                known
            }
            vertex => vertex,
        };
        repeating = vertex != known;
        steps.extend((vertex == known).then_some(event.step));
        vertices.push(vertex);
        for &need in timeline.needs.row(id).iter().filter(|need| run.events.contains(need)) {
            let from = vertices[(need - run.events.start) as usize];
            if from < vertex && vertex != NONE && edges.insert((from, vertex)) {
                pairs.push((from, vertex));
            }
        }
    }
    let lanes: Vec<_> = drawing.vertices.iter().map(|vertex| vertex.cluster).collect();
    if steps.len() <= MOST_VERTICES {
        let on_device = |&step: &u32| timeline.steps[step as usize].site.device().is_some();
        let queues: Vec<_> =
            steps.iter().zip(&lanes).map(|(step, lane)| lane.filter(|_| on_device(step))).collect();
        pairs = by_queue(pairs, &queues);
    }
    let vertex_of = |id: u32| vertices[(id - run.events.start) as usize];
    let critical: FxHashSet<_> =
        path.windows(2).map(|pair| (vertex_of(pair[0]), vertex_of(pair[1]))).collect();
    for pair in pairs {
        drawing.edge(pair.0, pair.1, critical.contains(&pair));
    }
    drawing.into_dot("schedule", |from, to| {
        if !edges.contains(&(from, to)) {
            return Meaning { line: Line::Queue, ..Meaning::default() };
        }
        let [a, b] = [from, to].map(|vertex| &timeline.steps[steps[vertex as usize] as usize]);
        Meaning { waits: lanes[from as usize] != lanes[to as usize], ..meaning(timeline, a, b) }
    })
}

/// Joins each vertex of a queue to the next, and leaves out the edges that this order implies.
fn by_queue(mut edges: Vec<(u32, u32)>, queues: &[Option<u32>]) -> Vec<(u32, u32)> {
    // What is in no queue is a queue of its own.
    let queue = |vertex: u32| queues[vertex as usize].ok_or(vertex);
    edges.sort_unstable_by_key(|&(from, to)| (to, Reverse(from)));
    let mut awaited = FxHashMap::default();
    edges.retain(|&(from, to)| {
        let latest = awaited.entry((queue(from), queue(to))).or_insert(None);
        let is_news = queue(from) != queue(to) && *latest < Some(from);
        *latest = Some(from).max(*latest);
        is_news
    });
    let mut tails = FxHashMap::default();
    edges.extend(
        (0..queues.len() as u32).filter_map(|vertex| Some((tails.insert(queue(vertex), vertex)?, vertex))),
    );
    edges
}

/// Which thread runs a host's step changes from run to run, so a host is drawn as one lane.
fn lane_of(step: &TimelineStep, lane: u32) -> (Site, u32) {
    (step.site, step.site.device().map_or(0, |_| lane))
}

fn clusters(run: &Run<'_>, drawing: &mut Drawing) -> FxHashMap<(Site, u32), u32> {
    let lanes: BTreeSet<_> = run.shown().map(|(_, event, step)| lane_of(step, event.lane)).collect();
    let mut sites = FxHashMap::default();
    let each = |(site, lane): (Site, u32)| {
        let title = || words::site(&run.timeline.machine, site);
        let outer = *sites.entry(site).or_insert_with(|| drawing.cluster(title(), None, Frame::Site));
        let queue = site.device().map(|_| drawing.cluster(words::lane(site, lane), Some(outer), Frame::Lane));
        ((site, lane), queue.unwrap_or(outer))
    };
    lanes.into_iter().map(each).collect()
}

fn vertex(step: &TimelineStep, tally: &Tally, cluster: u32) -> Vertex {
    let kind = match step.activity {
        Activity::Node(kind) => kind,
        _ => NodeKind::Upload,
    };
    let mut details = Vec::from_iter(words::form(step));
    let size = Some(step.moved()).filter(|&bytes| bytes > 0).map(words::bytes);
    let time = match (tally.count.round() as usize, tally.mean()) {
        (..=1, 0) => None,
        (..=1, mean) => Some(words::time(mean)),
        (count, 0) => Some(words::times(count)),
        (count, mean) => Some(format!("{} × {}", words::number(count), words::time(mean))),
    };
    details.push(size.into_iter().chain(time).collect::<Vec<_>>().join(", "));
    Vertex {
        details,
        plural: matches!(step.form, Form::Part { .. } | Form::Fused | Form::Batched),
        critical: tally.critical,
        time: tally.total,
        bytes: (step.moved() as f64 * tally.count) as u64,
        ..Vertex::new(&step.name, Shape::Node(kind), Some(cluster))
    }
}

/// The buffers that pass from one step to the other, or failing that those that order them.
fn meaning(timeline: &Timeline, earlier: &TimelineStep, later: &TimelineStep) -> Meaning {
    let moves = |step: &TimelineStep| matches!(step.activity, Activity::Transfer { .. });
    let (mut data, mut order) = (Vec::new(), Vec::new());
    let touches =
        |step: &TimelineStep| step.touches.iter().take(MOST_TOUCHES).cloned().collect::<Vec<Touch>>();
    for (a, b) in touches(earlier).iter().flat_map(|a| touches(later).into_iter().map(move |b| (a, b))) {
        let common = a.bytes.start.max(b.bytes.start)..a.bytes.end.min(b.bytes.end);
        if a.buffer != b.buffer || common.is_empty() {
            continue;
        }
        let name = &timeline.touched(a);
        // Away from its own site, a transfer does the opposite of what its touch says.
        let apart = earlier.site != later.site;
        let writes = if moves(earlier) && apart { !a.mode.writes() } else { a.mode.writes() };
        let reads = if moves(later) && apart { b.mode.writes() } else { b.mode.needs_contents() };
        if writes && reads {
            data.push(format!("{name}, {}", words::bytes(common.len() as u64)));
        } else if a.mode.writes() || b.mode.writes() {
            order.push(format!("{name} ({})", if a.mode.writes() { "WAW" } else { "WAR" }));
        }
    }
    // After a swap, a transfer has another name for the buffer.
    let unexplained = [earlier, later].iter().any(|step| step.activity == Activity::Wait || moves(step));
    let (mut labels, line) = if data.is_empty() && !(order.is_empty() && unexplained) {
        (order, Line::Order)
    } else {
        (data, Line::Data)
    };
    // A transfer already says what it moves.
    labels.retain(|_| line == Line::Order || !(moves(earlier) || moves(later)));
    labels.dedup();
    Meaning { labels, line, waits: false }
}
