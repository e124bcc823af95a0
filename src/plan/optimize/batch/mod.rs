//! Runs many narrow kernels in a few launches of a generated kernel that walks a table of them.
//!
//! `cluster` finds the nodes that can share launches without waiting for anything slow that they did
//! not wait for before. `pack` moves their small buffers into shared allocations. `schedule` cuts each
//! cluster into launches, work-groups and phases, and `table` and `code` write those down.

mod cluster;
mod code;
mod format;
mod pack;
mod schedule;
mod table;
mod task;

use std::collections::BTreeMap;

use smallvec::SmallVec;

use self::pack::Packs;
use self::schedule::{Limits, Round};
use self::table::Table;
pub(super) use self::task::takes;
use self::task::{Clustering, narrow, task, usual_group};
use super::context::Optimizer;
use super::home::Home;
use crate::plan::dag::Dag;
use crate::plan::ir::{AccessSum, Rewriter, Work, WorkId, WorkOp};

pub(super) fn batch(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    let found = find(optimizer, work);
    let clusters = || {
        let blocks = found.iter().flatten();
        blocks.flat_map(|block| {
            block.order.rows().filter(|each| block.is_cluster(each)).map(move |each| (block, each))
        })
    };
    let tasks: Vec<_> =
        clusters().flat_map(|(block, each)| each.iter().filter_map(|&each| block.task(each))).collect();
    if tasks.is_empty() {
        return None;
    }
    let packs = Packs::choose(optimizer, work, &tasks);
    let limits = Limits {
        // Half of the arguments for buffers, and half for scalars that can change.
        arguments: (optimizer.argument_bytes() / 16).saturating_sub(2).min(48),
        bytes: optimizer.bytes_per_launch(work),
    };

    // One generated kernel serves all the launches with the same size of work-group.
    let mut tables = BTreeMap::<usize, Table>::new();
    let mut planned = Vec::new();
    for (block, vertices) in clusters() {
        let first = vertices.iter().find_map(|&vertex| block.task(vertex))?;
        let device = &optimizer.machine.devices[first.home.device];
        let size =
            vertices.iter().find_map(|&vertex| block.task(vertex)?.group()).unwrap_or(usual_group(device));
        let rounds = schedule::rounds(block, vertices, device, size, &packs, &limits);
        let count = vertices.iter().filter_map(|&vertex| block.task(vertex)).count();
        let launches =
            if rounds.len() == 1 { "one launch".into() } else { format!("{} launches", rounds.len()) };
        optimizer.notes.say(work, first.id, format!("batched: {count} kernels take {launches}"));
        let mut add = |round: &Round<'_>| {
            let alone = matches!(round.tasks[..], [task] if !packs.holds_any(work.accesses(task.id)));
            (!alone).then(|| (size, tables.entry(size).or_default().add(round, &packs)))
        };
        planned.push(rounds.into_iter().map(|round| (add(&round), round)).collect::<Vec<_>>());
    }

    let mut new = Rewriter::new(work);
    packs.declare(&mut new);
    let mut written = BTreeMap::new();
    for (size, table) in tables {
        written.insert(size, table.write(size, new.work.catalog_mut(), &mut optimizer.generated));
    }
    let mut planned = planned.into_iter();
    let mut blocks = found.iter();
    new.rewrite_blocks(|new, nodes| {
        let Some(Some(block)) = blocks.next() else { return new.keep_all(&nodes) };
        for vertices in block.order.rows() {
            if !block.is_cluster(vertices) {
                vertices.iter().filter_map(|&vertex| block.dag.node(vertex)).for_each(|id| _ = new.keep(id));
                continue;
            }
            for (entry, round) in planned.next().expect("every cluster was planned") {
                let Some((size, entry)) = entry else {
                    new.keep(round.tasks[0].id);
                    continue;
                };
                let mut sum = AccessSum::default();
                for task in &round.tasks {
                    let accesses = work.accesses(task.id).iter().map(|access| packs.padded(access));
                    sum.add(&new.work, &accesses.collect::<SmallVec<[_; 8]>>());
                }
                let mut accesses = sum.finish();
                let launch = written[&size].launch(entry, &new.work, &mut accesses);
                let mut ids: Vec<_> = round.tasks.iter().map(|task| task.id).collect();
                ids.sort_unstable_by_key(|&id| work.origins(id).next());
                ids.dedup_by_key(|id| work.origins(*id).next());
                new.push(
                    WorkOp::Kernel(Box::new(launch)),
                    round.tasks[0].home.among_alike(optimizer.machine).directives(round.cost),
                    accesses,
                    &ids,
                );
            }
        }
    });
    packs.redirect(&mut new);
    Some(packs.merge_downloads(new.finish()))
}

/// Each block that has at least two narrow kernels.
fn find<'w>(optimizer: &mut Optimizer<'_>, work: &'w Work) -> Vec<Option<Clustering<'w>>> {
    let judge = optimizer.judge(work);
    let mut block = |nodes: std::ops::Range<u32>| {
        nodes.clone().filter_map(|id| narrow(optimizer, work, WorkId(id))).nth(1)?;
        let dag = Dag::of(work, nodes.map(WorkId));
        let mut each = |id: WorkId| {
            let launch = narrow(optimizer, work, id)?;
            let task = task(optimizer, work, id, launch, Home::of(&judge, id)?);
            task.map_err(|why| optimizer.notes.say(work, id, format!("not batched: {why}"))).ok()
        };
        let tasks: Vec<_> = dag.vertices().map(|vertex| each(dag.node(vertex)?)).collect();
        Some(Clustering { order: dag.contract(&cluster::clusters(work, &dag, &tasks)), dag, tasks })
    };
    work.blocks().into_iter().map(&mut block).collect()
}
