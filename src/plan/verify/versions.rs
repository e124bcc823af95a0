//! Runs a block on symbols: every read must see what it would if the nodes ran in order.

use std::ops::Range;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::memory::{Location, bytes_of};
use super::violation::{Violation, require};
use crate::graph::BufferIndex;
use crate::plan::block::{Action, Block};
use crate::plan::ir::{WorkId, WorkOp};
use crate::plan::layout::{Arrangement, View};
use crate::plan::state::State;
use crate::types::Site;

/// Where some contents came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    /// The constant that this storage starts with.
    Initial(BufferIndex),
    /// What this storage held when the block began.
    Entry(BufferIndex),
    /// What this node wrote through this buffer.
    Written(WorkId, BufferIndex),
}

/// The versions of a buffer's elements.
type Provenance = RangeMap<usize, Origin>;

fn part(contents: &Provenance, range: &Range<usize>) -> Provenance {
    let clip = |(at, version): (&Range<usize>, &Origin)| {
        (at.start.max(range.start)..at.end.min(range.end), *version)
    };
    contents.overlapping(range).map(clip).collect()
}

/// Each byte has a version, and the byte's distance from its place in the buffer, which shows data
/// that was put in the wrong place.
struct Memories<'p> {
    arrangement: Arrangement<'p>,
    bytes: FxHashMap<Location, RangeMap<usize, (Origin, isize)>>,
}

impl Memories<'_> {
    fn store(
        &mut self,
        site: Site,
        storage: BufferIndex,
        view: Option<View>,
        contents: &Provenance,
    ) -> Result<(), Violation> {
        let size = self.arrangement.work.buffer(storage).ty.size();
        for (range, &version) in contents.iter() {
            let (place, bytes) = bytes_of(self.arrangement, site, storage, range, view)?;
            let shift = bytes.start as isize - (range.start * size) as isize;
            self.bytes.entry(place).or_default().insert(bytes, (version, shift));
        }
        Ok(())
    }

    /// Leaves a gap where the memory holds nothing, or something misplaced.
    fn load(
        &self,
        site: Site,
        storage: BufferIndex,
        view: Option<View>,
        range: &Range<usize>,
    ) -> Result<Provenance, Violation> {
        let size = self.arrangement.work.buffer(storage).ty.size();
        let (place, bytes) = bytes_of(self.arrangement, site, storage, range, view)?;
        let shift = bytes.start as isize - (range.start * size) as isize;
        let element = |byte: usize| (byte.clamp(bytes.start, bytes.end) as isize - shift) as usize / size;
        let held = self.bytes.get(&place).into_iter().flat_map(|memory| memory.overlapping(&bytes));
        let placed = held
            .filter(|(_, held)| held.1 == shift)
            .map(|(at, held)| (element(at.start)..element(at.end), held.0));
        Ok(placed.filter(|(range, _)| !range.is_empty()).collect())
    }
}

/// What a state says of some elements of a storage.
struct Claim {
    range: Range<usize>,
    /// The sites that hold them, and where.
    sites: Vec<(Site, Option<View>)>,
    /// Whether they still have the constant that they started with.
    initial: bool,
}

fn claims(arrangement: Arrangement<'_>, state: &State, storage: BufferIndex) -> Vec<Claim> {
    let all = 0..arrangement.work.buffer(storage).len;
    if all.is_empty() {
        return Vec::new();
    }
    if !arrangement.layout.is_tracked(storage) {
        return vec![Claim { range: all, sites: vec![(Site::HOST, None)], initial: false }];
    }
    let view = |site: Site| {
        let device = site.device()?;
        arrangement.layout.devices[device]
            .views
            .get(&storage)
            .copied()
            .or_else(|| state.pages.view(device, storage))
    };
    let pieces = state.residency[storage.index()].pieces(&all).into_iter();
    pieces
        .map(|(range, holders)| {
            let sites = holders.sites.iter().map(|&site| (site, view(site))).collect();
            Claim { range, sites, initial: holders.initial }
        })
        .collect()
}

pub(super) fn check(
    arrangement: Arrangement<'_>,
    nodes: impl Iterator<Item = u32> + Clone,
    entry: &State,
    block: &Block,
    exit: &State,
) -> Result<(), Violation> {
    let work = arrangement.work;
    let mut memories = Memories { arrangement, bytes: FxHashMap::default() };
    let mut buffers: Vec<_> =
        nodes.clone().flat_map(|id| work.accesses(WorkId(id))).map(|access| access.buffer).collect();
    // Eviction reaches buffers that the block does not name.
    buffers.extend(work.buffer_ids().filter(|_| !entry.pages.is_empty()));
    // A scratch buffer's old contents are gone, so it starts with none.
    let mut truth: FxHashMap<_, _> = buffers.into_iter().map(|buffer| (buffer, Provenance::new())).collect();
    for (&buffer, contents) in truth.iter_mut().filter(|(buffer, _)| !arrangement.layout.is_scratch(**buffer))
    {
        let storage = entry.storage(buffer);
        for Claim { range, sites, initial } in claims(arrangement, entry, storage) {
            contents.insert(
                range.clone(),
                if initial { Origin::Initial(storage) } else { Origin::Entry(storage) },
            );
            sites
                .into_iter()
                .try_for_each(|(site, view)| memories.store(site, storage, view, &part(contents, &range)))?;
        }
    }

    let expected = run_in_order(arrangement, nodes, &mut truth)?;
    run_steps(arrangement, block, &expected, &mut memories)?;

    for (&buffer, contents) in truth.iter().filter(|(buffer, _)| !arrangement.layout.is_scratch(**buffer)) {
        let storage = exit.storage(buffer);
        for Claim { range, sites, initial } in claims(arrangement, exit, storage) {
            let wanted = part(contents, &range);
            let constant = wanted.iter().all(|(_, version)| *version == Origin::Initial(storage));
            require!(if initial { constant } else { !sites.is_empty() }, "{range:?} of {buffer:?} is lost");
            for (site, view) in sites {
                require!(
                    memories.load(site, storage, view, &range)? == wanted,
                    "{site} ends with a stale {range:?} of {buffer:?}"
                );
            }
        }
    }
    Ok(())
}

/// Returns what each access that needs contents must see, by node and index.
fn run_in_order(
    arrangement: Arrangement<'_>,
    nodes: impl Iterator<Item = u32> + Clone,
    truth: &mut FxHashMap<BufferIndex, Provenance>,
) -> Result<FxHashMap<(WorkId, usize), Provenance>, Violation> {
    let work = arrangement.work;
    let mut expected = FxHashMap::default();
    for id in nodes.map(WorkId) {
        let accesses = work.accesses(id);
        if let WorkOp::Swap = work.node(id).op {
            let first = truth[&accesses[0].buffer].clone();
            let second = truth[&accesses[1].buffer].clone();
            truth.extend([(accesses[0].buffer, second), (accesses[1].buffer, first)]);
        }
        let real = || {
            accesses
                .iter()
                .enumerate()
                .filter(|(_, access)| work.node(id).touches_data() && !access.range().is_empty())
        };
        for (index, access) in real().filter(|(_, access)| access.mode.needs_contents()) {
            let contents = part(&truth[&access.buffer], &access.range());
            require!(
                contents.gaps(&access.range()).next().is_none(),
                "{id:?} reads dropped contents of {:?}",
                access.buffer
            );
            expected.insert((id, index), contents);
        }
        for (_, access) in real().filter(|(_, access)| access.mode.writes()) {
            truth
                .entry(access.buffer)
                .or_default()
                .insert(access.range(), Origin::Written(id, access.buffer));
        }
    }
    Ok(expected)
}

fn run_steps(
    arrangement: Arrangement<'_>,
    block: &Block,
    expected: &FxHashMap<(WorkId, usize), Provenance>,
    memories: &mut Memories<'_>,
) -> Result<(), Violation> {
    let work = arrangement.work;
    let uniform = |range: Range<usize>, version| Provenance::from_iter([(range, version)]);
    for step in &block.steps {
        match step.action {
            Action::Transfer(index) => {
                let transfer = &block.transfers[index as usize];
                let contents = match transfer.from {
                    Some(from) => memories.load(from, transfer.storage, transfer.view, &transfer.range)?,
                    None => uniform(transfer.range.clone(), Origin::Initial(transfer.storage)),
                };
                let linked = transfer.from.is_none_or(|from| match (from, transfer.to) {
                    (Site::Host(a), Site::Host(b)) => a != b,
                    (a, b) => arrangement.machine.host_of(a) == b || arrangement.machine.host_of(b) == a,
                });
                require!(
                    linked && contents.gaps(&transfer.range).next().is_none(),
                    "{transfer:?} has no source"
                );
                memories.store(transfer.to, transfer.storage, transfer.view, &contents)?;
            }
            Action::Run(node) if work.node(node).touches_data() => {
                let site = arrangement.placement.site(node);
                require!(
                    site == step.site || work.node(node).op.only_waits(),
                    "{node:?} is not where it was placed"
                );
                for (index, (access, view)) in block.operands(arrangement.work, step).enumerate() {
                    if let Some(wanted) = expected.get(&(node, index)) {
                        let seen = memories.load(site, access.buffer, view, &access.range())?;
                        require!(seen == *wanted, "access {index} of {node:?} sees {seen:?}, not {wanted:?}");
                    }
                }
                for ((access, view), declared) in
                    block.operands(arrangement.work, step).zip(work.accesses(node))
                {
                    if access.mode.writes() && !access.range().is_empty() {
                        memories.store(
                            site,
                            access.buffer,
                            view,
                            &uniform(access.range(), Origin::Written(node, declared.buffer)),
                        )?;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}
