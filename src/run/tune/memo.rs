//! Remembers each family's choice, in memory and in a small file of its own.
//!
//! The files are only a shortcut: one that cannot be read counts as missing, and one that cannot be
//! written is no error.

use std::fs;
use std::path::PathBuf;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::candidates::Choice;
use super::family::Family;
use crate::opencl::Context;
use crate::types::temporary;

/// Changes with the format, and with the code that a version stands for.
const FOLDER: &str = "tunings-1";

/// The choices that the pipelines of one runtime share.
#[derive(Debug)]
pub(crate) struct Memo {
    on_disk: bool,
    known: Mutex<FxHashMap<String, Choice>>,
}

fn name(context: &Context, family: &Family) -> String {
    let device = context.devices()[family.id.device].fingerprint();
    let hash = blake3::hash(format!("{device}\n{}", family.fingerprint()).as_bytes());
    format!("{}.json", &hash.to_hex()[..32])
}

impl Memo {
    pub fn new(on_disk: bool) -> Self {
        Self { on_disk, known: Mutex::default() }
    }

    fn folder(&self, context: &Context) -> Option<PathBuf> {
        context.cache_dir().filter(|_| self.on_disk).map(|dir| dir.join(FOLDER))
    }

    pub(super) fn is_empty(&self, context: &Context) -> bool {
        self.known.lock().is_empty() && !self.folder(context).is_some_and(|folder| folder.exists())
    }

    pub(super) fn get(&self, context: &Context, family: &Family) -> Option<Choice> {
        let name = name(context, family);
        let known = self.known.lock().get(&name).cloned();
        known.or_else(|| serde_json::from_slice(&fs::read(self.folder(context)?.join(name)).ok()?).ok())
    }

    pub(super) fn put(&self, context: &Context, family: &Family, choice: &Choice) {
        let name = name(context, family);
        if let Some(folder) = self.folder(context)
            && let Err(error) = temporary::save_json(&folder.join(&name), choice)
        {
            tracing::debug!(%error, "cannot save a tuning");
        }
        self.known.lock().insert(name, choice.clone());
    }
}
