//! Puts the times of host steps and of every device's commands on one clock, for the recorders of
//! pipelines and streams. All times are nanoseconds.

use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::types::Site;

/// Counts from the start of a recording.
#[derive(Clone, Copy)]
pub(super) struct HostClock(Instant);

impl HostClock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }
}

/// When a command ran, on its device's clock.
#[derive(Clone, Copy)]
pub(super) struct DeviceTimes {
    queued: u64,
    pub start: u64,
    pub end: u64,
}

impl DeviceTimes {
    /// From an event's [`times`](crate::opencl::Event::times), which some drivers give out of order.
    pub fn new([queued, _submitted, start, end]: [u64; 4]) -> Self {
        let start = start.max(queued);
        Self { queued, start, end: end.max(start) }
    }
}

/// For each device, what to add to its clock to get the host's.
#[derive(Default)]
pub(super) struct ClockOffsets(FxHashMap<Site, i64>);

impl ClockOffsets {
    /// Learns from a command that was enqueued just after the host's time `before`. Each gives a lower
    /// bound on the offset, so the greatest is the closest.
    pub fn observe(&mut self, device: Site, before: u64, times: DeviceTimes) {
        let bound = before as i64 - times.queued as i64;
        let offset = self.0.entry(device).or_insert(bound);
        *offset = bound.max(*offset);
    }

    /// The host's time for a time of `site`. The host itself has no offset.
    pub fn on_host(&self, site: Site, time: u64) -> u64 {
        time.saturating_add_signed(self.0.get(&site).copied().unwrap_or(0))
    }
}
