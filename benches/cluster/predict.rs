//! Plans and simulates for up to 64 machines of 8 GPUs. Nothing here is run.

use std::time::Instant;

use clflow::{Graph, Machine, Options, Plan, Result};

use crate::workloads::{cholesky, heat};

const GPUS: usize = 8;
/// One 400 Gbit/s port for each machine, and the latency that a cluster assumes.
const NETWORK: (f64, f64) = (50.0, 100.0);
/// What a good matrix product reaches on the GPU.
const GFLOPS: f64 = 50e3;

fn machine(hosts: usize, (gb_s, latency_us): (f64, f64)) -> Machine {
    let mut machine =
        Machine::from_json(include_str!("../../examples/machines/h100.json")).expect("it is valid");
    machine.devices = vec![machine.devices[0].clone(); hosts * GPUS];
    machine.devices.iter_mut().enumerate().for_each(|(index, device)| device.host = index / GPUS);
    (machine.hosts, machine.network.gb_s, machine.network.latency_us) = (hosts, gb_s, latency_us);
    machine
}

fn table(title: &str, graph: &Graph) -> Result<()> {
    println!("{title}: {} nodes", graph.nodes().count());
    println!("  machines  seconds  speed-up  bound  GPUs used  busy  link  GB sent  planning");
    let rows = [1, 4, 16, 64].map(|hosts| (hosts, NETWORK, "")).into_iter();
    let mut one = None;
    for (hosts, network, remark) in rows.chain([(64, (1e6, 0.0), "  if the network were free")]) {
        let start = Instant::now();
        let plan = Plan::new(graph, &machine(hosts, network), &Options::new())?;
        let planning = start.elapsed().as_secs_f64();
        let (simulation, traffic) = (plan.simulate(), plan.traffic());
        let (seconds, used) =
            (simulation.seconds, traffic.launches_per_device.iter().filter(|&&n| n > 0).count());
        let share = |part: f64| 100.0 * part / used as f64 / seconds;
        println!(
            "  {hosts:8} {seconds:8.3} {:8.1}x {:6.3} {used:10} {:4.0}% {:4.0}% {:8.1} {planning:7.2} s{remark}",
            *one.get_or_insert(seconds) / seconds,
            simulation.lower_bound_seconds,
            share(simulation.devices.iter().map(|load| load.busy_seconds).sum()),
            share(simulation.devices.iter().map(|load| load.upload_seconds).sum()),
            traffic.bytes_between_hosts as f64 / 1e9,
        );
    }
    Ok(())
}

pub fn all() -> Result<()> {
    table("Cholesky, 84 x 84 tiles of 4096 x 4096", &cholesky(4096, 84, Some(GFLOPS)).0)?;
    table("heat, 46080 x 46080 for 1000 steps", &heat(46080, 1000, false).0)
}
