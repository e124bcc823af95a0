//! Built programs, and the table by which each is built once. `build` makes them.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::cache::{self, Manifest};
use super::lazy::Lazy;
use super::object::{Object, object_handle};
use super::registry::Registry;
use super::{Error, Result, cl};
use crate::types::Signature;

/// How many programs each device keeps built after their last handle is dropped.
const RECENT_PROGRAMS: usize = 64;

/// A program, built for one device.
#[derive(Clone)]
pub struct Program(Arc<Built>);

struct Built {
    object: Object<cl::Program>,
    manifest: Manifest,
    from_cache: bool,
}

object_handle!(Program, "cl_program");

/// One device's programs, by the digest of their source.
#[derive(Default)]
pub(super) struct Programs(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// The latest requests, built or still building, oldest first.
    recent: VecDeque<(blake3::Hash, Arc<Lazy<Program>>)>,
    /// Older programs, for as long as somebody else holds them.
    held: FxHashMap<blake3::Hash, Weak<Built>>,
}

impl Programs {
    /// Threads that ask for the same program wait for one build; others build side by side.
    pub fn get_or_build(
        &self,
        digest: blake3::Hash,
        build: impl FnOnce() -> Result<Program>,
    ) -> Result<Program> {
        let mut table = self.0.lock();
        let position = table.recent.iter().position(|(other, _)| *other == digest);
        let cell =
            position.and_then(|at| table.recent.remove(at)).map_or_else(Arc::default, |(_, cell)| cell);
        table.recent.push_back((digest, cell.clone()));
        let evicted = if table.recent.len() > RECENT_PROGRAMS { table.recent.pop_front() } else { None };
        let held = table.held.get(&digest).and_then(Weak::upgrade);
        drop(table);
        drop(evicted);
        let program = cell.get_or_make(|| match held {
            Some(built) => Ok(Program(built)),
            None => build().inspect(|program| {
                let held = &mut self.0.lock().held;
                held.retain(|_, built| built.strong_count() > 0);
                held.insert(digest, Arc::downgrade(&program.0));
            }),
        });
        program.cloned()
    }
}

impl Program {
    /// The live programs of a context, oldest first.
    pub(super) fn all_in(registry: &Registry) -> Vec<Self> {
        registry.owners().map(Self).collect()
    }

    pub(super) fn new(object: Object<cl::Program>, manifest: Manifest, from_cache: bool) -> Self {
        let built = Arc::new(Built { object, manifest, from_cache });
        built.object.list(&built);
        Self(built)
    }

    pub(super) fn object(&self) -> &Object<cl::Program> {
        &self.0.object
    }

    pub(super) fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    /// Its kernels, by name. Typedefs of built-in types are resolved to those types.
    #[inline]
    pub fn signatures(&self) -> &[Signature] {
        &self.0.manifest.signatures
    }

    /// What the compiler said, such as warnings.
    pub fn build_log(&self) -> &str {
        &self.0.manifest.log
    }

    /// Whether it was found in the disk cache. PoCL's code then comes from PoCL's own cache.
    pub fn is_from_cache(&self) -> bool {
        self.0.from_cache
    }

    /// The compiled program with its signatures and a checksum, for [`program_from_binary`](super::Context::program_from_binary).
    pub fn binary(&self) -> Result<Vec<u8>> {
        Ok(cache::encode(&self.0.manifest, &self.driver_binary()?))
    }

    /// The compiled program in the driver's own format, such as PTX. PoCL compiles every kernel for
    /// this, which can take minutes.
    pub fn driver_binary(&self) -> Result<Vec<u8>> {
        let all = self.object().call("clGetProgramInfo", cl::Program::get_binaries)?;
        // There is one for each device of the `cl_context`, and only ours was built.
        let binary = all.into_iter().find(|binary| !binary.is_empty());
        binary.ok_or_else(|| Error::Invalid(format!("the driver gives no binary of the {self}")))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.signatures().iter().map(|signature| signature.name.as_str()).collect();
        write!(f, "program of [{}] on device {}", names.join(", "), self.device())
    }
}
