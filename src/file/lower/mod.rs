//! Turns parsed files into a [`Graph`](crate::Graph).
//!
//! One [`Lowering`](lowering::Lowering) builds the graph of one file, given the values and buffers that come from outside
//! it. Invariant: a structural name (see `library`) stands for a constant, so a size never holds a term.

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
use super::error::Fault;
use super::library::Unit;
use super::settings::Settings;
use super::{FileError, FileErrorKind};
use crate::graph::ParamKind;

/// Builds the last of `units`, with the loader's overrides.
pub(super) fn root(settings: &Settings, units: &[Unit]) -> Result<Built, FileError> {
    let shared = Shared { settings, units, subgraphs: RefCell::default(), loaded: RefCell::default() };
    let file = units.len() as u32 - 1;
    let unit = &units[file as usize];
    let build = || {
        let (mut given, mut nested) = (Given::default(), Vec::new());
        for (name, value) in &settings.values {
            let value =
                names::literal(value).map_err(|fault| prefix(&format!("cannot set `{name}`: "), fault))?;
            match names::check_settable(unit, name) {
                Ok(()) => given.values.push((name, value)),
                // Perhaps a subgraph's, which has no name until it is included.
                Err(fault) if name.contains('.') => nested.push((name, value, fault)),
                Err(fault) => return Err(fault),
            }
        }
        for (name, path) in &settings.loads {
            check_declared(unit, name)?;
            given.contents.push((name, Supplied::File(path)));
        }
        let (mut built, size) = build(&shared, file, &given)?;
        size::check_planned(&built.graph, size).map_err(|error| {
            Fault::Placed(shared.explain(&built, file, &error).with_kind(FileErrorKind::OverLimit))
        })?;
        for (name, value, fault) in nested {
            let mut params = built.graph.edit().params.iter_mut();
            params.find(|param| param.name == *name && param.kind == ParamKind::Free).ok_or(fault)?.value =
                value;
        }
        for (name, path) in &settings.saves {
            let buffer = built.graph.buffer_info(name).map_err(|error| error.to_string())?.id();
            built.graph.builder().save_to(buffer, path.clone());
        }
        Ok(built)
    };
    build().map_err(|fault| unit.text.place(fault))
}

fn prefix(words: &str, mut fault: Fault) -> Fault {
    if let Fault::Here { message, .. } = &mut fault {
        message.insert_str(0, words);
    }
    fault
}
