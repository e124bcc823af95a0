//! Enqueues host functions, copies, fills, moves and foreign work.

use std::sync::Arc;

use super::buffer_record::CopyMemory;
use super::pace::CostHint;
use super::task::{Label, UserCall, Work};
use super::{Accesses, NODE, Result, Stream};
use crate::graph::{
    Access, Buffer, BufferId, BufferIndex, BufferUse, Builder, Bytes, Declarations, HostArgs, HostCall,
    HostError, HostResult, Mistake, Mode, NodeKind, Op, Pin, Read, Subject, Write, bind_once,
};
use crate::opencl::{self, Event, Foreign, Queue};
use crate::run::engine::command::{Command, Value};
use crate::run::engine::fill;
use crate::types::{Number, Site, Storable};

impl Stream {
    /// Calls `function` with slices of `args`, as [`Graph::host`](crate::Graph::host) does, on one of
    /// the stream's threads.
    pub fn host<A: HostArgs>(
        &mut self,
        name: &str,
        args: A,
        function: impl FnOnce(A::Views<'_>) -> HostResult + Send + 'static,
    ) -> Result<()> {
        self.call(NodeKind::Host, name, args, function)
    }

    fn call<A: HostArgs>(
        &mut self,
        kind: NodeKind,
        name: &str,
        args: A,
        function: impl FnOnce(A::Views<'_>) -> HostResult + Send + 'static,
    ) -> Result<()> {
        let data = self.reset();
        // Only the kind of this operation is looked at, to rule out slices that alias.
        data.add_node(name, Op::Host(Arc::new(|_| Ok(()))));
        let function = bind_once(&mut Builder(data), args, function);
        let accesses = self.checked()?;
        let name = Arc::<str>::from(self.graph.declared().node_name(NODE));
        self.prepare(&accesses, Site::HOST)?;
        let memory: Vec<_> = accesses.iter().map(|access| self.on_host(access.buffer)).collect();
        let located: Vec<_> =
            (0..).zip(&accesses).map(|(at, access)| access.moved(BufferIndex(at), access.range())).collect();
        let label = Label::Node(kind, name.clone());
        let call: UserCall = Box::new(move |verdict| {
            verdict?;
            let unused = Declarations::default();
            // SAFETY: `located` has the accesses that `function` was bound to, which do not alias. The
            // store keeps their memory, and the scheduler keeps every conflicting task away.
            let mut call = unsafe { HostCall::new(&unused, NODE, &located, &memory, &[]) };
            function(&mut call).map_err(|cause| label.failure(cause))
        });
        self.enqueue(kind, name, Site::HOST, &accesses, Work::Host(call));
        Ok(())
    }

    /// Copies all of `from` to the start of `to`.
    pub fn copy<T: Storable>(&mut self, from: Buffer<T>, to: Buffer<T>) -> Result<()> {
        self.copy_range(from.read(), to, 0)
    }

    /// Copies the elements that `from` covers into `to`, starting at element `at`.
    pub fn copy_range<T: Storable>(&mut self, from: Read<T>, to: Buffer<T>, at: usize) -> Result<()> {
        self.copy_any(from.untyped(), to.id(), at)
    }

    /// As [`copy_range`](Self::copy_range), for buffers of any type.
    pub fn copy_any(&mut self, from: BufferUse, to: BufferId, at: usize) -> Result<()> {
        Builder(self.reset()).copy(from, to, at);
        let accesses = self.checked()?;
        let uses =
            [from.with_mode(Mode::Read), BufferUse::new(to, Mode::Overwrite).with_range(accesses[1].range())];
        self.built_in(NodeKind::Copy, &accesses, |stream, site| {
            Command::Copy([0, 1].map(|side| stream.region(&accesses[side], site)))
        })
        .unwrap_or_else(|| {
            self.call(NodeKind::Copy, "copy", &uses[..], |mut bytes| {
                if let [Bytes::Read(from), Bytes::Write(to)] = &mut bytes[..] {
                    to.copy_from_slice(from);
                }
                Ok(())
            })
        })
    }

    /// Sets every element of `buffer` to `value`.
    pub fn fill<T: Storable>(&mut self, buffer: Buffer<T>, value: T) -> Result<()> {
        self.fill_range(buffer.overwrite(), value)
    }

    /// Sets the elements that `target` covers to `value`.
    pub fn fill_range<T: Storable>(&mut self, target: Write<T>, value: T) -> Result<()> {
        self.fill_bytes(target.untyped(), bytemuck::bytes_of(&value).to_vec())
    }

    /// As [`fill_range`](Self::fill_range), for a buffer of any type that `value` fits.
    pub fn fill_any(&mut self, target: BufferUse, value: Number) -> Result<()> {
        let ty = self.graph.declared().buffer(self.resolve(target.buffer())?).ty;
        let mut element = Vec::new();
        if ty.encode(value, &mut element).is_none() {
            return Err(self.refuse(Subject::Graph, Mistake::DoesNotFit { value: value.to_string(), ty }));
        }
        self.fill_bytes(target, element)
    }

    fn fill_bytes(&mut self, target: BufferUse, element: Vec<u8>) -> Result<()> {
        Builder(self.reset()).fill_with(target, 0.into());
        let accesses = self.checked()?;
        let pattern = Value::Constant(element[..].into());
        let command = |stream: &Self, site| Command::Fill(stream.region(&accesses[0], site), pattern);
        // OpenCL repeats no other patterns.
        let suits_a_device = element.len().is_power_of_two() && element.len() <= 128;
        let on_device = if suits_a_device { self.built_in(NodeKind::Fill, &accesses, command) } else { None };
        on_device.unwrap_or_else(|| {
            let uses = [target.with_mode(Mode::Overwrite).with_pattern(None)];
            self.call(NodeKind::Fill, "fill", &uses[..], move |mut bytes| {
                if let [Bytes::Write(target)] = &mut bytes[..] {
                    fill(target, &element);
                }
                Ok(())
            })
        })
    }

    /// Enqueues a copy or a fill where its data is. `None` leaves it to the host, as for images.
    fn built_in(
        &mut self,
        kind: NodeKind,
        accesses: &[Access],
        command: impl FnOnce(&Self, Site) -> Command,
    ) -> Option<Result<()>> {
        let mut sites = self.able_devices(accesses).ok().filter(|_| !accesses[0].range().is_empty())?;
        sites.push(Site::HOST);
        let site = self.nearest(&sites, accesses);
        let device = site.device()?;
        // A device that cannot be opened must not stop work that needs none.
        if let Err(opencl::Error::Call { .. }) = self.context.raw(device) {
            return None;
        }
        Some(self.prepare(accesses, site).map(|()| {
            let cost_hint = CostHint::of_bytes(self.region(&accesses[0], site).len);
            self.enqueue(
                kind,
                kind.word().into(),
                site,
                accesses,
                Work::Command(device, command(self, site), cost_hint),
            );
        }))
    }

    /// Starts bringing `buffer` to a device, ahead of its use there. Never required.
    pub fn upload(&mut self, buffer: impl Into<BufferId>, device: impl Into<Pin>) -> Result<()> {
        let accesses = self.describe("upload", &[BufferUse::new(buffer.into(), Mode::Read)][..])?;
        let site = self.pinned(device.into(), &accesses)?;
        self.prepare(&accesses, site)
    }

    /// Starts bringing `buffer` to the host, ahead of [`get`](Self::get). Never required.
    pub fn download(&mut self, buffer: impl Into<BufferId>) -> Result<()> {
        self.prepare(&[self.whole(self.resolve(buffer)?, Mode::Read)], Site::HOST)
    }

    /// Lets other OpenCL code, such as a library, take its turn on a device.
    ///
    /// `function` is called on one of the stream's threads, once the data of `accesses` is on its way
    /// there. It enqueues its work and returns without waiting. Later operations follow all that it put
    /// in [`Foreign::queue`], and the event that it returns, if any; see
    /// [`Context::adopt_event`](crate::opencl::Context::adopt_event). It must keep to `accesses`.
    pub fn foreign(
        &mut self,
        name: &str,
        device: impl Into<Pin>,
        accesses: impl HostArgs,
        function: impl FnOnce(Foreign<'_>) -> Result<Option<Event>, HostError> + Send + 'static,
    ) -> Result<()> {
        let accesses = self.describe(name, accesses)?;
        let site = self.pinned(device.into(), &accesses)?;
        self.prepare(&accesses, site)?;
        accesses.iter().try_for_each(|access| self.initialize(access.buffer, site))?;
        let memory = |access: &Access| match self.copy_at(access.buffer, site) {
            CopyMemory::Device(memory) => Ok(memory),
            CopyMemory::Host(_) => {
                let why = format!(
                    "`{}` is empty, so it has no memory object",
                    self.slots[access.buffer.index()].name
                );
                Err(self.refuse(Subject::Node(NODE), Mistake::Invalid(why)))
            }
        };
        let memory = accesses.iter().map(memory).collect::<Result<Vec<_>>>()?;
        let shape = |access: &Access| self.graph.declared().buffer(access.buffer).shape().to_vec();
        let shapes: Vec<_> = accesses.iter().map(shape).collect();
        let types: Vec<_> =
            accesses.iter().map(|access| self.graph.declared().buffer(access.buffer).ty).collect();
        let call = move |queue: &Queue, start: &Event| {
            function(Foreign {
                queue,
                memory: &memory,
                shapes: &shapes,
                types: &types,
                scalars: &[],
                waits: &[start],
            })
        };
        let work = Work::Foreign(site.device().expect("a pin names devices"), Box::new(call));
        self.enqueue(NodeKind::Kernel, name.into(), site, &accesses, work);
        Ok(())
    }

    /// Leaves nothing in a copy of what its memory held before, since foreign work can read all of it.
    fn initialize(&mut self, id: BufferIndex, site: Site) -> Result<()> {
        let key = self.keys.of(id, site);
        if !self.copies[key].initialized {
            self.prepare(&[self.whole(id, Mode::Read)], site)?;
            self.copies[key].initialized = true;
        }
        Ok(())
    }

    /// Checks accesses that no slices or kernel go with.
    pub(super) fn describe(&mut self, name: &str, accesses: impl HostArgs) -> Result<Accesses> {
        let data = self.reset();
        data.add_node(name, Op::Upload);
        accesses.declare(&mut Builder(data));
        self.checked()
    }

    fn pinned(&mut self, pin: Pin, accesses: &[Access]) -> Result<Site> {
        self.graph.edit().node_mut(NODE).options_mut().pin = Some(pin);
        Ok(self.nearest(&self.able_devices(accesses)?, accesses))
    }
}
