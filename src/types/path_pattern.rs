//! A file's path with places for numbers in it, such as `snap/u-{i:04}.npy`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::Number;

/// No file's name can be longer.
const MOST_DIGITS: usize = 255;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PathPattern {
    /// What it is relative to.
    folder: PathBuf,
    gaps: Vec<Gap>,
    /// The text after the last gap.
    end: String,
}

#[derive(Clone, Debug, PartialEq)]
struct Gap {
    /// The text since the gap before.
    before: String,
    /// Zeros pad a whole number to this length.
    digits: usize,
}

impl PathPattern {
    /// Also returns what each pair of braces holds, less any `:04`. Doubled braces stand for themselves.
    pub fn parse<'t>(text: &'t str, folder: &Path) -> Result<(Self, Vec<&'t str>), String> {
        let mut pattern = Self { folder: folder.to_owned(), gaps: Vec::new(), end: String::new() };
        let mut contents = Vec::new();
        let mut rest = text;
        while let Some(at) = rest.find(['{', '}']) {
            pattern.end.push_str(&rest[..at]);
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                pattern.end.push_str(brace);
                rest = after;
                continue;
            }
            let Some((inside, after)) = after.split_once('}').filter(|_| brace == "{") else {
                return Err(format!("a `{brace}` has no partner; write `{brace}{brace}` for the character"));
            };
            let (content, digits) = match inside.rsplit_once(':') {
                Some((content, format)) => (content, digits(format)?),
                None => (inside, 0),
            };
            pattern.gaps.push(Gap { before: std::mem::take(&mut pattern.end), digits });
            contents.push(content.trim());
            rest = after;
        }
        pattern.end.push_str(rest);
        Ok((pattern, contents))
    }

    /// The path with a number in each gap.
    pub fn fill(&self, numbers: impl IntoIterator<Item = Number>) -> PathBuf {
        let mut text = String::new();
        for (Gap { before, digits }, number) in self.gaps.iter().zip(numbers) {
            _ = match number.to_int() {
                Some(whole) => write!(text, "{before}{whole:0digits$}"),
                None => write!(text, "{before}{number}"),
            };
        }
        self.folder.join(text + &self.end)
    }

    /// What it is relative to.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The text that parses to it, in `folder` rather than its own, with these contents in its braces.
    pub fn text(&self, folder: &str, contents: &[String]) -> String {
        let escape = |text: &str| text.replace('{', "{{").replace('}', "}}");
        let mut text = String::new();
        for (Gap { before, digits }, content) in self.gaps.iter().zip(contents) {
            let format = if *digits > 0 { format!(":0{digits}") } else { String::new() };
            _ = write!(text, "{}{{{content}{format}}}", escape(before));
        }
        Path::new(&escape(folder)).join(text + &escape(&self.end)).to_string_lossy().into_owned()
    }
}

fn digits(format: &str) -> Result<usize, String> {
    let digits = format.strip_prefix('0').and_then(|digits| digits.parse().ok());
    digits
        .filter(|&digits| digits <= MOST_DIGITS)
        .ok_or_else(|| format!("`:{format}` is not a format; `:04` pads a number to four digits"))
}
