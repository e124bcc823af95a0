//! Gives the contents of any of the user's buffers, computing again those that the plan does not keep.

use std::sync::Arc;

use super::Engine;
use super::history::LastRun;
use super::ledger::parts;
use crate::graph::{BufferIndex, Catalog, Mistake};
use crate::plan::redo::Recipe;
use crate::plan::{Plan, Traffic};
use crate::run::alert::Alert;
use crate::run::{Error, Result};

impl Engine {
    /// What one of the user's buffers holds. In a cluster every rank must call this.
    pub fn inspect(&mut self, buffer: BufferIndex) -> Result<Vec<u8>> {
        if self.member.is_some() {
            self.open_for(&("inspect", buffer))?;
        }
        self.check_unspoiled(buffer)?;
        let plan = self.plan.clone();
        let set = parts_of(&plan.work, &self.ledger.history.set);
        if parts(&plan.work, buffer).all(|part| self.holds(part) || set.contains(&part)) {
            return self.read_on_every_rank(buffer).map(<[u8]>::to_vec);
        }
        let Recipe { graph, sources } = self.recipe(buffer).map_err(|why| self.not_kept(buffer, &why))?;
        // The user's programs are built already, and generated ones would not be.
        let options = plan.options.clone().optimize(false);
        let partial = Plan::with_builds(&graph, &plan.machine, &options, &plan.builds)?;
        let mut other = Self::new(&self.runtime, Arc::new(partial), self.resources.built.clone())?;
        other.learner = None;
        for source in sources {
            other.write(source, self.read_on_first_rank(source)?)?;
        }
        let mut traffic = Traffic::new(plan.machine.devices.len());
        other.run(&self.ledger.history.values, 1, &Alert::default(), &mut traffic)?;
        for part in parts(&plan.work, buffer).filter(|part| set.contains(part)) {
            other.write(part, self.read_on_first_rank(part)?)?;
        }
        other.read_on_every_rank(buffer).map(<[u8]>::to_vec)
    }

    /// Whether a buffer that has no tiles, or a tile, keeps what nodes write to it.
    fn holds(&self, part: BufferIndex) -> bool {
        let Plan { work, layout, .. } = &*self.plan;
        let storage = work.pieces(part)[0].buffer;
        let is_lost = match self.ledger.history.last_run {
            LastRun::Good | LastRun::Unfinished => layout.is_scratch(storage),
            LastRun::OfAnotherPlan => {
                layout.is_temporary(storage) || self.ledger.history.dropped.contains(&part)
            }
        };
        let is_written = || work.all_accesses().iter().any(|it| it.buffer == storage && it.mode.writes());
        !(work.unstored.contains(&part) || is_lost && is_written())
    }

    fn recipe(&mut self, buffer: BufferIndex) -> Result<Recipe, String> {
        self.updates();
        let history = &self.ledger.history;
        if history.last_run == LastRun::Unfinished {
            return Err("there has been no good run to repeat".into());
        }
        let work = &self.plan.work;
        let set = parts_of(work, &history.set);
        let set_earlier = parts_of(work, &history.set_earlier);
        // The other ranks cannot tell the contents that were declared from those that were set.
        let was_first_run = self.runs == 1 && self.member.is_none();
        self.updates.as_ref().expect("they were just made").redo.recipe(
            &self.plan.graph,
            buffer,
            |part| self.holds(part) && !set.contains(&part),
            |part| was_first_run && !set_earlier.contains(&part),
        )
    }

    fn not_kept(&self, buffer: BufferIndex, why: &str) -> Error {
        let why = format!(
            "the last run did not keep it, and it cannot be computed again, because {why}; \
             as an output it would be kept"
        );
        self.plan.graph.error(self.plan.graph.declared().subject(buffer), Mistake::Invalid(why)).into()
    }
}

fn parts_of<'b>(data: &Catalog, buffers: impl IntoIterator<Item = &'b BufferIndex>) -> Vec<BufferIndex> {
    buffers.into_iter().flat_map(|&buffer| parts(data, buffer)).collect()
}
