//! Cuts one host's portion out of a block that spans several.
//!
//! A transfer between hosts becomes two *halves*, a send and a receive. Any other need that crosses
//! hosts becomes a message without data, unless a chain of transfers already implies it.
//!
//! Invariant: every host cuts the same block alike, so each message has one sender and one receiver.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::sequence::sequence;
use crate::plan::block::{Action, Block, Step};
use crate::plan::layout::Arrangement;
use crate::types::{Adjacency, Site};

/// The search for a chain of transfers gives up after this many, which costs only a message.
const MOST_VISITS: usize = 64;

/// What a step of a portion does. Hosts are named by rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    /// What its action says.
    Own,
    /// Sends its transfer's data.
    Send(u16),
    Receive(u16),
    /// Says that another step is over.
    Tell(u16),
    /// Waits to be told.
    Hear,
}

/// How the steps of one host's block relate to the whole.
pub(crate) struct Portion {
    pub whole: Arc<Block>,
    /// By step: its duty, and the half of a step of the whole that it does or is about.
    pub duties: Vec<(Duty, Half)>,
    /// The step that waits for each message, by the half that the message is about.
    pub listeners: FxHashMap<Half, u32>,
}

/// A step of the whole block, or the sending side of one. The order is topological.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Half(u32);

impl Half {
    fn main(step: u32) -> Self {
        Self(2 * step + 1)
    }

    fn sending(step: u32) -> Self {
        Self(2 * step)
    }

    pub fn step(self) -> u32 {
        self.0 / 2
    }

    fn is_main(self) -> bool {
        self.0 % 2 == 1
    }
}

impl Portion {
    /// The step of the whole that is over when this one is, if any.
    pub fn completes(&self, step: u32) -> Option<u32> {
        let (duty, half) = self.duties[step as usize];
        matches!(duty, Duty::Own | Duty::Receive(_)).then_some(half.step())
    }
}

struct HalfSteps<'a> {
    arrangement: Arrangement<'a>,
    block: &'a Block,
}

impl HalfSteps<'_> {
    fn step(&self, half: Half) -> &Step {
        &self.block.steps[half.step() as usize]
    }

    fn of(&self, step: u32) -> SmallVec<[Half; 2]> {
        match self.sender(step) {
            Some(_) => smallvec![Half::sending(step), Half::main(step)],
            None => smallvec![Half::main(step)],
        }
    }

    fn sender(&self, step: u32) -> Option<u16> {
        let Action::Transfer(index) = self.block.steps[step as usize].action else { return None };
        let transfer = &self.block.transfers[index as usize];
        match (transfer.from, transfer.to) {
            (Some(Site::Host(from)), Site::Host(_)) => Some(from),
            _ => None,
        }
    }

    fn rank(&self, half: Half) -> u16 {
        let sender = self.sender(half.step()).filter(|_| !half.is_main());
        sender.unwrap_or_else(|| self.arrangement.machine.rank_of(self.step(half).site))
    }

    /// Whether it may stand for steps on any host.
    fn is_join(&self, step: u32) -> bool {
        match self.block.steps[step as usize].action {
            Action::Run(node) => self.arrangement.work.node(node).op.only_waits(),
            action => action == Action::Join,
        }
    }

    /// A conflict with a transfer is over one host's memory, and concerns only the half there.
    fn needs(&self, half: Half) -> SmallVec<[Half; 8]> {
        let step = half.step();
        let rank = self.rank(half);
        let ours = self.of(step);
        let mut needs: SmallVec<[Half; 8]> = ours.iter().copied().filter(|&other| other < half).collect();
        for &need in self.block.needs.row(step) {
            let at = |rank| self.of(need).into_iter().find(|&theirs| self.rank(theirs) == rank);
            if self.is_join(step) || self.is_join(need) {
                needs.push(Half::main(need));
            } else if let Some(here) = at(rank) {
                needs.push(here);
            } else if ours.iter().all(|&our| at(self.rank(our)).is_none()) {
                needs.push(Half::main(need));
            }
        }
        needs
    }

    /// Whether a chain of transfers leads from `need` to one of `needs`.
    fn is_implied(&self, need: Half, needs: &[Half]) -> bool {
        let carries = |half: &Half| *half > need && matches!(self.step(*half).action, Action::Transfer(_));
        let mut open: SmallVec<[Half; 8]> = needs.iter().copied().filter(carries).collect();
        for _ in 0..MOST_VISITS {
            let Some(next) = open.pop() else { return false };
            let before = self.needs(next);
            if before.contains(&need) {
                return true;
            }
            open.extend(before.into_iter().filter(carries));
        }
        false
    }
}

#[derive(Default)]
struct PortionSteps {
    steps: Vec<Step>,
    needs: Adjacency,
    duties: Vec<(Duty, Half)>,
}

impl PortionSteps {
    fn push(&mut self, step: Step, duty: Duty, half: Half, mut needs: Vec<u32>) -> u32 {
        needs.sort_unstable();
        needs.dedup();
        self.steps.push(step);
        self.duties.push((duty, half));
        self.needs.push(needs)
    }
}

/// The steps of `whole` that one host runs, as a block of their own that always has a sequence.
pub(crate) fn portion(arrangement: Arrangement<'_>, whole: Block, rank: u16) -> (Block, Portion) {
    let halves = HalfSteps { arrangement, block: &whole };
    let mut cut = PortionSteps::default();
    let site = Site::Host(rank);
    let message = Step { action: Action::Join, site, located: Step::AS_DECLARED, elided: false };
    let mut own = FxHashMap::<Half, u32>::default();
    let mut listeners = FxHashMap::default();
    let mut told = FxHashSet::default();
    let steps = (0..).zip(&whole.steps).filter(|(_, step)| !step.elided);
    for half in steps.flat_map(|(id, _)| halves.of(id)) {
        let there = halves.rank(half);
        let needs = halves.needs(half);
        let mut local = Vec::new();
        for &need in needs.iter().filter(|need| need.step() != half.step()) {
            match (halves.rank(need) == rank, there == rank) {
                (true, true) => local.push(own[&need]),
                (false, false) => {}
                _ if halves.is_implied(need, &needs) => {}
                (false, true) => {
                    let hear = || cut.push(message, Duty::Hear, need, Vec::new());
                    local.push(*listeners.entry(need).or_insert_with(hear));
                }
                (true, false) if told.insert((need, there)) => {
                    cut.push(message, Duty::Tell(there), need, vec![own[&need]]);
                }
                (true, false) => {}
            }
        }
        if there == rank {
            let step = *halves.step(half);
            let id = half.step();
            let (step, duty) = match halves.sender(id) {
                None => (step, Duty::Own),
                Some(from) if half.is_main() => (step, Duty::Receive(from)),
                Some(_) => (Step { site, ..step }, Duty::Send(halves.rank(Half::main(id)))),
            };
            let step = cut.push(step, duty, half, local);
            own.insert(half, step);
            listeners.extend(matches!(duty, Duty::Receive(_)).then_some((Half::sending(id), step)));
        }
    }
    let mut block = Block {
        steps: cut.steps,
        needs: Arc::new(cut.needs),
        transfers: whole.transfers.clone(),
        located: whole.located.clone(),
        views: whole.views.clone(),
        sequence: None,
    };
    block.sequence = Some(sequence(arrangement, &block));
    (block, Portion { whole: Arc::new(whole), duties: cut.duties, listeners })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Graph;
    use crate::plan::{Machine, Options, Plan};

    /// The messages that each of two hosts sends or waits for.
    fn messages(graph: &Graph) -> [Vec<Duty>; 2] {
        let mut machine = Machine { hosts: 2, ..Machine::with_gpus(2) };
        machine.devices[1].host = 1;
        let plan = Plan::new(graph, &machine, &Options::new().optimize(false)).unwrap();
        let whole = crate::plan::lower::runs(plan.arrangement(), 1).next().unwrap().block;
        [0, 1].map(|rank| {
            let duties = portion(plan.arrangement(), whole.clone(), rank).1.duties.into_iter();
            duties.map(|(duty, _)| duty).filter(|&duty| duty != Duty::Own).collect()
        })
    }

    #[test]
    fn only_a_need_that_no_data_implies_costs_a_message_of_its_own() {
        let mut graph = Graph::new();
        let program = graph.edit().add_program("main".into(), "".into());
        let x = graph.buffer::<u32>("x", [8]);
        graph.kernel(program, "write").global([8]).args((x.overwrite(),)).device(0);
        graph.kernel(program, "read").global([8]).args((x.read(),)).device(1);
        assert_eq!(messages(&graph), [[Duty::Send(1)], [Duty::Receive(0)]]);

        graph.kernel(program, "write").global([8]).args((x.overwrite(),)).device(0);
        assert_eq!(messages(&graph), [[Duty::Send(1), Duty::Hear], [Duty::Receive(0), Duty::Tell(0)]]);
    }
}
