//! What the caller's half of a stream keeps for each buffer: where its contents are, and who listens.

use std::ops::Range;
use std::sync::Arc;

use crate::graph::{BufferIndex, HostMemory, Mode};
use crate::opencl::Memory;
use crate::plan::state::residency::Residency;
use crate::types::Site;

/// What the caller's half knows of a buffer. It describes the data as it will be once all is over.
#[derive(Default)]
pub(super) struct BufferRecord {
    pub name: Arc<str>,
    residency: Residency,
    /// The length of a write to all of it at `sole`, if the residency has yet to hear of that.
    unrecorded: Option<usize>,
    /// A site that holds all of it, while no other holds any.
    pub sole: Option<Site>,
    /// Where its owner's memory is, if it was adopted.
    pub home: Option<Site>,
    pub listeners: Vec<Listener>,
}

impl BufferRecord {
    pub fn residency(&mut self) -> &mut Residency {
        if let Some((len, site)) = self.unrecorded.take().zip(self.sole) {
            self.residency.write(0..len, site);
        }
        &mut self.residency
    }

    /// `site` has written `range` of the buffer's `len` elements.
    #[inline]
    pub fn write(&mut self, range: Range<usize>, len: usize, site: Site) {
        if range.len() == len {
            self.sole = Some(site);
            self.unrecorded = Some(len);
        } else {
            self.residency().write(range, site);
            self.sole = None;
        }
    }

    /// How many of these elements a site holds.
    pub fn held_at(&self, range: &Range<usize>, site: Site) -> usize {
        if let Some(sole) = self.sole {
            return if sole == site { range.len() } else { 0 };
        }
        let pieces = self.residency.pieces(range).into_iter();
        pieces.filter(|(_, holders)| holders.sites.contains(&site)).map(|(piece, _)| piece.len()).sum()
    }
}

/// The memory of one copy of a buffer.
#[derive(Clone)]
pub(super) enum CopyMemory {
    Host(HostMemory),
    Device(Memory),
}

/// One copy of a buffer.
#[derive(Default)]
pub(super) struct BufferCopy {
    pub memory: Option<CopyMemory>,
    /// If set, it holds every element.
    pub whole: bool,
    /// If set, every element has been written at some time.
    pub initialized: bool,
    /// How many more uses it can have before its history is pruned.
    pub credit: usize,
}

/// One access to a buffer, as its listeners see it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Notice<'a> {
    /// The buffer's name.
    pub buffer: &'a str,
    /// The operation's name. That of the caller's own reads and writes is `get` or `set`.
    pub operation: &'a str,
    /// What it does with the elements.
    pub mode: Mode,
    /// Which they are.
    pub range: Range<usize>,
    /// Where it runs.
    pub site: Site,
}

/// Names a listener, for [`Stream::remove_listener`](super::Stream::remove_listener).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenerId(pub(super) BufferIndex, pub(super) u32);

pub(super) struct Listener {
    pub id: ListenerId,
    pub hears: fn(Mode) -> bool,
    pub function: Box<dyn FnMut(&Notice<'_>) + Send>,
}
