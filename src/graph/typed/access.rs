//! Typed uses of a buffer.

use std::ops::{Bound, Range, RangeBounds};

use crate::graph::{Access, Buffer, BufferUse, Mode, Pattern, ReduceOp};
use crate::types::{ElementType, Storable};

macro_rules! typed_access {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[must_use = "an access does nothing until a node takes it"]
        pub struct $name<T> {
            pub(crate) buffer: Buffer<T>,
            pub(crate) access: Access,
        }

        impl<T: Storable> $name<T> {
            #[inline(always)]
            pub(crate) fn untyped(self) -> BufferUse {
                BufferUse::typed(self.buffer.id(), self.access, ElementType::of::<T>())
            }
        }

        impl<T> $name<T> {
            #[inline]
            fn new(buffer: Buffer<T>, mode: Mode) -> Self {
                Self { access: Access::new(buffer.id, mode, 0..Access::TO_THE_END), buffer }
            }

            /// Covers only these elements, counted flat. A kernel still gets the whole buffer's
            /// pointer; a host function gets the slice.
            #[inline]
            pub fn range(self, range: impl RangeBounds<usize>) -> Self {
                Self { access: self.access.moved(self.access.buffer, bounds(&range)), ..self }
            }

            /// Promises that each work item touches only the element at its own global index, which
            /// lets the kernel be fused and split. Through a pointer to vectors, that is one vector.
            pub fn element(self) -> Self {
                Self { access: self.access.with_pattern(Some(Pattern::Element)), ..self }
            }
        }
    };
}

typed_access! {
    /// An access that only reads. A host function gets a `&[T]`.
    Read
}
typed_access! {
    /// An access that may write. A host function gets a `&mut [T]`.
    Write
}
typed_access! {
    /// An access that only accumulates. A host function gets a `&mut [T]`.
    Reduce
}

impl<T> Read<T> {
    /// Promises that each work item reads at most `rows` rows (along the first axis) from its own,
    /// which lets the kernel be split over devices.
    pub fn halo(self, rows: usize) -> Self {
        Self { access: self.access.with_pattern(Some(Pattern::Halo(rows))), ..self }
    }
}

#[inline]
fn bounds(range: &impl RangeBounds<usize>) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => return start..Access::TO_THE_END,
    };
    start..end.min(Access::TO_THE_END - 1)
}

impl<T> Buffer<T> {
    /// Reads it.
    #[inline]
    pub fn read(self) -> Read<T> {
        Read::new(self, Mode::Read)
    }

    /// May change any of it; the rest stays as it was.
    #[inline]
    pub fn write(self) -> Write<T> {
        Write::new(self, Mode::Write)
    }

    /// Reads and changes it.
    #[inline]
    pub fn read_write(self) -> Write<T> {
        Write::new(self, Mode::ReadWrite)
    }

    /// Replaces all that the access covers without reading it, so the old contents need not travel.
    #[inline]
    pub fn overwrite(self) -> Write<T> {
        Write::new(self, Mode::Overwrite)
    }

    /// Only accumulates into it and never uses the value, so such nodes may run at once. They then
    /// get private copies, which start at the identity and are combined afterwards.
    pub fn reduce(self, op: ReduceOp) -> Reduce<T> {
        Reduce::new(self, Mode::Reduce(op))
    }
}
