//! What a rewriter builds, and what can be asked of it.

use super::{Branch, Directives, Rewriter, Work, WorkId, WorkOp, liveness};
use crate::graph::{Access, BufferIndex, Graph, Mode, Term};

const FLAG: BufferIndex = BufferIndex(0);
const X: BufferIndex = BufferIndex(1);
const Y: BufferIndex = BufferIndex(2);
const BRANCH: WorkId = WorkId(1);

/// A node, then a branch of which one arm overwrites `x` and the other reads `y`, then a reader of `x`.
fn branching() -> Work {
    let mut graph = Graph::new();
    for name in ["flag", "x", "y"] {
        graph.buffer::<u32>(name, [8]);
    }
    let empty = Work::empty(&graph);
    let mut new = Rewriter::new(&empty);
    let push = |new: &mut Rewriter<'_>, buffer, mode| {
        new.push(WorkOp::Download, Directives::default(), [Access::new(buffer, mode, 0..8)], &[]);
    };
    push(&mut new, Y, Mode::Overwrite);
    new.push_control(Directives::default(), Some(Access::new(FLAG, Mode::Read, 0..1)), [], |new| {
        let then = new.region(|new| push(new, X, Mode::Overwrite));
        let otherwise = new.region(|new| push(new, Y, Mode::Read));
        WorkOp::Branch(Box::new(Branch { condition: Term::Number(1.into()), then, otherwise }))
    });
    push(&mut new, X, Mode::Read);
    new.finish()
}

#[test]
fn a_branch_sums_the_accesses_of_its_arms_and_overwrites_nothing_for_certain() {
    let expected = [
        Access::new(FLAG, Mode::Read, 0..1),
        Access::new(X, Mode::Write, 0..8),
        Access::new(Y, Mode::Read, 0..8),
    ];
    assert_eq!(branching().summed_accesses(BRANCH), expected);
}

#[test]
fn what_only_one_arm_overwrites_is_still_needed() {
    assert_eq!(liveness::needed(&branching()), [FLAG, X].into_iter().collect());
}

#[test]
fn rewriting_the_blocks_keeps_the_regions_around_them() {
    let old = branching();
    let mut new = Rewriter::new(&old);
    new.rewrite_blocks(|new, nodes| {
        new.keep_all(&nodes);
        new.keep_all(&nodes);
    });
    let doubled = new.finish();
    assert_eq!(doubled.blocks(), [0..2, 3..5, 5..7, 7..9]);
    assert_eq!(doubled.summed_accesses(WorkId(2)), old.summed_accesses(BRANCH));
}
