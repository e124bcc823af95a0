//! What OpenCL and the executor guarantee about the order of steps.

use fixedbitset::FixedBitSet;

use super::violation::{Violation, require};
use crate::plan::block::{Block, Task};

/// For each step, the steps that are over when it starts. Fails if a wait could never end.
pub(super) fn before(block: &Block) -> Result<Vec<FixedBitSet>, Violation> {
    let len = block.steps.len();
    let empty = FixedBitSet::with_capacity(len);
    let mut before = vec![empty.clone(); len];
    let absorb = |set: &mut FixedBitSet, before: &[FixedBitSet], step: usize| {
        set.insert(step);
        set.union_with(&before[step]);
    };
    let Some(sequence) = &block.sequence else {
        for (step, needs) in block.needs.rows().enumerate() {
            require!(needs.iter().all(|&need| (need as usize) < step), "step {step} waits for a later one");
            let mut set = empty.clone();
            needs.iter().for_each(|&need| absorb(&mut set, &before, need as usize));
            before[step] = set;
        }
        return Ok(before);
    };

    // For each task, the steps that are over, and the commands that are enqueued, when it ends.
    let mut ends = Vec::<(FixedBitSet, FixedBitSet)>::new();
    let mut issued = empty.clone();
    for (id, &task) in (0..).zip(&sequence.tasks) {
        let mut over = empty.clone();
        let mut enqueued = empty.clone();
        for &pred in sequence.preds.row(id) {
            require!(pred < id, "task {id} waits for a later one");
            over.union_with(&ends[pred as usize].0);
            enqueued.union_with(&ends[pred as usize].1);
        }
        let observable = |enqueued: &FixedBitSet, step: u32| {
            enqueued[step as usize] && sequence.slots[step as usize].signals
        };
        match task {
            Task::Host(step) => {
                require!(!issued.put(step as usize), "step {step} runs twice");
                before[step as usize] = over.clone();
                over.insert(step as usize);
            }
            Task::Await(step) => {
                require!(
                    observable(&enqueued, step),
                    "task {id} waits for step {step}, which has no event yet"
                );
                absorb(&mut over, &before, step as usize);
            }
            Task::Submit(device) => {
                for step in sequence.commands.row(id).iter().map(|&step| step as usize) {
                    let line = |step: usize| (block.steps[step].site.device(), sequence.slots[step].queue);
                    require!(
                        !issued.put(step) && line(step).0 == Some(device),
                        "step {step} is enqueued wrongly"
                    );
                    let mut set = over.clone();
                    for &wait in sequence.waits.row(step as u32) {
                        let usable = observable(&enqueued, wait) && line(wait as usize).0 == Some(device);
                        require!(
                            usable,
                            "step {step} waits for step {wait}, which has no event that it can use"
                        );
                        absorb(&mut set, &before, wait as usize);
                    }
                    for ahead in enqueued.ones().rev().filter(|&ahead| line(ahead) == line(step)) {
                        if !set[ahead] {
                            absorb(&mut set, &before, ahead);
                        }
                    }
                    before[step] = set;
                    enqueued.insert(step);
                }
            }
        }
        ends.push((over, enqueued));
    }
    match issued.zeroes().find(|&step| !block.steps[step].elided) {
        Some(step) => Err(Violation(format!("step {step} never runs"))),
        None => Ok(before),
    }
}
