//! What a file gets from outside it.

use std::path::Path;

use crate::file::error::{Outcome, unknown};
use crate::file::library::Unit;
use crate::types::{ElementType, ImageFormat, Number};

/// What a file gets from the caller, or from the graph that includes it.
#[derive(Debug, Default)]
pub(super) struct Given<'a> {
    pub values: Vec<(&'a str, Number)>,
    pub contents: Vec<(&'a str, Supplied<'a>)>,
}

#[derive(Debug)]
pub(super) enum Supplied<'a> {
    File(&'a Path),
    /// Contents that a pipeline has already. The buffer has the shape that it declares.
    Kept(ElementType),
    /// A buffer of the including graph.
    Bound {
        ty: ElementType,
        shape: Vec<usize>,
        format: Option<ImageFormat>,
    },
}

/// The list and the position that a name such as `blurred[2]` gives.
pub(super) fn split_member(name: &str) -> Option<(&str, usize)> {
    let (list, position) = name.strip_suffix(']')?.rsplit_once('[')?;
    Some((list, position.parse().ok()?))
}

/// Refuses a name that is no buffer or image of the file.
pub(super) fn check_declared(unit: &Unit, buffer: &str) -> Outcome {
    let declared = unit.file.buffers.names().chain(unit.file.images.names());
    let list = split_member(buffer).map(|(list, _)| list);
    if declared.clone().any(|name| name == buffer || Some(name) == list) {
        Ok(())
    } else {
        Err(unknown("buffer", buffer, declared))
    }
}
