//! What drivers have said about programs, as plain data.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::clc::{Reason, Unit};
use crate::graph::{Catalog, Launch};
use crate::types::{Signature, Source, SourceFile};

/// The kernels of a program that built, or the log of one that did not.
pub(crate) type Build = Result<Arc<[Signature]>, Arc<str>>;

/// Each way in which compilers may read a program.
pub(crate) type Readings = Result<Arc<[Unit]>, Reason>;

/// The outcome of each build that was tried. The planner assumes that the others would succeed.
#[derive(Clone, Default)]
pub(crate) struct Builds {
    // Clones share these until one changes.
    outcomes: Arc<FxHashMap<Source, Vec<Option<Build>>>>,
    files: Arc<FxHashMap<Source, Vec<SourceFile>>>,
    readings: Arc<FxHashMap<Source, Readings>>,
    /// The kernels of each [`Claim`](crate::plan::ir::Claim) that a device did not confirm.
    refuted: Vec<(Source, String)>,
}

/// [`Builds`] by a graph's own program indices.
pub(crate) struct ProgramBuilds<'b> {
    /// The index of the first program that it has.
    first: u32,
    outcomes: Vec<&'b [Option<Build>]>,
}

impl Builds {
    pub fn record(&mut self, source: &Source, device: usize, build: Build) {
        let devices = Arc::make_mut(&mut self.outcomes).entry(source.clone()).or_default();
        devices.resize(devices.len().max(device + 1), None);
        devices[device] = Some(build);
    }

    /// Lets every build of a source be tried again.
    pub fn forget(&mut self, source: &Source) {
        Arc::make_mut(&mut self.outcomes).remove(source);
    }

    /// One entry for each device up to the last that was tried.
    pub fn of(&self, source: &Source) -> &[Option<Build>] {
        self.outcomes.get(source).map_or(&[], Vec::as_slice)
    }

    /// The kernels of each build that succeeded.
    pub fn programs(&self) -> impl Iterator<Item = &[Signature]> {
        self.outcomes.values().flatten().flatten().flatten().map(|kernels| &kernels[..])
    }

    pub fn record_refuted(&mut self, source: &Source, kernel: &str) {
        self.refuted.push((source.clone(), kernel.into()));
    }

    pub fn is_refuted(&self, source: &Source, kernel: &str) -> bool {
        self.refuted.iter().any(|refuted| (&refuted.0, &*refuted.1) == (source, kernel))
    }

    /// Takes a source and then its headers, for the optimiser to read.
    pub fn record_files(&mut self, source: &Source, files: Vec<SourceFile>) {
        Arc::make_mut(&mut self.files).insert(source.clone(), files);
    }

    /// Nothing if the headers were not read.
    pub fn files(&self, source: &Source) -> &[SourceFile] {
        self.files.get(source).map_or(&[], Vec::as_slice)
    }

    /// Parses a source with its recorded headers, unless that is kept.
    pub fn readings(&self, source: &Source) -> Readings {
        let parse = || Unit::readings(source, self.files(source)).map(Arc::from);
        self.readings.get(source).cloned().unwrap_or_else(parse)
    }

    /// Parses a source once, for the plans of all sizes.
    pub fn keep_readings(&mut self, source: &Source) {
        if !self.readings.contains_key(source) {
            let readings = self.readings(source);
            Arc::make_mut(&mut self.readings).insert(source.clone(), readings);
        }
    }

    /// How many sources it knows.
    pub fn count(&self) -> usize {
        self.outcomes.len()
    }

    /// Forgets all other sources.
    pub fn retain(&mut self, is_wanted: impl Fn(&Source) -> bool) {
        Arc::make_mut(&mut self.outcomes).retain(|source, _| is_wanted(source));
        Arc::make_mut(&mut self.files).retain(|source, _| is_wanted(source));
        Arc::make_mut(&mut self.readings).retain(|source, _| is_wanted(source));
        self.refuted.retain(|(source, _)| is_wanted(source));
    }

    pub fn for_graph(&self, catalog: &Catalog) -> ProgramBuilds<'_> {
        let outcomes = catalog.programs.iter().map(|program| self.of(&program.source)).collect();
        ProgramBuilds { first: 0, outcomes }
    }

    /// As [`for_graph`](Self::for_graph), with only the program of one launch, if there is one.
    pub fn for_launch(&self, catalog: &Catalog, launch: Option<&Launch>) -> ProgramBuilds<'_> {
        let program = launch.map(|launch| launch.program);
        let outcomes =
            program.iter().map(|&index| self.of(&catalog.programs[index as usize].source)).collect();
        ProgramBuilds { first: program.unwrap_or(0), outcomes }
    }
}

impl<'b> ProgramBuilds<'b> {
    pub fn on(&self, program: u32, device: usize) -> Option<&'b Build> {
        self.outcomes[(program - self.first) as usize].get(device)?.as_ref()
    }

    /// The program's kernels on each device where it built.
    pub fn successes(&self, program: u32) -> impl Iterator<Item = &'b [Signature]> + use<'b> {
        self.outcomes[(program - self.first) as usize].iter().flatten().flatten().map(|kernels| &kernels[..])
    }

    /// The launch's kernel, as the first device that has it describes it.
    pub fn signature(&self, launch: &Launch) -> Option<&'b Signature> {
        self.successes(launch.program).flatten().find(|signature| signature.name == launch.kernel)
    }
}
