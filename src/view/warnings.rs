//! Finds what is legal in a graph but probably not meant.
//!
//! A warning is given only when it holds however the loops and branches go.

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use super::words::quoted;
use crate::graph::{
    Access, BufferIndex, Contents, Declarations, Graph, GraphError, Mistake, Mode, NodeId, Op,
};

/// What happens to a buffer, its tiles and the buffers that it is swapped with.
#[derive(Clone, Copy, Default)]
struct Usage {
    given: bool,
    output: bool,
    mentioned: bool,
    reader: Option<NodeId>,
    writer: Option<NodeId>,
}

/// Likely mistakes in a graph, in the order of its buffers: a buffer that is read but never given
/// contents, a result that nothing uses, and a buffer that no node uses. None of them stops a run.
///
/// Each has a buffer as its [subject](GraphError::subject). A graph that is not valid has no warnings.
pub fn warnings(graph: &Graph) -> Vec<GraphError> {
    if graph.validate().is_err() {
        return Vec::new();
    }
    let (data, labels) = (graph.declared(), graph.labels());
    let name = |node| quoted(&labels.get(node));
    let (families, lost) = (families(data), lost_results(data));
    let usages = usages(data, &families);
    let warn = |id: BufferIndex| {
        let text = match usages[families[id.index()]] {
            _ if data.buffer(id).len == 0 => return None,
            Usage { given: false, writer: None, reader: Some(reader), .. } => format!(
                "{} reads it, but it is never given contents, so it is all zeros; load it, write it, or \
                 fill it with 0 if that is meant",
                name(reader)
            ),
            Usage { given: false, writer: None, output: true, .. } => {
                "it is an output, but it is never given contents, so it is all zeros".into()
            }
            Usage { output: false, reader: None, writer: Some(writer), .. } => format!(
                "{} writes it, but nothing uses the result; read it, save it or make it an output",
                name(writer)
            ),
            Usage { output: false, mentioned: false, .. } => {
                "it is unused: no node reads or writes it".into()
            }
            _ => lost.get(&id).map(|&[writer, next]| {
                format!(
                    "{} writes it, but nothing uses the result before {} overwrites it",
                    name(writer),
                    name(next)
                )
            })?,
        };
        Some(graph.error(graph.declared().subject(id), Mistake::Invalid(text)))
    };
    graph.buffers().filter_map(|buffer| warn(buffer.id)).collect()
}

/// For each buffer, a number that it shares with its tiles and with those that it is swapped with.
fn families(data: &Declarations) -> Vec<usize> {
    let mut families = UnionFind::new(data.buffers.len());
    for id in data.buffer_ids() {
        families.union(id.index(), data.buffer(id).tile_of().unwrap_or(id).index());
    }
    for accesses in
        data.node_ids().filter(|&id| matches!(data.node(id).op, Op::Swap)).map(|id| data.accesses(id))
    {
        families.union(accesses[0].buffer.index(), accesses[1].buffer.index());
    }
    families.into_labeling()
}

fn usages(data: &Declarations, families: &[usize]) -> Vec<Usage> {
    let mut usages = vec![Usage::default(); families.len()];
    for (buffer, &family) in data.buffers.iter().zip(families) {
        let loaded = buffer.details().is_some_and(|details| details.load.is_some());
        usages[family].given |= buffer.role.input || loaded || !matches!(buffer.contents(), Contents::Zeros);
        usages[family].output |= buffer.role.output;
    }
    for id in data.node_ids() {
        let (op, accesses) = (&data.node(id).op, data.accesses(id));
        let mut written =
            accesses.iter().filter(|access| access.mode.writes()).map(|it| families[it.buffer.index()]);
        // What a node updates in place is of use only if the node has some other effect.
        let has_more_effects = matches!(op, Op::Host(_) | Op::Foreign(_))
            || written.next().is_some_and(|first| written.any(|other| other != first));
        for access in accesses {
            let usage = &mut usages[families[access.buffer.index()]];
            usage.mentioned = true;
            if matches!(op, Op::Swap | Op::Upload | Op::Download) {
                continue;
            }
            let updates = access.mode == Mode::ReadWrite && has_more_effects;
            if updates || matches!(access.mode, Mode::Read | Mode::Inferred) {
                usage.reader.get_or_insert(id);
            }
            if access.mode.writes() {
                usage.writer = Some(id);
            }
        }
    }
    usages
}

/// The buffers that one node overwrites and the next to use them overwrites again, with those nodes.
fn lost_results(data: &Declarations) -> FxHashMap<BufferIndex, [NodeId; 2]> {
    let (mut lost, mut unread) =
        (FxHashMap::default(), FxHashMap::<BufferIndex, (NodeId, Access)>::default());
    for id in data.node_ids() {
        if matches!(data.node(id).op, Op::Begin(_) | Op::Else | Op::End) {
            unread = FxHashMap::default();
            continue;
        }
        let plain = |access: &&Access| {
            let buffer = data.buffer(access.buffer);
            buffer.tiling().is_none() && buffer.tile_of().is_none() && !access.range().is_empty()
        };
        // With a pattern, only the elements launched are replaced.
        let replaces = |access: &&Access| access.mode == Mode::Overwrite && access.pattern().is_none();
        let accesses = || data.accesses(id).iter().filter(plain);
        for access in accesses().filter(|access| access.mode != Mode::Overwrite) {
            unread.remove(&access.buffer);
        }
        for access in accesses().filter(|access| access.mode == Mode::Overwrite) {
            if let Some((writer, old)) = unread.insert(access.buffer, (id, *access))
                && writer != id
                && replaces(&access)
                && access.overlap(&old) == Some(old.range())
            {
                lost.entry(access.buffer).or_insert([writer, id]);
            }
        }
    }
    lost
}
