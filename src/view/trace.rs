//! Writes Chrome trace events: a process for each site, a thread for each of its lanes, a slice for
//! each event, flow arrows for what each needed, and a counter of each device's memory.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};

use serde_json::json;

use super::analysis::Run;
use super::{memory, path, words};
use crate::graph::Labels;
use crate::plan::timeline::{Activity, Form, TimelineStep};
use crate::plan::{Recorded, Timeline};
use crate::types::Site;

/// A step lists at most this many of its nodes and buffers.
const MOST_LISTED: usize = 32;

/// Every measured step as Chrome trace events in JSON, which Perfetto and `chrome://tracing` open.
///
/// Each step is one `X` event whose `cat` is `kernel`, `transfer` or `host`. All are on one clock, and
/// none starts before what it needs has ended.
pub fn trace(record: &impl Recorded) -> String {
    let mut bytes = Vec::new();
    write_trace(record, &mut bytes).expect("writing to memory cannot fail");
    String::from_utf8(bytes).expect("JSON is text")
}

/// Writes what [`trace`] returns, without holding it in memory.
///
/// # Errors
///
/// If `out` fails.
pub fn write_trace(record: &impl Recorded, out: impl Write) -> io::Result<()> {
    let (timeline, labels) = (record.timeline(), record.followed().map(|plan| plan.graph.labels()));
    let mut tracer =
        Tracer { timeline: &timeline, out: io::BufWriter::with_capacity(256 << 10, out), separator: "" };
    tracer.out.write_all(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
    tracer.tracks()?;
    tracer.slices(labels.as_ref())?;
    tracer.flows()?;
    tracer.counters()?;
    tracer.out.write_all(b"\n]}\n")?;
    tracer.out.flush()
}

struct Tracer<'t, W: Write> {
    timeline: &'t Timeline,
    out: io::BufWriter<W>,
    separator: &'static str,
}

/// Nanoseconds, shown exactly as the microseconds that the format counts.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl<W: Write> Tracer<'_, W> {
    fn emit(&mut self, event: impl fmt::Display) -> io::Result<()> {
        write!(self.out, "{}\n{event}", std::mem::replace(&mut self.separator, ","))
    }

    fn process(&self, site: Site) -> usize {
        match site {
            Site::Host(rank) => 1 + usize::from(rank),
            Site::Device(index) => 1 + self.timeline.machine.hosts + usize::from(index),
        }
    }

    /// Viewers take a thread's id to be unique across processes.
    fn thread(&self, site: Site, lane: u32) -> usize {
        self.process(site) * 10_000 + lane as usize
    }

    fn tracks(&mut self) -> io::Result<()> {
        let lanes: BTreeSet<_> =
            self.timeline.shown().map(|(_, event, step)| (step.site, event.lane)).collect();
        let mut named = None;
        for (site, lane) in lanes {
            let (pid, tid) = (self.process(site), self.thread(site, lane));
            let mut metadata = vec![("thread_name", json!({ "name": words::lane(site, lane) }))];
            if named.replace(site) != Some(site) {
                metadata.push(("process_name", json!({ "name": words::site(&self.timeline.machine, site) })));
                metadata.push(("process_sort_index", json!({ "sort_index": pid })));
            }
            for (name, args) in metadata {
                self.emit(json!({ "ph": "M", "name": name, "pid": pid, "tid": tid, "args": args }))?;
            }
        }
        Ok(())
    }

    fn slices(&mut self, labels: Option<&Labels>) -> io::Result<()> {
        let timeline = self.timeline;
        let mut critical = vec![false; timeline.events.len()];
        for run in Run::all(timeline) {
            path::critical_path(&run).iter().for_each(|link| critical[link.event as usize] = true);
        }
        let mut known = vec![None; timeline.steps.len()];
        for (id, event, step) in timeline.shown() {
            let (name, args) = known[event.step as usize]
                .get_or_insert_with(|| (json!(step.name).to_string(), arguments(timeline, step, labels)));
            let (pid, tid) = (self.process(step.site), self.thread(step.site, event.lane));
            // One nanosecond short, so that `ts + dur` in floating point never passes the next start.
            let (ts, dur) = (Micros(event.start), Micros(event.duration().saturating_sub(1)));
            self.emit(format_args!(
                r#"{{"ph":"X","name":{name},"cat":"{}","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},"args":{{"run":{},"critical":{}{args}}}}}"#,
                words::category(step.activity),
                event.run,
                critical[id as usize],
            ))?;
        }
        Ok(())
    }

    /// An arrow through a join starts at the last event that the join waited for.
    fn flows(&mut self) -> io::Result<()> {
        let (timeline, mut flow) = (self.timeline, 0u64);
        let mut stands_for = Vec::<Option<u32>>::with_capacity(timeline.events.len());
        for (id, needs) in timeline.needs.rows().enumerate() {
            let mut sources: Vec<_> = needs.iter().filter_map(|&need| stands_for[need as usize]).collect();
            if timeline.step(&timeline.events[id]).activity == Activity::Wait {
                stands_for
                    .push(sources.into_iter().max_by_key(|&source| timeline.events[source as usize].end));
                continue;
            }
            stands_for.push(Some(id as u32));
            sources.sort_unstable();
            sources.dedup();
            for source in sources {
                flow += 1;
                let (from, to) = (&timeline.events[source as usize], &timeline.events[id]);
                let inside = from.start + from.duration().saturating_sub(2);
                for (phase, event, ts) in [(r#""s""#, from, inside), (r#""f","bp":"e""#, to, to.start)] {
                    let (site, ts) = (timeline.step(event).site, Micros(ts));
                    let (pid, tid) = (self.process(site), self.thread(site, event.lane));
                    self.emit(format_args!(
                        r#"{{"ph":{phase},"name":"needs","cat":"dependency","id":{flow},"pid":{pid},"tid":{tid},"ts":{ts}}}"#
                    ))?;
                }
            }
        }
        Ok(())
    }

    fn counters(&mut self) -> io::Result<()> {
        for (device, levels) in memory::in_use(self.timeline).into_iter().enumerate() {
            let (pid, allocated) =
                (self.process(Site::Device(device as u16)), self.timeline.allocated[device]);
            let start = levels.first().filter(|(time, _)| *time > 0).map(|_| (0, 0));
            for (ts, bytes) in start.into_iter().chain(levels) {
                self.emit(format_args!(
                    r#"{{"ph":"C","name":"memory","pid":{pid},"ts":{},"args":{{"bytes in use":{bytes},"bytes allocated":{allocated}}}}}"#,
                    Micros(ts)
                ))?;
            }
        }
        Ok(())
    }
}

/// The members of a step's `args`, each after a comma.
fn arguments(timeline: &Timeline, step: &TimelineStep, labels: Option<&Labels>) -> String {
    let mut members = Vec::new();
    let buffers = step.touches.iter().take(MOST_LISTED).map(|it| (timeline.touched(it), it.mode));
    if let Activity::Transfer { from, to, .. } = step.activity {
        members.extend(buffers.map(|(name, _)| ("buffer", json!(name))).take(1));
        members.extend([
            ("bytes", json!(step.moved())),
            ("from", json!(from.to_string())),
            ("to", json!(to.to_string())),
        ]);
    } else {
        members.push(("accesses", buffers.map(|(name, mode)| format!("{mode} {name}")).collect()));
    }
    if let Form::Part { index, of } = step.form {
        members.push(("part", json!(format!("{} of {of}", index + 1))));
    }
    if let Some(labels) = labels.filter(|_| step.nodes.len() > usize::from(step.form != Form::Added)) {
        let nodes = step.nodes.iter().take(MOST_LISTED).map(|&node| labels.get(node)).collect();
        members.push((if step.form == Form::Added { "for" } else { "nodes" }, nodes));
    }
    members.into_iter().map(|(key, value)| format!(",\"{key}\":{value}")).collect()
}
