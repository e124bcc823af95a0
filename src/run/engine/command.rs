//! A device's steps with everything worked out, so that replaying one is a few calls to the driver.

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::foreign::ForeignCall;
use super::host::constant;
use super::resources::Resources;
use crate::graph::{
    Access, Argument, BufferIndex, ComputedAxis, ComputedRange, HostError, HostMemory, Launch, Scalar, Term,
};
use crate::opencl::{Event, Given, Kernel, Memory, NdRange, Queue, Rect, Sampler};
use crate::plan::Plan;
use crate::plan::block::{Action, Block, Step, Transfer};
use crate::plan::ir::WorkOp;
use crate::plan::layout::View;
use crate::run::Result;
use crate::types::{ElementType, Number, Sampling};

/// What commands name by index.
pub(in crate::run) trait Objects {
    fn memory_at(&self, index: u32) -> &Memory;
    fn kernel_at(&self, index: u32) -> &Mutex<Kernel>;
    fn sampler_at(&self, index: u32) -> &Sampler;
    fn host_copy(&self, storage: BufferIndex) -> HostMemory;
}

impl Objects for Resources {
    #[inline]
    fn memory_at(&self, index: u32) -> &Memory {
        &self.memories[index as usize]
    }

    #[inline]
    fn kernel_at(&self, index: u32) -> &Mutex<Kernel> {
        &self.kernels[index as usize]
    }

    fn sampler_at(&self, index: u32) -> &Sampler {
        &self.samplers[index as usize]
    }

    fn host_copy(&self, storage: BufferIndex) -> HostMemory {
        self.host[storage.index()]
    }
}

/// Some bytes of one of the [`Objects`]' memories.
#[derive(Clone, Copy)]
pub(in crate::run) struct Region {
    pub memory: u32,
    pub offset: usize,
    pub len: usize,
}

#[derive(Clone)]
pub(in crate::run) enum Value {
    Constant(SmallVec<[u8; 16]>),
    /// Depends on params.
    Varying(Box<Scalar>),
}

#[derive(Clone)]
pub(in crate::run) enum Parameter {
    Memory(Option<u32>),
    Value(Value),
    Local(usize),
    Sampler(u32),
}

pub(in crate::run) enum Command {
    Launch {
        kernel: u32,
        parameters: Vec<Parameter>,
        range: NdRange,
    },
    /// Between a region and the host's copy of a storage, from this byte.
    Transfer {
        region: Region,
        storage: BufferIndex,
        at: usize,
        upload: bool,
    },
    Copy([Region; 2]),
    CopyBox([(u32, Rect); 2], [usize; 3]),
    Fill(Region, Value),
    /// From host memory that never changes.
    Write(Region, HostMemory),
    Foreign(Box<ForeignCall>),
    Wait,
    /// A launch, copy or fill of which a run works out how much it covers.
    Computed(Box<Command>, Extent),
}

/// What a [`Command::Computed`] works out.
pub(in crate::run) enum Extent {
    Global(Vec<ComputedAxis>),
    /// With the bytes in an element.
    Ranges(Vec<ComputedRange>, usize),
}

impl Region {
    /// The part that is computed for the operand at this position, if any is, and otherwise all.
    fn narrowed(self, operand: usize, extent: &Extent, values: &[Number]) -> Result<Self, HostError> {
        let Extent::Ranges(ranges, size) = extent else { return Ok(self) };
        let Some(range) = ranges.iter().find(|range| range.access == operand) else { return Ok(self) };
        let elements = range.within(self.len / size, || "its buffer".into(), values)?;
        Ok(Self { offset: self.offset + elements.start * size, len: elements.len() * size, ..self })
    }
}

impl Value {
    /// `None` if the number does not fit.
    #[inline(always)]
    pub fn bytes_of(ty: ElementType, number: Number) -> Option<SmallVec<[u8; 16]>> {
        Some(SmallVec::from_buf_and_len(ty.to_bytes(number)?, ty.size()))
    }

    #[inline]
    fn new(scalar: &Scalar) -> Self {
        if let (Some(ty), [Term::Number(number)]) = (scalar.ty, &scalar.lanes[..])
            && let Some(bytes) = Self::bytes_of(ty, *number)
        {
            return Self::Constant(bytes);
        }
        let constant = scalar.lanes.iter().all(|lane| lane.is_constant());
        match constant.then(|| scalar.encode(&[])) {
            Some(Ok(bytes)) => Self::Constant(bytes),
            _ => Self::Varying(Box::new(scalar.clone())),
        }
    }

    #[inline]
    fn with<T>(
        &self,
        values: &[Number],
        then: impl FnOnce(&[u8]) -> crate::opencl::Result<T>,
    ) -> Result<T, HostError> {
        Ok(match self {
            Self::Constant(bytes) => then(bytes)?,
            Self::Varying(scalar) => then(&scalar.encode(values)?)?,
        })
    }
}

impl Parameter {
    /// Kept out of line, since the driver leaves little of a launch's code in the processor's cache.
    #[inline(never)]
    fn stage(
        &self,
        kernel: &mut Kernel,
        index: usize,
        objects: &impl Objects,
        values: &[Number],
    ) -> Result<(), HostError> {
        let given = match self {
            Self::Value(value) => {
                return value.with(values, |bytes| kernel.stage(index, Given::Bytes(bytes)));
            }
            Self::Memory(which) => Given::Memory(which.map(|which| objects.memory_at(which))),
            Self::Local(bytes) => Given::Local(*bytes),
            Self::Sampler(which) => Given::Sampler(objects.sampler_at(*which)),
        };
        Ok(kernel.stage(index, given)?)
    }

    /// For an argument that names no buffer. `sampler` gives a sampler's index.
    #[inline]
    pub fn plain(argument: &Argument, sampler: impl FnOnce(Sampling) -> Result<u32>) -> Result<Self> {
        Ok(match argument {
            Argument::Scalar(scalar) => Self::Value(Value::new(scalar)),
            Argument::Bytes(bytes) => Self::Value(Value::Constant(bytes[..].into())),
            Argument::Null => Self::Memory(None),
            Argument::Local(bytes) => Self::Local(*bytes),
            Argument::Sampler(sampling) => Self::Sampler(sampler(*sampling)?),
            _ => unreachable!("the caller locates buffers"),
        })
    }
}

impl Command {
    pub(super) fn new(
        plan: &Plan,
        block: &Block,
        step: &Step,
        device: usize,
        resources: &mut Resources,
    ) -> Result<Self> {
        let work = &plan.work;
        let id = match step.action {
            Action::Transfer(index) => {
                return Self::transfer(plan, &block.transfers[index as usize], resources);
            }
            Action::Run(node) if !work.node(node).op.only_waits() => node,
            _ => return Ok(Self::Wait),
        };
        let operands: SmallVec<[_; 8]> = block.operands(&plan.work, step).collect();
        let mut operand = |index: usize| {
            region(plan, resources, operands[index].0.buffer, &operands[index].0.range(), operands[index].1)
        };
        let ty = operands.first().map(|(access, _)| work.buffer(access.buffer).ty);
        let ranges = work.computed_ranges(id);
        let computed = |whole| {
            let size = ty.expect("a copy or fill has operands").size();
            Self::Computed(Box::new(whole), Extent::Ranges(ranges.to_vec(), size))
        };
        Ok(match &work.node(id).op {
            WorkOp::Kernel(launch) => return Self::launch(plan, launch, &operands, device, resources),
            WorkOp::Foreign => {
                let call = ForeignCall::new(plan, id, |index| operand(index).map(|region| region.memory))?;
                Self::Foreign(Box::new(call))
            }
            WorkOp::Copy if ranges.is_empty() => Self::Copy([operand(0)?, operand(1)?]),
            WorkOp::Copy => computed(Self::Copy([operand(0)?, operand(1)?])),
            WorkOp::Fill(value) => {
                let region = operand(0)?;
                let value = Value::new(&Scalar::single(ty, (**value).clone()));
                match ranges {
                    [] => Self::fill(plan, region, value, device, resources)?,
                    _ => computed(Self::Fill(region, value)),
                }
            }
            WorkOp::CopyBox(shape) => {
                let size = ty.expect("a copy has operands").size();
                let side = |Region { memory, offset, .. }, [row, slice]: [usize; 2]| {
                    (memory, Rect { offset, row_pitch: row * size, slice_pitch: slice * size })
                };
                let sides = [side(operand(0)?, shape.pitches[0]), side(operand(1)?, shape.pitches[1])];
                Self::CopyBox(sides, [shape.size[0] * size, shape.size[1], shape.size[2]])
            }
            _ => unreachable!("only kernels, library calls, copies and fills are placed on devices"),
        })
    }

    /// A GPU's driver launches a kernel for a fill, which takes twice as long as writing a few bytes.
    fn fill(
        plan: &Plan,
        region: Region,
        value: Value,
        device: usize,
        resources: &mut Resources,
    ) -> Result<Self> {
        // A reduction's total or a flag. Each such fill keeps a pinned copy, so it must stay small.
        const FEW: usize = 64;
        let is_small = region.len <= FEW && resources.memory_at(region.memory).image().is_none();
        if let Value::Constant(pattern) = &value
            && is_small
            && let Some(from) =
                resources.pinned_constant(plan, device, pattern.repeat(region.len / pattern.len()))?
        {
            return Ok(Self::Write(region, from));
        }
        Ok(Self::Fill(region, value))
    }

    fn transfer(plan: &Plan, transfer: &Transfer, resources: &mut Resources) -> Result<Self> {
        let storage = transfer.storage;
        let buffer = plan.work.buffer(transfer.storage);
        let region = region(plan, resources, storage, &transfer.range, transfer.view)?;
        if transfer.from.is_none() {
            return Ok(Self::Fill(region, Value::Constant(constant(buffer))));
        }
        resources.on_host(plan, storage)?;
        let at = transfer.range.start * buffer.ty.size();
        Ok(Self::Transfer { region, storage, at, upload: transfer.to.device().is_some() })
    }

    fn launch(
        plan: &Plan,
        launch: &Launch,
        operands: &[(Access, Option<View>)],
        device: usize,
        resources: &mut Resources,
    ) -> Result<Self> {
        let mut parameters = Vec::with_capacity(launch.arguments.len());
        for argument in &launch.arguments {
            parameters.push(match argument {
                Argument::Buffer(index) | Argument::Window(index) => Parameter::Memory(
                    operands[*index as usize].1.map(|view| resources.memory(plan, view)).transpose()?,
                ),
                Argument::WindowStart(index) => {
                    let start = operands[*index as usize].1.map_or(0, |view| view.start as u64);
                    Parameter::Value(Value::Constant(start.to_ne_bytes()[..].into()))
                }
                other => Parameter::plain(other, |sampling| resources.sampler(device, sampling))?,
            });
        }
        let (kernel, range) = resources.launch(plan, launch, device)?;
        let command = Self::Launch { kernel, parameters, range };
        Ok(match &launch.computed[..] {
            [] => command,
            axes => Self::Computed(Box::new(command), Extent::Global(axes.to_vec())),
        })
    }

    /// Enqueues the command, and returns its event if `signals`.
    ///
    /// # Safety
    ///
    /// `resources` must be those that it was made with, and must outlive its execution. Every other
    /// command and host step that conflicts with it must be ordered as its plan says.
    #[inline]
    pub unsafe fn enqueue(
        &self,
        resources: &impl Objects,
        values: &[Number],
        queue: &Queue,
        waits: &[&Event],
        signals: bool,
    ) -> Result<Option<Event>, HostError> {
        let memory = |index: u32| resources.memory_at(index);
        Ok(match self {
            Self::Launch { kernel, parameters, range } => {
                let mut kernel = resources.kernel_at(*kernel).lock();
                for (index, parameter) in parameters.iter().enumerate() {
                    match parameter {
                        Parameter::Memory(which) => kernel.stage(index, Given::Memory(which.map(memory)))?,
                        Parameter::Value(Value::Constant(bytes)) => {
                            kernel.stage(index, Given::Bytes(bytes))?
                        }
                        rare => rare.stage(&mut kernel, index, resources, values)?,
                    }
                }
                // SAFETY: the arguments are alive, and whoever declared the program vouched that the
                // kernel keeps to the accesses by which the plan orders it.
                unsafe { queue.launch(&kernel, range, waits, signals) }?
            }
            &Self::Transfer { region: Region { memory: which, offset, len }, storage, at, upload } => {
                let host = resources.host_copy(storage).0.wrapping_add(at);
                if upload {
                    // SAFETY: the host's copy was allocated whole when the command was made, and the
                    // caller keeps it alive and free of writers until the command is over.
                    unsafe { queue.write(memory(which), offset, host, len, waits, signals) }?
                } else {
                    // SAFETY: as above, and free of readers too.
                    unsafe { queue.read(memory(which), offset, host, len, waits, signals) }?
                }
            }
            Self::Copy([from, to]) => queue.copy(
                memory(from.memory),
                from.offset,
                memory(to.memory),
                to.offset,
                from.len,
                waits,
                signals,
            )?,
            Self::CopyBox([from, to], size) => {
                queue.copy_rect(memory(from.0), &from.1, memory(to.0), &to.1, *size, waits, signals)?
            }
            Self::Fill(region, value) => value.with(values, |pattern| {
                queue.fill(memory(region.memory), pattern, region.offset, region.len, waits, signals)
            })?,
            Self::Write(Region { memory: which, offset, len }, from) => {
                // SAFETY: the resources keep this many bytes there, unchanged.
                unsafe { queue.write(memory(*which), *offset, from.0, *len, waits, signals) }?
            }
            Self::Foreign(call) => call.enqueue(memory, values, queue, waits, signals)?,
            Self::Wait if waits.is_empty() && !signals => None,
            Self::Wait => queue.barrier(waits, signals)?,
            Self::Computed(whole, extent) => {
                // SAFETY: the caller vouches for the whole, of which this is a part.
                unsafe {
                    whole.narrowed(extent, values)?.enqueue_once(resources, values, queue, waits, signals)
                }?
            }
        })
    }

    /// Breaks the recursion of [`enqueue`](Self::enqueue), which is inlined.
    ///
    /// # Safety
    ///
    /// As for that.
    #[inline(never)]
    unsafe fn enqueue_once(
        self,
        resources: &impl Objects,
        values: &[Number],
        queue: &Queue,
        waits: &[&Event],
        signals: bool,
    ) -> Result<Option<Event>, HostError> {
        // SAFETY: the caller vouches for the same.
        unsafe { self.enqueue(resources, values, queue, waits, signals) }
    }

    /// The command for these values of the params. One with nothing to do only waits.
    fn narrowed(&self, extent: &Extent, values: &[Number]) -> Result<Self, HostError> {
        let (command, is_empty) = match (self, extent) {
            (Self::Launch { kernel, parameters, range }, Extent::Global(axes)) => {
                let mut range = *range;
                let dims = usize::from(range.dims);
                let local = range.local.as_ref().map_or(&[][..], |local| &local[..dims]);
                ComputedAxis::fill_in(axes, &mut range.global[..dims], local, values)?;
                (
                    Self::Launch { kernel: *kernel, parameters: parameters.clone(), range },
                    range.global.contains(&0),
                )
            }
            (Self::Copy([from, to]), _) => {
                let from = from.narrowed(0, extent, values)?;
                (Self::Copy([from, to.narrowed(1, extent, values)?]), from.len == 0)
            }
            (Self::Fill(region, value), _) => {
                let region = region.narrowed(0, extent, values)?;
                (Self::Fill(region, value.clone()), region.len == 0)
            }
            _ => unreachable!("only launches, copies and fills are computed"),
        };
        Ok(if is_empty { Self::Wait } else { command })
    }
}

fn region(
    plan: &Plan,
    resources: &mut Resources,
    storage: BufferIndex,
    range: &std::ops::Range<usize>,
    view: Option<View>,
) -> Result<Region> {
    let view = view.expect("a range with elements has a place on its device");
    let bytes = view.locate(range, plan.work.buffer(storage).ty.size());
    Ok(Region { memory: resources.memory(plan, view)?, offset: bytes.start, len: bytes.len() })
}
