//! Finds the headers that a text of OpenCL C names, without preprocessing it.
//!
//! Invariant: a header that the compiler would read is either listed, or the list says that it is
//! incomplete. Listing too many is harmless, so conditions are ignored, as are comments round a
//! whole directive.

use std::ops::Range;

/// White space within a line.
const BLANK: [char; 4] = [' ', '\t', '\x0b', '\x0c'];

/// The other ways to reach a file or to hide a directive: a test for a header, and two trigraphs.
const UNFOLLOWED: [&str; 4] = ["__has_include", "__has_embed", "??=", "??/"];

/// The headers that one file names.
pub(crate) struct Includes {
    /// Where each name is, with its quotes or brackets.
    pub names: Vec<Range<usize>>,
    /// Whether the file can reach no other, as it can if a macro names a header.
    pub complete: bool,
}

impl Includes {
    pub fn of(text: &str) -> Self {
        let spliced = Spliced::new(text);
        let code = &*spliced.text;
        let mut names = Vec::new();
        let mut complete = !UNFOLLOWED.iter().any(|word| code.contains(word));
        let mut rest = code;
        while let Some(directive) = next_directive(code, rest) {
            let directive = skip_blanks(directive);
            rest = directive.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
            match &directive[..directive.len() - rest.len()] {
                "include" | "import" => {
                    rest = skip_blanks(rest);
                    let start = code.len() - rest.len();
                    match header_name(rest).and_then(|name| spliced.original(start..start + name.len())) {
                        Some(name) => names.push(name),
                        None => complete = false,
                    }
                    rest = &rest[header_name(rest).map_or(0, str::len)..];
                }
                "include_next" | "__include_macros" | "embed" => complete = false,
                _ => {}
            }
        }
        Self { names, complete }
    }
}

/// What follows the next `#` or `%:` that may start a line. `rest` is a tail of `code`.
fn next_directive<'t>(code: &'t str, rest: &'t str) -> Option<&'t str> {
    rest.match_indices(['#', '%']).find_map(|(at, _)| {
        let (before, from) = code.split_at(code.len() - rest.len() + at);
        let before = before.trim_end_matches(BLANK);
        let starts_line = before.is_empty() || before.ends_with(['\n', '\r']) || before.ends_with("*/");
        from.strip_prefix('#').or_else(|| from.strip_prefix("%:")).filter(|_| starts_line)
    })
}

/// Skips the blanks and comments within a directive.
fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(BLANK);
        let Some(comment) = text.strip_prefix("/*") else { return text };
        text = comment.split_once("*/").map_or("", |(_, after)| after);
    }
}

/// The name in quotes or brackets that `text` starts with.
fn header_name(text: &str) -> Option<&str> {
    let closer = match text.chars().next()? {
        '"' => '"',
        '<' => '>',
        _ => return None,
    };
    let end = 1 + text[1..].find([closer, '\n'])?;
    text[end..].starts_with(closer).then(|| &text[..=end])
}

/// A text in which each line that ends in a backslash is joined to the next.
struct Spliced {
    text: String,
    splices: Vec<Splice>,
}

struct Splice {
    /// Its place in the joined text.
    at: usize,
    /// The bytes that it and the earlier ones took.
    removed: usize,
}

impl Spliced {
    fn new(original: &str) -> Self {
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

    /// Where a range of the joined text was, unless it was on several lines.
    fn original(&self, range: Range<usize>) -> Option<Range<usize>> {
        let (before, after) = self.splices.split_at(self.splices.partition_point(|it| it.at <= range.start));
        let removed = before.last().map_or(0, |splice| splice.removed);
        let is_whole = after.first().is_none_or(|splice| splice.at >= range.end);
        is_whole.then(|| range.start + removed..range.end + removed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_directives_name_headers() {
        let text = "#include \"a.h\"\r\n  # include<b c.h> // é\n// #include \"no.h\"\n/* x */ #include \"d.h\"\n\
                    #define S(include) #include\n#inc\\ \r\nlude /* \n */ \\\n\"e.h\"\n%:import <f.h>";
        let Includes { names, complete } = Includes::of(text);
        let names: Vec<_> = names.into_iter().map(|name| &text[name]).collect();
        assert_eq!(names, ["\"a.h\"", "<b c.h>", "\"d.h\"", "\"e.h\"", "<f.h>"]);
        assert!(complete);
    }

    #[test]
    fn a_header_that_cannot_be_followed_makes_the_list_incomplete() {
        let texts = [
            "#include HEADER\n",
            "#include \"open\n\"",
            "#include \"a\\\n.h\"",
            "#include_next <a.h>",
            "??=include \"a.h\"",
            "#if __has_\\\ninclude(\"a.h\")",
        ];
        for text in texts {
            assert!(!Includes::of(text).complete, "{text}");
        }
    }
}
