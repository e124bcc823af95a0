//! A value that is made on first use.

use std::sync::OnceLock;

use parking_lot::ReentrantMutex;

use super::Result;

/// A value that is made once, by a call that may fail and can then be tried again.
pub(super) struct Lazy<T> {
    value: OnceLock<T>,
    /// Re-entrant because a failure runs the error handlers, which may use the context.
    making: ReentrantMutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), making: ReentrantMutex::new(()) }
    }
}

impl<T> Lazy<T> {
    pub fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let _making = self.making.lock();
        match self.value.get() {
            Some(value) => Ok(value),
            None => make().map(|value| self.value.get_or_init(|| value)),
        }
    }
}
