//! Asks the compiler about its own macros, at no cost when the first guess is right.
//!
//! The preprocessor guesses each condition that depends on them. Code that rests on guesses is compiled
//! only if they all hold. A wrong one instead gives an empty kernel whose name is the right answer, so the
//! build succeeds quietly, and the next attempt reads that name.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::lex::is_word;
use super::{Reason, Unit, builtins};
use crate::types::{Signature, Source, SourceFile};

/// Starts the name of each kernel that is an answer.
const ANSWER: &str = "clflow_answer_";
/// Each correction costs a build, and may reveal more conditions. Real programs need one or two.
const MAX_CORRECTIONS: usize = 6;
/// A source is parsed at most this often to see all that its conditions could make of it.
const MAX_READINGS: usize = 32;
const TOO_MANY_TESTS: &str = "its program has too many tests of the compiler's own macros";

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
    /// Outcomes that are taken for granted.
    fixed: Vec<Guess>,
    /// The guesses that have been made with these answers, in order.
    guessed: RefCell<Vec<Guess>>,
}

/// The name of the kernel that says whether a condition holds under these options.
fn answer(options: &str, condition: &str, holds: bool) -> String {
    format!("{ANSWER}{:016x}_{holds}", FxBuildHasher.hash_one((options, condition)))
}

impl Answers {
    /// Whether a program that has been built holds answers, and so not the code that was wanted.
    pub fn are_in(kernels: &[Signature]) -> bool {
        kernels.iter().any(|kernel| kernel.name.starts_with(ANSWER))
    }

    /// Reads them from the kernels of each program that has been built.
    pub fn from_programs<'s>(programs: impl Iterator<Item = &'s [Signature]>) -> Self {
        let mut corrections = BTreeSet::new();
        for kernels in programs {
            let names = kernels.iter().map(|kernel| &kernel.name);
            corrections.insert(names.filter(|name| name.starts_with(ANSWER)).collect::<Vec<_>>());
        }
        corrections.retain(|names| !names.is_empty());
        Self {
            corrections: corrections.len(),
            names: corrections.into_iter().flatten().cloned().collect(),
            ..Self::default()
        }
    }

    /// Whether a condition holds: as compilers have said, or else as is `likely`.
    pub(super) fn decide(&self, options: &str, condition: &str, likely: bool) -> Result<bool, Reason> {
        if let Some(fixed) = self.fixed.iter().find(|fixed| fixed.condition == condition) {
            return Ok(fixed.holds);
        }
        self.guessed.borrow_mut().push(Guess { condition: condition.into(), holds: likely });
        let said = |holds| self.names.contains(&answer(options, condition, holds));
        match (said(true), said(false)) {
            (true, true) => Err(format!("its program tests `{condition}`, on which the devices disagree")),
            (true, false) => Ok(true),
            (false, true) => Ok(false),
            (false, false) if self.corrections < MAX_CORRECTIONS => Ok(likely),
            (false, false) => Err(TOO_MANY_TESTS.into()),
        }
    }
}

impl Guess {
    /// Whether it tests a name that a compiler may define. An include guard, say, does not.
    fn is_doubtful(&self) -> bool {
        const RESERVED: [&str; 9] = ["_", "cl", "CL", "POCL", "LLVM", "FP_", "HALF_", "M_", "ATOMIC_"];
        // C forbids a compiler to define this one, and the option for C++ is refused.
        let mut names = self.condition.split(' ').filter(|word| is_word(word) && *word != "__cplusplus");
        names.any(|word| {
            RESERVED.iter().any(|start| word.starts_with(start))
                || builtins::is_constant(word)
                || builtins::function(word).is_some()
                || builtins::shape(word).is_some()
                || matches!(word, "inline" | "kernel_exec")
        })
    }
}

impl Unit {
    /// Every way in which a compiler might read a source, whatever its own macros are. Those ways that end
    /// in an `#error` are left out.
    pub fn readings(source: &Source, files: &[SourceFile]) -> Result<Vec<Self>, Reason> {
        let mut readings = Vec::<Self>::new();
        // Each is the outcomes of some conditions. The others take their likely ones.
        let mut untried = vec![Vec::<Guess>::new()];
        for _ in 0..MAX_READINGS {
            let Some(fixed) = untried.pop() else { break };
            let answers = Answers { fixed: fixed.clone(), ..Answers::default() };
            let outcome = Self::parse(source, files, &answers);
            let mut settled = fixed;
            for guess in answers.guessed.take().into_iter().filter(Guess::is_doubtful) {
                if !settled.contains(&guess) {
                    untried.push([&settled[..], &[Guess { holds: !guess.holds, ..guess.clone() }]].concat());
                    settled.push(guess);
                }
            }
            match outcome {
                Ok(unit) if readings.iter().all(|known| known.tokens != unit.tokens) => readings.push(unit),
                Err(reason) if !reason.contains("`#error") => return Err(reason),
                _ => {}
            }
        }
        match untried.is_empty() && !readings.is_empty() {
            true => Ok(readings),
            false => Err(TOO_MANY_TESTS.into()),
        }
    }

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
