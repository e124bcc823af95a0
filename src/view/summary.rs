//! Describes a plan, as text for people and as JSON for scripts.

use std::borrow::Cow;
use std::fmt::Write;

use serde::Serialize;

use super::advice::{advice, remarks};
use super::analysis::{NodeRun, Run};
use super::placement::Reasons;
use super::study::Study;
use super::words::{self, quoted};
use crate::graph::{Labels, NodeId, Op};
use crate::plan::dag::Vertex;
use crate::plan::timeline::Activity;
use crate::plan::{Machine, Plan, Simulation, Timeline, Traffic};
use crate::types::Site;

/// Longer cells are not padded for.
const WIDEST: usize = 60;
const MOST_LISTED: usize = 12;

/// One of the user's nodes, as it is predicted to run.
struct Row<'l> {
    node: NodeId,
    name: Cow<'l, str>,
    parent: Option<NodeId>,
    depth: usize,
    ran: NodeRun,
    why: String,
}

fn rows<'l>(plan: &Plan, study: &Study<'_>, labels: &'l Labels) -> Vec<Row<'l>> {
    let (data, reasons) = (plan.graph.declared(), Reasons::new(plan, &study.run));
    let (mut rows, mut open) = (Vec::new(), Vec::new());
    for (node, ran) in data.node_ids().zip(study.run.nodes(data.nodes.len(), &study.tallies)) {
        match data.node(node).op {
            Op::End => _ = open.pop(),
            Op::Else => {}
            ref op => {
                let (name, why) = (labels.get(node), reasons.of(node, &ran));
                rows.push(Row { node, name, parent: open.last().copied(), depth: open.len(), ran, why });
                open.extend(matches!(op, Op::Begin(_)).then_some(node));
            }
        }
    }
    rows
}

/// The plan for people: its predicted time, where each node runs and why, what moves, and advice.
pub fn plan_text(plan: &Plan) -> String {
    let (timeline, labels, simulation) =
        (Timeline::planned(plan, true), plan.graph.labels(), plan.simulate());
    let study = Study::new(Run::last(&timeline), 1);
    let rows = rows(plan, &study, &labels);
    let seconds = |seconds: f64| words::time((seconds * 1e9) as u64);
    let bound = Some(simulation.lower_bound_seconds).filter(|&bound| bound >= 1e-9);
    let mut text = format!(
        "{} in {}. Predicted: {} for the first run, then {} a run{}.\n",
        words::count(rows.len(), "node"),
        words::count(simulation.launches as usize, "launch"),
        seconds(simulation.first_seconds),
        seconds(simulation.seconds),
        bound.map_or_else(String::new, |bound| format!("; no placement beats {}", seconds(bound))),
    );
    let line = |row: &Row<'_>| {
        let time = |time| if row.ran.steps.is_empty() { String::new() } else { words::time(time) };
        let mark = if row.ran.critical { '*' } else { ' ' };
        [
            format!("{mark} {}{}", "  ".repeat(row.depth), words::plain(&row.name)),
            plan.graph.kind(row.node).word().into(),
            words::sites(&row.ran.sites),
            time(row.ran.start),
            time(row.ran.duration),
            row.why.clone(),
        ]
    };
    table(&mut text, ["  node", "kind", "runs on", "starts", "takes", "why"], rows.iter().map(line));
    text += if study.path.is_empty() {
        ""
    } else {
        "  (* is on the critical path. Times are the first run's.)\n"
    };

    let loads = study.run.loads().into_iter().map(|(site, load)| {
        let memory = site.device().map(|device| words::bytes(timeline.allocated[device]));
        [
            format!("  {}", words::site(&plan.machine, site)),
            words::number(load.tasks as usize),
            words::percent(load.computing, study.run.duration()),
            words::bytes(load.bytes_in),
            words::bytes(load.bytes_out),
            memory.unwrap_or_default(),
        ]
    });
    table(&mut text, ["  where", "tasks", "computing", "in", "out", "allocated"], loads);

    let movements = study.movements();
    let moved = movements.iter().take(MOST_LISTED).map(|moved| {
        let [up, down, across] =
            moved.bytes.map(|bytes| if bytes > 0 { words::bytes(bytes) } else { "-".into() });
        [format!("  {}", words::plain(&moved.name)), up, down, across]
    });
    table(&mut text, ["  buffer", "to devices", "to host", "between devices"], moved);
    if movements.len() > MOST_LISTED {
        let _ = writeln!(text, "  and {}", words::count(movements.len() - MOST_LISTED, "more buffer"));
    }
    if !study.path.is_empty() {
        let path = study.critical_steps().into_iter().map(|it| quoted(&study.step(it.step).name));
        let _ = writeln!(text, "\nCritical path: {}.", words::list(path, MOST_LISTED));
    }
    for (index, advice) in advice(&study, None).into_iter().chain(remarks(plan)).enumerate() {
        let _ = writeln!(text, "{}  - {advice}", if index == 0 { "\nNotes:\n" } else { "" });
    }
    text
}

/// Appends a blank line and aligned columns, or nothing if there are no rows.
fn table<const N: usize>(text: &mut String, heads: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows: Vec<_> = std::iter::once(heads.map(String::from)).chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST);
    let widths: [usize; N] = std::array::from_fn(width);
    for row in rows.iter().filter(|_| rows.len() > 1) {
        text.extend(std::ptr::eq(row, &rows[0]).then_some('\n'));
        row.iter().zip(widths).for_each(|(cell, width)| _ = write!(text, "{cell:width$}  "));
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    predicted: Predicted,
    nodes: Vec<Node<'a>>,
    dependencies: Vec<Dependency<'a>>,
    transfers: Vec<Transfer<'a>>,
    traffic: Traffic,
    bytes_per_device: &'a [u64],
    critical_path: Vec<Cow<'a, str>>,
    notes: Vec<Note<'a>>,
    advice: Vec<String>,
    machine: &'a Machine,
}

#[derive(Serialize)]
struct Predicted {
    seconds: f64,
    first_seconds: f64,
    lower_bound_seconds: f64,
}

#[derive(Serialize)]
struct Node<'a> {
    name: Cow<'a, str>,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<Cow<'a, str>>,
    sites: Vec<String>,
    start_seconds: f64,
    seconds: f64,
    why: String,
}

#[derive(Serialize)]
struct Dependency<'a> {
    from: Cow<'a, str>,
    to: Cow<'a, str>,
}

#[derive(Serialize)]
struct Transfer<'a> {
    buffer: Cow<'a, str>,
    bytes: u64,
    from: String,
    to: String,
    times: f64,
}

#[derive(Serialize)]
struct Note<'a> {
    node: Cow<'a, str>,
    text: &'a str,
}

/// The plan for scripts, as the JSON object that `docs/views.md` describes.
///
/// Its `dependencies` are edges between the nodes as declared, by their [labels](crate::Graph::labels).
/// Edges that others imply may be left out, and many-to-many edges pass through a join that is no node.
pub fn plan_json(plan: &Plan) -> String {
    let (timeline, labels) = (Timeline::planned(plan, true), plan.graph.labels());
    let study = Study::new(Run::last(&timeline), 1);
    let Simulation { seconds, first_seconds, lower_bound_seconds, .. } = plan.simulate();
    let rows = rows(plan, &study, &labels);
    let mut critical: Vec<_> =
        rows.iter().filter(|row| row.ran.critical).map(|row| (row.ran.start, row.node)).collect();
    critical.sort_unstable();
    let node = |row: Row<'_>| Node {
        name: labels.get(row.node),
        kind: plan.graph.kind(row.node).word(),
        parent: row.parent.map(|parent| labels.get(parent)),
        sites: row.ran.sites.iter().map(Site::to_string).collect(),
        start_seconds: row.ran.start as f64 / 1e9,
        seconds: row.ran.duration as f64 / 1e9,
        why: row.why,
    };
    let transfers = timeline.steps.iter().zip(&study.tallies).filter_map(|(step, tally)| {
        let Activity::Transfer { from, to, .. } = step.activity else { return None };
        let buffer = timeline.touched(step.touches.first()?);
        Some(Transfer {
            buffer,
            bytes: step.moved(),
            from: from.to_string(),
            to: to.to_string(),
            times: tally.count,
        })
    });
    let document = Document {
        version: 1,
        predicted: Predicted { seconds, first_seconds, lower_bound_seconds },
        nodes: rows.into_iter().map(node).collect(),
        dependencies: dependencies(plan, &labels),
        transfers: transfers.collect(),
        traffic: plan.traffic(),
        bytes_per_device: &timeline.allocated,
        critical_path: critical.into_iter().map(|(_, node)| labels.get(node)).collect(),
        notes: plan.notes.iter().map(|note| Note { node: labels.get(note.node), text: &note.text }).collect(),
        advice: advice(&study, None),
        machine: &plan.machine,
    };
    serde_json::to_string_pretty(&document).expect("every key is a string") + "\n"
}

fn dependencies<'l>(plan: &Plan, labels: &'l Labels) -> Vec<Dependency<'l>> {
    let (dag, data) = (plan.dependencies().dag, plan.graph.declared());
    // No label starts with more brackets than its name does.
    let brackets = |node| data.node_name(node).bytes().take_while(|&byte| byte == b'(').count();
    let depth = 1 + plan.graph.nodes().map(brackets).max().unwrap_or(0);
    let name = |index: u32| match dag.vertex(index) {
        Vertex::Node(node) => labels.get(node),
        Vertex::Join(_) => format!("{}join {}{}", "(".repeat(depth), index, ")".repeat(depth)).into(),
    };
    dag.edges().map(|(from, to)| Dependency { from: name(from), to: name(to) }).collect()
}
