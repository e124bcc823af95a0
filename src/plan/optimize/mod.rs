//! Rewrites the work so that it takes fewer launches, less memory traffic and more devices.
//!
//! Invariant: no pass changes a result. Each keeps the order of conflicting accesses, and leaves a node
//! alone, with a note, unless its kernel's text shows that the change is safe. The kernels of all
//! passes go into one generated program.

mod batch;
mod callee;
mod chain;
mod copy;
mod fuse;
mod generated;
mod guard;
mod link;

mod private;
mod rename;
mod split;
mod step;
mod swaps;
mod unroll;
mod wide;

use std::borrow::Cow;

use rustc_hash::FxHashSet;

use self::callee::Callees;
use self::generated::Generated;
use self::link::Unbuilt;
use crate::graph::Pin;
use crate::plan::ir::{Directives, Work, WorkId};
use crate::plan::machine::builds::Builds;
use crate::plan::machine::eligible::Eligibility;
use crate::plan::{DeviceDescription, Machine, Note, Options, Plan};
use crate::types::{Site, Trust};

/// What the passes share.
struct Optimizer<'a> {
    machine: &'a Machine,
    options: &'a Options,
    builds: &'a Builds,
    callees: Callees,
    generated: Generated,
    notes: Notes,
}

/// The notes so far, and what each was about, so that a large graph repeats none.
#[derive(Default)]
struct Notes {
    list: Vec<Note>,
    said: FxHashSet<(String, String)>,
}

/// Where a node may run, and how urgently. Nodes that share a launch agree on this.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Home {
    pin: Option<Pin>,
    priority: i32,
    /// The fastest device that it may run on, for which the generated code is shaped.
    device: usize,
}

/// What the passes made of some work.
#[derive(Default)]
pub(super) struct Optimized {
    /// `None` if no pass changed anything.
    pub work: Option<Work>,
    pub notes: Vec<Note>,
}

/// Runs the passes, and again without the nodes of each generated kernel that is known not to build.
pub(super) fn optimize(work: &Work, machine: &Machine, options: &Options, builds: &Builds) -> Optimized {
    if !options.optimize || work.programs.is_empty() || machine.devices.is_empty() {
        return Optimized::default();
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
            return Optimized { work: None, notes };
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
        callees: Callees::new(work, builds, chains),
        generated: Generated::new(work.programs.len() as u32),
        notes: Notes::default(),
    };
    let mut new = None;
    while let Some(unrolled) = unroll::unroll(&mut optimizer, new.as_ref().unwrap_or(work)) {
        new = Some(unrolled);
    }
    let (fused, groups) = fuse::fuse(&mut optimizer, new.as_ref().unwrap_or(work));
    new = fused.or(new);
    new = split::split(&mut optimizer, new.as_ref().unwrap_or(work), groups).or(new);
    new = chain::chain(&mut optimizer, new.as_ref().unwrap_or(work)).or(new);
    new = rename::rename(&mut optimizer, new.as_ref().unwrap_or(work)).or(new);
    new = batch::batch(&mut optimizer, new.as_ref().unwrap_or(work)).or(new);
    new = guard::guard(&mut optimizer, new.as_ref().unwrap_or(work)).or(new);
    if let Some(new) = &mut new {
        link::link(new, &optimizer.generated, &optimizer.callees.dialect, builds)?;
    }
    Ok(Optimized { work: new, notes: optimizer.notes.list })
}

/// What to say instead of `notes` when the optimised work cannot be used.
pub(super) fn abandoned(notes: &[Note], why: &str) -> Vec<Note> {
    let text = format!("nothing is optimised, because {why}");
    notes.first().map(|note| Note { node: note.node, text }).into_iter().collect()
}

impl Plan {
    /// The OpenCL C program that holds the fused, batched, chained and split kernels, if there are any.
    /// If a driver builds them only one at a time, it is the first of those programs.
    pub fn generated_source(&self) -> Option<&str> {
        let generated = self.work.programs.get(self.graph.declared().programs.len())?;
        Some(&generated.source.text)
    }

    /// Whether any launch does the work of several of the user's nodes.
    pub(crate) fn merges_launches(&self) -> bool {
        let declared = self.graph.declared().programs.len();
        self.launches().any(|(id, launch, _)| {
            launch.program as usize >= declared && self.work.origins(id).nth(1).is_some()
        })
    }
}

impl<'a> Optimizer<'a> {
    fn judge<'w>(&self, work: &'w Work) -> Eligibility<'w>
    where
        'a: 'w,
    {
        Eligibility {
            work,
            machine: self.machine,
            builds: self.builds.for_graph(work),
            options: self.options,
        }
    }

    /// The most bytes of arguments that a generated kernel may take.
    fn argument_bytes(&self) -> usize {
        self.machine
            .devices
            .iter()
            .map(|device| device.capabilities.max_argument_bytes)
            .fold(4096, usize::min)
    }

    /// The bytes that the smallest device can hold, and its largest allocation.
    fn memory(&self) -> (usize, usize) {
        let all = || self.machine.devices.iter().map(|device| &device.capabilities);
        let usable = all().map(|limits| self.options.usable_memory(limits)).min().unwrap_or(0);
        (usable, all().map(|limits| limits.max_allocation).fold(usable as u64, u64::min) as usize)
    }

    /// The most bytes that one launch may use. If data must be evicted, launches have to stay small.
    fn bytes_per_launch(&self, work: &Work) -> usize {
        let usable = self.memory().0;
        if total_bytes(work) <= usable { usize::MAX } else { usable / 2 }
    }
}

/// Whether a node launches a kernel of the program that is added last. Its pin says where it can run.
fn is_generated(work: &Work, id: WorkId) -> bool {
    work.node(id).launch().is_some_and(|launch| launch.program as usize == work.programs.len())
}

/// The first of the fastest.
fn fastest(machine: &Machine, devices: impl Iterator<Item = usize>) -> Option<usize> {
    let speed = |&device: &usize| machine.devices[device].speed.gflops;
    devices.min_by(|a, b| speed(b).total_cmp(&speed(a)))
}

fn total_bytes(work: &Work) -> usize {
    work.buffers.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.bytes()))
}

impl Notes {
    /// Says something of the first user's node behind a node of the work.
    fn say(&mut self, work: &Work, node: WorkId, text: String) {
        let kernel = work.node(node).launch().map(|launch| launch.kernel.clone()).unwrap_or_default();
        if let Some(node) = work.origins(node).next()
            && (self.said.insert((kernel, text.clone())) || self.list.len() < 64)
        {
            let note = Note { node, text };
            if !self.list.iter().take(64).any(|known| *known == note) {
                self.list.push(note);
            }
        }
    }
}

impl Home {
    /// `None` if no device can run the node.
    fn of(judge: &Eligibility<'_>, id: WorkId) -> Option<Self> {
        let node = judge.work.node(id);
        let able = match is_generated(judge.work, id) {
            true => judge
                .pinned(node.directives().pin)
                .ok()?
                .into_iter()
                .map(|device| Site::Device(device as u16))
                .collect(),
            false => judge.devices(node, judge.work.accesses(id)).ok()?,
        };
        let device = fastest(judge.machine, able.iter().copied().filter_map(Site::device))?;
        // Placement judges a generated kernel by itself, and would not know what rules a device out.
        let all = judge.pinned(node.directives().pin).ok()?.len() == able.len();
        let pin = if all { node.directives().pin } else { Some(Pin::Index(device)) };
        Some(Self { pin, priority: node.directives().priority, device })
    }

    /// Keeps a node to devices like the one that its code is shaped for, in kind and in trust.
    fn among_alike(self, machine: &Machine) -> Self {
        let own = &machine.devices[self.device];
        let is_of_kind = |device: &&DeviceDescription| device.kind == own.kind;
        let pin = if machine.devices.iter().filter(is_of_kind).any(|device| device.trust() != own.trust()) {
            Some(Pin::Index(self.device))
        } else {
            let is_mixed = !machine.devices.iter().all(|device| is_of_kind(&device));
            self.pin.or(is_mixed.then_some(Pin::Kind(own.kind)))
        };
        Self { pin, ..self }
    }

    fn trust(self, machine: &Machine) -> Trust {
        machine.devices[self.device].trust()
    }

    fn directives(self, cost_us: Option<f64>) -> Directives {
        Directives { pin: self.pin, priority: self.priority, cost_us }
    }
}
