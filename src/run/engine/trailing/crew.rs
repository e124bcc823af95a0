//! The threads that run the trailers of one run.
//!
//! They are scoped, unlike the pool's, so that a trailer can borrow from a run that goes on without it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::errand::Errand;
use crate::run::pool::STACK_BYTES;

/// Starts an errand on a thread of its own.
pub(in crate::run::engine) type Crew<'a> = &'a (dyn Fn(Errand) + Sync);

/// Calls `body` with a crew whose threads `run` errands, and waits for those.
pub(in crate::run::engine) fn with_crew<T>(
    run: impl Fn(Errand) + Sync,
    body: impl FnOnce(Crew<'_>) -> T,
) -> T {
    let idle = AtomicUsize::new(0);
    let (sender, errands) = crossbeam::channel::unbounded();
    let serve = || {
        for errand in &errands {
            run(errand);
            idle.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        // The threads end when this is dropped.
        let sender = sender;
        body(&|errand| {
            let builder = || thread::Builder::new().name("clflow-trail".into()).stack_size(STACK_BYTES);
            let has_thread = idle.fetch_update(Relaxed, Relaxed, |idle| idle.checked_sub(1)).is_ok()
                || builder().spawn_scoped(scope, serve).is_ok();
            if has_thread {
                sender.send(errand).expect("the receiver outlives the scope")
            } else {
                run(errand)
            }
        })
    })
}
