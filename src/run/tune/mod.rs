//! Finds the fastest way to launch each kernel that runs as it was written.
//!
//! A kernel's launches in one graph are a *family*. Its *candidates* are versions of the kernel that use
//! what holds for all of them, and other work-groups. A *trial* runs those on random data and gives a
//! [`Choice`], which takes the kernel's own arguments, so that no plan changes.
//!
//! Invariant: a choice is kept only if it gave the very bits that the declared launch gave.

mod candidates;
mod family;
mod memo;
mod trial;

use self::candidates::Candidates;
pub(super) use self::candidates::Choice;
use self::family::Family;
pub(super) use self::family::FamilyId;
pub(super) use self::memo::Memo;
use super::compiler_thread::CompilerThread;
use super::programs::BuiltPrograms;
use super::{Result, Runtime};
use crate::clc::Reason;
use crate::clc::specialize::Version;
use crate::opencl::Kernel;
use crate::plan::Plan;

/// What tuning did for the launches of one kernel on one device.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tuning {
    /// The kernel's name.
    pub kernel: String,
    /// The device's index.
    pub device: usize,
    /// How many times as fast a typical launch became. It is 1 if the kernel was left as declared.
    pub speedup: f64,
    /// What was changed, or why nothing was.
    pub description: String,
}

/// A family's kernel, ready to be launched as chosen.
pub(super) struct Tuned {
    pub id: FamilyId,
    pub choice: Choice,
    pub kernel: Kernel,
}

/// What trials gave.
#[derive(Default)]
pub(super) struct Findings {
    pub tuned: Vec<Tuned>,
    pub report: Vec<Tuning>,
}

/// The families of one plan, whose candidates are being built on a thread of their own.
pub(super) struct Preparation(CompilerThread<Vec<Prepared>>);

struct Prepared {
    kernel: String,
    device: usize,
    candidates: Result<Candidates, Reason>,
}

/// The ranks of a cluster keep to what was declared.
pub(super) fn applies(runtime: &Runtime, plan: &Plan) -> bool {
    plan.options.optimize && runtime.cluster().is_none() && plan.launches().next().is_some()
}

fn candidates(runtime: &Runtime, built: &BuiltPrograms, family: Family) -> Result<Candidates, Reason> {
    let context = runtime.context().map_err(|error| error.to_string())?;
    let original = built.get(context, family.id.device, &family.source).map_err(|error| error.to_string())?;
    Candidates::build(context, family, original)
}

/// The families of a plan for which something other than the declared launch has been chosen before.
pub(super) fn recall(runtime: &Runtime, plan: &Plan, built: &BuiltPrograms) -> Vec<Tuned> {
    let memo = runtime.tunings();
    let context = applies(runtime, plan).then(|| runtime.context().ok()).flatten();
    let Some(context) = context.filter(|context| !memo.is_empty(context)) else { return Vec::new() };
    let recall_one = |family: Family| {
        let choice = memo.get(context, &family).filter(|choice| *choice != Choice::AS_DECLARED)?;
        let candidates =
            candidates(runtime, built, family).ok().filter(|candidates| candidates.has(&choice))?;
        Some(Tuned { kernel: candidates.kernel(choice.version).ok()?, id: candidates.family.id, choice })
    };
    family::families(plan).into_iter().filter_map(recall_one).collect()
}

impl Preparation {
    /// Takes the families that have never been tried, or all if they are to be tried `again`.
    pub fn start(runtime: &Runtime, plan: &Plan, built: &BuiltPrograms, again: bool) -> Result<Self> {
        let context = runtime.context()?;
        let mut families = family::families(plan);
        families.retain(|family| again || runtime.tunings().get(context, family).is_none());
        let (runtime, built) = (runtime.clone(), built.clone());
        let prepare = move |family: Family| Prepared {
            kernel: family.sample.kernel.clone(),
            device: family.id.device,
            candidates: candidates(&runtime, &built, family),
        };
        Ok(Self(CompilerThread::start(move |goes_on| {
            families.into_iter().take_while(|_| goes_on()).map(prepare).collect()
        })))
    }

    pub fn is_ready(&self) -> bool {
        self.0.is_over()
    }

    /// Waits for the builds, and runs the trials. `room` has the bytes that each device has to spare.
    pub fn try_all(self, runtime: &Runtime, room: &[u64]) -> Result<Findings> {
        let all = self.0.wait().unwrap_or_default();
        let mut findings = Findings::default();
        for Prepared { kernel, device, candidates } in all {
            let outcome = candidates.and_then(|candidates| try_one(runtime, candidates, room[device]));
            let (speedup, description) = match outcome {
                Ok((tuned, speedup)) => {
                    let description = describe(&tuned.choice);
                    findings.tuned.push(tuned);
                    (speedup, description)
                }
                Err(why) => (1.0, format!("not tuned: {why}")),
            };
            tracing::debug!(kernel, device, speedup, description, "tuned");
            findings.report.push(Tuning { kernel, device, speedup, description });
        }
        Ok(findings)
    }
}

/// Also returns the speedup.
fn try_one(runtime: &Runtime, candidates: Candidates, room: u64) -> Result<(Tuned, f64), Reason> {
    if candidates.family.buffers.iter().map(|buffer| buffer.bytes as u64).sum::<u64>() > room {
        return Err("the device has no room for a second set of its buffers".into());
    }
    let context = runtime.context().map_err(|error| error.to_string())?;
    let trial::Verdict { choice, speedup } =
        trial::run(context, &candidates).map_err(|error| error.to_string())?;
    runtime.tunings().put(context, &candidates.family, &choice);
    let kernel = candidates.kernel(choice.version).map_err(|error| error.to_string())?;
    Ok((Tuned { id: candidates.family.id, choice, kernel }, speedup))
}

fn describe(choice: &Choice) -> String {
    let version = match choice.version {
        Version::Original => "as written",
        Version::Specialized => "specialised",
        Version::Unrolled => "specialised and unrolled",
        Version::Transposed => "specialised, with its axes exchanged",
    };
    match choice.group {
        Some([x, y]) => format!("{version}, in work-groups of {x} x {y}"),
        None => version.into(),
    }
}
