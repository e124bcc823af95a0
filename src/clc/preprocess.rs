//! Follows a source's directives and options, leaving only plain tokens and pragmas.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::guess::{Answers, Guess};
use super::lex::{Line, Token, at, is_word, lines};
use super::location::{Location, Locations};
use super::macros::Macros;
use super::{Reason, condition};
use crate::types::{Source, SourceFile};

/// The most bytes of text that are read for one program, and how deep headers may nest.
const MAX_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 64;

/// Macros whose values depend on where they stand, so that no other program can ask about them.
const POSITIONAL: [&str; 5] =
    ["__LINE__", "__COUNTER__", "__INCLUDE_LEVEL__", "__has_include", "__has_include_next"];

/// The tokens of the pragmas that let a product be fused into a sum: within an expression, and anywhere.
pub(super) const CONTRACT_ON: &str = "#pragma clang fp contract ( on )";
pub(super) const CONTRACT_FAST: &str = "#pragma clang fp contract ( fast )";

/// What changes the meaning of a whole program. Code can share a program only with code of its dialect.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dialect {
    /// The compiler's options, less those that the preprocessor has dealt with.
    pub options: String,
    /// The source's hash, if it has a pragma that might reach other code. It then shares with none.
    pub only_for: Option<u64>,
}

impl Dialect {
    /// Whether the compiler might round floats differently wherever the code around them differs.
    pub fn may_reorder_floats(&self) -> bool {
        self.only_for.is_some()
            || ["math", "mad-enable", "signed-zeros"].iter().any(|it| self.options.contains(it))
    }

    /// The options for generated code, whose warnings would only repeat those of its source.
    pub fn quiet_options(&self) -> String {
        format!("{} -w", self.options).trim().to_owned()
    }
}

#[derive(Default)]
pub(super) struct Preprocessed {
    pub tokens: Vec<Token>,
    pub locations: Locations,
    pub dialect: Dialect,
    pub guesses: BTreeSet<Guess>,
}

struct Preprocessor<'f> {
    files: &'f [SourceFile],
    answers: &'f Answers,
    macros: Macros,
    /// Names that an `#undef` has taken away, even if they were the compiler's.
    undefined: FxHashSet<Token>,
    once: FxHashSet<usize>,
    bytes: usize,
    has_wide_pragma: bool,
    /// The line that is being dealt with, as a compiler would name it.
    here: Location,
    /// What `#line` has added to the numbers of the current file's lines.
    renumbering: u32,
    out: Preprocessed,
}

/// An open `#if`.
struct Branch {
    active: bool,
    /// Whether no later arm can be active.
    settled: bool,
}

/// `files` is the source and then its headers, or nothing if they were not read.
pub(super) fn preprocess(
    source: &Source,
    files: &[SourceFile],
    answers: &Answers,
) -> Result<Preprocessed, Reason> {
    let alone = [SourceFile { name: source.name(), text: source.text.clone(), includes: Vec::new() }];
    let mut pass = Preprocessor {
        files: if files.is_empty() { &alone } else { files },
        answers,
        macros: Macros::default(),
        undefined: FxHashSet::default(),
        once: FxHashSet::default(),
        bytes: 0,
        has_wide_pragma: false,
        here: Location { file: source.name().into(), line: 1 },
        renumbering: 0,
        out: Preprocessed::default(),
    };
    pass.options(&Source::split_options(&source.options).0)?;
    pass.file(0, 0).map_err(|reason| pass.here.cite(&reason))?;
    for word in std::mem::take(&mut pass.macros.taken_literally) {
        pass.require_no_macro(&word)?;
    }
    pass.out.dialect.only_for = pass.has_wide_pragma.then(|| FxBuildHasher.hash_one(source));
    Ok(pass.out)
}

impl Preprocessor<'_> {
    fn options(&mut self, options: &str) -> Result<(), Reason> {
        if options.contains(['"', '\'', '\\']) {
            return Err("its program's options hold quotes, which drivers read differently".into());
        }
        let mut words = options.split_whitespace();
        let mut kept = Vec::new();
        while let Some(word) = words.next() {
            if let Some(attached) = word.strip_prefix("-D") {
                let definition =
                    if attached.is_empty() { words.next().unwrap_or_default() } else { attached };
                let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
                self.macros.define(&lines(&format!("#define {name} {value}"))[0])?;
            } else if matches!(word, "-w" | "-Werror" | "-cl-kernel-arg-info") {
            } else if word.starts_with("-cl-") && !word.contains("++") || word == "-g" {
                kept.push(word);
            } else {
                return Err(format!("its program has the option `{word}`"));
            }
        }
        // Of several standards the last counts, so those keep their order.
        kept.sort_by_key(|word| word.split('=').next());
        self.out.dialect.options = kept.join(" ");
        Ok(())
    }

    fn file(&mut self, index: usize, depth: usize) -> Result<(), Reason> {
        let file = &self.files[index];
        self.bytes += file.text.len() + 64;
        if self.bytes > MAX_BYTES || depth > MAX_DEPTH {
            return Err(format!("its program is over {} MiB or {MAX_DEPTH} headers deep", MAX_BYTES >> 20));
        }
        // The other trigraphs and digraphs cannot hide a directive, and the parser refuses them.
        if file.text.contains("??/") || file.text.contains("??=") {
            return Err("its program has a trigraph".into());
        }
        let mut open = Vec::<Branch>::new();
        let mut pending = Line::default();
        self.here = Location { file: (*file.name).into(), line: 1 };
        self.renumbering = 0;
        for line in lines(&file.text) {
            let active = open.last().is_none_or(|branch| branch.active);
            if [at(&line.tokens, 0), at(&line.tokens, 1)] == ["%", ":"] {
                return Err("its program has a digraph".into());
            }
            if at(&line.tokens, 0) != "#" {
                if active {
                    pending.tokens.extend(line.tokens);
                    pending.numbers.extend(line.numbers);
                }
                continue;
            }
            self.flush(&mut pending)?;
            self.go_to(line.numbers[0]);
            match at(&line.tokens, 1) {
                word @ ("if" | "ifdef" | "ifndef" | "elif" | "else") => {
                    if word.starts_with("if") {
                        open.push(Branch { active: false, settled: !active });
                    }
                    let branch = open.last_mut().ok_or("its program has an unmatched `#else`")?;
                    branch.active = !branch.settled && self.test(word, &line.tokens[2..])?;
                    branch.settled |= branch.active;
                }
                "endif" => _ = open.pop(),
                word @ ("elifdef" | "elifndef") => {
                    return Err(format!("its program has `#{word}`, which only some compilers know"));
                }
                _ if active => self.directive(&line, index, depth)?,
                _ => {}
            }
        }
        self.flush(&mut pending)
    }

    /// Moves to a line of the current file.
    fn go_to(&mut self, line: u32) {
        self.here.line = line.wrapping_add(self.renumbering);
    }

    /// Follows `#line`, unless a macro spells its number.
    fn renumber(&mut self, directive: &Line) {
        let Ok(next) = at(&directive.tokens, 2).parse::<u32>() else { return };
        self.renumbering = next.wrapping_sub(directive.numbers[2] + 1);
        if let Some(name) = at(&directive.tokens, 3).strip_prefix('"') {
            self.here.file = name.trim_end_matches('"').into();
        }
    }

    fn put(&mut self, token: Token) {
        self.out.locations.add(self.out.tokens.len(), &self.here.file, self.here.line);
        self.out.tokens.push(token);
    }

    /// Expands the tokens since the last directive, and puts them out.
    fn flush(&mut self, pending: &mut Line) -> Result<(), Reason> {
        let Some(&first_line) = pending.numbers.first() else { return Ok(()) };
        self.go_to(first_line);
        let Line { tokens, numbers, .. } = self.macros.expand_numbered(std::mem::take(pending))?;
        let mut rest = tokens.into_iter().zip(numbers);
        while let Some((token, line)) = rest.next() {
            self.go_to(line);
            if &*token == "_Pragma" {
                let operand: Vec<_> = rest.by_ref().take(3).map(|(token, _)| token).collect();
                self.pragma(&pragma_operand(&operand)?)?;
                continue;
            }
            // Wherever these tokens are compiled, the compiler's own macro would be back.
            if self.undefined.contains(&token) {
                self.require_no_macro(&token)?;
            }
            self.put(token);
        }
        Ok(())
    }

    fn directive(&mut self, line: &Line, file: usize, depth: usize) -> Result<(), Reason> {
        let operand = at(&line.tokens, 2);
        match at(&line.tokens, 1) {
            "define" => self.macros.define(line)?,
            "undef" => {
                self.macros.remove(operand);
                self.undefined.insert(operand.into());
            }
            "include" => {
                let name = line.tokens[2..].concat();
                let found = self.files[file].includes.iter().find(|(known, _)| *known == name);
                let &(_, header) =
                    found.ok_or_else(|| format!("its program includes {name}, which was not read"))?;
                if !self.once.contains(&header) {
                    let includer = (self.here.clone(), self.renumbering);
                    self.file(header, depth + 1)?;
                    (self.here, self.renumbering) = includer;
                }
            }
            "pragma" if operand == "once" => _ = self.once.insert(file),
            "pragma" => self.pragma(&line.tokens[2..])?,
            "line" => self.renumber(line),
            "" | "warning" => {}
            word => return Err(format!("its program has `#{word} {operand}`")),
        }
        Ok(())
    }

    /// Puts a pragma out as one token.
    fn pragma(&mut self, words: &[Token]) -> Result<(), Reason> {
        let mut words = words.to_vec();
        match [at(&words, 0), at(&words, 1)] {
            ["unroll" | "nounroll", _] => words = self.macros.expand(&words)?,
            ["clang" | "GCC", "diagnostic"] => return Ok(()),
            ["OPENCL", "EXTENSION"] => {
                // Before OpenCL C 1.2, enabling doubles changes the type of `1.0`.
                let options = &self.out.dialect.options;
                let is_old = options.contains("-cl-std=CL1.0") || options.contains("-cl-std=CL1.1");
                self.has_wide_pragma |= is_old || at(&words, 4) != "enable";
            }
            // This only restores the language's default, and only in its scope, which a copy keeps.
            ["clang", "fp"] if format!("#pragma {}", words.join(" ")) == CONTRACT_ON => {}
            // Some compilers apply these to the whole program, wherever they stand.
            ["OPENCL" | "STDC", _] | ["clang", "fp"] => self.has_wide_pragma = true,
            _ => return Err(format!("its program has `#pragma {}`", words.join(" "))),
        }
        // No compiler expands the words that name such a pragma.
        let name_length = if at(&words, 0) == "clang" { 2 } else { 0 };
        if let Some(word) = words[name_length..].iter().find(|word| self.macros.contains(word)) {
            return Err(format!("its program has the macro `{word}` in a pragma"));
        }
        self.put(format!("#pragma {}", words.join(" ")).into());
        Ok(())
    }

    /// Whether the arm that this directive opens is taken.
    fn test(&mut self, directive: &str, operands: &[Token]) -> Result<bool, Reason> {
        let name = at(operands, 0);
        let written: Vec<Token> = match directive {
            "else" => return Ok(true),
            "ifdef" => vec!["defined".into(), name.into()],
            "ifndef" => vec!["!".into(), "defined".into(), name.into()],
            _ => operands.to_vec(),
        };
        // A macro may expand to `defined`, whose operand is then settled too late to be sure of it.
        let resolved = self.resolve_defined(&written);
        let mut expanded = self.macros.expand(&resolved)?;
        let count = |tokens: &[Token]| tokens.iter().filter(|token| &***token == "defined").count();
        let is_positional = expanded.iter().any(|token| POSITIONAL.contains(&&**token));
        if is_positional || count(&expanded) != count(&resolved) {
            return Err(format!("its program tests `{}`", written.join(" ")));
        }
        for token in &mut expanded {
            if self.undefined.contains(token) || self.macros.contains(token) {
                *token = "0".into();
            }
        }
        match &*expanded.join(" ") {
            "0" | "! 1" => Ok(false),
            "1" | "! 0" => Ok(true),
            _ => self.guess(&expanded),
        }
    }

    /// Replaces each `defined NAME` with 0 or 1, unless only the compiler knows.
    fn resolve_defined(&self, written: &[Token]) -> Vec<Token> {
        let mut resolved = Vec::new();
        let mut index = 0;
        while let Some(token) = written.get(index) {
            index += 1;
            if &**token != "defined" {
                resolved.push(token.clone());
                continue;
            }
            let bracketed = usize::from(at(written, index) == "(");
            match at(written, index + bracketed) {
                name if self.macros.contains(name) => resolved.push("1".into()),
                name if self.undefined.contains(name) => resolved.push("0".into()),
                name => resolved.extend([token.clone(), name.into()]),
            }
            index += 1 + 2 * bracketed;
        }
        resolved
    }

    /// Decides a condition, which the compiler will have to confirm.
    fn guess(&mut self, tokens: &[Token]) -> Result<bool, Reason> {
        let condition = tokens.join(" ");
        let likely = condition::holds(tokens).ok_or_else(|| format!("its program tests `{condition}`"))?;
        let holds = self.answers.decide(&self.out.dialect.options, &condition, likely)?;
        self.out.guesses.insert(Guess { condition, holds });
        Ok(holds)
    }

    fn require_no_macro(&mut self, word: &Token) -> Result<(), Reason> {
        match self.guess(&["defined".into(), word.clone()])? {
            true => Err(format!("its program pastes, quotes or undefines the compiler's macro `{word}`")),
            false => Ok(()),
        }
    }
}

/// The words of the pragma in `("...")`, which follows `_Pragma`.
fn pragma_operand(tokens: &[Token]) -> Result<Vec<Token>, Reason> {
    let text = at(tokens, 1).strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let is_enclosed = [at(tokens, 0), at(tokens, 2)] == ["(", ")"];
    match text.filter(|text| is_enclosed && is_word(text.trim_start())) {
        Some(text) => Ok(lines(text).swap_remove(0).tokens),
        None => Err("its program has a `_Pragma` that is not understood".into()),
    }
}
