//! A context's error handlers.
//!
//! Invariant: a handler runs on a thread of the application, never inside the driver. Messages that a
//! driver sends on its own threads are parked until the context next fails or waits.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Error;
use super::registry::unique_id;
use crate::types::panic::catch;

const MAX_PARKED_NOTICES: usize = 256;

/// Drivers' messages, each with the key of its context. A driver may call back after the context is
/// gone, so it is given a key and not a pointer.
static NOTICES: Mutex<VecDeque<(usize, String)>> = Mutex::new(VecDeque::new());
static ANY_NOTICES: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// Names one error handler, for [`Context::remove_error_handler`](super::Context::remove_error_handler).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandlerId(u64);

type Handler = Arc<dyn Fn(&Error) + Send + Sync>;

pub(super) struct Handlers {
    key: usize,
    list: Mutex<Vec<(HandlerId, Handler)>>,
}

impl Default for Handlers {
    fn default() -> Self {
        Self { key: unique_id() as usize, list: Mutex::default() }
    }
}

impl Handlers {
    pub fn add(&self, handler: Handler) -> HandlerId {
        let id = HandlerId(unique_id());
        self.list.lock().push((id, handler));
        id
    }

    pub fn remove(&self, id: HandlerId) -> bool {
        let removed = self.list.lock().extract_if(.., |(other, _)| *other == id).next();
        removed.is_some()
    }

    /// The `user_data` that goes with [`park_notice`].
    pub fn key(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.key)
    }

    /// Shows `error` to every handler and hands it back.
    pub fn report(&self, error: Error) -> Error {
        self.deliver_notices();
        self.show(&error);
        error
    }

    pub fn deliver_notices(&self) {
        if ANY_NOTICES.load(Relaxed) {
            for message in self.take_notices() {
                self.show(&Error::Notice(message));
            }
        }
    }

    fn take_notices(&self) -> Vec<String> {
        let mut parked = NOTICES.lock();
        let (mine, others): (VecDeque<_>, _) = parked.drain(..).partition(|(key, _)| *key == self.key);
        *parked = others;
        ANY_NOTICES.store(!parked.is_empty(), Relaxed);
        mine.into_iter().map(|(_, message)| message).collect()
    }

    fn show(&self, error: &Error) {
        // A handler whose own call fails would otherwise recurse without end.
        if IN_HANDLER.replace(true) {
            return;
        }
        let handlers = self.list.lock().clone();
        for (_, handler) in handlers {
            // The failed call must return, since its caller may have transfers to drain.
            if catch(move || handler(error)).is_err() {
                tracing::warn!("an error handler panicked while handling: {error}");
            }
        }
        IN_HANDLER.set(false);
    }
}

impl Drop for Handlers {
    fn drop(&mut self) {
        self.take_notices();
    }
}

/// The callback of `clCreateContext`.
pub(super) unsafe extern "C" fn park_notice(
    message: *const c_char,
    private: *const c_void,
    _: usize,
    key: *mut c_void,
) {
    if message.is_null() {
        return;
    }
    // SAFETY: the driver passes a C string that lives until this callback returns.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy().trim().to_owned();
    let mut parked = NOTICES.lock();
    if parked.len() == MAX_PARKED_NOTICES {
        parked.pop_front();
    }
    // Oclgrind passes the user's data where its own belongs.
    parked.push_back((if key.is_null() { private.addr() } else { key.addr() }, message));
    ANY_NOTICES.store(true, Relaxed);
}
