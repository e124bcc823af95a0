//! Declares samplers.

use super::lowering::Lowering;
use crate::file::error::{At, Outcome};
use crate::types::Sampling;

impl Lowering<'_> {
    pub(super) fn samplers(&mut self) -> Outcome {
        for (name, sampler) in self.unit.file.samplers.iter() {
            let read = || -> Outcome<_> {
                let default = Sampling::default();
                let sampling = Sampling {
                    normalized: sampler.normalized.unwrap_or(default.normalized),
                    addressing: sampler
                        .addressing
                        .as_deref()
                        .map_or(Ok(default.addressing), str::parse)
                        .at("addressing")?,
                    filter: sampler.filter.as_deref().map_or(Ok(default.filter), str::parse).at("filter")?,
                };
                sampling.check()?;
                Ok(sampling)
            };
            self.samplers.insert(name, read().at(name).at("samplers")?);
        }
        Ok(())
    }
}
