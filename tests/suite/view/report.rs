//! The report works in a real browser.

use std::process::Command;
use std::time::Duration;

use clflow::{Graph, view};
use serde::Deserialize;

use super::{AWKWARD, assert_has, diamond, lattice, profile};

/// What `visit.js` reports.
#[derive(Deserialize)]
pub struct Seen {
    pub text: String,
    title: String,
    pub tips: Vec<String>,
    /// What is shown of each of the first steps of the critical path, when keys select it.
    selections: Vec<String>,
    /// The step that the last of those waited for.
    holdup: String,
    clicks: Vec<String>,
    search: Search,
    phone: Phone,
    /// At first, after zooming, after panning, and after fitting the run again.
    ranges: [String; 4],
    /// Rectangles in one frame.
    drawn: usize,
    injected: usize,
    requests: usize,
}

/// A search for `needle`, and then the second match.
#[derive(Deserialize)]
struct Search {
    counted: String,
    count: String,
    facts: String,
    range: String,
}

/// The page at a width of 360 pixels.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Phone {
    narrowest_name: u32,
    overflows: bool,
}

/// Opens a report in headless Chromium. It must zoom and pan, fit a phone, and fetch nothing.
pub fn visit(report: &str) -> Seen {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    std::fs::write(&page, format!("{report}<script type=module>{}</script>", include_str!("visit.js")))
        .unwrap();
    let root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout.trim_ascii() == b"0");
    let open = |browser| {
        Command::new(browser)
            .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
            .args(["--disable-background-networking", "--disable-component-update"])
            // Chromium has no sandbox for root, and refuses to start unless told so.
            .args(root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
            .args(["--window-size=1200,900", "--dump-dom"])
            .arg(&page)
            .output()
            .ok()
    };
    let output = ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(open);
    let output = output.expect("the tests need Chromium");
    let dom = String::from_utf8(output.stdout).unwrap();
    let Some((_, note)) = dom.rsplit_once(r#"<script id="seen" type="application/json">"#) else {
        panic!("the page's scripts did not finish: {}", String::from_utf8_lossy(&output.stderr));
    };
    let seen: Seen = serde_json::from_str(note.split_once("</script>").unwrap().0).unwrap();
    let [fitted, zoomed, panned, again] = &seen.ranges;
    assert!(fitted != zoomed && zoomed != panned && fitted == again, "{:?}", seen.ranges);
    assert_eq!((seen.injected, seen.requests), (0, 0));
    assert!(seen.phone.narrowest_name > 300 && !seen.phone.overflows, "{:?}", seen.phone);
    seen
}

#[test]
fn it_shows_loads_bytes_the_critical_path_advice_and_planned_times() {
    let seen = visit(&view::report(&profile(&diamond(), 2, 3)));
    let parts =
        ["The last of 3 runs took", "device 1", "Between devices", "Critical path", "x crosses devices once"];
    assert_has(&seen.text, &parts);
    assert_has(&seen.text, &["Kernels", "B/s", "Total of 3 buffers1 KiB2 KiB"]);
    assert!(!seen.text.contains("cut loops short"));
    assert_has(&seen.selections[0], &["make\ntook ", "on device 0"]);
    assert_has(
        seen.selections.last().unwrap(),
        &["look\n", "on host", "waited for download sum, which it needs"],
    );
    assert!(seen.holdup.starts_with("download sum\n"), "{}", seen.holdup);
    assert!(
        seen.tips.iter().any(|tip| tip.starts_with("look\ntook ") && tip.contains("planned")),
        "{:?}",
        seen.tips
    );
}

#[test]
fn a_stream_has_a_report_a_trace_and_a_drawing_too() {
    let mut stream = crate::support::builder(1).profile(true).build().unwrap().stream().unwrap();
    let x = stream.buffer::<u32>("x", [256]).unwrap();
    stream.fill(x, 1).unwrap();
    for _ in 0..200 {
        stream.host("bump", x.read_write(), |_| Ok(())).unwrap();
    }
    let timeline = stream.take_profile().unwrap();
    assert_has(&visit(&view::report(&timeline)).text, &["The work took", "bump"]);
    assert_eq!(super::trace::Trace::read(&view::trace(&timeline)).named("bump").len(), 200);
    assert_has(&super::render(&view::measured_schedule_dot(&timeline)).join("\n"), &["bump", "folded"]);
}

#[test]
fn names_stay_text() {
    let mut graph = Graph::new();
    graph.set_name("</title><b>graph</b>");
    let x = graph.buffer::<u8>(AWKWARD[2], [1]);
    for name in AWKWARD {
        graph.host(name, x.read_write(), |_| {
            std::thread::sleep(Duration::from_millis(20));
            Ok(())
        });
    }
    let seen = visit(&view::report(&profile(&graph, 1, 1)));
    assert_has(&seen.text, &AWKWARD);
    assert_eq!(seen.title, "</title><b>graph</b> · clflow report");
    for shown in [seen.tips, seen.selections] {
        assert_has(&shown.join("\n"), &AWKWARD);
    }
    assert!(!seen.clicks.is_empty());
    assert!(
        seen.clicks.iter().all(|facts| AWKWARD.contains(&facts.lines().next().unwrap())),
        "{:?}",
        seen.clicks
    );
}

#[test]
fn a_hundred_thousand_steps_are_drawn_with_few_rectangles_and_any_can_be_found() {
    let mut graph = lattice(2, 100_000);
    (0..3).for_each(|_| _ = graph.host("needle", (), |()| Ok(())).uses("thread"));
    let seen = visit(&view::report(&profile(&graph, 1, 1)));
    assert_has(&seen.text, &["100,003 steps"]);
    assert!(seen.drawn < 25_000 && !seen.tips.is_empty(), "{} rectangles", seen.drawn);
    let Search { counted, count, facts, range } = &seen.search;
    assert_eq!([counted, count], ["3 found", "2 of 3 found"]);
    assert!(facts.starts_with("needle#2\n") && *range != seen.ranges[0], "{facts}, at {range}");
}

#[test]
fn it_says_when_planned_lanes_cut_a_loop_short() {
    let report = |rounds: u64| {
        let mut graph = Graph::new();
        graph.repeat(rounds, |graph, _| _ = graph.host("step", (), |()| Ok(())));
        view::report(&profile(&graph, 1, 1))
    };
    assert_eq!([2, 50].map(|rounds| report(rounds).contains("cut loops short")), [false, true]);
}

#[test]
fn batched_kernels_and_their_packed_buffers_have_the_users_names() {
    let (mut graph, program) = crate::support::graph();
    for index in 0..40 {
        let x = graph.output::<u32>(&format!("x{index}"), [4]);
        graph.kernel(program, "iota").global([4]).args((x.overwrite(), 1u32));
    }
    let mut pipeline = crate::support::builder(1).profile(true).build().unwrap().compile(&graph).unwrap();
    pipeline.run().unwrap();
    let report = view::report(&pipeline.take_profile().unwrap());
    assert_has(&report, &["40 kernels batched", "download x0 + 39 more", r#""Kernel">iota<"#]);
    for private in ["clflow_", "(small", "(table"] {
        assert!(!report.contains(private), "{private} in {report}");
    }
}

#[test]
fn a_run_of_nothing_has_a_report_too() {
    assert_has(&view::report(&profile(&Graph::new(), 1, 1)), &["took 0 ns", "0 steps"]);
}
