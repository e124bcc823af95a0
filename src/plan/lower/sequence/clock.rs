//! Vector clocks over the queues of one device.

use smallvec::SmallVec;

/// No step, task or group.
pub(super) const NONE: u32 = u32::MAX;

/// For some queues, the latest step of one group that is known to be over.
pub(super) type Clock = SmallVec<[(u8, u32); 2]>;

pub(super) fn knows(clock: &Clock, queue: u8, step: u32) -> bool {
    clock.iter().any(|&(known, latest)| known == queue && latest >= step)
}

pub(super) fn learn(clock: &mut Clock, other: &[(u8, u32)]) {
    for &(queue, step) in other {
        match clock.iter_mut().find(|(known, _)| *known == queue) {
            Some((_, latest)) => *latest = step.max(*latest),
            None => clock.push((queue, step)),
        }
    }
}
