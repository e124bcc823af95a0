//! Parses statements.

use super::Parser;
use crate::clc::Reason;
use crate::clc::lex::is_word;
use crate::clc::syntax::{ExpressionId, Statement, StatementKind};

impl Parser {
    /// Parses up to and past a closing brace.
    pub(super) fn statements(&mut self) -> Result<Vec<Statement>, Reason> {
        let mut statements = Vec::new();
        while !self.eat("}") {
            statements.push(self.statement()?);
        }
        Ok(statements)
    }

    fn statement(&mut self) -> Result<Statement, Reason> {
        let start = self.next;
        let is_labelled = self.prefixes()?;
        let kind = self.nested(Self::bare_statement)?;
        Ok(Statement { span: start..self.next, kind, is_labelled })
    }

    /// Passes any labels, pragmas and attributes, and returns whether there was a label.
    fn prefixes(&mut self) -> Result<bool, Reason> {
        let mut is_labelled = false;
        loop {
            self.attributes()?;
            let token = self.peek();
            if token.starts_with("#pragma") {
                // Its words are not resolved, so a count that is a name would lose its meaning.
                let count = token.strip_prefix("#pragma unroll").unwrap_or_default();
                if count.split(' ').any(is_word) {
                    self.refuse_copy(format_args!("`#pragma unroll` with a name"));
                }
                self.next += 1;
            } else if self.eat("case") {
                self.assignment()?;
                self.expect(":")?;
                is_labelled = true;
            } else if is_word(self.peek()) && self.peek_at(1) == ":" {
                self.next += 2;
                is_labelled = true;
            } else {
                return Ok(is_labelled);
            }
        }
    }

    fn bare_statement(&mut self) -> Result<StatementKind, Reason> {
        match self.peek() {
            // A pragma may be the last thing in a block.
            "}" => Ok(StatementKind::Nothing),
            "{" => {
                self.next += 1;
                self.scoped(Self::statements).map(StatementKind::Block)
            }
            "if" => self.if_statement(),
            "switch" => {
                self.next += 1;
                let subject = self.condition()?;
                Ok(StatementKind::Switch { subject, body: Box::new(self.statement()?) })
            }
            "while" => {
                self.next += 1;
                let condition = Some(self.condition()?);
                Ok(StatementKind::Loop {
                    condition,
                    step: None,
                    body: Box::new(self.statement()?),
                    tests_first: true,
                })
            }
            "do" => self.do_statement(),
            "for" => self.scoped(Self::for_statement),
            "break" | "continue" | "goto" | "return" => self.jump(),
            _ => self.simple_statement(),
        }
    }

    /// A declaration, an expression or nothing, and its semicolon.
    fn simple_statement(&mut self) -> Result<StatementKind, Reason> {
        if self.starts_type(0) {
            return self.block_declaration().map(StatementKind::Declaration);
        }
        Ok(self.expression_before(";")?.map_or(StatementKind::Nothing, StatementKind::Expression))
    }

    /// Parses an expression if there is one, and passes `end`.
    fn expression_before(&mut self, end: &str) -> Result<Option<ExpressionId>, Reason> {
        let expression = if self.peek() == end { None } else { Some(self.expression()?) };
        self.expect(end)?;
        Ok(expression)
    }

    fn condition(&mut self) -> Result<ExpressionId, Reason> {
        self.expect("(")?;
        self.expression_before(")")?.ok_or_else(|| self.unexpected())
    }

    fn if_statement(&mut self) -> Result<StatementKind, Reason> {
        self.expect("if")?;
        let condition = self.condition()?;
        let mut arms = vec![self.statement()?];
        if self.eat("else") {
            arms.push(self.statement()?);
        }
        Ok(StatementKind::If { condition, arms })
    }

    fn do_statement(&mut self) -> Result<StatementKind, Reason> {
        self.expect("do")?;
        let body = Box::new(self.statement()?);
        self.expect("while")?;
        let condition = Some(self.condition()?);
        self.expect(";")?;
        Ok(StatementKind::Loop { condition, step: None, body, tests_first: false })
    }

    fn for_statement(&mut self) -> Result<StatementKind, Reason> {
        let start = self.next;
        self.expect("for")?;
        self.expect("(")?;
        let kind = self.simple_statement()?;
        let setup = Statement { span: start..self.next, kind, is_labelled: false };
        let condition = self.expression_before(";")?;
        let step = self.expression_before(")")?;
        let kind =
            StatementKind::Loop { condition, step, body: Box::new(self.statement()?), tests_first: true };
        let rounds = Statement { span: setup.span.end..self.next, kind, is_labelled: false };
        Ok(StatementKind::Block(vec![setup, rounds]))
    }

    fn jump(&mut self) -> Result<StatementKind, Reason> {
        let kind = if self.eat("return") {
            return self.expression_before(";").map(StatementKind::Return);
        } else if self.eat("break") {
            StatementKind::Break
        } else if self.eat("continue") {
            StatementKind::Continue
        } else {
            self.expect("goto")?;
            self.word()?;
            StatementKind::Goto
        };
        self.expect(";")?;
        Ok(kind)
    }
}
