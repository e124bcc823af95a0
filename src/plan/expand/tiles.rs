//! Lets nodes use a tiled buffer whole.
//!
//! The contents live in the tiles. A node that needs the whole buffer gets it gathered first, and
//! what it writes is scattered back before the next use of a tile or the end of the block.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use crate::graph::{Access, BufferIndex, Contents, Mode, Term, Tiling};
use crate::plan::ir::{Directives, Rewriter, Work, WorkId, WorkOp, ids};
use crate::types::Number;

/// Rewrites one block.
struct Gatherer<'r, 'w> {
    work: &'w Work,
    new: &'r mut Rewriter<'w>,
    /// The ids of the tiles whose contents are in the whole. As ranges, so that a use of the whole takes
    /// time only for the tiles that it moves.
    gathered: RangeSet<u32>,
    /// Those of them that are nowhere else, each with the node that wrote it.
    written: RangeMap<u32, WorkId>,
}

pub(super) fn gather_and_scatter(work: &Work) -> Work {
    let mut new = Rewriter::new(work);
    for whole in work.buffers.iter().filter(|buffer| matches!(buffer.contents(), Contents::Fill(_))) {
        for tile in whole.tiling().into_iter().flat_map(|tiling| tiling.tiles()) {
            new.work.catalog_mut().buffer_mut(tile).details_mut().contents = whole.contents().clone();
        }
    }
    new.rewrite_blocks(|new, nodes| {
        let mut gatherer = Gatherer { work, new, gathered: RangeSet::new(), written: RangeMap::new() };
        ids(&nodes).for_each(|id| gatherer.node(id));
        gatherer.scatter_all();
    });
    new.finish()
}

impl Gatherer<'_, '_> {
    fn node(&mut self, id: WorkId) {
        let work = self.work;
        let accesses = self.work.accesses(id);
        let spread = |index: usize| work.spread(accesses[index]);
        let tiled = accesses.first().is_some_and(|first| work.buffer(first.buffer).tiling().is_some());
        let has_computed_ranges = work.node(id).directives().has_computed_ranges;
        match work.node(id).op {
            WorkOp::Fill(_) | WorkOp::Upload | WorkOp::Download if tiled && !has_computed_ranges => {
                spread(0).for_each(|tile| self.keep(id, &[&[tile], &accesses[1..]].concat()));
            }
            WorkOp::Swap if tiled => {
                spread(0)
                    .zip(spread(1))
                    .for_each(|(a, b)| self.keep(id, &[&[a, b], &accesses[2..]].concat()));
            }
            // It moves no data, and is ordered against both forms.
            WorkOp::Nothing => {
                _ = self.new.keep_with(id, (0..accesses.len()).flat_map(spread).chain(accesses.to_vec()))
            }
            _ => self.keep(id, accesses),
        }
    }

    fn keep(&mut self, id: WorkId, accesses: &[Access]) {
        let work = self.work;
        for access in accesses {
            match work.buffer(access.buffer).tiling() {
                Some(tiling) => self.gather(id, *access, tiling),
                None if self.replaces_all(access) => {}
                None => self.scatter(access.buffer),
            }
        }
        self.new.keep_with(id, accesses.iter().copied());
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            let buffer = work.buffer(access.buffer);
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
        access.mode == Mode::Overwrite && access.range().len() == self.work.buffer(access.buffer).len
    }

    /// Brings the tiles that an access to the whole needs into it.
    fn gather(&mut self, user: WorkId, access: Access, tiling: &Tiling) {
        let touched = tiling.touched(access.range());
        let absent = touched.iter().flat_map(|tiles| self.gathered.gaps(tiles)).flatten().map(BufferIndex);
        let tiles: Vec<_> =
            absent.filter(|&tile| !self.replaces_all(&tiling.part_in(tile, access))).collect();
        // A strided copy needs what lies between its rows in place. Clearing it spares moving stale data.
        if tiles.len() == tiling.count() && tiling.grid[1..].iter().any(|&count| count > 1) {
            let clear = WorkOp::Fill(Box::new(Term::Number(Number::Int(0))));
            let all = 0..self.work.buffer(access.buffer).len;
            self.new.push(
                clear,
                Directives::default(),
                [Access::new(access.buffer, Mode::Overwrite, all)],
                &[user],
            );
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

    fn copy(&mut self, serves: WorkId, tile: BufferIndex, into_whole: bool) {
        let whole = self.work.buffer(tile).tile_of().expect("only tiles are copied");
        for (block, starts) in
            self.work.buffer(whole).tiling().expect("a tile's buffer is tiled").copies(tile)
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
                if dense { WorkOp::Copy } else { WorkOp::CopyBox(Box::new(block)) },
                Directives::default(),
                accesses,
                &[serves],
            );
        }
    }

    fn scatter_all(mut self) {
        for (tiles, writer) in std::mem::take(&mut self.written) {
            tiles.for_each(|tile| self.copy(writer, BufferIndex(tile), false));
        }
    }
}

/// The range of ids that holds one tile.
fn only(tile: BufferIndex) -> Range<u32> {
    tile.0..tile.0 + 1
}
