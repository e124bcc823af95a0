//! Lets a `while` loop of short rounds go on without the host seeing its flag after each.
//!
//! The body becomes a counted loop that shares the counter of the `while`, which tells the executor that
//! it may run several rounds before it next looks. Each launch in it returns at once unless the flag was
//! set when its round began, so the rounds past the last change nothing. The first launch reads the flag,
//! and leaves it for the others in a buffer called the *gate*.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Optimizer;
use super::generated::ulong;
use super::step::Step;
use crate::graph::{Access, Argument, Declarations, Launch, Mode, NodeId, Op, Scope, Term};
use crate::plan::ir::liveness;
use crate::plan::ir::work::{Rewriter, Work};
use crate::types::ElementType;

/// Beside more launches than this, or more work, the wait for the flag is small.
const MAX_NODES: usize = 32;
const MAX_ITEMS_PER_UNIT: usize = 1 << 16;
const MAX_HINTED_US: f64 = 200.0;
/// The arguments that a guard adds, and room for their alignment.
const GUARD_BYTES: usize = 64;

struct Loop {
    /// Its nodes, less the last, which downloads the flag.
    body: Range<u32>,
    steps: Vec<Step>,
    flag: Access,
    counter: u32,
}

pub(super) fn guard(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    if !optimizer.options.merge {
        return None;
    }
    let data = work.data();
    let mut loops: FxHashMap<_, _> =
        data.node_ids().filter_map(|id| Some((id.0, Loop::at(optimizer, data, id)?))).collect();
    if loops.is_empty() {
        return None;
    }
    let (mut new, scratch, mut next) = (work.rewrite(), liveness::scratch(work), 0);
    while (next as usize) < data.nodes.len() {
        let id = NodeId(next);
        new.keep(id);
        next += 1;
        if let Some(found) = loops.remove(&id.0) {
            next = found.body.end;
            found.write(optimizer, &mut new, id, &scratch);
            optimizer.notes.say(
                work,
                id,
                "its flag is tested on the device, and comes to the host less often".into(),
            );
        }
    }
    Some(new.finish())
}

impl Loop {
    fn at(optimizer: &mut Optimizer<'_>, data: &Declarations, id: NodeId) -> Option<Self> {
        let Op::Begin(scope) = &data.node(id).op else { return None };
        let Scope::While { index: counter, .. } = **scope else { return None };
        let end = (id.0 + 1..)
            .find(|&id| !matches!(data.node(NodeId(id)).op, Op::Kernel(_) | Op::Fill(_) | Op::Copy))?;
        let (body, flag) = (id.0 + 1..end, data.accesses(id)[0]);
        let nodes = || body.clone().map(|id| data.node(NodeId(id)));
        let plain = matches!(data.node(NodeId(end)).op, Op::Download)
            && matches!(data.node(NodeId(end + 1)).op, Op::End)
            && data.accesses(NodeId(end)) == [flag]
            && !data.buffer(flag.buffer).ty.is_float()
            && data.buffer(flag.buffer).image().is_none()
            && body.len() <= MAX_NODES
            && nodes().any(|node| node.launch().is_some())
            && nodes().filter_map(|node| node.options().cost_us).sum::<f64>() <= MAX_HINTED_US;
        if !plain {
            return None;
        }
        let steps: Vec<_> =
            body.clone().map(|id| Step::new(optimizer, data, NodeId(id), true)).collect::<Option<_>>()?;
        let units = optimizer.machine.devices.iter().map(|device| device.capabilities.compute_units).max()?;
        let items = steps.iter().fold(0, |sum, step| step.launch.work_items().saturating_add(sum));
        let pin = |step: &Step| step.options.as_ref().and_then(|options| options.pin);
        let allowed = optimizer.judge(data).pinned(pin(&steps[0])).ok()?;
        let may_wrap =
            allowed.iter().all(|&device| optimizer.machine.devices[device].trust().wrapped_barriers);
        let suits = |step: &Step| {
            // A round that does nothing must not fail on a scalar that does not fit.
            pin(step) == pin(&steps[0])
                && !step.uses_param(counter)
                && (may_wrap || !optimizer.generated.cooperates(&step.launch.kernel))
                && 8 * step.launch.arguments.len() + GUARD_BYTES <= optimizer.argument_bytes()
        };
        let bytes = body
            .clone()
            .flat_map(|id| data.accesses(NodeId(id)))
            .map(|access| data.buffer(access.buffer).bytes());
        let fits = bytes.fold(0, usize::saturating_add) < optimizer.bytes_per_launch(data);
        (fits && items <= MAX_ITEMS_PER_UNIT * units as usize && steps.iter().all(suits)).then_some(Self {
            body,
            steps,
            flag,
            counter,
        })
    }

    fn write(
        mut self,
        optimizer: &mut Optimizer<'_>,
        new: &mut Rewriter<'_>,
        begin: NodeId,
        scratch: &[bool],
    ) {
        let (flag, generated) = (self.flag, &mut optimizer.generated);
        let sets_flag = |access: &Access| access.mode.writes() && access.overlap(&flag).is_some();
        if self.steps[0].accesses.iter().any(sets_flag) {
            let (kernel, program) = (generated.kernel("gate", &[], &[], ""), generated.program);
            let launch = Launch { program, kernel, global: vec![1], ..Launch::default() };
            self.steps.insert(
                0,
                Step { id: begin, launch, accesses: Vec::new(), options: self.steps[0].options.clone() },
            );
        }
        let gate = new.data.add_buffer("", ElementType::U32, &[1]);
        let rounds = Scope::Repeat { rounds: Term::Number(1.into()), index: self.counter };
        new.push(Op::Begin(Box::new(rounds)), None, [], &[begin]);
        for (position, Step { id, mut launch, mut accesses, options }) in self.steps.into_iter().enumerate() {
            // What a round may leave alone has to be in place, unless nothing outside a round reads it.
            for access in accesses.iter_mut().filter(|access| access.mode == Mode::Overwrite) {
                access.mode = if scratch[access.buffer.index()] { Mode::Overwrite } else { Mode::Write };
            }
            let mut pass = |access| {
                launch.arguments.push(Argument::Buffer(accesses.len() as u32));
                accesses.push(access);
            };
            let (parameters, test) = if position == 0 {
                pass(Access::new(gate, Mode::Overwrite, 0..1));
                pass(flag);
                launch.arguments.push(ulong(flag.start));
                let ty = new.data.buffer(flag.buffer).ty.c_name();
                (format!("global uint* gate, global const {ty}* flag, ulong flag_at"), OPEN_GATE)
            } else {
                pass(Access::new(gate, Mode::Read, 0..1));
                ("global const uint* gate".into(), "    if (!*gate) return;\n")
            };
            launch.kernel = generated.guarded(&launch.kernel, &parameters, test);
            new.push(Op::Kernel(Box::new(launch)), options, accesses, &[id]);
        }
        new.push(Op::End, None, [], &[begin]);
    }
}

const OPEN_GATE: &str = "    const bool go = flag[flag_at] != 0;
    if (get_global_id(0) == get_global_offset(0) && get_global_id(1) == get_global_offset(1)
        && get_global_id(2) == get_global_offset(2)) *gate = go;
    if (!go) return;
";
