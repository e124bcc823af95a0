//! The files that a command would write. None may replace another, or an input that is still needed.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::file::{Document, FileError, Outputs, printable, split_key};
use crate::graph::{BufferInfo, Subject};
use parking_lot::Mutex;

use crate::command::failure::{Failure, Outcome};
use crate::command::options::GraphOptions;

/// A buffer, and a file that it goes to after the last run.
pub struct Save<'a> {
    pub buffer: BufferInfo<'a>,
    pub path: &'a Path,
    /// Whether the graph file chose the path, and not `--save`.
    pub by_graph: bool,
}

impl<'a> Save<'a> {
    /// `--save` replaces the graph file's choice.
    pub fn all(document: &'a Document, options: &'a GraphOptions) -> Vec<Self> {
        let mut saves = Vec::new();
        for buffer in document.graph().buffers() {
            let Some(declared) = buffer.save_path() else { continue };
            let given = options.save.iter().filter(|(name, _)| *name == buffer.name());
            let mut paths: Vec<_> = given.map(|(_, path)| Path::new(path)).collect();
            paths.dedup();
            if paths.is_empty() {
                saves.push(Self { buffer, path: declared, by_graph: true });
            }
            saves.extend(paths.into_iter().map(|path| Self { buffer, path, by_graph: false }));
        }
        saves
    }

    /// The file that would be written, or why it cannot be.
    pub fn resolve(&self, document: &Document) -> Result<PathBuf, FileError> {
        Outputs::check_buffer(self.buffer, self.path)
            .map_err(|error| document.locate(Subject::Buffer(self.buffer.id()), unsaved(self.buffer, &error)))
    }

    /// Such as ``"`y` to y.npy"``, with the file behind it if that is a link.
    pub fn describe(&self) -> String {
        let name = self.buffer.name();
        let path = self.path.display();
        match Outputs::check_path(self.path) {
            Ok(real) if real == Path::new(Outputs::STDOUT) => format!("`{name}` to standard output"),
            Ok(real) if self.path.is_symlink() => format!("`{name}` to {path}, a link to {}", real.display()),
            _ => format!("`{name}` to {path}"),
        }
    }
}

pub fn unsaved(buffer: BufferInfo<'_>, error: &FileError) -> String {
    format!("cannot save `{}`: {error}", buffer.name())
}

/// Adds a file of text, which is made [`printable`] if it may be going to a terminal.
pub fn add_text(
    outputs: &mut Outputs,
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    if path != Path::new(Outputs::STDOUT) && !is_pipe_or_device(path) {
        return outputs.add(path, write);
    }
    outputs.add(path, |out| {
        let mut text = Vec::new();
        write(&mut text)?;
        out.write_all(printable(&String::from_utf8_lossy(&text)).as_bytes())
    })
}

fn is_pipe_or_device(path: &Path) -> bool {
    path.exists() && !path.is_file()
}

/// What a file is to the command.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Graph,
    /// Data that is read once, before anything is written.
    Data,
    Frame,
    /// A buffer after the last run.
    Result,
    /// One buffer of one frame, by the positions of both.
    FrameResult {
        frame: usize,
        save: usize,
    },
    /// Stats, a trace and the like.
    Record,
}

/// The use of each file, by its name with links followed.
#[derive(Default)]
pub struct Claims(Mutex<HashMap<PathBuf, Use>>);

impl Claims {
    /// Starts from the graph file and the data files that it loads.
    pub fn of_inputs(document: &Document) -> Self {
        let claims = Self::default();
        claims.read(document.path(), Use::Graph);
        for path in document.graph().buffers().filter_map(BufferInfo::load_path) {
            claims.read(path, Use::Data);
        }
        claims
    }

    pub fn read(&self, path: &Path, purpose: Use) {
        // A file that is missing cannot be lost.
        if let Ok(real) = split_key(path).0.canonicalize() {
            self.0.lock().insert(real, purpose);
        }
    }

    /// Claims `target`, as [`Outputs::check_path`] gave it.
    pub fn write(&self, target: PathBuf, purpose: Use) -> Outcome {
        let is_stdout = target == Path::new(Outputs::STDOUT);
        // Any number of outputs can go to the likes of `/dev/null`.
        if !is_stdout && is_pipe_or_device(&target) {
            return Ok(());
        }
        let mut claims = self.0.lock();
        // One key of an archive is a target of its own, but a frame's archive must not change at all.
        let frame = claims.get(split_key(&target).0).copied().filter(|&earlier| earlier == Use::Frame);
        let replaced = match frame.or_else(|| claims.insert(target.clone(), purpose)) {
            None => return Ok(()),
            // That is how state is kept from one command to the next.
            Some(Use::Data) if purpose == Use::Result => return Ok(()),
            // A frame's files are claimed before the run, and again when their formats are certain.
            Some(earlier @ Use::FrameResult { .. }) if earlier == purpose => return Ok(()),
            Some(Use::Graph) => "the graph",
            Some(Use::Data) => "the input",
            Some(Use::Frame) => "the frame",
            Some(Use::Result | Use::FrameResult { .. } | Use::Record) => {
                let place = if is_stdout { "standard output".into() } else { target.to_string_lossy() };
                return Err(Failure::refused(format!("two outputs would be written to {place}")));
            }
        };
        Err(Failure::refused(format!("an output would replace {replaced} {}", target.display())))
    }

    pub fn has_stdout(&self) -> bool {
        self.0.lock().contains_key(Path::new(Outputs::STDOUT))
    }
}
