//! What an engine remembers of its last run, for [updates](super::update) and for looking at temporaries.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::graph::{BufferIndex, Catalog, ParamKind};
use crate::plan::redo::{Changes, Redo, Selection};
use crate::types::Number;

/// Buffers here are the user's, whole or tile.
#[derive(Clone, Default)]
pub(super) struct History {
    pub last_run: LastRun,
    /// The values of the params in the last good run.
    pub values: Vec<Number>,
    /// Set since the last run began.
    pub set: FxHashSet<BufferIndex>,
    /// Set before that, and after the run before it began.
    pub set_earlier: FxHashSet<BufferIndex>,
    /// The temporaries of the plans that have been replaced since the last run began.
    pub dropped: FxHashSet<BufferIndex>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum LastRun {
    /// There has been none, or it failed.
    #[default]
    Unfinished,
    Good,
    /// It was good, but under another plan, which took its temporaries with it.
    OfAnotherPlan,
}

/// Made at the first update, so that a pipeline that only runs pays nothing.
pub(super) struct Updates {
    pub redo: Redo,
    /// The same slider tends to move many times.
    pub last: Option<(Changes, Arc<Selection>)>,
}

impl History {
    #[inline]
    pub fn begin_run(&mut self) {
        self.last_run = LastRun::Unfinished;
        std::mem::swap(&mut self.set, &mut self.set_earlier);
        self.set.clear();
        self.dropped.clear();
    }

    #[inline]
    pub fn end_run(&mut self, values: &[Number]) {
        self.last_run = LastRun::Good;
        values.clone_into(&mut self.values);
    }

    /// The same, for an engine with another plan.
    pub fn handed_on(&self) -> Self {
        let last_run = if self.last_run == LastRun::Good { LastRun::OfAnotherPlan } else { self.last_run };
        Self { last_run, ..self.clone() }
    }

    /// How a run with these values would differ from the last, if an update can start from that.
    pub fn changes(&self, data: &Catalog, values: &[Number]) -> Option<Changes> {
        if self.last_run != LastRun::Good {
            return None;
        }
        let mut buffers: Vec<_> = self.set.iter().copied().collect();
        buffers.sort_unstable();
        let free = (0..data.params.len()).filter(|&index| data.params[index].kind == ParamKind::Free);
        let params = free.filter(|&index| !is_same(self.values[index], values[index]));
        Some(Changes { buffers, params: params.map(|index| index as u32).collect() })
    }
}

/// Tells 0 from -0, as a kernel can, and takes a NaN for itself.
fn is_same(old: Number, new: Number) -> bool {
    match (old, new) {
        (Number::Float(old), Number::Float(new)) => old.to_bits() == new.to_bits(),
        _ => old == new,
    }
}
