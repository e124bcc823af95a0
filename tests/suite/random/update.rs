//! Updates of random graphs give what whole runs would, and every buffer can be looked at afterwards.

use clflow::Pipeline;
use clflow::run::RuntimeBuilder;
use fastrand::Rng;

use super::generate::{Bias, Case, generate_with};
use super::model::{Model, Operand};
use super::options;
use crate::support::{builder, seeds};

/// Changes one thing at a time, if anything, and compares each update with a run of the model.
pub fn compare_updates(rank: usize, builder: RuntimeBuilder, devices: usize, seed: u64) {
    let rng = &mut Rng::with_seed(!seed);
    let bias = Bias { stateless: rng.u8(..4) > 0, wide: rng.u8(..3) == 0, ..Bias::default() };
    let Case { graph, mut model, body, param, wholes, inputs, outputs, counted, log } =
        generate_with(seed, devices, bias);
    let options = if bias.wide { options(rng).memory_limit(u64::MAX) } else { options(rng) };
    let runtime = builder.threads(rng.usize(1..4)).options(options).build().unwrap();
    let mut pipeline = runtime.compile(&graph).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    for step in 0..8 {
        let place = format!("seed {seed}, step {step}");
        let change = if step == 0 { 0 } else { rng.u8(1..8) };
        let set = match change {
            0 => inputs.iter().collect(),
            1..=3 => Vec::from_iter(rng.choice(&inputs)),
            4 => Vec::from_iter(rng.choice(&wholes)),
            _ => Vec::new(),
        };
        for operand in set {
            model.buffers[operand.buffer].fill_with(|| rng.u32(..));
            pipeline.set(operand.handle, &model.buffers[operand.buffer]).unwrap();
        }
        if change == 5 {
            model.param += 1;
            pipeline.set_param(param, model.param).unwrap();
        }
        let stats = pipeline.update().unwrap_or_else(|error| panic!("{place}: {error}"));
        model.written.clear();
        body.run(&mut model);
        if change > 5 && bias.stateless {
            assert_eq!(stats.traffic.launches, 0, "{place}");
        }
        let expected = std::mem::take(&mut model.log);
        compare_callbacks(&log.take(), if rank == 0 { &expected } else { &[] }, &place);
        for output in &outputs {
            let found = pipeline.get(output.handle).unwrap();
            assert_eq!(found, model.buffers[output.buffer], "{place}, b{}", output.buffer);
        }
        counted.iter().for_each(|counted| counted.compare(&pipeline, &model, &place));
        compare_contents(&mut pipeline, &model, &wholes[rng.usize(..wholes.len())], bias, &place);
    }
}

/// Each callback hears what it would in a run, or only that its node was skipped.
fn compare_callbacks(found: &[String], expected: &[String], place: &str) {
    for name in found.iter().chain(expected).filter_map(|entry| entry.split_inclusive(' ').next()) {
        let [found, mut expected] =
            [found, expected].map(|log| log.iter().filter(|it| it.starts_with(name)).collect::<Vec<_>>());
        expected.sort();
        assert!(
            found == expected || found == [&format!("{name}skipped")],
            "{place}: {found:?}, {expected:?}"
        );
    }
}

/// Only carried state, or something that a host node `uses`, may keep a temporary from being shown.
fn compare_contents(pipeline: &mut Pipeline, model: &Model, whole: &Operand, bias: Bias, place: &str) {
    let found = match pipeline.inspect(whole.handle) {
        Err(error) if !bias.stateless && error.to_string().contains("cannot be computed again") => return,
        found => found.unwrap_or_else(|error| panic!("{place}: {error}")),
    };
    for at in (0..found.len()).filter(|&at| model.written.contains(&(whole.buffer, at))) {
        assert_eq!(found[at], model.buffers[whole.buffer][at], "{place}, b{}[{at}]", whole.buffer);
    }
}

#[test]
fn updates_give_what_runs_would_on_up_to_three_devices() {
    let builders = [1, 2, 3].map(builder);
    for seed in seeds(60) {
        let devices = 1 + seed as usize % 3;
        compare_updates(0, builders[devices - 1].clone(), devices, seed);
    }
}
