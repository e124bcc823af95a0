//! `clflow run` over folders of frames. Some threads decode, others encode, and the pipeline has several
//! frames in flight between them. Each frame's files appear together as soon as it is done.

mod list;

use std::thread;

use clflow::file::{Array, Document, FileError, Loader, Outputs};
use clflow::graph::BufferInfo;
use clflow::run::{Finished, Stats};
use clflow::{Pipeline, Runtime};
use crossbeam::channel::bounded;

pub use self::list::Folders;
use crate::failure::{Failure, Outcome};
use crate::run::unsaved;
use crate::watch::Watch;

const DEPTH: usize = 4;
/// Each thread holds a frame or two in memory.
const MOST_CODERS: usize = 8;

impl Folders {
    /// Stands in as the file of a buffer that is saved for each frame.
    pub const EACH: &str = "{}.npy";

    /// Loads the graph with the sizes of one frame.
    pub fn open(&self, frame: usize) -> Outcome<Document> {
        let loader =
            self.loads.iter().fold(Loader::new(), |loader, (name, files)| loader.load(name, &files[frame]));
        self.rest.open(self.saves.iter().fold(loader, |loader, (name, _)| loader.save(name, Self::EACH)))
    }

    /// Refuses, before the work is done, files that could not be saved.
    pub fn check(&self, document: &Document) -> Outcome {
        self.prepare(&buffers(document, &self.saves)?, |buffer, path| {
            Outputs::check_buffer(buffer, path).map_err(|error| Failure::refused(unsaved(buffer, &error)))
        })
    }

    /// Runs every frame. A frame of another size replaces the document and the pipeline, unless that
    /// would lose what the graph carries from frame to frame.
    pub fn run(
        &self,
        runtime: &Runtime,
        document: &mut Document,
        pipeline: &mut Pipeline,
        watch: &Watch,
    ) -> Outcome<Vec<Stats>> {
        let mut runs = Vec::new();
        watch.saves_as_it_goes();
        loop {
            let first = runs.len();
            let Some(unfit) = self.stream(document, pipeline, watch, &mut runs)? else { return Ok(runs) };
            if runs.len() == first {
                return Err(unfit.into());
            }
            let resized = self.open(runs.len())?;
            let loaded = buffers(document, &self.loads)?;
            let is_loaded = |state: &BufferInfo<'_>| loaded.iter().any(|buffer| buffer.id() == state.id());
            if let Some(state) = pipeline.plan().carried().find(|state| !is_loaded(state)) {
                let name = state.name();
                return Err(Failure::refused(format!(
                    "{unfit}; all frames must have one size, because `{name}` is carried from each to the next"
                )));
            }
            *document = resized;
            *pipeline = runtime.compile(document.graph()).map_err(|error| Failure::of(document, error))?;
            watch.follow(pipeline.canceller());
        }
    }

    /// Goes on from the frames in `runs`. Returns why it stopped at one that does not load, if it did.
    fn stream(
        &self,
        document: &Document,
        pipeline: &mut Pipeline,
        watch: &Watch,
        runs: &mut Vec<Stats>,
    ) -> Outcome<Option<FileError>> {
        let (inputs, outputs) = (&buffers(document, &self.loads)?, &buffers(document, &self.saves)?);
        let (first, explain) = (runs.len(), |error| Failure::of(document, error));
        let coders = thread::available_parallelism().map_or(1, usize::from).min(MOST_CODERS);
        let (feed, mut results) = pipeline.frames(DEPTH).map_err(explain)?;
        let save = &|frame: Finished<'_>| {
            let mut files = Outputs::new();
            for (&buffer, (_, place)) in outputs.iter().zip(&self.saves) {
                let path = self.target(first + frame.index(), buffer, place);
                let bytes = frame.get_bytes(buffer.id()).map_err(explain)?;
                files
                    .add_buffer(buffer, bytes, path)
                    .map_err(|error| Failure::run(unsaved(buffer, &error)))?;
            }
            files.commit().map_err(Failure::run)
        };
        let load = |frame: usize| -> Result<Vec<_>, FileError> {
            inputs
                .iter()
                .zip(&self.loads)
                .map(|(&buffer, (_, files))| Array::load_for(buffer, &files[frame]))
                .collect()
        };
        thread::scope(|scope| {
            // Each decoder takes every `coders`-th frame, so going round them keeps the order.
            let decoder = |lane: usize| {
                let (decoded, taken) = bounded(0);
                let mut frames = (first + lane..self.count()).step_by(coders);
                scope.spawn(move || _ = frames.try_for_each(|frame| decoded.send(load(frame))));
                taken
            };
            let decoders: Vec<_> = (0..coders).map(decoder).collect();
            let feeder = scope.spawn(move || {
                for arrays in decoders.iter().cycle().map_while(|decoder| decoder.recv().ok()) {
                    let (mut frame, arrays) = match arrays {
                        Ok(arrays) => (feed.frame(), arrays),
                        Err(unfit) => return Ok(Some(unfit)),
                    };
                    inputs
                        .iter()
                        .zip(arrays)
                        .try_for_each(|(buffer, array)| frame.set_bytes(buffer.id(), array.bytes()))?;
                    feed.send(frame)?;
                }
                Ok(None)
            });
            let (to_encoders, finished) = bounded(0);
            let (report, failures) = bounded(coders);
            for (finished, report) in std::iter::repeat_n((finished, report), coders) {
                scope.spawn(move || {
                    finished.into_iter().try_for_each(save).map_err(|failure| report.send(failure)).is_ok()
                });
            }
            let streamed = results.try_for_each(|frame| {
                let frame =
                    watch.step(|| frame.map_err(|error| explain(error).about(self.source(runs.len()))))?;
                runs.push(frame.stats().clone());
                _ = to_encoders.send(frame);
                failures.try_recv().map_or(Ok(()), Err)
            });
            drop((results, to_encoders));
            let fed = feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            streamed.and(failures.recv().map_or(Ok(()), Err)).and(fed.map_err(explain))
        })
    }
}

fn buffers<'d, T>(document: &'d Document, named: &[(String, T)]) -> Outcome<Vec<BufferInfo<'d>>> {
    let find = |(name, _): &(String, T)| {
        document.graph().buffer_info(name).map_err(|error| document.explain(&error))
    };
    Ok(named.iter().map(find).collect::<Result<_, _>>()?)
}
