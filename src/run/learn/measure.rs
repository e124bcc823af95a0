//! Turns the times of steps into the time that each kernel would take alone.
//!
//! Kernels that overlap on one device slow each other once they fill it. So time is counted on a clock
//! that runs slower by as much as the device is overfull.

use std::collections::BTreeMap;

use crate::graph::HostFunction;
use crate::plan::Plan;
use crate::plan::block::{Action, Timing};
use crate::plan::cost::{self, Key, address};
use crate::plan::ir::WorkOp;
use crate::plan::timeline::profile::Execution;
use crate::types::Number;

/// Microseconds for each kernel and upload of an input by device, and for each host function by address.
#[derive(Default)]
pub(crate) struct Measured {
    pub kernels: BTreeMap<usize, BTreeMap<Key, f64>>,
    pub functions: BTreeMap<usize, FunctionTime>,
}

pub(crate) struct FunctionTime {
    pub function: HostFunction,
    pub micros: f64,
}

#[derive(Default)]
struct Mean {
    total_nanos: f64,
    count: f64,
}

impl Mean {
    fn add(&mut self, nanos: f64) {
        self.total_nanos += nanos;
        self.count += 1.0;
    }

    fn micros(&self) -> f64 {
        self.total_nanos / self.count / 1e3
    }
}

struct FunctionMean<'p> {
    function: &'p HostFunction,
    mean: Mean,
}

/// The times of some executions so far, by the keys of [`Measured`].
#[derive(Default)]
struct Means<'p> {
    kernels: BTreeMap<usize, BTreeMap<Key, Mean>>,
    functions: BTreeMap<usize, FunctionMean<'p>>,
}

impl<'p> Means<'p> {
    fn on_device(&mut self, device: usize, key: Key) -> &mut Mean {
        self.kernels.entry(device).or_default().entry(key).or_default()
    }

    fn on_host(&mut self, function: &'p HostFunction) -> &mut Mean {
        let fresh = FunctionMean { function, mean: Mean::default() };
        &mut self.functions.entry(address(function)).or_insert(fresh).mean
    }

    /// `engines` has the hardware that each device runs on, which CPU devices share.
    fn add(&mut self, plan: &'p Plan, engines: &[usize], execution: &Execution) {
        let work = &plan.work;
        let block = &execution.block;
        // A kernel's time is known only once those that it overlaps are.
        let mut spans = Vec::new();
        let mut launches = Vec::new();
        for &Timing { step, start, end, .. } in &execution.timings {
            let step = block.steps[step as usize];
            let nanos = (end - start) as f64;
            match (step.action, step.site.device()) {
                (Action::Transfer(index), Some(device)) => {
                    if let Some(key) = block.transfers[index as usize].learning_key(work) {
                        self.on_device(device, key).add(nanos);
                    }
                }
                (Action::Run(node), _) if matches!(work.node(node).op, WorkOp::Host) => {
                    let (function, _) = work.function(node);
                    self.on_host(function).add(nanos);
                }
                (Action::Run(node), Some(device)) => {
                    let WorkOp::Kernel(launch) = &work.node(node).op else { continue };
                    let share = cost::share(launch, &plan.machine.devices[device]);
                    spans.push(Span { engine: engines[device], start, end, share });
                    launches.push((device, Key::new(work, launch, work.accesses(node))));
                }
                _ => {}
            }
        }
        for ((device, key), nanos) in launches.into_iter().zip(alone(&spans)) {
            self.on_device(device, key).add(nanos);
        }
    }
}

impl Measured {
    /// The mean of each over these executions.
    pub fn of(plan: &Plan, executions: &[Execution]) -> Self {
        let engines = plan.machine.engines();
        let mut means = Means::default();
        for execution in executions {
            means.add(plan, &engines, execution);
        }
        let mut measured = Self::default();
        for (device, kernels) in means.kernels {
            let times = kernels.into_iter().map(|(key, mean)| (key, mean.micros()));
            measured.kernels.insert(device, times.collect());
        }
        for (address, FunctionMean { function, mean }) in means.functions {
            let time = FunctionTime { function: function.clone(), micros: mean.micros() };
            measured.functions.insert(address, time);
        }
        measured
    }

    /// Notes how many rounds each `while` last took, from the `values` that a run left.
    pub fn add_rounds(&mut self, plan: &Plan, values: &[Number]) {
        for times in self.kernels.values_mut() {
            times
                .extend(Key::of_loops(&plan.work).map(|(index, key)| (key, values[index].to_f64().max(1.0))));
        }
    }

    /// Keeps the least of each, since cold caches and other programs only ever add time. Returns the
    /// part of the total that went, or 1 if anything is new.
    pub fn keep_least(&mut self, other: Self) -> f64 {
        let mut total = f64::MIN_POSITIVE;
        let mut gone = 0.0;
        let mut any_new = false;
        let mut lower = |old: &mut f64, micros: f64| {
            any_new |= old.is_infinite();
            total += *old;
            gone += (*old - micros).max(0.0);
            *old = old.min(micros);
        };
        for (device, times) in other.kernels {
            let known = self.kernels.entry(device).or_default();
            for (key, micros) in times {
                lower(known.entry(key).or_insert(f64::INFINITY), micros);
            }
        }
        for (address, FunctionTime { function, micros }) in other.functions {
            let unknown = FunctionTime { function, micros: f64::INFINITY };
            lower(&mut self.functions.entry(address).or_insert(unknown).micros, micros);
        }
        if any_new { 1.0 } else { gone / total }
    }
}

/// When a kernel ran.
struct Span {
    engine: usize,
    start: u64,
    end: u64,
    /// The part of its engine that it fills.
    share: f64,
}

/// The start or end of a span. They sort by engine, and then by time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Boundary {
    engine: usize,
    at: u64,
    is_end: bool,
    span: usize,
}

/// The nanoseconds that each span would have taken with its engine to itself.
fn alone(spans: &[Span]) -> Vec<f64> {
    let mut boundaries = Vec::new();
    for (span, &Span { engine, start, end, .. }) in spans.iter().enumerate() {
        boundaries.push(Boundary { engine, at: start, is_end: false, span });
        boundaries.push(Boundary { engine, at: end, is_end: true, span });
    }
    boundaries.sort_unstable();
    let mut times = vec![0.0; spans.len()];
    for of_engine in boundaries.chunk_by(|a, b| a.engine == b.engine) {
        let mut slowed_clock = 0.0;
        let mut load = 0.0_f64;
        let mut previous = of_engine[0].at;
        for &Boundary { at, is_end, span, .. } in of_engine {
            slowed_clock += (at - previous) as f64 / load.max(1.0);
            previous = at;
            if is_end {
                times[span] += slowed_clock;
                load -= spans[span].share;
            } else {
                times[span] -= slowed_clock;
                load += spans[span].share;
            }
        }
    }
    times
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_kernels_share_their_time_only_once_they_fill_a_device() {
        let pair = |engine, share| {
            alone(&[
                Span { engine: 0, start: 0, end: 100, share },
                Span { engine, start: 60, end: 100, share },
            ])
        };
        assert_eq!(pair(0, 1.0), [80.0, 20.0]);
        assert_eq!(pair(0, 0.25), [100.0, 40.0]);
        assert_eq!(pair(1, 1.0), [100.0, 40.0]);
    }
}
