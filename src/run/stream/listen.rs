//! Tells listeners of the reads and writes of a stream's buffers.

use super::buffer_record::{Listener, ListenerId, Notice};
use super::{Result, Stream};
use crate::graph::{Access, BufferId, BufferIndex, Mode, new_identity};
use crate::types::Site;

/// Listeners are called in the order added, by the call that enqueues the access. An access that both
/// reads and writes is heard by both kinds. The moves that the stream makes by itself are not heard.
impl Stream {
    /// Calls `listener` for each operation that reads `buffer`.
    pub fn on_read(
        &mut self,
        buffer: impl Into<BufferId>,
        listener: impl FnMut(&Notice<'_>) + Send + 'static,
    ) -> Result<ListenerId> {
        let reads = |mode| !matches!(mode, Mode::Write | Mode::Overwrite);
        Ok(self.listen(self.resolve(buffer)?, reads, Box::new(listener)))
    }

    /// Calls `listener` for each operation that writes `buffer`.
    pub fn on_write(
        &mut self,
        buffer: impl Into<BufferId>,
        listener: impl FnMut(&Notice<'_>) + Send + 'static,
    ) -> Result<ListenerId> {
        Ok(self.listen(self.resolve(buffer)?, Mode::writes, Box::new(listener)))
    }

    /// Removes that listener and no other. Returns whether it was there.
    pub fn remove_listener(&mut self, id: ListenerId) -> bool {
        let slot = self.slots.get_mut(id.0.index());
        slot.is_some_and(|slot| slot.listeners.extract_if(.., |listener| listener.id == id).count() > 0)
    }

    fn listen(
        &mut self,
        buffer: BufferIndex,
        hears: fn(Mode) -> bool,
        function: Box<dyn FnMut(&Notice<'_>) + Send>,
    ) -> ListenerId {
        let id = ListenerId(buffer, new_identity());
        self.slots[buffer.index()].listeners.push(Listener { id, hears, function });
        id
    }

    pub(super) fn notify(&mut self, operation: &str, access: &Access, site: Site) {
        let slot = &mut self.slots[access.buffer.index()];
        let notice = Notice { buffer: &slot.name, operation, mode: access.mode, range: access.range(), site };
        for listener in slot.listeners.iter_mut().filter(|listener| (listener.hears)(access.mode)) {
            (listener.function)(&notice);
        }
    }
}
