//! What the caller gives a graph file: values, data files, host functions and callbacks.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::library::Library;
use super::settings::{Registered, Settings};
use super::syntax::Num;
use super::text::GraphText;
use super::{Document, FileError, Format, builtin, lower};
use crate::graph::{Callback, Completion, HostCall, HostError, HostResult};
use crate::opencl::{Event, Foreign};
use crate::types::Number;

/// Opens graph files.
///
/// It starts with the host functions `print` and `assert_equal`, and the callback `log`. Giving a name
/// twice keeps the later.
#[derive(Clone)]
pub struct Loader {
    settings: Settings,
}

/// A graph file to open. Converts from a path, and from `(text, Format)`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum GraphSource<'a> {
    /// A file, in the [format of its name](Format::of).
    Path(&'a Path),
    /// Text, whose paths are relative to the working directory.
    Text(&'a str, Format),
}

impl<'a, P: AsRef<Path> + ?Sized> From<&'a P> for GraphSource<'a> {
    fn from(path: &'a P) -> Self {
        Self::Path(path.as_ref())
    }
}

impl<'a, S: AsRef<str> + ?Sized> From<(&'a S, Format)> for GraphSource<'a> {
    fn from((text, format): (&'a S, Format)) -> Self {
        Self::Text(text.as_ref(), format)
    }
}

impl Loader {
    /// A loader with the built-in functions and nothing overridden.
    pub fn new() -> Self {
        let settings = Settings { hosts: builtin::hosts().collect(), ..Settings::default() };
        Self { settings }.callback("log", builtin::log)
    }

    /// Overrides a param, or binds a name that shapes use.
    #[must_use]
    pub fn set(mut self, name: &str, value: impl Into<Number>) -> Self {
        self.settings.values.push((name.to_owned(), value.into().into()));
        self
    }

    /// As [`set`](Self::set), from a number or arithmetic on numbers, such as `"3 * 1024"`.
    #[must_use]
    pub fn set_text(mut self, name: &str, value: &str) -> Self {
        self.settings.values.push((name.to_owned(), Num::Text(value.into())));
        self
    }

    /// Takes a buffer's contents from a data file, whatever the graph file says.
    #[must_use]
    pub fn load(mut self, buffer: &str, path: impl Into<PathBuf>) -> Self {
        self.settings.loads.push((buffer.to_owned(), path.into()));
        self
    }

    /// Keeps `save` nodes from replacing these files.
    #[cfg(feature = "cli")]
    pub(crate) fn frame_files(mut self, files: Arc<crate::graph::FrameFiles>) -> Self {
        self.settings.frame_files = Some(files);
        self
    }

    /// Makes a buffer an output, with this [`save_path`](crate::graph::BufferInfo::save_path).
    #[must_use]
    pub fn save(mut self, buffer: &str, path: impl Into<PathBuf>) -> Self {
        self.settings.saves.push((buffer.to_owned(), path.into()));
        self
    }

    /// Registers the function that `host = "name"` calls; see [`HostCall::typed`].
    #[must_use]
    pub fn host(
        mut self,
        name: &str,
        function: impl Fn(&mut HostCall<'_>) -> HostResult + Send + Sync + 'static,
    ) -> Self {
        self.settings.hosts.insert(
            name.to_owned(),
            Registered { function: Arc::new(function), only_reads: false, uses: None },
        );
        self
    }

    /// Registers the library call that `foreign = "name"` makes; see [`Graph::foreign`](crate::Graph::foreign).
    #[must_use]
    pub fn foreign(
        mut self,
        name: &str,
        function: impl Fn(Foreign<'_>) -> Result<Option<Event>, HostError> + Send + Sync + 'static,
    ) -> Self {
        self.settings.foreign.insert(name.to_owned(), Arc::new(function));
        self
    }

    /// Registers the callback that `on_complete = "name"` calls.
    #[must_use]
    pub fn callback(
        mut self,
        name: &str,
        callback: impl Fn(&Completion<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.settings
            .callbacks
            .insert(name.to_owned(), Callback { name: Some(name.to_owned()), function: Arc::new(callback) });
        self
    }

    /// Accepts host functions, library calls and callbacks that are not registered, for a graph that will only be
    /// planned, drawn or saved. Such a function fails if it runs, and such a callback does nothing.
    #[must_use]
    pub fn allow_unregistered(mut self) -> Self {
        self.settings.allows_unregistered = true;
        self
    }

    /// Takes only the type and shape of each data file, as is enough on every rank of a
    /// [cluster](crate::run::Cluster) but the first. Anywhere else such a buffer is an input that is not set.
    #[must_use]
    pub fn shapes_only(mut self) -> Self {
        self.settings.shapes_only = true;
        self
    }

    /// Reads only the header of a data file that gives a buffer 1 MiB or more. Each pipeline reads the
    /// rest when it is made, straight into its own memory, and a bad value is an error then. So the
    /// graph holds no copy, and planning or drawing it reads none. See also [`Document::read_ahead`].
    #[must_use]
    pub fn defer_data(mut self) -> Self {
        self.settings.defers_data = true;
        self
    }

    /// Reads a graph file, with the programs, data and graphs that it names, and validates it.
    ///
    /// # Safety
    ///
    /// The file's programs must meet the contract of [`Graph::program`](crate::Graph::program) if the
    /// graph is run. Opening runs none of them, and a file with no programs is always safe.
    ///
    /// # Errors
    /// The first mistake, with its file and line.
    pub unsafe fn open<'a>(&self, source: impl Into<GraphSource<'a>>) -> Result<Document, FileError> {
        let source = source.into();
        let is_file = matches!(source, GraphSource::Path(_));
        let text = match source {
            GraphSource::Path(path) => GraphText::read(path)?,
            GraphSource::Text(text, format) => GraphText::new(Path::new("<text>"), text.to_owned(), format)?,
        };
        let path = text.path.clone();
        let name = is_file.then(|| path.to_string_lossy());
        lower::on_deep_stack(&path, || {
            lower::root(&self.settings, Library::new(text)?.units, name.as_deref())
        })
    }
}

impl Default for Loader {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Loader").field("set", &self.settings.values).field("load", &self.settings.loads))
            .field("save", &self.settings.saves)
            .field("hosts", &self.settings.hosts.keys())
            .field("foreign", &self.settings.foreign.keys())
            .field("callbacks", &self.settings.callbacks.keys())
            .finish_non_exhaustive()
    }
}
