//! Lets a `while` loop of short rounds go on without the host seeing its flag after each.
//!
//! The launches move to the loop's `guarded` region, of which the executor may run several rounds
//! before it next looks. Each launch there returns at once unless the flag was
//! set when its round began, so the rounds past the last change nothing. The first launch reads the flag,
//! and leaves it for the others in a buffer called the *gate*.

use rustc_hash::FxHashMap;

use super::context::Optimizer;
use super::generated::ulong;
use super::step::WrappedNode;
use crate::graph::{Access, Argument, BufferDecl, Launch, Mode};
use crate::plan::DeviceDescription;
use crate::plan::ir::{Loop, Rewriter, Work, WorkId, WorkOp, ids, liveness};
use crate::types::DeviceKind;
use crate::types::ElementType;

/// Beside more launches in a round than this, the wait for the flag is small.
const MAX_NODES: usize = 32;
/// It is also small beside this many work items for each compute unit, or this many hinted microseconds.
const MAX_ITEMS_PER_UNIT: usize = 1 << 16;
const MAX_HINTED_US: f64 = 200.0;
/// The arguments that a guard adds, and room for their alignment.
const GUARD_BYTES: usize = 64;

/// A loop that is worth guarding.
struct Guarding {
    steps: Vec<WrappedNode>,
    flag: Access,
    /// The node that brings the flag to the host after each round.
    download: WorkId,
}

pub(super) fn guard(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    if !optimizer.options.merge {
        return None;
    }
    let chosen: FxHashMap<_, _> = work
        .loops()
        .filter_map(|(id, found)| Some((id, (found, Guarding::of(optimizer, work, id, found)?))))
        .collect();
    if chosen.is_empty() {
        return None;
    }
    let scratch = liveness::scratch(work);
    let mut new = Rewriter::new(work);
    new.replace_loops(chosen, |new, id, (found, guarding)| {
        new.replace_control(id, |new| {
            let download = guarding.download;
            let guarded = new.region(|new| guarding.write(optimizer, new, id, &scratch));
            let body = new.region(|new| _ = new.keep(download));
            WorkOp::Loop(Box::new(Loop { guarded, body, ..found.clone() }))
        });
        let text = "its flag is tested on the device, and comes to the host less often";
        optimizer.notes.say(work, id, text.into());
    });
    Some(new.finish())
}

impl Guarding {
    fn of(optimizer: &mut Optimizer<'_>, work: &Work, id: WorkId, found: &Loop) -> Option<Self> {
        found.condition()?.as_flag()?;
        let block = found.body.as_block()?;
        let body = block.start..block.end - 1;
        let download = WorkId(body.end);
        let flag = work.accesses(id)[0];
        let nodes = || ids(&body).map(|id| work.node(id));
        let is_plain = matches!(work.node(download).op, WorkOp::Download)
            && work.accesses(download) == [flag]
            && !work.buffer(flag.buffer).ty.is_float()
            && work.buffer(flag.buffer).image().is_none()
            && body.len() <= MAX_NODES
            && nodes().all(|node| matches!(node.op, WorkOp::Kernel(_) | WorkOp::Fill(_) | WorkOp::Copy))
            && nodes().any(|node| node.launch().is_some())
            && nodes().filter_map(|node| node.directives().cost_us).sum::<f64>() <= MAX_HINTED_US;
        if !is_plain {
            return None;
        }
        let steps: Vec<_> =
            ids(&body).map(|id| WrappedNode::new(optimizer, work, id, true)).collect::<Option<_>>()?;

        let devices = &optimizer.machine.devices;
        let pin = steps[0].directives.pin;
        let allowed = optimizer.judge(work).pinned(pin).ok()?;
        // On a CPU a wait is cheap, and a wrapped kernel with barriers can take twice as long.
        let wraps_well =
            |device: &DeviceDescription| device.trust().wrapped_barriers && device.kind != DeviceKind::Cpu;
        let may_wrap = allowed.iter().all(|&device| wraps_well(&devices[device]));
        let suits = |step: &WrappedNode| {
            step.directives.pin == pin
                // A round that does nothing must not fail on a scalar that does not fit.
                && !step.uses_param(found.counter)
                && (may_wrap || !optimizer.generated.cooperates(&step.launch.kernel))
                && 8 * step.launch.arguments.len() + GUARD_BYTES <= optimizer.argument_bytes()
        };
        let units = devices.iter().map(|device| device.capabilities.compute_units).max()?;
        let items = steps.iter().map(|step| step.launch.work_items()).fold(0, usize::saturating_add);
        let is_short = items <= MAX_ITEMS_PER_UNIT * units as usize;
        let buffers = work.summed_accesses(id).into_iter().map(|access| work.buffer(access.buffer));
        let fits =
            buffers.map(BufferDecl::bytes).fold(0, usize::saturating_add) < optimizer.bytes_per_launch(work);
        (fits && is_short && steps.iter().all(suits)).then_some(Self { steps, flag, download })
    }

    /// Appends the guarded launches of the loop `id`.
    fn write(mut self, optimizer: &mut Optimizer<'_>, new: &mut Rewriter<'_>, id: WorkId, scratch: &[bool]) {
        let flag = self.flag;
        let generated = &mut optimizer.generated;
        let sets_flag = |access: &Access| access.mode.writes() && access.overlap(&flag).is_some();
        // The launch that reads the flag must not change it, so an empty one may have to go first.
        if self.steps[0].accesses.iter().any(sets_flag) {
            let kernel = generated.kernel("gate", &[], &[], "");
            let launch = Launch { program: generated.program, kernel, global: vec![1], ..Launch::default() };
            let directives = self.steps[0].directives;
            self.steps.insert(0, WrappedNode { id, launch, accesses: Vec::new(), directives });
        }
        let gate = new.work.catalog_mut().add_buffer("", ElementType::U32, &[1]);
        for (position, WrappedNode { id, mut launch, mut accesses, directives }) in
            self.steps.into_iter().enumerate()
        {
            // What a round may leave alone has to be in place, unless nothing outside a round reads it.
            for access in &mut accesses {
                if access.mode == Mode::Overwrite && !scratch[access.buffer.index()] {
                    access.mode = Mode::Write;
                }
            }
            let mut pass = |access| {
                launch.arguments.push(Argument::Buffer(accesses.len() as u32));
                accesses.push(access);
            };
            let (parameters, test) = if position == 0 {
                pass(Access::new(gate, Mode::Overwrite, 0..1));
                pass(flag);
                launch.arguments.push(ulong(flag.start));
                let ty = new.work.buffer(flag.buffer).ty.c_name();
                (format!("global uint* gate, global const {ty}* flag, ulong flag_at"), OPEN_GATE)
            } else {
                pass(Access::new(gate, Mode::Read, 0..1));
                ("global const uint* gate".into(), "    if (!*gate) return;\n")
            };
            launch.kernel = generated.guarded(&launch.kernel, &parameters, test);
            new.push(WorkOp::Kernel(Box::new(launch)), directives, accesses, &[id]);
        }
    }
}

const OPEN_GATE: &str = "    const bool go = flag[flag_at] != 0;
    if (get_global_id(0) == get_global_offset(0) && get_global_id(1) == get_global_offset(1)
        && get_global_id(2) == get_global_offset(2)) *gate = go;
    if (!go) return;
";
