//! Joins kernels that are linked only element by element into one launch.
//!
//! Every group has a depth, and each edge between groups leads deeper, so they make no cycle. A node
//! joins the groups of its predecessors if they are, or can still be moved, at its own depth.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::context::Optimizer;
use super::home::Home;
use super::refit::{Emitted, FusedLaunch, FusedStage, Fusions};
use super::wide::{Stage, StructId, Wide};
use super::{batch, flat, private};
use crate::clc::{Asks, Reason};
use crate::graph::{Access, Argument, BufferIndex, Launch, Mode};
use crate::plan::Machine;
use crate::plan::dag::Dag;
use crate::plan::ir::{Rewriter, Work, WorkId, WorkOp, ids, liveness};
use crate::plan::machine::eligible::Eligibility;
use crate::types::{DeviceKind, Division, ElementType};

/// More stages than this gain little, and cost registers and time to build.
const MAX_STAGES: usize = 32;
/// The most that have loops, and so may be slow. A launch cannot be cancelled, and a display's watchdog
/// ends a long one.
const MAX_SLOW_STAGES: usize = 8;
/// The fewest images that every device lets one kernel write.
const MAX_IMAGES: usize = 8;

/// A node that might be fused.
struct Member {
    stage: Stage,
    home: Home,
    brief: bool,
    /// The vertices that fire callbacks when it ends.
    watchers: SmallVec<[u32; 2]>,
}

#[derive(Default)]
struct FusedGroup {
    vertices: Vec<u32>,
    depth: u32,
    /// Whether a vertex outside waits for it, so that its depth is final.
    sealed: bool,
}

/// Why a vertex was not fused with another.
struct NotFused {
    vertex: u32,
    other: u32,
    why: Reason,
}

/// How the members of a group use one buffer.
struct Sharing {
    users: usize,
    written: bool,
    /// Whether a work item may reach another's elements.
    scattered: bool,
    /// Whether they may take its records for different types, which compilers assume not to alias.
    mixes_types: bool,
    /// Those of the first access.
    division: Option<Division>,
    seen_as: Option<StructId>,
}

struct Fusion<'w> {
    work: &'w Work,
    machine: &'w Machine,
    dag: Dag,
    members: Vec<Option<Result<Member, Reason>>>,
    /// For each vertex, the last vertex of its group.
    groups: Vec<u32>,
    most_arguments: usize,
    most_bytes: usize,
    is_resizable: bool,
}

#[derive(Default)]
pub(super) struct Fused {
    /// `None` if nothing is fused.
    pub work: Option<Work>,
    /// What each fused node of that work consists of.
    pub nodes: FxHashMap<WorkId, Wide>,
    /// Complete only if the graph has shape names.
    pub fusions: Fusions,
}

pub(super) fn fuse(optimizer: &mut Optimizer<'_>, work: &Work) -> Fused {
    if !optimizer.options.merge {
        return Fused::default();
    }
    let judge = optimizer.judge(work);
    let most_bytes = optimizer.bytes_per_launch(work);
    let found =
        work.blocks().into_iter().map(|nodes| Fusion::new(optimizer, work, &judge, nodes, most_bytes));
    let found: Vec<_> = found.collect();
    if found.iter().all(Option::is_none) {
        return Fused::default();
    }
    let scratch = liveness::scratch(work);
    let mut fused = FxHashMap::default();
    let mut found = found.into_iter();
    let mut new = Rewriter::new(work);
    let mut fusions = Fusions::default();
    new.rewrite_blocks(|new, nodes| {
        let emitted =
            found.next().flatten().map(|block| block.emit(optimizer, work, new, &scratch, &mut fused));
        if emitted.is_none() {
            new.keep_all(&nodes);
        }
        fusions.0.push(emitted);
    });
    Fused { work: Some(new.finish()), nodes: fused, fusions }
}

/// Whether each work item of a launch has elements of its own in an access.
fn is_by_item(work: &Work, launch: &Launch, access: &Access) -> bool {
    Division::of(work.buffer(access.buffer), launch, access).is_some_and(|division| division.is_by_item())
}

impl<'w> Fusion<'w> {
    /// `None` if nothing in it is fused.
    fn new<'o: 'w>(
        optimizer: &mut Optimizer<'o>,
        work: &'w Work,
        judge: &Eligibility<'_>,
        nodes: Range<u32>,
        most_bytes: usize,
    ) -> Option<Self> {
        let wanted = |id: WorkId| {
            work.node(id)
                .launch()
                .filter(|launch| work.accesses(id).iter().any(|access| is_by_item(work, launch, access)))
        };
        nodes.clone().filter_map(|id| wanted(WorkId(id))).nth(1)?;
        let dag = Dag::of(work, ids(&nodes));
        let mut member = |vertex, id, launch| {
            let stage = Stage::new(&mut optimizer.callees, work, id, launch)?;
            if stage.callee.kernel.cooperates {
                return Err("its kernel uses barriers or local memory".to_owned());
            }
            // Once inlined together, a store as one type and a load as another could be reordered.
            if stage.callee.kernel.casts_pointers {
                return Err("its kernel casts a pointer".to_owned());
            }
            let home = Home::of(judge, id).ok_or("no one device can run it")?;
            let brief = !stage.callee.kernel.loops && work.node(id).directives().cost_us.is_none();
            Ok(Member { stage, home, brief, watchers: watchers(work, &dag, vertex) })
        };
        let members = dag.vertices().map(|vertex| {
            let id = dag.node(vertex)?;
            Some(member(vertex, id, wanted(id)?))
        });
        let members = members.collect();
        let groups = dag.vertices().collect();
        let mut block = Self {
            work,
            machine: optimizer.machine,
            dag,
            members,
            groups,
            most_arguments: optimizer.argument_bytes(),
            most_bytes,
            is_resizable: optimizer.options.resizable,
        };
        let refusals = block.group();
        let batched = block.leave_narrow_ones_to_batching(optimizer);
        for NotFused { vertex, other, why } in refusals {
            let ids = [vertex, other].map(|vertex| block.dag.node(vertex).expect("members are nodes"));
            let launch = work.node(ids[1]).launch().expect("members are kernels");
            if block.groups[vertex as usize] != block.groups[other as usize] && !batched[vertex as usize] {
                optimizer.notes.say(work, ids[0], format!("not fused with `{}`: {why}", launch.kernel));
            }
        }
        block.dag.vertices().any(|vertex| block.groups[vertex as usize] != vertex).then_some(block)
    }

    fn member(&self, vertex: u32) -> Option<&Member> {
        self.members[vertex as usize].as_ref()?.as_ref().ok()
    }

    /// Forms the groups, and says why each vertex that could not join a predecessor did not.
    fn group(&mut self) -> Vec<NotFused> {
        let mut all = Vec::<FusedGroup>::new();
        let mut refusals = Vec::new();
        for vertex in self.dag.vertices() {
            let before = self.groups_before(vertex, &all);
            let mut vertices = vec![vertex];
            let mut joined = Vec::new();
            for &(group, other) in before.iter().take(MAX_STAGES) {
                if self.members[vertex as usize].is_none() || self.members[other as usize].is_none() {
                    continue;
                }
                let mut together = [&all[group].vertices[..], &vertices].concat();
                together.sort_unstable();
                let is_watched = all[group].vertices.iter().any(|&each| self.delays(vertex, each));
                match self.can_join(vertex, other, &together, is_watched && before.len() > 1) {
                    Ok(()) => {
                        vertices = together;
                        joined.push(group);
                    }
                    Err(why) => refusals.push(NotFused { vertex, other, why }),
                }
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
                let why = "another node may have to run between them".into();
                refusals.push(NotFused { vertex, other: left[0], why });
            }
            if !joined.is_empty() && self.check(&vertices).is_err() {
                vertices = vec![vertex];
                joined.clear();
            }
            let depth = depth(&joined);
            let sealed = joined.iter().any(|&group| all[group].sealed);
            // An edge between two of the joined groups stays inside, but sealing too much is harmless.
            before.iter().for_each(|&(group, _)| all[group].sealed = true);
            vertices.iter().for_each(|&each| self.groups[each as usize] = vertex);
            all.push(FusedGroup { vertices, depth, sealed });
        }
        refusals
    }

    /// Each group that a vertex waits for, with one predecessor in it. The deepest come first.
    fn groups_before(&self, vertex: u32, all: &[FusedGroup]) -> Vec<(usize, u32)> {
        let preds = self.dag.preds(vertex);
        let mut before: Vec<_> = preds.map(|pred| (self.groups[pred as usize] as usize, pred)).collect();
        before.sort_unstable_by_key(|&(group, _)| std::cmp::Reverse((all[group].depth, group)));
        before.dedup_by_key(|(group, _)| *group);
        before
    }

    /// Whether a vertex can join the group of `other`, so that the vertices `together` are one launch.
    fn can_join(
        &self,
        vertex: u32,
        other: u32,
        together: &[u32],
        delays_callback: bool,
    ) -> Result<(), Reason> {
        if let Some(Err(why)) = &self.members[vertex as usize] {
            return Err(why.clone());
        }
        if let Some(Err(why)) = &self.members[other as usize] {
            return Err(format!("of that node, {why}"));
        }
        if delays_callback {
            return Err("that would delay a callback".into());
        }
        self.check(together).map(drop)
    }

    /// Whether a callback waits for `watched` but not for `other`.
    fn delays(&self, other: u32, watched: u32) -> bool {
        let (Some(other), Some(watched)) = (self.member(other), self.member(watched)) else { return false };
        watched.watchers.iter().any(|watcher| !other.watchers.contains(watcher))
    }

    /// Returns which of the vertices leads, if they can be one launch.
    fn check(&self, vertices: &[u32]) -> Result<usize, Reason> {
        let members: Vec<_> = vertices.iter().filter_map(|&vertex| self.member(vertex)).collect();
        let stages = flat::aligned(members.iter().map(|member| &member.stage));
        let buffers = self.sharing(&stages);
        for (&buffer, sharing) in buffers.iter().filter(|(_, it)| it.users > 1 && it.written) {
            let name = || self.work.buffer_name(buffer);
            if sharing.scattered {
                return Err(format!("they do not both use `{}` element by element", name()));
            }
            if sharing.mixes_types {
                return Err(format!("they do not both use `{}` as the same struct of one program", name()));
            }
        }
        if members.iter().any(|member| member.home != members[0].home) {
            return Err("their devices or priorities differ".into());
        }
        self.check_size(&members, &buffers)?;
        let earlier = &vertices[..vertices.len() - 1];
        let holds_up = |(&vertex, member): (&u32, &&Member)| {
            !member.brief && earlier.iter().any(|&each| self.delays(vertex, each))
        };
        if vertices.iter().zip(&members).any(holds_up) {
            return Err("that would delay a callback".into());
        }
        let loops = |member: &&Member| member.stage.callee.kernel.loops;
        let is_on_cpu = self.machine.devices[members[0].home.device].kind == DeviceKind::Cpu;
        if is_on_cpu && members.iter().any(loops) && !members.iter().all(loops) {
            return Err("on a CPU, the loop in one would keep the other from being vectorised".into());
        }
        let lead = lead(&stages).ok_or("their launches differ in shape")?;
        let private_bytes =
            members.iter().map(|it| it.stage.callee.kernel.private_bytes).fold(0, u64::saturating_add);
        let local = &stages[lead].launch.local;
        if !self.machine.devices.iter().all(|device| private::fits(private_bytes, local, device)) {
            return Err("their private arrays are too large".into());
        }
        Ok(lead)
    }

    /// How some members use each of their buffers.
    fn sharing(&self, stages: &[Cow<'_, Stage>]) -> BTreeMap<BufferIndex, Sharing> {
        let mut buffers = BTreeMap::new();
        for stage in stages {
            let Stage { accesses, divisions, .. } = &**stage;
            for (index, (access, division)) in accesses.iter().zip(divisions).enumerate() {
                if self.work.buffer(access.buffer).len == 0 {
                    continue;
                }
                let seen_as = stage.struct_of(index);
                let fresh = Sharing {
                    users: 0,
                    written: false,
                    scattered: false,
                    mixes_types: false,
                    division: division.clone(),
                    seen_as,
                };
                let sharing = buffers.entry(access.buffer).or_insert(fresh);
                let is_first_use = accesses[..index].iter().all(|earlier| earlier.buffer != access.buffer);
                sharing.users += usize::from(is_first_use);
                sharing.written |= access.mode.writes();
                sharing.scattered |=
                    !division.as_ref().is_some_and(Division::is_by_item) || *division != sharing.division;
                let is_record = matches!(self.work.buffer(access.buffer).ty, ElementType::Record(_));
                sharing.mixes_types |= is_record && (seen_as.is_none() || seen_as != sharing.seen_as);
            }
        }
        buffers
    }

    /// Whether one kernel can have the code, the arguments and the memory of all the members.
    fn check_size(
        &self,
        members: &[&Member],
        buffers: &BTreeMap<BufferIndex, Sharing>,
    ) -> Result<(), Reason> {
        // Each may be padded to its own size.
        let size = |argument: &Argument| match argument {
            Argument::Bytes(bytes) => 2 * bytes.len(),
            Argument::Scalar(scalar) if scalar.lanes.len() > 1 => 16 * scalar.lanes.len(),
            _ => 8,
        };
        let own_arguments: usize =
            members.iter().flat_map(|each| &each.stage.launch.arguments).map(size).sum();
        // Each buffer may add two numbers for its bounds, and a split adds a few more.
        let mut arguments = own_arguments + 16 * buffers.len() + 64;
        if self.is_resizable {
            // Then no two share a number, and each stage and buffer has one for each axis.
            arguments += 8 * members[0].stage.launch.global.len() * (members.len() + buffers.len());
        }
        let declared = || buffers.keys().map(|&buffer| self.work.buffer(buffer));
        let images = declared().filter(|buffer| buffer.image().is_some()).count();
        let slow = members.iter().filter(|member| member.stage.callee.kernel.loops).count();
        if members.len() > MAX_STAGES
            || slow > MAX_SLOW_STAGES
            || images > MAX_IMAGES
            || arguments > self.most_arguments
        {
            return Err("the fused kernel would be too large".into());
        }
        if declared().map(|buffer| buffer.bytes()).fold(0, usize::saturating_add) > self.most_bytes {
            return Err("memory is too short to hold the buffers of both".into());
        }
        Ok(())
    }

    /// Several narrow launches are better batched, which a fused kernel cannot be. Returns which
    /// vertices that affects.
    fn leave_narrow_ones_to_batching(&mut self, optimizer: &mut Optimizer<'_>) -> Vec<bool> {
        let narrow = |vertex| self.dag.node(vertex).is_some_and(|id| batch::takes(optimizer, self.work, id));
        let mut narrow: Vec<_> = self.dag.vertices().map(narrow).collect();
        let wide: FxHashSet<_> =
            (0..narrow.len()).filter(|&each| !narrow[each]).map(|each| self.groups[each]).collect();
        narrow.iter_mut().zip(&self.groups).for_each(|(narrow, group)| *narrow = !wide.contains(group));
        let launches =
            self.dag.vertices().filter(|&each| narrow[each as usize] && self.groups[each as usize] == each);
        if launches.count() < 2 || optimizer.always_splits() || optimizer.options.any_size {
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
        fused: &mut FxHashMap<WorkId, Wide>,
    ) -> Vec<Emitted> {
        let mut emitted = Vec::new();
        let order = self.dag.contract(&self.groups);
        let ids = |vertices: &[u32]| {
            vertices.iter().filter_map(|&vertex| self.dag.node(vertex)).collect::<Vec<_>>()
        };
        let mut live = FxHashSet::default();
        let mut dead = Vec::new();
        for ids in order.rows().rev().map(ids) {
            let buffers = ids.iter().flat_map(|&id| work.accesses(id)).map(|access| access.buffer);
            dead.push(buffers.filter(|buffer| scratch[buffer.index()] && !live.contains(buffer)).collect());
            for &id in ids.iter().rev().filter(|&&id| work.node(id).touches_data()) {
                let all = |each: &&Access| {
                    each.mode == Mode::Overwrite && each.range().len() == work.buffer(each.buffer).len
                };
                work.accesses(id).iter().filter(all).for_each(|access| _ = live.remove(&access.buffer));
                live.extend(
                    work.accesses(id)
                        .iter()
                        .filter(|each| each.mode.needs_contents())
                        .map(|each| each.buffer),
                );
            }
        }
        for (vertices, dead) in order.rows().zip(dead.into_iter().rev()) {
            let ids = ids(vertices);
            if ids.len() < 2 {
                ids.iter().for_each(|&id| _ = new.keep(id));
                emitted.extend(ids.into_iter().map(Emitted::Kept));
                continue;
            }
            let members = || vertices.iter().filter_map(|&vertex| self.member(vertex));
            let lead = self.check(vertices).expect("every group was checked");
            let stages = flat::aligned(members().map(|member| &member.stage));
            let wide = Wide { stages: stages.into_iter().map(Cow::into_owned).collect(), lead, dead };
            let writes = ids.iter().flat_map(|&id| work.accesses(id)).filter(|access| access.mode.writes());
            new.work.unstored.extend(writes.map(|access| access.buffer).filter(|it| wide.dead.contains(it)));
            let (op, accesses) = if optimizer.options.resizable {
                let (op, accesses, kernels) = wide.node_for_any_size(work, &mut optimizer.generated);
                let stages =
                    ids.iter().zip(&wide.stages).map(|(&node, stage)| summary(node, stage)).collect();
                emitted.push(Emitted::Fused(Box::new(FusedLaunch { stages, lead, kernels })));
                (op, accesses)
            } else {
                wide.node(work, None, &mut optimizer.generated)
            };
            let cost = ids.iter().filter_map(|&id| work.node(id).directives().cost_us).reduce(|a, b| a + b);
            let home = members().next().expect("a group has members").home;
            fused.insert(new.push(op, home.directives(cost), accesses, &ids), wide);
            optimizer.notes.say(work, ids[0], format!("fused into one launch of {} kernels", ids.len()));
        }
        emitted
    }
}

/// What must still hold of a stage at another size.
fn summary(node: WorkId, stage: &Stage) -> FusedStage {
    FusedStage { node, geometry: stage.geometry(), sees_size: stage.callee.kernel.asks != Asks::GlobalId }
}

/// The member whose launch covers all the others. One with a `local` is preferred.
fn lead(stages: &[Cow<'_, Stage>]) -> Option<usize> {
    let launch = |index: usize| &stages[index].launch;
    let covers_all = |&index: &usize| stages.iter().all(|stage| covers(launch(index), stage));
    (0..stages.len()).filter(covers_all).min_by_key(|&index| launch(index).local.is_empty())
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
fn watchers(work: &Work, dag: &Dag, vertex: u32) -> SmallVec<[u32; 2]> {
    let joins = dag.succs(vertex).filter(|&succ| dag.node(succ).is_none());
    let through_joins = joins.flat_map(|join| dag.succs(join).take(MAX_STAGES));
    let notifies =
        |&succ: &u32| dag.node(succ).is_some_and(|id| matches!(work.node(id).op, WorkOp::Notify(_)));
    dag.succs(vertex).chain(through_joins).filter(notifies).collect()
}
