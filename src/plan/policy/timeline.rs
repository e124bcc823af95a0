//! When one processor is idle.
//!
//! Invariant: gaps are disjoint and in time order. They sit in a B-tree of fixed depth whose nodes know
//! their longest gap, so finding the first gap that fits does not scan the ones that are too short.

use super::network::{later, sooner};

/// The most items in a node of the tree. Four levels then hold millions of gaps, and a node is still quick to
/// scan.
const FANOUT: usize = 48;

/// A gap, or a group of them.
trait Idle: Sized {
    fn end(&self) -> f64;
    fn longest(&self) -> f64;
    /// The first start, from `ready` on, of a task of this length. Call only if [`Idle::may_hold`].
    fn find(&self, ready: f64, length: f64) -> Option<f64>;
    /// Takes the time that [`Idle::find`] offered. Returns the second half if this splits in two.
    fn take(&mut self, start: f64, length: f64, shortest: f64) -> Option<Self>;

    #[inline]
    fn may_hold(&self, ready: f64, length: f64) -> bool {
        self.longest() >= length && self.end() - ready >= length
    }
}

struct Gap {
    start: f64,
    end: f64,
}

impl Idle for Gap {
    fn end(&self) -> f64 {
        self.end
    }

    fn longest(&self) -> f64 {
        self.end - self.start
    }

    fn find(&self, ready: f64, _: f64) -> Option<f64> {
        Some(later(self.start, ready))
    }

    fn take(&mut self, start: f64, length: f64, shortest: f64) -> Option<Self> {
        let after = Self { start: sooner(start + length, self.end), end: self.end };
        if start - self.start < shortest {
            *self = after;
            return None;
        }
        self.end = start;
        (after.longest() >= shortest).then_some(after)
    }
}

/// Never empty.
struct GapTree<T> {
    items: Vec<T>,
    end: f64,
    longest: f64,
}

impl<T: Idle> GapTree<T> {
    fn new(items: Vec<T>) -> Self {
        let mut group = Self { items, end: 0.0, longest: 0.0 };
        group.summarise();
        group
    }

    fn summarise(&mut self) {
        self.end = self.items.last().map_or(0.0, T::end);
        self.longest = self.items.iter().map(T::longest).fold(0.0, later);
    }

    #[inline]
    fn first_ending_after(&self, ready: f64, length: f64) -> usize {
        self.items.partition_point(|item| item.end() - ready < length)
    }

    fn take_without_splitting(&mut self, start: f64, length: f64, shortest: f64) {
        let at = self.first_ending_after(start, length);
        let was_longest = self.items[at].longest() == self.longest;
        if let Some(second) = self.items[at].take(start, length, shortest) {
            self.items.insert(at + 1, second);
        }
        // The last gap of all is endless, and stays so.
        if self.end.is_finite() && (was_longest || at + 1 == self.items.len()) {
            self.summarise();
        }
    }
}

impl<T: Idle> Idle for GapTree<T> {
    fn end(&self) -> f64 {
        self.end
    }

    fn longest(&self) -> f64 {
        self.longest
    }

    #[inline]
    fn find(&self, ready: f64, length: f64) -> Option<f64> {
        let candidates = self.items[self.first_ending_after(ready, length)..].iter();
        candidates.filter(|item| item.may_hold(ready, length)).find_map(|item| item.find(ready, length))
    }

    fn take(&mut self, start: f64, length: f64, shortest: f64) -> Option<Self> {
        self.take_without_splitting(start, length, shortest);
        (self.items.len() > FANOUT).then(|| {
            let second = Self::new(self.items.split_off(FANOUT / 2));
            self.summarise();
            second
        })
    }
}

pub(super) struct Agenda {
    gaps: GapTree<GapTree<GapTree<GapTree<Gap>>>>,
    /// The end of the last task.
    free: f64,
    /// No gap before `free` is longer than this, or ends later than `last_gap_end`.
    longest_gap: f64,
    last_gap_end: f64,
    /// No task is shorter, so shorter gaps are not kept.
    shortest: f64,
}

impl Agenda {
    pub fn new(shortest: f64) -> Self {
        let all = GapTree::new(vec![Gap { start: 0.0, end: f64::INFINITY }]);
        let gaps = GapTree::new(vec![GapTree::new(vec![GapTree::new(vec![all])])]);
        Self { gaps, free: 0.0, longest_gap: 0.0, last_gap_end: 0.0, shortest }
    }

    /// The first time, from `ready` on, at which the processor is idle for `length`.
    #[inline]
    pub fn earliest(&self, ready: f64, length: f64) -> f64 {
        if length > self.longest_gap || self.last_gap_end - ready < length {
            return later(ready, self.free);
        }
        self.gaps.find(ready, length).unwrap_or(self.free)
    }

    /// Books a time that [`Agenda::earliest`] returned.
    pub fn book(&mut self, start: f64, length: f64) {
        self.gaps.take_without_splitting(start, length, self.shortest);
        if start >= self.free {
            if start - self.free >= self.shortest {
                self.longest_gap = later(self.longest_gap, start - self.free);
                self.last_gap_end = start;
            }
            self.free = start + length;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_same_gap_as_a_scan_of_every_task() {
        for shortest in [0, 1, 3] {
            let mut random = fastrand::Rng::with_seed(shortest.into());
            let mut timeline = Agenda::new(shortest.into());
            let mut busy: Vec<(f64, f64)> = Vec::new();
            for _ in 0..3000 {
                let ready = f64::from(random.u32(..20_000));
                let length = f64::from(random.u32(shortest..12));
                let mut start = ready;
                let mut at = 0;
                while at < busy.len() && start + length > busy[at].0 {
                    start = start.max(busy[at].1);
                    at += 1;
                }
                assert_eq!(timeline.earliest(ready, length), start);
                timeline.book(start, length);
                busy.insert(at, (start, start + length));
            }
        }
    }
}
