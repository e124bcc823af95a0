//! Generates the kernel that walks a [table](super::table).

use std::fmt::Write;

use super::format::{GEOMETRY, Kind, Shape, WHOLE};
use crate::clc::Space;
use crate::clc::copy::Variant;
use crate::plan::optimize::generated::Generated;
use crate::types::ElementType;

/// Returns the kernel's name.
pub(super) fn kernel(kinds: &[Kind], shape: &Shape, size: usize, generated: &mut Generated) -> String {
    let mut parameters = vec!["global const uint4* restrict table".to_owned(), "ulong start".to_owned()];
    let mut body = String::new();
    let mut list = |ty: &str, name: &str, count: usize| {
        let names: Vec<_> = (0..count).map(|index| format!("{name}{index}")).collect();
        parameters.extend(names.iter().map(|each| format!("{ty} {each}")));
        _ = writeln!(body, "    {ty} const {name}s[] = {{{}}};", names.join(", "));
    };
    if shape.memories > 0 {
        list("global char*", "buffer", shape.memories);
    }
    for (ty, &count) in &shape.scalars {
        list(ty.c_name(), &format!("{ty}_value"), count);
    }
    parameters.extend(shape.local.then(|| "local long16* pool".to_owned()));

    let mut locals = String::new();
    let mut together = String::new();
    let mut apart = String::new();
    for (index, kind) in kinds.iter().enumerate() {
        let function = generated.function(&kind.callee, Variant::default());
        let kernel = &kind.callee.kernel;
        if kernel.has_locals() {
            _ = write!(locals, " {function}_locals of{index};");
        }
        let cases = if kernel.cooperates && size > 1 { &mut together } else { &mut apart };
        case(cases, index, kind, &function, size);
    }
    if !locals.is_empty() {
        _ = writeln!(body, "    local union {{{locals} }} locals;");
    }

    let units = |each: &dyn Fn(usize) -> String| (0..shape.stride).map(each).collect::<Vec<_>>().join(", ");
    body += "    const uint4 group = table[start + get_group_id(0)];\n";
    if size == 1 {
        let stride = shape.stride;
        let record = units(&|unit| format!("r{unit} = table[at + {unit}]"));
        _ = write!(
            body,
            "    for (uint at = group.x; at < group.y; at += {stride}) {{
        const uint4 {record};
        const uint first = 0;
        switch (r0.s0) {{\n{apart}        }}
    }}\n"
        );
    } else {
        phases(&mut body, shape.stride, &together, &apart);
    }
    generated.kernel("batch", &[size], &parameters, &body)
}

/// The loop over phases. Each record is fetched a phase ahead, while the one before waits for its data.
fn phases(body: &mut String, stride: usize, together: &str, apart: &str) {
    let units = |each: &dyn Fn(usize) -> String| (0..stride).map(each).collect::<Vec<_>>().join(", ");
    let fetch = format!(
        "slot = item >> phase.z;
        if (slot < phase.y) {}; else next0.s0 = 0;",
        units(&|unit| format!("next{unit} = table[phase.x + slot * {stride} + {unit}]"))
    );
    let (next, current) =
        (units(&|unit| format!("next{unit} = 0")), units(&|unit| format!("r{unit} = next{unit}")));
    let shared = units(&|unit| format!("r{unit} = table[now.x + {unit}]"));
    let together = (!together.is_empty()).then(|| {
        format!(
            "        if (now.z == {WHOLE}) {{
        const uint4 {shared};
        switch (r0.s0) {{\n{together}        }}
        }}\n"
        )
    });
    _ = write!(
        body,
        "    const uint item = get_local_id(0);
    uint4 phase = table[group.x], coming = table[group.x + 1], {next};
    uint {fetch}
    for (uint at = group.x; at < group.y; at++) {{
        const uint4 now = phase, {current};
        const uint first = item & ((1u << now.z) - 1);
        phase = coming;
        coming = table[at + 2];
        {fetch}
        switch (r0.s0) {{\n{apart}        }}
{}        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }}\n",
        together.unwrap_or_default()
    );
}

/// Runs the work items of one task that fall to this one.
fn case(text: &mut String, index: usize, kind: &Kind, function: &str, size: usize) {
    let kernel = &kind.callee.kernel;
    let mut stored = (1_usize..).map(|word| format!("r{}.s{}", word / 4, word % 4));
    let mut columns = kind.constants.iter().map(|constant| match constant {
        Some(value) => format!("{value}u"),
        None => stored.next().unwrap_or_default(),
    });
    let geometry: Vec<_> = columns.by_ref().take(GEOMETRY).collect();
    let mut column = || columns.next().expect("a row has every column");

    let mut arguments = vec!["&it".to_owned()];
    let mut varies = kind.varies.iter();
    arguments.extend(kernel.has_locals().then(|| format!("&locals.of{index}")));
    for parameter in &kernel.parameters {
        arguments.push(match (parameter.space, parameter.element) {
            (Space::Global, _) => format!("(global void*)(buffers[{}] + {})", column(), column()),
            (Space::Local, _) => format!("(local void*)((local char*)pool + {})", column()),
            (Space::Value, element) => {
                let (ty, width) = element.expect("a task's scalars have plain types");
                let lane = |&varies: &bool| lane(ty, varies, &mut column);
                let lanes = varies.by_ref().take(width).map(lane).collect::<Vec<_>>().join(", ");
                if width == 1 { lanes } else { format!("({}{width})({lanes})", ty.c_name()) }
            }
        });
    }
    let items = geometry[..3].join(" * ");
    let each = if kernel.cooperates && size > 1 {
        "const uint i = item;".into()
    } else {
        format!("for (uint i = first; i < {items}; i += {size})")
    };
    // The table has a zero in this word.
    let hide = if kernel.has_floats { " CLFLOW_HIDE(group.z);" } else { "" };
    _ = writeln!(
        text,
        "        case {}: {{
            {each} {{
                CLFLOW_ITEM(i, {});{hide}
                {function}({});
            }}
            break;
        }}",
        index + 1,
        geometry.join(", "),
        arguments.join(", ")
    );
}

fn lane(ty: ElementType, varies: bool, column: &mut impl FnMut() -> String) -> String {
    let name = ty.c_name();
    match ty.size() {
        _ if varies => format!("{ty}_values[{}]", column()),
        8 => format!("as_{name}({} | (ulong){} << 32)", column(), column()),
        4 => format!("as_{name}({})", column()),
        2 => format!("as_{name}((ushort){})", column()),
        _ => format!("as_{name}((uchar){})", column()),
    }
}
