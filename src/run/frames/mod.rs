//! Takes a stream of frames through one pipeline, several at a time.
//!
//! The producer fills frames, a thread of the stream's own starts them, and the consumer waits for
//! each to end. None of the three waits for another unless it is `depth` frames ahead or has none.
//! The stream holds one ticket, so to the rest of the pipeline it is one long run.

mod frame;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crossbeam::channel::{Receiver, Sender, bounded, select_biased, unbounded};

pub use self::frame::{Finished, Frame};
use super::engine::{Engine, FrameInFlight, Lease, Spares};
use super::error::{catch, discard};
use super::handle::Ticket;
use super::{Error, Pipeline, Result, Stats};
use crate::plan::{DeviceDescription, Traffic, check_values};
use crate::types::{DeviceKind, Number};

/// One frame goes up, one computes and one comes down, while the consumer takes a fourth.
const USUAL_DEPTH: usize = 4;
/// The channel that counts frames takes its memory up front.
const MAX_DEPTH: usize = 1 << 16;

/// A frame on its way from the producer to the worker.
struct SentFrame {
    inputs: Vec<Lease>,
    values: Arc<[Number]>,
}

/// A frame on its way from the worker to the consumer.
struct StartedFrame {
    frame: FrameInFlight,
    traffic: Traffic,
    start: Instant,
}

/// Frames in flight.
impl Pipeline {
    /// Runs the graph once for each item, so that one frame goes up while another computes and a
    /// third comes down. The results are those of setting, running and reading one frame at a time.
    ///
    /// `items` and `fill` run on another thread, at most four frames ahead of `read`, which gets the
    /// frames in order on this one. The first error ends the stream, and is returned once `items` has
    /// given its next item or ended.
    ///
    /// ```
    /// # use clflow::{Graph, Runtime};
    /// let mut graph = Graph::new();
    /// let (x, sum) = (graph.input::<u32>("x", [1]), graph.output::<u32>("sum", [1]));
    /// graph.host("add", (x.read(), sum.read_write()), |(x, sum)| Ok(sum[0] += x[0]));
    ///
    /// let mut sums = Vec::new();
    /// Runtime::new()?.compile(&graph)?.run_frames(
    ///     1..=4,
    ///     |item, frame| frame.set(x, &[item]),
    ///     |frame| Ok(sums.push(frame.get(sum)?[0])),
    /// )?;
    /// assert_eq!(sums, [1, 3, 6, 10]);
    /// # Ok::<(), clflow::Error>(())
    /// ```
    pub fn run_frames<'p, I: IntoIterator + Send, E: From<Error> + Send>(
        &'p mut self,
        items: I,
        mut fill: impl FnMut(I::Item, &mut Frame<'p>) -> Result<(), E> + Send,
        mut read: impl FnMut(Finished<'p>) -> Result<(), E>,
    ) -> Result<Stats, E> {
        // Where kernels and transfers share two cores, overlapping them would only fill the cache.
        let is_cpu = |device: &DeviceDescription| device.kind == DeviceKind::Cpu;
        let devices = &self.plan().machine.devices;
        let is_cramped =
            self.runtime().pool().threads() <= 2 && !devices.is_empty() && devices.iter().all(is_cpu);
        let (feed, mut results) = self.frames(if is_cramped { 1 } else { USUAL_DEPTH })?;
        thread::scope(|scope| {
            let producer = scope.spawn(move || {
                items.into_iter().try_for_each(|item| {
                    let mut frame = feed.frame();
                    fill(item, &mut frame)?;
                    Ok::<_, E>(feed.send(frame)?)
                })
            });
            // The results are dropped even if `read` panics, which lets the producer go.
            let consumed = catch_unwind(AssertUnwindSafe(move || {
                results.try_for_each(|frame| read(frame?))?;
                Ok::<_, E>(results.ticket.wait()?)
            }));
            match (consumed, producer.join()) {
                (Ok(consumed), Ok(produced)) => consumed.and_then(|stats| produced.map(|()| stats)),
                (Err(panic), produced) => {
                    discard(produced);
                    resume_unwind(panic)
                }
                (consumed, Err(panic)) => {
                    discard(consumed);
                    resume_unwind(panic)
                }
            }
        })
    }

    /// The two ends of a stream of frames, for threads of your own; see [`run_frames`](Self::run_frames).
    ///
    /// At most `depth` frames, from 1 to 65,536, are between being sent and being taken. The stream
    /// counts as one run for [`on_complete`](Self::on_complete) and [`canceller`](Self::canceller).
    pub fn frames(&mut self, depth: usize) -> Result<(Feed<'_>, Results<'_>)> {
        self.runtime().check_alone("a stream of frames")?;
        if !(1..=MAX_DEPTH).contains(&depth) {
            return Err(self.invalid(&format!("the depth must be from 1 to {MAX_DEPTH}, not {depth}")));
        }
        self.follow_inputs()?;
        self.try_settled()?.prepare_for_many_runs();
        let spares = self.settled().spares();
        let devices = self.plan().machine.devices.len();
        let engine = self.engine();
        let ticket = self.ticket()?;
        let (frames, sent) = unbounded();
        let (started, started_frames) = unbounded();
        let (room, taken) = bounded(depth);
        let (stop, stopped) = bounded(0);
        let ended = ticket.watch();
        let worker = FrameWorker {
            sent,
            started,
            stopped,
            cancelled: ended.clone(),
            ticket: ticket.clone(),
            devices,
            depth,
        };
        let thread = thread::Builder::new().name("clflow-frames".into()).spawn(move || {
            let result = catch(|| worker.serve(&mut engine.lock()));
            worker
                .ticket
                .complete(&result.unwrap_or_else(|panic| Err(Error::failed("the stream".into(), panic))));
        });
        let thread = thread.map_err(Error::no_thread);
        let thread = thread.inspect_err(|error| ticket.complete(&Err(error.clone())))?;
        let pipeline = &*self;
        let live = Some(WorkerLink { started_frames, taken, stop, thread });
        Ok((Feed { pipeline, spares, frames, room, ended }, Results { pipeline, ticket, live, count: 0 }))
    }
}

/// Where frames go in. The stream ends when this and its clones are dropped.
#[derive(Clone)]
pub struct Feed<'p> {
    pipeline: &'p Pipeline,
    spares: Arc<Spares>,
    frames: Sender<SentFrame>,
    /// Holds a token for each frame that has not been taken.
    room: Sender<()>,
    /// Disconnects when the stream fails or is cancelled.
    ended: Receiver<()>,
}

impl<'p> Feed<'p> {
    /// An empty frame to fill. Several threads can fill one each.
    pub fn frame(&self) -> Frame<'p> {
        Frame { pipeline: self.pipeline, spares: self.spares.clone(), inputs: Vec::new(), values: None }
    }

    /// Queues a frame, first waiting until fewer than `depth` are in flight. Once the stream has
    /// failed or been cancelled, or its [`Results`] are dropped, this is [`Error::Cancelled`].
    pub fn send(&self, frame: Frame<'p>) -> Result<()> {
        if !Arc::ptr_eq(&frame.spares, &self.spares) {
            return Err(self.pipeline.invalid("the frame was made for another pipeline"));
        }
        if let Some(values) = &frame.values {
            check_values(self.pipeline.plan().graph(), values)?;
        }
        select_biased! {
            recv(self.ended) -> _ => return Err(Error::Cancelled),
            send(self.room, ()) -> sent => sent.map_err(|_| Error::Cancelled)?,
        }
        let values = frame.values.unwrap_or_else(|| self.pipeline.values());
        self.frames.send(SentFrame { inputs: frame.inputs, values }).map_err(|_| Error::Cancelled)
    }
}

/// The frames as they finish, in the order sent. A failure is the last item.
///
/// Dropping it cancels the frames that are left, and waits for what the devices already have.
#[must_use = "dropping the results cancels the frames"]
pub struct Results<'p> {
    pipeline: &'p Pipeline,
    ticket: Arc<Ticket>,
    live: Option<WorkerLink>,
    count: usize,
}

struct WorkerLink {
    started_frames: Receiver<StartedFrame>,
    taken: Receiver<()>,
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Results<'_> {
    fn close(&mut self) {
        if let Some(WorkerLink { started_frames, taken, stop, thread }) = self.live.take() {
            self.ticket.alert.cancel();
            drop((taken, stop));
            _ = thread.join();
            drop(started_frames);
        }
    }
}

impl<'p> Iterator for Results<'p> {
    type Item = Result<Finished<'p>>;

    fn next(&mut self) -> Option<Self::Item> {
        let live = self.live.as_ref()?;
        let Ok(StartedFrame { frame, traffic, start }) = live.started_frames.recv() else {
            self.close();
            return self.ticket.wait().err().map(Err);
        };
        let landed = frame.land();
        _ = live.taken.recv();
        let index = self.count;
        let stats = Stats { seconds: start.elapsed().as_secs_f64(), traffic };
        self.count += 1;
        let finished = landed.map(|outputs| Finished { pipeline: self.pipeline, outputs, index, stats });
        Some(finished.inspect_err(|_| self.close()))
    }
}

impl Drop for Results<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

struct FrameWorker {
    sent: Receiver<SentFrame>,
    started: Sender<StartedFrame>,
    /// Disconnects when the results are dropped.
    stopped: Receiver<()>,
    cancelled: Receiver<()>,
    ticket: Arc<Ticket>,
    devices: usize,
    depth: usize,
}

impl FrameWorker {
    fn serve(&self, engine: &mut Engine) -> Result<Stats> {
        let framing = engine.framing(self.depth > 1);
        let mut total = Traffic::new(self.devices);
        let begun = Instant::now();
        let alert = &self.ticket.alert;
        let ended = loop {
            let SentFrame { inputs, values } = select_biased! {
                recv(self.cancelled) -> _ => break Err(Error::Cancelled),
                recv(self.sent) -> sent => match sent {
                    Ok(sent) => sent,
                    Err(_) => break Ok(()),
                },
                recv(self.stopped) -> _ => break Err(Error::Cancelled),
            };
            if let Some(error) = alert.cancellation() {
                break Err(error);
            }
            let mut traffic = Traffic::new(self.devices);
            let start = Instant::now();
            let frame = engine.frame(&framing, inputs, &values, alert, &mut traffic)?;
            total.add(&traffic);
            _ = self.started.send(StartedFrame { frame, traffic, start });
        };
        engine.drain().and(ended)?;
        Ok(Stats { seconds: begun.elapsed().as_secs_f64(), traffic: total })
    }
}

impl fmt::Debug for Feed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("in_flight", &self.room.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Results<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Results").field("taken", &self.count).finish_non_exhaustive()
    }
}
