//! A queue of tickets, and as many threads as it takes to serve them.
//!
//! Invariant: each ticket has an idle member on its way, unless the crew is at its limit or a
//! member could not start. An idle member spins briefly, so that runs in quick succession need no
//! system call and no allocation.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam::utils::CachePadded;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::gate::Ticket;
use super::sys::{Patience, lock};

const SPIN: Duration = Duration::from_micros(100);

pub(super) struct Crew {
    limit: usize,
    state: Mutex<State>,
    /// Whether there are tickets, for members that spin.
    called: CachePadded<AtomicBool>,
    bell: Condvar,
}

#[derive(Default)]
struct State {
    tickets: VecDeque<Ticket>,
    members: usize,
    /// Members that serve no ticket, those still starting included.
    idle: usize,
    spinning: usize,
    /// How long an idle member sleeps before it leaves.
    sleep: Duration,
}

impl Crew {
    pub fn new(limit: usize, sleep: Duration) -> Arc<Self> {
        let state = Mutex::new(State { sleep, ..State::default() });
        Arc::new(Self { limit, state, called: CachePadded::default(), bell: Condvar::new() })
    }

    /// Queues tickets, and calls `start` for each new member that should get a thread.
    pub fn post(self: &Arc<Self>, tickets: impl IntoIterator<Item = Ticket>, mut start: impl FnMut(Member)) {
        let mut state = lock(&self.state);
        while state.tickets.front().is_some_and(Ticket::is_void) {
            state.tickets.pop_front();
        }
        for ticket in tickets {
            state.tickets.push_back(ticket);
            if state.tickets.len() > state.spinning {
                self.bell.notify_one();
            }
        }
        let new = state.tickets.len().saturating_sub(state.idle).min(self.limit - state.members);
        state.members += new;
        state.idle += new;
        self.called.store(!state.tickets.is_empty(), Relaxed);
        drop(state);
        for _ in 0..new {
            start(Member(Some(Arc::clone(self))));
        }
    }

    /// Lets idle members leave without sleeping.
    pub fn dismiss(&self) {
        self.state.lock().sleep = Duration::ZERO;
        self.bell.notify_all();
    }

    /// Waits for a ticket. A member that gets none has left the crew.
    fn next<'a>(&'a self, mut state: MutexGuard<'a, State>) -> Option<Ticket> {
        let mut patience = Patience::new(SPIN);
        let mut patient = true;
        state.spinning += 1;
        while state.tickets.is_empty() && patient {
            drop(state);
            while patient && !self.called.load(Relaxed) {
                patient = patience.spin();
            }
            state = lock(&self.state);
        }
        state.spinning -= 1;
        while state.tickets.is_empty() && !state.sleep.is_zero() {
            let sleep = state.sleep;
            if self.bell.wait_for(&mut state, sleep).timed_out() {
                break;
            }
        }
        let ticket = state.tickets.pop_front();
        if state.tickets.is_empty() {
            self.called.store(false, Relaxed);
        }
        state.idle -= 1;
        state.members -= usize::from(ticket.is_none());
        ticket
    }
}

/// A place in a crew. Dropping it unused gives the place back.
pub(super) struct Member(Option<Arc<Crew>>);

impl Member {
    /// Serves tickets until none has come for a while.
    pub fn serve(mut self, worker: usize) {
        let Some(crew) = self.0.take() else { return };
        let mut state = lock(&crew.state);
        while let Some(ticket) = crew.next(state) {
            ticket.serve(worker);
            state = lock(&crew.state);
            state.idle += 1;
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if let Some(crew) = &self.0 {
            let mut state = lock(&crew.state);
            state.idle -= 1;
            state.members -= 1;
        }
    }
}
