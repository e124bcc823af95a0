//! Turns parsed files into a [`Graph`](crate::Graph).
//!
//! One [`Lowering`](lowering::Lowering) builds the graph of one file, given the values and buffers that come
//! from outside it.
//!
//! Invariant: a structural name (see `library`) stands for a constant, so a size never holds a term.

mod arguments;
mod buffers;
mod control;
mod given;
mod instance;
mod lowering;
mod names;
mod nodes;
mod programs;
mod rounds;
mod samplers;
mod size;
mod subgraph;

use std::cell::RefCell;

use self::given::{Given, Supplied, check_declared};
use self::lowering::{Shared, build};
use super::document::Built;
use super::error::{Fault, Outcome};
use super::library::Unit;
use super::settings::Settings;
use super::{FileError, FileErrorKind};
use crate::graph::ParamKind;
use crate::types::Number;

/// A value for a name with a dot, which may be a subgraph's param. That has no name until it is included.
struct NestedValue<'a> {
    name: &'a str,
    value: Number,
    /// What to say if it is not.
    unknown: Fault,
}

/// Builds the last of `units`, with the loader's overrides.
pub(super) fn root(settings: &Settings, units: &[Unit]) -> Result<Built, FileError> {
    let shared = Shared { settings, units, subgraphs: RefCell::default(), loaded: RefCell::default() };
    let file = units.len() as u32 - 1;
    build_root(&shared, file).map_err(|fault| units[file as usize].text.place(fault))
}

fn build_root<'a>(shared: &'a Shared<'a>, file: u32) -> Outcome<Built> {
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

    let (mut built, size) = build(shared, file, &given)?;
    if let Err(error) = size::check_planned(&built.graph, size) {
        let error = shared.explain(&built, file, &error);
        return Err(Fault::Placed(error.with_kind(FileErrorKind::OverLimit)));
    }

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
