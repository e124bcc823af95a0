//! Draws plans and runs for Graphviz.
//!
//! Each view makes a [`Drawing`](drawing::Drawing), which is folded if it is large, and then written.

mod drawing;
mod fold;
mod graph;
mod schedule;

use super::analysis::Run;
use super::words;
use crate::plan::{Plan, Profile, Recorded, Timeline};

/// The nodes as declared, as DOT. Each edge names its buffer, its size and its kind of conflict.
///
/// Loops, branches and subgraphs are boxes around their nodes, or single nodes if they are large. A
/// large graph is folded into groups of like nodes.
pub fn graph_dot(plan: &Plan) -> String {
    graph::draw(plan, &Timeline::planned(plan, true))
}

/// The steps of the first run as DOT, by device and queue, with their transfers and waits.
pub fn schedule_dot(plan: &Plan) -> String {
    schedule::draw(&Timeline::planned(plan, true))
}

/// [`graph_dot`] with the times and critical path of the last run that was measured.
pub fn measured_graph_dot(profile: &Profile) -> String {
    graph::draw(profile.plan(), &profile.timeline())
}

/// [`schedule_dot`] of the last run that was measured, or of a stream, with its times and critical path.
pub fn measured_schedule_dot(record: &impl Recorded) -> String {
    schedule::draw(&record.timeline())
}

/// The line under a drawing.
fn caption(run: &Run<'_>) -> String {
    let source = if run.timeline.prediction.is_none() { "Measured" } else { "Predicted" };
    format!("{source}: {}. The critical path is in bold red.", words::time(run.duration()))
}
