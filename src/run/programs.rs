//! Keeps the programs that a pipeline was built with.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Result;
use crate::opencl::{Context, Program};
use crate::types::Source;

/// The programs that a pipeline and its instances run, by source and device. Asking the context again
/// would read the headers again, which may have changed or gone.
#[derive(Clone, Default)]
pub(crate) struct BuiltPrograms(Arc<Mutex<FxHashMap<(Source, usize), Program>>>);

impl BuiltPrograms {
    /// Lets go of the programs that are not wanted, once there are more than the context keeps anyway.
    pub fn trim(&self, is_wanted: impl Fn(&Source) -> bool) {
        const MOST: usize = 64;
        let mut programs = self.0.lock();
        if programs.len() > MOST {
            programs.retain(|(source, _), _| is_wanted(source));
        }
    }

    pub fn get(&self, context: &Context, device: usize, source: &Source) -> Result<Program> {
        let key = (source.clone(), device);
        if let Some(program) = self.0.lock().get(&key) {
            return Ok(program.clone());
        }
        let program = context.program(device, source)?;
        Ok(self.0.lock().entry(key).or_insert(program).clone())
    }
}
