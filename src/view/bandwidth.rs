//! Sets the bytes that kernels go through each second beside what their devices' memory can deliver.

use std::ops::Range;

use super::analysis::add;
use super::words;
use crate::graph::Mode;
use crate::plan::Machine;
use crate::plan::timeline::TimelineStep;

/// Some launches of a kernel on one device.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bandwidth {
    pub device: usize,
    pub launches: f64,
    pub time: u64,
    pub bytes: u64,
    /// Whether the launches may touch far fewer bytes than that.
    pub is_bound: bool,
}

impl Bandwidth {
    pub fn new(device: usize) -> Self {
        Self { device, launches: 0.0, time: 0, bytes: 0, is_bound: false }
    }

    /// Adds the launches of a step, which took `time` in all.
    pub fn add(&mut self, step: &TimelineStep, launches: f64, time: u64) {
        self.launches += launches;
        add(&mut self.time, time);
        add(&mut self.bytes, (footprint(step) as f64 * launches) as u64);
        self.is_bound |= !step.call.covers_touches;
    }

    pub fn gb_s(&self) -> f64 {
        self.bytes as f64 / self.time.max(1) as f64
    }

    pub fn limit_gb_s(&self, machine: &Machine) -> f64 {
        machine.devices[self.device].speed.memory_gb_s
    }

    /// Above 1 if the data stays in a cache.
    pub fn part_of_limit(&self, machine: &Machine) -> f64 {
        self.gb_s() / self.limit_gb_s(machine)
    }

    pub fn is_limit_measured(&self, machine: &Machine) -> bool {
        machine.learned.is_calibrated.get(self.device) == Some(&true)
    }

    /// `12 GB/s`, or `at most 12 GB/s`.
    pub fn rate(&self) -> String {
        format!("{}{}", if self.is_bound { "at most " } else { "" }, words::rate(self.gb_s()))
    }

    /// `450 GB/s`, or for a guess `about 450 GB/s`.
    pub fn limit(&self, machine: &Machine) -> String {
        let doubt = if self.is_limit_measured(machine) { "" } else { "about " };
        format!("{doubt}{}", words::rate(self.limit_gb_s(machine)))
    }
}

/// The bytes that one launch reads, and those that it writes, each once however many arguments name them.
fn footprint(step: &TimelineStep) -> u64 {
    let reads = |mode| !matches!(mode, Mode::Write | Mode::Overwrite);
    distinct_bytes(step, reads) + distinct_bytes(step, Mode::writes)
}

fn distinct_bytes(step: &TimelineStep, counts: impl Fn(Mode) -> bool) -> u64 {
    let mut touches: Vec<_> = step.touches.iter().filter(|touch| counts(touch.mode)).collect();
    touches.sort_unstable_by_key(|touch| (touch.buffer, touch.bytes.start));
    let mut sum = 0;
    for of_buffer in touches.chunk_by(|a, b| a.buffer == b.buffer) {
        let mut reached = 0;
        for &Range { start, end } in of_buffer.iter().map(|touch| &touch.bytes) {
            sum += end.saturating_sub(start.max(reached)) as u64;
            reached = end.max(reached);
        }
    }
    sum
}
