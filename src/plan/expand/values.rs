//! Takes the expressions that read buffers out of the nodes that use them.
//!
//! Each becomes a param of the planner's own, which a run sets just before its node. Later stages then see
//! only params, and the node's accesses say the most that it may do.

use rustc_hash::FxHashMap;

use crate::graph::{Assignment, Declarations, Expr, Graph, Mode, NodeId, Op, ParamKind};
use crate::types::Number;

/// What a launch of a computed size is taken to be, at most, where costs are estimated. Such sizes mostly
/// count survivors, which are far fewer than their buffer has room for.
const LIKELY_ITEMS: usize = 1 << 16;

/// A graph with the same nodes as another, of which only loops and branches read values.
pub(super) struct Hoisted {
    pub graph: Graph,
    /// For each other node that did.
    pub assignments: FxHashMap<NodeId, Vec<Assignment>>,
}

pub(super) fn hoist(graph: &Graph) -> Hoisted {
    let old = graph.declared();
    let mut hoisted = Hoisted { graph: graph.clone(), assignments: FxHashMap::default() };
    let reads = |&id: &NodeId| old.node(id).reads_values() && !matches!(old.node(id).op, Op::Begin(_));
    for id in old.node_ids().take_while(|_| !old.is_known_plain()).filter(reads) {
        let data = hoisted.graph.edit();
        hoisted.assignments.insert(id, take_values(data, id));
        assume_the_most(data, id);
    }
    // What `used` reads must last to the end of a run, as an output does.
    for counter in old.buffers.iter().filter_map(|buffer| buffer.used()).flat_map(|rows| rows.buffers()) {
        let whole = old.buffer(counter.id).tile_of().unwrap_or(counter.id);
        hoisted.graph.edit().buffer_mut(whole).role.output = true;
    }
    hoisted
}

fn take_values(data: &mut Declarations, id: NodeId) -> Vec<Assignment> {
    let Declarations { catalog, nodes, .. } = data;
    let terms = nodes[id.index()].terms_mut().into_iter().filter(|term| term.reads_buffers());
    let take = |term| {
        let param = catalog.add_param::<()>("", Number::Int(0), ParamKind::Index);
        Assignment { param: param.index, value: std::mem::replace(term, Expr::from(param).0) }
    };
    terms.map(take).collect()
}

/// No access whose extent is computed can be relied on to replace anything, or to follow a pattern.
fn assume_the_most(data: &mut Declarations, id: NodeId) {
    let node = data.node(id).clone();
    let has_computed_size = node.launch().is_some_and(|launch| !launch.computed.is_empty());
    for (index, access) in data.accesses[node.accesses.range()].iter_mut().enumerate() {
        if has_computed_size || node.options().ranges.iter().any(|range| range.access == index) {
            let mode = if access.mode == Mode::Overwrite { Mode::Write } else { access.mode };
            *access = access.with_mode(mode).with_pattern(None);
        }
    }
    let rows = data.accesses(id).iter().filter_map(|access| data.buffer(access.buffer).shape().first());
    let likely = rows.max().map_or(1, |&rows| rows.clamp(1, LIKELY_ITEMS));
    if let Op::Kernel(launch) = &mut data.node_mut(id).op {
        let each = (likely as f64).powf(1.0 / launch.computed.len() as f64) as usize;
        for computed in &launch.computed {
            let group = launch.local.get(computed.axis).copied().unwrap_or(1);
            launch.global[computed.axis] = each.max(1).next_multiple_of(group);
        }
    }
}
