//! Finds the bytes of real memory that hold some elements.

use std::ops::Range;

use super::violation::{Violation, require};
use crate::graph::BufferIndex;
use crate::plan::layout::{Arrangement, View};
use crate::types::Site;

/// A piece of real memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Location {
    Host(Site, BufferIndex),
    Allocation(u32),
}

/// The bytes that hold some elements of a storage at a site.
pub(super) fn bytes_of(
    arrangement: Arrangement<'_>,
    site: Site,
    storage: BufferIndex,
    range: &Range<usize>,
    view: Option<View>,
) -> Result<(Location, Range<usize>), Violation> {
    let size = arrangement.work.buffer(storage).ty.size();
    let Some(device) = site.device() else {
        return Ok((Location::Host(site, storage), range.start * size..range.end * size));
    };
    require!(view.is_some(), "{storage:?} has no place on {site}");
    let View { allocation, offset, bytes, start } = view.expect("just checked");
    let memory = &arrangement.layout.allocations[allocation as usize];
    require!(memory.device == device && offset + bytes <= memory.bytes, "{view:?} is not within {site}");
    require!(start <= range.start && (range.end - start) * size <= bytes, "{range:?} is outside {view:?}");
    Ok((
        Location::Allocation(allocation),
        offset + (range.start - start) * size..offset + (range.end - start) * size,
    ))
}
