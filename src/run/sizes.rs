//! Keeps a pipeline's sizes in step with its inputs.
//!
//! Invariant: setting an input of another shape changes nothing but a copy that waits here. Only a run
//! compares the inputs, and if it refuses them, all is as it was.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::moved::{SetParams, check_state_keeps_names};
use super::replan::{Effort, Replanner};
use super::{Error, Result, Runtime};
use crate::graph::{Axis, BufferIndex, Contents, Graph, GraphError, Mistake, Resizable, Subject};
use crate::plan::Plan;

/// The plans of this many earlier sizes are kept, so that a few sizes can take turns for nothing.
const KEPT_PLANS: usize = 8;

pub(super) struct Sizes {
    pub graph: Resizable,
    /// The plan that it was compiled with, which has the contents that the graph declares.
    pub first: Arc<Plan>,
    first_values: Vec<usize>,
    /// The value of each name in the engine's plan.
    values: Vec<usize>,
    /// Whether some of those are only stand-ins.
    has_stand_ins: bool,
    /// What has been given since the last run: new shapes, contents of the old ones, and values for names.
    waiting: Vec<Waiting>,
    given: FxHashSet<BufferIndex>,
    chosen: Vec<Option<usize>>,
    pub set_params: SetParams,
    /// Copies that have served, for their memory.
    spare: Vec<Vec<u128>>,
    replanner: Replanner,
    /// The latest is first.
    earlier: VecDeque<(Vec<usize>, Arc<Plan>)>,
}

/// Contents for a buffer whose shape has yet to change.
pub(super) struct Waiting {
    buffer: BufferIndex,
    pub shape: Vec<usize>,
    /// Aligned for any element.
    memory: Vec<u128>,
    len: usize,
}

impl Waiting {
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.memory)[..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.memory)[..self.len]
    }
}

/// What rank 0 has found that a run needs.
#[derive(Serialize, Deserialize)]
struct Change {
    values: Vec<usize>,
    /// The buffers whose contents are waiting.
    replaced: Vec<u32>,
    /// Those that have been set in the shapes that they have.
    given: Vec<u32>,
}

/// A buffer whose contents must survive, and so decide sizes.
struct Witness<'a> {
    buffer: BufferIndex,
    axes: &'a [Axis],
    shape: &'a [usize],
}

impl Sizes {
    /// Plans for the starting values of the names. For stand-ins it only builds what any size can use.
    pub fn start(runtime: &Runtime, graph: Resizable) -> Result<Self> {
        let is_known = graph.names.all_known();
        let options = runtime.settings().options.clone().resizable(!is_known);
        let (values, plan) = graph.names.try_starts(|values| {
            let is_lowered = is_known && !graph.graph.declared().has_shape_names();
            let at_start =
                if is_lowered { graph.keep_fixed_shapes(graph.graph.clone()) } else { graph.at(&values)? };
            // Other sizes are to find the generated program built.
            let plan_for = if values.is_empty() { Runtime::first_plan } else { Runtime::plan_with };
            match plan_for(runtime, &at_start, &options) {
                Err(Error::Graph(mistake)) => Err(mistake),
                // No other size would mend a failed build.
                outcome => Ok(outcome.map(|plan| (values, plan))),
            }
        })??;
        Ok(Self::new(graph, Arc::new(plan), values))
    }

    fn new(graph: Resizable, first: Arc<Plan>, values: Vec<usize>) -> Self {
        Self {
            has_stand_ins: !graph.names.all_known(),
            chosen: vec![None; values.len()],
            replanner: Replanner::new(&first),
            graph,
            first,
            first_values: values.clone(),
            values,
            waiting: Vec::new(),
            given: FxHashSet::default(),
            set_params: SetParams::default(),
            spare: Vec::new(),
            earlier: VecDeque::new(),
        }
    }

    /// As it was at the start, and with the `latest` plan if that is for the same sizes.
    pub fn instance(&self, latest: &Arc<Plan>) -> Self {
        let first = if self.values == self.first_values { latest } else { &self.first };
        Self::new(self.graph.clone(), first.clone(), self.first_values.clone())
    }

    pub fn current_graph(&self) -> Result<Graph, GraphError> {
        self.graph.at(&self.values)
    }

    /// Whether a buffer's shape is only a stand-in.
    pub fn is_unknown(&self, buffer: BufferIndex) -> bool {
        self.has_stand_ins && self.graph.names.axes(buffer).is_some()
    }

    pub fn waiting(&self, buffer: BufferIndex) -> Option<&Waiting> {
        self.waiting.iter().find(|waiting| waiting.buffer == buffer)
    }

    /// Memory for `len` bytes, which are a buffer's contents in a new shape.
    pub fn hold(&mut self, buffer: BufferIndex, shape: &[usize], len: usize) -> Result<&mut Waiting> {
        let words = len.div_ceil(size_of::<u128>());
        let mut memory = self.spare.pop().unwrap_or_default();
        if memory.len() < words {
            let exhausted = |()| Error::Exhausted(format!("{len} bytes of memory"));
            memory = bytemuck::allocation::try_zeroed_vec(words).map_err(exhausted)?;
        }
        self.release(buffer);
        self.waiting.push(Waiting { buffer, shape: shape.to_vec(), memory, len });
        Ok(self.waiting.last_mut().expect("it was just added"))
    }

    /// The engine has been given a buffer's contents, in the shape that it has there.
    pub fn note_given(&mut self, buffer: BufferIndex) {
        self.release(buffer);
        self.given.insert(buffer);
    }

    fn release(&mut self, buffer: BufferIndex) {
        let released = self.waiting.extract_if(.., |waiting| waiting.buffer == buffer);
        self.spare.extend(released.map(|waiting| waiting.memory));
    }

    /// The value that has been given to a name since the last run, by itself or as an axis.
    pub fn given_value(&self, name: usize) -> Option<usize> {
        let extent = |waiting: &Waiting| {
            let axes = self.graph.names.axes(waiting.buffer)?;
            let position = axes.iter().position(|axis| matches!(axis, Axis::Name(it) if *it == name))?;
            Some(waiting.shape[position])
        };
        self.chosen[name].or_else(|| self.waiting.iter().find_map(extent))
    }

    pub fn choose(&mut self, name: usize, value: usize) {
        self.chosen[name] = Some(value);
    }

    /// Whether a run may need another plan.
    pub fn may_change(&self) -> bool {
        self.has_stand_ins || !self.waiting.is_empty() || self.chosen.iter().any(Option::is_some)
    }

    /// A run starts with the sizes as they are.
    pub fn forget_given(&mut self) {
        self.given.clear();
    }

    /// Brings the engine to the sizes of what has been given. In a cluster, every rank calls this.
    pub fn follow(&mut self, runtime: &Runtime, engine: &mut Engine) -> Result<()> {
        let current = engine.lineage().latest().clone();
        let decides = runtime.rank() == 0 && self.may_change();
        let proposal = decides.then(|| self.propose(engine, &current)).transpose();
        let (change, graph) = match proposal {
            Ok(Some((change, graph))) => (Ok(change), Some(graph)),
            other => (other.map(|_| None), None),
        };
        if let Some(Change { values, replaced, given }) = engine.follow_first_rank(change)? {
            let graph = graph.map_or_else(|| self.graph.at(&values), Ok)?;
            let plan = match self.earlier_plan(&values) {
                Some(plan) => plan.clone(),
                None => {
                    let effort = if self.has_stand_ins { Effort::Full } else { Effort::NoBuilds };
                    self.replanner.plan(runtime, &current, &graph, effort)?
                }
            };
            if !self.has_stand_ins {
                check_state_keeps_names(&current, &plan)?;
            }
            let [replaced, given] =
                [replaced, given].map(|list| Vec::from_iter(list.into_iter().map(BufferIndex)));
            engine.resize(plan, &replaced, &given)?;
            self.earlier.retain(|(known, _)| *known != values);
            let old_values = std::mem::replace(&mut self.values, values);
            if !std::mem::take(&mut self.has_stand_ins) {
                self.earlier.truncate(KEPT_PLANS - 1);
                self.earlier.push_front((old_values, current));
            }
        }
        while let Some(waiting) = self.waiting.last() {
            engine.write(waiting.buffer, waiting.bytes())?;
            self.release(waiting.buffer);
        }
        self.chosen.fill(None);
        self.forget_given();
        Ok(())
    }

    fn earlier_plan(&self, values: &[usize]) -> Option<&Arc<Plan>> {
        self.earlier.iter().find(|(known, _)| known == values).map(|(_, plan)| plan)
    }

    /// The graph that suits all contents, and the change to it unless it is the `current` one.
    fn propose(&self, engine: &Engine, current: &Plan) -> Result<(Option<Change>, Graph)> {
        let witnesses = self.witnesses(engine, &current.graph);
        let values = self.bind(&witnesses, engine, &current.graph)?;
        let is_current = values == self.values && !self.has_stand_ins;
        let known = if is_current { Some(current) } else { self.earlier_plan(&values).map(|plan| &**plan) };
        let graph = known.map_or_else(|| self.graph.at(&values), |plan| Ok(plan.graph.clone()))?;
        for Witness { buffer, shape, .. } in witnesses {
            let needed = graph.declared().buffer(buffer).shape();
            if shape != needed {
                let name = graph.declared().buffer_name(buffer);
                let conditions = self.graph.describe(&values);
                return Err(disagreement(
                    &graph,
                    format!("`{name}` has the shape {shape:?}, but needs {needed:?} {conditions}"),
                ));
            }
        }
        let replaced = self.waiting.iter().map(|waiting| waiting.buffer.0).collect();
        let whole = |&id: &BufferIndex| current.graph.declared().buffer(id).tile_of().unwrap_or(id).0;
        let given = self.given.iter().map(whole).collect();
        Ok(((!is_current).then_some(Change { values, replaced, given }), graph))
    }

    /// The buffers that follow names and hold what the caller or the graph gave them.
    fn witnesses<'a>(&'a self, engine: &Engine, current: &'a Graph) -> Vec<Witness<'a>> {
        let witness = |(buffer, axes): &'a (BufferIndex, Vec<Axis>)| {
            let declared = current.declared().buffer(*buffer);
            let is_supplied = declared.role.input || matches!(declared.contents(), Contents::Data(_));
            let has_contents = is_supplied && engine.is_set(*buffer) || self.given.contains(buffer);
            let waiting = self.waiting(*buffer).map(|waiting| &*waiting.shape);
            let shape = waiting.or(has_contents.then(|| declared.shape()))?;
            Some(Witness { buffer: *buffer, axes, shape })
        };
        self.graph.names.shapes.iter().filter_map(witness).collect()
    }

    /// The value of each name. One that nothing binds keeps its last.
    fn bind(&self, witnesses: &[Witness<'_>], engine: &Engine, graph: &Graph) -> Result<Vec<usize>> {
        let names = &self.graph.names;
        let mut values = self.chosen.clone();
        let mut binders: Vec<Option<&Witness<'_>>> = vec![None; values.len()];
        for witness in witnesses {
            for (axis, &extent) in witness.axes.iter().zip(witness.shape) {
                let Axis::Name(name) = *axis else { continue };
                match values[name] {
                    None => (values[name], binders[name]) = (Some(extent), Some(witness)),
                    Some(value) if value == extent => {}
                    Some(value) => {
                        let holder = |it: &Witness<'_>| {
                            format!("in `{}` {:?}", graph.declared().buffer_name(it.buffer), it.shape)
                        };
                        let first = binders[name].map_or("as it was set".into(), holder);
                        let label = &names.names[name].label;
                        let second = holder(witness);
                        return Err(disagreement(
                            graph,
                            format!("{label} is {value} {first}, but {extent} {second}"),
                        ));
                    }
                }
            }
        }
        let settle = |(name, value): (usize, Option<usize>)| match value {
            None if self.has_stand_ins && names.names[name].start.is_none() => {
                Err(self.unknown(name, engine, graph))
            }
            value => Ok(value.unwrap_or(self.values[name])),
        };
        values.into_iter().enumerate().map(settle).collect()
    }

    fn unknown(&self, name: usize, engine: &Engine, graph: &Graph) -> Error {
        let would_bind =
            |(id, axes): &&(BufferIndex, Vec<Axis>)| axes.contains(&Axis::Name(name)) && !engine.is_set(*id);
        match self.graph.names.shapes.iter().find(would_bind) {
            Some((id, _)) => Error::InputNotSet(graph.declared().buffer_name(*id).into()),
            None => {
                let label = &self.graph.names.names[name].label;
                let why = format!("{label} is no axis of an input, so it needs a value from `set_size`");
                graph.error(Subject::Graph, Mistake::Invalid(why)).into()
            }
        }
    }
}

fn disagreement(graph: &Graph, how: String) -> Error {
    graph.error(Subject::Graph, Mistake::SizesDisagree(how)).into()
}
