//! Groups the launches that are tuned together, and finds what holds for all of them.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::clc::footprint::Given;
use crate::clc::specialize::Fact;
use crate::graph::{Access, Argument, Declarations, Launch, NodeId, Op, Scalar, Scope, Term};
use crate::plan::Plan;
use crate::types::{ElementType, Number, Source, SourceFile};

/// A graph with more kernels than this has only its first ones tuned.
const MAX_FAMILIES: usize = 32;

/// The launches of one kernel with one `local`, on one device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FamilyId {
    program: u32,
    kernel: String,
    axes: usize,
    local: Vec<usize>,
    pub device: usize,
}

/// All that tuning a family needs to know.
#[derive(Clone, Debug)]
pub(super) struct Family {
    pub id: FamilyId,
    pub source: Source,
    /// The source and its headers, if it has any.
    pub files: Vec<SourceFile>,
    /// For each parameter.
    pub facts: Vec<Fact>,
    /// The launch that stands for all, which is the median in size.
    pub sample: Launch,
    /// Whether a run with the declared params makes that launch, whatever its data.
    pub is_always_launched: bool,
    pub operands: Vec<Operand>,
    pub buffers: Vec<SampleBuffer>,
}

/// An argument of the sample.
#[derive(Clone, Debug)]
pub(super) enum Operand {
    /// An index into the sample's buffers.
    Buffer(usize),
    Value {
        bytes: Vec<u8>,
        given: Given,
    },
    Local(usize),
}

#[derive(Clone, Debug)]
pub(super) struct SampleBuffer {
    pub ty: ElementType,
    pub bytes: usize,
    pub is_written: bool,
}

impl FamilyId {
    /// `None` for a launch of a computed size, since what is tuned holds only for sizes that are known.
    pub fn new(launch: &Launch, device: usize) -> Option<Self> {
        let Launch { program, kernel, global, local, computed, .. } = launch;
        let id = || Self {
            program: *program,
            kernel: kernel.clone(),
            axes: global.len(),
            local: local.clone(),
            device,
        };
        computed.is_empty().then(id)
    }
}

/// The families whose kernels a plan launches as they were written.
pub(super) fn families(plan: &Plan) -> Vec<Family> {
    let data = plan.graph.declared();
    let mut members = IndexMap::<FamilyId, Vec<NodeId>, FxBuildHasher>::default();
    let mut devices = FxHashSet::default();
    for (_, launch, device) in plan.launches() {
        if (launch.program as usize) < data.programs.len()
            && members.len() < MAX_FAMILIES
            && let Some(family) = FamilyId::new(launch, device)
        {
            members.entry(family).or_default();
            devices.insert(device);
        }
    }
    // The planner only ever exchanges buffers and fills counters in, so what holds here holds in its work.
    for id in data.node_ids().take_while(|_| !devices.is_empty()) {
        let Some(launch) = data.node(id).launch() else { continue };
        for &device in &devices {
            FamilyId::new(launch, device)
                .and_then(|family| members.get_mut(&family))
                .into_iter()
                .for_each(|nodes| nodes.push(id));
        }
    }
    let values = typical_values(data);
    members.into_iter().filter_map(|(id, nodes)| Family::new(plan, id, nodes, &values)).collect()
}

/// The params' values, with each loop halfway through.
fn typical_values(data: &Declarations) -> Vec<Number> {
    let mut values = data.param_values();
    for node in &data.nodes {
        if let Op::Begin(scope) = &node.op
            && let Scope::Repeat { rounds, index } = &**scope
        {
            values[*index as usize] = (rounds.count(&values).unwrap_or(0) / 2).into();
        }
    }
    values
}

fn is_always_launched(data: &Declarations, node: NodeId, values: &[Number]) -> bool {
    // For each scope that is open, whether it is certainly entered.
    let mut open = Vec::new();
    for earlier in &data.nodes[..node.index()] {
        match &earlier.op {
            Op::Begin(scope) => open.push(match &**scope {
                Scope::Repeat { rounds, .. } => rounds.count(values).is_ok_and(|rounds| rounds > 0),
                Scope::Group(_) => true,
                Scope::While { .. } | Scope::If { .. } => false,
            }),
            Op::End => _ = open.pop(),
            _ => {}
        }
    }
    open.into_iter().all(|is_entered| is_entered)
}

impl Family {
    /// `None` if the kernel takes an image, a sampler or an empty buffer.
    fn new(plan: &Plan, id: FamilyId, mut nodes: Vec<NodeId>, values: &[Number]) -> Option<Self> {
        let data = plan.graph.declared();
        let launch = |id: NodeId| data.node(id).launch().expect("members are kernels");
        nodes.sort_by_key(|&node| launch(node).work_items());
        let median = *nodes.get(nodes.len() / 2)?;
        let sample = launch(median).clone();
        let common_fact = |position: usize| {
            let facts = nodes.iter().map(|&node| fact(data, launch(node), data.accesses(node), position));
            facts.reduce(weaker).unwrap_or(Fact::Nothing)
        };
        let source = data.programs[id.program as usize].source.clone();
        let mut family = Self {
            files: plan.builds.files(&source).to_vec(),
            facts: (0..sample.arguments.len()).map(common_fact).collect(),
            is_always_launched: is_always_launched(data, median, values),
            operands: Vec::new(),
            buffers: Vec::new(),
            id,
            source,
            sample,
        };
        family.add_operands(data, data.accesses(median), values)?;
        (family.sample.work_items() > 0).then_some(family)
    }

    fn add_operands(&mut self, data: &Declarations, accesses: &[Access], values: &[Number]) -> Option<()> {
        let mut buffers = IndexMap::<_, _, FxBuildHasher>::default();
        for argument in &self.sample.arguments {
            self.operands.push(match argument {
                Argument::Buffer(index) => {
                    let access = accesses[*index as usize];
                    let declared =
                        Some(data.buffer(access.buffer)).filter(|it| it.image().is_none() && it.len > 0)?;
                    let entry = buffers.entry(access.buffer);
                    let index = entry.index();
                    let fresh = SampleBuffer { ty: declared.ty, bytes: declared.bytes(), is_written: false };
                    entry.or_insert(fresh).is_written |= access.mode.writes();
                    Operand::Buffer(index)
                }
                Argument::Scalar(scalar) => {
                    let integer =
                        scalar.lanes[0].evaluate(values).ok()?.to_int().filter(|_| scalar.lanes.len() == 1);
                    let given = integer.map_or(Given::Unknown, Given::Integer);
                    Operand::Value { bytes: scalar.encode(values).ok()?.to_vec(), given }
                }
                Argument::Bytes(bytes) => Operand::Value { bytes: bytes.to_vec(), given: Given::Unknown },
                Argument::Local(bytes) => Operand::Local(*bytes),
                _ => return None,
            });
        }
        self.buffers = buffers.into_values().collect();
        Some(())
    }

    /// Stands for all that its tuning depended on, apart from the device.
    pub fn fingerprint(&self) -> blake3::Hash {
        let Self { source, files, facts, sample, operands, buffers, .. } = self;
        let Launch { kernel, global, local, offset, .. } = sample;
        let texts: Vec<_> = files.iter().map(|file| &file.text).collect();
        let program = (env!("CARGO_PKG_VERSION"), &source.text, &source.options, texts);
        blake3::hash(
            format!("{:?}", (program, kernel, global, local, offset, facts, operands, buffers)).as_bytes(),
        )
    }
}

/// What holds for one argument of one launch.
fn fact(data: &Declarations, launch: &Launch, accesses: &[Access], position: usize) -> Fact {
    let access = |argument: &Argument| match argument {
        Argument::Buffer(index) => Some(accesses[*index as usize]),
        _ => None,
    };
    if let Some(own) = access(&launch.arguments[position]) {
        let aliases =
            || launch.arguments.iter().filter_map(access).filter(|other| other.buffer == own.buffer);
        return match aliases().count() {
            _ if aliases().all(|alias| !alias.mode.writes()) => Fact::ReadOnly,
            1 => Fact::Exclusive,
            _ => Fact::Nothing,
        };
    }
    let constant = || {
        let Argument::Scalar(scalar) = &launch.arguments[position] else { return None };
        let [term] = &scalar.lanes[..] else { return None };
        let fixed = Scalar::single(scalar.ty, Term::Number(data.fixed_value(term)?));
        let bytes = fixed.encode(&[]).ok()?;
        let mut bits = [0; 8];
        bits[..bytes.len()].copy_from_slice(&bytes);
        Some(Fact::Constant(scalar.ty.filter(|ty| !ty.is_float())?, u64::from_le_bytes(bits)))
    };
    constant().unwrap_or(Fact::Nothing)
}

/// What holds where either does.
fn weaker(one: Fact, other: Fact) -> Fact {
    match (one, other) {
        (one, other) if one == other => one,
        (Fact::ReadOnly | Fact::Exclusive, Fact::ReadOnly | Fact::Exclusive) => Fact::Exclusive,
        _ => Fact::Nothing,
    }
}
