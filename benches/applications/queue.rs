//! One in-order OpenCL queue at its best: no events, pinned memory, and arguments set beforehand.

use std::collections::HashMap;

use clflow::opencl::{Context, Kernel, Memory, NdRange, Pinned, Program, Queue};

use crate::application::Result;
use crate::runner::Device;
use crate::script::{Argument, Command, Launch, Script, encode, scalar_type};

pub struct InOrder<'s> {
    queue: Queue,
    memories: Vec<Memory>,
    pinned: Vec<Option<Pinned>>,
    /// One for each kernel and choice of buffers, so that only scalars ever change.
    kernels: Vec<Kernel>,
    sequences: Vec<Vec<Step<'s>>>,
}

enum Step<'s> {
    Launch { kernel: usize, range: &'s NdRange, scalars: Vec<Scalar> },
    Other(&'s Command),
}

struct Scalar {
    position: usize,
    bytes: Vec<u8>,
}

/// What launches that share a kernel object have in common.
#[derive(PartialEq, Eq, Hash)]
struct KernelKey<'s> {
    program: usize,
    name: &'s str,
    /// Each allocation's index, and each size of local memory.
    pointers: Vec<usize>,
}

impl<'s> InOrder<'s> {
    pub fn new(context: &Context, script: &'s Script) -> Result<Self> {
        let mut this = Self {
            queue: context.queue(0, false)?,
            memories: Vec::new(),
            pinned: Vec::new(),
            kernels: Vec::new(),
            sequences: Vec::new(),
        };
        for (index, allocation) in script.allocations.iter().enumerate() {
            let bytes = allocation.contents.len();
            let memory = context.allocate(0, bytes)?;
            if !script.inputs.values().any(|&input| input == index) {
                // SAFETY: it reads all of `contents`, which outlives this queue and never changes.
                unsafe { this.queue.write(&memory, 0, allocation.contents.as_ptr(), bytes, &[], false) }?;
            }
            this.memories.push(memory);
            this.pinned.push(allocation.is_transferred.then(|| context.pinned(0, bytes)).transpose()?);
        }
        let programs = build(context, script)?;
        let mut known = HashMap::new();
        for sequence in &script.sequences {
            let steps = sequence.iter().map(|command| match command {
                Command::Launch(launch) => this.prepare(launch, &programs[launch.program], &mut known),
                other => Ok(Step::Other(other)),
            });
            let steps = steps.collect::<Result<_>>()?;
            this.sequences.push(steps);
        }
        Ok(this)
    }

    fn prepare(
        &mut self,
        launch: &'s Launch,
        program: &Program,
        known: &mut HashMap<KernelKey<'s>, usize>,
    ) -> Result<Step<'s>> {
        let pointers = launch.arguments.iter().filter_map(|argument| match *argument {
            Argument::Allocation(index) => Some(index),
            Argument::Local { bytes } => Some(bytes),
            Argument::Scalar(_) => None,
        });
        let key = KernelKey { program: launch.program, name: &launch.kernel, pointers: pointers.collect() };
        let index = *known.entry(key).or_insert(self.kernels.len());
        if index == self.kernels.len() {
            self.kernels.push(program.kernel(&launch.kernel)?);
        }
        let kernel = &mut self.kernels[index];
        let mut scalars = Vec::new();
        for (position, argument) in launch.arguments.iter().enumerate() {
            match *argument {
                Argument::Allocation(index) => kernel.set_memory(position, Some(&self.memories[index]))?,
                Argument::Local { bytes } => kernel.set_local(position, bytes)?,
                Argument::Scalar(value) => {
                    let parameter =
                        kernel.signature().parameters.get(position).ok_or("too many arguments")?;
                    scalars.push(Scalar { position, bytes: encode(scalar_type(parameter)?, value) });
                }
            }
        }
        Ok(Step::Launch { kernel: index, range: &launch.range, scalars })
    }
}

pub fn build(context: &Context, script: &Script) -> Result<Vec<Program>> {
    script.programs.iter().map(|program| Ok(context.program(0, &program.source())?)).collect()
}

impl Device for InOrder<'_> {
    fn start(&mut self, sequence: usize) -> Result<()> {
        let Self { queue, memories, pinned, kernels, sequences } = self;
        let host = |allocation: usize| pinned[allocation].as_ref().expect("what is transferred is pinned");
        for step in &sequences[sequence] {
            match step {
                Step::Launch { kernel, range, scalars } => {
                    let kernel = &mut kernels[*kernel];
                    // A value that the kernel already has costs no call to the driver.
                    for scalar in scalars {
                        kernel.set_bytes(scalar.position, &scalar.bytes)?;
                    }
                    // SAFETY: this is a launch of the graph, on buffers of the graph's sizes.
                    unsafe { queue.launch(kernel, range, &[], false) }
                }
                &Step::Other(&Command::Upload(index)) => {
                    // SAFETY: it reads all of the pinned memory, which the host leaves alone until a wait.
                    unsafe {
                        queue.write(&memories[index], 0, host(index).as_ptr(), host(index).size(), &[], false)
                    }
                }
                &Step::Other(&Command::Download(index)) => {
                    // SAFETY: it writes all of the pinned memory, which the host leaves alone until a wait.
                    unsafe {
                        queue.read(&memories[index], 0, host(index).as_ptr(), host(index).size(), &[], false)
                    }
                }
                Step::Other(Command::Copy { from, range, to, at }) => {
                    queue.copy(&memories[*from], range.start, &memories[*to], *at, range.len(), &[], false)
                }
                Step::Other(Command::Fill { allocation, range, pattern }) => {
                    queue.fill(&memories[*allocation], pattern, range.start, range.len(), &[], false)
                }
                Step::Other(Command::Launch(_)) => unreachable!("launches are prepared"),
            }?;
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(self.queue.finish()?)
    }

    unsafe fn host(&mut self, allocation: usize) -> &mut [u8] {
        let pinned = self.pinned[allocation].as_ref().expect("what is transferred is pinned");
        // SAFETY: it is this many bytes, and the caller promises that no transfer is in flight.
        unsafe { std::slice::from_raw_parts_mut(pinned.as_ptr(), pinned.size()) }
    }
}

impl Drop for InOrder<'_> {
    /// After a failure, transfers may still be using host memory.
    fn drop(&mut self) {
        _ = self.queue.finish();
    }
}
