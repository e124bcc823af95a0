//! The verifier must object when a right plan is damaged.

use std::sync::Arc;

use super::check;
use crate::graph::Graph;
use crate::plan::block::Block;
use crate::plan::block::Task;
use crate::plan::{Machine, Options, Plan, State, lower};
use crate::types::Adjacency;

/// A fork and a join on one device, whose result goes to another.
fn objection(damage: impl FnOnce(&mut Block)) -> Option<String> {
    let mut graph = Graph::new();
    let program = graph.edit().add_program("main".into(), "".into());
    let [a, b, c] = ["a", "b", "c"].map(|name| graph.buffer::<u32>(name, [64]));
    let d = graph.output::<u32>("d", [64]);
    graph.kernel(program, "source").global([64]).args(a.read_write()).device(0);
    graph.kernel(program, "left").global([64]).args((a.read(), b.overwrite())).device(0);
    graph.kernel(program, "right").global([64]).args((a.read(), c.overwrite())).device(0);
    graph.kernel(program, "join").global([64]).args((b.read(), c.read_write())).device(0);
    graph.kernel(program, "sink").global([64]).args((c.read(), d.overwrite())).device(1);
    let plan = Plan::new(&graph, &Machine::with_gpus(2), &Options::new().optimize(false)).unwrap();
    let nodes = 0..plan.work.node_count() as u32;
    let entry = State::new(plan.arrangement());
    let (mut block, exit) = lower::block(plan.arrangement(), nodes.clone(), &entry);
    damage(&mut block);
    check(plan.arrangement(), nodes, &entry, &block, &exit).err().map(|violation| violation.to_string())
}

#[test]
fn an_undamaged_plan_passes() {
    assert_eq!(objection(|_| {}), None);
}

#[test]
fn a_missing_event_is_found() {
    let found =
        objection(|block| block.sequence.as_mut().unwrap().waits = block.steps.iter().map(|_| []).collect());
    assert!(found.unwrap().contains("need not follow"));
}

#[test]
fn a_missing_wait_on_the_host_is_found() {
    let found = objection(|block| {
        let sequence = block.sequence.as_mut().unwrap();
        let kept = |&task: &u32| !matches!(sequence.tasks[task as usize], Task::Await(_));
        let preds: Adjacency = sequence.preds.rows().map(|row| row.iter().copied().filter(kept)).collect();
        sequence.preds = Arc::new(preds);
    });
    assert!(found.is_some());
}

#[test]
fn a_short_transfer_is_found() {
    let found = objection(|block| {
        block.transfers.iter_mut().filter(|each| each.relay).for_each(|each| each.range.end -= 1)
    });
    assert!(found.unwrap().contains("sees"));
}
