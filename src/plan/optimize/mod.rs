//! Rewrites the work so that it takes fewer launches, less memory traffic and more devices.
//!
//! Invariant: no pass changes a result. Each keeps the order of conflicting accesses, and leaves a node
//! alone, with a note, unless its kernel's text shows that the change is safe. The kernels of all
//! passes go into one generated program.

mod batch;
mod callee;
mod chain;
mod context;
mod counter;
mod duration;
mod flat;
mod fuse;
mod generated;
mod guard;
mod home;
mod limits;
mod link;
mod load;
mod narrow;
mod notes;
mod private;
mod refit;
mod rename;
mod split;
mod stencil;
mod stencils;
mod step;
mod swaps;
mod unroll;
mod wide;

use std::borrow::Cow;

use self::callee::Callees;
use self::context::Optimizer;
use self::generated::Generated;
use self::link::Unbuilt;
use self::notes::Notes;
pub(super) use self::refit::Fusions;
use self::stencils::Stencils;
use crate::plan::ir::Work;
use crate::plan::machine::builds::Builds;
use crate::plan::note::Note;
use crate::plan::{Machine, Options};

/// A pass returns the work that it has rewritten, or `None` if it found nothing to do.
type Pass = fn(&mut Optimizer<'_>, &Work) -> Option<Work>;

/// The passes that follow unrolling, fusion and splitting, in order.
const LATER_PASSES: &[Pass] = &[
    // First, since it joins blocks.
    load::load_values,
    chain::chain,
    chain::chain_sequences,
    // Before batching, which can then run the renamed nodes side by side.
    rename::rename,
    batch::batch,
    // Last, so that it guards the launches that the others have made.
    guard::guard,
];

/// What the passes made of some work.
pub(super) struct Optimized {
    /// `None` if no pass changed anything.
    pub work: Option<Work>,
    pub notes: Vec<Note>,
    /// How many runs would repay the build for something that was left undone.
    pub pays_after: Option<f64>,
    /// How to do the same for other sizes, if no pass but fusion changed anything.
    pub fusions: Option<Fusions>,
}

impl Optimized {
    fn unchanged(notes: Vec<Note>) -> Self {
        Self { work: None, notes, pays_after: None, fusions: Some(Fusions::default()) }
    }
}

/// Runs the passes, and again without the nodes of each generated kernel that is known not to build.
pub(super) fn optimize(work: &Work, machine: &Machine, options: &Options, builds: &Builds) -> Optimized {
    if !options.optimize || work.programs.is_empty() || machine.devices.is_empty() {
        return Optimized::unchanged(Vec::new());
    }
    let mut work = Cow::Borrowed(work);
    let mut notes = Vec::new();
    loop {
        let failures = match run_passes(&work, machine, options, builds) {
            Ok(optimized) => return Optimized { notes: [notes, optimized.notes].concat(), ..optimized },
            Err(failures) => failures,
        };
        let mut any_new = false;
        for unbuilt in failures {
            any_new |= link::leave_alone(work.to_mut(), &unbuilt);
            let text =
                format!("runs as declared, because its generated kernel does not build: {}", unbuilt.error);
            notes.extend(unbuilt.nodes.first().map(|&node| Note { node, text }));
        }
        if !any_new {
            return Optimized::unchanged(notes);
        }
    }
}

fn run_passes(
    work: &Work,
    machine: &Machine,
    options: &Options,
    builds: &Builds,
) -> Result<Optimized, Vec<Unbuilt>> {
    let chains = machine.devices.iter().any(|device| chain::suits(options, device));
    let mut optimizer = Optimizer {
        machine,
        options,
        builds,
        callees: Callees::new(work, builds, machine, chains || stencil::suits(options, machine)),
        stencils: Stencils::default(),
        generated: Generated::new(work.programs.len() as u32),
        notes: Notes::default(),
        pays_after: None,
    };
    // Borrowed until a pass changes it.
    let mut work = Cow::Borrowed(work);
    let is_for_one_size = !options.any_size;
    while is_for_one_size && let Some(unrolled) = unroll::unroll(&mut optimizer, &work) {
        work = Cow::Owned(unrolled);
    }
    if is_for_one_size {
        work = stencil::fuse_loops(&mut optimizer, &work).map_or(work, Cow::Owned);
        work = stencil::fuse_blocks(&mut optimizer, &work).map_or(work, Cow::Owned);
    }
    // Splitting needs to know what each fused node consists of, so nothing may come between the two.
    let fused = fuse::fuse(&mut optimizer, &work);
    let mut fusions = matches!(work, Cow::Borrowed(_)).then_some(fused.fusions);
    work = fused.work.map_or(work, Cow::Owned);
    if is_for_one_size {
        let mut later = split::split(&mut optimizer, &work, fused.nodes);
        for pass in LATER_PASSES {
            later = pass(&mut optimizer, later.as_ref().unwrap_or(&work)).or(later);
        }
        fusions = fusions.filter(|_| later.is_none());
        work = later.map_or(work, Cow::Owned);
    }
    let Cow::Owned(mut work) = work else {
        return Ok(Optimized {
            pays_after: optimizer.pays_after,
            ..Optimized::unchanged(optimizer.notes.list)
        });
    };
    link::link(&mut work, &optimizer.generated, &optimizer.callees.dialect, builds)?;
    Ok(Optimized { work: Some(work), notes: optimizer.notes.list, pays_after: optimizer.pays_after, fusions })
}

/// What to say instead of `notes` when the optimised work cannot be used.
pub(super) fn abandoned(notes: &[Note], why: &str) -> Vec<Note> {
    let text = format!("nothing is optimised, because {why}");
    notes.first().map(|note| Note { node: note.node, text }).into_iter().collect()
}
