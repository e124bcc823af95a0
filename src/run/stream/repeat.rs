//! Enqueues a launch that is like its kernel's last, without checking and placing it again.
//!
//! Invariant: a launch is taken only if no check could judge it otherwise and none of its data has to
//! move. It may differ in its numbers and ranges, unless an access was inferred from them, and may name
//! other buffers of the same type that are no longer. Only the search for faults is not made again.

use super::kernel_cache::{BufferOperand, LastLaunch, LaunchForm, NumberOperand};
use super::pace::{CostHint, magnitude};
use super::task::{StreamTask, Work};
use super::{NODE, Stream};
use crate::graph::{Access, Argument, BufferDecl, Declarations, Launch, Mode, Term};
use crate::plan::hazard::{Effect, Use};
use crate::plan::infer::Answer;
use crate::run::engine::command::{Command, Parameter, Value};
use crate::types::{Number, Site};

/// How a launch differs from the last in more than its arguments' values.
#[derive(Default)]
struct Changes {
    cost_hint: bool,
    /// Other sites have copies of what it writes.
    holders: bool,
}

/// Whether no check looks at more of a buffer than its type and length.
#[inline]
fn is_plain(buffer: &BufferDecl, access: &Access) -> bool {
    buffer.details().is_none() || buffer.image().is_none() && access.pattern().is_none()
}

/// The number that an argument is, if it is one.
#[inline(always)]
fn number(argument: &Argument) -> Option<&Number> {
    let Argument::Scalar(scalar) = argument else { return None };
    if let [Term::Number(number)] = &scalar.lanes[..] { Some(number) } else { None }
}

impl LaunchForm {
    /// Of the node, before it is bound. `None` if a later one could not be judged by it.
    pub fn of(data: &Declarations, launch: &Launch) -> Option<Self> {
        if !launch.casts.is_empty() {
            return None;
        }
        let mut buffers = Vec::new();
        let mut numbers = Vec::new();
        let mut others = Vec::new();
        for (position, argument) in launch.arguments.iter().enumerate() {
            match argument {
                Argument::Buffer(index) => {
                    let access = data.accesses[*index as usize];
                    let buffer = data.buffer(access.buffer);
                    let plain = is_plain(buffer, &access) && !matches!(access.mode, Mode::Reduce(_));
                    if !plain || access.start >= access.end {
                        return None;
                    }
                    let BufferDecl { ty, len, .. } = *buffer;
                    buffers.push(BufferOperand { position, access, ty, len, least_len: 0, reach: 0..len });
                }
                Argument::Scalar(_) => numbers.push(NumberOperand {
                    position,
                    ty: None,
                    value: *number(argument)?,
                    is_decisive: false,
                }),
                other => others.push((position, other.clone())),
            }
        }
        let sizes = [&launch.global, &launch.local, &launch.offset].map(Vec::clone);
        let name = data.text(data.node(NODE).name).into();
        let options = data.node(NODE).options();
        Some(Self { sizes, name, pin: options.pin, cost_us: options.cost_us, buffers, numbers, others })
    }

    /// Takes in what the kernel's text showed, and the `accesses` as they were bound.
    pub fn inferred(mut self, answer: &Answer, accesses: &[Access]) -> Self {
        for (operand, bound) in self.buffers.iter_mut().zip(accesses) {
            let reached = answer.reach(operand.position).map(|bytes| bytes.div_ceil(operand.ty.size()));
            operand.least_len = reached.filter(|&reached| reached <= operand.len).unwrap_or(0);
            if bound.range() != operand.access.range() {
                operand.least_len = operand.least_len.max(bound.end);
                operand.reach = bound.range();
            }
        }
        for operand in &mut self.numbers {
            operand.is_decisive = answer.depends_on(operand.position);
        }
        self
    }

    /// Keeps it with the launch as it was bound, and its task.
    pub fn ran_as(mut self, bound: &Launch, site: Site, task: Box<StreamTask>) -> Box<LastLaunch> {
        for operand in &mut self.numbers {
            if let Argument::Scalar(scalar) = &bound.arguments[operand.position] {
                operand.ty = scalar.ty;
            }
        }
        Box::new(LastLaunch { form: self, site, task: Some(task) })
    }

    /// Whether the node agrees in all but its buffers and numbers, and has as many of both together.
    #[inline(always)]
    fn fits(&self, data: &Declarations, launch: &Launch) -> bool {
        let equal =
            |old: &[usize], new: &[usize]| old.len() == new.len() && old.iter().zip(new).all(|(a, b)| a == b);
        let node = data.node(NODE);
        let [global, local, offset] = &self.sizes;
        let options = node.options.as_ref().map_or((None, None), |options| (options.pin, options.cost_us));
        equal(global, &launch.global)
            && equal(local, &launch.local)
            && equal(offset, &launch.offset)
            && options == (self.pin, self.cost_us)
            && (node.name.range().is_empty() && self.name.is_empty() || data.text(node.name) == self.name)
            && launch.arguments.len() == self.buffers.len() + self.numbers.len() + self.others.len()
            && self.others.iter().all(|(position, old)| launch.arguments[*position] == *old)
    }

    /// Gives the parameters the node's numbers, if it has them in the same places and they fit.
    #[inline(never)]
    fn take_numbers(
        &mut self,
        arguments: &[Argument],
        parameters: &mut [Parameter],
        changes: &mut Changes,
    ) -> Option<()> {
        for NumberOperand { position, ty, value, is_decisive } in &mut self.numbers {
            let new = *number(&arguments[*position])?;
            // Equal floats may differ in their sign.
            if !matches!((new, *value), (Number::Int(new), Number::Int(old)) if new == old) {
                if *is_decisive && new != *value {
                    return None;
                }
                let Parameter::Value(Value::Constant(bytes)) = &mut parameters[*position] else {
                    return None;
                };
                *bytes = Value::bytes_of((*ty)?, new)?;
                changes.cost_hint |= magnitude(new) != magnitude(std::mem::replace(value, new));
            }
        }
        Some(())
    }
}

impl Stream {
    /// Enqueues the node, if it is like its kernel's last launch. Returns whether it was.
    #[inline]
    pub(super) fn repeat(&mut self, kernel: usize) -> bool {
        let Some(mut last) = self.kernels.last[kernel].take() else { return false };
        let Some(changes) = self.adapt(&mut last) else { return false };
        let task = last.task.take().expect("it was adapted");
        // The node is not bound, so only the task knows what is written of a bare buffer.
        for (index, touch) in
            task.touches.iter().enumerate().filter(|(_, touch)| changes.holders && touch.writes())
        {
            let access = self.graph.declared().accesses[index];
            self.note_write(&access.moved(access.buffer, touch.what.range.clone()), last.site);
        }
        if let (_, Some(task)) = self.order(task, None) {
            last.task = Some(task);
            self.kernels.last[kernel] = Some(last);
        }
        true
    }

    /// Makes the last task that of the node. If it cannot, the task is of no more use.
    #[inline]
    fn adapt(&self, LastLaunch { form, site, task }: &mut LastLaunch) -> Option<Changes> {
        let data = self.graph.declared();
        let launch = self.described();
        let mut changes = Changes::default();
        let StreamTask { touches, work, .. } = task.as_deref_mut()?;
        let Work::Command(_, Command::Launch { kernel, parameters, .. }, cost_hint) = work else {
            return None;
        };
        // Once the other arguments are found in their places, the accesses must be in the rest.
        if data.accesses.len() != form.buffers.len() {
            return None;
        }
        for ((operand, access), touch) in form.buffers.iter().zip(&data.accesses).zip(touches) {
            let key = self.take_buffer(operand, access, *site, &mut touch.what, &mut changes)?;
            let Parameter::Memory(memory) = &mut parameters[operand.position] else { return None };
            *memory = Some(key);
        }
        if !form.fits(data, launch) {
            return None;
        }
        form.take_numbers(&launch.arguments, parameters, &mut changes)?;
        if changes.cost_hint {
            *cost_hint = CostHint::of_launch(*kernel, launch, &data.accesses, form.cost_us);
        }
        Some(changes)
    }

    /// Makes `what` the use of an access, if that is like the operand and in place. Returns its key.
    #[inline(always)]
    fn take_buffer(
        &self,
        operand: &BufferOperand,
        access: &Access,
        site: Site,
        what: &mut Use,
        changes: &mut Changes,
    ) -> Option<u32> {
        let buffer = self.graph.declared().buffer(access.buffer);
        let slot = &self.slots[access.buffer.index()];
        let key = self.keys.of(access.buffer, site);
        let range = access.start.max(operand.reach.start)..access.end.min(operand.reach.end);
        let alike = access.is_like(&operand.access)
            && (range.start < range.end && access.end <= buffer.len)
            && (operand.least_len..=operand.len).contains(&buffer.len)
            && buffer.ty == operand.ty
            && is_plain(buffer, access);
        let is_in_place = || self.copies[key].whole || slot.held_at(&range, site) == range.len();
        let is_ready = alike && is_in_place() && slot.home.is_none() && slot.listeners.is_empty();
        if !is_ready {
            return None;
        }
        changes.holders |= what.effect != Effect::Read && slot.sole != Some(site);
        changes.cost_hint |= what.range.end - what.range.start != range.end - range.start;
        what.key = key;
        what.len = buffer.len;
        what.range = range;
        Some(key as u32)
    }
}
