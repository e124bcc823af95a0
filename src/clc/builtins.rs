//! The types, constants and functions that OpenCL C declares, as far as their effects are known.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use super::syntax::Shape;
use crate::types::ElementType;

/// How much of its launch a kernel asks about. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Asks {
    GlobalId,
    /// The global size, offset or number of axes.
    Size,
    /// Anything about work-groups.
    Groups,
}

/// A work-item function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Query {
    GlobalId,
    GlobalSize,
    GlobalOffset,
    WorkDim,
    LocalId,
    LocalSize,
    GroupId,
    NumGroups,
}

/// What a built-in function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    /// It depends only on its arguments and on what they point to.
    Plain,
    Atomic,
    Query(Query),
    /// All work items of a group must reach it together.
    Barrier,
    /// It sees the real launch, or has effects that no access describes.
    Opaque,
}

impl Query {
    pub fn asks(self) -> Asks {
        match self {
            Self::GlobalId => Asks::GlobalId,
            Self::GlobalSize | Self::GlobalOffset | Self::WorkDim => Asks::Size,
            Self::LocalId | Self::LocalSize | Self::GroupId | Self::NumGroups => Asks::Groups,
        }
    }
}

const MATH: &str = "acos acosh acospi asin asinh asinpi atan atan2 atanh atanpi atan2pi cbrt ceil copysign \
    cos cosh cospi erfc erf exp exp2 exp10 expm1 fabs fdim floor fma fmax fmin fmod fract frexp hypot ilogb \
    ldexp lgamma lgamma_r log log2 log10 log1p logb mad maxmag minmag modf nan nextafter pow pown powr \
    remainder remquo rint rootn round rsqrt sin sincos sinh sinpi sqrt tan tanh tanpi tgamma trunc";
const OTHER_PLAIN: &str = "abs abs_diff add_sat hadd rhadd clamp clz ctz mad_hi mad_sat max min mul_hi \
    rotate sub_sat upsample popcount mad24 mul24 degrees mix radians step smoothstep sign cross dot distance \
    length normalize fast_distance fast_length fast_normalize isequal isnotequal isgreater isgreaterequal \
    isless islessequal islessgreater isfinite isinf isnan isnormal isordered isunordered signbit any all \
    bitselect select shuffle shuffle2 prefetch mem_fence read_mem_fence write_mem_fence read_imagef \
    read_imagei read_imageui read_imageh write_imagef write_imagei write_imageui write_imageh \
    get_image_width get_image_height get_image_depth get_image_dim get_image_channel_data_type \
    get_image_channel_order get_image_array_size";
const ATOMICS: &str = "add sub xchg inc dec cmpxchg min max and or xor";
/// The atomics of OpenCL C 2.0, whose scopes and orders refer to the real launch.
const SCOPED_ATOMICS: [&str; 8] =
    ["init", "load", "store", "exchange", "compare_exchange", "fetch_", "flag_", "work_item_fence"];
const OPAQUE: &str = "printf get_global_linear_id get_local_linear_id get_enqueued_local_size get_fence \
    to_global to_local to_private dot_acc_sat bit_reverse";
const OPAQUE_FAMILIES: [&str; 8] =
    ["work_group_", "enqueue_", "bitfield_", "intel_", "amd_", "arm_", "qcom_", "__"];
const CONSTANTS: &str = "true false NULL MAXFLOAT HUGE_VAL HUGE_VALF INFINITY NAN FP_ILOGB0 FP_ILOGBNAN \
    CHAR_BIT CHAR_MAX CHAR_MIN SCHAR_MAX SCHAR_MIN UCHAR_MAX SHRT_MAX SHRT_MIN USHRT_MAX INT_MAX INT_MIN \
    UINT_MAX LONG_MAX LONG_MIN ULONG_MAX __OPENCL_VERSION__ __OPENCL_C_VERSION__";
/// What follows `M_`, and then `_F` or `_H` if it is no double.
const MATH_CONSTANTS: &str = "E LOG2E LOG10E LN2 LN10 PI PI_2 PI_4 1_PI 2_PI 2_SQRTPI SQRT2 SQRT1_2";

fn lists(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|listed| listed == word)
}

/// Whether a built-in function stores a second result through its last argument.
pub(super) fn has_second_result(name: &str) -> bool {
    lists("fract frexp lgamma_r modf remquo sincos", name)
}

pub(crate) fn function(name: &str) -> Option<Builtin> {
    static PLAIN: LazyLock<FxHashSet<&str>> =
        LazyLock::new(|| MATH.split_whitespace().chain(OTHER_PLAIN.split_whitespace()).collect());
    let atomic = name.strip_prefix("atomic_").or(name.strip_prefix("atom_"));
    let is_scoped = |rest: &str| SCOPED_ATOMICS.iter().any(|start| rest.starts_with(start));
    Some(match name {
        "get_global_id" => Builtin::Query(Query::GlobalId),
        "get_global_size" => Builtin::Query(Query::GlobalSize),
        "get_global_offset" => Builtin::Query(Query::GlobalOffset),
        "get_work_dim" => Builtin::Query(Query::WorkDim),
        "get_local_id" => Builtin::Query(Query::LocalId),
        "get_local_size" => Builtin::Query(Query::LocalSize),
        "get_group_id" => Builtin::Query(Query::GroupId),
        "get_num_groups" => Builtin::Query(Query::NumGroups),
        "barrier" | "work_group_barrier" => Builtin::Barrier,
        // These share their work out by the real ids, along as many axes as the real launch has.
        "async_work_group_copy" | "async_work_group_strided_copy" | "wait_group_events" => Builtin::Barrier,
        _ if PLAIN.contains(name) || is_plain_family(name) => Builtin::Plain,
        _ if atomic.is_some_and(|rest| lists(ATOMICS, rest)) => Builtin::Atomic,
        _ if atomic.is_some_and(is_scoped) || lists(OPAQUE, name) || name.contains("sub_group") => {
            Builtin::Opaque
        }
        _ if OPAQUE_FAMILIES.iter().any(|start| name.starts_with(start)) => Builtin::Opaque,
        _ => return None,
    })
}

/// Conversions, vector loads and stores, and the fast forms of mathematical functions.
fn is_plain_family(name: &str) -> bool {
    let unrounded = ["_rte", "_rtz", "_rtp", "_rtn"].iter().find_map(|mode| name.strip_suffix(mode));
    let name = unrounded.unwrap_or(name);
    if let Some(target) = name.strip_prefix("convert_").or(name.strip_prefix("as_")) {
        return shape(target.strip_suffix("_sat").unwrap_or(target)).is_some();
    }
    if let Some(base) = name.strip_prefix("native_").or(name.strip_prefix("half_")) {
        return lists(MATH, base) || matches!(base, "divide" | "recip");
    }
    let form = name.strip_prefix("vload").or(name.strip_prefix("vstore"));
    let without_width = form.map(|form| form.trim_end_matches(|c: char| c.is_ascii_digit()));
    matches!(without_width, Some("" | "_half" | "a_half"))
}

/// Whether a name is a constant that means the same in every program of one compiler.
pub(crate) fn is_constant(name: &str) -> bool {
    let precise = name.strip_suffix("_F").or(name.strip_suffix("_H")).unwrap_or(name);
    lists(CONSTANTS, name)
        || precise.strip_prefix("M_").is_some_and(|rest| lists(MATH_CONSTANTS, rest))
        || ["CLK_", "FLT_", "DBL_", "CL_VERSION_"].iter().any(|start| name.starts_with(start))
}

/// The type that a built-in name such as `uint`, `float4` or `image2d_t` stands for.
pub(super) fn shape(name: &str) -> Option<Shape> {
    match name {
        "size_t" => Some(Shape::Size),
        "void" | "bool" | "_Bool" | "ptrdiff_t" | "intptr_t" | "uintptr_t" | "event_t"
        | "cl_mem_fence_flags" => Some(Shape::OtherScalar),
        "sampler_t" | "image1d_t" | "image1d_array_t" | "image1d_buffer_t" | "image2d_t"
        | "image2d_array_t" | "image3d_t" => Some(Shape::Handle),
        _ => {
            let scalar = name.trim_end_matches(|c: char| c.is_ascii_digit());
            let lanes = match &name[scalar.len()..] {
                "" => 1,
                width @ ("2" | "3" | "4" | "8" | "16") => width.parse().ok()?,
                _ => return None,
            };
            Some(Shape::Number { element: ElementType::from_c_name(scalar)?, lanes })
        }
    }
}
