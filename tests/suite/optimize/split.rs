use clflow::plan::Split;
use clflow::{Graph, Local, Machine, Options, Plan};

use super::fuse::{buffers, stage};
use super::{N, assert_says, compare_split, floats, graph, words};

fn stencil(width: usize, height: usize, steps: u32, contents: bool) -> Graph {
    let ((mut graph, program), shape) = (graph(), [height, width]);
    let u = if contents { floats(&mut graph, "u", &shape) } else { graph.buffer("u", shape) };
    let v = graph.buffer::<f32>("v", shape);
    graph.mark_output(u);
    graph.repeat(steps, |graph, _| {
        let kernel = graph
            .kernel(program, "smooth")
            .global([width, height].map(|n| n.next_multiple_of(4)))
            .local([4, 4]);
        kernel.args((u.read().halo(2), v.overwrite().element(), width, height));
        graph.swap(u, v);
    });
    graph
}

#[test]
fn elements_that_do_not_divide_evenly_get_their_own_index_and_no_others() {
    for (n, used) in [(1_000_003, 3), (2, 2)] {
        let (mut graph, program) = graph();
        let (from, to) = (words(&mut graph, "in", &[n]), words(&mut graph, "out", &[n + 5]));
        // The kernel's own bound is too high, so only the launch keeps it from the last five.
        let args = (from.read().element(), to.overwrite().element(), n + 5);
        graph.kernel(program, "add_index").global([n]).args(args);
        let (_, stats) = compare_split(&graph, 3);
        assert_eq!(stats.traffic.launches_per_device.iter().filter(|&&launches| launches == 1).count(), used);
    }
}

#[test]
fn a_stencil_keeps_its_rows_on_each_device_and_moves_only_halos() {
    let (width, height, steps) = (37, 101, 5);
    for devices in [2, 3] {
        let (plan, stats) = compare_split(&stencil(width, height, steps, true), devices);
        assert_eq!(stats.traffic.launches_per_device, vec![u64::from(steps); devices]);
        let (row, borders) = (4 * width as u64, devices as u64 - 1);
        assert!(stats.traffic.bytes_between_devices <= u64::from(steps) * borders * 4 * row);
        assert_eq!(plan.bytes_per_device().iter().sum::<u64>(), 2 * row * (height as u64 + 4 * borders));
    }
}

#[test]
fn parts_see_the_geometry_of_the_whole_launch() {
    let (mut graph, program) = graph();
    let (flat, cube) = (words(&mut graph, "flat", &[100]), words(&mut graph, "cube", &[10, 2, 4]));
    graph.kernel(program, "ask").global([88]).local([8]).offset([7]).args((
        flat.read_write().element(),
        0,
        0,
    ));
    graph.kernel(program, "ask").global([4, 2, 10]).local([2, 2, 2]).args((
        cube.read_write().element(),
        4,
        2,
    ));
    assert_eq!(compare_split(&graph, 3).1.traffic.launches, 6);
}

#[test]
fn a_kernel_with_local_memory_is_split_between_its_work_groups() {
    let (mut graph, program) = graph();
    let (from, to) = (words(&mut graph, "in", &[112]), words(&mut graph, "out", &[112]));
    graph
        .kernel(program, "tiled")
        .global([112])
        .local([16])
        .args((from.read().element(), to.write().element()));
    assert_eq!(compare_split(&graph, 3).1.traffic.launches, if super::splits_barriers() { 3 } else { 1 });
}

#[test]
fn a_fused_chain_is_split_as_one() {
    let (mut graph, program) = graph();
    for pair in buffers(&mut graph, 3).windows(2) {
        stage(&mut graph, program, "scale", [pair[0], pair[1]], 1.3);
    }
    let (plan, stats) = compare_split(&graph, 2);
    assert_eq!(stats.traffic.launches_per_device, [1, 1]);
    assert_eq!(plan.bytes_per_device().iter().sum::<u64>(), 2 * 4 * N as u64);
    assert!(graph.nodes().all(|node| plan.sites(node).len() == 2));
}

#[test]
fn the_plan_says_why_a_kernel_is_not_split() {
    let (graph, program) = graph();
    let says = |declare: &dyn Fn(&mut Graph, clflow::Buffer<u32>), reason| {
        let mut graph = graph.clone();
        let x = words(&mut graph, "x", &[N]);
        declare(&mut graph, x);
        assert_says(
            &Plan::new(&graph, &Machine::with_gpus(2), &Options::new().split(Split::Always)).unwrap(),
            reason,
        );
    };
    says(
        &|graph, x| _ = graph.kernel(program, "ask").global([N]).args((x.write().element(), 0, 0)),
        "left to the driver",
    );
    says(
        &|graph, x| _ = graph.kernel(program, "spread").global([N]).args((x.write().element(), x.read())),
        "element by element",
    );
    says(
        &|graph, x| {
            _ = graph.kernel(program, "reverse").global([64]).local([64]).args((
                x.write().element(),
                Local(256),
                0,
            ))
        },
        "too few",
    );
}

#[test]
fn four_gpus_are_predicted_to_run_a_large_stencil_over_three_and_a_half_times_as_fast() {
    let seconds = |graph, gpus| {
        Plan::new(graph, &Machine::with_gpus(gpus), &Options::new()).unwrap().simulate().seconds
    };
    let large = stencil(16_384, 16_384, 100, false);
    let speedup = seconds(&large, 1) / seconds(&large, 4);
    assert!(speedup >= 3.5, "{speedup}");
    let small = Plan::new(&stencil(256, 256, 100, false), &Machine::with_gpus(4), &Options::new()).unwrap();
    assert_says(&small, "would not pay");
}

#[test]
fn shares_follow_speed_and_a_slow_device_stays_idle() {
    let mut machine = Machine::with_gpus(3);
    for (device, factor) in machine.devices.iter_mut().zip([1.0, 0.5, 0.01]) {
        device.speed.gflops *= factor;
        device.speed.memory_gb_s *= factor;
    }
    let bytes =
        Plan::new(&stencil(8192, 8192, 100, false), &machine, &Options::new()).unwrap().bytes_per_device();
    assert!((1.7..2.1).contains(&(bytes[0] as f64 / bytes[1] as f64)) && bytes[2] == 0, "{bytes:?}");
}

#[test]
fn a_kernel_too_large_for_any_one_device_is_split() {
    let options = Options::new().memory_limit(40 << 10);
    let (graph, machine) = (stencil(64, 128, 2, false), Machine::with_gpus(2));
    assert!(Plan::new(&graph, &machine, &options.clone().split(Split::Never)).is_err());
    assert_eq!(Plan::new(&graph, &machine, &options).unwrap().verify(), Ok(()));
}

#[test]
fn a_kernel_of_unknown_cost_is_not_split_onto_a_much_slower_cpu() {
    let machine = Machine::from_json(include_str!("../../../examples/machines/workstation.json")).unwrap();
    let ((mut graph, program), len) = (graph(), 30_000_000);
    let x = graph.output::<f32>("x", [len]);
    graph.kernel(program, "scale").global([len]).args((x.read().element(), x.overwrite().element(), 2, len));
    let plan = Plan::new(&graph, &machine, &Options::new()).unwrap();
    assert_says(&plan, "would not pay");
    assert_eq!(plan.bytes_per_device()[1], 0);
}
