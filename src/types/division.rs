//! How the work items of a launch divide a buffer among them. All sizes are in bytes.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Division {
    /// Each work item touches only the cell at its own index, which may be a whole row of numbers.
    Cells {
        bytes: usize,
        /// How many cells lie along each axis of the launch but the last.
        inner_extents: Vec<usize>,
    },
    /// Each work item touches only the cell at its own index in each row.
    Columns {
        bytes: usize,
        row_bytes: usize,
    },
    Bands(Bands),
}

/// The work items take steps along the last axis of their launch, and so do their accesses in the buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bands {
    /// How many ids of that axis make one step: one, or a work-group's, or a row's.
    pub items: usize,
    /// How much further each step starts than the one before.
    pub stride: usize,
    /// What a step may touch, counted from its start.
    pub near: Range<i128>,
    /// Where indices wrap round to the start of the buffer, if they do.
    pub period: Option<usize>,
}

impl Division {
    /// Whether no two work items touch the same byte.
    pub fn is_by_item(&self) -> bool {
        !matches!(self, Self::Bands(_))
    }

    /// `None` if each part of the launch reaches all over the buffer.
    pub fn bands(&self) -> Option<Bands> {
        match self {
            Self::Cells { bytes, inner_extents } => {
                let stride =
                    inner_extents.iter().fold(*bytes, |stride, &extent| stride.saturating_mul(extent));
                Some(Bands { items: 1, stride, near: 0..stride as i128, period: None })
            }
            Self::Columns { .. } => None,
            Self::Bands(bands) => Some(bands.clone()),
        }
    }
}

impl Bands {
    /// Whether no two steps touch the same byte.
    pub fn are_disjoint(&self) -> bool {
        self.period.is_none() && self.near.end - self.near.start <= self.stride as i128
    }

    /// How far a step may reach into those before or after it.
    pub fn halo(&self) -> usize {
        (-self.near.start).max(self.near.end - self.stride as i128).max(0) as usize
    }

    /// What the work items with some `ids` may touch. There must be some.
    pub fn reach(&self, ids: Range<usize>) -> SmallVec<[Range<i128>; 2]> {
        let step_of = |id: usize| ((id / self.items) as i128).saturating_mul(self.stride as i128);
        let start = step_of(ids.start).saturating_add(self.near.start);
        let end = step_of(ids.end - 1).saturating_add(self.near.end);
        let Some(period) = self.period.map(|period| period as i128) else { return smallvec![start..end] };
        let first = start.rem_euclid(period);
        let past = first + (end - start).min(period);
        if past <= period { smallvec![first..past] } else { smallvec![0..past - period, first..period] }
    }
}
