//! Declares programs, and finds which one defines a kernel without a driver to ask.

use std::collections::hash_map::Entry;
use std::path::Path;

use super::lowering::Lowering;
use crate::clc::Outline;
use crate::file::error::{At, Fault, Outcome, fail, line_at, unknown};
use crate::file::expr::{self, Meanings};
use crate::file::syntax::{Define, Entries, Names, Program, Verbatim};
use crate::file::{FileError, limits, text};
use crate::graph::ProgramDecl;
use crate::types::{Source, did_you_mean};

impl<'a> Lowering<'a> {
    pub(super) fn programs(&mut self) -> Outcome {
        for (name, program) in self.unit.file.programs.iter() {
            let source = self.source(name, program).at(name).at("programs")?;
            let options = program.options.as_deref().unwrap_or_default();
            let source = source.options(options).rebase_includes(&self.unit.text.beside(""));
            let source = self.with_defines(source, program).at("defines").at(name).at("programs")?;
            self.builder().program(name, source);
        }
        Ok(())
    }

    fn with_defines(&self, source: Source, program: &Program) -> Outcome<Source> {
        let mut defines = program.defines.iter().flat_map(Entries::iter);
        defines.try_fold(source, |source, (name, value)| self.define(source, name, value).at(name))
    }

    fn define(&self, source: Source, name: &str, value: &Define) -> Outcome<Source> {
        Source::check_macro_name(name)?;
        match value {
            // Drivers disagree on quotes in options.
            Define::Text(Verbatim { text }) if text.contains(|c: char| c.is_whitespace() || c == '"') => {
                fail(
                    "a define's `text` cannot hold a space or a quote; put it in a file at the start of `path`",
                )
            }
            Define::Text(Verbatim { text }) => Ok(source.define_text(name, text)),
            Define::Number(number) => match expr::lone_name(number.text()) {
                Some(word) if self.value(word).is_err() && !self.names.contains_key(word) => {
                    let hint = did_you_mean(word, self.names.keys());
                    fail(format!(
                        "`{word}` is no param or shape name; for OpenCL C, write {{ text = \"{word}\" }}{hint}"
                    ))
                }
                _ => Ok(source.define(name, self.constant(number)?)),
            },
        }
    }

    fn source(&self, name: &str, program: &Program) -> Outcome<Source> {
        let graph = &self.unit.text;
        let label = || {
            let file = graph.path.file_name().unwrap_or_default().to_string_lossy();
            graph.beside(&format!("{file} (programs.{})", name.replace(['/', '\\'], "_")))
        };
        match (program.path.as_ref().map(Names::as_slice), &program.source) {
            (Some(paths @ [_, _, ..]), None) => {
                for (index, path) in paths.iter().enumerate() {
                    self.program_text(&graph.beside(path)).map_err(Fault::naming).at(index).at("path")?;
                }
                Ok(Source::of_files(paths.iter().map(|path| path.as_str())).path(label()))
            }
            (Some([path]), None) => {
                let path = graph.beside(path);
                let text = self.program_text(&path).map_err(Fault::naming).at("path")?;
                Ok(Source::new(text).path(path))
            }
            // Blank lines in front make a build log's lines those of the graph file.
            (None, Some(source)) => Ok(match graph.text.find(&**source) {
                Some(at) => Source::new("\n".repeat(line_at(&graph.text, at) - 1) + source).path(&graph.path),
                None => Source::new(&**source).path(label()),
            }),
            _ => fail("give either `path` or `source`"),
        }
    }

    fn program_text(&self, path: &Path) -> Result<String, FileError> {
        let texts = &mut self.shared.programs.borrow_mut().texts;
        if !texts.contains_key(path) {
            texts.insert(path.to_owned(), read_source(path)?.into());
        }
        Ok(texts[path].to_string())
    }

    fn definer(&self, kernel: &str) -> Outcome<usize> {
        match self.shared.programs.borrow_mut().definers.entry((self.file, kernel.to_owned())) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(new) => Ok(*new.insert(defining_program(&self.data().programs, kernel)?)),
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
            (None, _) => (self.definer(written)?, written),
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
    // A header that cannot be read is reported when its program is built.
    let outlines = programs.iter().map(|it| Outline::new(&it.source, it.source.files().unwrap_or_default()));
    let outlines: Vec<_> = outlines.collect();
    let having = |test: &dyn Fn(&Outline<'_>) -> bool| {
        (0..outlines.len()).filter(|&at| test(&outlines[at])).collect::<Vec<_>>()
    };
    let mut found = having(&|outline| outline.kernels().any(|name| name == kernel));
    if found.is_empty() {
        found = having(&|outline| outline.expands_to(kernel));
    }
    if found.is_empty() {
        // A macro may define it in a program that cannot be parsed, and then its name is still there.
        found = having(&|outline| outline.mentions(kernel));
    }
    let qualified = |index: usize| format!("`{}.{kernel}`", programs[index].name);
    match found[..] {
        [only] => Ok(only),
        [] => {
            let hint = did_you_mean(kernel, outlines.iter().flat_map(Outline::kernels));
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
