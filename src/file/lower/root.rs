//! Lowers the outermost file, with the loader's overrides.

use super::given::{Given, Supplied, check_declared};
use super::lowering::{Shared, build};
use super::{names, size};
use crate::file::FileErrorKind;
use crate::file::document::Built;
use crate::file::error::{Fault, Outcome};
use crate::graph::ParamKind;
use crate::types::Number;

/// A value for a name with a dot, which may be a subgraph's param. That has no name until it is included.
struct NestedValue<'a> {
    name: &'a str,
    value: Number,
    /// What to say if it is not.
    unknown: Fault,
}

/// Builds the last of the files. What is in `last_word` overrules the loader.
pub(super) fn build_root<'a>(shared: &'a Shared<'a>, last_word: Given<'a>) -> Outcome<Built> {
    let file = shared.units.len() as u32 - 1;
    let settings = shared.settings;
    let unit = &shared.units[file as usize];
    let mut given = Given::default();
    let mut nested = Vec::new();
    for (name, value) in &settings.values {
        let value =
            names::literal(value).map_err(|fault| prefix(&format!("cannot set `{name}`: "), fault))?;
        match names::check_settable(unit, name) {
            Ok(()) => given.values.push((name, value)),
            Err(unknown) if name.contains('.') => nested.push(NestedValue { name, value, unknown }),
            Err(fault) => return Err(fault),
        }
    }
    for (name, path) in &settings.loads {
        check_declared(unit, name)?;
        given.contents.push((name, Supplied::File(path)));
    }
    given.values.extend(last_word.values);
    given.contents.extend(last_word.contents);

    let (mut built, size) = build(shared, file, &given)?;
    if let Err(error) = size::check_planned(&built.graph, size) {
        let error = shared.explain(&built, file, &error);
        return Err(Fault::Placed(error.with_kind(FileErrorKind::OverLimit)));
    }

    built.graph.edit().frame_files.clone_from(&settings.frame_files);

    for NestedValue { name, value, unknown } in nested {
        let mut params = built.graph.edit().params.iter_mut();
        let param =
            params.find(|param| param.name == name && param.kind == ParamKind::Free).ok_or(unknown)?;
        param.value = value;
    }
    for (name, path) in &settings.saves {
        let buffer = built.graph.buffer_info(name).map_err(|error| error.to_string())?.id();
        built.graph.builder().save_to(buffer, path.clone());
    }
    Ok(built)
}

fn prefix(words: &str, mut fault: Fault) -> Fault {
    if let Fault::Here { message, .. } = &mut fault {
        message.insert_str(0, words);
    }
    fault
}
