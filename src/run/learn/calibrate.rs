//! Measures a device and its link, in about a tenth of a second once its program is built.
//!
//! Each test grows until it takes long enough to time, so a simulator is as quick to measure as a GPU.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::opencl::{Context, Kernel, NdRange, Queue, Result};
use crate::plan::cost::EMPTY_COMMAND;
use crate::plan::{Connection, DeviceDescription, Machine, Speed};
use crate::types::{DeviceKind, Source};

const LONG_ENOUGH_US: f64 = 2000.0;
const FEWEST_BYTES: usize = 1 << 16;
const MOST_BYTES: usize = 1 << 28;
/// What timing usually adds to a kernel on a GPU.
const GPU_TIMING_US: f64 = 3.0;
const TIMED_LAUNCHES: usize = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Calibration {
    pub speed: Speed,
    pub link: Connection,
    /// A kernel's time by the driver's account, less what it adds to a queue that times nothing.
    #[serde(default)]
    pub timing_us: f64,
}

impl Calibration {
    pub fn guess(device: &DeviceDescription) -> Self {
        let timing_us = if device.kind == DeviceKind::Gpu { GPU_TIMING_US } else { 0.0 };
        Self { speed: device.speed, link: device.link, timing_us }
    }

    /// Whether every figure is one that could have been measured.
    pub fn is_sound(self) -> bool {
        let device = DeviceDescription { speed: self.speed, link: self.link, ..DeviceDescription::default() };
        Machine { devices: vec![device], ..Machine::default() }.validate().is_ok()
            && self.timing_us.abs() <= self.link.latency_us
    }
}

pub(super) fn calibrate(context: &Context, device: usize) -> Result<Calibration> {
    let limits = context.devices()[device].capabilities();
    let kind = context.devices()[device].kind();
    let program = context.program(device, &Source::new(include_str!("calibrate.cl")))?;
    let queue = context.queue(device, false)?;
    let group = 1 << limits.max_work_group_size.min(limits.max_work_item_sizes[0]).clamp(1, 64).ilog2();
    let enqueue = |queue: &Queue, kernel: &Kernel, items: usize, want_event: bool| {
        // SAFETY: each caller keeps the kernel's buffer alive and large enough for `items`, work items
        // touch only their own elements, and nothing else uses that buffer.
        unsafe { queue.launch(kernel, &NdRange::new([items]).with_local([group]), &[], want_event) }
    };
    let launch = |kernel: &Kernel, items: usize| enqueue(&queue, kernel, items, false).map(drop);
    let items = limits.compute_units as usize * group * if kind == DeviceKind::Gpu { 64 } else { 4 };
    let out = context.allocate_undefined(device, 4 * items)?;

    let mut nothing = program.kernel("nothing")?;
    nothing.set_memory(0, Some(&out))?;
    let latency_us = median(&queue, 9, || launch(&nothing, group))?;
    let launches = |count| median(&queue, 3, || (0..count).try_for_each(|_| launch(&nothing, group)));
    let launch_us = 1.0 / rate(16, 1024, latency_us, launches)?;

    // As in a timed run, the host sets the pace, so each kernel finds the device idle.
    let timing = context.queue(device, true)?;
    let events: Result<Vec<_>> =
        (0..TIMED_LAUNCHES).map(|_| enqueue(&timing, &nothing, group, true)).collect();
    // Costs are never learned on a device that cannot tell the time.
    let times = timing.finish().and(events)?.into_iter().filter_map(|event| event?.times().ok());
    let mut timed: Vec<_> = times.map(|[.., start, end]| end.saturating_sub(start) as f64 / 1e3).collect();
    timed.sort_by(f64::total_cmp);
    let timing_us = timed.get(timed.len() / 2).map_or(0.0, |timed| timed - EMPTY_COMMAND * launch_us);

    let mut arithmetic = program.kernel("arithmetic")?;
    arithmetic.set_memory(0, Some(&out))?;
    let rounds = rate(1, 1 << 24, latency_us, |rounds| {
        arithmetic.set_scalar(1, rounds as u32)?;
        median(&queue, 3, || launch(&arithmetic, items))
    })?;

    let most = usize::try_from(limits.max_allocation / 2).map_or(MOST_BYTES, |most| most.min(MOST_BYTES));
    let mut stream = program.kernel("stream")?;
    let streamed = rate(FEWEST_BYTES, most, latency_us, |bytes| {
        let data = context.allocate_undefined(device, bytes)?;
        queue.fill(&data, &[0; 16], 0, bytes, &[], false)?;
        stream.set_memory(0, Some(&data))?;
        median(&queue, 3, || launch(&stream, bytes / 16))
    })?;

    let crossed = rate(FEWEST_BYTES, most, latency_us, |bytes| {
        let data = context.allocate_undefined(device, bytes)?;
        let host = context.pinned(device, bytes)?;
        queue.fill(&data, &[0; 16], 0, bytes, &[], false)?;
        median(&queue, 3, || {
            // SAFETY: `host` has `bytes` bytes, and `median` waits for the queue before it returns.
            unsafe { queue.read(&data, 0, host.as_ptr(), bytes, &[], false) }?;
            // SAFETY: as above, and the queue is in order.
            unsafe { queue.write(&data, 0, host.as_ptr(), bytes, &[], false) }.map(drop)
        })
    })?;

    let speed = Speed {
        launch_us: rounded(launch_us),
        gflops: rounded(32.0 * items as f64 * rounds / 1e3),
        memory_gb_s: rounded(2.0 * streamed / 1e3),
    };
    let link = Connection { gb_s: rounded(2.0 * crossed / 1e3), latency_us: rounded(latency_us) };
    Ok(Calibration { speed, link, timing_us: rounded(timing_us).clamp(-link.latency_us, link.latency_us) })
}

/// The usual microseconds from enqueueing some commands to their end, after one try to warm up.
fn median(queue: &Queue, tries: usize, enqueue: impl Fn() -> Result<()>) -> Result<f64> {
    let time = |_| {
        let start = Instant::now();
        enqueue().and(queue.finish()).map(|()| start.elapsed().as_secs_f64() * 1e6)
    };
    let mut times = (0..=tries).map(time).collect::<Result<Vec<_>>>()?.split_off(1);
    times.sort_by(f64::total_cmp);
    Ok(times[tries / 2].max(1e-3))
}

/// Units a microsecond, at the first size that takes long enough.
fn rate(
    mut size: usize,
    most: usize,
    latency_us: f64,
    mut time: impl FnMut(usize) -> Result<f64>,
) -> Result<f64> {
    loop {
        let micros = time(size)?;
        if micros > LONG_ENOUGH_US + latency_us || 4 * size > most {
            return Ok(size as f64 / (micros - latency_us).max(micros / 2.0));
        }
        size *= 4;
    }
}

/// Three significant digits are all that it can be trusted to.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}
