//! `clflow run`. Every file that it writes appears after the last run, or none does, except those of
//! a folder of frames.

use std::path::PathBuf;

use crate::file::{Document, Outputs};
use crate::run::{Stats, Tuning};
use crate::{Pipeline, Runtime};
use clap::Args;

use crate::command::failure::{Failure, Outcome};
use crate::command::folder::{Folders, FrameRunner};
use crate::command::measure::Measures;
use crate::command::options::{GraphOptions, PlanOptions};
use crate::command::progress;
use crate::command::ranks::Ranks;
use crate::command::stderr::say;
use crate::command::targets::{Claims, Save, Use, unsaved};
use crate::command::watch::{BUILDING, Watch};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    graph: GraphOptions,
    /// Runs this many times; buffers keep their contents in between
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    repeat: u64,
    /// Tunes the kernels first, and remembers what was found for later commands
    #[arg(long)]
    tune: bool,
    /// Writes each run's time, launches and transfers as JSON. Here and below, `-` is standard output
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Runs on the devices of all the processes that mpirun started; rank 0 writes the files
    #[arg(long)]
    mpi: bool,
    #[command(flatten)]
    measures: Measures,
    #[command(flatten)]
    planning: PlanOptions,
}

pub fn main(arguments: &Arguments, watch: &Watch) -> Outcome {
    watch.saves_at_the_end();
    let ranks = Ranks::join(arguments.mpi, watch)?;
    let folders = ranks.together(|| arguments.folders())?;
    let job = Job { arguments, folders, ranks, watch };
    let ranks = &job.ranks;

    let mut document = ranks.together(|| job.open())?;
    let claims =
        ranks.together(|| if ranks.is_first() { job.claim(&document) } else { Ok(Claims::default()) })?;
    // `mpirun` joins the standard outputs of all ranks.
    let needs_stdout = ranks.any(claims.has_stdout())?;
    let runtime = ranks.together(|| {
        #[cfg(unix)]
        if needs_stdout {
            Outputs::reserve_stdout()
                .map_err(|error| Failure::refused(format!("standard output: {error}")))?;
        }
        document.read_ahead();
        job.runtime()
    })?;
    let compile = if job.folders.is_some() { Runtime::compile } else { Runtime::compile_for_one_size };
    let mut pipeline = ranks.together(|| {
        watch.build(BUILDING, || {
            compile(&runtime, document.graph()).map_err(|error| Failure::of(&document, error))
        })
    })?;
    if arguments.tune {
        let report =
            watch.build("tuning", || pipeline.tune().map_err(|error| Failure::of(&document, error)))?;
        for Tuning { kernel, device, speedup, description, .. } in report {
            eprintln!("`{kernel}` on device {device}: {speedup:.2}x, {description}");
        }
    }
    let runs = ranks.together(|| match &job.folders {
        Some(folders) => {
            let runner = FrameRunner { folders, runtime: &runtime, claims: &claims, watch };
            progress::during_steps("running", folders.count() as u64, || {
                runner.run(&mut document, &mut pipeline)
            })
        }
        None => progress::during_steps("running", arguments.repeat, || job.repeat(&document, &mut pipeline)),
    })?;
    ranks.together(|| if ranks.is_first() { job.save(&document, &mut pipeline, &runs) } else { Ok(()) })
}

impl Arguments {
    fn folders(&self) -> Outcome<Option<Folders>> {
        match Folders::find(&self.graph)? {
            Some(_) if self.repeat > 1 => {
                Err(Failure::refused("a folder of frames runs once for each, so it takes no `--repeat`"))
            }
            Some(_) if self.mpi => {
                Err(Failure::refused("a folder of frames runs on one machine, without `--mpi`"))
            }
            folders => Ok(folders),
        }
    }
}

/// What every part of the command needs.
struct Job<'a> {
    arguments: &'a Arguments,
    folders: Option<Folders>,
    ranks: Ranks<'a>,
    watch: &'a Watch,
}

impl Job<'_> {
    fn open(&self) -> Outcome<Document> {
        match &self.folders {
            Some(folders) => folders.open(0),
            None => self.arguments.graph.open(self.ranks.loader()),
        }
    }

    /// The buffers to save after the last run.
    fn saves<'d>(&'d self, document: &'d Document) -> Vec<Save<'d>> {
        match &self.folders {
            Some(folders) => folders.last_saves(document),
            None => Save::all(document, &self.arguments.graph),
        }
    }

    /// Refuses, before the work is done, a file that could not be written or would lose another.
    fn claim(&self, document: &Document) -> Outcome<Claims> {
        let claims = Claims::of_inputs(document);
        if let Some(folders) = &self.folders {
            folders.claim(document, &claims)?;
        }
        for save in self.saves(document) {
            claims.write(save.resolve(document)?, Use::Result)?;
        }
        for path in self.arguments.stats.iter().chain(self.arguments.measures.paths()) {
            claims.write(Outputs::check_path(path)?, Use::Record)?;
        }
        Ok(claims)
    }

    fn runtime(&self) -> Outcome<Runtime> {
        let profile = self.arguments.measures.paths().next().is_some();
        let runs_once = self.arguments.repeat == 1 && self.folders.is_none();
        let builder = self.arguments.planning.runtime().profile(profile).runs_once(runs_once);
        let runtime = self.ranks.runtime(builder).build()?;
        // A report sets kernels beside their devices' limits.
        if self.arguments.measures.has_report() && self.arguments.planning.learns() && !self.arguments.mpi {
            self.watch.build(super::devices::MEASURING, || Ok(runtime.calibrate()?))?;
        }
        Ok(runtime)
    }

    /// Returns each run's stats, if they are to be saved.
    fn repeat(&self, document: &Document, pipeline: &mut Pipeline) -> Outcome<Vec<Stats>> {
        self.watch.follow(pipeline.canceller());
        let mut runs = Vec::new();
        for _ in 0..self.arguments.repeat {
            let stats = self.watch.step(|| pipeline.run().map_err(|error| Failure::of(document, error)))?;
            if self.arguments.stats.is_some() {
                runs.push(stats);
            }
        }
        Ok(runs)
    }

    fn save(&self, document: &Document, pipeline: &mut Pipeline, runs: &[Stats]) -> Outcome {
        let saves = self.saves(document);
        let profile = pipeline.take_profile();
        self.watch.save(|outputs| {
            for &Save { buffer, path, .. } in &saves {
                let bytes = pipeline.get_bytes(buffer.id()).map_err(|error| Failure::of(document, error))?;
                outputs
                    .add_buffer(buffer, bytes, path)
                    .map_err(|error| Failure::run(unsaved(buffer, &error)))?;
            }
            if let Some(path) = &self.arguments.stats {
                outputs
                    .add(path, |out| writeln!(out, "{:#}", stats(pipeline, runs)))
                    .map_err(Failure::run)?;
            }
            if let Some(profile) = &profile {
                self.arguments.measures.save(profile, outputs).map_err(Failure::run)?;
            }
            Ok(())
        })?;
        // The user named the other files, but may never have read the graph.
        for save in saves.iter().filter(|save| save.by_graph) {
            say(format_args!("saved {}", save.describe()));
        }
        Ok(())
    }
}

fn stats(pipeline: &Pipeline, runs: &[Stats]) -> serde_json::Value {
    let devices: Vec<_> = pipeline.plan().machine().devices.iter().map(|device| &device.name).collect();
    serde_json::json!({ "runs": runs, "peak_bytes_per_device": pipeline.peak_bytes_per_device(), "devices": devices })
}
