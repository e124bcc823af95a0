//! Launches one kernel on copies of its buffers that have a guard at each end.

use std::fmt::Write;

use crate::graph::{Access, Argument, Declarations, HostError, Launch};
use crate::opencl::{Context, Kernel, Memory, Queue};
use crate::run::launch::nd_range;
use crate::types::{ElementType, Number, ParameterKind, Signature, Source};

/// The fewest bytes in a guard.
const GUARD: usize = 16 << 10;
/// A multiple of every device's alignment for sub-buffers.
const ALIGNMENT: usize = 4096;

/// The bytes of each copy, guards included.
pub(super) type Snapshot = Vec<Vec<u8>>;

/// The copy of one buffer. Lengths are in elements.
pub(super) struct GuardedCopy {
    pub ty: ElementType,
    pub len: usize,
    /// 0 for an image.
    pub guard: usize,
    all: Memory,
    /// What the kernel is given. An empty buffer is a null pointer, as in a real run.
    inner: Option<Memory>,
}

pub(super) struct Bench<'a> {
    pub data: &'a Declarations,
    pub launch: &'a Launch,
    /// The node's accesses, each with the index of its copy.
    pub accesses: Vec<(usize, Access)>,
    pub copies: Vec<GuardedCopy>,
    context: &'a Context,
    device: usize,
    values: Vec<Number>,
    queue: Queue,
    kernel: Kernel,
    /// Calls the kernel for chosen work items only.
    chooser: Option<Kernel>,
}

impl<'a> Bench<'a> {
    /// `buffers` has one access for each buffer of the node, by ascending id.
    pub fn new(
        context: &'a Context,
        device: usize,
        data: &'a Declarations,
        launch: &'a Launch,
        accesses: &[Access],
        buffers: &[Access],
        values: &[Number],
    ) -> Result<Self, HostError> {
        let kernel = context
            .program(device, &data.programs[launch.program as usize].source)?
            .kernel(&launch.kernel)?;
        let mut copies = Vec::new();
        for buffer in buffers.iter().map(|access| data.buffer(access.buffer)) {
            let ty = buffer.ty;
            let len = buffer.len;
            copies.push(match buffer.image() {
                Some((format, size)) => {
                    let all = context.allocate_image(device, format, size)?;
                    GuardedCopy { ty, len, guard: 0, inner: Some(all.clone()), all }
                }
                None => {
                    let aligned_elements = (ALIGNMENT >> ty.size().trailing_zeros()).max(1);
                    let guard = GUARD.div_ceil(ty.size()).next_multiple_of(aligned_elements);
                    let start = guard * ty.size();
                    let all = context.allocate(device, buffer.bytes() + 2 * start)?;
                    let inner =
                        (len > 0).then(|| all.sub_buffer(start..start + buffer.bytes())).transpose()?;
                    GuardedCopy { ty, len, guard, all, inner }
                }
            });
        }
        let copy = |access: &Access| (buffers.partition_point(|whole| whole.buffer < access.buffer), *access);
        let accesses = accesses.iter().map(copy).collect();
        let values = values.to_vec();
        let queue = context.queue(device, false)?;
        Ok(Self { data, launch, accesses, copies, context, device, values, queue, kernel, chooser: None })
    }

    /// Puts guards of zeros around the contents of each buffer.
    pub fn guarded(&self, contents: &[Vec<u8>]) -> Snapshot {
        let pad = |(copy, bytes): (&GuardedCopy, &Vec<u8>)| {
            let guard = vec![0; copy.guard * copy.ty.size()];
            [&guard, bytes, &guard].map(Vec::as_slice).concat()
        };
        self.copies.iter().zip(contents).map(pad).collect()
    }

    pub fn source(&self) -> &'a Source {
        &self.data.programs[self.launch.program as usize].source
    }

    /// Builds the kernel that launches some work items only, and says whether that could be done.
    pub fn can_choose(&mut self) -> bool {
        let mut source = self.source().clone();
        source.text += &chooser(self.kernel.signature());
        self.chooser =
            self.context.program(self.device, &source).and_then(|program| program.kernel(CHOOSER)).ok();
        self.chooser.is_some()
    }

    /// Launches the kernel on `before`. With `chosen`, which has a byte for each work item, only those
    /// whose byte is not 0 take part.
    pub fn launch(&mut self, before: &Snapshot, chosen: Option<&[u8]>) -> Result<Snapshot, HostError> {
        let queue = &self.queue;
        let mut range = nd_range(self.launch);
        for (copy, bytes) in self.copies.iter().zip(before) {
            queue.write_blocking(&copy.all, 0, bytes)?;
        }
        let mut samplers = Vec::new();
        let mut mask = None;
        let kernel = match chosen.zip(self.chooser.as_mut()) {
            Some((chosen, chooser)) => {
                let mask = mask.insert(self.context.allocate(self.device, chosen.len())?);
                queue.write_blocking(mask, 0, chosen)?;
                chooser.set_memory(self.launch.arguments.len(), Some(mask))?;
                range.local.get_or_insert([1; 3]);
                chooser
            }
            None => &mut self.kernel,
        };
        for (index, argument) in self.launch.arguments.iter().enumerate() {
            match argument {
                Argument::Buffer(access) => {
                    let (copy, _) = self.accesses[*access as usize];
                    kernel.set_memory(index, self.copies[copy].inner.as_ref())?;
                }
                Argument::Scalar(scalar) => kernel.set_bytes(index, &scalar.encode(&self.values)?)?,
                Argument::Bytes(bytes) => kernel.set_bytes(index, bytes)?,
                Argument::Null => kernel.set_memory(index, None)?,
                Argument::Local(bytes) => kernel.set_local(index, *bytes)?,
                Argument::Sampler(sampling) => {
                    samplers.push(self.context.sampler(self.device, *sampling)?);
                    kernel.set_sampler(index, &samplers[samplers.len() - 1])?;
                }
                _ => unreachable!("only the planner makes other arguments"),
            }
        }
        // SAFETY: the arguments are alive, and whoever declared the program vouched for the kernel. A
        // small overrun, which is what is looked for, stays within the guards.
        unsafe { queue.launch(kernel, &range, &[], false) }?;
        let mut after = before.clone();
        for (copy, bytes) in self.copies.iter().zip(&mut after) {
            queue.read_blocking(&copy.all, 0, bytes)?;
        }
        queue.finish()?;
        Ok(after)
    }
}

const CHOOSER: &str = "clflow_chooser";

/// A kernel with the same parameters and then the bytes that choose work items.
fn chooser(signature: &Signature) -> String {
    let mut parameters = String::new();
    let mut arguments = Vec::new();
    for (index, parameter) in signature.parameters.iter().enumerate() {
        let (qualifier, pointer) = match (parameter.kind, parameter.read_only) {
            (ParameterKind::Global, _) => ("__global", "*"),
            (ParameterKind::Constant, _) => ("__constant", "*"),
            (ParameterKind::Local, _) => ("__local", "*"),
            (ParameterKind::Image, true) => ("__read_only", ""),
            (ParameterKind::Image, false) => ("__write_only", ""),
            _ => ("", ""),
        };
        _ = write!(parameters, "{qualifier} {}{pointer} clflow_{index}, ", parameter.type_name);
        arguments.push(format!("clflow_{index}"));
    }
    let [x, y, z] = [0, 1, 2].map(|axis| format!("(get_global_id({axis}) - get_global_offset({axis}))"));
    format!(
        "\n\n__kernel void {CHOOSER}({parameters}__global const uchar* clflow_chosen) {{\n    \
         if (clflow_chosen[({z} * get_global_size(1) + {y}) * get_global_size(0) + {x}]) {}({});\n}}\n",
        signature.name,
        arguments.join(", ")
    )
}
