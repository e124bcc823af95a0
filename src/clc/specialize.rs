//! Writes versions of one kernel that use what is known of all its launches.
//!
//! Each takes the kernel's own arguments, so it can stand in for it with nothing else changed. A compiler
//! may round a version's floats differently. It is told no constant that it could do arithmetic on floats
//! with, and only running a version can show any other difference.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::copy::{self, KernelCopy, PRELUDE, Variant};
use super::variation::may_fold_floats;
use super::{Kernel, Space, Unit};
use crate::types::{ElementType, Source};

/// A GPU hides the latency of memory only by having many loads in flight, and a narrow launch has few
/// unless each work item issues many at once.
const UNROLL: usize = 32;

/// One version of a kernel. All but the first mark the pointers that nothing aliases, and have its
/// constant integers written in where that is safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Version {
    Original,
    Specialized,
    /// Its innermost loops are unrolled.
    Unrolled,
    /// It is launched with its first two axes exchanged, so that other work items are neighbours.
    Transposed,
}

/// What holds for one parameter in every launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fact {
    /// It points to memory that nothing writes during the launch.
    ReadOnly,
    /// It points to memory that no other parameter does.
    Exclusive,
    /// It is an integer with these bits.
    Constant(ElementType, u64),
    Nothing,
}

impl Version {
    pub fn kernel_name(self) -> String {
        format!("clflow_{self:?}").to_lowercase()
    }
}

/// Whether a version may be told the constants among these facts, and the rounds of its loops.
fn may_know_constants(unit: &Unit, kernel: &Kernel, facts: &[Fact]) -> bool {
    let unknown = kernel.parameters.iter().zip(facts).filter(|(_, fact)| !matches!(fact, Fact::Constant(..)));
    !may_fold_floats(unit, kernel.item, unknown.map(|(parameter, _)| parameter.symbol))
}

/// The versions worth trying for launches of this many axes, less the original.
pub(crate) fn versions(unit: &Unit, kernel: &Kernel, facts: &[Fact], axes: usize) -> Vec<Version> {
    let has_plain_loops = !kernel.inner_loops.is_empty() && !kernel.cooperates;
    let choices = [
        (Version::Specialized, true),
        (Version::Unrolled, has_plain_loops && may_know_constants(unit, kernel, facts)),
        (Version::Transposed, axes > 1 && kernel.takes_any_group()),
    ];
    choices.into_iter().filter_map(|(version, applies)| applies.then_some(version)).collect()
}

/// A program with a kernel for each version.
pub(crate) fn program(unit: &Unit, kernel: &Kernel, facts: &[Fact], versions: &[Version]) -> Source {
    let names: Vec<_> = versions.iter().map(|version| format!("{}_body", version.kernel_name())).collect();
    let variant = |&version: &Version| Variant {
        alone: true,
        unroll: (version == Version::Unrolled).then_some(UNROLL),
        ..Variant::default()
    };
    let variants: Vec<_> = versions.iter().map(variant).collect();
    let copies = names.iter().zip(&variants).map(|(name, variant)| KernelCopy { name, kernel, variant });
    let mut text = PRELUDE.to_owned();
    copy::write(unit, PREFIX, &copies.collect::<Vec<_>>(), &mut text);
    for (&version, body) in versions.iter().zip(&names) {
        write_kernel(unit, kernel, facts, version, body, &mut text);
    }
    Source::new(Unit::if_read_rightly([unit].into_iter(), &text)).options(&unit.dialect.quiet_options())
}

const PREFIX: &str = "clflow_0_";

/// Writes the kernel that calls the copy named `body`.
fn write_kernel(
    unit: &Unit,
    kernel: &Kernel,
    facts: &[Fact],
    version: Version,
    body: &str,
    text: &mut String,
) {
    let mut parameters = Vec::new();
    let mut arguments = vec!["&it".to_owned()];
    let mut start = String::new();
    let has_constants = may_know_constants(unit, kernel, facts);
    if kernel.has_locals() {
        _ = writeln!(start, "    local {body}_locals locals;");
        arguments.push("&locals".into());
    }
    for (index, (parameter, fact)) in kernel.parameters.iter().zip(facts).enumerate() {
        let name = format!("a{index}");
        // A compiler may move an access through a `restrict` pointer across a barrier or a fence.
        let is_restrict = *fact == Fact::ReadOnly || *fact == Fact::Exclusive && !kernel.synchronizes;
        let (ty, argument) = match parameter.space {
            Space::Global if is_restrict => ("global char* restrict".into(), format!("(global void*){name}")),
            Space::Global => ("global char*".into(), format!("(global void*){name}")),
            Space::Local => ("local long16*".into(), format!("(local void*){name}")),
            Space::Value => {
                let constant = constant(fact, parameter.element).filter(|_| has_constants);
                (copy::type_of(unit, PREFIX, parameter), constant.unwrap_or(name.clone()))
            }
        };
        parameters.push(format!("{ty} {name}"));
        arguments.push(argument);
    }
    let transpose = if version == Version::Transposed { "    CLFLOW_TRANSPOSE;\n" } else { "" };
    _ = writeln!(
        text,
        "\nkernel void {}(\n    {})\n{{\n{start}    CLFLOW_LAUNCHED;\n{transpose}    {body}({});\n}}",
        version.kernel_name(),
        parameters.join(",\n    "),
        arguments.join(", ")
    );
}

/// The literal that a version passes in place of a parameter of the type `element`, if any.
fn constant(fact: &Fact, element: Option<(ElementType, usize)>) -> Option<String> {
    let &Fact::Constant(ty, bits) = fact else { return None };
    let unsigned = ["uchar", "ushort", "uint", "ulong"][ty.size().ilog2() as usize];
    (element == Some((ty, 1))).then(|| format!("as_{}(({unsigned}){bits}ul)", ty.c_name()))
}
