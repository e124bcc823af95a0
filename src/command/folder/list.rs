//! Finds the frames in a folder.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::command::stderr::say;
use crate::file::Encoding;

const KINDS: &str = Encoding::EXTENSIONS;
/// Formats of pictures and arrays that cannot be read. Such a file is surely meant as a frame.
const FOREIGN_FORMATS: [&str; 25] = [
    "avif", "bmp", "dcm", "dng", "dpx", "exr", "fit", "fits", "gif", "h5", "hdf5", "hdr", "heic", "jp2",
    "jxl", "mat", "pbm", "pfm", "pgm", "pnm", "ppm", "raw", "tga", "webp", "yuv",
];
/// The most files that one message names.
const NAMED: usize = 5;
/// The most bytes in a file's name.
const LONGEST_NAME: usize = 255;

fn is_foreign(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| FOREIGN_FORMATS.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// The data files that are not hidden, in the order that people number them: 9 before 10.
///
/// A frame that cannot be read is an error, since the later ones would take its place. Whatever else is
/// left out is named in a warning.
pub fn frames_in(folder: &str) -> Result<Vec<PathBuf>, String> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(|error| format!("cannot read it: {error}"))?;
    entries.retain(|path| !name(path).starts_with('.'));
    entries.sort_by_cached_key(|path| (numbered(&name(path)), path.clone()));
    // An original may lie beside the frame that it was converted to.
    let format = |path: &PathBuf| Encoding::of(path).ok().filter(|_| !path.is_dir());
    let is_plain =
        |path: &&PathBuf| matches!(format(path), Some(Encoding::Npy | Encoding::Png | Encoding::Raw));
    let converted: HashSet<_> = entries.iter().filter(is_plain).map(|path| path.with_extension("")).collect();
    let is_frame = |path: &PathBuf| {
        is_plain(&path) || format(path).is_some() && !converted.contains(&path.with_extension(""))
    };
    let (frames, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_frame);

    let stems: HashSet<_> = frames.iter().map(|path| path.file_stem()).collect();
    let is_lost_frame = |path: &PathBuf| is_foreign(path) && !stems.contains(&path.file_stem());
    let (lost, skipped): (Vec<_>, Vec<_>) = others.into_iter().partition(is_lost_frame);
    if !lost.is_empty() {
        let names = names(&lost);
        return Err(format!("cannot read {names}; convert to {KINDS}, or move out of the folder"));
    }
    if !skipped.is_empty() {
        let names = names(&skipped);
        say(format_args!(
            "warning: {folder}: skipping {names}; a frame is a {KINDS} file, one for each name"
        ));
    }
    if frames.is_empty() {
        return Err(format!("it has no {KINDS} files"));
    }
    Ok(frames)
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn names(paths: &[PathBuf]) -> String {
    let first: Vec<_> = paths.iter().take(NAMED).map(|path| name(path)).collect();
    match paths.len() - first.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// Pads each number in a name to the longest that a name can be.
fn numbered(name: &str) -> Vec<u8> {
    let mut padded = Vec::new();
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            padded.extend(std::iter::repeat_n(b'0', LONGEST_NAME.saturating_sub(run.len())));
        }
        padded.extend(run);
    }
    padded
}
