//! Makes a timeline of a plan's blocks, and names their steps after the user's nodes.
//!
//! A node or transfer is one step however many times, and in however many lowerings, it is done.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{
    Activity, Call, Event, Form, Packed, Prediction, Recorded, Timeline, TimelineStep, Touch, joined,
};
use crate::graph::{Access, BufferIndex, Labels, Mode, NodeId, NodeKind};
use crate::plan::block::{Action, Block, Timing, Transfer};
use crate::plan::ir::{WorkId, WorkOp};
use crate::plan::{Plan, Profile, cost, simulate};
use crate::types::Site;

/// No step, event or buffer.
const NONE: u32 = u32::MAX;
/// The step of every event that only waits.
const WAIT: u32 = 0;
/// A kernel covers its touches if it does this part of them. The rest, such as a table, hardly counts.
const COVERED: f64 = 0.9;
/// Predicted nanoseconds are cut off here, after some days, so that sums of them cannot overflow.
const LONGEST: u64 = 1 << 50;

/// Tells one transfer from another: its buffer, elements, ends, and the node that it is for.
type TransferKey = (BufferIndex, Range<usize>, Option<Site>, Site, Option<WorkId>);

struct TimelineBuilder<'p> {
    plan: &'p Plan,
    labels: Labels,
    timeline: Timeline,
    /// For each node of the work, its step.
    node_steps: Vec<u32>,
    transfer_steps: FxHashMap<TransferKey, u32>,
    /// For each buffer of the work, its index in the timeline.
    buffers: Vec<u32>,
    /// The devices of the launches that the optimiser made for each node, if it is their first.
    parts: FxHashMap<NodeId, Vec<usize>>,
    /// The event that last wrote each storage at each site, in an earlier block of this run.
    writers: FxHashMap<(BufferIndex, Site), u32>,
    /// The event that ended last in the block before, in this run.
    last: Option<u32>,
    run: u32,
}

impl Recorded for Profile {
    fn timeline(&self) -> Cow<'_, Timeline> {
        let mut builder = TimelineBuilder::new(&self.plan);
        builder.timeline.is_cold = self.executions.first().is_some_and(|first| first.run == 0);
        let mut known = FxHashMap::default();
        let mut run = None;
        for execution in &self.executions {
            let block = &execution.block;
            // Fetching an output belongs to the run that made it.
            let fetches = !block.steps.iter().any(|step| matches!(step.action, Action::Run(_)));
            let run = *run.insert(run.filter(|_| fetches).unwrap_or(execution.run as u32));
            let steps = known.entry(Arc::as_ptr(block)).or_insert_with(|| builder.steps(block));
            builder.events(run, block, steps, &execution.timings);
        }
        Cow::Owned(builder.finish())
    }

    fn followed(&self) -> Option<&Plan> {
        Some(&self.plan)
    }
}

impl Timeline {
    /// The first run of a plan, or a later one, as it is predicted to go. A loop has two rounds.
    pub(crate) fn planned(plan: &Plan, first: bool) -> Self {
        let (micros, blocks) = simulate::rehearse(plan.arrangement(), first);
        let mut builder = TimelineBuilder::new(plan);
        let mut prediction = Prediction { duration: (micros * 1e3) as u64, ..Prediction::default() };
        let mut origin = 0;
        for mut timed in blocks {
            for timing in &mut timed.timings {
                timing.start = timing.start.min(LONGEST) + origin;
                timing.end = timing.end.min(LONGEST) + origin;
            }
            origin = timed.timings.iter().map(|timing| timing.end).fold(origin, u64::max).min(LONGEST);
            let steps = builder.steps(&timed.block);
            let ids = builder.events(0, &timed.block, &steps, &timed.timings);
            let critical = timed.critical.iter().map(|&step| ids[step as usize]);
            prediction.critical.extend(critical.filter(|&id| id != NONE && timed.rounds > 0.0));
            prediction.rounds.resize(builder.timeline.events.len(), timed.rounds);
        }
        Self { prediction: Some(prediction), ..builder.finish() }
    }
}

impl<'p> TimelineBuilder<'p> {
    fn new(plan: &'p Plan) -> Self {
        let work = &plan.work;
        let mut timeline = Timeline { allocated: plan.bytes_per_device(), ..Timeline::new(&plan.machine) };
        timeline.add_step(TimelineStep::new("", Activity::Wait, Site::HOST));
        let mut parts = FxHashMap::<_, Vec<_>>::default();
        for (node, _, device) in plan.launches().filter(|(_, launch, _)| plan.work.is_generated(launch)) {
            plan.work.origins(node).take(1).for_each(|origin| parts.entry(origin).or_default().push(device));
        }
        for devices in parts.values_mut() {
            devices.sort_unstable();
            devices.dedup();
        }
        let mut builder = Self {
            plan,
            labels: plan.graph.labels(),
            timeline,
            node_steps: vec![NONE; work.node_count()],
            transfer_steps: FxHashMap::default(),
            buffers: vec![NONE; work.buffers.len()],
            parts,
            writers: FxHashMap::default(),
            last: None,
            run: 0,
        };
        builder.add_packs();
        builder
    }

    /// Names each pack for the user's buffers in it.
    fn add_packs(&mut self) {
        let work = &self.plan.work;
        let mut places: Vec<_> = work.packing.places.iter().collect();
        places.sort_unstable_by_key(|(_, place)| (place.pack, place.start));
        for members in places.chunk_by(|a, b| a.1.pack == b.1.pack) {
            let packed = members.iter().map(|&(&id, place)| {
                let start = place.start * work.buffer(id).ty.size();
                Packed { name: self.buffer_name(id).into(), bytes: start..start + work.buffer(id).bytes() }
            });
            let packed: Vec<_> = packed.collect();
            let index = self.timeline.add_buffer(joined(packed.iter().map(|it| it.name.as_str().into())));
            self.buffers[members[0].1.pack.index()] = index;
            self.timeline.packs.insert(index, packed);
        }
    }

    /// A buffer that the optimiser added has no name that the user would know, so it is told by its use.
    fn buffer_name(&self, id: BufferIndex) -> Cow<'p, str> {
        let work = &self.plan.work;
        let is_added = id.index() >= self.plan.graph.declared().buffers.len();
        if work.is_table(id) {
            "kernel arguments".into()
        } else if is_added && work.text(work.buffer(id).name).is_empty() {
            "loop state".into()
        } else {
            work.buffer_name(id)
        }
    }

    fn finish(mut self) -> Timeline {
        self.timeline.settle();
        self.timeline
    }

    /// The timeline's step for each of a block's.
    fn steps(&mut self, block: &Block) -> Vec<u32> {
        let mut steps = vec![WAIT; block.steps.len()];
        // Lowering puts a node's transfers just before it.
        let mut waiting = Vec::new();
        for (index, step) in block.steps.iter().enumerate() {
            match step.action {
                Action::Transfer(transfer) => waiting.push((index, &block.transfers[transfer as usize])),
                Action::Run(node) => {
                    for (index, transfer) in waiting.drain(..) {
                        steps[index] = self.transfer(transfer, Some(node));
                    }
                    steps[index] = self.node(node);
                }
                Action::Join => {}
            }
        }
        for (index, transfer) in waiting {
            steps[index] = self.transfer(transfer, None);
        }
        steps
    }

    /// Adds one execution of a block, and returns each step's event. One with no timing only waits.
    fn events(&mut self, run: u32, block: &Block, steps: &[u32], timings: &[Timing]) -> Vec<u32> {
        if std::mem::replace(&mut self.run, run) != run {
            self.writers.clear();
            self.last = None;
        }
        let mut timings = timings.iter().peekable();
        let mut ids = Vec::with_capacity(steps.len());
        let mut needs = Vec::new();
        let mut written = Vec::new();
        let looped = self.plan.work.body().as_block().is_none();
        for (index, step) in block.steps.iter().enumerate() {
            let timing = timings.next_if(|timing| timing.step as usize == index);
            if step.elided {
                ids.push(NONE);
                continue;
            }
            let id = self.timeline.events.len() as u32;
            needs.extend(block.needs.row(index as u32).iter().map(|&need| ids[need as usize]));
            if looped {
                // A block's first steps follow the block before, unless their times show that they overlap.
                let over = |&last: &u32| {
                    timing.is_some_and(|it| self.timeline.events[last as usize].end <= it.start)
                };
                needs.extend(self.last.filter(|last| needs.is_empty() && over(last)));
                let mut touch = |key, reads: bool, writes: bool| {
                    needs.extend(self.writers.get(&key).filter(|_| reads));
                    written.extend(writes.then_some((key, id)));
                };
                if let Action::Transfer(transfer) = step.action {
                    let Transfer { storage, from, to, .. } = block.transfers[transfer as usize];
                    from.into_iter().for_each(|from| touch((storage, from), true, false));
                    touch((storage, to), false, true);
                }
                for access in block.accesses(&self.plan.work, step) {
                    touch((access.buffer, step.site), access.mode.needs_contents(), access.mode.writes());
                }
                needs.sort_unstable();
                needs.dedup();
            }
            let event = match timing {
                Some(&Timing { lane, start, end, .. }) => Event { step: steps[index], run, lane, start, end },
                None => Event { step: WAIT, run, ..Event::default() },
            };
            ids.push(self.timeline.add_event(event, needs.drain(..)));
        }
        self.writers.extend(written);
        let added = ids.iter().copied().filter(|&id| id != NONE);
        self.last = added.max_by_key(|&id| self.timeline.events[id as usize].end).or(self.last);
        ids
    }

    fn buffer(&mut self, id: BufferIndex) -> u32 {
        if self.buffers[id.index()] == NONE {
            self.buffers[id.index()] = self.timeline.add_buffer(self.buffer_name(id));
        }
        self.buffers[id.index()]
    }

    fn touch(&mut self, buffer: BufferIndex, mode: Mode, range: &Range<usize>) -> Touch {
        let size = self.plan.work.buffer(buffer).ty.size();
        Touch { buffer: self.buffer(buffer), mode, bytes: range.start * size..range.end * size }
    }

    fn transfer(&mut self, transfer: &Transfer, user: Option<WorkId>) -> u32 {
        let Transfer { buffer, from, to, relay, .. } = *transfer;
        let key = (buffer, transfer.range.clone(), from, to, user);
        if let Some(&step) = self.transfer_steps.get(&key) {
            return step;
        }
        let touch = self.touch(buffer, Mode::Overwrite, &transfer.range);
        let name = &self.timeline.touched(&touch);
        let mut step = match from {
            Some(from) => TimelineStep::transfer((touch.buffer, name), touch.bytes, from, to, relay),
            None => TimelineStep {
                touches: smallvec::smallvec![touch],
                form: Form::Added,
                ..TimelineStep::new(format!("initialise {name}"), Activity::Node(NodeKind::Fill), to)
            },
        };
        step.nodes.extend(user.into_iter().flat_map(|user| self.plan.work.origins(user).take(1)));
        if let [node] = step.nodes[..]
            && matches!(self.plan.graph.kind(node), NodeKind::Upload | NodeKind::Download)
        {
            step.name = self.labels.get(node).into();
            step.form = Form::Whole;
        }
        *self.transfer_steps.entry(key).or_insert(self.timeline.add_step(step))
    }

    fn node(&mut self, id: WorkId) -> u32 {
        let plan = self.plan;
        let node = self.plan.work.node(id);
        if node.op.only_waits() {
            return WAIT;
        }
        if self.node_steps[id.index()] != NONE {
            return self.node_steps[id.index()];
        }
        let accesses = plan.work.accesses(id).iter().filter(|access| !access.range().is_empty());
        let touches: SmallVec<[Touch; 2]> =
            accesses.map(|access| self.touch(access.buffer, access.mode, &access.range())).collect();
        let mut nodes: SmallVec<[NodeId; 1]> = plan.work.origins(id).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let target = touches.last().map(|touch| self.timeline.touched(touch)).unwrap_or_default();
        let (name, form) = match &node.op {
            WorkOp::Notify(user) => (format!("callback of {}", self.labels.get(*user)), Form::Added),
            WorkOp::Combine(_) => (format!("combine {target}"), Form::Added),
            _ if nodes.iter().any(|&origin| plan.work.performs(id, origin)) => {
                (self.name(&nodes), self.form(id, nodes.len()))
            }
            WorkOp::Kernel(_) if !nodes.is_empty() => (format!("test of {}", self.name(&nodes)), Form::Added),
            _ => (format!("{} {target}", node.kind().word()), Form::Added),
        };
        let call = match form {
            Form::Added => Call { name: name.as_str().into(), ..Call::default() },
            _ => self.call(id, &nodes),
        };
        let step = TimelineStep {
            name,
            call,
            activity: Activity::Node(node.kind()),
            site: plan.placement.site(id),
            touches,
            nodes,
            form,
        };
        self.node_steps[id.index()] = self.timeline.add_step(step);
        self.node_steps[id.index()]
    }

    /// How a node of the work that stands for this many of the user's nodes was made of them.
    fn form(&self, id: WorkId, origins: usize) -> Form {
        let plan = self.plan;
        let device = self.plan.placement.site(id).device();
        let launch = plan.work.node(id).launch().filter(|launch| plan.work.is_generated(launch));
        let devices = launch.and(plan.work.origins(id).next()).and_then(|first| self.parts.get(&first));
        let part =
            devices.zip(device).and_then(|(all, own)| Some((all.binary_search(&own).ok()?, all.len())));
        match part {
            _ if launch.is_some_and(|it| it.kernel.starts_with("clflow_batch")) => Form::Batched,
            Some((index, of @ 2..)) => Form::Part { index: index as u32, of: of as u32 },
            _ if origins > 1 => Form::Fused,
            _ => Form::Whole,
        }
    }

    fn name(&self, nodes: &[NodeId]) -> String {
        joined(nodes.iter().map(|&node| self.labels.get(node)))
    }

    /// What a node of the work runs, to do these of the user's nodes.
    fn call(&self, id: WorkId, nodes: &[NodeId]) -> Call {
        let (work, declared) = (&self.plan.work, self.plan.graph.declared());
        let callee = |&node: &NodeId| {
            let kernel = declared.node(node).launch().map(|launch| launch.kernel.as_str());
            let function = declared.node(node).options().function.as_deref().filter(|it| !it.is_empty());
            kernel.or(function).unwrap_or(declared.node_name(node))
        };
        let mut seen = FxHashSet::default();
        let callees: Vec<_> = nodes.iter().map(callee).filter(|&name| seen.insert(name)).collect();
        let name = joined(callees.into_iter().map(Cow::from)).into();
        let Some(launch) = work.node(id).launch() else { return Call { name, ..Call::default() } };

        let is_covered = |access: &&Access| {
            let has_item_for_each = access.range().len() / access.lanes() <= launch.work_items();
            has_item_for_each || access.mode == Mode::Overwrite || access.pattern().is_some()
        };
        let bytes = |access| cost::bytes(work, access);
        let covered: usize = work.accesses(id).iter().filter(is_covered).map(bytes).sum();
        let all: usize = work.accesses(id).iter().map(bytes).sum();
        Call {
            name,
            variant: FxBuildHasher.hash_one((launch.program, &launch.kernel, &launch.global, &launch.local)),
            covers_touches: covered as f64 >= COVERED * all as f64,
        }
    }
}
