//! Asks for huge pages under large buffers, since faulting in small ones takes longer than filling them.

/// Gives the advice for memory that is about to be filled. Contents do not change.
#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) fn advise(start: *mut u8, bytes: usize) {
    /// A smaller block cannot hold one.
    const HUGE_PAGE: usize = 2 << 20;
    /// A multiple of every size of small page.
    const ALIGNMENT: usize = 64 << 10;

    if bytes < HUGE_PAGE {
        return;
    }
    let skipped = start.align_offset(ALIGNMENT);
    let aligned_bytes = (bytes - skipped) / ALIGNMENT * ALIGNMENT;
    // SAFETY: this advice changes neither the contents nor the validity of any memory.
    unsafe { libc::madvise(start.wrapping_add(skipped).cast(), aligned_bytes, libc::MADV_HUGEPAGE) };
}

/// Other systems take no such advice.
#[cfg(not(all(target_os = "linux", not(miri))))]
pub(crate) fn advise(_start: *mut u8, _bytes: usize) {}
