//! Divides a group's grid among devices, along its last axis.
//!
//! Each device runs all the rounds of a launch on its *slab*, from a halo that is deep enough for them. So
//! halos travel once in a launch, and not once in a step.

use super::group::Group;
use super::uses::Uses;
use crate::clc::Reason;
use crate::clc::stencil::Cuboid;
use crate::graph::Pin;
use crate::plan::ir::Work;
use crate::plan::optimize::context::Optimizer;
use crate::plan::optimize::home::Home;
use crate::plan::optimize::split;

#[derive(Clone, Copy)]
pub(super) struct Slab {
    pub cuboid: Cuboid,
    pub home: Home,
}

pub(super) struct Slabs {
    pub list: Vec<Slab>,
    /// What the plan says of them, if there are several devices.
    pub note: Option<String>,
}

/// The grid is divided as its kernels would be split, or else is one slab at `home`.
pub(super) fn slabs(
    optimizer: &mut Optimizer<'_>,
    work: &Work,
    uses: &Uses<'_>,
    group: &Group,
    home: Home,
) -> Result<Slabs, Reason> {
    let grid = Cuboid::of_extents(group.extents);
    let whole = |note| Slabs { list: vec![Slab { cuboid: grid, home }], note };
    let Some(apportioner) = &uses.apportioner else { return Ok(whole(None)) };
    let nodes: Vec<_> = group.steps.iter().map(|step| step.id).collect();
    let shares = match split::shares_of(optimizer, work, apportioner, &nodes) {
        Ok(shares) => shares,
        Err(why) => return Ok(whole(Some(format!("not split: {why}")))),
    };

    let devices = &optimizer.machine.devices;
    let is_like_home = |device: usize| {
        let [own, other] = [home.device, device].map(|index| &devices[index]);
        (own.kind, own.trust(), own.quirks()) == (other.kind, other.trust(), other.quirks())
            && own.capabilities.local_memory <= other.capabilities.local_memory
    };
    let can_be_cut = group.fields.iter().all(|(&buffer, field)| {
        let is_in_one_piece = field.channels.cell_stride() == field.channels.count;
        is_in_one_piece && field.cell_bytes().is_multiple_of(work.buffer(buffer).ty.size())
    });
    if group.wraps || !can_be_cut || !shares.iter().all(|share| is_like_home(share.device)) {
        return Err("it is split over devices instead".into());
    }
    let axis = group.last_axis();
    let mut slabs = Vec::new();
    let mut cuboid = Cuboid { end: [0; 3], ..grid };
    let mut dealt = 0.0;
    for share in shares {
        dealt += share.fraction;
        cuboid.start[axis] = cuboid.end[axis];
        cuboid.end = grid.end;
        cuboid.end[axis] = (dealt * grid.end[axis] as f64).round() as i64;
        let home = Home { pin: Some(Pin::Index(share.device)), device: share.device, ..home };
        slabs.extend((cuboid.volume() > 0).then_some(Slab { cuboid, home }));
    }
    let note = format!("split over {} devices, which exchange halos once in a launch", slabs.len());
    Ok(Slabs { list: slabs, note: Some(note) })
}
