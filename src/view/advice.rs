//! Says in plain words why a run takes as long as it does, and what might shorten it.
//!
//! Each piece of advice is one sentence of fact and one of remedy, with names in backticks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::analysis::{Run, Tally, add};
use super::words::{self, quoted};
use crate::graph::NodeKind;
use crate::plan::Plan;
use crate::plan::timeline::{Activity, Form, TimelineStep};
use crate::types::Site;

/// Each kind of advice is given for at most this many buffers or steps.
const MOST: usize = 3;
const MOST_REMARKS: usize = 12;

/// A run, with what the advice is drawn from.
pub(super) struct Study<'t> {
    pub run: Run<'t>,
    /// How many runs it covers.
    pub runs: usize,
    pub path: Vec<u32>,
    pub tallies: Vec<Tally>,
}

/// The transfers of one buffer in a run.
#[derive(Clone, Copy, Default)]
pub(super) struct Movement {
    /// Bytes to devices, to hosts, and from one device to another.
    pub bytes: [u64; 3],
    /// How many transfers there are of each of those kinds.
    pub counts: [f64; 3],
    pub time: u64,
    /// The end of the last byte that moves.
    extent: usize,
}

impl<'t> Study<'t> {
    pub fn new(run: Run<'t>, runs: usize) -> Self {
        let path = run.critical_path();
        Self { tallies: run.tallies(&path), run, runs, path }
    }

    /// The steps of the critical path in order, each once, with its time there.
    pub fn critical_steps(&self) -> Vec<(u32, u64)> {
        let (mut steps, mut known) = (Vec::new(), vec![None; self.tallies.len()]);
        for &id in &self.path {
            let event = self.run.event(id);
            let at = *known[event.step as usize].get_or_insert_with(|| {
                steps.push((event.step, 0));
                steps.len() - 1
            });
            add(&mut steps[at].1, (event.duration() as f64 * self.run.rounds(id)) as u64);
        }
        steps
    }

    pub fn step(&self, id: u32) -> &'t TimelineStep {
        &self.run.timeline.steps[id as usize]
    }

    /// The critical path's time in kernels, transfers and host functions, and between its steps.
    pub fn breakdown(&self) -> [u64; 4] {
        let mut parts = [0; 4];
        for (step, time) in self.critical_steps() {
            add(&mut parts[words::category_index(self.step(step).activity)], time);
        }
        parts[3] = parts[..3].iter().fold(self.run.duration(), |rest, &part| rest.saturating_sub(part));
        parts
    }

    /// Each buffer that moves, by descending time.
    pub fn movements(&self) -> Vec<(&'t str, Movement)> {
        let mut moved = BTreeMap::<u32, Movement>::new();
        for (step, tally) in
            self.run.timeline.steps.iter().zip(&self.tallies).filter(|(_, it)| it.count > 0.0)
        {
            let (Activity::Transfer { to, relay, .. }, Some(touch)) = (step.activity, step.touches.first())
            else {
                continue;
            };
            let movement = moved.entry(touch.buffer).or_default();
            add(&mut movement.time, tally.total);
            movement.extent = movement.extent.max(touch.bytes.end);
            let kind = match (to, relay) {
                (Site::Device(_), false) => 0,
                (Site::Host(_), false) => 1,
                (Site::Device(_), true) => 2,
                (Site::Host(_), true) => continue,
            };
            add(&mut movement.bytes[kind], (step.moved() as f64 * tally.count) as u64);
            movement.counts[kind] += tally.count;
        }
        let name =
            |(buffer, movement): (u32, Movement)| (&*self.run.timeline.buffers[buffer as usize], movement);
        let mut moved: Vec<_> = moved.into_iter().map(name).collect();
        moved.sort_by_key(|(_, movement)| Reverse(movement.time));
        moved
    }

    /// The advice that applies, the weightiest first, and then the planner's remarks.
    pub fn advice(&self, plan: Option<&Plan>) -> Vec<String> {
        let mut advice = self.on_slow_steps();
        advice.extend(self.on_gaps());
        advice.extend(self.on_transfers());
        advice.sort_by_key(|&(weight, _)| Reverse(weight));
        let advice = advice.into_iter().map(|(_, text)| text).chain(self.on_idle_devices());
        advice.chain(plan.into_iter().flat_map(remarks)).collect()
    }

    fn share(&self, time: u64) -> String {
        words::percent(time, self.run.duration())
    }

    fn on_slow_steps(&self) -> Vec<(u64, String)> {
        let advise = |(id, time): (u32, u64)| {
            let step = self.step(id);
            let remedy = match step.activity {
                _ if time <= self.run.duration() / 4 || self.path.len() < 2 => return None,
                Activity::Node(NodeKind::Host) if step.form == Form::Added => {
                    "All that follows waits for it, so keep it short."
                }
                Activity::Node(NodeKind::Host) => {
                    "It runs on one host thread: divide it by ranges, or make it a kernel."
                }
                Activity::Node(NodeKind::Kernel) => "Tuning this kernel pays most.",
                _ => return None,
            };
            let (name, share) = (quoted(&step.name), self.share(time));
            Some((
                time,
                format!("{name} takes {share} of the critical path, {}. {remedy}", words::time(time)),
            ))
        };
        self.critical_steps().into_iter().filter_map(advise).collect()
    }

    fn on_gaps(&self) -> Option<(u64, String)> {
        let gaps = self.breakdown()[3];
        let steps = self.path.iter().map(|&id| self.run.rounds(id)).sum::<f64>().max(1.0);
        let gap = |pair: &[u32]| self.run.event(pair[1]).start.saturating_sub(self.run.event(pair[0]).end);
        let widest = self.path.windows(2).max_by_key(|pair| gap(pair))?;
        (gaps > self.run.duration() / 3).then(|| {
            if gap(widest) > gaps / 2 && self.path.len() > 3 {
                let [a, b] = [0, 1].map(|end| quoted(&self.step(self.run.event(widest[end]).step).name));
                let text = format!(
                    "{} of the time passes between {a} and {b}. The driver or the host was busy with \
                     something else, such as compiling or another program.",
                    self.share(gap(widest))
                );
                return (gaps, text);
            }
            let text = format!(
                "{} of the time passes between steps, about {} before each of the {} on the critical path. \
                 That is launching and waiting: fewer, larger steps shorten it, and faster ones do not.",
                self.share(gaps),
                words::time((gaps as f64 / steps) as u64),
                words::number(steps as usize),
            );
            (gaps, text)
        })
    }

    fn on_transfers(&self) -> Vec<(u64, String)> {
        let per_run = |count: f64| (count / self.runs as f64).round() as usize;
        let devices = self.run.timeline.machine.devices.len();
        let advise = |(name, moved): (&str, Movement)| {
            let ([up, down, across], name) = (moved.counts.map(per_run), quoted(name));
            let [bytes_up, bytes_down, bytes_across] = moved.bytes.map(|bytes| bytes / self.runs as u64);
            let cost =
                |bytes| format!("{} in {}", words::bytes(bytes), words::time(moved.time / self.runs as u64));
            let matters = moved.time > self.run.duration() / 20;
            let text = match (up, down) {
                _ if across > 0 => format!(
                    "{name} crosses devices {} a run, {}. It would stay put if the nodes that use it were \
                     pinned to one device.",
                    words::times(across),
                    cost(bytes_across)
                ),
                _ if !matters => return None,
                _ if bytes_up > (moved.extent * devices) as u64 => format!(
                    "{name} is uploaded {} a run, {}. Either host nodes change it between kernels, or the \
                     device is short of memory and evicts it.",
                    words::times(up),
                    cost(bytes_up)
                ),
                (1.., 1..) => format!(
                    "{name} goes to a device and back each run, {}. If a kernel replaces all of it, declare \
                     `overwrite`; if a host node needs only part, give a `range`.",
                    cost(bytes_up.saturating_add(bytes_down))
                ),
                _ if moved.time > self.run.duration() / 4 => format!(
                    "Moving {name} takes {} of the time, {}. A narrower type or a `range` moves less, and \
                     nodes that each use a part of it overlap its transfer.",
                    self.share(moved.time),
                    cost(bytes_up.saturating_add(bytes_down))
                ),
                _ => return None,
            };
            Some((moved.time, text))
        };
        self.movements().into_iter().filter_map(advise).take(MOST).collect()
    }

    fn on_idle_devices(&self) -> Option<String> {
        let loads = self.run.loads();
        let devices = || loads.iter().filter(|(site, _)| site.device().is_some());
        let idle: Vec<_> = devices().filter(|(_, load)| load.tasks == 0).map(|(&site, _)| site).collect();
        (!idle.is_empty() && idle.len() < devices().count()).then(|| {
            format!(
                "No kernel runs on {}. Independent kernels can go to other devices, and a large one with \
                 `element` or `halo` accesses can be split, where that pays for its transfers.",
                words::sites(&idle)
            )
        })
    }
}

/// The planner's notes, with the nodes that share one listed together.
pub(super) fn remarks(plan: &Plan) -> Vec<String> {
    let (labels, mut known, mut groups) = (plan.graph.labels(), FxHashMap::default(), Vec::new());
    for note in &plan.notes {
        let at = *known.entry(&note.text).or_insert_with(|| {
            groups.push((&note.text, Vec::new()));
            groups.len() - 1
        });
        groups[at].1.push(note.node);
    }
    // What was left undone is what the user can do something about.
    groups.sort_by_key(|(text, _)| !text.starts_with("not"));
    let remark = |(text, nodes): &(&String, Vec<_>)| {
        let names = words::list(nodes.iter().map(|&node| quoted(&labels.get(node))), 6);
        format!(
            "{names}{}: {}.",
            if nodes.len() > 1 { ", each" } else { "" },
            words::plain(text).trim_end_matches('.')
        )
    };
    let mut remarks: Vec<_> = groups.iter().take(MOST_REMARKS).map(remark).collect();
    if groups.len() > MOST_REMARKS {
        let more = words::count(groups.len() - MOST_REMARKS, "more note");
        remarks.push(format!("The plan as JSON has {more}."));
    }
    remarks
}
