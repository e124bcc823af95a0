//! Asks the policy to place the work, one block at a time.
//!
//! The blocks that a run spends longest in go first, and the rest pay for being away from their data.
//! A block that would make too large a table of costs is cut into windows.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::model::Model;
use super::placement::Refusal;
use crate::graph::Mistake;
use crate::plan::dag::Dag;
use crate::plan::ir::{WorkId, ids};
use crate::plan::policy::{Budget, Problem};
use crate::types::Site;

/// The entries in one window's table of costs, which then takes 16 MiB.
const WINDOW_CELLS: usize = 1 << 21;
/// The entries in all the tables that the default policy will fill, which takes about a second.
const MOST_CELLS: usize = 1 << 24;
/// Search is expected to save this part of a run, so it may take as long.
const SAVING: f64 = 0.02;
/// Only so many runs are counted on to repay it, since a pipeline may stop at any time.
const MOST_RUNS: f64 = 10.0;
/// A longer search than this would be felt in a cold start.
const MOST_SEARCH_US: f64 = 100e3;

fn processors(model: &Model<'_>) -> usize {
    model.judge.machine.devices.len() + model.judge.machine.hosts
}

/// Whether list scheduling takes no more than about a second.
pub(super) fn is_affordable(model: &Model<'_>) -> bool {
    (model.weights.len() + model.blocks.len() * processors(model)) * processors(model) <= MOST_CELLS
}

/// The site of each node that does not follow the data, and when each starts.
pub(super) fn schedule(model: &Model<'_>) -> Result<(Vec<Option<Site>>, Vec<f64>), Refusal> {
    let machine = model.judge.machine;
    let all: Vec<_> = machine.device_sites().chain((0..machine.hosts as u16).map(Site::Host)).collect();
    let mut empty = Problem::new(all.len());
    for (from, &a) in all.iter().enumerate() {
        if a.device().is_none() {
            empty.set_unlimited(from);
        }
        for (to, &b) in all.iter().enumerate() {
            let route = machine.route(a, b);
            empty.set_link(from, to, 1e3 * route.gb_s, route.latency_us);
        }
    }
    let effort = |nodes: &Range<u32>| nodes.clone().map(|node| model.work(node as usize)).sum::<f64>();
    let mut blocks: Vec<_> = model.blocks.iter().map(|nodes| (effort(nodes), nodes)).collect();
    blocks.sort_by(|a, b| b.0.total_cmp(&a.0));
    let total: f64 = blocks.iter().map(|block| block.0).sum();
    let runs = machine.learned.runs.unwrap_or(MOST_RUNS).min(MOST_RUNS);
    let search_per_work = (SAVING * runs).min(MOST_SEARCH_US / total);

    let (mut sites, mut starts) = (model.fixed(), vec![0.0; model.weights.len()]);
    let policy = &model.judge.options.policy;
    let window = (WINDOW_CELLS / all.len()) as u32;
    for (_, block) in blocks {
        let mut origin = 0.0;
        for start in block.clone().step_by(window as usize) {
            let nodes = start..block.end.min(start.saturating_add(window));
            // The window's own fixed nodes are tasks, with edges.
            sites[nodes.start as usize..nodes.end as usize].fill(None);
            let (problem, tasks) = pose(model, empty.clone(), nodes.clone(), &sites);
            let schedule = policy.schedule(&problem, Budget::from_micros(search_per_work * effort(&nodes)));
            schedule.check(&problem).map_err(|error| {
                let why = format!("policy `{}` gave a bad schedule: {error}", policy.name());
                Refusal { node: WorkId(start), mistake: Mistake::Invalid(why) }
            })?;
            // A policy is allowed some rounding, but no node may start before one that it waits for.
            let mut times: Vec<_> = schedule.tasks.iter().map(|task| task.start).collect();
            problem.edges().iter().for_each(|edge| times[edge.to] = times[edge.to].max(times[edge.from]));
            for (node, task) in nodes.map(|node| node as usize).zip(tasks) {
                starts[node] = origin + times[task as usize];
                sites[node] = model.choices.of[node].map(|_| all[schedule.tasks[task as usize].processor]);
            }
            origin += schedule.makespan();
        }
    }
    Ok((sites, starts))
}

/// Adds the nodes to `problem`, whose edges then come in order of their later ends, and returns each
/// node's task. `outside` has the sites of the other nodes, as far as they are known.
fn pose(
    model: &Model<'_>,
    mut problem: Problem,
    nodes: Range<u32>,
    outside: &[Option<Site>],
) -> (Problem, Vec<u32>) {
    let work = model.judge.work;
    let devices = model.judge.machine.devices.len();
    let dag = Dag::of(work, ids(&nodes));
    let tasks: Vec<_> = dag.nodes().map(|(_, vertex)| vertex).collect();
    let into = |node| model.feeds_into(node);
    // State that leaves a device has to come back for the next round or run.
    let carried: FxHashSet<_> = (nodes.clone().flat_map(into))
        .filter(|feed| feed.carried && nodes.contains(&feed.from))
        .map(|feed| feed.buffer)
        .collect();

    let (mut costs, mut pull) = (vec![0.0; problem.processors()], vec![0.0; devices]);
    let mut edges = Vec::new();
    for task in dag.vertices() {
        let node = dag.node(task).map(|id| id.0);
        edges.extend(dag.preds(task).map(|pred| (pred, 0.0)));
        costs.fill(0.0);
        if let Some(node) = node.filter(|&node| model.choices.of[node as usize].is_some()) {
            pull.fill(0.0);
            model.add_pull(&[node], outside, model.weights[node as usize].max(1e-9).recip(), &mut pull);
            costs.fill(f64::INFINITY);
            for &site in model.choices.sites(node as usize) {
                let (index, pull) = match site {
                    Site::Device(device) => (device.into(), pull[usize::from(device)].clamp(0.0, 1e18)),
                    Site::Host(host) => (devices + usize::from(host), 0.0),
                };
                costs[index] = model.cost(node as usize, site) + pull;
            }
            for feed in into(node).filter(|feed| !feed.carried && (nodes.start..node).contains(&feed.from)) {
                let trips = if feed.in_place && carried.contains(&feed.buffer) { 2.0 } else { 1.0 };
                edges.push((tasks[(feed.from - nodes.start) as usize], trips * feed.bytes));
            }
        }
        problem.add_task(&costs);
        if let Some(node) = node {
            problem.set_priority(task as usize, work.node(WorkId(node)).directives().priority);
        }
        edges.sort_by_key(|&(from, _)| from);
        for same in edges.chunk_by(|a, b| a.0 == b.0) {
            problem.add_edge(same[0].0 as usize, task as usize, same.iter().map(|edge| edge.1).sum());
        }
        edges.clear();
    }
    (problem, tasks)
}
