//! Lets a short pipeline start unoptimised, instead of waiting for the build of its generated program.
//!
//! If it runs again, its engine has that program built in the background, and then changes plans.

use super::compile::Draft;
use super::{Result, Runtime};
use crate::plan::{Chain, FuseStencils, Options, Plan, Split};

/// The least that a generated program takes to build. A run that is shorter cannot repay it.
const BUILD_US: f64 = 200e3;
/// Beyond these, planning twice or moving the buffers to the next plan would take much of what is saved.
const MOST_NODES: usize = 10_000;
const MOST_BYTES: u64 = 200 << 20;

/// The plan that a pipeline starts with: an interim one, or else the finished `draft`.
pub(super) fn first_plan(runtime: &Runtime, draft: Draft<'_>) -> Result<Plan> {
    let settings = runtime.settings();
    let options = &draft.plan.options;
    let insists = options.split == Split::Always
        || options.chain == Chain::Always
        || options.stencils == FuseStencils::Always;
    // A profile is to show the real plan.
    let wants_real_plan = !settings.learn || settings.profile || insists;
    if wants_real_plan || draft.plan.graph.declared().nodes.len() > MOST_NODES {
        return draft.finish();
    }
    let context = runtime.context()?;
    let generated = draft.generated();
    // A program that two pipelines have wanted will be wanted again, or is in the cache already.
    let new = generated.iter().filter(|(source, device)| context.note_first_request(*device, source));
    if new.count() == 0 {
        return draft.finish();
    }
    let options = Options { optimize: false, is_interim: true, ..options.clone() };
    match draft.with_options(&options) {
        Ok(plain) if suits(runtime, &plain.plan, &draft.plan) => plain.finish(),
        // It may also fit only if it is split.
        _ => draft.finish(),
    }
}

fn suits(runtime: &Runtime, plain: &Plan, optimized: &Plan) -> bool {
    let is_short = plain.predict_on(&plain.machine) < BUILD_US;
    let both = plain.bytes_per_device().into_iter().zip(optimized.bytes_per_device());
    let can_change = both.zip(&plain.machine.devices).all(|((before, after), device)| {
        before <= MOST_BYTES && before + after <= plain.options.usable_memory(&device.capabilities) as u64
    });
    is_short && (can_change || runtime.settings().runs_once)
}
