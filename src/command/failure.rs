//! Why the command stops, and with which exit status.

use std::ffi::c_int;
use std::fmt::Display;

use crate::Error;
use crate::file::{Document, FileError};
use signal_hook::consts::SIGINT;
use signal_hook::low_level::signal_name;

use crate::command::stderr::say;

const FAILED: u8 = 1;
const REFUSED: u8 = 2;
/// Shells add a signal's number to this.
const SIGNALLED: u8 = 128;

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
        Self { status: FAILED, message: message.to_string(), hearsay: false }
    }

    /// Bad usage, a bad graph or unusable data. Nothing ran.
    pub fn refused(message: impl Display) -> Self {
        Self { status: REFUSED, message: message.to_string(), hearsay: false }
    }

    /// A signal such as Ctrl-C's, with the status that shells give it.
    pub fn signalled(signal: c_int) -> Self {
        let message = match signal {
            SIGINT => "interrupted".to_owned(),
            _ => format!("stopped by {}", signal_name(signal).unwrap_or("a signal")),
        };
        Self { status: SIGNALLED + signal as u8, message, hearsay: false }
    }

    /// The same failure, with a clause added to its message.
    pub fn adding(self, clause: &str) -> Self {
        Self { message: format!("{}; {clause}", self.message), ..self }
    }

    /// The same failure once something has run, when it is too late to be a refusal.
    pub fn after_running(self) -> Self {
        let status = if self.status == REFUSED { FAILED } else { self.status };
        Self { status, ..self }
    }

    /// The same failure, after `done` of `all` frames have run.
    pub fn after_frames(self, done: usize, all: usize) -> Self {
        let message = format!("{}\n{done} of the {all} frames had run", self.message);
        Self { message, ..self.after_running() }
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

    pub fn status(&self) -> u8 {
        self.status
    }

    /// Prints the message.
    pub fn report(&self) {
        if !self.message.is_empty() {
            say(format_args!("error: {}", self.message));
        }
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
