//! Gives the reason that a node runs where it does.
//!
//! A policy keeps no reasons, so this states the first fact that holds of the plan and accounts for the
//! choice: a pin, a device that cannot run it, its speed, its data, or the other devices being busy.
//! Failing those, it gives the planner's verdict on the placement as a whole.

use rustc_hash::FxHashMap;

use super::analysis::{NodeRun, Run};
use super::words::{self, quoted};
use crate::graph::{NodeId, NodeKind, Op};
use crate::plan::ir::{WorkId, WorkOp};
use crate::plan::timeline::{Activity, Event, Form};
use crate::plan::{Eligibility, Plan, cost};
use crate::types::Site;

/// A node's device is compared with this many others at most.
const MOST_RIVALS: usize = 16;

pub(super) struct Reasons<'p> {
    plan: &'p Plan,
    judge: Eligibility<'p>,
    run: &'p Run<'p>,
    /// For each of the user's nodes, the first node of the work that does it.
    doers: Vec<Option<WorkId>>,
    /// For each step, its first event.
    events: Vec<Option<u32>>,
    /// For each device, its kernels by start.
    kernels: FxHashMap<Site, Vec<Event>>,
}

impl<'p> Reasons<'p> {
    pub fn new(plan: &'p Plan, run: &'p Run<'p>) -> Self {
        let (data, mut doers) = (&plan.work, vec![None; plan.graph.declared().nodes.len()]);
        for id in data.node_ids() {
            for origin in plan.work.origins(id).filter(|&origin| plan.work.performs(id, origin)) {
                doers[origin.index()].get_or_insert(id);
            }
        }
        let (mut events, mut kernels) =
            (vec![None; run.timeline.steps.len()], FxHashMap::<_, Vec<_>>::default());
        for (id, event, step) in run.shown() {
            events[event.step as usize].get_or_insert(id);
            if step.activity == Activity::Node(NodeKind::Kernel) {
                kernels.entry(step.site).or_default().push(*event);
            }
        }
        kernels.values_mut().for_each(|kernels| kernels.sort_by_key(|event| event.start));
        Self { plan, judge: plan.judge(&plan.builds), run, doers, events, kernels }
    }

    /// Why `node` runs as it does, in a few words. Empty for a loop, branch or subgraph.
    pub fn of(&self, node: NodeId, ran: &NodeRun) -> String {
        let (Some(&first), Some(doer)) = (ran.steps.first(), self.doers[node.index()]) else {
            return match self.plan.graph.declared().node(node).op {
                Op::Begin(_) => "",
                Op::Swap => "only renames its buffers",
                Op::Upload | Op::Download => "its data is already there",
                _ => "nothing to do",
            }
            .into();
        };
        let (step, work) = (&self.run.timeline.steps[first as usize], self.plan.work.node(doer));
        let form = match step.form {
            Form::Part { of, .. } if step.nodes.len() > 1 => return format!("fused, and split in {of}"),
            Form::Part { of, .. } => return format!("split in {of}"),
            Form::Fused => "fused; ",
            Form::Batched => "batched; ",
            Form::Whole | Form::Added => "",
        };
        // The optimiser may pin a kernel that the user did not.
        let is_free =
            step.form != Form::Whole && self.plan.graph.declared().node(node).options().pin.is_none();
        let reason: String = match (&work.op, work.directives().pin.filter(|_| !is_free)) {
            (WorkOp::Host, _) => "a host function".into(),
            (WorkOp::Download, _) => "its data is there".into(),
            (_, Some(pin)) => format!("pinned to `{pin}`"),
            (WorkOp::Kernel(_), None) if self.plan.graph.kind(node) == NodeKind::Kernel => {
                self.of_kernel(doer, first)
            }
            (WorkOp::Foreign, None) => "a library call, placed by its data and its `cost_us`".into(),
            (_, None) => "follows its data".into(),
        };
        format!("{form}{reason}")
    }

    fn of_kernel(&self, id: WorkId, step: u32) -> String {
        let (plan, data, site) = (self.plan, &self.plan.work, self.plan.placement.site(id));
        let others = (0..plan.machine.devices.len()).filter(|&device| Some(device) != site.device());
        let estimate = |site| cost::estimate(data, id, &plan.machine, site);
        let (mut rivals, mut obstacle) = (Vec::new(), None);
        for device in others.take(MOST_RIVALS) {
            match self.judge.check(data.node(id), data.accesses(id), device).err() {
                Some(why) => _ = obstacle.get_or_insert((device, why)),
                None => rivals.push((Site::Device(device as u16), estimate(Site::Device(device as u16)))),
            }
        }
        let (rival, time) = match (rivals.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)), obstacle) {
            (Some(best), _) => best,
            (None, Some((device, why))) => {
                return format!(
                    "on device {device}, {}",
                    words::plain(why.lines().next().unwrap_or_default())
                );
            }
            (None, None) => return "the only device".into(),
        };
        if time > 1.25 * estimate(site) {
            return format!("{rival} would take {:.1} times as long", time / estimate(site));
        }
        let event = self.events[step as usize];
        (event.and_then(|event| self.data_is_there(event).or_else(|| self.is_busy(rival, event))))
            .unwrap_or_else(|| plan.placement.verdict.explain(plan.options.policy.name()))
    }

    /// Names the largest input that an earlier step made on the same device.
    fn data_is_there(&self, id: u32) -> Option<String> {
        let timeline = self.run.timeline;
        let step = timeline.step(self.run.event(id));
        let makers = timeline.needs.row(id).iter().map(|&need| timeline.step(self.run.event(need)));
        let makers = makers.filter(|maker| maker.site == step.site && maker.form != Form::Added);
        let read =
            |buffer| step.touches.iter().take(64).any(|it| it.buffer == buffer && it.mode.needs_contents());
        let made = makers.flat_map(|maker| maker.touches.iter().take(64));
        let largest =
            made.filter(|it| it.mode.writes() && read(it.buffer)).max_by_key(|it| it.bytes.len())?;
        Some(format!("{} is already there", quoted(&timeline.touched(largest))))
    }

    fn is_busy(&self, rival: Site, id: u32) -> Option<String> {
        let (event, kernels) = (self.run.event(id), self.kernels.get(&rival)?);
        let other = kernels[..kernels.partition_point(|other| other.start < event.end)].last()?;
        let name = &self.run.timeline.step(other).name;
        (other.end > event.start).then(|| format!("{rival} is running {} then", quoted(name)))
    }
}
