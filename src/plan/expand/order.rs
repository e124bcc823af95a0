//! Turns `after`, `uses` and callbacks into accesses to empty buffers, called tokens.
//!
//! A node that others wait for accumulates into its token, as do all the nodes inside it, and those
//! that wait read it. Every node that uses a named resource writes that resource's token.

use rustc_hash::FxHashMap;

use crate::graph::{Access, BufferIndex, Declarations, Graph, Mode, NodeId, Op, ReduceOp, Span};
use crate::types::ElementType;

/// What a token stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Token {
    /// The end of this node.
    End(NodeId),
    Resource(String),
}

/// A graph with the same nodes as another, and tokens.
pub(crate) struct Tokens {
    pub graph: Graph,
    /// The meaning of each token.
    pub meanings: FxHashMap<BufferIndex, Token>,
}

impl Tokens {
    /// Also hands each bracket's pin and priority down to the nodes inside. A node's own token is its
    /// last access; with `callbacks`, a node that has any gets one.
    pub fn add(graph: &Graph, callbacks: bool) -> Self {
        let old = graph.declared();
        if old.nodes.iter().all(|node| node.options.is_none()) {
            return Self { graph: graph.clone(), meanings: FxHashMap::default() };
        }
        let mut graph = graph.clone();
        let data = graph.edit();
        let mut ids = FxHashMap::default();
        for id in old.node_ids() {
            let options = old.node(id).options();
            let watched = (callbacks && !options.callbacks.is_empty()).then_some(&id);
            let ends = options.after.iter().chain(watched).map(|&node| Token::End(node));
            for token in ends.chain(options.uses.iter().cloned().map(Token::Resource)) {
                ids.entry(token).or_insert_with(|| data.add_buffer("", ElementType::U8, &[0]));
            }
        }

        data.accesses.clear();
        // The open brackets, each with how many of `inherited` are from those around it.
        let mut open = Vec::<(NodeId, usize)>::new();
        let mut inherited = Vec::new();
        for id in old.node_ids() {
            match old.node(id).op {
                Op::End => inherited.truncate(open.pop().expect("brackets match").1),
                Op::Else => {}
                ref op => {
                    let start = data.accesses.len();
                    let outer = inherited.len();
                    inherited.extend(own_tokens(old, id, &ids));
                    data.accesses.extend(old.accesses(id).iter().chain(&inherited));
                    data.node_mut(id).accesses = Span::new(start..data.accesses.len());
                    if let Some(&(parent, _)) = open.last() {
                        inherit(data, parent, id);
                    }
                    if let Op::Begin(_) = op {
                        open.push((id, outer))
                    } else {
                        inherited.truncate(outer)
                    }
                    continue;
                }
            }
            data.node_mut(id).accesses = Span::default();
        }
        Self { graph, meanings: ids.into_iter().map(|(token, id)| (id, token)).collect() }
    }
}

fn own_tokens(
    data: &Declarations,
    id: NodeId,
    ids: &FxHashMap<Token, BufferIndex>,
) -> impl Iterator<Item = Access> {
    let options = data.node(id).options();
    let waits = options.after.iter().map(|&node| (Token::End(node), Mode::Read));
    let uses = options.uses.iter().map(|name| (Token::Resource(name.clone()), Mode::ReadWrite));
    let all = waits.chain(uses).chain([(Token::End(id), Mode::Reduce(ReduceOp::Add))]);
    all.filter_map(|(token, mode)| Some(Access::new(*ids.get(&token)?, mode, 0..0)))
}

fn inherit(data: &mut Declarations, parent: NodeId, child: NodeId) {
    let pin = data.node(parent).options().pin;
    let priority = data.node(parent).options().priority;
    if pin.is_some() || priority != 0 {
        let options = data.node_mut(child).options_mut();
        options.pin = options.pin.or(pin);
        options.priority = if options.priority == 0 { priority } else { options.priority };
    }
}
