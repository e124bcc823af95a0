//! Parses expressions and initialisers.

use super::Parser;
use crate::clc::Reason;
use crate::clc::builtins::{self, Builtin};
use crate::clc::lex::is_word;
use crate::clc::operators::{apply, integer, operator, precedence};
use crate::clc::syntax::{Callee, Expression, ExpressionId, ExpressionKind, Shape, SymbolKind};

const ASSIGNMENTS: [&str; 11] = ["=", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "|=", "^="];

impl Parser {
    /// Where the operands of the expression that is parsed next will start.
    fn mark(&self) -> usize {
        self.unit.expressions.len()
    }

    /// Adds an expression whose operands are all those since the mark `first`.
    fn push(&mut self, first: usize, kind: ExpressionKind, value: Option<i64>) -> ExpressionId {
        let value = value.filter(|&value| i32::try_from(value).is_ok());
        self.unit.expressions.push(Expression { kind, token: self.next - 1, first, value });
        ExpressionId(self.unit.expressions.len() - 1)
    }

    pub(super) fn expression(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        let mut whole = self.assignment()?;
        while self.eat(",") {
            let last = self.assignment()?;
            whole = self.push(first, ExpressionKind::Binary(",", whole, last), None);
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
                let value = match [left, yes, no].map(|operand| parser.unit[operand].value) {
                    [Some(test), Some(yes), Some(no)] => Some(if test != 0 { yes } else { no }),
                    _ => None,
                };
                Ok(parser.push(first, ExpressionKind::Conditional { condition: left, yes, no }, value))
            } else if ASSIGNMENTS.contains(&parser.peek()) {
                let operator = parser.peek().strip_suffix('=').and_then(operator);
                parser.next += 1;
                let value = parser.assignment()?;
                Ok(parser.push(first, ExpressionKind::Assignment { target: left, operator, value }, None))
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
            let operator = operator(self.peek()).expect("it has a precedence");
            self.next += 1;
            let right = self.nested(|parser| parser.binary(level + 1))?;
            let operands = self.unit[left].value.zip(self.unit[right].value);
            // On these, signed and unsigned arithmetic agree.
            let is_plain = |&(left, right): &(i64, i64)| {
                left >= 0 && right >= 0 && (right < 32 || !matches!(operator, "<<" | ">>"))
            };
            let value = operands.filter(is_plain).and_then(|(left, right)| apply(operator, left, right));
            left = self.push(first, ExpressionKind::Binary(operator, left, right), value);
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        match self.peek() {
            "(" if self.starts_type(1) => self.cast(),
            "sizeof" | "vec_step" | "__alignof__" | "__alignof" => self.size(),
            "++" | "--" | "&" | "*" | "+" | "-" | "~" | "!" => {
                let token = self.unit.tokens[self.next].clone();
                self.next += 1;
                let operand = self.nested(Self::unary)?;
                let kind = match &*token {
                    "++" => ExpressionKind::Increment { target: operand, by: 1, is_postfix: false },
                    "--" => ExpressionKind::Increment { target: operand, by: -1, is_postfix: false },
                    "&" => ExpressionKind::AddressOf(operand),
                    "*" => ExpressionKind::Dereference(operand),
                    other => ExpressionKind::Unary(operator(other).expect("it was matched"), operand),
                };
                let value = self.unit[operand].value.filter(|_| &*token == "-").map(i64::wrapping_neg);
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
                self.refuse_copy(format_args!("an array literal"));
            }
            let list = self.initialiser()?;
            let literal = self.push(first, ExpressionKind::Cast(ty, list), None);
            return self.postfixes(literal);
        }
        if matches!(ty.shape, Shape::Number { lanes: 2.., .. }) && self.peek() == "(" && !self.starts_type(1)
        {
            let lanes = self.arguments()?;
            let list = self.push(first, ExpressionKind::List(lanes), None);
            let literal = self.push(first, ExpressionKind::Cast(ty, list), None);
            return self.postfixes(literal);
        }
        let operand = self.nested(Self::unary)?;
        let value = self.unit[operand].value.filter(|&value| ty.holds(value));
        Ok(self.push(first, ExpressionKind::Cast(ty, operand), value))
    }

    /// `sizeof` and its like, of a type or an expression.
    fn size(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        let is_sizeof = self.peek() == "sizeof";
        self.next += 1;
        let mut bytes = None;
        if self.peek() == "(" && self.starts_type(1) {
            self.next += 1;
            let ty = self.nested(Self::type_name)?;
            bytes = (is_sizeof && matches!(ty.shape, Shape::Number { .. })).then(|| ty.bytes() as i64);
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
                let index = self.expression()?;
                self.expect("]")?;
                ExpressionKind::Index { base: operand, index, brackets: start..self.next }
            } else if self.eat(".") {
                ExpressionKind::Member { whole: operand, name: self.word()? }
            } else if self.eat("->") {
                let whole = self.push(first, ExpressionKind::Dereference(operand), None);
                ExpressionKind::Member { whole, name: self.word()? }
            } else if self.eat("++") {
                ExpressionKind::Increment { target: operand, by: 1, is_postfix: true }
            } else if self.eat("--") {
                ExpressionKind::Increment { target: operand, by: -1, is_postfix: true }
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
        let value = integer(token).filter(|&value| value >= 0);
        let kind = ExpressionKind::Literal(self.next);
        self.next += 1;
        while self.peek().starts_with('"') {
            self.next += 1;
        }
        Ok(self.push(first, kind, value))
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
            None if name.starts_with("__") => self.refuse_copy(format_args!("`{name}`")),
            _ => self.refuse(format_args!("`{name}`")),
        }
        Ok(self.push(first, ExpressionKind::Other, None))
    }

    fn call(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        let name = self.word()?;
        let callee = self.callee(name);
        let arguments = self.arguments()?;
        Ok(self.push(first, ExpressionKind::Call { callee, name, arguments }, None))
    }

    /// A list in round brackets.
    fn arguments(&mut self) -> Result<Vec<ExpressionId>, Reason> {
        self.expect("(")?;
        let mut arguments = Vec::new();
        while !self.eat(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.assignment()?);
        }
        Ok(arguments)
    }

    fn callee(&mut self, token: usize) -> Callee {
        let name = self.unit.tokens[token].clone();
        let builtin = match self.look_up(&name) {
            Some(helper) if self.unit[helper].kind == SymbolKind::Function => {
                self.unit.meanings[token] = Some(helper);
                self.check_not_overloaded(helper);
                return Callee::Helper(helper);
            }
            Some(_) => None,
            None => builtins::function(&name),
        };
        match builtin {
            // A compiler's own built-ins include assembly.
            Some(Builtin::Opaque) if !name.starts_with("__") => self.refuse_copy(format_args!("`{name}`")),
            Some(Builtin::Opaque) | None => self.refuse(format_args!("`{name}`")),
            Some(_) => {}
        }
        Callee::Builtin(builtin.unwrap_or(Builtin::Opaque))
    }

    /// An expression, or a list in braces.
    pub(super) fn initialiser(&mut self) -> Result<ExpressionId, Reason> {
        let first = self.mark();
        if !self.eat("{") {
            return self.assignment();
        }
        let mut values = Vec::new();
        while !self.eat("}") {
            self.designators()?;
            values.push(self.nested(Self::initialiser)?);
            if self.peek() != "}" {
                self.expect(",")?;
            }
        }
        Ok(self.push(first, ExpressionKind::List(values), None))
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
