//! Where the default placement puts real graphs on described machines.

use std::sync::{Arc, Mutex};

use clflow::graph::{NodeId, Program};
use clflow::plan::policy::RoundRobin;
use clflow::{Buffer, DeviceKind, Graph, Machine, Options, Plan, Site};

use crate::support::{builder, graph};

const WIDE: usize = 1 << 22;

fn plan(graph: &Graph, machine: &Machine) -> Plan {
    Plan::new(graph, machine, &Options::new().optimize(false)).unwrap()
}

fn h100() -> Machine {
    Machine::from_json(include_str!("../../examples/machines/h100.json")).unwrap()
}

/// Devices that share the same cores.
fn cpus(count: usize) -> Machine {
    let mut machine = h100();
    machine.devices = vec![machine.devices[1].clone(); count];
    machine
}

/// Changes a buffer in place, taking about `micros` if that is given.
fn update(graph: &mut Graph, program: Program, x: Buffer<u32>, items: usize, micros: Option<f64>) -> NodeId {
    let node = graph.kernel(program, "add").global([items]).args((x.read_write(), 1u32));
    match micros {
        Some(micros) => node.cost_us(micros).id(),
        None => node.id(),
    }
}

fn chains(count: usize, length: usize, items: usize, micros: Option<f64>) -> Graph {
    let (mut graph, program) = graph();
    for _ in 0..count {
        let x = graph.buffer::<u32>("", [items]);
        (0..length).for_each(|_| _ = update(&mut graph, program, x, items, micros));
    }
    graph
}

#[test]
fn independent_chains_spread_over_equal_devices_and_one_chain_does_not() {
    for machine in [Machine::with_gpus(4), cpus(2), cpus(3)] {
        for (items, micros) in [(WIDE, Some(5e3)), (WIDE, None), (4096, Some(5e3)), (4096, None), (1, None)] {
            let devices = machine.devices.len();
            let traffic = plan(&chains(devices, 4, items, micros), &machine).traffic();
            let found = (traffic.launches_per_device, traffic.bytes_between_devices);
            assert_eq!(found, (vec![4; devices], 0), "{items} items, {micros:?}");
            assert_eq!(plan(&chains(1, 12, items, micros), &machine).traffic().launches_per_device[0], 12);
        }
    }
}

#[test]
fn kernels_that_are_known_to_be_tiny_stay_on_one_device() {
    assert_eq!(plan(&chains(2, 4, 1, Some(1.0)), &cpus(2)).traffic().launches_per_device, [8, 0]);
}

#[test]
fn many_narrow_kernels_stay_on_the_gpu() {
    for (items, micros) in [(256, None), (1, None), (256, Some(120.0))] {
        let traffic = plan(&chains(64, 1, items, micros), &h100()).traffic();
        assert_eq!(traffic.launches_per_device, [64, 0], "{items} items, {micros:?}");
    }
}

#[test]
fn a_much_slower_device_changes_nothing() {
    let mut slowed = Machine::with_gpus(2);
    slowed.devices[0].kind = DeviceKind::Other;
    (slowed.devices[0].speed.gflops, slowed.devices[0].speed.memory_gb_s) = (0.01, 0.01);
    for micros in [None, Some(100.0)] {
        assert_eq!(plan(&chains(8, 3, 4096, micros), &slowed).traffic().launches_per_device, [0, 24]);
    }
}

#[test]
fn state_does_not_bounce_between_devices_from_run_to_run() {
    // One run alone gains by moving a chain half way, which the next would have to undo.
    let simulation = plan(&chains(3, 2, 4 * WIDE, Some(3e3)), &Machine::with_gpus(2)).simulate();
    assert!(simulation.devices.iter().all(|load| load.download_seconds == 0.0 && load.busy_seconds > 0.0));
}

#[test]
fn a_loop_outweighs_what_sets_it_up() {
    let (mut graph, program) = graph();
    let (x, y) = (graph.buffer::<u32>("x", [WIDE]), graph.buffer::<u32>("y", [WIDE]));
    graph.kernel(program, "scale").global([WIDE]).args((x.read(), y.overwrite(), 2u32));
    graph.repeat(1000, |graph, _| {
        for buffer in [x, y] {
            update(graph, program, buffer, WIDE, Some(400.0));
        }
    });
    let seconds = plan(&graph, &Machine::with_gpus(2)).simulate().seconds;
    assert!(seconds < 0.45, "{seconds}");
}

#[test]
fn neighbouring_parts_of_a_stencil_share_a_device() {
    let mut graph = Graph::new();
    let text = "kernel void blend(global const uint* own, global const uint* edge, global uint* out) {
        uint i = get_global_id(0);
        out[i] = own[i] ? own[i] : edge[0];
    }";
    // SAFETY: it is only planned.
    let stencil = unsafe { graph.program("main", text) };
    let parts = |graph: &mut Graph| (0..16).map(|_| graph.buffer::<u32>("", [WIDE])).collect::<Vec<_>>();
    let (old, new) = (parts(&mut graph), parts(&mut graph));
    let mut nodes = Vec::new();
    graph.repeat(100, |graph, _| {
        for at in 0..16 {
            let edge = old[at.max(1) - 1].read().range(..if at == 0 { 0 } else { WIDE / 4 });
            let args = (old[at].read(), edge, new[at].overwrite());
            nodes.push(graph.kernel(stencil, "blend").global([WIDE]).args(args).cost_us(500.0).id());
        }
        old.iter().zip(&new).for_each(|(&old, &new)| _ = graph.swap(old, new));
    });
    let plan = plan(&graph, &Machine::with_gpus(4));
    let mut sites: Vec<_> = nodes.iter().map(|&node| plan.sites(node)).collect();
    sites.dedup();
    assert_eq!(sites.len(), 4, "{sites:?}");
}

#[test]
fn data_that_one_device_cannot_hold_goes_to_a_slower_one_rather_than_paging() {
    let mut machine = Machine::with_gpus(2);
    machine.devices[0].capabilities.memory = 80 << 20;
    machine.devices[1].speed.gflops /= 3.0;
    let simulation = plan(&chains(8, 1, WIDE, Some(50.0)), &machine).simulate();
    assert!(simulation.devices.iter().all(|load| load.upload_seconds == 0.0), "{:?}", simulation.devices);
}

#[test]
fn kernels_and_copies_stay_beside_the_pinned_kernel_whose_data_they_use() {
    let (mut graph, program) = graph();
    let (x, y) = (graph.buffer::<u32>("x", [WIDE]), graph.buffer::<u32>("y", [WIDE]));
    let fill = graph.fill(x, 7).id();
    graph.kernel(program, "add").global([WIDE]).args((x.read_write(), 1u32)).device(2);
    let copy = graph.copy(x, y).id();
    let free = update(&mut graph, program, y, WIDE, None);
    let plan = plan(&graph, &Machine::with_gpus(4));
    assert_eq!([fill, copy, free].map(|node| plan.sites(node)), [[Site::Device(2)]; 3]);
}

#[test]
fn a_chosen_policy_is_followed_even_where_it_loses() {
    let options = Options::new().optimize(false).policy(Arc::new(RoundRobin));
    let traffic = Plan::new(&chains(1, 6, WIDE, None), &h100(), &options).unwrap().traffic();
    assert_eq!(traffic.launches_per_device, [3, 3]);
}

#[test]
fn a_cluster_of_hosts_shares_out_more_kernels_than_the_policy_can_afford() {
    let mut machine = Machine::with_gpus(512);
    machine.hosts = 64;
    machine.devices.iter_mut().enumerate().for_each(|(index, device)| device.host = index / 8);
    let traffic = plan(&chains(1024, 30, WIDE, None), &machine).traffic();
    assert_eq!((traffic.launches_per_device, traffic.bytes_between_devices), (vec![60; 512], 0));
}

#[test]
fn urgent_host_nodes_and_what_they_wait_for_run_first() {
    let (mut graph, order) = (Graph::new(), Arc::new(Mutex::new(String::new())));
    let [x, y, z] = ["x", "y", "z"].map(|name| graph.buffer::<u32>(name, [1]));
    for (name, buffer, priority) in [('a', x, -1), ('b', y, 0), ('c', z, 0), ('d', z, 5)] {
        let order = order.clone();
        let note = move |_: (&mut [u32],)| {
            order.lock().unwrap().push(name);
            Ok(())
        };
        graph.host("", (buffer.read_write(),), note).priority(priority);
    }
    builder(1).threads(1).build().unwrap().compile(&graph).unwrap().run().unwrap();
    assert_eq!(*order.lock().unwrap(), "cdba");
}
