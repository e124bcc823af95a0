//! Asks the driver for the signatures of a program's kernels.

use std::ffi::CString;

use opencl3::kernel::*;
use opencl3::program::{CL_PROGRAM_KERNEL_NAMES, CL_PROGRAM_NUM_KERNELS};

use super::driver::{created, query, text, value};
use super::object::{Kind, Object};
use super::{Device, Error, Result};
use crate::types::{Parameter, ParameterKind, Signature};

/// PoCL puts this before a kernel that has the name of a built-in function, such as `normalize`.
const RENAMED: &str = "_cl_";

/// Makes a `cl_kernel`.
pub(super) fn kernel(program: &Object, name: &str) -> Result<Object> {
    let spell = |prefix| CString::new([prefix, name].concat());
    let (Ok(name), Ok(renamed)) = (spell(""), spell(RENAMED)) else {
        return Err(Error::Invalid("a kernel's name holds a NUL byte".into()));
    };
    Object::new(&program.session, Kind::Kernel, "clCreateKernel", |api, _| {
        let create = |name: &CString| created(|code| api.clCreateKernel(program.raw(), name.as_ptr(), code));
        create(&name).or_else(|code| create(&renamed).map_err(|_| code))
    })
}

/// Makes a `cl_kernel` for the first time. Apple's driver finishes compiling only then, so a refusal
/// is a failed build.
pub(super) fn first_kernel(program: &Object, name: &str) -> Result<Object> {
    kernel(program, name).map_err(|error| match error {
        Error::Call { .. } if !error.is_out_of_memory() => Error::Build {
            device: program.session.device.name().to_owned(),
            log: format!("the driver refuses kernel `{name}`: {error}"),
        },
        other => other,
    })
}

/// Every kernel, sorted by name. Type names still end in `*` where the source spells one.
pub(super) fn signatures(program: &Object) -> Result<Vec<Signature>> {
    let info = |name| {
        program.driver.call("clGetProgramInfo", |api| query!(api.clGetProgramInfo(program.raw(), name)))
    };
    if value::<usize>(info(CL_PROGRAM_NUM_KERNELS)?) == 0 {
        return Ok(Vec::new());
    }
    let names = text(info(CL_PROGRAM_KERNEL_NAMES)?);
    let names = names.split(';').filter(|name| !name.is_empty());
    let mut names: Vec<_> = names.map(|name| name.strip_prefix(RENAMED).unwrap_or(name)).collect();
    names.sort_unstable();
    names.into_iter().map(|name| signature(&first_kernel(program, name)?, name)).collect()
}

fn work_group_info<T: bytemuck::Pod>(kernel: &Object, name: u32) -> Result<T> {
    let device = kernel.session.device.raw();
    kernel
        .driver
        .call("clGetKernelWorkGroupInfo", |api| {
            query!(api.clGetKernelWorkGroupInfo(kernel.raw(), device, name))
        })
        .map(value)
}

/// Zeros if it has none.
pub(super) fn required_work_group_size(kernel: &Object) -> Result<[usize; 3]> {
    work_group_info(kernel, CL_KERNEL_COMPILE_WORK_GROUP_SIZE)
}

fn signature(kernel: &Object, name: &str) -> Result<Signature> {
    let count = value(
        kernel
            .driver
            .call("clGetKernelInfo", |api| query!(api.clGetKernelInfo(kernel.raw(), CL_KERNEL_NUM_ARGS)))?,
    );
    let required = required_work_group_size(kernel)?;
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
        refusal: None,
    })
}

fn parameter(kernel: &Object, index: u32) -> Result<Parameter> {
    let info = |name| {
        kernel
            .driver
            .call("clGetKernelArgInfo", |api| query!(api.clGetKernelArgInfo(kernel.raw(), index, name)))
    };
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
    Ok(Parameter { name: text(info(CL_KERNEL_ARG_NAME)?), kind, type_name, read_only, definition: None })
}

/// Takes the `*` off each type name, recognises the samplers whose typedefs were resolved, and refuses
/// a kernel with a typedef that the driver would get wrong.
pub(super) fn finish(signature: &mut Signature, device: &Device) {
    for parameter in &mut signature.parameters {
        parameter.type_name = pointee(&parameter.type_name).to_owned();
        let real_type = match parameter.kind {
            ParameterKind::Image if !is_image_type(&parameter.type_name) => "`image2d_t` or `image3d_t`",
            ParameterKind::Sampler => continue,
            _ if parameter.type_name == "sampler_t" => {
                parameter.kind = ParameterKind::Sampler;
                "`sampler_t`"
            }
            _ => continue,
        };
        if device.quirks().misses_image_typedefs {
            signature.refusal = Some(format!(
                "the driver mishandles typedefs of images and samplers; \
                 declare parameter `{}` of kernel `{}` as {real_type}",
                parameter.name, signature.name
            ));
        }
    }
}

/// Whether this is the built-in name of a kind of image.
pub(super) fn is_image_type(name: &str) -> bool {
    ["image1d", "image2d", "image3d"].iter().any(|kind| name.starts_with(kind)) && name.ends_with("_t")
}

pub(super) fn pointee(type_name: &str) -> &str {
    type_name.strip_suffix('*').unwrap_or(type_name).trim_end()
}
