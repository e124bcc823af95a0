//! One operation of a stream, as the scheduler sees it.

use std::sync::Arc;

use super::pace::CostHint;
use crate::graph::{BufferIndex, HostError, NodeKind};
use crate::opencl::{Event, Queue};
use crate::plan::hazard::{Effect, Use};
use crate::run::engine::command::Command;
use crate::run::handle::Ticket;
use crate::run::{Error, Result};
use crate::types::Site;

/// Names a task for as long as it is not over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum TaskId {
    /// It was held on the host, and has this number. Numbers follow the order of enqueueing.
    Held(u64),
    Queued(Spot),
}

/// A command's place in a lane, counting from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Spot {
    pub lane: usize,
    pub at: u64,
}

/// Numbers the copies of buffers: each buffer has one on the host and one on every device.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub devices: usize,
}

impl Keys {
    #[inline]
    pub fn of(self, buffer: BufferIndex, site: Site) -> usize {
        buffer.index() * (self.devices + 1) + site.device().map_or(0, |device| device + 1)
    }

    pub fn buffer(self, key: usize) -> BufferIndex {
        BufferIndex((key / (self.devices + 1)) as u32)
    }

    pub fn site(self, key: usize) -> Site {
        (key % (self.devices + 1)).checked_sub(1).map_or(Site::HOST, on_device)
    }

    pub fn sites(self) -> impl Iterator<Item = Site> {
        (0..=self.devices).map(move |key| self.site(key))
    }
}

#[inline]
pub(super) fn on_device(device: usize) -> Site {
    Site::Device(device as u16)
}

/// A use of one copy of a buffer.
#[derive(Clone)]
pub(super) struct Touch {
    pub what: Use,
    /// Whether the old contents matter.
    pub needs: bool,
}

impl Touch {
    #[inline]
    pub fn writes(&self) -> bool {
        self.what.effect != Effect::Read
    }
}

pub(super) type Touches = Vec<Touch>;

/// What a task is to the user.
#[derive(Clone)]
pub(super) enum Label {
    /// They enqueued it under this name.
    Node(NodeKind, Arc<str>),
    /// It brings the named buffer to a site. Zeros come from nowhere, and a `relay` is one leg of a
    /// move between two devices.
    Transfer {
        buffer: Arc<str>,
        from: Option<Site>,
        to: Site,
        relay: bool,
    },
    Callback,
    /// It only waits, or tidies up.
    Internal,
}

impl Label {
    #[cold]
    pub fn failure(&self, cause: impl Into<HostError>) -> Error {
        let what = match self {
            Self::Node(_, name) => format!("node `{name}`"),
            Self::Transfer { buffer, to, .. } => format!("moving `{buffer}` to {to}"),
            Self::Callback => "the stream's callback".into(),
            Self::Internal => "waiting for a device".into(),
        };
        Error::failed(what, cause)
    }
}

/// Gets the reason why it must not do its work, if there is one, and returns how it ended.
pub(super) type UserCall = Box<dyn FnOnce(Result<()>) -> Result<()> + Send>;
/// Gets its queue and the event that it must wait for.
pub(super) type ForeignCall = Box<dyn FnOnce(&Queue, &Event) -> Result<Option<Event>, HostError> + Send>;

pub(super) enum Work {
    Command(usize, Command, CostHint),
    Foreign(usize, ForeignCall),
    /// The runtime's number of threads limits how many of these run at once.
    Host(UserCall),
    /// A run of a pipeline, which a cancellation reaches through its ticket.
    Run(UserCall, Arc<Ticket>),
    /// Is told of the first failure before it.
    Callback(UserCall),
    Free(BufferIndex),
    Join,
}

impl Work {
    /// The device whose queues can order it after earlier commands there.
    #[inline]
    pub fn device(&self) -> Option<usize> {
        match self {
            Self::Command(device, ..) | Self::Foreign(device, _) => Some(*device),
            _ => None,
        }
    }
}

pub(super) struct StreamTask {
    pub label: Label,
    pub touches: Touches,
    pub work: Work,
}

impl StreamTask {
    pub fn internal(work: Work) -> Self {
        Self { label: Label::Internal, touches: Touches::new(), work }
    }
}
