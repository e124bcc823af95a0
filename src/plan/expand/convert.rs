//! Converts the user's flat list of nodes and brackets into the work's regions.
//!
//! It drops groups, and adds the nodes that fire callbacks and bring values and outputs to the host. No
//! later stage sees a bracket.

use rustc_hash::FxHashMap;

use super::order::Tokens;
use super::values::{Hoisted, hoist};
use crate::graph::{Access, Assignment, Declarations, Graph, Mode, Node, NodeId, Op, Scope, Term};
use crate::plan::ir::{Branch, Directives, Evaluate, Loop, LoopKind, Region, Rewriter, Work, WorkOp};

/// The graph must be valid.
pub(crate) fn convert(graph: &Graph, download_outputs: bool) -> Work {
    let user = graph.declared();
    let Hoisted { graph, assignments } = hoist(graph);
    let graph = &graph;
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
    let mut reader = Reader { declared, assignments, next: 0 };
    reader.sequence(&mut new);

    if download_outputs {
        let is_whole_output = |&id: &_| user.buffer(id).role.output && user.buffer(id).used().is_none();
        for output in user.buffer_ids().filter(is_whole_output) {
            let whole = Access::new(output, Mode::Read, 0..declared.buffer(output).len);
            new.push_for(WorkOp::Download, Directives::default(), [whole], []);
        }
    }
    // The run fetches the used rows itself, once it knows how many they are.
    reader.download_values(&mut new, None, user.buffers.iter().filter_map(|buffer| buffer.used()));
    new.finish()
}

/// It recurses no deeper than brackets nest.
struct Reader<'g> {
    declared: &'g Declarations,
    assignments: FxHashMap<NodeId, Vec<Assignment>>,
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
                _ => self.leaf(new, id),
            }
            if !node.options().callbacks.is_empty() {
                let token = accesses.last().expect("a node with a callback ends with its token");
                new.push_for(WorkOp::Notify(id), Directives::default(), [token.with_mode(Mode::Read)], [id]);
            }
        }
        false
    }

    /// Converts a node that is no bracket.
    fn leaf(&mut self, new: &mut Rewriter<'_>, id: NodeId) {
        let node = self.declared.node(id);
        let accesses = self.declared.accesses(id);
        let push = |new: &mut Rewriter<'_>| {
            new.push_for(operation(&node.op, accesses), directives(node), accesses.iter().copied(), [id]);
        };
        let Some(assignments) = self.assignments.remove(&id) else { return push(new) };
        let terms = || assignments.iter().map(|assignment| &assignment.value);
        self.download_values(new, Some(id), terms());
        new.push_control(Directives::default(), self.reads(terms()), [id], |new| {
            WorkOp::Evaluate(Box::new(Evaluate { body: new.region(push), assignments }))
        });
    }

    /// Converts the scope that `id` opens, up to its closing bracket.
    fn scope(&mut self, new: &mut Rewriter<'_>, id: NodeId, scope: &Scope) {
        let (kind, rounds, counter) = match scope {
            Scope::Group(_) => {
                self.sequence(new);
                return;
            }
            Scope::If { condition } => return self.branch(new, id, condition),
            Scope::Repeat { rounds, index } => (LoopKind::Repeat, rounds.clone(), *index),
            Scope::While { condition, rounds, index } => {
                let starts_set = self.declared.starts_set(id);
                if !starts_set {
                    self.download_values(new, Some(id), [condition]);
                }
                (LoopKind::While { condition: condition.clone(), starts_set }, rounds.clone(), *index)
            }
        };
        self.download_values(new, Some(id), [&rounds]);
        new.push_control(directives(self.declared.node(id)), self.reads(scope.terms()), [id], |new| {
            let body = new.region(|new| {
                self.sequence(new);
                if let LoopKind::While { condition, .. } = &kind {
                    self.download_values(new, Some(id), [condition]);
                }
            });
            WorkOp::Loop(Box::new(Loop { kind, rounds, counter, guarded: Region::default(), body }))
        });
    }

    fn branch(&mut self, new: &mut Rewriter<'_>, id: NodeId, condition: &Term) {
        self.download_values(new, Some(id), [condition]);
        new.push_control(directives(self.declared.node(id)), self.reads([condition]), [id], |new| {
            let mut has_else = false;
            let then = new.region(|new| has_else = self.sequence(new));
            let otherwise =
                if has_else { new.region(|new| _ = self.sequence(new)) } else { Region::default() };
            WorkOp::Branch(Box::new(Branch { condition: condition.clone(), then, otherwise }))
        });
    }

    /// The elements that some expressions may read. Those of a tiled buffer are in its tiles.
    fn reads<'t>(&self, terms: impl IntoIterator<Item = &'t Term>) -> Vec<Access> {
        let accesses = self.declared.value_accesses(terms).into_iter();
        accesses.flat_map(|access| self.declared.spread(access)).collect()
    }

    /// Brings to the host each element that some expressions are known to read. The run fetches any others.
    fn download_values<'t>(
        &self,
        new: &mut Rewriter<'_>,
        origin: Option<NodeId>,
        terms: impl IntoIterator<Item = &'t Term>,
    ) {
        let known = self.declared.value_accesses(terms).into_iter().filter(|read| read.range().len() == 1);
        for element in known.flat_map(|read| self.declared.spread(read)) {
            new.push_for(WorkOp::Download, Directives::default(), [element], origin);
        }
    }
}

/// The operation of a node that is no bracket.
fn operation(op: &Op, accesses: &[Access]) -> WorkOp {
    match op {
        Op::Kernel(launch) if launch.work_items() == 0 => WorkOp::Nothing,
        Op::Fill(_) if accesses[0].range().is_empty() => WorkOp::Nothing,
        Op::Copy if accesses[..2].iter().any(|side| side.range().is_empty()) => WorkOp::Nothing,
        Op::Kernel(launch) => WorkOp::Kernel(launch.clone()),
        Op::Host(_) => WorkOp::Host,
        Op::Foreign(_) if Declarations::writes_only_nothing(accesses) => WorkOp::Nothing,
        Op::Foreign(_) => WorkOp::Foreign,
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
    Directives {
        pin: options.pin,
        priority: options.priority,
        cost_us: options.cost_us,
        has_computed_ranges: !options.ranges.is_empty(),
    }
}
