//! The user's kernels, as functions that a generated kernel can call.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::duration::Durations;
use super::narrow::is_narrow;
use crate::clc::{Answers, Dialect, Kernel, Reason, Space, Unit};
use crate::graph::{Argument, Launch};
use crate::plan::ir::{Item, Work, ids};
use crate::plan::machine::Machine;
use crate::plan::machine::builds::Builds;

pub(super) struct Callee {
    /// Distinct for each.
    pub index: usize,
    pub name: String,
    /// The first program with this source.
    pub program: usize,
    pub unit: Rc<Unit>,
    pub kernel: Kernel,
    /// What is known so far of how long its loops are.
    pub durations: Durations,
}

pub(super) struct Callees {
    /// For each program, the first with the same source.
    firsts: Vec<usize>,
    /// The programs with a launch that some pass might want.
    units: BTreeMap<usize, Result<Rc<Unit>, Reason>>,
    known: Vec<FxHashMap<String, Result<Rc<Callee>, Reason>>>,
    count: usize,
    /// Whether every device rounds a copy of any kernel as it does the kernel.
    has_steady_rounding: bool,
    /// That of the generated program, which is that of most of these launches.
    pub dialect: Dialect,
}

/// What starts each top-level name of a program in the generated one.
pub(super) fn prefix(program: usize) -> String {
    format!("clflow_{program}_")
}

impl Callees {
    /// `wants_all` says whether any launch might be taken.
    pub fn new(work: &Work, builds: &Builds, machine: &Machine, wants_all: bool) -> Self {
        let mut sources = FxHashMap::default();
        let programs = work.programs.iter().enumerate();
        let firsts: Vec<_> =
            programs.map(|(index, each)| *sources.entry(&each.source).or_insert(index)).collect();
        let mut launches = BTreeMap::<usize, usize>::new();
        let mut may_be_wrapped = vec![false; work.node_count()];
        for (_, found) in work.loops().filter(|(_, found)| found.is_while()) {
            for item in found.body.items() {
                if let Item::Block(nodes) = item {
                    ids(nodes).for_each(|id| may_be_wrapped[id.index()] = true);
                }
            }
        }
        for nodes in work.evaluations().filter_map(|(_, evaluate)| evaluate.body.as_block()) {
            ids(&nodes).for_each(|id| may_be_wrapped[id.index()] = true);
        }
        for id in work.node_ids() {
            let may_be_wrapped = may_be_wrapped[id.index()];
            let patterned = || work.accesses(id).iter().any(|access| access.is_divided());
            if let Some(launch) = work
                .node(id)
                .launch()
                .filter(|launch| wants_all || may_be_wrapped || is_narrow(launch) || patterned())
            {
                *launches.entry(firsts[launch.program as usize]).or_default() += 1;
            }
        }
        let answers = Answers::from_programs(builds.programs());
        let mut units = BTreeMap::new();
        let mut votes = BTreeMap::<Dialect, usize>::new();
        for (program, count) in launches {
            let source = &work.programs[program].source;
            let unit = Unit::parse(source, builds.files(source), &answers).map(Rc::new);
            if let Ok(unit) = &unit {
                *votes.entry(unit.dialect.clone()).or_default() += count;
            }
            units.insert(program, unit);
        }
        let dialect = votes.into_iter().rev().max_by_key(|vote| vote.1).unwrap_or_default().0;
        Self {
            known: vec![FxHashMap::default(); firsts.len()],
            firsts,
            units,
            count: 0,
            dialect,
            has_steady_rounding: machine.devices.iter().all(|device| device.trust().steady_rounding),
        }
    }

    /// The kernel of a launch that has a pattern, is narrow, is in a loop or uses a value, if a copy can take its arguments.
    pub fn of(&mut self, launch: &Launch) -> Result<Rc<Callee>, Reason> {
        if launch.is_verbatim {
            return Err("its generated kernel did not build".into());
        }
        if !launch.computed.is_empty() {
            return Err("its size is a buffer's value".into());
        }
        if !launch.casts.is_empty() {
            // In one kernel with others, the compiler would assume that pointers to different types do not alias.
            return Err("it casts a buffer to another type".into());
        }
        let program = self.firsts[launch.program as usize];
        if !self.known[program].contains_key(&launch.kernel) {
            let callee = self.read(program, &launch.kernel);
            self.known[program].insert(launch.kernel.clone(), callee);
        }
        let callee = self.known[program][&launch.kernel].clone()?;
        let parameters = &callee.kernel.parameters;
        let takes = |(space, argument): (Space, &Argument)| match argument {
            Argument::Buffer(_) => space != Space::Local,
            Argument::Null => space == Space::Global,
            Argument::Local(_) => space == Space::Local,
            _ => space == Space::Value,
        };
        let spaces = parameters.iter().map(|parameter| parameter.space);
        if parameters.len() != launch.arguments.len() || !spaces.zip(&launch.arguments).all(takes) {
            return Err("its arguments do not plainly match its kernel's parameters".into());
        }
        Ok(callee)
    }

    fn read(&mut self, program: usize, name: &str) -> Result<Rc<Callee>, Reason> {
        let unit = self.units.get(&program).cloned().ok_or("it has no pattern")??;
        let own = &unit.dialect.options;
        let others = &self.dialect.options;
        if own != others {
            return Err(format!("its program has the options `{own}`, and the generated one `{others}`"));
        }
        if unit.dialect != self.dialect {
            return Err("its program or another has a pragma that would reach both".into());
        }
        let kernel = Kernel::new(&unit, name)?;
        if !self.has_steady_rounding || unit.contracts_across_statements() {
            if let Some(variable) = kernel.unsteady_product {
                let name = unit.name(variable);
                return Err(format!("`{name}` holds a product that a copy might round differently"));
            }
            if kernel.may_hoist_addend {
                return Err("it adds a quotient or a product that a copy might round differently".into());
            }
        }
        self.count += 1;
        Ok(Rc::new(Callee {
            index: self.count,
            name: name.into(),
            program,
            unit,
            kernel,
            durations: Durations::default(),
        }))
    }
}
