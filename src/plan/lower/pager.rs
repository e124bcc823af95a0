//! Moves windows in and out of the arenas of a device that cannot hold them all.
//!
//! The victim is the window that is needed latest, and only what the device alone holds is written
//! back. Windows that the last few nodes used are spared if another can go, because an upload into
//! their place would have to wait for those nodes instead of overlapping them.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Lowering;
use crate::graph::{Access, BufferIndex, NodeId};
use crate::plan::Plan;
use crate::plan::layout::{View, touches_data};
use crate::plan::state::State;
use crate::types::Site;

/// How many nodes ahead an upload may run.
const PREFETCH: usize = 3;

/// Times are positions in the order of issue.
#[derive(Default)]
pub(super) struct Pager {
    now: usize,
    len: usize,
    /// When each device uses each buffer, ascending.
    uses: FxHashMap<(usize, BufferIndex), Vec<usize>>,
    devices: Vec<Pages>,
}

#[derive(Default)]
struct Pages {
    resident: FxHashMap<BufferIndex, Page>,
    by_next_use: BTreeSet<(usize, BufferIndex)>,
    bytes: usize,
    /// How many nodes the device has had.
    clock: usize,
}

struct Page {
    view: View,
    /// The buffer that was last in it, which names its write-back.
    buffer: BufferIndex,
    next_use: usize,
    /// The device's clock at its last use.
    last_use: Option<usize>,
}

impl Pager {
    pub fn new(plan: &Plan, state: &State, order: &[u32]) -> Self {
        let (data, layout) = (plan.work.data(), &plan.layout);
        let mut pager = Self { len: order.len(), ..Self::default() };
        if layout.devices.iter().all(|device| device.arenas.is_empty()) {
            return pager;
        }
        for (time, id) in order.iter().map(|&id| NodeId(id)).enumerate() {
            if let Some(device) = plan.placement.site(id).device().filter(|_| touches_data(data.node(id))) {
                data.accesses(id)
                    .iter()
                    .for_each(|access| pager.uses.entry((device, access.buffer)).or_default().push(time));
            }
        }
        pager.devices.resize_with(layout.devices.len(), Pages::default);
        for &(storage, view) in state.pages.values() {
            let (device, buffer) =
                (layout.allocations[view.allocation as usize].device, state.buffer_in(storage));
            let next_use = pager.next_use(device, buffer, 0);
            pager.devices[device].insert(storage, Page { view, buffer, next_use, last_use: None });
        }
        pager
    }

    pub fn advance(&mut self) {
        self.now += 1;
    }

    pub fn view(&self, device: usize, storage: BufferIndex) -> Option<View> {
        Some(self.devices.get(device)?.resident.get(&storage)?.view)
    }

    /// Frees a storage's place on every device.
    pub fn forget(&mut self, storage: BufferIndex, state: &mut State) {
        for page in self.devices.iter_mut().filter_map(|pages| pages.remove(storage)) {
            state.pages.remove(&(page.view.allocation, page.view.offset));
        }
    }

    /// After its last use, a buffer is next needed when the block runs again.
    fn next_use(&self, device: usize, buffer: BufferIndex, from: usize) -> usize {
        self.uses.get(&(device, buffer)).map_or(usize::MAX, |times| {
            times.get(times.partition_point(|&time| time < from)).copied().unwrap_or(self.len + times[0])
        })
    }
}

impl Pages {
    fn insert(&mut self, storage: BufferIndex, page: Page) {
        self.bytes += page.view.bytes;
        self.by_next_use.insert((page.next_use, storage));
        self.resident.insert(storage, page);
    }

    fn remove(&mut self, storage: BufferIndex) -> Option<Page> {
        let page = self.resident.remove(&storage)?;
        self.bytes -= page.view.bytes;
        self.by_next_use.remove(&(page.next_use, storage));
        Some(page)
    }

    fn victim(&self, now: usize, wanted: impl Fn(BufferIndex) -> bool) -> Option<BufferIndex> {
        let mut latest_first = self.by_next_use.iter().rev().filter(|(_, storage)| !wanted(*storage));
        let idle = |(next_use, storage): &&(usize, BufferIndex)| {
            *next_use > now + PREFETCH
                && self.resident[storage].last_use.is_none_or(|last| last + PREFETCH <= self.clock)
        };
        latest_first.clone().find(idle).or_else(|| latest_first.next()).map(|&(_, storage)| storage)
    }
}

impl Lowering<'_> {
    /// Gives each storage that a node uses a place on its device.
    pub(super) fn page_in(&mut self, id: NodeId, device: usize, located: &[Access]) {
        let layout = &self.plan.layout.devices[device];
        if layout.arenas.is_empty() {
            return;
        }
        let names = located.iter().zip(self.data.accesses(id));
        let size = |(access, name): (&Access, &Access)| {
            Some((layout.page_bytes(self.data, access.buffer)?, access.buffer, name.buffer))
        };
        let mut wanted: Vec<_> = names.filter_map(size).collect();
        wanted.sort_unstable_by(|a, b| b.cmp(a));
        wanted.dedup();

        // If its own windows are in the way of each other, it starts again from empty arenas.
        if !wanted.iter().all(|&want| self.make_room(device, want, &wanted)) {
            while let Some(storage) = self.pager.devices[device].victim(0, |_| false) {
                self.evict(device, storage);
            }
            let placed = wanted.iter().all(|&want| self.make_room(device, want, &wanted));
            assert!(placed, "the layout has checked that every node fits");
        }
        for (_, storage, buffer) in wanted {
            let next_use = self.pager.next_use(device, buffer, self.pager.now + 1);
            let pages = &mut self.pager.devices[device];
            let page = pages.remove(storage).expect("just placed");
            pages.insert(storage, Page { buffer, next_use, last_use: Some(pages.clock), ..page });
        }
        self.pager.devices[device].clock += 1;
    }

    fn make_room(
        &mut self,
        device: usize,
        (bytes, storage, buffer): (usize, BufferIndex, BufferIndex),
        all: &[(usize, BufferIndex, BufferIndex)],
    ) -> bool {
        if self.pager.view(device, storage).is_some() {
            return true;
        }
        let (layout, allocations) = (&self.plan.layout.devices[device], &self.plan.layout.allocations);
        let capacity: usize = layout.arenas.iter().map(|&arena| allocations[arena as usize].bytes).sum();
        let mut arenas =
            layout.arenas.iter().filter(|_| self.pager.devices[device].bytes + bytes <= capacity);
        let mut place = arenas.find_map(|&arena| self.gap(device, arena, 0..usize::MAX, bytes));
        while place.is_none() {
            let wanted = |storage| all.iter().any(|(_, other, _)| *other == storage);
            let Some(victim) = self.pager.devices[device].victim(self.pager.now, wanted) else {
                return false;
            };
            let freed = self.evict(device, victim);
            place = self.gap(device, freed.allocation, freed.offset..freed.offset + 1, bytes);
        }
        let (allocation, offset) = place.expect("the loop ends with a place");
        let view = View { allocation, offset, bytes, start: layout.windows[&storage].start };
        self.state.pages.insert((allocation, offset), (storage, view));
        self.pager.devices[device]
            .insert(storage, Page { view, buffer, next_use: self.pager.now, last_use: None });
        true
    }

    /// The first gap of at least `bytes` among those that touch `near`.
    fn gap(
        &self,
        device: usize,
        arena: u32,
        near: std::ops::Range<usize>,
        bytes: usize,
    ) -> Option<(u32, usize)> {
        let (pages, alignment) = (&self.state.pages, self.plan.layout.devices[device].alignment);
        let end = |view: &View| (view.offset + view.bytes).next_multiple_of(alignment);
        let mut start =
            pages.range((arena, 0)..(arena, near.start)).next_back().map_or(0, |(_, (_, view))| end(view));
        for (_, (_, view)) in pages.range((arena, near.start)..(arena, usize::MAX)) {
            if start + bytes <= view.offset {
                return Some((arena, start));
            } else if view.offset >= near.end {
                return None;
            }
            start = end(view);
        }
        (start + bytes <= self.plan.layout.allocations[arena as usize].bytes).then_some((arena, start))
    }

    fn evict(&mut self, device: usize, storage: BufferIndex) -> View {
        let site = Site::Device(device as u16);
        let buffer = self.pager.devices[device].resident[&storage].buffer;
        for range in self.state.residency[storage.index()].only_at(site) {
            self.bring(storage, buffer, &range, self.plan.machine.host_of(site), false);
        }
        self.state.residency[storage.index()].remove(site);
        let view = self.pager.devices[device].remove(storage).expect("victims are resident").view;
        self.state.pages.remove(&(view.allocation, view.offset));
        view
    }
}
