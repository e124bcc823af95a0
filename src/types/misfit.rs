//! Compares the layout of a buffer's elements with that of the type that a kernel's pointer is to.

use std::collections::BTreeMap;

use super::ElementType;
use super::record::{Member, Part};

/// Why a kernel that takes `given` for `wanted` would misread it, as a clause that names the field.
///
/// Fields may be named differently, and grouped differently into arrays, vectors and inner structs.
pub(crate) fn misfit(given: ElementType, wanted: &Member) -> Option<String> {
    let (own, theirs) = (given.parts(), wanted.parts());
    let held: BTreeMap<_, _> = own.iter().flat_map(|part| part.offsets().map(move |at| (at, part))).collect();
    let named: BTreeMap<_, _> = own.iter().map(|part| (&part.name, part)).collect();
    for part in theirs.iter().filter(|part| !part.is_padding()) {
        let name = &part.name;
        let namesake = named.get(name).filter(|_| !name.is_empty());
        if let Some(Part { offset, .. }) = namesake.filter(|namesake| namesake.offset != part.offset) {
            return Some(format!(
                "`{name}` is at byte {offset} in the buffer, but at {} in the kernel",
                part.offset
            ));
        }
        for at in part.offsets() {
            let found = match held.get(&at) {
                Some(found) if found.ty == part.ty => continue,
                Some(found) => describe(found),
                None => "no field".into(),
            };
            return Some(format!(
                "at byte {at} the kernel has {}, but the buffer has {found}",
                describe(part)
            ));
        }
    }
    let extra = own.iter().find(|part| part.offsets().any(|at| at >= wanted.bytes));
    let sizes =
        format!("the buffer's elements have {} bytes, and the kernel's {}", given.size(), wanted.bytes);
    match extra {
        Some(part) => Some(format!("the kernel has no room for {}: {sizes}", describe(part))),
        None => (given.size() != wanted.bytes).then_some(sizes),
    }
}

fn describe(part: &Part) -> String {
    match &*part.name {
        "" => part.ty.to_string(),
        name => format!("the {} field `{name}`", part.ty),
    }
}
