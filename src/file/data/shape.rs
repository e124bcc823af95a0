//! Fits the shape that data has to the shape that a buffer wants, whose axes may be unknown.

use crate::types::ElementType;

/// `None` if it overflows, even where another axis is 0.
pub(in crate::file) fn byte_count(ty: ElementType, shape: &[usize]) -> Option<usize> {
    let most = shape.iter().try_fold(ty.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)))?;
    Some(if shape.contains(&0) { 0 } else { most })
}

fn describe(shape: &[Option<usize>]) -> String {
    let axes: Vec<_> = shape.iter().map(|axis| axis.map_or("any".into(), |n| n.to_string())).collect();
    format!("[{}]", axes.join(", "))
}

/// Completes `wanted` from the shape that data has. Axes of 1 may come and go; nothing else may.
pub(in crate::file) fn match_shape(found: &[usize], wanted: &[Option<usize>]) -> Result<Vec<usize>, String> {
    if found.len() == wanted.len() && found.iter().zip(wanted).all(|(&n, w)| w.is_none_or(|w| w == n)) {
        return Ok(found.to_vec());
    }
    let mut axes = found.iter().copied().filter(|&extent| extent != 1);
    let shape = wanted.iter().map(|&wanted| match wanted {
        Some(1) => Some(1),
        _ => axes.next().filter(|&extent| wanted.is_none_or(|wanted| wanted == extent)),
    });
    shape
        .collect::<Option<Vec<_>>>()
        .filter(|_| axes.next().is_none())
        .ok_or_else(|| format!("the data has the shape {found:?}, but {} is needed", describe(wanted)))
}

/// Completes `wanted` for data that has only a length.
pub(in crate::file) fn shape_for(len: usize, wanted: &[Option<usize>]) -> Result<Vec<usize>, String> {
    let known = wanted.iter().flatten().fold(1usize, |all, &extent| all.saturating_mul(extent));
    let rest = match wanted.iter().filter(|axis| axis.is_none()).count() {
        0 if known == len => 1,
        1 if known != 0 && len.is_multiple_of(known) => len / known,
        0 | 1 => return Err(format!("{len} values do not fill the shape {}", describe(wanted))),
        _ => return Err(format!("{len} values in a row cannot tell the shape {}", describe(wanted))),
    };
    Ok(wanted.iter().map(|axis| axis.unwrap_or(rest)).collect())
}
