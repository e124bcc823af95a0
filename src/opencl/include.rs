//! Gathers a source and the headers that it includes into one snapshot.
//!
//! Invariant: the compiler sees exactly the text that was hashed. Drivers disagree on `-I` with spaces,
//! and some cache a build without looking at its headers, so headers are found here and handed over as
//! copies, each under a `#line` that names the original. The preprocessor is still the driver's: guards,
//! `#pragma once` and conditions work as ever. A header that cannot be followed, such as one named by
//! a macro, is left to the driver, and such a snapshot has no digest.

use std::fmt::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use tempfile::TempDir;

use super::cache::OPTION_VARIABLES;
use super::error::ensure;
use super::source::{MAX_SOURCE_BYTES, check_text, read_file};
use super::{Error, Result, Source, log};
use crate::clc::Includes;
use crate::types::SourceFile;
use crate::types::temporary::{self, Tracked};

const MAX_HEADERS: usize = 4096;

/// A source and its headers, as they were at one moment.
pub(super) struct Snapshot {
    /// The source first.
    files: Vec<File>,
    /// The options, less every `-I`.
    options: String,
    /// Where headers are looked for, after the folder of the file that names them.
    search: Vec<PathBuf>,
    /// Whether these files are all that the compiler can read.
    complete: bool,
}

struct File {
    path: PathBuf,
    text: String,
    includes: Vec<Include>,
}

struct Include {
    /// Where the header's name is, with its quotes.
    name: Range<usize>,
    /// The index of the file that it means.
    file: usize,
}

/// The headers that have been read so far.
#[derive(Default)]
struct Headers {
    /// By their canonical paths.
    indices: FxHashMap<PathBuf, usize>,
    bytes: usize,
}

/// What to give the compiler. The headers exist until this is dropped.
pub(super) struct Staged {
    pub text: String,
    pub options: String,
    /// The path and text of each header's copy.
    headers: Vec<(String, String)>,
    _folder: Option<(TempDir, Tracked)>,
}

impl Staged {
    /// Turns the compiler's log into one about the user's files.
    pub fn explain(&self, log: &str) -> String {
        let source = log::SOURCE_NAMES.into_iter().map(|name| (name, self.text.as_str()));
        log::relocate(
            log,
            source.chain(self.headers.iter().map(|(path, text)| (path.as_str(), text.as_str()))),
        )
    }
}

impl Snapshot {
    pub fn take(source: &Source) -> Result<Self> {
        let path = source.path.clone().unwrap_or_else(|| Source::UNNAMED.into());
        let home = folder(&path).to_owned();
        let (options, folders) = Source::split_options(&source.options);
        let mut search = vec![home.clone()];
        search.extend(folders.into_iter().flat_map(|folder| [home.join(&folder), folder]));
        // Some drivers look in the working folder of their own accord.
        search.push(PathBuf::new());
        let mut drivers_options = OPTION_VARIABLES.into_iter().filter_map(|name| std::env::var(name).ok());
        let complete = !names_files(&options) && !drivers_options.any(|options| names_files(&options));
        let mut snapshot = Self { files: vec![File::new(path, &source.text)?], options, search, complete };
        snapshot.follow_includes()?;
        Ok(snapshot)
    }

    fn follow_includes(&mut self) -> Result<()> {
        let mut headers = Headers::default();
        // Each file may add more.
        let mut next = 0;
        while let Some(file) = self.files.get(next) {
            let Includes { names, complete } = Includes::of(&file.text);
            self.complete &= complete;
            for name in names {
                // One that is missing may be under a false `#if`; otherwise the compiler will say so.
                let Some(path) = self.find(&self.files[next], &name) else { continue };
                let file = self.add_header(path, &mut headers)?;
                self.files[next].includes.push(Include { name, file });
            }
            next += 1;
        }
        Ok(())
    }

    /// Reads a header unless it is known, and returns its index among the files.
    fn add_header(&mut self, path: PathBuf, headers: &mut Headers) -> Result<usize> {
        let real = path.canonicalize().map_err(Error::io(&path))?;
        if let Some(&known) = headers.indices.get(&real) {
            return Ok(known);
        }
        let index = self.files.len();
        let text = read_file(&path)?;
        headers.bytes += text.len();
        ensure!(
            index <= MAX_HEADERS && headers.bytes <= MAX_SOURCE_BYTES,
            "`{}` includes more than the limit of {MAX_HEADERS} files or {} MiB",
            self.files[0].path.display(),
            MAX_SOURCE_BYTES >> 20
        );
        headers.indices.insert(real, index);
        self.files.push(File::new(path, &text)?);
        Ok(index)
    }

    fn find(&self, includer: &File, quoted: &Range<usize>) -> Option<PathBuf> {
        let name = &includer.text[quoted.start + 1..quoted.end - 1];
        let beside = includer.text[quoted.clone()].starts_with('"').then(|| folder(&includer.path));
        let folders = beside.into_iter().chain(self.search.iter().map(PathBuf::as_path));
        folders.map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    /// A hash of all that the compiler will read, if that is known.
    pub fn digest(&self) -> Option<blake3::Hash> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.options.as_bytes());
        for file in &self.files {
            // No text holds a NUL, so it separates them unambiguously.
            hasher.update(b"\0").update(file.render(Path::new("")).as_bytes());
        }
        self.complete.then(|| hasher.finalize())
    }

    /// Writes the headers out for the compiler.
    pub fn stage(&self) -> Result<Staged> {
        let mut options = format!("{} -cl-kernel-arg-info", self.options).trim_start().to_owned();
        if self.complete && self.files.len() == 1 {
            let text = self.files[0].render(Path::new(""));
            return Ok(Staged { text, options, headers: Vec::new(), _folder: None });
        }
        // The folder's random name is in the text or the options, so no driver's cache can be stale.
        let (copies, tracked) = temporary::tracked(|| TempDir::with_prefix("clflow-"))
            .map_err(Error::io(std::env::temp_dir()))?;
        let mut headers = Vec::new();
        for (index, file) in self.files.iter().enumerate().skip(1) {
            let (path, text) = (copy_path(copies.path(), index), file.render(copies.path()));
            std::fs::write(&path, &text).map_err(Error::io(&path))?;
            headers.push((path.display().to_string(), text));
        }
        if !self.complete {
            for (index, folder) in self.search.iter().enumerate() {
                let folder = alias(&Path::new(".").join(folder), copies.path().join(index.to_string()));
                let quote = if folder.to_string_lossy().contains(' ') { "\"" } else { "" };
                let _ = write!(options, " -I {quote}{}{quote}", folder.display());
            }
        }
        let text = self.files[0].render(copies.path());
        Ok(Staged { text, options, headers, _folder: Some((copies, tracked)) })
    }
}

impl Source {
    /// The source and then each header that it includes.
    pub(crate) fn files(&self) -> Result<Vec<SourceFile>> {
        let plain = |File { path, text, includes, .. }| {
            let includes =
                includes.into_iter().map(|Include { name, file }| (text[name].to_owned(), file)).collect();
            SourceFile { name: path.display().to_string(), text, includes }
        };
        Ok(Snapshot::take(self)?.files.into_iter().map(plain).collect())
    }
}

impl File {
    fn new(path: PathBuf, text: &str) -> Result<Self> {
        check_text(text, &path)?;
        Ok(Self { path, text: text.trim_start_matches('\u{feff}').to_owned(), includes: Vec::new() })
    }

    /// The text under its own name, including the copies in `headers`.
    fn render(&self, headers: &Path) -> String {
        let name = self.path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        let mut text = format!("#line 1 \"{}\"\n", name.replace(char::is_control, " "));
        let mut done = 0;
        for Include { name, file } in &self.includes {
            text += &self.text[done..name.start];
            _ = write!(text, "\"{}\"", copy_path(headers, *file).display());
            done = name.end;
        }
        text + &self.text[done..] + "\n"
    }
}

fn folder(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

fn copy_path(headers: &Path, index: usize) -> PathBuf {
    headers.join(format!("{index}.h"))
}

/// A name for `folder` that has no spaces, where the system can give one.
fn alias(folder: &Path, link: PathBuf) -> PathBuf {
    #[cfg(unix)]
    let linked = folder.canonicalize().and_then(|real| std::os::unix::fs::symlink(real, &link)).is_ok();
    #[cfg(not(unix))]
    let linked = false;
    if linked { link } else { folder.to_owned() }
}

/// Whether options can make the compiler read a file that no `#include` leads to from here: `-include`,
/// `-imacros`, `-isystem` and their like, or a file of more options.
fn names_files(options: &str) -> bool {
    let prefixes = ["-I", "-i", "--i", "-Wp,", "@"];
    let mut words = options.split_whitespace().map(|word| word.trim_start_matches('"'));
    words.any(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn include_folders_leave_the_options() {
        let (rest, folders) = Source::split_options("-Ia -D X=\"1 -I2\"\n-I \"b c\" -w");
        assert_eq!(rest, "-D X=\"1 -I2\" -w");
        assert_eq!(folders, [Path::new("a"), Path::new("b c")]);
    }
}
