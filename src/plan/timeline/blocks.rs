//! Makes a timeline of a plan's blocks, and names their steps after the user's nodes.
//!
//! A node or transfer is one step however many times, and in however many lowerings, it is done.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Activity, Event, Form, Prediction, Recorded, Timeline, TimelineStep, Touch};
use crate::graph::{BufferIndex, Labels, Mode, NodeId, NodeKind};
use crate::plan::block::{Action, Block, Timing, Transfer};
use crate::plan::ir::{WorkId, WorkOp};
use crate::plan::{Plan, Profile, simulate};
use crate::types::Site;

/// No step, event or buffer.
const NONE: u32 = u32::MAX;
/// The step of every event that only waits.
const WAIT: u32 = 0;
/// A step of more nodes than this is named for the first.
const MOST_NAMED: usize = 4;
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
        Self {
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
            self.buffers[id.index()] = self.timeline.add_buffer(self.plan.work.buffer_name(id));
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
        let name = &self.timeline.buffers[touch.buffer as usize];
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
        let target = touches.last().map_or("", |touch| &self.timeline.buffers[touch.buffer as usize]);
        let (name, form) = match &node.op {
            WorkOp::Notify(user) => (format!("callback of {}", self.labels.get(*user)), Form::Added),
            WorkOp::Combine(_) => (format!("combine {target}"), Form::Added),
            _ if nodes.iter().any(|&origin| plan.work.performs(id, origin)) => {
                (self.name(&nodes), self.form(id, nodes.len()))
            }
            WorkOp::Kernel(_) if !nodes.is_empty() => (format!("test of {}", self.name(&nodes)), Form::Added),
            _ => (format!("{} {target}", node.kind().word()), Form::Added),
        };
        let step = TimelineStep {
            name,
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
        match nodes {
            [only] => self.labels.get(*only).into(),
            [first, rest @ ..] if nodes.len() > MOST_NAMED => {
                format!("{} + {} more", self.labels.get(*first), rest.len())
            }
            _ => nodes.iter().map(|&node| self.labels.get(node)).collect::<Vec<_>>().join(" + "),
        }
    }
}
