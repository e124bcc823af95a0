//! The few calls that ranks need of MPI, so that nothing else depends on the `mpi` feature.

/// Names an operation that was started, until [`Wire::finished`] reports it.
pub(super) type Request = u64;

/// One communicator. Only [`take`](Self::take) and [`duplicate`](Self::duplicate) wait, and only for
/// what the other side has begun.
///
/// The unsafe calls start an operation on at most `i32::MAX` bytes. Those must stay allocated until it
/// is finished, with no other writer, nor any reader if the operation writes them.
pub(super) trait Wire: Send {
    fn rank(&self) -> usize;
    fn ranks(&self) -> usize;
    fn largest_tag(&self) -> u32;
    /// Another communicator for the same ranks, which must all call this.
    fn duplicate(&self) -> Box<dyn Wire>;

    unsafe fn send(&mut self, to: usize, tag: u32, bytes: *const [u8]) -> Request;
    unsafe fn receive(&mut self, from: usize, tag: u32, bytes: *mut [u8]) -> Request;
    /// Copies rank 0's bytes to the others.
    unsafe fn broadcast(&mut self, bytes: *mut [u8]) -> Request;
    /// Finds the greatest of the ranks' words at each index.
    unsafe fn max(&mut self, own: *const [u64], all: *mut [u64]) -> Request;
    /// Lays the ranks' bytes, which are equally many, end to end.
    unsafe fn gather(&mut self, own: *const [u8], all: *mut [u8]) -> Request;

    /// Moves the operations along, and returns those that are over.
    fn finished(&mut self) -> Vec<Request>;
    /// A message with this tag and its sender, if one has arrived.
    fn take(&mut self, tag: u32) -> Option<(usize, Vec<u8>)>;
}
