//! Lends a queue and some memory objects to a library call.

use smallvec::SmallVec;

use crate::graph::{ForeignFunction, HostError, Op, Term};
use crate::opencl::{Event, Foreign, Memory, Queue};
use crate::plan::Plan;
use crate::plan::ir::WorkId;
use crate::run::error::catch;
use crate::types::{ElementType, Number};

pub(in crate::run) struct ForeignCall {
    function: ForeignFunction,
    /// By their indices among the resources, which may give another memory for each frame.
    memories: Vec<u32>,
    shapes: Vec<Vec<usize>>,
    types: Vec<ElementType>,
    scalars: Vec<Term>,
}

impl ForeignCall {
    /// `memory` locates the node's operand at some position.
    pub fn new<E>(plan: &Plan, node: WorkId, memory: impl FnMut(usize) -> Result<u32, E>) -> Result<Self, E> {
        let origin = plan.work.origins(node).next().expect("a library call is the user's");
        let data = plan.work.declared();
        let Op::Foreign(function) = &data.node(origin).op else { unreachable!("it serves only itself") };
        let accesses = data.accesses(origin);
        Ok(Self {
            function: function.clone(),
            memories: (0..accesses.len()).map(memory).collect::<Result<_, _>>()?,
            shapes: accesses.iter().map(|access| data.buffer(access.buffer).shape().to_vec()).collect(),
            types: accesses.iter().map(|access| data.buffer(access.buffer).ty).collect(),
            scalars: data.node(origin).options().scalars.iter().map(|(_, term)| term.clone()).collect(),
        })
    }

    /// Calls the function between two barriers, so that its work is ordered whatever it does with its events.
    pub fn enqueue<'m>(
        &self,
        memory: impl Fn(u32) -> &'m Memory,
        values: &[Number],
        queue: &Queue,
        waits: &[&Event],
        signals: bool,
    ) -> Result<Option<Event>, HostError> {
        let scalars = self.scalars.iter().map(|term| term.evaluate(values));
        let scalars = scalars.collect::<Result<SmallVec<[_; 8]>, _>>()?;
        let memory: SmallVec<[_; 4]> = self.memories.iter().map(|&index| memory(index).clone()).collect();
        let start = queue.barrier(waits, true)?.expect("an event was asked for");
        // A driver need not start a queue's work for the sake of another queue that waits for it.
        queue.flush()?;
        let call = Foreign {
            queue,
            memory: &memory,
            shapes: &self.shapes,
            types: &self.types,
            scalars: &scalars,
            waits: &[&start],
        };
        let end = catch(|| (self.function)(call))??;
        Ok(queue.barrier(end.as_ref().as_slice(), signals)?)
    }
}
