//! Follows a source's directives and options, leaving only plain tokens and pragmas.

use rustc_hash::FxHashSet;

use super::lex::{Line, Token, at, lines};
use super::macros::Macros;
use super::{Reason, condition};
use crate::types::{Source, SourceFile};

/// The most bytes of text that are read for one program, and how deep headers may nest.
const MAX_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub(super) struct Preprocessed {
    pub tokens: Vec<Token>,
    /// The options that still matter, sorted.
    pub options: String,
    /// Conditions that were taken to hold, for the compiler to confirm.
    pub assumptions: Vec<String>,
}

struct Preprocessor<'f> {
    files: &'f [SourceFile],
    macros: Macros,
    once: FxHashSet<usize>,
    bytes: usize,
    out: Preprocessed,
}

/// An open `#if`.
struct Branch {
    active: bool,
    /// Whether no later arm can be active.
    settled: bool,
}

/// `files` is the source and then its headers, or nothing if they were not read.
pub(super) fn preprocess(source: &Source, files: &[SourceFile]) -> Result<Preprocessed, Reason> {
    let alone = [SourceFile { text: source.text.clone(), includes: Vec::new() }];
    let mut pass = Preprocessor {
        files: if files.is_empty() { &alone } else { files },
        macros: Macros::default(),
        once: FxHashSet::default(),
        bytes: 0,
        out: Preprocessed::default(),
    };
    pass.options(&Source::split_options(&source.options).0)?;
    pass.file(0, 0)?;
    Ok(pass.out)
}

impl Preprocessor<'_> {
    fn options(&mut self, options: &str) -> Result<(), Reason> {
        if options.contains(['"', '\'', '\\']) {
            return Err("its program's options hold quotes, which drivers read differently".into());
        }
        let (mut words, mut kept) = (options.split_whitespace(), Vec::new());
        while let Some(word) = words.next() {
            let mut operand = || Some(&word[2..]).filter(|rest| !rest.is_empty()).or_else(|| words.next());
            if word.starts_with("-D") {
                let definition = operand().unwrap_or_default();
                let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
                self.macros.define(&lines(&format!("#define {name} {value}"))[0])?;
            } else if matches!(word, "-w" | "-Werror" | "-cl-kernel-arg-info") {
            } else if word.starts_with("-cl-") || word == "-g" {
                kept.push(word);
            } else {
                return Err(format!("its program has the option `{word}`"));
            }
        }
        // Of several standards the last counts, so those keep their order.
        kept.sort_by_key(|word| word.split('=').next());
        self.out.options = kept.join(" ");
        Ok(())
    }

    fn file(&mut self, index: usize, depth: usize) -> Result<(), Reason> {
        let file = &self.files[index];
        self.bytes += file.text.len() + 64;
        if self.bytes > MAX_BYTES || depth > MAX_DEPTH {
            return Err(format!("its program is over {} MiB or {MAX_DEPTH} headers deep", MAX_BYTES >> 20));
        }
        if file.text.contains("??/") || file.text.contains("??=") {
            return Err("its program has a trigraph".into());
        }
        let (mut open, mut pending) = (Vec::<Branch>::new(), Vec::new());
        for line in lines(&file.text) {
            let active = open.last().is_none_or(|branch| branch.active);
            if at(&line.tokens, 0) != "#" {
                pending.extend(line.tokens.into_iter().filter(|_| active));
                continue;
            }
            self.flush(&mut pending)?;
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
                _ if active => self.directive(&line, index, depth)?,
                _ => {}
            }
        }
        self.flush(&mut pending)
    }

    fn flush(&mut self, pending: &mut Vec<Token>) -> Result<(), Reason> {
        self.out.tokens.extend(self.macros.expand(&std::mem::take(pending))?);
        Ok(())
    }

    fn directive(&mut self, line: &Line, file: usize, depth: usize) -> Result<(), Reason> {
        let operand = at(&line.tokens, 2);
        match at(&line.tokens, 1) {
            "define" => self.macros.define(line)?,
            "undef" if self.macros.remove(operand) => {}
            "undef" => self.assume(format!("!defined {operand}")),
            "include" => {
                let name = line.tokens[2..].concat();
                let found = self.files[file].includes.iter().find(|(known, _)| *known == name);
                let &(_, header) =
                    found.ok_or_else(|| format!("its program includes {name}, which was not read"))?;
                if !self.once.contains(&header) {
                    self.file(header, depth + 1)?;
                }
            }
            "pragma" if operand == "once" => _ = self.once.insert(file),
            "pragma" if matches!(operand, "OPENCL" | "STDC") => self.pragma(&line.tokens[2..]),
            "pragma" if matches!(operand, "unroll" | "nounroll") => {
                let expanded = self.macros.expand(&line.tokens[2..])?;
                self.pragma(&expanded);
            }
            "" | "line" | "warning" => {}
            word => return Err(format!("its program has `#{word} {operand}`")),
        }
        Ok(())
    }

    fn pragma(&mut self, words: &[Token]) {
        self.out.tokens.push(format!("#pragma {}", words.join(" ")).into());
    }

    fn test(&mut self, directive: &str, operands: &[Token]) -> Result<bool, Reason> {
        let prefix: &[&str] = match directive {
            "else" => return Ok(true),
            "ifdef" => &["defined"],
            "ifndef" => &["!", "defined"],
            _ => &[],
        };
        let written: Vec<Token> = prefix.iter().map(|&word| word.into()).chain(operands.to_vec()).collect();
        let (mut resolved, mut index) = (Vec::new(), 0);
        while let Some(token) = written.get(index) {
            index += 1;
            if &**token != "defined" {
                resolved.push(token.clone());
                continue;
            }
            let bracketed = usize::from(at(&written, index) == "(");
            match at(&written, index + bracketed) {
                name if self.macros.contains(name) => resolved.push("1".into()),
                name => resolved.extend([token.clone(), name.into()]),
            }
            index += 1 + 2 * bracketed;
        }
        let expanded = self.macros.expand(&resolved)?;
        let text = expanded.join(" ");
        let holds = condition::holds(&expanded)
            .ok_or_else(|| format!("its program tests `{}`", written.join(" ")))?;
        if expanded.len() > 1 || !matches!(&*text, "0" | "1") {
            self.assume(format!("{}({text})", if holds { "" } else { "!" }));
        }
        Ok(holds)
    }

    fn assume(&mut self, condition: String) {
        if self.out.assumptions.last() != Some(&condition) {
            self.out.assumptions.push(condition);
        }
    }
}
