//! The bounds that a fused kernel may have to test its work items against.

use smallvec::SmallVec;

use crate::graph::Access;
use crate::types::Division;

/// All about a stage that its limits depend on.
pub(super) struct Geometry {
    pub global: SmallVec<[usize; 3]>,
    pub offset: SmallVec<[usize; 3]>,
    /// The work items that it had along its one axis, if it was [folded](super::flat).
    pub flat_items: Option<usize>,
    /// The accesses in which each work item has elements of its own.
    pub divided: SmallVec<[(Access, Division); 4]>,
}

#[derive(Clone, Copy)]
pub(super) enum Limit {
    /// The cells of an access's buffer along an axis of the launch.
    Extent {
        access: Access,
        axis: usize,
    },
    /// The first cell of an access, and the one after its last.
    Start(Access),
    End(Access),
    /// The work items of a stage along an axis.
    Items {
        stage: usize,
        axis: usize,
    },
    /// Those of a folded stage in all.
    FlatItems {
        stage: usize,
    },
}

pub(super) struct Measure {
    pub value: usize,
    /// Whether any work item is beyond it.
    pub can_fail: bool,
}

impl Limit {
    /// Its value where the stage `lead` is launched. Its access must be divided into cells.
    pub fn measure(self, stages: &[Geometry], lead: usize) -> Measure {
        let lead = &stages[lead];
        let end = |axis: usize| lead.offset.get(axis).unwrap_or(&0).saturating_add(lead.global[axis]);
        let inner_extents = |access: Access| {
            let mut all = stages.iter().flat_map(|stage| &stage.divided);
            match all.find(|(other, _)| other.buffer == access.buffer) {
                Some((_, Division::Cells { inner_extents, .. })) => inner_extents,
                _ => unreachable!("a register holds a cell"),
            }
        };
        let (value, can_fail) = match self {
            Self::Extent { access, axis } => {
                let extent = inner_extents(access)[axis];
                (extent, end(axis) > extent)
            }
            Self::Start(access) => (access.start / access.lanes(), access.start > 0),
            Self::End(access) => {
                let rows = end(lead.global.len() - 1);
                let reach = inner_extents(access).iter().fold(rows, |reach, &it| reach.saturating_mul(it));
                let cells = access.end / access.lanes();
                (cells, reach > cells)
            }
            Self::Items { stage, axis } => {
                let items = stages[stage].global[axis];
                (items, items < lead.global[axis])
            }
            Self::FlatItems { stage } => {
                let items = stages[stage].flat_items.expect("only a folded stage has this limit");
                (items, items < stages[stage].global.iter().product())
            }
        };
        Measure { value, can_fail }
    }

    /// The same limit of another access.
    pub fn with_access(self, change: impl Fn(Access) -> Access) -> Self {
        match self {
            Self::Extent { access, axis } => Self::Extent { access: change(access), axis },
            Self::Start(access) => Self::Start(change(access)),
            Self::End(access) => Self::End(change(access)),
            Self::Items { .. } | Self::FlatItems { .. } => self,
        }
    }
}

/// Where an argument of a fused launch comes from, if it may follow the graph's sizes.
#[derive(Clone, Copy)]
pub(super) enum Provenance {
    Limit(Limit),
    Stage { stage: usize, argument: usize },
}

/// The extents of the rows that launches of one axis are folded into: those of the first cells that have any.
pub(super) fn row<'d>(mut divisions: impl Iterator<Item = &'d Division>) -> Option<&'d [usize]> {
    divisions.find_map(|division| match division {
        Division::Cells { inner_extents, .. } if !inner_extents.is_empty() => Some(&inner_extents[..]),
        _ => None,
    })
}

/// The size of a launch of at least this many `items`, in such rows.
pub(super) fn folded_size(items: usize, row: &[usize]) -> Vec<usize> {
    [row, &[items.div_ceil(row.iter().product())]].concat()
}
