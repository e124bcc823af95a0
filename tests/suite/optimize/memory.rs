use clflow::graph::Program;
use clflow::{Buffer, Graph, Machine, Options, Plan};

use super::{N, assert_says, compare, graph, words};

const BYTES: u64 = 4 * N as u64;

/// With no pattern, so that nothing is fused.
fn step(graph: &mut Graph, program: Program, from: Buffer<u32>, to: Buffer<u32>) {
    graph.kernel(program, "add_index").global([N]).local([64]).args((from.read(), to.overwrite(), N));
}

fn planned(graph: &Graph, options: Options) -> Plan {
    Plan::new(graph, &Machine::with_gpus(1), &options).unwrap()
}

#[test]
fn temporaries_along_a_chain_take_turns_in_two_allocations() {
    let (mut graph, program) = graph();
    let (first, last) = (words(&mut graph, "first", &[N]), words(&mut graph, "last", &[N]));
    let mut all = vec![first];
    all.extend((0..10).map(|_| graph.buffer::<u32>("", [N])).chain([last]));
    all.windows(2).for_each(|pair| step(&mut graph, program, pair[0], pair[1]));
    assert_eq!(compare(&graph).0.bytes_per_device(), [4 * BYTES]);
}

/// Four branches, each through a temporary.
fn branches(one_temporary: bool) -> Graph {
    let (mut graph, program) = graph();
    let mut temporary = graph.buffer::<u32>("temporary", [N]);
    for index in 0..4 {
        let x = words(&mut graph, &format!("x{index}"), &[N]);
        temporary = if one_temporary { temporary } else { graph.buffer("", [N]) };
        step(&mut graph, program, x, temporary);
        step(&mut graph, program, temporary, x);
    }
    graph
}

#[test]
fn temporaries_of_parallel_branches_share_only_when_memory_is_short() {
    assert_eq!(planned(&branches(false), Options::new()).bytes_per_device(), [8 * BYTES]);
    let short = planned(&branches(false), Options::new().memory_limit(5 * BYTES));
    assert!(short.bytes_per_device()[0] <= 5 * BYTES && short.verify().is_ok());
}

#[test]
fn a_temporary_that_branches_reuse_is_renamed_so_that_they_overlap() {
    let graph = branches(true);
    let [plain, renamed] = [false, true].map(|optimize| planned(&graph, Options::new().optimize(optimize)));
    assert_eq!([plain.bytes_per_device(), renamed.bytes_per_device()], [[5 * BYTES], [8 * BYTES]]);
    assert_says(&renamed, "overwrites a new `temporary`");
    assert_eq!(planned(&graph, Options::new().memory_limit(6 * BYTES)).bytes_per_device(), [5 * BYTES]);
    super::compare_with(&graph, 2, Options::new(), |_| {});
}

#[test]
fn a_temporary_is_not_renamed_where_its_users_are_ordered_anyway() {
    let (mut graph, program) = graph();
    let (x, temporary) = (words(&mut graph, "x", &[N]), graph.buffer("temporary", [N]));
    for _ in 0..4 {
        step(&mut graph, program, x, temporary);
        step(&mut graph, program, temporary, x);
    }
    assert_eq!(planned(&graph, Options::new()).bytes_per_device(), [2 * BYTES]);
}
