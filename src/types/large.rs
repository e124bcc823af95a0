//! Allocation of arrays that may hold millions of items.
//!
//! Declaring or planning a node takes less time than faulting in the memory for it, so large arrays
//! ask for huge pages.

/// A smaller array is unlikely to span a whole huge page.
const LARGE: usize = 2 << 20;

/// Asks for huge pages under memory that is about to be filled. Contents do not change.
pub(crate) fn advise(start: *mut u8, bytes: usize) {
    #[cfg(all(target_os = "linux", not(miri)))]
    if bytes >= LARGE {
        // A multiple of every page size.
        let skipped = start.align_offset(64 << 10);
        let (start, bytes) = (start.wrapping_add(skipped), (bytes - skipped) & !((64 << 10) - 1));
        // SAFETY: this advice changes neither the contents nor the validity of any memory.
        unsafe { libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE) };
    }
    #[cfg(not(all(target_os = "linux", not(miri))))]
    let _ = (start, bytes, LARGE);
}

/// As [`Vec::with_capacity`].
pub(crate) fn with_capacity<T>(capacity: usize) -> Vec<T> {
    let mut list = Vec::<T>::with_capacity(capacity);
    advise(list.as_mut_ptr().cast(), capacity * size_of::<T>());
    list
}

/// As [`slice::to_vec`].
pub(crate) fn copy_of<T: Copy>(items: &[T]) -> Vec<T> {
    let mut list = with_capacity(items.len());
    list.extend_from_slice(items);
    list
}

/// As [`Vec::push`], for a list that is `expected` to get at least so long. Room is made first, so the
/// item goes from registers straight to its place.
#[inline(always)]
pub(crate) fn push<T>(list: &mut Vec<T>, expected: usize, item: impl FnOnce() -> T) {
    if list.len() == list.capacity() {
        grow(list, expected);
    }
    let len = list.len();
    list.spare_capacity_mut()[0].write(item());
    // SAFETY: the element at `len` is within the capacity, and was just written.
    unsafe { list.set_len(len + 1) };
}

#[cold]
fn grow<T>(list: &mut Vec<T>, expected: usize) {
    let more = expected.saturating_sub(list.len()).max(list.len()).max(4);
    if (list.len() + more) * size_of::<T>() < LARGE {
        return list.reserve_exact(more);
    }
    let mut larger = with_capacity(list.len() + more);
    larger.append(list);
    *list = larger;
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_keeps_its_items_as_it_outgrows_small_pages() {
        let mut list = Vec::new();
        (0..600_000u64).for_each(|item| super::push(&mut list, 100, || item));
        assert!(list.into_iter().eq(0..600_000));
    }
}
