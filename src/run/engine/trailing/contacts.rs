//! Says what a step touches that a host step of another block could touch too.

use smallvec::SmallVec;

use crate::graph::{Access, BufferIndex, Catalog, Mode};
use crate::plan::block::{Action, Block, Step, Task};
use crate::plan::hazard::Use;
use crate::plan::ir::Work;

/// Accesses to the host's copies of storages, and to tokens.
pub(in crate::run::engine) type Contacts = SmallVec<[Access; 4]>;

pub(in crate::run::engine) fn contacts(work: &Work, block: &Block, step: &Step) -> Contacts {
    match step.action {
        Action::Transfer(index) => {
            let transfer = &block.transfers[index as usize];
            let ends =
                transfer.from.map(|from| (from, Mode::Read)).into_iter().chain([(transfer.to, Mode::Write)]);
            let on_host = ends.filter(|(site, _)| site.device().is_none());
            on_host.map(|(_, mode)| Access::new(transfer.storage, mode, transfer.range.clone())).collect()
        }
        Action::Run(node) => {
            let node = work.node(node);
            let accesses = block.accesses(work, step);
            let is_token = |access: &Access| work.buffer(access.buffer).len == 0;
            // A download moves nothing itself, but what runs `after` it expects the data.
            let uses_host = step.site.device().is_none()
                && node.touches_data()
                && (!node.op.only_waits() || accesses.iter().any(is_token));
            accesses.iter().filter(|access| uses_host || is_token(access)).copied().collect()
        }
        Action::Join => Contacts::new(),
    }
}

pub(in crate::run::engine) fn conflict(catalog: &Catalog, first: &[Access], second: &[Access]) -> bool {
    first.iter().any(|a| second.iter().any(|b| Use::of(catalog, a).conflicts_with(&Use::of(catalog, b))))
}

/// The contacts of all the steps that the host does itself.
pub(in crate::run::engine) fn host_contacts(work: &Work, block: &Block) -> impl Iterator<Item = Access> {
    let on_host = block.steps.iter().filter(|step| !step.elided && step.site.device().is_none());
    on_host.flat_map(move |step| contacts(work, block, step))
}

/// The storages and tokens in the contacts of the commands that may still be running when a block's tasks
/// are over.
pub(in crate::run::engine) fn left_in_use(work: &Work, block: &Block) -> Vec<BufferIndex> {
    let Some(sequence) = &block.sequence else { return Vec::new() };
    let mut is_over = block.leads_to_host();
    for task in &sequence.tasks {
        if let Task::Await(step) = *task {
            is_over.insert(step as usize);
        }
    }
    let running = is_over.zeroes().map(|step| &block.steps[step]).filter(|step| !step.elided);
    let mut used: Vec<_> = running.flat_map(|step| contacts(work, block, step)).map(|it| it.buffer).collect();
    used.sort_unstable();
    used.dedup();
    used
}
