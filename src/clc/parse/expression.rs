//! Parses expressions and initialisers.

use super::Parser;
use crate::clc::Reason;
use crate::clc::builtins::{self, Builtin};
use crate::clc::lex::is_word;
use crate::clc::operators::{apply, integer, precedence};
use crate::clc::syntax::{Callee, Expression, ExpressionId, ExpressionKind, Shape, SymbolKind};

const ASSIGNMENTS: [&str; 11] = ["=", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "|=", "^="];

impl Parser {
    /// Where the operands of the expression that is parsed next will start.
    fn mark(&self) -> usize {
        self.unit.expressions.len()
    }

    /// Adds an expression whose operands are all those since the mark `first`.
    fn push(&mut self, first: usize, kind: ExpressionKind, value: Option<i64>) -> ExpressionId {
        self.unit.expressions.push(Expression { kind, first, value });
        ExpressionId(self.unit.expressions.len() - 1)
    }

    pub(super) fn expression(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        let mut whole = self.assignment()?;
        while self.eat(",") {
            self.assignment()?;
            whole = self.push(first, ExpressionKind::Other, None);
        }
        Ok(whole)
    }

    /// An expression with no comma outside brackets.
    pub(super) fn assignment(&mut self) -> Result<ExpressionId, Reason> {
        self.nested(|parser| {
            let first = parser.mark();
            let left = parser.binary(0)?;
            if parser.eat("?") {
                let yes = parser.expression()?;
                parser.expect(":")?;
                let no = parser.assignment()?;
                let chosen = parser.unit[left].value.map(|test| if test != 0 { yes } else { no });
                let value = chosen.and_then(|chosen| parser.unit[chosen].value);
                Ok(parser.push(first, ExpressionKind::Choice, value))
            } else if ASSIGNMENTS.contains(&parser.peek()) {
                parser.next += 1;
                parser.assignment()?;
                Ok(parser.push(first, ExpressionKind::Assignment(left), None))
            } else {
                Ok(left)
            }
        })
    }

    /// Operators that bind at least as tightly as `loosest`.
    fn binary(&mut self, loosest: usize) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        let mut left = self.unary()?;
        while let Some(level) = precedence(self.peek()).filter(|&level| level >= loosest) {
            let operator = self.unit.tokens[self.next].clone();
            self.next += 1;
            let right = self.nested(|parser| parser.binary(level + 1))?;
            let operands = self.unit[left].value.zip(self.unit[right].value);
            let value = operands.and_then(|(left, right)| apply(&operator, left, right));
            let may_skip = matches!(&*operator, "&&" | "||");
            left = self.push(
                first,
                if may_skip { ExpressionKind::Choice } else { ExpressionKind::Other },
                value,
            );
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        match self.peek() {
            "(" if self.starts_type(1) => self.cast(),
            "sizeof" | "vec_step" | "__alignof__" | "__alignof" => self.size(),
            "++" | "--" | "&" | "*" | "+" | "-" | "~" | "!" => {
                let operator = self.unit.tokens[self.next].clone();
                self.next += 1;
                let operand = self.nested(Self::unary)?;
                let kind = match &*operator {
                    "++" | "--" => ExpressionKind::Assignment(operand),
                    "&" => ExpressionKind::AddressOf(operand),
                    _ => ExpressionKind::Other,
                };
                let value = self.unit[operand].value.filter(|_| &*operator == "-").map(i64::wrapping_neg);
                Ok(self.push(first, kind, value))
            }
            _ => {
                let primary = self.primary()?;
                self.postfixes(primary)
            }
        }
    }

    /// A cast, a vector literal or a compound literal.
    fn cast(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        self.expect("(")?;
        let ty = self.nested(Self::type_name)?;
        self.expect(")")?;
        if self.peek() == "{" {
            if let Shape::Aggregate { is_array: true, .. } = ty.shape {
                self.refuse(format_args!("an array literal"));
            }
            self.initialiser()?;
            let literal = self.push(first, ExpressionKind::Cast(ty), None);
            return self.postfixes(literal);
        }
        let operand = self.nested(Self::unary)?;
        Ok(self.push(first, ExpressionKind::Cast(ty), self.unit[operand].value))
    }

    /// `sizeof` and its like, of a type or an expression.
    fn size(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        self.next += 1;
        let mut bytes = None;
        if self.peek() == "(" && self.starts_type(1) {
            self.next += 1;
            bytes = i64::try_from(self.nested(Self::type_name)?.bytes()).ok();
            self.expect(")")?;
        } else {
            self.nested(Self::unary)?;
        }
        Ok(self.push(first, ExpressionKind::Other, bytes))
    }

    fn postfixes(&mut self, mut operand: ExpressionId) -> Result<ExpressionId, Reason> {
        let first = self.unit[operand].first;
        loop {
            let start = self.next;
            let kind = if self.eat("[") {
                self.expression()?;
                self.expect("]")?;
                ExpressionKind::Index { base: operand, brackets: start..self.next }
            } else if self.eat(".") {
                self.word()?;
                ExpressionKind::Member(operand)
            } else if self.eat("->") {
                self.word()?;
                ExpressionKind::Other
            } else if self.eat("++") || self.eat("--") {
                ExpressionKind::Assignment(operand)
            } else {
                return Ok(operand);
            };
            operand = self.push(first, kind, None);
        }
    }

    fn primary(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        if self.eat("(") {
            let inner = self.expression()?;
            self.expect(")")?;
            return Ok(inner);
        }
        let token = self.peek();
        if is_word(token) {
            return if self.peek_at(1) == "(" { self.call() } else { self.name() };
        }
        let is_literal = token.len() > 1 && token.starts_with(['.', '"', '\'']) && token != "..."
            || token.starts_with(|c: char| c.is_ascii_digit());
        if !is_literal {
            return Err(self.unexpected());
        }
        let value = integer(token);
        self.next += 1;
        while self.peek().starts_with('"') {
            self.next += 1;
        }
        Ok(self.push(first, ExpressionKind::Other, value))
    }

    fn name(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        let token = self.word()?;
        let name = self.unit.tokens[token].clone();
        let is_value = |kind| matches!(kind, SymbolKind::Variable | SymbolKind::EnumConstant);
        match self.look_up(&name) {
            Some(symbol) if is_value(self.unit[symbol].kind) => {
                self.unit.meanings[token] = Some(symbol);
                return Ok(self.push(first, ExpressionKind::Name(symbol), self.unit[symbol].value));
            }
            None if builtins::is_constant(&name) => {}
            _ => self.refuse(format_args!("`{name}`")),
        }
        Ok(self.push(first, ExpressionKind::Other, None))
    }

    fn call(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        let name = self.word()?;
        let callee = self.callee(name);
        self.expect("(")?;
        let mut arguments = Vec::new();
        while !self.eat(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.assignment()?);
        }
        Ok(self.push(first, ExpressionKind::Call { callee, name, arguments }, None))
    }

    fn callee(&mut self, token: usize) -> Callee {
        let name = self.unit.tokens[token].clone();
        let builtin = match self.look_up(&name) {
            Some(helper) if self.unit[helper].kind == SymbolKind::Function => {
                self.unit.meanings[token] = Some(helper);
                self.check_not_overloaded(helper);
                return Callee::Helper(helper);
            }
            Some(_) => Builtin::Opaque,
            None => builtins::function(&name).unwrap_or(Builtin::Opaque),
        };
        if builtin == Builtin::Opaque {
            self.refuse(format_args!("`{name}`"));
        }
        Callee::Builtin(builtin)
    }

    /// An expression, or a list in braces.
    pub(super) fn initialiser(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        if !self.eat("{") {
            return self.assignment();
        }
        while !self.eat("}") {
            self.designators()?;
            self.nested(Self::initialiser)?;
            if self.peek() != "}" {
                self.expect(",")?;
            }
        }
        Ok(self.push(first, ExpressionKind::Other, None))
    }

    /// Passes any `.field =` or `[index] =`.
    fn designators(&mut self) -> Result<(), Reason> {
        let start = self.next;
        loop {
            if self.eat(".") {
                self.word()?;
            } else if self.eat("[") {
                self.assignment()?;
                self.expect("]")?;
            } else {
                return if self.next == start { Ok(()) } else { self.expect("=") };
            }
        }
    }
}
