//! Generates the kernel that runs whole launches in order.
//!
//! Each step is cut into *tickets* of one work-group. A work-group draws the next ticket, waits until
//! all those of earlier levels are done, does its own and draws again. One word of memory counts both:
//! the tickets drawn in its low half, and those done in its high half.
//!
//! Invariant: a work-group waits only for tickets that running ones hold, so it does not matter how many
//! the device runs at once. The last to leave clears the word for the next launch.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;

use crate::graph::{Access, Argument, BufferIndex, Catalog, Launch, Mode, Scalar, Term};
use crate::plan::ir::{AccessSum, Work, position};
use crate::plan::optimize::context::Optimizer;
use crate::plan::optimize::counter::Counter;
use crate::plan::optimize::generated::{Generated, ItemCode, Parameters};
use crate::plan::optimize::step::WrappedNode;
use crate::types::ElementType;

/// The most that half a word counts.
const MAX_TICKETS: usize = u16::MAX as usize;
/// So that a work item's index fits a `uint`, with its offset or a stride.
const MAX_INDEX: usize = 1 << 30;

/// The most that the sizes of a step take as arguments.
const SIZE_BYTES: usize = 40;

/// One step of a chain.
#[derive(Clone)]
pub(super) struct ChainStep {
    pub step: WrappedNode,
    pub code: Rc<ItemCode>,
    pub tickets: usize,
    /// It waits for all steps of lower levels.
    pub level: usize,
    /// Which round of a period it belongs to.
    pub round: usize,
}

/// How a chain's kernel is written.
#[derive(Clone, Copy)]
pub(super) struct Form {
    /// The work items in a group.
    pub group: usize,
    pub for_pocl: bool,
    /// Whether its text is the same for any sizes and scalars of its steps. It is a little slower then.
    pub takes_sizes: bool,
}

impl Form {
    /// An expression for a size.
    fn size(self, parameters: &mut Parameters, value: usize) -> String {
        let argument =
            || Argument::Scalar(Scalar::single(Some(ElementType::U32), Term::Number(value.into())));
        if self.takes_sizes { parameters.add("uint", argument()) } else { format!("{value}u") }
    }
}

impl ChainStep {
    pub fn new(step: WrappedNode, generated: &Generated) -> Option<Self> {
        let launch = &step.launch;
        let code = generated.item_code(&step.launch.kernel)?;
        let is_small = launch.offset.iter().chain([&launch.work_items()]).all(|&size| size < MAX_INDEX);
        is_small.then_some(Self { step, code, tickets: 0, level: 0, round: 0 })
    }
}

/// The work-groups that are launched: enough for the widest level.
fn groups(links: &[ChainStep]) -> usize {
    links.chunk_by(|a, b| a.level == b.level).map(tickets).max().unwrap_or(1)
}

fn tickets(links: &[ChainStep]) -> usize {
    links.iter().map(|link| link.tickets).sum()
}

/// How many times one launch can run these steps. Each work-group draws one ticket too many.
pub(super) fn most_periods(links: &[ChainStep]) -> usize {
    MAX_TICKETS.saturating_sub(groups(links)) / tickets(links).max(1)
}

/// The bytes of local memory for the first `local` argument of any step, for the second, and so on.
fn pools(links: &[ChainStep]) -> Vec<usize> {
    let mut pools = Vec::new();
    for link in links {
        let sizes = link.step.launch.arguments.iter().filter_map(|argument| match argument {
            Argument::Local(bytes) => Some(*bytes),
            _ => None,
        });
        for (index, bytes) in sizes.enumerate() {
            pools.resize(pools.len().max(index + 1), 0);
            pools[index] = bytes.max(pools[index]);
        }
    }
    pools
}

/// Whether one launch can have the arguments and the memory of all the steps.
pub(super) fn fits(
    links: &[ChainStep],
    form: Form,
    optimizer: &Optimizer<'_>,
    work: &Work,
    device: usize,
) -> bool {
    // Each may be padded to its own size.
    let bytes = |argument: &Argument| match argument {
        Argument::Scalar(scalar) => 16 * scalar.lanes.len().next_power_of_two(),
        Argument::Bytes(bytes) => 2 * bytes.len(),
        _ => 16,
    };
    let arguments: usize = links.iter().flat_map(|link| &link.step.launch.arguments).map(bytes).sum();
    let sizes = if form.takes_sizes { SIZE_BYTES * links.len() } else { 0 };
    let local = pools(links).into_iter().fold(0, usize::saturating_add);
    let accesses = links.iter().flat_map(|link| &link.step.accesses);
    let global = accesses.map(|access| work.buffer(access.buffer).bytes()).fold(0, usize::saturating_add);
    arguments + sizes + 48 <= optimizer.argument_bytes()
        && local as u64 <= optimizer.machine.devices[device].capabilities.local_memory / 4
        && global < optimizer.bytes_per_launch(work)
}

/// Adds the buffer that counts tickets. Launches that never overlap can share one.
pub(super) fn add_word(catalog: &mut Catalog) -> BufferIndex {
    catalog.add_buffer("", ElementType::U32, &[1])
}

/// The launch that runs `links`, which are in order of their levels, `periods` times. It has a `counter`
/// unless it is one round.
pub(super) fn launch(
    links: &[ChainStep],
    form: Form,
    periods: Term,
    counter: Option<Counter>,
    word: BufferIndex,
    work: &Catalog,
    generated: &mut Generated,
) -> (Launch, Vec<Access>) {
    let mut sum = AccessSum::default();
    let mut lanes = BTreeMap::new();
    for link in links {
        sum.add(work, &link.step.accesses);
        for access in &link.step.accesses {
            lanes
                .entry(access.buffer)
                .and_modify(|most| *most = access.lanes().max(*most))
                .or_insert(access.lanes());
        }
    }
    let mut accesses: Vec<_> =
        sum.finish().into_iter().map(|each| each.with_width(lanes[&each.buffer])).collect();
    accesses.insert(0, Access::new(word, Mode::ReadWrite, 0..1));

    let mut parameters = Parameters::new("c");
    let word = parameters.add("volatile global uint*", Argument::Buffer(0));
    let periods = parameters.add("uint", Argument::Scalar(Scalar::single(Some(ElementType::U32), periods)));
    let pool = |bytes| parameters.add("local long16*", Argument::Local(bytes));
    let pools: Vec<_> = pools(links).into_iter().map(pool).collect();

    let mut locals = String::new();
    let mut steps = String::new();
    let mut levels = String::new();
    // For each step its first ticket, and last of all their number.
    let firsts: Vec<_> =
        (0..=links.len()).map(|nth| form.size(&mut parameters, tickets(&links[..nth]))).collect();
    let in_period = &firsts[links.len()];
    let mut nth = 0;
    for level in links.chunk_by(|a, b| a.level == b.level) {
        _ = write!(levels, "at < {} ? {} : ", firsts[nth + level.len()], firsts[nth]);
        for link in level {
            let (first, end) = (&firsts[nth], &firsts[nth + 1]);
            _ = writeln!(steps, "        if (at - {first} < {end} - {first}) {{");
            let mut pools = pools.iter();
            for ((ty, name), argument) in link.code.parameters.iter().zip(&link.step.launch.arguments) {
                let value = match argument {
                    Argument::Buffer(index) => {
                        let buffer = link.step.accesses[*index as usize].buffer;
                        parameters.pass(ty, Argument::Buffer(position(&accesses, buffer)))
                    }
                    Argument::Local(_) => pools.next().expect("each has a pool").clone(),
                    Argument::Scalar(scalar) => {
                        match counter.and_then(|it| it.stepped(work, scalar, link.round)) {
                            Some((start, step)) => {
                                let start = parameters.pass(ty, Argument::Scalar(start));
                                format!("{start} + {step}ul * (mine / {in_period})")
                            }
                            None if form.takes_sizes => parameters.add(ty, argument.clone()),
                            None => parameters.pass(ty, argument.clone()),
                        }
                    }
                    other => parameters.pass(ty, other.clone()),
                };
                _ = writeln!(steps, "            {ty} {name} = {value};");
            }
            if let Some(ty) = &link.code.locals {
                _ = write!(locals, " {ty} of{nth};");
                _ = writeln!(steps, "            local {ty}* locals = &all_locals.of{nth};");
            }
            let hide =
                link.code.has_floats.then(|| format!("            CLFLOW_HIDE({});\n", parameters.number(0)));
            _ = write!(
                steps,
                "{}{}{}            }}\n        }}\n        CLFLOW_AFTER_STEP();\n",
                items(link, first, form, &mut parameters),
                hide.unwrap_or_default(),
                link.code.body
            );
            generated.include(&link.code);
            nth += 1;
        }
    }
    let locals =
        if locals.is_empty() { locals } else { format!("    local union {{{locals} }} all_locals;\n") };
    let body = format!(
        "{locals}    local uint drawn;
    const uint item = get_local_id(0), total = {periods} * {in_period};
    uint news = 1, mine;
    do {{
        if (item == 0) {{
            if (news > 1) CLFLOW_DEVICE_FENCE();
            uint seen = atomic_add({word}, news);
            const uint ticket = seen & 0xffff, at = ticket % {in_period};
            if (ticket < total) {{
                const uint needed = ticket - at + ({levels}0);
                for (seen += news; seen >> 16 < needed;) seen = *{word};
                CLFLOW_DEVICE_FENCE();
            }} else if (ticket == total + get_num_groups(0) - 1) {{
                *{word} = 0;
            }}
            drawn = ticket;
        }}
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        mine = drawn;
        news = 0x10001;
        const uint at = mine < total ? mine % {in_period} : UINT_MAX;
{steps}        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }} while (mine < total);\n"
    );
    // Barriers in loops can crash PoCL's compiler, so it sees only the chains that it may have to run.
    let body = if form.for_pocl { body } else { format!("#ifndef POCL_DEVICE_ADDRESS_BITS\n{body}#endif\n") };
    let launch = Launch {
        program: generated.program,
        kernel: generated.kernel("chain", &[form.group], &parameters.declarations(), &body),
        global: vec![groups(links) * form.group],
        local: vec![form.group],
        arguments: parameters.arguments,
        ..Launch::default()
    };
    (launch, accesses)
}

/// Opens a block for each work item of a step that falls to this one, and describes that as `it`.
fn items(link: &ChainStep, first: &str, form: Form, parameters: &mut Parameters) -> String {
    let launch = &link.step.launch;
    let mut axes = |sizes: &[usize], beyond: &str| {
        [0, 1, 2].map(|axis| sizes.get(axis).map_or(beyond.into(), |&size| form.size(parameters, size)))
    };
    let (global, offset) = (axes(&launch.global, "1u"), axes(&launch.offset, "0u"));
    let local = [0, 1, 2].map(|axis| format!("{}u", launch.local.get(axis).unwrap_or(&1)));
    let geometry =
        format!("{}, {}u", [&global[..], &local, &offset].concat().join(", "), launch.global.len());
    if !link.code.cooperates {
        let (group, count) = (form.group, global.join(" * "));
        let stride = form.size(parameters, link.tickets * group);
        return format!(
            "            for (uint i = (at - {first}) * {group} + item; i < {count}; i += {stride}) {{
            CLFLOW_ITEM(i, {geometry});\n"
        );
    }
    let mut nth_group = format!("(at - {first})");
    let mut nth_item = "item".to_owned();
    let [x, y, z] = [0, 1, 2].map(|axis| {
        let size = &local[axis];
        let count = format!("({} / {size})", global[axis]);
        let id = format!("{nth_group} % {count} * {size} + {nth_item} % {size}");
        nth_group += &format!(" / {count}");
        nth_item += &format!(" / {size}");
        id
    });
    format!(
        "            {{
            const uint x = {x}, y = {y}, z = {z};
            CLFLOW_AT(x, y, z, {geometry});\n"
    )
}
