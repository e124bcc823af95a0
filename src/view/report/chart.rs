//! The data of the report's Gantt chart. `report.js` declares the same types.
//!
//! The chart numbers its events from 0, lane after lane.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::plan::Timeline;
use crate::plan::timeline::TimelineStep;
use crate::types::Site;
use crate::view::analysis::Run;
use crate::view::path::{Holdup, Holdups};
use crate::view::study::{Expected, Study};
use crate::view::words;

/// Earlier runs are left out of the chart once it has this many events.
const MOST_EVENTS: u32 = 250_000;

#[derive(Serialize)]
struct Chart {
    /// The nanoseconds that are shown at first.
    focus: [u64; 2],
    steps: Vec<Info>,
    groups: Vec<Group>,
    /// The events of the critical path.
    path: Vec<u32>,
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
    /// Five numbers for each event, in order: the gap before it, its length, its step, how far away the
    /// event that it waited for is in the numbering, or 0, and the cause of that wait.
    events: Vec<i64>,
}

/// Lanes are drawn in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LaneKey {
    site: Site,
    is_planned: bool,
    index: u32,
}

/// An event as it is drawn.
struct Bar {
    lane: LaneKey,
    start: u64,
    end: u64,
    /// Its index in its own timeline.
    id: u32,
    step: u32,
    holdup: Option<Holdup>,
}

/// The chart as JSON that is safe inside a `script` element.
pub(super) fn data(
    study: &Study<'_>,
    runs: &[Run<'_>],
    planned: Option<&Timeline>,
    expected: Option<&Expected<'_>>,
) -> String {
    let timeline = study.run.timeline;
    let measured = timeline.steps.iter();
    let mut steps: Vec<_> =
        measured.map(|step| info(timeline, step, expected.and_then(|it| it.of(step)))).collect();
    let earliest = earliest(runs);
    let charted = if study.runs > 1 { std::slice::from_ref(&study.run) } else { runs };
    let charted = charted.iter().filter(|run| run.events.end > earliest);
    let mut all: Vec<_> = charted.flat_map(bars).filter(|bar| bar.id >= earliest).collect();
    if let Some(planned) = planned {
        let first_step = steps.len() as u32;
        steps.extend(planned.steps.iter().map(|step| info(planned, step, None)));
        all.extend(bars(&Run::last(planned)).into_iter().map(|bar| Bar {
            start: study.run.start + bar.start,
            end: study.run.start + bar.end,
            step: first_step + bar.step,
            ..bar
        }));
    }
    all.sort_unstable_by_key(|bar| (bar.lane, bar.start, bar.end, bar.id));

    // By whether an event is planned, and then by its id.
    let mut numbers = [Some(timeline), planned].map(|it| vec![None; it.map_or(0, |it| it.events.len())]);
    for (number, bar) in (0..).zip(&all) {
        numbers[usize::from(bar.lane.is_planned)][bar.id as usize] = Some(number);
    }
    let mut sites = BTreeMap::<Site, Vec<Lane>>::new();
    for bars in all.chunk_by(|a, b| a.lane == b.lane) {
        let key = bars[0].lane;
        sites.entry(key.site).or_default().push(lane(key, bars, &numbers[usize::from(key.is_planned)]));
    }
    let group = |(site, lanes)| Group { title: words::site(&timeline.machine, site), lanes };
    let chart = Chart {
        focus: [study.run.start, study.run.end],
        steps,
        groups: sites.into_iter().map(group).collect(),
        path: study.path.iter().filter_map(|link| numbers[0][link.event as usize]).collect(),
    };
    serde_json::to_string(&chart).expect("every key is a string").replace('<', "\\u003c")
}

/// The first event to chart. The last run is always there whole.
fn earliest(runs: &[Run<'_>]) -> u32 {
    let last = runs.last().map_or(0..0, |run| run.events.clone());
    runs.iter()
        .map(|run| run.events.start)
        .find(|start| last.end - start <= MOST_EVENTS)
        .unwrap_or(last.start)
}

fn bars(run: &Run<'_>) -> Vec<Bar> {
    let holdups = Holdups::new(run);
    let is_planned = run.timeline.prediction.is_some();
    let bars = run.shown().map(|(id, event, step)| Bar {
        lane: LaneKey { site: step.site, is_planned, index: event.lane },
        start: event.start,
        end: event.end,
        id,
        step: event.step,
        holdup: holdups.of(id),
    });
    bars.collect()
}

fn info(timeline: &Timeline, step: &TimelineStep, planned: Option<u64>) -> Info {
    let detail = match step.moved() {
        0 => {
            let touches = step.touches.iter().map(|it| format!("{} {}", it.mode, timeline.touched(it)));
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

/// `numbers` has the chart's number for each event of the lane's timeline.
fn lane(key: LaneKey, bars: &[Bar], numbers: &[Option<u32>]) -> Lane {
    let number = |id: u32| numbers[id as usize].map(i64::from);
    let mut reached = 0;
    let encode = |bar: &Bar| {
        let gap = bar.start.saturating_sub(reached);
        let length = bar.end - bar.start;
        reached += gap + length;
        let distance = bar.holdup.and_then(|holdup| Some(number(holdup.event)? - number(bar.id)?));
        let cause = bar.holdup.map_or(0, |holdup| holdup.cause as i64);
        [gap as i64, length as i64, bar.step.into(), distance.unwrap_or(0), cause]
    };
    Lane {
        title: if key.is_planned { "planned " } else { "" }.to_owned() + &words::lane(key.site, key.index),
        planned: key.is_planned,
        events: bars.iter().flat_map(encode).collect(),
    }
}
