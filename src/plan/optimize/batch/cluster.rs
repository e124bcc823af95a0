//! Finds the sets of tasks that can run as a unit.
//!
//! A vertex is *heavy* if it may take long and is no task. Tasks have the same *colour* if they wait for
//! the same heavy vertices, so joining them makes none wait for anything slow. If any task may itself be
//! slow, the same heavy vertices must also wait for them, which keeps callbacks and host nodes prompt.
//! Depth grows with each change of colour along a path, so the clusters of equal colour and depth make
//! no cycle.

use petgraph::Direction;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::task::SmallLaunch;
use crate::plan::cost;
use crate::plan::dag::Dag;
use crate::plan::ir::{Work, WorkOp};
use crate::plan::optimize::home::Home;

/// A copy, fill or transfer of up to this many bytes is as quick as a launch.
const LIGHT_BYTES: usize = 256 << 10;
/// The most heavy vertices that a gate lists, and that a search visits. They keep this linear, and a miss
/// only parts a cluster.
const MAX_GATE: usize = 16;
const VISITS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Colour {
    gates: [u32; 2],
    home: Home,
    group: Option<usize>,
}

/// For each vertex, the first vertex of its cluster.
pub(super) fn clusters(work: &Work, dag: &Dag, tasks: &[Option<SmallLaunch<'_>>]) -> Vec<u32> {
    let heavy = |vertex: u32| {
        let Some(id) = dag.node(vertex).filter(|_| tasks[vertex as usize].is_none()) else { return false };
        match work.node(id).op {
            WorkOp::Nothing | WorkOp::Swap => false,
            WorkOp::Copy | WorkOp::CopyBox(_) | WorkOp::Fill(_) | WorkOp::Upload | WorkOp::Download => {
                work.accesses(id).iter().any(|access| cost::bytes(work, access) > LIGHT_BYTES)
            }
            _ => true,
        }
    };
    let before = Gates::find(dag, Direction::Incoming, dag.vertices(), heavy);
    let after = (tasks.iter().flatten().any(|task| !task.brief))
        .then(|| Gates::find(dag, Direction::Outgoing, dag.vertices().rev(), heavy));

    // A task that needs no particular work-group takes the size that most others near it need.
    let plain = |vertex: usize, task: &SmallLaunch<'_>| {
        let gates = [before[vertex], after.as_ref().map_or(0, |after| after[vertex])];
        Colour { gates, home: task.home, group: None }
    };
    let mut votes = FxHashMap::<_, usize>::default();
    let mut usual = FxHashMap::default();
    for (vertex, task) in tasks.iter().enumerate().filter_map(|(vertex, task)| Some((vertex, task.as_ref()?)))
    {
        let Some(size) = task.group() else { continue };
        let count = votes.entry((plain(vertex, task), size)).or_default();
        *count += 1;
        let best = usual.entry(plain(vertex, task)).or_insert((0, size));
        *best = (*count, size).max(*best);
    }

    let mut marks = Vec::<(u32, Option<Colour>)>::new();
    let mut firsts = FxHashMap::default();
    let mut cluster = |vertex: u32| {
        let preds = || dag.preds(vertex).map(|pred| marks[pred as usize]);
        let colour = match &tasks[vertex as usize] {
            Some(task) => {
                let plain = plain(vertex as usize, task);
                Some(Colour { group: task.group().or_else(|| Some(usual.get(&plain)?.1)), ..plain })
            }
            None if dag.node(vertex).is_none() => preds().max_by_key(|mark| mark.0).and_then(|mark| mark.1),
            None => None,
        };
        let depth = preds().map(|(depth, other)| depth + u32::from(other.is_none() || other != colour)).max();
        marks.push((depth.unwrap_or(0), colour));
        colour.map_or(vertex, |colour| *firsts.entry((depth.unwrap_or(0), colour)).or_insert(vertex))
    };
    dag.vertices().map(&mut cluster).collect()
}

/// A *gate* names the nearest heavy vertices that a vertex waits for.
#[derive(Default)]
struct Gates {
    sets: Vec<Vec<u32>>,
    ids: FxHashMap<Vec<u32>, u32>,
    /// For each vertex that a gate lists, its own gate.
    behind: FxHashMap<u32, u32>,
}

impl Gates {
    /// The gate of each vertex. `order` visits each after its neighbours in the direction `towards`.
    fn find(
        dag: &Dag,
        towards: Direction,
        order: impl Iterator<Item = u32>,
        heavy: impl Fn(u32) -> bool,
    ) -> Vec<u32> {
        let (mut gates, mut passed_on) = (Self::default(), vec![0; dag.len()]);
        gates.name(Vec::new());
        for vertex in order {
            let mut own: SmallVec<[u32; 8]> =
                dag.neighbours(vertex, towards).map(|other| passed_on[other as usize]).collect();
            own.retain(|gate| *gate != 0);
            own.sort_unstable();
            own.dedup();
            let mut gate = if own.len() > 1 { gates.merge(&own) } else { own.first().copied().unwrap_or(0) };
            if heavy(vertex) || gates.sets[gate as usize].len() > MAX_GATE {
                gates.behind.insert(vertex, gate);
                gate = gates.name(vec![vertex]);
            }
            passed_on[vertex as usize] = gate;
        }
        passed_on
    }

    fn name(&mut self, set: Vec<u32>) -> u32 {
        *self.ids.entry(set).or_insert_with_key(|set| {
            self.sets.push(set.clone());
            self.sets.len() as u32 - 1
        })
    }

    /// The union of some gates, less the vertices that a short search finds behind others.
    fn merge(&mut self, gates: &[u32]) -> u32 {
        let mut all: Vec<_> = gates.iter().flat_map(|&gate| &self.sets[gate as usize]).copied().collect();
        all.sort_unstable();
        all.dedup();
        let mut queue = all.clone();
        let mut implied = FxHashSet::default();
        let mut next = 0;
        while next < queue.len() && implied.len() < VISITS {
            let behind = &self.sets[self.behind[&queue[next]] as usize];
            queue.extend(behind.iter().take(VISITS).filter(|&&vertex| implied.insert(vertex)));
            next += 1;
        }
        all.retain(|vertex| !implied.contains(vertex));
        self.name(all)
    }
}
