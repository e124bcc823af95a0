//! Random graphs give what running their nodes in order gives.

pub mod generate;
pub mod model;
pub mod overlap;
mod passes;
pub mod sizes;
pub mod update;
mod values;

use clflow::plan::{Chain, Split, policy};
use clflow::{Machine, Options, Plan, Runtime};
use fastrand::Rng;

use self::generate::{Case, generate};
use crate::support::{context, rounds, seeds};

/// Enough memory for the largest node, and for little more.
const TIGHT: u64 = 3 << 10;

/// Any options.
pub fn options(rng: &mut Rng) -> Options {
    let options = Options::new()
        .policy(policy::by_name(policy::NAMES[rng.usize(..policy::NAMES.len())]).unwrap())
        .queues([1, 2, 16, 16][rng.usize(..4)])
        .download_outputs(rng.u8(..4) > 0)
        .optimize(rng.u8(..4) > 0)
        .chain(Chain::Always)
        .split([Split::Auto, Split::Always, Split::Never][rng.usize(..3)]);
    if rng.u8(..4) == 0 { options.memory_limit(TIGHT) } else { options }
}

/// Runs a case several times, changing inputs and the param now and then, and compares with its model.
pub fn compare(runtime: &Runtime, case: Case, rng: &mut Rng, seed: u64) {
    compare_on_rank(0, runtime, case, rng, seed);
}

/// As [`compare`], in a cluster, where only the first rank has callbacks.
pub fn compare_on_rank(rank: usize, runtime: &Runtime, case: Case, rng: &mut Rng, seed: u64) {
    let Case { graph, mut model, body, param, inputs, outputs, counted, log, .. } = case;
    let mut pipeline = runtime.compile(&graph).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    for run in 0..4 {
        for input in &inputs {
            if run == 0 || rng.bool() {
                model.buffers[input.buffer].fill_with(|| rng.u32(..));
                pipeline.set(input.handle, &model.buffers[input.buffer]).unwrap();
            }
        }
        if rng.bool() {
            model.param = rng.u32(..1000);
            pipeline.set_param(param, model.param).unwrap();
        }
        if rng.u8(..4) == 0 {
            pipeline.replan().unwrap_or_else(|error| panic!("seed {seed}, run {run}: {error}"));
        }
        let times = rng.u64(1..4);
        let result = match rng.u8(..3) {
            0 => pipeline.run_times(times).map(drop),
            1 => (0..times).try_for_each(|_| pipeline.run().map(drop)),
            _ => (0..times)
                .map(|_| pipeline.start().unwrap())
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|run| run.wait().map(drop)),
        };
        result.unwrap_or_else(|error| panic!("seed {seed}, run {run}: {error}"));
        (0..times).for_each(|_| body.run(&mut model));
        model.log.retain(|_| rank == 0);
        model.log.sort();
        assert_eq!(log.take(), std::mem::take(&mut model.log), "seed {seed}, run {run}");
        for output in outputs.iter().filter(|_| run == 3 || rng.bool()) {
            let found = pipeline.get(output.handle).unwrap();
            assert_eq!(found, model.buffers[output.buffer], "seed {seed}, run {run}, b{}", output.buffer);
        }
        counted.iter().for_each(|it| it.compare(&pipeline, &model, &format!("seed {seed}, run {run}")));
    }
}

/// `adjust` has the last word on each graph's options.
fn on_devices(devices: usize, usual: u64, adjust: fn(Options) -> Options) {
    let context = context(devices);
    for round in seeds(usual) {
        let seed = 3 * round + devices as u64;
        let mut rng = Rng::with_seed(!seed);
        let (threads, options) = (rng.usize(1..4), options(&mut rng));
        let options = adjust(options.optimize(round % 3 > 0));
        let runtime = Runtime::builder().devices(context.clone()).threads(threads).options(options);
        compare(&runtime.learn(false).build().unwrap(), generate(seed, devices), &mut rng, seed);
    }
}

#[test]
fn results_are_those_of_running_in_order_on_one_device() {
    on_devices(1, 40, |options| options);
}

#[test]
fn results_are_those_of_running_in_order_on_two_devices() {
    on_devices(2, 40, |options| options);
}

#[test]
fn results_are_those_of_running_in_order_on_three_devices() {
    on_devices(3, 40, |options| options);
}

#[test]
fn results_are_those_of_running_in_order_when_several_devices_evict() {
    for devices in [2, 3] {
        on_devices(devices, 10, |options| options.memory_limit(TIGHT));
    }
}

#[test]
fn plans_for_up_to_eight_gpus_pass_the_verifier() {
    for seed in 0..rounds(300) {
        let mut rng = Rng::with_seed(!seed);
        let mut machine = Machine::with_gpus(rng.usize(1..=8));
        machine.hosts = if rng.bool() { 1 } else { rng.usize(1..4) };
        for device in &mut machine.devices {
            device.host = rng.usize(..machine.hosts);
            device.speed.launch_us = rng.f64() * 200.0;
            device.link.latency_us = rng.f64() * 10.0;
        }
        let plan = Plan::new(&generate(seed, machine.devices.len()).graph, &machine, &options(&mut rng));
        let plan = plan.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(plan.verify(), Ok(()), "seed {seed}");
    }
}
