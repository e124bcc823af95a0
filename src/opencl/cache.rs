//! Compiled programs as bytes, and the disk cache of them.
//!
//! Invariant: a driver never sees a damaged binary, since some crash on one. Files are checksummed and
//! appear by an atomic rename. The cache is only ever a shortcut: no trouble with it fails a build.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::types::{Signature, temporary};

/// Starts every binary. The digit changes with the format.
const MAGIC: &[u8] = b"clflow program 1\n";
/// Part of every key. It changes with how signatures are derived, so that no entry has stale ones.
const REFLECTION_VERSION: u8 = 3;
const EXTENSION: &str = "clbin";
/// Past this many bytes, the files that were used longest ago go.
const MAX_CACHE_BYTES: u64 = 1 << 30;
/// Variables by which drivers take more build options.
pub(super) const OPTION_VARIABLES: [&str; 4] = [
    "POCL_EXTRA_BUILD_FLAGS",
    "OCLGRIND_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
];

/// The folder for everything that clflow keeps between runs, if the user has one. It may not exist yet.
pub(crate) fn cache_dir() -> Option<PathBuf> {
    match std::env::var_os("CLFLOW_CACHE_DIR") {
        Some(dir) if !dir.is_empty() => Some(dir.into()),
        _ => dirs::cache_dir().map(|dir| dir.join("clflow")),
    }
}

/// What is kept beside a driver's binary, which does not reliably tell any of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The fingerprint of the device and driver.
    pub device: String,
    pub log: String,
    pub signatures: Vec<Signature>,
}

/// The magic line, a checksum of the rest, the manifest as a line of JSON, and the driver's binary.
pub(super) fn encode(manifest: &Manifest, binary: &[u8]) -> Vec<u8> {
    let mut body = serde_json::to_vec(manifest).expect("strings and integers always serialise");
    body.push(b'\n');
    body.extend_from_slice(binary);
    [MAGIC, blake3::hash(&body).as_bytes(), &body].concat()
}

pub(super) fn decode(bytes: &[u8]) -> Option<(Manifest, &[u8])> {
    let (checksum, body) = bytes.strip_prefix(MAGIC)?.split_first_chunk::<32>()?;
    let end = body.iter().position(|&byte| byte == b'\n').filter(|_| blake3::hash(body) == *checksum)?;
    Some((serde_json::from_slice(&body[..end]).ok()?, &body[end + 1..]))
}

/// The place in the cache of one source, built by one driver.
pub(super) struct CacheFile {
    folder: PathBuf,
    path: PathBuf,
}

impl CacheFile {
    pub fn new(dir: &Path, fingerprint: &str, source: blake3::Hash) -> Self {
        let mut key = blake3::Hasher::new();
        key.update(MAGIC).update(&[REFLECTION_VERSION]);
        key.update(source.as_bytes()).update(fingerprint.as_bytes());
        for name in OPTION_VARIABLES {
            key.update(b"\0").update(std::env::var_os(name).unwrap_or_default().as_encoded_bytes());
        }
        let folder = dir.join("programs");
        Self { path: folder.join(format!("{}.{EXTENSION}", key.finalize())), folder }
    }

    pub fn load(&self) -> Option<Vec<u8>> {
        let mut file = fs::File::open(&self.path).ok()?;
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(&mut file, MAX_CACHE_BYTES), &mut bytes).ok()?;
        // This only steers eviction, and a read-only cache is still of use.
        let _ = file.set_modified(SystemTime::now());
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }

    /// Leaves an empty file, which loads as no program, unless there is one. Returns whether there was none.
    pub fn reserve(&self) -> bool {
        let created = fs::create_dir_all(&self.folder).and_then(|()| fs::File::create_new(&self.path));
        !created.is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
    }

    pub fn store(&self, bytes: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let make = || tempfile::Builder::new().suffix(&format!(".{EXTENSION}")).tempfile_in(&self.folder);
        let (mut file, _tracked) = temporary::tracked(make)?;
        file.write_all(bytes)?;
        file.persist(&self.path)?;
        evict(&self.folder, MAX_CACHE_BYTES)
    }
}

fn evict(folder: &Path, limit: u64) -> io::Result<()> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let path = entry.ok()?.path();
        let metadata = path.metadata().ok().filter(|_| path.extension().is_some_and(|it| it == EXTENSION))?;
        Some((metadata.modified().ok()?, metadata.len(), path))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.filter_map(describe).collect();
    files.sort_unstable();
    let mut kept = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        kept += bytes;
        if kept > limit {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn any_cut_or_changed_byte_is_noticed() {
        let manifest = Manifest { device: "a\nb".into(), log: String::new(), signatures: Vec::new() };
        let bytes = encode(&manifest, b"binary\nbytes");
        assert_eq!(decode(&bytes), Some((manifest, &b"binary\nbytes"[..])));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert_eq!((decode(&bytes[..at]), decode(&changed)), (None, None));
        }
    }

    #[test]
    fn another_driver_version_has_another_file() {
        let dir = tempfile::tempdir().unwrap();
        let file = |driver| CacheFile::new(dir.path(), driver, blake3::hash(b"source"));
        file("gpu\n580.1").store(b"old").unwrap();
        assert_eq!(file("gpu\n580.1").load().unwrap(), b"old");
        assert_eq!(file("gpu\n580.2").load(), None);
    }

    #[test]
    fn eviction_takes_the_least_recently_used_and_only_binaries() {
        let dir = tempfile::tempdir().unwrap();
        let names = ["notes.txt", "old.clbin", "new.clbin"];
        for (age, name) in names.into_iter().enumerate() {
            let mut file = fs::File::create(dir.path().join(name)).unwrap();
            file.write_all(&[0; 10]).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(age as u64)).unwrap();
        }
        evict(dir.path(), 15).unwrap();
        assert_eq!(names.map(|name| dir.path().join(name).exists()), [true, false, true]);
    }
}
