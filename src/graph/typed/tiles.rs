//! Divides a buffer into tiles.

use crate::graph::{Buffer, BufferId, Graph, Tiling};
use crate::types::Storable;

/// The tiles of a buffer; see [`Graph::tile`].
#[derive(Clone, Debug)]
pub struct Tiles<T> {
    whole: Buffer<T>,
    /// The `graph` of the tiles' handles.
    owner: u32,
    /// `None` if the graph will be refused for it.
    tiling: Option<Tiling>,
}

impl<T: Copy> Tiles<T> {
    /// The tile at `position`, as a dense row-major buffer of its own.
    pub fn at(&self, position: impl AsRef<[usize]>) -> Buffer<T> {
        let id = self.tiling.as_ref().and_then(|tiling| tiling.tile(position.as_ref()));
        Buffer::new(self.owner, id.unwrap_or(Tiling::OUTSIDE))
    }

    /// The length along `axis` of the `index`-th tile on that axis; 0 outside the grid.
    pub fn extent(&self, axis: usize, index: usize) -> usize {
        let inside = |tiling: &&Tiling| tiling.grid.get(axis).is_some_and(|&count| index < count);
        self.tiling.as_ref().filter(inside).map_or(0, |tiling| tiling.span(axis, index).len())
    }

    /// The buffer that they are part of.
    pub fn whole(&self) -> Buffer<T> {
        self.whole
    }
}

impl Graph {
    /// Stores `buffer` as a grid of tiles, which are placed separately. Nodes use one tile or the
    /// whole buffer, in any mix.
    ///
    /// Along an axis of `n` in `t` tiles, each is `ceil(n / t)` long and the last has the rest.
    pub fn tile<T: Storable>(&mut self, buffer: Buffer<T>, grid: impl AsRef<[usize]>) -> Tiles<T> {
        self.divide(buffer, grid.as_ref())
    }

    /// As [`tile`](Self::tile), for a buffer of any type. Take the [`id`](Buffer::id) of each tile.
    pub fn tile_any(&mut self, buffer: BufferId, grid: &[usize]) -> Tiles<()> {
        self.divide(Buffer::new(buffer.graph, buffer.id), grid)
    }

    fn divide<T: Copy>(&mut self, buffer: Buffer<T>, grid: &[usize]) -> Tiles<T> {
        let mut builder = self.builder();
        let tiling = match builder.tile(buffer.id(), grid) {
            Ok(tiling) => Some(tiling),
            Err(mistake) => {
                builder.report_setting(buffer.id(), mistake);
                None
            }
        };
        let data = self.declared();
        Tiles { whole: buffer, owner: data.identity ^ data.stamp, tiling }
    }
}
