//! Times a family's candidates on buffers of their own, and checks that the fastest changes no bit.

use super::candidates::{Candidates, Choice};
use super::family::Operand;
use crate::clc::specialize::Version;
use crate::opencl::{Context, Event, Kernel, Memory, Queue, Result};
use crate::run::random_data::{Data, digest};

/// A choice must take at most this part of the best time so far, which is more than the noise.
const CLEARLY_FASTER: f64 = 0.95;
/// A launch is timed this often, or until it has taken this long in all.
const TIMINGS: usize = 5;
const ENOUGH_NS: u64 = 2_000_000;
/// Work-groups are tried for this many of the fastest versions.
const FINALISTS: usize = 2;

/// What a trial found.
pub(super) struct Verdict {
    pub choice: Choice,
    /// How many times as fast as the declared launch it is.
    pub speedup: f64,
}

struct Timed {
    choice: Choice,
    nanos: f64,
}

struct Trial<'c> {
    candidates: &'c Candidates,
    queue: Queue,
    /// One for each of the sample's buffers.
    memories: Vec<Memory>,
}

pub(super) fn run(context: &Context, candidates: &Candidates) -> Result<Verdict> {
    let device = candidates.family.id.device;
    let memories = candidates.family.buffers.iter().map(|buffer| context.allocate(device, buffer.bytes));
    let trial =
        Trial { candidates, queue: context.queue(device, true)?, memories: memories.collect::<Result<_>>()? };
    trial.fill(Data::Positive)?;
    let declared = trial.time(Choice::AS_DECLARED)?.nanos;
    let mut wanted = None;
    for Timed { choice, nanos } in
        trial.ranking().into_iter().filter(|it| it.nanos < CLEARLY_FASTER * declared)
    {
        if wanted.is_none() {
            wanted = Some(trial.results(&Choice::AS_DECLARED)?);
        }
        if Some(trial.results(&choice)?) == wanted {
            return Ok(Verdict { choice, speedup: declared / nanos });
        }
        tracing::debug!(?choice, "a faster version gives other bits");
    }
    Ok(Verdict { choice: Choice::AS_DECLARED, speedup: 1.0 })
}

impl Trial<'_> {
    /// The choices that were timed, the fastest first. One that the driver refuses is left out.
    fn ranking(&self) -> Vec<Timed> {
        let Candidates { versions, groups, family, .. } = self.candidates;
        let plain =
            [Version::Original].iter().chain(versions).map(|&version| Choice { version, group: None });
        let mut ranking: Vec<_> = plain.filter_map(|choice| self.time(choice).ok()).collect();
        ranking.sort_by(|a, b| a.nanos.total_cmp(&b.nanos));
        let finalists: Vec<_> = ranking.iter().take(FINALISTS).map(|timed| timed.choice.clone()).collect();
        for plain in finalists {
            let reshaped = groups.iter().map(|&group| Choice { group: Some(group), ..plain.clone() });
            let differs =
                |choice: &Choice| choice.range(&family.sample).local != plain.range(&family.sample).local;
            ranking.extend(reshaped.filter(differs).filter_map(|choice| self.time(choice).ok()));
        }
        ranking.sort_by(|a, b| a.nanos.total_cmp(&b.nanos));
        ranking
    }

    fn kernel(&self, version: Version) -> Result<Kernel> {
        let mut kernel = self.candidates.kernel(version)?;
        for (index, operand) in self.candidates.family.operands.iter().enumerate() {
            match operand {
                Operand::Buffer(buffer) => kernel.set_memory(index, Some(&self.memories[*buffer]))?,
                Operand::Value { bytes, .. } => kernel.set_bytes(index, bytes)?,
                Operand::Local(bytes) => kernel.set_local(index, *bytes)?,
            }
        }
        Ok(kernel)
    }

    /// Runs the sample to its end.
    fn launch(&self, kernel: &Kernel, choice: &Choice) -> Result<Event> {
        let range = choice.range(&self.candidates.family.sample);
        // SAFETY: the arguments are alive, and the sample has been shown to stay within them on any data.
        let event = unsafe { self.queue.launch(kernel, &range, &[], true) }?.expect("it was asked for");
        event.wait().map(|()| event)
    }

    fn time(&self, choice: Choice) -> Result<Timed> {
        let kernel = self.kernel(choice.version)?;
        let mut least = u64::MAX;
        let mut total = 0;
        for _ in 0..TIMINGS {
            let [.., start, end] = self.launch(&kernel, &choice)?.times()?;
            least = least.min(end.saturating_sub(start));
            total += end.saturating_sub(start);
            if total > ENOUGH_NS {
                break;
            }
        }
        Ok(Timed { choice, nanos: least as f64 })
    }

    /// A digest of what the sample writes, from each kind of data.
    fn results(&self, choice: &Choice) -> Result<blake3::Hash> {
        let kernel = self.kernel(choice.version)?;
        let mut hasher = blake3::Hasher::new();
        for data in Data::ALL {
            self.fill(data)?;
            self.launch(&kernel, choice)?;
            let buffers = self.candidates.family.buffers.iter().zip(&self.memories);
            for (_, memory) in buffers.filter(|(buffer, _)| buffer.is_written) {
                digest(&self.queue, memory, 0..memory.size(), &mut hasher)?;
            }
        }
        Ok(hasher.finalize())
    }

    fn fill(&self, data: Data) -> Result<()> {
        let types = self.candidates.family.buffers.iter().map(|buffer| buffer.ty);
        data.fill(&self.queue, self.memories.iter().zip(types))
    }
}
