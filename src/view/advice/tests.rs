//! Each piece of advice, on a made-up timeline whose cause is known. Times are in microseconds.

use std::ops::Range;

use super::advice;
use crate::graph::{Mode, NodeId, NodeKind};
use crate::plan::timeline::{Activity, Event, Form, Prediction, TimelineStep, Touch};
use crate::plan::{Machine, Timeline};
use crate::types::Site;
use crate::view::analysis::Run;
use crate::view::path::{Cause, Holdup, Holdups};
use crate::view::study::{Expected, Study};

const GPU: Site = Site::Device(0);
const MB: usize = 1_000_000;

/// Its GPUs launch in 5 µs, and their memory delivers 450 GB/s.
struct Made {
    timeline: Timeline,
    run: u32,
}

impl Made {
    fn new(gpus: usize) -> Self {
        let mut timeline = Timeline::new(&Machine::with_gpus(gpus));
        timeline.machine.learned.is_calibrated = vec![true; gpus];
        timeline.add_buffer("x");
        Self { timeline, run: 0 }
    }

    fn add(&mut self, step: TimelineStep, lane: u32, times: Range<u64>, needs: &[u32]) -> u32 {
        let known = self.timeline.steps.iter().position(|it| (&it.name, it.site) == (&step.name, step.site));
        let step = known.map_or_else(|| self.timeline.add_step(step), |index| index as u32);
        let event = Event { step, run: self.run, lane, start: 1000 * times.start, end: 1000 * times.end };
        self.timeline.add_event(event, needs.iter().copied())
    }

    /// Adds a step that needs the one before.
    fn then(&mut self, step: TimelineStep, pause: u64, length: u64) -> &mut Self {
        let start = self.timeline.events.last().map_or(0, |last| last.end / 1000 + pause);
        let last = (self.timeline.events.len() as u32).checked_sub(1);
        self.add(step, 0, start..start + length, last.as_slice());
        self
    }

    fn study(&mut self) -> Study<'_> {
        self.timeline.settle();
        Study::new(Run::last(&self.timeline), 1)
    }

    /// There must be one piece of advice for each of `expected`, with each part of it between `…`.
    #[track_caller]
    fn advises(&mut self, expected: &[&str]) {
        let advice = advice(&self.study(), None);
        let has = |(text, parts): (&String, &&str)| parts.split('…').all(|part| text.contains(part));
        assert!(advice.len() == expected.len() && advice.iter().zip(expected).all(has), "{advice:#?}");
    }
}

/// As in a graph, a node `name#2` runs the kernel `name`.
fn kernel(name: &str) -> TimelineStep {
    let mut step = TimelineStep::new(name, Activity::Node(NodeKind::Kernel), GPU);
    step.call.name = name.split('#').next().unwrap().into();
    step.nodes.push(NodeId(0));
    step
}

fn touching(touches: &[(Mode, Range<usize>)], covers_touches: bool) -> TimelineStep {
    let mut step = kernel("k");
    step.touches.extend(touches.iter().cloned().map(|(mode, bytes)| Touch { buffer: 0, mode, bytes }));
    step.call.covers_touches = covers_touches;
    step
}

fn host(name: &str) -> TimelineStep {
    TimelineStep::new(name, Activity::Node(NodeKind::Host), Site::HOST)
}

fn transfer(from: Site, to: Site, relay: bool) -> TimelineStep {
    TimelineStep::transfer((0, "x"), 0..1 << 20, from, to, relay)
}

#[test]
fn a_step_that_waits_for_a_busy_device_waits_for_that_kernel() {
    let mut made = Made::new(1);
    let blur = made.add(kernel("blur"), 0, 0..2000, &[]);
    let down = made.add(kernel("down"), 1, 2010..7400, &[blur]);
    let across = made.add(kernel("across"), 0, 7200..8000, &[blur]);
    made.add(kernel("magnitude"), 0, 8010..8100, &[down, across]);
    made.advises(&["`down` takes 64% of the critical path, 5.19 ms"]);

    let study = made.study();
    assert_eq!((study.breakdown().working[0], study.breakdown().launching), (8_080_000, 20_000));
    let holdups = Holdups::new(&study.run);
    assert_eq!(holdups.of(across), Some(Holdup { event: down, cause: Cause::Turn }));
    assert_eq!(holdups.of(down), Some(Holdup { event: blur, cause: Cause::Need }));
}

#[test]
fn a_kernel_that_others_run_beside_is_not_blamed() {
    let mut made = Made::new(1);
    made.add(kernel("narrow"), 1, 0..3000, &[]);
    made.add(kernel("step"), 0, 0..100, &[]);
    (0..39).for_each(|_| _ = made.then(kernel("step"), 10, 100));
    made.advises(&["`step` takes 91%…in 40 launches"]);
}

#[test]
fn a_kernels_launches_are_added_up_over_its_nodes() {
    let mut made = Made::new(1);
    for node in 0..100 {
        made.then(kernel(&format!("multiply_add#{node}")), 0, 41).then(
            kernel(&format!("other{node}")),
            0,
            59,
        );
    }
    made.advises(&["`multiply_add` takes 41% of the critical path, 4.1 ms in 100 launches"]);
}

/// A loop of nine kernels, each of which the driver takes 43 ms to build.
fn solver(runs: u32) -> Made {
    let mut made = Made::new(1);
    made.timeline.is_cold = true;
    made.then(transfer(Site::HOST, GPU, false), 0, 1);
    for run in 0..runs {
        made.run = run;
        for launch in 0..90 {
            let pause = if run == 0 && launch < 9 { 43_000 } else { 20 };
            made.then(kernel(&format!("k{}", launch % 9)), pause, 10);
        }
    }
    made
}

#[test]
fn pauses_before_first_launches_are_building_and_not_too_many_steps() {
    solver(1).advises(&["99% of the time, 387 ms, goes to building and first launches…9 times…`k0`…6 more"]);
}

#[test]
fn many_short_pauses_are_launching() {
    solver(2).advises(&["66% of the time passes between steps…each of the 90…fewer, larger steps"]);
}

#[test]
fn a_kernel_that_a_later_run_is_first_to_launch_is_built_then() {
    let mut made = solver(2);
    made.then(kernel("rare"), 50_000, 10).advises(&["building and first launches…once…`rare`"]);
}

#[test]
fn a_long_pause_before_a_kernel_that_ran_before_is_a_stall() {
    let mut made = solver(2);
    made.then(kernel("k3"), 50_000, 10).advises(&["95% of the time passes in 1 stall…50 ms before `k3`"]);
}

#[test]
fn a_record_that_starts_late_has_no_first_launches() {
    let mut made = solver(1);
    made.timeline.is_cold = false;
    made.advises(&["9 stalls"]);
}

#[test]
fn a_first_run_with_no_long_pause_is_still_said_to_be_one() {
    let mut made = Made::new(1);
    made.timeline.is_cold = true;
    made.then(kernel("k"), 0, 100).advises(&["`k` takes 100%", "This is a first run"]);
}

#[test]
fn a_prediction_blames_neither_the_host_nor_a_build() {
    let mut made = Made::new(1);
    made.then(kernel("a"), 0, 1).then(kernel("b"), 1, 1).then(kernel("c"), 900, 1).then(kernel("d"), 1, 500);
    made.timeline.prediction =
        Some(Prediction { duration: 1_405_000, rounds: vec![1.0; 4], critical: vec![0, 1, 2, 3] });
    made.advises(&["launching and waiting", "`d` takes 36%…an estimate"]);
}

#[test]
fn tuning_is_advised_only_below_the_memorys_limit() {
    let advises = |step, expected| Made::new(1).then(step, 0, 1000).advises(&[expected]);
    advises(touching(&[(Mode::Read, 0..9 * MB)], true), "through 9 GB/s…allows 450 GB/s…tuning it can pay");
    advises(touching(&[(Mode::ReadWrite, 0..200 * MB)], true), "through 400 GB/s…tuning it pays little");
    advises(touching(&[(Mode::ReadWrite, 0..200 * MB)], false), "at most 400 GB/s…only if it touches");
    let overlapping = [(Mode::Read, 0..20 * MB), (Mode::Read, 10 * MB..30 * MB), (Mode::Overwrite, 0..MB)];
    advises(touching(&overlapping, true), "through 31 GB/s");
}

#[test]
fn a_limit_that_was_not_measured_is_given_as_a_guess() {
    let mut made = Made::new(1);
    made.timeline.machine.learned.is_calibrated.clear();
    made.then(kernel("k"), 0, 100).advises(&["allows about 450 GB/s"]);
}

#[test]
fn tiny_kernels_are_not_worth_tuning() {
    let mut made = Made::new(1);
    (0..50).for_each(|_| _ = made.then(kernel("k"), 1, 4));
    made.advises(&["in 50 launches…only fewer launches"]);
}

#[test]
fn a_slow_host_function_callback_or_library_call_is_named() {
    let after_a_kernel = || {
        let mut made = Made::new(1);
        made.then(kernel("k"), 0, 10);
        made
    };
    after_a_kernel().then(host("sort"), 0, 990).advises(&["`sort` takes 99%…divide it by ranges"]);
    after_a_kernel()
        .then(host("f"), 0, 495)
        .then(host("f"), 0, 495)
        .advises(&["in 2 calls…one after another"]);
    let callback = TimelineStep { form: Form::Added, ..host("callback of k") };
    after_a_kernel().then(callback, 0, 990).advises(&["`callback of k`…keep it short"]);
    let library = TimelineStep::new("gemm", Activity::Node(NodeKind::Foreign), GPU);
    after_a_kernel().then(library, 0, 990).advises(&["`gemm` takes 99%…a library's work"]);
}

#[test]
fn transfers_are_told_by_their_cause() {
    let up = || transfer(Site::HOST, GPU, false);
    let down = || transfer(GPU, Site::HOST, false);
    Made::new(1).then(up(), 0, 90).then(kernel("k"), 0, 10).advises(&["Moving `x` takes 90%…1 MiB in 90 µs"]);
    Made::new(1).then(up(), 0, 50).then(down(), 0, 50).advises(&["`x` goes to a device and back…2 MiB"]);
    Made::new(1).then(up(), 0, 50).then(up(), 0, 50).advises(&["`x` is uploaded twice a run"]);
    let mut made = Made::new(2);
    made.then(transfer(GPU, Site::HOST, true), 0, 50).then(
        transfer(Site::HOST, Site::Device(1), true),
        0,
        50,
    );
    made.advises(&["`x` crosses devices once a run, 1 MiB in 100 µs"]);
}

#[test]
fn a_transfer_that_a_kernel_hides_earns_no_advice() {
    let mut made = Made::new(1);
    made.add(transfer(Site::HOST, GPU, false), 1, 0..900, &[]);
    made.add(kernel("k"), 0, 0..1000, &[]);
    made.advises(&["`k` takes 100%"]);
}

#[test]
fn an_idle_device_and_a_wrong_estimate_are_named() {
    let mut made = Made::new(2);
    made.then(kernel("k"), 0, 1000).advises(&["`k` takes 100%", "No kernel runs on device 1"]);
    for (planned_us, is_wrong) in [(100, true), (800, false)] {
        let mut planned = Made::new(2);
        planned.then(kernel("k"), 0, planned_us);
        let advice = advice(&made.study(), Some(&Expected::new(&planned.timeline)));
        assert_eq!(advice[1].contains("placed as if it took 100 µs, but took 1 ms"), is_wrong, "{advice:?}");
    }
}
