//! Why the command stops, and with which exit status.

use std::fmt::Display;

use clflow::file::{Document, FileError};
use clflow::{Error, opencl};

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// A run that was started and failed.
    pub fn run(message: impl Display) -> Self {
        Self { status: 1, message: message.to_string() }
    }

    /// Bad usage, a bad graph or unusable data. Nothing ran.
    pub fn refused(message: impl Display) -> Self {
        Self { status: 2, message: message.to_string() }
    }

    /// Ctrl-C, with the status that shells give it.
    pub fn interrupted(saved: &str) -> Self {
        Self { status: 130, message: format!("interrupted; {saved}") }
    }

    /// The same failure, of the frame in this file.
    pub fn about(self, frame: &std::path::Path) -> Self {
        Self { message: format!("{}: {}", frame.display(), self.message), ..self }
    }

    /// An error of the runtime, placed in the graph's file where it has a place.
    pub fn of(document: &Document, error: Error) -> Self {
        match &error {
            Error::Graph(error) => document.explain(error).into(),
            Error::InputNotSet(name) => {
                Self::refused(format!("{error}; give them with `--load {name}=FILE`"))
            }
            _ => error.into(),
        }
    }

    /// Prints the message and returns the exit status.
    pub fn report(&self) -> u8 {
        crate::say(format_args!("error: {}", self.message));
        self.status
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::refused(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::OpenCl(opencl::Error::Call { .. }) => Self::run(error),
            Error::Graph(_) | Error::InputNotSet(_) | Error::OpenCl(_) => Self::refused(error),
            _ => Self::run(error),
        }
    }
}
