//! Sums up the accesses of nodes that become one, as in a fused launch or a loop.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use crate::graph::{Access, BufferIndex, Catalog, Mode};

/// Takes nodes in an order in which they could run.
#[derive(Default)]
pub(crate) struct AccessSum {
    buffers: BTreeMap<BufferIndex, Ranges>,
    tokens: BTreeMap<BufferIndex, Mode>,
}

#[derive(Default)]
struct Ranges {
    /// Read, or partly written, before anything replaces them.
    needed: RangeSet<usize>,
    written: RangeSet<usize>,
    /// Both of those together, so that reading it all again takes no look at each piece.
    seen: RangeSet<usize>,
}

impl AccessSum {
    pub fn add(&mut self, catalog: &Catalog, accesses: &[Access]) {
        for access in accesses {
            if catalog.buffer(access.buffer).len == 0 {
                let mode = self.tokens.entry(access.buffer).or_insert(access.mode);
                *mode = if *mode == access.mode { *mode } else { Mode::ReadWrite };
                continue;
            }
            let Ranges { needed, seen, .. } = self.buffers.entry(access.buffer).or_default();
            if access.mode.needs_contents() && !access.range().is_empty() {
                needed.extend(seen.gaps(&access.range()));
                seen.insert(access.range());
            }
        }
        for access in accesses.iter().filter(|access| access.mode.writes() && !access.range().is_empty()) {
            let Ranges { written, seen, .. } = self.buffers.entry(access.buffer).or_default();
            written.insert(access.range());
            seen.insert(access.range());
        }
    }

    /// Whether the sum needs any of the buffer's old contents.
    pub fn needs(&self, buffer: BufferIndex) -> bool {
        self.buffers.get(&buffer).is_some_and(|ranges| !ranges.needed.is_empty())
    }

    pub fn forget(&mut self, buffer: BufferIndex) {
        self.buffers.remove(&buffer);
    }

    /// Accesses that do not overlap, at least one for each buffer.
    pub fn finish(self) -> Vec<Access> {
        let mut all = Vec::new();
        for (buffer, Ranges { needed, written, .. }) in self.buffers {
            let start = all.len();
            let access = |mode| move |range| Access::new(buffer, mode, range);
            all.extend(needed.iter().flat_map(|range| written.gaps(range)).map(access(Mode::Read)));
            all.extend(needed.intersection(&written).map(access(Mode::ReadWrite)));
            all.extend(written.iter().flat_map(|range| needed.gaps(range)).map(access(Mode::Overwrite)));
            if all.len() == start {
                all.push(access(Mode::Read)(0..0));
            }
        }
        all.extend(self.tokens.into_iter().map(|(token, mode)| Access::new(token, mode, 0..0)));
        all
    }
}

/// The index of the first access to a buffer, for an argument to name.
pub(crate) fn position(accesses: &[Access], buffer: BufferIndex) -> u32 {
    accesses.iter().position(|access| access.buffer == buffer).expect("every buffer keeps an access") as u32
}
