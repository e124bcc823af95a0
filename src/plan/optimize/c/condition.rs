//! Evaluates the condition of an `#if` whose macros are expanded.
//!
//! What the compiler predefines is not known here, so it is guessed. The generated program repeats each
//! condition for the compiler to confirm, so a wrong answer fails that build and changes no result.

use super::lex::{Token, at, is_word};

const MAX_DEPTH: usize = 64;

/// Binary operators, loosest first.
const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

pub(super) fn holds(tokens: &[Token]) -> Option<bool> {
    let mut parser = Parser { tokens, next: 0 };
    let value = parser.choice(0)?;
    (parser.next == tokens.len()).then_some(value != 0)
}

/// The value that most compilers give a name, if they define it.
fn usual(name: &str) -> Option<i64> {
    match name {
        "__OPENCL_VERSION__" => Some(300),
        "__OPENCL_C_VERSION__" => Some(120),
        "cl_khr_fp64" | "cl_khr_byte_addressable_store" | "__ENDIAN_LITTLE__" | "__IMAGE_SUPPORT__" => {
            Some(1)
        }
        "__clang__" | "true" | "NULL" | "M_PI" | "M_PI_F" | "INFINITY" | "FLT_MAX" | "INT_MAX" => Some(1),
        _ if name.starts_with("cl_khr_") && name.ends_with("_atomics") => Some(1),
        _ => name
            .strip_prefix("CL_VERSION_")?
            .replace('_', "")
            .parse()
            .ok()
            .map(|version: i64| version % 100 * 10),
    }
}

struct Parser<'t> {
    tokens: &'t [Token],
    next: usize,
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
        let mut a = self.unary(depth)?;
        while let Some(level) =
            (loosest..LEVELS.len()).find(|&level| LEVELS[level].contains(&at(self.tokens, self.next)))
        {
            let (operator, b) = (self.take(), self.binary(level + 1, depth + 1)?);
            a = match operator {
                "||" => (a != 0 || b != 0).into(),
                "&&" => (a != 0 && b != 0).into(),
                "|" => a | b,
                "^" => a ^ b,
                "&" => a & b,
                "==" => (a == b).into(),
                "!=" => (a != b).into(),
                "<" => (a < b).into(),
                ">" => (a > b).into(),
                "<=" => (a <= b).into(),
                ">=" => (a >= b).into(),
                "<<" => a.wrapping_shl(b as u32),
                ">>" => a.wrapping_shr(b as u32),
                "+" => a.wrapping_add(b),
                "-" => a.wrapping_sub(b),
                "*" => a.wrapping_mul(b),
                "/" => a.checked_div(b).unwrap_or(0),
                _ => a.checked_rem(b).unwrap_or(0),
            };
        }
        Some(a)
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
            number => {
                let digits = number.trim_end_matches(['u', 'U', 'l', 'L']).to_lowercase();
                match digits.strip_prefix("0x") {
                    Some(hex) => u64::from_str_radix(hex, 16),
                    None => u64::from_str_radix(&digits, if digits.starts_with('0') { 8 } else { 10 }),
                }
                .ok()
                .map(|value| value as i64)
            }
        }
    }
}
