//! Says what was inferred, what stood in the way, and why a launch is refused.

use super::call::{Call, Operand};
use crate::clc::Reason;
use crate::clc::footprint::{Fault, FaultKind, Footprint, Lines};
use crate::graph::{Mode, Pattern};
use crate::types::Division;

/// What became of a launch's bare buffers.
pub(super) fn note(call: &Call<'_>, footprints: &Result<Vec<Footprint>, Reason>) -> String {
    let describe = |operand: Operand<'_>| {
        let footprint = footprints.as_ref().ok().map(|all| &all[operand.position]);
        let obstacle = footprint.and_then(|footprint| obstacle(call, operand, footprint));
        access(call, operand) + &obstacle.map_or_else(String::new, |obstacle| format!(" ({obstacle})"))
    };
    let list = call.operands().filter(|operand| operand.is_bare).map(describe).collect::<Vec<_>>().join(", ");
    match footprints {
        Ok(_) => format!("inferred: {list}"),
        Err(why) => format!("assumed, because {why}: {list}"),
    }
}

/// Much as a graph file would spell it out.
fn access(call: &Call<'_>, Operand { index, buffer, .. }: Operand<'_>) -> String {
    let access = &call.accesses[index];
    let range =
        if access.range().len() == buffer.len { String::new() } else { format!(" {:?}", access.range()) };
    let pattern = match access.pattern() {
        Some(Pattern::Element) => " by element".into(),
        Some(Pattern::Halo(rows)) => format!(" with a halo of {rows}"),
        None => match Division::of(buffer, call.launch, access) {
            Some(division) => format!(" {}", divided(&division, buffer.ty.size(), access.lanes())),
            None => String::new(),
        },
    };
    format!("{} `{}`{range}{pattern}", access.mode, call.data.buffer_name(access.buffer))
}

fn divided(division: &Division, element_bytes: usize, lanes: usize) -> String {
    let bands = match division {
        Division::Cells { bytes, .. } if *bytes == lanes * element_bytes => return "by element".into(),
        Division::Cells { bytes, .. } => {
            return format!("by {} elements for each item", bytes / element_bytes);
        }
        Division::Columns { .. } => return "by a column for each item".into(),
        Division::Bands(bands) => bands,
    };
    let length = bands.stride / element_bytes;
    let step = if bands.items > 1 {
        format!("by a block of {length} for each group")
    } else {
        format!("by rows of {length}")
    };
    match (bands.are_disjoint(), bands.period) {
        (true, _) => step,
        (false, None) => format!("{step} with a halo of {}", bands.halo().div_ceil(bands.stride)),
        (false, Some(_)) => format!("{step} with a wrapped halo of {}", bands.halo().div_ceil(bands.stride)),
    }
}

/// The line that keeps an access from a range, or a write from a pattern.
fn obstacle(call: &Call<'_>, operand: Operand<'_>, footprint: &Footprint) -> Option<String> {
    let access = &call.accesses[operand.index];
    if access.is_divided() {
        return None;
    }
    let is_shared = access.mode.writes() && call.launch.work_items() > 1;
    let stray = footprint.lines.stray.as_ref().filter(|_| is_shared);
    vagueness(&footprint.lines).or_else(|| Some(format!("work items may share an element at {}", stray?)))
}

fn vagueness(lines: &Lines) -> Option<String> {
    let escape = lines.escape.as_ref().map(|line| format!("its pointer is lost sight of at {line}"));
    escape.or_else(|| Some(format!("its index could be anything at {}", lines.unknown_index.as_ref()?)))
}

/// Why a bare buffer has its access. It reads on from "that is".
pub(super) fn grounds(footprint: Result<&Footprint, &Reason>) -> String {
    let lines = match footprint {
        Ok(footprint) => &footprint.lines,
        Err(why) => return format!("assumed, because {why}"),
    };
    let store = lines.store.as_ref().map(|line| format!("the store at {line}"));
    let load = lines.load.as_ref().map(|line| format!("the load at {line}"));
    let seen: Vec<_> = store.into_iter().chain(load).collect();
    match vagueness(lines) {
        Some(why) if lines.escape.is_some() => format!("assumed, because {why}"),
        Some(why) => format!("inferred from {}, and {why}", seen.join(" and ")),
        None if seen.is_empty() => {
            "assumed, since its kernel neither loads nor stores through a pointer to it".into()
        }
        None => format!("inferred from {}", seen.join(" and ")),
    }
}

pub(super) fn refusal(call: &Call<'_>, fault: &Fault, parameter: &str) -> String {
    let operand = call.operand(fault.parameter).expect("only buffers have promises");
    let Operand { buffer, index, .. } = operand;
    let access = &call.declared[index];
    let name = call.data.buffer_name(access.buffer);
    let verb = if fault.is_store { "writes" } else { "reads" };
    let touch = |byte: i128| {
        format!(
            "{verb} element {} of `{name}` through `{parameter}`",
            byte.div_euclid(buffer.ty.size() as i128)
        )
    };
    let what = match (fault.kind, access.pattern()) {
        (FaultKind::WritesReadOnly, _) => {
            format!(
                "writes to `{name}` through `{parameter}`, but it is declared `{}`; leave the mode out, or correct it",
                Mode::Read
            )
        }
        (FaultKind::OutsideBuffer(byte), _) if byte < 0 => {
            format!("{}; test the index in the kernel", touch(byte))
        }
        (FaultKind::OutsideBuffer(byte), _) => format!(
            "{}, but it has only {}; test the index in the kernel, launch fewer work items or enlarge `{name}`{}",
            touch(byte),
            buffer.len,
            if fault.is_through_triples {
                ". A vector of three takes the room of four, so use `vload3` and `vstore3` on packed triples"
            } else {
                ""
            }
        ),
        (FaultKind::OutsideRange(byte), _) => {
            format!(
                "{}, outside its declared range {:?}; leave the range out, or widen it",
                touch(byte),
                access.range()
            )
        }
        (FaultKind::OutsidePattern(byte), Some(Pattern::Halo(rows))) => {
            format!(
                "{}, outside its declared halo of {rows}; leave the pattern out, or widen it",
                touch(byte)
            )
        }
        (FaultKind::OutsidePattern(byte), _) => {
            format!(
                "{}, which is not its own as the pattern `element` promises; leave the pattern out",
                touch(byte)
            )
        }
    };
    format!("{}: work item {:?} {what}", fault.location, fault.item)
}
