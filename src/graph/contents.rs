//! What a buffer holds before the first run.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::types::Number;

#[derive(Clone, Debug, Default)]
pub(crate) enum Contents {
    #[default]
    Zeros,
    Fill(Number),
    Data(Arc<Data>),
    /// Those of a data file, which this process has left to a cluster's first rank.
    Unread,
}

/// Native bytes, row-major. Not aligned.
pub(crate) enum Data {
    Held(Vec<u8>),
    /// Read anew for each user, who may keep them, so that large contents are in memory only once.
    Deferred {
        len: usize,
        read: Box<dyn Fn() -> Result<Vec<u8>, String> + Send + Sync>,
        first: Mutex<FirstRead>,
    },
}

pub(crate) enum FirstRead {
    Due,
    Ahead(Result<Vec<u8>, String>),
    Taken,
}

impl Data {
    /// `read` must give `len` bytes, or say why it cannot.
    pub fn deferred(len: usize, read: impl Fn() -> Result<Vec<u8>, String> + Send + Sync + 'static) -> Self {
        Self::Deferred { len, read: Box::new(read), first: Mutex::new(FirstRead::Due) }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Held(bytes) => bytes.len(),
            Self::Deferred { len, .. } => *len,
        }
    }

    /// `None` if they are deferred.
    pub fn held(&self) -> Option<&[u8]> {
        if let Self::Held(bytes) = self { Some(bytes) } else { None }
    }

    pub fn bytes(&self) -> Result<Cow<'_, [u8]>, String> {
        match self {
            Self::Held(bytes) => Ok(Cow::Borrowed(bytes)),
            Self::Deferred { read, first, .. } => {
                let ahead = std::mem::replace(&mut *first.lock(), FirstRead::Taken);
                if let FirstRead::Ahead(bytes) = ahead { bytes } else { read() }.map(Cow::Owned)
            }
        }
    }

    /// Reads deferred bytes for their first user, unless that has come already.
    pub fn read_ahead(&self) {
        if let Self::Deferred { read, first, .. } = self
            && let first @ FirstRead::Due = &mut *first.lock()
        {
            *first = FirstRead::Ahead(read());
        }
    }
}

impl From<Data> for Contents {
    fn from(data: Data) -> Self {
        Self::Data(Arc::new(data))
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Data({} bytes)", self.len())
    }
}
