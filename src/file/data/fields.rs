//! Converts elements where either type is complex or a record, one number at a time.

use crate::types::{ElementType, Part};

/// Where each number of an element goes in one of another type. What gets nothing stays 0.
pub(super) struct FieldMap {
    from: ElementType,
    to: ElementType,
    moves: Vec<Move>,
}

struct Move {
    source: Part,
    /// `None` for an imaginary part that has nowhere to go, and so must be 0.
    target: Option<Part>,
}

impl FieldMap {
    /// Records' fields are matched by name, and those that `to` lacks are left out.
    pub fn new(from: ElementType, to: ElementType) -> Result<Self, String> {
        let is_record = |ty| matches!(ty, ElementType::Record(_));
        let moves = match (is_record(from), is_record(to)) {
            (false, false) => by_position(from, to),
            (true, true) if !from.is_opaque() && !to.is_opaque() => by_name(from, to)?,
            _ => return Err(format!("the data is of {from}, which cannot become {to}")),
        };
        Ok(Self { from, to, moves })
    }

    /// Fills `target` from the start of `source`. `first` is the index of their first element.
    pub fn convert(&self, first: usize, source: &[u8], target: &mut [u8]) -> Result<(), String> {
        let elements = source.chunks_exact(self.from.size()).zip(target.chunks_exact_mut(self.to.size()));
        for (index, (source, target)) in (first..).zip(elements) {
            for each in &self.moves {
                each.apply(source, target).map_err(|why| format!("element {index} has {why}"))?;
            }
        }
        Ok(())
    }
}

impl Move {
    fn apply(&self, source: &[u8], target: &mut [u8]) -> Result<(), String> {
        let from = &self.source;
        let Some(to) = &self.target else {
            let value = from.ty.decode(&source[from.offset..]);
            let is_real = value.to_f64() == 0.0;
            return if is_real {
                Ok(())
            } else {
                Err(format!("the imaginary part {value}; use a complex type"))
            };
        };
        for (read_at, write_at) in from.offsets().zip(to.offsets()) {
            let value = from.ty.decode(&source[read_at..]);
            let Some(bytes) = to.ty.to_bytes(value) else {
                let place = if from.name.is_empty() { String::new() } else { format!(" in `{}`", from.name) };
                return Err(format!("{value}{place}, which {} cannot hold", to.ty));
            };
            target[write_at..][..to.ty.size()].copy_from_slice(&bytes[..to.ty.size()]);
        }
        Ok(())
    }
}

fn by_position(from: ElementType, to: ElementType) -> Vec<Move> {
    let single = |(offset, ty)| Part { name: String::new(), ty, count: 1, offset };
    let mut targets = to.slots().into_iter().map(single);
    from.slots().into_iter().map(|slot| Move { source: single(slot), target: targets.next() }).collect()
}

fn by_name(from: ElementType, to: ElementType) -> Result<Vec<Move>, String> {
    let sources = from.parts();
    let mut moves = Vec::new();
    for target in to.parts() {
        let name = &target.name;
        match sources.iter().find(|source| source.name == *name) {
            Some(source) if source.count == target.count => {
                moves.push(Move { source: source.clone(), target: Some(target) });
            }
            Some(source) => {
                return Err(format!(
                    "`{name}` has {} numbers in the data, but {} are needed",
                    source.count, target.count
                ));
            }
            None if target.is_padding() => {}
            None => return Err(format!("the data has no field `{name}`; its type is {from}")),
        }
    }
    Ok(moves)
}
