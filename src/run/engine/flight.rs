//! Orders one block's commands after those of earlier blocks, without waiting on the host if it can.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::resources::{Resources, bits};
use crate::opencl;

/// A loop waits for its devices about this often, so that it can be cancelled promptly.
const PACE: Duration = Duration::from_millis(20);
/// And after this many commands, which take memory in the driver.
const MOST_COMMANDS: usize = 1 << 14;

/// The commands that may still be running.
pub(super) struct Flight {
    /// For each device, the queues that hold them.
    queues: Vec<u64>,
    commands: usize,
    /// Rounds since loops last waited, how many they may run ahead, and when that was.
    rounds: u64,
    window: u64,
    since: Option<Instant>,
}

impl Flight {
    pub fn new(devices: usize) -> Self {
        Self { queues: vec![0; devices], commands: 0, rounds: 0, window: 2, since: None }
    }

    /// Makes all that is put in the queues `wanted` wait for all that is in flight on their device.
    pub fn fence(&mut self, resources: &Resources, wanted: &[u64], commands: usize) -> opencl::Result<()> {
        self.commands += commands;
        for (device, &wanted) in wanted.iter().enumerate().filter(|(_, wanted)| **wanted != 0) {
            let busy = self.queues[device];
            self.queues[device] |= wanted;
            if busy == 0 || (busy | wanted).is_power_of_two() {
                continue;
            }
            let lead = wanted.trailing_zeros() as usize;
            let mut ends = SmallVec::<[_; 16]>::new();
            for queue in bits(busy & !(1 << lead)) {
                ends.extend(resources.queue(device, queue).marker(&[], true)?);
            }
            let others = wanted & !(1 << lead);
            let ends: SmallVec<[_; 16]> = ends.iter().collect();
            let start = resources.queue(device, lead).barrier(&ends, others != 0)?;
            for (queue, start) in bits(others).zip(start.iter().cycle()) {
                resources.queue(device, queue).barrier(&[start], false)?;
            }
            self.queues[device] = wanted;
        }
        Ok(())
    }

    /// Waits for everything. It is over even if this fails.
    pub fn drain(&mut self, resources: &Resources) -> opencl::Result<()> {
        let mut result = Ok(());
        if self.commands > 0 {
            let busy = || {
                self.queues
                    .iter()
                    .enumerate()
                    .flat_map(|(device, &mask)| bits(mask).map(move |queue| resources.queue(device, queue)))
            };
            for queue in busy().skip(1) {
                result = result.and(queue.flush());
            }
            for queue in busy() {
                result = result.and(queue.finish());
            }
            self.queues.fill(0);
            (self.commands, self.rounds, self.since) = (0, 0, None);
        }
        result
    }

    /// Counts a round of a loop, and waits if the host is far enough ahead of the devices.
    #[inline]
    pub fn pace(&mut self, resources: &Resources) -> opencl::Result<()> {
        if self.commands == 0 {
            return Ok(());
        }
        self.rounds += 1;
        let since = *self.since.get_or_insert_with(Instant::now);
        if self.rounds < self.window && self.commands < MOST_COMMANDS {
            return Ok(());
        }
        let rounds = self.rounds;
        let result = self.drain(resources);
        let fit = rounds as f64 * PACE.div_duration_f64(since.elapsed().max(Duration::from_micros(1)));
        self.window = (fit as u64).clamp(2, 16 * rounds);
        result
    }
}
