//! Polls for a moment before a wait sleeps, where that is measured to be faster.
//!
//! A thread can take longer to wake than a short command takes to run. But polling takes a core, which the
//! driver or another program may need. So a queue times its waits in bursts, both ways.

use std::time::{Duration, Instant};

use opencl3::event::CL_COMPLETE;

use super::cl;

/// Enough waits for the system to move threads between cores.
const BURST: u32 = 32;
/// Sleeping adds about 30 µs to a wait, which matters little to waits that are further apart than this.
const LONGEST_PERIOD: Duration = Duration::from_micros(150);
/// A burst that polls must take at most this share of one that sleeps, so that noise does not decide.
const SHARE_TO_BEAT: f64 = 0.9;
/// After at most so many bursts one way, the other is tried again.
const MOST_BURSTS: u32 = 64;

/// Chooses the way of waiting for one queue.
pub(super) struct Chooser {
    way: Way,
    /// In this way, the current one included.
    bursts_left: u32,
    burst_start: Instant,
    /// In the current burst.
    waits: u32,
    /// How many bursts sleep after polling next loses. It grows with each loss, since one may be only a pause.
    rest: u32,
}

#[derive(Clone, Copy)]
enum Way {
    Sleep,
    /// For as long as each burst is over within this time.
    Poll(Duration),
}

impl Chooser {
    pub fn new(now: Instant) -> Self {
        Self { way: Way::Sleep, bursts_left: 1, burst_start: now, waits: 0, rest: 1 }
    }

    /// Counts a wait that starts `now`, and says whether it is to poll.
    pub fn polls(&mut self, now: Instant) -> bool {
        let taken = now - self.burst_start;
        self.waits += 1;
        if matches!(self.way, Way::Poll(allowed) if taken > allowed) {
            self.begin(Way::Sleep, self.rest, now);
            self.rest = MOST_BURSTS.min(2 * self.rest);
        } else if self.waits == BURST {
            self.end_burst(taken, now);
        }
        matches!(self.way, Way::Poll(_))
    }

    fn end_burst(&mut self, taken: Duration, now: Instant) {
        if let Way::Poll(_) = self.way {
            self.rest = 1;
        }
        match self.way {
            way if self.bursts_left > 1 => self.begin(way, self.bursts_left - 1, now),
            Way::Sleep if taken < BURST * LONGEST_PERIOD => {
                self.begin(Way::Poll(taken.mul_f64(SHARE_TO_BEAT)), MOST_BURSTS, now);
            }
            _ => self.begin(Way::Sleep, 1, now),
        }
    }

    fn begin(&mut self, way: Way, bursts: u32, now: Instant) {
        *self = Self { way, bursts_left: bursts, burst_start: now, waits: 0, rest: self.rest };
    }
}

/// Returns when a command is over, or after a moment. The wait that follows reports any failure.
pub(super) fn poll(event: &cl::Event) {
    let is_pending = || event.command_execution_status().is_ok_and(|status| status.0 > CL_COMPLETE);
    let start = Instant::now();
    while is_pending() && start.elapsed() < LONGEST_PERIOD {
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of waits that poll, if each way takes so many microseconds.
    fn share_polled(sleeping: u64, polling: u64) -> f64 {
        const WAITS: u32 = 10_000;
        let mut now = Instant::now();
        let mut chooser = Chooser::new(now);
        let mut polled = 0;
        for _ in 0..WAITS {
            let polls = chooser.polls(now);
            now += Duration::from_micros(if polls { polling } else { sleeping });
            polled += u32::from(polls);
        }
        f64::from(polled) / f64::from(WAITS)
    }

    #[test]
    fn waits_poll_only_where_they_are_short_and_it_is_faster() {
        assert!(share_polled(45, 15) > 0.95);
        assert!(share_polled(15, 50) < 0.02);
        assert!(share_polled(45, 3000) < 0.002);
        assert_eq!(share_polled(1000, 500), 0.0);
    }
}
