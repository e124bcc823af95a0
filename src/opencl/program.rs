//! Programs: building them from source or binaries, once each.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fmt;
use std::sync::{Arc, Weak};

use opencl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS};
use opencl3::program::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::cache::{self, CacheFile, Manifest};
use super::context::Lazy;
use super::driver::{created, text};
use super::error::ensure;
use super::include::Snapshot;
use super::object::{Kind, Object, Session, object_handle};
use super::{Context, Error, Kernel, Result, Source, reflect};
use crate::types::{Signature, did_you_mean};

/// How many programs each device keeps built after their last handle is dropped.
const RECENT_PROGRAMS: usize = 64;

/// A program, built for one device.
#[derive(Clone)]
pub struct Program(Arc<Built>);

struct Built {
    object: Object,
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
    fn get_or_build(&self, digest: blake3::Hash, build: impl FnOnce() -> Result<Program>) -> Result<Program> {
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

impl Context {
    /// Builds `source` for one device, or loads it from the [disk cache](Self::cache_dir). Asking again
    /// gives the same program, unless a header has changed.
    ///
    /// # Errors
    /// [`Error::Build`] carries the compiler's log.
    pub fn program(&self, device: usize, source: &Source) -> Result<Program> {
        let session = self.session(device)?;
        let snapshot = Snapshot::take(source)?;
        let built = match snapshot.digest() {
            None => Program::compile(session, &snapshot),
            Some(digest) => self.slot(device)?.programs.get_or_build(digest, || match self.cache_dir() {
                None => Program::compile(session, &snapshot),
                Some(dir) => Program::cached(
                    session,
                    &snapshot,
                    &CacheFile::new(&dir, &session.device.fingerprint(), digest),
                ),
            }),
        };
        built.map_err(|error| match error {
            Error::Build { .. } => self.gate().handlers.report(error),
            other => other,
        })
    }

    /// Loads what [`Program::binary`] gave for the same model of device and the same driver. Damaged
    /// bytes, or those of another device, are an error.
    pub fn program_from_binary(&self, device: usize, binary: &[u8]) -> Result<Program> {
        Program::load(self.session(device)?, binary, false)
    }

    /// Loads a binary in the driver's own format, as [`Program::driver_binary`] or other OpenCL code
    /// gives it. This fails on drivers that cannot describe a binary's kernels.
    ///
    /// # Safety
    /// `binary` must be whole and undamaged, or the driver may crash. Typedefs cannot be resolved without
    /// the source, so no parameter may be a typedef of `sampler_t`.
    pub unsafe fn program_from_driver_binary(&self, device: usize, binary: &[u8]) -> Result<Program> {
        let (object, log) = build_binary(self.session(device)?, binary, "-cl-kernel-arg-info")?;
        let signatures = reflect::signatures(&object)?;
        Ok(Program::described(object, log, signatures))
    }

    /// The live programs, oldest first. Besides those in use, each device keeps the last 64 asked for.
    pub fn programs(&self) -> Vec<Program> {
        self.gate().objects.owners().map(Program).collect()
    }
}

impl Program {
    fn new(object: Object, manifest: Manifest, from_cache: bool) -> Self {
        let built = Arc::new(Built { object, manifest, from_cache });
        built.object.list(&built);
        Self(built)
    }

    fn described(object: Object, log: String, mut signatures: Vec<Signature>) -> Self {
        signatures.iter_mut().for_each(reflect::strip_pointers);
        let device = object.session.device.fingerprint();
        Self::new(object, Manifest { device, log, signatures }, false)
    }

    fn compile(session: &Arc<Session>, snapshot: &Snapshot) -> Result<Self> {
        let staged = snapshot.stage()?;
        let (object, log) = match build_text(session, &staged.text, &staged.options) {
            Ok((object, log)) => (object, staged.explain(&log)),
            Err(Error::Build { device, log }) => {
                return Err(Error::Build { device, log: staged.explain(&log) });
            }
            Err(other) => return Err(other),
        };
        let mut signatures = reflect::signatures(&object)?;
        reflect::resolve_typedefs(&mut signatures, &session.device, |probes| {
            Ok(build_text(session, &(staged.text.clone() + probes), &format!("{} -w", staged.options))?.0)
        })?;
        Ok(Self::described(object, log, signatures))
    }

    fn cached(session: &Arc<Session>, snapshot: &Snapshot, file: &CacheFile) -> Result<Self> {
        match file.load().map(|bytes| Self::load(session, &bytes, true)) {
            Some(Ok(program)) => return Ok(program),
            Some(Err(error)) => tracing::debug!("rebuilding a cached program: {error}"),
            None => {}
        }
        let program = Self::compile(session, snapshot)?;
        if let Err(error) =
            program.binary().map_err(std::io::Error::other).and_then(|bytes| file.store(&bytes))
        {
            tracing::warn!("cannot cache a program: {error}");
        }
        Ok(program)
    }

    fn load(session: &Arc<Session>, bytes: &[u8], from_cache: bool) -> Result<Self> {
        let damaged =
            || Error::Invalid("the binary is damaged, or did not come from `Program::binary`".into());
        let (manifest, binary) = cache::decode(bytes).ok_or_else(damaged)?;
        ensure!(
            manifest.device == session.device.fingerprint(),
            "the binary was built for another device or driver than {} {}",
            session.device,
            session.device.driver_version()
        );
        Ok(Self::new(build_binary(session, binary, "")?.0, manifest, from_cache))
    }

    pub(super) fn object(&self) -> &Object {
        &self.0.object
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

    /// Whether it was loaded from the disk cache and not compiled.
    pub fn is_from_cache(&self) -> bool {
        self.0.from_cache
    }

    /// Makes a new kernel, with no arguments set.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let names = || self.signatures().iter().map(|signature| signature.name.as_str());
        let Some(position) = names().position(|other| other == name) else {
            return Err(Error::Invalid(format!(
                "there is no kernel `{name}` in the {self}{}",
                did_you_mean(name, names())
            )));
        };
        Ok(Kernel::new(reflect::kernel(self.object(), name)?, self.clone(), position))
    }

    /// The compiled program with its signatures and a checksum, for [`Context::program_from_binary`].
    pub fn binary(&self) -> Result<Vec<u8>> {
        Ok(cache::encode(&self.0.manifest, &self.driver_binary()?))
    }

    /// The compiled program in the driver's own format, such as PTX.
    pub fn driver_binary(&self) -> Result<Vec<u8>> {
        let object = self.object();
        let all = object
            .driver
            .call("clGetProgramInfo", |_| get_program_info(object.raw(), CL_PROGRAM_BINARIES))?;
        // There is one for each device of the `cl_context`, and only ours was built.
        let binary = all.to_vec_vec_uchar().into_iter().find(|binary| !binary.is_empty());
        binary.ok_or_else(|| Error::Invalid(format!("the driver gives no binary of the {self}")))
    }
}

fn build_text(session: &Arc<Session>, text: &str, options: &str) -> Result<(Object, String)> {
    let object = Object::new(session, Kind::Program, "clCreateProgramWithSource", |api, context| {
        created(|code| api.clCreateProgramWithSource(context, 1, &text.as_ptr().cast(), &text.len(), code))
    })?;
    build(object, options)
}

fn build_binary(session: &Arc<Session>, binary: &[u8], options: &str) -> Result<(Object, String)> {
    let object = Object::new(session, Kind::Program, "clCreateProgramWithBinary", |api, context| {
        let (device, mut loaded) = (session.device.raw(), 0);
        created(|code| {
            api.clCreateProgramWithBinary(
                context,
                1,
                &device,
                &binary.len(),
                &binary.as_ptr(),
                &mut loaded,
                code,
            )
        })
    })?;
    build(object, options)
}

/// Builds a program for its device, and gives it back with the log.
fn build(program: Object, options: &str) -> Result<(Object, String)> {
    let device = &program.session.device;
    let c_options =
        CString::new(options).map_err(|_| Error::Invalid("the build options hold a NUL byte".into()))?;
    static ONE_BUILD: Mutex<()> = Mutex::new(());
    let refusal = program.driver.call("clBuildProgram", |_| {
        let _alone = device.quirks().mixes_build_logs.then(|| ONE_BUILD.lock());
        match build_program(program.raw(), &[device.raw()], &c_options, None, std::ptr::null_mut()) {
            Err(code @ (CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS)) => Ok(Some(code)),
            other => other.map(|()| None),
        }
    })?;
    let mut log = text(program.driver.call("clGetProgramBuildInfo", |_| {
        get_program_build_data(program.raw(), device.raw(), CL_PROGRAM_BUILD_LOG)
    })?);
    match refusal {
        None => return Ok((program, log)),
        Some(CL_INVALID_BUILD_OPTIONS) => log = format!("the options `{options}` are not valid\n{log}"),
        Some(_) => {}
    }
    Err(Error::Build { device: device.name().to_owned(), log })
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.signatures().iter().map(|signature| signature.name.as_str()).collect();
        write!(f, "program of [{}] on device {}", names.join(", "), self.device())
    }
}
