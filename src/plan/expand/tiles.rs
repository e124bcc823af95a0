//! Lets nodes use a tiled buffer whole.
//!
//! The contents live in the tiles. A node that needs the whole buffer gets it gathered first, and
//! what it writes is scattered back before the next use of a tile or the end of the block.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use crate::graph::{Access, BufferIndex, Contents, Declarations, Mode, NodeId, Op, Term, Tiling};
use crate::plan::ir::work::{Rewriter, Work};
use crate::types::Number;

struct Pass<'w> {
    data: &'w Declarations,
    new: Rewriter<'w>,
    /// The ids of the tiles whose contents are in the whole. As ranges, so that a use of the whole takes
    /// time only for the tiles that it moves.
    gathered: RangeSet<u32>,
    /// Those of them that are nowhere else, each with the node that wrote it.
    written: RangeMap<u32, NodeId>,
}

pub(super) fn gather_and_scatter(work: &Work) -> Work {
    let mut pass =
        Pass { data: work.data(), new: work.rewrite(), gathered: RangeSet::new(), written: RangeMap::new() };
    for whole in pass.data.buffers.iter().filter(|buffer| matches!(buffer.contents(), Contents::Fill(_))) {
        for tile in whole.tiling().into_iter().flat_map(|tiling| tiling.tiles()) {
            pass.new.data.buffer_mut(tile).details_mut().contents = whole.contents().clone();
        }
    }
    for id in pass.data.node_ids() {
        pass.node(id);
    }
    pass.end_block();
    pass.new.finish()
}

impl Pass<'_> {
    fn node(&mut self, id: NodeId) {
        let (data, accesses) = (self.data, self.data.accesses(id));
        let spread = |index: usize| data.spread(accesses[index]);
        let tiled = accesses.first().is_some_and(|first| data.buffer(first.buffer).tiling().is_some());
        match data.node(id).op {
            Op::Begin(_) | Op::Else | Op::End => {
                self.end_block();
                self.new.keep_with(id, (0..accesses.len()).flat_map(spread));
            }
            Op::Fill(_) | Op::Upload | Op::Download if tiled => {
                spread(0).for_each(|tile| self.keep(id, &[&[tile], &accesses[1..]].concat()));
            }
            Op::Swap if tiled => {
                spread(0)
                    .zip(spread(1))
                    .for_each(|(a, b)| self.keep(id, &[&[a, b], &accesses[2..]].concat()));
            }
            // It moves no data, and is ordered against both forms.
            Op::Nothing => {
                _ = self.new.keep_with(id, (0..accesses.len()).flat_map(spread).chain(accesses.to_vec()))
            }
            _ => self.keep(id, accesses),
        }
    }

    fn keep(&mut self, id: NodeId, accesses: &[Access]) {
        let data = self.data;
        for access in accesses {
            match data.buffer(access.buffer).tiling() {
                Some(tiling) => self.gather(id, *access, tiling),
                None if self.replaces_all(access) => {}
                None => self.scatter(access.buffer),
            }
        }
        self.new.keep_with(id, accesses.iter().copied());
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            let buffer = data.buffer(access.buffer);
            if let Some(tiling) = buffer.tiling() {
                for tiles in tiling.touched(access.range()) {
                    self.gathered.insert(tiles.clone());
                    self.written.insert(tiles, id);
                }
            } else if buffer.tile_of().is_some() {
                self.gathered.remove(only(access.buffer));
                self.written.remove(only(access.buffer));
            }
        }
    }

    fn replaces_all(&self, access: &Access) -> bool {
        access.mode == Mode::Overwrite && access.range().len() == self.data.buffer(access.buffer).len
    }

    /// Brings the tiles that an access to the whole needs into it.
    fn gather(&mut self, user: NodeId, access: Access, tiling: &Tiling) {
        let touched = tiling.touched(access.range());
        let absent = touched.iter().flat_map(|tiles| self.gathered.gaps(tiles)).flatten().map(BufferIndex);
        let tiles: Vec<_> =
            absent.filter(|&tile| !self.replaces_all(&tiling.part_in(tile, access))).collect();
        // A strided copy needs what lies between its rows in place. Clearing it spares moving stale data.
        if tiles.len() == tiling.count() && tiling.grid[1..].iter().any(|&count| count > 1) {
            let clear = Op::Fill(Box::new(Term::Number(Number::Int(0))));
            let all = 0..self.data.buffer(access.buffer).len;
            self.new.push(clear, None, [Access::new(access.buffer, Mode::Overwrite, all)], &[user]);
        }
        for tile in tiles {
            self.copy(user, tile, true);
            self.gathered.insert(only(tile));
        }
    }

    fn scatter(&mut self, tile: BufferIndex) {
        if let Some(&writer) = self.written.get(&tile.0) {
            self.copy(writer, tile, false);
            self.written.remove(only(tile));
        }
    }

    fn copy(&mut self, serves: NodeId, tile: BufferIndex, into_whole: bool) {
        let whole = self.data.buffer(tile).tile_of().expect("only tiles are copied");
        for (block, starts) in
            self.data.buffer(whole).tiling().expect("a tile's buffer is tiled").copies(tile)
        {
            let reach = block.reach();
            let side = |index: usize, mode| {
                Access::new([tile, whole][index], mode, starts[index]..starts[index] + reach[index])
            };
            let dense = reach[0] == reach[1];
            let (block, accesses) = match into_whole {
                true => {
                    (block, [side(0, Mode::Read), side(1, if dense { Mode::Overwrite } else { Mode::Write })])
                }
                false => (block.reversed(), [side(1, Mode::Read), side(0, Mode::Overwrite)]),
            };
            self.new.push(
                if dense { Op::Copy } else { Op::CopyBox(Box::new(block)) },
                None,
                accesses,
                &[serves],
            );
        }
    }

    fn end_block(&mut self) {
        for (tiles, writer) in std::mem::take(&mut self.written) {
            tiles.for_each(|tile| self.copy(writer, BufferIndex(tile), false));
        }
        self.gathered.clear();
    }
}

/// The range of ids that holds one tile.
fn only(tile: BufferIndex) -> Range<u32> {
    tile.0..tile.0 + 1
}
