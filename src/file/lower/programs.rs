//! Declares programs, and finds which one defines a kernel without a driver to ask.

use std::path::{Path, PathBuf};

use super::lowering::Lowering;
use crate::file::error::{At, Fault, Outcome, fail, line_at, unknown};
use crate::file::syntax::Program;
use crate::file::{FileError, limits, text};
use crate::graph::ProgramDecl;
use crate::types::{Includes, Source};

/// The most headers searched for one kernel's definition.
const MAX_HEADERS: usize = 256;

impl<'a> Lowering<'a> {
    pub(super) fn programs(&mut self) -> Outcome {
        for (name, program) in self.unit.file.programs.iter() {
            let source = self.source(name, program).at(name).at("programs")?;
            let options = program.options.as_deref().unwrap_or_default();
            let source = source.options(options).rebase_includes(&self.unit.text.beside(""));
            self.builder().program(name, source);
        }
        Ok(())
    }

    fn source(&self, name: &str, program: &Program) -> Outcome<Source> {
        let graph = &self.unit.text;
        match (&program.path, &program.source) {
            (Some(path), None) => {
                let path = graph.beside(path);
                let text = read_source(&path).map_err(Fault::naming).at("path")?;
                Ok(Source::new(text).path(path))
            }
            // Blank lines in front make a build log's lines those of the graph file.
            (None, Some(source)) => Ok(match graph.text.find(&**source) {
                Some(at) => Source::new("\n".repeat(line_at(&graph.text, at) - 1) + source).path(&graph.path),
                None => {
                    let file = graph.path.file_name().unwrap_or_default().to_string_lossy();
                    let label = format!("{file} (programs.{})", name.replace(['/', '\\'], "_"));
                    Source::new(&**source).path(graph.beside(&label))
                }
            }),
            _ => fail("give either `path` or `source`"),
        }
    }

    /// The program and plain name of the kernel written as `written`.
    pub(super) fn kernel(&mut self, written: &'a str) -> Outcome<(u32, &'a str)> {
        if let Some(&found) = self.kernels.get(written) {
            return Ok(found);
        }
        let programs = &self.data().programs;
        let (program, kernel) = match (written.rsplit_once('.'), programs.len()) {
            (Some((name, kernel)), _) => {
                let names = self.unit.file.programs.names();
                (
                    names
                        .clone()
                        .position(|known| known == name)
                        .ok_or_else(|| unknown("program", name, names))?,
                    kernel,
                )
            }
            (None, 0) => return fail("the file has no `programs` for a kernel to come from"),
            (None, 1) => (0, written),
            (None, _) => (defining_program(programs, written)?, written),
        };
        self.kernels.insert(written, (program as u32, kernel));
        Ok((program as u32, kernel))
    }
}

/// Compilers take any bytes in a comment, so those that are not UTF-8 are no error.
fn read_source(path: &Path) -> Result<String, FileError> {
    let bytes = text::read_bytes(path, limits::PROGRAM_BYTES)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

fn defining_program(programs: &[ProgramDecl], kernel: &str) -> Outcome<usize> {
    let words: Vec<_> = programs.iter().map(|program| words(&program.source)).collect();
    let having = |test: &dyn Fn(&[String]) -> bool| {
        (0..words.len()).filter(|&at| test(&words[at])).collect::<Vec<_>>()
    };
    let mut found = having(&|words| kernels(words).any(|name| name == kernel));
    if found.is_empty() {
        // A macro may define it, and then its name is still there.
        found = having(&|words| words.iter().any(|word| word == kernel));
    }
    let qualified = |index: usize| format!("`{}.{kernel}`", programs[index].name);
    match found[..] {
        [only] => Ok(only),
        [] => {
            let hint = crate::types::did_you_mean(kernel, words.iter().flat_map(|words| kernels(words)));
            fail(format!(
                "no program has a kernel `{kernel}` in its text (if a macro makes it, write {}){hint}",
                qualified(0)
            ))
        }
        _ => {
            let choices: Vec<_> = found.into_iter().map(qualified).collect();
            fail(format!("more than one program defines `{kernel}`; write {}", choices.join(" or ")))
        }
    }
}

/// The name of each function that is declared `kernel`.
fn kernels(words: &[String]) -> impl Iterator<Item = &str> {
    let starts = (0..words.len()).filter(|&at| matches!(&*words[at], "kernel" | "__kernel"));
    starts.filter_map(|at| {
        let mut after_type = words[at..].iter().take(32).skip_while(|word| *word != "void").skip(1);
        after_type.next().map(String::as_str)
    })
}

/// The identifiers of a source and of the headers that it includes, without comments.
fn words(source: &Source) -> Vec<String> {
    let folder = |path: &Path| path.parent().map(PathBuf::from).unwrap_or_default();
    let mut waiting = vec![(source.text.clone(), source.path.as_deref().map(folder).unwrap_or_default())];
    let (mut words, mut seen, search) = (Vec::new(), Vec::new(), Source::split_options(&source.options).1);
    while let Some((text, beside)) = waiting.pop() {
        for name in Includes::of(&text).names {
            let header = &text[name.start + 1..name.end - 1];
            let found = [&beside]
                .into_iter()
                .chain(&search)
                .map(|folder| folder.join(header))
                .find(|path| path.is_file());
            if let Some(path) = found.filter(|path| seen.len() < MAX_HEADERS && !seen.contains(path)) {
                waiting.extend(read_source(&path).map(|text| (text, folder(&path))));
                seen.push(path);
            }
        }
        let code = without_comments(&text);
        let identifiers =
            code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        words.extend(identifiers.map(str::to_owned));
    }
    words
}

fn without_comments(mut text: &str) -> String {
    let mut code = String::new();
    while let Some((before, after)) = text.split_once('/') {
        code.push_str(before);
        text = match after.as_bytes().first() {
            Some(b'/') => after.find('\n').map_or("", |end| &after[end..]),
            Some(b'*') => after[1..].split_once("*/").map_or("", |(_, rest)| rest),
            _ => after,
        };
        code.push(if text.len() == after.len() { '/' } else { ' ' });
    }
    code + text
}
