//! Parses what starts a declaration: storage classes, qualifiers, attributes and a type.

use super::Parser;
use super::declaration::Declarator;
use crate::clc::lex::is_word;
use crate::clc::syntax::{AddressSpace, Field, Shape, Span, SymbolId, SymbolKind, Type};
use crate::clc::{Reason, builtins};

pub(super) struct Specifiers {
    pub ty: Type,
    pub is_typedef: bool,
    /// Whether it has `static` or `extern`.
    pub has_linkage: bool,
    /// `kernel` and the attributes that only a kernel may have.
    pub kernel_marks: Vec<Span>,
}

/// Words that combine into a type, as in `unsigned short int`.
const INTEGER_WORDS: [&str; 6] = ["signed", "unsigned", "char", "short", "int", "long"];

fn address_space(word: &str) -> Option<AddressSpace> {
    match word.strip_prefix("__").unwrap_or(word) {
        "private" => Some(AddressSpace::Private),
        "global" => Some(AddressSpace::Global),
        "constant" => Some(AddressSpace::Constant),
        "local" => Some(AddressSpace::Local),
        _ => None,
    }
}

/// A keyword without the underscores that it may have, as in `__kernel` and `__inline__`.
fn bare(word: &str) -> &str {
    word.strip_prefix("__").map_or(word, |rest| rest.strip_suffix("__").unwrap_or(rest))
}

fn is_qualifier(word: &str) -> bool {
    address_space(word).is_some()
        || matches!(bare(word), "const" | "volatile" | "restrict" | "read_only" | "write_only" | "read_write")
}

fn is_attribute(word: &str) -> bool {
    matches!(word, "__attribute__" | "__attribute")
}

fn is_storage_class(word: &str) -> bool {
    matches!(word, "typedef" | "static" | "extern" | "register") || matches!(bare(word), "inline" | "kernel")
}

/// The type that some of [`INTEGER_WORDS`] spell.
fn integer_shape(words: &[&str]) -> Option<Shape> {
    let count = |word| words.iter().filter(|&&each| each == word).count();
    let size = ["char", "short", "long"].into_iter().find(|&size| count(size) > 0).unwrap_or("int");
    let sign = if count("unsigned") > 0 { "u" } else { "" };
    // Compilers disagree on the size of `long long`.
    if count("long") > 1 { Some(Shape::OtherScalar) } else { builtins::shape(&format!("{sign}{size}")) }
}

impl Parser {
    /// Whether the token this far ahead starts a declaration or a type.
    pub(super) fn starts_type(&self, ahead: usize) -> bool {
        let word = self.peek_at(ahead);
        match self.look_up(word) {
            Some(symbol) => self.unit[symbol].kind == SymbolKind::Typedef,
            None => {
                matches!(word, "struct" | "union" | "enum" | "signed" | "unsigned")
                    || is_qualifier(word)
                    || is_storage_class(word)
                    || is_attribute(word)
                    || builtins::shape(word).is_some()
            }
        }
    }

    pub(super) fn specifiers(&mut self) -> Result<Specifiers, Reason> {
        let ty = Type::private(Shape::OtherScalar);
        let mut found = Specifiers { ty, is_typedef: false, has_linkage: false, kernel_marks: Vec::new() };
        let mut integer_words = Vec::new();
        let mut named = None;
        loop {
            self.qualifiers(&mut found.ty, &mut found.kernel_marks)?;
            let word = self.peek();
            if is_storage_class(word) {
                found.is_typedef |= word == "typedef";
                found.has_linkage |= matches!(word, "static" | "extern");
                found.kernel_marks.extend((bare(word) == "kernel").then_some(self.next..self.next + 1));
                self.next += 1;
            } else if let Some(&word) = INTEGER_WORDS.iter().find(|&&each| each == word) {
                integer_words.push(word);
                self.next += 1;
            } else if named.is_none() && integer_words.is_empty() {
                named = Some(self.named_type()?);
            } else {
                break;
            }
        }
        match named {
            Some(_) if !integer_words.is_empty() => return Err(self.unexpected()),
            Some(named) => {
                found.ty.shape = named.shape;
                found.ty.is_const |= named.is_const;
            }
            None => found.ty.shape = integer_shape(&integer_words).ok_or_else(|| self.unexpected())?,
        }
        Ok(found)
    }

    /// Passes any qualifiers and attributes, applying them to `ty`.
    pub(super) fn qualifiers(&mut self, ty: &mut Type, kernel_marks: &mut Vec<Span>) -> Result<(), Reason> {
        loop {
            kernel_marks.extend(self.attributes()?);
            let word = self.peek();
            if !is_qualifier(word) {
                return Ok(());
            }
            ty.is_const |= bare(word) == "const";
            ty.space = address_space(word).unwrap_or(ty.space);
            self.next += 1;
        }
    }

    /// Passes any `__attribute__((...))`, and returns those that only a kernel may have.
    pub(super) fn attributes(&mut self) -> Result<Vec<Span>, Reason> {
        let mut kernel_marks = Vec::new();
        while is_attribute(self.peek()) {
            let start = self.next;
            self.next += 1;
            self.expect("(")?;
            self.expect("(")?;
            let mut is_for_kernels = false;
            while !self.eat(")") {
                is_for_kernels |= self.attribute()?;
                self.eat(",");
            }
            self.expect(")")?;
            kernel_marks.extend(is_for_kernels.then_some(start..self.next));
        }
        Ok(kernel_marks)
    }

    /// Returns whether only a kernel may have it.
    fn attribute(&mut self) -> Result<bool, Reason> {
        let token = self.word()?;
        let word = self.unit.tokens[token].clone();
        let name = bare(&word);
        let is_for_kernels =
            matches!(name, "reqd_work_group_size" | "work_group_size_hint" | "vec_type_hint");
        let takes_expression = matches!(name, "aligned" | "opencl_unroll_hint");
        let is_plain = matches!(name, "packed" | "always_inline" | "noinline" | "unused" | "may_alias");
        if matches!(name, "max_constant_size" | "intel_reqd_sub_group_size" | "nosvm") {
            self.refuse_copy(format_args!("the attribute `{name}`"));
        } else if !(is_for_kernels || takes_expression || is_plain) {
            self.refuse(format_args!("the attribute `{name}`"));
        }
        if takes_expression && self.eat("(") {
            self.expression()?;
            self.expect(")")?;
        } else if self.peek() == "(" {
            self.skip_brackets()?;
        }
        Ok(is_for_kernels)
    }

    /// A struct, union, enum, typedef or built-in type.
    fn named_type(&mut self) -> Result<Type, Reason> {
        if matches!(self.peek(), "struct" | "union" | "enum") {
            return self.nested(Self::tagged_type);
        }
        let ty = match self.look_up(self.peek()) {
            Some(symbol) if self.unit[symbol].kind == SymbolKind::Typedef => {
                self.unit.meanings[self.next] = Some(symbol);
                self.typedef_target(symbol)
            }
            Some(_) => return Err(self.unexpected()),
            None => Type::private(builtins::shape(self.peek()).ok_or_else(|| self.unexpected())?),
        };
        self.next += 1;
        Ok(ty)
    }

    /// A typedef of a struct may come before the struct's fields, and only then is its size known.
    fn typedef_target(&self, typedef: SymbolId) -> Type {
        let symbol = &self.unit[typedef];
        let tag = self.unit.meanings[symbol.token - 1].filter(|&tag| self.unit[tag].kind == SymbolKind::Tag);
        match (tag, &symbol.ty.shape) {
            (Some(tag), Shape::Aggregate { is_array: false, .. }) => {
                Type { shape: self.unit[tag].ty.shape.clone(), ..symbol.ty.clone() }
            }
            _ => symbol.ty.clone(),
        }
    }

    fn tagged_type(&mut self) -> Result<Type, Reason> {
        let is_enum = self.peek() == "enum";
        self.next += 1;
        self.attributes()?;
        let unknown = if is_enum {
            Shape::OtherScalar
        } else {
            Shape::Aggregate { bytes: u64::MAX, is_array: false, fields: None }
        };
        let tag = is_word(self.peek()).then(|| self.tag(Type::private(unknown)));
        if !self.eat("{") {
            return tag.map(|tag| self.unit[tag].ty.clone()).ok_or_else(|| self.unexpected());
        }
        let ty = Type::private(if is_enum { self.enum_constants()? } else { self.fields()? });
        if let Some(tag) = tag {
            self.unit.symbols[tag.0].ty = ty.clone();
        }
        Ok(ty)
    }

    /// Resolves a tag. It is declared here if it is new, or if a body or nothing follows it.
    fn tag(&mut self, ty: Type) -> SymbolId {
        let token = self.next;
        let known = self.scopes.iter().rev().find_map(|scope| scope.tags.get(self.peek())).copied();
        self.next += 1;
        match known.filter(|_| !matches!(self.peek(), "{" | ";")) {
            Some(tag) => *self.unit.meanings[token].insert(tag),
            None => self.declare(token, SymbolKind::Tag, ty),
        }
    }

    /// Parses up to and past the closing brace. A union is taken to be as large as a struct.
    fn fields(&mut self) -> Result<Shape, Reason> {
        let mut bytes = 0_u64;
        let mut fields = Vec::new();
        while !self.eat("}") {
            if self.eat(";") {
                continue;
            }
            let base = self.specifiers()?.ty;
            loop {
                let Declarator { name, ty, .. } = self.declarator(&base)?;
                bytes = bytes.saturating_add(ty.bytes());
                fields.extend(name.map(|name| Field { name: self.unit.tokens[name].clone(), ty }));
                if !self.eat(",") {
                    break;
                }
            }
            self.expect(";")?;
        }
        Ok(self.aggregate(bytes, false, fields))
    }

    /// Parses up to and past the closing brace.
    fn enum_constants(&mut self) -> Result<Shape, Reason> {
        let mut value = Some(0);
        while !self.eat("}") {
            let name = self.word()?;
            if self.eat("=") {
                let given = self.assignment()?;
                value = self.unit[given].value.filter(|&value| value >= 0);
            }
            let constant = self.declare(name, SymbolKind::EnumConstant, Type::private(Shape::OtherScalar));
            self.unit.symbols[constant.0].value = value;
            value = value.and_then(|value| value.checked_add(1));
            self.eat(",");
        }
        Ok(Shape::OtherScalar)
    }
}
