//! One launch, as it is read.

use crate::clc::footprint::Cells;
use crate::graph::{Access, Argument, BufferDecl, Declarations, Grid, Launch, Mode, Pattern};

/// A launch whose arguments have been matched to its kernel's parameters.
pub(crate) struct Call<'c> {
    pub data: &'c Declarations,
    pub launch: &'c mut Launch,
    /// Its accesses as the user wrote them, and as they are being bound.
    pub declared: &'c [Access],
    pub accesses: &'c mut [Access],
}

/// An argument that is a buffer or an image.
#[derive(Clone, Copy)]
pub(super) struct Operand<'c> {
    pub position: usize,
    /// That of its access.
    pub index: usize,
    pub buffer: &'c BufferDecl,
    pub is_bare: bool,
    pub is_cast: bool,
}

impl<'c> Call<'c> {
    pub(super) fn operand(&self, position: usize) -> Option<Operand<'c>> {
        let Argument::Buffer(index) = self.launch.arguments[position] else { return None };
        let index = index as usize;
        let access = self.declared[index];
        Some(Operand {
            position,
            index,
            buffer: self.data.buffer(access.buffer),
            is_bare: access.mode == Mode::Inferred,
            is_cast: self.launch.casts.contains(&position),
        })
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = Operand<'c>> {
        (0..self.launch.arguments.len()).filter_map(|position| self.operand(position))
    }

    /// How the pattern `Element` would divide a buffer, through a pointer to vectors of this `width`.
    pub(super) fn cells(&self, operand: Operand<'_>, width: usize) -> Option<Cells> {
        let Operand { buffer, index, .. } = operand;
        let access = self.accesses[index].with_width(width).with_pattern(Some(Pattern::Element));
        let grid = Grid::new(buffer, self.launch, &access.moved(access.buffer, 0..buffer.len))?;
        Some(Cells {
            bytes: grid.lanes * buffer.ty.size(),
            inner_extents: grid.inner_extents(self.launch),
            row: grid.row() / grid.lanes,
            items: 1,
        })
    }
}
