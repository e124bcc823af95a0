//! Asks the driver for the signatures of a program's kernels.
//!
//! Drivers give a parameter's type as it is spelled. To see through a typedef, the source is built once
//! more with a probe kernel for each unknown name, whose required work-group size encodes the type. So
//! the compiler answers, macros and all, and nothing is launched.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt::Write;

use opencl3::kernel::*;
use opencl3::program::{CL_PROGRAM_KERNEL_NAMES, CL_PROGRAM_NUM_KERNELS, get_program_data};

use super::driver::{text, value};
use super::object::{Kind, Object};
use super::{Device, Error, Result};
use crate::types::{ElementType, Parameter, ParameterKind, Signature};

const WIDTHS: [&str; 6] = ["", "2", "3", "4", "8", "16"];

/// PoCL puts this before a kernel that has the name of a built-in function, such as `normalize`.
const RENAMED: &str = "_cl_";

/// Makes a `cl_kernel`.
pub(super) fn kernel(program: &Object, name: &str) -> Result<Object> {
    let spell = |prefix| CString::new([prefix, name].concat());
    let (Ok(name), Ok(renamed)) = (spell(""), spell(RENAMED)) else {
        return Err(Error::Invalid("a kernel's name holds a NUL byte".into()));
    };
    Object::new(&program.session, Kind::Kernel, "clCreateKernel", |_, _| {
        create_kernel(program.raw(), &name)
            .or_else(|code| create_kernel(program.raw(), &renamed).map_err(|_| code))
    })
}

/// Every kernel, sorted by name. Type names still end in `*` where the source spells one.
pub(super) fn signatures(program: &Object) -> Result<Vec<Signature>> {
    let info = |name| program.driver.call("clGetProgramInfo", |_| get_program_data(program.raw(), name));
    if value::<usize>(info(CL_PROGRAM_NUM_KERNELS)?) == 0 {
        return Ok(Vec::new());
    }
    let names = text(info(CL_PROGRAM_KERNEL_NAMES)?);
    let names = names.split(';').filter(|name| !name.is_empty());
    let mut names: Vec<_> = names.map(|name| name.strip_prefix(RENAMED).unwrap_or(name)).collect();
    names.sort_unstable();
    names.into_iter().map(|name| signature(&kernel(program, name)?, name)).collect()
}

fn work_group_info<T: bytemuck::Pod>(kernel: &Object, name: u32) -> Result<T> {
    let device = kernel.session.device.raw();
    kernel
        .driver
        .call("clGetKernelWorkGroupInfo", |_| get_kernel_work_group_data(kernel.raw(), device, name))
        .map(value)
}

fn signature(kernel: &Object, name: &str) -> Result<Signature> {
    let count =
        value(kernel.driver.call("clGetKernelInfo", |_| get_kernel_data(kernel.raw(), CL_KERNEL_NUM_ARGS))?);
    let required: [usize; 3] = work_group_info(kernel, CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?;
    // NVIDIA's driver says 256 for every kernel, yet launches up to the device's limit.
    let max_work_group_size = match &kernel.session.device {
        device if device.quirks().understates_work_groups => device.capabilities().max_work_group_size,
        _ => work_group_info(kernel, CL_KERNEL_WORK_GROUP_SIZE)?,
    };
    Ok(Signature {
        name: name.to_owned(),
        parameters: (0..count).map(|index| parameter(kernel, index)).collect::<Result<_>>()?,
        max_work_group_size,
        required_work_group_size: (required != [0; 3]).then_some(required),
        local_memory: work_group_info(kernel, CL_KERNEL_LOCAL_MEM_SIZE)?,
    })
}

fn parameter(kernel: &Object, index: u32) -> Result<Parameter> {
    let info =
        |name| kernel.driver.call("clGetKernelArgInfo", |_| get_kernel_arg_data(kernel.raw(), index, name));
    let spelled = text(info(CL_KERNEL_ARG_TYPE_NAME)?);
    let qualifier = |word: &&str| {
        matches!(
            word.trim_start_matches('_'),
            "const" | "volatile" | "read_only" | "write_only" | "read_write"
        )
    };
    let type_name = spelled.split_whitespace().filter(|word| !qualifier(word)).collect::<Vec<_>>().join(" ");
    let access: u32 = value(info(CL_KERNEL_ARG_ACCESS_QUALIFIER)?);
    let qualifiers: u64 = value(info(CL_KERNEL_ARG_TYPE_QUALIFIER)?);
    let kind = match value(info(CL_KERNEL_ARG_ADDRESS_QUALIFIER)?) {
        _ if type_name == "sampler_t" => ParameterKind::Sampler,
        _ if matches!(&*type_name, "image2d_t" | "image3d_t") => ParameterKind::Image,
        // Any other kind of image, or a typedef of one.
        CL_KERNEL_ARG_ADDRESS_GLOBAL if access != CL_KERNEL_ARG_ACCESS_NONE && !type_name.ends_with('*') => {
            ParameterKind::Image
        }
        CL_KERNEL_ARG_ADDRESS_GLOBAL => ParameterKind::Global,
        CL_KERNEL_ARG_ADDRESS_CONSTANT => ParameterKind::Constant,
        CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Local,
        _ => ParameterKind::Value,
    };
    let read_only = match kind {
        ParameterKind::Image => access == CL_KERNEL_ARG_ACCESS_READ_ONLY,
        _ => kind == ParameterKind::Constant || qualifiers & u64::from(CL_KERNEL_ARG_TYPE_CONST) != 0,
    };
    Ok(Parameter { name: text(info(CL_KERNEL_ARG_NAME)?), kind, type_name, read_only })
}

/// Takes the `*` off each type name.
pub(super) fn strip_pointers(signature: &mut Signature) {
    for parameter in &mut signature.parameters {
        parameter.type_name = pointee(&parameter.type_name).to_owned();
    }
}

fn pointee(type_name: &str) -> &str {
    type_name.strip_suffix('*').unwrap_or(type_name).trim_end()
}

/// The C type that a parameter holds or points to, if only the compiler can say what it is.
fn unknown_type(parameter: &Parameter) -> Option<String> {
    let name = pointee(&parameter.type_name);
    let known = Parameter { type_name: name.to_owned(), ..parameter.clone() }.element().is_some()
        || name == "void"
        || name.starts_with("struct ")
        || name.starts_with("union ")
        || !name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == ' ');
    match parameter.kind {
        _ if known => None,
        ParameterKind::Image | ParameterKind::Sampler => None,
        ParameterKind::Value => Some(name.to_owned()),
        _ if parameter.type_name.ends_with('*') => Some(name.to_owned()),
        _ => Some(format!("__typeof__(*({name})0)")),
    }
}

/// Replaces each typedef of a built-in type. `build` compiles the source with more text after it.
pub(super) fn resolve_typedefs(
    signatures: &mut [Signature],
    device: &Device,
    build: impl FnOnce(&str) -> Result<Object>,
) -> Result<()> {
    let mut unknown = BTreeMap::<_, Vec<_>>::new();
    for parameter in signatures.iter_mut().flat_map(|signature| &mut signature.parameters) {
        if let Some(name) = unknown_type(parameter) {
            unknown.entry(name).or_default().push(parameter);
        }
    }
    if unknown.is_empty() {
        return Ok(());
    }
    let candidates = candidates(device);
    let program = match build(&probes(unknown.keys(), &candidates)) {
        // A compiler without the built-ins that the probes need leaves the names as they are.
        Err(Error::Build { log, .. }) => {
            tracing::warn!("cannot resolve the typedefs of kernel parameters: {log}");
            return Ok(());
        }
        built => built?,
    };
    for (index, parameters) in unknown.into_values().enumerate() {
        let probe = kernel(&program, &format!("clflow_probe_{index}"))?;
        let [code, ..]: [usize; 3] = work_group_info(&probe, CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?;
        let Some(name) = code.checked_sub(2).and_then(|at| candidates.get(at)) else { continue };
        for parameter in parameters {
            parameter.type_name = name.trim_start_matches("signed ").to_owned();
            if name == "sampler_t" {
                parameter.kind = ParameterKind::Sampler;
            }
        }
    }
    Ok(())
}

/// The built-in types that a parameter can have on this device.
fn candidates(device: &Device) -> Vec<String> {
    let mut names = ["void", "signed char"].map(String::from).to_vec();
    names.extend(device.capabilities().images.then(|| "sampler_t".to_owned()));
    for element in ElementType::ALL {
        let widths = match element {
            ElementType::F64 if !device.capabilities().doubles => 0,
            ElementType::F16 if !device.extensions().any(|name| name == "cl_khr_fp16") => 1,
            _ => WIDTHS.len(),
        };
        names.extend(WIDTHS[..widths].iter().map(|width| format!("{}{width}", element.c_name())));
    }
    names
}

/// Kernels whose required size is 2 plus the index of the matching candidate, or 1 if none matches.
fn probes<'a>(types: impl Iterator<Item = &'a String>, candidates: &[String]) -> String {
    let mut text = String::from("\n#line 1 \"<type probes>\"\n");
    for extension in ["cl_khr_fp16", "cl_khr_fp64"] {
        let _ = writeln!(text, "#ifdef {extension}\n#pragma OPENCL EXTENSION {extension} : enable\n#endif");
    }
    for name in candidates.iter().filter(|name| !name.contains(' ')) {
        let _ = writeln!(text, "#undef {name}");
    }
    for (index, name) in types.enumerate() {
        text += "__kernel __attribute__((reqd_work_group_size(";
        for (at, candidate) in candidates.iter().enumerate() {
            let _ = write!(text, "__builtin_types_compatible_p({name}, {candidate}) ? {} : ", at + 2);
        }
        let _ = writeln!(text, "1, 1, 1))) void clflow_probe_{index}(__global int* unused) {{}}");
    }
    text
}
