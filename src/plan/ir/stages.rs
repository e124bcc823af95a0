//! The control flow of a plan: straight runs of nodes, called blocks, and the loops and branches
//! around them. Stages run one after another; the nodes of one block overlap freely.

use std::ops::Range;

use crate::graph::{Declarations, NodeId, Op, Scope};

const MOST_AHEAD: u64 = 15;

#[derive(Clone, Debug)]
pub(crate) enum Stage {
    /// These nodes of the work, none of which is a bracket.
    Block(Range<u32>),
    /// The loop or branch that `node` opens. Only an `if` has an `otherwise`.
    Scope { node: NodeId, body: Vec<Stage>, otherwise: Vec<Stage> },
}

pub(crate) fn stages(data: &Declarations) -> Vec<Stage> {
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

/// Divides a loop's body into what does nothing once the flag is clear, and the rest. The optimiser
/// marks the first by a loop with the same counter.
pub(crate) fn guarded<'s>(
    data: &Declarations,
    counter: u32,
    body: &'s [Stage],
) -> (&'s [Stage], &'s [Stage]) {
    if let [Stage::Scope { node, body: rounds, .. }, rest @ ..] = body
        && let Op::Begin(scope) = &data.node(*node).op
        && matches!(**scope, Scope::Repeat { index, .. } if index == counter)
    {
        return (rounds, rest);
    }
    (&[], body)
}

/// How many guarded rounds may follow this one before the host sees the flag. A young loop goes less far
/// ahead, so that at most a fifth of its rounds are for nothing.
pub(crate) fn rounds_ahead(round: u64) -> u64 {
    (round / 4).min(MOST_AHEAD)
}

/// How often the host looks at the flag in so many guarded rounds.
pub(crate) fn looks(rounds: f64) -> f64 {
    let (mut round, mut looks) = (0, 0.0);
    while (round as f64) < rounds && rounds_ahead(round) < MOST_AHEAD {
        (round, looks) = (round + 1 + rounds_ahead(round), looks + 1.0);
    }
    looks + ((rounds - round as f64).max(0.0) / (1 + MOST_AHEAD) as f64).ceil()
}
