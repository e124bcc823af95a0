//! An update redoes only what has changed, and any buffer can be looked at.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use clflow::file::{Format, Loader};
use clflow::graph::{HostResult, Program};
use clflow::{Buffer, Graph, Options, Param, Pipeline};

use crate::support::{Log, builder, graph, runtime};

/// Too many work items to batch.
const LEN: usize = 4096;
const STAGES: usize = 10;

/// It reads a neighbour, so it cannot be fused.
const SHIFT: &str = "kernel void shift(global const uint* in, global uint* out, uint amount) {
    size_t i = get_global_id(0);
    out[i] = 3 * in[(i + 1) % get_global_size(0)] + amount;
}";

fn shift(data: &[u32], amount: u32) -> Vec<u32> {
    (0..data.len()).map(|i| data[(i + 1) % data.len()].wrapping_mul(3).wrapping_add(amount)).collect()
}

fn ramp(first: u32) -> Vec<u32> {
    (first..).take(LEN).collect()
}

fn shifting() -> (Graph, Program) {
    let mut graph = Graph::new();
    // SAFETY: each launch has a work item for each element.
    let program = unsafe { graph.program("main", SHIFT) };
    (graph, program)
}

/// Ten stages, each with a slider of its own.
pub struct Stages {
    pub graph: Graph,
    /// The input, and what each stage writes.
    buffers: Vec<Buffer<u32>>,
    sliders: Vec<Param<u32>>,
}

impl Stages {
    /// The stages take turns in so many temporaries, and on so many devices.
    pub fn new(temporaries: usize, devices: usize) -> Self {
        let (mut graph, program) = shifting();
        let middle: Vec<_> = (0..temporaries).map(|at| graph.buffer(&format!("t{at}"), [LEN])).collect();
        let mut buffers = vec![graph.input("x", [LEN])];
        buffers.extend(middle.iter().cycle().take(STAGES - 1));
        buffers.push(graph.output("y", [LEN]));
        let sliders: Vec<_> = (0..STAGES).map(|at| graph.param(&format!("p{at}"), 0)).collect();
        for (stage, &slider) in sliders.iter().enumerate() {
            let args = (buffers[stage], buffers[stage + 1], slider);
            graph.kernel(program, "shift").global([LEN]).args(args).device(stage % devices);
        }
        Self { graph, buffers, sliders }
    }

    /// Moves each of some sliders after a run, and returns the launches of each update.
    pub fn slide(&self, pipeline: &mut Pipeline, stages: &[usize]) -> Vec<u64> {
        let mut amounts = [0; STAGES];
        pipeline.set(self.buffers[0], &ramp(0)).unwrap();
        assert_eq!(pipeline.run().unwrap().traffic.launches, STAGES as u64);
        let slide = |&stage: &usize| {
            amounts[stage] += 1;
            pipeline.set_param(self.sliders[stage], amounts[stage]).unwrap();
            let launches = pipeline.update().unwrap().traffic.launches;
            let mut expected = ramp(0);
            for (stage, &buffer) in self.buffers.iter().enumerate().skip(1) {
                expected = shift(&expected, amounts[stage - 1]);
                if !self.buffers[stage + 1..].contains(&buffer) {
                    assert_eq!(pipeline.inspect(buffer).unwrap(), expected, "after stage {stage}");
                }
            }
            assert_eq!(pipeline.get(self.buffers[STAGES]).unwrap(), expected);
            launches
        };
        stages.iter().map(slide).collect()
    }
}

#[test]
fn a_slider_redoes_its_own_stage_and_the_later_ones() {
    for devices in [1, 2] {
        let stages = Stages::new(STAGES - 1, devices);
        let mut pipeline = runtime(devices).compile(&stages.graph).unwrap();
        assert_eq!(stages.slide(&mut pipeline, &[7, 7, 9, 2, 7, 0]), [3, 3, 1, 8, 3, 10]);
    }
}

#[test]
fn with_nothing_changed_nothing_is_launched_or_moved() {
    let stages = Stages::new(STAGES - 1, 1);
    let mut pipeline = runtime(1).compile(&stages.graph).unwrap();
    stages.slide(&mut pipeline, &[3]);
    pipeline.set_param(stages.sliders[3], 1).unwrap();
    let traffic = pipeline.update().unwrap().traffic;
    assert_eq!([traffic.launches, traffic.bytes_to_devices, traffic.bytes_to_host], [0, 0, 0]);
}

#[test]
fn stages_that_reuse_buffers_or_lack_memory_are_redone_from_what_is_left() {
    let stages = Stages::new(2, 1);
    assert_eq!(stages.slide(&mut runtime(1).compile(&stages.graph).unwrap(), &[7])[0], 10);

    let stages = Stages::new(STAGES - 1, 1);
    let limit = 5 * 4 * LEN as u64;
    let runtime = builder(1).options(Options::new().memory_limit(limit)).build().unwrap();
    let mut pipeline = runtime.compile(&stages.graph).unwrap();
    stages.slide(&mut pipeline, &[7, 3]);
    assert!(pipeline.peak_bytes_per_device()[0] <= limit);
}

#[test]
fn a_temporary_that_was_fused_away_shows_the_last_runs_values() {
    let (mut graph, program) = graph();
    let x = graph.input::<u32>("x", [LEN]);
    let t = graph.buffer::<u32>("t", [LEN]);
    let y = graph.output::<u32>("y", [LEN]);
    let gain = graph.param("gain", 2u32);
    let log = Log::default();
    graph.kernel(program, "scale").global([LEN]).args((x, t, gain));
    graph.kernel(program, "scale").global([LEN]).args((t, y, 5)).on_complete(log.callback());
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.set(x, &[1; LEN]).unwrap();
    assert_eq!(pipeline.update().unwrap().traffic.launches, 1);

    pipeline.set_param(gain, 3).unwrap();
    assert_eq!(pipeline.inspect(t).unwrap(), [2; LEN]);
    pipeline.update().unwrap();
    assert_eq!(pipeline.inspect(t).unwrap(), [3; LEN]);
    assert_eq!(pipeline.get(y).unwrap(), [15; LEN]);
    assert_eq!(log.take().len(), 2);

    pipeline.set(x, &[2; LEN]).unwrap();
    let error = pipeline.inspect(t).unwrap_err().to_string();
    assert!(
        error.contains("`t`") && error.contains("`x` no longer holds what that run started with"),
        "{error}"
    );
}

#[test]
fn a_temporary_made_from_carried_state_is_never_guessed() {
    let (mut graph, program) = graph();
    let state = graph.data("state", [LEN], &[1u32; LEN]);
    let t = graph.buffer::<u32>("t", [LEN]);
    graph.repeat(2, |graph, _| {
        graph.kernel(program, "scale").global([LEN]).args((state, t, 2));
        graph.kernel(program, "scale").global([LEN]).args((t, state, 5));
    });
    for optimize in [false, true] {
        let runtime = builder(1).options(Options::new().optimize(optimize)).build().unwrap();
        let mut pipeline = runtime.compile(&graph).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.inspect(t).unwrap(), [20; LEN]);
        pipeline.update().unwrap();
        assert_eq!(pipeline.inspect(state).unwrap(), [10_000; LEN]);
        match pipeline.inspect(t) {
            Ok(found) => assert_eq!(found, [2000; LEN]),
            Err(error) => assert!(optimize && error.to_string().contains("as an output"), "{error}"),
        }
    }
}

#[test]
fn a_loop_runs_whole_or_not_at_all_and_its_callbacks_say_which() {
    let (mut graph, program) = shifting();
    let x = graph.input::<u32>("x", [LEN]);
    let [a, b] = ["a", "b"].map(|name| graph.buffer::<u32>(name, [LEN]));
    let y = graph.output::<u32>("y", [LEN]);
    let [rounds, last] = ["rounds", "last"].map(|name| graph.param(name, 2u32));
    let log = Log::default();
    graph.copy(x, a);
    graph.repeat(rounds, |graph, round| {
        graph
            .kernel(program, "shift")
            .global([LEN])
            .args((a, b, round))
            .name("step")
            .on_complete(log.callback());
        graph.swap(a, b);
    });
    graph.kernel(program, "shift").global([LEN]).args((a, y, last)).name("last").on_complete(log.callback());
    let expected = |rounds, last| shift(&(0..rounds).fold(ramp(0), |data, round| shift(&data, round)), last);

    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.set(x, &ramp(0)).unwrap();
    pipeline.run().unwrap();
    log.take();
    pipeline.set_param(last, 7).unwrap();
    assert_eq!(pipeline.update().unwrap().traffic.launches, 1);
    assert_eq!(pipeline.get(y).unwrap(), expected(2, 7));
    assert_eq!(log.take(), ["last: done", "step: skipped"]);

    pipeline.set_param(rounds, 3).unwrap();
    pipeline.update().unwrap();
    assert_eq!(pipeline.get(y).unwrap(), expected(3, 7));
    assert_eq!(log.take(), ["last: done", "step: done", "step: done", "step: done"]);
}

#[test]
fn a_host_node_is_called_if_its_data_changed_or_it_uses_something_else() {
    let (mut graph, program) = graph();
    let calls: Arc<[AtomicU32; 4]> = Arc::default();
    let count = |which: usize| {
        let calls = calls.clone();
        move || -> HostResult {
            calls[which].fetch_add(1, SeqCst);
            Ok(())
        }
    };
    // These two kernels share a launch.
    let inputs = [0, 1].map(|which| {
        let (x, t) = (graph.input::<u32>("", [4]), graph.buffer::<u32>("", [4]));
        graph.kernel(program, "scale").global([4]).args((x, t, 2));
        let count = count(which);
        graph.host("show", t.read(), move |_| count()).uses("screen");
        x
    });
    let (poll, follow) = (count(2), count(3));
    let frame = graph.buffer::<u32>("frame", [1]);
    let camera = graph.host("poll", frame.overwrite(), move |_| poll()).uses("camera").id();
    graph.host("follow", (), move |()| follow()).after(camera);

    let mut pipeline = runtime(1).compile(&graph).unwrap();
    inputs.iter().for_each(|&x| pipeline.set(x, &[1; 4]).unwrap());
    pipeline.run().unwrap();
    pipeline.set(inputs[1], &[2; 4]).unwrap();
    pipeline.update().unwrap();
    pipeline.update().unwrap();
    assert_eq!(calls.each_ref().map(|calls| calls.load(SeqCst)), [1, 2, 3, 3]);
}

#[test]
fn an_update_after_a_failure_finishes_the_work() {
    let (mut graph, program) = graph();
    let [t, u] = ["t", "u"].map(|name| graph.buffer::<u32>(name, [4]));
    let y = graph.output::<u32>("y", [4]);
    let first = graph.param("first", 0u32);
    let fails = Arc::new(AtomicBool::new(false));
    let failing = fails.clone();
    graph.kernel(program, "iota").global([4]).args((t, first));
    graph.host("pass", (t.read(), u.overwrite()), move |(t, u)| {
        u.copy_from_slice(t);
        if failing.swap(false, SeqCst) { Err("no luck".into()) } else { Ok(()) }
    });
    graph.kernel(program, "scale").global([4]).args((u, y, 2));

    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    fails.store(true, SeqCst);
    pipeline.set_param(first, 10).unwrap();
    assert!(pipeline.update().is_err());
    assert_eq!(pipeline.inspect(t).unwrap(), [10, 11, 12, 13]);
    assert!(matches!(pipeline.inspect(u), Err(clflow::Error::Spoiled { .. })));
    pipeline.update().unwrap();
    assert_eq!(pipeline.get(y).unwrap(), [20, 22, 24, 26]);
}

#[test]
fn a_kernel_from_a_file_that_writes_only_some_elements_is_not_redone() {
    let text = r#"
        params = { early = 1, late = 1 }
        programs.main.source = """
        kernel void inner(global const uint* in, global uint* out, uint gain) {
            size_t i = get_global_id(0);
            if (in[i] == 1) out[i] = gain * in[4095 - i];
        }"""
        buffers.x = { type = "u32", shape = [4096], fill = 1 }
        buffers.t = { type = "u32", shape = [4096] }
        buffers.y = { type = "u32", shape = [4096], output = true }
        nodes = [
            { kernel = "inner", global = [4096], args = ["x", "t", "early"] },
            { kernel = "inner", global = [4096], args = ["t", "y", "late"] },
        ]"#;
    // SAFETY: the kernel keeps within its buffers.
    let graph = unsafe { Loader::new().open((text, Format::Toml)) }.unwrap().into_graph();
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    pipeline.set_param(graph.find_param::<u32>("late").unwrap(), 9).unwrap();
    assert_eq!(pipeline.update().unwrap().traffic.launches, 1);
    assert_eq!(pipeline.get(graph.find::<u32>("y").unwrap()).unwrap(), [9; 4096]);
}
