//! Works out how many bytes of each device's memory hold data that is still to be used.
//!
//! Contents are in use from the start of the event that first touches them to the end of the last
//! event that does before they are replaced.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::plan::Timeline;

/// For each device, the times at which its bytes in use change, each with the new number.
pub(super) fn in_use(timeline: &Timeline) -> Vec<Vec<(u64, u64)>> {
    let mut changes = vec![Vec::new(); timeline.machine.devices.len()];
    let mut close = |device: usize, (bytes, time): (Range<usize>, Range<u64>)| {
        changes[device].extend([(time.start, bytes.len() as i64), (time.end, -(bytes.len() as i64))]);
    };
    let mut live = FxHashMap::<(usize, u32), (Range<usize>, Range<u64>)>::default();
    for (_, event, step) in timeline.shown() {
        let Some(device) = step.site.device() else { continue };
        for touch in &step.touches {
            let new = (touch.bytes.clone(), event.start..event.end);
            let (bytes, time) = live.entry((device, touch.buffer)).or_insert(new.clone());
            let covers = touch.bytes.start <= bytes.start && bytes.end <= touch.bytes.end;
            if covers && !touch.mode.needs_contents() && time.end <= event.start {
                close(device, (std::mem::replace(bytes, new.0), std::mem::replace(time, new.1)));
            } else {
                *bytes = bytes.start.min(touch.bytes.start)..bytes.end.max(touch.bytes.end);
                *time = time.start.min(event.start)..time.end.max(event.end);
            }
        }
    }
    live.into_iter().for_each(|((device, _), contents)| close(device, contents));
    let levels = |(mut changes, &allocated): (Vec<(u64, i64)>, &u64)| {
        changes.sort_unstable();
        let mut level = 0;
        let each = |same: &[(u64, i64)]| {
            level += same.iter().map(|(_, change)| change).sum::<i64>();
            // Contents that were evicted in part still count whole, which can overstate the sum.
            (same[0].0, if allocated > 0 { allocated.min(level as u64) } else { level as u64 })
        };
        let mut levels: Vec<_> = changes.chunk_by(|a, b| a.0 == b.0).map(each).collect();
        levels.dedup_by_key(|(_, level)| *level);
        levels
    };
    changes.into_iter().zip(&timeline.allocated).map(levels).collect()
}
