//! Says which elements a pattern gives to each work item of a launch.
//!
//! The optimiser relies on a pattern, and the access checker tests it, only where it has a [`Grid`].

use smallvec::SmallVec;

use super::{Access, BufferDecl, Launch, Pattern};

/// A buffer as a kernel's parameter sees it: cells of one scalar or vector, a cell to a work item.
pub(crate) struct Grid {
    /// Row-major, in cells.
    pub shape: SmallVec<[usize; 4]>,
    /// The elements in a cell.
    pub lanes: usize,
}

impl Grid {
    /// `None` unless the access has a pattern that says something definite about this launch.
    pub fn new(buffer: &BufferDecl, launch: &Launch, access: &Access) -> Option<Self> {
        let (pattern, lanes, axes) = (access.pattern()?, access.lanes(), launch.global.len());
        let mut shape = SmallVec::from_slice(buffer.shape());
        let last = shape.pop().unwrap_or(1);
        if lanes == 1 || last != lanes || shape.is_empty() || shape.len() + 1 == axes {
            shape.push(last / lanes);
        }
        let grid = Self { shape, lanes };
        let whole_cells = [last, access.start, access.end].iter().all(|each| each.is_multiple_of(lanes));
        // A launch of one axis that stops short may well have a work item for each row, not each cell.
        let launched = launch.global[0].saturating_add(launch.offset.first().copied().unwrap_or(0));
        let own_row_is_unclear =
            axes == 1 && pattern != Pattern::Element && grid.row() > lanes && launched < buffer.len / lanes;
        let definite = whole_cells && !own_row_is_unclear && [1, grid.shape.len()].contains(&axes);
        (definite && buffer.len > 0 && buffer.image().is_none()).then_some(grid)
    }

    /// The elements in one step along the first axis.
    pub fn row(&self) -> usize {
        self.shape[1..].iter().product::<usize>() * self.lanes
    }

    /// The elements in one step along a launch's last axis.
    pub fn stride(&self, launch: &Launch) -> usize {
        if launch.global.len() == 1 { self.lanes } else { self.row() }
    }
}
