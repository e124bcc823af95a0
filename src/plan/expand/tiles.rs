//! Lets nodes use a tiled buffer whole.
//!
//! The contents live in the tiles. A node that needs the whole buffer gets it gathered first, and
//! what it writes is scattered back before the next use of a tile or the end of the block.

use std::collections::BTreeMap;

use crate::graph::{Access, BufferIndex, Contents, Declarations, Mode, NodeId, Op, Term};
use crate::plan::work::{Rewriter, Work};
use crate::types::Number;

/// Where a tile's contents are, when not in the tile alone.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Both,
    /// In the whole only, since this node wrote it.
    Whole(NodeId),
}

struct Pass<'w> {
    data: &'w Declarations,
    new: Rewriter<'w>,
    forms: BTreeMap<BufferIndex, Form>,
}

pub(super) fn gather_and_scatter(work: &Work) -> Work {
    let mut pass = Pass { data: work.data(), new: work.rewrite(), forms: BTreeMap::new() };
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
        let all = |access: &Access| {
            access.mode == Mode::Overwrite && access.range().len() == data.buffer(access.buffer).len
        };
        for access in accesses {
            if data.buffer(access.buffer).tiling().is_some() {
                let tiles =
                    data.spread(*access).filter(|tile| !all(tile) && !self.forms.contains_key(&tile.buffer));
                self.gather(id, access.buffer, &tiles.map(|tile| tile.buffer).collect::<Vec<_>>());
            } else if !all(access) {
                self.scatter(access.buffer);
            }
        }
        self.new.keep_with(id, accesses.iter().copied());
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            match data.buffer(access.buffer).tiling() {
                Some(_) => self.forms.extend(data.spread(*access).map(|tile| (tile.buffer, Form::Whole(id)))),
                None => _ = self.forms.remove(&access.buffer),
            }
        }
    }

    fn gather(&mut self, user: NodeId, whole: BufferIndex, tiles: &[BufferIndex]) {
        let buffer = self.data.buffer(whole);
        let tiling = buffer.tiling().expect("only tiled buffers are gathered");
        // A strided copy needs what lies between its rows in place. Clearing it spares moving stale data.
        if tiles.len() == tiling.tiles().count() && tiling.grid[1..].iter().any(|&count| count > 1) {
            let clear = Op::Fill(Box::new(Term::Number(Number::Int(0))));
            self.new.push(clear, None, [Access::new(whole, Mode::Overwrite, 0..buffer.len)], &[user]);
        }
        for &tile in tiles {
            self.copy(user, tile, true);
        }
    }

    fn scatter(&mut self, tile: BufferIndex) {
        if let Some(&Form::Whole(writer)) = self.forms.get(&tile) {
            self.copy(writer, tile, false);
        }
    }

    fn copy(&mut self, serves: NodeId, tile: BufferIndex, into_whole: bool) {
        let whole = self.data.buffer(tile).tile_of().expect("only tiles have a form");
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
        self.forms.insert(tile, Form::Both);
    }

    fn end_block(&mut self) {
        for tile in self.forms.keys().copied().collect::<Vec<_>>() {
            self.scatter(tile);
        }
        self.forms.clear();
    }
}
