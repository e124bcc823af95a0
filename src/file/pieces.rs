//! Parses a long TOML file in pieces and on every core, since the parser's tree takes fifty times the
//! text's memory.
//!
//! Cuts are guessed from how lines begin. A wrong one falls inside a string or a list and leaves the
//! piece before it unfinished, so that piece fails, and the caller parses the whole file instead.

use std::ops::Range;

use rayon::prelude::*;

use super::syntax::{File, append};
use super::text::STACK_BYTES;

const PIECE_BYTES: usize = 64 << 10;
/// Each thread parses this many pieces before they are joined, and the next reuse their memory.
const BATCH: usize = 8;

/// What a cut is inside of.
#[derive(Clone, Copy, PartialEq)]
enum Inside {
    Nothing,
    /// The table under `[buffers]`.
    Buffers,
    /// The list after `nodes = [`.
    Nodes,
}

struct Piece {
    from: Inside,
    span: Range<usize>,
    to: Inside,
}

/// `None` for a short, unusual or wrong file.
pub(super) fn parse(text: &str) -> Option<File> {
    let pieces = (text.len() > 2 * PIECE_BYTES).then(|| cut(text))??;
    let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build().ok()?;
    let mut all = File::default();
    for batch in pieces.chunks(BATCH * pool.current_num_threads()) {
        let files: Option<Vec<File>> =
            pool.install(|| batch.par_iter().map(|piece| piece.parse(text)).collect());
        files?.into_iter().try_for_each(|file| join(&mut all, file))?;
    }
    let distinct = all.params.are_distinct()
        && all.programs.are_distinct()
        && all.buffers.are_distinct()
        && all.images.are_distinct()
        && all.samplers.are_distinct();
    distinct.then_some(all)
}

fn cut(text: &str) -> Option<Vec<Piece>> {
    let mut pieces = vec![Piece { from: Inside::Nothing, span: 0..0, to: Inside::Nothing }];
    let (mut inside, mut opened) = (Inside::Nothing, Vec::new());
    for line in text.split_inclusive('\n') {
        let (last, words) = (pieces.last_mut()?, line.trim_ascii());
        let opens = match words {
            "[buffers]" => Some(Inside::Buffers),
            "nodes = [" | "nodes=[" => Some(Inside::Nodes),
            _ => None,
        };
        if words.starts_with('[') || line.starts_with(']') {
            inside = Inside::Nothing;
        }
        let starts_entry = match inside {
            Inside::Nothing => words.starts_with("[[nodes]]") || words.starts_with("[buffers."),
            Inside::Buffers => line.starts_with(|first: char| first == '"' || first.is_alphanumeric()),
            Inside::Nodes => words.starts_with('{'),
        };
        let (start, end) = (last.span.end, last.span.end + line.len());
        // A cut before `[buffers]` proves that it is a header.
        if opens == Some(Inside::Buffers) || starts_entry && last.span.len() > PIECE_BYTES {
            last.to = inside;
            pieces.push(Piece { from: inside, span: start..end, to: Inside::Nothing });
        } else {
            last.span.end = end;
        }
        match opens {
            // TOML lets neither be defined twice, nor a list be added to.
            Some(again) if opened.contains(&again) => return None,
            None if opened.contains(&Inside::Nodes) && words.starts_with("[[nodes") => return None,
            Some(new) => {
                opened.push(new);
                inside = new;
            }
            None => {}
        }
    }
    Some(pieces)
}

impl Piece {
    fn parse(&self, text: &str) -> Option<File> {
        let before = match self.from {
            Inside::Nothing => "",
            Inside::Buffers => "[buffers]\n",
            Inside::Nodes => "nodes = [\n",
        };
        let after = if self.to == Inside::Nodes { "]" } else { "" };
        toml::from_str(&[before, &text[self.span.clone()], after].concat()).ok()
    }
}

fn join(all: &mut File, piece: File) -> Option<()> {
    let File { schema: _, version, params, programs, buffers, images, samplers, nodes } = piece;
    all.params.0.extend(params.0);
    all.programs.0.extend(programs.0);
    append(&mut all.buffers.0, buffers.0);
    all.images.0.extend(images.0);
    all.samplers.0.extend(samplers.0);
    append(&mut all.nodes, nodes);
    version.is_none_or(|version| all.version.replace(version).is_none()).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(line: impl Fn(usize) -> String) -> String {
        (0..6000).map(line).collect()
    }

    #[test]
    fn pieces_give_what_the_whole_file_does() {
        let table =
            format!("[buffers]\n{}", lines(|at| format!("b{at} = {{ type = 'u8', shape = [{at}] }}\r\n")));
        let headers = lines(|at| format!("[buffers.b{at}]\ntype = 'u8'\nshape = [\n  {at},\n]\n"));
        let blocks = lines(|at| format!("[[nodes]]\nrepeat = {at}\n[[nodes.body]]\nhost = 'print'\n"));
        let list =
            format!("nodes = [\n{}]\n", lines(|at| format!("  {{ host = 'print', args = [{at}] }},\n")));
        for text in [
            format!("version = 1\n{table}[params]\nn = 1\n{blocks}"),
            format!("{list}version = 1\n{headers}"),
        ] {
            let whole: File = toml::from_str(&text).unwrap();
            assert!(cut(&text).unwrap().len() > 5);
            assert!(format!("{:?}", parse(&text).unwrap()) == format!("{whole:?}"));
        }
        let in_string = format!("programs.main.source = '''\n{table}{blocks}'''");
        for text in [in_string, format!("{table}[buffers.b7]"), format!("{table}[buffers]"), list + &blocks] {
            assert!(parse(&text).is_none());
        }
    }
}
