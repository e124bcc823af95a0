//! The few calls that ranks need of MPI, so that nothing else depends on the `mpi` feature.

/// Names an operation that was started, until [`Wire::finished`] reports it.
pub(super) type Request = u64;

/// Each slice has at most `i32::MAX` bytes.
#[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI reads them"))]
pub(super) enum WireOperation<'a> {
    Send {
        to: usize,
        tag: u32,
        bytes: &'a [u8],
    },
    Receive {
        from: usize,
        tag: u32,
        bytes: &'a mut [u8],
    },
    /// Copies rank 0's bytes to the others.
    Broadcast(&'a mut [u8]),
    /// Finds the greatest of the ranks' words at each index.
    Max {
        own: &'a [u64],
        all: &'a mut [u64],
    },
    /// Lays the ranks' bytes, which are equally many, end to end.
    Gather {
        own: &'a [u8],
        all: &'a mut [u8],
    },
}

/// One communicator. Only [`take`](Self::take) and [`duplicate`](Self::duplicate) wait, and only for
/// what the other side has begun.
pub(super) trait Wire: Send {
    fn rank(&self) -> usize;
    fn ranks(&self) -> usize;
    fn largest_tag(&self) -> u32;
    /// Another communicator for the same ranks, which must all call this.
    fn duplicate(&self) -> Box<dyn Wire>;

    /// # Safety
    ///
    /// The operation's slices must be treated as still borrowed until it is finished.
    unsafe fn start(&mut self, operation: WireOperation<'_>) -> Request;

    /// Moves the operations along, and returns those that are over.
    fn finished(&mut self) -> Vec<Request>;
    /// A message with this tag and its sender, if one has arrived.
    fn take(&mut self, tag: u32) -> Option<(usize, Vec<u8>)>;
}
