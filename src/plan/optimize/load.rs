//! Lets a kernel fetch a scalar that is a buffer's element by itself, so that the host need not wait for it.
//!
//! Only the host could refuse a value, so this applies where every value of the buffer's type would fit.

use rustc_hash::{FxHashMap, FxHashSet};

use super::context::Optimizer;
use super::generated::ulong;
use super::step::WrappedNode;
use crate::graph::{Access, Argument, Assignment, Launch, Symbol, Term};
use crate::plan::ir::{Evaluate, Rewriter, Work, WorkId, WorkOp, ids};
use crate::types::ElementType;

/// The bytes of arguments that a load adds: a pointer and an index.
const LOAD_BYTES: usize = 16;

/// A kernel whose values can all be fetched on the device.
struct Loading {
    step: WrappedNode,
    loads: Vec<Load>,
}

struct Load {
    /// The position of the scalar among the arguments of the wrapped launch.
    argument: usize,
    element: Access,
}

pub(super) fn load_values(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    let chosen: FxHashMap<_, _> = work
        .evaluations()
        .filter_map(|(id, evaluate)| Some((id, Loading::of(optimizer, work, evaluate)?)))
        .collect();
    if chosen.is_empty() {
        return None;
    }
    let served: FxHashSet<_> = chosen.keys().flat_map(|&id| work.origins(id)).collect();
    let mut new = Rewriter::new(work);
    new.replace_loops(chosen, |new, id, loading| {
        loading.write(optimizer, new);
        optimizer.notes.say(work, id, "fetches its values on the device".into());
    });
    let work = new.finish();

    let brings_value = |id| {
        matches!(work.node(id).op, WorkOp::Download) && work.origins(id).any(|node| served.contains(&node))
    };
    let mut new = Rewriter::new(&work);
    new.rewrite_blocks(|new, block| {
        ids(&block).filter(|&id| !brings_value(id)).for_each(|id| _ = new.keep(id))
    });
    Some(new.finish())
}

impl Loading {
    fn of(optimizer: &mut Optimizer<'_>, work: &Work, evaluate: &Evaluate) -> Option<Self> {
        let id = WorkId(evaluate.body.as_block().filter(|block| block.len() == 1)?.start);
        let launch = work.node(id).launch().filter(|launch| !work.is_generated(launch))?;
        // The host checks those.
        if !work.computed_ranges(id).is_empty() {
            return None;
        }
        let callee = optimizer.callees.of(launch).ok()?;
        let mut elements = Vec::new();
        for assignment in &evaluate.assignments {
            let element = lone_element(work, &assignment.value)?;
            let parameter = &callee.kernel.parameters[position(launch, assignment)?];
            let (ty, _) = parameter.element.filter(|&(_, lanes)| lanes == 1)?;
            let is_written =
                work.accesses(id).iter().any(|it| it.mode.writes() && it.overlap(&element).is_some());
            if is_written || !always_fits(work.buffer(element.buffer).ty, ty) {
                return None;
            }
            elements.push(element);
        }

        let step = WrappedNode::new(optimizer, work, id, true)?;
        let devices = &optimizer.machine.devices;
        let allowed = optimizer.judge(work).pinned(step.directives.pin).ok()?;
        let may_wrap =
            !callee.kernel.cooperates || allowed.iter().all(|&it| devices[it].trust().wrapped_barriers);
        let has_room = LOAD_BYTES * step.launch.arguments.len() <= optimizer.argument_bytes();
        let load =
            |(assignment, element)| Some(Load { argument: position(&step.launch, assignment)?, element });
        let loads = evaluate.assignments.iter().zip(elements).map(load).collect::<Option<_>>()?;
        (may_wrap && has_room).then_some(Self { step, loads })
    }

    fn write(self, optimizer: &mut Optimizer<'_>, new: &mut Rewriter<'_>) {
        let WrappedNode { id, mut launch, mut accesses, directives } = self.step;
        for Load { argument, element } in self.loads {
            let ty = new.work.buffer(element.buffer).ty;
            launch.kernel = optimizer.generated.loading(&launch.kernel, argument, ty);
            launch.arguments[argument] = Argument::Buffer(accesses.len() as u32);
            launch.arguments.push(ulong(element.start));
            accesses.push(element);
        }
        new.push(WorkOp::Kernel(Box::new(launch)), directives, accesses, &[id]);
    }
}

/// The element that is all of an expression, if its index is known.
fn lone_element(work: &Work, value: &Term) -> Option<Access> {
    let ends_in_element = matches!(value.symbols().next_back(), Some(Symbol::Element(_)));
    let [read] = work.value_reads(value)[..] else { return None };
    let is_plain = ends_in_element && read.index.is_some() && work.buffer(read.buffer).image().is_none();
    work.spread(work.value_accesses([value])[0]).next().filter(|_| is_plain)
}

/// Which of a launch's arguments is the assigned param and nothing else.
fn position(launch: &Launch, assignment: &Assignment) -> Option<usize> {
    launch.arguments.iter().position(|argument| {
        matches!(argument, Argument::Scalar(scalar)
            if matches!(scalar.lanes[..], [Term::Param { index, .. }] if index == assignment.param))
    })
}

fn always_fits(from: ElementType, to: ElementType) -> bool {
    use ElementType::*;
    let is_signed = |ty| matches!(ty, I8 | I16 | I32 | I64);
    let is_wider_integer = from.is_number()
        && !from.is_float()
        && !to.is_float()
        && to.size() > from.size()
        && (is_signed(to) || !is_signed(from));
    // A `half` can be loaded only with an extension.
    from == to && from != F16 || is_wider_integer
}
