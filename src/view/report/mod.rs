//! Writes the report: one HTML page that needs no network.
//!
//! The text and tables are made here, and every name passes through [`escape`]. The chart is drawn by
//! `report.js` from the data that [`chart`] makes.

mod chart;

use std::cmp::Reverse;
use std::fmt::Write;

use super::advice::Study;
use super::analysis::Run;
use super::words;
use crate::graph::NodeKind;
use crate::plan::timeline::Activity;
use crate::plan::{Plan, Recorded, Timeline};

const MOST_ROWS: usize = 16;

/// A page that shows why a run took as long as it did: a Gantt chart of what was measured beside what
/// was planned, each device's load, the bytes moved, the critical path, and advice.
///
/// The chart has the latest runs. The rest of the page is about the last, or about all of them together
/// if they overlap.
pub fn report(record: &impl Recorded) -> String {
    let (timeline, plan) = (record.timeline(), record.followed());
    let mut runs = Run::all(&timeline);
    let (count, first) = (runs.len(), timeline.events.last().is_none_or(|event| event.run == 0));
    let overlap = runs.windows(2).any(|pair| pair[1].start < pair[0].end);
    let earliest = chart::earliest(&runs);
    let study = match runs.pop().filter(|_| !overlap) {
        Some(last) => Study::new(last, 1),
        None => Study::new(Run::whole(&timeline), count),
    };
    let planned = plan.map(|plan| Timeline::planned(plan, first));
    let expected = chart::Expected::new(planned.as_ref());
    let page = Page { study: &study, planned: planned.as_ref(), expected, plan, runs: count, first };
    let (style, script) = (include_str!("report.css"), include_str!("report.js"));
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>clflow report</title>
<style>{style}</style>
<main>
{}{}{}<div class="columns"><div>{}{}</div><div>{}</div></div>
</main>
<script type="application/json" id="data">{}</script>
<script type="module">{script}</script>
</html>
"#,
        page.headline(),
        page.advice(),
        include_str!("chart.html"),
        page.loads(),
        page.movements(),
        page.critical_path(),
        chart::data(&study, earliest, page.planned, &page.expected),
    )
}

struct Page<'a> {
    study: &'a Study<'a>,
    planned: Option<&'a Timeline>,
    expected: chart::Expected<'a>,
    plan: Option<&'a Plan>,
    /// How many were measured.
    runs: usize,
    /// Whether the last is its pipeline's first.
    first: bool,
}

impl Page<'_> {
    fn headline(&self) -> String {
        let (study, duration) = (self.study, self.study.run.duration());
        let subject = match (study.runs, self.runs) {
            _ if self.plan.is_none() => "The work".into(),
            (1, 1) => "The run".into(),
            (1, runs) => format!("The last of {}", words::count(runs, "run")),
            (runs, _) => words::count(runs, "overlapping run"),
        };
        let mut facts = vec![words::count(study.run.shown().count(), "step")];
        facts.extend(
            (study.runs > 1).then(|| format!("one run every {}", words::time(duration / study.runs as u64))),
        );
        facts.extend(
            self.planned.map(|it| format!("{} planned for a run", words::time(Run::last(it).duration()))),
        );
        let names = ["kernels", "transfers", "host functions", "between steps"];
        let (mut bar, mut legend) = (String::new(), String::new());
        for (index, (time, name)) in
            study.breakdown().into_iter().zip(names).enumerate().filter(|(_, it)| it.0 > 0)
        {
            let (class, share) =
                (words::CATEGORIES.get(index).unwrap_or(&"gap"), words::percent(time, duration));
            let _ = write!(bar, r#"<i class="{class}" style="flex:{time}"></i>"#);
            let _ = write!(legend, r#" <span><i class="key {class}"></i>{name} {share}</span>"#);
        }
        format!(
            "<h1>{subject} took {}</h1>\n<p class=\"quiet\">{}</p>\n<div class=\"stack\">{bar}</div>\n\
             <p class=\"legend\"><span>Along the critical path:</span>{legend}</p>\n",
            words::time(duration),
            facts.join(" · "),
        )
    }

    fn advice(&self) -> String {
        let mut advice = self.study.advice(self.plan);
        advice.extend(self.on_estimates().filter(|_| !self.first));
        if self.first && self.plan.is_some_and(|plan| plan.launches().next().is_some()) {
            let text = "This is a first run, in which drivers also set kernels and memory up. Run twice or \
                        more, as with `--repeat 3`, to see a typical one.";
            advice.insert(0, text.into());
        }
        let items: String = advice.iter().map(|text| format!("<li>{}</li>\n", prose(text))).collect();
        if items.is_empty() {
            items
        } else {
            format!("<h2>Advice and notes</h2>\n<ul id=\"advice\">\n{items}</ul>\n")
        }
    }

    /// Names the weightiest kernel whose estimate was far off, if there was a choice of devices.
    fn on_estimates(&self) -> Option<String> {
        let (study, expected) = (self.study, &self.expected);
        let misjudged = |(id, time): (u32, u64)| {
            let (step, measured) = (study.step(id), study.tallies[id as usize].mean());
            let planned = expected.of(step).filter(|_| step.activity == Activity::Node(NodeKind::Kernel))?;
            let far_off = measured.max(planned) / 4 > measured.min(planned);
            (far_off && time > study.run.duration() / 10).then_some((time, id, measured, planned))
        };
        let steps =
            study.critical_steps().into_iter().filter(|_| study.run.timeline.machine.devices.len() > 1);
        let (_, id, measured, planned) = steps.filter_map(misjudged).max()?;
        Some(format!(
            "{} was placed as if it took {}, but took {}. A `cost_us` hint may get it a better device.",
            words::quoted(&study.step(id).name),
            words::time(planned),
            words::time(measured),
        ))
    }

    fn loads(&self) -> String {
        let run = &self.study.run;
        let rows = run.loads().into_iter().map(|(site, load)| {
            let [computing, moving, whole] = [load.computing, load.busy - load.computing, run.duration()];
            let class = if site.device().is_some() { "kernel" } else { "host" };
            let memory = site.device().map(|device| words::bytes(run.timeline.allocated[device]));
            vec![
                escape(&words::site(&run.timeline.machine, site)),
                meter(&[(class, computing), ("transfer", moving)], whole),
                words::percent(load.busy, whole),
                words::number(load.tasks as usize),
                words::bytes(load.bytes_in),
                words::bytes(load.bytes_out),
                memory.unwrap_or_default(),
            ]
        });
        table("Load", &["Where", "", "Busy", "Tasks", "In", "Out", "Memory"], rows.collect(), 0)
    }

    fn movements(&self) -> String {
        let movements = self.study.movements();
        let rows = movements.iter().take(MOST_ROWS).map(|(name, moved)| {
            let bytes = moved.bytes.map(|bytes| if bytes > 0 { words::bytes(bytes) } else { String::new() });
            [escape(name)].into_iter().chain(bytes).chain([words::time(moved.time)]).collect()
        });
        let heads = ["Buffer", "To devices", "To host", "Between devices", "Time"];
        table("Bytes moved", &heads, rows.collect(), movements.len().saturating_sub(MOST_ROWS))
    }

    /// Its longest steps, in the order that they ran.
    fn critical_path(&self) -> String {
        let (study, expected) = (self.study, &self.expected);
        let mut steps: Vec<_> = study.critical_steps().into_iter().enumerate().collect();
        let hidden = steps.len().saturating_sub(MOST_ROWS);
        steps.sort_by_key(|&(_, (_, time))| Reverse(time));
        steps.truncate(MOST_ROWS);
        let longest = steps.first().map_or(0, |&(_, (_, time))| time);
        steps.sort_unstable();
        let rows = steps.into_iter().map(|(_, (id, time))| {
            let (step, tally) = (study.step(id), study.tallies[id as usize]);
            let count = Some(tally.count as usize).filter(|&count| count > 1);
            vec![
                escape(&step.name),
                meter(&[(words::category(step.activity), time)], longest),
                words::percent(time, study.run.duration()),
                step.site.to_string(),
                count.map(|count| words::number(count) + " × ").unwrap_or_default()
                    + &words::time(tally.mean()),
                expected.of(step).map(words::time).unwrap_or_default(),
            ]
        });
        let planned = if self.planned.is_some() { "Planned" } else { "" };
        table("Critical path", &["Step", "", "Share", "Where", "Measured", planned], rows.collect(), hidden)
    }
}

/// A titled table of cells that are already HTML, or nothing if there are none.
fn table(title: &str, heads: &[&str], rows: Vec<Vec<String>>, hidden: usize) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut html = format!("<h2>{title}</h2>\n<table>\n<tr><th>{}</tr>\n", heads.join("<th>"));
    rows.iter().for_each(|row| _ = writeln!(html, "<tr><td>{}</tr>", row.join("<td>")));
    html += "</table>\n";
    if hidden > 0 {
        let _ = writeln!(html, "<p class=\"quiet\">and {} that took less time</p>", words::number(hidden));
    }
    html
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
