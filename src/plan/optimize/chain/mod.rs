//! Runs the body of a loop of short kernels, and several rounds of it if it can, in one launch.
//!
//! Such kernels take less time than the driver takes to launch them, yet are too wide for batching,
//! which has only a work-group's barrier to order them. Here [`code`] orders whole launches on the device.

mod code;

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use self::code::Link;
use super::step::Step;
use super::swaps::Holders;
use super::{Home, Optimizer, batch, is_generated, private};
use crate::clc::Asks;
use crate::graph::{Binary, Declarations, NodeId, Op, Scope, Term, Unary};
use crate::plan::cost::{self, Evidence};
use crate::plan::dag::Builder;
use crate::plan::ir::work::{Rewriter, Work};
use crate::plan::{Chain, DeviceDescription, Options};
use crate::types::DeviceKind;

/// The most kernels in the text of one launch, and the most that it runs. It runs fewer if any has a
/// loop and so may be slow, since a launch cannot be cancelled.
const MAX_STEPS: usize = 32;
const MAX_RUN: usize = 64;
const MAX_SLOW_RUN: usize = 8;
/// The most rounds after which swaps must have put every buffer back.
const MAX_PERIOD: usize = 4;
/// The work-group, unless a kernel needs its own, and the largest that one may need.
const GROUP: usize = 256;
const MAX_GROUP: usize = 512;
/// A step has at most this many work-groups for each compute unit, since each must be waited for.
const GROUPS_PER_UNIT: usize = 2;
/// In a wider kernel with no loop, each work item may stand for this many.
const MAX_STRIDES: usize = 4;
/// Waiting on the device costs this much of a launch. A kernel that takes `LONG` launches gains nothing.
const WAIT: f64 = 0.4;
const LONG: f64 = 4.0;

struct Loop {
    /// Its kernels, fills, copies and swaps. Only a `while` has more, which is the download of its flag.
    body: Range<u32>,
    home: Home,
    /// The steps of `period` rounds.
    links: Vec<Link>,
    group: usize,
    period: usize,
    /// Its count, and how many periods go in a launch. `None` if a launch is one round, less its swaps.
    repeats: Option<(Term, usize)>,
    counter: u32,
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
    let data = work.data();
    optimizer.machine.devices.iter().find(|device| suits(optimizer.options, device))?;
    let mut loops: FxHashMap<_, _> =
        data.node_ids().filter_map(|id| Some((id.0, Loop::at(optimizer, data, id)?))).collect();
    if loops.is_empty() {
        return None;
    }
    let (mut new, mut next) = (work.rewrite(), 0);
    while (next as usize) < data.nodes.len() {
        let id = NodeId(next);
        next += 1;
        let Some(found) = loops.remove(&id.0) else {
            new.keep(id);
            continue;
        };
        let rounds = found.repeats.as_ref().map_or(1, |(_, periods)| periods * found.period);
        let rounds = if rounds == 1 { "each round takes".into() } else { format!("{rounds} rounds take") };
        optimizer.notes.say(work, id, format!("chained: {rounds} one launch"));
        next = found.write(optimizer, data, &mut new, id);
    }
    Some(new.finish())
}

impl Loop {
    fn at(optimizer: &mut Optimizer<'_>, data: &Declarations, id: NodeId) -> Option<Self> {
        let Op::Begin(scope) = &data.node(id).op else { return None };
        let (count, counter) = match &**scope {
            Scope::Repeat { rounds, index } => (Some(rounds).filter(|count| !data.uses_index(count)), *index),
            Scope::While { index, .. } => (None, *index),
            _ => return None,
        };
        let op = |id: u32| &data.node(NodeId(id)).op;
        let end =
            (id.0 + 1..).find(|&id| !matches!(op(id), Op::Kernel(_) | Op::Fill(_) | Op::Copy | Op::Swap))?;
        let tests = matches!((&**scope, op(end)), (Scope::While { .. }, Op::Download));
        let (body, always) = (id.0 + 1..end, optimizer.options.chain == Chain::Always);
        let nodes: Vec<_> = body.clone().filter(|&id| !matches!(op(id), Op::Swap)).map(NodeId).collect();
        if !matches!(op(end + u32::from(tests)), Op::End) || nodes.len() > MAX_STEPS {
            return None;
        }
        let home = home(optimizer, data, body.clone(), &nodes)?;
        let steps: Vec<_> =
            nodes.iter().map(|&id| Step::new(optimizer, data, id, false)).collect::<Option<_>>()?;
        let mut links: Vec<_> =
            steps.into_iter().map(|step| Link::new(step, &optimizer.generated)).collect::<Option<_>>()?;
        let group = fit(&mut links, &optimizer.machine.devices[home.device], always)?;
        if !always && !links.iter().all(|link| is_short(optimizer, data, link, home.device)) {
            return None;
        }

        let counts = links.iter().any(|link| link.step.uses_param(counter));
        let period = period(data, body.clone()).filter(|period| period * links.len() <= MAX_STEPS);
        let (count, period) = match count.zip(period).filter(|_| !counts) {
            Some((count, period)) => (Some(count), period),
            None => (None, 1),
        };
        let links = lay_out(data, body.clone(), &links, period);
        let most = if links.iter().any(|link| link.code.loops) { MAX_SLOW_RUN } else { MAX_RUN };
        let periods = (most / links.len()).max(1).min(code::most_periods(&links));
        let known = count.filter(|count| count.is_constant()).and_then(|count| count.count(&[]).ok());
        let periods = known.map_or(periods, |count| (periods as u64).min(count / period as u64) as usize);
        let found = Self {
            repeats: count.map(|count| (count.clone(), periods)),
            body,
            home,
            links,
            group,
            period,
            counter,
        };
        let fits = periods > 0 && code::fits(&found.links, optimizer, data, home.device);
        let several = found.links.len() * found.repeats.as_ref().map_or(1, |(_, periods)| *periods) > 1;
        (fits && several && (always || found.pays(optimizer, data, &nodes))).then_some(found)
    }

    /// Whether a round takes less than its launches would, of which batching makes one of narrow kernels.
    fn pays(&self, optimizer: &mut Optimizer<'_>, data: &Declarations, nodes: &[NodeId]) -> bool {
        let narrow: Vec<_> = nodes.iter().map(|&id| batch::takes(optimizer, data, id)).collect();
        let launches = narrow.chunk_by(|a, b| *a && *b).count();
        let waits = self.links.last().map_or(0, |link| link.level + 1) as f64 / self.period as f64;
        let rounds = self.repeats.as_ref().map_or(1, |(_, periods)| periods * self.period);
        (WAIT * waits).max(1.0 / rounds as f64) < 0.9 * launches as f64
    }

    /// Returns the first node that is still to be copied.
    fn write(
        self,
        optimizer: &mut Optimizer<'_>,
        data: &Declarations,
        new: &mut Rewriter<'_>,
        begin: NodeId,
    ) -> u32 {
        let Self { body, home, links, group, period, repeats, counter } = self;
        let number = |value: usize| Term::Number(value.into());
        let binary = Term::binary;
        let divided = |rounding, left, by| Term::unary(rounding, binary(Binary::Divide, left, number(by)));
        let for_pocl = optimizer.options.chain == Chain::Always;
        let repeat = |rounds| Op::Begin(Box::new(Scope::Repeat { rounds, index: counter }));
        let swaps = body.clone().map(NodeId).filter(|&id| matches!(data.node(id).op, Op::Swap));
        let mut launch = |new: &mut Rewriter<'_>, periods: Term, most: usize, serves: Vec<NodeId>| {
            let device = &optimizer.machine.devices[home.device];
            let waits = most * links.last().map_or(0, |link| link.level + 1);
            let options = home.options(Some(WAIT * device.speed.launch_us * waits as f64));
            let (launch, accesses) =
                code::launch(&links, group, periods, for_pocl, &mut new.data, &mut optimizer.generated);
            new.push(Op::Kernel(Box::new(launch)), options, accesses, &serves);
        };
        let Some((count, most)) = repeats else {
            new.keep(begin);
            let steps = body.clone().map(NodeId).filter(|&id| !matches!(data.node(id).op, Op::Swap));
            launch(new, number(1), 1, steps.collect());
            swaps.for_each(|id| _ = new.keep(id));
            return body.end;
        };
        let periods = divided(Unary::Floor, count.clone(), period);
        let done =
            binary(Binary::Multiply, Term::Param { graph: data.identity, index: counter }, number(most));
        let now = binary(Binary::Min, number(most), binary(Binary::Subtract, periods.clone(), done));
        new.push(repeat(divided(Unary::Ceil, periods, most)), None, [], &[begin]);
        launch(new, now, most, body.clone().map(NodeId).collect());

        // The rounds that make no whole period run as they were.
        let rest = binary(Binary::Remainder, count, number(period));
        if period == 1 || rest.is_constant() && rest.count(&[]).is_ok_and(|rest| rest == 0) {
            return body.end;
        }
        new.keep(NodeId(body.end));
        new.push(repeat(rest), None, [], &[begin]);
        body.start
    }
}

/// Where the loop's kernels all run. A launch that some device could not order is pinned to one that can.
fn home(optimizer: &Optimizer<'_>, data: &Declarations, body: Range<u32>, nodes: &[NodeId]) -> Option<Home> {
    let (judge, devices) = (optimizer.judge(data), &optimizer.machine.devices);
    let home = Home::of(&judge, *nodes.iter().find(|&&id| data.node(id).launch().is_some())?)?;
    let agrees = |&id: &NodeId| match data.node(id).op {
        Op::Kernel(_) => Home::of(&judge, id) == Some(home),
        _ => data.node(id).options().pin.is_none_or(|pin| Some(pin) == home.pin),
    };
    let mut accesses = body.flat_map(|id| data.accesses(NodeId(id)));
    let plain =
        nodes.iter().all(agrees) && accesses.all(|access| data.buffer(access.buffer).image().is_none());
    let able = |device| suits(optimizer.options, device);
    let is_alike = |device: &DeviceDescription| device.trust() == home.trust(optimizer.machine);
    let pin = if devices.iter().all(|device| able(device) && is_alike(device)) {
        home.pin
    } else {
        Some(home.device.into())
    };
    (plain && able(&devices[home.device])).then_some(Home { pin, ..home })
}

/// Chooses the work-group, and how many of them each step takes.
fn fit(links: &mut [Link], device: &DeviceDescription, always: bool) -> Option<usize> {
    let own = |link: &Link| link.code.cooperates.then(|| link.step.launch.local.iter().product::<usize>());
    let limits = &device.capabilities;
    let largest = MAX_GROUP.min(limits.max_work_group_size).min(limits.max_work_item_sizes[0]);
    let group = links.iter().find_map(own).unwrap_or(GROUP.min(largest));
    let most = GROUPS_PER_UNIT * (limits.compute_units as usize).max(1);
    let private_bytes = links.iter().map(|link| link.code.private_bytes).fold(0, u64::saturating_add);
    // Each round of a period has its own copy of the code.
    if !private::fits(private_bytes.saturating_mul(MAX_PERIOD as u64), &[group], device) {
        return None;
    }
    for link in links {
        let (launch, code) = (&link.step.launch, &link.code);
        let groups = launch.work_items().div_ceil(group);
        let strides = if code.loops || code.cooperates { 1 } else { MAX_STRIDES };
        let is_known = code.asks < Asks::Groups || !launch.local.is_empty() || launch.work_items() == 1;
        let is_wrappable = !code.cooperates || device.trust().wrapped_barriers && !code.diverges;
        if !is_known || !is_wrappable || own(link).is_some_and(|own| own != group) {
            return None;
        }
        // A kernel that may be slow must not be crowded onto fewer compute units than it asked for.
        let own_items: usize = launch.local.iter().product();
        let is_crowded = code.loops && !launch.local.is_empty() && launch.work_items() / own_items > groups;
        (always || groups <= most * strides && !is_crowded).then_some(())?;
        link.tickets = if code.cooperates { groups } else { groups.min(most) };
    }
    (group <= largest).then_some(group)
}

/// A kernel with a loop may take any time. That costs a chain nothing, unless another device might have
/// run it better.
fn is_short(optimizer: &Optimizer<'_>, data: &Declarations, link: &Link, device: usize) -> bool {
    let (machine, id) = (optimizer.machine, link.step.id);
    let known = match is_generated(data, id) {
        true => data.node(id).options().cost_us.map(|time| (time, Evidence::Hint)),
        false => Some(cost::kernel(data, data.node(id), data.accesses(id), machine, device)),
    };
    match known {
        Some((time, Evidence::Measured | Evidence::Hint)) => {
            time <= LONG * machine.devices[device].speed.launch_us
        }
        _ => !link.code.loops || machine.devices.len() == 1,
    }
}

/// After how many rounds the body's swaps have put every buffer back.
fn period(data: &Declarations, body: Range<u32>) -> Option<usize> {
    let mut holders = Holders::default();
    (1..=MAX_PERIOD).find(|_| {
        let swaps = body.clone().map(NodeId).filter(|&id| matches!(data.node(id).op, Op::Swap));
        swaps.for_each(|id| holders.swap(data.accesses(id)));
        holders.are_home()
    })
}

/// The steps of some rounds, on the buffers that hold their data by then, and in order of their levels.
fn lay_out(data: &Declarations, body: Range<u32>, round: &[Link], rounds: usize) -> Vec<Link> {
    let by_id: BTreeMap<_, _> = round.iter().map(|link| (link.step.id, link)).collect();
    let (mut holders, mut builder, mut links) = (Holders::default(), Builder::new(), Vec::new());
    for id in (0..rounds).flat_map(|_| body.clone().map(NodeId)) {
        let Some(mut link) = by_id.get(&id).map(|&link| link.clone()) else {
            holders.swap(data.accesses(id));
            continue;
        };
        link.step.accesses.iter_mut().for_each(|access| *access = holders.locate(access));
        builder.push(data, id, &link.step.accesses);
        links.push(link);
    }
    // For each vertex, the first level after it.
    let (dag, mut after, mut unplaced) = (builder.dag, Vec::new(), links.iter_mut());
    for vertex in dag.vertices() {
        let level = dag.preds.row(vertex).iter().map(|&pred| after[pred as usize]).max().unwrap_or(0);
        let link = dag.node(vertex).and_then(|_| unplaced.next());
        after.push(level + usize::from(link.is_some()));
        link.into_iter().for_each(|link| link.level = level);
    }
    links.sort_by_key(|link| link.level);
    links
}
