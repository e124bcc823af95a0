//! Lets scratch buffers with disjoint lifetimes share an allocation.
//!
//! A buffer takes another's place only if its first node already waits for every use of the other, so
//! sharing costs no parallelism.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Windows, touches_data};
use crate::graph::{BufferIndex, Declarations, Mode, NodeId};
use crate::plan::hazard::{Tracker, Use};
use crate::plan::ir::stages::{blocks, stages};
use crate::plan::ir::work::Work;
use crate::plan::place::Placement;
use crate::types::Adjacency;

/// How many recently freed allocations are tried, and how many vertices a search visits.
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

/// For each device, the storages that use the allocation of another, and which.
pub(super) fn find(
    work: &Work,
    placement: &Placement,
    scratch: &[bool],
    windows: &[Windows],
) -> Vec<FxHashMap<BufferIndex, BufferIndex>> {
    let data = work.data();
    let (lives, preds) = lives(data, placement, scratch);
    let share = |windows: &Windows| {
        let bytes = |life: &Life| windows[&life.buffer].len() * data.buffer(life.buffer).ty.size();
        // The latest tenant of each allocation, and the first.
        let (mut tenants, mut hosts) = (Vec::<(&Life, &Life)>::new(), FxHashMap::default());
        for life in lives.iter().filter(|life| windows.contains_key(&life.buffer)) {
            let suits = |&(last, first): &(&Life, &Life)| {
                let (small, large) = (bytes(life).min(bytes(first)), bytes(life).max(bytes(first)));
                (small == large || small > SMALL && small >= large / 2)
                    && (last.block < life.block || all_before(&preds, &last.users, life.users[0]))
            };
            let recent = tenants.len().saturating_sub(CANDIDATES);
            let first = match tenants[recent..].iter().position(suits) {
                Some(at) => tenants.remove(recent + at).1,
                None => life,
            };
            hosts.insert(life.buffer, first.buffer);
            tenants.push((life, first));
        }
        hosts
    };
    windows.iter().map(share).collect()
}

/// The scratch buffers that one block alone uses, starting with a whole overwrite, in order of first
/// use; and the DAG whose vertices their users are.
fn lives(data: &Declarations, placement: &Placement, scratch: &[bool]) -> (Vec<Life>, Adjacency) {
    let (mut tracker, mut preds) = (Tracker::new(data.buffers.len()), Adjacency::default());
    let (mut lives, mut index) = (Vec::<Life>::new(), FxHashMap::default());
    let mut eligible: Vec<_> =
        data.buffer_ids().map(|id| scratch[id.index()] && data.buffer(id).image().is_none()).collect();
    if eligible.iter().zip(&data.buffers).filter(|(eligible, buffer)| **eligible && buffer.len > 0).count()
        < 2
    {
        return (lives, preds);
    }
    for (block, nodes) in blocks(&stages(data)).into_iter().enumerate() {
        for id in placement.order(nodes.clone()).unwrap_or_else(|| nodes.collect()).into_iter().map(NodeId) {
            let uses: Vec<_> = data.accesses(id).iter().map(|access| Use::of(data, access)).collect();
            let mut found = Vec::new();
            tracker.conflicts(&uses, &mut found, &mut |_, waits: &[u32]| preds.push(waits.iter().copied()));
            let vertex = preds.push(found);
            tracker.record(&uses, &vertex);
            for access in data.accesses(id).iter().filter(|_| touches_data(data.node(id))) {
                let buffer = access.buffer;
                if !eligible[buffer.index()] {
                    continue;
                }
                let life = *index.entry(buffer).or_insert_with(|| {
                    eligible[buffer.index()] =
                        access.mode == Mode::Overwrite && access.range().len() == data.buffer(buffer).len;
                    lives.push(Life { buffer, block, users: Vec::new() });
                    lives.len() - 1
                });
                eligible[buffer.index()] &= lives[life].block == block;
                lives[life].users.push(vertex);
            }
        }
    }
    lives.retain(|life| eligible[life.buffer.index()]);
    (lives, preds)
}

/// Whether a bounded search finds a path from each of `users`, which ascend, to `vertex`.
fn all_before(preds: &Adjacency, users: &[u32], vertex: u32) -> bool {
    if users.last() >= Some(&vertex) || users.len() > VISITS {
        return false;
    }
    let (mut seen, mut stack) = (FxHashSet::default(), vec![vertex]);
    while let Some(next) = stack.pop().filter(|_| seen.len() < VISITS) {
        stack.extend(
            preds.row(next).iter().take(VISITS).filter(|&&pred| pred >= users[0] && seen.insert(pred)),
        );
    }
    users.iter().all(|user| seen.contains(user))
}
