//! Reads arithmetic expressions into terms, folding whatever is constant.

use super::error::{Fault, Outcome, fail, over_limit};
use super::limits;
use crate::graph::{Binary, BufferId, Comparison, Symbol, Term, Unary};
use crate::types::{Number, did_you_mean};

const FUNCTIONS: [&str; 11] =
    ["abs", "floor", "ceil", "min", "max", "round_up", "pow", "log2", "sqrt", "extent", "value"];

/// The symbols of two characters. `<<` is one only so that an error can say what to write instead.
const PAIRS: [&str; 7] = ["<=", ">=", "==", "!=", "&&", "||", "<<"];

/// What the names in an expression stand for.
pub(super) trait Meanings {
    fn value(&self, name: &str) -> Outcome<Term>;
    /// The length of `buffer` along an axis, or that of one of its tiles.
    fn extent(&self, buffer: &str, axis: usize, tile: Option<usize>) -> Outcome<usize>;
    /// The buffer that a `value` reads.
    fn source(&self, buffer: &str) -> Outcome<BufferId>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token<'a> {
    Number(&'a str),
    Name(&'a str),
    Symbol(&'a str),
    End,
}

fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn continues_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

/// Whether `name` can stand in an expression without backquotes.
pub(super) fn is_plain_name(name: &str) -> bool {
    name.starts_with(starts_name) && name.chars().all(continues_name)
}

/// Takes the first token off `rest`.
fn next<'a>(rest: &mut &'a str) -> Token<'a> {
    let text = rest.trim_start();
    let Some(first) = text.chars().next() else { return Token::End };
    let word = |from: usize| text[from..].find(|c| !continues_name(c)).map_or(text.len(), |end| from + end);
    let (token, end) = match first {
        '0'..='9' | '.' => {
            let mut end = word(0);
            if text[..end].ends_with(['e', 'E'])
                && !text.starts_with("0x")
                && text[end..].starts_with(['+', '-'])
            {
                end = word(end + 1);
            }
            (Token::Number(&text[..end]), end)
        }
        '`' => match text[1..].split_once('`') {
            Some((name, _)) => (Token::Name(name), name.len() + 2),
            None => (Token::Symbol("`"), 1),
        },
        _ if starts_name(first) => (Token::Name(&text[..word(0)]), word(0)),
        _ => {
            let end = if PAIRS.iter().any(|pair| text.starts_with(pair)) { 2 } else { first.len_utf8() };
            (Token::Symbol(&text[..end]), end)
        }
    };
    *rest = &text[end..];
    token
}

/// Calls `visit` with each name of a value in `text`, and whether it is inside an `extent` or brackets.
pub(super) fn for_each_name<'a>(mut text: &'a str, mut visit: impl FnMut(&'a str, bool)) {
    // Parentheses and brackets that are open inside the outermost of those, counting its own.
    let mut depth = 0usize;
    loop {
        match next(&mut text) {
            Token::End => return,
            Token::Name("extent") if depth == 0 && text.trim_start().starts_with('(') => {
                (_, depth) = (next(&mut text), 1);
            }
            Token::Name("value") if text.trim_start().starts_with('(') => {
                // Past the parenthesis and the buffer's name.
                (_, _) = (next(&mut text), next(&mut text));
                depth += usize::from(depth > 0);
            }
            Token::Name(_) if text.trim_start().starts_with('(') => {}
            Token::Name(name) => visit(name, depth > 0),
            Token::Symbol("(") if depth > 0 => depth += 1,
            Token::Symbol("[") => depth += 1,
            Token::Symbol(")" | "]") => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
}

/// The whole numbers that `text` is written with.
pub(super) fn whole_numbers(mut text: &str) -> Vec<usize> {
    let mut numbers = Vec::new();
    loop {
        match next(&mut text) {
            Token::End => return numbers,
            Token::Number(digits) => numbers.extend(digits.parse::<usize>()),
            _ => {}
        }
    }
}

/// Whether `text` has a `value(..)` of its own, rather than through a param.
pub(super) fn mentions_value(mut text: &str) -> bool {
    loop {
        match next(&mut text) {
            Token::End => return false,
            Token::Name("value") if text.trim_start().starts_with('(') => return true,
            _ => {}
        }
    }
}

/// The name that is all of `text`.
pub(super) fn lone_name(mut text: &str) -> Option<&str> {
    match (next(&mut text), next(&mut text)) {
        (Token::Name(name), Token::End) => Some(name),
        _ => None,
    }
}

/// The parts of `text` between the commas that no parenthesis holds.
pub(super) fn split_list(text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut rest = text;
    let mut depth = 0usize;
    loop {
        match next(&mut rest) {
            Token::End => break,
            Token::Symbol("(") => depth += 1,
            Token::Symbol(")") => depth = depth.saturating_sub(1),
            Token::Symbol(",") if depth == 0 => {
                let after = text.len() - rest.len();
                parts.push(&text[start..after - 1]);
                start = after;
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

pub(super) fn parse(text: &str, meanings: &dyn Meanings) -> Outcome<Term> {
    let mut parser =
        Parser { text, rest: text, token: Token::End, meanings, depth: 0, leaves: 0, is_ignored: false };
    parser.advance();
    let term = parser.either()?;
    parser.expect(Token::End, "an operator")?;
    Ok(term)
}

/// Refuses an expression that would be past a limit, whatever its names stand for.
pub(super) fn check(text: &str) -> Result<(), String> {
    struct Anything;
    impl Meanings for Anything {
        fn value(&self, _: &str) -> Outcome<Term> {
            Ok(Term::Param { graph: 0, index: 0 })
        }

        fn extent(&self, _: &str, _: usize, _: Option<usize>) -> Outcome<usize> {
            Ok(1)
        }

        fn source(&self, _: &str) -> Outcome<BufferId> {
            Ok(BufferId::PLACEHOLDER)
        }
    }
    parse(text, &Anything).map(drop).map_err(Fault::into_message)
}

/// The value of a term that sets a size, position or other part of the graph's structure.
pub(super) fn constant(term: &Term) -> Outcome<Number> {
    match term {
        Term::Number(number) => Ok(*number),
        _ if term.reads_buffers() => {
            fail("this must be known when the graph is planned, so it cannot use a buffer's `value`")
        }
        _ => fail("this must be known when the graph is planned, so it cannot use the index of a `while`"),
    }
}

/// A number as a size or position.
pub(super) fn size(number: Number) -> Outcome<usize> {
    match number.to_int().map(usize::try_from) {
        Some(Ok(size)) => Ok(size),
        _ if number.to_f64() < 0.0 => fail(format!("{number} is negative, but a size or position is needed")),
        _ if number.to_f64() > 1e18 => fail(format!("{number} is too large for a size or position")),
        _ => fail(format!("{number} is not a whole number; round it with `floor` or `ceil`")),
    }
}

/// How much of [`limits::EXPRESSION_TERMS`] a term takes.
fn leaves(term: &Term) -> usize {
    term.symbols().filter(|symbol| !matches!(symbol, Symbol::Binary(_))).count()
}

pub(super) fn too_many_terms() -> String {
    format!("the expression has more than the limit of {} terms", limits::EXPRESSION_TERMS)
}

fn literal(text: &str) -> Option<Number> {
    let digits = if text.contains('_') { text.replace('_', "").into() } else { std::borrow::Cow::from(text) };
    match digits.strip_prefix("0x") {
        Some(hex) => i128::from_str_radix(hex, 16).ok().map(Number::Int),
        None => (digits.parse().ok().map(Number::Int))
            .or_else(|| digits.parse().ok().filter(|value: &f64| value.is_finite()).map(Number::Float)),
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    token: Token<'a>,
    meanings: &'a dyn Meanings,
    depth: usize,
    leaves: usize,
    /// Whether the left side of a `&&` or `||` has decided already, so that nothing here is worked out.
    is_ignored: bool,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) {
        self.token = next(&mut self.rest);
    }

    fn take(&mut self, symbol: &str) -> bool {
        let found = self.token == Token::Symbol(symbol);
        if found {
            self.advance();
        }
        found
    }

    fn unexpected<T>(&self, wanted: &str) -> Outcome<T> {
        let found = match self.token {
            Token::Number(text) | Token::Name(text) => format!("`{text:.40}`"),
            Token::Symbol(symbol @ ("^" | "<<")) => format!("`{symbol}`; a power is written `pow(2, k)`"),
            Token::Symbol(symbol @ ("=" | "&" | "|")) => {
                format!("`{symbol}`; did you mean `{symbol}{symbol}`?")
            }
            Token::Symbol("!") => "`!`; a negation is written `x == 0`".into(),
            Token::Symbol(symbol) => format!("`{symbol}`"),
            Token::End => "its end".into(),
        };
        fail(format!("in the expression `{:.80}`, expected {wanted} but found {found}", self.text))
    }

    fn expect(&mut self, token: Token<'_>, wanted: &str) -> Outcome {
        if self.token != token {
            return self.unexpected(wanted);
        }
        self.advance();
        Ok(())
    }

    /// Reads operands of `operand` joined by any of `operators`, from the left.
    fn chain(
        &mut self,
        operators: &[(&str, Binary)],
        operand: fn(&mut Self) -> Outcome<Term>,
    ) -> Outcome<Term> {
        let mut term = operand(self)?;
        while let Some(&(_, op)) = operators.iter().find(|(symbol, _)| self.take(symbol)) {
            let decided = if let Term::Number(left) = term { op.decided_by(left) } else { None };
            let was_ignored = self.is_ignored;
            self.is_ignored |= decided.is_some();
            let right = operand(self)?;
            self.is_ignored = was_ignored;
            term = decided.map_or_else(|| self.binary(op, term, right), |value| Ok(Term::Number(value)))?;
        }
        Ok(term)
    }

    fn either(&mut self) -> Outcome<Term> {
        self.chain(&[("||", Binary::Or)], Self::both)
    }

    fn both(&mut self) -> Outcome<Term> {
        self.chain(&[("&&", Binary::And)], Self::comparison)
    }

    fn comparison(&mut self) -> Outcome<Term> {
        let left = self.sum()?;
        let Some(comparison) = self.take_comparison() else { return Ok(left) };
        let right = self.sum()?;
        if self.take_comparison().is_some() {
            return fail(format!(
                "in the expression `{:.80}`, two comparisons need a `&&` between them",
                self.text
            ));
        }
        self.binary(Binary::Compare(comparison), left, right)
    }

    fn take_comparison(&mut self) -> Option<Comparison> {
        Comparison::ALL.into_iter().find(|comparison| self.take(comparison.sign()))
    }

    fn sum(&mut self) -> Outcome<Term> {
        self.chain(&[("+", Binary::Add), ("-", Binary::Subtract)], Self::product)
    }

    fn product(&mut self) -> Outcome<Term> {
        self.chain(&[("*", Binary::Multiply), ("/", Binary::Divide), ("%", Binary::Remainder)], Self::factor)
    }

    fn factor(&mut self) -> Outcome<Term> {
        if self.depth > limits::EXPRESSION_DEPTH {
            return over_limit(format!(
                "the expression nests deeper than the limit of {}",
                limits::EXPRESSION_DEPTH
            ));
        }
        self.depth += 1;
        let token = self.token;
        let term = match token {
            _ if self.take("-") => {
                let operand = self.factor()?;
                self.unary(Unary::Negate, operand)?
            }
            _ if self.take("+") => self.factor()?,
            _ if self.take("(") => {
                let term = self.either()?;
                self.expect(Token::Symbol(")"), "`)`")?;
                term
            }
            Token::Number(text) => {
                let Some(number) = literal(text) else { return self.unexpected("a number") };
                self.advance();
                self.count(Term::Number(number))?
            }
            Token::Name(name) => {
                self.advance();
                match self.take("(") {
                    true => self.call(name)?,
                    false => self.count(self.meanings.value(name)?)?,
                }
            }
            _ => return self.unexpected("a number or a name"),
        };
        self.depth -= 1;
        Ok(term)
    }

    fn count(&mut self, term: Term) -> Outcome<Term> {
        self.leaves += leaves(&term);
        if self.leaves > limits::EXPRESSION_TERMS {
            return over_limit(too_many_terms());
        }
        Ok(term)
    }

    /// Reads what follows the `(` of a function.
    fn call(&mut self, function: &str) -> Outcome<Term> {
        if !FUNCTIONS.contains(&function) {
            let hint = Some(did_you_mean(function, FUNCTIONS)).filter(|hint| !hint.is_empty());
            let hint = hint.unwrap_or_else(|| format!("; the functions are {}", FUNCTIONS.join(", ")));
            return fail(format!("there is no function named `{function:.40}`{hint}"));
        }
        if function == "value" {
            return self.element();
        }
        let mut buffer = String::new();
        if function == "extent" {
            buffer = self.buffer_name()?;
            self.expect(Token::Symbol(","), "`,`")?;
        }
        let (first, mut rest) = (self.either()?, Vec::new());
        while self.take(",") {
            rest.push(self.either()?);
        }
        self.expect(Token::Symbol(")"), "`,` or `)`")?;
        let op = match (function, rest.len()) {
            ("abs", 0) => return self.unary(Unary::Abs, first),
            ("floor", 0) => return self.unary(Unary::Floor, first),
            ("ceil", 0) => return self.unary(Unary::Ceil, first),
            ("sqrt", 0) => return self.unary(Unary::Sqrt, first),
            ("log2", 0) => return self.unary(Unary::Log2, first),
            ("pow", 1) => Binary::Power,
            ("min", 1..) => Binary::Min,
            ("max", 1..) => Binary::Max,
            ("round_up", 1) => Binary::RoundUp,
            ("extent", 0 | 1) if self.is_ignored => return Ok(first),
            ("extent", 0 | 1) => {
                let index = |term| size(constant(term)?);
                let extent =
                    self.meanings.extent(&buffer, index(&first)?, rest.first().map(index).transpose()?)?;
                return Ok(Term::Number(extent.into()));
            }
            ("pow", _) => return fail("`pow` takes a value and an exponent"),
            ("abs" | "floor" | "ceil" | "sqrt" | "log2", _) => {
                return fail(format!("`{function}` takes one value"));
            }
            ("round_up", _) => return fail("`round_up` takes a value and a multiple"),
            ("extent", _) => return fail("`extent` takes a buffer, an axis and a tile's index along it"),
            _ => return fail(format!("`{function}` takes two values or more")),
        };
        rest.into_iter().try_fold(first, |left, right| self.binary(op, left, right))
    }

    /// Reads a name, and any position in brackets after it, which it works out.
    fn buffer_name(&mut self) -> Outcome<String> {
        let Token::Name(name) = self.token else { return self.unexpected("a buffer's name") };
        self.advance();
        if !self.take("[") {
            return Ok(name.to_owned());
        }
        let position = self.either()?;
        self.expect(Token::Symbol("]"), "`]`")?;
        let position = if self.is_ignored { 0 } else { size(constant(&position)?)? };
        Ok(format!("{name}[{position}]"))
    }

    /// Reads what follows `value(`.
    fn element(&mut self) -> Outcome<Term> {
        let name = self.buffer_name()?;
        let buffer = self.meanings.source(&name)?;
        let index = if self.take(",") { self.either()? } else { self.count(Term::Number(0.into()))? };
        if self.token == Token::Symbol(",") {
            return fail("`value` takes a buffer and one index, which counts its elements flat");
        }
        self.expect(Token::Symbol(")"), "`)`")?;
        Ok(Term::element(buffer, index))
    }

    fn unary(&self, op: Unary, term: Term) -> Outcome<Term> {
        Ok(match term {
            Term::Number(number) if !self.is_ignored => Term::Number(op.apply(number)?),
            term => Term::unary(op, term),
        })
    }

    fn binary(&self, op: Binary, left: Term, right: Term) -> Outcome<Term> {
        Ok(match (left, right) {
            (Term::Number(left), Term::Number(right)) if !self.is_ignored => match op.apply(left, right)? {
                // It has no negation, so it could not be written back.
                Number::Int(i128::MIN) => return fail(format!("arithmetic on {left} and {right} overflows")),
                value => Term::Number(value),
            },
            (left, right) => Term::binary(op, left, right),
        })
    }
}
