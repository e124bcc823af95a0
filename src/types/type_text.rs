//! Element types as text: `f32`, `float`, `c64`, or a record such as `{ pos: float3, id: u32 }`.
//!
//! Invariant: what a type prints as parses back to it.

use std::fmt;
use std::str::FromStr;

use super::record::{Member, StructLayout};
use super::{ElementType, ParseError, Record, did_you_mean};

/// Records inside one another.
const MAX_DEPTH: usize = 16;

/// The complex types, with NumPy's names for them.
const COMPLEX: [(ElementType, &str); 2] =
    [(ElementType::C64, "complex64"), (ElementType::C128, "complex128")];

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record(record) => write_record(record, f),
            _ => f.pad(self.name()),
        }
    }
}

/// Gives only the offsets and the size that C would not choose.
fn write_record(record: &Record, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut layout = StructLayout::default();
    f.write_str("{")?;
    for (index, field) in record.fields().iter().enumerate() {
        let separator = if index == 0 { "" } else { ", " };
        let quote = if field.name.chars().all(is_word_character) { "" } else { "`" };
        write!(f, "{separator}{quote}{}{quote}: {}", field.name, field.ty)?;
        field.shape.iter().try_for_each(|extent| write!(f, "[{extent}]"))?;
        let member = Member::of(field.ty).array(&field.shape);
        if layout.next_offset(&member) != field.offset {
            write!(f, " @ {}", field.offset)?;
        }
        layout.place(&field.name, member, field.offset);
    }
    f.write_str("}")?;
    if layout.size() == record.size() { Ok(()) } else { write!(f, " of {} bytes", record.size()) }
}

impl FromStr for ElementType {
    type Err = ParseError;

    /// Takes the Rust or the OpenCL C name, in any case, or a record's fields in braces.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parsed = match text.trim().strip_prefix('{') {
            Some(rest) => Reader { rest }.whole_record().map_err(|why| format!("in the record type: {why}")),
            None => named(text.trim()),
        };
        parsed.map_err(|why| ParseError::new(text, why))
    }
}

fn named(text: &str) -> Result<ElementType, String> {
    let plain = ElementType::ALL.iter().map(|&ty| (ty, ty.c_name()));
    let all = plain.chain(COMPLEX);
    let names = all.clone().flat_map(|(ty, other)| [(ty, ty.name()), (ty, other)]);
    if let Some((ty, _)) = names.clone().find(|(_, name)| name.eq_ignore_ascii_case(text)) {
        return Ok(ty);
    }
    let hint = match ElementType::parse_c_type(text) {
        Some((ty, width @ (2 | 4))) => {
            format!("; a buffer of vectors has the type `{ty}` and a last axis of {width}")
        }
        _ => did_you_mean(text, names.map(|(_, name)| name)),
    };
    let all: Vec<_> = all.map(|(ty, _)| ty.name()).collect();
    Err(format!("unknown type `{text}` (the types are {}, and records in braces){hint}", all.join(" ")))
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

struct Reader<'t> {
    rest: &'t str,
}

impl<'t> Reader<'t> {
    fn whole_record(&mut self) -> Result<ElementType, String> {
        let record = self.record(0)?;
        if self.rest.trim().is_empty() { Ok(record.ty) } else { Err(self.expected("nothing more")) }
    }

    /// Reads what follows an opening brace.
    fn record(&mut self, depth: usize) -> Result<Member, String> {
        if depth == MAX_DEPTH {
            return Err(format!("records nest deeper than the limit of {MAX_DEPTH}"));
        }
        let mut layout = StructLayout::default();
        while !self.eat("}") {
            let name = self.name()?;
            self.expect(":")?;
            let member = self.member(depth)?;
            let offset = if self.eat("@") { self.number()? } else { layout.next_offset(&member) };
            layout.place(name, member, offset);
            if !self.eat(",") {
                self.expect("}")?;
                break;
            }
        }
        let mut size = layout.size();
        if self.eat("of") {
            size = self.number()?;
            self.expect("bytes")?;
        }
        layout.finish(size).map_err(|error| error.to_string())
    }

    fn member(&mut self, depth: usize) -> Result<Member, String> {
        let member = if self.eat("{") {
            self.record(depth + 1)?
        } else {
            let word = self.word().ok_or_else(|| self.expected("a type"))?;
            match ElementType::parse_c_type(word) {
                Some((ty, width)) => Member::vector(ty, width),
                None => Member::of(named(word)?),
            }
        };
        let mut extents = Vec::new();
        while self.eat("[") {
            extents.push(self.number()?);
            self.expect("]")?;
        }
        Ok(member.array(&extents))
    }

    fn name(&mut self) -> Result<&'t str, String> {
        if !self.eat("`") {
            return self.word().ok_or_else(|| self.expected("a field's name"));
        }
        let (name, rest) = self.rest.split_once('`').ok_or("a backquote is never closed")?;
        self.rest = rest;
        Ok(name)
    }

    fn number(&mut self) -> Result<usize, String> {
        let expected = self.expected("a whole number");
        self.word().and_then(|word| word.parse().ok()).ok_or(expected)
    }

    fn word(&mut self) -> Option<&'t str> {
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(is_word_character);
        Some(&text[..text.len() - self.rest.len()]).filter(|word| !word.is_empty())
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim_start().chars().take(20).collect::<String>().as_str() {
            "" => format!("expected {what} at the end"),
            next => format!("expected {what} at `{next}`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        text.parse::<ElementType>().unwrap_err().to_string()
    }

    #[test]
    fn types_parse_by_either_name_in_any_case() {
        assert_eq!("Float".parse(), Ok(ElementType::F32));
        assert_eq!("complex128".parse(), Ok(ElementType::C128));
        assert!(refusal("flaot").contains("did you mean `float`"));
        assert!(refusal("float4").contains("`f32` and a last axis of 4"));
    }

    #[test]
    fn records_are_laid_out_as_in_c_and_print_as_they_parse() {
        for (text, size, printed) in [
            ("{ a: u8, b: float, }", 8, "{a: u8, b: f32}"),
            ("{id: u32, pos: float3}", 32, "{id: u32, pos: f32[3] @ 16} of 32 bytes"),
            ("{a: u8, b: f64 @ 1} of 9 bytes", 9, "{a: u8, b: f64 @ 1} of 9 bytes"),
            ("{`a b`: u8, in: {z: c64, n: i16}[2][1]}", 40, "{`a b`: u8, in: {z: c64, n: i16}[2][1]}"),
            ("{} of 12 bytes", 12, "{} of 12 bytes"),
        ] {
            let ty: ElementType = text.parse().unwrap();
            assert_eq!((ty.size(), &*ty.to_string()), (size, printed));
            assert_eq!(printed.parse(), Ok(ty));
        }
    }

    #[test]
    fn fields_that_make_no_record_are_refused() {
        assert!(refusal("{a: u32, b: u8 @ 2}").contains("`a` and `b` overlap"));
        assert!(refusal("{a: u32, a: u8}").contains("two fields are called `a`"));
        assert!(refusal("{a: u32} of 2 bytes").contains("`a` ends past"));
        assert!(refusal("{a: f64[4294967296][4294967296]}").contains("limit"));
        assert!(refusal("{a u32}").contains("expected `:` at `u32}`"));
        assert!(refusal(&"{a: ".repeat(100_000)).contains("nest deeper"));
    }
}
