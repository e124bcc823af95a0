//! Measures host steps and every device's commands, and puts their times on one clock, for the recorders
//! of pipelines and streams. All times are nanoseconds.

use std::time::Instant;

use rustc_hash::FxHashMap;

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

    /// Measures a step on the host that has just ended.
    pub fn since(self, start: u64) -> Measurement {
        Measurement::Host(Interval { start, end: self.now() })
    }
}

/// When something ran, on the host's clock.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub start: u64,
    pub end: u64,
}

/// What the host knows of a command as it enqueues it.
#[derive(Clone, Copy)]
pub(super) struct Submission {
    pub device: usize,
    /// The host's time just before.
    pub at: u64,
    /// Whether the command is a barrier that follows the user's own commands, and stands for them. They
    /// are taken to start when they were enqueued.
    pub is_foreign: bool,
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

/// When something ran, on whichever clock timed it.
#[derive(Clone, Copy)]
pub(super) enum Measurement {
    Host(Interval),
    Device(Submission, DeviceTimes),
}

/// Converts some measurements to the host's clock. Clocks drift, so each batch needs its own.
pub(super) struct CommonClock {
    /// For each device, what to add to its clock to get the host's.
    offsets: FxHashMap<usize, i64>,
}

impl CommonClock {
    /// A command is queued after it is submitted. So each gives a lower bound on its device's offset, and the
    /// greatest is the closest.
    pub fn fit(measurements: impl IntoIterator<Item = Measurement>) -> Self {
        let mut offsets = FxHashMap::default();
        for measurement in measurements {
            if let Measurement::Device(submission, times) = measurement {
                let bound = submission.at as i64 - times.queued as i64;
                let offset = offsets.entry(submission.device).or_insert(bound);
                *offset = bound.max(*offset);
            }
        }
        Self { offsets }
    }

    /// `measurement` must be one of those that it was fitted to.
    pub fn interval(&self, measurement: Measurement) -> Interval {
        match measurement {
            Measurement::Host(interval) => interval,
            Measurement::Device(submission, times) => {
                let on_host = |time: u64| time.saturating_add_signed(self.offsets[&submission.device]);
                let start = if submission.is_foreign { submission.at } else { on_host(times.start) };
                Interval { start, end: on_host(times.end) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_device_gets_the_offset_of_its_promptest_command() {
        let command = |device, at, is_foreign, times| {
            Measurement::Device(Submission { device, at, is_foreign }, DeviceTimes::new(times))
        };
        let measurements = [
            Measurement::Host(Interval { start: 1, end: 2 }),
            command(0, 10, false, [1015, 1015, 1020, 1030]),
            command(0, 40, false, [1040, 1040, 1050, 1060]),
            command(0, 45, true, [1070, 1070, 1080, 1080]),
            command(1, 100, false, [0, 0, 5, 7]),
        ];
        let clock = CommonClock::fit(measurements);
        let intervals = measurements.map(|each| clock.interval(each)).map(|each| each.start..each.end);
        assert_eq!(intervals, [1..2, 20..30, 50..60, 45..80, 105..107]);
    }
}
