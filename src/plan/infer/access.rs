//! Turns a footprint into an access.

use std::ops::Range;

use super::call::Operand;
use crate::clc::footprint::Footprint;
use crate::graph::{Access, BufferDecl, Grid, Launch, Mode, Pattern};
use crate::types::Division;

/// A range is kept only if it spares an eighth of the buffer, since each boundary may cost a transfer.
const LEAST_SPARED: usize = 8;
/// A halo is recorded only if it is at most this part of the rows.
const WIDEST_HALO: usize = 4;

/// `access` is `Read` already if the driver has said that its parameter points to constants.
pub(super) fn refined(
    access: Access,
    footprint: &Footprint,
    operand: Operand<'_>,
    launch: &Launch,
) -> Access {
    let buffer = operand.buffer;
    let mode = match (footprint.reads, footprint.writes) {
        // Only a write that was seen overrules `const`.
        _ if footprint.has_escaped && access.mode == Mode::Read => Mode::Read,
        (_, false) => Mode::Read,
        (false, true) => Mode::Write,
        (true, true) => Mode::ReadWrite,
    };
    let access = access.with_mode(mode);
    let reached = reach(footprint, buffer, access.lanes());
    let is_promised = access.pattern().is_some() || access.range() != (0..buffer.len);
    if is_promised || reached.is_empty() {
        return access;
    }
    let [start, end] = [reached.start, reached.end].map(|element| (element * buffer.ty.size()) as i128);
    let replaces = mode.writes()
        && footprint.bytes.start <= start
        && end <= footprint.replaced_below.min(footprint.bytes.end);
    let spares = reached.len() <= buffer.len - buffer.len / LEAST_SPARED;
    let narrowed = access.moved(access.buffer, reached.clone());
    let access = match (spares || reached.len() == buffer.len, replaces) {
        (true, true) => narrowed.with_mode(Mode::Overwrite),
        (true, false) => narrowed,
        (false, _) => access,
    };
    patterned(access, footprint, operand, launch)
}

/// The whole cells that a footprint reaches into, as elements of the buffer.
fn reach(footprint: &Footprint, buffer: &BufferDecl, lanes: usize) -> Range<usize> {
    let within = |byte: i128| byte.clamp(0, buffer.bytes() as i128) as usize;
    let cell = lanes * buffer.ty.size();
    let start = within(footprint.bytes.start) / cell * lanes;
    let end = (within(footprint.bytes.end).div_ceil(cell) * lanes).min(buffer.len);
    start..end.max(start)
}

/// The access with the pattern or division that allows the most.
fn patterned(access: Access, footprint: &Footprint, operand: Operand<'_>, launch: &Launch) -> Access {
    let buffer = operand.buffer;
    let with = |pattern| {
        Some(access.with_pattern(Some(pattern))).filter(|it| Grid::new(buffer, launch, it).is_some())
    };
    let rows = buffer.shape().first().copied().unwrap_or(1);
    let halo = footprint.halo.filter(|&halo| !footprint.writes && halo <= rows / WIDEST_HALO);
    let cell = access.lanes() * buffer.ty.size();
    let division = footprint.division.as_ref().filter(|division| keeps_whole(division, cell));
    let divided = division.map(|_| access.divided_as(operand.position));
    let best = match division {
        _ if footprint.is_own_cell => with(Pattern::Element),
        Some(Division::Cells { .. }) => divided,
        _ => halo.and_then(|rows| with(Pattern::Halo(rows))).or(divided),
    };
    best.unwrap_or(access)
}

/// Whether a division never cuts through a value of this many bytes.
fn keeps_whole(division: &Division, value_bytes: usize) -> bool {
    division.bands().is_none_or(|bands| {
        let boundaries =
            [bands.stride as i128, bands.near.start, bands.near.end, bands.period.unwrap_or(0) as i128];
        boundaries.iter().all(|boundary| boundary % value_bytes as i128 == 0)
    })
}
