//! Asks the driver for the signatures of a program's kernels.

use opencl3::kernel::{
    CL_KERNEL_ARG_ACCESS_NONE, CL_KERNEL_ARG_ACCESS_READ_ONLY, CL_KERNEL_ARG_ADDRESS_CONSTANT,
    CL_KERNEL_ARG_ADDRESS_GLOBAL, CL_KERNEL_ARG_ADDRESS_LOCAL, CL_KERNEL_ARG_TYPE_CONST,
};

use super::cl::{self, trimmed};
use super::error::ensure;
use super::object::Object;
use super::registry::Kind;
use super::{Device, Error, Result};
use crate::types::{Parameter, ParameterKind, Signature};

/// PoCL puts this before a kernel that has the name of a built-in function, such as `normalize`.
const RENAMED: &str = "_cl_";

const WORK_GROUP_INFO: &str = "clGetKernelWorkGroupInfo";
const ARGUMENT_INFO: &str = "clGetKernelArgInfo";

/// Makes a `cl_kernel`.
pub(super) fn kernel(program: &Object<cl::Program>, name: &str) -> Result<Object<cl::Kernel>> {
    // opencl3 would panic.
    ensure!(!name.contains('\0'), "a kernel's name holds a NUL byte");
    Object::new(&program.session, Kind::Kernel, "clCreateKernel", |_| {
        let create = |name: &str| cl::Kernel::create(program.native(), name);
        create(name).or_else(|error| create(&format!("{RENAMED}{name}")).map_err(|_| error))
    })
}

/// Makes a `cl_kernel` for the first time. Apple's driver finishes compiling only then, so a refusal
/// is a failed build.
pub(super) fn first_kernel(program: &Object<cl::Program>, name: &str) -> Result<Object<cl::Kernel>> {
    kernel(program, name).map_err(|error| match error {
        Error::Call { .. } if !error.is_out_of_memory() => Error::Build {
            device: program.session.device.name().to_owned(),
            log: format!("the driver refuses kernel `{name}`: {error}"),
        },
        other => other,
    })
}

/// Every kernel, sorted by name. Type names still end in `*` where the source spells one.
pub(super) fn signatures(program: &Object<cl::Program>) -> Result<Vec<Signature>> {
    if program.call("clGetProgramInfo", cl::Program::get_num_kernels)? == 0 {
        return Ok(Vec::new());
    }
    let names = trimmed(program.call("clGetProgramInfo", cl::Program::get_kernel_names)?);
    let names = names.split(';').filter(|name| !name.is_empty());
    let mut names: Vec<_> = names.map(|name| name.strip_prefix(RENAMED).unwrap_or(name)).collect();
    names.sort_unstable();
    names.into_iter().map(|name| signature(&first_kernel(program, name)?, name)).collect()
}

/// Zeros if it has none.
pub(super) fn required_work_group_size(kernel: &Object<cl::Kernel>) -> Result<[usize; 3]> {
    let device = kernel.session.device.raw();
    let size = kernel.call(WORK_GROUP_INFO, |kernel| kernel.get_compile_work_group_size(device))?;
    Ok(size.try_into().unwrap_or_default())
}

fn signature(kernel: &Object<cl::Kernel>, name: &str) -> Result<Signature> {
    let device = &kernel.session.device;
    let count = kernel.call("clGetKernelInfo", cl::Kernel::num_args)?;
    let required = required_work_group_size(kernel)?;
    // NVIDIA's driver says 256 for every kernel, yet launches up to the device's limit.
    let max_work_group_size = if device.quirks().understates_work_groups {
        device.capabilities().max_work_group_size
    } else {
        kernel.call(WORK_GROUP_INFO, |kernel| kernel.get_work_group_size(device.raw()))?
    };
    Ok(Signature {
        name: name.to_owned(),
        parameters: (0..count).map(|index| parameter(kernel, index)).collect::<Result<_>>()?,
        max_work_group_size,
        required_work_group_size: (required != [0; 3]).then_some(required),
        local_memory: kernel.call(WORK_GROUP_INFO, |kernel| kernel.get_local_mem_size(device.raw()))?,
        refusal: None,
    })
}

fn parameter(kernel: &Object<cl::Kernel>, index: u32) -> Result<Parameter> {
    let name = trimmed(kernel.call(ARGUMENT_INFO, |kernel| kernel.get_arg_name(index))?);
    let spelled = trimmed(kernel.call(ARGUMENT_INFO, |kernel| kernel.get_arg_type_name(index))?);
    let address_space = kernel.call(ARGUMENT_INFO, |kernel| kernel.get_arg_address_qualifier(index))?;
    let access = kernel.call(ARGUMENT_INFO, |kernel| kernel.get_arg_access_qualifier(index))?;
    let qualifiers = kernel.call(ARGUMENT_INFO, |kernel| kernel.get_arg_type_qualifier(index))?;

    let qualifier = |word: &&str| {
        matches!(
            word.trim_start_matches('_'),
            "const" | "volatile" | "read_only" | "write_only" | "read_write"
        )
    };
    let type_name = spelled.split_whitespace().filter(|word| !qualifier(word)).collect::<Vec<_>>().join(" ");
    let kind = match address_space {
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
    Ok(Parameter { name, kind, type_name, read_only, definition: None })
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
