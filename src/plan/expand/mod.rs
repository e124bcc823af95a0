//! Rewrites the user's conveniences into plain nodes and accesses.
//!
//! Afterwards there are no groups, no node is empty, no access is a reduction into data, a tiled
//! buffer's contents are in its tiles at the edges of every block, and each callback is a node.

mod order;
mod reduce;
mod tiles;

pub(crate) use order::{Token, Tokens};

use crate::graph::{Access, Declarations, Graph, Mode, Op, Scope};
use crate::plan::ir::work::Work;
use crate::plan::{Machine, Options};

pub(super) fn expand(graph: &Graph, machine: &Machine, options: &Options) -> Work {
    let data = graph.declared();
    let mut work = Work::new(graph.clone());
    // Plain host graphs can be huge, and are run as they were declared.
    let plain = data.is_known_plain();
    if !plain && !data.nodes.iter().all(|node| matches!(node.op, Op::Host(_)) && node.options.is_none()) {
        work = flatten(&Work::new(Tokens::add(graph, true).graph), options);
    }
    if data.buffers.iter().any(|buffer| buffer.tiling().is_some()) {
        work = tiles::gather_and_scatter(&work);
    }
    if !plain && data.accesses.iter().any(|access| matches!(access.mode, Mode::Reduce(_))) {
        work = reduce::privatise(&work, machine);
    }
    work
}

/// Drops groups, and adds the nodes that fire callbacks and bring conditions and outputs to the host.
fn flatten(work: &Work, options: &Options) -> Work {
    let (data, mut new) = (work.data(), work.rewrite());
    let mut open = Vec::new();
    for id in data.node_ids() {
        let (node, accesses) = (data.node(id), data.accesses(id));
        let mut ended = None;
        match &node.op {
            Op::Begin(scope) => {
                open.push((id, &**scope));
                let condition = matches!(**scope, Scope::While { .. } | Scope::If).then(|| accesses[0]);
                if let Some(flag) = condition.filter(|_| !data.starts_set(id)) {
                    new.push(Op::Download, None, [flag], &[id]);
                }
                if !matches!(**scope, Scope::Group(_)) {
                    new.keep_with(id, condition);
                }
            }
            Op::End => {
                let (begin, scope) = open.pop().expect("brackets match");
                if let Scope::While { .. } = scope {
                    new.push(Op::Download, None, [data.accesses(begin)[0]], &[begin]);
                }
                if !matches!(scope, Scope::Group(_)) {
                    new.keep(id);
                }
                ended = Some(begin);
            }
            op => {
                let kept = new.keep(id);
                if is_empty(op, accesses) {
                    new.data.node_mut(kept).op = Op::Nothing;
                }
                ended = Some(id);
            }
        }
        if let Some(ended) = ended.filter(|&ended| !data.node(ended).options().callbacks.is_empty()) {
            let token = data.accesses(ended).last().expect("a node with a callback ends with its token");
            new.push(Op::Notify(ended), None, [token.with_mode(Mode::Read)], &[ended]);
        }
    }
    for output in outputs(data).filter(|_| options.download_outputs) {
        new.push(Op::Download, None, [output], &[]);
    }
    new.finish()
}

fn is_empty(op: &Op, accesses: &[Access]) -> bool {
    match op {
        Op::Kernel(launch) => launch.work_items() == 0,
        Op::Copy | Op::Fill(_) => accesses[0].range().is_empty(),
        _ => false,
    }
}

fn outputs(data: &Declarations) -> impl Iterator<Item = Access> {
    let outputs = data.buffer_ids().filter(|&id| data.buffer(id).role.output);
    outputs.map(|id| Access::new(id, Mode::Read, 0..data.buffer(id).len))
}
