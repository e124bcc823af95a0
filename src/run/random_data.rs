//! Fills a device's memory with random elements, on which two ways to compute a result can be compared.
//!
//! Whether a compiler fuses a product into a sum, or divides by a constant another way, shows in the last
//! bits of nearly every result from random data.

use std::ops::Range;

use bytemuck::cast_slice;

use crate::opencl::{Memory, Queue, Result};
use crate::types::ElementType;

/// Buffers repeat a random pattern of this many elements. It is prime, so that rows differ.
const PATTERN: usize = 131_071;
/// Results come to the host in parts of this many bytes.
const PART: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(super) enum Data {
    /// These keep roots and logarithms finite, and a NaN would hide a difference.
    Positive,
    Signed,
}

impl Data {
    pub const ALL: [Self; 2] = [Self::Positive, Self::Signed];

    /// The same memories in the same order always get the same contents.
    pub fn fill<'m>(
        self,
        queue: &Queue,
        memories: impl IntoIterator<Item = (&'m Memory, ElementType)>,
    ) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(self as u64);
        for (memory, ty) in memories {
            let bytes = memory.size();
            let pattern = random(ty, PATTERN.min(bytes / ty.size()), self, &mut rng);
            queue.write_blocking(memory, 0, &pattern)?;
            let mut filled = pattern.len();
            while filled < bytes {
                let more = filled.min(bytes - filled);
                queue.copy(memory, 0, memory, filled, more, &[], false)?;
                filled += more;
            }
        }
        queue.finish()
    }
}

/// Adds some of a memory's bytes to a digest.
pub(super) fn digest(
    queue: &Queue,
    memory: &Memory,
    bytes: Range<usize>,
    hasher: &mut blake3::Hasher,
) -> Result<()> {
    let mut room = vec![0_u8; PART.min(bytes.len())];
    for start in bytes.clone().step_by(PART) {
        let part = &mut room[..PART.min(bytes.end - start)];
        queue.read_blocking(memory, start, part)?;
        hasher.update(part);
    }
    Ok(())
}

/// The bytes of some random elements. No integer is zero, since a kernel may divide by it.
fn random(ty: ElementType, len: usize, data: Data, rng: &mut fastrand::Rng) -> Vec<u8> {
    if !ty.is_number() {
        let mut bytes = vec![0; len * ty.size()];
        let slots = ty.slots();
        for element in bytes.chunks_exact_mut(ty.size()) {
            for &(offset, ty) in &slots {
                element[offset..][..ty.size()].copy_from_slice(&random(ty, 1, data, rng));
            }
        }
        return bytes;
    }
    let floats = (0..len).map(|_| match data {
        Data::Positive => 0.25 + rng.f64(),
        Data::Signed => 4.0 * rng.f64() - 2.0,
    });
    match ty {
        ElementType::F64 => cast_slice(&floats.collect::<Vec<_>>()).to_vec(),
        ElementType::F32 => cast_slice(&floats.map(|value| value as f32).collect::<Vec<_>>()).to_vec(),
        ElementType::F16 => cast_slice(&floats.map(half::f16::from_f64).collect::<Vec<_>>()).to_vec(),
        _ => (0..len).flat_map(|_| rng.u64(1..128).to_le_bytes().into_iter().take(ty.size())).collect(),
    }
}
