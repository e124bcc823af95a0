//! Lets a run of reductions into one range proceed on several devices or threads at once.
//!
//! The members are dealt into lanes. The first lane accumulates into the buffer itself; each other
//! one into a private copy that starts at the identity and is combined on the host before the next
//! other use of the buffer.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::graph::{Access, BufferIndex, Mode, Pin, ReduceOp, Term};
use crate::plan::Machine;
use crate::plan::ir::{Directives, Rewriter, Work, WorkId, WorkOp, ids};
use crate::types::{ElementType, Number};

/// Larger buffers cost more to copy and combine than running in turn would.
const MAX_PRIVATE_BYTES: usize = 64 << 20;

/// Which members share a copy.
#[derive(Clone, Copy, PartialEq)]
enum LaneKey {
    Pinned(Pin),
    Device(usize),
    Thread(usize),
}

struct Lane {
    key: LaneKey,
    /// What its members accumulate into.
    buffer: BufferIndex,
    last_member: WorkId,
}

/// Consecutive reductions of one kind into one range.
struct Accumulation {
    op: ReduceOp,
    range: Range<usize>,
    members: usize,
    lanes: Vec<Lane>,
}

struct Privatiser<'w> {
    work: &'w Work,
    machine: &'w Machine,
    open: BTreeMap<BufferIndex, Accumulation>,
    /// The private copy for each buffer and lane, which later reductions use again.
    copies: BTreeMap<(BufferIndex, usize), BufferIndex>,
}

pub(super) fn privatise(work: &Work, machine: &Machine) -> Work {
    let mut pass = Privatiser { work, machine, open: BTreeMap::new(), copies: BTreeMap::new() };
    let mut new = Rewriter::new(work);
    new.rewrite_blocks(|new, nodes| {
        for id in ids(&nodes) {
            let accesses: Vec<_> =
                work.accesses(id).iter().map(|&access| pass.access(new, id, access)).collect();
            new.keep_with(id, accesses);
        }
        while let Some(&buffer) = pass.open.keys().next() {
            pass.close(new, buffer);
        }
    });
    new.finish()
}

impl Privatiser<'_> {
    /// What stands for one access of a node. This appends the nodes that must come before it.
    fn access(&mut self, new: &mut Rewriter<'_>, id: WorkId, access: Access) -> Access {
        let buffer = self.work.buffer(access.buffer);
        if buffer.len == 0 {
            return access;
        }
        let Mode::Reduce(op) = access.mode else {
            self.close(new, access.buffer);
            return access;
        };
        let uses = self.work.accesses(id).iter().filter(|other| other.buffer == access.buffer).count();
        let commutes = uses == 1 && !matches!(self.work.node(id).op, WorkOp::Nothing);
        let is_like = |open: &Accumulation| open.op == op && open.range == access.range();
        if !(commutes && self.open.get(&access.buffer).is_some_and(is_like)) {
            self.close(new, access.buffer);
        }
        // After a failure, the whole of a tiled buffer may not be there to combine a copy with.
        let may_copy = commutes && buffer.bytes() <= MAX_PRIVATE_BYTES && buffer.tiling().is_none();
        let target = if may_copy { self.join(new, id, access, op) } else { access.buffer };
        access.moved(target, access.range()).with_mode(Mode::ReadWrite)
    }

    /// Returns the buffer that the node accumulates into.
    fn join(&mut self, new: &mut Rewriter<'_>, id: WorkId, access: Access, op: ReduceOp) -> BufferIndex {
        let fresh = || Accumulation { op, range: access.range(), members: 0, lanes: Vec::new() };
        let reduction = self.open.entry(access.buffer).or_insert_with(fresh);
        let node = self.work.node(id);
        let key = match (&node.op, node.directives().pin) {
            (WorkOp::Host, _) => LaneKey::Thread(reduction.members % self.machine.host_threads),
            (_, Some(pin)) => LaneKey::Pinned(pin),
            _ => LaneKey::Device(reduction.members % self.machine.devices.len().max(1)),
        };
        reduction.members += 1;
        if let Some(lane) = reduction.lanes.iter_mut().find(|lane| lane.key == key) {
            lane.last_member = id;
            return lane.buffer;
        }
        let mut buffer = access.buffer;
        let number = reduction.lanes.len();
        if number > 0 {
            let original = self.work.buffer(access.buffer);
            buffer = *self.copies.entry((access.buffer, number)).or_insert_with(|| {
                let name = format!("{} (copy {number})", self.work.buffer_name(access.buffer));
                new.work.catalog_mut().add_buffer(&name, original.ty, original.shape())
            });
            let start = WorkOp::Fill(Box::new(Term::Number(identity(op, original.ty))));
            new.push(
                start,
                Directives::default(),
                [Access::new(buffer, Mode::Overwrite, access.range())],
                &[id],
            );
        }
        reduction.lanes.push(Lane { key, buffer, last_member: id });
        buffer
    }

    /// Combines the private copies of a buffer, if it has any.
    fn close(&mut self, new: &mut Rewriter<'_>, buffer: BufferIndex) {
        let Some(Accumulation { op, range, lanes, .. }) = self.open.remove(&buffer) else { return };
        for lane in &lanes[1..] {
            let source = Access::new(lane.buffer, Mode::Read, range.clone());
            let target = Access::new(buffer, Mode::ReadWrite, range.clone());
            new.push(WorkOp::Combine(op), Directives::default(), [source, target], &[lane.last_member]);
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
