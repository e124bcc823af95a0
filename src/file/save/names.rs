//! Gives everything in a saved file a name of its own.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::expr::{self, Spellings};
use crate::file::expr::is_plain_name;
use crate::file::syntax::{Entries, Num, Text};
use crate::graph::{Declarations, ParamKind};

#[derive(Default)]
pub(super) struct Taken(pub FxHashSet<String>);

impl Taken {
    /// `name`, or the like of it if that is empty or taken.
    pub fn fresh(&mut self, name: &str) -> String {
        let mut name = if name.is_empty() { "unnamed".to_owned() } else { name.to_owned() };
        while !self.0.insert(name.clone()) {
            name = format!("{name}_{}", self.0.len());
        }
        name
    }
}

/// The name of a param or loop index, and the same as an expression writes it.
pub(super) struct ParamNames {
    pub declared: Vec<String>,
    pub written: Spellings,
}

pub(super) fn params(
    data: &Declarations,
    taken: &mut Taken,
    entries: &mut Entries<Num>,
) -> Result<ParamNames, String> {
    let mut declared = vec![String::new(); data.params.len()];
    // Names that the user can set come first, so that they stay as they are.
    for settable in [true, false] {
        for (param, name) in data.params.iter().zip(&mut declared) {
            if settable == (param.kind == ParamKind::Free && !param.name.is_empty()) {
                *name = taken.fresh(if param.name.is_empty() && param.kind == ParamKind::Index {
                    "i"
                } else {
                    &param.name
                });
            }
        }
    }
    if let Some(name) = ["inf", "nan"].into_iter().find(|name| taken.0.contains(*name)) {
        return Err(format!("`{name}` is a number in a graph file; rename it"));
    }
    let mut written = Spellings::default();
    for (param, name) in data.params.iter().zip(&declared) {
        written.params.push(match param.kind {
            // Its value is already in every size, so setting it could only mislead.
            ParamKind::Fixed => {
                format!("({})", expr::print(&crate::graph::Term::Number(param.value), &written))
            }
            _ => spelled(name).ok_or_else(|| format!("the name of the param {name:?} has a backquote"))?,
        });
        if param.kind == ParamKind::Free {
            entries.0.push((name.as_str().into(), param.value.into()));
        }
    }
    let wholes = data.buffer_ids().filter(|&id| data.buffer(id).tile_of().is_none());
    written.buffers = wholes.filter_map(|id| Some((id, spelled(&data.buffer_name(id))?))).collect();
    Ok(ParamNames { declared, written })
}

/// A name as an expression writes it, if one can.
fn spelled(name: &str) -> Option<String> {
    match is_plain_name(name) {
        true => Some(name.to_owned()),
        false => (!name.contains('`')).then(|| format!("`{name}`")),
    }
}

/// `path` as a file in `folder` must write it.
pub(super) fn relative(path: &Path, folder: &Path) -> Result<Text, String> {
    let full = std::path::absolute(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let text = full.strip_prefix(folder).unwrap_or(&full).to_str();
    text.map(Text::from).ok_or_else(|| format!("the path {} is not UTF-8", path.display()))
}
