//! Finds what may be tried for a family, and builds it.

use serde::{Deserialize, Serialize};

use super::family::{Family, Operand};
use crate::clc::footprint::{Geometry, Given, Reader};
use crate::clc::specialize::{self, Version};
use crate::clc::{Answers, DataDependence, Kernel, Reason, Unit};
use crate::graph::Launch;
use crate::opencl::{self, Context, NdRange, Program};
use crate::run::launch::nd_range;
use crate::types::DeviceKind;

/// The work-groups that are tried on a GPU, for launches of one axis and of more. They range from a warp,
/// which spreads a narrow launch furthest, to what fills a compute unit.
const GPU_LINES: [[usize; 2]; 6] = [[8, 1], [32, 1], [64, 1], [128, 1], [256, 1], [512, 1]];
const GPU_TILES: [[usize; 2]; 9] =
    [[32, 1], [32, 4], [32, 8], [64, 4], [128, 1], [256, 1], [16, 16], [8, 16], [4, 64]];
/// A CPU's driver compiles again for each, and gains mostly from long rows that it can vectorise.
const CPU_GROUPS: [[usize; 2]; 2] = [[64, 1], [512, 1]];

/// How a family is launched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub version: Version,
    /// The first two axes of the work-group, for each launch that it divides.
    pub group: Option<[usize; 2]>,
}

pub(super) struct Candidates {
    pub family: Family,
    original: Program,
    /// Holds the `versions`.
    specialized: Program,
    pub versions: Vec<Version>,
    pub groups: Vec<[usize; 2]>,
}

impl Choice {
    pub const AS_DECLARED: Self = Self { version: Version::Original, group: None };

    /// What to enqueue for a launch of the family.
    pub fn range(&self, launch: &Launch) -> NdRange {
        let mut range = nd_range(launch);
        if self.version == Version::Transposed {
            range.global.swap(0, 1);
            range.offset.swap(0, 1);
            range.local = None;
        }
        if let Some([x, y]) = self.group
            && range.global[0].is_multiple_of(x)
            && range.global[1].is_multiple_of(y)
        {
            range.local = Some([x, y, 1]);
        }
        range
    }
}

impl Candidates {
    /// `original` is the family's own program.
    pub fn build(context: &Context, family: Family, original: Program) -> Result<Self, Reason> {
        let device = family.id.device;
        // The programs in which the compiler has corrected guesses about its macros.
        let mut corrections = Vec::<Program>::new();
        loop {
            let answers = Answers::from_programs(corrections.iter().map(Program::signatures));
            let unit = Unit::parse(&family.source, &family.files, &answers)?;
            let kernel = Kernel::new(&unit, &family.sample.kernel)?;
            let dependence = DataDependence::of(&unit, kernel.item);
            check_safe_on_any_data(&unit, &family, &dependence)?;
            // Random data might never take a branch, and its rounding would go unchecked.
            let may_crash = kernel.nests_barriers && !context.devices()[device].trust().wrapped_barriers;
            let versions = match dependence.has_branches || kernel.diverges || may_crash {
                true => Vec::new(),
                false => specialize::versions(&unit, &kernel, &family.facts, family.sample.global.len()),
            };
            let source = specialize::program(&unit, &kernel, &family.facts, &versions);
            let program = context.program(device, &source).map_err(|error| error.to_string())?;
            if Answers::are_in(program.signatures()) {
                corrections.push(program);
                continue;
            }
            let groups = groups(context, &family, &kernel, &original);
            return Ok(Self { family, original, specialized: program, versions, groups });
        }
    }

    pub fn kernel(&self, version: Version) -> opencl::Result<opencl::Kernel> {
        match version {
            Version::Original => self.original.kernel(&self.family.sample.kernel),
            _ => self.specialized.kernel(&version.kernel_name()),
        }
    }

    /// Whether a choice, which may have come from a file, is among these.
    pub fn has(&self, choice: &Choice) -> bool {
        (choice.version == Version::Original || self.versions.contains(&choice.version))
            && choice.group.is_none_or(|group| self.groups.contains(&group))
    }
}

/// Checks that the sample ends, and stays within its buffers, whatever they hold.
fn check_safe_on_any_data(unit: &Unit, family: &Family, dependence: &DataDependence) -> Result<(), Reason> {
    if dependence.has_loops_or_indices {
        return Err("its loops or indices depend on its data".into());
    }
    // It then makes the very accesses that it makes in a run.
    if family.is_always_launched && !dependence.has_accesses {
        return Ok(());
    }
    let Launch { kernel, global, local, offset, .. } = &family.sample;
    let given = family.operands.iter().map(|operand| match operand {
        Operand::Value { given, .. } => given.clone(),
        _ => Given::Unknown,
    });
    let geometry = Geometry { global, local, offset };
    let footprints = Reader::new(unit, kernel)?.footprints(Some(geometry), &given.collect::<Vec<_>>())?;
    for (operand, footprint) in family.operands.iter().zip(footprints) {
        let Operand::Buffer(index) = *operand else { continue };
        if !footprint.is_within(family.buffers[index].bytes) {
            return Err("it cannot be shown to stay within its buffers".into());
        }
    }
    Ok(())
}

/// The work-groups to try. There are none for a kernel that could tell.
fn groups(context: &Context, family: &Family, kernel: &Kernel, original: &Program) -> Vec<[usize; 2]> {
    let signature = original.signatures().iter().find(|signature| signature.name == family.sample.kernel);
    let is_free = signature.is_some_and(|signature| signature.required_work_group_size.is_none());
    match (context.devices()[family.id.device].kind(), family.sample.global.len()) {
        _ if !kernel.takes_any_group() || !is_free => Vec::new(),
        (DeviceKind::Gpu, 1) => GPU_LINES.into(),
        (DeviceKind::Gpu, _) => GPU_TILES.into(),
        _ => CPU_GROUPS.into(),
    }
}
