//! The data of the report's Gantt chart. `report.js` declares the same types.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::plan::Timeline;
use crate::plan::timeline::{Event, Form, TimelineStep};
use crate::types::Site;
use crate::view::advice::Study;
use crate::view::analysis::Run;
use crate::view::words;

/// Earlier runs are left out of the chart once it has this many events.
const MOST_EVENTS: u32 = 250_000;

#[derive(Serialize)]
struct Chart {
    /// The nanoseconds that are shown at first.
    focus: [u64; 2],
    steps: Vec<Info>,
    groups: Vec<Group>,
}

/// A step's name, the index of its category, a line about it, and its planned nanoseconds.
#[derive(Serialize)]
struct Info(String, usize, String, Option<u64>);

#[derive(Serialize)]
struct Group {
    title: String,
    lanes: Vec<Lane>,
}

#[derive(Serialize)]
struct Lane {
    title: String,
    planned: bool,
    /// Three numbers for each event, in order: the gap before it, its length and its step.
    events: Vec<u64>,
}

/// How long each step was planned to take.
pub(super) struct Expected<'t>(FxHashMap<(&'t str, Site, u32, u64), u64>);

impl<'t> Expected<'t> {
    pub fn new(planned: Option<&'t Timeline>) -> Self {
        let events = planned.into_iter().flat_map(Timeline::shown);
        Self(events.map(|(_, event, step)| (Self::key(step), event.duration())).collect())
    }

    fn key(step: &TimelineStep) -> (&str, Site, u32, u64) {
        (
            &step.name,
            step.site,
            if let Form::Part { index, .. } = step.form { index } else { 0 },
            step.moved(),
        )
    }

    pub fn of(&self, step: &TimelineStep) -> Option<u64> {
        self.0.get(&Self::key(step)).copied()
    }
}

/// The first event to chart. The last run is always there whole.
pub(super) fn earliest(runs: &[Run<'_>]) -> u32 {
    let last = runs.last().map_or(0..0, |run| run.events.clone());
    runs.iter()
        .map(|run| run.events.start)
        .find(|start| last.end - start <= MOST_EVENTS)
        .unwrap_or(last.start)
}

/// The chart as JSON that is safe inside a `script` element.
pub(super) fn data(
    study: &Study<'_>,
    earliest: u32,
    planned: Option<&Timeline>,
    expected: &Expected<'_>,
) -> String {
    let (run, timeline) = (&study.run, study.run.timeline);
    let mut steps: Vec<_> =
        timeline.steps.iter().map(|step| info(timeline, step, expected.of(step))).collect();
    let mut lanes = BTreeMap::<(bool, Site, u32), Vec<Event>>::new();
    for (_, event, step) in timeline.shown().filter(|&(id, ..)| id >= earliest) {
        lanes.entry((false, step.site, event.lane)).or_default().push(*event);
    }
    if let Some(planned) = planned {
        let (first, origin) = (steps.len() as u32, run.start);
        steps.extend(planned.steps.iter().map(|step| info(planned, step, None)));
        for (_, &Event { step, lane, start, end, run }, TimelineStep { site, .. }) in planned.shown() {
            let event = Event { step: first + step, start: origin + start, end: origin + end, lane, run };
            lanes.entry((true, *site, lane)).or_default().push(event);
        }
    }
    let path = study.path.iter().filter(|&&id| id >= earliest).map(|&id| *run.event(id)).collect();
    let mut groups =
        vec![Group { title: "critical path".into(), lanes: vec![lane(String::new(), false, path)] }];
    let mut sites = BTreeMap::<Site, Vec<Lane>>::new();
    for ((planned, site, index), events) in lanes {
        let title = if planned { "planned " } else { "" }.to_owned() + &words::lane(site, index);
        sites.entry(site).or_default().push(lane(title, planned, events));
    }
    groups.extend(
        sites.into_iter().map(|(site, lanes)| Group { title: words::site(&timeline.machine, site), lanes }),
    );
    let chart = Chart { focus: [run.start, run.end], steps, groups };
    serde_json::to_string(&chart).expect("every key is a string").replace('<', "\\u003c")
}

fn info(timeline: &Timeline, step: &TimelineStep, planned: Option<u64>) -> Info {
    let detail = match step.moved() {
        0 => {
            let touches =
                step.touches.iter().map(|it| format!("{} {}", it.mode, timeline.buffers[it.buffer as usize]));
            words::form(step).into_iter().chain([words::list(touches, 4)]).collect::<Vec<_>>().join("; ")
        }
        bytes => words::bytes(bytes),
    };
    Info(
        words::plain(&step.name).into(),
        words::category_index(step.activity),
        words::plain(&detail).into(),
        planned,
    )
}

fn lane(title: String, planned: bool, mut events: Vec<Event>) -> Lane {
    events.sort_by_key(|event| (event.start, event.end));
    let mut reached = 0;
    let encode = |event: &Event| {
        let gap = event.start.saturating_sub(reached);
        reached += gap + event.duration();
        [gap, event.duration(), event.step.into()]
    };
    Lane { title, planned, events: events.iter().flat_map(encode).collect() }
}
