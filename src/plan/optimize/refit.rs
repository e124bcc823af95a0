//! Fuses the work of another size as an earlier work was fused, with the kernels that were generated then.
//!
//! Where a graph has shape names, no size is written into a fused kernel's text. It comes in two forms, one that
//! tests every [limit](super::limits) and one that tests none, so one program serves every size.

use super::generated::ulong;
use super::limits::{Geometry, Provenance, folded_size, row};
use crate::graph::{Access, Argument, Launch};
use crate::plan::ir::{Rewriter, Work, WorkId, WorkOp};
use crate::types::Division;

/// What fusion made of each block. `None` for one that it left alone.
#[derive(Default)]
pub(in crate::plan) struct Fusions(pub(super) Vec<Option<Vec<Emitted>>>);

/// A node of a block after fusion, by the nodes before.
pub(super) enum Emitted {
    Kept(WorkId),
    Fused(Box<FusedLaunch>),
}

pub(super) struct FusedLaunch {
    pub stages: Vec<FusedStage>,
    pub lead: usize,
    pub kernels: Forms,
}

/// The names of a fused kernel's two forms, and what their arguments are, by position.
pub(super) struct Forms {
    pub exact: String,
    pub checked: String,
    pub provenances: Vec<(usize, Provenance)>,
}

pub(super) struct FusedStage {
    pub node: WorkId,
    pub geometry: Geometry,
    /// Whether its kernel could tell a larger launch from its own.
    pub sees_size: bool,
}

impl Fusions {
    /// Fuses `work`. It must be like the work that gave `fused`, whose accesses `moved` takes to its own.
    /// `None` if its launches cannot be joined in the same way.
    pub fn repeat(&self, work: &Work, fused: &Work, moved: impl Fn(Access) -> Access) -> Option<Work> {
        let mut blocks = self.0.iter();
        let mut fits = true;
        let mut new = Rewriter::new(work);
        new.rewrite_blocks(|new, nodes| {
            let Some(Some(emitted)) = blocks.next() else { return new.keep_all(&nodes) };
            for each in emitted {
                match each {
                    Emitted::Kept(id) => _ = new.keep(*id),
                    Emitted::Fused(launch) => {
                        fits = fits && launch.repeat(work, fused, &moved, new).is_some()
                    }
                }
            }
        });
        let mut new = fits.then(|| new.finish())?;
        new.catalog_mut().programs.extend_from_slice(&fused.programs[work.programs.len()..]);
        new.unstored.clone_from(&fused.unstored);
        Some(new)
    }
}

impl FusedLaunch {
    fn repeat(
        &self,
        work: &Work,
        fused: &Work,
        moved: &impl Fn(Access) -> Access,
        new: &mut Rewriter<'_>,
    ) -> Option<WorkId> {
        let stage = |index: usize| work.node(self.stages[index].node).launch().expect("a stage is a kernel");
        let geometries = self.geometries(work, moved).filter(|new| self.can_join(new))?;

        // Nodes are appended in the same order, so they get the same ids.
        let id = WorkId(new.work.node_count() as u32);
        let before = fused.node(id).launch().expect("a fused node is a kernel");
        let mut arguments: Vec<Argument> = before.arguments.clone();
        let mut can_fail = false;
        for &(position, provenance) in &self.kernels.provenances {
            arguments[position] = match provenance {
                Provenance::Stage { stage: index, argument } => stage(index).arguments[argument].clone(),
                Provenance::Limit(limit) => {
                    let measure = limit.with_access(moved).measure(&geometries, self.lead);
                    can_fail |= measure.can_fail;
                    ulong(measure.value)
                }
            };
        }
        let kernel = if can_fail { &self.kernels.checked } else { &self.kernels.exact };
        let lead = &geometries[self.lead];
        let launch = Launch {
            program: before.program,
            kernel: kernel.clone(),
            global: lead.global.to_vec(),
            local: before.local.clone(),
            offset: lead.offset.to_vec(),
            arguments,
            ..Launch::default()
        };
        let accesses = fused.accesses(id).iter().map(|&access| moved(access));
        let serves: Vec<_> = self.stages.iter().map(|stage| stage.node).collect();
        Some(new.push(WorkOp::Kernel(Box::new(launch)), fused.node(id).directives(), accesses, &serves))
    }

    /// Those of its stages in `work`. `None` if any no longer divides its buffers in the same way.
    fn geometries(&self, work: &Work, moved: &impl Fn(Access) -> Access) -> Option<Vec<Geometry>> {
        let mut all = Vec::with_capacity(self.stages.len());
        for FusedStage { node, geometry: old, .. } in &self.stages {
            let launch = work.node(*node).launch().expect("a stage is a kernel");
            let divide = |(access, before): &(Access, Division)| {
                let access = moved(*access);
                let after = Division::of(work.buffer(access.buffer), launch, &access)?;
                is_same_kind(before, &after).then_some((access, after))
            };
            all.push(Geometry {
                global: launch.global[..].into(),
                offset: launch.offset[..].into(),
                flat_items: old.flat_items.map(|_| launch.global[0]),
                divided: old.divided.iter().map(divide).collect::<Option<_>>()?,
            });
        }
        if all.iter().any(|stage| stage.flat_items.is_some()) {
            let row =
                row(all.iter().flat_map(|stage| &stage.divided).map(|(_, division)| division))?.to_vec();
            all.iter_mut().try_for_each(|stage| fold(stage, &row))?;
        }
        Some(all)
    }

    /// Whether the lead still covers every stage, and those that divided a buffer alike still do.
    fn can_join(&self, new: &[Geometry]) -> bool {
        let lead = &new[self.lead];
        let is_covered = |(stage, own): (&FusedStage, &Geometry)| {
            let offset = |it: &Geometry, axis: usize| it.offset.get(axis).copied().unwrap_or(0);
            let is_within =
                |axis| own.global[axis] <= lead.global[axis] && offset(own, axis) == offset(lead, axis);
            own.global.len() == lead.global.len()
                && (0..own.global.len()).all(is_within)
                && (!stage.sees_size || own.global == lead.global)
        };
        let old = self.stages.iter().flat_map(|stage| &stage.geometry.divided);
        let pairs = old.zip(new.iter().flat_map(|stage| &stage.divided));
        let stays_alike = |(before, after): (&(Access, Division), &(Access, Division))| {
            let first =
                pairs.clone().find(|(other, _)| other.0.buffer == before.0.buffer && other.1 == before.1);
            first.is_some_and(|(_, other)| other.1 == after.1)
        };
        self.stages.iter().zip(new).all(is_covered) && pairs.clone().all(stays_alike)
    }
}

fn is_same_kind(before: &Division, after: &Division) -> bool {
    match (before, after) {
        (Division::Cells { bytes: old, .. }, Division::Cells { bytes: new, .. }) => old == new,
        (Division::Columns { .. }, Division::Columns { .. }) => true,
        _ => false,
    }
}

/// Folds a stage that is to be. `None` if it cannot.
fn fold(stage: &mut Geometry, row: &[usize]) -> Option<()> {
    let Some(items) = stage.flat_items else { return Some(()) };
    if row.contains(&0) || stage.offset.iter().any(|&offset| offset > 0) {
        return None;
    }
    stage.global = folded_size(items, row).into();
    stage.offset.clear();
    for (_, division) in &mut stage.divided {
        if let Division::Cells { inner_extents, .. } = division {
            *inner_extents = row.to_vec();
        }
    }
    Some(())
}
