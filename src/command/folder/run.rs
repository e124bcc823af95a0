//! Runs the frames of a folder. Some threads decode, others encode, and the pipeline has several frames
//! in flight between them. Each frame's files appear together as soon as it is done.
//!
//! Invariant: a frame is read as it would be if it were the only one. What the graph file leaves open,
//! such as a type or the number of channels, is settled again whenever a frame's header differs. The
//! pipeline follows a change of size by itself; for any other, the graph is loaded and compiled again.

use std::thread;

use crate::file::{Array, Document, FileError, Header, Outputs};
use crate::graph::{Access, Axis, BufferInfo, Mode};
use crate::run::{Feed, Finished, Stats};
use crate::{Graph, Pipeline, Plan, Runtime};
use crossbeam::channel::{Receiver, bounded};

use super::paths::{Folders, buffers};
use crate::command::failure::{Failure, Outcome};
use crate::command::targets::{Claims, unsaved};
use crate::command::watch::{BUILDING, Watch};

/// One frame goes up, one computes and one comes down, while an encoder takes a fourth.
const DEPTH: usize = 4;
/// Each thread holds a frame or two in memory.
const MOST_CODERS: usize = 8;

/// A frame's data for each loaded buffer, or `None` if the graph has to be loaded again for it.
type Decoded = Option<Vec<Array>>;

pub struct FrameRunner<'a> {
    pub folders: &'a Folders,
    pub runtime: &'a Runtime,
    pub claims: &'a Claims,
    pub watch: &'a Watch,
}

impl FrameRunner<'_> {
    /// Runs every frame. `document` and `pipeline` start as the first frame's, and end as the last's.
    pub fn run(&self, document: &mut Document, pipeline: &mut Pipeline) -> Outcome<Vec<Stats>> {
        let mut runs = Vec::new();
        self.watch.saves_as_it_goes();
        match self.run_all(document, pipeline, &mut runs) {
            Ok(()) => Ok(runs),
            Err(failure) if runs.is_empty() => Err(failure),
            Err(failure) => Err(failure.after_frames(runs.len(), self.folders.count())),
        }
    }

    fn run_all(&self, document: &mut Document, pipeline: &mut Pipeline, runs: &mut Vec<Stats>) -> Outcome {
        loop {
            self.watch.follow(pipeline.canceller());
            self.stream(document, pipeline, runs)?;
            let next = runs.len();
            if next == self.folders.count() {
                return Ok(());
            }
            let about_frame = |failure: Failure| failure.about(self.folders.source(next));
            let before = pipeline.plan().clone();
            if self.resize(document, pipeline, next).is_none() {
                let reloaded = self.folders.open(next)?;
                self.recompile(document, pipeline, reloaded).map_err(about_frame)?;
            } else {
                self.check_carried(&before, pipeline.plan()).map_err(about_frame)?;
            }
            // Another size may take another arm of an `if`.
            self.folders.check_save_nodes(document)?;
        }
    }

    /// Gives the pipeline the sizes of a frame, if it differs from the one before in nothing else. Errors are
    /// left for the loading of the graph to find again, which says more about them.
    fn resize(&self, document: &mut Document, pipeline: &mut Pipeline, frame: usize) -> Option<()> {
        let (old, new) = (self.headers(frame - 1).ok()?, self.headers(frame).ok()?);
        let kind = |header: &Header| (header.element_type, header.shape.len());
        if old == new || !old.iter().map(kind).eq(new.iter().map(kind)) {
            return None;
        }
        let inputs = buffers(document, &self.folders.loads).ok()?;
        let mut shapes = Vec::new();
        for (&buffer, (_, files)) in inputs.iter().zip(&self.folders.loads) {
            let Some(axes) = pipeline.axes(buffer.id) else { continue };
            let axes: Vec<_> = axes.iter().map(Axis::fixed).collect();
            shapes.push((buffer.id(), Header::read_for(buffer, &axes, &files[frame])?.shape));
        }
        for (buffer, shape) in shapes {
            // The frame brings the contents.
            pipeline.set_shaped_with(buffer, &shape, |_| {}).ok()?;
        }
        pipeline.follow_inputs().ok()?;
        document.resize(pipeline.plan().graph().clone());
        Some(())
    }

    /// Changes to the `reloaded` graph if its buffers differ, unless that would lose what is carried from
    /// frame to frame.
    fn recompile(&self, document: &mut Document, pipeline: &mut Pipeline, reloaded: Document) -> Outcome {
        if first_change(document.graph(), reloaded.graph()).is_none() {
            return Ok(());
        }
        let mut replacement = self.watch.build(BUILDING, || {
            self.runtime.compile(reloaded.graph()).map_err(|error| Failure::of(&reloaded, error))
        })?;
        self.check_carried(pipeline.plan(), replacement.plan())?;
        pipeline.carry_over_to(&mut replacement).map_err(|error| Failure::of(document, error))?;
        *pipeline = replacement;
        *document = reloaded;
        Ok(())
    }

    /// Refuses a change of plan if either would carry over the contents of a buffer that it changes.
    fn check_carried(&self, old: &Plan, new: &Plan) -> Outcome {
        let Some(change) = first_change(old.graph(), new.graph()) else { return Ok(()) };
        for name in old.carried().chain(new.carried()).map(BufferInfo::name) {
            let is_loaded = self.folders.loads.iter().any(|(loaded, _)| *loaded == name);
            let Ok(before) = old.graph().buffer_info(&name) else { continue };
            let is_kept = new.graph().buffer_info(&name).is_ok_and(|after| form(before) == form(after));
            // Nothing depends on what such a buffer held, and each frame's contents have been saved.
            let is_result = self.folders.saves.iter().any(|(saved, _)| *saved == name) && !is_read(before);
            if !is_loaded && !is_kept && !is_result && !before.shape().contains(&0) {
                return Err(Failure::refused(format!(
                    "it would change {change}; all frames must have one size and type, because `{name}` is \
                     carried from each to the next; if it need not be, start the graph with a `fill` of it"
                )));
            }
        }
        Ok(())
    }

    /// Goes on from the frames in `runs`, up to one that is unlike the first of them or does not load.
    fn stream(&self, document: &Document, pipeline: &mut Pipeline, runs: &mut Vec<Stats>) -> Outcome {
        let first = runs.len();
        let inputs = &buffers(document, &self.folders.loads)?;
        let outputs = &buffers(document, &self.folders.saves)?;
        let headers = &self.headers(first)?;
        let coders = thread::available_parallelism().map_or(1, usize::from).min(MOST_CODERS);
        let explain = |error| Failure::of(document, error);
        let (feed, mut results) = pipeline.frames(DEPTH).map_err(explain)?;
        thread::scope(|scope| {
            // Each decoder takes every `coders`-th frame, so going round them keeps the order.
            let mut decoders = Vec::new();
            for lane in 0..coders {
                let (decoded, taken) = bounded(0);
                let mut frames = (first + lane..self.folders.count()).step_by(coders);
                let decode = move |frame| self.decode(frame, inputs, headers);
                scope.spawn(move || _ = frames.try_for_each(|frame| decoded.send(decode(frame))));
                decoders.push(taken);
            }
            let feeder = scope.spawn(move || feed_in_order(&feed, inputs, &decoders));

            let (to_encoders, finished) = bounded::<Finished<'_>>(0);
            let (report, failures) = bounded(coders);
            for (finished, report) in std::iter::repeat_n((finished, report), coders) {
                scope.spawn(move || {
                    let save = |frame: Finished<'_>| self.save(first + frame.index(), &frame, outputs);
                    if let Err(failure) = finished.into_iter().try_for_each(save) {
                        _ = report.send(failure);
                    }
                });
            }

            let streamed = results.try_for_each(|frame| {
                let about_frame = |error| explain(error).about(self.folders.source(runs.len()));
                let frame = self.watch.step(|| frame.map_err(about_frame))?;
                runs.push(frame.stats().clone());
                _ = to_encoders.send(frame);
                failures.try_recv().map_or(Ok(()), Err)
            });
            drop((results, to_encoders));
            let fed = feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            let saved = failures.recv().map_or(Ok(()), Err);
            streamed.and(saved).and(fed.map_err(explain))
        })?;
        if runs.len() == first {
            return Err(Failure::refused("it changed while it was read").about(self.folders.source(first)));
        }
        Ok(())
    }

    fn headers(&self, frame: usize) -> Result<Vec<Header>, FileError> {
        self.folders.loads.iter().map(|(_, files)| Header::read(&files[frame])).collect()
    }

    /// Errors are left for the loading of the graph to find again, which says more about them.
    fn decode(&self, frame: usize, inputs: &[BufferInfo<'_>], expected: &[Header]) -> Decoded {
        if self.headers(frame).ok()? != expected {
            return None;
        }
        let files = self.folders.loads.iter().map(|(_, files)| &files[frame]);
        inputs.iter().zip(files).map(|(&buffer, file)| Array::load_for(buffer, file).ok()).collect()
    }

    fn save(&self, frame: usize, finished: &Finished<'_>, outputs: &[BufferInfo<'_>]) -> Outcome {
        let mut files = Outputs::new();
        for (save, &buffer) in outputs.iter().enumerate() {
            // Its format follows the buffer's type and shape, which may have changed since the first claim.
            let claimed = self.folders.claim_one(frame, save, buffer, self.claims);
            let path = claimed.map_err(Failure::after_running)?;
            let bytes = finished.get_bytes(buffer.id())?;
            files.add_buffer(buffer, bytes, path).map_err(|error| Failure::run(unsaved(buffer, &error)))?;
        }
        files.commit().map_err(Failure::run)
    }
}

fn feed_in_order(
    feed: &Feed<'_>,
    inputs: &[BufferInfo<'_>],
    decoders: &[Receiver<Decoded>],
) -> crate::Result<()> {
    for decoder in decoders.iter().cycle() {
        let Ok(Some(arrays)) = decoder.recv() else { break };
        let mut frame = feed.frame();
        for (buffer, array) in inputs.iter().zip(arrays) {
            frame.set_bytes(buffer.id(), array.bytes())?;
        }
        feed.send(frame)?;
    }
    Ok(())
}

/// Whether any node reads a buffer or one of its tiles.
fn is_read(BufferInfo { data, id }: BufferInfo<'_>) -> bool {
    let whole = |access: &Access| data.buffer(access.buffer).tile_of().unwrap_or(access.buffer);
    data.accesses
        .iter()
        .any(|access| whole(access) == id && !matches!(access.mode, Mode::Write | Mode::Overwrite))
}

/// The first buffer whose type or shape differs, as in ``"`x` from f32[4] to f64[4]"``.
fn first_change(old: &Graph, new: &Graph) -> Option<String> {
    let mut pairs = old.buffers().zip(new.buffers());
    let (old, new) = pairs.find(|&(old, new)| form(old) != form(new))?;
    Some(format!("`{}` from {} to {}", old.name(), form(old), form(new)))
}

/// A buffer's type and shape.
fn form(buffer: BufferInfo<'_>) -> String {
    format!("{}{:?}", buffer.element_type(), buffer.shape())
}
