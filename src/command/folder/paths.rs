//! Which files each frame is loaded from and saved to.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::file::{Document, Encoding, Loader, Outputs};
use crate::graph::{BufferInfo, FrameFiles, NodeId, Subject};
use crate::{ElementType, Number};

use super::list;
use crate::command::failure::{Failure, Outcome};
use crate::command::options::GraphOptions;
use crate::command::targets::{Claims, Save, Use, unsaved};

/// Stands for a frame's name in a `--save`.
const PLACEHOLDER: &str = "{}";

pub struct Folders {
    /// Each buffer that is loaded from a folder, and its file in each frame.
    pub(super) loads: Vec<(String, Vec<PathBuf>)>,
    /// Each buffer that is saved for every frame, and its folder or pattern.
    pub(super) saves: Vec<(String, String)>,
    /// The options without those.
    pub(super) rest: GraphOptions,
    frame_files: Arc<FrameFiles>,
}

impl Folders {
    /// `None` if no `--load` names a folder.
    pub fn find(options: &GraphOptions) -> Outcome<Option<Self>> {
        let mut rest = options.clone();
        let folders: Vec<_> = rest.load.extract_if(.., |(_, path)| Path::new(path).is_dir()).collect();
        let Some((_, first)) = folders.first() else { return Ok(None) };
        let saves = rest.save.extract_if(.., |(_, place)| is_for_each_frame(place)).collect();
        let mut loads = Vec::<(String, Vec<PathBuf>)>::new();
        for (buffer, folder) in &folders {
            let files =
                list::frames_in(folder).map_err(|why| Failure::refused(format!("{folder}: {why}")))?;
            let expected = loads.first().map_or(files.len(), |(_, known)| known.len());
            if files.len() != expected {
                let found = files.len();
                return Err(Failure::refused(format!(
                    "{folder} has {found} frames, but {first} has {expected}"
                )));
            }
            loads.push((buffer.clone(), files));
        }
        let files = loads.iter().flat_map(|(_, files)| files);
        let frame_files = Arc::new(files.filter_map(|file| file.canonicalize().ok()).collect());
        Ok(Some(Self { loads, saves, rest, frame_files }))
    }

    pub fn count(&self) -> usize {
        self.loads[0].1.len()
    }

    /// Loads the graph with the types and shapes of one frame.
    pub fn open(&self, frame: usize) -> Outcome<Document> {
        let mut loader = Loader::new().frame_files(self.frame_files.clone());
        for (name, files) in &self.loads {
            loader = loader.load(name, &files[frame]);
        }
        for (name, place) in &self.saves {
            loader = loader.save(name, place);
        }
        self.rest.open(loader)
    }

    /// What is saved once, after the last frame.
    pub fn last_saves<'a>(&'a self, document: &'a Document) -> Vec<Save<'a>> {
        let is_saved_for_each =
            |save: &Save<'_>| self.saves.iter().any(|(name, _)| *name == save.buffer.name());
        let mut saves = Save::all(document, &self.rest);
        saves.retain(|save| !(save.by_graph && is_saved_for_each(save)));
        saves
    }

    /// Makes the folders to save in, and claims every frame's files.
    pub fn claim(&self, document: &Document, claims: &Claims) -> Outcome {
        for file in self.loads.iter().flat_map(|(_, files)| files) {
            claims.read(file, Use::Frame);
        }
        self.check_save_nodes(document)?;
        let outputs = buffers(document, &self.saves)?;
        for frame in 0..self.count() {
            for (save, &buffer) in outputs.iter().enumerate() {
                self.claim_one(frame, save, buffer, claims)?;
            }
        }
        Ok(())
    }

    /// Refuses a `save` node that could replace a frame, or what it saved for the frame before.
    pub(super) fn check_save_nodes(&self, document: &Document) -> Outcome {
        let folder_of = |path: &Path| Path::new(".").join(path).parent()?.canonicalize().ok();
        let sources: Vec<_> = self.loads.iter().filter_map(|(_, files)| folder_of(&files[0])).collect();
        for (index, node) in (0..).zip(&document.graph().declared().nodes) {
            let Some(pattern) = &node.options().saves_to else { continue };
            let example = pattern.fill(std::iter::repeat(Number::Int(0)));
            let differs_by_frame = node.options().scalars.iter().any(|(_, term)| term.reads_buffers());
            let why = if folder_of(&example).is_some_and(|folder| sources.contains(&folder)) {
                "this would save into a folder of frames"
            } else if self.count() > 1 && !differs_by_frame {
                "each frame would replace the files that this saved for the one before; use `--save NAME=FOLDER/`, \
                 or put a `value()` that counts the frames in its path"
            } else {
                continue;
            };
            return Err(document.locate(Subject::Node(NodeId(index)), why).into());
        }
        Ok(())
    }

    /// Claims the file that a frame's `buffer` goes to by `self.saves[save]`, and returns it.
    pub(super) fn claim_one(
        &self,
        frame: usize,
        save: usize,
        buffer: BufferInfo<'_>,
        claims: &Claims,
    ) -> Outcome<PathBuf> {
        let (_, place) = &self.saves[save];
        let path = self.target(frame, buffer, place);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
            .map_err(|error| Failure::refused(format!("{place}: cannot make the folder: {error}")))?;
        let real = Outputs::check_buffer(buffer, &path)
            .map_err(|error| Failure::refused(unsaved(buffer, &error)))?;
        claims.write(real, Use::FrameResult { frame, save })?;
        Ok(path)
    }

    /// The file that names a frame.
    pub(super) fn source(&self, frame: usize) -> &Path {
        &self.loads[0].1[frame]
    }

    /// Where a frame's `buffer` is saved. In a folder, a picture stays one if the buffer is too, and loses nothing.
    pub(super) fn target(&self, frame: usize, buffer: BufferInfo<'_>, place: &str) -> PathBuf {
        let source = self.source(frame);
        let stem = source.file_stem().unwrap_or_default();
        if place.contains(PLACEHOLDER) {
            let parts: Vec<_> = place.split(PLACEHOLDER).map(OsString::from).collect();
            return parts.join(stem).into();
        }
        let is_picture = matches!(buffer.shape(), [_, _] | [_, _, 1..=4]);
        let is_image = is_picture && matches!(buffer.element_type(), ElementType::U8 | ElementType::U16);
        let format = match Encoding::of(source) {
            Ok(Encoding::Png | Encoding::Jpeg) if is_image => "png",
            Ok(Encoding::Tiff) if is_picture && buffer.element_type().is_number() => "tif",
            Ok(Encoding::Raw) => "bin",
            _ => "npy",
        };
        Path::new(place).join([stem, OsStr::new(format)].join(OsStr::new(".")))
    }
}

/// Whether a `--save` names a pattern or a folder, which need not exist yet.
fn is_for_each_frame(place: &str) -> bool {
    let path = Path::new(place);
    let is_new_folder = !path.exists() && path.extension().is_none() && place != Outputs::STDOUT;
    place.contains(PLACEHOLDER) || place.ends_with(std::path::is_separator) || path.is_dir() || is_new_folder
}

pub(super) fn buffers<'d, T>(document: &'d Document, named: &[(String, T)]) -> Outcome<Vec<BufferInfo<'d>>> {
    let find = |(name, _): &(String, T)| {
        document.graph().buffer_info(name).map_err(|error| document.explain(&error))
    };
    Ok(named.iter().map(find).collect::<Result<_, _>>()?)
}
