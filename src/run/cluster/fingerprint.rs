//! Hashes what ranks must have in common, leaving out what may differ, such as the folders of files.

use std::fmt::Debug;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::graph::{BufferDecl, Catalog, Contents, Declarations, NodeOptions, Op};
use crate::plan::ir::{Work, WorkOp};
use crate::plan::{Options, Plan};
use crate::run::RuntimeBuilder;
use crate::types::Source;

/// What each of [`parts`] covers, in the user's words.
pub(super) const PARTS: [&str; 7] =
    ["versions of clflow", "params", "buffers", CONTENTS, "kernel sources", "nodes", "options"];

pub(super) const CONTENTS: &str = "contents for buffers";

/// The hashes of one buffer's data and of the file that it comes from, as far as a rank has them.
#[derive(Serialize, Deserialize)]
pub(super) struct Data([Option<u64>; 2]);

impl Data {
    /// One for each buffer that starts with data.
    pub fn of(data: &Declarations) -> Vec<Self> {
        let each = |buffer: &BufferDecl| {
            let held = match buffer.contents() {
                Contents::Data(data) => {
                    data.held().map(|bytes| Digest::of(|digest| _ = digest.0.write_all(bytes)))
                }
                Contents::Unread => None,
                _ => return None,
            };
            let file = buffer.details().and_then(|details| File::open(details.load.as_ref()?).ok());
            let file = file.map(|mut file| Digest::of(|digest| _ = io::copy(&mut file, &mut digest.0)));
            Some(Self([held, file]))
        };
        data.buffers.iter().filter_map(each).collect()
    }

    pub fn differs_from(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).find_map(|(own, other)| Some((*own)? != other?)).unwrap_or(false)
    }
}

struct Digest(BufWriter<blake3::Hasher>);

impl Digest {
    fn of(add: impl FnOnce(&mut Self)) -> u64 {
        let mut digest = Self(BufWriter::new(blake3::Hasher::new()));
        add(&mut digest);
        _ = digest.0.flush();
        bytemuck::pod_read_unaligned(&digest.0.get_ref().finalize().as_bytes()[..8])
    }

    fn add(&mut self, value: impl Debug) {
        // Hashing cannot fail.
        _ = writeln!(self.0, "{value:?}");
    }

    fn buffers(&mut self, data: &Catalog) {
        for (id, buffer) in data.buffer_ids().zip(&data.buffers) {
            self.add((
                data.buffer_name(id),
                buffer.ty,
                buffer.role,
                buffer.shape(),
                buffer.image(),
                buffer.tiling(),
                buffer.used(),
            ));
        }
    }

    fn contents(&mut self, data: &Declarations) {
        for buffer in &data.buffers {
            match buffer.contents() {
                Contents::Data(_) | Contents::Unread => self.add("data"),
                constant => self.add(constant),
            }
        }
    }

    fn work(&mut self, work: &Work) {
        self.add(work.body());
        for id in work.node_ids() {
            let node = work.node(id);
            self.add((std::mem::discriminant(&node.op), node.directives(), work.accesses(id)));
            match &node.op {
                WorkOp::Kernel(launch) => self.add(launch),
                WorkOp::CopyBox(shape) => self.add(shape),
                WorkOp::Fill(value) => self.add(value),
                WorkOp::Loop(found) => self.add(found),
                WorkOp::Branch(branch) => self.add(branch),
                WorkOp::Evaluate(evaluate) => self.add(evaluate),
                _ => {}
            }
        }
    }

    fn programs(&mut self, data: &Declarations) {
        for program in &data.programs {
            let source = &program.source;
            self.add((
                &program.name,
                blake3::hash(source.text.as_bytes()),
                Source::split_options(&source.options).0,
            ));
            for header in source.files().iter().flatten().skip(1) {
                self.add(blake3::hash(header.text.as_bytes()));
            }
        }
    }

    fn nodes(&mut self, data: &Declarations) {
        self.add(&data.names);
        for (id, node) in data.node_ids().zip(&data.nodes) {
            self.add((std::mem::discriminant(&node.op), node.name, data.accesses(id)));
            match &node.op {
                Op::Kernel(launch) => self.add(launch),

                Op::Fill(value) => self.add(value),
                Op::Begin(scope) => self.add(scope),
                _ => {}
            }
            // Each rank may have the graph file in another folder.
            if let Some(NodeOptions {
                pin,
                after,
                uses,
                priority,
                cost_us,
                callbacks,
                function,
                scalars,
                ranges,
                ranged_accesses: _,
                saves_to: _,
            }) = node.options.as_deref()
            {
                self.add((pin, after, uses, priority, cost_us, callbacks.len(), function, scalars, ranges));
            }
        }
    }
}

pub(super) fn parts(data: &Declarations, settings: &RuntimeBuilder, cluster: &Cluster) -> [u64; PARTS.len()] {
    let Options { policy, optimize, split, chain, stencils, memory_limit, queues, download_outputs, .. } =
        &settings.options;
    let options = (policy.name(), optimize, split, chain, stencils, memory_limit, queues, download_outputs);
    [
        Digest::of(|digest| {
            digest.add((env!("CARGO_PKG_VERSION"), cfg!(target_endian = "big"), usize::BITS))
        }),
        Digest::of(|digest| {
            data.params.iter().for_each(|each| digest.add((&each.name, each.value, each.kind)))
        }),
        Digest::of(|digest| digest.buffers(data)),
        Digest::of(|digest| digest.contents(data)),
        Digest::of(|digest| digest.programs(data)),
        Digest::of(|digest| digest.nodes(data)),
        Digest::of(|digest| digest.add((options, settings.profile, cluster.network, cluster.shares_outputs))),
    ]
}

/// Covers all that lowering reads.
pub(super) fn plan(plan: &Plan) -> u64 {
    let data = &plan.work;
    Digest::of(|digest| {
        digest.buffers(data);
        digest.work(data);
        data.node_ids().for_each(|id| digest.add(plan.placement.site(id)));
        digest.add((plan.placement.order(0..data.node_count() as u32), &plan.layout.allocations));
    })
}

#[cfg(test)]
mod tests {
    use super::Digest;
    use crate::graph::Graph;

    #[test]
    fn a_graphs_digest_does_not_depend_on_the_graphs_made_before_it() {
        let digest = |addend: u32| {
            let mut graph = Graph::new();
            let x = graph.output::<u32>("x", [1]);
            let k = graph.param("k", 1u32);
            graph.fill(x, k + addend);
            Digest::of(|digest| digest.nodes(graph.declared()))
        };
        assert_eq!(digest(1), digest(1));
        assert_ne!(digest(1), digest(2));
    }
}
