//! Finds the loops that go round in step, so that each works while the others do.

use rustc_hash::{FxHashMap, FxHashSet};

use super::dag::Dag;
use super::ir::{Item, Region, Unit, WorkId, WorkOp, ids};
use super::result::Plan;
use crate::types::Site;

/// More would only multiply the states that their blocks are lowered for.
const MOST_LOOPS: usize = 4;

/// Loops that are next to each other and do not conflict, by the first of them.
pub(crate) type Locksteps = FxHashMap<WorkId, Vec<WorkId>>;

pub(crate) fn locksteps(plan: &Plan) -> Locksteps {
    let work = &plan.work;
    let controls = work.node_ids().take_while(|_| work.body().as_block().is_none());
    let regions = controls.flat_map(|id| work.node(id).regions()).chain([work.body()]);
    let groups = regions.flat_map(|region| groups_in(plan, region)).filter(|group| group.len() > 1);
    groups.map(|group| (group[0], group)).collect()
}

fn groups_in(plan: &Plan, region: &Region) -> Vec<Vec<WorkId>> {
    let as_loop = |item: &Item| match *item {
        Item::Control(id) if plan.work.node(id).as_loop().is_some() => Some(id),
        _ => None,
    };
    let mut groups = Vec::<Vec<WorkId>>::new();
    let mut follows_loop = false;
    for found in region.items().iter().map(as_loop) {
        match (found, groups.last_mut().filter(|group| follows_loop && group.len() < MOST_LOOPS)) {
            (Some(id), Some(group)) if group.iter().all(|&other| can_overlap(plan, [other, id])) => {
                group.push(id)
            }
            (Some(id), _) => groups.push(vec![id]),
            (None, _) => {}
        }
        follows_loop = found.is_some();
    }
    groups
}

/// Kernels of different blocks take turns on a device, so two loops gain only from host nodes or other devices.
fn can_overlap(plan: &Plan, loops: [WorkId; 2]) -> bool {
    let work = &plan.work;
    let units = loops.map(|id| Unit::of_control(work, id, false));
    let [first, second] = units.each_ref().map(|unit| {
        let launches = ids(&unit.nodes).filter(|&id| work.node(id).launch().is_some());
        launches.map(|id| plan.placement.site(id)).collect::<FxHashSet<Site>>()
    });
    let has_hosts =
        units.iter().flat_map(|unit| ids(&unit.nodes)).any(|id| matches!(work.node(id).op, WorkOp::Host));
    (has_hosts || first.is_disjoint(&second)) && Dag::of_units(work, &units).edges().next().is_none()
}
