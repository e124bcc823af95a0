//! Why the command stops, and with which exit status.

use std::fmt::Display;

use clflow::Error;
use clflow::file::{Document, FileError};

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Failure {
    status: u8,
    /// Empty once it has been printed.
    message: String,
    /// Whether another rank may know more about it.
    hearsay: bool,
}

impl Failure {
    /// A run that was started and failed.
    pub fn run(message: impl Display) -> Self {
        Self { status: 1, message: message.to_string(), hearsay: false }
    }

    /// Bad usage, a bad graph or unusable data. Nothing ran.
    pub fn refused(message: impl Display) -> Self {
        Self { status: 2, message: message.to_string(), hearsay: false }
    }

    /// Ctrl-C, with the status that shells give it.
    pub fn interrupted(saved: &str) -> Self {
        Self { status: 130, message: format!("interrupted; {saved}"), hearsay: false }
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

    /// The most telling of the ranks' failures. It names its rank unless all have it.
    pub fn among(ranks: &[Option<Self>]) -> Option<Self> {
        let failures = ranks.iter().enumerate().filter_map(|(rank, failure)| Some((rank, failure.clone()?)));
        let (rank, mut failure) = failures.min_by_key(|(_, failure)| failure.hearsay)?;
        if ranks.iter().any(|other| other.as_ref() != Some(&failure)) {
            failure.message = format!("on rank {rank}: {}", failure.message);
        }
        Some(failure)
    }

    /// The same status, with nothing left to say.
    pub fn reported(self) -> Self {
        Self { message: String::new(), ..self }
    }

    /// Prints the message and returns the exit status.
    pub fn report(&self) -> u8 {
        if !self.message.is_empty() {
            crate::say(format_args!("error: {}", self.message));
        }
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
        let hearsay = matches!(error, Error::Remote { .. } | Error::Cluster(_) | Error::Cancelled);
        Self { hearsay, ..if error.is_refusal() { Self::refused(error) } else { Self::run(error) } }
    }
}
