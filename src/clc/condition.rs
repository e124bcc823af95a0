//! Evaluates the condition of an `#if` whose macros are expanded.
//!
//! What the compiler predefines is not known here, so the result is only a [guess](super::guess).

use super::builtins;
use super::lex::{Token, at, is_word};
use super::operators::{apply, integer, precedence};

const MAX_DEPTH: usize = 64;

/// `None` if it is malformed, or may wrap round in unsigned arithmetic.
pub(super) fn holds(tokens: &[Token]) -> Option<bool> {
    let mut parser = Parser { tokens, next: 0, has_negative: false };
    let value = parser.choice(0)?;
    let is_unsigned =
        |token: &Token| integer(token).is_some_and(|value| value < 0 || token.contains(['u', 'U']));
    let may_wrap = parser.has_negative && tokens.iter().any(is_unsigned);
    (parser.next == tokens.len() && !may_wrap).then_some(value != 0)
}

/// The value that most compilers give a name, if they define it.
fn usual(name: &str) -> Option<i64> {
    match name {
        "__OPENCL_VERSION__" => Some(300),
        "__OPENCL_C_VERSION__" => Some(120),
        "cl_khr_fp64" | "cl_khr_byte_addressable_store" | "__ENDIAN_LITTLE__" | "__IMAGE_SUPPORT__" => {
            Some(1)
        }
        "__clang__" | "__LINE__" | "__COUNTER__" | "__FILE__" => Some(1),
        _ if name.starts_with("cl_khr_") && name.ends_with("_atomics") => Some(1),
        _ if name.starts_with("CL_VERSION_") => {
            let digits = name.strip_prefix("CL_VERSION_")?.replace('_', "");
            digits.parse::<i64>().ok().map(|version| version % 100 * 10)
        }
        _ => builtins::is_constant(name).then_some(1),
    }
}

struct Parser<'t> {
    tokens: &'t [Token],
    next: usize,
    /// Whether some operand so far was below zero, where signed and unsigned arithmetic differ.
    has_negative: bool,
}

impl<'t> Parser<'t> {
    fn take(&mut self) -> &'t str {
        self.next += 1;
        at(self.tokens, self.next - 1)
    }

    fn choice(&mut self, depth: usize) -> Option<i64> {
        let test = self.binary(0, depth)?;
        if at(self.tokens, self.next) != "?" {
            return Some(test);
        }
        self.take();
        let yes = self.choice(depth + 1).filter(|_| self.take() == ":")?;
        self.choice(depth + 1).map(|no| if test != 0 { yes } else { no })
    }

    fn binary(&mut self, loosest: usize, depth: usize) -> Option<i64> {
        let mut left = self.unary(depth)?;
        while let Some(level) = precedence(at(self.tokens, self.next)).filter(|&level| level >= loosest) {
            let operator = self.take();
            let right = self.binary(level + 1, depth + 1)?;
            self.has_negative |= left < 0 || right < 0;
            left = apply(operator, left, right).unwrap_or(0);
        }
        Some(left)
    }

    fn unary(&mut self, depth: usize) -> Option<i64> {
        match self.take() {
            _ if depth > MAX_DEPTH => None,
            "!" => self.unary(depth + 1).map(|value| (value == 0).into()),
            "~" => self.unary(depth + 1).map(|value| !value),
            "-" => self.unary(depth + 1).map(i64::wrapping_neg),
            "+" => self.unary(depth + 1),
            "(" => self.choice(depth + 1).filter(|_| self.take() == ")"),
            "defined" => Some(usual(self.take()).is_some().into()),
            name if is_word(name) => Some(usual(name).unwrap_or(0)),
            number => integer(number),
        }
    }
}
