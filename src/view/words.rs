//! Sizes, times, counts and places as people read them.

use std::borrow::Cow;

use crate::graph::NodeKind;
use crate::plan::Machine;
use crate::plan::timeline::{Activity, Form, TimelineStep};
use crate::types::Site;

/// Three significant digits of `value`, in the largest of `units` that keeps it at 1 or more.
fn scaled(mut value: f64, base: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= base && unit + 1 < units.len() {
        (value, unit) = (value / base, unit + 1);
    }
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    let digits = format!("{value:.decimals$}");
    let digits = if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits} {}", units[unit])
}

pub(super) fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

pub(super) fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds as f64, 1e3, &["ns", "µs", "ms", "s"])
}

pub(super) fn rate(gb_s: f64) -> String {
    scaled(gb_s * 1e9, 1e3, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

/// `part` as a percentage of `whole`.
pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// `once`, `twice` or `3 times`.
pub(super) fn times(times: usize) -> String {
    match times {
        1 => "once".into(),
        2 => "twice".into(),
        _ => count(times, "time"),
    }
}

/// `1 step`, `2 launches` or `12,000 steps`.
pub(super) fn count(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", number(count))
}

pub(super) fn number(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// `a`, `a and b`, `a, b and c`, or past `most` of them `a, b and 7 more`.
pub(super) fn list(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(most).collect();
    shown.extend(Some(items.count()).filter(|&rest| rest > 0).map(|rest| format!("{} more", number(rest))));
    match shown.pop() {
        Some(last) if !shown.is_empty() => format!("{} and {last}", shown.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// A name on one line, with control characters spelled out so that they cannot steer a terminal.
pub(super) fn plain(text: &str) -> Cow<'_, str> {
    let hidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    if !text.contains(hidden) {
        return text.into();
    }
    text.chars().map(|c| if hidden(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A name in backticks.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", plain(name))
}

/// `host`, or `device 0: its name`.
pub(super) fn site(machine: &Machine, site: Site) -> String {
    match site.device().map(|index| &machine.devices[index]) {
        Some(device) if machine.hosts > 1 => {
            format!("{site} on host {}: {}", device.host, plain(&device.name))
        }
        Some(device) => format!("{site}: {}", plain(&device.name)),
        None => site.to_string(),
    }
}

/// `device 0`, or `devices 0 and 1`.
pub(super) fn sites(sites: &[Site]) -> String {
    match sites.iter().map(|site| site.device()).collect::<Option<Vec<_>>>() {
        Some(devices) if devices.len() > 1 => {
            format!("devices {}", list(devices.iter().map(usize::to_string), 8))
        }
        _ => list(sites.iter().map(Site::to_string), 8),
    }
}

pub(super) fn lane(site: Site, lane: u32) -> String {
    format!("{} {lane}", if site.device().is_some() { "queue" } else { "worker" })
}

/// The kinds of step that traces and reports tell apart. Copies and fills count as transfers.
pub(super) const CATEGORIES: [&str; 3] = ["kernel", "transfer", "host"];

pub(super) fn category_index(work: Activity) -> usize {
    match work {
        Activity::Node(NodeKind::Kernel | NodeKind::Foreign) => 0,
        Activity::Node(NodeKind::Host) => 2,
        _ => 1,
    }
}

pub(super) fn category(work: Activity) -> &'static str {
    CATEGORIES[category_index(work)]
}

/// How a step differs from the node that it is named for, if it does.
pub(super) fn form(step: &TimelineStep) -> Option<String> {
    let fused = || format!("{} fused", count(step.nodes.len(), "kernel"));
    match step.form {
        Form::Part { index, of } if step.nodes.len() > 1 => {
            Some(format!("{}, part {} of {of}", fused(), index + 1))
        }
        Form::Part { index, of } => Some(format!("part {} of {of}", index + 1)),
        Form::Fused => Some(fused()),
        Form::Batched if step.nodes.len() == 1 => Some("rounds batched".into()),
        Form::Batched => Some(format!("{} batched", count(step.nodes.len(), "kernel"))),
        Form::Whole | Form::Added => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_have_three_digits_and_a_unit() {
        assert_eq!([0, 1000, 1536, 100 << 20].map(bytes), ["0 B", "1000 B", "1.5 KiB", "100 MiB"]);
        assert_eq!([10, 1234, 99_960, 7_200_000_000_000].map(time), ["10 ns", "1.23 µs", "100 µs", "7200 s"]);
        assert_eq!([count(1, "step"), count(1_002_003, "launch")], ["1 step", "1,002,003 launches"]);
        assert_eq!(list((1..=5).map(number), 2), "1, 2 and 3 more");
    }
}
