//! Compiles a graph, and sets, runs and reads it.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use clflow::graph::BufferId;
use clflow::run::{Canceller, Stats};
use clflow::{Number, Pipeline, view};
use parking_lot::{Mutex, MutexGuard};

use crate::error::clflow_status::{self, CLFLOW_BUSY, CLFLOW_FAILED};
use crate::error::{Failure, Result, guard};
use crate::graph::{Snapshot, clflow_graph};
use crate::handle::{self, Object};
use crate::pointer::{Text, array, give, give_array};
use crate::runtime::clflow_runtime;

/// A graph that is planned, built and allocated, to run any number of times. Buffers and params keep their
/// contents from one run to the next.
pub struct clflow_pipeline {
    compiled: Mutex<Compiled>,
    canceller: Canceller,
}

impl Object for clflow_pipeline {
    const KIND: &'static str = "pipeline";
}

struct Compiled {
    pipeline: Pipeline,
    source: Snapshot,
}

/// What a `cl_mem` points to.
pub enum ClMem {}

/// What a run did.
#[repr(C)]
pub struct clflow_stats {
    /// How long it took.
    pub seconds: f64,
    /// How many kernels it launched.
    pub launches: u64,
}

impl clflow_pipeline {
    /// To wait would never end if the other call is waiting for this one's host function.
    fn lock(&self) -> Result<MutexGuard<'_, Compiled>> {
        let why = "the pipeline is in another call, on another thread or around this host function";
        self.compiled.try_lock().ok_or_else(|| Failure::new(CLFLOW_BUSY, why))
    }
}

impl Compiled {
    fn buffer(&self, name: Text) -> Result<BufferId> {
        Ok(self.source.graph.buffer_info(name.get("buffer")?)?.id())
    }
}

/// The body of a function that uses a pipeline.
fn with(pipeline: *mut clflow_pipeline, body: impl FnOnce(&mut Compiled) -> Result) -> clflow_status {
    guard(|| body(&mut *handle::get(pipeline)?.lock()?))
}

/// Checks and plans a graph, builds its programs and allocates its buffers. Later changes to the graph do
/// not affect the pipeline.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_compile(
    runtime: *mut clflow_runtime,
    graph: *mut clflow_graph,
    pipeline: Option<&mut MaybeUninit<*mut clflow_pipeline>>,
) -> clflow_status {
    handle::create(pipeline, || {
        let runtime = handle::get(runtime)?;
        let source = handle::get(graph)?.snapshot()?;
        let pipeline = runtime.0.compile(&source.graph).map_err(|error| source.explain(error))?;
        Ok(clflow_pipeline {
            canceller: pipeline.canceller(),
            compiled: Mutex::new(Compiled { pipeline, source }),
        })
    })
}

/// Frees a pipeline and its buffers, unless it is busy.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_pipeline_free(pipeline: *mut clflow_pipeline) -> clflow_status {
    with(pipeline, |_| handle::free(pipeline))
}

/// Replaces the contents of a buffer with a copy of `size` bytes. If its shape has one name, that follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_pipeline_set(
    pipeline: *mut clflow_pipeline,
    buffer: Text,
    data: *const c_void,
    size: usize,
) -> clflow_status {
    with(pipeline, |compiled| {
        let buffer = compiled.buffer(buffer)?;
        // SAFETY: the caller vouches for them.
        let bytes = unsafe { array(data.cast::<u8>(), size, "data") }?;
        Ok(compiled.pipeline.set_bytes(buffer, bytes)?)
    })
}

/// As clflow_pipeline_set, for data of a shape with so many axes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_pipeline_set_shaped(
    pipeline: *mut clflow_pipeline,
    buffer: Text,
    shape: *const usize,
    axes: usize,
    data: *const c_void,
    size: usize,
) -> clflow_status {
    with(pipeline, |compiled| {
        let buffer = compiled.buffer(buffer)?;
        // SAFETY: the caller vouches for them.
        let shape = unsafe { array(shape, axes, "shape") }?;
        // SAFETY: likewise.
        let bytes = unsafe { array(data.cast::<u8>(), size, "data") }?;
        Ok(compiled.pipeline.set_bytes_shaped(buffer, shape, bytes)?)
    })
}

/// As clflow_pipeline_set, from all of a cl_mem of the runtime's context. The copy stays on the device.
///
/// Your own commands on `memory` must be over. The copy is over when this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_pipeline_set_mem(
    pipeline: *mut clflow_pipeline,
    buffer: Text,
    memory: *mut ClMem,
) -> clflow_status {
    with(pipeline, |compiled| {
        let buffer = compiled.buffer(buffer)?;
        // SAFETY: the caller vouches for it.
        let memory = unsafe { compiled.pipeline.adopt_beside(buffer, memory.cast()) }?;
        Ok(compiled.pipeline.set_from(buffer, &memory)?)
    })
}

/// Gives a shape name a value, for the runs from now on. This also tells clflow_pipeline_set and
/// clflow_pipeline_set_mem the shape of an input that has several names.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_pipeline_set_size(
    pipeline: *mut clflow_pipeline,
    name: Text,
    value: usize,
) -> clflow_status {
    with(pipeline, |compiled| Ok(compiled.pipeline.set_size(name.get("name")?, value)?))
}

/// Sets a param to an integer, for the runs from now on.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_pipeline_set_int(
    pipeline: *mut clflow_pipeline,
    param: Text,
    value: i64,
) -> clflow_status {
    set_param(pipeline, param, value.into())
}

/// Sets a param to a floating-point number, for the runs from now on.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_pipeline_set_float(
    pipeline: *mut clflow_pipeline,
    param: Text,
    value: f64,
) -> clflow_status {
    set_param(pipeline, param, value.into())
}

fn set_param(pipeline: *mut clflow_pipeline, name: Text, value: Number) -> clflow_status {
    with(pipeline, |compiled| {
        let param = compiled.source.graph.param_info(name.get("param")?)?.param;
        Ok(compiled.pipeline.set_param(param, value)?)
    })
}

/// Runs the graph and waits for it. `stats` may be null. After a failure the next run goes ahead.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_pipeline_run(
    pipeline: *mut clflow_pipeline,
    stats: Option<&mut MaybeUninit<clflow_stats>>,
) -> clflow_status {
    execute(pipeline, Pipeline::run, stats)
}

/// As clflow_pipeline_run, but runs only the nodes that depend on what was set since the last run.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_pipeline_update(
    pipeline: *mut clflow_pipeline,
    stats: Option<&mut MaybeUninit<clflow_stats>>,
) -> clflow_status {
    execute(pipeline, Pipeline::update, stats)
}

fn execute(
    pipeline: *mut clflow_pipeline,
    run: fn(&mut Pipeline) -> clflow::Result<Stats>,
    stats: Option<&mut MaybeUninit<clflow_stats>>,
) -> clflow_status {
    with(pipeline, |compiled| {
        let done = run(&mut compiled.pipeline).map_err(|error| compiled.source.explain(error))?;
        give(stats, clflow_stats { seconds: done.seconds, launches: done.traffic.launches });
        Ok(())
    })
}

/// Cancels the run that is under way, if any. Another thread or a host function may call this, but a signal
/// handler may not.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_pipeline_cancel(pipeline: *mut clflow_pipeline) -> clflow_status {
    guard(|| handle::get(pipeline).map(|pipeline| pipeline.canceller.cancel()))
}

/// Copies an output to `data`, which has room for `capacity` bytes. Unless it is null, `size` gets the
/// output's size in bytes. To learn only that, pass null and 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_pipeline_get(
    pipeline: *mut clflow_pipeline,
    buffer: Text,
    data: *mut c_void,
    capacity: usize,
    size: Option<&mut MaybeUninit<usize>>,
) -> clflow_status {
    with(pipeline, |compiled| {
        let bytes = compiled.pipeline.get_bytes(compiled.buffer(buffer)?)?;
        let what = format!("bytes in `{}`", buffer.get("buffer")?);
        // SAFETY: the caller vouches for the room.
        unsafe { give_array(bytes, data.cast(), capacity, size, &what) }
    })
}

/// As clflow_pipeline_get, for any buffer. A temporary that the plan does not keep is computed again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_pipeline_inspect(
    pipeline: *mut clflow_pipeline,
    buffer: Text,
    data: *mut c_void,
    capacity: usize,
    size: Option<&mut MaybeUninit<usize>>,
) -> clflow_status {
    with(pipeline, |compiled| {
        let id = compiled.buffer(buffer)?;
        let bytes = compiled.pipeline.inspect_bytes(id)?;
        let what = format!("bytes in `{}`", buffer.get("buffer")?);
        // SAFETY: the caller vouches for the room.
        unsafe { give_array(&bytes, data.cast(), capacity, size, &what) }
    })
}

/// Copies an output to the start of a cl_mem of the runtime's context, as clflow_pipeline_set_mem does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_pipeline_get_mem(
    pipeline: *mut clflow_pipeline,
    buffer: Text,
    memory: *mut ClMem,
) -> clflow_status {
    with(pipeline, |compiled| {
        let buffer = compiled.buffer(buffer)?;
        // SAFETY: the caller vouches for it.
        let memory = unsafe { compiled.pipeline.adopt_beside(buffer, memory.cast()) }?;
        Ok(compiled.pipeline.get_into(buffer, &memory)?)
    })
}

/// Copies the shape that a buffer has now to `shape`, which has room for `capacity` axes. Unless it is null,
/// `axes` gets their number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clflow_pipeline_shape(
    pipeline: *mut clflow_pipeline,
    buffer: Text,
    shape: *mut usize,
    capacity: usize,
    axes: Option<&mut MaybeUninit<usize>>,
) -> clflow_status {
    with(pipeline, |compiled| {
        let extents = compiled.pipeline.shape(compiled.buffer(buffer)?)?;
        let what = format!("axes in `{}`", buffer.get("buffer")?);
        // SAFETY: the caller vouches for the room.
        unsafe { give_array(&extents, shape, capacity, axes, &what) }
    })
}

/// Writes an HTML page about the runs since this was last called. The runtime must have `profile` set.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_pipeline_report(pipeline: *mut clflow_pipeline, path: Text) -> clflow_status {
    with(pipeline, |compiled| {
        let path = path.path("path")?;
        let profile = compiled.pipeline.take_profile();
        let profile =
            profile.ok_or_else(|| Failure::refused("a report needs a runtime with `profile` set"))?;
        std::fs::write(path, view::report(&profile))
            .map_err(|error| Failure::new(CLFLOW_FAILED, format!("cannot write {}: {error}", path.display())))
    })
}
