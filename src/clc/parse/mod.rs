//! Parses preprocessed OpenCL C by recursive descent, resolving each name as it goes.
//!
//! Text that cannot be parsed in a function's body spoils only that function. Anywhere else it could
//! declare anything, so the whole program is refused.

mod declaration;
mod expression;
mod specifiers;
mod statement;

use rustc_hash::FxHashMap;

use super::lex::{at, is_word};
use super::preprocess::preprocess;
use super::syntax::{Field, Item, Shape, Symbol, SymbolId, SymbolKind, Type, Unit};
use super::{Answers, Reason, Token};
use crate::types::{Source, SourceFile};

/// How deep statements, expressions and types may nest. It keeps the parser within a small stack.
const MAX_DEPTH: usize = 128;

struct Parser {
    unit: Unit,
    /// The token that is read next.
    next: usize,
    depth: usize,
    /// The file's scope, and then each that is open inside it.
    scopes: Vec<Scope>,
    /// Those of the current [`Item`].
    problem: Option<Reason>,
    obscurity: Option<Reason>,
}

/// C keeps the names of structs, unions and enums apart from all others.
#[derive(Default)]
struct Scope {
    ordinary: FxHashMap<Token, SymbolId>,
    tags: FxHashMap<Token, SymbolId>,
}

impl Scope {
    fn names(&mut self, kind: SymbolKind) -> &mut FxHashMap<Token, SymbolId> {
        if kind == SymbolKind::Tag { &mut self.tags } else { &mut self.ordinary }
    }
}

impl Unit {
    /// `files` is the source and then its headers, or nothing if they were not read.
    pub fn parse(source: &Source, files: &[SourceFile], answers: &Answers) -> Result<Self, Reason> {
        let text = preprocess(source, files, answers)?;
        let is_ours = |token: &Token| token.starts_with("clflow_") || token.starts_with("CLFLOW_");
        if let Some(token) = text.tokens.iter().position(is_ours) {
            return Err(text
                .locations
                .of(token)
                .cite(&format!("its program uses the name `{}`", text.tokens[token])));
        }
        let unit = Self {
            dialect: text.dialect,
            guesses: text.guesses,
            meanings: vec![None; text.tokens.len()],
            tokens: text.tokens,
            locations: text.locations,
            ..Self::default()
        };
        let mut parser = Parser {
            unit,
            next: 0,
            depth: 0,
            scopes: vec![Scope::default()],
            problem: None,
            obscurity: None,
        };
        while parser.next < parser.unit.tokens.len() {
            parser.item()?;
        }
        Ok(parser.unit)
    }
}

/// Blames what stands just before the token `next`.
fn uses(unit: &Unit, next: usize, what: std::fmt::Arguments<'_>) -> Reason {
    unit.location(next.saturating_sub(1)).cite(&format!("its kernel uses {what}"))
}

impl Parser {
    fn item(&mut self) -> Result<(), Reason> {
        let first_token = self.next;
        let first_expression = self.unit.expressions.len();
        let first_symbol = self.unit.symbols.len();
        let function = if self.peek().starts_with("#pragma") || self.peek() == ";" {
            self.next += 1;
            None
        } else {
            self.top_level_declaration()?
        };
        self.unit.items.push(Item {
            span: first_token..self.next,
            function,
            problem: self.problem.take(),
            obscurity: self.obscurity.take(),
            expressions: first_expression..self.unit.expressions.len(),
            symbols: first_symbol..self.unit.symbols.len(),
        });
        Ok(())
    }

    /// The next token, or nothing at the end.
    fn peek(&self) -> &str {
        self.peek_at(0)
    }

    fn peek_at(&self, ahead: usize) -> &str {
        at(&self.unit.tokens, self.next + ahead)
    }

    /// Passes the next token if it is this one.
    fn eat(&mut self, token: &str) -> bool {
        let matches = self.peek() == token;
        self.next += usize::from(matches);
        matches
    }

    fn expect(&mut self, token: &str) -> Result<(), Reason> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Passes a word, and returns its index.
    fn word(&mut self) -> Result<usize, Reason> {
        if !is_word(self.peek()) {
            return Err(self.unexpected());
        }
        self.next += 1;
        Ok(self.next - 1)
    }

    /// Quotes the tokens around the next one.
    fn unexpected(&self) -> Reason {
        let end = (self.next + 3).min(self.unit.tokens.len());
        let around = &self.unit.tokens[end.saturating_sub(6)..end];
        self.unit
            .location(self.next)
            .cite(&format!("its program has `{}`, which is not understood", around.join(" ")))
    }

    /// Notes that the current item cannot be copied, though what it does with memory is plain.
    fn refuse_copy(&mut self, what: std::fmt::Arguments<'_>) {
        self.problem.get_or_insert_with(|| uses(&self.unit, self.next, what));
    }

    /// Notes that the current item is not understood, though it can be read to its end.
    fn refuse(&mut self, what: std::fmt::Arguments<'_>) {
        self.obscurity.get_or_insert_with(|| uses(&self.unit, self.next, what));
        self.refuse_copy(what);
    }

    /// A struct, union or array with these fields.
    fn aggregate(&mut self, bytes: u64, is_array: bool, fields: Vec<Field>) -> Shape {
        self.unit.aggregates.push(fields);
        Shape::Aggregate { bytes, is_array, fields: Some(self.unit.aggregates.len() - 1) }
    }

    /// Passes a bracket and all that it encloses.
    fn skip_brackets(&mut self) -> Result<(), Reason> {
        let mut open = 0;
        loop {
            match self.peek() {
                "(" | "[" | "{" => open += 1,
                ")" | "]" | "}" => open -= 1,
                "" => return Err(self.unexpected()),
                _ => {}
            }
            self.next += 1;
            if open <= 0 {
                return Ok(());
            }
        }
    }

    /// Parses something one level deeper.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T, Reason>) -> Result<T, Reason> {
        if self.depth == MAX_DEPTH {
            return Err(self
                .unit
                .location(self.next)
                .cite(&format!("its program nests over {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Parses something whose names end with it.
    fn scoped<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T, Reason>) -> Result<T, Reason> {
        self.scopes.push(Scope::default());
        let parsed = parse(self);
        self.scopes.pop();
        parsed
    }

    /// What a name that is no tag means here.
    fn look_up(&self, name: &str) -> Option<SymbolId> {
        self.scopes.iter().rev().find_map(|scope| scope.ordinary.get(name)).copied()
    }

    /// Declares the name at `token` in the innermost scope, or declares it there again.
    fn declare(&mut self, token: usize, kind: SymbolKind, ty: Type) -> SymbolId {
        let is_top_level = self.scopes.len() == 1;
        let names = self.scopes.last_mut().expect("the file's scope stays open").names(kind);
        let fresh = SymbolId(self.unit.symbols.len());
        let id = *names.entry(self.unit.tokens[token].clone()).or_insert(fresh);
        if id == fresh {
            self.unit.symbols.push(Symbol { token, kind, ty, items: Vec::new(), value: None });
        }
        if is_top_level {
            self.unit.symbols[id.0].items.push(self.unit.items.len());
        }
        self.unit.meanings[token] = Some(id);
        id
    }
}
