//! The thread that notices when a run has stalled.
//!
//! It follows only gates that were open a moment ago, and sleeps without a timer when there are
//! none. A gate stays on its list between runs in quick succession, so those make no system call.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};

use super::gate::{CLOSELY, Gate, GateWord, LISTED, RunControl, RunProgress};
use super::os::process_cpu_time;

/// A solo run has no other thread to notice its stalls, so the pause between looks at it starts at
/// about the shortest sleep that the system gives.
const FIRST_CLOSE_PAUSE: Duration = Duration::from_micros(100);
/// It grows to this, at which the looks take well under 1% of a core.
const LONGEST_CLOSE_PAUSE: Duration = Duration::from_millis(1);
/// The pause between looks at other runs. They use every core, so each look takes one from them.
const LOOSE_PAUSE: Duration = Duration::from_millis(50);
/// How long a closed gate stays on the list. Beside a longer gap, listing it again costs nothing.
const LINGER: Duration = Duration::from_millis(10);
/// A solo run whose tasks take longer than this is switched to stealing: waking a thread takes less.
const SLOW_TASK: Duration = Duration::from_micros(50);
/// So are lanes that all stand still for this long. It is under one loose pause, so two looks decide.
const LANES_STALL: Duration = Duration::from_millis(25);
/// If tasks are queued and none finishes for this long, the running ones may be waiting for them. Few
/// tasks compute for as long, so a stand-in seldom adds to the threads that do.
const BLOCKED: Duration = Duration::from_millis(250);
/// Keeps the doubling of [`BLOCKED`] from overflowing. It is days by then.
const MOST_DOUBLINGS: u32 = 20;

enum WatchRequest {
    Follow(Arc<Gate>),
    LookCloser,
}

/// The handle of the thread, which ends when this is dropped.
pub(super) struct Watchdog(Sender<WatchRequest>);

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let (sender, requests) = channel::unbounded();
        thread::Builder::new().name("clflow-watch".into()).spawn(move || keep_watch(&requests))?;
        Ok(Self(sender))
    }

    /// Makes sure that the run just opened is followed. `before` is the gate's word from before.
    #[inline]
    pub fn follow(&self, gate: &Arc<Gate>, before: GateWord, closely: bool) {
        let flags = if closely { LISTED | CLOSELY } else { LISTED };
        if before.has(flags) {
            return;
        }
        let was_listed = gate.mark(flags).has(LISTED);
        let request = if was_listed { WatchRequest::LookCloser } else { WatchRequest::Follow(gate.clone()) };
        self.0.send(request).expect("the watchdog lives as long as its handle");
    }
}

fn keep_watch(requests: &Receiver<WatchRequest>) {
    let mut list: Vec<FollowedGate> = Vec::new();
    let mut close_pause = FIRST_CLOSE_PAUSE;
    let mut next_look: Option<Instant> = None;
    loop {
        let request = match next_look {
            Some(time) if time <= Instant::now() => Err(RecvTimeoutError::Timeout),
            Some(time) => requests.recv_deadline(time),
            None => requests.recv().map_err(RecvTimeoutError::from),
        };
        let now = Instant::now();
        match request {
            Ok(request) => {
                if let WatchRequest::Follow(gate) = request {
                    let mut followed = FollowedGate::new(gate, now);
                    followed.look(now);
                    list.push(followed);
                }
                close_pause = FIRST_CLOSE_PAUSE;
                let soon = now + close_pause;
                next_look = Some(next_look.map_or(soon, |planned| planned.min(soon)));
            }
            Err(RecvTimeoutError::Timeout) => {
                list.retain_mut(|followed| followed.look(now) || !followed.try_to_unlist());
                close_pause = (close_pause * 2).min(LONGEST_CLOSE_PAUSE);
                let closely = list.iter().any(|followed| followed.gate.read().has(CLOSELY));
                let pause = if closely { close_pause } else { LOOSE_PAUSE };
                next_look = (!list.is_empty()).then(|| now + pause);
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// A value, and when it was first seen.
#[derive(Clone, Copy)]
struct Reading<T> {
    value: T,
    time: Instant,
}

struct FollowedGate {
    gate: Arc<Gate>,
    serial: u64,
    /// When the gate was last seen in use.
    used: Instant,
    progress: Option<Reading<u32>>,
    /// The process's processor time at the look before.
    cpu_time: Option<Reading<Duration>>,
}

impl FollowedGate {
    fn new(gate: Arc<Gate>, now: Instant) -> Self {
        Self { serial: gate.read().serial(), gate, used: now, progress: None, cpu_time: None }
    }

    /// Deals with a stall, and says whether the gate was used lately.
    fn look(&mut self, now: Instant) -> bool {
        let gate = Arc::clone(&self.gate);
        if gate.read().serial() != self.serial {
            *self = Self::new(Arc::clone(&gate), now);
        }
        if gate.visit(self.serial, |run| self.inspect(run, now)).is_some() {
            self.used = now;
        }
        now - self.used < LINGER
    }

    /// Fails if a run has begun since the last look.
    fn try_to_unlist(&self) -> bool {
        self.gate.unmark(self.serial, LISTED | CLOSELY)
    }

    fn inspect(&mut self, run: &dyn RunControl, now: Instant) {
        let Some(progress) = run.progress() else {
            self.progress = None;
            return;
        };
        if !matches!(progress, RunProgress::Solo { .. }) {
            self.gate.unmark(self.serial, CLOSELY);
        }
        match progress {
            RunProgress::Solo { done } => {
                if self.lag(done, now) > SLOW_TASK + run.cost_of_switching() {
                    run.switch_to_stealing();
                }
            }
            RunProgress::Lanes { pulse } => {
                if self.stalled_for(pulse, now) > LANES_STALL {
                    run.switch_to_stealing();
                }
            }
            RunProgress::Stealing { pulse, queued, stand_ins } => {
                run.retry_threads();
                if queued == 0 {
                    self.progress = None;
                    return;
                }
                // Idle cores mean blocked tasks, and stand-ins double. Busy cores more likely mean
                // long tasks, and the time to the next stand-in doubles instead.
                let stalled = self.stalled_for(pulse, now);
                if self.is_process_idle(now) && stalled > BLOCKED {
                    run.add_stand_ins(stand_ins.clamp(1, queued));
                } else if stalled > BLOCKED * (1 << stand_ins.min(MOST_DOUBLINGS)) {
                    run.add_stand_ins(1);
                }
            }
        }
    }

    /// How far a solo run with `done` tasks has fallen behind one task in each [`SLOW_TASK`].
    fn lag(&mut self, done: u32, now: Instant) -> Duration {
        let current = Reading { value: done, time: now };
        let before = *self.progress.get_or_insert(current);
        let allowed = SLOW_TASK * (done - before.value);
        let lag = (now - before.time).saturating_sub(allowed);
        if lag.is_zero() {
            self.progress = Some(current);
        }
        lag
    }

    fn stalled_for(&mut self, pulse: u32, now: Instant) -> Duration {
        self.progress.take_if(|before| before.value != pulse);
        now - self.progress.get_or_insert(Reading { value: pulse, time: now }).time
    }

    /// Whether the process used under a quarter of a core over the last long pause.
    fn is_process_idle(&mut self, now: Instant) -> bool {
        let is_too_soon = self.cpu_time.is_some_and(|before| now - before.time < LOOSE_PAUSE / 2);
        if is_too_soon {
            return false;
        }
        let Some(value) = process_cpu_time() else { return false };
        let Some(before) = self.cpu_time.replace(Reading { value, time: now }) else { return false };
        value.saturating_sub(before.value) < (now - before.time) / 4
    }
}
