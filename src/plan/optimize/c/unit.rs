//! Cuts a preprocessed program into its top-level items, and finds which of them use which.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Reason;
use super::lex::{Token, at, is_word, list, outer, skip};
use super::preprocess::preprocess;
use crate::types::{ElementType, Source, SourceFile};

/// One program.
pub(in crate::plan::optimize) struct Unit {
    /// The compiler's options, less those that the preprocessor has dealt with.
    pub options: String,
    pub(super) assumptions: Vec<String>,
    pub(super) items: Vec<Item>,
    /// The items that declare each name.
    pub(super) names: FxHashMap<Token, Vec<usize>>,
}

/// A function, prototype, type, variable or pragma.
pub(super) struct Item {
    pub tokens: Vec<Token>,
    pub function: Option<Function>,
}

/// Indices into an item's tokens.
pub(super) struct Function {
    pub name: usize,
    pub parameters: Vec<Range<usize>>,
    /// Between the braces. `None` for a prototype.
    pub body: Option<Range<usize>>,
}

impl Unit {
    /// `files` is the source and then its headers, or nothing if they were not read.
    pub fn new(source: &Source, files: &[SourceFile]) -> Result<Self, Reason> {
        let text = preprocess(source, files)?;
        let reserved = |token: &&Token| token.starts_with("clflow_") || token.contains("overloadable");
        if let Some(word) = text.tokens.iter().find(reserved) {
            return Err(format!("its program uses the name `{word}`"));
        }
        let (mut items, mut names, mut rest) = (Vec::new(), FxHashMap::<_, Vec<_>>::default(), &*text.tokens);
        while !rest.is_empty() {
            let item = Item::first(rest);
            rest = &rest[item.tokens.len()..];
            item.declared().into_iter().for_each(|name| names.entry(name).or_default().push(items.len()));
            items.push(item);
        }
        Ok(Self { options: text.options, assumptions: text.assumptions, items, names })
    }

    /// The item that defines a function.
    pub(super) fn definition(&self, name: &str) -> Option<(usize, &Function)> {
        let function = |&item: &usize| Some((item, self.items[item].function.as_ref()?));
        self.names.get(name)?.iter().filter_map(function).find(|(_, function)| function.body.is_some())
    }

    /// The items that those in `from` use, directly or not.
    pub(super) fn used_by(&self, from: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let (mut seen, mut stack) = (BTreeSet::new(), Vec::from_iter(from));
        while let Some(index) = stack.pop() {
            let item = &self.items[index];
            let own = item.function.as_ref().map(|function| &item.tokens[function.name]);
            let named = item.tokens.iter().filter(|&token| Some(token) != own);
            let items = named.filter_map(|token| self.names.get(token)).flatten();
            stack.extend(items.filter(|&&item| seen.insert(item)));
        }
        seen
    }

    /// The element type and vector width that these words name, through any typedefs.
    pub(super) fn element(&self, words: &[Token]) -> Option<(ElementType, usize)> {
        let mut words = words;
        for _ in 0..16 {
            let plain: Vec<_> = words.iter().filter(|word| is_word(word) && !is_qualifier(word)).collect();
            let Some(items) = self.names.get(&**plain.first()?) else {
                let words: Vec<&str> = plain.iter().map(|word| &***word).collect();
                let type_name = if words == ["unsigned"] { "uint".into() } else { words.join(" ") };
                return ElementType::parse_c_type(&type_name);
            };
            words = match &self.items[items[0]].tokens[..] {
                [first, kind @ .., _, _]
                    if &**first == "typedef" && kind.iter().all(|word| is_word(word)) =>
                {
                    kind
                }
                _ => return None,
            };
        }
        None
    }
}

fn is_qualifier(word: &str) -> bool {
    matches!(word.trim_matches('_'), "const" | "volatile" | "restrict" | "global" | "constant" | "private")
}

impl Item {
    fn first(tokens: &[Token]) -> Self {
        let (mut function, mut is_data, mut end) = (None::<Function>, false, tokens.len());
        for index in outer(tokens, 0..tokens.len()) {
            let inside = || index + 1..(skip(tokens, index) - 1).max(index + 1);
            match (at(tokens, index), &mut function) {
                ("typedef" | "=", _) => is_data = true,
                ("(", None) if !is_data && index > 0 && is_word(&tokens[index - 1]) => {
                    let mut parameters = list(tokens, inside());
                    parameters.retain(|each| !each.is_empty() && tokens[each.clone()].concat() != "void");
                    function = Some(Function { name: index - 1, parameters, body: None });
                }
                ("{", Some(function)) => {
                    (function.body, end) = (Some(inside()), skip(tokens, index));
                    break;
                }
                (token, _) if token == ";" || index == 0 && token.starts_with('#') => {
                    end = index + 1;
                    break;
                }
                _ => {}
            }
        }
        Self { tokens: tokens[..end].to_vec(), function }
    }

    /// Whether something that is no function takes memory, rather than only naming a type.
    pub fn is_variable(&self) -> bool {
        let words: Vec<_> =
            outer(&self.tokens, 0..self.tokens.len()).map(|index| &*self.tokens[index]).collect();
        let is_type = matches!(
            words[..],
            ["struct" | "union" | "enum", _, ";"] | ["struct" | "union" | "enum", _, "{", ";"]
        );
        !is_type && !words.contains(&"typedef")
    }

    /// The names that it gives to functions, types, variables and constants of enums.
    fn declared(&self) -> Vec<Token> {
        let tokens = &self.tokens;
        if let Some(function) = &self.function {
            return vec![tokens[function.name].clone()];
        }
        let mut names = Vec::new();
        for declarator in list(tokens, 0..tokens.len()) {
            let head: Vec<_> =
                outer(tokens, declarator).take_while(|&index| at(tokens, index) != "=").collect();
            for (position, &index) in head.iter().enumerate() {
                let next = head.get(position + 1).map_or(";", |&next| at(tokens, next));
                let tag = matches!(at(tokens, index), "struct" | "union" | "enum");
                if is_word(&tokens[index]) && !tag && matches!(next, ";" | "[" | "{") {
                    names.push(tokens[index].clone());
                }
            }
        }
        for index in (0..tokens.len()).filter(|&index| at(tokens, index) == "enum") {
            if let Some(open) = (index + 1..index + 3).find(|&open| at(tokens, open) == "{") {
                let constants = list(tokens, open + 1..skip(tokens, open) - 1).into_iter();
                names
                    .extend(constants.filter(|each| !each.is_empty()).map(|each| tokens[each.start].clone()));
            }
        }
        names
    }
}
