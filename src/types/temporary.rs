//! Keeps track of temporary files, so that a process can remove them and end without running destructors.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::{Mutex, RwLock};

/// Whether the process is ending. It is locked for reading while files are made or renamed.
static ENDING: RwLock<bool> = RwLock::new(false);
static TRACKED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// While this lives, [`remove_temporaries`] knows of a file or folder. Drop it after that is gone.
#[derive(Debug)]
pub(crate) struct Tracked(PathBuf);

impl Drop for Tracked {
    fn drop(&mut self) {
        TRACKED.lock().remove(&self.0);
    }
}

/// Makes a temporary file or folder that may exist for a long time.
pub(crate) fn tracked<T: AsRef<Path>>(make: impl FnOnce() -> io::Result<T>) -> io::Result<(T, Tracked)> {
    uninterrupted(|| {
        let made = make()?;
        let path = made.as_ref().to_owned();
        TRACKED.lock().insert(path.clone());
        Ok((made, Tracked(path)))
    })?
}

/// Writes a file whole or not at all, making its folder if need be.
pub(crate) fn save_json(path: &Path, value: &impl serde::Serialize) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let (mut file, _tracked) = tracked(|| tempfile::NamedTempFile::new_in(folder))?;
    io::Write::write_all(&mut file, &serde_json::to_vec(value)?)?;
    Ok(file.persist(path).map(drop)?)
}

/// Does short work on files wholly before [`remove_temporaries`], or refuses to start it.
pub(crate) fn uninterrupted<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let ending = ENDING.read_recursive();
    if *ending {
        return Err(io::Error::other("the process is ending"));
    }
    Ok(work())
}

/// Removes the temporary files of every thread, for a process that is about to end while they work.
///
/// A set of [`Outputs`](crate::file::Outputs) that is being renamed is finished first. From then on,
/// whatever needs a temporary file fails. This takes locks, so a signal handler must not call it.
pub fn remove_temporaries() {
    *ENDING.write() = true;
    for path in std::mem::take(&mut *TRACKED.lock()) {
        // Its owner may have removed it already.
        _ = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
    }
}
