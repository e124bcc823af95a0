//! Reads arithmetic expressions into terms, folding whatever is constant.

use std::convert::Infallible;

use super::error::{Fault, Outcome, fail, over_limit};
use super::limits;
use crate::graph::{Binary, Operation, Symbol, Term, Unary};
use crate::types::{Number, did_you_mean};

const FUNCTIONS: [&str; 9] = ["floor", "ceil", "min", "max", "round_up", "pow", "log2", "sqrt", "extent"];

/// What the names in an expression stand for.
pub(super) trait Meanings {
    fn value(&self, name: &str) -> Outcome<Term>;
    /// The length of `buffer` along an axis, or that of one of its tiles.
    fn extent(&self, buffer: &str, axis: usize, tile: Option<usize>) -> Outcome<usize>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token<'a> {
    Number(&'a str),
    Name(&'a str),
    Symbol(char),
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
            None => (Token::Symbol(first), 1),
        },
        _ if starts_name(first) => (Token::Name(&text[..word(0)]), word(0)),
        _ => (Token::Symbol(first), first.len_utf8()),
    };
    *rest = &text[end..];
    token
}

/// Calls `visit` with each name of a value in `text`, and whether it is inside an `extent`.
pub(super) fn for_each_name<'a>(mut text: &'a str, mut visit: impl FnMut(&'a str, bool)) {
    // Parentheses that are open inside the outermost `extent`, counting its own.
    let mut depth = 0usize;
    loop {
        match next(&mut text) {
            Token::End => return,
            Token::Name("extent") if depth == 0 && text.trim_start().starts_with('(') => {
                (_, depth) = (next(&mut text), 1);
            }
            Token::Name(_) if text.trim_start().starts_with('(') => {}
            Token::Name(name) => visit(name, depth > 0),
            Token::Symbol('(') if depth > 0 => depth += 1,
            Token::Symbol(')') => depth = depth.saturating_sub(1),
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

pub(super) fn parse(text: &str, meanings: &dyn Meanings) -> Outcome<Term> {
    let mut parser = Parser { text, rest: text, token: Token::End, meanings, depth: 0, leaves: 0 };
    parser.advance();
    let term = parser.sum()?;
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
    }
    parse(text, &Anything).map(drop).map_err(|fault| match fault {
        Fault::Here { message, .. } => message,
        Fault::Placed(error) => error.to_string(),
    })
}

/// The value of a term that sets a size, position or other part of the graph's structure.
pub(super) fn constant(term: &Term) -> Outcome<Number> {
    match term {
        Term::Number(number) => Ok(*number),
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

fn too_many_terms() -> String {
    format!("the expression has more than the limit of {} terms", limits::EXPRESSION_TERMS)
}

fn unary(op: Unary, term: Term) -> Outcome<Term> {
    Ok(match term {
        Term::Number(number) => Term::Number(op.apply(number)?),
        term => Term::unary(op, term),
    })
}

fn binary(op: Binary, left: Term, right: Term) -> Outcome<Term> {
    Ok(match (left, right) {
        (Term::Number(left), Term::Number(right)) => match op.apply(left, right)? {
            // It has no negation, so it could not be written back.
            Number::Int(i128::MIN) => return fail(format!("arithmetic on {left} and {right} overflows")),
            value => Term::Number(value),
        },
        (left, right) => Term::binary(op, left, right),
    })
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
}

impl<'a> Parser<'a> {
    fn advance(&mut self) {
        self.token = next(&mut self.rest);
    }

    fn take(&mut self, symbol: char) -> bool {
        let found = self.token == Token::Symbol(symbol);
        if found {
            self.advance();
        }
        found
    }

    fn unexpected<T>(&self, wanted: &str) -> Outcome<T> {
        let found = match self.token {
            Token::Number(text) | Token::Name(text) => format!("`{text:.40}`"),
            Token::Symbol(symbol @ ('^' | '<')) => format!("`{symbol}`; a power is written `pow(2, k)`"),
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
        operators: &[(char, Binary)],
        operand: fn(&mut Self) -> Outcome<Term>,
    ) -> Outcome<Term> {
        let mut term = operand(self)?;
        while let Some(&(_, op)) = operators.iter().find(|(symbol, _)| self.take(*symbol)) {
            term = binary(op, term, operand(self)?)?;
        }
        Ok(term)
    }

    fn sum(&mut self) -> Outcome<Term> {
        self.chain(&[('+', Binary::Add), ('-', Binary::Subtract)], Self::product)
    }

    fn product(&mut self) -> Outcome<Term> {
        self.chain(&[('*', Binary::Multiply), ('/', Binary::Divide), ('%', Binary::Remainder)], Self::factor)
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
            _ if self.take('-') => unary(Unary::Negate, self.factor()?)?,
            _ if self.take('+') => self.factor()?,
            _ if self.take('(') => {
                let term = self.sum()?;
                self.expect(Token::Symbol(')'), "`)`")?;
                term
            }
            Token::Number(text) => {
                let Some(number) = literal(text) else { return self.unexpected("a number") };
                self.advance();
                self.count(Term::Number(number))?
            }
            Token::Name(name) => {
                self.advance();
                match self.take('(') {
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
        let mut buffer = "";
        if function == "extent" {
            let Token::Name(name) = self.token else { return self.unexpected("a buffer's name") };
            buffer = name;
            self.advance();
            self.expect(Token::Symbol(','), "`,`")?;
        }
        let (first, mut rest) = (self.sum()?, Vec::new());
        while self.take(',') {
            rest.push(self.sum()?);
        }
        self.expect(Token::Symbol(')'), "`,` or `)`")?;
        let op = match (function, rest.len()) {
            ("floor", 0) => return unary(Unary::Floor, first),
            ("ceil", 0) => return unary(Unary::Ceil, first),
            ("sqrt", 0) => return unary(Unary::Sqrt, first),
            ("log2", 0) => return unary(Unary::Log2, first),
            ("pow", 1) => Binary::Power,
            ("min", 1..) => Binary::Min,
            ("max", 1..) => Binary::Max,
            ("round_up", 1) => Binary::RoundUp,
            ("extent", 0 | 1) => {
                let index = |term| size(constant(term)?);
                let extent =
                    self.meanings.extent(buffer, index(&first)?, rest.first().map(index).transpose()?)?;
                return Ok(Term::Number(extent.into()));
            }
            ("pow", _) => return fail("`pow` takes a value and an exponent"),
            ("floor" | "ceil" | "sqrt" | "log2", _) => return fail(format!("`{function}` takes one value")),
            ("round_up", _) => return fail("`round_up` takes a value and a multiple"),
            ("extent", _) => return fail("`extent` takes a buffer, an axis and a tile's index along it"),
            _ => return fail(format!("`{function}` takes two values or more")),
        };
        rest.into_iter().try_fold(first, |left, right| binary(op, left, right))
    }
}

/// As [`print()`], but refuses a term that a file may not hold.
pub(super) fn print_checked(term: &Term, names: &[String]) -> Result<String, String> {
    // Printing a long chain takes quadratic time, so it is refused first.
    let operators = term.symbols().filter(|symbol| matches!(symbol, Symbol::Binary(_))).count();
    if operators >= limits::EXPRESSION_TERMS {
        return Err(too_many_terms());
    }
    let text = print(term, names);
    check(&text).map(|()| text)
}

/// How tightly the outermost operator of some text binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Strength {
    Sum,
    Product,
    Atom,
}

struct Printed {
    text: String,
    strength: Strength,
}

impl Printed {
    fn atom(text: String) -> Self {
        Self { text, strength: Strength::Atom }
    }

    fn bracketed_if(self, needed: bool) -> String {
        if needed { format!("({})", self.text) } else { self.text }
    }

    fn unary(op: Unary, operand: Self) -> Self {
        let function = match op {
            Unary::Negate => {
                let is_weak = operand.strength < Strength::Atom;
                return Self::atom(format!("-{}", operand.bracketed_if(is_weak)));
            }
            Unary::Floor => "floor",
            Unary::Ceil => "ceil",
            Unary::Sqrt => "sqrt",
            Unary::Log2 => "log2",
        };
        Self::atom(format!("{function}({})", operand.text))
    }

    fn binary(op: Binary, left: Self, right: Self) -> Self {
        let call = |function| Self::atom(format!("{function}({}, {})", left.text, right.text));
        let (sign, strength) = match op {
            Binary::Add => ('+', Strength::Sum),
            Binary::Subtract => ('-', Strength::Sum),
            Binary::Multiply => ('*', Strength::Product),
            Binary::Divide => ('/', Strength::Product),
            Binary::Remainder => ('%', Strength::Product),
            Binary::Min => return call("min"),
            Binary::Max => return call("max"),
            Binary::RoundUp => return call("round_up"),
            Binary::Power => return call("pow"),
        };
        // Operators of one strength group from the left.
        let left_is_weak = left.strength < strength;
        let right_is_weak = right.strength <= strength;
        let text =
            format!("{} {sign} {}", left.bracketed_if(left_is_weak), right.bracketed_if(right_is_weak));
        Self { text, strength }
    }
}

/// Writes `term` so that [`parse`] reads it back, given the name of each param as it is to appear.
pub(super) fn print(term: &Term, names: &[String]) -> String {
    let Ok(printed) = term.fold::<_, Infallible>(|operation| {
        Ok(match operation {
            Operation::Number(number) => Printed::atom(number.to_string().to_lowercase()),
            Operation::Param(index) => Printed::atom(names[index as usize].clone()),
            Operation::Unary(op, operand) => Printed::unary(op, operand),
            Operation::Binary(op, left, right) => Printed::binary(op, left, right),
        })
    });
    printed.text
}
