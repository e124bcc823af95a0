//! Enqueues a launch that is like its kernel's last, without checking and placing it again.
//!
//! Invariant: a launch is taken only if no check could judge it otherwise and none of its data has to
//! move. It may differ in its numbers and ranges, and may name other buffers of the same type that are no
//! longer.

use super::pace::{Weight, magnitude};
use super::task::{Task, Work};
use super::{NODE, Stream};
use crate::graph::{Access, Argument, BufferDecl, Declarations, Launch, Mode, Pin, Term};
use crate::run::engine::command::{Command, Parameter, Value};
use crate::types::{ElementType, Site};

/// A launch as it was declared.
pub(super) struct Form {
    /// The global size, the local size and the offset.
    sizes: [Vec<usize>; 3],
    name: String,
    pin: Option<Pin>,
    cost_us: Option<f64>,
    operands: Vec<Operand>,
}

enum Operand {
    Buffer {
        access: Access,
        ty: ElementType,
        len: usize,
    },
    /// Its type, once the launch is bound, and its magnitude.
    Number(Option<ElementType>, u8),
    Other(Argument),
}

/// The last launch of a kernel, and the task that it became.
pub(super) struct Last {
    form: Form,
    site: Site,
    /// `None` only while it is being enqueued.
    task: Option<Box<Task>>,
}

/// Whether no check looks at more of a buffer than its type and length.
#[inline]
fn is_plain(buffer: &BufferDecl, access: &Access) -> bool {
    buffer.details().is_none() || buffer.image().is_none() && access.pattern().is_none()
}

impl Form {
    /// Of the node, before it is bound. `None` if a later one could not be judged by it.
    pub fn of(data: &Declarations, launch: &Launch) -> Option<Self> {
        let operand = |argument: &Argument| match argument {
            Argument::Buffer(index) => {
                let access = data.accesses[*index as usize];
                let buffer = data.buffer(access.buffer);
                let plain = is_plain(buffer, &access) && !matches!(access.mode, Mode::Reduce(_));
                (plain && access.start < access.end).then_some(Operand::Buffer {
                    access,
                    ty: buffer.ty,
                    len: buffer.len,
                })
            }
            Argument::Scalar(scalar) => match scalar.lanes[..] {
                [Term::Number(number)] => Some(Operand::Number(None, magnitude(number))),
                _ => None,
            },
            other => Some(Operand::Other(other.clone())),
        };
        let sizes = [&launch.global, &launch.local, &launch.offset].map(Vec::clone);
        let operands = launch.arguments.iter().map(operand).collect::<Option<_>>()?;
        let (name, options) = (data.text(data.node(NODE).name).into(), data.node(NODE).options());
        Some(Self { sizes, name, pin: options.pin, cost_us: options.cost_us, operands })
    }

    /// Keeps it with the launch as it was bound, and its task.
    pub fn ran_as(mut self, bound: &Launch, site: Site, task: Box<Task>) -> Box<Last> {
        for (operand, argument) in self.operands.iter_mut().zip(&bound.arguments) {
            if let (Operand::Number(ty, _), Argument::Scalar(scalar)) = (operand, argument) {
                *ty = scalar.ty;
            }
        }
        Box::new(Last { form: self, site, task: Some(task) })
    }
}

impl Stream {
    /// Enqueues the node, if it is like its kernel's last launch. Returns whether it was.
    #[inline]
    pub(super) fn repeat(&mut self, kernel: usize) -> bool {
        let Some(mut last) = self.kernels.last[kernel].take() else { return false };
        let Some(is_shared) = self.adapt(&mut last) else { return false };
        if is_shared {
            for index in 0..self.graph.declared().accesses.len() {
                self.note_writes(&[self.graph.declared().accesses[index]], last.site);
            }
        }
        if let (_, Some(task)) = self.order(last.task.take().expect("it was adapted"), None) {
            last.task = Some(task);
            self.kernels.last[kernel] = Some(last);
        }
        true
    }

    /// Makes the last task that of the node, and says whether other sites have copies of what it writes.
    /// If it cannot, the task is of no more use.
    #[inline]
    fn adapt(&self, Last { form, site, task }: &mut Last) -> Option<bool> {
        let (data, launch) = (self.graph.declared(), self.described());
        let (node, Task { touches, work, .. }) = (data.node(NODE), task.as_deref_mut()?);
        let Work::Command(_, Command::Launch { kernel, parameters, .. }, weight) = work else { return None };
        let equal = |(old, new): (&Vec<usize>, &Vec<usize>)| old.iter().eq(new);
        let alike = form.sizes.iter().zip([&launch.global, &launch.local, &launch.offset]).all(equal)
            && form.operands.len() == launch.arguments.len()
            && form.pin == node.options().pin
            && data.text(node.name).bytes().eq(form.name.bytes())
            && node.options().cost_us == form.cost_us;
        alike.then_some(())?;

        let (mut touches, mut is_shared, mut weighs_the_same) = (touches.iter_mut(), false, true);
        for ((operand, argument), parameter) in
            form.operands.iter_mut().zip(&launch.arguments).zip(parameters)
        {
            match (operand, argument, parameter) {
                (
                    Operand::Buffer { access: old, ty, len },
                    Argument::Buffer(index),
                    Parameter::Memory(memory),
                ) => {
                    let access = &data.accesses[*index as usize];
                    let (buffer, slot) = (data.buffer(access.buffer), &self.slots[access.buffer.index()]);
                    let (key, what) = (self.keys.of(access.buffer, *site), &mut touches.next()?.what);
                    let alike = access.is_like(old)
                        && (access.start < access.end && access.end <= buffer.len && buffer.len <= *len)
                        && buffer.ty == *ty
                        && is_plain(buffer, access);
                    (alike && self.places[key].whole && slot.home.is_none() && slot.listeners.is_empty())
                        .then_some(())?;
                    is_shared |= access.mode.writes() && slot.sole != Some(*site);
                    weighs_the_same &= what.range.len() == access.end - access.start;
                    (*memory, what.key, what.len, what.range) =
                        (Some(key as u32), key, buffer.len, access.range());
                }
                (
                    Operand::Number(ty, old),
                    Argument::Scalar(scalar),
                    Parameter::Value(Value::Constant(bytes)),
                ) => {
                    let [Term::Number(number)] = scalar.lanes[..] else { return None };
                    *bytes = Value::bytes_of((*ty)?, number)?;
                    weighs_the_same &= std::mem::replace(old, magnitude(number)) == *old;
                }
                (Operand::Other(old), new, _) if old == new => {}
                _ => return None,
            }
        }
        if !weighs_the_same {
            *weight = Weight::of_launch(*kernel, launch, &data.accesses, form.cost_us);
        }
        Some(is_shared)
    }
}
