//! What went wrong with a file, and where.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::graph::Mistake;

/// A graph or data file that cannot be read or written.
///
/// It prints as `file:line:column: message`, followed by the offending text.
#[derive(Clone, PartialEq, Eq)]
pub struct FileError(Box<Details>);

/// What sort of trouble a [`FileError`] is. One in a file that a graph file names keeps its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileErrorKind {
    /// The system could not read or write a file, as when it is missing.
    Io(io::ErrorKind),
    /// A graph file is not TOML or JSON with the keys and types of a graph.
    Syntax,
    /// A graph file is of a version that this clflow does not read.
    UnknownVersion,
    /// It is past one of the [limits](super::limits).
    OverLimit,
    /// Anything else that is wrong with what it holds.
    Invalid,
}

impl FileErrorKind {
    /// The readers of data files report damage and limits as I/O errors too.
    pub(super) fn of_io(error: &io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, InvalidData, Other, UnexpectedEof};
        match error.kind() {
            FileTooLarge if error.raw_os_error().is_none() => Self::OverLimit,
            InvalidData | Other | UnexpectedEof => Self::Invalid,
            kind => Self::Io(kind),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: FileErrorKind,
    path: PathBuf,
    message: String,
    excerpt: Option<Excerpt>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Excerpt {
    line: usize,
    column: usize,
    /// The line, cut down to the part around the mistake.
    text: String,
    /// The characters of `text` to underline.
    marked: Range<usize>,
}

impl FileError {
    pub(super) fn new(path: &Path, message: impl fmt::Display) -> Self {
        let kind = FileErrorKind::Invalid;
        Self(Box::new(Details { kind, path: path.to_owned(), message: message.to_string(), excerpt: None }))
    }

    pub(super) fn with_kind(mut self, kind: FileErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Points at the bytes `span` of `text`.
    pub(super) fn at(mut self, text: &str, span: Range<usize>) -> Self {
        const CONTEXT: usize = 100;
        let start = (0..=span.start.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
        let before = text[..start].rsplit('\n').next().unwrap_or_default();
        let after = text[start..].lines().next().unwrap_or_default();
        let column = before.chars().count();
        let shown = column.min(CONTEXT);
        let width = after.char_indices().take(CONTEXT).take_while(|(at, _)| start + at < span.end).count();
        let kept = before.chars().skip(column - shown).chain(after.chars().take(CONTEXT));
        self.0.excerpt = Some(Excerpt {
            line: line_at(text, start),
            column: column + 1,
            text: kept.map(|c| if c.is_control() { ' ' } else { c }).collect(),
            marked: shown..shown + width.max(1),
        });
        self
    }

    /// What sort of trouble it is.
    pub fn kind(&self) -> FileErrorKind {
        self.0.kind
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The line, from 1, where the mistake has one.
    pub fn line(&self) -> Option<usize> {
        self.0.excerpt.as_ref().map(|excerpt| excerpt.line)
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

/// The line, from 1, that holds byte `offset`.
pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset].iter().filter(|&&byte| byte == b'\n').count() + 1
}

crate::types::debug_as_display!(FileError);

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, message) = (self.0.path.display(), &self.0.message);
        let Some(Excerpt { line, column, text, marked }) = &self.0.excerpt else {
            return write!(f, "{path}: {message}");
        };
        // Further lines, such as a compiler's log, are about other places than the excerpt.
        let (summary, details) = message.split_at(message.find('\n').unwrap_or(message.len()));
        writeln!(f, "{path}:{line}:{column}: {summary}")?;
        writeln!(f, "{line:>7} | {}", text.trim_end())?;
        write!(f, "{:7} | {}{}{details}", "", " ".repeat(marked.start), "^".repeat(marked.len()))
    }
}

impl std::error::Error for FileError {}

/// One step from a table or list to something in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Key(String),
    Item(usize),
    /// The first of these keys that the table has.
    FirstOf(Vec<String>),
    /// From the top of the file to the node with this ordinal.
    Node(u32),
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.to_owned())
    }
}

impl From<usize> for Step {
    fn from(index: usize) -> Self {
        Self::Item(index)
    }
}

/// A mistake on its way out of the loader. Each level that it passes adds a step, so that finding
/// its line costs nothing until there is one to find.
#[derive(Debug)]
pub(super) enum Fault {
    /// The innermost step comes first.
    Here { kind: FileErrorKind, message: String, steps: Vec<Step> },
    /// In another file, which has placed it already.
    Placed(FileError),
}

pub(super) type Outcome<T = ()> = Result<T, Fault>;

impl Fault {
    /// What it says, for a caller with no file to place it in.
    pub fn into_message(self) -> String {
        match self {
            Self::Here { message, .. } => message,
            Self::Placed(error) => error.to_string(),
        }
    }
}

impl<M: Into<String>> From<M> for Fault {
    fn from(message: M) -> Self {
        Self::Here { kind: FileErrorKind::Invalid, message: message.into(), steps: Vec::new() }
    }
}

impl From<Mistake> for Fault {
    fn from(mistake: Mistake) -> Self {
        mistake.to_string().into()
    }
}

impl From<crate::types::ParseError> for Fault {
    fn from(error: crate::types::ParseError) -> Self {
        error.to_string().into()
    }
}

impl Fault {
    pub fn of_kind(kind: FileErrorKind, message: String) -> Self {
        Self::Here { kind, message, steps: Vec::new() }
    }

    /// The fault of naming a file that has this error.
    pub fn naming(error: FileError) -> Self {
        Self::of_kind(error.kind(), error.to_string())
    }
}

pub(super) fn over_limit<T>(message: String) -> Outcome<T> {
    Err(Fault::of_kind(FileErrorKind::OverLimit, message))
}

pub(super) fn fail<T>(message: impl Into<String>) -> Outcome<T> {
    Err(message.into().into())
}

/// The fault of a name that is none of `known`.
pub(super) fn unknown<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> Fault {
    format!("there is no {what} named `{name}`{}", crate::types::did_you_mean(name, known)).into()
}

pub(super) trait At<T> {
    /// Says that a fault lies under `step`, unless it already knows its node.
    fn at(self, step: impl Into<Step>) -> Outcome<T>;
}

impl<T, E: Into<Fault>> At<T> for Result<T, E> {
    #[inline]
    fn at(self, step: impl Into<Step>) -> Outcome<T> {
        self.map_err(|fault| {
            let mut fault = fault.into();
            if let Fault::Here { steps, .. } = &mut fault
                && !matches!(steps.last(), Some(Step::Node(_)))
            {
                steps.push(step.into());
            }
            fault
        })
    }
}
