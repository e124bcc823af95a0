//! Tells whether the work for another size is so like an earlier one that the same decisions hold.
//!
//! Two works are *alike* if they differ only in numbers, and the ends of each buffer's ranges come in the same
//! order. Then the same nodes conflict and the same elements are overwritten, so fusion and the order of
//! issue stay right.

use std::mem::discriminant;

use super::ir::{Work, WorkId};
use super::optimize::Fusions;
use crate::graph::{Access, Argument, BufferIndex, Launch};

/// How a plan was made, if the optimiser did nothing but fuse.
pub(crate) struct Template {
    /// The work before that.
    pub(super) expanded: Work,
    pub(super) fusions: Fusions,
}

/// A position in a buffer, at an old size and at a new one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Boundary {
    buffer: BufferIndex,
    old: usize,
    new: usize,
}

/// Where the ends of all ranges have gone. Ascending.
pub(super) struct Boundaries(Vec<Boundary>);

impl Boundaries {
    /// `None` unless the works are alike.
    pub fn between(old: &Work, new: &Work) -> Option<Self> {
        let counts = |work: &Work| [work.node_count(), work.buffers.len(), work.all_accesses().len()];
        let is_alike = counts(old) == counts(new)
            && old.node_ids().all(|id| is_like_node(old, new, id))
            && old.programs.iter().map(|it| &it.source).eq(new.programs.iter().map(|it| &it.source))
            && old.blocks() == new.blocks();
        if !is_alike {
            return None;
        }
        let mut all = Vec::with_capacity(2 * (old.buffers.len() + old.all_accesses().len()));
        for (buffer, (before, after)) in old.buffer_ids().zip(old.buffers.iter().zip(&new.buffers)) {
            if before.ty != after.ty || before.role.is_seen() != after.role.is_seen() {
                return None;
            }
            all.extend([
                Boundary { buffer, old: 0, new: 0 },
                Boundary { buffer, old: before.len, new: after.len },
            ]);
        }
        for (before, after) in old.all_accesses().iter().zip(new.all_accesses()) {
            if before.moved(before.buffer, after.range()) != *after {
                return None;
            }
            let buffer = before.buffer;
            all.push(Boundary { buffer, old: before.start, new: after.start });
            all.push(Boundary { buffer, old: before.end, new: after.end });
        }
        all.sort_unstable();
        all.dedup();
        let ascends = |pair: &[Boundary]| {
            pair[0].buffer != pair[1].buffer || pair[0].old < pair[1].old && pair[0].new < pair[1].new
        };
        all.windows(2).all(ascends).then_some(Self(all))
    }

    /// An access at the new size. Its ends must be those of accesses of the old work.
    pub fn moved(&self, access: Access) -> Access {
        let position = |old: usize| {
            let found = self.0.binary_search_by_key(&(access.buffer, old), |it| (it.buffer, it.old));
            self.0[found.expect("fusion makes no new boundaries")].new
        };
        access.moved(access.buffer, position(access.start)..position(access.end))
    }
}

fn is_like_node(old: &Work, new: &Work, id: WorkId) -> bool {
    let (before, after) = (old.node(id), new.node(id));
    discriminant(&before.op) == discriminant(&after.op)
        && before.directives().pin == after.directives().pin
        && before.directives().priority == after.directives().priority
        && old.accesses(id).len() == new.accesses(id).len()
        && old.origins(id).eq(new.origins(id))
        && before.launch().zip(after.launch()).is_none_or(|(before, after)| is_like_launch(before, after))
}

fn is_like_launch(before: &Launch, after: &Launch) -> bool {
    let is_like = |pair: (&Argument, &Argument)| match pair {
        (Argument::Scalar(old), Argument::Scalar(new)) => {
            old.ty == new.ty && old.lanes.len() == new.lanes.len()
        }
        (Argument::Local(_), Argument::Local(_)) => true,
        (old, new) => old == new,
    };
    before.program == after.program
        && before.kernel == after.kernel
        && before.global.len() == after.global.len()
        // A generated kernel's text holds it.
        && before.local == after.local
        && before.arguments.len() == after.arguments.len()
        && before.arguments.iter().zip(&after.arguments).all(is_like)
}
