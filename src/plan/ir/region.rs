//! The control flow of the work: regions, and the loops and branches that hold them.

use std::ops::Range;

use crate::graph::{Assignment, Term};

/// A node of the work. Ids follow the order of the program, and a loop or branch comes just before the
/// nodes inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WorkId(pub u32);

impl WorkId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Consecutive nodes of the work, by the numbers of their ids.
pub(crate) type NodeRange = Range<u32>;

pub(crate) fn ids(nodes: &NodeRange) -> impl DoubleEndedIterator<Item = WorkId> + Clone + use<> {
    nodes.clone().map(WorkId)
}

/// Blocks, loops and branches that run one after another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Region {
    /// No block is empty, and no two are next to each other.
    items: Vec<Item>,
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    /// Nodes that overlap as far as their accesses allow. None is a loop or branch.
    Block(NodeRange),
    /// A loop, a branch or an evaluation.
    Control(WorkId),
}

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    pub kind: LoopKind,
    /// How many rounds a `Repeat` takes, and the most that a `While` may.
    pub rounds: Term,
    /// The param that counts rounds from 0.
    pub counter: u32,
    /// The start of each round, if that does nothing once the flag is clear. It may then run several
    /// times before `body` runs once and the host looks at the flag. Only the `guard` pass fills it.
    pub guarded: Region,
    /// That of a `While` ends by bringing to the host the elements that its condition is known to read.
    pub body: Region,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LoopKind {
    Repeat,
    /// Goes on while its condition holds. With `starts_set`, the first test is known to pass.
    While {
        condition: Term,
        starts_set: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Branch {
    pub condition: Term,
    /// Runs if that holds.
    pub then: Region,
    pub otherwise: Region,
}

/// Works out the buffers' values that one of the user's nodes uses, and then runs it.
#[derive(Clone, Debug)]
pub(crate) struct Evaluate {
    pub assignments: Vec<Assignment>,
    /// That node, and whatever serves it.
    pub body: Region,
}

impl Region {
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Its nodes, if it is exactly one block.
    pub fn as_block(&self) -> Option<NodeRange> {
        match &self.items[..] {
            [Item::Block(nodes)] => Some(nodes.clone()),
            _ => None,
        }
    }

    /// Appends an item. A block that follows another becomes part of it.
    pub(super) fn push(&mut self, item: Item) {
        match (self.items.last_mut(), item) {
            (_, Item::Block(nodes)) if nodes.is_empty() => {}
            (Some(Item::Block(last)), Item::Block(nodes)) => last.end = nodes.end,
            (_, item) => self.items.push(item),
        }
    }
}

impl Loop {
    /// The most guarded rounds that follow one look at the flag. More would save little, and each may be
    /// wasted.
    const MOST_AHEAD: u64 = 15;

    pub fn is_while(&self) -> bool {
        matches!(self.kind, LoopKind::While { .. })
    }

    /// That of a `While`.
    pub fn condition(&self) -> Option<&Term> {
        match &self.kind {
            LoopKind::While { condition, .. } => Some(condition),
            LoopKind::Repeat => None,
        }
    }

    /// How many guarded rounds may follow this one before the host sees the flag. A young loop goes less
    /// far ahead, so that at most a fifth of its rounds are for nothing.
    pub fn rounds_ahead(round: u64) -> u64 {
        (round / 4).min(Self::MOST_AHEAD)
    }

    /// How often the host looks at the flag in so many guarded rounds.
    pub fn looks(rounds: f64) -> f64 {
        let mut round = 0;
        let mut early_looks = 0.0;
        while (round as f64) < rounds && Self::rounds_ahead(round) < Self::MOST_AHEAD {
            round += 1 + Self::rounds_ahead(round);
            early_looks += 1.0;
        }
        let remaining = (rounds - round as f64).max(0.0);
        early_looks + (remaining / (1 + Self::MOST_AHEAD) as f64).ceil()
    }
}
