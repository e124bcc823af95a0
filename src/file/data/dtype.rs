//! NumPy's descriptions of element types, such as `'<f4'` and `[('x', '<f4'), ('id', '<u4')]`.

use std::ops::Range;

use py_literal::Value;

use super::bulk::reorder;
use crate::types::{ElementType, Field, ParseError};

/// The parser may read what is in brackets twice, and what is in braces four times, so its work is bounded
/// in bytes read. This allows thousands of fields, or records seven deep.
const MOST_PARSED_BYTES: u64 = 1 << 22;

const IS_BIG_ENDIAN: bool = cfg!(target_endian = "big");

/// An element type as a file stores it.
#[derive(Clone)]
pub(super) struct Dtype {
    pub ty: ElementType,
    foreign: Vec<ForeignPart>,
}

/// Bytes of an element that are not as the machine would have them.
#[derive(Clone)]
struct ForeignPart {
    bytes: Range<usize>,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    /// Numbers of this type, in the other byte order.
    Swapped(ElementType),
    /// Any byte but 0 means 1.
    Booleans,
}

impl ElementType {
    /// The type that NumPy describes so, as in the header of a `.npy` file: `'<f4'`, with or without its
    /// quotes, or a list of fields. Booleans are `u8`s.
    ///
    /// # Errors
    /// If it holds anything but numbers, or is not in the machine's byte order.
    pub fn from_numpy(descr: &str) -> Result<Self, ParseError> {
        let is_literal = descr.trim_start().starts_with(['\'', '"', '[']);
        let value = if is_literal { literal(descr) } else { Ok(Value::String(descr.into())) };
        let dtype = value.and_then(|value| Dtype::of(&value)).map_err(|why| ParseError::new(descr, why))?;
        if dtype.foreign.iter().any(|part| matches!(part.form, Form::Swapped(_))) {
            return Err(ParseError::new(descr, format!("{descr} is not in this machine's byte order")));
        }
        Ok(dtype.ty)
    }

    /// NumPy's description of it, as a Python literal. `numpy.lib.format.descr_to_dtype` takes its value.
    pub fn to_numpy(self) -> String {
        describe(self).to_string()
    }
}

impl Dtype {
    pub fn new(ty: ElementType, is_big_endian: bool) -> Self {
        let is_swapped = is_big_endian != IS_BIG_ENDIAN && ty.scalar().size() > 1;
        let swapped = is_swapped.then(|| ForeignPart { bytes: 0..ty.size(), form: Form::Swapped(ty) });
        Self { ty, foreign: swapped.into_iter().collect() }
    }

    pub fn of(descr: &Value) -> Result<Self, String> {
        match descr {
            Value::String(code) => Self::plain(code),
            Value::List(fields) => Self::record(fields),
            _ => Err(format!("{descr} is not a type")),
        }
    }

    /// Gives whole elements the form that the machine has for them.
    pub fn make_native(&self, elements: &mut [u8]) {
        for ForeignPart { bytes, form } in &self.foreign {
            let fix = |bytes: &mut [u8]| match *form {
                Form::Swapped(ty) => reorder(bytes, ty, !IS_BIG_ENDIAN),
                Form::Booleans => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
            };
            if bytes.len() == self.ty.size() {
                fix(elements);
            } else {
                elements
                    .chunks_exact_mut(self.ty.size())
                    .for_each(|element| fix(&mut element[bytes.clone()]));
            }
        }
    }

    fn plain(code: &str) -> Result<Self, String> {
        let kind = code.trim_start_matches(['<', '>', '|', '=']);
        if kind == "b1" {
            let foreign = vec![ForeignPart { bytes: 0..1, form: Form::Booleans }];
            return Ok(Self { ty: ElementType::U8, foreign });
        }
        if let Some(bytes) = length(code, 'V') {
            let ty = ElementType::record(bytes, Vec::new()).map_err(|error| error.to_string())?;
            return Ok(Self { ty, foreign: Vec::new() });
        }
        let mut known = ElementType::ALL.iter().chain(&[ElementType::C64, ElementType::C128]);
        match known.find(|&&ty| kind_of(ty) == kind) {
            Some(&ty) => Ok(Self::new(ty, code.starts_with('>') || IS_BIG_ENDIAN && !code.starts_with('<'))),
            None if kind.starts_with('O') => {
                Err("it holds Python objects; give the array a type of numbers with `astype`".into())
            }
            None => {
                Err(format!("the type `{code}` is not a boolean, or a number with parts of up to 64 bits"))
            }
        }
    }

    /// NumPy lists fields one after another, with nameless ones for padding.
    fn record(entries: &[Value]) -> Result<Self, String> {
        let mut placed = Vec::new();
        let mut size = 0;
        for entry in entries {
            let (field, dtype) = field(entry, size)?;
            size = field.end();
            placed.extend((!field.name.is_empty() && field.count() > 0).then_some((field, dtype)));
        }
        let fields = placed.iter().map(|(field, _)| field.clone()).collect();
        let ty = ElementType::record(size, fields).map_err(|error| error.to_string())?;

        let mut foreign = Vec::new();
        for (field, dtype) in placed {
            for start in (field.offset..field.end()).step_by(field.ty.size()) {
                foreign.extend(dtype.foreign.iter().map(|part| ForeignPart {
                    bytes: start + part.bytes.start..start + part.bytes.end,
                    form: part.form,
                }));
            }
        }
        Ok(Self { ty, foreign })
    }
}

/// Reads `(name, type)` or `(name, type, shape)`.
fn field(entry: &Value, offset: usize) -> Result<(Field, Dtype), String> {
    let damaged = || format!("{entry} is not a field");
    let (name, descr, extents) = match entry.as_tuple().map(Vec::as_slice) {
        Some([name, descr]) => (name, descr, Vec::new()),
        Some([name, descr, extents]) => (name, descr, shape(extents).ok_or_else(damaged)?),
        _ => return Err(damaged()),
    };
    // A field with a title has both in a tuple.
    let name =
        name.as_tuple().and_then(|pair| pair.last()).unwrap_or(name).as_string().ok_or_else(damaged)?;
    let characters = descr.as_string().and_then(|code| length(code, 'S'));
    let dtype = match characters {
        Some(_) => Dtype::new(ElementType::I8, IS_BIG_ENDIAN),
        None => Dtype::of(descr).map_err(|why| format!("in the field `{name}`: {why}"))?,
    };
    let shape = extents.into_iter().chain(characters).collect();
    Ok((Field { name: name.clone(), ty: dtype.ty, shape, offset }, dtype))
}

/// The number in a code such as `|V16`, if it has this letter.
fn length(code: &str, letter: char) -> Option<usize> {
    code.trim_start_matches('|').strip_prefix(letter)?.parse().ok()
}

/// A type's code without its byte order, such as `f4`.
fn kind_of(ty: ElementType) -> String {
    let letter = if ty.is_opaque() { "V" } else { &ty.name()[..1] };
    format!("{letter}{}", ty.size())
}

fn describe(ty: ElementType) -> Value {
    let record = match ty {
        ElementType::Record(record) if !ty.is_opaque() => record,
        _ if ty.scalar().size() == 1 => return Value::String(format!("|{}", kind_of(ty))),
        _ => return Value::String(format!("{}{}", if IS_BIG_ENDIAN { '>' } else { '<' }, kind_of(ty))),
    };
    let padding = |bytes: usize| {
        (bytes > 0)
            .then(|| Value::Tuple(vec![Value::String(String::new()), Value::String(format!("|V{bytes}"))]))
    };
    let mut entries = Vec::new();
    let mut end = 0;
    for field in record.fields() {
        entries.extend(padding(field.offset - end));
        let mut entry = vec![Value::String(field.name.clone()), describe(field.ty)];
        entry.extend((!field.shape.is_empty()).then(|| tuple(&field.shape)));
        entries.push(Value::Tuple(entry));
        end = field.end();
    }
    entries.extend(padding(record.size() - end));
    Value::List(entries)
}

pub(super) fn tuple(shape: &[usize]) -> Value {
    Value::Tuple(shape.iter().map(|&extent| Value::Integer(extent.into())).collect())
}

pub(super) fn shape(tuple: &Value) -> Option<Vec<usize>> {
    tuple.as_tuple()?.iter().map(|extent| extent.as_integer()?.try_into().ok()).collect()
}

/// Parses a Python literal.
pub(super) fn literal(text: &str) -> Result<Value, String> {
    let mut doublings = 0_u32;
    let mut work = 0_u64;
    for byte in text.bytes() {
        match byte {
            b'(' | b'[' => doublings += 1,
            b'{' => doublings += 2,
            b')' | b']' => doublings = doublings.saturating_sub(1),
            b'}' => doublings = doublings.saturating_sub(2),
            _ => {}
        }
        work += 1 << doublings;
        if work > MOST_PARSED_BYTES {
            return Err("it is too long, or its brackets nest too deep".into());
        }
    }
    // Python 2 wrote an `L` after each extent.
    let without_suffixes = || text.replace("L,", ",").replace("L)", ")");
    let parsed = text.trim().parse().or_else(|_| without_suffixes().trim().parse());
    parsed.map_err(|_| "it is not a Python literal".into())
}
