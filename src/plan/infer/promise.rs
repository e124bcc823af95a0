//! What a launch's kernel is held to.

use super::call::{Call, Operand};
use crate::clc::footprint::{Neighbourhood, Promise};
use crate::graph::{Grid, Pattern};

/// `width` is that of the vectors that the parameter points to. `None` for an image.
pub(super) fn promise(call: &Call<'_>, operand: Operand<'_>, width: Option<usize>) -> Option<Promise> {
    let Operand { buffer, index, .. } = operand;
    let access = call.declared[index].with_width(width.unwrap_or(1));
    let anything = Promise {
        buffer_bytes: buffer.bytes(),
        range: 0..buffer.bytes(),
        may_write: true,
        neighbourhood: Neighbourhood::Anywhere,
    };
    if buffer.image().is_some() {
        return None;
    }
    // What one access does not declare, another to the same buffer may.
    if call.declared.iter().filter(|other| other.buffer == access.buffer).count() > 1 {
        return Some(anything);
    }
    let neighbourhood = match Grid::new(buffer, call.launch, &access).and(access.pattern()) {
        Some(Pattern::Element) => Neighbourhood::OwnCell,
        Some(Pattern::Halo(rows)) => Neighbourhood::Rows(rows),
        None => Neighbourhood::Anywhere,
    };
    let size = buffer.ty.size();
    Some(Promise {
        range: access.start * size..access.end * size,
        may_write: access.mode.writes(),
        neighbourhood,
        ..anything
    })
}
