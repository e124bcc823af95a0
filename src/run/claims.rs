//! Tries a plan's [`Claim`]s on a device: both sides of one run on the same random data, in buffers of their own.
//!
//! A verdict is kept in the cache, so each is reached only once on a machine.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::error::Error;
use std::ops::Range;

use super::launch::nd_range;
use super::random_data::{Data, digest};
use crate::graph::{Access, Argument, Binary, BufferIndex, Launch, Scalar, Term};
use crate::opencl::{Context, Memory, Queue};
use crate::plan::Plan;
use crate::plan::ir::{Claim, Work, WorkOp};
use crate::types::Number;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Steps = [(WorkOp, Vec<Access>)];

/// A float param is multiplied by the first of these, and the second is added. Its declared value may be 0 or a
/// power of two, which would hide how a product is rounded.
const SCRAMBLE: [f64; 2] = [1.0103, 0.0112];

struct Trial<'t> {
    context: &'t Context,
    work: &'t Work,
    device: usize,
    /// The index of the program that has the generated kernel.
    generated: (&'t str, u32),
    queue: Queue,
    memories: BTreeMap<BufferIndex, Memory>,
}

/// Whether a claim holds on each device of a context that launches its kernel. It does not where it cannot be
/// tried. `own` are the indices of those devices in the plan's machine.
pub(super) fn holds(context: &Context, own: Range<usize>, plan: &Plan, claim: &Claim) -> bool {
    let mut launches =
        plan.launches().filter(|(_, launch, device)| launch.kernel == claim.kernel && own.contains(device));
    launches.all(|(_, launch, device)| {
        let device = device - own.start;
        let key = key(plan, claim, launch.program);
        let verdict = context.remembered(device, key, || {
            let _span = tracing::debug_span!("trial", claim.kernel).entered();
            Trial::new(context, &plan.work, claim, launch.program, device)?.agrees(claim)
        });
        verdict.inspect_err(|error| tracing::debug!(%error, "cannot try a claim")).unwrap_or(false)
    })
}

/// Stands for all that a verdict depends on, apart from the device.
fn key(plan: &Plan, claim: &Claim, generated: u32) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(claim.kernel.as_bytes());
    for program in claim.declared_launches().map(|launch| launch.program).chain([generated]) {
        let source = &plan.work.programs[program as usize].source;
        let headers: Vec<_> = plan.builds.files(source).iter().map(|file| &file.text).collect();
        hasher.update(format!("{:?}", (&source.text, &source.options, headers)).as_bytes());
    }
    for launch in claim.declared_launches() {
        let scalars = launch.arguments.iter().map(|argument| match argument {
            Argument::Scalar(scalar) => scalar.lanes.iter().map(|lane| plan.work.fixed_value(lane)).collect(),
            _ => Vec::new(),
        });
        hasher.update(format!("{:?}", scalars.collect::<Vec<_>>()).as_bytes());
    }
    hasher.finalize()
}

impl<'t> Trial<'t> {
    fn new(
        context: &'t Context,
        work: &'t Work,
        claim: &'t Claim,
        program: u32,
        device: usize,
    ) -> Result<Self> {
        let mut memories = BTreeMap::new();
        for access in claim.declared.iter().chain(&claim.generated).flat_map(|(_, accesses)| accesses) {
            if let Entry::Vacant(entry) = memories.entry(access.buffer) {
                entry.insert(context.allocate(device, work.buffer(access.buffer).bytes())?);
            }
        }
        let queue = context.queue(device, false)?;
        Ok(Self { context, work, device, generated: (&claim.kernel, program), queue, memories })
    }

    fn agrees(&mut self, claim: &Claim) -> Result<bool> {
        for data in Data::ALL {
            let declared = self.results(claim, &claim.declared, claim.rounds, data)?;
            if declared != self.results(claim, &claim.generated, 1, data)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A digest of what some rounds of the steps leave.
    fn results(&mut self, claim: &Claim, steps: &Steps, rounds: u64, data: Data) -> Result<blake3::Hash> {
        data.fill(
            &self.queue,
            self.memories.iter().map(|(&buffer, memory)| (memory, self.work.buffer(buffer).ty)),
        )?;
        let mut values = self.work.param_values();
        for round in 0..rounds {
            claim.counter.iter().for_each(|&counter| values[counter as usize] = round.into());
            for (op, accesses) in steps {
                self.perform(op, accesses, &values)?;
            }
        }
        let mut hasher = blake3::Hasher::new();
        for result in &claim.results {
            let size = self.work.buffer(result.buffer).ty.size();
            digest(
                &self.queue,
                &self.memories[&result.buffer],
                size * result.start..size * result.end,
                &mut hasher,
            )?;
        }
        Ok(hasher.finalize())
    }

    fn perform(&mut self, op: &WorkOp, accesses: &[Access], values: &[Number]) -> Result<()> {
        if let WorkOp::Kernel(launch) = op {
            return self.launch(launch, accesses, values);
        }
        let [first, second] = [0, 1].map(|side| accesses[side].buffer);
        let [from, to] = [first, second].map(|buffer| self.memories[&buffer].clone());
        match op {
            WorkOp::Swap => self.memories.extend([(first, to), (second, from)]),
            _ => _ = self.queue.copy(&from, 0, &to, 0, from.size(), &[], false)?,
        }
        Ok(())
    }

    fn launch(&self, launch: &Launch, accesses: &[Access], values: &[Number]) -> Result<()> {
        let program = if launch.kernel == self.generated.0 { self.generated.1 } else { launch.program };
        let source = &self.work.programs[program as usize].source;
        let mut kernel = self.context.program(self.device, source)?.kernel(&launch.kernel)?;
        for (index, argument) in launch.arguments.iter().enumerate() {
            match argument {
                Argument::Buffer(access) | Argument::Window(access) => {
                    kernel.set_memory(index, Some(&self.memories[&accesses[*access as usize].buffer]))?;
                }
                Argument::WindowStart(_) => kernel.set_bytes(index, &0_u64.to_ne_bytes())?,
                Argument::Null => kernel.set_memory(index, None)?,
                Argument::Scalar(scalar) => {
                    kernel.set_bytes(index, &self.scrambled(scalar).encode(values)?)?
                }
                Argument::Bytes(bytes) => kernel.set_bytes(index, bytes)?,
                _ => return Err("it takes more than buffers and numbers".into()),
            }
        }
        // SAFETY: the memories are alive, and a claim's launches stay within them on any data.
        unsafe { self.queue.launch(&kernel, &nd_range(launch), &[], false) }?;
        Ok(())
    }

    fn scrambled(&self, scalar: &Scalar) -> Scalar {
        let mut scrambled = scalar.clone();
        let [factor, addend] = SCRAMBLE.map(|number| Term::Number(number.into()));
        let is_float = scalar.ty.is_some_and(|ty| ty.is_float());
        for lane in
            scrambled.lanes.iter_mut().filter(|lane| is_float && self.work.fixed_value(lane).is_none())
        {
            let product = Term::binary(Binary::Multiply, lane.clone(), factor.clone());
            *lane = Term::binary(Binary::Add, product, addend.clone());
        }
        scrambled
    }
}

#[cfg(test)]
mod tests {
    use crate::opencl::{self, Context};
    use crate::plan::ir::Claim;
    use crate::plan::machine::builds::{Build, Builds};
    use crate::plan::{FuseStencils, Options, Plan};
    use crate::run::compile::{Draft, Workshop};
    use crate::run::{Result, Runtime};
    use crate::types::Source;
    use crate::{Graph, view};

    /// A real driver, whose generated kernels are tried with this in place of the factor in `smooth`.
    struct Tampering(Context, &'static str);

    impl Workshop for Tampering {
        fn build_each(&self, jobs: &[(&Source, usize)]) -> Result<Vec<Build>> {
            self.0.build_each(jobs)
        }

        fn confirms(&self, plan: &Plan, claim: &Claim) -> Result<bool> {
            let mut plan = plan.clone();
            let generated = &mut plan.work.catalog_mut().programs.last_mut().unwrap().source;
            *generated = Source::new(generated.text.replace("0.3f", self.1));
            self.0.confirms(&plan, claim)
        }
    }

    /// For a CPU that is taken to round as unsteadily as NVIDIA's driver does.
    fn plan(factor: &'static str) -> Plan {
        const N: usize = 4096;
        let source = "kernel void smooth(global float* in, global float* out, float gain, int n) {
            int i = get_global_id(0);
            out[i] = 0.3f * in[max(i - 1, 0)] + gain * in[min(i + 1, n - 1)];
        }";
        let mut graph = Graph::new();
        // SAFETY: the kernel clamps its indices.
        let program = unsafe { graph.program("main", source) };
        let [from, to] = ["from", "to"].map(|name| graph.output::<f32>(name, [N]));
        let gain = graph.param("gain", 0_f32);
        graph.repeat(9, |graph, _| {
            graph.kernel(program, "smooth").global([N]).args((from, to, gain, N as i32));
            graph.swap(from, to);
        });
        let context = Context::from_devices(&opencl::devices().unwrap()[..1]).unwrap();
        let mut machine = Runtime::builder().devices(context.clone()).build().unwrap().machine().unwrap();
        machine.devices[0].platform = "NVIDIA CUDA".into();
        let options = Options::new().fuse_stencils(FuseStencils::Always);
        let workshop = Tampering(context, factor);
        Draft::on(&workshop, &machine, &options, &graph, Builds::default()).unwrap().finish().unwrap()
    }

    #[test]
    fn a_fusion_that_gives_the_same_bits_is_kept() {
        assert_eq!(plan("0.3f").work.claims.len(), 1);
    }

    #[test]
    fn a_fusion_that_is_off_in_its_last_bit_is_undone() {
        let plan = plan("0.30000004f");
        assert!(plan.work.claims.is_empty());
        assert!(view::plan_text(&plan).contains("did not give the same bits in a trial"));
    }
}
