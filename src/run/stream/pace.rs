//! Learns which launches are so quick that an event would cost more than they do.
//!
//! A launch is presumed slow until one like it has been timed. "Like it" means the same kernel with no
//! size or integer argument much larger, since those usually set how long a kernel takes.

use crate::graph::{Access, Argument, Launch, Term};
use crate::types::Number;

/// A few times the cost of an event.
const QUICK_US: f64 = 20.0;
/// Transfers, copies and fills of up to this many bytes take about as long.
const QUICK_BYTES: usize = 128 << 10;
/// A timing vouches for numbers with this many more bits.
const SLACK: u8 = 1;
/// One launch in this many is timed again, in case its data has made it slow.
const RECHECK: u32 = 4096;

/// The number of bits in a launch's size and in each of its arguments. Late ones share with early ones.
type Magnitudes = [u8; 16];

#[inline]
fn bits(value: u64) -> u8 {
    (u64::BITS - value.leading_zeros()) as u8
}

/// The bits in an integer argument. Other numbers seldom set how long a kernel takes.
#[inline]
pub(super) fn magnitude(number: Number) -> u8 {
    if let Number::Int(value) = number { bits(value.unsigned_abs() as u64) } else { 0 }
}

/// What is known of a command's duration when it is enqueued.
#[derive(Clone)]
pub(super) enum CostHint {
    Quick,
    Slow,
    /// A launch of the kernel with this index.
    Launch(u32, Magnitudes),
}

impl CostHint {
    pub fn of_bytes(bytes: usize) -> Self {
        if bytes <= QUICK_BYTES { Self::Quick } else { Self::Slow }
    }

    pub fn of_launch(kernel: u32, launch: &Launch, accesses: &[Access], cost_us: Option<f64>) -> Self {
        if let Some(cost) = cost_us {
            return if cost <= QUICK_US { Self::Quick } else { Self::Slow };
        }
        let mut magnitudes = Magnitudes::default();
        magnitudes[0] = bits(launch.work_items() as u64);
        for (index, argument) in launch.arguments.iter().enumerate() {
            let size = match argument {
                Argument::Buffer(index) => bits(accesses[*index as usize].range().len() as u64),
                Argument::Scalar(scalar) => match scalar.lanes[0] {
                    Term::Number(number) => magnitude(number),
                    _ => continue,
                },
                _ => continue,
            };
            let most = &mut magnitudes[1 + index % (size_of::<Magnitudes>() - 1)];
            *most = size.max(*most);
        }
        Self::Launch(kernel, magnitudes)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Quick,
    /// Quick, but due to be timed.
    Doubtful,
    Slow,
}

/// By kernel.
#[derive(Default)]
pub(super) struct Paces(Vec<KernelHistory>);

#[derive(Clone, Default)]
struct KernelHistory {
    /// The largest magnitudes with which it was quick.
    quick: Option<Magnitudes>,
    launches: u32,
    /// Whether the last timing within those was slow. One such may be an accident.
    suspect: bool,
}

impl KernelHistory {
    #[inline]
    fn covers(&self, magnitudes: &Magnitudes) -> bool {
        let within = |quick: &Magnitudes| {
            magnitudes.iter().zip(quick).fold(true, |all, (new, seen)| all & (*new <= seen + SLACK))
        };
        self.quick.as_ref().is_some_and(within)
    }
}

impl Paces {
    /// Whether [`judge`](Self::judge) will find it quick, and not doubt that.
    #[inline]
    pub fn is_quick(&self, cost_hint: &CostHint) -> bool {
        match cost_hint {
            CostHint::Launch(kernel, magnitudes) => (self.0.get(*kernel as usize))
                .is_some_and(|history| history.covers(magnitudes) && history.launches + 1 < RECHECK),
            known => matches!(known, CostHint::Quick),
        }
    }

    #[inline]
    pub fn judge(&mut self, cost_hint: &CostHint) -> Pace {
        match cost_hint {
            CostHint::Quick => Pace::Quick,
            CostHint::Slow => Pace::Slow,
            CostHint::Launch(kernel, magnitudes) => match self.0.get_mut(*kernel as usize) {
                Some(history) if history.covers(magnitudes) => {
                    history.launches = (history.launches + 1) % RECHECK;
                    if history.launches == 0 { Pace::Doubtful } else { Pace::Quick }
                }
                _ => Pace::Slow,
            },
        }
    }

    pub fn learn(&mut self, cost_hint: &CostHint, nanoseconds: u64) {
        let CostHint::Launch(kernel, magnitudes) = cost_hint else { return };
        self.0.resize(self.0.len().max(*kernel as usize + 1), KernelHistory::default());
        let history = &mut self.0[*kernel as usize];
        if nanoseconds as f64 <= QUICK_US * 1e3 {
            history.suspect = false;
            let largest = history.quick.get_or_insert_default();
            for (seen, new) in largest.iter_mut().zip(magnitudes) {
                *seen = *new.max(seen);
            }
        } else if history.covers(magnitudes) && history.suspect {
            history.quick = None;
        } else if history.covers(magnitudes) {
            history.suspect = true;
            // The next launch is timed too.
            history.launches = RECHECK - 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_quick_only_if_one_like_it_was() {
        let mut paces = Paces::default();
        let launch = |bits: u8| CostHint::Launch(3, [bits; 16]);
        assert!(paces.judge(&launch(4)) == Pace::Slow);
        paces.learn(&launch(4), 3_000);
        paces.learn(&launch(20), 9_000_000);
        assert!(paces.judge(&launch(5)) == Pace::Quick && paces.judge(&launch(20)) == Pace::Slow);
        assert_eq!((0..RECHECK).filter(|_| paces.judge(&launch(4)) == Pace::Doubtful).count(), 1);
        for verdict in [Pace::Doubtful, Pace::Slow] {
            paces.learn(&launch(4), 9_000_000);
            assert!(paces.judge(&launch(4)) == verdict);
        }
    }
}
