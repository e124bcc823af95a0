//! Turns the user's graph into the work, and its conveniences into plain nodes and accesses.
//!
//! Afterwards there are no groups, no node is empty, no access is a reduction into data, a tiled
//! buffer's contents are in its tiles at the edges of every block, and each callback is a node.

mod convert;
mod order;
mod overlap;
mod reduce;
mod tiles;
mod values;

pub(crate) use convert::convert;
pub(crate) use order::{Token, Tokens};

use crate::graph::{BufferIndex, Graph, Mode};
use crate::plan::ir::{Work, WorkOp};
use crate::plan::{Machine, Options};

pub(super) fn expand(graph: &Graph, machine: &Machine, options: &Options) -> Work {
    let mut work = convert(graph, options.download_outputs);
    work = overlap::overlap(&work, machine.devices.len()).unwrap_or(work);
    if work.buffers.iter().any(|buffer| buffer.tiling().is_some()) {
        work = tiles::gather_and_scatter(&work);
    }
    let declared = graph.declared();
    let reduces = || declared.accesses.iter().any(|access| matches!(access.mode, Mode::Reduce(_)));
    if !declared.is_known_plain() && reduces() {
        work = reduce::privatise(&work, machine);
    }
    if options.resizable {
        keep_idle_buffers(&mut work, declared.buffer_ids());
    }
    work
}

/// A buffer that nothing touches at this size looks like a temporary, but may hold state for another.
fn keep_idle_buffers(work: &mut Work, declared: impl Iterator<Item = BufferIndex>) {
    let mut is_used = vec![false; work.buffers.len()];
    let active = work.node_ids().filter(|&id| !matches!(work.node(id).op, WorkOp::Nothing));
    for access in active.flat_map(|id| work.accesses(id)).filter(|access| !access.range().is_empty()) {
        is_used[access.buffer.index()] = true;
    }
    for buffer in declared {
        if !is_used[buffer.index()] && work.buffer(buffer).len > 0 {
            let whole = work.buffer(buffer).tile_of().unwrap_or(buffer);
            work.catalog_mut().buffer_mut(whole).role.outlasts_size = true;
        }
    }
}
