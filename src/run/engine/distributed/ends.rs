//! The two ends of a run in a cluster.
//!
//! Setting and reading a buffer involve no other rank, so neither can hang. Instead a run starts with
//! rank 0 saying what was set, and ends with the outputs and the profile where they will be read.

use serde::{Deserialize, Serialize};

use crate::graph::BufferIndex;
use crate::plan::block::Timing;
use crate::plan::{Plan, Traffic};
use crate::run::alert::Alert;
use crate::run::cluster::{Cause, Purpose, Tag, blame};
use crate::run::engine::Engine;
use crate::run::engine::contents::section;
use crate::run::engine::idle_memory::Section;
use crate::run::{Error, Result};
use crate::types::Number;

/// Each of this many meetings bounds the offset between two clocks, and the tightest bound counts.
const CLOCK_ROUNDS: usize = 8;

/// What a rank brings to the start of a run, if it has more to say than the hash of its params.
#[derive(Serialize, Deserialize)]
enum Opening {
    Refused(Cause),
    Set(Vec<u32>),
}

/// One run's timings from one rank, by execution of a block.
type Timings = Vec<Vec<Timing>>;

impl Engine {
    /// As [`run`](Self::run), but nothing is in flight afterwards.
    pub(in crate::run::engine) fn run_distributed(
        &mut self,
        values: &[Number],
        times: u64,
        alert: &Alert,
        traffic: &mut Traffic,
    ) -> Result<()> {
        self.open_for(&(values, times))?;
        self.then_close(traffic, |engine, traffic| engine.walk(values, times, None, alert, traffic))
    }

    /// As [`update`](Self::update). The ranks know what was set, and so what to run, once they have met.
    pub(in crate::run::engine) fn update_distributed(
        &mut self,
        values: &[Number],
        alert: &Alert,
        traffic: &mut Traffic,
    ) -> Result<()> {
        self.open_for(&(values, "update"))?;
        let selection = self.select(values);
        self.then_close(traffic, |engine, traffic| {
            engine.walk(values, 1, selection.as_deref(), alert, traffic)
        })
    }

    fn then_close(
        &mut self,
        traffic: &mut Traffic,
        walk: impl FnOnce(&mut Self, &mut Traffic) -> Result<()>,
    ) -> Result<()> {
        let recorded = self.recorder.as_ref().map_or(0, |recorder| recorder.executions());
        let result = walk(self, traffic);
        let closed = self.close(recorded, traffic);
        result.and(closed)
    }

    /// Meets the other ranks, which must have come with the same `request`, and learns what rank 0 has set.
    pub(in crate::run::engine) fn open_for(&mut self, request: &dyn std::fmt::Debug) -> Result<()> {
        let hash = blake3::hash(format!("{request:?}").as_bytes());
        self.open(Ok(bytemuck::pod_read_unaligned::<u64>(&hash.as_bytes()[..8]) >> 1))
    }

    /// Brings buffers to rank 0 between runs. Every rank must call this.
    pub(in crate::run::engine) fn collect_on_first_rank(&mut self, buffers: &[BufferIndex]) -> Result<()> {
        self.open(Ok(0))?;
        buffers.iter().try_for_each(|&buffer| self.fetch(buffer, &mut Traffic::default()))?;
        self.settle(Purpose::End, |_| Ok(0)).map(drop)
    }

    /// Tells the other ranks, which are starting a run, that this one will not.
    pub fn refuse(&mut self, error: &Error) {
        if self.member.is_some() {
            _ = self.open(Err(error.clone()));
        }
    }

    fn open(&mut self, hash: Result<u64>) -> Result<()> {
        let set: Vec<_> = self.ledger.changed.iter().map(|buffer| buffer.0).collect();
        let follows = self.follows();
        let member = self.member();
        let own = match &hash {
            Err(error) => Some(Opening::Refused(Cause::new(error, member.rank))),
            Ok(_) => (!follows && !set.is_empty()).then_some(Opening::Set(set)),
        };
        let value = *hash.as_ref().unwrap_or(&0);
        let (greatest, openings) = member.channel.meet(Purpose::Start, value, own.as_ref(), &mut || None)?;
        let mut causes = Vec::new();
        for opening in openings {
            match opening {
                Opening::Refused(cause) => causes.push(cause),
                Opening::Set(set) if follows => {
                    set.into_iter().for_each(|id| self.note_written(BufferIndex(id)))
                }
                Opening::Set(_) => {}
            }
        }
        self.cache.set(&self.plan, &mut self.ledger.changed);
        blame(hash.err(), causes).map_or(Ok(()), Err)?;
        if self.agree(Purpose::Start, Ok(u64::from(value != greatest)))? != 0 {
            return Err(Error::Cluster(
                "the ranks have different values for params, or numbers of runs".into(),
            ));
        }
        Ok(())
    }

    /// Ends a run, however it went. The recorder held `recorded` executions before it.
    fn close(&mut self, recorded: usize, traffic: &mut Traffic) -> Result<()> {
        let delivered = self.settle(Purpose::End, |_| Ok(0)).and_then(|_| self.deliver(traffic));
        let member = self.member();
        let own = std::mem::take(&mut member.warned).then_some(&member.rank);
        let (_, warners) = member.channel.meet::<usize>(Purpose::End, 0, own, &mut || None)?;
        let expected = warners.iter().filter(|&&rank| rank != member.rank).count();
        for _ in std::mem::take(&mut member.warnings)..expected {
            member.channel.expect::<Cause>(Tag::Cancel);
        }
        member.delivery = Some(delivered.clone());
        self.gather_profile(recorded)?;
        delivered
    }

    /// Brings the outputs that can be trusted to rank 0, and from there to the others if they read them.
    fn deliver(&mut self, traffic: &mut Traffic) -> Result<()> {
        let plan = self.plan.clone();
        let mut outputs = Vec::new();
        let mut in_part = Vec::new();
        for output in output_parts(&plan).filter(|&part| self.check_unspoiled(part).is_ok()) {
            match self.used_rows(output) {
                Ok(None) => outputs.push(output),
                Ok(Some(_)) => in_part.push(output),
                Err(_) => {}
            }
        }
        self.collect(&outputs, traffic)?;
        let mut sections: Vec<_> = outputs.iter().flat_map(|&output| self.sections(output)).collect();
        for &output in &in_part {
            self.fetch_used(output, traffic)?;
            sections.extend(self.stored(output, 0..self.used_len(output)?).iter().map(Section::of));
        }
        if !in_part.is_empty() {
            self.settle(Purpose::End, |_| Ok(0))?;
        }
        self.share(&sections)
    }

    /// As [`read_whole`](Self::read_whole), for any buffer, if every rank calls this. The others get any bytes.
    pub(in crate::run::engine) fn read_on_first_rank(&mut self, buffer: BufferIndex) -> Result<&[u8]> {
        if self.member.is_none() {
            return self.read_whole(buffer);
        }
        self.check_unspoiled(buffer)?;
        self.collect(&[buffer], &mut Traffic::default())?;
        self.read_as_it_is(buffer)
    }

    /// As [`read_whole`](Self::read_whole), for any buffer, if every rank calls this.
    pub(in crate::run::engine) fn read_on_every_rank(&mut self, buffer: BufferIndex) -> Result<&[u8]> {
        if self.member.is_some() {
            self.collect(&[buffer], &mut Traffic::default())?;
            self.share(&self.sections(buffer))?;
            self.ledger.gathered.clear();
        }
        self.read_whole(buffer)
    }

    /// Brings some of the user's buffers to rank 0.
    fn collect(&mut self, buffers: &[BufferIndex], traffic: &mut Traffic) -> Result<()> {
        let is_missing =
            |&buffer: &BufferIndex| !self.cache.state().is_on_host(self.plan.arrangement(), buffer);
        if buffers.iter().any(is_missing) {
            buffers.iter().try_for_each(|&buffer| self.fetch(buffer, traffic))?;
            self.settle(Purpose::End, |_| Ok(0))?;
        }
        Ok(())
    }

    /// Where all of one of the user's buffers is kept.
    fn sections(&self, buffer: BufferIndex) -> Vec<Section> {
        self.plan.work.pieces(buffer).iter().map(section).collect()
    }

    /// Copies elements from rank 0 to the others, if those read outputs.
    fn share(&mut self, sections: &[Section]) -> Result<()> {
        if !self.member().shares_outputs {
            return Ok(());
        }
        let slices: Result<Vec<_>> =
            sections.iter().map(|section| self.idle_memory()?.locate(section)).collect();
        self.agree(Purpose::End, slices.as_ref().map(|_| 0).map_err(Clone::clone))?;
        // SAFETY: nothing is in flight. Whatever a rank holds there is stale, or is the same.
        unsafe { self.member().channel.broadcast(&slices?) };
        Ok(())
    }

    /// Refuses to read an output that has not been brought here.
    pub(in crate::run::engine) fn check_delivered(&mut self, output: BufferIndex) -> Result<()> {
        let refuse = |why: &str| Err(Error::Cluster(why.into()));
        if self.follows() && !self.member().shares_outputs {
            return refuse("only rank 0 can read outputs, because the cluster does not share them");
        }
        match self.member().delivery.clone() {
            None => refuse("in a cluster, outputs can only be read after a run"),
            Some(Err(cause)) => Err(Error::spoiled(&self.plan.graph.declared().buffer_name(output), &cause)),
            Some(Ok(())) => Ok(()),
        }
    }

    /// Moves this run's timings to rank 0, and onto its clock.
    fn gather_profile(&mut self, recorded: usize) -> Result<()> {
        let (Some(recorder), Some(member)) = (&mut self.recorder, &mut self.member) else { return Ok(()) };
        let mut offset = i64::MIN;
        for _ in 0..CLOCK_ROUNDS {
            // A meeting ends here after rank 0 has come to it.
            let own = if member.rank == 0 { recorder.now() } else { 0 };
            let first = member.channel.agree(Purpose::Clock, Ok(own))?;
            offset = offset.max(first as i64 - recorder.now() as i64);
        }
        if member.rank == 0 {
            (1..member.channel.ranks())
                .for_each(|_| recorder.merge(recorded, member.channel.expect::<Timings>(Tag::Profile)));
            return Ok(());
        }
        let mut timings: Timings = recorder.take().into_iter().map(|execution| execution.timings).collect();
        for Timing { start, end, .. } in timings.iter_mut().flatten() {
            (*start, *end) = (start.saturating_add_signed(offset), end.saturating_add_signed(offset));
        }
        member.channel.post(0, Tag::Profile, &timings);
        member.channel.flush();
        Ok(())
    }
}

/// Each output, or each tile of one.
fn output_parts(plan: &Plan) -> impl Iterator<Item = BufferIndex> {
    let data = plan.graph.declared();
    let is_output = |id: BufferIndex| data.buffer(data.buffer(id).tile_of().unwrap_or(id)).role.output;
    data.buffer_ids().filter(move |&id| is_output(id) && data.buffer(id).tiling().is_none())
}
