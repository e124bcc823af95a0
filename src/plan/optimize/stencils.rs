//! Reads launches as stencils, each kind of launch once.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::callee::Callee;
use crate::clc::Reason;
use crate::clc::footprint::Geometry;
use crate::clc::stencil::{Candidate, Point, Stencil};
use crate::graph::{Access, Argument, Launch};
use crate::plan::ir::Work;

/// Tracing a launch can take milliseconds, so only this many different ones are traced.
const MAX_TRACED: usize = 128;

#[derive(Default)]
pub(super) struct Stencils(FxHashMap<Question, Result<Rc<Stencil>, Reason>>);

/// All that the reading of a launch depends on.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    callee: usize,
    global: Vec<usize>,
    offset: Vec<usize>,
    integers: Vec<Option<i128>>,
    lengths: Vec<i64>,
    flat_extents: Option<Point>,
}

/// The value of an argument that is the same integer in every run.
pub(super) fn fixed_integer(work: &Work, argument: &Argument) -> Option<i128> {
    let Argument::Scalar(scalar) = argument else { return None };
    work.fixed_value(scalar.as_integer()?)?.to_int()
}

impl Stencils {
    /// `flat_extents` are as for [`Candidate::read`].
    pub fn read(
        &mut self,
        work: &Work,
        callee: &Callee,
        launch: &Launch,
        accesses: &[Access],
        flat_extents: Option<Point>,
    ) -> Result<Rc<Stencil>, Reason> {
        let length = |(position, argument): (usize, &Argument)| {
            let Argument::Buffer(index) = argument else { return None };
            let (ty, width) = callee.kernel.parameters[position].element?;
            let bytes = work.buffer(accesses[*index as usize].buffer).bytes();
            let target = ty.size() * width.next_power_of_two();
            bytes.is_multiple_of(target).then_some((bytes / target) as i64)
        };
        let question = Question {
            callee: callee.index,
            global: launch.global.clone(),
            offset: launch.offset.clone(),
            integers: launch.arguments.iter().map(|argument| fixed_integer(work, argument)).collect(),
            lengths: launch.arguments.iter().enumerate().map(|each| length(each).unwrap_or(0)).collect(),
            flat_extents,
        };
        if self.0.len() >= MAX_TRACED && !self.0.contains_key(&question) {
            return Err("the graph has too many different launches".into());
        }
        let answer = |Question { global, offset, integers, lengths, .. }: &Question| {
            let geometry = Geometry { global, local: &[], offset };
            let candidate =
                Candidate { unit: &callee.unit, kernel: &callee.kernel, geometry, integers, lengths };
            candidate.read(flat_extents).map(Rc::new)
        };
        self.0.entry(question).or_insert_with_key(answer).clone()
    }
}
