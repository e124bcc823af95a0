//! Lists of buffers, such as the levels of a pyramid. One entry with a `count` declares `name[0]`, `name[1]`
//! and so on, and an expression in brackets picks among them.

use super::lowering::{Lowering, Meaning};
use crate::file::error::{Outcome, fail};
use crate::file::expr;
use crate::file::syntax::Num;
use crate::graph::BufferIndex;

impl Lowering<'_> {
    /// Whether `text` names a buffer, as against being an expression for a number.
    pub(super) fn names_buffer(&self, text: &str) -> bool {
        match self.names.get(text) {
            Some(meaning) => matches!(meaning, Meaning::Buffer(_) | Meaning::Buffers(_)),
            None => self.list_before_bracket(text).is_some() && text.trim_end().ends_with(']'),
        }
    }

    /// The buffer that `text` picks from a list, or `None` if it starts with no list's name.
    pub(super) fn member(&self, text: &str) -> Option<Outcome<BufferIndex>> {
        let (name, meaning) = self.list_before_bracket(text)?;
        let pick = || {
            let Meaning::Buffers(members) = meaning else {
                return fail(format!("`{name}` is not declared yet; lists come last, in the order written"));
            };
            let inside = text.split_once('[').and_then(|(_, rest)| rest.trim_end().strip_suffix(']'));
            let Some(inside) = inside else { return fail(format!("`{text:.80}` lacks its `]`")) };
            let position = self.size(&Num::Text(inside.into()))?;
            let missing =
                || format!("`{name}` has {} buffers, so there is no `{name}[{position}]`", members.len());
            Ok(*members.get(position).ok_or_else(missing)?)
        };
        Some(pick())
    }

    fn list_before_bracket<'t>(&self, text: &'t str) -> Option<(&'t str, &Meaning<'_>)> {
        let name = text.split_once('[')?.0;
        match self.names.get(name).or_else(|| self.names.get(expr::lone_name(name)?))? {
            meaning @ (Meaning::Buffers(_) | Meaning::Undeclared) => Some((name, meaning)),
            _ => None,
        }
    }

    /// `path` with the value of each expression in braces.
    pub(super) fn fill_in(&self, mut path: &str) -> Outcome<String> {
        let mut filled = String::new();
        while let Some((before, rest)) = path.split_once('{') {
            let Some((expression, after)) = rest.split_once('}') else {
                return fail("a `{` is never closed");
            };
            filled += &format!("{before}{}", self.constant(&Num::Text(expression.into()))?);
            path = after;
        }
        Ok(filled + path)
    }
}
