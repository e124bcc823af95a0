//! Turns OpenCL C into CUDA.
//!
//! Each kernel becomes an inlined function, and gets an entry point that calls it. That takes a `local`
//! argument as an offset into the launch's shared memory.

use std::fmt::Write;

use clflow::{ParameterKind, Signature};

use crate::application::Result;
use crate::script::{Program, scalar_type};

pub fn entry_name(kernel: &str) -> String {
    format!("entry_{kernel}")
}

pub fn source(program: &Program, signatures: &[Signature]) -> Result<String> {
    let mut source =
        format!("{}\n#line 1\n{}\n", include_str!("prelude.cuh"), replace_qualifiers(&program.text));
    for signature in signatures {
        let mut parameters = Vec::new();
        let mut arguments = Vec::new();
        for (position, parameter) in signature.parameters.iter().enumerate() {
            let name = format!("argument{position}");
            let (ty, argument) = match parameter.kind {
                ParameterKind::Global | ParameterKind::Constant => ("void*", format!("AnyPointer{{{name}}}")),
                ParameterKind::Local => ("uint", format!("AnyPointer{{local_arguments + {name}}}")),
                _ => (scalar_type(parameter)?.c_name(), name.clone()),
            };
            parameters.push(format!("{ty} {name}"));
            arguments.push(argument);
        }
        let entry = format!("{}({})", entry_name(&signature.name), parameters.join(", "));
        let call = format!("{}({})", signature.name, arguments.join(", "));
        writeln!(source, "extern \"C\" __global__ void {entry} {{ {call}; }}")?;
    }
    Ok(source)
}

/// NVRTC's options for a device of this compute capability, such as 90.
pub fn options(program: &Program, capability: i32) -> Vec<String> {
    let mut options = vec![format!("--gpu-architecture=sm_{capability}")];
    // OpenCL does not round divisions and roots correctly either, which is faster.
    options.extend(["-default-device", "--prec-div=false", "--prec-sqrt=false"].map(String::from));
    options.extend(
        program.path.iter().filter_map(|path| path.parent()).map(|folder| format!("-I{}", folder.display())),
    );
    let given = program.options.replace("-D ", "-D").replace("-I ", "-I").replace('"', "");
    let is_shared = |option: &&str| option.starts_with("-D") || option.starts_with("-I");
    options.extend(given.split_whitespace().filter(is_shared).map(String::from));
    options
}

/// Macros cannot do this: CUDA's own use these words, and `local` has two meanings.
fn replace_qualifiers(text: &str) -> String {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut replaced = String::new();
    let mut rest = text;
    while let Some(start) = rest.find(is_word) {
        let (gap, from_word) = rest.split_at(start);
        let (word, after) = from_word.split_at(from_word.find(|c| !is_word(c)).unwrap_or(from_word.len()));
        replaced += gap;
        replaced += match word.strip_prefix("__").unwrap_or(word) {
            "kernel" => "__forceinline__",
            "global" | "private" => "",
            "constant" => "const",
            "restrict" => "__restrict__",
            "local" if declares_pointer(after) => "",
            "local" => "__shared__",
            _ => word,
        };
        rest = after;
    }
    replaced + rest
}

fn declares_pointer(declaration: &str) -> bool {
    declaration.chars().find(|c| "*[;,)=".contains(*c)) == Some('*')
}
