//! Chains long sequences of launches that repeat with other sizes, as a loop becomes whose counter sets those.
//!
//! A sequence is cut into *stretches* of a few periods. Their sizes are arguments, so that all share a kernel.

use rustc_hash::FxHashMap;

use super::code::{self, ChainStep, Form};
use super::{MAX_SLOW_RUN, WAIT, fit, home, is_short, lay_out, number, suits};
use crate::graph::BufferIndex;
use crate::plan::Chain;
use crate::plan::ir::{NodeRange, Rewriter, Work, WorkId, WorkOp, ids};
use crate::plan::optimize::batch;
use crate::plan::optimize::context::Optimizer;
use crate::plan::optimize::home::{Home, is_generated};
use crate::plan::optimize::step::WrappedNode;

/// The most launches in a stretch. Each has its own copy of the code.
const STRETCH: usize = MAX_SLOW_RUN;
/// Fewer stretches than this do not repay the build of a kernel.
const LEAST_ALIKE: usize = 8;
/// How many of a step's work items each of the chain's may stand for, at most and in the mean over a stretch.
/// Beyond that, launches of their own measure faster.
const MAX_STRIDES: usize = 8;
const MEAN_STRIDES: usize = 4;

struct Stretch {
    nodes: NodeRange,
    home: Home,
    links: Vec<ChainStep>,
    form: Form,
}

/// All that a step's code depends on: its kernel, level, axes and buffers.
type Likeness = (String, usize, [usize; 2], Vec<BufferIndex>);

pub(in crate::plan::optimize) fn chain_sequences(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    optimizer.machine.devices.iter().find(|device| suits(optimizer.options, device))?;
    let least_alike = if optimizer.options.chain == Chain::Always { 1 } else { LEAST_ALIKE };
    let mut alike = FxHashMap::<_, Vec<Stretch>>::default();
    for nodes in work.blocks().into_iter().flat_map(|block| stretches(work, block, least_alike)) {
        if let Some(stretch) = Stretch::of(optimizer, work, nodes) {
            alike.entry(stretch.likeness()).or_default().push(stretch);
        }
    }
    let chosen = alike.into_values().filter(|stretches| stretches.len() >= least_alike).flatten();
    let by_first: FxHashMap<_, _> = chosen.map(|stretch| (stretch.nodes.start, stretch)).collect();
    if by_first.is_empty() {
        return None;
    }
    let mut new = Rewriter::new(work);
    new.rewrite_blocks(|new, mut block| {
        // Stretches that follow each other share their word.
        let mut word = None;
        while let Some(next) = block.next() {
            let Some(stretch) = by_first.get(&next) else {
                new.keep(WorkId(next));
                word = None;
                continue;
            };
            if word.is_none() {
                let text =
                    format!("chained with those after it: {} launches become one", stretch.nodes.len());
                optimizer.notes.say(work, WorkId(next), text);
            }
            let word = *word.get_or_insert_with(|| code::add_word(new.work.catalog_mut()));
            stretch.write(optimizer, new, word);
            block.start = stretch.nodes.end;
        }
    });
    Some(new.finish())
}

/// Cuts each run of launches whose kernels repeat into stretches, if it has at least so many.
fn stretches(work: &Work, block: NodeRange, least: usize) -> Vec<NodeRange> {
    let kernel = |id: u32| work.node(WorkId(id)).launch().map(|launch| (launch.program, &launch.kernel));
    let mut stretches = Vec::new();
    let mut start = block.start;
    while start < block.end {
        let run_of = |period: u32| {
            let repeats =
                |&id: &u32| kernel(id).is_some() && kernel(id) == kernel(start + (id - start) % period);
            let length = STRETCH as u32 / period * period;
            let count = (start..block.end).take_while(repeats).count() as u32 / length;
            (count as usize >= least).then_some((length, count))
        };
        let Some((length, count)) = (1..=STRETCH as u32 / 2).find_map(run_of) else {
            start += 1;
            continue;
        };
        stretches.extend((0..count).map(|nth| start + nth * length..start + (nth + 1) * length));
        start += count * length;
    }
    stretches
}

/// A kernel with long loops gains more from tuning, which a chain would prevent.
fn has_only_short_loops(optimizer: &mut Optimizer<'_>, work: &Work, id: WorkId) -> bool {
    let Some(launch) = work.node(id).launch().filter(|_| !is_generated(work, id)) else { return false };
    let callee = optimizer.callees.of(launch);
    callee.is_ok_and(|callee| callee.durations.has_only_short_loops(work, &callee.unit, launch))
}

impl Stretch {
    fn of(optimizer: &mut Optimizer<'_>, work: &Work, nodes: NodeRange) -> Option<Self> {
        let always = optimizer.options.chain == Chain::Always;
        let all: Vec<_> = ids(&nodes).collect();
        let uses_image =
            |&id: &WorkId| work.accesses(id).iter().any(|it| work.buffer(it.buffer).image().is_some());
        // A batch runs those faster.
        if all.iter().all(|&id| batch::takes(optimizer, work, id)) || all.iter().any(uses_image) {
            return None;
        }
        let home = home(optimizer, work, &all)?;
        let link = |&id: &WorkId| {
            ChainStep::new(WrappedNode::new(optimizer, work, id, false)?, &optimizer.generated)
        };
        let mut steps: Vec<_> = all.iter().map(link).collect::<Option<_>>()?;
        let group = fit(&mut steps, &optimizer.machine.devices[home.device], MAX_STRIDES, always).ok()?;
        let form = Form { group, for_pocl: always, takes_sizes: true };
        let links = lay_out(work, &nodes, &steps, 1);
        let fits = code::most_periods(&links) > 0 && code::fits(&links, form, optimizer, work, home.device);
        let stretch = Self { nodes, home, links, form };
        (fits && (always || stretch.pays(optimizer, work))).then_some(stretch)
    }

    /// Steps that do not all wait for each other are better off on several queues or devices.
    fn pays(&self, optimizer: &mut Optimizer<'_>, work: &Work) -> bool {
        let Self { links, form, home, .. } = self;
        let strides =
            |link: &ChainStep| link.step.launch.work_items().div_ceil(form.group * link.tickets.max(1));
        links.iter().enumerate().all(|(position, link)| link.level == position)
            && links.iter().map(strides).sum::<usize>() <= MEAN_STRIDES * links.len()
            && links.iter().all(|link| is_short(optimizer, work, link, home.device))
            && links
                .iter()
                .all(|link| !link.code.loops || has_only_short_loops(optimizer, work, link.step.id))
    }

    fn likeness(&self) -> (Home, Vec<Likeness>) {
        let of_link = |ChainStep { step, level, .. }: &ChainStep| {
            let axes = [&step.launch.global, &step.launch.offset].map(Vec::len);
            (step.launch.kernel.clone(), *level, axes, step.accesses.iter().map(|it| it.buffer).collect())
        };
        (self.home, self.links.iter().map(of_link).collect())
    }

    fn write(&self, optimizer: &mut Optimizer<'_>, new: &mut Rewriter<'_>, word: BufferIndex) {
        let Self { nodes, home, links, form } = self;
        let (launch, accesses) =
            code::launch(links, *form, number(1), None, word, &new.work, &mut optimizer.generated);
        let cost_us = WAIT * optimizer.machine.devices[home.device].speed.launch_us * links.len() as f64;
        let serves: Vec<_> = ids(nodes).collect();
        new.push(WorkOp::Kernel(Box::new(launch)), home.directives(Some(cost_us)), accesses, &serves);
    }
}
