//! The source of an OpenCL C program.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;

use super::Number;

/// The OpenCL C text of a program, its build options, and the file that it came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub(crate) text: String,
    /// Recognises the text in the table of kernels' times, without reading it again.
    pub(crate) text_hash: u64,
    pub(crate) options: String,
    pub(crate) path: Option<PathBuf>,
}

/// A source or one of its headers, as it was read.
#[derive(Clone, Debug)]
pub(crate) struct SourceFile {
    /// What messages call it.
    pub name: String,
    pub text: String,
    /// Each name that it includes, with its quotes or brackets, and the index of the file that means.
    pub includes: Vec<(String, usize)>,
}

impl Source {
    /// What messages call a source that has no file.
    pub(crate) const UNNAMED: &str = "<source>";

    /// A source with no options and no file.
    pub fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { text_hash: FxBuildHasher.hash_one(&text), text, options: String::new(), path: None }
    }

    /// Sets the compiler's options, such as `-D RADIUS=2 -I "my headers"`.
    #[must_use]
    pub fn options(self, options: &str) -> Self {
        Self { options: options.to_owned(), ..self }
    }

    /// Adds `-D name=value` to the options that it has so far. A float keeps its point, and so is a `double`.
    #[must_use]
    pub fn define(self, name: &str, value: impl Into<Number>) -> Self {
        let text = match value.into() {
            Number::Float(value) if value.is_nan() => "NAN".into(),
            Number::Float(value) if value.is_infinite() => value.to_string().replace("inf", "INFINITY"),
            Number::Int(value) if value > i64::MAX.into() => format!("{value}ul"),
            value => value.to_string(),
        };
        self.define_text(name, &text)
    }

    /// Refuses a name that would make other options of a define.
    pub(crate) fn check_macro_name(name: &str) -> Result<(), String> {
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
        if is_word && starts_well { Ok(()) } else { Err(format!("`{name}` cannot be the name of a macro")) }
    }

    pub(crate) fn define_text(self, name: &str, text: &str) -> Self {
        let options = format!("{} -D {name}={text}", self.options);
        self.options(options.trim_start())
    }

    /// A program of several files, as if each followed the one before. They are its headers, and so are
    /// read when it is built.
    pub fn of_files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let include = |path: &Path| format!("#include \"{}\"\n", path.display());
        Self::new(paths.into_iter().map(|path| include(path.as_ref())).collect::<String>())
    }

    /// Names the file that the text came from, which is not read. Build logs give this name, and
    /// `#include` finds files beside it.
    #[must_use]
    pub fn path(self, path: impl AsRef<Path>) -> Self {
        Self { path: Some(path.as_ref().to_owned()), ..self }
    }

    /// What messages call it.
    pub(crate) fn name(&self) -> String {
        self.path.as_deref().unwrap_or(Path::new(Self::UNNAMED)).display().to_string()
    }

    /// Separates the folders of `-I` from the other options, which keep their quotes.
    pub(crate) fn split_options(options: &str) -> (String, Vec<PathBuf>) {
        let mut quoted = false;
        let separator = |c: char| {
            quoted ^= c == '"';
            c.is_whitespace() && !quoted
        };
        let mut words = options.split(separator).filter(|word| !word.is_empty());
        let (mut rest, mut folders) = (Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            match word.strip_prefix("-I") {
                Some("") => folders.extend(words.next()),
                Some(folder) => folders.push(folder),
                None => rest.push(word),
            }
        }
        (rest.join(" "), folders.into_iter().map(|folder| folder.replace('"', "").into()).collect())
    }

    /// Makes the relative folders of `-I` relative to `base`.
    pub(crate) fn rebase_includes(mut self, base: &Path) -> Self {
        let (rest, folders) = Self::split_options(&self.options);
        if !folders.is_empty() {
            let add = |options, folder| format!("{options} -I \"{}\"", base.join(folder).display());
            self.options = folders.iter().fold(rest, add);
        }
        self
    }
}

impl From<&str> for Source {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}
