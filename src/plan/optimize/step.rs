//! Turns a kernel, fill or copy into a launch of a generated kernel, which a pass can then add to.

use super::generated::{Parameters, ulong};
use super::wide::{Stage, Wide};
use super::{Home, Optimizer};
use crate::graph::{Access, Argument, Declarations, Launch, NodeId, NodeOptions, Op, Scalar};
use crate::types::ElementType;

#[derive(Clone)]
pub(super) struct Step {
    pub id: NodeId,
    pub launch: Launch,
    pub accesses: Vec<Access>,
    pub options: Option<Box<NodeOptions>>,
}

impl Step {
    /// `alone` says that no other node will run in its launch.
    pub fn new(optimizer: &mut Optimizer<'_>, data: &Declarations, id: NodeId, alone: bool) -> Option<Self> {
        let (node, program) = (data.node(id), optimizer.generated.program);
        let (mut accesses, mut options) = (data.accesses(id).to_vec(), node.options.clone());
        let launch = match &node.op {
            Op::Kernel(launch) if launch.program == program => (**launch).clone(),
            Op::Kernel(launch) => {
                options = Home::of(&optimizer.judge(data), id)?.options(node.options().cost_us);
                let stages = vec![Stage::new(&mut optimizer.callees, data, id, launch).ok()?];
                let wide = Wide { stages, lead: 0, dead: Vec::new() };
                let launch;
                (launch, accesses) = wide.write(data, None, alone, &mut optimizer.generated);
                launch
            }
            Op::Fill(_) | Op::Copy => {
                let operands = &accesses[..if matches!(node.op, Op::Copy) { 2 } else { 1 }];
                let ty = data.buffer(operands[0].buffer).ty;
                let is_image = |access: &Access| data.buffer(access.buffer).image().is_some();
                if operands.iter().any(is_image) || matches!(ty, ElementType::F16 | ElementType::F64) {
                    return None;
                }
                let mut parameters = Parameters::new("a");
                let mut element = |index: usize| {
                    let buffer =
                        parameters.add(&format!("global {}*", ty.c_name()), Argument::Buffer(index as u32));
                    format!("{buffer}[{} + it.id[0]]", parameters.add("ulong", ulong(operands[index].start)))
                };
                let (kind, target) = (node.kind().word(), element(operands.len() - 1));
                let source = match &node.op {
                    Op::Fill(value) => parameters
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
        Some(Self { id, launch, accesses, options })
    }

    /// Whether any of its scalars depends on a param.
    pub fn uses_param(&self, param: u32) -> bool {
        self.launch.arguments.iter().any(|argument| {
            matches!(argument, Argument::Scalar(scalar)
                if scalar.lanes.iter().any(|lane| lane.any_param(&mut |_, index| index == param)))
        })
    }
}
