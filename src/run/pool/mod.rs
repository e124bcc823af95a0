//! Runs a DAG of host tasks on a shared pool of threads.
//!
//! Invariant: a run calls every task once, after its predecessors, and sees their writes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::Scope;

use parking_lot::Mutex;

use crate::types::Adjacency;

/// The threads that all pipelines of a runtime share.
#[derive(Debug)]
pub(crate) struct Pool {
    threads: usize,
}

impl Pool {
    /// A pool that computes on `threads` threads, the caller of a run included.
    pub fn new(threads: usize) -> io::Result<Self> {
        Ok(Self { threads: threads.max(1) })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }
}

/// A small stable number for the current thread.
pub(crate) fn worker_index() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static INDEX: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    INDEX.with(|index| *index)
}

/// A DAG whose task ids are in topological order, ready to be run many times.
#[derive(Debug)]
pub(crate) struct Replay {
    preds: Arc<Adjacency>,
    waiting: Vec<u32>,
}

impl Replay {
    /// `waiting` lists, ascending, the tasks that block in a driver rather than compute.
    pub fn new(preds: Arc<Adjacency>, waiting: Vec<u32>) -> Self {
        Self { preds, waiting }
    }

    /// Calls `work`, which must not unwind, for every task.
    pub fn run(&mut self, pool: &Pool, work: &(impl Fn(u32) + Sync)) {
        let pending: Vec<usize> = self.preds.rows().map(<[u32]>::len).collect();
        let ready = (0..pending.len() as u32).rev().filter(|&task| pending[task as usize] == 0).collect();
        let run = Run {
            succs: self.preds.reversed(),
            limit: pool.threads() + self.waiting.len(),
            state: Mutex::new(State { pending, ready, active: 1 }),
            work,
        };
        std::thread::scope(|scope| run.drain(scope));
    }
}

struct State {
    pending: Vec<usize>,
    ready: Vec<u32>,
    active: usize,
}

struct Run<'a> {
    succs: Adjacency,
    limit: usize,
    state: Mutex<State>,
    work: &'a (dyn Fn(u32) + Sync),
}

impl Run<'_> {
    fn drain<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        let mut state = self.state.lock();
        while let Some(task) = state.ready.pop() {
            if !state.ready.is_empty() && state.active < self.limit {
                state.active += 1;
                scope.spawn(move || self.drain(scope));
            }
            drop(state);
            (self.work)(task);
            state = self.state.lock();
            for &next in self.succs.row(task).iter().rev() {
                state.pending[next as usize] -= 1;
                if state.pending[next as usize] == 0 {
                    state.ready.push(next);
                }
            }
        }
        state.active -= 1;
    }
}
