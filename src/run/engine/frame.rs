//! Runs the graph once without waiting for the runs before, by giving each its own memory.
//!
//! A frame's inputs take the place of the engine's host copies, and the host copies of its outputs
//! leave with it. On a device, a large input or an output that every run replaces is *renewed*: it
//! gets idle memory. Its upload then needs nothing from earlier frames, and its last download holds
//! up nothing in this one. Whatever cannot be exchanged is copied, after a wait for the devices.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Engine;
use super::in_flight::DeviceCopy;
use super::spares::{Lease, Spares};
use crate::graph::BufferIndex;
use crate::opencl::{Event, Memory};
use crate::plan::block::LARGE;
use crate::plan::ir::liveness;
use crate::plan::{State, Traffic};
use crate::run::Result;
use crate::run::alert::Alert;
use crate::types::{Number, Site};

/// What stays the same from frame to frame.
pub(crate) struct Framing {
    outputs: Vec<BufferIndex>,
    /// The outputs whose old contents no run needs.
    replaced: Vec<BufferIndex>,
    /// The allocations that one storage has to itself and that are large enough to renew.
    renewable: FxHashSet<u32>,
}

/// A frame whose commands may still be running. Dropping it waits for them.
pub(crate) struct FrameInFlight {
    spares: Arc<Spares>,
    /// When these are over, so are this frame and all before it.
    ends: Vec<Event>,
    /// What the engine gave up for this frame, and earlier ones may still be using.
    old_host: Vec<Lease>,
    old_device: Vec<(u32, Memory)>,
    outputs: Vec<FrameOutput>,
}

/// One output of a frame.
pub(crate) struct FrameOutput {
    pub buffer: BufferIndex,
    /// An error if an earlier failure has spoiled it, and no frame has written it since.
    pub contents: Result<Lease>,
    /// How many of its bytes count.
    pub used_bytes: usize,
}

impl FrameInFlight {
    /// Waits for the frame, and returns its outputs.
    pub fn land(mut self) -> Result<Vec<FrameOutput>> {
        self.wait()?;
        Ok(std::mem::take(&mut self.outputs))
    }

    fn wait(&mut self) -> Result<()> {
        let mut result = Ok(());
        for end in self.ends.drain(..) {
            result = result.and(end.wait());
        }
        Ok(result?)
    }
}

impl Drop for FrameInFlight {
    fn drop(&mut self) {
        _ = self.wait();
        self.old_device.drain(..).for_each(|(index, memory)| self.spares.put(index, memory));
    }
}

impl Engine {
    pub fn spares(&self) -> Arc<Spares> {
        self.spares.clone()
    }

    /// `overlaps` says whether a frame can start before the last has ended.
    pub fn framing(&self, overlaps: bool) -> Framing {
        let outputs: Vec<_> =
            self.plan.graph.buffers().filter(|buffer| buffer.is_output()).map(|buffer| buffer.id).collect();
        let mut renewable = FxHashSet::default();
        let mut seen = FxHashSet::default();
        for view in self.plan.layout.devices.iter().flat_map(|device| device.views.values()) {
            if !seen.insert(view.allocation) {
                renewable.remove(&view.allocation);
            } else if overlaps && view.bytes >= LARGE {
                renewable.insert(view.allocation);
            }
        }
        let needed = liveness::needed(&self.plan.work);
        let replaced =
            outputs.iter().filter(|&&output| self.is_one_storage(output) && !needed.contains(&output));
        Framing { replaced: replaced.copied().collect(), outputs, renewable }
    }

    /// Starts a run on these inputs. If this fails, nothing is in flight.
    pub fn frame(
        &mut self,
        framing: &Framing,
        inputs: Vec<Lease>,
        values: &[Number],
        alert: &Alert,
        traffic: &mut Traffic,
    ) -> Result<FrameInFlight> {
        let mut frame = FrameInFlight {
            spares: self.spares(),
            ends: Vec::new(),
            old_host: inputs,
            old_device: Vec::new(),
            outputs: Vec::new(),
        };
        let timed = self.is_timing();
        let mut launched = self.launch(framing, &mut frame, values, alert, traffic);
        self.in_flight.renewed.clear();
        if timed {
            launched = launched.and(self.drain());
            self.learn(true, launched.is_ok());
        }
        self.end_lap(false);
        launched.inspect_err(|_| _ = self.drain()).map(|()| frame)
    }

    fn launch(
        &mut self,
        framing: &Framing,
        frame: &mut FrameInFlight,
        values: &[Number],
        alert: &Alert,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let mut dead = Vec::new();
        for input in &mut frame.old_host {
            if self.is_one_storage(input.buffer) {
                self.exchange(input)?;
                self.note_written(input.buffer);
                dead.push(input.buffer);
            } else {
                self.write(input.buffer, input.bytes())?;
            }
        }
        self.check_inputs()?;
        // A run that does not replace an output spoils it, so nobody sees what the idle memory held.
        dead.extend(&framing.replaced);
        dead.sort_unstable();
        dead.dedup();
        for storage in dead.into_iter().map(|buffer| self.cache.state().storage(buffer)) {
            for (device, layout) in self.plan.layout.devices.iter().enumerate() {
                let index = layout.views.get(&storage).map(|view| view.allocation);
                if let Some(index) = index.filter(|index| framing.renewable.contains(index))
                    && let Some(idle) = self.spares.take(index)
                {
                    let old = std::mem::replace(&mut self.resources.memories[index as usize], idle);
                    frame.old_device.push((index, old));
                    self.in_flight.renewed.push(DeviceCopy { device, storage });
                }
            }
        }
        self.in_flight.let_downloads_trail();
        self.run(values, 1, alert, traffic)?;
        for &buffer in &framing.outputs {
            let used_bytes = self.used_len(buffer)? * self.plan.work.buffer(buffer).ty.size();
            let contents = match self.check_unspoiled(buffer) {
                Ok(()) => Ok(self.spares.lease(buffer)?),
                Err(spoiled) => Err(spoiled),
            };
            // The frame owns the lease before any transfer uses it.
            frame.outputs.push(FrameOutput { buffer, contents, used_bytes });
            if let Some(FrameOutput { contents: Ok(lease), .. }) = frame.outputs.last_mut() {
                self.hand_over(lease, traffic)?;
            }
        }
        frame.ends = self.in_flight.ends(&self.resources)?;
        Ok(())
    }

    /// Puts an output in `lease`, or starts the transfers that will.
    fn hand_over(&mut self, lease: &mut Lease, traffic: &mut Traffic) -> Result<()> {
        self.fetch_used(lease.buffer, traffic)?;
        let storage = self.cache.state().storage(lease.buffer);
        if self.is_one_storage(lease.buffer)
            && self.used_rows(lease.buffer)?.is_none()
            && self.plan.layout.is_tracked(storage)
            && self.cache.state().residency[storage.index()].only_at(Site::HOST).is_empty()
        {
            self.exchange(lease)?;
            let mut state = State::clone(self.cache.state());
            state.residency[storage.index()].remove(Site::HOST);
            self.cache.move_to(state);
        } else {
            self.drain()?;
            let contents = self.read(lease.buffer)?;
            lease.bytes_mut()[..contents.len()].copy_from_slice(contents);
        }
        Ok(())
    }

    pub(super) fn is_one_storage(&self, buffer: BufferIndex) -> bool {
        self.plan.work.buffer(buffer).tiling().is_none() && !self.plan.work.is_packed(buffer)
    }

    /// Exchanges a lease with the host copy of its buffer. Commands in flight keep to the old one.
    fn exchange(&mut self, lease: &mut Lease) -> Result<()> {
        let storage = self.cache.state().storage(lease.buffer);
        self.resources.on_host(&self.plan, storage)?;
        // SAFETY: every lease that comes here belongs to a `FrameInFlight`, which neither gives it out nor
        // drops it until its commands and all earlier ones are over.
        unsafe { lease.exchange(&mut self.resources.host[storage.index()]) };
        Ok(())
    }
}
