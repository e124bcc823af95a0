//! Runs one trailer, with its own copy of all that its block may change or drop meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::tail::Tail;
use super::trailers::Trailer;
use crate::graph::{Access, HostMemory};
use crate::plan::Plan;
use crate::plan::ir::WorkOp;
use crate::run::Result;
use crate::run::engine::failures::Failures;
use crate::run::engine::host::Host;
use crate::run::engine::notify::Notifier;
use crate::run::engine::record::Recording;
use crate::types::Number;

/// About what it costs to wake a thread and to be woken by it.
const HANDOVER: Duration = Duration::from_micros(50);

pub(in crate::run::engine) struct Errand {
    pub trailer: Arc<Trailer>,
    /// The trailers that it waits for.
    pub follows: SmallVec<[Arc<Trailer>; 2]>,
    /// For a callback, whether the other steps that it waits for are done.
    pub is_supplied: bool,
    /// The node's accesses, by storage.
    pub located: Vec<Access>,
    pub memory: Vec<HostMemory>,
    pub values: Vec<Number>,
    pub tail: Arc<Tail>,
    /// Its number in its block.
    pub step: u32,
    pub recording: Option<Recording>,
    pub span: Option<tracing::Span>,
}

impl Errand {
    pub fn run(self, plan: &Plan, notifier: &Notifier, failures: &Failures<'_>) {
        let mut earlier = Ok(());
        for trailer in &self.follows {
            earlier = earlier.and(trailer.wait());
        }
        let outcome = failures.alert.scope.enter(|| match plan.work.node(self.trailer.node).op {
            WorkOp::Notify(watched) => {
                self.timed(|| notifier.fire(plan, watched, self.is_supplied && earlier.is_ok(), failures));
                Ok(())
            }
            _ => earlier.and_then(|()| self.call(plan, failures)),
        });
        // The recording must be complete, and let go of, by the time that anyone sees the end.
        let trailer = self.trailer.clone();
        drop(self);
        trailer.end(outcome);
    }

    fn call(&self, plan: &Plan, failures: &Failures<'_>) -> Result<()> {
        // One that had nothing to wait for counts as started when it was handed over.
        if let Some(cancellation) = failures.cancellation().filter(|_| !self.follows.is_empty()) {
            failures.fail(cancellation.clone());
            return Err(cancellation);
        }
        let node = self.trailer.node;
        let host = Host { plan, memory: &self.memory, values: &self.values };
        let start = Instant::now();
        // SAFETY: the host copies were allocated when its block was prepared, and last as long as the run,
        // which waits for it. All that conflicts with it is over, or waits for its trailer.
        let result = self.timed(|| unsafe { host.run(node, &self.located) });
        self.tail.note(start.elapsed() > HANDOVER && self.trailer.was_overtaken());
        result.map_err(|cause| failures.fail_node(plan, node, cause))
    }

    fn timed<T>(&self, action: impl FnOnce() -> T) -> T {
        let _span = self.span.as_ref().map(tracing::Span::enter);
        Recording::time(self.recording.as_ref(), self.step, action)
    }
}
