//! Moves windows in and out of the arenas of a device that cannot hold them all.
//!
//! The victim is the window that is needed latest, and only what the device alone holds is written
//! back. Windows that the last few nodes used are spared if another can go, because an upload into
//! their place would have to wait for those nodes instead of overlapping them.
//!
//! The state says where the pages are. The pager lists only those that its block uses, so that a small
//! block costs little however many there are.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::emitter::Emitter;
use crate::graph::{Access, BufferIndex};
use crate::plan::ir::WorkId;
use crate::plan::layout::{Arrangement, Layout, View};
use crate::plan::state::State;
use crate::plan::state::pages::Place;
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
    devices: Vec<WorkingSet>,
}

/// The pages of one device that the block uses.
struct WorkingSet {
    pages: FxHashMap<BufferIndex, Page>,
    by_next_use: BTreeSet<(usize, BufferIndex)>,
    /// The pages that the block does not use are all of storages below this.
    unused_below: BufferIndex,
    /// How many nodes the device has had.
    clock: usize,
}

struct Page {
    /// The buffer that was last in it, which names its write-back.
    buffer: BufferIndex,
    next_use: usize,
    /// The device's clock at its last use.
    last_use: Option<usize>,
}

/// A window that a node needs on its device. The order is by size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Wanted {
    bytes: usize,
    storage: BufferIndex,
    buffer: BufferIndex,
}

impl Pager {
    pub fn new(arrangement: Arrangement<'_>, state: &State, order: &[u32]) -> Self {
        let work = arrangement.work;
        let mut pager = Self { len: order.len(), ..Self::default() };
        if arrangement.layout.devices.iter().all(|device| device.arenas.is_empty()) {
            return pager;
        }
        for (time, id) in order.iter().map(|&id| WorkId(id)).enumerate() {
            if let Some(device) =
                arrangement.placement.site(id).device().filter(|_| work.node(id).touches_data())
            {
                for access in work.accesses(id) {
                    pager.uses.entry((device, access.buffer)).or_default().push(time);
                }
            }
        }
        pager.devices.resize_with(arrangement.layout.devices.len(), WorkingSet::new);
        for (&(device, buffer), times) in &pager.uses {
            let storage = state.storage(buffer);
            if state.pages.view(device, storage).is_some() {
                pager.devices[device].insert(storage, Page { buffer, next_use: times[0], last_use: None });
            }
        }
        pager
    }

    pub fn advance(&mut self) {
        self.now += 1;
    }

    /// Frees a storage's place on every device.
    pub fn forget(&mut self, layout: &Layout, storage: BufferIndex, state: &mut State) {
        for (device, working_set) in self.devices.iter_mut().enumerate() {
            working_set.remove(storage);
            state.pages.remove(layout, device, storage);
        }
    }

    /// After its last use, a buffer is next needed when the block runs again.
    fn next_use(&self, device: usize, buffer: BufferIndex) -> usize {
        let times = &self.uses[&(device, buffer)];
        let next = times.partition_point(|&time| time <= self.now);
        times.get(next).copied().unwrap_or(self.len + times[0])
    }
}

impl WorkingSet {
    fn new() -> Self {
        Self {
            pages: FxHashMap::default(),
            by_next_use: BTreeSet::new(),
            unused_below: BufferIndex(u32::MAX),
            clock: 0,
        }
    }

    fn insert(&mut self, storage: BufferIndex, page: Page) {
        self.remove(storage);
        self.by_next_use.insert((page.next_use, storage));
        self.pages.insert(storage, page);
    }

    fn remove(&mut self, storage: BufferIndex) -> Option<Page> {
        let page = self.pages.remove(&storage)?;
        self.by_next_use.remove(&(page.next_use, storage));
        Some(page)
    }

    fn victim(&self, now: usize, spared: impl Fn(BufferIndex) -> bool) -> Option<BufferIndex> {
        let mut latest_first = self.by_next_use.iter().rev().filter(|(_, storage)| !spared(*storage));
        let idle = |(next_use, storage): &&(usize, BufferIndex)| {
            *next_use > now + PREFETCH
                && self.pages[storage].last_use.is_none_or(|last| last + PREFETCH <= self.clock)
        };
        latest_first.clone().find(idle).or_else(|| latest_first.next()).map(|&(_, storage)| storage)
    }
}

impl Pager {
    /// Gives each storage that a node uses a place on its device.
    pub fn page_in(&mut self, emitter: &mut Emitter<'_>, id: WorkId, device: usize, located: &[Access]) {
        let layout = &emitter.arrangement.layout.devices[device];
        if layout.arenas.is_empty() {
            return;
        }
        let want = |(located, declared): (&Access, &Access)| {
            let bytes = layout.page_bytes(emitter.arrangement.work, located.buffer)?;
            Some(Wanted { bytes, storage: located.buffer, buffer: declared.buffer })
        };
        let mut wanted: Vec<_> =
            located.iter().zip(emitter.arrangement.work.accesses(id)).filter_map(want).collect();
        wanted.sort_unstable_by(|a, b| b.cmp(a));
        wanted.dedup();

        // If its own windows are in the way of each other, it starts again from empty arenas.
        if !wanted.iter().all(|&want| self.make_room(emitter, device, want, &wanted)) {
            let all: Vec<_> = emitter.state.pages.on(device).collect();
            for (storage, _) in all {
                self.evict(emitter, device, storage);
            }
            let placed = wanted.iter().all(|&want| self.make_room(emitter, device, want, &wanted));
            assert!(placed, "the layout has checked that every node fits");
        }
        for Wanted { storage, buffer, .. } in wanted {
            let next_use = self.next_use(device, buffer);
            let working_set = &mut self.devices[device];
            let last_use = Some(working_set.clock);
            working_set.insert(storage, Page { buffer, next_use, last_use });
        }
        self.devices[device].clock += 1;
    }

    /// Places `want` without evicting any of `all`. Returns whether that was possible.
    fn make_room(&mut self, emitter: &mut Emitter<'_>, device: usize, want: Wanted, all: &[Wanted]) -> bool {
        let Wanted { bytes, storage, .. } = want;
        if emitter.state.pages.view(device, storage).is_some() {
            return true;
        }
        let layout = emitter.arrangement.layout;
        let mut place = emitter.state.pages.first_fit(layout, device, bytes);
        let Place { arena, offset } = loop {
            if let Some(place) = place {
                break place;
            }
            let Some(victim) = self.victim(&emitter.state, device, all) else { return false };
            let freed = self.evict(emitter, device, victim);
            place = emitter.state.pages.fit_around(layout, freed, bytes);
        };
        let start = layout.devices[device].windows[&storage].start;
        emitter.state.pages.insert(layout, storage, View { allocation: arena, offset, bytes, start });
        true
    }

    /// A page that the block does not use, or else the one that it needs latest.
    fn victim(&mut self, state: &State, device: usize, spared: &[Wanted]) -> Option<BufferIndex> {
        let is_spared = |storage| spared.iter().any(|want| want.storage == storage);
        let working_set = &mut self.devices[device];
        // A page that is passed over is in the working set, or is about to be.
        while let Some(storage) = state.pages.last_below(device, working_set.unused_below) {
            working_set.unused_below = storage;
            if !working_set.pages.contains_key(&storage) && !is_spared(storage) {
                return Some(storage);
            }
        }
        working_set.victim(self.now, is_spared)
    }

    fn evict(&mut self, emitter: &mut Emitter<'_>, device: usize, storage: BufferIndex) -> View {
        let site = Site::Device(device as u16);
        let page = self.devices[device].remove(storage);
        let buffer = page.map_or_else(|| emitter.state.buffer_in(storage), |page| page.buffer);
        for range in emitter.state.residency[storage.index()].only_at(site) {
            emitter.bring(storage, buffer, &range, emitter.arrangement.machine.host_of(site));
        }
        emitter.state.residency[storage.index()].remove(site);
        emitter.state.pages.remove(emitter.arrangement.layout, device, storage).expect("victims have pages")
    }
}
