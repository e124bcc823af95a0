//! Gives a new buffer to a node that would otherwise wait only to overwrite one that is still in use.
//!
//! Only scratch buffers are renamed, so no contents have to come back to the old name.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Optimizer, rewrite_blocks, total_bytes};
use crate::graph::{Access, BufferIndex, Declarations, Mode, NodeId, Op};
use crate::plan::cost;
use crate::plan::dag::{Builder, Dag};
use crate::plan::ir::liveness;
use crate::plan::ir::work::Work;
use crate::plan::layout::touches_data;

/// The most copies of one buffer, which then take turns, and the most vertices that a search visits.
const MAX_COPIES: usize = 64;
const VISITS: usize = 128;

pub(super) fn rename(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    let data = work.data();
    let mut overwrites = vec![0_u8; data.buffers.len()];
    for access in data.accesses.iter().filter(|access| replaces(data, access)) {
        overwrites[access.buffer.index()] = 2.min(overwrites[access.buffer.index()] + 1);
    }
    if !overwrites.contains(&2) {
        return None;
    }
    let (scratch, (usable, _)) = (liveness::scratch(work), optimizer.memory());
    // Copies may at most double the memory in use, and must leave it ample.
    let mut room = total_bytes(data).max(16 << 20).min((usable / 2).saturating_sub(total_bytes(data)));
    let mut copies = FxHashMap::<BufferIndex, Vec<BufferIndex>>::default();
    let new = rewrite_blocks(work, |new, _, nodes| {
        // How many times each buffer has been renamed in this block, and its name now.
        let (mut builder, mut names) =
            (Builder::new(), FxHashMap::<BufferIndex, (usize, BufferIndex)>::default());
        for id in nodes.map(NodeId) {
            let named = |each: &Access| {
                each.moved(names.get(&each.buffer).map_or(each.buffer, |name| name.1), each.range())
            };
            let mut accesses: Vec<_> = data.accesses(id).iter().map(named).collect();
            for (index, original) in data.accesses(id).iter().enumerate() {
                let (buffer, declared) = (original.buffer, data.buffer(original.buffer));
                let once = || data.accesses(id).iter().filter(|each| each.buffer == buffer).count() == 1;
                let free =
                    overwrites[buffer.index()] == 2 && scratch[buffer.index()] && replaces(data, original);
                if !(free && once() && touches_data(data.node(id))) {
                    continue;
                }
                let hazards = builder.conflicts(&new.data, [&accesses[index]]).to_vec();
                let others = accesses.iter().enumerate().filter(|each| each.0 != index).map(|each| each.1);
                let waits = builder.conflicts(&new.data, others).to_vec();
                let unordered = unordered(&builder.dag, hazards, waits);
                if !unordered.iter().any(|&vertex| can_overlap(optimizer, data, id, builder.dag.node(vertex)))
                {
                    continue;
                }
                let (turn, own) =
                    (names.get(&buffer).map_or(0, |name| name.0) + 1, copies.entry(buffer).or_default());
                if turn > own.len() && own.len() + 1 < MAX_COPIES && room >= declared.bytes() {
                    room -= declared.bytes();
                    let name = format!("{} (version {})", data.buffer_name(buffer), own.len() + 2);
                    own.push(new.data.add_buffer(&name, declared.ty, declared.shape()));
                    let text = format!(
                        "overwrites a new `{}`, so as not to wait for the old one's users",
                        data.buffer_name(buffer)
                    );
                    optimizer.notes.say(work, id, text);
                }
                let name = (turn % (own.len() + 1)).checked_sub(1).map_or(buffer, |at| own[at]);
                names.insert(buffer, (turn, name));
                accesses[index].buffer = name;
            }
            builder.push(&new.data, id, &accesses);
            new.keep_with(id, accesses);
        }
    });
    copies.values().any(|own| !own.is_empty()).then(|| new.finish())
}

fn replaces(data: &Declarations, access: &Access) -> bool {
    let buffer = data.buffer(access.buffer);
    let plain = buffer.len > 0 && buffer.image().is_none() && buffer.tiling().is_none();
    access.mode == Mode::Overwrite && plain && access.range().len() == buffer.len
}

/// The `hazards` that are not known to end before `waits` do. None if the search is too long to tell.
fn unordered(dag: &Dag, mut hazards: Vec<u32>, mut waits: Vec<u32>) -> Vec<u32> {
    let oldest = hazards.first().copied().unwrap_or(u32::MAX);
    let mut seen = FxHashSet::default();
    while let Some(vertex) = waits.pop() {
        if vertex >= oldest && seen.insert(vertex) {
            waits.extend(dag.preds.row(vertex).iter().take(VISITS));
        }
        if seen.len() > VISITS {
            return Vec::new();
        }
    }
    hazards.retain(|hazard| !seen.contains(hazard));
    hazards
}

/// Whether a node would gain from running at the same time as an earlier one, or a join of many.
fn can_overlap(optimizer: &Optimizer<'_>, data: &Declarations, id: NodeId, earlier: Option<NodeId>) -> bool {
    let devices = &optimizer.machine.devices;
    let leaves_room = |id: NodeId| match &data.node(id).op {
        Op::Kernel(launch) => devices.len() > 1 || cost::share(launch, &devices[0]) <= 0.5,
        op => matches!(op, Op::Host(_)),
    };
    let is_host = |id: NodeId| matches!(data.node(id).op, Op::Host(_));
    is_host(id) || earlier.map_or(leaves_room(id), leaves_room)
}
