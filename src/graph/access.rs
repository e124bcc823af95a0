//! How a node uses a buffer.

use std::fmt;
use std::ops::Range;

use super::BufferIndex;

/// What an access does with the elements that it covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Reads them.
    Read,
    /// May change any of them; the rest stay as they were.
    Write,
    /// Reads and may change them.
    ReadWrite,
    /// Replaces all of them, unread.
    Overwrite,
    /// Only accumulates into them.
    Reduce(ReduceOp),
    /// What the kernel's text shows. Failing that, `Read` if its parameter is constant, else `ReadWrite`.
    Inferred,
}

impl Mode {
    /// Whether the elements may change.
    #[inline]
    pub fn writes(self) -> bool {
        self != Self::Read
    }

    /// Whether the old contents must be in place.
    #[inline]
    pub(crate) fn needs_contents(self) -> bool {
        self != Self::Overwrite
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::ReadWrite | Self::Inferred => "read_write",
            Self::Overwrite => "overwrite",
            Self::Reduce(_) => "reduce",
        })
    }
}

/// How a `reduce` access accumulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Sums. Integers wrap.
    Add,
    /// Keeps the least.
    Min,
    /// Keeps the greatest.
    Max,
}

/// A promise about which elements each work item touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pattern {
    /// Only the element at its own global index, or the vector there if the parameter points to vectors.
    Element,
    /// Only rows at most this far from its own.
    Halo(usize),
}

/// One use of a range of one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub buffer: BufferIndex,
    pub mode: Mode,
    /// 0 for none, 1 for `Element`, then 2 more than a halo, and from `DIVIDED` on the position of an argument
    /// that its launch has a finding for. Packed to keep an access at 24 bytes.
    pattern: u16,
    /// The elements in each value that a kernel's parameter points to: 4 for a `float4*`.
    lanes: u8,
    pub start: usize,
    pub end: usize,
}

impl Access {
    /// As `end`, the buffer's length, until a node takes the access.
    pub const TO_THE_END: usize = usize::MAX;
    /// This leaves room for more arguments than any driver takes.
    const DIVIDED: u16 = u16::MAX - 4095;

    #[inline]
    pub fn new(buffer: BufferIndex, mode: Mode, range: Range<usize>) -> Self {
        Self { buffer, mode, pattern: 0, lanes: 1, start: range.start, end: range.end }
    }

    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    pub fn pattern(&self) -> Option<Pattern> {
        match self.pattern {
            0 | Self::DIVIDED.. => None,
            1 => Some(Pattern::Element),
            code => Some(Pattern::Halo(usize::from(code) - 2)),
        }
    }

    /// A halo too wide to record is no promise at all, which is always safe.
    pub fn with_pattern(self, pattern: Option<Pattern>) -> Self {
        let pattern = match pattern {
            None => 0,
            Some(Pattern::Element) => 1,
            Some(Pattern::Halo(rows)) => {
                u16::try_from(rows.saturating_add(2)).ok().filter(|&code| code < Self::DIVIDED).unwrap_or(0)
            }
        };
        Self { pattern, ..self }
    }

    /// The same, with the division that was found for this argument of its launch.
    pub fn divided_as(self, position: usize) -> Self {
        Self { pattern: u16::try_from(usize::from(Self::DIVIDED) + position).unwrap_or(0), ..self }
    }

    /// The position that [`divided_as`](Self::divided_as) was given.
    pub fn divided_argument(&self) -> Option<usize> {
        self.pattern.checked_sub(Self::DIVIDED).map(usize::from)
    }

    /// Whether it has a pattern, or a division that no pattern can express.
    pub fn is_divided(&self) -> bool {
        self.pattern != 0
    }

    pub fn lanes(&self) -> usize {
        self.lanes.into()
    }

    /// The same, through a pointer to vectors of `width`. Those of 3 take the room of 4.
    #[inline]
    pub fn with_width(self, width: usize) -> Self {
        Self { lanes: width.next_power_of_two() as u8, ..self }
    }

    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// The same use of other elements.
    pub fn moved(self, buffer: BufferIndex, range: Range<usize>) -> Self {
        Self { buffer, start: range.start, end: range.end, ..self }
    }

    /// Whether they differ only in their buffers, and in their ranges if they have no pattern.
    #[inline(always)]
    pub fn is_like(&self, other: &Self) -> bool {
        self.mode == other.mode
            && (self.pattern, self.lanes) == (other.pattern, other.lanes)
            && (self.pattern == 0 || self.range() == other.range())
    }

    /// The elements that both cover, if any.
    #[inline]
    pub fn overlap(&self, other: &Self) -> Option<Range<usize>> {
        let common = self.start.max(other.start)..self.end.min(other.end);
        (self.buffer == other.buffer && !common.is_empty()).then_some(common)
    }
}
