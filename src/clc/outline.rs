//! Finds which kernels a program has, before any driver has been asked and even if it cannot be parsed.

use super::lex::{Token, is_word, lines};
use super::{Answers, Unit};
use crate::types::{Source, SourceFile};

/// How far `void` may be from `kernel`, in words. Only attributes stand between them.
const MOST_WORDS_BEFORE_NAME: usize = 32;

/// The words of a source and its headers, on both sides of every `#if`.
pub(crate) struct Outline<'s> {
    source: &'s Source,
    files: Vec<SourceFile>,
    words: Vec<Token>,
}

impl<'s> Outline<'s> {
    /// `files` is the source and then its headers, or nothing if they were not read.
    pub fn new(source: &'s Source, files: Vec<SourceFile>) -> Self {
        let headers = files.iter().skip(1).map(|file| &file.text);
        let texts = std::iter::once(&source.text).chain(headers);
        let tokens = texts.flat_map(|text| lines(text)).flat_map(|line| line.tokens);
        let words = tokens.filter(|token| is_word(token)).collect();
        Self { source, files, words }
    }

    /// The name of each function that is written out as a `kernel`.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        let is_start = |&at: &usize| matches!(&*self.words[at], "kernel" | "__kernel");
        (0..self.words.len()).filter(is_start).filter_map(|start| {
            let following = self.words[start..].iter().take(MOST_WORDS_BEFORE_NAME).map(|word| &**word);
            following.skip_while(|&word| word != "void").nth(1)
        })
    }

    /// Whether it has such a kernel once its macros are expanded. `false` if it cannot be parsed.
    pub fn expands_to(&self, kernel: &str) -> bool {
        let Ok(unit) = Unit::parse(self.source, &self.files, &Answers::default()) else { return false };
        unit.find(kernel).is_some_and(|(_, function)| !function.kernel_marks.is_empty())
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.words.iter().any(|word| &**word == name)
    }
}
