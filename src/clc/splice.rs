//! Joins the lines that end in a backslash, which a compiler does before it looks for tokens.

use std::ops::Range;

/// White space within a line.
pub(super) const BLANK: [char; 4] = [' ', '\t', '\x0b', '\x0c'];

/// A text in which each line that ends in a backslash is joined to the next.
pub(super) struct Spliced {
    pub text: String,
    splices: Vec<Splice>,
}

struct Splice {
    /// Its place in the joined text.
    at: usize,
    /// The bytes that it and the earlier ones took.
    removed: usize,
}

impl Spliced {
    pub fn new(original: &str) -> Self {
        let mut text = String::with_capacity(original.len());
        let mut splices = Vec::new();
        let mut rest = original;
        while let Some((before, after)) = rest.split_once('\\') {
            text.push_str(before);
            // Compilers allow blanks after the backslash.
            let line_end = after.trim_start_matches(BLANK);
            match line_end.strip_prefix("\r\n").or_else(|| line_end.strip_prefix(['\n', '\r'])) {
                Some(next_line) => {
                    rest = next_line;
                    splices
                        .push(Splice { at: text.len(), removed: original.len() - rest.len() - text.len() });
                }
                None => {
                    rest = after;
                    text.push('\\');
                }
            }
        }
        text.push_str(rest);
        Self { text, splices }
    }

    /// Where each line of the original ends in the joined text, in order.
    pub fn line_ends(&self) -> Vec<usize> {
        let plain = self.text.match_indices('\n').map(|(at, _)| at + 1);
        let mut ends: Vec<_> = plain.chain(self.splices.iter().map(|splice| splice.at)).collect();
        ends.sort();
        ends
    }

    /// Where a range of the joined text was, unless it was on several lines.
    pub fn original(&self, range: Range<usize>) -> Option<Range<usize>> {
        let (before, after) = self.splices.split_at(self.splices.partition_point(|it| it.at <= range.start));
        let removed = before.last().map_or(0, |splice| splice.removed);
        let is_whole = after.first().is_none_or(|splice| splice.at >= range.end);
        is_whole.then(|| range.start + removed..range.end + removed)
    }
}
