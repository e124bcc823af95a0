//! How a block's steps are put in queues, and the tasks that the host does for them.

use std::sync::Arc;

use crate::types::Adjacency;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    /// Runs this step on its host.
    Host(u32),
    /// Enqueues the task's `commands` on this device.
    Submit(usize),
    /// Waits for the event of this step.
    Await(u32),
}

/// How a device's step is enqueued.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slot {
    /// Which of the device's queues; less than 64.
    pub queue: u8,
    /// Whether anything waits for its event.
    pub signals: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    /// In a topological order.
    pub tasks: Vec<Task>,
    /// For each task, the tasks before it.
    pub preds: Arc<Adjacency>,
    /// For each task, the steps that it enqueues, in order.
    pub commands: Adjacency,
    /// For each step.
    pub slots: Vec<Slot>,
    /// For each step, the steps in other queues of its device whose events it waits for.
    pub waits: Adjacency,
    /// For each device, a bit for each queue in use.
    pub queues: Vec<u64>,
}
