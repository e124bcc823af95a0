//! Decides what each device allocates.
//!
//! A buffer's contents are in a *storage*, which has the id of the buffer that starts there; `swap`
//! exchanges two buffers' storages. On each device a storage has a window: the part that nodes there
//! can reach. If all the windows fit, each gets an allocation for good, shared among scratch buffers
//! where that orders nothing more. If not, the device is *paged*: it has a few large arenas, and
//! lowering moves windows in and out of them.

mod arrangement;
mod keep;
mod share;
mod windows;

use std::ops::Range;

use rustc_hash::FxHashMap;

pub(crate) use self::arrangement::Arrangement;
use self::windows::Windows;
use crate::graph::{BufferIndex, Mistake};
use crate::plan::ir::{Work, liveness};
use crate::plan::place::{Placement, Refusal};
use crate::plan::{DeviceDescription, Machine, Options};
use crate::types::{ImageFormat, ImageSize, Site};

/// One memory object on one device.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Allocation {
    pub device: usize,
    pub bytes: usize,
    pub image: Option<(ImageFormat, ImageSize)>,
    /// Whether it is only ever used through sub-buffers.
    pub arena: bool,
}

/// Where a storage's window is on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub allocation: u32,
    /// Bytes into the allocation; 0 except in an arena.
    pub offset: usize,
    pub bytes: usize,
    /// The element at which the window starts.
    pub start: usize,
}

impl View {
    /// The bytes within the view of some elements of `size` bytes each.
    pub fn locate(&self, elements: &Range<usize>, size: usize) -> Range<usize> {
        (elements.start - self.start) * size..(elements.end - self.start) * size
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    /// Device by device.
    pub allocations: Vec<Allocation>,
    pub devices: Vec<DeviceLayout>,
    /// For each storage, whether it is ever anywhere but on the first host. Empty if none is.
    tracked: Vec<bool>,
    /// For each storage, [`liveness::scratch`]. Empty if none is tracked.
    temporary: Vec<bool>,
    /// The same, less those whose contents are [kept](keep) after a run.
    scratch: Vec<bool>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct DeviceLayout {
    pub windows: Windows,
    /// The windows that have a place for good.
    pub views: FxHashMap<BufferIndex, View>,
    /// The allocations that the other windows move in and out of.
    pub arenas: Vec<u32>,
    pub alignment: usize,
    /// Every page starts at a multiple of this many bytes.
    pub grain: usize,
}

impl Layout {
    pub(super) fn new(
        work: &Work,
        placement: &Placement,
        machine: &Machine,
        options: &Options,
    ) -> Result<Self, Refusal> {
        let mut layout =
            Self { devices: vec![DeviceLayout::default(); machine.devices.len()], ..Self::default() };
        if placement.is_host_only() {
            return Ok(layout);
        }
        let windows::Reach { windows, tracked } = windows::reach(work, placement, machine);
        layout.tracked = tracked;
        layout.temporary = liveness::scratch(work);
        let keepable = keep::candidates(work, &layout.temporary);
        let mut hosts = share::find(work, placement, &layout.temporary, &windows);
        let fits_twice =
            |device: &DeviceDescription| work.bytes() <= options.usable_memory(&device.capabilities) / 2;
        if sharers(&hosts).next().is_some() && machine.devices.iter().all(fits_twice) {
            let spared = keep::starting_points(work, &keepable, machine, options);
            if !spared.is_empty() {
                let mut may_share = layout.temporary.clone();
                spared.iter().for_each(|buffer| may_share[buffer.index()] = false);
                hosts = share::find(work, placement, &may_share, &windows);
            }
        }
        for (device, windows) in windows.into_iter().enumerate() {
            let limits = &machine.devices[device].capabilities;
            layout.devices[device] =
                DeviceLayout { windows, alignment: limits.sub_buffer_alignment, ..Default::default() };
            let first = layout.allocations.len();
            let usable = options.usable_memory(limits);
            layout.allocate(work, device, &hosts[device], |_| true);
            let fits =
                layout.allocations[first..].iter().all(|each| each.bytes as u64 <= limits.max_allocation);
            if !fits || layout.bytes_on(device) > usable {
                layout.allocations.truncate(first);
                layout.allocate(work, device, &FxHashMap::default(), |storage| {
                    work.buffer(storage).image().is_some()
                });
                layout.add_arenas(
                    device,
                    usable,
                    usize::try_from(limits.max_allocation).unwrap_or(usize::MAX),
                );
                layout.devices[device].find_grain(work);
                layout.check_paging(work, placement, device, usable)?;
            }
        }
        // A temporary that has its memory to itself costs nothing to keep.
        layout.scratch.clone_from(&layout.temporary);
        if layout.devices.iter().all(|device| device.arenas.is_empty()) {
            layout.scratch.iter_mut().zip(keepable).for_each(|(scratch, keepable)| *scratch &= !keepable);
            sharers(&hosts).for_each(|buffer| layout.scratch[buffer.index()] = true);
        }
        Ok(layout)
    }

    /// Gives each chosen storage an allocation, or that of its entry in `hosts`.
    fn allocate(
        &mut self,
        work: &Work,
        device: usize,
        hosts: &FxHashMap<BufferIndex, BufferIndex>,
        chosen: impl Fn(BufferIndex) -> bool,
    ) {
        let DeviceLayout { windows, views, .. } = &mut self.devices[device];
        let mut owned = FxHashMap::default();
        views.clear();
        for (&storage, window) in windows.iter().filter(|(storage, _)| chosen(**storage)) {
            let buffer = work.buffer(storage);
            let allocation =
                *owned.entry(hosts.get(&storage).copied().unwrap_or(storage)).or_insert_with(|| {
                    self.allocations.push(Allocation {
                        device,
                        bytes: 0,
                        image: buffer.image(),
                        arena: false,
                    });
                    self.allocations.len() - 1
                });
            let bytes = window.len() * buffer.ty.size();
            self.allocations[allocation].bytes = self.allocations[allocation].bytes.max(bytes);
            views.insert(
                storage,
                View { allocation: allocation as u32, offset: 0, bytes, start: window.start },
            );
        }
    }

    fn add_arenas(&mut self, device: usize, usable: usize, largest: usize) {
        let mut left = usable.saturating_sub(self.bytes_on(device));
        // More would only be slivers, on a machine whose description allows tiny allocations.
        while left > 0 && largest > 0 && self.devices[device].arenas.len() < 1024 {
            self.devices[device].arenas.push(self.allocations.len() as u32);
            self.allocations.push(Allocation { device, bytes: left.min(largest), image: None, arena: true });
            left -= left.min(largest);
        }
    }

    /// Checks that each node's windows fit in the empty arenas, largest first, as the pager puts them.
    fn check_paging(
        &self,
        work: &Work,
        placement: &Placement,
        device: usize,
        usable: usize,
    ) -> Result<(), Refusal> {
        let here = &self.devices[device];
        let is_over = self.bytes_on(device) > usable;
        let nodes = work.node_ids().filter(|&id| placement.site(id) == Site::Device(device as u16));
        for id in nodes.filter(|&id| work.node(id).touches_data()) {
            let mut storages: Vec<_> = work.accesses(id).iter().map(|access| access.buffer).collect();
            storages.sort_unstable();
            storages.dedup();
            let mut sizes: Vec<_> =
                storages.iter().filter_map(|&storage| here.page_bytes(work, storage)).collect();
            sizes.sort_unstable_by(|a, b| b.cmp(a));
            let mut room: Vec<_> =
                here.arenas.iter().map(|&arena| self.allocations[arena as usize].bytes).collect();
            let mut take = |&size: &usize| {
                let arena = room.iter_mut().find(|room| **room >= size);
                arena.map(|room| *room = room.saturating_sub(size.next_multiple_of(here.alignment))).is_some()
            };
            if !sizes.iter().all(&mut take) || is_over {
                let images: usize = here.views.values().map(|view| view.bytes).sum();
                let images =
                    if images > 0 { format!(" and {images} bytes of images") } else { String::new() };
                let why = format!(
                    "on device {device}, its buffers of {sizes:?} bytes, aligned to {},{images} \
                         do not fit in the memory limit of {usable}",
                    here.alignment
                );
                return Err(Refusal { node: id, mistake: Mistake::NoDevice(why) });
            }
        }
        Ok(())
    }

    /// All that a device allocates.
    pub fn bytes_on(&self, device: usize) -> usize {
        let before = |device| self.allocations.partition_point(|allocation| allocation.device < device);
        let here = self.allocations[before(device)..before(device + 1)].iter();
        here.fold(0, |sum, allocation| sum.saturating_add(allocation.bytes))
    }

    #[inline]
    pub fn is_tracked(&self, storage: BufferIndex) -> bool {
        self.tracked.get(storage.index()).is_some_and(|&tracked| tracked)
    }

    #[inline]
    pub fn tracks_any(&self) -> bool {
        !self.tracked.is_empty()
    }

    /// Whether its contents are dropped after their last use in a block.
    pub fn is_scratch(&self, storage: BufferIndex) -> bool {
        self.scratch.get(storage.index()).is_some_and(|&scratch| scratch)
    }

    /// Whether no run needs what the run before left in it.
    pub fn is_temporary(&self, storage: BufferIndex) -> bool {
        self.temporary.get(storage.index()).is_some_and(|&temporary| temporary)
    }
}

/// The storages that share an allocation, given each device's `hosts`.
fn sharers(hosts: &[FxHashMap<BufferIndex, BufferIndex>]) -> impl Iterator<Item = BufferIndex> {
    hosts.iter().flatten().filter(|(guest, host)| guest != host).flat_map(|(&guest, &host)| [guest, host])
}

impl DeviceLayout {
    /// A page starts where its arena does or where another page ends.
    fn find_grain(&mut self, work: &Work) {
        let sizes = self.windows.keys().filter_map(|&storage| self.page_bytes(work, storage));
        let common = |mut a: usize, mut b: usize| {
            while b > 0 {
                (a, b) = (b, a % b);
            }
            a
        };
        self.grain = sizes.map(|bytes| bytes.next_multiple_of(self.alignment)).fold(0, common).max(1);
    }

    /// The size of a window that moves in and out of the arenas; `None` for any other storage.
    pub fn page_bytes(&self, work: &Work, storage: BufferIndex) -> Option<usize> {
        let window = self.windows.get(&storage).filter(|_| !self.views.contains_key(&storage))?;
        Some(window.len() * work.buffer(storage).ty.size())
    }
}
