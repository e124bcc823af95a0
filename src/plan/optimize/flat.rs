//! Folds a launch of one axis into the rows of one of several, so that the two can be fused.

use std::borrow::Cow;

use super::limits::{folded_size, row};
use super::wide::Stage;
use crate::clc::Asks;
use crate::types::Division;

/// The stages, with those of one axis folded where that lets them match the others.
pub(super) fn aligned<'s>(stages: impl Iterator<Item = &'s Stage> + Clone) -> Vec<Cow<'s, Stage>> {
    let row = row(stages.clone().flat_map(|stage| stage.divisions.iter().flatten()));
    stages
        .map(|stage| row.and_then(|row| folded(stage, row)).map_or(Cow::Borrowed(stage), Cow::Owned))
        .collect()
}

/// The stage with a launch whose axes, but for the last, have these extents.
fn folded(stage: &Stage, inner_extents: &[usize]) -> Option<Stage> {
    let [items] = stage.launch.global[..] else { return None };
    if stage.callee.kernel.asks != Asks::GlobalId || stage.launch.offset.iter().any(|&offset| offset > 0) {
        return None;
    }
    let mut folded = stage.clone();
    folded.flat_items = Some(items);
    folded.launch.global = folded_size(items, inner_extents);
    folded.launch.local.clear();
    folded.launch.offset.clear();
    for division in &mut folded.divisions {
        *division = match *division {
            Some(Division::Cells { bytes, .. }) => {
                Some(Division::Cells { bytes, inner_extents: inner_extents.to_vec() })
            }
            _ => None,
        };
    }
    Some(folded)
}
