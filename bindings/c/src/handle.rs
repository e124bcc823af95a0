//! Hands objects to C as numbers that only look like pointers.
//!
//! Invariant: no number is used twice, so a freed handle can never name a later object. A call holds its
//! object by an `Arc`, so another thread may free the handle meanwhile.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::error::clflow_status::{self, CLFLOW_BAD_HANDLE};
use crate::error::{Failure, Result, guard};
use crate::pointer::required;

pub(crate) trait Object: Any + Send + Sync {
    /// What errors call it.
    const KIND: &'static str;
}

struct Entry {
    kind: &'static str,
    object: Arc<dyn Any + Send + Sync>,
}

struct Table {
    /// The last number that was handed out.
    last: usize,
    entries: BTreeMap<usize, Entry>,
}

static TABLE: RwLock<Table> = RwLock::new(Table { last: 0, entries: BTreeMap::new() });

/// The body of a function that makes an object. It leaves null in `out` if it fails.
pub(crate) fn create<T: Object>(
    out: Option<&mut MaybeUninit<*mut T>>,
    make: impl FnOnce() -> Result<T>,
) -> clflow_status {
    guard(|| {
        let out = required(out, T::KIND)?.write(std::ptr::null_mut());
        let entry = Entry { kind: T::KIND, object: Arc::new(make()?) };
        let mut table = TABLE.write();
        let number = table.last.checked_add(1).ok_or_else(|| Failure::refused("no handles are left"))?;
        table.last = number;
        table.entries.insert(number, entry);
        *out = std::ptr::without_provenance_mut(number);
        Ok(())
    })
}

pub(crate) fn get<T: Object>(handle: *const T) -> Result<Arc<T>> {
    let table = TABLE.read();
    let fault = match table.entries.get(&handle.addr()) {
        Some(entry) => match entry.object.clone().downcast() {
            Ok(object) => return Ok(object),
            Err(_) => format!("is that of a {}", entry.kind),
        },
        None if handle.is_null() => "is null".into(),
        None if handle.addr() <= table.last => "has been freed".into(),
        None => "did not come from clflow".into(),
    };
    Err(Failure::new(CLFLOW_BAD_HANDLE, format!("the {} handle {fault}", T::KIND)))
}

pub(crate) fn free<T: Object>(handle: *const T) -> Result {
    // Holding it keeps its destructor from running under the table's lock.
    let _object = get(handle)?;
    let removed = TABLE.write().entries.remove(&handle.addr());
    // If another thread came first, this now says so.
    removed.map_or_else(|| get(handle).map(drop), |_| Ok(()))
}
