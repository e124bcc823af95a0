//! Runs operations as they are enqueued.

use std::collections::HashMap;
use std::path::PathBuf;

use clflow::graph::{BufferUse, Bytes};
use clflow::run::stream::StreamCanceller;
use clflow::{ElementType, ImageFormat, ImageSize};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Dtype, Elements, Form};
use crate::calls::{self, HostValue};
use crate::device_array::DeviceArray;
use crate::loan::{self, Lender, Loan, Remote};
use crate::operand::{self, AnyArg, BufferId, FixedUse, ProgramId, args, uses};
use crate::pipeline::{Pipeline, Run};
use crate::plan::{Profile, Record};
use crate::values::{self, Failure};
use crate::{error, graph, waiting};

impl Remote for StreamCanceller {
    const NAME: &str = "stream";

    fn cancel(&self) {
        self.cancel();
    }

    fn waits_for_caller(&self) -> bool {
        self.waits_for_caller()
    }
}

#[pyclass(frozen, eq, hash, from_py_object, module = "clflow._clflow")]
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct ListenerId(clflow::run::stream::ListenerId);

#[pyclass(frozen, module = "clflow._clflow")]
pub struct Stream {
    lender: Lender<clflow::Stream, StreamCanceller>,
    forms: Mutex<HashMap<clflow::graph::BufferId, Form>>,
}

impl Stream {
    pub fn new(stream: clflow::Stream) -> Self {
        let canceller = stream.canceller();
        Self { lender: Lender::new(stream, canceller), forms: Mutex::default() }
    }

    /// Its own functions are always refused, not only when another thread happens to be waiting for them.
    fn borrow(&self, py: Python<'_>) -> PyResult<Loan<clflow::Stream>> {
        if self.lender.remote()?.waits_for_caller() {
            return Err(loan::own_use(StreamCanceller::NAME));
        }
        self.lender.borrow(py)
    }

    /// Even this releases the GIL, since a stream that is far ahead waits for its host functions.
    fn enqueue<T: Send>(
        &self,
        py: Python<'_>,
        enqueue: impl FnOnce(&mut clflow::Stream) -> clflow::Result<T> + Send,
    ) -> PyResult<T> {
        let mut stream = self.borrow(py)?;
        waiting::briefly(py, || enqueue(&mut stream))?.map_err(error::run)
    }

    /// Does what may wait for earlier operations.
    fn wait_with<T: Send + 'static, E: Into<Failure> + Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut clflow::Stream) -> Result<T, E> + Send + 'static,
    ) -> PyResult<(Loan<clflow::Stream>, T)> {
        let (stream, is_brief) = self.lender.work(py, self.borrow(py)?, true, |it| it.is_finished())?;
        let (stream, outcome) = self.lender.work(py, stream, is_brief, work)?;
        Ok((stream, outcome.map_err(Into::into)?))
    }

    fn remember(&self, buffer: clflow::graph::BufferId, ty: ElementType, shape: Vec<usize>) -> BufferId {
        self.forms.lock().insert(buffer, Form { ty, shape });
        BufferId(buffer)
    }

    fn form(&self, buffer: clflow::graph::BufferId) -> PyResult<Form> {
        let form = self.forms.lock().get(&buffer).cloned();
        form.ok_or_else(|| {
            error::new("GraphError", "a buffer is used that was freed, or is not this stream's")
        })
    }
}

#[pymethods]
impl Stream {
    fn buffer<'py>(
        &self,
        name: &str,
        dtype: &Bound<'py, PyAny>,
        shape: Vec<usize>,
    ) -> PyResult<(BufferId, Dtype<'py>)> {
        let ty = arrays::element_type(dtype)?;
        let buffer = self.enqueue(dtype.py(), |stream| stream.buffer_any(name, ty, &shape))?;
        Ok((self.remember(buffer, ty, shape), arrays::dtype_of(dtype.py(), ty)?))
    }

    fn image<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        format: &str,
        size: Vec<usize>,
    ) -> PyResult<(BufferId, Dtype<'py>, usize)> {
        let format: ImageFormat = operand::parse(format)?;
        let extent = match size[..] {
            [width, height] => ImageSize::from([width, height]),
            [width, height, depth] => ImageSize::from([width, height, depth]),
            _ => return Err(error::argument("an image's size is (width, height) or (width, height, depth)")),
        };
        let image = self.enqueue(py, |stream| stream.image_any(name, format, extent))?;
        let shape = size.into_iter().rev().chain(Some(format.channels()).filter(|&it| it > 1)).collect();
        let image = self.remember(image, format.element(), shape);
        Ok((image, arrays::dtype_of(py, format.element())?, format.channels()))
    }

    /// Unless it `waits` for the work on `memory`, the caller must order that with events.
    fn adopt<'py>(
        &self,
        name: &str,
        memory: &Bound<'py, PyAny>,
        dtype: Option<&Bound<'py, PyAny>>,
        device: usize,
        waits: bool,
    ) -> PyResult<(BufferId, Dtype<'py>, Vec<usize>)> {
        let py = memory.py();
        let ty = dtype.map(arrays::element_type).transpose()?;
        let array = if waits { DeviceArray::new(memory, ty) } else { DeviceArray::busy(memory, ty) }?;
        let buffer = self.enqueue(py, |it| it.adopt_any(name, array.ty, &array.on(it.context(), device)?))?;
        Ok((
            self.remember(buffer, array.ty, array.shape.clone()),
            arrays::dtype_of(py, array.ty)?,
            array.shape,
        ))
    }

    fn free(&self, py: Python<'_>, buffer: BufferId) -> PyResult<()> {
        self.enqueue(py, |stream| stream.free(buffer.0))?;
        self.forms.lock().remove(&buffer.0);
        Ok(())
    }

    fn program(
        &self,
        py: Python<'_>,
        name: &str,
        text: String,
        options: &str,
        path: Option<PathBuf>,
    ) -> PyResult<ProgramId> {
        // SAFETY: a Python program vouches for its kernels, as it does for any native code that it loads.
        Ok(ProgramId(unsafe { self.borrow(py)?.program(name, graph::source(text, options, path)) }))
    }

    #[pyo3(signature = (program, kernel, global_size, local_size, offset, arguments, *, name=None, device=None, cost_us=None))]
    #[allow(clippy::too_many_arguments, reason = "they are a launch's")]
    fn kernel(
        &self,
        py: Python<'_>,
        program: ProgramId,
        kernel: &str,
        global_size: Vec<usize>,
        local_size: Option<Vec<usize>>,
        offset: Option<Vec<usize>>,
        arguments: Vec<AnyArg>,
        name: Option<&str>,
        device: Option<&str>,
        cost_us: Option<f64>,
    ) -> PyResult<()> {
        let device = operand::pin(device)?;
        self.enqueue(py, |stream| {
            let mut launch = stream.kernel(program.0, kernel).global(global_size).args(args(arguments));
            launch = local_size.into_iter().fold(launch, |launch, size| launch.local(size));
            launch = offset.into_iter().fold(launch, |launch, offset| launch.offset(offset));
            launch = name.into_iter().fold(launch, |launch, name| launch.name(name));
            launch = device.into_iter().fold(launch, |launch, pin| launch.device(pin));
            cost_us.into_iter().fold(launch, |launch, cost| launch.cost_us(cost)).enqueue()
        })
    }

    fn host(&self, py: Python<'_>, name: &str, function: Py<PyAny>, accesses: Vec<FixedUse>) -> PyResult<()> {
        let uses = uses(accesses);
        let describe = |used: &BufferUse| Ok((self.form(used.buffer())?, used.has_range()));
        let forms = uses.iter().map(describe).collect::<PyResult<Vec<_>>>()?;
        self.enqueue(py, |stream| {
            stream.host(name, &uses[..], move |bytes| {
                let lent = forms
                    .into_iter()
                    .zip(bytes)
                    .map(|((form, has_range), bytes)| form.lend(bytes, has_range));
                let values = lent.map(HostValue::Array);
                calls::attached(|py| calls::call_with_views(py, &function, values.collect()))
            })
        })
    }

    fn foreign(
        &self,
        py: Python<'_>,
        name: &str,
        device: &str,
        function: Py<PyAny>,
        accesses: Vec<FixedUse>,
    ) -> PyResult<()> {
        let device: clflow::graph::Pin = operand::parse(device)?;
        self.enqueue(py, |stream| stream.foreign(name, device, &uses(accesses)[..], calls::foreign(function)))
    }

    fn copy(&self, py: Python<'_>, source: FixedUse, target: BufferId, at: usize) -> PyResult<()> {
        self.enqueue(py, |stream| stream.copy_any(source.0, target.0, at))
    }

    fn fill(&self, target: FixedUse, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let number = operand::number(value)?;
        self.enqueue(value.py(), |stream| stream.fill_any(target.0, number))
    }

    fn upload(&self, py: Python<'_>, buffer: BufferId, device: &str) -> PyResult<()> {
        let device: clflow::graph::Pin = operand::parse(device)?;
        self.enqueue(py, |stream| stream.upload(buffer.0, device))
    }

    fn download(&self, py: Python<'_>, buffer: BufferId) -> PyResult<()> {
        self.enqueue(py, |stream| stream.download(buffer.0))
    }

    fn run(
        &self,
        name: &str,
        pipeline: &Pipeline,
        inputs: Vec<(String, BufferId)>,
        outputs: Vec<(String, BufferId)>,
        values: &Bound<'_, PyDict>,
    ) -> PyResult<Run> {
        let py = values.py();
        let link = |(name, outer): (String, BufferId)| {
            Ok((pipeline.names.buffer(&name)?.id, outer.0, self.form(outer.0)?))
        };
        let inputs = inputs.into_iter().map(link).collect::<PyResult<Vec<_>>>()?;
        let outputs = outputs.into_iter().map(link).collect::<PyResult<Vec<_>>>()?;
        let mut stream = self.borrow(py)?;
        let (mut lent, values, _) = pipeline.begin(values)?;
        let run = waiting::briefly(py, || {
            values.apply(&mut lent)?;
            for (inner, _, form) in &inputs {
                values::reshape(&mut lent, *inner, &form.shape)?;
            }
            let mut run = stream.pipeline(name, &mut lent);
            run = inputs.iter().fold(run, |run, (inner, outer, _)| run.input_any(*inner, *outer));
            run = outputs.iter().fold(run, |run, (inner, outer, _)| run.output_any(*inner, *outer));
            Ok::<_, Failure>(run.enqueue()?)
        })?;
        pipeline.started(run?)
    }

    fn get<'py>(&self, py: Python<'py>, source: FixedUse, copy: bool) -> PyResult<Bound<'py, PyAny>> {
        let form = self.form(source.0.buffer())?;
        let read = move |stream: &mut clflow::Stream| {
            stream.get_bytes(source.0).map(|it| form.lend(Bytes::Read(it), source.0.has_range()))
        };
        let (_stream, contents) = self.wait_with(py, read)?;
        contents.to_python(py, copy)
    }

    fn set(&self, name: &str, target: FixedUse, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = value.py();
        let target: BufferUse = target.0;
        let form = self.form(target.buffer())?;
        if value.is_callable() {
            let filler = value.clone().unbind();
            self.wait_with(py, move |it| {
                values::fill(&filler, form.lend(Bytes::Write(it.get_bytes_mut(target)?), target.has_range()))
            })?;
            return Ok(());
        }
        let elements = Elements::converted(name, value, form.ty)?;
        if elements.shape.len() > 1 && elements.shape != form.shape {
            let why =
                format!("`{name}` has the shape {:?}, so it cannot be {:?}", form.shape, elements.shape);
            return Err(error::argument(why));
        }
        self.wait_with(py, move |stream| stream.set_bytes(target, elements.bytes())).map(drop)
    }

    fn wait(&self, py: Python<'_>, accesses: Vec<FixedUse>) -> PyResult<()> {
        self.wait_with(py, move |stream| stream.wait(&uses(accesses)[..])).map(drop)
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.wait_with(py, clflow::Stream::finish).map(drop)
    }

    /// Waits for at most `seconds`, and says whether everything is over.
    fn wait_for(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        let stream = self.borrow(py)?;
        let limit = std::time::Duration::try_from_secs_f64(seconds.max(0.0)).ok();
        waiting::within(py, limit, move |time| stream.is_finished() || stream.wait_for(time))
    }

    fn on_complete(&self, py: Python<'_>, callback: Py<PyAny>) -> PyResult<()> {
        self.enqueue(py, |stream| {
            stream.on_complete(move |outcome| calls::notify_end(&callback, outcome.err().as_ref()));
            Ok(())
        })
    }

    fn listen(
        &self,
        py: Python<'_>,
        buffer: BufferId,
        writes: bool,
        listener: Py<PyAny>,
    ) -> PyResult<ListenerId> {
        let listener = calls::listener(listener);
        let mut stream = self.borrow(py)?;
        let added =
            if writes { stream.on_write(buffer.0, listener) } else { stream.on_read(buffer.0, listener) };
        added.map(ListenerId).map_err(error::run)
    }

    fn remove_listener(&self, py: Python<'_>, listener: ListenerId) -> PyResult<bool> {
        self.enqueue(py, |stream| Ok(stream.remove_listener(listener.0)))
    }

    fn take_profile(&self, py: Python<'_>) -> PyResult<Option<Profile>> {
        let (_, timeline) = self.wait_with(py, |stream| Ok::<_, Failure>(stream.take_profile()))?;
        Ok(timeline.map(Box::new).map(Record::Stream).map(Profile))
    }

    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        let canceller = self.lender.remote()?;
        py.detach(|| canceller.cancel());
        Ok(())
    }

    fn is_idle(&self, py: Python<'_>) -> bool {
        py.detach(|| self.lender.is_free_and(clflow::Stream::is_finished))
    }

    /// Unless it `waits`, it leaves a stream that is in use.
    fn close(&self, py: Python<'_>, waits: bool) -> PyResult<()> {
        if waits || self.lender.is_free_and(|_| true) { self.lender.close(py) } else { Ok(()) }
    }
}
