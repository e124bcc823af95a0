//! A trace has every step once, on one clock that never contradicts the order.

use std::collections::HashMap;

use clflow::{Options, view};
use serde_json::Value;

use super::{AWKWARD, chain, diamond, profile};
use crate::support;

pub struct Trace(Vec<Value>);

fn start(event: &Value) -> f64 {
    event["ts"].as_f64().unwrap()
}

fn end(event: &Value) -> f64 {
    start(event) + event["dur"].as_f64().unwrap()
}

impl Trace {
    /// Checks that no two slices of a track overlap, and that each arrow joins two and points forward.
    pub fn read(text: &str) -> Self {
        let trace =
            Self(serde_json::from_str::<Value>(text).unwrap()["traceEvents"].as_array().unwrap().clone());
        let mut tracks = HashMap::<_, Vec<_>>::new();
        trace.phase("X").for_each(|slice| tracks.entry(&slice["tid"]).or_default().push(slice));
        for (tid, slices) in &mut tracks {
            slices.sort_by(|a, b| start(a).total_cmp(&start(b)).then(end(a).total_cmp(&end(b))));
            assert!(slices.windows(2).all(|pair| end(pair[0]) <= start(pair[1])));
            assert!(trace.phase("M").any(|event| event["name"] == "thread_name" && event["tid"] == **tid));
        }
        let slice_at = |point: &Value| {
            let within = |slice: &&&Value| (start(slice)..=end(slice)).contains(&start(point));
            *tracks[&point["tid"]].iter().find(within).expect("an arrow ends in a slice")
        };
        for (from, to) in trace.phase("s").zip(trace.phase("f")) {
            assert!(
                from["id"] == to["id"]
                    && end(slice_at(from)) <= start(to)
                    && start(slice_at(to)) <= start(to)
            );
        }
        trace
    }

    fn phase(&self, phase: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |event| event["ph"] == phase)
    }

    pub fn named(&self, name: &str) -> Vec<&Value> {
        self.phase("X").filter(|slice| slice["name"] == name).collect()
    }

    /// Each slice called `earlier` ends before the matching one called `later` starts.
    #[track_caller]
    fn assert_order(&self, earlier: &str, later: &str, times: usize) {
        let (firsts, seconds) = (self.named(earlier), self.named(later));
        assert_eq!([firsts.len(), seconds.len()], [times; 2], "{earlier}, {later}");
        assert!(firsts.iter().zip(seconds).all(|(a, b)| end(a) <= start(b)), "{earlier}, {later}");
    }
}

#[test]
fn no_step_starts_before_its_input_is_ready_across_devices() {
    let trace = Trace::read(&view::trace(&profile(&diamond(), 2, 5)));
    let path = ["make", "download x", "upload x", "right", "download r", "upload r", "join", "look"];
    path.windows(2).for_each(|pair| trace.assert_order(pair[0], pair[1], 5));
    for (name, category) in [("make", "kernel"), ("upload x", "transfer"), ("look", "host")] {
        assert_eq!(trace.named(name)[0]["cat"], category);
    }
    assert_eq!(trace.named("upload x")[0]["args"]["bytes"], 1024);
    assert_ne!(trace.named("left")[0]["pid"], trace.named("right")[0]["pid"]);
    assert!(trace.phase("s").count() >= 5 * path.len());

    let on_second = trace.phase("C").filter(|counter| counter["pid"] == trace.named("right")[0]["pid"]);
    let levels: Vec<_> = on_second.map(|counter| counter["args"]["bytes in use"].as_u64().unwrap()).collect();
    assert_eq!((levels.iter().max(), levels.last()), (Some(&2048), Some(&0)));
}

#[test]
fn each_round_of_a_loop_is_there_and_an_explicit_transfer_has_its_name() {
    let (mut graph, program) = support::graph();
    let x = graph.data::<u32>("x", [256], &[0; 256]);
    graph.upload(x).name("send it");
    graph.repeat(7, |graph, _| _ = graph.kernel(program, "add").global([256]).args((x.read_write(), 1u32)));
    graph.host("look", x.read(), |_| Ok(())).on_complete(|_| {});

    let trace = Trace::read(&view::trace(&profile(&graph, 1, 1)));
    assert_eq!(trace.named("add").len(), 7);
    assert!(end(trace.named("send it")[0]) <= start(trace.named("add")[0]));
    trace.assert_order("look", "callback of look", 1);
    assert_eq!(trace.phase("s").count(), 10, "arrows also cross from round to round");
}

#[test]
fn frames_in_flight_and_late_fetches_belong_to_their_runs() {
    let (mut graph, program) = support::graph();
    let (x, y) = (graph.input::<u32>("x", [256]), graph.output::<u32>("y", [256]));
    graph.kernel(program, "scale").global([256]).args((x.read(), y.overwrite(), 2u32));
    let runtime = support::builder(1).options(Options::new().download_outputs(false)).profile(true);
    let mut pipeline = runtime.build().unwrap().compile(&graph).unwrap();
    pipeline.run_frames(0..6, |item, frame| frame.set(x, &[item; 256]), |_| Ok(())).unwrap();

    let trace = Trace::read(&view::trace(&pipeline.take_profile().unwrap()));
    trace.assert_order("upload x", "scale", 6);
    trace.assert_order("scale", "download y", 6);
    assert_eq!(trace.named("download y")[5]["args"]["run"], 5);
}

#[test]
fn random_graphs_give_sound_traces() {
    for seed in 0..support::rounds(10) {
        let case = crate::random::generate::generate(seed, 2);
        let mut pipeline = support::builder(2).profile(true).build().unwrap().compile(&case.graph).unwrap();
        for input in case.graph.buffers().filter(|buffer| buffer.is_input()) {
            pipeline.set_bytes(input.id(), &vec![0; 4 * input.shape().iter().product::<usize>()]).unwrap();
        }
        (0..2).for_each(|_| _ = pipeline.run());
        let profile = pipeline.take_profile().unwrap();
        Trace::read(&view::trace(&profile));
        assert!(view::report(&profile).ends_with("</html>\n"));
        super::render(&view::measured_graph_dot(&profile));
        super::render(&view::measured_schedule_dot(&profile));
    }
}

#[test]
fn names_stay_text() {
    let trace = Trace::read(&view::trace(&profile(&chain(AWKWARD), 1, 1)));
    AWKWARD.windows(2).for_each(|pair| trace.assert_order(pair[0], pair[1], 1));
}
