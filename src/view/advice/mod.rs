//! Says in plain words why a run takes as long as it does, and what might shorten it.
//!
//! Each piece of advice gives a fact and then a remedy, with names in backticks. Only time on the
//! critical path counts, since to shorten anything else gains nothing.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::path::{Link, Pause};
use super::study::{CriticalCall, CriticalStep, Expected, Movement, Study};
use super::words::{self, quoted};
use crate::graph::NodeKind;
use crate::plan::Plan;
use crate::plan::timeline::{Activity, Form};

/// Each kind of advice is given for at most this many buffers or steps.
const MOST: usize = 3;
const MOST_REMARKS: usize = 12;
/// A kernel at this part of its device's bandwidth has little to gain. Tuned ones reach 0.7 to 0.9.
const NEAR_THE_LIMIT: f64 = 0.7;
/// A kernel that takes less than this many times an empty launch is mostly overhead.
const TINY_LAUNCHES: f64 = 2.0;

struct Advice {
    /// The nanoseconds at stake.
    weight: u64,
    text: String,
}

/// The advice that applies, the weightiest first.
pub(super) fn advice(study: &Study<'_>, expected: Option<&Expected<'_>>) -> Vec<String> {
    let mut advice = Vec::from_iter(on_first_launches(study));
    advice.extend(on_stalls(study));
    advice.extend(on_launching(study));
    advice.extend(study.critical_calls().iter().filter_map(|call| on_slow_call(study, call)));
    advice.extend(study.movements().iter().filter_map(|moved| on_transfers(study, moved)).take(MOST));
    advice.extend(expected.and_then(|expected| on_estimates(study, expected)));
    advice.sort_by_key(|it| Reverse(it.weight));
    advice.into_iter().map(|it| it.text).chain(on_idle_devices(study)).collect()
}

/// The links that follow such a pause, the longest first.
fn pauses<'s>(study: &'s Study<'_>, wanted: impl Fn(Pause) -> bool) -> Vec<&'s Link> {
    let mut links: Vec<_> = study.path.iter().filter(|link| wanted(link.reason)).collect();
    links.sort_by_key(|link| Reverse(link.pause));
    links
}

fn on_first_launches(study: &Study<'_>) -> Option<Advice> {
    let weight = study.breakdown().first_launches;
    let again = "Run twice or more, as with `--repeat 3`, to see a typical run.";
    if weight <= study.run.duration() / 20 {
        let has_nodes =
            || study.run.shown().any(|(.., step)| !step.nodes.is_empty() && step.site.device().is_some());
        let text = format!("This is a first run, in which drivers also set kernels and memory up. {again}");
        return (study.is_cold() && study.runs == 1 && has_nodes()).then_some(Advice { weight, text });
    }
    let links = pauses(study, |reason| matches!(reason, Pause::FirstLaunch(_)));
    let mut seen = FxHashSet::default();
    let names = links.iter().filter_map(|link| match link.reason {
        Pause::FirstLaunch(first) => Some(&study.run.step_of(first).call.name),
        _ => None,
    });
    let text = format!(
        "{} of the time, {}, goes to building and first launches: the driver paused {}, before it first ran \
         {}. That is paid only once. {again}",
        study.share(weight),
        words::time(weight),
        words::times(links.len()),
        words::list(names.filter(|&name| seen.insert(name)).map(|name| quoted(name)), MOST),
    );
    Some(Advice { weight, text })
}

fn on_stalls(study: &Study<'_>) -> Option<Advice> {
    let weight = study.breakdown().stalls;
    let links = pauses(study, |reason| reason == Pause::Stall);
    let longest = links.first().filter(|_| weight > study.run.duration() / 5)?;
    let text = format!(
        "{} of the time passes in {}, far too long for launching; the longest is {} before {}. The host or \
         the driver was busy with something else, such as the calling code or another program.",
        study.share(weight),
        words::count(links.len(), "stall"),
        words::time(longest.pause),
        quoted(&study.run.step_of(longest.event).name),
    );
    Some(Advice { weight, text })
}

fn on_launching(study: &Study<'_>) -> Option<Advice> {
    let weight = study.breakdown().launching;
    if weight <= study.run.duration() / 3 || study.path.len() < 2 {
        return None;
    }
    let links = study.path.iter().filter(|link| link.reason == Pause::Launching);
    let steps = links.map(|link| study.run.rounds(link.event)).sum::<f64>().max(1.0);
    let text = format!(
        "{} of the time passes between steps, about {} before each of the {} on the critical path. \
         That is launching and waiting: fewer, larger steps shorten it, and faster ones do not.",
        study.share(weight),
        words::time((weight as f64 / steps) as u64),
        words::number(steps as usize),
    );
    Some(Advice { weight, text })
}

fn on_slow_call(study: &Study<'_>, call: &CriticalCall) -> Option<Advice> {
    if call.time <= study.run.duration() / 4 {
        return None;
    }
    let step = study.step(call.steps[0]);
    let count = call.count.round() as usize;
    let (noun, remedy) = match step.activity {
        Activity::Node(NodeKind::Kernel) if step.form != Form::Added => ("launch", on_tuning(study, call)?),
        Activity::Node(NodeKind::Foreign) => {
            ("call", "It is a library's work, so look to that library's own tuning.".into())
        }
        Activity::Node(NodeKind::Host) if step.form == Form::Added => {
            ("call", "All that follows waits for it, so keep it short.".into())
        }
        Activity::Node(NodeKind::Host) if count > study.runs => {
            ("call", "Those run one after another on the host: make it faster, or make it a kernel.".into())
        }
        Activity::Node(NodeKind::Host) if study.path.len() > 1 => {
            ("call", "It runs on one host thread: divide it by ranges, or make it a kernel.".into())
        }
        _ => return None,
    };
    let text = format!(
        "{} takes {} of the critical path, {}{}. {remedy}",
        quoted(study.name(call)),
        study.share(call.time),
        words::time(call.time),
        if count > 1 { format!(" in {}", words::count(count, noun)) } else { String::new() },
    );
    Some(Advice { weight: call.time, text })
}

/// Whether it can pay to tune a kernel, judged on the device where it spends most time.
fn on_tuning(study: &Study<'_>, call: &CriticalCall) -> Option<String> {
    let machine = &study.run.timeline.machine;
    if study.run.timeline.prediction.is_some() {
        return Some("That is an estimate; the report of a run tells whether tuning it can pay.".into());
    }
    let name = &study.step(call.steps[0]).call.name;
    let used = study.kernels().into_iter().find(|kernel| kernel.name == name)?.bandwidth;
    let empty_launch = 1e3 * machine.devices[used.device].speed.launch_us;
    if (used.time as f64) < TINY_LAUNCHES * empty_launch * used.launches {
        return Some(
            "It takes little longer than an empty kernel, so only fewer launches shorten that.".into(),
        );
    }
    let verdict = match (used.part_of_limit(machine) >= NEAR_THE_LIMIT, used.is_bound) {
        (true, false) => "so tuning it pays little: move fewer bytes, with a narrower type or by fusing it",
        (true, true) => "so tuning it can pay only if it touches a small part of its buffers",
        (false, _) => "so memory is not its limit, and tuning it can pay",
    };
    Some(format!(
        "It goes through {} where the device's memory allows {}, {verdict}.",
        used.rate(),
        used.limit(machine)
    ))
}

fn on_transfers(study: &Study<'_>, moved: &Movement<'_>) -> Option<Advice> {
    let runs = study.runs as u64;
    let [up, down, across] = moved.counts.map(|count| (count / runs as f64).round() as usize);
    let [bytes_up, bytes_down, bytes_across] = moved.bytes.map(|bytes| bytes / runs);
    let name = quoted(&moved.name);
    let cost = |bytes| format!("{} in {}", words::bytes(bytes), words::time(moved.time / runs));
    let devices = study.run.timeline.machine.devices.len();
    let weight = moved.critical_time;
    let text = match (up, down) {
        _ if across > 0 => format!(
            "{name} crosses devices {} a run, {}. It would stay put if the nodes that use it were pinned to \
             one device.",
            words::times(across),
            cost(bytes_across)
        ),
        _ if weight <= study.run.duration() / 20 => return None,
        _ if bytes_up > (moved.extent * devices) as u64 => format!(
            "{name} is uploaded {} a run, {}. Either host nodes change it between kernels, or the device is \
             short of memory and evicts it.",
            words::times(up),
            cost(bytes_up)
        ),
        (1.., 1..) if down <= up => format!(
            "{name} goes to a device and back each run, {}. If a kernel replaces all of it, declare \
             `overwrite`; if a host node needs only part, give a `range`.",
            cost(bytes_up.saturating_add(bytes_down))
        ),
        _ if weight > study.run.duration() / 4 => format!(
            "Moving {name} takes {} of the critical path, {}. A narrower type or a `range` moves less, and \
             nodes that each use a part of it overlap its transfer.",
            study.share(weight),
            cost(bytes_up.saturating_add(bytes_down))
        ),
        _ => return None,
    };
    Some(Advice { weight, text })
}

/// Names the weightiest kernel whose estimate was far off, if there was a choice of devices.
fn on_estimates(study: &Study<'_>, expected: &Expected<'_>) -> Option<Advice> {
    if study.is_cold() || study.run.timeline.machine.devices.len() < 2 {
        return None;
    }
    let misjudged = |CriticalStep { step: id, time }| {
        let step = study.step(id);
        let measured = study.tallies[id as usize].mean();
        let planned = expected.of(step).filter(|_| step.activity == Activity::Node(NodeKind::Kernel))?;
        let is_far_off = measured.max(planned) / 4 > measured.min(planned);
        let text = || {
            format!(
                "{} was placed as if it took {}, but took {}. A `cost_us` hint may get it a better device.",
                quoted(&step.name),
                words::time(planned),
                words::time(measured),
            )
        };
        (is_far_off && time > study.run.duration() / 10).then(|| Advice { weight: time, text: text() })
    };
    study.critical_steps().into_iter().filter_map(misjudged).max_by_key(|it| it.weight)
}

fn on_idle_devices(study: &Study<'_>) -> Option<String> {
    let loads = study.run.loads();
    let devices = || loads.iter().filter(|(site, _)| site.device().is_some());
    let idle: Vec<_> = devices().filter(|(_, load)| load.tasks == 0).map(|(&site, _)| site).collect();
    (!idle.is_empty() && idle.len() < devices().count()).then(|| {
        format!(
            "No kernel runs on {}. Independent kernels can go to other devices, and a large one whose \
             work items keep to their own part of each buffer can be split, where that pays for its transfers.",
            words::sites(&idle)
        )
    })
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
