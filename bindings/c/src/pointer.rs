//! Reads and writes through C's pointers, and refuses those that are null.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::path::Path;

use crate::error::{Failure, Result};

/// Null, or a string that lasts for the call. Only C can make one that is not null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    pub(crate) const NULL: Self = Self(std::ptr::null());

    fn bytes(&self) -> Option<&CStr> {
        // SAFETY: the caller of the library vouches for a string that is not null.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    /// `name` is what the header calls it.
    pub(crate) fn optional(&self, name: &str) -> Result<Option<&str>> {
        let text = self.bytes().map(CStr::to_str).transpose();
        text.map_err(|_| Failure::refused(format!("`{name}` is not UTF-8")))
    }

    pub(crate) fn get(&self, name: &str) -> Result<&str> {
        required(self.optional(name)?, name)
    }

    /// On Unix a path may be any bytes.
    pub(crate) fn path(&self, name: &str) -> Result<&Path> {
        #[cfg(unix)]
        let path: &std::ffi::OsStr =
            std::os::unix::ffi::OsStrExt::from_bytes(required(self.bytes(), name)?.to_bytes());
        #[cfg(not(unix))]
        let path = self.get(name)?;
        Ok(Path::new(path))
    }
}

pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Failure::refused(format!("`{name}` is null")))
}

/// Gives a result that the caller need not ask for.
pub(crate) fn give<T>(out: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

/// An array, whose pointer may be null if it is empty.
///
/// # Safety
/// Unless it is null, `start` must point to `count` values that do not change for `'a`.
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    required((!start.is_null()).then_some(()), name)?;
    if std::alloc::Layout::array::<T>(count).is_err() {
        return Err(Failure::refused(format!("`{name}` cannot have {count} elements")));
    }
    // SAFETY: it is not null, its size is possible, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// Copies `values` to the caller's array, and their count to `count`. With no array it gives only the count.
///
/// # Safety
/// Unless it is null, `start` must have room for `capacity` values.
pub(crate) unsafe fn give_array<T: Copy>(
    values: &[T],
    start: *mut T,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
    what: &str,
) -> Result {
    let wants_only_count = start.is_null() && capacity == 0 && count.is_some();
    give(count, values.len());
    if wants_only_count || values.is_empty() {
        return Ok(());
    }
    if start.is_null() {
        return Err(Failure::refused(format!("the array for the {what} is null")));
    }
    if capacity < values.len() {
        return Err(Failure::refused(format!("there are {} {what}, but room for {capacity}", values.len())));
    }
    // SAFETY: there is room, and `values` are the library's own, so they do not overlap it.
    unsafe { start.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
    Ok(())
}

pub(crate) fn to_c(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no NUL is left")
}
