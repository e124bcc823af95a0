//! Where a token stands in the user's files.

use std::fmt;
use std::sync::Arc;

use super::Reason;

/// A line of a source or of one of its headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub file: Arc<str>,
    pub line: u32,
}

/// The location of each of a program's tokens. What a macro gives stands where the macro is used.
#[derive(Default)]
pub(super) struct Locations {
    /// The first token of each stretch that is on one line.
    starts: Vec<usize>,
    lines: Vec<Location>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl Location {
    /// A reason that says where its cause is.
    pub(super) fn cite(&self, reason: &str) -> Reason {
        format!("{reason} ({self})")
    }
}

impl Locations {
    /// Tokens must be added in order.
    pub fn add(&mut self, token: usize, file: &Arc<str>, line: u32) {
        if !self.lines.last().is_some_and(|last| last.line == line && Arc::ptr_eq(&last.file, file)) {
            self.starts.push(token);
            self.lines.push(Location { file: file.clone(), line });
        }
    }

    /// Past the last token, it gives that one's. There must be one.
    pub fn of(&self, token: usize) -> &Location {
        &self.lines[self.starts.partition_point(|&start| start <= token) - 1]
    }
}
