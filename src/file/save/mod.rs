//! Writes a graph as a file that loads back to an equivalent one.
//!
//! Invariant: whatever has no form in a file is an error, never left out. Sizes are written as the
//! numbers that they came to, and a subgraph as a `group` of its nodes.

mod expr;
mod names;
mod nodes;
mod toml_text;

use std::path::Path;

use self::names::{Taken, params, relative};
use self::nodes::numbers;
use super::syntax::{self, File, Names, Num, Text, Values};
use super::{FileError, Format, Outputs, limits, text};
use crate::graph::{BufferInfo, Contents, Graph, ProgramDecl};
use crate::types::{ElementType, Number};

/// Contents of more elements than this go into a `.npy` file of their own.
const MAX_INLINE: usize = 1024;

/// Saves `graph` as TOML or JSON, by the [name](Format::of) of `path`, whole or not at all.
///
/// Host functions and callbacks are saved by name, to be registered with the [`Loader`](super::Loader).
/// Contents of over 1,024 elements, and complex numbers and records, go beside the file, as `NAME.BUFFER.npy`.
///
/// # Errors
/// If the graph is invalid or has something that a file cannot say, or a file cannot be written.
pub fn save(graph: &Graph, path: impl AsRef<Path>) -> Result<(), FileError> {
    let path = path.as_ref();
    let refuse = |why: String| FileError::new(path, format!("cannot save the graph: {why}"));
    graph.validate().map_err(|error| refuse(error.to_string()))?;
    if let Some((name, _)) = graph.sizes().into_iter().find(|(_, start)| start.is_none()) {
        return Err(refuse(format!(
            "sizes are saved as numbers, and `{name}` has no value; declare the graph with a number for it"
        )));
    }
    let graph = &graph.at_start().map_err(|error| refuse(error.to_string()))?;
    let target = Outputs::check_path(path)?;
    let folder = target.parent().unwrap_or(Path::new(""));
    let (data, mut outputs) = (graph.declared(), Outputs::new());
    let mut file = File { version: Some(Num::Int(1)), ..File::default() };

    let mut taken = Taken::default();
    for buffer in graph.buffers() {
        if !taken.0.insert(buffer.name().into_owned()) {
            return Err(refuse(format!("two buffers are called `{}`", buffer.name())));
        }
        let mut entry = storage(buffer, folder).map_err(refuse)?;
        if let (Contents::Data(contents), None) = (data.buffer(buffer.id).contents(), &entry.data) {
            let name = data_file_name(path, buffer);
            outputs.add_buffer(buffer, &contents.bytes().map_err(refuse)?, folder.join(&name))?;
            entry.load = Some(name.into());
        }
        declare(&mut file, buffer, entry);
    }
    let params = params(data, &mut taken, &mut file.params).map_err(refuse)?;
    for (buffer, (_, entry)) in
        graph.buffers().filter(|it| data.buffer(it.id).image().is_none()).zip(&mut file.buffers.0)
    {
        let used = data.buffer(buffer.id).used();
        entry.used = used.map(|rows| expr::number(rows, &params.written)).transpose().map_err(refuse)?;
    }
    let mut taken = Taken::default();
    for program in &data.programs {
        file.programs
            .0
            .push((taken.fresh(&program.name).into(), self::program(program, folder).map_err(refuse)?));
    }
    nodes::write(graph, &params, folder, &mut file).map_err(refuse)?;

    let text = match Format::of(path) {
        Format::Toml => toml_text::print(&file).map_err(|error| refuse(error.to_string()))?,
        Format::Json => json(&file).map_err(|error| refuse(error.to_string()))?,
    };
    if text.len() as u64 > limits::GRAPH_FILE_BYTES {
        return Err(refuse(format!("it is larger than the limit of {} MiB", limits::GRAPH_FILE_BYTES >> 20)));
    }
    outputs.add(path, |out| out.write_all(text.as_bytes()))?;
    outputs.commit()
}

/// Indentation would take most of a large file.
fn json(file: &File) -> serde_json::Result<String> {
    let compact = serde_json::to_string(file)?;
    Ok(if compact.len() > 1 << 20 { compact } else { serde_json::to_string_pretty(file)? } + "\n")
}

fn data_file_name(graph: &Path, buffer: BufferInfo<'_>) -> String {
    let (graph, name) = (graph.file_name().unwrap_or_default().to_string_lossy(), buffer.name());
    // Any other name could leave the folder, or clash where case is ignored.
    let plain = name.len() < 100 && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if plain { format!("{graph}.{name}.npy") } else { format!("{graph}.-{}.npy", buffer.id.index()) }
}

/// The keys that buffers and images share. Large contents are left to the caller.
fn storage(buffer: BufferInfo<'_>, folder: &Path) -> Result<syntax::Buffer, String> {
    let declared = buffer.data.buffer(buffer.id);
    let mut entry = syntax::Buffer {
        input: buffer.is_input().then_some(true),
        output: (buffer.is_output() && buffer.save_path().is_none()).then_some(true),
        save: buffer.save_path().map(|path| relative(path, folder)).transpose()?,
        ..syntax::Buffer::default()
    };
    match declared.contents() {
        Contents::Fill(value) => entry.fill = Some((*value).into()),
        Contents::Unread => return Err(format!("the data of `{}` was not read", buffer.name())),
        Contents::Data(contents) if declared.len <= MAX_INLINE && declared.ty.is_number() => {
            let bytes = contents.bytes()?;
            let values = bytes.chunks_exact(declared.ty.size()).map(|bytes| shortest(declared.ty, bytes));
            entry.data = Some(Values::List(values.map(|value| Values::One(value.into())).collect()));
        }
        _ => {}
    }
    Ok(entry)
}

/// An element, with no more digits than are needed to read it back.
fn shortest(ty: ElementType, bytes: &[u8]) -> Number {
    match ty.decode(bytes) {
        Number::Float(exact) if ty == ElementType::F32 => {
            let short =
                format!("{:e}", exact as f32).parse().ok().filter(|short| *short as f32 == exact as f32);
            Number::Float(short.unwrap_or(exact))
        }
        exact => exact,
    }
}

fn declare(file: &mut File, buffer: BufferInfo<'_>, entry: syntax::Buffer) {
    let (name, declared) = (Text::new(buffer.name()), buffer.data.buffer(buffer.id));
    if let Some((format, size)) = declared.image() {
        let syntax::Buffer { load, data, fill, input, output, save, .. } = entry;
        let size: Vec<_> = [size.width, size.height].into_iter().chain(size.depth).collect();
        let (format, size) = (Some(format.to_string().into()), Some(numbers(&size)));
        let image =
            syntax::Image { format, size, load, data, fill, input, output, save, ..Default::default() };
        file.images.0.push((name, image));
    } else {
        let (r#type, shape) = (Some(declared.ty.to_string().into()), Some(numbers(declared.shape())));
        let tiles = declared.tiling().map(|tiling| numbers(&tiling.grid));
        file.buffers.0.push((name, syntax::Buffer { r#type, shape, tiles, ..entry }));
    }
}

/// By its path where that file still holds it, else by its text.
fn program(program: &ProgramDecl, folder: &Path) -> Result<syntax::Program, String> {
    let here = std::env::current_dir().map_err(|error| error.to_string())?;
    let source = program.source.clone().rebase_includes(&here);
    let (mut entry, mut options) = (syntax::Program::default(), source.options.clone());
    match &source.path {
        Some(path) if text::read(path, limits::PROGRAM_BYTES).is_ok_and(|text| text == source.text) => {
            entry.path = Some(Names::One(relative(path, folder)?));
        }
        path => {
            entry.source = Some(source.text.trim_start_matches('\n').into());
            let beside = here.join(path.as_deref().and_then(Path::parent).unwrap_or(Path::new("")));
            if source.text.contains("include") && beside != folder {
                options = format!("-I \"{}\" {options}", relative(&beside, folder)?);
            }
        }
    }
    entry.options = (!options.is_empty()).then(|| options.into());
    Ok(entry)
}
