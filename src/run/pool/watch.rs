//! The thread that notices when a run has stalled.
//!
//! It follows only gates that were open a moment ago, and sleeps without a timer when there are
//! none. A gate stays on its list between runs in quick succession, so those make no system call.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};

use super::gate::{CLOSELY, Gate, LISTED, State};
use super::os::process_cpu_time;
use super::run::{Progress, Run};

/// A solo run has no other thread to notice its stalls. The pause between looks at it starts at the
/// first of these and grows to the second.
const CLOSE_LOOKS: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(1));
/// The pause between looks at other runs.
const LOOSE_LOOKS: Duration = Duration::from_millis(50);
/// How long a closed gate stays on the list.
const LINGER: Duration = Duration::from_millis(10);
/// A solo run whose tasks take longer than this is broken up.
const SLOW_TASK: Duration = Duration::from_micros(50);
/// Lanes that all stand still for this long are broken up.
const LANES_STALL: Duration = Duration::from_millis(25);
/// If tasks are queued and none finishes for this long, the running ones may be waiting for them.
const BLOCKED: Duration = Duration::from_millis(250);

enum Call {
    Follow(Arc<Gate>),
    LookCloser,
}

/// The handle of the thread, which ends when this is dropped.
pub(super) struct Watch(Sender<Call>);

impl Watch {
    pub fn start() -> io::Result<Self> {
        let (sender, calls) = channel::unbounded();
        thread::Builder::new().name("clflow-watch".into()).spawn(move || keep_watch(&calls))?;
        Ok(Self(sender))
    }

    /// Makes sure that the run just opened is followed. `before` is the gate's state from before.
    #[inline]
    pub fn follow(&self, gate: &Arc<Gate>, before: State, closely: bool) {
        let flags = if closely { LISTED | CLOSELY } else { LISTED };
        if !before.has(flags) {
            let call =
                if gate.mark(flags).has(LISTED) { Call::LookCloser } else { Call::Follow(gate.clone()) };
            self.0.send(call).expect("the watch lives as long as its handle");
        }
    }
}

fn keep_watch(calls: &Receiver<Call>) {
    let mut list: Vec<Followed> = Vec::new();
    let mut pause = CLOSE_LOOKS.0;
    let mut next_look: Option<Instant> = None;
    loop {
        let call = match next_look {
            Some(time) if time <= Instant::now() => Err(RecvTimeoutError::Timeout),
            Some(time) => calls.recv_deadline(time),
            None => calls.recv().map_err(RecvTimeoutError::from),
        };
        let now = Instant::now();
        match call {
            Ok(call) => {
                if let Call::Follow(gate) = call {
                    let mut followed = Followed::new(gate, now);
                    followed.look(now);
                    list.push(followed);
                }
                pause = CLOSE_LOOKS.0;
                next_look = next_look.into_iter().chain([now + pause]).min();
            }
            Err(RecvTimeoutError::Timeout) => {
                list.retain_mut(|followed| followed.look(now));
                pause = (pause * 2).min(CLOSE_LOOKS.1);
                let closely = list.iter().any(|followed| followed.gate.state().has(CLOSELY));
                next_look = (!list.is_empty()).then(|| now + if closely { pause } else { LOOSE_LOOKS });
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

struct Followed {
    gate: Arc<Gate>,
    serial: u64,
    /// When the gate was last seen in use.
    used: Instant,
    /// The run's progress, and when it was first seen there.
    mark: Option<(u32, Instant)>,
    /// The process's processor time at the look before.
    cpu: Option<(Duration, Instant)>,
}

impl Followed {
    fn new(gate: Arc<Gate>, now: Instant) -> Self {
        Self { serial: gate.state().serial(), gate, used: now, mark: None, cpu: None }
    }

    /// Says whether the gate stays on the list.
    fn look(&mut self, now: Instant) -> bool {
        let gate = Arc::clone(&self.gate);
        let serial = gate.state().serial();
        if serial != self.serial {
            *self = Self { serial, ..Self::new(Arc::clone(&gate), now) };
        }
        if gate.visit(serial, |run| self.inspect(run, now)).is_some() {
            self.used = now;
        }
        now - self.used < LINGER || !gate.unmark(serial, LISTED | CLOSELY)
    }

    fn inspect(&mut self, run: &Run<'_>, now: Instant) {
        let Some(progress) = run.progress() else { return self.mark = None };
        if !matches!(progress, Progress::Solo(_)) {
            self.gate.unmark(self.serial, CLOSELY);
        }
        match progress {
            Progress::Solo(done) => {
                let (before, time) = *self.mark.get_or_insert((done, now));
                let behind = (now - time).saturating_sub(SLOW_TASK * (done - before));
                if behind.is_zero() {
                    self.mark = Some((done, now));
                } else if behind > SLOW_TASK + run.dag.cost_of_breaking_up() {
                    run.break_up();
                }
            }
            Progress::Lanes(pulse) => {
                if self.stalled_for(pulse, now) > LANES_STALL {
                    run.break_up();
                }
            }
            Progress::Stealing(pulse, steal) => {
                // Makes up for threads that could not start.
                run.pool.send_workers([]);
                run.pool.send_spares([]);
                let queued = steal.queued();
                if queued == 0 {
                    return self.mark = None;
                }
                // Idle cores mean blocked tasks, and stand-ins double. Busy cores more likely mean
                // long tasks, and the time to the next stand-in doubles instead.
                let (stalled, stand_ins) = (self.stalled_for(pulse, now), steal.stand_ins());
                let idle = self.is_process_idle(now);
                if idle && stalled > BLOCKED {
                    steal.rescue(run, stand_ins.clamp(1, queued));
                } else if stalled > BLOCKED * (1 << stand_ins.min(20)) {
                    steal.rescue(run, 1);
                }
            }
        }
    }

    fn stalled_for(&mut self, pulse: u32, now: Instant) -> Duration {
        self.mark.take_if(|(before, _)| *before != pulse);
        now - self.mark.get_or_insert((pulse, now)).1
    }

    /// Whether the process used under a quarter of a core over the last long pause.
    fn is_process_idle(&mut self, now: Instant) -> bool {
        if self.cpu.is_some_and(|(_, time)| now - time < LOOSE_LOOKS / 2) {
            return false;
        }
        let Some(used) = process_cpu_time() else { return false };
        self.cpu
            .replace((used, now))
            .is_some_and(|(before, time)| used.saturating_sub(before) * 4 < now - time)
    }
}
