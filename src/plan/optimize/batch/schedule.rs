//! Cuts a cluster into launches, each launch into work-groups, and each of those into phases.
//!
//! Work-groups cannot wait for each other, so tasks that depend on each other within a launch share
//! one. It runs them level by level, with a barrier after each phase. A level starts a new launch when
//! spreading it over the device saves more than a launch costs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::pack::Packs;
use super::task::{Clustering, SmallLaunch, varying};
use crate::plan::DeviceDescription;
use crate::types::{Adjacency, DeviceKind};

/// A launch cannot be cancelled, and a display's watchdog ends a long one. So a launch holds at most this
/// many tasks in a row that may be slow, or this many microseconds of those whose times are known.
const MAX_SLOW_IN_A_ROW: usize = 8;
const MAX_US: f64 = 20e3;

/// What one launch may use.
pub(super) struct Limits {
    /// Allocations, and also scalars that can change.
    pub arguments: usize,
    pub bytes: usize,
}

/// One launch.
pub(super) struct Round<'b> {
    /// In an order in which they could run.
    pub tasks: Vec<&'b SmallLaunch<'b>>,
    /// The phases of each work-group.
    pub groups: Vec<Vec<Phase<'b>>>,
    /// Microseconds, if that is known well enough to give as a hint.
    pub cost: Option<f64>,
}

/// Tasks that run at once.
pub(super) struct Phase<'b> {
    pub tasks: Vec<&'b SmallLaunch<'b>>,
    /// Each has this power of two of work items. `None` if one has the whole group.
    pub shift: Option<u32>,
}

/// A cluster, with its vertices sorted by level and numbered from 0.
struct Cluster<'b, 'd> {
    /// `None` for a join.
    tasks: Vec<Option<&'b SmallLaunch<'b>>>,
    levels: Vec<u32>,
    preds: Adjacency,
    device: &'d DeviceDescription,
    size: usize,
}

/// `size` is that of the work-groups.
pub(super) fn rounds<'b>(
    block: &'b Clustering<'b>,
    vertices: &[u32],
    device: &DeviceDescription,
    size: usize,
    packs: &Packs<'_>,
    limits: &Limits,
) -> Vec<Round<'b>> {
    let cluster = Cluster::new(block, vertices, device, size);
    let mut rounds = Vec::new();
    let mut start = 0;
    while start < cluster.tasks.len() {
        let cut = cluster.cut(start);
        while start < cut {
            let end =
                start + cluster.fitting(start..cut, packs, limits).min(cluster.short_enough(start..cut));
            rounds.push(cluster.round(start..end));
            start = end;
        }
    }
    rounds.retain(|round| !round.tasks.is_empty());
    rounds
}

impl<'b, 'd> Cluster<'b, 'd> {
    fn new(block: &'b Clustering<'b>, vertices: &[u32], device: &'d DeviceDescription, size: usize) -> Self {
        let mut levels = Vec::<u32>::new();
        let mut preds = Adjacency::default();
        for &vertex in vertices {
            let inside = block.dag.preds(vertex).filter_map(|pred| vertices.binary_search(&pred).ok());
            let row = preds.push(inside.map(|pred| pred as u32));
            // A join shares the level of those that wait for it.
            let after = |&pred: &u32| {
                levels[pred as usize] + u32::from(block.task(vertices[pred as usize]).is_some())
            };
            levels.push(preds.row(row).iter().map(after).max().unwrap_or(0));
        }
        let mut order: Vec<_> = (0..vertices.len()).collect();
        order.sort_by_key(|&index| levels[index]);
        let (mut ranks, mut sorted) = (vec![0; order.len()], Adjacency::default());
        (0..).zip(&order).for_each(|(rank, &index)| ranks[index] = rank);
        for &index in &order {
            sorted.push(preds.row(index as u32).iter().map(|&pred| ranks[pred as usize]));
        }
        let tasks = order.iter().map(|&index| block.task(vertices[index])).collect();
        Self {
            tasks,
            levels: order.iter().map(|&index| levels[index]).collect(),
            preds: sorted,
            device,
            size,
        }
    }

    /// The work items that a task takes of its group.
    fn width(&self, task: &SmallLaunch<'_>) -> usize {
        task.group().unwrap_or(task.launch.work_items().next_power_of_two()).min(self.size)
    }

    /// The time that a task takes of its group, if there are enough others to fill that.
    fn load(&self, task: &SmallLaunch<'_>) -> f64 {
        let at_once = if self.device.kind == DeviceKind::Gpu { self.size / self.width(task) } else { 1 };
        task.cost / at_once as f64
    }

    /// The predecessors of a vertex from `start` on.
    fn preds_from(&self, vertex: usize, start: usize) -> impl Iterator<Item = usize> {
        self.preds.row(vertex as u32).iter().map(|&pred| pred as usize).filter(move |&pred| pred >= start)
    }

    /// Where the launch that starts at this vertex should end.
    fn cut(&self, start: usize) -> usize {
        let units = f64::from(self.device.capabilities.compute_units);
        // The sets of vertices that must share a group, and the load of each.
        let mut sets = UnionFind::<usize>::new_empty();
        let mut loads = Vec::new();
        let mut level = start..start;
        let mut time = 0.0;
        let mut total = 0.0;
        while level.end < self.tasks.len() {
            let rest = &self.levels[level.end..];
            level = level.end..level.end + rest.partition_point(|&each| each == rest[0]);
            for vertex in level.clone() {
                let own = sets.new_set();
                loads.push(0.0);
                for pred in self.preds_from(vertex, start) {
                    let roots = [own, pred - start].map(|each| sets.find_mut(each));
                    if sets.union(roots[0], roots[1]) {
                        loads[sets.find_mut(own)] = loads[roots[0]] + loads[roots[1]];
                    }
                }
            }
            let mut added = FxHashMap::<usize, f64>::default();
            let mut slowest = 0.0_f64;
            for (vertex, task) in level.clone().filter_map(|vertex| Some((vertex, self.tasks[vertex]?))) {
                *added.entry(sets.find_mut(vertex - start)).or_default() += self.load(task);
                slowest = slowest.max(task.cost);
            }
            let work: f64 = added.values().sum();
            total += work;
            let mut longer = (total / units).max(time + slowest);
            for (root, load) in added {
                loads[root] += load;
                longer = longer.max(loads[root]).max(time + load);
            }
            let anew = time + self.device.speed.launch_us + slowest.max(work / units);
            if level.start > start && longer > anew {
                return level.start;
            }
            time = longer;
        }
        self.tasks.len()
    }

    /// How many of these vertices one launch can take; at least one.
    fn fitting(&self, vertices: std::ops::Range<usize>, packs: &Packs<'_>, limits: &Limits) -> usize {
        let mut memories = FxHashSet::default();
        let mut scalars = Vec::new();
        let mut bytes = 0_usize;
        let fits = |task: &&Option<&'b SmallLaunch<'b>>| {
            let Some(task) = task else { return true };
            for access in
                packs.work.accesses(task.id).iter().filter(|each| packs.work.buffer(each.buffer).len > 0)
            {
                if memories.insert(packs.locate(access.buffer).0) {
                    bytes = bytes.saturating_add(
                        packs.work.buffer(access.buffer).bytes()
                            + self.device.capabilities.sub_buffer_alignment,
                    );
                }
            }
            for scalar in varying(task) {
                if !scalars.contains(&scalar) {
                    scalars.push(scalar);
                }
            }
            memories.len().max(scalars.len()) <= limits.arguments && bytes <= limits.bytes
        };
        self.tasks[vertices].iter().take_while(fits).count().max(1)
    }

    /// How many of these vertices one launch can take before it might last too long; at least one.
    fn short_enough(&self, vertices: std::ops::Range<usize>) -> usize {
        let units = (self.device.capabilities.compute_units as usize).max(1);
        // Only a GPU has a watchdog. Elsewhere a wide level may take as long as one wide kernel would.
        let is_watched = self.device.kind == DeviceKind::Gpu;
        let mut slow_levels = FxHashSet::default();
        let mut slow_tasks = 0;
        let mut load = 0.0;
        let fits = |&vertex: &usize| {
            let Some(task) = self.tasks[vertex] else { return true };
            if task.may_be_slow {
                slow_levels.insert(self.levels[vertex]);
                slow_tasks += usize::from(is_watched);
            }
            load += self.load(task);
            slow_levels.len() <= MAX_SLOW_IN_A_ROW
                && slow_tasks <= MAX_SLOW_IN_A_ROW * units
                && load <= MAX_US * units as f64
        };
        vertices.take_while(fits).count().max(1)
    }

    fn round(&self, vertices: std::ops::Range<usize>) -> Round<'b> {
        let start = vertices.start;
        let mut sets = UnionFind::new(vertices.len());
        for vertex in vertices.clone() {
            self.preds_from(vertex, start).for_each(|pred| _ = sets.union(vertex - start, pred - start));
        }
        let tasks = || vertices.clone().filter_map(|vertex| Some((vertex, self.tasks[vertex]?)));
        let mut loads = BTreeMap::<usize, f64>::new();
        tasks().for_each(|(vertex, task)| {
            *loads.entry(sets.find_mut(vertex - start)).or_default() += self.load(task)
        });

        // The longest chains of work first, each to the group that has least so far.
        let mut loads: Vec<_> = loads.into_iter().collect();
        loads.sort_by(|a, b| b.1.total_cmp(&a.1));
        let crowded = tasks().all(|(_, task)| self.width(task) < self.size);
        let count =
            loads.len().min(self.device.capabilities.compute_units as usize * if crowded { 1 } else { 8 });
        let mut lightest: BinaryHeap<_> = (0..count).map(|group| Reverse((0_u64, group))).collect();
        let mut homes = vec![0; vertices.len()];
        for (root, load) in loads {
            let mut top = lightest.peek_mut().expect("there is a group");
            homes[root] = top.0.1;
            top.0.0 += 1 + (load * 1e6) as u64;
        }
        let mut members = vec![Vec::new(); count];
        tasks().for_each(|(vertex, task)| {
            members[homes[sets.find_mut(vertex - start)]].push((self.levels[vertex], task))
        });
        let groups: Vec<_> = members.iter_mut().map(|members| self.phases(members)).collect();

        let time = |phase: &Phase<'_>| {
            let slowest = phase.tasks.iter().map(|task| task.cost).fold(0.0, f64::max);
            phase.tasks.iter().map(|task| self.load(task)).sum::<f64>().max(slowest)
        };
        let longest = groups.iter().map(|phases| phases.iter().map(time).sum()).fold(0.0, f64::max);
        let known = longest > self.device.speed.launch_us || tasks().all(|(_, task)| task.brief);
        Round { tasks: tasks().map(|(_, task)| task).collect(), groups, cost: known.then_some(longest) }
    }

    /// Work items that run in step then mostly have the same kernel.
    fn phases(&self, members: &mut [(u32, &'b SmallLaunch<'b>)]) -> Vec<Phase<'b>> {
        members.sort_by_key(|&(level, task)| (level, Reverse(self.width(task)), task.callee.index));
        let mut phases = Vec::new();
        for mut level in members.chunk_by(|a, b| a.0 == b.0) {
            while let Some(&(_, widest)) = level.first() {
                let (tasks, rest) = level.split_at((self.size / self.width(widest)).min(level.len()));
                // The fewer the tasks, the further apart they lie.
                let shift = (tasks.len() > 1).then(|| (self.size / tasks.len()).ilog2());
                phases.push(Phase { tasks: tasks.iter().map(|&(_, task)| task).collect(), shift });
                level = rest;
            }
        }
        phases
    }
}
