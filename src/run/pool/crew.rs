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

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::gate::Ticket;
use super::sys::Patience;

const SPIN: Duration = Duration::from_micros(100);

pub(super) struct Crew {
    limit: usize,
    state: Mutex<State>,
    /// Whether there are tickets, for members that spin.
    called: AtomicBool,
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
        Arc::new(Self { limit, state, called: AtomicBool::new(false), bell: Condvar::new() })
    }

    /// Queues tickets, and calls `start` for each new member that should get a thread.
    pub fn post(self: &Arc<Self>, tickets: impl IntoIterator<Item = Ticket>, mut start: impl FnMut(Member)) {
        let mut state = self.state.lock();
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

    fn next(&self, state: &mut MutexGuard<'_, State>) -> Option<Ticket> {
        let mut patience = Patience::new(SPIN);
        let mut patient = true;
        state.spinning += 1;
        while state.tickets.is_empty() && patient {
            MutexGuard::unlocked(state, || {
                while patient && !self.called.load(Relaxed) {
                    patient = patience.spin();
                }
            });
        }
        state.spinning -= 1;
        while state.tickets.is_empty() && !state.sleep.is_zero() {
            let sleep = state.sleep;
            if self.bell.wait_for(state, sleep).timed_out() {
                break;
            }
        }
        let ticket = state.tickets.pop_front();
        self.called.store(!state.tickets.is_empty(), Relaxed);
        ticket
    }
}

/// A place in a crew. Dropping it unused gives the place back.
pub(super) struct Member(Option<Arc<Crew>>);

impl Member {
    /// Serves tickets until none has come for a while.
    pub fn serve(mut self, worker: usize) {
        let Some(crew) = self.0.take() else { return };
        let mut state = crew.state.lock();
        while let Some(ticket) = crew.next(&mut state) {
            state.idle -= 1;
            MutexGuard::unlocked(&mut state, || ticket.serve(worker));
            state.idle += 1;
        }
        state.leave();
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if let Some(crew) = &self.0 {
            crew.state.lock().leave();
        }
    }
}

impl State {
    fn leave(&mut self) {
        self.idle -= 1;
        self.members -= 1;
    }
}
