//! `clflow run`. Every file that it writes appears after the last run, or none does, except those of
//! a folder of frames.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use clflow::Pipeline;
use clflow::file::{Document, FileError, Outputs};
use clflow::graph::{BufferInfo, Subject};
use clflow::run::Stats;

use crate::failure::{Failure, Outcome};
use crate::folder::Folders;
use crate::measure::Measures;
use crate::options::{self, GraphOptions, PlanOptions};
use crate::ranks::Ranks;
use crate::watch::Watch;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    graph: GraphOptions,
    /// Runs this many times; buffers keep their contents in between
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    repeat: u64,
    /// Fails if the runs together take longer, such as 30s
    #[arg(long, value_name = "TIME", value_parser = options::duration)]
    timeout: Option<Duration>,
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

pub fn main(arguments: &Arguments) -> Outcome {
    let ranks = Ranks::join(arguments.mpi)?;
    let folders = ranks.together(|| match Folders::find(&arguments.graph)? {
        Some(_) if arguments.repeat > 1 => {
            Err(Failure::refused("a folder of frames runs once for each, so it takes no `--repeat`"))
        }
        Some(_) if arguments.mpi => {
            Err(Failure::refused("a folder of frames runs on one machine, without `--mpi`"))
        }
        folders => Ok(folders),
    })?;
    let given = folders.as_ref().map_or(&arguments.graph, |folders| &folders.rest);
    let (mut document, runtime) = ranks.together(|| {
        let document =
            folders.as_ref().map_or_else(|| given.open(ranks.loader()), |folders| folders.open(0))?;
        document.read_ahead();
        let others = arguments.stats.iter().chain(arguments.measures.paths());
        folders.iter().try_for_each(|folders| folders.check(&document))?;
        if ranks.is_first() {
            check_targets(&document, &saves(&document, given), others)?;
        }
        let runtime = arguments.planning.runtime().profile(arguments.measures.paths().next().is_some());
        let runtime = runtime.runs_once(arguments.repeat == 1 && folders.is_none());
        Ok((document, ranks.runtime(runtime).build()?))
    })?;

    let (mut pipeline, watch, runs) = ranks.together(|| {
        let mut pipeline =
            runtime.compile(document.graph()).map_err(|error| Failure::of(&document, error))?;
        let steps = folders.as_ref().map_or(arguments.repeat, |folders| folders.count() as u64);
        let (watch, mut runs) = (Watch::start(pipeline.canceller(), steps, arguments.timeout)?, Vec::new());
        if let Some(folders) = &folders {
            runs = folders.run(&runtime, &mut document, &mut pipeline, &watch)?;
        } else {
            for _ in 0..steps {
                let stats = watch.step(|| pipeline.run().map_err(|error| Failure::of(&document, error)))?;
                runs.extend(arguments.stats.is_some().then_some(stats));
            }
        }
        Ok((pipeline, watch, runs))
    })?;

    let profile = pipeline.take_profile();
    let add = |outputs: &mut Outputs| {
        for (buffer, path) in saves(&document, given) {
            let bytes = pipeline.get_bytes(buffer.id()).map_err(|error| Failure::of(&document, error))?;
            outputs.add_buffer(buffer, bytes, path).map_err(|error| Failure::run(unsaved(buffer, &error)))?;
        }
        if let Some(path) = &arguments.stats {
            outputs.add(path, |out| writeln!(out, "{:#}", stats(&pipeline, &runs))).map_err(Failure::run)?;
        }
        profile.iter().try_for_each(|profile| arguments.measures.save(profile, outputs)).map_err(Failure::run)
    };
    ranks.together(|| if ranks.is_first() { watch.save(add) } else { Ok(()) })
}

/// Each buffer to save, with each file that it goes to. `--save` replaces the graph file's choice.
fn saves<'a>(document: &'a Document, options: &'a GraphOptions) -> Vec<(BufferInfo<'a>, &'a Path)> {
    let mut saves = Vec::new();
    for (buffer, last) in document.graph().buffers().filter_map(|buffer| Some((buffer, buffer.save_path()?)))
    {
        let given =
            options.save.iter().filter(|(name, _)| *name == buffer.name()).map(|(_, path)| Path::new(path));
        saves.extend(given.filter(|path| *path != last).chain([last]).map(|path| (buffer, path)));
    }
    saves.retain(|(_, path)| *path != Path::new(Folders::EACH));
    saves
}

pub fn unsaved(buffer: BufferInfo<'_>, error: &FileError) -> String {
    format!("cannot save `{}`: {error}", buffer.name())
}

/// Refuses, before the work is done, a file that could not be written or would be written twice.
fn check_targets<'a>(
    document: &Document,
    saves: &[(BufferInfo<'_>, &Path)],
    others: impl Iterator<Item = &'a PathBuf>,
) -> Outcome {
    let buffers = saves.iter().map(|&(buffer, path)| {
        Outputs::check_buffer(buffer, path)
            .map_err(|error| document.locate(Subject::Buffer(buffer.id()), unsaved(buffer, &error)))
    });
    let mut seen = HashSet::new();
    for target in buffers.chain(others.map(Outputs::check_path)) {
        let target = target?;
        let is_stream = target != Path::new(Outputs::STDOUT) && target.exists() && !target.is_file();
        if let Some(twice) = seen.replace(target).filter(|_| !is_stream) {
            return Err(Failure::refused(format!("two outputs would be written to {}", twice.display())));
        }
    }
    Ok(())
}

fn stats(pipeline: &Pipeline, runs: &[Stats]) -> serde_json::Value {
    let devices: Vec<_> = pipeline.plan().machine().devices.iter().map(|device| &device.name).collect();
    serde_json::json!({ "runs": runs, "peak_bytes_per_device": pipeline.peak_bytes_per_device(), "devices": devices })
}
