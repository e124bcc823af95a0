//! Describes a plan, as text for people and as JSON for scripts.

use serde::Serialize;
use serde_json::json;

use super::analysis::{NodeRun, Run};
use super::words;
use crate::graph::NodeId;
use crate::plan::dependencies::Vertex;
use crate::plan::{Plan, Timeline};

fn node_runs(plan: &Plan, timeline: &Timeline) -> Vec<NodeRun> {
    let run = Run::last(timeline);
    run.nodes(plan.graph.declared().nodes.len(), &run.tallies(&run.critical_path()))
}

/// Where each node runs.
pub fn plan_text(plan: &Plan) -> String {
    let (labels, runs) = (plan.graph.labels(), node_runs(plan, &Timeline::planned(plan)));
    let place = |node: NodeId| {
        format!("{}: {}\n", words::plain(&labels.get(node)), words::sites(&runs[node.index()].sites))
    };
    let notes =
        plan.notes.iter().map(|note| format!("{}: {}\n", words::plain(&labels.get(note.node)), note.text));
    plan.graph.nodes().map(place).chain(notes).collect()
}

#[derive(Serialize)]
struct Dependency {
    from: String,
    to: String,
}

/// The plan as JSON.
pub fn plan_json(plan: &Plan) -> String {
    let (labels, dag) = (plan.graph.labels(), plan.dependencies().dag);
    let name = |index: petgraph::graph::NodeIndex| match dag[index] {
        Vertex::Node(node) => labels.get(node).into(),
        Vertex::Join(_) => format!("(join {})", index.index()),
    };
    let edges: Vec<_> = dag
        .raw_edges()
        .iter()
        .map(|it| Dependency { from: name(it.source()), to: name(it.target()) })
        .collect();
    format!("{:#}\n", json!({ "dependencies": edges, "traffic": plan.traffic() }))
}
