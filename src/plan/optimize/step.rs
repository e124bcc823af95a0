//! Turns a kernel, fill or copy into a launch of a generated kernel, which a pass can then add to.

use super::context::Optimizer;
use super::generated::{Parameters, ulong};
use super::home::Home;
use super::wide::Wide;
use crate::graph::{Access, Argument, Launch, Scalar};
use crate::plan::ir::{Directives, Work, WorkId, WorkOp};
use crate::types::ElementType;

#[derive(Clone)]
pub(super) struct WrappedNode {
    pub id: WorkId,
    pub launch: Launch,
    pub accesses: Vec<Access>,
    pub directives: Directives,
}

impl WrappedNode {
    /// `alone` says that no other node will run in its launch.
    pub fn new(optimizer: &mut Optimizer<'_>, work: &Work, id: WorkId, alone: bool) -> Option<Self> {
        let node = work.node(id);
        let program = optimizer.generated.program;
        let mut accesses = work.accesses(id).to_vec();
        let mut directives = node.directives();
        let launch = match &node.op {
            // A trial would not be of the kernel that runs.
            WorkOp::Kernel(launch) if work.claims.iter().any(|claim| claim.kernel == launch.kernel) => {
                return None;
            }
            WorkOp::Kernel(launch) if launch.program == program => (**launch).clone(),
            WorkOp::Kernel(launch) => {
                directives = Home::of(&optimizer.judge(work), id)?.directives(node.directives().cost_us);
                let wide = Wide::of_launch(&mut optimizer.callees, work, id, launch).ok()?;
                let launch;
                (launch, accesses) = wide.write(work, None, alone, &mut optimizer.generated);
                launch
            }
            WorkOp::Fill(_) | WorkOp::Copy => {
                let operands = &accesses[..if matches!(node.op, WorkOp::Copy) { 2 } else { 1 }];
                let ty = work.buffer(operands[0].buffer).ty;
                let is_image = |access: &Access| work.buffer(access.buffer).image().is_some();
                let is_plain = ty.is_number() && !matches!(ty, ElementType::F16 | ElementType::F64);
                if operands.iter().any(is_image) || !is_plain {
                    return None;
                }
                let mut parameters = Parameters::new("a");
                let mut element = |index: usize| {
                    let buffer =
                        parameters.add(&format!("global {}*", ty.c_name()), Argument::Buffer(index as u32));
                    format!("{buffer}[{} + it.id[0]]", parameters.add("ulong", ulong(operands[index].start)))
                };
                let kind = node.kind().word();
                let target = element(operands.len() - 1);
                let source = match &node.op {
                    WorkOp::Fill(value) => parameters
                        .add(ty.c_name(), Argument::Scalar(Scalar::single(Some(ty), (**value).clone()))),
                    _ => element(0),
                };
                let body = format!("    {target} = {source};\n");
                Launch {
                    program,
                    kernel: optimizer.generated.item_kernel(kind, &[], &parameters, None, body, true),
                    global: vec![operands[0].range().len()],
                    arguments: parameters.arguments,
                    ..Launch::default()
                }
            }
            _ => return None,
        };
        Some(Self { id, launch, accesses, directives })
    }

    /// Whether any of its scalars depends on a param.
    pub fn uses_param(&self, param: u32) -> bool {
        self.launch.arguments.iter().any(|argument| {
            matches!(argument, Argument::Scalar(scalar)
                if scalar.lanes.iter().any(|lane| lane.any_param(&mut |_, index| index == param)))
        })
    }
}
