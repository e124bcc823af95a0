//! Finds which node's results each node reads, once runs and loops have settled.
//!
//! The work is walked twice, and so is each loop's body, so data that one run or round leaves for the
//! next is found too. Data that nothing writes has no feed: it stays wherever it was once needed.

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::graph::BufferIndex;
use crate::plan::ir::{Item, Region, Work, WorkId, WorkOp, ids};
use crate::plan::{Machine, cost};
use crate::types::Number;

/// As a writer, the caller, who gives new inputs to every run.
pub(super) const CALLER: u32 = u32::MAX;
/// Below this many loops, one round stands for all. Each level above doubles the walk.
const DEEPEST: usize = 3;
/// The writers that count for one access, so that many readers of many pieces do not make a square of feeds.
const MOST_WRITERS: usize = 32;

/// Data that moves if two nodes are at different sites.
#[derive(Clone, Copy, Debug)]
pub(super) struct Feed {
    pub from: u32,
    pub to: u32,
    pub buffer: BufferIndex,
    /// Feeds of the same data from the same node have the same number.
    pub piece: u32,
    pub bytes: f64,
    /// How often in a run.
    pub times: f64,
    /// How many nodes read the same, so that one transfer may serve them all.
    pub readers: f64,
    /// Whether the reader goes on to change it.
    pub in_place: bool,
    /// Whether it was written in an earlier block, round or run.
    pub carried: bool,
}

/// The node that last wrote some elements, and the value that `blocks` had then.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LastWrite {
    node: u32,
    block: u32,
}

struct FeedSearch<'d> {
    work: &'d Work,
    follows: &'d dyn Fn(usize) -> bool,
    values: Vec<Number>,
    /// By buffer.
    writers: Vec<RangeMap<usize, LastWrite>>,
    /// How many blocks the walk has entered.
    blocks: u32,
    /// Each with the element where it starts.
    feeds: Vec<(Feed, usize)>,
}

/// Nodes that follow the data are in no feed: their readers are fed by their sources.
pub(super) fn feeds(work: &Work, machine: &Machine, follows: &dyn Fn(usize) -> bool) -> Vec<Feed> {
    let writers = vec![RangeMap::new(); work.buffers.len()];
    let mut walk = FeedSearch {
        work,
        follows,
        values: cost::values(work, machine),
        writers,
        blocks: 0,
        feeds: Vec::new(),
    };

    for weight in [0.0, 1.0] {
        for (id, buffer) in work.buffer_ids().zip(&work.buffers) {
            if work.buffer(buffer.tile_of().unwrap_or(id)).role.input && buffer.len > 0 {
                walk.writers[id.index()].insert(0..buffer.len, LastWrite { node: CALLER, block: 0 });
            }
        }
        walk.region(work.body(), weight, 0);
    }
    let mut feeds = walk.feeds;
    feeds.sort_by_key(|(feed, start)| (feed.to, feed.from, feed.buffer, *start));
    feeds.dedup_by(|(next, next_start), (kept, start)| {
        let same = (next.to, next.from, next.buffer, next_start) == (kept.to, kept.from, kept.buffer, start);
        kept.times += if same { next.times } else { 0.0 };
        same
    });
    let mut readers = FxHashMap::default();
    for (feed, start) in &feeds {
        let piece = readers.len() as u32;
        readers.entry((feed.from, feed.buffer, *start)).or_insert((piece, 0.0)).1 += 1.0;
    }
    let share = |(feed, start): (Feed, _)| {
        let (piece, readers) = readers[&(feed.from, feed.buffer, start)];
        Feed { piece, readers, ..feed }
    };
    feeds.into_iter().map(share).collect()
}

impl FeedSearch<'_> {
    fn region(&mut self, region: &Region, weight: f64, depth: usize) {
        for item in region.items() {
            match item {
                Item::Block(nodes) => {
                    self.blocks += 1;
                    ids(nodes).for_each(|id| self.node(id, weight));
                }
                Item::Control(id) => {
                    let control = self.work.node(*id);
                    let parts = cost::first_and_later(control, &self.values, weight, depth < DEEPEST);
                    for &weight in &parts {
                        control
                            .regions()
                            .for_each(|inner| self.region(inner, weight, depth + parts.len() - 1));
                    }
                }
            }
        }
    }

    fn node(&mut self, id: WorkId, times: f64) {
        let node = self.work.node(id);
        let accesses = self.work.accesses(id);
        if let WorkOp::Swap = node.op {
            return self.writers.swap(accesses[0].buffer.index(), accesses[1].buffer.index());
        }
        let follows = (self.follows)(id.index());
        let mut source = None;
        let accesses = || accesses.iter().filter(|access| node.touches_data() && !access.range().is_empty());
        for access in accesses().filter(|access| access.mode.needs_contents()) {
            let buffer = access.buffer;
            let range = access.range();
            for (written, &last) in self.writers[buffer.index()].overlapping(&range).take(MOST_WRITERS) {
                source.get_or_insert(last);
                if !follows && times > 0.0 && last.node != id.0 {
                    let common = written.start.max(range.start)..written.end.min(range.end);
                    let bytes = (common.len() * self.work.buffer(buffer).ty.size()) as f64;
                    let feed = Feed {
                        from: last.node,
                        to: id.0,
                        buffer,
                        piece: 0,
                        bytes,
                        times,
                        readers: 1.0,
                        in_place: access.mode.writes(),
                        carried: last.block != self.blocks,
                    };
                    self.feeds.push((feed, common.start));
                }
            }
        }
        for access in accesses().filter(|access| access.mode.writes()) {
            let writers = &mut self.writers[access.buffer.index()];
            match if follows { source } else { Some(LastWrite { node: id.0, block: self.blocks }) } {
                Some(writer) => writers.insert(access.range(), writer),
                None => writers.remove(access.range()),
            }
        }
    }
}
