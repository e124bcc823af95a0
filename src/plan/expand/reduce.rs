//! Lets a run of reductions into one range proceed on several devices or threads at once.
//!
//! The members are dealt into lanes. The first lane accumulates into the buffer itself; each other
//! one into a private copy that starts at the identity and is combined on the host before the next
//! other use of the buffer.

use std::collections::BTreeMap;

use crate::graph::{Access, BufferIndex, Declarations, Mode, NodeId, Op, Pin, ReduceOp, Term};
use crate::plan::Machine;
use crate::plan::ir::work::{Rewriter, Work};
use crate::types::{ElementType, Number};

/// Larger buffers cost more to copy and combine than running in turn would.
const MAX_PRIVATE_BYTES: usize = 64 << 20;

/// Which members share a copy.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Pinned(Pin),
    Device(usize),
    Thread(usize),
}

struct Run {
    access: Access,
    members: usize,
    /// Each lane's buffer and its last member.
    lanes: Vec<(Lane, BufferIndex, NodeId)>,
}

struct Pass<'w> {
    data: &'w Declarations,
    new: Rewriter<'w>,
    runs: BTreeMap<BufferIndex, Run>,
    /// The private copies of each buffer, which later runs use again.
    copies: BTreeMap<(BufferIndex, usize), BufferIndex>,
}

pub(super) fn privatise(work: &Work, machine: &Machine) -> Work {
    let data = work.data();
    let mut pass = Pass { data, new: work.rewrite(), runs: BTreeMap::new(), copies: BTreeMap::new() };
    for id in data.node_ids() {
        if let Op::Begin(_) | Op::Else | Op::End = data.node(id).op {
            pass.close_all();
        }
        let accesses = data.accesses(id);
        let shared =
            |access: &Access| accesses.iter().filter(|other| other.buffer == access.buffer).count() > 1;
        let mut rewritten = accesses.to_vec();
        for access in rewritten.iter_mut().filter(|access| data.buffer(access.buffer).len > 0) {
            let reduces = matches!(access.mode, Mode::Reduce(_));
            let commutes = reduces && !shared(access) && !matches!(data.node(id).op, Op::Nothing);
            let same = |run: &Run| run.access.mode == access.mode && run.access.range() == access.range();
            if pass.runs.get(&access.buffer).is_some_and(|run| !commutes || !same(run)) {
                pass.close(access.buffer);
            }
            let buffer = data.buffer(access.buffer);
            // After a failure, the whole of a tiled buffer may not be there to combine a copy with.
            if commutes && buffer.bytes() <= MAX_PRIVATE_BYTES && buffer.tiling().is_none() {
                access.buffer = pass.join(id, *access, machine);
            }
            if reduces {
                access.mode = Mode::ReadWrite;
            }
        }
        pass.new.keep_with(id, rewritten);
    }
    pass.close_all();
    pass.new.finish()
}

impl Pass<'_> {
    /// Returns the buffer that the node accumulates into.
    fn join(&mut self, id: NodeId, access: Access, machine: &Machine) -> BufferIndex {
        let run =
            self.runs.entry(access.buffer).or_insert_with(|| Run { access, members: 0, lanes: Vec::new() });
        let node = self.data.node(id);
        let lane = match (&node.op, node.options().pin) {
            (Op::Host(_), _) => Lane::Thread(run.members % machine.host_threads),
            (_, Some(pin)) => Lane::Pinned(pin),
            _ => Lane::Device(run.members % machine.devices.len().max(1)),
        };
        run.members += 1;
        if let Some((_, buffer, last)) = run.lanes.iter_mut().find(|(known, ..)| *known == lane) {
            *last = id;
            return *buffer;
        }
        let mut target = access.buffer;
        if let (Mode::Reduce(op), false) = (access.mode, run.lanes.is_empty()) {
            let (original, new) = (self.data.buffer(access.buffer), &mut self.new.data);
            target = *self.copies.entry((access.buffer, run.lanes.len())).or_insert_with(|| {
                let name = format!("{} (copy {})", self.data.buffer_name(access.buffer), run.lanes.len());
                new.add_buffer(&name, original.ty, original.shape())
            });
            let start = Op::Fill(Box::new(Term::Number(identity(op, original.ty))));
            self.new.push(start, None, [Access::new(target, Mode::Overwrite, access.range())], &[id]);
        }
        run.lanes.push((lane, target, id));
        target
    }

    fn close(&mut self, buffer: BufferIndex) {
        let Some(Run { access: access @ Access { mode: Mode::Reduce(op), .. }, lanes, .. }) =
            self.runs.remove(&buffer)
        else {
            return;
        };
        for &(_, copy, last) in &lanes[1..] {
            let accesses = [(copy, Mode::Read), (buffer, Mode::ReadWrite)];
            let accesses = accesses.map(|(buffer, mode)| Access::new(buffer, mode, access.range()));
            self.new.push(Op::Combine(op), None, accesses, &[last]);
        }
    }

    fn close_all(&mut self) {
        while let Some(&buffer) = self.runs.keys().next() {
            self.close(buffer);
        }
    }
}

fn identity(op: ReduceOp, ty: ElementType) -> Number {
    let bits = 8 * ty.size() as u32;
    let signed = ty.name().starts_with('i');
    match op {
        ReduceOp::Add => Number::Int(0),
        ReduceOp::Min if ty.is_float() => Number::Float(f64::INFINITY),
        ReduceOp::Max if ty.is_float() => Number::Float(f64::NEG_INFINITY),
        ReduceOp::Min => Number::Int((1 << (bits - u32::from(signed))) - 1),
        ReduceOp::Max => Number::Int(if signed { -(1 << (bits - 1)) } else { 0 }),
    }
}
