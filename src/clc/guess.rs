//! Asks the compiler about its own macros, at no cost when the first guess is right.
//!
//! The preprocessor guesses each condition that depends on them. Code that rests on guesses is compiled
//! only if they all hold. A wrong one instead gives an empty kernel whose name is the right answer, so the
//! build succeeds quietly, and the next attempt reads that name.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Reason, Unit};
use crate::types::Signature;

/// Starts the name of each kernel that is an answer.
const ANSWER: &str = "clflow_answer_";
/// Each correction costs a build, and may reveal more conditions. Real programs need one or two.
const MAX_CORRECTIONS: usize = 6;

/// A condition of the preprocessor, and the outcome that was taken for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Guess {
    pub condition: String,
    pub holds: bool,
}

/// What compilers have said of earlier guesses.
#[derive(Default)]
pub(crate) struct Answers {
    names: FxHashSet<String>,
    corrections: usize,
}

/// The name of the kernel that says whether a condition holds under these options.
fn answer(options: &str, condition: &str, holds: bool) -> String {
    format!("{ANSWER}{:016x}_{holds}", FxBuildHasher.hash_one((options, condition)))
}

impl Answers {
    /// Reads them from the kernels of each program that has been built.
    pub fn from_programs<'s>(programs: impl Iterator<Item = &'s [Signature]>) -> Self {
        let mut corrections = BTreeSet::new();
        for kernels in programs {
            let names = kernels.iter().map(|kernel| &kernel.name);
            corrections.insert(names.filter(|name| name.starts_with(ANSWER)).collect::<Vec<_>>());
        }
        corrections.retain(|names| !names.is_empty());
        Self { corrections: corrections.len(), names: corrections.into_iter().flatten().cloned().collect() }
    }

    /// Whether a condition holds: as compilers have said, or else as is `likely`.
    pub(super) fn decide(&self, options: &str, condition: &str, likely: bool) -> Result<bool, Reason> {
        let said = |holds| self.names.contains(&answer(options, condition, holds));
        match (said(true), said(false)) {
            (true, true) => Err(format!("its program tests `{condition}`, on which the devices disagree")),
            (true, false) => Ok(true),
            (false, true) => Ok(false),
            (false, false) if self.corrections < MAX_CORRECTIONS => Ok(likely),
            (false, false) => Err("its program has too many tests of the compiler's own macros".into()),
        }
    }
}

impl Unit {
    /// Wraps `code`, which was made from these units, so that it is compiled only if they were read rightly.
    pub fn if_read_rightly<'u>(units: impl Iterator<Item = &'u Self>, code: &str) -> String {
        let mut guesses = BTreeSet::new();
        for unit in units {
            guesses.extend(unit.guesses.iter().map(|guess| (&unit.dialect.options, guess)));
        }
        if guesses.is_empty() {
            return code.to_owned();
        }
        let mut text = String::new();
        for (options, Guess { condition, holds }) in guesses {
            let is_wrong = if *holds { format!("!({condition})") } else { condition.clone() };
            let name = answer(options, condition, !holds);
            _ = writeln!(
                text,
                "#if {is_wrong}\n#define CLFLOW_MISREAD\nkernel void {name}(int unused) {{}}\n#endif"
            );
        }
        format!("{text}#ifndef CLFLOW_MISREAD\n{code}#endif\n")
    }
}
