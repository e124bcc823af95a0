//! Finds the headers that a text of OpenCL C names, so that they can be read before it is preprocessed.
//!
//! Invariant: a header that the compiler would read is either listed, or the list says that it is
//! incomplete. Listing too many is harmless, so conditions are ignored, as are comments round a
//! whole directive.

use std::ops::Range;

use super::lex::{comment_length, first_token, is_word};
use super::splice::{BLANK, Spliced};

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
            let word = Some(first_token(directive)).filter(|token| is_word(token)).unwrap_or_default();
            rest = &directive[word.len()..];
            match word {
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
        let Some(length) = comment_length(text) else { return text };
        text = &text[length..];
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
