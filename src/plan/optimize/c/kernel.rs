//! Finds out what a kernel does that matters to whoever calls it from another.

use std::ops::Range;

use super::lex::{Token, at, is_keyword, is_word, list, outer, skip};
use super::{Reason, Unit};
use crate::types::ElementType;

/// How much of its launch a kernel asks about. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::plan::optimize) enum Asks {
    GlobalId,
    /// The global size, offset or number of axes.
    Size,
    /// Anything about work-groups.
    Groups,
}

/// Each work-item function, what stands for it and its `(` in a copy, and what it asks.
pub(super) const QUERIES: [(&str, &str, Asks); 8] = [
    ("get_global_id", "clflow_axis(clflow_it->id, 0,", Asks::GlobalId),
    ("get_global_size", "clflow_axis(clflow_it->size, 1,", Asks::Size),
    ("get_global_offset", "clflow_axis(clflow_it->offset, 0,", Asks::Size),
    ("get_work_dim", "(clflow_it->axes", Asks::Size),
    ("get_local_id", "clflow_axis(clflow_it->local_id, 0,", Asks::Groups),
    ("get_local_size", "clflow_axis(clflow_it->local_size, 1,", Asks::Groups),
    ("get_group_id", "clflow_axis(clflow_it->group, 0,", Asks::Groups),
    ("get_num_groups", "clflow_axis(clflow_it->groups, 1,", Asks::Groups),
];

/// Where a parameter's data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::plan::optimize) enum Space {
    /// Behind a `global` pointer, or a `constant` one that the copy makes `global`.
    Global,
    Local,
    /// In the argument itself: a number, struct, image or sampler.
    Value,
}

pub(in crate::plan::optimize) struct Parameter {
    pub space: Space,
    /// The element type and vector width of the value or of what it points to.
    pub element: Option<(ElementType, usize)>,
    /// Whether it is only ever used as `name[..]`, so that a variable can stand for an element.
    pub only_indexed: bool,
    /// Indices into the kernel's tokens.
    pub(super) tokens: Range<usize>,
    pub(super) name: usize,
}

/// A statement, and the names that it declares.
type Declaration = (Range<usize>, Vec<Token>);

/// A kernel that can be copied.
pub(in crate::plan::optimize) struct Kernel {
    pub parameters: Vec<Parameter>,
    pub asks: Asks,
    /// Whether its work items share barriers or local memory.
    pub cooperates: bool,
    /// Whether a work item may return while others go on to a barrier.
    pub leaves_early: bool,
    /// Whether it has a loop, and so may run for any time.
    pub loops: bool,
    pub(super) item: usize,
    /// Its variables in local memory.
    pub(super) locals: Vec<Declaration>,
}

impl Kernel {
    pub fn new(unit: &Unit, name: &str) -> Result<Self, Reason> {
        let (item, function) = unit.definition(name).ok_or("its kernel's definition was not found")?;
        let (tokens, body) = (&unit.items[item].tokens, function.body.clone().unwrap_or_default());
        let mut kernel = Self {
            parameters: Vec::new(),
            asks: Asks::GlobalId,
            cooperates: false,
            leaves_early: false,
            loops: false,
            item,
            locals: locals(unit, tokens, body.clone())?,
        };
        let used = unit.used_by([item]);
        let mut waiters = false;
        for other in used.iter().filter(|&&other| other != item).map(|&other| &unit.items[other]) {
            let has = |keyword| other.tokens.iter().any(|token| is_keyword(token, keyword));
            let Some(function) = &other.function else {
                if has("local") || other.is_variable() && !has("constant") {
                    return Err("its kernel uses a `local` type or a `global` variable".into());
                }
                continue;
            };
            let name = &other.tokens[function.name];
            if unit.definition(name).is_none() {
                return Err(format!("its kernel calls `{name}`, which is only declared"));
            }
            if !locals(unit, &other.tokens, function.body.clone().unwrap_or_default())?.is_empty() {
                return Err(format!("its kernel calls `{name}`, which declares local memory"));
            }
            kernel.scan(unit, &other.tokens, function.name)?;
            waiters |= other.tokens.iter().any(|token| waits(token));
        }
        kernel.scan(unit, tokens, function.name)?;
        let may_wait = |token: &Token| waits(token) || waiters && unit.definition(token).is_some();
        let first_return = body.clone().find(|&index| at(tokens, index) == "return");
        // A loop can lead from any statement in it back to an earlier barrier.
        let statement = |index| outer(tokens, body.clone()).take_while(|&start| start <= index).last();
        kernel.leaves_early =
            first_return.and_then(statement).is_some_and(|start| tokens[start..].iter().any(may_wait));

        let functions = used.iter().map(|&other| &unit.items[other]).filter(|other| other.function.is_some());
        let mut elsewhere = functions.flat_map(|other| &other.tokens).chain(&tokens[body.clone()]);
        let constant_elsewhere = elsewhere.any(|token| is_keyword(token, "constant"));
        for range in function.parameters.iter().cloned() {
            let has = |keyword| tokens[range.clone()].iter().any(|token| is_keyword(token, keyword));
            if has("constant") && constant_elsewhere {
                return Err("its kernel passes a `constant` pointer on".into());
            }
            let name = outer(tokens, range.clone()).filter(|&index| is_word(&tokens[index])).last();
            let name = name.ok_or("its kernel has a parameter that is not understood")?;
            let space = match () {
                () if has("global") || has("constant") => Space::Global,
                () if has("local") => Space::Local,
                () => Space::Value,
            };
            let element = unit.element(&tokens[range.start..name]);
            let only_indexed = name + 1 == range.end
                && body.clone().all(|index| tokens[index] != tokens[name] || is_indexed(tokens, index));
            kernel.parameters.push(Parameter { space, element, only_indexed, tokens: range, name });
        }
        Ok(kernel)
    }

    /// Whether it declares variables in local memory.
    pub fn has_locals(&self) -> bool {
        !self.locals.is_empty()
    }

    /// Notes what a function does after its name.
    fn scan(&mut self, unit: &Unit, tokens: &[Token], name: usize) -> Result<(), Reason> {
        for (index, token) in tokens.iter().enumerate().skip(name + 1).filter(|(_, token)| is_word(token)) {
            let called = at(tokens, index + 1) == "(";
            let query = QUERIES.iter().find(|query| query.0 == &**token);
            if let (Some(query), true) = (query, called && !unit.names.contains_key(token)) {
                self.asks = self.asks.max(query.2);
            } else if waits(token) || is_keyword(token, "local") {
                (self.cooperates, self.asks) = (true, Asks::Groups);
            } else if matches!(&**token, "for" | "while" | "goto") {
                self.loops = true;
            } else if query.is_some() || !unit.names.contains_key(token) && is_opaque(token, called) {
                return Err(format!("its kernel uses `{token}`"));
            }
        }
        Ok(())
    }
}

/// Whether a built-in makes the work items of a group meet.
fn waits(word: &str) -> bool {
    matches!(word, "barrier" | "work_group_barrier" | "wait_group_events")
        || word.starts_with("async_work_group")
}

/// Whether a word that the program does not declare may see the real launch, or have effects that no
/// access describes.
fn is_opaque(word: &str, called: bool) -> bool {
    const HARMLESS: &str =
        "attribute const constant global inline private read_only read_write restrict volatile write_only";
    const REVEALING: [&str; 8] = ["get_", "work_group_", "enqueue_", "intel_", "amd_", "arm_", "qcom_", "_"];
    match word.strip_prefix("__") {
        Some(rest) => !HARMLESS.split(' ').any(|known| known == rest.trim_end_matches('_')),
        None if matches!(word, "asm" | "printf" | "static" | "extern") => true,
        None if word == "_Pragma" || word.starts_with("get_image_") => false,
        None => {
            called && (word.contains("sub_group") || REVEALING.iter().any(|start| word.starts_with(start)))
        }
    }
}

/// Whether the name at `index` is indexed, and neither declared anew nor has its address taken.
fn is_indexed(tokens: &[Token], index: usize) -> bool {
    let before = (0..index).rev().find(|&before| at(tokens, before) != "(").unwrap_or(0);
    let left = at(tokens, before.wrapping_sub(1));
    let operand =
        left == "]" || left.starts_with(|c: char| c.is_alphanumeric() || c == '_') && left != "return";
    let last = at(tokens, index - 1);
    at(tokens, index + 1) == "["
        && (at(tokens, before) != "&" || operand)
        && (!is_word(last) || matches!(last, "else" | "do" | "sizeof"))
        && !matches!(last, "." | "->")
}

/// Finds the declarations of variables in local memory, which only the outermost block can hold.
fn locals(unit: &Unit, tokens: &[Token], body: Range<usize>) -> Result<Vec<Declaration>, Reason> {
    let (mut found, mut start) = (Vec::new(), body.start);
    for index in outer(tokens, body) {
        let initialised = || tokens[start..index].iter().any(|token| &**token == "=");
        match at(tokens, index) {
            "{" if !initialised() => start = skip(tokens, index),
            pragma if pragma.starts_with('#') => start = index + 1,
            ";" => {
                let statement = std::mem::replace(&mut start, index + 1)..index;
                let names = local_names(unit, tokens, statement.clone())?;
                found.extend((!names.is_empty()).then_some((statement.start..index + 1, names)));
            }
            _ => {}
        }
    }
    Ok(found)
}

fn local_names(unit: &Unit, tokens: &[Token], statement: Range<usize>) -> Result<Vec<Token>, Reason> {
    let head = |range| outer(tokens, range).take_while(|&index| at(tokens, index) != "=");
    let is_space =
        |index: usize| is_keyword(&tokens[index], "local") || is_keyword(&tokens[index], "constant");
    let Some(space) = head(statement.clone()).filter(|&index| is_space(index)).last() else {
        return Ok(Vec::new());
    };
    let declarators = list(tokens, statement.clone());
    let points = |range: &Range<usize>| {
        head(range.clone())
            .any(|index| index > space && (at(tokens, index) == "*" || at(tokens, index) == "("))
    };
    if declarators.iter().all(points) {
        return Ok(Vec::new());
    }
    let name = |range: &Range<usize>| head(range.clone()).filter(|&index| is_word(&tokens[index])).last();
    let names: Vec<_> = declarators.iter().filter_map(name).map(|index| tokens[index].clone()).collect();
    // The declaration moves out of the kernel, where the kernel's own names mean nothing.
    let portable = |token: &Token| {
        let built_in = unit.element(std::slice::from_ref(token)).is_some()
            || matches!(&**token, "sizeof" | "volatile" | "struct" | "union" | "bool" | "size_t" | "aligned");
        let known = built_in || is_keyword(token, "local") || token.starts_with("__attribute");
        !is_word(token) || known || names.contains(token) || unit.names.contains_key(token)
    };
    if declarators.iter().any(points) || !tokens[statement.clone()].iter().all(portable) {
        return Err(format!("its kernel declares `{}`, which cannot move", tokens[statement].join(" ")));
    }
    Ok(names)
}
