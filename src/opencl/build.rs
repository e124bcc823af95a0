//! Builds programs from source or binaries, through the disk cache.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use opencl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS};
use opencl3::program::build_program;
use parking_lot::Mutex;

use super::cache::{self, CacheFile, Manifest};
use super::cl::{self, ClError, trimmed};
use super::include::{Snapshot, Staged};
use super::object::{Object, Session};
use super::registry::Kind;
use super::{Context, Error, Program, Result, Source, probe, reflect};
use crate::types::Signature;

/// A program that has just been built.
struct Compiled {
    object: Object<cl::Program>,
    /// What the compiler said.
    log: String,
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

    /// Whether the disk cache has neither this program nor a note that it was wanted. It then has the note.
    pub(crate) fn note_first_request(&self, device: usize, source: &Source) -> bool {
        let digest = Snapshot::take(source).ok().and_then(|snapshot| snapshot.digest());
        let Some((dir, digest)) = self.cache_dir().zip(digest) else { return true };
        CacheFile::new(&dir, &self.devices()[device].fingerprint(), digest).reserve()
    }

    /// The answer to a question about a device's compiler. It is asked only if the disk cache does not have it.
    pub(crate) fn remembered<E>(
        &self,
        device: usize,
        question: blake3::Hash,
        ask: impl FnOnce() -> std::result::Result<bool, E>,
    ) -> std::result::Result<bool, E> {
        let fingerprint = self.devices()[device].fingerprint();
        let file = self.cache_dir().map(|dir| CacheFile::new(&dir, &fingerprint, question));
        if let Some(answer) = file.as_ref().and_then(|file| serde_json::from_slice(&file.load()?).ok()) {
            return Ok(answer);
        }
        let answer = ask()?;
        if let Some(Err(error)) = file.map(|file| file.store(answer.to_string().as_bytes())) {
            tracing::debug!(%error, "cannot save an answer");
        }
        Ok(answer)
    }

    /// Loads what [`Program::binary`] gave for the same model of device and the same driver. Damaged
    /// bytes, or those of another device, are an error.
    pub fn program_from_binary(&self, device: usize, binary: &[u8]) -> Result<Program> {
        let session = self.session(device)?;
        let (manifest, binary) = decode_for(session, binary)?;
        let compiled = build_binary(session, binary, "")?;
        Ok(Program::new(compiled.object, manifest, false))
    }

    /// Loads a binary in the driver's own format, as [`Program::driver_binary`] or other OpenCL code
    /// gives it. This fails on drivers that cannot describe a binary's kernels.
    ///
    /// # Safety
    /// `binary` must be whole and undamaged, or the driver may crash. Typedefs cannot be resolved without
    /// the source, so no parameter may be a typedef of `sampler_t`.
    pub unsafe fn program_from_driver_binary(&self, device: usize, binary: &[u8]) -> Result<Program> {
        let Compiled { object, log } = build_binary(self.session(device)?, binary, "-cl-kernel-arg-info")?;
        let signatures = reflect::signatures(&object)?;
        Ok(Program::described(object, log, signatures))
    }

    /// The live programs, oldest first. Besides those in use, each device keeps the last 64 asked for.
    pub fn programs(&self) -> Vec<Program> {
        Program::all_in(&self.gate().objects)
    }
}

impl Program {
    fn described(object: Object<cl::Program>, log: String, mut signatures: Vec<Signature>) -> Self {
        let device = &object.session.device;
        signatures.iter_mut().for_each(|signature| reflect::finish(signature, device));
        let manifest = Manifest { device: device.fingerprint(), log, signatures };
        Self::new(object, manifest, false)
    }

    fn compile(session: &Arc<Session>, snapshot: &Snapshot) -> Result<Self> {
        let staged = snapshot.stage()?;
        let Compiled { object, log } = build_staged(session, &staged)?;
        let mut signatures = reflect::signatures(&object)?;
        let quiet = format!("{} -w", staged.options);
        probe::resolve_types(&mut signatures, &session.device, &staged.text, |text| {
            build_text(session, text, &quiet).map(|compiled| compiled.object)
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
            return Ok(cache::encode(self.manifest(), &[]));
        }
        self.binary()
    }

    fn from_entry(session: &Arc<Session>, snapshot: &Snapshot, entry: &[u8]) -> Result<Self> {
        let (manifest, binary) = decode_for(session, entry)?;
        let Compiled { object, .. } = match binary {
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
fn build_staged(session: &Arc<Session>, staged: &Staged) -> Result<Compiled> {
    match build_text(session, &staged.text, &staged.options) {
        Ok(Compiled { object, log }) => Ok(Compiled { object, log: staged.explain(&log) }),
        Err(Error::Build { device, log }) => Err(Error::Build { device, log: staged.explain(&log) }),
        Err(other) => Err(other),
    }
}

/// It takes one text, since opencl3 passes a list of several wrongly.
fn build_text(session: &Arc<Session>, text: &str, options: &str) -> Result<Compiled> {
    let object = Object::new(session, Kind::Program, "clCreateProgramWithSource", |context| {
        cl::Program::create_from_source(context, text)
    })?;
    build(object, options)
}

/// It takes one binary, for the same reason.
fn build_binary(session: &Arc<Session>, binary: &[u8], options: &str) -> Result<Compiled> {
    let object = Object::new(session, Kind::Program, "clCreateProgramWithBinary", |context| {
        // SAFETY: the device is the context's, and the binary passed its checksum or was vouched for.
        unsafe { cl::Program::create_from_binary(context, &[session.device.raw()], &[binary]) }
    })?;
    build(object, options)
}

/// Builds a program for its device.
fn build(object: Object<cl::Program>, options: &str) -> Result<Compiled> {
    static ONE_BUILD: Mutex<()> = Mutex::new(());
    let device = &object.session.device;
    let c_options =
        CString::new(options).map_err(|_| Error::Invalid("the build options hold a NUL byte".into()))?;
    let refusal = object.call("clBuildProgram", |program| {
        let _alone = device.quirks().mixes_build_logs.then(|| ONE_BUILD.lock());
        // Not `Program::build`, which also asks for the names of kernels, even where there are none.
        match build_program(program.get(), &[device.raw()], &c_options, None, null_mut()) {
            Ok(()) => Ok(None),
            Err(code @ (CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS)) => Ok(Some(code)),
            Err(code) => Err(ClError(code)),
        }
    })?;
    let log = trimmed(object.call("clGetProgramBuildInfo", |program| program.get_build_log(device.raw()))?);
    let log = match refusal {
        None => return Ok(Compiled { object, log }),
        Some(CL_INVALID_BUILD_OPTIONS) => format!("the options `{options}` are not valid\n{log}"),
        Some(_) => log,
    };
    Err(Error::Build { device: device.name().to_owned(), log })
}
