//! Keeps names that came from files from steering a terminal.

/// `text` with its control characters, other than tabs and line ends, written as in `\u001b`.
///
/// JSON stays valid and keeps its meaning.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\r' if characters.peek() == Some(&'\n') => {}
            '\n' | '\t' => shown.push(character),
            _ if character.is_control() => shown += &format!("\\u{:04x}", u32::from(character)),
            _ => shown.push(character),
        }
    }
    shown
}

/// As [`printable`], and on one line.
pub(super) fn printable_name(name: &str) -> String {
    printable(name).replace('\n', "\\u000a")
}
