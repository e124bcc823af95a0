//! Decides where a node can run.

use std::ops::Deref;

use super::builds::ProgramBuilds;
use crate::graph::{Access, Argument, Catalog, Launch, Mistake, Node, Op, Pin};
use crate::plan::ir::{Work, WorkNode, WorkOp};
use crate::plan::{Machine, Options};
use crate::types::{Capabilities, ElementType, ParameterKind, Signature, Site};

/// What it takes to judge the nodes of one work, or those of a stream's declarations.
pub(crate) struct Eligibility<'a, W = Work> {
    pub work: &'a W,
    pub machine: &'a Machine,
    pub builds: ProgramBuilds<'a>,
    pub options: &'a Options,
}

/// What a node asks of a device, besides room for its accesses.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'n> {
    pin: Option<Pin>,
    launch: Option<&'n Launch>,
    copies_or_fills: bool,
    is_foreign: bool,
}

impl<'n> From<&'n WorkNode> for Demand<'n> {
    fn from(node: &'n WorkNode) -> Self {
        let copies_or_fills = matches!(node.op, WorkOp::Copy | WorkOp::Fill(_));
        Self {
            pin: node.directives().pin,
            launch: node.launch(),
            copies_or_fills,
            is_foreign: matches!(node.op, WorkOp::Foreign),
        }
    }
}

impl<'n> From<&'n Node> for Demand<'n> {
    fn from(node: &'n Node) -> Self {
        let copies_or_fills = matches!(node.op, Op::Copy | Op::Fill(_));
        Self {
            pin: node.options().pin,
            launch: node.launch(),
            copies_or_fills,
            is_foreign: matches!(node.op, Op::Foreign(_)),
        }
    }
}

impl Options {
    /// The bytes of a device's memory that a plan may use. The driver keeps a little for itself.
    pub(crate) fn usable_memory(&self, limits: &Capabilities) -> usize {
        let usable = limits.memory - (limits.memory / 20).min(1 << 30);
        usize::try_from(usable.min(self.memory_limit.unwrap_or(u64::MAX))).unwrap_or(usize::MAX)
    }
}

impl<W: Deref<Target = Catalog>> Eligibility<'_, W> {
    /// The devices that can run a node, or why there are none.
    pub fn devices<'n>(
        &self,
        node: impl Into<Demand<'n>>,
        accesses: &[Access],
    ) -> Result<Vec<Site>, Mistake> {
        let demand = node.into();
        let mut able = Vec::new();
        let mut reasons = Vec::new();
        for device in self.pinned(demand.pin)? {
            match self.check(demand, accesses, device) {
                Ok(()) => able.push(Site::Device(device as u16)),
                Err(why) => reasons.push((device, why)),
            }
        }
        if !able.is_empty() {
            return Ok(able);
        }
        reasons.dedup_by(|a, b| a.1 == b.1);
        let describe = |(device, why): &(usize, String)| {
            format!("on device {device} ({}), {why}", self.machine.devices[*device].name)
        };
        Err(Mistake::NoDevice(reasons.iter().map(describe).collect::<Vec<_>>().join("; ")))
    }

    /// The devices that a pin allows; at least one.
    pub fn pinned(&self, pin: Option<Pin>) -> Result<Vec<usize>, Mistake> {
        let devices = &self.machine.devices;
        let allowed = |&index: &usize| match pin {
            None => true,
            Some(Pin::Index(pinned)) => index == pinned,
            Some(Pin::Kind(kind)) => devices[index].kind == kind,
        };
        let all: Vec<_> = (0..devices.len()).filter(allowed).collect();
        match pin {
            _ if !all.is_empty() => Ok(all),
            None => Err(Mistake::NoDevice("the machine has no OpenCL device".into())),
            Some(pin) => {
                let known =
                    devices.iter().enumerate().map(|(index, device)| format!("{index} ({})", device.kind));
                let known =
                    if devices.is_empty() { "none".into() } else { known.collect::<Vec<_>>().join(", ") };
                Err(Mistake::NoDevice(format!(
                    "it is pinned to device `{pin}`, but the devices are: {known}"
                )))
            }
        }
    }

    /// Why a node cannot run on a device, pins apart.
    pub fn check<'n>(
        &self,
        node: impl Into<Demand<'n>>,
        accesses: &[Access],
        device: usize,
    ) -> Result<(), String> {
        let demand = node.into();
        let limits = &self.machine.devices[device].capabilities;
        let has_image = accesses.iter().any(|access| self.work.buffer(access.buffer).image().is_some());
        if has_image && !limits.images {
            return Err("there are no images".into());
        }
        if has_image && demand.copies_or_fills {
            return Err("images are copied and filled on the host".into());
        }
        if let Some(launch) = demand.launch {
            self.kernel(launch, accesses, device)?;
        }
        self.memory(demand, accesses, limits)
    }

    /// Why a launch cannot run on a device, memory and images apart.
    pub fn kernel(&self, launch: &Launch, accesses: &[Access], device: usize) -> Result<(), String> {
        let description = &self.machine.devices[device];
        let limits = &description.capabilities;
        let program = &self.work.programs[launch.program as usize].name;
        let signature = match self.builds.on(launch.program, device) {
            Some(Err(log)) => return Err(format!("program `{program}` does not build:\n{}", log.trim_end())),
            Some(Ok(kernels)) => match kernels.iter().find(|kernel| kernel.name == launch.kernel) {
                None => return Err(format!("program `{program}` has no kernel `{}`", launch.kernel)),
                Some(Signature { refusal: Some(why), .. }) => return Err(why.clone()),
                Some(found)
                    if self
                        .builds
                        .signature(launch)
                        .is_some_and(|first| first.parameters != found.parameters) =>
                {
                    return Err(format!("kernel `{}` has other parameters than elsewhere", launch.kernel));
                }
                found => found,
            },
            None if description.cannot_build.contains(program) => {
                return Err(format!("program `{program}` does not build"));
            }
            None => None,
        };
        let doubles = |access: &Access| self.work.buffer(access.buffer).ty.scalar() == ElementType::F64;
        if !limits.doubles && signature.is_none() && accesses.iter().any(doubles) {
            return Err("there are no doubles".into());
        }
        for (parameter, argument) in
            signature.iter().flat_map(|kernel| &kernel.parameters).zip(&launch.arguments)
        {
            if let (ParameterKind::Constant, Argument::Buffer(index)) = (parameter.kind, argument) {
                let bytes = self.work.buffer(accesses[*index as usize].buffer).bytes();
                let most = limits.max_constant_bytes;
                if bytes as u64 > most {
                    return Err(format!(
                        "`{}` is `__constant`, and its {bytes} bytes are over the limit of {most}",
                        parameter.name
                    ));
                }
            }
        }
        let most = signature.map_or(limits.max_work_group_size, |kernel| kernel.max_work_group_size);
        let group = launch.local.iter().product::<usize>();
        if group > most {
            return Err(format!(
                "a work-group of {group} items ({:?}) is over the limit of {most}",
                launch.local
            ));
        }
        if launch.local.iter().zip(limits.max_work_item_sizes).any(|(&local, most)| local > most) {
            return Err(format!(
                "`local` {:?} is over the limit of {:?}",
                launch.local, limits.max_work_item_sizes
            ));
        }
        let local = launch.arguments.iter().fold(
            signature.map_or(0, |kernel| kernel.local_memory),
            |sum, argument| {
                sum.saturating_add(if let Argument::Local(bytes) = argument { *bytes as u64 } else { 0 })
            },
        );
        if local > limits.local_memory {
            return Err(format!(
                "{local} bytes of local memory are over the limit of {}",
                limits.local_memory
            ));
        }
        Ok(())
    }

    /// Why a node's buffers do not fit on a device.
    pub fn memory<'n>(
        &self,
        node: impl Into<Demand<'n>>,
        accesses: &[Access],
        limits: &Capabilities,
    ) -> Result<(), String> {
        let demand = node.into();
        let mut needs: smallvec::SmallVec<[_; 8]> = (accesses.iter().enumerate())
            .map(|(index, access)| {
                let buffer = self.work.buffer(access.buffer);
                let is_whole =
                    demand.is_foreign || demand.launch.is_some_and(|launch| launch.needs_whole_buffer(index));
                let len = if is_whole { buffer.len } else { access.range().len() };
                (access.buffer, std::cmp::Reverse(len * buffer.ty.size()))
            })
            .collect();
        needs.sort_unstable();
        needs.dedup_by_key(|(buffer, _)| *buffer);
        if let Some((buffer, bytes)) = needs.iter().find(|(_, bytes)| bytes.0 as u64 > limits.max_allocation)
        {
            let name = self.work.buffer_name(*buffer);
            let most = limits.max_allocation;
            return Err(format!(
                "`{name}` takes {} bytes, over the largest allocation of {most}; tile it",
                bytes.0
            ));
        }
        let total = needs.iter().fold(0, |sum: usize, (_, bytes)| sum.saturating_add(bytes.0));
        let usable = self.options.usable_memory(limits);
        if total > usable {
            return Err(format!("its buffers take {total} bytes at once, over the memory limit of {usable}"));
        }
        Ok(())
    }
}
