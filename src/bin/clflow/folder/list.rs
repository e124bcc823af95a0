//! Finds the frames in the folders that `--load` names, and the files that `--save` gives each.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use clflow::ElementType;
use clflow::file::Outputs;
use clflow::graph::BufferInfo;

use crate::failure::{Failure, Outcome};
use crate::options::GraphOptions;

const FORMATS: [&str; 3] = ["npy", "png", "bin"];

pub struct Folders {
    /// Each buffer that is loaded from a folder, and its file in each frame.
    pub loads: Vec<(String, Vec<PathBuf>)>,
    /// Each buffer that is saved for every frame, and its folder or pattern.
    pub saves: Vec<(String, String)>,
    /// The options without those.
    pub rest: GraphOptions,
}

impl Folders {
    /// `None` if no `--load` names a folder.
    pub fn find(options: &GraphOptions) -> Outcome<Option<Self>> {
        let mut rest = options.clone();
        let folders: Vec<_> = rest.load.extract_if(.., |(_, path)| Path::new(path).is_dir()).collect();
        let Some((_, first)) = folders.first() else { return Ok(None) };
        let is_folder = |text: &str| {
            let path = Path::new(text);
            path.is_dir()
                || text.ends_with(std::path::is_separator)
                || !path.exists() && path.extension().is_none() && text != Outputs::STDOUT
        };
        let saves = rest.save.extract_if(.., |(_, path)| path.contains("{}") || is_folder(path)).collect();
        let mut loads = Vec::<(String, Vec<PathBuf>)>::new();
        for (buffer, folder) in &folders {
            let files = list(folder).map_err(|why| Failure::refused(format!("{folder}: {why}")))?;
            if let Some((_, known)) = loads.first().filter(|(_, known)| known.len() != files.len()) {
                let (ours, theirs) = (files.len(), known.len());
                return Err(Failure::refused(format!(
                    "{folder} has {ours} frames, but {first} has {theirs}"
                )));
            }
            loads.push((buffer.clone(), files));
        }
        Ok(Some(Self { loads, saves, rest }))
    }

    pub fn count(&self) -> usize {
        self.loads[0].1.len()
    }

    /// The file that names a frame.
    pub fn source(&self, frame: usize) -> &Path {
        &self.loads[0].1[frame]
    }

    /// Where a frame's `buffer` is saved. In a folder, a PNG stays one if the buffer is an image.
    pub fn target(&self, frame: usize, buffer: BufferInfo<'_>, place: &str) -> PathBuf {
        let source = self.source(frame);
        let stem = source.file_stem().unwrap_or_default();
        if place.contains("{}") {
            return place.replace("{}", &stem.to_string_lossy()).into();
        }
        let is_image = matches!(buffer.element_type(), ElementType::U8 | ElementType::U16)
            && matches!(buffer.shape(), [_, _] | [_, _, 1..=4]);
        let format = format_of(source).filter(|&format| format != "png" || is_image).unwrap_or("npy");
        Path::new(place).join([stem, OsStr::new(format)].join(OsStr::new(".")))
    }

    /// Makes the folders to save in, and refuses names that would replace a frame or each other.
    pub fn prepare(
        &self,
        buffers: &[BufferInfo<'_>],
        check: impl Fn(BufferInfo<'_>, &Path) -> Outcome<PathBuf>,
    ) -> Outcome {
        let sources: HashSet<_> = self
            .loads
            .iter()
            .flat_map(|(_, files)| files)
            .filter_map(|file| file.canonicalize().ok())
            .collect();
        let mut seen = HashSet::new();
        for frame in 0..self.count() {
            for (&buffer, (_, place)) in buffers.iter().zip(&self.saves) {
                let path = self.target(frame, buffer, place);
                fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
                    .map_err(|error| Failure::refused(format!("{place}: cannot make the folder: {error}")))?;
                let target = check(buffer, &path)?;
                if sources.contains(&target) {
                    let (name, path) = (buffer.name(), path.display());
                    return Err(Failure::refused(format!("saving `{name}` would replace the frame {path}")));
                } else if !seen.insert(target) {
                    return Err(Failure::refused(format!(
                        "two outputs would be written to {}",
                        path.display()
                    )));
                }
            }
        }
        Ok(())
    }
}

fn format_of(path: &Path) -> Option<&'static str> {
    FORMATS
        .into_iter()
        .find(|format| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(format)))
}

/// The data files that are not hidden, in the order that people number them: 9 before 10.
fn list(folder: &str) -> Result<Vec<PathBuf>, String> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| format!("cannot read it: {error}"))?;
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    files.retain(|path| format_of(path).is_some() && !name(path).starts_with('.') && !path.is_dir());
    files.sort_by_cached_key(|path| (numbered(&name(path)), path.clone()));
    if files.is_empty() { Err("it has no .npy, .png or .bin files".into()) } else { Ok(files) }
}

/// Pads each number in a name to the longest that a name can be.
fn numbered(name: &str) -> Vec<u8> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let padding = |run: &[u8]| if run[0].is_ascii_digit() { 255usize.saturating_sub(run.len()) } else { 0 };
    runs.flat_map(|run| std::iter::repeat_n(b'0', padding(run)).chain(run.iter().copied())).collect()
}
