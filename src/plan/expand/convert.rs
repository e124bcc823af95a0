//! Converts the user's flat list of nodes and brackets into the work's regions.
//!
//! It drops groups, and adds the nodes that fire callbacks and bring flags and outputs to the host. No
//! later stage sees a bracket.

use super::order::Tokens;
use crate::graph::{Access, Declarations, Graph, Mode, Node, NodeId, Op, Scope};
use crate::plan::ir::{Branch, Directives, Loop, LoopKind, Region, Rewriter, Work, WorkOp};

/// The graph must be valid.
pub(crate) fn convert(graph: &Graph, download_outputs: bool) -> Work {
    let is_plain = |node: &Node| matches!(node.op, Op::Host(_)) && node.options.is_none();
    if graph.declared().is_known_plain() || graph.declared().nodes.iter().all(is_plain) {
        return Work::of_plain_host_graph(graph);
    }
    let tokens = Tokens::add(graph, true);
    let declared = tokens.graph.declared();
    let empty = Work::empty(graph);
    let mut new = Rewriter::new(&empty);
    if !tokens.meanings.is_empty() {
        new.work.catalog_mut().clone_from(&declared.catalog);
    }
    Reader { declared, next: 0 }.sequence(&mut new);

    if download_outputs {
        for output in declared.buffer_ids().filter(|&id| declared.buffer(id).role.output) {
            let whole = Access::new(output, Mode::Read, 0..declared.buffer(output).len);
            new.push_for(WorkOp::Download, Directives::default(), [whole], []);
        }
    }
    new.finish()
}

/// It recurses no deeper than brackets nest.
struct Reader<'g> {
    declared: &'g Declarations,
    /// The first entry of the node list that is still to be read.
    next: u32,
}

impl Reader<'_> {
    /// Converts nodes up to the next unmatched bracket, and steps over that. Returns whether it was `Else`.
    fn sequence(&mut self, new: &mut Rewriter<'_>) -> bool {
        while let Some(node) = self.declared.nodes.get(self.next as usize) {
            let id = NodeId(self.next);
            self.next += 1;
            let accesses = self.declared.accesses(id);
            match &node.op {
                Op::Else => return true,
                Op::End => return false,
                Op::Begin(scope) => self.scope(new, id, scope),
                op => _ = new.push_for(leaf(op, accesses), directives(node), accesses.iter().copied(), [id]),
            }
            if !node.options().callbacks.is_empty() {
                let token = accesses.last().expect("a node with a callback ends with its token");
                new.push_for(WorkOp::Notify(id), Directives::default(), [token.with_mode(Mode::Read)], [id]);
            }
        }
        false
    }

    /// Converts the scope that `id` opens, up to its closing bracket.
    fn scope(&mut self, new: &mut Rewriter<'_>, id: NodeId, scope: &Scope) {
        let (kind, rounds, counter) = match scope {
            Scope::Group(_) => {
                self.sequence(new);
                return;
            }
            Scope::If => return self.branch(new, id),
            Scope::Repeat { rounds, index } => (LoopKind::Repeat, rounds.clone(), *index),
            Scope::While { rounds, index } => {
                (LoopKind::While { starts_set: self.declared.starts_set(id) }, rounds.clone(), *index)
            }
        };
        if kind == (LoopKind::While { starts_set: false }) {
            self.download_flag(new, id);
        }
        let flag = (kind != LoopKind::Repeat).then(|| self.flag(id));
        new.push_control(directives(self.declared.node(id)), flag, [id], |new| {
            let body = new.region(|new| {
                self.sequence(new);
                if flag.is_some() {
                    self.download_flag(new, id);
                }
            });
            WorkOp::Loop(Box::new(Loop { kind, rounds, counter, guarded: Region::default(), body }))
        });
    }

    fn branch(&mut self, new: &mut Rewriter<'_>, id: NodeId) {
        self.download_flag(new, id);
        new.push_control(directives(self.declared.node(id)), Some(self.flag(id)), [id], |new| {
            let mut has_else = false;
            let then = new.region(|new| has_else = self.sequence(new));
            let otherwise =
                if has_else { new.region(|new| _ = self.sequence(new)) } else { Region::default() };
            WorkOp::Branch(Box::new(Branch { then, otherwise }))
        });
    }

    /// The element that a `while` or an `if` tests. That of a tiled buffer is in its tile.
    fn flag(&self, id: NodeId) -> Access {
        self.declared.spread(self.declared.accesses(id)[0]).next().expect("a flag has an element")
    }

    fn download_flag(&self, new: &mut Rewriter<'_>, id: NodeId) {
        new.push_for(WorkOp::Download, Directives::default(), [self.flag(id)], [id]);
    }
}

/// The operation of a node that is no bracket.
fn leaf(op: &Op, accesses: &[Access]) -> WorkOp {
    match op {
        Op::Kernel(launch) if launch.work_items() == 0 => WorkOp::Nothing,
        Op::Copy | Op::Fill(_) if accesses[0].range().is_empty() => WorkOp::Nothing,
        Op::Kernel(launch) => WorkOp::Kernel(launch.clone()),
        Op::Host(_) => WorkOp::Host,
        Op::Copy => WorkOp::Copy,
        Op::Fill(value) => WorkOp::Fill(value.clone()),
        Op::Upload => WorkOp::Upload,
        Op::Download => WorkOp::Download,
        Op::Swap => WorkOp::Swap,
        Op::Nothing | Op::Begin(_) | Op::Else | Op::End => WorkOp::Nothing,
    }
}

fn directives(node: &Node) -> Directives {
    let options = node.options();
    Directives { pin: options.pin, priority: options.priority, cost_us: options.cost_us }
}
