//! The `save` node: a host node that writes a buffer to a data file.

use std::path::Path;
use std::sync::Arc;

use super::data::{Encoding, split_key};
use super::{FileError, Outputs};
use crate::graph::{
    Buffer, BufferId, BufferInfo, BufferUse, Builder, Declarations, Expr, Graph, HostArg, HostCall,
    HostResult, Mistake, Mode, NodeBuilder, NodeId, NodeOptions, Subject, Term,
};
use crate::types::{Number, PathPattern, Storable};

/// What every `save` node uses, since two may name the same file.
pub(super) const FILES: &str = "saved files";

/// Data files.
impl Graph {
    /// Writes a buffer, image or tile to a data file, at this point of each run. Each `{}` in `path` takes
    /// one of `numbers`, and `{:04}` pads it with zeros.
    ///
    /// ```no_run
    /// # let mut graph = clflow::Graph::new();
    /// # let u = graph.buffer::<f32>("u", [64, 64]);
    /// graph.repeat(100, |graph, i| _ = graph.save(u, "snap/u-{:04}.npy", [i.into()]));
    /// ```
    ///
    /// The folder is made if need be, and the file appears whole or not at all. Such nodes run in the
    /// order declared, while kernels go on. If the buffer has a [`used`](Self::set_used) by now, only those
    /// rows are saved.
    pub fn save<T: Storable>(
        &mut self,
        buffer: Buffer<T>,
        path: &str,
        numbers: impl IntoIterator<Item = Expr>,
    ) -> NodeBuilder<'_> {
        let numbers = numbers.into_iter().collect();
        let node = self.builder().save(buffer.id(), path, numbers);
        self.node(node).expect("it was just declared")
    }
}

impl Builder<'_> {
    /// As [`Graph::save`].
    pub fn save(&mut self, buffer: BufferId, path: &str, numbers: Vec<Expr>) -> NodeId {
        let parsed = PathPattern::parse(path, Path::new("")).and_then(|(pattern, contents)| {
            if contents.len() != numbers.len() || contents.iter().any(|content| !content.is_empty()) {
                return Err(format!("it needs an empty `{{}}` for each of its {} numbers", numbers.len()));
            }
            Ok(pattern)
        });
        parsed.and_then(|pattern| self.save_as(buffer, pattern, numbers)).unwrap_or_else(|why| {
            let node = self.host_call("save", [], |_| Ok(()));
            self.0.report(Subject::Node(node), Mistake::Invalid(format!("cannot save to `{path}`: {why}")));
            node
        })
    }

    /// Declares nothing if the path has no format that can hold the buffer.
    pub(super) fn save_as(
        &mut self,
        buffer: BufferId,
        pattern: PathPattern,
        numbers: Vec<Expr>,
    ) -> Result<NodeId, String> {
        // A number cannot change a known extension, or make one.
        let example = pattern.fill(std::iter::repeat(Number::Int(0)));
        Encoding::of(&example)?;
        if self.0.resolve_any(buffer).is_ok() {
            let buffer = BufferInfo { data: self.0, id: buffer.id };
            Outputs::check_format(buffer, &example).map_err(|error| error.message().to_owned())?;
        }
        let declared = self.0.resolve_any(buffer).ok();
        let used_len = declared.and_then(|it| Some(Expr(it.used()?.clone()) * it.row_len()));
        let pattern = Arc::new(pattern);
        let target = pattern.clone();
        let node = self.host("", |builder| {
            builder.access(BufferUse::new(buffer, Mode::Read));
            if let Some(end) = used_len {
                builder.compute_range(0, Term::Number(Number::Int(0)), end.0);
            }
            numbers.into_iter().for_each(|number| builder.host_scalar(number.0));
            Arc::new(move |call| write(call, &target))
        });
        mark(self.options(node), pattern);
        Ok(node)
    }
}

/// Gives a node the options that make it a `save`.
pub(super) fn mark(options: &mut NodeOptions, pattern: Arc<PathPattern>) {
    options.function = Some("save".into());
    options.uses.push(FILES.into());
    options.saves_to = Some(pattern);
}

fn write(call: &HostCall<'_>, pattern: &PathPattern) -> HostResult {
    let arguments = call.arguments()?;
    let [HostArg::Buffer(buffer, bytes), numbers @ ..] = &arguments[..] else {
        unreachable!("its first argument is its buffer");
    };
    let path = pattern.fill(numbers.iter().flat_map(HostArg::numbers));
    if let Some(folder) = path.parent() {
        let refuse = |error| FileError::new(&path, format!("cannot make its folder: {error}"));
        std::fs::create_dir_all(folder).map_err(refuse)?;
    }
    // Only now can a path such as `new/../in` be resolved.
    if is_frame(buffer.data, &path) {
        return Err(FileError::new(&path, "it would replace one of the frames").into());
    }
    // A path with no number in it is a checkpoint, which is meant to replace what the next process loads.
    if let Some(input) = loaded_from(buffer.data, &path).filter(|_| !numbers.is_empty()) {
        let why = format!("it would replace the file that `{}` was loaded from", input.name());
        return Err(FileError::new(&path, why).into());
    }
    let mut outputs = Outputs::new();
    outputs.add_buffer(*buffer, bytes, &path)?;
    Ok(outputs.commit()?)
}

fn is_frame(data: &Declarations, path: &Path) -> bool {
    let Some(frames) = &data.frame_files else { return false };
    split_key(path).0.canonicalize().is_ok_and(|real| frames.contains(&real))
}

/// The buffer whose contents came from this file.
fn loaded_from<'g>(data: &'g Declarations, path: &Path) -> Option<BufferInfo<'g>> {
    let real = |path: &Path| {
        let (file, key) = split_key(path);
        Some((file.canonicalize().ok()?, key.map(str::to_owned)))
    };
    let target = real(path)?;
    let mut buffers = data.buffer_ids().map(|id| BufferInfo { data, id });
    buffers.find(|buffer| buffer.load_path().and_then(real).is_some_and(|source| source == target))
}
