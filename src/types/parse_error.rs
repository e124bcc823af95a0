//! The error of every `FromStr` in the crate.

/// Text that names no element type, image format, device or the like.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ParseError {
    text: String,
    message: String,
}

impl ParseError {
    pub(crate) fn new(text: &str, message: String) -> Self {
        Self { text: text.to_owned(), message }
    }

    /// The text, or the part of it, that was not understood.
    pub fn text(&self) -> &str {
        &self.text
    }
}
