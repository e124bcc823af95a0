//! The same kernels as CUDA Graphs: one for each sequence of a script, captured from a stream.

mod api;
mod translate;

use std::collections::HashMap;
use std::ffi::{CString, c_int, c_uint, c_void};
use std::ptr::null_mut;

use clflow::Signature;
use clflow::opencl::{self, NdRange};

use self::api::{Address, Driver, Handle, Nvrtc};
use crate::application::Result;
use crate::runner::Device;
use crate::script::{Argument, Command, Launch, Script, encode, scalar_type};

const ATTRIBUTE_CAPABILITY_MAJOR: c_int = 75;
const ATTRIBUTE_CAPABILITY_MINOR: c_int = 76;
const STREAM_NON_BLOCKING: c_uint = 1;
const CAPTURE_THREAD_LOCAL: c_int = 1;
/// That of `local_arguments` in the prelude.
const LOCAL_ALIGNMENT: usize = 16;
/// The most items in a group whose size the graph leaves open.
const USUAL_GROUP: usize = 256;

/// The first CUDA device.
pub struct Cuda {
    driver: Driver,
    nvrtc: Nvrtc,
    device: c_int,
    capability: c_int,
}

impl Cuda {
    pub fn load() -> Result<Self> {
        let driver = Driver::load()?;
        let [mut device, mut major, mut minor] = [0; 3];
        // SAFETY: each call writes at most one integer.
        unsafe {
            driver.cuInit(0)?;
            driver.cuDeviceGet(&mut device, 0)?;
            driver.cuDeviceGetAttribute(&mut major, ATTRIBUTE_CAPABILITY_MAJOR, device)?;
            driver.cuDeviceGetAttribute(&mut minor, ATTRIBUTE_CAPABILITY_MINOR, device)?;
        }
        Ok(Self { driver, nvrtc: Nvrtc::load()?, device, capability: 10 * major + minor })
    }
}

/// It has a context of its own, which is current on this thread until it is dropped. Destroying that
/// frees its memory, and keeps a kernel's fault from the next application.
pub struct Graphs<'c> {
    driver: &'c Driver,
    context: Handle,
    stream: Handle,
    memories: Vec<Memory>,
    /// By program and name.
    kernels: Vec<HashMap<String, Kernel>>,
    executables: Vec<Handle>,
}

struct Memory {
    address: Address,
    /// Null unless it is transferred.
    pinned: *mut c_void,
    bytes: usize,
}

struct Kernel {
    function: Handle,
    signature: Signature,
}

impl<'c> Graphs<'c> {
    /// `built` are the script's programs in OpenCL, which give the types of the kernels' parameters.
    pub fn new(cuda: &'c Cuda, script: &Script, built: &[opencl::Program]) -> Result<Self> {
        let driver = &cuda.driver;
        let mut context = null_mut();
        // SAFETY: it writes one handle.
        unsafe { driver.cuCtxCreate_v2(&mut context, 0, cuda.device) }?;
        let mut this = Self {
            driver,
            context,
            stream: null_mut(),
            memories: Vec::new(),
            kernels: Vec::new(),
            executables: Vec::new(),
        };
        // SAFETY: it writes one handle.
        unsafe { driver.cuStreamCreate(&mut this.stream, STREAM_NON_BLOCKING) }?;
        for (program, built) in script.programs.iter().zip(built) {
            let source = translate::source(program, built.signatures())?;
            let binary = cuda.nvrtc.compile(&source, &translate::options(program, cuda.capability))?;
            this.load(&binary, built.signatures())?;
        }
        for allocation in &script.allocations {
            this.allocate(&allocation.contents, allocation.is_transferred)?;
        }
        for sequence in &script.sequences {
            this.capture(sequence)?;
        }
        Ok(this)
    }

    fn load(&mut self, binary: &[u8], signatures: &[Signature]) -> Result<()> {
        let mut module = null_mut();
        // SAFETY: the binary is whole, as NVRTC made it.
        unsafe { self.driver.cuModuleLoadData(&mut module, binary.as_ptr().cast()) }?;
        let mut kernels = HashMap::new();
        for signature in signatures {
            let name = CString::new(translate::entry_name(&signature.name))?;
            let mut function = null_mut();
            // SAFETY: the module is loaded, and the name outlives the call.
            unsafe { self.driver.cuModuleGetFunction(&mut function, module, name.as_ptr()) }?;
            kernels.insert(signature.name.clone(), Kernel { function, signature: signature.clone() });
        }
        self.kernels.push(kernels);
        Ok(())
    }

    fn allocate(&mut self, contents: &[u8], is_transferred: bool) -> Result<()> {
        let bytes = contents.len();
        let mut memory = Memory { address: 0, pinned: null_mut(), bytes };
        // SAFETY: both allocations are as long as `contents`, whose copy ends with the wait below.
        unsafe {
            self.driver.cuMemAlloc_v2(&mut memory.address, bytes)?;
            if is_transferred {
                self.driver.cuMemAllocHost_v2(&mut memory.pinned, bytes)?;
                memory.pinned.cast::<u8>().write_bytes(0, bytes);
            }
            self.driver.cuMemcpyHtoDAsync_v2(memory.address, contents.as_ptr().cast(), bytes, self.stream)?;
        }
        self.memories.push(memory);
        self.wait()
    }

    fn capture(&mut self, sequence: &[Command]) -> Result<()> {
        let mut graph = null_mut();
        let mut executable = null_mut();
        // SAFETY: the stream is alive and idle.
        unsafe { self.driver.cuStreamBeginCapture_v2(self.stream, CAPTURE_THREAD_LOCAL) }?;
        let enqueued = sequence.iter().try_for_each(|command| self.enqueue(command));
        // SAFETY: this thread began the capture. It must end even after a failure.
        let ended = unsafe { self.driver.cuStreamEndCapture(self.stream, &mut graph) };
        enqueued.and(ended)?;
        // SAFETY: the capture gave this graph.
        unsafe { self.driver.cuGraphInstantiateWithFlags(&mut executable, graph, 0) }?;
        self.executables.push(executable);
        // SAFETY: an executable does not need the graph that it came from.
        unsafe { self.driver.cuGraphDestroy(graph) }
    }

    fn enqueue(&self, command: &Command) -> Result<()> {
        let Self { driver, stream, .. } = *self;
        let address =
            |allocation: usize, offset: usize| self.memories[allocation].address + offset as Address;
        match *command {
            Command::Launch(ref launch) => self.launch(launch),
            Command::Upload(allocation) => {
                let Memory { address, pinned, bytes } = self.memories[allocation];
                // SAFETY: both sides are this long, and live as long as the context.
                unsafe { driver.cuMemcpyHtoDAsync_v2(address, pinned, bytes, stream) }
            }
            Command::Download(allocation) => {
                let Memory { address, pinned, bytes } = self.memories[allocation];
                // SAFETY: both sides are this long, and live as long as the context.
                unsafe { driver.cuMemcpyDtoHAsync_v2(pinned, address, bytes, stream) }
            }
            Command::Copy { from, ref range, to, at } => {
                // SAFETY: the loader has checked the range against both buffers.
                unsafe {
                    driver.cuMemcpyDtoDAsync_v2(
                        address(to, at),
                        address(from, range.start),
                        range.len(),
                        stream,
                    )
                }
            }
            Command::Fill { allocation, ref range, ref pattern } => {
                let start = address(allocation, range.start);
                let bytes = range.len();
                // SAFETY: the loader has checked the range, which is of whole elements.
                unsafe {
                    match pattern[..] {
                        [a, b] => {
                            driver.cuMemsetD16Async(start, u16::from_ne_bytes([a, b]), bytes / 2, stream)
                        }
                        [a, b, c, d] => driver.cuMemsetD32Async(
                            start,
                            u32::from_ne_bytes([a, b, c, d]),
                            bytes / 4,
                            stream,
                        ),
                        [first, ref rest @ ..] if rest.iter().all(|&byte| byte == first) => {
                            driver.cuMemsetD8Async(start, first, bytes, stream)
                        }
                        _ => Err("CUDA cannot fill with a pattern of 8 bytes".into()),
                    }
                }
            }
        }
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let kernel = self.kernels[launch.program].get(&launch.kernel).ok_or("a kernel is missing")?;
        if launch.range.offset != [0; 3] {
            return Err("CUDA has no offset for a launch".into());
        }
        if launch.arguments.len() != kernel.signature.parameters.len() {
            return Err(format!("`{}` takes another number of arguments", launch.kernel).into());
        }
        let mut shared_bytes = 0;
        let mut values = Vec::new();
        for (argument, parameter) in launch.arguments.iter().zip(&kernel.signature.parameters) {
            let bytes: Vec<u8> = match *argument {
                Argument::Allocation(index) => self.memories[index].address.to_ne_bytes().into(),
                Argument::Scalar(value) => encode(scalar_type(parameter)?, value),
                Argument::Local { bytes } => {
                    let offset: c_uint = shared_bytes;
                    shared_bytes += c_uint::try_from(bytes.next_multiple_of(LOCAL_ALIGNMENT))?;
                    offset.to_ne_bytes().into()
                }
            };
            // A word is aligned for every type, and the driver reads only the parameter's size.
            let mut word = 0_u64;
            bytemuck::bytes_of_mut(&mut word)[..bytes.len()].copy_from_slice(&bytes);
            values.push(word);
        }
        let mut pointers: Vec<*mut c_void> =
            values.iter_mut().map(|value| (value as *mut u64).cast()).collect();
        let group = group_size(&launch.range);
        let items = group.map(|size| size as c_uint);
        let groups = [0, 1, 2].map(|axis| (launch.range.global[axis] / group[axis]) as c_uint);
        // SAFETY: there is a value of the right size for each parameter, and the driver copies them at once.
        // This is a launch of the graph, on buffers of the graph's sizes.
        unsafe {
            self.driver.cuLaunchKernel(
                kernel.function,
                groups[0],
                groups[1],
                groups[2],
                items[0],
                items[1],
                items[2],
                shared_bytes,
                self.stream,
                pointers.as_mut_ptr(),
                null_mut(),
            )
        }
    }
}

fn group_size(range: &NdRange) -> [usize; 3] {
    let widest = || (1..=USUAL_GROUP).rfind(|&size| range.global[0].is_multiple_of(size)).unwrap_or(1);
    range.local.unwrap_or_else(|| [widest(), 1, 1])
}

impl Device for Graphs<'_> {
    fn start(&mut self, sequence: usize) -> Result<()> {
        // SAFETY: all that the graph uses lives as long as the context.
        unsafe { self.driver.cuGraphLaunch(self.executables[sequence], self.stream) }
    }

    fn wait(&mut self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { self.driver.cuStreamSynchronize(self.stream) }
    }

    unsafe fn host(&mut self, allocation: usize) -> &mut [u8] {
        let Memory { pinned, bytes, .. } = self.memories[allocation];
        assert!(!pinned.is_null(), "what is transferred is pinned");
        // SAFETY: it is this many bytes, and the caller promises that no transfer is in flight.
        unsafe { std::slice::from_raw_parts_mut(pinned.cast(), bytes) }
    }
}

impl Drop for Graphs<'_> {
    fn drop(&mut self) {
        _ = self.wait();
        // SAFETY: nothing is in flight, and nothing uses these again.
        unsafe {
            for &executable in &self.executables {
                _ = self.driver.cuGraphExecDestroy(executable);
            }
            _ = self.driver.cuCtxDestroy_v2(self.context);
        }
    }
}
