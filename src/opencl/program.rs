//! Programs: building them from source or binaries, once each.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fmt;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use opencl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS};
use opencl3::program::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::cache::{self, CacheFile, Manifest};
use super::context::Lazy;
use super::driver::{created, query, status, text};
use super::include::{Snapshot, Staged};
use super::object::{Kind, Object, Session, object_handle};
use super::{Context, Error, Kernel, Result, Source, probe, reflect};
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
        let session = self.session(device)?;
        let (manifest, binary) = decode_for(session, binary)?;
        let (object, _) = build_binary(session, binary, "")?;
        Ok(Program::new(object, manifest, false))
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
        let device = &object.session.device;
        signatures.iter_mut().for_each(|signature| reflect::finish(signature, device));
        let manifest = Manifest { device: device.fingerprint(), log, signatures };
        Self::new(object, manifest, false)
    }

    fn compile(session: &Arc<Session>, snapshot: &Snapshot) -> Result<Self> {
        let staged = snapshot.stage()?;
        let (object, log) = build_staged(session, &staged)?;
        let mut signatures = reflect::signatures(&object)?;
        let quiet = format!("{} -w", staged.options);
        probe::resolve_types(&mut signatures, &session.device, &staged.text, |text| {
            build_text(session, text, &quiet).map(|(object, _)| object)
        })?;
        Ok(Self::described(object, log, signatures))
    }

    fn cached(session: &Arc<Session>, snapshot: &Snapshot, file: &CacheFile) -> Result<Self> {
        match file.load().map(|entry| Self::from_entry(session, snapshot, &entry)) {
            Some(Ok(program)) => return Ok(program),
            Some(Err(error)) => tracing::debug!("rebuilding a cached program: {error}"),
            None => {}
        }
        let program = Self::compile(session, snapshot)?;
        let stored = program.to_entry().map_err(std::io::Error::other).and_then(|entry| file.store(&entry));
        if let Err(error) = stored {
            tracing::warn!("cannot cache a program: {error}");
        }
        Ok(program)
    }

    /// What the disk cache keeps. A driver with slow binaries finds its code in its own cache, so only
    /// the manifest is kept for it.
    fn to_entry(&self) -> Result<Vec<u8>> {
        if self.object().session.device.quirks().slow_binaries {
            return Ok(cache::encode(&self.0.manifest, &[]));
        }
        self.binary()
    }

    fn from_entry(session: &Arc<Session>, snapshot: &Snapshot, entry: &[u8]) -> Result<Self> {
        let (manifest, binary) = decode_for(session, entry)?;
        let (object, _) = match binary {
            [] => build_staged(session, &snapshot.stage()?)?,
            binary => build_binary(session, binary, "")?,
        };
        // A kernel that is refused later would fail a run, where now it only costs a build.
        if !session.device.quirks().slow_kernel_creation {
            for signature in &manifest.signatures {
                reflect::first_kernel(&object, &signature.name)?;
            }
        }
        Ok(Self::new(object, manifest, true))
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

    /// Whether it was found in the disk cache. PoCL's code then comes from PoCL's own cache.
    pub fn is_from_cache(&self) -> bool {
        self.0.from_cache
    }

    /// Makes a new kernel, with no arguments set.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let names = || self.signatures().iter().map(|signature| signature.name.as_str());
        let Some(position) = names().position(|other| other == name) else {
            let hint = did_you_mean(name, names());
            return Err(Error::NoKernel { name: name.to_owned(), program: self.to_string(), hint });
        };
        if let Some(why) = &self.signatures()[position].refusal {
            return Err(Error::Invalid(why.clone()));
        }
        Ok(Kernel::new(reflect::kernel(self.object(), name)?, self.clone(), position))
    }

    /// The compiled program with its signatures and a checksum, for [`Context::program_from_binary`].
    pub fn binary(&self) -> Result<Vec<u8>> {
        Ok(cache::encode(&self.0.manifest, &self.driver_binary()?))
    }

    /// The compiled program in the driver's own format, such as PTX. PoCL compiles every kernel for
    /// this, which can take minutes.
    pub fn driver_binary(&self) -> Result<Vec<u8>> {
        let object = self.object();
        let all = object.driver.call("clGetProgramInfo", |api| {
            let sizes = query!(api.clGetProgramInfo(object.raw(), CL_PROGRAM_BINARY_SIZES))?;
            let sizes: Vec<usize> = bytemuck::pod_collect_to_vec(&sizes);
            let mut binaries: Vec<_> = sizes.into_iter().map(|size| vec![0u8; size]).collect();
            let mut pointers: Vec<_> = binaries.iter_mut().map(Vec::as_mut_ptr).collect();
            let room = size_of_val(&pointers[..]);
            let to = pointers.as_mut_ptr().cast();
            status(api.clGetProgramInfo(object.raw(), CL_PROGRAM_BINARIES, room, to, null_mut()))?;
            Ok(binaries)
        })?;
        // There is one for each device of the `cl_context`, and only ours was built.
        let binary = all.into_iter().find(|binary| !binary.is_empty());
        binary.ok_or_else(|| Error::Invalid(format!("the driver gives no binary of the {self}")))
    }
}

/// Splits what [`Program::binary`] gave, if it is whole and for this device.
fn decode_for<'b>(session: &Session, bytes: &'b [u8]) -> Result<(Manifest, &'b [u8])> {
    let (manifest, binary) = cache::decode(bytes).ok_or(Error::DamagedBinary)?;
    let device = &session.device;
    if manifest.device != device.fingerprint() {
        return Err(Error::ForeignBinary { device: format!("{device} {}", device.driver_version()) });
    }
    Ok((manifest, binary))
}

/// Builds a source, with a log that names the user's files.
fn build_staged(session: &Arc<Session>, staged: &Staged) -> Result<(Object, String)> {
    match build_text(session, &staged.text, &staged.options) {
        Ok((object, log)) => Ok((object, staged.explain(&log))),
        Err(Error::Build { device, log }) => Err(Error::Build { device, log: staged.explain(&log) }),
        Err(other) => Err(other),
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
    let refusal = program.driver.call("clBuildProgram", |api| {
        let _alone = device.quirks().mixes_build_logs.then(|| ONE_BUILD.lock());
        match status(api.clBuildProgram(
            program.raw(),
            1,
            &device.raw(),
            c_options.as_ptr(),
            None,
            null_mut(),
        )) {
            Err(code @ (CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS)) => Ok(Some(code)),
            other => other.map(|()| None),
        }
    })?;
    let mut log = text(program.driver.call("clGetProgramBuildInfo", |api| {
        query!(api.clGetProgramBuildInfo(program.raw(), device.raw(), CL_PROGRAM_BUILD_LOG))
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
