//! Enqueues a run of a compiled pipeline, whose inputs and outputs are a stream's buffers.

use std::sync::Arc;
use std::time::Instant;

use super::buffer_record::CopyMemory;
use super::task::{Label, StreamTask, Work, on_device};
use super::{Result, Stream};
use crate::graph::{Access, Buffer, BufferId, BufferIndex, Mistake, Mode, NodeKind, Subject};
use crate::plan::Traffic;
use crate::run::engine::{Engine, home_device};
use crate::run::handle::Ticket;
use crate::run::{Pipeline, Run, Stats};
use crate::types::{Number, Site, Storable};

/// A run of a [`Pipeline`] that is being described.
#[must_use = "nothing runs until `enqueue` is called"]
#[derive(Debug)]
pub struct PipelineRun<'a> {
    stream: &'a mut Stream,
    pipeline: &'a mut Pipeline,
    name: &'a str,
    links: Result<Vec<BufferLink>>,
}

/// One of the pipeline's buffers, and the use of the stream's that goes with it.
#[derive(Debug)]
struct BufferLink {
    inner: BufferIndex,
    access: Access,
    site: Site,
}

impl Stream {
    /// Starts describing a run of `pipeline`, under a name for errors and profiles.
    ///
    /// A buffer that the pipeline keeps on a device is exchanged on that device, if both have the same
    /// [context](Self::context). Compile it with
    /// [`download_outputs(false)`](crate::Options::download_outputs) and the host sees none of the data.
    pub fn pipeline<'a>(&'a mut self, name: &'a str, pipeline: &'a mut Pipeline) -> PipelineRun<'a> {
        let alone = pipeline.runtime().check_alone("a pipeline in a stream");
        let links = alone.and_then(|()| pipeline.follow_inputs()).map(|()| Vec::new());
        PipelineRun { stream: self, pipeline, name, links }
    }
}

impl PipelineRun<'_> {
    /// Gives the pipeline's buffer `inner` the contents of the stream's buffer `from`, before the run.
    pub fn input<T: Storable>(self, inner: Buffer<T>, from: Buffer<T>) -> Self {
        self.input_any(inner.id(), from.id())
    }

    /// As [`input`](Self::input), for two buffers of any one type.
    pub fn input_any(self, inner: BufferId, from: BufferId) -> Self {
        self.link(inner, from, Mode::Read)
    }

    /// Gives the stream's buffer `to` the contents of the pipeline's output `inner`, after the run.
    pub fn output<T: Storable>(self, inner: Buffer<T>, to: Buffer<T>) -> Self {
        self.output_any(inner.id(), to.id())
    }

    /// As [`output`](Self::output), for two buffers of any one type.
    pub fn output_any(self, inner: BufferId, to: BufferId) -> Self {
        self.link(inner, to, Mode::Overwrite)
    }

    fn link(mut self, inner: BufferId, outer: BufferId, mode: Mode) -> Self {
        let stream = &*self.stream;
        let pipeline = &*self.pipeline;
        self.links = self.links.and_then(|mut links| {
            let inner =
                if mode.writes() { pipeline.resolve_output(inner) } else { pipeline.resolve_any(inner) };
            let inner = inner?;
            let outer = stream.resolve(outer)?;
            let plan = pipeline.plan();
            let sides = [(plan.graph().declared(), inner), (stream.graph.declared(), outer)];
            let [a, b] = sides.map(|(data, id)| data.buffer(id));
            let differences = [
                ("type", !a.ty.matches(b.ty)),
                ("size", a.len != b.len),
                ("image format", a.image() != b.image()),
            ];
            if let Some(&(what, _)) = differences.iter().find(|(_, differs)| *differs) {
                let [first, second] = sides.map(|(data, id)| data.buffer_name(id).into());
                return Err(stream.refuse(Subject::Graph, Mistake::Incompatible { first, second, what }));
            }
            if mode.writes()
                && links.iter().any(|link| link.access.buffer == outer && link.access.mode.writes())
            {
                return Err(
                    stream.invalid(format!("`{}` is given two outputs", stream.slots[outer.index()].name))
                );
            }
            let shared =
                |_: &usize| pipeline.runtime().context().is_ok_and(|context| *context == stream.context);
            let site = home_device(plan, inner).filter(shared).map_or(Site::HOST, on_device);
            links.push(BufferLink { inner, access: stream.whole(outer, mode), site });
            Ok(links)
        });
        self
    }

    /// Enqueues the run, with the values that the pipeline's params have now. It follows the pipeline's
    /// earlier runs, and the pipeline's own `set`, `get` and `run` wait for it.
    pub fn enqueue(self) -> Result<Run> {
        let Self { stream, pipeline, name, links } = self;
        let links = links?;
        links.iter().try_for_each(|link| stream.prepare(&[link.access], link.site))?;
        let (ticket, previous) = pipeline.streamed_ticket()?;
        let copies = |writes: bool| {
            let chosen = links.iter().filter(|link| link.access.mode.writes() == writes);
            let copy_of = |link: &BufferLink| LinkedCopy {
                inner: link.inner,
                memory: stream.copy_at(link.access.buffer, link.site),
                bytes: stream.graph.declared().buffer(link.access.buffer).bytes(),
            };
            chosen.map(copy_of).collect()
        };
        let engine = pipeline.engine();
        let devices = pipeline.plan().machine().devices.len();
        let job = StreamedRun {
            inputs: copies(false),
            outputs: copies(true),
            values: pipeline.values(),
            ticket: ticket.clone(),
            devices,
        };
        let address = Arc::as_ptr(&engine).addr();
        let call = Box::new(move |verdict| {
            _ = previous.map(|previous| previous.wait());
            let result = job.execute(&mut engine.lock(), verdict);
            job.ticket.complete(&result);
            job.ticket.wait().map(drop)
        });
        let task = StreamTask {
            label: Label::Node(NodeKind::Host, name.into()),
            touches: links.iter().map(|link| stream.touch(&link.access, link.site)).collect(),
            work: Work::Run(call, ticket.clone()),
        };
        let scheduler = stream.shared.lock();
        stream.last_runs.retain(|_, id| scheduler.locate(*id).is_some());
        drop(scheduler);
        let (id, _) = stream.order(Box::new(task), stream.last_runs.get(&address).copied());
        stream.last_runs.insert(address, id);
        links
            .iter()
            .filter(|link| link.access.mode.writes())
            .for_each(|link| stream.note_write(&link.access, link.site));
        links.iter().for_each(|link| stream.notify(name, &link.access, link.site));
        Ok(Run(ticket))
    }
}

/// A copy of the stream's that stands for one of the pipeline's buffers. It lives only inside the task
/// that the scheduler orders by that link.
struct LinkedCopy {
    inner: BufferIndex,
    memory: CopyMemory,
    bytes: usize,
}

impl LinkedCopy {
    fn copy_into(&self, engine: &mut Engine) -> Result<()> {
        match &self.memory {
            CopyMemory::Device(memory) => engine.import(self.inner, memory),
            CopyMemory::Host(start) => {
                // SAFETY: the store keeps this many bytes there, and the scheduler keeps writers away.
                engine.write(self.inner, unsafe { std::slice::from_raw_parts(start.0, self.bytes) })
            }
        }
    }

    fn copy_from(&self, engine: &mut Engine) -> Result<()> {
        match &self.memory {
            CopyMemory::Device(memory) => engine.export(self.inner, memory),
            CopyMemory::Host(start) => {
                // SAFETY: the store keeps this many bytes there, and the scheduler keeps all others away.
                let target = unsafe { std::slice::from_raw_parts_mut(start.0, self.bytes) };
                target.copy_from_slice(engine.read_whole(self.inner)?);
                Ok(())
            }
        }
    }
}

struct StreamedRun {
    inputs: Vec<LinkedCopy>,
    outputs: Vec<LinkedCopy>,
    values: Arc<[Number]>,
    ticket: Arc<Ticket>,
    devices: usize,
}

impl StreamedRun {
    fn execute(&self, engine: &mut Engine, verdict: Result<()>) -> Result<Stats> {
        let start = Instant::now();
        let mut traffic = Traffic::new(self.devices);
        let ready = verdict.and_then(|()| {
            self.inputs.iter().try_for_each(|input| input.copy_into(engine))?;
            engine.check_inputs()
        });
        if ready.is_err() {
            // The run then only spoils its outputs and fires its nodes' callbacks.
            self.ticket.alert.cancel();
        }
        let ran = engine.run(&self.values, 1, &self.ticket.alert, &mut traffic);
        ready.and(ran).and(engine.drain())?;
        self.outputs.iter().try_for_each(|output| output.copy_from(engine))?;
        Ok(Stats { seconds: start.elapsed().as_secs_f64(), traffic })
    }
}
