//! What drivers have said about programs, as plain data.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::graph::{Catalog, Launch};
use crate::types::{Signature, Source, SourceFile};

/// The kernels of a program that built, or the log of one that did not.
pub(crate) type Build = Result<Arc<[Signature]>, Arc<str>>;

/// The outcome of each build that was tried. The planner assumes that the others would succeed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Builds {
    outcomes: FxHashMap<Source, Vec<Option<Build>>>,
    files: FxHashMap<Source, Vec<SourceFile>>,
}

/// [`Builds`] by a graph's own program indices.
pub(crate) struct ProgramBuilds<'b> {
    /// The index of the first program that it has.
    first: u32,
    outcomes: Vec<&'b [Option<Build>]>,
}

impl Builds {
    pub fn record(&mut self, source: &Source, device: usize, build: Build) {
        let devices = self.outcomes.entry(source.clone()).or_default();
        devices.resize(devices.len().max(device + 1), None);
        devices[device] = Some(build);
    }

    /// Lets every build of a source be tried again.
    pub fn forget(&mut self, source: &Source) {
        self.outcomes.remove(source);
    }

    /// One entry for each device up to the last that was tried.
    pub fn of(&self, source: &Source) -> &[Option<Build>] {
        self.outcomes.get(source).map_or(&[], Vec::as_slice)
    }

    /// The kernels of each build that succeeded.
    pub fn programs(&self) -> impl Iterator<Item = &[Signature]> {
        self.outcomes.values().flatten().flatten().flatten().map(|kernels| &kernels[..])
    }

    /// Takes a source and then its headers, for the optimiser to read.
    pub fn record_files(&mut self, source: &Source, files: Vec<SourceFile>) {
        self.files.insert(source.clone(), files);
    }

    /// Nothing if the headers were not read.
    pub fn files(&self, source: &Source) -> &[SourceFile] {
        self.files.get(source).map_or(&[], Vec::as_slice)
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
