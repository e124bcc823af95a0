//! Reads a graph's programs, each when it is first needed.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use crate::graph::Declarations;
use crate::plan::machine::builds::{Builds, Readings};

pub(in crate::plan) struct Programs<'d> {
    data: &'d Declarations,
    builds: &'d Builds,
    /// For each program, the first with the same source.
    firsts: Vec<usize>,
    readings: Vec<OnceCell<Readings>>,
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
        self.readings[self.first(program)].get_or_init(|| self.builds.readings(source))
    }
}
