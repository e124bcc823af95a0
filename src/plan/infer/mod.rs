//! Gives each bare buffer of a launch the mode, range and pattern that its kernel's text shows, and
//! refuses a launch that is certainly wrong.
//!
//! What the user wrote out is kept. Where a kernel cannot be read, an access stays as `bind` left it.

mod access;
mod call;
mod kernel;
mod overrun;
mod programs;
mod promise;
mod words;

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::call::Call;
pub(crate) use self::kernel::{Answer, KernelReading};
pub(crate) use self::overrun::OverrunChecks;
pub(super) use self::programs::Programs;
use crate::graph::{BufferIndex, Declarations, Mistake, Mode, NodeId};
use crate::plan::note::Note;

/// A buffer's accesses keep their ranges only if they have at most this many different ones. Each boundary
/// may cost a transfer.
const MAX_RANGES: usize = 64;

/// What has been read of one graph's kernels.
pub(super) struct Inference<'d> {
    declared: &'d Declarations,
    programs: &'d Programs<'d>,
    refuses_faults: bool,
    kernels: FxHashMap<(usize, &'d str), KernelReading>,
    /// By buffer, the accesses whose ranges were narrowed.
    narrowed: FxHashMap<BufferIndex, Vec<usize>>,
    /// The programs and kernels that have a note.
    remarked: FxHashSet<(u32, &'d str)>,
    notes: Vec<Note>,
}

impl<'d> Inference<'d> {
    pub fn new(declared: &'d Declarations, programs: &'d Programs<'d>, refuses_faults: bool) -> Self {
        Self {
            declared,
            programs,
            refuses_faults,
            kernels: FxHashMap::default(),
            narrowed: FxHashMap::default(),
            remarked: FxHashSet::default(),
            notes: Vec::new(),
        }
    }

    /// Completes the launch of a node, whose arguments have been matched to its parameters.
    pub fn refine(&mut self, node: NodeId, mut call: Call<'_>) -> Result<(), Mistake> {
        let data = self.declared;
        let launch = data.node(node).launch().expect("only kernels are read");
        let program = self.programs.first(launch.program as usize);
        let read = || KernelReading::new(self.programs.readings(program), &launch.kernel);
        let kernel = self.kernels.entry((program, &launch.kernel)).or_insert_with(read);
        let answer = kernel.read(&call);
        if self.refuses_faults {
            kernel.check(&call, &answer)?;
        }
        if !call.declared.iter().any(|access| access.mode == Mode::Inferred) {
            return Ok(());
        }
        kernel.refine(&mut call, &answer);
        for (index, (access, declared)) in
            data.node(node).accesses.range().zip(call.accesses.iter().zip(call.declared))
        {
            if access.range() != declared.range() {
                self.narrowed.entry(access.buffer).or_default().push(index);
            }
        }
        if self.remarked.insert((launch.program, &launch.kernel)) {
            self.notes.push(Note { node, text: words::note(&call, &answer.footprints) });
        }
        Ok(())
    }

    /// Takes back the ranges that would cut a buffer into too many pieces. Returns what became of the bare
    /// buffers of the first launch of each kernel.
    pub fn finish(self, bound: &mut Declarations) -> Vec<Note> {
        for (buffer, indices) in self.narrowed {
            let ranges: FxHashSet<_> = indices.iter().map(|&index| bound.accesses[index].range()).collect();
            let whole = 0..bound.buffer(buffer).len;
            for &index in indices.iter().filter(|_| ranges.len() > MAX_RANGES) {
                let access = bound.accesses[index].moved(buffer, whole.clone());
                bound.accesses[index] =
                    if access.mode == Mode::Overwrite { access.with_mode(Mode::Write) } else { access };
            }
        }
        self.notes
    }
}
