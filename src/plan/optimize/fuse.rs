//! Joins kernels that are linked only element by element into one launch.
//!
//! Every group has a depth, and each edge between groups leads deeper, so they make no cycle. A node
//! joins the groups of its predecessors if they are, or can still be moved, at its own depth.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::c::{Asks, Reason};
use super::dag::Dag;
use super::wide::{Stage, Wide};
use super::{Home, Optimizer, batch, rewrite_blocks};
use crate::graph::{Access, Argument, BufferIndex, Declarations, Launch, Mode, NodeId, Op, Pattern};
use crate::plan::eligible::Eligibility;
use crate::plan::layout::touches_data;
use crate::plan::liveness;
use crate::plan::stages::{blocks, stages};
use crate::plan::work::{Rewriter, Work};
use crate::types::Adjacency;

/// More stages than this gain little, and cost registers and time to build.
const MAX_STAGES: usize = 32;

/// A node that might be fused.
struct Member {
    stage: Stage,
    home: Home,
    brief: bool,
    /// The vertices that fire callbacks when it ends.
    watchers: SmallVec<[u32; 2]>,
}

#[derive(Default)]
struct Group {
    vertices: Vec<u32>,
    depth: u32,
    /// Whether a vertex outside waits for it, so that its depth is final.
    sealed: bool,
}

struct Block<'w> {
    data: &'w Declarations,
    dag: Dag,
    members: Vec<Option<Result<Member, Reason>>>,
    /// For each vertex, the last vertex of its group.
    groups: Vec<u32>,
    most_arguments: usize,
    most_bytes: usize,
}

/// Also returns what each fused node of the new work consists of.
pub(super) fn fuse(optimizer: &mut Optimizer<'_>, work: &Work) -> (Option<Work>, FxHashMap<NodeId, Wide>) {
    let (data, mut fused) = (work.data(), FxHashMap::default());
    let judge = optimizer.judge(data);
    let most_bytes = optimizer.bytes_per_launch(data);
    let found =
        blocks(&stages(data)).into_iter().map(|nodes| Block::new(optimizer, work, &judge, nodes, most_bytes));
    let found: Vec<_> = found.collect();
    if found.iter().all(Option::is_none) {
        return (None, fused);
    }
    let scratch = liveness::scratch(work);
    let new = rewrite_blocks(work, |new, index, nodes| match &found[index] {
        Some(block) => block.emit(optimizer, work, new, &scratch, &mut fused),
        None => nodes.for_each(|id| _ = new.keep(NodeId(id))),
    });
    (Some(new.finish()), fused)
}

fn is_element(access: &Access) -> bool {
    access.pattern() == Some(Pattern::Element)
}

impl<'w> Block<'w> {
    /// `None` if nothing in it is fused.
    fn new(
        optimizer: &mut Optimizer<'_>,
        work: &'w Work,
        judge: &Eligibility<'_>,
        nodes: Range<u32>,
        most_bytes: usize,
    ) -> Option<Self> {
        let data = work.data();
        let wanted = |id: NodeId| data.node(id).launch().filter(|_| data.accesses(id).iter().any(is_element));
        nodes.clone().filter_map(|id| wanted(NodeId(id))).nth(1)?;
        let dag = Dag::new(data, nodes);
        let succs = dag.preds.reversed();
        let mut member = |vertex, id, launch| {
            let stage = Stage::new(&mut optimizer.callees, data, id, launch)?;
            if stage.callee.kernel.cooperates {
                return Err("its kernel uses barriers or local memory".to_owned());
            }
            let home = Home::of(judge, id).ok_or("no one device can run it")?;
            let brief = !stage.callee.kernel.loops && data.node(id).options().cost_us.is_none();
            Ok(Member { stage, home, brief, watchers: watchers(data, &dag, &succs, vertex) })
        };
        let members = dag.vertices().map(|vertex| {
            let id = dag.node(vertex)?;
            Some(member(vertex, id, wanted(id)?))
        });
        let (members, groups) = (members.collect(), dag.vertices().collect());
        let mut block =
            Self { data, dag, members, groups, most_arguments: optimizer.argument_bytes(), most_bytes };
        let refusals = block.group();
        let batched = block.leave_narrow_ones_to_batching(optimizer);
        for (vertex, other, why) in refusals {
            let ids = [vertex, other].map(|vertex| block.dag.node(vertex).expect("members are nodes"));
            let launch = data.node(ids[1]).launch().expect("members are kernels");
            if block.groups[vertex as usize] != block.groups[other as usize] && !batched[vertex as usize] {
                optimizer.notes.say(work, ids[0], format!("not fused with `{}`: {why}", launch.kernel));
            }
        }
        block.dag.vertices().any(|vertex| block.groups[vertex as usize] != vertex).then_some(block)
    }

    fn member(&self, vertex: u32) -> Option<&Member> {
        self.members[vertex as usize].as_ref()?.as_ref().ok()
    }

    /// Returns each vertex that could not join a predecessor, with that and the reason.
    fn group(&mut self) -> Vec<(u32, u32, Reason)> {
        let (mut all, mut refusals) = (Vec::<Group>::new(), Vec::new());
        for vertex in self.dag.vertices() {
            // Each group that it waits for, with one predecessor in it. The deepest come first.
            let preds = self.dag.preds.row(vertex).iter();
            let mut before: Vec<_> = preds.map(|&pred| (self.groups[pred as usize] as usize, pred)).collect();
            before.sort_unstable_by_key(|&(group, _)| std::cmp::Reverse((all[group].depth, group)));
            before.dedup_by_key(|(group, _)| *group);
            let (mut vertices, mut joined) = (vec![vertex], Vec::new());
            for &(group, pred) in before.iter().take(MAX_STAGES) {
                let [Some(own), Some(other)] = [vertex, pred].map(|each| &self.members[each as usize]) else {
                    continue;
                };
                let mut together = [&all[group].vertices[..], &vertices].concat();
                together.sort_unstable();
                let watched = all[group].vertices.iter().any(|&each| self.delays(vertex, each));
                match (own, other) {
                    (Err(why), _) => Err(why.clone()),
                    (_, Err(why)) => Err(format!("of that node, {why}")),
                    _ if watched && before.len() > 1 => Err("that would delay a callback".into()),
                    _ => self.check(&together),
                }
                .map(|_| (vertices = together, joined.push(group)))
                .map_err(|why| refusals.push((vertex, pred, why)))
                .ok();
            }
            let depth = |joined: &[usize]| {
                let each =
                    |&(group, _): &(usize, u32)| all[group].depth + u32::from(!joined.contains(&group));
                before.iter().map(each).max().unwrap_or(0)
            };
            while let Some(at) =
                joined.iter().position(|&each| all[each].sealed && all[each].depth < depth(&joined))
            {
                let left = &all[joined.swap_remove(at)].vertices;
                vertices.retain(|each| !left.contains(each));
                refusals.push((vertex, left[0], "another node may have to run between them".into()));
            }
            if !joined.is_empty() && self.check(&vertices).is_err() {
                (vertices, joined) = (vec![vertex], Vec::new());
            }
            let (depth, sealed) = (depth(&joined), joined.iter().any(|&group| all[group].sealed));
            // An edge between two of the joined groups stays inside, but sealing too much is harmless.
            before.iter().for_each(|&(group, _)| all[group].sealed = true);
            vertices.iter().for_each(|&each| self.groups[each as usize] = vertex);
            all.push(Group { vertices, depth, sealed });
        }
        refusals
    }

    /// Whether a callback waits for `watched` but not for `other`.
    fn delays(&self, other: u32, watched: u32) -> bool {
        let (Some(other), Some(watched)) = (self.member(other), self.member(watched)) else { return false };
        watched.watchers.iter().any(|watcher| !other.watchers.contains(watcher))
    }

    /// Returns which of the vertices leads, if they can be one launch.
    fn check(&self, vertices: &[u32]) -> Result<usize, Reason> {
        let members: Vec<_> = vertices.iter().filter_map(|&vertex| self.member(vertex)).collect();
        let mut buffers = BTreeMap::<BufferIndex, (usize, bool, bool, usize)>::new();
        for member in &members {
            let accesses = &member.stage.accesses;
            for (index, access) in
                accesses.iter().enumerate().filter(|each| self.data.buffer(each.1.buffer).len > 0)
            {
                let (users, written, scattered, lanes) =
                    buffers.entry(access.buffer).or_insert((0, false, false, access.lanes()));
                *users +=
                    usize::from(accesses[..index].iter().all(|earlier| earlier.buffer != access.buffer));
                (*written, *scattered) = (
                    *written || access.mode.writes(),
                    *scattered || !is_element(access) || access.lanes() != *lanes,
                );
            }
        }
        if let Some((&buffer, _)) = buffers.iter().find(|(_, each)| each.0 > 1 && each.1 && each.2) {
            return Err(format!(
                "they do not both use `{}` element by element",
                self.data.buffer_name(buffer)
            ));
        }
        let size = |argument: &Argument| match argument {
            Argument::Bytes(bytes) => 2 * bytes.len(),
            Argument::Scalar(scalar) if scalar.lanes.len() > 1 => 16 * scalar.lanes.len(),
            _ => 8,
        };
        let arguments: usize = members.iter().flat_map(|each| &each.stage.launch.arguments).map(size).sum();
        let bytes =
            buffers.keys().fold(0, |sum: usize, &each| sum.saturating_add(self.data.buffer(each).bytes()));
        let images = buffers.keys().filter(|&&each| self.data.buffer(each).image().is_some()).count();
        let earlier = &vertices[..vertices.len() - 1];
        let slow = |(&other, member): (&u32, &&Member)| {
            !member.brief && earlier.iter().any(|&each| self.delays(other, each))
        };
        if members.iter().any(|member| member.home != members[0].home) {
            Err("their devices or priorities differ".into())
        } else if members.len() > MAX_STAGES
            || images > 8
            || arguments + 16 * buffers.len() + 64 > self.most_arguments
        {
            Err("the fused kernel would be too large".into())
        } else if bytes > self.most_bytes {
            Err("memory is too short to hold the buffers of both".into())
        } else if vertices.iter().zip(&members).any(slow) {
            Err("that would delay a callback".into())
        } else {
            let leads = |lead: &&Member| members.iter().all(|each| covers(&lead.stage.launch, &each.stage));
            let specific = |(_, lead): &(usize, &&Member)| lead.stage.launch.local.is_empty();
            let lead = members.iter().enumerate().filter(|(_, lead)| leads(lead)).min_by_key(specific);
            lead.map(|lead| lead.0).ok_or_else(|| "their launches differ in shape".into())
        }
    }

    /// Several narrow launches are better batched, which a fused kernel cannot be. Returns which
    /// vertices that affects.
    fn leave_narrow_ones_to_batching(&mut self, optimizer: &mut Optimizer<'_>) -> Vec<bool> {
        let narrow = |id: &Option<NodeId>| id.is_some_and(|id| batch::takes(optimizer, self.data, id));
        let mut narrow: Vec<_> = self.dag.nodes.iter().map(narrow).collect();
        let wide: FxHashSet<_> =
            (0..narrow.len()).filter(|&each| !narrow[each]).map(|each| self.groups[each]).collect();
        narrow.iter_mut().zip(&self.groups).for_each(|(narrow, group)| *narrow = !wide.contains(group));
        let launches =
            self.dag.vertices().filter(|&each| narrow[each as usize] && self.groups[each as usize] == each);
        if launches.count() < 2 || optimizer.always_splits() {
            return vec![false; narrow.len()];
        }
        self.dag
            .vertices()
            .filter(|&each| narrow[each as usize])
            .for_each(|each| self.groups[each as usize] = each);
        narrow
    }

    fn emit(
        &self,
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        new: &mut Rewriter<'_>,
        scratch: &[bool],
        fused: &mut FxHashMap<NodeId, Wide>,
    ) {
        let (data, order) = (self.data, self.dag.contract(&self.groups));
        let ids = |vertices: &[u32]| {
            vertices.iter().filter_map(|&vertex| self.dag.node(vertex)).collect::<Vec<_>>()
        };
        let (mut live, mut dead) = (FxHashSet::default(), Vec::new());
        for ids in order.rows().rev().map(ids) {
            let buffers = ids.iter().flat_map(|&id| data.accesses(id)).map(|access| access.buffer);
            dead.push(buffers.filter(|buffer| scratch[buffer.index()] && !live.contains(buffer)).collect());
            for &id in ids.iter().rev().filter(|&&id| touches_data(data.node(id))) {
                let all = |each: &&Access| {
                    each.mode == Mode::Overwrite && each.range().len() == data.buffer(each.buffer).len
                };
                data.accesses(id).iter().filter(all).for_each(|access| _ = live.remove(&access.buffer));
                live.extend(
                    data.accesses(id)
                        .iter()
                        .filter(|each| each.mode.needs_contents())
                        .map(|each| each.buffer),
                );
            }
        }
        for (vertices, dead) in order.rows().zip(dead.into_iter().rev()) {
            let ids = ids(vertices);
            if ids.len() < 2 {
                ids.into_iter().for_each(|id| _ = new.keep(id));
                continue;
            }
            let members = || vertices.iter().filter_map(|&vertex| self.member(vertex));
            let lead = self.check(vertices).expect("every group was checked");
            let wide = Wide { stages: members().map(|member| member.stage.clone()).collect(), lead, dead };
            let (op, accesses) = wide.node(data, None, &mut optimizer.generated);
            let cost = ids.iter().filter_map(|&id| data.node(id).options().cost_us).reduce(|a, b| a + b);
            let home = members().next().expect("a group has members").home;
            fused.insert(new.push(op, home.options(cost), accesses, &ids), wide);
            optimizer.notes.say(work, ids[0], format!("fused into one launch of {} kernels", ids.len()));
        }
    }
}

/// Whether a stage can run within this launch, its other work items skipping it, and not notice.
fn covers(lead: &Launch, stage: &Stage) -> bool {
    let own = &stage.launch;
    let offset = |launch: &Launch, axis| launch.offset.get(axis).copied().unwrap_or(0);
    own.global.len() == lead.global.len()
        && (0..own.global.len())
            .all(|axis| offset(own, axis) == offset(lead, axis) && own.global[axis] <= lead.global[axis])
        && match stage.callee.kernel.asks {
            Asks::GlobalId => true,
            Asks::Size => own.global == lead.global,
            Asks::Groups => own.global == lead.global && own.local == lead.local,
        }
}

/// The vertices that fire callbacks after this one, directly or through a join.
fn watchers(data: &Declarations, dag: &Dag, succs: &Adjacency, vertex: u32) -> SmallVec<[u32; 2]> {
    let joins = succs.row(vertex).iter().filter(|&&succ| dag.node(succ).is_none());
    let after =
        succs.row(vertex).iter().chain(joins.flat_map(|&join| succs.row(join).iter().take(MAX_STAGES)));
    after
        .copied()
        .filter(|&succ| dag.node(succ).is_some_and(|id| matches!(data.node(id).op, Op::Notify(_))))
        .collect()
}
