//! Runs only the part of the work that has to [run again](crate::plan::redo).

use std::sync::Arc;
use std::time::Instant;

use super::Engine;
use super::history::Updates;
use crate::plan::Traffic;
use crate::plan::redo::{Redo, Selection};
use crate::run::Result;
use crate::run::alert::Alert;
use crate::types::Number;

impl Engine {
    /// Gives what one [`run`](Self::run) would.
    pub fn update(&mut self, values: &[Number], alert: &Alert, traffic: &mut Traffic) -> Result<()> {
        if self.member.is_some() {
            return self.update_distributed(values, alert, traffic);
        }
        let Some(selection) = self.select(values) else {
            self.adapt();
            return self.run_and_learn(values, 1, alert, traffic);
        };
        // Part of a run says nothing about the time of a whole one.
        self.time_steps(false)?;
        let learner = self.learner.take();
        let result = self.walk(values, 1, Some(&selection), alert, traffic);
        self.learner = learner;
        self.lap = (Instant::now(), self.runs);
        result
    }

    /// What an update with these values runs. `None` for everything.
    pub(super) fn select(&mut self, values: &[Number]) -> Option<Arc<Selection>> {
        let plan = self.plan.clone();
        let changes = self.ledger.history.changes(plan.graph.declared(), values)?;
        let updates = self.updates();
        let selection = match updates.last.take() {
            Some((known, selection)) if known == changes => selection,
            _ => Arc::new(updates.redo.select(&plan, &changes)),
        };
        updates.last = Some((changes, selection.clone()));
        (!selection.is_everything).then_some(selection)
    }

    pub(super) fn updates(&mut self) -> &mut Updates {
        self.updates.get_or_insert_with(|| Box::new(Updates { redo: Redo::new(&self.plan), last: None }))
    }
}
