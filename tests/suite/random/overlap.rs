//! Slow host nodes among loops and branches see what they would in order, and hold up nothing else.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use clflow::Graph;
use clflow::run::RuntimeBuilder;
use fastrand::Rng;

use super::generate::{Bias, ONLOOKER, generate_with};
use super::{compare_on_rank, options};
use crate::overlap::Counter;
use crate::support::{builder, seeds};

pub fn compare_overlapped(rank: usize, builder: RuntimeBuilder, devices: usize, seed: u64) {
    let rng = &mut Rng::with_seed(!seed);
    let kinds = &[ONLOOKER, ONLOOKER, ONLOOKER, 0, 1, 1, 7, 8, 10, 11, 12, 13, 14, 14, 14];
    let mut case = generate_with(seed, devices, Bias { kinds, ..Bias::default() });
    add_witness(&mut case.graph, case.wholes[0].handle);
    // A rank has no spare thread to stand in for the witness.
    let runtime = builder.threads(rng.usize(2..4)).options(options(rng)).build().unwrap();
    compare_on_rank(rank, &runtime, case, rng, seed);
}

/// Adds a host node that conflicts with nothing, and lasts until the run has finished with `result`.
fn add_witness(graph: &mut Graph, result: clflow::Buffer<u32>) {
    let ends = Counter::default();
    let (ended, runs) = (ends.clone(), AtomicU64::new(0));
    graph.host("witness", (), move |()| ends.wait_for(runs.fetch_add(1, SeqCst) + 1));
    graph.host("end", result.read(), move |_| {
        ended.add();
        Ok(())
    });
}

#[test]
fn host_nodes_that_are_overtaken_see_what_they_would_in_order() {
    let builders = [1, 2, 3].map(builder);
    for seed in seeds(45) {
        let devices = 1 + seed as usize % 3;
        compare_overlapped(0, builders[devices - 1].clone(), devices, seed);
    }
}
