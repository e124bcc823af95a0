//! Evaluates the expressions that read buffers, between two blocks.
//!
//! The block before has downloaded each element whose index was known when planning, and any other is
//! fetched here. Every rank of a cluster learns each element, so all take the same way or fail alike.

use smallvec::SmallVec;

use super::Engine;
use super::failures::Failures;
use super::idle_memory::Section;
use super::prepared::Job;
use crate::graph::{Access, BufferIndex, Evaluated, Mistake, Mode, NodeId, Operation, Term};
use crate::plan::{State, Traffic};
use crate::run::Result;
use crate::types::{Number, Site};

/// An element that an expression has read.
struct Sample {
    buffer: BufferIndex,
    index: usize,
    value: Number,
}

/// Evaluates the expressions of one of the user's nodes, and fails it with all that they have read.
pub(super) struct Evaluation<'a> {
    engine: &'a mut Engine,
    failures: &'a Failures<'a>,
    traffic: &'a mut Traffic,
    node: NodeId,
    samples: SmallVec<[Sample; 2]>,
}

impl<'a> Evaluation<'a> {
    pub fn new(
        engine: &'a mut Engine,
        failures: &'a Failures<'a>,
        traffic: &'a mut Traffic,
        node: NodeId,
    ) -> Self {
        Self { engine, failures, traffic, node, samples: SmallVec::new() }
    }

    pub fn number(&mut self, term: &Term) -> Result<Number> {
        // `i % 10 == 0 && value(x) > 0` mostly has no need to wait for a device.
        let evaluated = match term.evaluate(&self.engine.values) {
            Err(Mistake::ValueOutsideRun) => term.fold(|operation| self.operation(operation))?,
            evaluated => evaluated,
        };
        self.check(evaluated)
    }

    /// Fails the node if there is a mistake.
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
            self.failures.fail_origins(plan, vec![self.node], mistake.into())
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
    /// One element of one of the user's buffers.
    fn element(
        &mut self,
        buffer: BufferIndex,
        index: usize,
        failures: &Failures<'_>,
        traffic: &mut Traffic,
    ) -> Result<Number> {
        let work = &self.plan.work;
        let ty = work.buffer(buffer).ty;
        let in_tile = work.spread(Access::new(buffer, Mode::Read, index..index + 1)).next();
        let in_tile = in_tile.expect("an element is in some tile");
        let piece = &work.pieces(in_tile.buffer)[0];
        let at = piece.range.start + in_tile.start;
        let section = Section { buffer: piece.buffer, range: at..at + 1 };

        self.peek(&section, failures, traffic)?;
        if self.member.is_some() {
            return Ok(ty.decode(&self.share_element(&section, ty.size())?));
        }
        self.drain()?;
        Ok(ty.decode(self.idle_memory()?.read(&section)?))
    }

    /// Starts bringing some elements to the first host, unless they are there. The state takes no note of
    /// it, or each index would lead to a state of its own, for which all blocks would be lowered anew.
    fn peek(&mut self, section: &Section, failures: &Failures<'_>, traffic: &mut Traffic) -> Result<()> {
        self.cache.set(&self.plan, &mut self.ledger.changed);
        let state = self.cache.state().clone();
        let storage = state.storage(section.buffer);
        let missing = || state.residency[storage.index()].missing(&section.range, Site::HOST, |all| all[0]);
        if !self.plan.layout.is_tracked(storage) || missing().is_empty() {
            return Ok(());
        }
        let job = self.enter(&Job::Bring(storage, section.range.clone()))?;
        self.execute(job, failures, traffic)?;
        self.cache.move_to(State::clone(&state));
        Ok(())
    }
}
