//! Asks the compiler what the types of kernel parameters are.
//!
//! Drivers give a parameter's type as it is spelled. To see through a typedef, or to learn the size of
//! a struct, the source is built once more with probe kernels after it, whose required work-group
//! sizes are the answers. So macros count, and nothing is launched.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::object::Object;
use super::reflect::{self, is_image_type, pointee};
use super::{Device, Error, Result, cl};
use crate::types::{Definition, ElementType, Parameter, ParameterKind, Signature};

const WIDTHS: [&str; 6] = ["", "2", "3", "4", "8", "16"];

/// A probe's answer is less than this, since a compiler may refuse a work-group that its device cannot run.
const RADIX: usize = 256;

/// Makes the source's kernels inline definitions, for which compilers generate no code. That saves
/// nearly all the time of the second build.
const WITHOUT_KERNELS: &str = "\
#define __kernel extern __inline__ __attribute__((__gnu_inline__)) __kernel
#define kernel __kernel
";

/// Every enum is compatible with its integer type, and with no other enum. So only the integer types
/// themselves match these.
const PLAIN_ENUMS: &str = "\
enum clflow_unsigned { clflow_one = 1 };
enum clflow_signed { clflow_minus_one = -1 };
";

/// A type that an unknown one may turn out to be.
struct Candidate {
    /// How to spell it in a probe.
    spelling: String,
    meaning: Meaning,
}

enum Meaning {
    BuiltIn(String),
    Defined(Definition),
}

/// Completes the parameters whose types only the compiler knows. `build` compiles other text with the
/// options of `source`.
pub(super) fn resolve_types(
    signatures: &mut [Signature],
    device: &Device,
    source: &str,
    build: impl Fn(&str) -> Result<Object<cl::Program>>,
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
    let mut probes = preamble(&candidates);
    let mut pointee_probes = String::new();
    for (index, (name, parameters)) in unknown.iter().enumerate() {
        probes += &type_probe(index, name, &candidates);
        if parameters.iter().any(|parameter| parameter.kind == ParameterKind::Value) {
            probes += &size_probes(index, name);
        } else if parameters.iter().any(|parameter| takes_buffer(parameter)) {
            pointee_probes += &size_probes(index, name);
        }
    }
    let attempts = [
        [WITHOUT_KERNELS, source, &probes, &pointee_probes],
        // The source may define `kernel` itself, or call a kernel from a function.
        ["", source, &probes, &pointee_probes],
        // A pointer may be to a type that has no size.
        ["", source, &probes, ""],
    ];
    let mut built = build(&attempts[0].concat());
    let mut has_pointee_sizes = true;
    for attempt in &attempts[1..] {
        if matches!(built, Err(Error::Build { .. })) {
            built = build(&attempt.concat());
            has_pointee_sizes = !attempt[3].is_empty();
        }
    }
    let program = match built {
        // A compiler without the built-ins that the probes need leaves the names as they are.
        Err(Error::Build { log, .. }) => {
            tracing::warn!("cannot resolve the typedefs of kernel parameters: {log}");
            return Ok(());
        }
        built => built?,
    };

    for (index, parameters) in unknown.into_values().enumerate() {
        let Some(position) = answer(&program, "type", index)? else { continue };
        for parameter in parameters {
            match candidates.get(position).map(|candidate| &candidate.meaning) {
                Some(Meaning::BuiltIn(name)) => parameter.type_name.clone_from(name),
                Some(Meaning::Defined(definition)) => parameter.definition = Some(definition.clone()),
                None if parameter.kind == ParameterKind::Value
                    || has_pointee_sizes && takes_buffer(parameter) =>
                {
                    let digits = answer(&program, "high", index)?.zip(answer(&program, "low", index)?);
                    parameter.definition =
                        digits.map(|(high, low)| Definition::Struct { bytes: high * RADIX + low });
                }
                None => {}
            }
        }
    }
    Ok(())
}

fn takes_buffer(parameter: &Parameter) -> bool {
    matches!(parameter.kind, ParameterKind::Global | ParameterKind::Constant)
}

/// The C type that a parameter holds or points to, if there is something to ask about it.
fn unknown_type(parameter: &Parameter) -> Option<String> {
    let name = pointee(&parameter.type_name);
    let is_built_in = ElementType::parse_c_type(name).is_some()
        || matches!(name, "void" | "bool" | "sampler_t")
        || is_image_type(name);
    let can_be_spelled = name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == ' ');
    if is_built_in || !can_be_spelled {
        return None;
    }
    match parameter.kind {
        ParameterKind::Value | ParameterKind::Image | ParameterKind::Sampler => Some(name.to_owned()),
        ParameterKind::Local if name.starts_with("struct ") || name.starts_with("union ") => None,
        _ if parameter.type_name.ends_with('*') => Some(name.to_owned()),
        _ => Some(format!("__typeof__(*({name})0)")),
    }
}

/// The types that a parameter can have on this device. The first that matches counts.
fn candidates(device: &Device) -> Vec<Candidate> {
    let has = |extension: &str| device.extensions().any(|name| name == extension);
    let built_in = |spelling: &str, name: &str| Candidate {
        spelling: spelling.to_owned(),
        meaning: Meaning::BuiltIn(name.to_owned()),
    };
    let defined = |spelling: &str, definition| Candidate {
        spelling: spelling.to_owned(),
        meaning: Meaning::Defined(definition),
    };
    let mut all = vec![
        built_in("enum clflow_unsigned", "uint"),
        built_in("enum clflow_signed", "int"),
        defined("uint", Definition::Enum { signed: false }),
        defined("int", Definition::Enum { signed: true }),
        built_in("signed char", "char"),
        built_in("void", "void"),
        built_in("bool", "bool"),
    ];
    if device.capabilities().images {
        all.push(built_in("sampler_t", "sampler_t"));
        all.push(defined("__read_only image2d_t", Definition::Image { dims: 2 }));
        all.push(defined("__write_only image2d_t", Definition::Image { dims: 2 }));
        all.push(defined("__read_only image3d_t", Definition::Image { dims: 3 }));
    }
    for element in ElementType::ALL {
        let widths = match element {
            ElementType::F64 if !device.capabilities().doubles => 0,
            ElementType::F16 if !has("cl_khr_fp16") => 1,
            _ => WIDTHS.len(),
        };
        let names = WIDTHS[..widths].iter().map(|width| format!("{}{width}", element.c_name()));
        all.extend(names.map(|name| built_in(&name, &name)));
    }
    all
}

/// Makes the candidates usable, whatever the source has done to their names.
fn preamble(candidates: &[Candidate]) -> String {
    let mut text = String::from("\n#line 1 \"<type probes>\"\n#undef __kernel\n");
    for extension in ["cl_khr_fp16", "cl_khr_fp64"] {
        let _ = writeln!(text, "#ifdef {extension}\n#pragma OPENCL EXTENSION {extension} : enable\n#endif");
    }
    for Candidate { spelling, .. } in candidates.iter().filter(|each| !each.spelling.contains(' ')) {
        let _ = writeln!(text, "#undef {spelling}");
    }
    text + PLAIN_ENUMS
}

/// Its answer is the index of the first candidate that matches, or their number if none does.
fn type_probe(index: usize, name: &str, candidates: &[Candidate]) -> String {
    let mut choice = String::new();
    for (at, Candidate { spelling, .. }) in candidates.iter().enumerate() {
        let _ = write!(choice, "__builtin_types_compatible_p({name}, {spelling}) ? {at} : ");
    }
    probe("type", index, &format!("{choice}{}", candidates.len()))
}

/// Their answers are the two digits of the type's size. No driver takes a larger argument.
fn size_probes(index: usize, name: &str) -> String {
    let high = probe("high", index, &format!("sizeof({name}) / {RADIX}"));
    let low = probe("low", index, &format!("sizeof({name}) % {RADIX}"));
    high + &low
}

fn probe(question: &str, index: usize, expression: &str) -> String {
    format!(
        "__kernel __attribute__((reqd_work_group_size(1 + ({expression}), 1, 1)))\n\
         void clflow_{question}_{index}(__global int* clflow_unused) {{}}\n"
    )
}

/// `None` if the driver does not report required sizes.
fn answer(program: &Object<cl::Program>, question: &str, index: usize) -> Result<Option<usize>> {
    let probe = reflect::kernel(program, &format!("clflow_{question}_{index}"))?;
    let [items, ..] = reflect::required_work_group_size(&probe)?;
    Ok(items.checked_sub(1))
}
