//! The simulator's predictions for described machines, where the right answer can be worked out.

use clflow::Graph;
use clflow::graph::Program;
use clflow::plan::{Machine, Options, Plan, Simulation};

use crate::support::graph;

const WIDE: usize = 1 << 20;

fn simulate(graph: &Graph, machine: &Machine) -> Simulation {
    let simulation = Plan::new(graph, machine, &Options::new().optimize(false)).unwrap().simulate();
    assert!(simulation.lower_bound_seconds <= simulation.seconds * 1.000_001, "{simulation:?}");
    simulation
}

#[track_caller]
fn assert_millis(seconds: f64, expected: f64) {
    assert!((seconds * 1e3 / expected - 1.0).abs() < 0.05, "{} ms, not {expected}", seconds * 1e3);
}

/// Kernels of 10 ms that depend on nothing, on the given devices.
fn independent(graph: &mut Graph, program: Program, items: usize, devices: &[usize]) {
    for (index, &device) in devices.iter().enumerate() {
        let x = graph.buffer::<u32>(&format!("x{index}"), [items]);
        graph.kernel(program, "add").global([items]).args((x.read_write(), 1u32)).cost_us(1e4).device(device);
    }
}

#[test]
fn narrow_kernels_overlap_on_one_device_and_wide_ones_only_across_devices() {
    for (items, devices, millis) in [(32, [0; 4], 10.0), (WIDE, [0; 4], 40.0), (WIDE, [0, 1, 0, 1], 20.0)] {
        let (mut graph, program) = graph();
        independent(&mut graph, program, items, &devices);
        let simulation = simulate(&graph, &Machine::with_gpus(2));
        assert_millis(simulation.seconds, millis);
        assert_millis(simulation.devices[0].busy_seconds, millis);
    }
}

#[test]
fn a_loop_counts_all_its_rounds_without_unrolling() {
    let (mut graph, program) = graph();
    graph.repeat(1_000_000, |graph, _| {
        graph.repeat(1000, |graph, _| independent(graph, program, WIDE, &[0]));
    });
    let simulation = simulate(&graph, &Machine::with_gpus(1));
    assert_millis(simulation.seconds, 1e10);
    assert_millis(simulation.lower_bound_seconds, 1e10);
}

#[test]
fn a_round_is_launched_while_the_one_before_runs() {
    for (cost_us, millis) in [(2.0, 5.0), (8.0, 8.0)] {
        let (mut graph, program) = graph();
        let x = graph.buffer::<u32>("x", [WIDE]);
        graph.repeat(1000, |graph, _| {
            graph.kernel(program, "add").global([WIDE]).args((x.read_write(), 1u32)).cost_us(cost_us);
        });
        let simulation = simulate(&graph, &Machine::with_gpus(1));
        assert_millis(simulation.seconds, millis);
        assert_millis(simulation.devices[0].busy_seconds, millis);
    }
}

#[test]
fn a_graph_too_large_to_simulate_spreads_only_if_its_kernels_outlast_their_transfers() {
    for (cost_us, devices) in [(5e4, 4), (5.0, 1)] {
        let (mut graph, program) = graph();
        let mut rows = [0, 1].map(|_| [(); 8].map(|()| graph.buffer::<u32>("", [WIDE])));
        for _ in 0..2100 {
            for (at, target) in rows[1].iter().enumerate() {
                let args = (rows[0][at].read(), rows[0][(at + 3) % 8].read(), target.overwrite());
                graph.kernel(program, "sum2").global([WIDE]).args(args).cost_us(cost_us);
            }
            rows.swap(0, 1);
        }
        let plan = Plan::new(&graph, &Machine::with_gpus(4), &Options::new().optimize(false)).unwrap();
        assert_eq!(plan.bytes_per_device().iter().filter(|&&bytes| bytes > 0).count(), devices);
    }
}

#[test]
fn transfers_share_a_link_and_constants_cross_it_once() {
    let (mut graph, program) = graph();
    let len = 6_000_000;
    let (a, b) = (graph.input::<u32>("a", [len]), graph.input::<u32>("b", [len]));
    let (table, out) = (graph.data("table", [len], &vec![1u32; len]), graph.buffer::<u32>("out", [1]));
    graph.kernel(program, "sum2").global([1]).args((a.read(), b.read(), out.overwrite()));
    graph.kernel(program, "total").global([1]).args((table.read(), out.read_write()));
    let simulation = simulate(&graph, &Machine::with_gpus(1));
    assert_millis(simulation.first_seconds, 3.0);
    assert_millis(simulation.seconds, 2.0);
    assert_millis(simulation.devices[0].upload_seconds, 2.0);
}

#[test]
fn data_between_hosts_crosses_both_links_and_the_network() {
    let (mut graph, program) = graph();
    let (x, y) = (graph.buffer::<u32>("x", [6_000_000]), graph.buffer::<u32>("y", [1]));
    graph.kernel(program, "iota").global([1]).args((x.overwrite(), 0u32)).device(0);
    graph.kernel(program, "total").global([1]).args((x.read(), y.read_write())).device(1);
    let mut machine = Machine::with_gpus(2);
    (machine.hosts, machine.devices[1].host) = (2, 1);
    assert_millis(simulate(&graph, &machine).seconds, 1.0 + 2.0 + 1.0);
}

#[test]
fn host_nodes_wait_for_a_thread_and_the_critical_path_names_the_longest_chain() {
    let mut graph = Graph::new();
    let [x, y] = ["x", "y"].map(|name| graph.buffer::<u32>(name, [1]));
    let nodes = [(x, 2e3), (y, 1e3), (x, 3e3)]
        .map(|(buffer, micros)| graph.host("", (buffer.read_write(),), |_| Ok(())).cost_us(micros).id());
    let mut machine = Machine::default();
    let simulation = simulate(&graph, &machine);
    assert_millis(simulation.seconds, 5.0);
    assert_eq!(simulation.critical_path, [nodes[0], nodes[2]]);
    machine.host_threads = 1;
    assert_millis(simulate(&graph, &machine).seconds, 6.0);
}

#[test]
fn every_shipped_machine_file_plans_and_simulates() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/machines");
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut most = 0;
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "json")) {
        let machine = Machine::from_json(&std::fs::read_to_string(path).unwrap()).unwrap();
        let (mut graph, program) = graph();
        independent(&mut graph, program, WIDE, &[0]);
        assert_millis(simulate(&graph, &machine).seconds, 10.0);
        most = most.max(machine.devices.len());
    }
    assert_eq!(most, 8);
}
