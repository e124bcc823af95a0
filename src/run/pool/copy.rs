//! Copies large slices on several threads, since one core reaches a fraction of the memory's bandwidth.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Pool, Replay};

/// Less than this is over before another thread could help.
const LARGE: usize = 1 << 20;
/// Copying this much takes some microseconds, beside which handing out a piece costs nothing.
const LEAST_PIECE: usize = 64 << 10;
/// Several for each thread of a large machine, so that one that comes late still gets a share.
const MOST_PIECES: usize = 256;

impl Pool {
    /// As `copy_from_slice`. The caller does it all if the other threads are busy.
    ///
    /// A GPU fetches bytes that are still in the cores' caches at a fraction of its link's speed, so a large
    /// copy that `is_for_gpu` goes straight to memory.
    #[inline]
    pub fn copy(&self, source: &[u8], target: &mut [u8], is_for_gpu: bool) {
        if source.len() < LARGE || source.len() != target.len() {
            return target.copy_from_slice(source);
        }
        let copy = if is_for_gpu { copy_past_caches } else { <[u8]>::copy_from_slice };
        if self.threads() == 1 {
            return copy(target, source);
        }
        let size = (source.len() / MOST_PIECES).next_multiple_of(LEAST_PIECE);
        let pieces: Vec<_> = source.chunks(size).zip(target.chunks_mut(size).map(Mutex::new)).collect();
        let no_preds = pieces.iter().map(|_| []).collect();
        Replay::new(Arc::new(no_preds), Vec::new()).run(self, &|piece| {
            let (source, target) = &pieces[piece as usize];
            copy(&mut target.lock(), source);
        });
    }
}

#[cfg(target_arch = "x86_64")]
fn copy_past_caches(target: &mut [u8], source: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    let (head, blocks, tail) = bytemuck::pod_align_to_mut::<u8, __m128i>(target);
    let (source_head, rest) = source.split_at(head.len());
    let (source_blocks, source_tail) = rest.split_at(size_of_val(blocks));
    head.copy_from_slice(source_head);
    tail.copy_from_slice(source_tail);
    for (block, bytes) in blocks.iter_mut().zip(source_blocks.chunks_exact(size_of::<__m128i>())) {
        // SAFETY: the block is aligned and ours to write, and the fence below comes before any use of it.
        unsafe { _mm_stream_si128(block, bytemuck::pod_read_unaligned(bytes)) };
    }
    // SAFETY: every x86-64 processor has this instruction.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
fn copy_past_caches(target: &mut [u8], source: &[u8]) {
    target.copy_from_slice(source);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_arrives_whatever_the_length() {
        let pool = Pool::new(3).unwrap();
        for len in [0, LARGE - 1, LARGE, 17 * LARGE + 5] {
            let source: Vec<_> = (0..len).map(|at| (at % 251) as u8).collect();
            for is_for_gpu in [false, true] {
                // It starts at an odd address.
                let target = &mut vec![255; len + 3][3..];
                pool.copy(&source, target, is_for_gpu);
                assert!(source == target, "{len}");
            }
        }
    }
}
