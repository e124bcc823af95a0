//! Explains why one node waits for another, by a shortest chain of conflicting accesses.

use std::collections::VecDeque;

use super::words::{self, quoted};
use crate::graph::{
    Argument, BufferIndex, Declarations, GraphError, Labels, Mode, NodeId, NodeKind, Op, Scope,
};
use crate::plan::dependencies::Reason;
use crate::plan::{Dependencies, Plan};

/// A longer chain is shown by its two ends.
const MOST_LINKS: usize = 40;
const MOST_REASONS: usize = 4;

/// Says why the node labelled `b` waits for the one labelled `a`, or that it does not.
///
/// # Errors
///
/// If either is not a [label](crate::Graph::labels) of the plan's graph.
pub fn why(plan: &Plan, a: &str, b: &str) -> Result<String, GraphError> {
    let labels = plan.graph.labels();
    let (a, b) = (labels.find(a)?, labels.find(b)?);
    // A subgraph or an unrolled loop orders nothing by itself, so it counts only if it is asked about.
    let flat = Dependencies::seeing_through(&plan.graph, &[NodeKind::Repeat, NodeKind::Subgraph]);
    let dependencies = if flat.has(a) && flat.has(b) { flat } else { plan.dependencies() };
    let story = Story { data: plan.graph.declared(), dependencies, labels };
    Ok(story.tell(a, b).join("\n") + "\n")
}

struct Story<'p> {
    data: &'p Declarations,
    dependencies: Dependencies,
    labels: Labels,
}

impl Story<'_> {
    fn name(&self, node: NodeId) -> String {
        quoted(&self.labels.get(node))
    }

    fn tell(&self, a: NodeId, b: NodeId) -> Vec<String> {
        let (first, second) = (self.name(a), self.name(b));
        let (outer_a, outer_b) = self.dependencies.siblings(a, b);
        if a == b {
            return vec![format!("{second} does not wait for itself.")];
        }
        if outer_a == outer_b {
            let (inner, outer) = (self.name(a.max(b)), self.name(a.min(b)));
            return vec![format!("{second} does not wait for {first}: {inner} is part of {outer}.")];
        }
        let (mut lines, chain) = match (self.chain(outer_a, outer_b), self.chain(outer_b, outer_a)) {
            (Some(chain), _) => (vec![format!("{second} waits for {first}:")], chain),
            (_, Some(chain)) => {
                (vec![format!("{second} does not wait for {first}. It is the other way round:")], chain)
            }
            _ => {
                let text = "no chain of accesses leads from one to the other";
                let verdict = format!("{second} does not wait for {first}: {text}.");
                return [verdict].into_iter().chain(self.divider(outer_a, outer_b)).collect();
            }
        };
        let within = |inner, outer| {
            (inner != outer).then(|| format!("  {} is part of {}", self.name(inner), self.name(outer)))
        };
        lines.extend(within(a, outer_a).into_iter().chain(within(b, outer_b)));
        let hidden = MOST_LINKS / 2..(chain.len() - 1).saturating_sub(MOST_LINKS / 2);
        for (index, link) in chain.windows(2).enumerate() {
            if !hidden.contains(&index) {
                lines.extend(self.link(link[0], link[1]));
            } else if index == hidden.start {
                lines.push(format!(
                    "  ... and so on, through {} ...",
                    words::count(hidden.len(), "more link")
                ));
            }
        }
        lines
    }

    /// Names a loop or branch that keeps two independent nodes from overlapping.
    fn divider(&self, a: NodeId, b: NodeId) -> Option<String> {
        let divides = |&id: &NodeId| matches!(&self.data.node(id).op, Op::Begin(scope) if !matches!(**scope, Scope::Group(_)));
        let name = self.name((a.min(b).0..=a.max(b).0).map(NodeId).find(divides)?);
        Some(format!(
            "They still run in the order declared, since nothing overlaps a loop or branch such as {name}."
        ))
    }

    /// The nodes of a shortest path, both ends included.
    fn chain(&self, from: NodeId, to: NodeId) -> Option<Vec<NodeId>> {
        let dag = &self.dependencies.dag;
        let (start, goal) = (self.dependencies.vertex(from), self.dependencies.vertex(to));
        let (mut previous, mut queue) = (vec![None; dag.len()], VecDeque::from([start]));
        while let Some(vertex) = queue.pop_front().filter(|&vertex| vertex != goal) {
            for next in dag.succs(vertex).filter(|&next| next <= goal) {
                if previous[next as usize].is_none() {
                    previous[next as usize] = Some(vertex);
                    queue.push_back(next);
                }
            }
        }
        let before = |vertex: &u32| previous[*vertex as usize];
        before(&goal)?;
        let node = |vertex| dag.node(vertex);
        let mut chain: Vec<_> = std::iter::successors(Some(goal), before).filter_map(node).collect();
        chain.reverse();
        // An access that a nearer one makes redundant has no edge, but it is the shorter answer.
        Some(if self.dependencies.reasons(from, to).is_empty() { chain } else { vec![from, to] })
    }

    /// Why a kernel has its access to a buffer, if that was bare.
    fn grounds(&self, node: NodeId, buffer: BufferIndex) -> Option<String> {
        let launch = self.data.node(node).launch()?;
        let accesses = self.data.accesses(node);
        let passed = launch.arguments.iter().enumerate().filter_map(|(position, argument)| match argument {
            Argument::Buffer(index) => Some((&accesses[*index as usize], launch.finding(position)?)),
            _ => None,
        });
        let (_, finding) = passed
            .filter(|(access, _)| access.buffer == buffer)
            .max_by_key(|(access, _)| access.mode.writes())?;
        Some(format!("    for {}, that is {}", self.name(node), words::plain(&finding.grounds)))
    }

    fn link(&self, earlier: NodeId, later: NodeId) -> Vec<String> {
        let (first, second) = (self.name(earlier), self.name(later));
        let mut reasons = self.dependencies.reasons(earlier, later);
        // A loop has the accesses of all its nodes, and several may make the same conflict.
        reasons.dedup_by_key(|reason| match reason {
            Reason::Conflict { buffer, range, earlier, later } => {
                Ok((*buffer, range.clone(), hazard(*earlier, *later)))
            }
            other => Err(other.clone()),
        });
        let explain = |reason: &Reason| match reason {
            Reason::After => format!("  {second} is declared to run after {first}"),
            Reason::Uses(resource) => format!("  {second} uses {} after {first} does", quoted(resource)),
            Reason::Conflict { buffer, range, earlier, later } => {
                let mut what = quoted(&self.data.buffer_name(*buffer));
                if range.len() < self.data.buffer(*buffer).len {
                    what = format!("elements {range:?} of {what}");
                }
                let hazard = hazard(*earlier, *later);
                format!("  {second} {} {what}, which {first} {} ({hazard})", verb(*later), verb(*earlier))
            }
        };
        let mut lines = Vec::new();
        for reason in reasons.iter().take(MOST_REASONS) {
            lines.push(explain(reason));
            if let Reason::Conflict { buffer, .. } = reason {
                lines.extend([later, earlier].into_iter().filter_map(|node| self.grounds(node, *buffer)));
            }
        }
        match reasons.len() {
            0 => lines.push(format!("  {second} follows {first}, since they use the same buffer")),
            1..=MOST_REASONS => {}
            all => lines.push(format!("    and {}", words::count(all - MOST_REASONS, "more conflict"))),
        }
        lines
    }
}

fn verb(mode: Mode) -> &'static str {
    match mode {
        Mode::Read => "reads",
        Mode::Write => "writes",
        Mode::ReadWrite | Mode::Inferred => "reads and writes",
        Mode::Overwrite => "overwrites",
        Mode::Reduce(_) => "reduces into",
    }
}

/// Whether data passes from the earlier of two conflicting accesses to the later.
pub(super) fn flows(earlier: Mode, later: Mode) -> bool {
    earlier.writes() && !matches!(later, Mode::Write | Mode::Overwrite)
}

/// The usual name for the conflict between two accesses.
fn hazard(earlier: Mode, later: Mode) -> &'static str {
    match (flows(earlier, later), earlier.writes()) {
        (true, _) => "read after write",
        (false, true) => "write after write",
        (false, false) => "write after read",
    }
}
