//! What runs have shown about kernels and host functions, as plain data.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use serde::{Deserialize, Serialize};

use crate::graph::{Access, Argument, HostFunction, Launch, Symbol, Term};
use crate::plan::ir::Work;
use crate::types::Number;

/// The samples that are kept of one kernel. Every estimate looks through them all.
const MOST_SAMPLES: usize = 48;
/// The samples that one run may add for one size, so that a loop with a counter does not push out all the
/// rest.
const MOST_VARIANTS: usize = 16;
/// The variant that stands for all those of its size, where there were too many to keep.
const ANY: u64 = 0;
/// At least this part of a sample is the kernel's own.
const LEAST_UNTIMED: f64 = 0.25;

/// The part of a [`Machine`](crate::plan::Machine) that no file holds. It does not affect equality.
#[derive(Clone, Debug, Default)]
pub(crate) struct Learned {
    /// By device. Empty for a described machine.
    pub devices: Vec<Arc<Timings>>,
    /// By device, how many microseconds longer a kernel seems when it is timed. It may be negative.
    pub timing_us: Vec<f64>,
    /// By device, whether its speeds were measured rather than guessed from its size.
    pub is_calibrated: Vec<bool>,
    /// Microseconds for each host function, by [`address`].
    pub functions: Arc<FxHashMap<usize, f64>>,
    /// The runs that must repay opening a device and building for it. `None` makes those free.
    pub runs: Option<f64>,
    /// The least time of a kernel that has neither a measurement nor a hint.
    pub doubt_us: f64,
}

impl Learned {
    /// What a sample would have taken on a device, among other launches and with nobody timing it.
    pub fn untimed(&self, device: usize, sample: Sample) -> f64 {
        let added = self.timing_us.get(device).copied().unwrap_or(0.0);
        (sample.micros - added).max(LEAST_UNTIMED * sample.micros)
    }
}

impl PartialEq for Learned {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

pub(crate) fn address(function: &HostFunction) -> usize {
    Arc::as_ptr(function).addr()
}

/// Launches that are expected to take the same time on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    /// Stands for the program's text and options, and the kernel's name.
    kernel: u64,
    items: u64,
    /// Stands for the launch's shape, its buffers' lengths and its integers, which may count rounds.
    variant: u64,
}

impl Key {
    pub fn new(work: &Work, launch: &Launch, accesses: &[Access]) -> Self {
        let source = &work.programs[launch.program as usize].source;
        let mut hasher = FxHasher::default();
        (source.text_hash, &source.options, &launch.kernel).hash(&mut hasher);
        let kernel = hasher.finish();
        (&launch.global, &launch.local).hash(&mut hasher);
        for argument in &launch.arguments {
            match argument {
                Argument::Buffer(at) | Argument::Window(at) => {
                    accesses.get(*at as usize).map(|access| access.range().len()).hash(&mut hasher);
                }
                Argument::Scalar(scalar) if scalar.ty.is_none_or(|ty| !ty.is_float()) => {
                    scalar.lanes.iter().for_each(|lane| hash_term(work, lane, &mut hasher));
                }
                _ => {}
            }
        }
        Self { kernel, items: launch.work_items().max(1) as u64, variant: hasher.finish() | 1 }
    }

    /// The key of an upload of so many bytes.
    pub fn of_upload(bytes: usize) -> Self {
        Self { kernel: FxBuildHasher.hash_one("upload"), items: bytes as u64, variant: 1 }
    }

    /// Each `while` loop's counter, and the key under which its rounds are kept in place of a time.
    pub fn of_loops(work: &Work) -> impl Iterator<Item = (usize, Self)> {
        work.loops().filter(|(_, found)| found.is_while()).filter_map(|(_, found)| {
            // No pass changes the first program or buffer, so they stand for the graph and its size.
            let kernel = FxBuildHasher.hash_one((work.programs.first()?.source.text_hash, found.counter));
            let items = work.buffers.first()?.len.max(1) as u64;
            Some((found.counter as usize, Self { kernel, items, variant: 1 }))
        })
    }
}

fn hash_term(work: &Work, term: &Term, hasher: &mut FxHasher) {
    let mut add = |number: Number| number.to_f64().to_bits().hash(hasher);
    for symbol in term.symbols() {
        match symbol {
            Symbol::Number(number) => add(number),
            Symbol::Param { index, .. } => add(work.params[index as usize].value),
            Symbol::Unary(_) | Symbol::Binary(_) | Symbol::Element(_) => {}
        }
    }
}

/// The time of a launch that has the device to itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub items: u64,
    variant: u64,
    pub micros: f64,
}

/// The kernels that one model of device has run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Timings {
    /// Each kernel's samples, oldest first, and the value of `updates` when they last changed.
    kernels: FxHashMap<u64, (u64, Vec<Sample>)>,
    updates: u64,
}

impl Timings {
    pub fn is_empty(&self) -> bool {
        self.kernels.is_empty()
    }

    /// Whether every time is one that could have been measured.
    pub fn is_sound(&self) -> bool {
        let sound = |sample: &Sample| sample.items > 0 && (0.0..1e13).contains(&sample.micros);
        self.kernels.values().flat_map(|(_, samples)| samples).all(sound)
    }

    /// The sample most like a launch, and whether it is of that very launch.
    pub fn nearest(&self, key: Key) -> Option<(Sample, bool)> {
        let (_, samples) = self.kernels.get(&key.kernel)?;
        let distance = |sample: &&Sample| {
            let ratio = sample.items.max(key.items) as f64 / sample.items.min(key.items) as f64;
            (ratio.to_bits(), sample.variant != key.variant, sample.variant != ANY)
        };
        let best = *samples.iter().rev().min_by_key(distance)?;
        Some((best, best.items == key.items && [key.variant, ANY].contains(&best.variant)))
    }

    /// Replaces what was known of these launches.
    pub fn update(&mut self, measured: &BTreeMap<Key, f64>) {
        self.updates = self.updates.wrapping_add(1);
        let measured: Vec<_> = measured.iter().collect();
        for group in measured.chunk_by(|a, b| (a.0.kernel, a.0.items) == (b.0.kernel, b.0.items)) {
            let Key { kernel, items, .. } = *group[0].0;
            let mut new: Vec<_> =
                group.iter().map(|&(key, &micros)| Sample { items, variant: key.variant, micros }).collect();
            let crowded = new.len() > MOST_VARIANTS;
            if crowded {
                // The longest matter most, and the mean of the rest keeps the total right.
                new.sort_by(|a, b| b.micros.total_cmp(&a.micros));
                let median = new[new.len() / 2].micros;
                let long = new.iter().take(MOST_VARIANTS).take_while(|each| each.micros > 2.0 * median);
                let rest = new.split_off(long.count());
                let micros = rest.iter().map(|each| each.micros).sum::<f64>() / rest.len() as f64;
                new.push(Sample { items, variant: ANY, micros });
            }
            let (updated, samples) = self.kernels.entry(kernel).or_default();
            samples.retain(|old| {
                old.items != items || !crowded && new.iter().all(|each| each.variant != old.variant)
            });
            samples.extend(new);
            samples.drain(..samples.len().saturating_sub(MOST_SAMPLES));
            *updated = self.updates;
        }
    }

    /// Forgets the kernels that were measured longest ago, until at most `samples` are left.
    pub fn trim(&mut self, samples: usize) {
        let mut ages: Vec<_> =
            self.kernels.iter().map(|(&kernel, (updated, all))| (*updated, kernel, all.len())).collect();
        ages.sort_unstable();
        let mut kept = 0;
        for (_, kernel, len) in ages.into_iter().rev() {
            kept += len;
            if kept > samples {
                self.kernels.remove(&kernel);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(kernel: u64, items: u64, variant: u64) -> Key {
        Key { kernel, items, variant }
    }

    fn lookup(timings: &Timings, key: Key) -> Option<(f64, bool)> {
        timings.nearest(key).map(|(sample, exact)| (sample.micros, exact))
    }

    #[test]
    fn a_launch_finds_itself_or_else_the_nearest_size() {
        let mut timings = Timings::default();
        timings.update(&[(key(1, 10, 1), 5.0), (key(1, 10, 3), 50.0), (key(1, 1000, 5), 70.0)].into());
        timings.update(&[(key(1, 10, 1), 6.0)].into());
        assert_eq!(lookup(&timings, key(1, 10, 1)), Some((6.0, true)));
        assert_eq!(lookup(&timings, key(1, 10, 3)), Some((50.0, true)));
        assert_eq!(lookup(&timings, key(1, 400, 7)), Some((70.0, false)));
        assert_eq!(lookup(&timings, key(2, 10, 1)), None);
    }

    #[test]
    fn a_crowd_of_variants_keeps_its_outliers_and_old_kernels_go_first() {
        let mut timings = Timings::default();
        timings.update(&[(key(2, 1, 1), 1.0)].into());
        timings.update(&(1..1000).map(|at| (key(1, 8, at), if at == 7 { 900.0 } else { 2.0 })).collect());
        timings.trim(2);
        assert_eq!(lookup(&timings, key(1, 8, 7)), Some((900.0, true)));
        assert_eq!(lookup(&timings, key(1, 8, 9)), Some((2.0, true)));
        assert_eq!(lookup(&timings, key(2, 1, 1)), None);
    }
}
