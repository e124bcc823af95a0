//! What is known of each model of device, in memory and on disk.
//!
//! A model's file is replaced by an atomic rename, after merging with what it holds by then, so a
//! reader never sees half of one. The files are only a shortcut: one that cannot be read counts as
//! empty, and one that cannot be written is no error.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::calibrate::{Calibration, calibrate};
use super::measure::{FunctionTime, Measured};
use crate::graph::{HostCall, HostResult};
use crate::opencl::{self, Context};
use crate::plan::Machine;
use crate::plan::cost::{Key, Timings};
use crate::types::temporary;

/// Changes with the format, and with what a key or a time means.
const FOLDER: &str = "costs-1";
const MOST_SAMPLES: usize = 4096;
const MOST_BYTES: u64 = 4 << 20;

/// The contents of a file.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    calibration: Option<Calibration>,
    timings: Timings,
}

#[derive(Debug)]
struct Model {
    calibration: Option<Calibration>,
    timings: Arc<Timings>,
    path: Option<PathBuf>,
    unsaved: BTreeMap<Key, f64>,
}

type WeakFunction = Weak<dyn Fn(&mut HostCall<'_>) -> HostResult + Send + Sync>;

#[derive(Debug, Default)]
struct Known {
    models: FxHashMap<String, Model>,
    /// A closure has no name that another process would know. The handle keeps its address its own.
    functions: FxHashMap<usize, (WeakFunction, f64)>,
}

/// The costs that the pipelines of one runtime share.
#[derive(Debug)]
pub(crate) struct Store {
    on_disk: bool,
    known: Mutex<Known>,
}

/// A driver may give a CPU device any number of the cores.
fn model_of(device: &opencl::Device) -> String {
    format!("{}\n{}", device.fingerprint(), device.capabilities().compute_units)
}

impl Store {
    pub fn new(on_disk: bool) -> Self {
        Self { on_disk, known: Mutex::default() }
    }

    fn with_model<T>(&self, context: &Context, device: usize, act: impl FnOnce(&mut Model) -> T) -> T {
        let mut known = self.known.lock();
        act(known.models.entry(model_of(&context.devices()[device])).or_insert_with_key(|name| {
            let file = format!("{}.json", &blake3::hash(name.as_bytes()).to_hex()[..32]);
            let path = context.cache_dir().filter(|_| self.on_disk).map(|dir| dir.join(FOLDER).join(file));
            let Record { calibration, timings } = path.as_deref().and_then(load).unwrap_or_default();
            Model { calibration, timings: Arc::new(timings), path, unsaved: BTreeMap::new() }
        }))
    }

    /// Adds what is known to a machine that has the context's devices first.
    pub fn inform(&self, context: &Context, machine: &mut Machine) {
        for (index, device) in machine.devices.iter_mut().take(context.devices().len()).enumerate() {
            let (calibration, timings) =
                self.with_model(context, index, |model| (model.calibration, model.timings.clone()));
            let Calibration { speed, link, timing_us } = calibration.unwrap_or(Calibration::guess(device));
            device.speed = speed;
            device.link = link;
            machine.learned.timing_us.push(timing_us);
            machine.learned.is_calibrated.push(calibration.is_some());
            machine.learned.devices.push(timings);
        }
        let mut known = self.known.lock();
        known.functions.retain(|_, (function, _)| function.strong_count() > 0);
        machine.learned.functions =
            Arc::new(known.functions.iter().map(|(&address, &(_, micros))| (address, micros)).collect());
    }

    /// Measures each model that has not been, or every one `again`. A device that fails
    /// keeps the figures that it had.
    pub fn calibrate(&self, context: &Context, again: bool) {
        let devices = context.devices();
        for (index, device) in devices.iter().enumerate() {
            let repeats = devices[..index].iter().any(|earlier| model_of(earlier) == model_of(device));
            if repeats || !again && self.with_model(context, index, |model| model.calibration.is_some()) {
                continue;
            }
            match calibrate(context, index) {
                Ok(figures) => self.with_model(context, index, |model| {
                    model.calibration = Some(figures);
                    model.save(Some(figures));
                }),
                Err(error) => tracing::warn!(device = device.name(), %error, "cannot calibrate"),
            }
        }
    }

    pub fn add(&self, context: &Context, measured: &Measured) {
        for (&device, times) in &measured.kernels {
            self.with_model(context, device, |model| {
                let timings = Arc::make_mut(&mut model.timings);
                timings.update(times);
                timings.trim(16 * MOST_SAMPLES);
                model.unsaved.extend(times);
            });
        }
        let mut known = self.known.lock();
        for (&address, FunctionTime { function, micros }) in &measured.functions {
            known.functions.insert(address, (Arc::downgrade(function), *micros));
        }
    }

    pub fn save(&self) {
        let mut known = self.known.lock();
        known
            .models
            .values_mut()
            .filter(|model| !model.unsaved.is_empty())
            .for_each(|model| model.save(None));
    }
}

impl Model {
    fn save(&mut self, calibration: Option<Calibration>) {
        let unsaved = std::mem::take(&mut self.unsaved);
        let Some(path) = &self.path else { return };
        let mut record = load(path).unwrap_or_default();
        record.calibration = calibration.or(record.calibration).or(self.calibration);
        record.timings.update(&unsaved);
        record.timings.trim(MOST_SAMPLES);
        if let Err(error) = temporary::save_json(path, &record) {
            tracing::debug!(%error, "cannot save costs");
        }
    }
}

fn load(path: &Path) -> Option<Record> {
    fs::metadata(path).ok().filter(|metadata| metadata.is_file() && metadata.len() <= MOST_BYTES)?;
    let record: Record = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (record.calibration.is_none_or(Calibration::is_sound) && record.timings.is_sound()).then_some(record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_calibration_may_be_a_list_with_no_cost_of_timing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text =
            r#"{"calibration": [{"launch_us": 4}, {"gb_s": 50}], "timings": {"kernels": {}, "updates": 0}}"#;
        fs::write(&file, text).unwrap();
        let Calibration { speed, link, timing_us } = load(file.path()).unwrap().calibration.unwrap();
        assert_eq!((speed.launch_us, link.gb_s, timing_us), (4.0, 50.0, 0.0));
    }
}
