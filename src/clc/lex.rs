//! Turns text into tokens, and tokens into text.

use std::sync::Arc;

use super::splice::Spliced;

/// A word, number, literal or operator, or a whole `#pragma` line.
pub(crate) type Token = Arc<str>;

const OPERATORS: [&str; 23] = [
    "<<=", ">>=", "...", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=",
    "/=", "%=", "&=", "|=", "^=", "##",
];

/// One logical line, without comments.
#[derive(Default)]
pub(super) struct Line {
    pub tokens: Vec<Token>,
    /// The line of the text that each starts on, counted from 1.
    pub numbers: Vec<u32>,
    /// Whether its fourth token touches the third, as in `#define f(`.
    pub tight: bool,
}

pub(super) fn lines(text: &str) -> Vec<Line> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let spliced = Spliced::new(&text);
    let mut line_ends = spliced.line_ends().into_iter().peekable();
    let mut number = 1;
    let mut lines = Vec::new();
    let mut line = Line::default();
    let mut rest = &*spliced.text;
    let mut follows_blank = false;
    while let Some(first) = rest.chars().next() {
        let blank = comment_length(rest).or(first.is_whitespace().then_some(first.len_utf8()));
        let length = blank.unwrap_or_else(|| token_length(rest, first));
        if first == '\n' {
            lines.push(std::mem::take(&mut line));
        } else if blank.is_none() {
            while line_ends.next_if(|&end| end <= spliced.text.len() - rest.len()).is_some() {
                number += 1;
            }
            line.tight |= line.tokens.len() == 3 && !follows_blank;
            line.tokens.push(rest[..length].into());
            line.numbers.push(number);
        }
        rest = &rest[length..];
        follows_blank = blank.is_some();
    }
    lines.push(line);
    lines
}

/// The length of the comment that `text` starts with, if it does.
pub(super) fn comment_length(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        return Some(text.find(['\n', '\r']).unwrap_or(text.len()));
    }
    let inside = text.strip_prefix("/*")?;
    Some(inside.find("*/").map_or(text.len(), |end| end + "/**/".len()))
}

/// The token that `text` starts with, or nothing if it is empty.
pub(super) fn first_token(text: &str) -> &str {
    &text[..text.chars().next().map_or(0, |first| token_length(text, first))]
}

fn token_length(text: &str, first: char) -> usize {
    let until = |ends: &mut dyn FnMut(char) -> bool| {
        text.char_indices().skip(1).find(|&(_, c)| ends(c)).map_or(text.len(), |(at, _)| at)
    };
    if first.is_ascii_digit() || first == '.' && text[1..].starts_with(|c: char| c.is_ascii_digit()) {
        let mut last = first;
        until(&mut |c| {
            let sign = matches!(c, '+' | '-') && matches!(last, 'e' | 'E' | 'p' | 'P');
            last = c;
            !(sign || c == '.' || in_word(c))
        })
    } else if in_word(first) {
        until(&mut |c| !in_word(c))
    } else if first == '"' || first == '\'' {
        let (mut escaped, mut closed) = (false, false);
        until(&mut |c| {
            let over = closed || c == '\n';
            closed = c == first && !escaped;
            escaped = c == '\\' && !escaped;
            over
        })
    } else {
        let may_go_on = text[first.len_utf8()..].starts_with(['=', '<', '>', '.', '+', '-', '&', '|', '#']);
        let longer = may_go_on.then(|| OPERATORS.iter().find(|operator| text.starts_with(**operator)));
        longer.flatten().map_or(first.len_utf8(), |operator| operator.len())
    }
}

fn in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// Whether a token is an identifier or a keyword.
pub(super) fn is_word(token: &str) -> bool {
    token.starts_with(|c: char| in_word(c) && !c.is_ascii_digit())
}

/// The token at `index`, or nothing.
pub(super) fn at(tokens: &[Token], index: usize) -> &str {
    tokens.get(index).map_or("", |token| token)
}

/// Lays tokens out a statement to a line.
pub(crate) fn print(tokens: &[Token], text: &mut String) {
    let (mut indent, mut parentheses, mut last) = (0_usize, 0, "");
    for (index, token) in tokens.iter().enumerate() {
        let (token, next) = (&**token, at(tokens, index + 1));
        indent = indent.saturating_sub(usize::from(token == "}"));
        if matches!(token.as_bytes()[0], b'#' | b'}') && !text.ends_with('\n') {
            text.push('\n');
        }
        let call = token == "(" && is_word(last) && !matches!(last, "if" | "for" | "while" | "return");
        if text.ends_with('\n') {
            text.push_str(&"    ".repeat(indent.min(16)));
        } else if !(call || matches!(token, "," | ";" | ")" | "[" | "]") || matches!(last, "(" | "[")) {
            text.push(' ');
        }
        text.push_str(token);
        indent += usize::from(token == "{");
        if !token.starts_with(['"', '\'']) {
            parentheses += token.matches('(').count() as i64 - token.matches(')').count() as i64;
        }
        let ends = matches!(token, ";" | "{") || token == "}" && !matches!(next, ";" | ",");
        if token.starts_with('#') || ends && parentheses == 0 {
            text.push('\n');
        }
        last = token;
    }
}
