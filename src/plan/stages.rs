//! The control flow of a plan: straight runs of nodes, called blocks, and the loops and branches
//! around them. Stages run one after another; the nodes of one block overlap freely.

use std::ops::Range;

use crate::graph::{Declarations, NodeId, Op};

#[derive(Clone, Debug)]
pub(crate) enum Stage {
    /// These nodes of the work, none of which is a bracket.
    Block(Range<u32>),
    /// The loop or branch that `node` opens. Only an `if` has an `otherwise`.
    Scope { node: NodeId, body: Vec<Stage>, otherwise: Vec<Stage> },
}

pub(super) fn stages(data: &Declarations) -> Vec<Stage> {
    if data.is_known_plain() && !data.nodes.is_empty() {
        return vec![Stage::Block(0..data.nodes.len() as u32)];
    }
    sequence(data, &mut 0).0
}

/// Reads stages up to the next unmatched `Else` or `End`, and says whether it was `Else`.
fn sequence(data: &Declarations, next: &mut u32) -> (Vec<Stage>, bool) {
    let mut stages = Vec::new();
    loop {
        let rest = &data.nodes[*next as usize..];
        let plain =
            rest.iter().take_while(|node| !matches!(node.op, Op::Begin(_) | Op::Else | Op::End)).count();
        let node = NodeId(*next + plain as u32);
        if plain > 0 {
            stages.push(Stage::Block(*next..node.0));
        }
        *next = node.0 + 1;
        match rest.get(plain).map(|bracket| &bracket.op) {
            Some(Op::Begin(_)) => {
                let (body, divided) = sequence(data, next);
                let otherwise = if divided { sequence(data, next).0 } else { Vec::new() };
                stages.push(Stage::Scope { node, body, otherwise });
            }
            bracket => return (stages, matches!(bracket, Some(Op::Else))),
        }
    }
}

/// Every block in declaration order.
pub(crate) fn blocks(stages: &[Stage]) -> Vec<Range<u32>> {
    let each = |stage: &Stage| match stage {
        Stage::Block(nodes) => vec![nodes.clone()],
        Stage::Scope { body, otherwise, .. } => [blocks(body), blocks(otherwise)].concat(),
    };
    stages.iter().flat_map(each).collect()
}
