//! Chooses the temporaries whose contents outlast a run, so that an update can start from them.

use rustc_hash::FxHashMap;

use crate::graph::{BufferIndex, Mode, ParamKind};
use crate::plan::ir::Work;
use crate::plan::{Machine, Options};

/// The temporaries that are spared sharing take at most one part in this many of a device's memory, so that
/// several pipelines still fit beside each other.
const SHARE_OF_MEMORY: usize = 8;

/// A bit for each input and param that something depends on. Past 64 they share bits, which only keeps less.
type Causes = u64;

/// For each buffer, whether it is scratch and is replaced only once in a run. One that is used again for
/// something else would hold only its last contents.
pub(super) fn candidates(work: &Work, scratch: &[bool]) -> Vec<bool> {
    let mut replaced = vec![0_usize; work.buffers.len()];
    for access in work.all_accesses().iter().filter(|access| access.mode == Mode::Overwrite) {
        let count = &mut replaced[access.buffer.index()];
        *count = count.saturating_add(access.range().len());
    }
    let is_candidate = |id: BufferIndex| {
        let buffer = work.buffer(id);
        scratch[id.index()] && buffer.tiling().is_none() && replaced[id.index()] <= buffer.len
    };
    work.buffer_ids().map(is_candidate).collect()
}

/// The `candidates` that a node reads along with an input or param on which they do not depend themselves.
/// If memory is short the latest are chosen, since they save the most work.
pub(super) fn starting_points(
    work: &Work,
    candidates: &[bool],
    machine: &Machine,
    options: &Options,
) -> Vec<BufferIndex> {
    let usable = machine.devices.iter().map(|device| options.usable_memory(&device.capabilities));
    let mut room = usable.min().unwrap_or(0) / SHARE_OF_MEMORY;
    let mut unchosen = candidates.to_vec();
    let mut chosen = Vec::new();
    for buffer in read_beside_other_causes(work).into_iter().rev() {
        let bytes = work.buffer(buffer).bytes();
        if bytes <= room && std::mem::take(&mut unchosen[buffer.index()]) {
            room -= bytes;
            chosen.push(buffer);
        }
    }
    chosen
}

/// In the order of their readers.
fn read_beside_other_causes(work: &Work) -> Vec<BufferIndex> {
    let mut bits = (0..Causes::BITS).cycle().map(|bit| 1 << bit);
    let free = (0..).zip(&work.params).filter(|(_, param)| param.kind == ParamKind::Free);
    let of_param: FxHashMap<u32, Causes> = free.map(|(index, _)| index).zip(&mut bits).collect();
    let inputs =
        work.buffer_ids().filter(|&id| work.buffer(work.buffer(id).tile_of().unwrap_or(id)).role.input);
    let mut of_buffer: Vec<Causes> = vec![0; work.buffers.len()];
    let mut count = of_param.len();
    for (input, bit) in inputs.zip(bits) {
        work.pieces(input).iter().for_each(|piece| of_buffer[piece.buffer.index()] |= bit);
        count += 1;
    }
    let mut found = Vec::new();
    for id in work.node_ids().take_while(|_| count > 0) {
        let accesses = work.accesses(id);
        let read = accesses.iter().filter(|access| access.mode.needs_contents()).map(|access| access.buffer);
        let params = work.params_of(id).filter_map(|param| of_param.get(&param).copied());
        let causes = read.clone().map(|buffer| of_buffer[buffer.index()]).chain(params).fold(0, |a, b| a | b);
        found.extend(read.filter(|buffer| of_buffer[buffer.index()] != causes));
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            of_buffer[access.buffer.index()] |= causes;
        }
    }
    found
}
