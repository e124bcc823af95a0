//! Looks up the names that a DAG file defines.

use std::collections::HashMap;
use std::fmt::Display;

use super::error::Fault;
use crate::types::did_you_mean;

/// Distinct names of one kind of thing, numbered in order.
pub(super) struct Names<'a> {
    kind: &'static str,
    all: Vec<&'a str>,
    index: HashMap<&'a str, usize>,
}

impl<'a> Names<'a> {
    pub fn new(kind: &'static str, names: impl IntoIterator<Item = &'a String>) -> Result<Self, Fault> {
        let all: Vec<_> = names.into_iter().map(String::as_str).collect();
        let mut index = HashMap::with_capacity(all.len());
        match all.iter().enumerate().find(|&(at, &name)| index.insert(name, at).is_some()) {
            Some((_, name)) => Err(Fault::Content(format!("{kind} `{name}` is defined twice; rename one"))),
            None => Ok(Self { kind, all, index }),
        }
    }

    /// Like [`Names::new`], for the processors, of which there must be some.
    pub fn of_processors(names: impl IntoIterator<Item = &'a String>) -> Result<Self, Fault> {
        let names = Self::new("processor", names)?;
        if names.all.is_empty() {
            return Err(Fault::Content("there are no processors; give at least one".into()));
        }
        Ok(names)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.index.contains_key(name)
    }

    /// The number of `name`, which `user` refers to.
    pub fn find(&self, name: &str, user: impl Display) -> Result<usize, Fault> {
        self.index.get(name).copied().ok_or_else(|| {
            let hint = did_you_mean(name, &self.all);
            Fault::Content(format!("{user} names the {} `{name}`, which is not defined{hint}", self.kind))
        })
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.all.iter().map(|&name| name.into()).collect()
    }
}
