//! The entry points of the CUDA driver and of NVRTC, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::application::Result;

/// A context, module, function, stream, graph or NVRTC program.
pub type Handle = *mut c_void;
/// An address on the device.
pub type Address = u64;

/// Declares a struct with a method for each function. They all return 0 on success.
macro_rules! entry_points {
    ($name:ident { $($function:ident($($parameter:ident: $type:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub struct $name {
            $($function: unsafe extern "C" fn($($type),*) -> c_int,)*
            library: Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $name {
            fn bind(library: Library) -> Result<Self> {
                Ok(Self {
                    // SAFETY: this is the function's type in the library's header, and the library is kept.
                    $($function: *unsafe { library.get(stringify!($function).as_bytes()) }?,)*
                    library,
                })
            }

            $(pub unsafe fn $function(&self, $($parameter: $type),*) -> Result<()> {
                // SAFETY: the caller keeps the function's contract.
                match unsafe { (self.$function)($($parameter),*) } {
                    0 => Ok(()),
                    code => Err(format!("{}: {} ({code})", stringify!($function), self.describe(code)?).into()),
                }
            })*
        }
    };
}

entry_points!(Driver {
    cuInit(flags: c_uint);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    cuCtxCreate_v2(context: *mut Handle, flags: c_uint, device: c_int);
    cuCtxDestroy_v2(context: Handle);
    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuMemAlloc_v2(address: *mut Address, bytes: usize);
    cuMemAllocHost_v2(pointer: *mut *mut c_void, bytes: usize);
    cuMemcpyHtoDAsync_v2(to: Address, from: *const c_void, bytes: usize, stream: Handle);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: Address, bytes: usize, stream: Handle);
    cuMemcpyDtoDAsync_v2(to: Address, from: Address, bytes: usize, stream: Handle);
    cuMemsetD8Async(to: Address, value: u8, count: usize, stream: Handle);
    cuMemsetD16Async(to: Address, value: u16, count: usize, stream: Handle);
    cuMemsetD32Async(to: Address, value: u32, count: usize, stream: Handle);
    cuStreamCreate(stream: *mut Handle, flags: c_uint);
    cuStreamSynchronize(stream: Handle);
    cuStreamBeginCapture_v2(stream: Handle, mode: c_int);
    cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    cuGraphDestroy(graph: Handle);
    cuGraphExecDestroy(executable: Handle);
    cuGraphLaunch(executable: Handle, stream: Handle);
    cuLaunchKernel(
        function: Handle, groups_x: c_uint, groups_y: c_uint, groups_z: c_uint,
        items_x: c_uint, items_y: c_uint, items_z: c_uint, shared_bytes: c_uint,
        stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
});

entry_points!(Nvrtc {
    nvrtcCreateProgram(
        program: *mut Handle, source: *const c_char, name: *const c_char,
        headers: c_int, header_texts: *const *const c_char, header_names: *const *const c_char
    );
    nvrtcCompileProgram(program: Handle, count: c_int, options: *const *const c_char);
    nvrtcGetProgramLogSize(program: Handle, bytes: *mut usize);
    nvrtcGetProgramLog(program: Handle, log: *mut c_char);
    nvrtcGetCUBINSize(program: Handle, bytes: *mut usize);
    nvrtcGetCUBIN(program: Handle, binary: *mut c_char);
    nvrtcDestroyProgram(program: *mut Handle);
});

fn open_first(paths: &[PathBuf]) -> Result<Library> {
    // SAFETY: NVIDIA's libraries do nothing unsound when they are loaded.
    let found = paths.iter().find_map(|path| unsafe { Library::new(path) }.ok());
    Ok(found.ok_or_else(|| format!("none of {paths:?} can be loaded"))?)
}

/// # Safety
/// `text` is null or a C string.
unsafe fn message(text: *const c_char) -> String {
    if text.is_null() {
        return "an unknown error".into();
    }
    // SAFETY: the caller promises that it is a C string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

impl Driver {
    pub fn load() -> Result<Self> {
        Self::bind(open_first(&["libcuda.so.1".into(), "nvcuda.dll".into()])?)
    }

    fn describe(&self, code: c_int) -> Result<String> {
        type Describe = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        let mut text = null();
        // SAFETY: this is the function's type, and it gives null or a static string.
        unsafe {
            self.library.get::<Describe>(b"cuGetErrorString")?(code, &mut text);
            Ok(message(text))
        }
    }
}

impl Nvrtc {
    /// Looks on the loader's path, then in the toolkit at `CUDA_HOME` or in its usual place.
    pub fn load() -> Result<Self> {
        let toolkit = PathBuf::from(std::env::var_os("CUDA_HOME").unwrap_or("/usr/local/cuda".into()));
        let folders = [PathBuf::new(), toolkit.join("lib64"), toolkit.join("lib")];
        let names = ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"];
        let paths: Vec<_> = folders.iter().flat_map(|folder| names.map(|name| folder.join(name))).collect();
        let nvrtc = Self::bind(open_first(&paths)?)?;
        // NVRTC 13 asks for its built-ins by name alone. That finds them once they are loaded.
        for entry in folders.iter().flat_map(std::fs::read_dir).flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so") {
                std::mem::forget(open_first(&[entry.path()]));
            }
        }
        Ok(nvrtc)
    }

    fn describe(&self, code: c_int) -> Result<String> {
        type Describe = unsafe extern "C" fn(c_int) -> *const c_char;
        // SAFETY: this is the function's type, and it gives a static string.
        Ok(unsafe { message(self.library.get::<Describe>(b"nvrtcGetErrorString")?(code)) })
    }

    /// The machine code of a CUDA program, or else the compiler's log.
    pub fn compile(&self, source: &str, options: &[String]) -> Result<Vec<u8>> {
        let source = CString::new(source)?;
        let options = options.iter().map(|option| Ok(CString::new(option.as_str())?));
        let options = options.collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: the strings outlive the calls, and the program is destroyed after its last use.
        unsafe {
            self.nvrtcCreateProgram(
                &mut program,
                source.as_ptr(),
                c"program.cu".as_ptr(),
                0,
                null(),
                null(),
            )?;
            let outcome = match self.nvrtcCompileProgram(program, pointers.len() as c_int, pointers.as_ptr())
            {
                Ok(()) => self.read(program, Self::nvrtcGetCUBINSize, Self::nvrtcGetCUBIN),
                Err(error) => {
                    let log = self.read(program, Self::nvrtcGetProgramLogSize, Self::nvrtcGetProgramLog)?;
                    Err(format!("{error}\n{}", String::from_utf8_lossy(&log).trim_end_matches('\0')).into())
                }
            };
            self.nvrtcDestroyProgram(&mut program)?;
            outcome
        }
    }

    /// # Safety
    /// `program` is alive, and `get` writes as many bytes as `get_size` says.
    unsafe fn read(
        &self,
        program: Handle,
        get_size: unsafe fn(&Self, Handle, *mut usize) -> Result<()>,
        get: unsafe fn(&Self, Handle, *mut c_char) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is alive.
        unsafe { get_size(self, program, &mut size) }?;
        let mut bytes = vec![0_u8; size];
        // SAFETY: the program is alive, and there is room for all that it writes.
        unsafe { get(self, program, bytes.as_mut_ptr().cast()) }?;
        Ok(bytes)
    }
}
