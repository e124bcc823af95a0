//! Shows what the command is doing once that has taken a while, if standard error is a terminal.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use crate::command::terminal::terminal;

/// Shorter work shows nothing.
const QUIET: Duration = Duration::from_secs(1);
/// The most redraws in a second; indicatif's default.
const REFRESH_RATE: u8 = 20;

/// The activities under way, the innermost last. At most one has a bar.
static ACTIVITIES: Mutex<Vec<Activity>> = Mutex::new(Vec::new());
static STEPS_DONE: AtomicU64 = AtomicU64::new(0);

struct Activity {
    label: &'static str,
    steps: u64,
    started: Instant,
    /// It clears itself when dropped.
    bar: Option<ProgressBar>,
}

/// Shows `label` and the time while `work` lasts.
pub fn during<T>(label: &'static str, work: impl FnOnce() -> T) -> T {
    during_steps(label, 1, work)
}

/// As [`during`], with a bar that fills as `work` calls [`step_done`].
pub fn during_steps<T>(label: &'static str, steps: u64, work: impl FnOnce() -> T) -> T {
    ACTIVITIES.lock().push(Activity { label, steps, started: Instant::now(), bar: None });
    let result = work();
    ACTIVITIES.lock().pop();
    result
}

pub fn step_done() {
    STEPS_DONE.fetch_add(1, Relaxed);
}

/// Draws the innermost activity that has lasted.
pub fn draw() {
    let mut activities = ACTIVITIES.lock();
    let Some(shown) = activities.iter().rposition(|activity| activity.started.elapsed() > QUIET) else {
        return;
    };
    for outer in &mut activities[..shown] {
        outer.bar = None;
    }
    let activity = &mut activities[shown];
    let bar = activity.bar.take().unwrap_or_else(|| activity.new_bar());
    bar.set_position(STEPS_DONE.load(Relaxed));
    bar.tick();
    activity.bar = Some(bar);
}

/// Empties the line until the next [`draw`].
pub fn clear() {
    for activity in ACTIVITIES.lock().iter_mut() {
        activity.bar = None;
    }
}

impl Activity {
    fn new_bar(&self) -> ProgressBar {
        let template = if self.steps > 1 {
            "{wide_bar} {pos}/{len} {elapsed}, {eta} left"
        } else {
            "{spinner} {msg}, {elapsed}"
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let target = ProgressDrawTarget::term(terminal(), REFRESH_RATE);
        ProgressBar::with_draw_target(Some(self.steps), target)
            .with_style(style)
            .with_message(self.label)
            .with_elapsed(self.started.elapsed())
    }
}
