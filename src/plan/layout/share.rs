//! Lets scratch buffers with disjoint lifetimes share an allocation.
//!
//! A buffer takes another's place only if its first node already waits for every use of the other, so
//! sharing costs no parallelism.

use rustc_hash::{FxHashMap, FxHashSet};

use super::windows::Windows;
use crate::graph::{BufferIndex, Mode};
use crate::plan::dag::{Dag, DagBuilder};
use crate::plan::ir::{Work, WorkId};
use crate::plan::place::Placement;

/// How many recently freed allocations are tried, and how many vertices a search visits. They keep
/// this linear, and a miss costs only memory.
const CANDIDATES: usize = 8;
const VISITS: usize = 256;
/// Below this, buffers share only with one of equal size, which a `__constant` pointer may need.
const SMALL: usize = 64 << 10;

/// The uses of one scratch buffer.
struct Life {
    buffer: BufferIndex,
    block: usize,
    users: Vec<u32>,
}

/// The buffers that have had one allocation.
struct Tenancy<'l> {
    first: &'l Life,
    latest: &'l Life,
}

/// For each device, the storages that use the allocation of another, and which.
pub(super) fn find(
    work: &Work,
    placement: &Placement,
    scratch: &[bool],
    windows: &[Windows],
) -> Vec<FxHashMap<BufferIndex, BufferIndex>> {
    let (lives, dag) = lives(work, placement, scratch);
    let share = |windows: &Windows| {
        let bytes = |life: &Life| windows[&life.buffer].len() * work.buffer(life.buffer).ty.size();
        let mut tenancies = Vec::<Tenancy<'_>>::new();
        let mut hosts = FxHashMap::default();
        for life in lives.iter().filter(|life| windows.contains_key(&life.buffer)) {
            let suits = |&Tenancy { first, latest }: &Tenancy<'_>| {
                let small = bytes(life).min(bytes(first));
                let large = bytes(life).max(bytes(first));
                let is_like_in_size = small == large || small > SMALL && small >= large / 2;
                let is_free = || latest.block < life.block || all_before(&dag, &latest.users, life.users[0]);
                is_like_in_size && is_free()
            };
            let recent = tenancies.len().saturating_sub(CANDIDATES);
            let first = match tenancies[recent..].iter().position(suits) {
                Some(at) => tenancies.remove(recent + at).first,
                None => life,
            };
            hosts.insert(life.buffer, first.buffer);
            tenancies.push(Tenancy { first, latest: life });
        }
        hosts
    };
    windows.iter().map(share).collect()
}

/// The scratch buffers that one block alone uses, starting with a whole overwrite, in order of first
/// use; and the DAG whose vertices their users are.
fn lives(work: &Work, placement: &Placement, scratch: &[bool]) -> (Vec<Life>, Dag) {
    let mut builder = DagBuilder::new();
    let mut lives = Vec::<Life>::new();
    let mut index = FxHashMap::default();
    let mut eligible: Vec<_> =
        work.buffer_ids().map(|id| scratch[id.index()] && work.buffer(id).image().is_none()).collect();
    if eligible.iter().zip(&work.buffers).filter(|(eligible, buffer)| **eligible && buffer.len > 0).count()
        < 2
    {
        return (lives, builder.finish());
    }
    for (block, nodes) in work.blocks().into_iter().enumerate() {
        for id in placement.order(nodes.clone()).unwrap_or_else(|| nodes.collect()).into_iter().map(WorkId) {
            let vertex = builder.push(work, id, work.accesses(id));
            for access in work.accesses(id).iter().filter(|_| work.node(id).touches_data()) {
                let buffer = access.buffer;
                if !eligible[buffer.index()] {
                    continue;
                }
                let life = *index.entry(buffer).or_insert_with(|| {
                    eligible[buffer.index()] =
                        access.mode == Mode::Overwrite && access.range().len() == work.buffer(buffer).len;
                    lives.push(Life { buffer, block, users: Vec::new() });
                    lives.len() - 1
                });
                eligible[buffer.index()] &= lives[life].block == block;
                lives[life].users.push(vertex);
            }
        }
    }
    lives.retain(|life| eligible[life.buffer.index()]);
    (lives, builder.finish())
}

/// Whether a bounded search finds a path from each of `users`, which ascend, to `vertex`.
fn all_before(dag: &Dag, users: &[u32], vertex: u32) -> bool {
    if users.last() >= Some(&vertex) || users.len() > VISITS {
        return false;
    }
    let mut seen = FxHashSet::default();
    let mut stack = vec![vertex];
    while let Some(next) = stack.pop().filter(|_| seen.len() < VISITS) {
        stack.extend(dag.preds(next).take(VISITS).filter(|&pred| pred >= users[0] && seen.insert(pred)));
    }
    users.iter().all(|user| seen.contains(user))
}
