//! The parts of a node: its kind, launch, scope and options.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Argument, Callback, ComputedAxis, ComputedRange, LaunchSize, NodeId, Term};
use crate::types::{DeviceKind, Division, ParseError, PathPattern};

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum NodeKind {
    Kernel,
    Host,
    Copy,
    Fill,
    Upload,
    Download,
    Swap,
    Repeat,
    While,
    If,
    Subgraph,
    /// Only keeps its place in the order.
    Nothing,
    /// A library call.
    Foreign,
}

impl NodeKind {
    /// The key that declares it in a graph file.
    pub fn word(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Host => "host",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::Swap => "swap",
            Self::Repeat => "repeat",
            Self::While => "while",
            Self::If => "if",
            Self::Subgraph => "graph",
            Self::Nothing => "nothing",
            Self::Foreign => "foreign",
        }
    }
}

/// Where a node must run. Converts from a device's index and from a [`DeviceKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pin {
    /// This device, by its index among those selected. A host node runs on that device's machine.
    Index(usize),
    /// Any device of this kind.
    Kind(DeviceKind),
}

impl From<usize> for Pin {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl From<DeviceKind> for Pin {
    fn from(kind: DeviceKind) -> Self {
        Self::Kind(kind)
    }
}

impl FromStr for Pin {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_lowercase().as_str() {
            "gpu" => Ok(DeviceKind::Gpu.into()),
            "cpu" => Ok(DeviceKind::Cpu.into()),
            "other" => Ok(DeviceKind::Other.into()),
            other => other
                .parse()
                .map(Self::Index)
                .map_err(|_| ParseError::new(text, format!("`{text}` is not an index, `gpu` or `cpu`"))),
        }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "{index}"),
            Self::Kind(kind) => write!(f, "{kind}"),
        }
    }
}

/// A kernel launch. The three sizes list the fastest-varying axis first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    /// An index into the graph's programs.
    pub program: u32,
    pub kernel: String,
    pub global: Vec<usize>,
    /// The axes of `global` that only a run can tell.
    pub computed: Vec<ComputedAxis>,
    /// Empty to let the driver choose.
    pub local: Vec<usize>,
    /// Empty for none.
    pub offset: Vec<usize>,
    pub arguments: Vec<Argument>,
    /// The positions of the buffers whose bytes are passed as they are, whatever their parameters point to.
    pub casts: Vec<usize>,
    /// Whether the optimiser must leave it alone, because what it generated for it did not build.
    pub is_verbatim: bool,
    /// Once it is bound, an entry for each argument if any was a bare buffer.
    pub findings: Option<Arc<[Option<Finding>]>>,
}

/// What a kernel's text shows of a bare buffer, beyond its access.
pub(crate) struct Finding {
    /// It holds only for an access that refers to it.
    pub division: Option<Division>,
    /// Why it has that access, for the user. It starts with "inferred" or "assumed".
    pub grounds: String,
}

/// Leaves out the grounds, which name files, so that equal plans read alike wherever their sources are.
impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.division.fmt(f)
    }
}

impl Launch {
    /// Whether the access with this index needs its whole buffer on the device, not only its range.
    pub fn needs_whole_buffer(&self, access: usize) -> bool {
        self.arguments.contains(&Argument::Buffer(access as u32))
    }

    pub fn finding(&self, position: usize) -> Option<&Finding> {
        self.findings.as_ref()?.get(position)?.as_ref()
    }

    /// Every expression among its arguments and sizes.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        let scalars = self.arguments.iter().flat_map(|argument| match argument {
            Argument::Scalar(scalar) => &scalar.lanes[..],
            _ => &[],
        });
        scalars.chain(self.computed.iter().map(|axis| &axis.size))
    }

    pub fn terms_mut(&mut self) -> impl Iterator<Item = &mut Term> {
        let scalars = self.arguments.iter_mut().flat_map(|argument| match argument {
            Argument::Scalar(scalar) => &mut scalar.lanes[..],
            _ => &mut [],
        });
        scalars.chain(self.computed.iter_mut().map(|axis| &mut axis.size))
    }

    #[inline(always)]
    pub fn size_mut(&mut self, size: LaunchSize) -> &mut Vec<usize> {
        match size {
            LaunchSize::Global => &mut self.global,
            LaunchSize::Local => &mut self.local,
            LaunchSize::Offset => &mut self.offset,
        }
    }

    pub fn work_items(&self) -> usize {
        self.global.iter().fold(1, |items, &extent| items.saturating_mul(extent))
    }
}

#[derive(Clone, Default)]
pub(crate) struct NodeOptions {
    pub pin: Option<Pin>,
    pub after: Vec<NodeId>,
    pub uses: Vec<String>,
    pub priority: i32,
    pub cost_us: Option<f64>,
    pub callbacks: Vec<Callback>,
    /// The name of a host node's function, where the node has another.
    pub function: Option<String>,
    /// Where a `save` node writes. Its scalars fill the gaps.
    pub saves_to: Option<Arc<PathPattern>>,
    /// A host node's scalars, each with its position among all of its arguments.
    pub scalars: Vec<(usize, Term)>,
    /// The ranges of its accesses that only a run can tell.
    pub ranges: Vec<ComputedRange>,
    /// The accesses of a function that were declared with a range, even one that covers the whole buffer.
    pub ranged_accesses: Vec<usize>,
}

/// How deep loops, branches and subgraphs can nest.
pub(crate) const MAX_NESTING: usize = 64;

/// What a bracket in the node list means. `index` is the param that counts rounds from 0.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    Repeat {
        rounds: Term,
        index: u32,
    },
    /// More than `rounds` rounds is an error.
    While {
        condition: Term,
        rounds: Term,
        index: u32,
    },
    If {
        condition: Term,
    },
    /// Only groups nodes, for names, options and drawings: a subgraph, or an unrolled loop.
    Group(NodeKind),
}

impl Scope {
    /// Its condition, then its count.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        let both = match self {
            Self::Repeat { rounds, .. } => [None, Some(rounds)],
            Self::While { condition, rounds, .. } => [Some(condition), Some(rounds)],
            Self::If { condition } => [Some(condition), None],
            Self::Group(_) => [None, None],
        };
        both.into_iter().flatten()
    }

    pub fn kind(&self) -> NodeKind {
        match self {
            Self::Repeat { .. } => NodeKind::Repeat,
            Self::While { .. } => NodeKind::While,
            Self::If { .. } => NodeKind::If,
            Self::Group(kind) => *kind,
        }
    }
}
