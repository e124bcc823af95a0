//! Keeps PoCL from aborting when one kernel runs at two sizes at once.
//!
//! PoCL compiles a kernel again for a wider grid or a first offset, and keeps the variants in one list
//! for the whole process. A launch that ends gives back the variant at the head of the list, not its
//! own, and an assertion fails if that one is idle. The head changes only when a launch needs a variant
//! other than it, so such a launch must not overlap any other of that kernel.
//!
//! Invariant: a launch that might change the head has its kernel to itself. Once a kernel's sizes have
//! all been seen, its launches overlap freely, unless some have an offset and some do not.

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::queue::WeakQueue;
use super::{NdRange, Queue};

/// Forgetting a shape only costs one more wait.
const MOST_SHAPES: usize = 4096;

/// By the kernel's name alone, since PoCL shares variants between programs that compile alike.
static KERNELS: LazyLock<Mutex<FxHashMap<String, Weak<Mutex<Variants>>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    program: u64,
    global: [usize; 3],
    local: Option<[usize; 3]>,
    offset: bool,
}

/// The launches of every kernel of one name. Hold its lock until the launch is enqueued.
#[derive(Default)]
pub(super) struct Variants {
    seen: FxHashSet<Shape>,
    last: Option<Shape>,
    /// The programs whose kernel has been launched without an offset, and with one.
    offsets: [FxHashSet<u64>; 2],
    /// The queues that may hold a launch.
    queues: Vec<WeakQueue>,
    /// Whether the only one of those may hold a launch that changes the head.
    changing: bool,
}

impl Variants {
    pub fn of(name: &str) -> Arc<Mutex<Self>> {
        let (mut all, fresh) = (KERNELS.lock(), Arc::default());
        match all.entry(name.to_owned()) {
            Entry::Occupied(mut known) => {
                return known.get().upgrade().unwrap_or_else(|| {
                    known.insert(Arc::downgrade(&fresh));
                    fresh
                });
            }
            Entry::Vacant(new) => _ = new.insert(Arc::downgrade(&fresh)),
        }
        all.retain(|_, variants| variants.strong_count() > 0);
        fresh
    }

    /// Waits for the launches that this one must not overlap, and says whether it is the first at its shape.
    pub fn admit(&mut self, queue: &Queue, program: u64, range: &NdRange) -> bool {
        let shape =
            Shape { program, global: range.global, local: range.local, offset: range.offset != [0; 3] };
        let is_first = self.last != Some(shape) && !self.seen.contains(&shape);
        let changes = self.record(shape);
        // Its own queue runs one command at a time.
        let joins = !self.queues.iter().any(|known| known.is(queue));
        if changes || joins && self.changing && self.seen.len() > 1 {
            self.queues.drain(..).filter(|other| !other.is(queue)).for_each(|other| other.finish());
            self.queues.push(queue.downgrade());
            self.changing = changes;
        } else if joins {
            self.queues.retain(WeakQueue::is_alive);
            self.queues.push(queue.downgrade());
        }
        is_first
    }

    /// Notes a launch, and says whether it might change the head.
    fn record(&mut self, shape: Shape) -> bool {
        let repeats_the_last = self.last.replace(shape) == Some(shape);
        if repeats_the_last {
            return false;
        }
        if self.seen.len() >= MOST_SHAPES {
            self.seen = FxHashSet::default();
            self.offsets = Default::default();
        }
        self.offsets[usize::from(shape.offset)].insert(shape.program);
        let is_new = self.seen.insert(shape);
        let mixes_offsets = self.offsets[usize::from(!shape.offset)].contains(&shape.program);
        is_new || mixes_offsets
    }
}
