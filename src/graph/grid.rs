//! Says which elements a pattern gives to each work item of a launch.
//!
//! The optimiser relies on a pattern, and the access checker tests it, only where it has a [`Grid`].

use smallvec::SmallVec;

use super::{Access, BufferDecl, Launch, Pattern};
use crate::types::{Bands, Division};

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

    /// How many cells lie along each axis of a launch but the last.
    pub fn inner_extents(&self, launch: &Launch) -> Vec<usize> {
        self.shape.iter().rev().take(launch.global.len() - 1).copied().collect()
    }
}

impl Division {
    /// What an access's pattern promises, or what was inferred in its place.
    pub fn of(buffer: &BufferDecl, launch: &Launch, access: &Access) -> Option<Self> {
        if let Some(position) = access.divided_argument() {
            return launch.finding(position)?.division.clone();
        }
        let grid = Grid::new(buffer, launch, access)?;
        let size = buffer.ty.size();
        match access.pattern()? {
            Pattern::Element => {
                Some(Self::Cells { bytes: grid.lanes * size, inner_extents: grid.inner_extents(launch) })
            }
            Pattern::Halo(_) if access.mode.writes() => None,
            Pattern::Halo(rows) => {
                let stride = grid.row() * size;
                let halo = rows as i128 * stride as i128;
                let items = if launch.global.len() == 1 { grid.row() / grid.lanes } else { 1 };
                Some(Self::Bands(Bands { items, stride, near: -halo..stride as i128 + halo, period: None }))
            }
        }
    }
}
