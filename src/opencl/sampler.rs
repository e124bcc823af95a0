//! Samplers, which say how a kernel reads an image.

use std::fmt;
use std::sync::Arc;

use opencl3::memory::*;

use super::object::{Object, object_handle};
use super::registry::Kind;
use super::{Context, Error, Result, cl};
use crate::types::{Addressing, Filter, Sampling};

/// A `sampler_t` argument on one device.
#[derive(Clone)]
pub struct Sampler(Arc<Inner>);

struct Inner {
    object: Object<cl::Sampler>,
    sampling: Sampling,
}

object_handle!(Sampler, "cl_sampler");

impl Context {
    /// Makes a sampler.
    pub fn sampler(&self, device: usize, sampling: Sampling) -> Result<Sampler> {
        let session = self.session(device)?;
        super::image::check_support(session)?;
        sampling.check().map_err(Error::Invalid)?;
        let addressing = match sampling.addressing {
            Addressing::None => CL_ADDRESS_NONE,
            Addressing::Clamp => CL_ADDRESS_CLAMP,
            Addressing::ClampToEdge => CL_ADDRESS_CLAMP_TO_EDGE,
            Addressing::Repeat => CL_ADDRESS_REPEAT,
            Addressing::MirroredRepeat => CL_ADDRESS_MIRRORED_REPEAT,
        };
        let filter = match sampling.filter {
            Filter::Nearest => CL_FILTER_NEAREST,
            Filter::Linear => CL_FILTER_LINEAR,
        };
        let object = Object::new(session, Kind::Sampler, "clCreateSampler", |context| {
            cl::Sampler::create(context, sampling.normalized.into(), addressing, filter)
        })?;
        let inner = Arc::new(Inner { object, sampling });
        inner.object.list(&inner);
        Ok(Sampler(inner))
    }

    /// The live samplers, oldest first.
    pub fn samplers(&self) -> Vec<Sampler> {
        self.gate().objects.owners().map(Sampler).collect()
    }
}

impl Sampler {
    #[inline]
    pub(super) fn object(&self) -> &Object<cl::Sampler> {
        &self.0.object
    }

    /// How it reads.
    pub fn sampling(&self) -> Sampling {
        self.0.sampling
    }
}

impl fmt::Display for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sampling { normalized, addressing, filter } = self.sampling();
        let coordinates = if normalized { "normalized" } else { "pixel" };
        write!(f, "sampler ({coordinates} coordinates, {addressing}, {filter}) on device {}", self.device())
    }
}
