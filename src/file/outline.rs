//! Where each value of a graph file is in its text. Built only to place an error.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::value::RawValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::Step;
use super::syntax::Node;

/// Deeper than any file that parses.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Outline {
    /// Its bytes in the text. For a table under a header, the header's.
    pub span: Range<usize>,
    /// Where its key starts, or else where it does.
    start: usize,
    children: Vec<(Step, Outline)>,
}

impl Outline {
    pub fn of_toml(text: &str) -> Option<Self> {
        DeTable::parse(text).ok().map(|table| Self { children: entries(table.get_ref()), ..Self::default() })
    }

    pub fn of_json(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().map(|value| json(text, value, 0))
    }

    pub fn get(&self, step: &Step) -> Option<&Self> {
        match step {
            Step::FirstOf(keys) => keys.iter().find_map(|key| self.get(&key.as_str().into())),
            _ => self.children.iter().find(|(own, _)| own == step).map(|(_, child)| child),
        }
    }

    /// The keys and items that lead from the top to the node with this ordinal.
    pub fn path_to_node(&self, ordinal: u32) -> Vec<Step> {
        fn search(holder: &Outline, keys: &[&str], left: &mut u32) -> Option<Vec<Step>> {
            for &key in keys {
                for (item, node) in holder.get(&key.into()).into_iter().flat_map(|list| &list.children) {
                    let inside = match left.checked_sub(1) {
                        None => Some(Vec::new()),
                        Some(fewer) => {
                            *left = fewer;
                            search(node, &Node::BODIES, left)
                        }
                    };
                    if let Some(inside) = inside {
                        return Some([key.into(), item.clone()].into_iter().chain(inside).collect());
                    }
                }
            }
            None
        }
        search(self, &["nodes"], &mut { ordinal }).unwrap_or_default()
    }

    /// The steps to the innermost value whose key or text holds byte `offset`.
    pub fn path_to_offset(&self, offset: usize) -> Option<Vec<Step>> {
        let inside = self.children.iter().find_map(|(step, child)| {
            Some([step.clone()].into_iter().chain(child.path_to_offset(offset)?).collect())
        });
        inside.or_else(|| (self.start..self.span.end).contains(&offset).then(Vec::new))
    }
}

fn entries(table: &DeTable<'_>) -> Vec<(Step, Outline)> {
    let entry = |(key, value): (&Spanned<toml::de::DeString<'_>>, _)| {
        let value = item(value);
        (Step::Key(key.get_ref().to_string()), Outline { start: key.span().start.min(value.start), ..value })
    };
    table.iter().map(entry).collect()
}

fn item(value: &Spanned<DeValue<'_>>) -> Outline {
    let children = match value.get_ref() {
        DeValue::Table(table) => entries(table),
        DeValue::Array(list) => list.iter().enumerate().map(|(at, each)| (at.into(), item(each))).collect(),
        _ => Vec::new(),
    };
    Outline { span: value.span(), start: value.span().start, children }
}

fn json(text: &str, value: &RawValue, depth: usize) -> Outline {
    let own = value.get();
    let children: Vec<(Step, &RawValue)> = match own.as_bytes().first().filter(|_| depth < MAX_DEPTH) {
        Some(b'{') => {
            let table: BTreeMap<String, _> = serde_json::from_str(own).unwrap_or_default();
            table.into_iter().map(|(key, value)| (Step::Key(key), value)).collect()
        }
        Some(b'[') => {
            (0..).map(Step::Item).zip(serde_json::from_str::<Vec<_>>(own).unwrap_or_default()).collect()
        }
        _ => Vec::new(),
    };
    let start = own.as_ptr().addr() - text.as_ptr().addr();
    let children = children.into_iter().map(|(step, child)| (step, json(text, child, depth + 1))).collect();
    Outline { span: start..start + own.len(), start, children }
}
