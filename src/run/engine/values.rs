//! Evaluates the expressions that read buffers, between two blocks.
//!
//! The block before has downloaded each element whose index was known when planning, and any other is
//! fetched here. Every rank of a cluster learns each element, so all take the same way or fail alike.

use std::ops::Range;

use smallvec::SmallVec;

use super::Engine;
use super::failures::Failures;
use super::idle_memory::Section;
use super::prepared::Job;
use crate::graph::{Access, Assignment, BufferIndex, Evaluated, Mistake, Mode, NodeId, Operation, Term};
use crate::plan::{State, Traffic, check_computed};
use crate::run::{Error, Result};
use crate::types::{Number, Site};

/// An element that an expression has read.
struct Sample {
    buffer: BufferIndex,
    index: usize,
    value: Number,
}

/// Whose expressions are evaluated.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Node(NodeId),
    /// The `used` of this buffer.
    Buffer(BufferIndex),
}

/// Evaluates the expressions of one node or buffer, and fails the run with all that they have read.
pub(super) struct Evaluation<'a> {
    engine: &'a mut Engine,
    failures: &'a Failures<'a>,
    traffic: &'a mut Traffic,
    owner: Owner,
    samples: SmallVec<[Sample; 2]>,
}

impl<'a> Evaluation<'a> {
    pub fn new(
        engine: &'a mut Engine,
        failures: &'a Failures<'a>,
        traffic: &'a mut Traffic,
        owner: Owner,
    ) -> Self {
        Self { engine, failures, traffic, owner, samples: SmallVec::new() }
    }

    pub fn number(&mut self, term: &Term) -> Result<Number> {
        // `i % 10 == 0 && value(x) > 0` mostly has no need to wait for a device.
        let evaluated = match term.evaluate(&self.engine.values) {
            Err(Mistake::ValueOutsideRun) => term.fold(|operation| self.operation(operation))?,
            evaluated => evaluated,
        };
        self.check(evaluated)
    }

    /// Sets the params that stand for a node's expressions, and checks that they suit it.
    pub fn assign(&mut self, node: NodeId, assignments: &[Assignment]) -> Result<()> {
        for Assignment { param, value } in assignments {
            self.engine.values[*param as usize] = self.number(value)?;
        }
        let suits = self.engine.check_computed(node, assignments);
        self.check(suits)
    }

    /// Fails the run if there is a mistake.
    pub fn check<T>(&self, outcome: Result<T, Mistake>) -> Result<T> {
        outcome.map_err(|mistake| {
            let plan = &self.engine.plan;
            let describe = |Sample { buffer, index, value }: &Sample| match plan.work.buffer(*buffer).len {
                1 => format!("`{}` holds {value}", plan.work.buffer_name(*buffer)),
                _ => format!("element {index} of `{}` is {value}", plan.work.buffer_name(*buffer)),
            };
            let samples: Vec<_> = self.samples.iter().map(describe).collect();
            let mistake = match samples.is_empty() {
                true => mistake,
                false => Mistake::Invalid(format!("{mistake} ({})", samples.join(", "))),
            };
            match self.owner {
                Owner::Node(node) => self.failures.fail_origins(plan, vec![node], mistake.into()),
                Owner::Buffer(id) => {
                    Error::failed(format!("the `used` of `{}`", plan.work.buffer_name(id)), mistake)
                }
            }
        })
    }

    fn operation(&mut self, operation: Operation<Evaluated>) -> Result<Evaluated> {
        let Operation::Element(buffer, index) = operation else {
            return Ok(operation.evaluate(&self.engine.values));
        };
        match index.and_then(|index| self.engine.plan.work.element_index(buffer, index)) {
            Ok(index) => self.element(buffer, index).map(Ok),
            Err(mistake) => Ok(Err(mistake)),
        }
    }

    fn element(&mut self, buffer: BufferIndex, index: usize) -> Result<Number> {
        if let Some(known) = self.samples.iter().find(|it| it.buffer == buffer && it.index == index) {
            return Ok(known.value);
        }
        let value = self.engine.element(buffer, index, self.failures, self.traffic)?;
        self.samples.push(Sample { buffer, index, value });
        Ok(value)
    }
}

impl Engine {
    fn check_computed(&mut self, node: NodeId, assigned: &[Assignment]) -> Result<(), Mistake> {
        let data = self.plan.work.declared();
        check_computed(data, node, &self.values)?;
        if self.plan.options.refuses_faults {
            self.overruns.check(data, &self.plan.builds, node, assigned, &self.values)?;
        }
        Ok(())
    }

    /// One element of one of the user's buffers.
    fn element(
        &mut self,
        buffer: BufferIndex,
        index: usize,
        failures: &Failures<'_>,
        traffic: &mut Traffic,
    ) -> Result<Number> {
        let ty = self.plan.work.buffer(buffer).ty;
        let element = self.stored(buffer, index..index + 1)[0];
        if let Some(value) = self.known.get(&element) {
            return Ok(value);
        }
        self.peek(&element, failures, traffic)?;
        let section = Section::of(&element);
        self.wait_for_writers(&section)?;
        let value = if self.member.is_some() {
            ty.decode(&self.share_element(&section, ty.size())?)
        } else {
            self.drain()?;
            ty.decode(self.idle_memory()?.read(&section)?)
        };
        self.known.add(element, value);
        Ok(value)
    }

    /// Where some elements of one of the user's buffers are kept, which may be in tiles and packs.
    pub(super) fn stored(&self, buffer: BufferIndex, range: Range<usize>) -> SmallVec<[Access; 1]> {
        let work = &self.plan.work;
        let in_pack = |part: Access| {
            let piece = &work.pieces(part.buffer)[0];
            part.moved(piece.buffer, piece.range.start + part.start..piece.range.start + part.end)
        };
        let parts = work.spread(Access::new(buffer, Mode::Read, range));
        parts.filter(|part| !part.range().is_empty()).map(in_pack).collect()
    }

    /// Starts bringing some elements to the first host, unless they are there. The state takes no note of
    /// it, or each index would lead to a state of its own, for which all blocks would be lowered anew.
    pub(super) fn peek(
        &mut self,
        elements: &Access,
        failures: &Failures<'_>,
        traffic: &mut Traffic,
    ) -> Result<()> {
        self.cache.set(&self.plan, &mut self.ledger.changed);
        let state = self.cache.state().clone();
        let storage = state.storage(elements.buffer);
        let missing =
            || state.residency[storage.index()].missing(&elements.range(), Site::HOST, |all| all[0]);
        if !self.plan.layout.is_tracked(storage) || missing().is_empty() {
            return Ok(());
        }
        let job = self.enter(&Job::Bring(storage, elements.range()))?;
        self.execute(job, failures, traffic)?;
        self.cache.move_to(State::clone(&state));
        Ok(())
    }
}
