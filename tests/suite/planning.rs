//! What the planner decides, for described machines.

use clflow::plan::Machine;
use clflow::{DeviceKind, Graph, Local, Options, Plan, Site};

use crate::support::graph;

fn plan(graph: &Graph, machine: &Machine) -> Plan {
    let plan = Plan::new(graph, machine, &Options::new().optimize(false)).unwrap();
    assert_eq!(plan.verify(), Ok(()));
    plan
}

#[test]
fn readers_may_overlap_but_the_next_writer_waits_for_both() {
    let (mut graph, program) = graph();
    let [frame, left, right] = ["frame", "left", "right"].map(|name| graph.buffer::<u32>(name, [64]));
    let source = graph.kernel(program, "iota").global([64]).args((frame.overwrite(), 0)).id();
    let [first, second] = [left, right]
        .map(|out| graph.kernel(program, "scale").global([64]).args((frame.read(), out.overwrite(), 2)).id());
    let clear = graph.fill(frame, 0).id();

    let order = plan(&graph, &Machine::with_gpus(1)).dependencies();
    assert!(order.orders(source, first) && order.orders(source, second));
    assert!(!order.orders(first, second) && !order.orders(second, first));
    assert!(order.orders(first, clear) && order.orders(second, clear));
}

#[test]
fn disjoint_ranges_are_unordered_unless_the_user_orders_them() {
    let mut graph = Graph::new();
    let x = graph.buffer::<u32>("x", [30]);
    let low = graph.fill_range(x.overwrite().range(..10), 1).id();
    let middle = graph.fill_range(x.overwrite().range(10..20), 2).uses("log").id();
    let high = graph.fill_range(x.overwrite().range(20..), 3).after(low).id();
    let reader = graph.host("reader", x.read().range(9..10), |_| Ok(())).id();
    let logger = graph.host("logger", (), |()| Ok(())).uses("log").id();

    let order = plan(&graph, &Machine::default()).dependencies();
    assert!(order.orders(low, high) && order.orders(low, reader) && order.orders(middle, logger));
    assert!(!order.orders(low, middle) && !order.orders(middle, high) && !order.orders(middle, reader));
}

#[test]
fn only_what_is_read_travels_and_only_once() {
    let (mut graph, program) = graph();
    let input = graph.input::<u32>("input", [1000]);
    let replaced = graph.input::<u32>("replaced", [100]);
    let output = graph.output::<u32>("output", [100]);
    for out in [replaced, output] {
        graph.kernel(program, "scale").global([100]).args((input.read().range(..100), out.overwrite(), 2));
    }
    let traffic = plan(&graph, &Machine::with_gpus(1)).traffic();
    assert_eq!((traffic.bytes_to_devices, traffic.bytes_to_host, traffic.launches), (400, 400, 2));
}

#[test]
fn independent_heavy_chains_spread_over_devices_and_stay_there() {
    let (mut graph, program) = graph();
    for _ in 0..4 {
        let x = graph.buffer::<u32>("", [1 << 24]);
        for _ in 0..5 {
            graph.kernel(program, "add").global([1 << 24]).args((x.read_write(), 1));
        }
    }
    let traffic = plan(&graph, &Machine::with_gpus(4)).traffic();
    assert_eq!((traffic.launches_per_device, traffic.bytes_between_devices), (vec![5; 4], 0));
}

#[test]
fn a_node_goes_only_where_it_can_run_and_is_refused_only_if_that_is_nowhere() {
    type Weaken = fn(&mut clflow::plan::DeviceDescription);
    let weaknesses: [(&str, Weaken); 6] = [
        ("no doubles", |device| device.capabilities.doubles = false),
        ("no images", |device| device.capabilities.images = false),
        ("work-group of 512 items", |device| device.capabilities.max_work_group_size = 256),
        ("20000 bytes of local memory", |device| device.capabilities.local_memory = 16 << 10),
        ("largest allocation of 1000", |device| device.capabilities.max_allocation = 1000),
        ("`main` does not build", |device| device.cannot_build.push("main".into())),
    ];
    let (mut graph, program) = graph();
    let x = graph.output::<f64>("x", [512]);
    let image = graph.image::<f32>("image", "r/f32".parse().unwrap(), [4, 4]);
    let node = graph.kernel(program, "demanding").global([512]).local([512]);
    let node = node.args((x.overwrite(), image.read(), Local(20_000))).id();

    for (reason, weaken) in weaknesses {
        let mut machine = Machine::with_gpus(2);
        machine.devices[1].speed.launch_us = 1000.0;
        weaken(&mut machine.devices[0]);
        assert_eq!(plan(&graph, &machine).sites(node), [Site::Device(1)], "{reason}");
        weaken(&mut machine.devices[1]);
        let refusal = Plan::new(&graph, &machine, &Options::new()).unwrap_err().to_string();
        assert!(
            refusal.starts_with("node `demanding`: no device can run it") && refusal.contains(reason),
            "{refusal}"
        );
    }
}

#[test]
fn pins_by_index_and_by_kind_are_kept() {
    let mut machine = Machine::with_gpus(3);
    machine.devices[1].kind = DeviceKind::Cpu;
    let (mut graph, program) = graph();
    let x = graph.buffer::<u32>("x", [8]);
    let by_index = graph.kernel(program, "add").global([8]).args((x.read_write(), 1)).device(2).id();
    let by_kind =
        graph.kernel(program, "add").global([8]).args((x.read_write(), 1)).device(DeviceKind::Cpu).id();
    let planned = plan(&graph, &machine);
    assert_eq!([by_index, by_kind].map(|node| planned.sites(node)), [[Site::Device(2)], [Site::Device(1)]]);

    let refusal = Plan::new(&graph, &Machine::with_gpus(1), &Options::new()).unwrap_err().to_string();
    assert!(refusal.contains("pinned to device `2`, but the devices are: 0 (gpu)"), "{refusal}");
}

#[test]
fn a_machine_file_reads_back_and_a_senseless_one_is_refused() {
    let machine = Machine::with_gpus(2);
    assert_eq!(Machine::from_json(&format!("\u{feff}{}", machine.to_json())), Ok(machine));
    for (text, cause) in [
        (r#"{"version": 2}"#, "reads version 1"),
        (r#"{"devices": [{"link": {"gb_s": 0}}]}"#, "device 0 needs speeds above 0"),
        (r#"{"devices": [{"host": 1}]}"#, "is on host 1"),
        (r#"{"hosts": 1.5}"#, "expected a whole number"),
        (r#"{"device": []}"#, "unknown field `device`"),
    ] {
        let refusal = Machine::from_json(text).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_machine_files_whole_numbers_may_have_a_point_or_an_exponent() {
    let text = r#"{"version": 1.0,
        "devices": [{"capabilities": {"memory": 8e9, "max_work_item_sizes": [256.0, 16, 4]}}]}"#;
    let limits = &Machine::from_json(text).unwrap().devices[0].capabilities;
    assert_eq!((limits.memory, limits.max_work_item_sizes), (8_000_000_000, [256, 16, 4]));
}

#[test]
fn a_brief_kernel_does_not_queue_behind_an_unrelated_long_one() {
    let (mut graph, program) = graph();
    for cost in [10_000.0, 1.0] {
        let x = graph.buffer::<u32>("", [8]);
        graph.kernel(program, "add").global([8]).args((x.read_write(), 1)).cost_us(cost);
    }
    assert!(clflow::view::schedule_dot(&plan(&graph, &Machine::with_gpus(1))).contains("queue 1"));
}

#[test]
fn a_small_and_mostly_serial_graph_keeps_to_one_of_several_gpus() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    // SAFETY: nothing is launched.
    let edges = unsafe { clflow::file::Loader::new().open(&root.join("edges/graph.toml")) }.unwrap();
    let machine = Machine::from_json(include_str!("../../examples/machines/4-gpus.json")).unwrap();
    assert_eq!(
        Plan::new(edges.graph(), &machine, &Options::new()).unwrap().traffic().bytes_between_devices,
        0
    );
}
