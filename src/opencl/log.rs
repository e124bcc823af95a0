//! Makes a build log name the user's files and lines.
//!
//! Some compilers apply `#line` to their messages. The others report the physical line of a file that
//! the user never saw, so the directives are applied here.

use std::collections::HashMap;

/// What compilers that ignore `#line` call the source: NVIDIA's, Oclgrind's and Apple's.
pub(super) const SOURCE_NAMES: [&str; 3] = ["<kernel>", "input.cl", "<program source>"];

/// One `#line`: the physical line after it, and the number and file that it gives that line.
struct Mark<'a> {
    physical: usize,
    number: usize,
    file: &'a str,
}

/// Rewrites each place in `log`. `files` pairs the compiler's name for a file with the text it was given.
pub(super) fn relocate<'a>(log: &str, files: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    if log.is_empty() {
        return String::new();
    }
    let mut files: HashMap<_, _> = files.map(|(name, text)| (name, marks(text))).collect();
    // A user's file may have such a name itself, in which case the log may be right already.
    files.retain(|name, marks| marks.iter().all(|mark| mark.file != *name));
    let lines = log.lines().filter(|line| !is_boilerplate(line)).map(|line| {
        let place = line.strip_prefix("In file included from ").unwrap_or(line);
        let moved = files.iter().find_map(|(name, marks)| {
            let (physical, rest) = place.strip_prefix(name)?.strip_prefix(':')?.split_once(':')?;
            let physical: usize = physical.parse().ok()?;
            let mark = marks.iter().rfind(|mark| mark.physical <= physical)?;
            let (file, number) =
                (mark.file.replace("\\\\", "\\"), mark.number.saturating_add(physical - mark.physical));
            Some(format!("{}{file}:{number}:{rest}", &line[..line.len() - place.len()]))
        });
        moved.unwrap_or_else(|| line.to_owned())
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Whether it is a line that Intel's or PoCL's driver puts around what the compiler said.
fn is_boilerplate(line: &str) -> bool {
    matches!(line, "Compilation started" | "Compilation failed")
        || line.starts_with("Device ") && line.ends_with(" failed to build the program")
}

fn marks(text: &str) -> Vec<Mark<'_>> {
    let mut marks: Vec<Mark> = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let Some(rest) = line.trim().strip_prefix("#line ") else { continue };
        let (number, file) = rest.split_once(' ').unwrap_or((rest, ""));
        let file = file.trim().strip_prefix('"').and_then(|file| file.strip_suffix('"'));
        if let (Ok(number), Some(file)) = (number.parse(), file.or(marks.last().map(|mark| mark.file))) {
            marks.push(Mark { physical: index + 2, number, file });
        }
    }
    marks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn physical_lines_become_the_users() {
        let text = "#line 1 \"my k.cl\"\none\ntwo\n#line 40 \"graph.toml\"\nforty\n#line 7\nseven";
        let log = "In file included from <kernel>:2:\n<kernel>:3:5: error: a\n<kernel>:5:1: b\n<kernel>:7:1: c\nx.h:3:1: d";
        assert_eq!(
            relocate(log, [("<kernel>", text)].into_iter()),
            "In file included from my k.cl:1:\nmy k.cl:2:5: error: a\ngraph.toml:40:1: b\ngraph.toml:7:1: c\nx.h:3:1: d"
        );
    }
}
