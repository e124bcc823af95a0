//! Records what is where in the arenas of paged devices.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use imbl::OrdMap;

use crate::graph::BufferIndex;
use crate::plan::layout::{Layout, View};
use crate::plan::state::shared::{SharedMap, SharedRanges};

/// Copies share all that neither has changed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pages {
    /// By device and storage. The other fields follow from this one.
    views: SharedMap<(usize, BufferIndex), View>,
    /// By arena, the bytes that pages take, each up to the next aligned offset.
    taken: OrdMap<u32, SharedRanges<()>>,
    /// By device, the size of all its pages.
    bytes: OrdMap<usize, usize>,
}

impl PartialEq for Pages {
    fn eq(&self, other: &Self) -> bool {
        self.views == other.views
    }
}

impl Eq for Pages {}

impl Hash for Pages {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.views.hash(hasher);
    }
}

impl Pages {
    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    pub fn view(&self, device: usize, storage: BufferIndex) -> Option<View> {
        self.views.get(&(device, storage)).copied()
    }

    /// The pages of a device, in the order of their storages.
    pub fn on(&self, device: usize) -> impl Iterator<Item = (BufferIndex, View)> {
        let pages = self.views.range((device, BufferIndex(0))..(device + 1, BufferIndex(0)));
        pages.map(|(&(_, storage), &view)| (storage, view))
    }

    /// The last storage below `limit` that has a page on a device.
    pub fn last_below(&self, device: usize, limit: BufferIndex) -> Option<BufferIndex> {
        let highest = BufferIndex(limit.0.checked_sub(1)?);
        let (&(found_on, storage), _) = self.views.get_prev(&(device, highest))?;
        (found_on == device).then_some(storage)
    }

    /// The storage must have no page on that device, and the place must be free.
    pub fn insert(&mut self, layout: &Layout, storage: BufferIndex, view: View) {
        let device = layout.allocations[view.allocation as usize].device;
        self.views.insert((device, storage), view);
        self.taken.entry(view.allocation).or_default().insert(extent(layout, device, view), ());
        *self.bytes.entry(device).or_default() += view.bytes;
    }

    /// Returns where the page was, if there was one.
    pub fn remove(&mut self, layout: &Layout, device: usize, storage: BufferIndex) -> Option<View> {
        let view = self.view(device, storage)?;
        self.views.remove(&(device, storage));
        self.taken[&view.allocation].remove(extent(layout, device, view));
        self.bytes[&device] -= view.bytes;
        Some(view)
    }

    /// The first place on a device with room for `bytes`.
    pub fn first_fit(&self, layout: &Layout, device: usize, bytes: usize) -> Option<Place> {
        let arenas = &layout.devices[device].arenas;
        let size = |arena: u32| layout.allocations[arena as usize].bytes;
        let capacity: usize = arenas.iter().copied().map(size).sum();
        // A full device may have many slivers, which are not worth looking through.
        if self.bytes.get(&device).unwrap_or(&0) + bytes > capacity {
            return None;
        }
        let nothing = SharedRanges::default();
        arenas.iter().find_map(|&arena| {
            let taken = self.taken.get(&arena).unwrap_or(&nothing);
            let gap = taken.gaps(0..size(arena)).find(|gap| gap.len() >= bytes)?;
            Some(Place { arena, offset: gap.start })
        })
    }

    /// The start of the gap that a removed page is now part of, if it has room for `bytes`.
    pub fn fit_around(&self, layout: &Layout, removed: View, bytes: usize) -> Option<Place> {
        let arena = removed.allocation;
        let gap = self.taken[&arena].gap_around(removed.offset);
        let end = gap.end.min(layout.allocations[arena as usize].bytes);
        (gap.start + bytes <= end).then_some(Place { arena, offset: gap.start })
    }
}

/// Where a page can start.
pub(crate) struct Place {
    pub arena: u32,
    pub offset: usize,
}

fn extent(layout: &Layout, device: usize, view: View) -> Range<usize> {
    view.offset..(view.offset + view.bytes).next_multiple_of(layout.devices[device].alignment)
}
