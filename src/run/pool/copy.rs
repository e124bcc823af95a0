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
    #[inline]
    pub fn copy(&self, source: &[u8], target: &mut [u8]) {
        if source.len() < LARGE || self.threads() == 1 || source.len() != target.len() {
            return target.copy_from_slice(source);
        }
        let size = (source.len() / MOST_PIECES).next_multiple_of(LEAST_PIECE);
        let pieces: Vec<_> = source.chunks(size).zip(target.chunks_mut(size).map(Mutex::new)).collect();
        let no_preds = pieces.iter().map(|_| []).collect();
        Replay::new(Arc::new(no_preds), Vec::new()).run(self, &|piece| {
            let (source, target) = &pieces[piece as usize];
            target.lock().copy_from_slice(source);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_arrives_whatever_the_length() {
        let pool = Pool::new(3).unwrap();
        for len in [0, LARGE - 1, LARGE, 17 * LARGE + 5] {
            let (source, mut target): (Vec<_>, _) =
                ((0..len).map(|at| (at % 251) as u8).collect(), vec![255; len]);
            pool.copy(&source, &mut target);
            assert!(source == target, "{len}");
        }
    }
}
