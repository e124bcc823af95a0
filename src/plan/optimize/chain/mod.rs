//! Runs the body of a loop of short kernels, and several rounds of it if it can, in one launch.
//!
//! Such kernels take less time than the driver takes to launch them, yet are too wide for batching,
//! which has only a work-group's barrier to order them. Here [`code`] orders whole launches on the device.

mod code;
mod sequence;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use self::code::{ChainStep, Form};
pub(super) use self::sequence::chain_sequences;
use super::context::Optimizer;
use super::counter::{self, Counter};
use super::home::{Home, is_generated};
use super::step::WrappedNode;
use super::swaps::Permutation;
use super::{batch, private};
use crate::clc::{Asks, Reason};
use crate::graph::{Access, Argument, Binary, Term, Unary};
use crate::plan::cost::{self, Evidence};
use crate::plan::dag::DagBuilder;
use crate::plan::ir::{Loop, NodeRange, Region, Rewriter, Work, WorkId, WorkOp, ids};
use crate::plan::{Chain, DeviceDescription, Options};
use crate::types::{DeviceKind, Element};

/// The most kernels in the text of one launch. Each adds to the time to build it.
const MAX_STEPS: usize = 32;
/// The most kernels that one launch runs. By then the launch itself is a small part of the time.
const MAX_RUN: usize = 64;
/// The same if any has a loop and so may be slow, since a launch cannot be cancelled.
const MAX_SLOW_RUN: usize = 8;
/// The most rounds after which swaps must have put every buffer back. Each has its own copy of the code.
const MAX_PERIOD: usize = 4;
/// The work-group, unless a kernel needs its own: the usual choice of a GPU's driver.
const GROUP: usize = 256;
/// The largest that a kernel may need. Every step's registers have to fit a group of that size.
const MAX_GROUP: usize = 512;
/// A step has at most this many work-groups for each compute unit, since each must be waited for.
const GROUPS_PER_UNIT: usize = 4;
/// Waiting for more than this many is slow enough that a launch must hold several steps to gain.
const NARROW_GROUPS_PER_UNIT: usize = 2;
const LEAST_WIDE_RUN: usize = 4;
/// In a wider kernel with no barriers or loops, each work item may stand for this many. Beyond it, launches of their
/// own measure faster.
const MAX_STRIDES: usize = 2;
/// Waiting on the device costs this much of a launch.
const WAIT: f64 = 0.4;
/// A kernel that takes this many launches gains nothing: the next launch is submitted while it runs.
const LONG: f64 = 4.0;
/// A chained round must be predicted to take at most this share of the time, since the model is rough.
const GAIN: f64 = 0.9;

/// A loop that is worth chaining.
struct Chaining {
    /// Its kernels, fills, copies and swaps. Only a `while` has more, which is the download of its flag.
    body: NodeRange,
    home: Home,
    /// The steps of `period` rounds.
    links: Vec<ChainStep>,
    form: Form,
    period: usize,
    /// How many periods go in a launch. `None` if a launch is one round, less its swaps.
    periods: Option<usize>,
}

/// Whether loops may be chained for this device: its work-groups must be known to see each other's writes.
pub(super) fn suits(options: &Options, device: &DeviceDescription) -> bool {
    match options.chain {
        _ if !options.merge => false,
        Chain::Auto => device.trust().waiting_groups && device.kind == DeviceKind::Gpu,
        Chain::Always => device.trust().waiting_groups,
        Chain::Never => false,
    }
}

pub(super) fn chain(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    optimizer.machine.devices.iter().find(|device| suits(optimizer.options, device))?;
    let mut chosen = FxHashMap::default();
    for (id, found) in work.loops() {
        if is_fused_as_stencils(optimizer, work, found) {
            continue;
        }
        match Chaining::of(optimizer, work, id, found) {
            Ok(chaining) => _ = chosen.insert(id, (found, chaining)),
            Err(why) => optimizer.notes.say(work, id, format!("not run as a chain: {why}")),
        }
    }
    if chosen.is_empty() {
        return None;
    }
    let mut new = Rewriter::new(work);
    new.replace_loops(chosen, |new, id, (found, chaining)| {
        let text = match chaining.rounds_per_launch() {
            1 => "chained: each round takes one launch".into(),
            rounds => format!("chained: {rounds} rounds take one launch"),
        };
        optimizer.notes.say(work, id, text);
        match chaining.periods {
            None => chaining.write_by_rounds(optimizer, work, new, id, found),
            Some(periods) => chaining.write_by_periods(optimizer, new, id, found, periods),
        }
    });
    Some(new.finish())
}

/// Only their launches are generated, and yet have no code that another kernel could run.
fn is_fused_as_stencils(optimizer: &Optimizer<'_>, work: &Work, found: &Loop) -> bool {
    let is_stencils = |id: WorkId| {
        let launch = work.node(id).launch().filter(|_| is_generated(work, id));
        launch.is_some_and(|launch| optimizer.generated.item_code(&launch.kernel).is_none())
    };
    found.body.as_block().is_some_and(|body| ids(&body).any(is_stencils))
}

fn is_swap(work: &Work, id: WorkId) -> bool {
    matches!(work.node(id).op, WorkOp::Swap)
}

impl Chaining {
    fn of(optimizer: &mut Optimizer<'_>, work: &Work, id: WorkId, found: &Loop) -> Result<Self, Reason> {
        let body =
            chainable_body(work, found).ok_or("its body has more than kernels, fills, copies and swaps")?;
        let nodes: Vec<_> = ids(&body).filter(|&id| !is_swap(work, id)).collect();
        let uses_image = |access: &Access| work.buffer(access.buffer).image().is_some();
        if nodes.len() > MAX_STEPS || work.summed_accesses(id).iter().any(uses_image) {
            return Err(format!("its body has over {MAX_STEPS} nodes, or uses an image"));
        }
        let home =
            home(optimizer, work, &nodes).ok_or("its nodes do not all run on one device that can chain")?;
        let mut round = Vec::new();
        for &id in &nodes {
            let step = WrappedNode::new(optimizer, work, id, false);
            let step = step.and_then(|step| ChainStep::new(step, &optimizer.generated));
            round.push(step.ok_or("one of its nodes cannot be copied into a generated kernel")?);
        }
        let always = optimizer.options.chain == Chain::Always;
        let group = fit(&mut round, &optimizer.machine.devices[home.device], MAX_STRIDES, always)?;
        let form = Form { group, for_pocl: always, takes_sizes: false };
        if !always && !round.iter().all(|link| is_short(optimizer, work, link, home.device)) {
            return Err("one of its kernels takes several times as long as a launch, or may".into());
        }

        // Rounds can share a launch only if they are all alike, and their number is known before the first.
        let is_counted = !found.is_while() && !work.varies_in_run(&found.rounds);
        let are_alike = |period: usize| {
            round.iter().flat_map(|link| &link.step.launch.arguments).all(|argument| match argument {
                Argument::Scalar(scalar) => counter::can_follow(work, scalar, found, period),
                _ => true,
            })
        };
        let period = period(work, &body)
            .filter(|&period| is_counted && period * round.len() <= MAX_STEPS && are_alike(period));
        let links = lay_out(work, &body, &round, period.unwrap_or(1));
        let slowest_run = if links.iter().any(|link| link.code.loops) { MAX_SLOW_RUN } else { MAX_RUN };
        let mut most_periods = (slowest_run / links.len()).max(1).min(code::most_periods(&links));
        if let Some(period) = period
            && let Some(rounds) = work.fixed_value(&found.rounds).and_then(u64::from_number)
        {
            most_periods = (most_periods as u64).min(rounds / period as u64) as usize;
        }
        if most_periods == 0 || !code::fits(&links, form, optimizer, work, home.device) {
            return Err("it has too few rounds, or too many arguments for one launch".into());
        }
        let periods = period.map(|_| most_periods);
        let units = optimizer.machine.devices[home.device].capabilities.compute_units as usize;
        let is_wide = !always && links.iter().any(|link| link.tickets > NARROW_GROUPS_PER_UNIT * units);
        let saves_launches = links.len() * periods.unwrap_or(1) >= if is_wide { LEAST_WIDE_RUN } else { 2 };
        let chaining = Self { body, home, links, form, period: period.unwrap_or(1), periods };
        let pays = saves_launches && (always || chaining.pays(optimizer, work, &nodes));
        pays.then_some(chaining).ok_or_else(|| "that would save too few launches".into())
    }

    fn rounds_per_launch(&self) -> usize {
        self.periods.map_or(1, |periods| periods * self.period)
    }

    /// How often the device waits in one period.
    fn levels(&self) -> usize {
        self.links.last().map_or(0, |link| link.level + 1)
    }

    /// Whether a round takes less than its launches would, of which batching makes one of narrow kernels.
    fn pays(&self, optimizer: &mut Optimizer<'_>, work: &Work, nodes: &[WorkId]) -> bool {
        let narrow: Vec<_> = nodes.iter().map(|&id| batch::takes(optimizer, work, id)).collect();
        let launches = narrow.chunk_by(|a, b| *a && *b).count();
        let waiting = WAIT * self.levels() as f64 / self.period as f64;
        let launching = 1.0 / self.rounds_per_launch() as f64;
        waiting.max(launching) < GAIN * launches as f64
    }

    /// Appends the loop with one launch for each round, and then its swaps and the download of its flag.
    fn write_by_rounds(
        &self,
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        new: &mut Rewriter<'_>,
        id: WorkId,
        found: &Loop,
    ) {
        let (swaps, steps): (Vec<_>, Vec<_>) = ids(&self.body).partition(|&id| is_swap(work, id));
        let download = found.is_while().then_some(WorkId(self.body.end));
        new.replace_control(id, |new| {
            let body = new.region(|new| {
                self.launch(optimizer, new, number(1), None, &steps);
                swaps.into_iter().chain(download).for_each(|id| _ = new.keep(id));
            });
            WorkOp::Loop(Box::new(Loop { body, ..found.clone() }))
        });
    }

    /// Appends a loop of launches of up to `most` periods each, and a loop for any rounds that are left.
    fn write_by_periods(
        &self,
        optimizer: &mut Optimizer<'_>,
        new: &mut Rewriter<'_>,
        id: WorkId,
        found: &Loop,
        most: usize,
    ) {
        let divided =
            |rounding, term, by| Term::unary(rounding, Term::binary(Binary::Divide, term, number(by)));
        let repeat =
            |rounds: Term, body: Region| WorkOp::Loop(Box::new(Loop { rounds, body, ..found.clone() }));
        let counter = Term::Param { graph: new.work.identity, index: found.counter };
        let all_periods = divided(Unary::Floor, found.rounds.clone(), self.period);
        let done = Term::binary(Binary::Multiply, counter, number(most));
        let to_do = Term::binary(Binary::Subtract, all_periods.clone(), done);
        let now = Term::binary(Binary::Min, number(most), to_do);
        let serves: Vec<_> = ids(&self.body).collect();
        let stepping = Counter {
            graph: new.work.identity,
            index: found.counter,
            period: self.period,
            per_launch: self.rounds_per_launch(),
        };
        new.replace_control(id, |new| {
            let body = new.region(|new| self.launch(optimizer, new, now, Some(stepping), &serves));
            repeat(divided(Unary::Ceil, all_periods, most), body)
        });

        // The rounds that make no whole period run as they were.
        let rest = Term::binary(Binary::Remainder, found.rounds.clone(), number(self.period));
        let has_no_rest =
            self.period == 1 || rest.is_constant() && rest.count(&[]).is_ok_and(|rest| rest == 0);
        if !has_no_rest {
            new.replace_control(id, |new| repeat(rest, new.region(|new| new.keep_all(&self.body))));
        }
    }

    /// Appends the launch that runs `periods` periods.
    fn launch(
        &self,
        optimizer: &mut Optimizer<'_>,
        new: &mut Rewriter<'_>,
        periods: Term,
        counter: Option<Counter>,
        serves: &[WorkId],
    ) {
        let device = &optimizer.machine.devices[self.home.device];
        let waits = self.periods.unwrap_or(1) * self.levels();
        let directives = self.home.directives(Some(WAIT * device.speed.launch_us * waits as f64));
        let word = code::add_word(new.work.catalog_mut());
        let (launch, accesses) =
            code::launch(&self.links, self.form, periods, counter, word, &new.work, &mut optimizer.generated);
        new.push(WorkOp::Kernel(Box::new(launch)), directives, accesses, serves);
    }
}

fn number(value: usize) -> Term {
    Term::Number(value.into())
}

/// A loop's nodes less the download of its flag, if they are only kernels, fills, copies and swaps.
fn chainable_body(work: &Work, found: &Loop) -> Option<NodeRange> {
    let mut body = found.body.as_block()?;
    if found.is_while() {
        body.next_back().filter(|&last| matches!(work.node(WorkId(last)).op, WorkOp::Download))?;
    }
    let is_chainable =
        |id| matches!(work.node(id).op, WorkOp::Kernel(_) | WorkOp::Fill(_) | WorkOp::Copy | WorkOp::Swap);
    ids(&body).all(is_chainable).then_some(body)
}

/// Where the loop's kernels all run. A launch that some device could not order is pinned to one that can.
fn home(optimizer: &Optimizer<'_>, work: &Work, nodes: &[WorkId]) -> Option<Home> {
    let judge = optimizer.judge(work);
    let devices = &optimizer.machine.devices;
    let home = Home::of(&judge, *nodes.iter().find(|&&id| work.node(id).launch().is_some())?)?;
    let agrees = |&id: &WorkId| match work.node(id).op {
        WorkOp::Kernel(_) => Home::of(&judge, id) == Some(home),
        _ => work.node(id).directives().pin.is_none_or(|pin| Some(pin) == home.pin),
    };
    let plain = nodes.iter().all(agrees);
    let able = |device| suits(optimizer.options, device);
    let is_alike = |device: &DeviceDescription| device.trust() == home.trust(optimizer.machine);
    let pin = if devices.iter().all(|device| able(device) && is_alike(device)) {
        home.pin
    } else {
        Some(home.device.into())
    };
    (plain && able(&devices[home.device])).then_some(Home { pin, ..home })
}

/// Chooses the work-group, and how many of them each step takes. `most_strides` is as [`MAX_STRIDES`].
fn fit(
    links: &mut [ChainStep],
    device: &DeviceDescription,
    most_strides: usize,
    always: bool,
) -> Result<usize, Reason> {
    let own =
        |link: &ChainStep| link.code.cooperates.then(|| link.step.launch.local.iter().product::<usize>());
    let limits = &device.capabilities;
    let largest = MAX_GROUP.min(limits.max_work_group_size).min(limits.max_work_item_sizes[0]);
    let group = links.iter().find_map(own).unwrap_or(GROUP.min(largest));
    let most = GROUPS_PER_UNIT * (limits.compute_units as usize).max(1);
    let private_bytes = links.iter().map(|link| link.code.private_bytes).fold(0, u64::saturating_add);
    // Each round of a period has its own copy of the code.
    if !private::fits(private_bytes.saturating_mul(MAX_PERIOD as u64), &[group], device) {
        return Err("its kernels' private arrays are too large".into());
    }
    for link in links {
        let launch = &link.step.launch;
        let code = &link.code;
        let groups = launch.work_items().div_ceil(group);
        let strides = if code.cooperates || code.loops { 1 } else { most_strides };
        let is_known = code.asks < Asks::Groups || !launch.local.is_empty() || launch.work_items() == 1;
        let is_wrappable = !code.cooperates || device.trust().wrapped_barriers && !code.diverges;
        if !is_known || !is_wrappable || own(link).is_some_and(|own| own != group) {
            return Err(
                "its kernels need work-groups or barriers that one launch cannot give them all".into()
            );
        }
        // A kernel that may be slow must not be crowded onto fewer compute units than it would have had.
        let own_items: usize = launch.local.iter().product();
        let is_crowded = code.loops
            && !launch.local.is_empty()
            && (launch.work_items() / own_items).min(limits.compute_units as usize) > groups;
        if !always && (groups > most * strides || is_crowded) {
            return Err("one of its kernels is too wide".into());
        }
        link.tickets = if code.cooperates { groups } else { groups.min(most) };
    }
    (group <= largest).then_some(group).ok_or_else(|| format!("a work-group has over {largest} items"))
}

/// A kernel with a loop may take any time. That costs a chain nothing, unless another device might have
/// run it better.
fn is_short(optimizer: &Optimizer<'_>, work: &Work, link: &ChainStep, device: usize) -> bool {
    let machine = optimizer.machine;
    let id = link.step.id;
    let known_us = if is_generated(work, id) {
        work.node(id).directives().cost_us
    } else {
        let time = cost::kernel(work, id, machine, device);
        matches!(time.evidence, Evidence::Measured | Evidence::Hint).then_some(time.micros)
    };
    match known_us {
        Some(micros) => micros <= LONG * machine.devices[device].speed.launch_us,
        None => !link.code.loops || machine.devices.len() == 1,
    }
}

/// After how many rounds the body's swaps have put every buffer back.
fn period(work: &Work, body: &NodeRange) -> Option<usize> {
    let mut swapped = Permutation::default();
    (1..=MAX_PERIOD).find(|_| {
        let swaps = ids(body).filter(|&id| is_swap(work, id));
        swaps.for_each(|id| swapped.swap(work.accesses(id)));
        swapped.are_home()
    })
}

/// The steps of some rounds, on the buffers that hold their data by then, and in order of their levels.
fn lay_out(work: &Work, body: &NodeRange, round: &[ChainStep], rounds: usize) -> Vec<ChainStep> {
    let by_id: BTreeMap<_, _> = round.iter().map(|link| (link.step.id, link)).collect();
    let mut swapped = Permutation::default();
    let mut builder = DagBuilder::new();
    let mut links = Vec::new();
    for (round, id) in (0..rounds).flat_map(|round| ids(body).map(move |id| (round, id))) {
        let Some(mut link) = by_id.get(&id).map(|&link| link.clone()) else {
            swapped.swap(work.accesses(id));
            continue;
        };
        link.step.accesses.iter_mut().for_each(|access| *access = swapped.locate(access));
        link.round = round;
        builder.push(work, id, &link.step.accesses);
        links.push(link);
    }
    let dag = builder.finish();
    let levels = dag.earliest_starts(|vertex| usize::from(dag.node(vertex).is_some()));
    for (link, (_, vertex)) in links.iter_mut().zip(dag.nodes()) {
        link.level = levels[vertex as usize];
    }
    links.sort_by_key(|link| link.level);
    links
}
