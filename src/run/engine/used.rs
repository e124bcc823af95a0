//! Finds how many rows of a buffer a run has used, and brings only those to the host.

use super::Engine;
use super::failures::Failures;
use super::used_rows::Rows;
use super::values::{Evaluation, Owner};
use crate::graph::BufferIndex;
use crate::plan::Traffic;
use crate::run::alert::Alert;
use crate::run::{Error, Result};

impl Engine {
    /// Ends a run by working out every `used`, and starts the downloads that the options ask for.
    #[inline]
    pub(super) fn count_used_rows(&mut self, failures: &Failures<'_>, traffic: &mut Traffic) -> Result<()> {
        if self.used.buffers.is_empty() {
            return Ok(());
        }
        let plan = self.plan.clone();
        let data = plan.graph.declared();
        let buffers = self.used.buffers.clone();
        // All are counted first, since each count would wait for the downloads before it.
        for &buffer in &buffers {
            let declared = data.buffer(buffer);
            let mut evaluation = Evaluation::new(self, failures, traffic, Owner::Buffer(buffer));
            let used = evaluation.number(declared.used().expect("only such buffers are listed"))?;
            let count = evaluation.check(declared.used_rows(used))?;
            drop(evaluation);
            self.used.found.insert(buffer, Ok(Rows { count, are_on_host: false }));
        }
        let is_wanted =
            |&buffer: &BufferIndex| plan.options.download_outputs && data.buffer(buffer).role.output;
        buffers.into_iter().filter(is_wanted).try_for_each(|buffer| self.fetch_used(buffer, traffic))
    }

    /// How many of its rows count, unless all do.
    pub fn used_rows(&self, buffer: BufferIndex) -> Result<Option<usize>> {
        match self.used.found.get(&buffer) {
            None => Ok(None),
            Some(Ok(rows)) => Ok(Some(rows.count)),
            Some(Err(cause)) => Err(Error::spoiled(&self.plan.work.buffer_name(buffer), cause)),
        }
    }

    /// How many of its elements count.
    pub(super) fn used_len(&self, buffer: BufferIndex) -> Result<usize> {
        let declared = self.plan.work.buffer(buffer);
        Ok(self.used_rows(buffer)?.map_or(declared.len, |rows| rows * declared.row_len()))
    }

    /// As [`fetch`](Self::fetch), for only the rows that count.
    pub(super) fn fetch_used(&mut self, buffer: BufferIndex, traffic: &mut Traffic) -> Result<()> {
        let len = self.used_len(buffer)?;
        let Some(&Ok(rows)) = self.used.found.get(&buffer) else { return self.fetch(buffer, traffic) };
        if !rows.are_on_host {
            for part in self.stored(buffer, 0..len) {
                self.peek(&part, &Failures::new(&Alert::default()), traffic)?;
            }
            self.used.found.insert(buffer, Ok(Rows { are_on_host: true, ..rows }));
        }
        Ok(())
    }
}
