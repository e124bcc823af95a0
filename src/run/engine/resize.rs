//! Changes an engine to the plan for another size.
//!
//! Invariant: the change is all or nothing. The new engine borrows the old one's memory, and writes none of
//! it until the old one is gone.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Engine;
use super::exchange::{DevicePlace, place};
use super::ledger::parts;
use super::resources::Resources;
use super::stock::Stock;
use super::succession::Provisional;
use crate::graph::{Access, BufferDecl, BufferIndex, Contents, Mode};
use crate::plan::{Plan, State};
use crate::run::Result;
use crate::run::cluster::Purpose;
use crate::types::Site;

/// A buffer that keeps its contents, by its index in each graph. Those differ after tiles that change in number.
#[derive(Clone, Copy)]
struct Kept {
    old: BufferIndex,
    new: BufferIndex,
    starts_alike: bool,
}

/// A buffer that stays in its device's memory, which passes to the new plan.
struct Resident {
    device: usize,
    old: DevicePlace,
    new: DevicePlace,
}

impl Engine {
    /// Whether a buffer has been given contents, if it needs any.
    pub fn is_set(&self, buffer: BufferIndex) -> bool {
        !parts(&self.plan.work, buffer).any(|part| self.ledger.unset.contains(&part))
    }

    /// In a cluster, gives every rank what rank 0 has, or the error that any has.
    pub fn follow_first_rank<T: Serialize + DeserializeOwned>(&mut self, own: Result<T>) -> Result<T> {
        if self.member.is_none() {
            return own;
        }
        let all = self.member().channel.gather(Purpose::Sizes, own.as_ref().map_err(Clone::clone));
        all.map(|mut all| all.swap_remove(0))
    }

    /// Changes to a plan for other sizes. A buffer keeps its contents if it keeps its shape, unless it is about
    /// to be `replaced`. It must also keep its starting contents, unless it was `given` others since the last
    /// run. The rest start as the new graph declares. Nothing may be in flight.
    pub fn resize(&mut self, plan: Arc<Plan>, replaced: &[BufferIndex], given: &[BufferIndex]) -> Result<()> {
        let _span = tracing::debug_span!("resize").entered();
        let candidates = self.lasting().filter(|id| !replaced.contains(id));
        let mut kept: Vec<_> = candidates.filter_map(|id| Kept::of(id, &self.plan, &plan)).collect();
        kept.retain(|buffer| buffer.starts_alike || given.contains(&buffer.old));
        kept.sort_unstable_by_key(|buffer| buffer.new);
        kept.dedup_by_key(|buffer| buffer.new);
        if self.member.is_some() {
            self.collect_on_first_rank(&kept.iter().map(|buffer| buffer.old).collect::<Vec<_>>())?;
        }
        let successor = self.successor(plan, &kept, replaced);
        let agreed = self.share_outcome(successor.as_ref().map(drop).map_err(Clone::clone));
        let mut new = agreed.and(successor)?;

        new.resources.take_over(&mut self.resources, &self.plan, &new.plan);
        new.resources.built.trim(|source| !new.plan.builds.of(source).is_empty());
        new.member = self.member.take();
        new.member.iter_mut().for_each(|member| member.forget_delivery());
        new.peak = self.peak_with(&[]);
        new.runs = self.runs;
        new.lap.1 = self.runs;
        *self = new;
        Ok(())
    }

    /// Copies what is carried from run to run to the engine of a graph that was loaded again, where a resize
    /// would keep it.
    #[cfg(feature = "cli")]
    pub fn carry_over_to(&mut self, new: &mut Self) -> Result<()> {
        let kept = self.plan.carried().filter_map(|buffer| Kept::of(buffer.id, &self.plan, &new.plan));
        for buffer in kept.filter(|buffer| buffer.starts_alike).collect::<Vec<_>>() {
            new.write(buffer.new, self.read_as_it_is(buffer.old)?)?;
        }
        Ok(())
    }

    fn successor(&mut self, plan: Arc<Plan>, kept: &[Kept], replaced: &[BufferIndex]) -> Result<Self> {
        self.cache.set(&self.plan, &mut self.ledger.changed);
        let mut stock = Stock::new(&self.runtime, &plan, self.resources.allocated());
        let mut residents = Vec::new();
        let mut travellers = Vec::new();
        for &buffer in kept.iter().filter(|buffer| self.is_set(buffer.old) && !self.follows()) {
            match self.resident(buffer, &plan) {
                Some(resident) => {
                    stock.reserve(resident.old.allocation, resident.new.allocation);
                    residents.push(resident);
                }
                None => travellers.push(buffer),
            }
        }
        let arena = self.resources.arena.lock().sibling();
        let resources = Resources::of(&self.runtime, &plan, self.resources.built.clone(), stock, arena)?;
        let mut new = Self::with_resources(&self.runtime, plan.clone(), resources);
        if plan.options.any_size {
            new.provisional =
                (self.runtime.settings().learn && self.member.is_none()).then(Provisional::for_new_size);
        } else {
            new.start_learning();
        }
        new.load_contents(|id| {
            !replaced.contains(&id) && kept.binary_search_by_key(&id, |buffer| buffer.new).is_err()
        })?;

        let mut state = State::clone(new.cache.state());
        for Resident { device, new: DevicePlace { storage, elements, .. }, .. } in residents {
            state.residency[storage.index()].write(elements, Site::Device(device as u16));
        }
        new.cache.move_to(state);
        for buffer in travellers {
            new.write(buffer.new, self.read_as_it_is(buffer.old)?)?;
        }
        let pairs = |buffer: &Kept| parts(&self.plan.work, buffer.old).zip(parts(&plan.work, buffer.new));
        for (old_part, part) in kept.iter().flat_map(pairs) {
            if self.ledger.unset.contains(&old_part) {
                new.ledger.unset.insert(part);
            }
            if let Some(cause) = self.ledger.cause(old_part) {
                for range in self.ledger.spoiled.ranges(old_part) {
                    new.ledger.spoil(&Access::new(part, Mode::Write, range.clone()), cause);
                }
            }
        }
        let used = self.used.handed_on().found;
        let count_of = |buffer: &Kept| Some((buffer.new, used.get(&buffer.old)?.clone()));
        new.used.found.extend(kept.iter().filter_map(count_of));
        Ok(new)
    }

    /// `Some` if a device holds a buffer in an allocation of its own, and will under the new plan.
    fn resident(&self, buffer: Kept, plan: &Plan) -> Option<Resident> {
        if self.member.is_some() || self.plan.work.is_packed(buffer.old) || plan.work.is_packed(buffer.new) {
            return None;
        }
        (0..self.plan.machine.devices.len()).find_map(|device| {
            let old = place(&self.plan, buffer.old, device, |own| self.cache.state().storage(own))?;
            let new = place(plan, buffer.new, device, |own| own)?;
            self.is_current(&old, device).then_some(Resident { device, old, new })
        })
    }
}

impl Kept {
    /// `Some` if one of the user's buffers has the same type and shape in two plans' graphs.
    fn of(id: BufferIndex, old: &Plan, new: &Plan) -> Option<Self> {
        let (old, new) = (old.graph.declared(), new.graph.declared());
        let before = old.buffer(id);
        let namesake = new.buffer_named(&old.buffer_name(id), id)?;
        let after = new.buffer(namesake);
        let is_alike =
            before.shape() == after.shape() && before.ty == after.ty && before.tiling() == after.tiling();
        is_alike.then(|| Self { old: id, new: namesake, starts_alike: starts_alike(before, after) })
    }
}

/// In a graph file, the values of `fill` and `data` may follow shape names.
fn starts_alike(before: &BufferDecl, after: &BufferDecl) -> bool {
    match (before.contents(), after.contents()) {
        (Contents::Fill(old), Contents::Fill(new)) => {
            old == new || old.to_f64().is_nan() && new.to_f64().is_nan()
        }
        (Contents::Data(old), Contents::Data(new)) => Arc::ptr_eq(old, new) || old.held() == new.held(),
        _ => true,
    }
}
