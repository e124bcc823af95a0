//! The arguments of one call of a host function.
//!
//! The slices are sound because [`Graph::validate`](super::Graph::validate) refuses a host node whose
//! accesses overlap where one writes, and a plan orders every other conflicting use around the node.

use super::{Access, BufferInfo, Declarations, HostCall, HostError, HostMemory, NodeId};
use crate::types::Number;

/// One argument of a [`HostCall`], for reading.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum HostArg<'a> {
    /// The elements that an access covers, as native bytes.
    Buffer(BufferInfo<'a>, &'a [u8]),
    /// A scalar.
    Scalar(Number),
}

/// One argument of a [`HostCall`], for a function that may write. Bytes are native, and aligned for the
/// buffer's type.
#[derive(Debug)]
pub enum HostView<'a> {
    /// The elements that a `read` access covers.
    Read(BufferInfo<'a>, &'a [u8]),
    /// The elements that any other access covers.
    Write(BufferInfo<'a>, &'a mut [u8]),
    /// A scalar.
    Scalar(Number),
}

impl HostArg<'_> {
    /// Its values, whatever their type. A complex number gives its two parts, and a record each number in it.
    pub fn numbers(&self) -> Box<dyn ExactSizeIterator<Item = Number> + '_> {
        match *self {
            Self::Buffer(info, bytes) => Box::new(info.element_type().numbers(bytes)),
            Self::Scalar(value) => Box::new(std::iter::once(value)),
        }
    }
}

impl<'a> HostCall<'a> {
    /// `graph` and `node` are as the user declared them; `values` holds each param's value.
    ///
    /// # Safety
    ///
    /// `located` must start with one access for each of the node's, of the same type and length. For
    /// each, `memory[buffer]` must be aligned and initialised up to the end of its range, and for `'a`
    /// nothing else may write that range, or read it if the node's access writes.
    #[inline]
    pub(crate) unsafe fn new(
        graph: &'a Declarations,
        node: NodeId,
        located: &'a [Access],
        memory: &'a [HostMemory],
        values: &'a [Number],
    ) -> Self {
        Self { graph, node, located, memory, values }
    }

    /// The name of the node.
    pub fn node(&self) -> &str {
        self.graph.node_name(self.node)
    }

    /// Every argument in order, for reading.
    ///
    /// # Errors
    /// If the value of a scalar cannot be worked out.
    pub fn arguments(&self) -> Result<Vec<HostArg<'_>>, HostError> {
        let info = |access: &Access| BufferInfo { data: self.graph, id: access.buffer };
        let declared = self.graph.accesses(self.node).iter().enumerate();
        let mut all: Vec<_> =
            declared.map(|(index, access)| HostArg::Buffer(info(access), self.bytes(index))).collect();
        for (position, term) in &self.graph.node(self.node).options().scalars {
            all.insert(*position, HostArg::Scalar(term.evaluate(self.values)?));
        }
        Ok(all)
    }

    /// Every argument in order, each writable if its access writes.
    ///
    /// # Errors
    /// If the value of a scalar cannot be worked out.
    pub fn views(&mut self) -> Result<Vec<HostView<'_>>, HostError> {
        let mut all = Vec::new();
        for (index, access) in self.graph.accesses(self.node).iter().enumerate() {
            let info = BufferInfo { data: self.graph, id: access.buffer };
            all.push(if access.mode.writes() {
                // SAFETY: `new` vouches for the range, which no other access overlaps, and `&mut self`
                // rules out the slices of another call.
                HostView::Write(info, unsafe { &mut *self.raw(index) })
            } else {
                HostView::Read(info, self.bytes(index))
            });
        }
        for (position, term) in &self.graph.node(self.node).options().scalars {
            all.insert(*position, HostView::Scalar(term.evaluate(self.values)?));
        }
        Ok(all)
    }

    /// For every argument in order, whether it is an access whose range is computed by the run or was given
    /// to [`host_call`](super::Builder::host_call). Such a range may happen to cover the whole buffer.
    pub fn has_ranges(&self) -> Vec<bool> {
        let options = self.graph.node(self.node).options();
        let is_computed = |access| options.ranges.iter().any(|range| range.access == access);
        let has_range = |access| options.ranged_accesses.contains(&access) || is_computed(access);
        let mut all: Vec<_> = (0..self.graph.accesses(self.node).len()).map(has_range).collect();
        for (position, _) in &options.scalars {
            all.insert(*position, false);
        }
        all
    }

    fn raw(&self, access: usize) -> *mut [u8] {
        let size = self.graph.buffer(self.graph.accesses(self.node)[access].buffer).ty.size();
        let located = &self.located[access];
        let start = self.memory[located.buffer.index()].0.wrapping_add(located.start * size);
        std::ptr::slice_from_raw_parts_mut(start, located.range().len() * size)
    }

    /// What the node's access with this index covers.
    pub(crate) fn bytes(&self, access: usize) -> &[u8] {
        // SAFETY: `new` vouches for the range, and `&self` rules out a mutable slice.
        unsafe { &*self.raw(access) }
    }

    /// The same, if the access writes.
    pub(crate) fn bytes_mut(&mut self, access: usize) -> Option<&mut [u8]> {
        // SAFETY: `new` vouches for the range, and `&mut self` rules out any other slice.
        self.graph.accesses(self.node)[access].mode.writes().then(|| unsafe { &mut *self.raw(access) })
    }

    /// The value of each param.
    pub(crate) fn values(&self) -> &[Number] {
        self.values
    }
}

impl std::fmt::Debug for HostCall<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostCall").field("node", &self.node()).finish_non_exhaustive()
    }
}
