//! Buffers that hold several numbers for each cell of a grid, such as colours or a lattice's velocities.

/// More than this many numbers for each cell are better left in memory, as a table.
pub(super) const MAX_CHANNELS: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Channels {
    pub count: i64,
    /// Whether a cell's lie side by side. If not, each channel is a whole grid.
    pub are_interleaved: bool,
}

impl Channels {
    /// How far apart the indices of neighbouring cells are.
    pub fn cell_stride(self) -> i64 {
        if self.are_interleaved { self.count } else { 1 }
    }

    /// The same for channels, in a grid of this many cells.
    pub fn channel_stride(self, cells: i64) -> i64 {
        if self.are_interleaved { 1 } else { cells }
    }
}
