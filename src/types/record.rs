//! Makes record types, and takes any type apart into the numbers that it holds.

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{ElementType, Field, Number, Record};

/// The most bytes in a record. This bounds the work of going through its fields.
const MAX_BYTES: usize = 1 << 20;

/// How the names start that C programmers give to fields which only fill a struct out.
const PADDING_WORDS: [&str; 4] = ["pad", "unused", "reserved", "dummy"];

/// Fields that do not make a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RecordError(String);

/// Numbers of one plain type that lie side by side in an element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    /// The path of its field, such as `pos` or `corners[2].x`. Empty for all of the element.
    pub name: String,
    pub ty: ElementType,
    pub count: usize,
    pub offset: usize,
}

/// The type of a struct's member, with what places it.
#[derive(Clone)]
pub(crate) struct Member {
    pub ty: ElementType,
    /// Empty unless it is an array or a vector.
    pub shape: Vec<usize>,
    pub alignment: usize,
    /// With its padding, as for a vector of three.
    pub bytes: usize,
}

/// Lays out a struct as OpenCL C does.
#[derive(Default)]
pub(crate) struct StructLayout {
    fields: Vec<Field>,
    end: usize,
    alignment: usize,
}

impl ElementType {
    /// A record of `size` bytes. Bytes that no field covers are padding; with no fields at all, nothing
    /// is known of it but its size.
    ///
    /// # Errors
    /// If two fields overlap or share a name, one ends past `size`, or it is over 1 MiB.
    pub fn record(size: usize, mut fields: Vec<Field>) -> Result<Self, RecordError> {
        fields.sort_by_key(|field| field.offset);
        check(size, &fields).map_err(RecordError)?;
        Ok(Self::Record(intern(size, fields)))
    }

    /// What it is made of, in order. A record with no fields is made of bytes.
    pub(crate) fn parts(self) -> Vec<Part> {
        Member::of(self).parts()
    }

    /// The offset and type of each number in one element.
    pub(crate) fn slots(self) -> Vec<(usize, Self)> {
        self.parts().iter().flat_map(|part| part.offsets().map(|offset| (offset, part.ty))).collect()
    }

    /// Every number in `bytes`, which are whole elements.
    pub(crate) fn numbers(self, bytes: &[u8]) -> impl ExactSizeIterator<Item = Number> {
        let slots = self.slots();
        (0..bytes.len() / self.size() * slots.len()).map(move |index| {
            let (offset, ty) = slots[index % slots.len()];
            ty.decode(&bytes[index / slots.len() * self.size() + offset..])
        })
    }

    fn alignment(self) -> usize {
        match self {
            Self::Record(record) => record.fields.iter().map(|field| field.ty.alignment()).max().unwrap_or(1),
            _ => self.size(),
        }
    }
}

impl Field {
    /// How many values it holds. The largest number if that overflows.
    pub(crate) fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    /// The byte after its last.
    pub(crate) fn end(&self) -> usize {
        self.offset.saturating_add(self.count().saturating_mul(self.ty.size()))
    }
}

impl Part {
    /// Whether its name says that it holds nothing.
    pub fn is_padding(&self) -> bool {
        let own_name =
            self.name.rsplit('.').next().unwrap_or_default().trim_start_matches('_').to_lowercase();
        PADDING_WORDS.iter().any(|word| own_name.starts_with(word))
    }

    pub fn offsets(&self) -> impl Iterator<Item = usize> + use<> {
        (self.offset..).step_by(self.ty.size()).take(self.count)
    }
}

impl Member {
    pub fn of(ty: ElementType) -> Self {
        Self { ty, shape: Vec::new(), alignment: ty.alignment(), bytes: ty.size() }
    }

    /// A scalar, or a vector of `width`. One of three takes the room of four.
    pub fn vector(ty: ElementType, width: usize) -> Self {
        let bytes = ty.size() * width.next_power_of_two();
        Self { ty, shape: if width > 1 { vec![width] } else { Vec::new() }, alignment: bytes, bytes }
    }

    pub fn parts(&self) -> Vec<Part> {
        let mut parts = Vec::new();
        add_parts(&mut parts, String::new(), self.ty, self.shape.iter().product(), 0);
        parts
    }

    pub fn array(mut self, extents: &[usize]) -> Self {
        if extents.is_empty() {
            return self;
        }
        // The padding of each vector of three lies between the elements, so it counts as a fourth lane.
        if let [width] = &mut self.shape[..] {
            *width = self.bytes / self.ty.size();
        }
        self.bytes = extents.iter().fold(self.bytes, |bytes, &extent| bytes.saturating_mul(extent));
        Self { shape: [extents, &self.shape].concat(), ..self }
    }
}

impl StructLayout {
    /// Where `member` would go next.
    pub fn next_offset(&self, member: &Member) -> usize {
        self.end.checked_next_multiple_of(member.alignment).unwrap_or(usize::MAX)
    }

    pub fn place(&mut self, name: &str, member: Member, offset: usize) {
        self.end = offset.saturating_add(member.bytes).max(self.end);
        self.alignment = self.alignment.max(member.alignment);
        self.fields.push(Field { name: name.into(), ty: member.ty, shape: member.shape, offset });
    }

    /// The struct's size, with the padding at its end.
    pub fn size(&self) -> usize {
        self.end.checked_next_multiple_of(self.alignment.max(1)).unwrap_or(usize::MAX)
    }

    pub fn finish(self, size: usize) -> Result<Member, RecordError> {
        let ty = ElementType::record(size, self.fields)?;
        Ok(Member { alignment: self.alignment.max(1), ..Member::of(ty) })
    }
}

/// `fields` are in order of their offsets.
fn check(size: usize, fields: &[Field]) -> Result<(), String> {
    if size == 0 {
        return Err("a record needs at least one byte".into());
    }
    if size > MAX_BYTES {
        return Err(format!("a record of {size} bytes is over the limit of {} MiB", MAX_BYTES >> 20));
    }
    let mut names = FxHashSet::default();
    for field @ Field { name, .. } in fields {
        if name.is_empty() || name.contains('`') {
            return Err(format!("{name:?} cannot be the name of a field"));
        }
        if !names.insert(name) {
            return Err(format!("two fields are called `{name}`"));
        }
        if field.count() == 0 {
            return Err(format!("the field `{name}` is empty"));
        }
        if field.end() > size {
            return Err(format!("the field `{name}` ends past the record's {size} bytes"));
        }
    }
    match fields.windows(2).find(|pair| pair[0].end() > pair[1].offset) {
        Some(pair) => Err(format!("the fields `{}` and `{}` overlap", pair[0].name, pair[1].name)),
        None => Ok(()),
    }
}

/// Each different record is kept once, for the life of the process, so that a type is a plain value.
fn intern(size: usize, fields: Vec<Field>) -> &'static Record {
    static KNOWN: Mutex<FxHashSet<&'static Record>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));
    let record = Record { size, fields: fields.into() };
    let mut known = KNOWN.lock();
    if let Some(found) = known.get(&record) {
        return found;
    }
    let kept = Box::leak(Box::new(record));
    known.insert(kept);
    kept
}

fn add_parts(parts: &mut Vec<Part>, name: String, ty: ElementType, count: usize, offset: usize) {
    match ty {
        ElementType::Record(record) if !ty.is_opaque() => {
            for index in 0..count {
                let prefix = match count {
                    _ if name.is_empty() => String::new(),
                    1 => format!("{name}."),
                    _ => format!("{name}[{index}]."),
                };
                for field in record.fields() {
                    let start = offset + index * record.size + field.offset;
                    add_parts(parts, format!("{prefix}{}", field.name), field.ty, field.count(), start);
                }
            }
        }
        _ => {
            let scalar = ty.scalar();
            parts.push(Part { name, ty: scalar, count: count * ty.size() / scalar.size(), offset });
        }
    }
}
