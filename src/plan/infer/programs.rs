//! Reads a graph's programs, each when it is first needed.

use std::cell::OnceCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::clc::{Reason, Unit};
use crate::graph::Declarations;
use crate::plan::machine::builds::Builds;
use crate::types::Source;

/// Each way in which compilers may read a program.
pub(crate) type Readings = Result<Arc<[Unit]>, Reason>;

pub(in crate::plan) struct Programs<'d> {
    data: &'d Declarations,
    builds: &'d Builds,
    /// For each program, the first with the same source.
    firsts: Vec<usize>,
    readings: Vec<OnceCell<Readings>>,
}

pub(crate) fn readings(source: &Source, builds: &Builds) -> Readings {
    Unit::readings(source, builds.files(source)).map(Arc::from)
}

impl<'d> Programs<'d> {
    pub fn new(data: &'d Declarations, builds: &'d Builds) -> Self {
        let mut seen = FxHashMap::default();
        let programs = data.programs.iter().enumerate();
        let firsts = programs.map(|(index, program)| *seen.entry(&program.source).or_insert(index)).collect();
        Self { data, builds, firsts, readings: data.programs.iter().map(|_| OnceCell::new()).collect() }
    }

    /// The first program with the same source.
    pub fn first(&self, program: usize) -> usize {
        self.firsts[program]
    }

    pub fn readings(&self, program: usize) -> &Readings {
        let source = &self.data.programs[program].source;
        self.readings[self.first(program)].get_or_init(|| readings(source, self.builds))
    }
}
