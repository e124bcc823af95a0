//! The text of one graph file: reads it, parses it, and finds the line of a mistake in it.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::error::{Fault, Step};
use super::outline::Outline;
use super::syntax::{File, Node};
use super::{FileError, FileErrorKind, limits};
use crate::types::did_you_mean;

/// The notation of a graph file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// TOML.
    Toml,
    /// JSON.
    Json,
}

impl Format {
    /// JSON for a name that ends in `.json`, else TOML.
    pub fn of(path: impl AsRef<Path>) -> Self {
        let json = path.as_ref().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        if json { Self::Json } else { Self::Toml }
    }
}

/// Reads a file of at most `limit` bytes.
pub(super) fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let cannot = |error| {
        FileError::new(path, format!("cannot read it: {error}")).with_kind(FileErrorKind::of_io(&error))
    };
    let file = std::fs::File::open(path).map_err(cannot)?;
    let size = file.metadata().map_err(cannot)?.len();
    check_size(path, size, limit)?;
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes).map_err(cannot)?;
    check_size(path, bytes.len() as u64, limit)?;
    Ok(bytes)
}

/// Reads a UTF-8 file of at most `limit` bytes, without its byte-order mark.
pub(super) fn read(path: &Path, limit: u64) -> Result<String, FileError> {
    let text = String::from_utf8(read_bytes(path, limit)?).map_err(|error| {
        let at = error.utf8_error().valid_up_to();
        let text = String::from_utf8_lossy(error.as_bytes());
        FileError::new(path, "it is not UTF-8 text; save it as UTF-8").at(&text, at..at + 1)
    })?;
    Ok(without_mark(text))
}

fn check_size(path: &Path, size: u64, limit: u64) -> Result<(), FileError> {
    if size > limit {
        let message = format!("it is larger than the limit of {} MiB", limit >> 20);
        return Err(FileError::new(path, message).with_kind(FileErrorKind::OverLimit));
    }
    Ok(())
}

fn without_mark(mut text: String) -> String {
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    text
}

#[derive(Clone)]
pub(super) struct GraphText {
    pub path: PathBuf,
    pub text: String,
    format: Format,
    /// Built for the first mistake that needs a line.
    outline: OnceLock<Outline>,
}

impl GraphText {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::new(path, read(path, limits::GRAPH_FILE_BYTES)?, Format::of(path))
    }

    pub fn new(path: &Path, text: String, format: Format) -> Result<Self, FileError> {
        check_size(path, text.len() as u64, limits::GRAPH_FILE_BYTES)?;
        Ok(Self { path: path.to_owned(), text: without_mark(text), format, outline: OnceLock::new() })
    }

    /// A path that the file gives, as the process must name it.
    pub fn beside(&self, relative: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(relative)
    }

    pub fn parse(&self) -> Result<File, FileError> {
        let malformed = |why| FileError::new(&self.path, why).with_kind(FileErrorKind::Syntax);
        match self.text.trim_start().chars().next() {
            None => return Err(malformed("the file is empty")),
            Some('[') if self.format == Format::Json => {
                return Err(malformed("a graph is a JSON object, but this is a list"));
            }
            Some(_) => {}
        }
        let parsed = match self.format {
            Format::Toml => {
                toml::from_str(&self.text).map_err(|error| (error.message().to_owned(), error.span()))
            }
            Format::Json => serde_json::from_str(&self.text).map_err(|error| self.json_error(&error)),
        };
        let file: File = parsed.map_err(|(message, span)| self.syntax_error(&message, span))?;
        let version = file.version.as_ref().map(|version| serde_json::json!(version).to_string());
        version.and_then(|version| self.wrong_version(&version)).map_or(Ok(file), Err)
    }

    fn wrong_version(&self, written: &str) -> Option<FileError> {
        (written.trim_matches(['"', '\'']).parse() != Ok(1.0)).then(|| {
            let message = format!("version {written:.20} is not known; this clflow reads version 1");
            self.place(Fault::Here {
                kind: FileErrorKind::UnknownVersion,
                message,
                steps: vec!["version".into()],
            })
        })
    }

    fn json_error(&self, error: &serde_json::Error) -> (String, Option<Range<usize>>) {
        let message = error.to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
        let line: usize =
            self.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let at = line + error.column().saturating_sub(1);
        (message.to_owned(), Some(at..at + 1))
    }

    fn syntax_error(&self, message: &str, span: Option<Range<usize>>) -> FileError {
        let outline = self.outline();
        // A later version's keys are unknown here, and the version is the cause.
        let version = outline.get(&"version".into()).and_then(|version| self.text.get(version.span.clone()));
        if let Some(error) = version.and_then(|version| self.wrong_version(version)) {
            return error;
        }
        let path = span.as_ref().and_then(|span| outline.path_to_offset(span.start)).unwrap_or_default();
        let hint = span.as_ref().and_then(|span| self.foreign_text(span.start)).unwrap_or_default();
        let error = FileError::new(&self.path, self.follow(outline, &path).0 + &reword(message) + &hint);
        let error = error.with_kind(FileErrorKind::Syntax);
        span.into_iter().fold(error, |error, span| error.at(&self.text, span))
    }

    /// Names what is often pasted into a file, if the mistake at byte `at` is that.
    fn foreign_text(&self, at: usize) -> Option<String> {
        let (rest, is_json) = (self.text.get(at..)?, self.format == Format::Json);
        let cause = match rest.chars().next()? {
            _ if self.text.trim_start().starts_with("```") => "remove the Markdown fence around the graph",
            '/' | '#' if is_json => "JSON has no comments, but TOML does",
            'N' | 'I' if is_json && (rest.starts_with("NaN") || rest.starts_with("Infinity")) => {
                "in JSON, write \"nan\" or \"inf\" in quotes"
            }
            '‘' | '’' | '“' | '”' => "use straight quotes",
            space if space.is_whitespace() && !space.is_ascii() => {
                return Some(format!("; this is U+{:04X}, not a plain space", u32::from(space)));
            }
            _ => return None,
        };
        Some(format!("; {cause}"))
    }

    fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| match self.format {
            Format::Toml => Outline::of_toml(&self.text).unwrap_or_default(),
            Format::Json => Outline::of_json(&self.text).unwrap_or_default(),
        })
    }

    /// Gives a fault its line, and the name of the node or entry that it is in.
    pub fn place(&self, fault: Fault) -> FileError {
        match fault {
            Fault::Placed(error) => error,
            Fault::Here { kind, message, steps } => {
                self.place_with(steps, |owner| owner + &message).with_kind(kind)
            }
        }
    }

    /// `steps` lists the innermost first; `message` gets a prefix that names their owner.
    pub fn place_with(&self, steps: Vec<Step>, message: impl FnOnce(String) -> String) -> FileError {
        let outline = if steps.is_empty() { &Outline::default() } else { self.outline() };
        let expand =
            |step| if let Step::Node(ordinal) = step { outline.path_to_node(ordinal) } else { vec![step] };
        let path: Vec<_> = steps.into_iter().rev().flat_map(expand).collect();
        let (owner, span) = self.follow(outline, &path);
        span.into_iter()
            .fold(FileError::new(&self.path, message(owner)), |error, span| error.at(&self.text, span))
    }

    /// Walks `path` as far as the file goes. Returns a prefix that names the last node or entry
    /// passed, and the text reached.
    fn follow(&self, outline: &Outline, path: &[Step]) -> (String, Option<Range<usize>>) {
        let (mut owner, mut span, mut here) = (String::new(), None, outline);
        for (depth, step) in path.iter().enumerate() {
            let Some(inner) = here.get(step) else { break };
            (here, span) = (inner, Some(inner.span.clone()));
            match (depth.checked_sub(1).map(|before| &path[before]), step) {
                (Some(Step::Key(list)), Step::Item(_))
                    if list == "nodes" || Node::BODIES.contains(&&**list) =>
                {
                    let word = |key: &&str| self.text.get(here.get(&(*key).into())?.span.clone());
                    let name = ["name", "kernel", "host", "foreign", "graph"].iter().find_map(word);
                    owner = name.map_or(String::new(), |name| {
                        format!("node `{:.80}`: ", name.trim_matches(['"', '\'']))
                    });
                }
                (Some(Step::Key(section)), Step::Key(name)) if depth == 1 => {
                    owner = format!("{} `{name}`: ", section.trim_end_matches('s'));
                }
                _ => {}
            }
        }
        (owner, span)
    }
}

/// Puts the deserializer's message in the words of a graph file, with the key probably meant.
fn reword(message: &str) -> String {
    const WORDS: [(&str, &str); 6] = [
        ("missing field", "missing key"),
        ("duplicate field", "duplicate key"),
        ("invalid type: map", "found a table"),
        ("invalid type: sequence", "found a list"),
        ("invalid type:", "found"),
        ("a sequence", "a list"),
    ];
    let Some((key, known)) =
        message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected "))
    else {
        return WORDS
            .iter()
            .fold(message.to_owned(), |message, (theirs, ours)| message.replace(theirs, ours));
    };
    let known: Vec<_> = known.split('`').skip(1).step_by(2).collect();
    match did_you_mean(key, &known) {
        hint if hint.is_empty() => format!("unknown key `{key}`; the keys here are {}", known.join(", ")),
        hint => format!("unknown key `{key}`{hint}"),
    }
}
