//! Errors as they travel between ranks.

use serde::{Deserialize, Serialize};

use crate::graph::Status;
use crate::run::Error;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::run) enum Cause {
    Cancelled,
    DeadlinePassed,
    Other { rank: usize, message: String, refused: bool },
}

impl Cause {
    /// Describes an error that `rank` has, or has heard of.
    pub fn new(error: &Error, rank: usize) -> Self {
        match *error {
            Error::Cancelled => Self::Cancelled,
            Error::DeadlinePassed => Self::DeadlinePassed,
            Error::Remote { rank, ref message, refused } => {
                Self::Other { rank, message: message.clone(), refused }
            }
            _ => Self::Other { rank, message: error.to_string(), refused: error.is_refusal() },
        }
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Cancelled => Self::Cancelled,
            Cause::DeadlinePassed => Self::DeadlinePassed,
            Cause::Other { rank, message, refused } => Self::Remote { rank, message, refused },
        }
    }
}

/// The error to report: a failure before a cancellation, and this rank's before another's.
pub(in crate::run) fn blame(own: Option<Error>, others: impl IntoIterator<Item = Cause>) -> Option<Error> {
    let all = own.into_iter().chain(others.into_iter().map(Error::from));
    all.min_by_key(|error| error.status() == Status::Cancelled)
}
