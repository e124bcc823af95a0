//! Loops, branches and their rounds overlap what they do not conflict with.
//!
//! No test looks at a clock. A host node waits until something later has happened, and fails if it never does.

use std::sync::Arc;

use clflow::graph::{Completion, HostResult, Program};
use clflow::{Buffer, Error, Graph, Options, Param, Runtime};
use parking_lot::{Condvar, Mutex};

use crate::support::{Log, PATIENCE, builder, graph, runtime};

/// Too many work items to batch.
const LEN: usize = 2048;

/// Counts how often something has happened.
#[derive(Clone, Default)]
pub struct Counter(Arc<(Mutex<u64>, Condvar)>);

impl Counter {
    pub fn add(&self) {
        *self.0.0.lock() += 1;
        self.0.1.notify_all();
    }

    pub fn callback(&self) -> impl Fn(&Completion<'_>) + Send + Sync + 'static {
        let counter = self.clone();
        move |_| counter.add()
    }

    pub fn wait_for(&self, wanted: u64) -> HostResult {
        let mut count = self.0.0.lock();
        self.0.1.wait_while_for(&mut count, |count| *count < wanted, PATIENCE);
        if *count < wanted { Err(format!("only {count} of {wanted} overlapped it").into()) } else { Ok(()) }
    }
}

const SNAPSHOTS: u64 = 4;
const STEPS_BETWEEN: u64 = 3;

/// A field that each step adds 1 to. Saving it lasts until the steps up to the next snapshot have run.
struct Simulation {
    program: Program,
    field: Buffer<u32>,
    other: Buffer<u32>,
    ones: Buffer<u32>,
    copy: Option<Buffer<u32>>,
    swaps: bool,
    device: usize,
    steps: Counter,
    saved: Arc<Mutex<Vec<u32>>>,
}

impl Simulation {
    fn step(&self, graph: &mut Graph) {
        let kernel = match self.swaps {
            true => graph.kernel(self.program, "sum2").args((self.field, self.ones, self.other)),
            false => graph.kernel(self.program, "add").args((self.field, 1)),
        };
        kernel.global([LEN]).device(self.device).on_complete(self.steps.callback());
        if self.swaps {
            graph.swap(self.field, self.other);
        }
    }

    fn save(&self, graph: &mut Graph) {
        if let Some(copy) = self.copy {
            graph.copy(self.field, copy).device(self.device);
        }
        let (steps, saved) = (self.steps.clone(), self.saved.clone());
        let node = graph.host("save", self.copy.unwrap_or(self.field).read(), move |field| {
            steps.wait_for(u64::from(field[0]) + STEPS_BETWEEN)?;
            saved.lock().push(field[LEN - 1]);
            Ok(())
        });
        node.uses("saved");
    }

    fn save_if_due(&self, graph: &mut Graph, step: Param<u64>) {
        graph.when((step % STEPS_BETWEEN).equals(0), |graph| self.save(graph));
        self.step(graph);
    }
}

const STYLES: [fn(&Simulation, &mut Graph); 4] = [
    |it, graph| {
        graph.repeat(SNAPSHOTS, |graph, _| {
            it.save(graph);
            graph.repeat(STEPS_BETWEEN, |graph, _| it.step(graph));
        });
    },
    |it, graph| _ = graph.repeat(SNAPSHOTS * STEPS_BETWEEN, |graph, step| it.save_if_due(graph, step)),
    |it, graph| {
        graph.repeat(SNAPSHOTS, |graph, _| {
            it.save(graph);
            (0..STEPS_BETWEEN).for_each(|_| it.step(graph));
        });
    },
    |it, graph| {
        for _ in 0..SNAPSHOTS {
            it.save(graph);
            (0..STEPS_BETWEEN).for_each(|_| it.step(graph));
        }
    },
];

/// Runs the simulation in every style. Only `rank` 0 has callbacks, and saves.
pub fn simulate(runtime: &Runtime, device: usize, rank: usize) {
    for (style, declare) in STYLES.iter().enumerate() {
        for (copies, swaps) in [(false, false), (false, true), (true, false), (true, true)] {
            let (mut graph, program) = graph();
            let simulation = Simulation {
                program,
                field: graph.output("field", [LEN]),
                other: graph.buffer("other", [LEN]),
                ones: graph.data("ones", [LEN], &[1; LEN]),
                copy: copies.then(|| graph.buffer("copy", [LEN])),
                swaps,
                device,
                steps: Counter::default(),
                saved: Arc::default(),
            };
            declare(&simulation, &mut graph);
            let mut pipeline = runtime.compile(&graph).unwrap();
            let case = format!("style {style}, copies {copies}, swaps {swaps}");
            pipeline.run().unwrap_or_else(|error| panic!("{case}: {error}"));
            assert_eq!(pipeline.get(simulation.field).unwrap(), [12; LEN], "{case}");
            assert_eq!(*simulation.saved.lock(), if rank == 0 { &[0, 3, 6, 9][..] } else { &[] }, "{case}");
        }
    }
}

#[test]
fn a_simulation_goes_on_while_a_snapshot_is_saved_however_it_is_written() {
    simulate(&runtime(2), 1, 0);
    simulate(&builder(1).threads(1).options(Options::new().optimize(false)).build().unwrap(), 0, 0);
}

#[test]
fn a_save_overlaps_the_rounds_of_a_loop_that_tests_a_buffer() {
    let (mut graph, program) = graph();
    let (left, flag) = (graph.data("left", [1], &[5u32]), graph.data("flag", [1], &[1u32]));
    let steps = Counter::default();
    let counted = steps.callback();
    graph.repeat_while(flag, 10, |graph, round| {
        graph.when(round.equals(0), |graph| _ = graph.host("save", left.read(), move |_| steps.wait_for(5)));
        graph.kernel(program, "count_down").global([1]).args((left, flag)).on_complete(counted);
    });
    runtime(1).compile(&graph).unwrap().run().unwrap();
}

#[test]
fn a_host_node_before_a_loop_overlaps_it_though_a_kernel_needs_its_result() {
    let (mut graph, program) = graph();
    let [table, x] = ["table", "x"].map(|name| graph.output::<u32>(name, [LEN]));
    let steps = Counter::default();
    let counted = steps.callback();
    graph.host("load", table.overwrite(), move |table| steps.wait_for(3).map(|()| table.fill(7)));
    graph.kernel(program, "add").global([LEN]).args((table, 1));
    graph.repeat(3, |graph, _| {
        _ = graph.kernel(program, "add").global([LEN]).args((x, 1)).on_complete(counted)
    });
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.run().unwrap();
    assert_eq!([pipeline.get(table).unwrap(), pipeline.get(x).unwrap()], [[8; LEN], [3; LEN]]);
}

#[test]
fn the_nodes_after_a_loop_or_branch_start_while_it_runs() {
    for is_loop in [false, true] {
        let (mut graph, program) = graph();
        let [x, y] = ["x", "y"].map(|name| graph.output::<u32>(name, [LEN]));
        let later = Counter::default();
        let (waiting, counted) = (later.clone(), later.callback());
        let body = |graph: &mut Graph| {
            graph.host("wait", x.read_write(), move |_| waiting.wait_for(2));
            graph.kernel(program, "add").global([LEN]).args((x, 1));
        };
        let flag = graph.data("flag", [1], &[1u32]);
        _ = if is_loop { graph.repeat(3, |graph, _| body(graph)) } else { graph.when(flag, body) };
        graph.kernel(program, "iota").global([LEN]).args((y, 0)).on_complete(counted);
        graph.host("count", (), move |()| {
            later.add();
            Ok(())
        });
        runtime(1).compile(&graph).unwrap().run().unwrap();
    }
}

#[test]
fn two_loops_overlap_each_other() {
    let mut graph = Graph::new();
    let rounds = [Counter::default(), Counter::default()];
    for (own, other) in [(0, 1), (1, 0)].map(|(own, other)| (rounds[own].clone(), rounds[other].clone())) {
        let x = graph.output::<u64>("", [1]);
        graph.fill(x, 0);
        graph.repeat(5, |graph, round| {
            graph.host("meet", (x.read_write(), round), move |(_, round)| {
                own.add();
                other.wait_for(round + 1)
            });
        });
    }
    Runtime::new().unwrap().compile(&graph).unwrap().run().unwrap();
}

#[test]
fn after_and_uses_keep_their_order_across_a_loop_and_a_node_keeps_its_own() {
    let mut graph = Graph::new();
    let order = Arc::new(Mutex::new(Vec::new()));
    let note = |word: &'static str| {
        let order = order.clone();
        move |round: u64| {
            std::thread::sleep(std::time::Duration::from_millis(4 - round));
            order.lock().push(format!("{word}{round}"));
            Ok(())
        }
    };
    let zero = graph.param("zero", 0u64);
    graph.host("first", zero, note("first")).uses("order");
    let rounds =
        graph.repeat(3, |graph, round| _ = graph.host("round", round, note("round"))).uses("order").id();
    graph.host("last", zero, note("last")).after(rounds);
    Runtime::new().unwrap().compile(&graph).unwrap().run().unwrap();
    assert_eq!(*order.lock(), ["first0", "round0", "round1", "round2", "last0"]);
}

#[test]
fn a_failure_that_a_loop_has_overtaken_skips_its_dependants_and_spoils_what_it_wrote() {
    let ((mut graph, program), log) = (graph(), Log::default());
    let [made, swapped, used, apart] =
        ["made", "swapped", "used", "apart"].map(|it| graph.output::<u32>(it, [LEN]));
    let steps = Counter::default();
    let counted = steps.callback();
    let attempts = Mutex::new(0);
    let make = graph.host("make", made.overwrite(), move |made| {
        made.fill(5);
        *attempts.lock() += 1;
        if *attempts.lock() > 1 { Ok(()) } else { steps.wait_for(2).and(Err("no luck".into())) }
    });
    make.on_complete(log.callback());
    graph.repeat(2, |graph, _| {
        _ = graph.kernel(program, "iota").global([LEN]).args((apart, 0)).on_complete(counted)
    });
    graph.swap(made, swapped);
    graph.kernel(program, "scale").global([LEN]).args((swapped, used, 2)).on_complete(log.callback());

    let mut pipeline = runtime(1).compile(&graph).unwrap();
    assert_eq!(pipeline.run().unwrap_err().to_string(), "node `make` failed: no luck");
    assert_eq!(log.take(), ["make: failed", "scale: skipped"]);
    for buffer in [swapped, used] {
        assert!(matches!(pipeline.get(buffer), Err(Error::Spoiled { .. })));
    }
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(used).unwrap(), [10; LEN]);
}

#[test]
fn a_profile_has_every_round_of_a_host_node_that_outlasts_its_block() {
    let (mut graph, program) = graph();
    let x = graph.buffer::<u32>("x", [LEN]);
    let steps = Counter::default();
    let counted = steps.callback();
    graph.repeat(3, |graph, round| {
        graph.kernel(program, "add").global([LEN]).args((x, 1)).on_complete(counted);
        graph.host("look", (x.read(), round), move |(_, round)| steps.wait_for((round + 2).min(3)));
    });
    let mut pipeline = builder(1).profile(true).build().unwrap().compile(&graph).unwrap();
    pipeline.run().unwrap();
    let trace = clflow::view::trace(&pipeline.take_profile().unwrap());
    let trace: serde_json::Value = serde_json::from_str(&trace).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(events.iter().filter(|event| event["ph"] == "X" && event["name"] == "look").count(), 3);
}
