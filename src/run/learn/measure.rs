//! Turns the times of steps into the time that each kernel would take alone.
//!
//! Kernels that overlap on one device slow each other once they fill it. So time is counted on a clock
//! that runs slower by as much as the device is overfull.

use std::collections::BTreeMap;

use crate::graph::HostFunction;
use crate::plan::Plan;
use crate::plan::block::Action;
use crate::plan::cost::{self, Key, address};
use crate::plan::ir::WorkOp;
use crate::plan::timeline::profile::Execution;
use crate::types::Number;

/// Microseconds for each kernel and upload of an input by device, and for each host function by address.
#[derive(Default)]
pub(crate) struct Measured {
    pub kernels: BTreeMap<usize, BTreeMap<Key, f64>>,
    pub functions: BTreeMap<usize, (HostFunction, f64)>,
}

impl Measured {
    /// The mean of each over these executions.
    pub fn of(plan: &Plan, executions: &[Execution]) -> Self {
        let (data, engines) = (&plan.work, plan.machine.engines());
        let (mut kernels, mut functions) = (BTreeMap::new(), BTreeMap::new());
        let mut add = |key: (usize, Key), nanos: f64| {
            let (sum, count) = kernels.entry(key).or_insert((0.0, 0.0));
            (*sum, *count) = (*sum + nanos, *count + 1.0);
        };
        for execution in executions {
            let (mut spans, mut keys) = (Vec::new(), Vec::new());
            for timing in &execution.timings {
                let step = execution.block.steps[timing.step as usize];
                if let (Action::Transfer(index), Some(device)) = (step.action, step.site.device())
                    && let Some(key) = execution.block.transfers[index as usize].learning_key(data)
                {
                    add((device, key), (timing.end - timing.start) as f64);
                }
                let Action::Run(node) = step.action else { continue };
                match (&data.node(node).op, step.site.device()) {
                    (WorkOp::Kernel(launch), Some(device)) => {
                        let share = cost::share(launch, &plan.machine.devices[device]);
                        spans.push(Span {
                            engine: engines[device],
                            start: timing.start,
                            end: timing.end,
                            share,
                        });
                        keys.push((device, Key::new(data, launch, data.accesses(node))));
                    }
                    (WorkOp::Host, _) => {
                        let (function, _) = data.function(node);
                        let (_, sum, count) =
                            functions.entry(address(function)).or_insert((function, 0.0, 0.0));
                        (*sum, *count) = (*sum + (timing.end - timing.start) as f64, *count + 1.0);
                    }
                    _ => {}
                }
            }
            keys.into_iter().zip(alone(&spans)).for_each(|(key, nanos)| add(key, nanos));
        }
        let mut measured = Self::default();
        for ((device, key), (sum, count)) in kernels {
            measured.kernels.entry(device).or_default().insert(key, sum / count / 1e3);
        }
        for (address, (function, sum, count)) in functions {
            measured.functions.insert(address, (function.clone(), sum / count / 1e3));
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
        let (mut total, mut gone, mut new) = (f64::MIN_POSITIVE, 0.0, false);
        let mut lower = |old: &mut f64, micros: f64| {
            new |= old.is_infinite();
            (total, gone) = (total + *old, gone + (*old - micros).max(0.0));
            *old = old.min(micros);
        };
        for (device, times) in other.kernels {
            let known = self.kernels.entry(device).or_default();
            times
                .into_iter()
                .for_each(|(key, micros)| lower(known.entry(key).or_insert(f64::INFINITY), micros));
        }
        for (address, (function, micros)) in other.functions {
            lower(&mut self.functions.entry(address).or_insert((function, f64::INFINITY)).1, micros);
        }
        if new { 1.0 } else { gone / total }
    }
}

struct Span {
    engine: usize,
    start: u64,
    end: u64,
    share: f64,
}

fn alone(spans: &[Span]) -> Vec<f64> {
    let edges = |(index, span): (usize, &Span)| {
        [(span.engine, span.start, false, index), (span.engine, span.end, true, index)]
    };
    let mut edges: Vec<_> = spans.iter().enumerate().flat_map(edges).collect();
    edges.sort_unstable();
    let mut times = vec![0.0; spans.len()];
    for edges in edges.chunk_by(|a, b| a.0 == b.0) {
        let (mut clock, mut load, mut before) = (0.0, 0.0_f64, edges[0].1);
        for &(_, at, ends, index) in edges {
            (clock, before) = (clock + (at - before) as f64 / load.max(1.0), at);
            let sign = if ends { 1.0 } else { -1.0 };
            times[index] += sign * clock;
            load -= sign * spans[index].share;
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
