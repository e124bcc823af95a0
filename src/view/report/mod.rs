//! Writes the report: one HTML page that needs no network.
//!
//! The text and tables are made here, and every name passes through [`escape`]. The chart is drawn by
//! `report.js` from the data that [`chart`] makes.

mod chart;

use std::cmp::Reverse;
use std::fmt::Write;

use super::advice::{advice, remarks};
use super::analysis::Run;
use super::study::{CriticalCall, Expected, KernelUse, Movement, Study};
use super::words;
use crate::plan::{Plan, Recorded, Timeline};
use crate::types::Site;

const MOST_ROWS: usize = 16;

/// A page that shows why a run took as long as it did: a Gantt chart of what was measured beside what
/// was planned, the critical path, each kernel's bytes a second, each device's load, and advice.
///
/// The chart has the latest runs. The rest of the page is about the last, or about all of them together
/// if they overlap.
pub fn report(record: &impl Recorded) -> String {
    let timeline = record.timeline();
    let plan = record.followed();
    let runs = Run::all(&timeline);
    let overlap = runs.windows(2).any(|pair| pair[1].start < pair[0].end);
    let study = match runs.last().filter(|_| !overlap) {
        Some(last) => Study::new(last.clone(), 1),
        None => Study::new(Run::whole(&timeline), runs.len()),
    };
    let is_first = timeline.events.last().is_none_or(|event| event.run == 0);
    let planned = plan.map(|plan| Timeline::planned(plan, is_first));
    let expected = planned.as_ref().map(Expected::new);
    let page = Page { study, planned: planned.as_ref(), expected, plan, runs };
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}clflow report</title>
<style>{style}</style>
<main>
{headline}{advice}{chart}{rounds}<div class="columns"><div>{path}{loads}</div><div>{kernels}{movements}</div></div>
</main>
<div id="tip" role="tooltip" hidden></div>
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</html>
"#,
        title = page.name().map(|name| name + " · ").unwrap_or_default(),
        style = include_str!("report.css"),
        headline = page.headline(),
        advice = page.advice(),
        chart = include_str!("chart.html"),
        rounds = page.planned_rounds(),
        path = page.critical_path(),
        loads = page.loads(),
        kernels = page.kernels(),
        movements = page.movements(),
        data = chart::data(&page.study, &page.runs, page.planned, page.expected.as_ref()),
        script = include_str!("report.js"),
    )
}

struct Page<'a> {
    study: Study<'a>,
    planned: Option<&'a Timeline>,
    expected: Option<Expected<'a>>,
    plan: Option<&'a Plan>,
    /// All that were measured.
    runs: Vec<Run<'a>>,
}

impl Page<'_> {
    /// The graph's name, as HTML.
    fn name(&self) -> Option<String> {
        self.plan?.graph.name().map(escape)
    }

    fn headline(&self) -> String {
        let study = &self.study;
        let duration = study.run.duration();
        let subject = match (study.runs, self.runs.len()) {
            _ if self.plan.is_none() => "The work".into(),
            (1, 1) => "The run".into(),
            (1, runs) => format!("The last of {}", words::count(runs, "run")),
            (runs, _) => words::count(runs, "overlapping run"),
        };
        let mut facts = Vec::from_iter(self.name().map(|name| format!("<code>{name}</code>")));
        facts.push(words::count(study.run.shown().count(), "step"));
        if study.runs > 1 {
            facts.push(format!("one run every {}", words::time(duration / study.runs as u64)));
        }
        if let Some(planned) = self.planned {
            facts.push(format!("{} planned for a run", words::time(Run::last(planned).duration())));
        }
        let breakdown = study.breakdown();
        let [kernels, transfers, host] = breakdown.working;
        let parts = [
            ("kernel", "kernels", kernels),
            ("transfer", "transfers", transfers),
            ("host", "host functions", host),
            ("building", "building and first launches", breakdown.first_launches),
            ("stall", "stalls", breakdown.stalls),
            ("gap", "between steps", breakdown.launching),
        ];
        let mut bar = String::new();
        let mut legend = String::new();
        for (class, name, time) in parts.into_iter().filter(|&(.., time)| time > 0) {
            let _ = write!(bar, r#"<i class="{class}" style="flex:{time}"></i>"#);
            let _ =
                write!(legend, r#" <span><i class="key {class}"></i>{name} {}</span>"#, study.share(time));
        }
        format!(
            "<h1>{subject} took {}</h1>\n<p class=\"quiet\">{}</p>\n<div class=\"stack\">{bar}</div>\n\
             <p class=\"legend\"><span>Along the critical path:</span>{legend}</p>\n",
            words::time(duration),
            facts.join(" · "),
        )
    }

    fn advice(&self) -> String {
        let advice = advice(&self.study, self.expected.as_ref());
        let remarks = self.plan.map(remarks).unwrap_or_default();
        let mut html = String::new();
        if !advice.is_empty() {
            let _ = write!(html, "<h2>Advice</h2>\n{}", list(&advice));
        }
        if !remarks.is_empty() {
            let summary = "<summary>What the planner did, and did not do</summary>";
            let _ = writeln!(html, "<details>{summary}\n{}</details>", list(&remarks));
        }
        html
    }

    /// Says so if the planned lanes leave out rounds of a loop.
    fn planned_rounds(&self) -> String {
        let prediction = self.planned.and_then(|planned| planned.prediction.as_ref());
        match prediction.filter(|it| it.rounds.iter().any(|&rounds| rounds > 1.0)) {
            Some(prediction) => note(&format!(
                "The planned lanes cut loops short: they show the first round, and one that stands for the \
                 rest. With every round, the plan takes {}.",
                words::time(prediction.duration)
            )),
            None => String::new(),
        }
    }

    fn loads(&self) -> String {
        let run = &self.study.run;
        let rows = run.loads().into_iter().map(|(site, load)| {
            let class = if site.device().is_some() { "kernel" } else { "host" };
            let memory = site.device().map(|device| words::bytes(run.timeline.allocated[device]));
            [
                escape(&words::site(&run.timeline.machine, site)),
                meter(&[(class, load.computing), ("transfer", load.busy - load.computing)], run.duration()),
                self.study.share(load.busy),
                words::number(load.tasks as usize),
                words::bytes(load.bytes_in),
                words::bytes(load.bytes_out),
                memory.unwrap_or_default(),
            ]
        });
        table("Load", ["Where", "", "Busy", "Tasks", "In", "Out", "Memory"], rows)
    }

    fn kernels(&self) -> String {
        let machine = &self.study.run.timeline.machine;
        let kernels = self.study.kernels();
        let row = |KernelUse { name, bandwidth }: &KernelUse<'_>| {
            let percent = (100.0 * bandwidth.part_of_limit(machine)).min(100.0);
            [
                escape(name),
                Site::Device(bandwidth.device as u16).to_string(),
                repeated(bandwidth.launches, (bandwidth.time as f64 / bandwidth.launches) as u64),
                bandwidth.rate().replace("at most", "≤"),
                meter(&[("kernel", percent as u64)], 100),
                bandwidth.limit(machine).replace("about", "≈"),
            ]
        };
        let heads = ["Kernel", "Where", "Time", "Rate", "", "Limit"];
        let shown = || kernels.iter().take(MOST_ROWS);
        let mut html = table("Kernels", heads, shown().map(row)) + &left_out(kernels.len());
        if !kernels.is_empty() {
            let mut text =
                "A rate is the bytes that a kernel reads and writes, each once, over its time. The \
                            limit is that of the device's memory; data in a cache can pass it."
                    .to_owned();
            if shown().any(|kernel| kernel.bandwidth.is_bound) {
                text += " With ≤, the kernel may touch fewer bytes.";
            }
            if shown().any(|kernel| !kernel.bandwidth.is_limit_measured(machine)) {
                text += " With ≈, the limit is a guess, since the device is not calibrated.";
            }
            html += &note(&text);
        }
        html
    }

    fn movements(&self) -> String {
        let movements = self.study.movements();
        let row = |moved: &Movement<'_>| {
            let [up, down, across] =
                moved.bytes.map(|bytes| if bytes > 0 { words::bytes(bytes) } else { String::new() });
            [escape(&moved.name), up, down, across, words::time(moved.time)]
        };
        let total = Movement {
            name: format!("Total of {}", words::count(movements.len(), "buffer")).into(),
            bytes: std::array::from_fn(|kind| movements.iter().map(|moved| moved.bytes[kind]).sum()),
            time: movements.iter().map(|moved| moved.time).sum(),
            ..Movement::default()
        };
        let rows = movements.iter().take(MOST_ROWS).chain((movements.len() > 1).then_some(&total));
        table("Bytes moved", ["Buffer", "To devices", "To host", "Between devices", "Time"], rows.map(row))
    }

    /// What takes longest on it, in the order that each first ran.
    fn critical_path(&self) -> String {
        let study = &self.study;
        let calls = study.critical_calls();
        let mut shown: Vec<_> = (0..calls.len()).collect();
        shown.sort_by_key(|&index| Reverse(calls[index].time));
        shown.truncate(MOST_ROWS);
        shown.sort_unstable();
        let longest = calls.iter().map(|call| call.time).max().unwrap_or(0);
        let rows = shown.into_iter().map(|index| self.critical_row(&calls[index], longest));
        let planned = if self.planned.is_some() { "Planned" } else { "" };
        table("Critical path", ["Step", "", "Share", "Where", "Measured", planned], rows)
            + &left_out(calls.len())
    }

    fn critical_row(&self, call: &CriticalCall, longest: u64) -> [String; 6] {
        let study = &self.study;
        let steps = || call.steps.iter().map(|&step| study.step(step));
        let mut sites: Vec<_> = steps().map(|step| step.site).collect();
        sites.sort_unstable();
        sites.dedup();
        let planned: Option<u64> = steps().map(|step| self.expected.as_ref()?.of(step)).sum();
        [
            escape(study.name(call)),
            meter(&[(words::category(study.step(call.steps[0]).activity), call.time)], longest),
            study.share(call.time),
            words::sites(&sites),
            repeated(call.count, (call.time as f64 / call.count) as u64),
            planned.map(|sum| words::time(sum / call.steps.len() as u64)).unwrap_or_default(),
        ]
    }
}

/// `3 µs`, or `20 × 3 µs`.
fn repeated(count: f64, each: u64) -> String {
    match count as usize {
        ..2 => words::time(each),
        count => format!("{} × {}", words::number(count), words::time(each)),
    }
}

/// A titled table of cells that are already HTML, or nothing if there are none. Each cell has its
/// column's head, which a narrow page shows in place of a row of them.
fn table<const N: usize>(title: &str, heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut body = String::new();
    for row in rows {
        body += "<tr>";
        for (head, cell) in heads.iter().zip(row) {
            let _ = write!(body, r#"<td data-head="{head}">{cell}</td>"#);
        }
        body += "</tr>\n";
    }
    if body.is_empty() {
        return body;
    }
    format!("<h2>{title}</h2>\n<table>\n<thead><tr><th>{}</thead>\n{body}</table>\n", heads.join("<th>"))
}

/// Says how many of so many rows a table leaves out, if any.
fn left_out(rows: usize) -> String {
    match rows.saturating_sub(MOST_ROWS) {
        0 => String::new(),
        more => note(&format!("and {} that took less time", words::number(more))),
    }
}

fn list(items: &[String]) -> String {
    let items: String = items.iter().map(|text| format!("<li>{}</li>\n", prose(text))).collect();
    format!("<ul>\n{items}</ul>\n")
}

fn note(text: &str) -> String {
    format!("<p class=\"quiet\">{}</p>\n", escape(text))
}

fn meter(parts: &[(&str, u64)], whole: u64) -> String {
    let part = |&(class, amount): &(&str, u64)| {
        format!(r#"<i class="{class}" style="width:{}"></i>"#, words::percent(amount, whole))
    };
    format!(r#"<div class="meter">{}</div>"#, parts.iter().map(part).collect::<String>())
}

/// Text for the content of an element.
fn escape(text: &str) -> String {
    words::plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The same, with what is between backticks set as code.
fn prose(text: &str) -> String {
    let piece = |(index, piece): (usize, &str)| match index % 2 {
        0 => escape(piece),
        _ => format!("<code>{}</code>", escape(piece)),
    };
    text.split('`').enumerate().map(piece).collect()
}
