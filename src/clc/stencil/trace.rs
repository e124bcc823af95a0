//! Runs a kernel for a whole box of work items at once, and lists the elements that they touch.
//!
//! Unlike a footprint, a trace is exact. Each integer is affine in the work item's coordinates, and each
//! loop is gone through round by round. Where the items of a box would part ways, the box is cut and both
//! parts are traced afresh.
//!
//! Invariant: within one box, a work item's place affects nothing but the offsets of its accesses, and the
//! values of the names that are *released*: those that the trace has been told to treat as data.

use rustc_hash::FxHashSet;

use super::geometry::{Affine, Cuboid, Cut};
use crate::clc::footprint::{Geometry, IntegerType};
use crate::clc::syntax::{
    AddressSpace, ExpressionId, Function, Shape, Statement, StatementKind, SymbolId, Type,
};
use crate::clc::{Kernel, Reason, Unit};

/// How many expressions one work item may evaluate: enough for an 11 x 11 filter with clamped borders.
const MAX_STEPS: usize = 12_000;
/// How many all boxes together may, which takes some tens of milliseconds.
const MAX_TOTAL_STEPS: usize = 2_000_000;
/// That filter's borders make 121 boxes.
const MAX_BOXES: usize = 512;
/// Keeps a debug build within a thread's stack.
const MAX_DEPTH: usize = 160;

pub(super) const USES_PLACE: &str = "a work item uses its place as data, other than through a few variables";

/// A launch, with its work items laid out in a box.
pub(super) struct Launched<'l> {
    pub unit: &'l Unit,
    pub kernel: &'l Kernel,
    pub geometry: Geometry<'l>,
    /// For each parameter, its value if it is a fixed integer.
    pub integers: &'l [Option<i128>],
    /// The global id along each axis of the launch.
    pub ids: [Affine; 3],
    pub released: &'l [ExpressionId],
}

/// A launch, divided into boxes whose work items all do the same.
pub(super) struct Division {
    pub traces: Vec<Trace>,
    /// Each cut that a name caused.
    pub cuts: Vec<(Cut, ExpressionId)>,
}

/// Why a launch could not be divided.
pub(super) enum Failure {
    /// It might be, if this name were released.
    UsesPlace(ExpressionId),
    Refused(Reason),
}

/// What all the work items of a box do.
pub(super) struct Trace {
    pub cuboid: Cuboid,
    pub taps: Vec<Tap>,
    pub coordinates: Vec<Coordinate>,
    pub holding_constants: FxHashSet<usize>,
    pub is_certain: bool,
}

/// One reading of a released name.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Coordinate {
    pub name: ExpressionId,
    /// How its value grows from one work item of the box to the next, beyond what is data already.
    pub slopes: [i128; 3],
}

/// One access that a work item may make.
pub(super) struct Tap {
    pub place: Pointer,
    pub action: Action,
    /// The expression that makes it.
    pub site: ExpressionId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    Integer(Integer),
    Pointer(Pointer),
    /// An integer that is not followed. Whoever works it out gets the same.
    AnyInteger,
    /// It is not followed, but a compiler that knows the integers might work it out.
    Foldable,
    /// It comes from a buffer or from an argument that no compiler sees.
    Data,
}

/// Its value is that of its form, wrapped into its type.
#[derive(Clone, Copy)]
pub(super) struct Integer {
    pub form: Affine,
    pub ty: IntegerType,
    /// The latest reading of a variable through which it depends on the work item's place.
    pub name: Option<ExpressionId>,
}

impl Integer {
    pub fn new(form: impl Into<Affine>, ty: IntegerType) -> Self {
        Self { form: form.into(), ty, name: None }
    }
}

impl PartialEq for Integer {
    fn eq(&self, other: &Self) -> bool {
        (self.form, self.ty) == (other.form, other.ty)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Pointer {
    pub parameter: usize,
    /// In the parameter's targets.
    pub offset: Affine,
    /// Whether data has been added to the offset.
    pub is_indirect: bool,
}

/// Why a trace ends early. The first two have the name to blame, once that is known.
pub(super) enum Stop {
    Cut(Cut, Option<ExpressionId>),
    UsesPlace(Option<ExpressionId>),
    Refused(Reason),
}

pub(super) type Traced<T> = Result<T, Stop>;

/// How a statement ends.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
    Return(Value),
}

pub(super) struct Tracer<'l> {
    pub launched: &'l Launched<'l>,
    pub cuboid: Cuboid,
    /// Those that are followed and in scope, the innermost last.
    pub variables: Vec<(SymbolId, Value)>,
    pub taps: Vec<Tap>,
    pub coordinates: Vec<Coordinate>,
    /// The parameters through which it has stored a value that a compiler might know when it is read back.
    pub holding_constants: FxHashSet<usize>,
    /// Whether every test has been decided, so that all the taps are made whatever the data.
    pub is_certain: bool,
    /// The variables whose addresses are taken.
    unfollowed: &'l FxHashSet<SymbolId>,
    /// What the current function may already have returned, depending on data.
    early_result: Option<Value>,
    steps: usize,
    depth: usize,
}

pub(super) fn refuse<T>(why: &str) -> Traced<T> {
    Err(Stop::Refused(why.into()))
}

impl Launched<'_> {
    pub fn divide(&self, whole: Cuboid) -> Result<Division, Failure> {
        let mut items = self.unit.used_by([self.kernel.item]);
        items.insert(self.kernel.item);
        let unfollowed = items.into_iter().flat_map(|item| self.unit.addressed_in(item)).collect();
        let mut traces = Vec::new();
        let mut cuts = Vec::new();
        let mut untraced = Vec::from_iter(Some(whole).filter(|whole| whole.volume() > 0));
        let mut total_steps = 0;
        while let Some(cuboid) = untraced.pop() {
            let mut tracer = Tracer::new(self, cuboid, &unfollowed);
            match tracer.run_kernel() {
                Ok(()) => {
                    let Tracer { taps, coordinates, holding_constants, is_certain, .. } = tracer;
                    traces.push(Trace { cuboid, taps, coordinates, holding_constants, is_certain });
                }
                Err(Stop::Cut(cut, name)) => {
                    untraced.extend(cuboid.split(cut));
                    cuts.extend(name.map(|name| (cut, name)));
                }
                Err(Stop::UsesPlace(Some(name))) => return Err(Failure::UsesPlace(name)),
                Err(Stop::UsesPlace(None)) => return Err(Failure::Refused(USES_PLACE.into())),
                Err(Stop::Refused(why)) => return Err(Failure::Refused(why)),
            }
            total_steps += tracer.steps;
            if total_steps > MAX_TOTAL_STEPS || traces.len() + untraced.len() > MAX_BOXES {
                return Err(Failure::Refused("its work items go too many different ways".into()));
            }
        }
        Ok(Division { traces, cuts })
    }
}

impl<'l> Tracer<'l> {
    fn new(launched: &'l Launched<'l>, cuboid: Cuboid, unfollowed: &'l FxHashSet<SymbolId>) -> Self {
        Self {
            launched,
            cuboid,
            variables: Vec::new(),
            taps: Vec::new(),
            coordinates: Vec::new(),
            holding_constants: FxHashSet::default(),
            is_certain: true,
            unfollowed,
            early_result: None,
            steps: 0,
            depth: 0,
        }
    }

    fn run_kernel(&mut self) -> Traced<()> {
        let Launched { unit, kernel, integers, .. } = *self.launched;
        let argument = |parameter: usize| {
            let shape = &unit[kernel.parameters[parameter].symbol].ty.shape;
            match (shape, IntegerType::of(shape).zip(integers[parameter])) {
                (Shape::Pointer(_), _) => {
                    Value::Pointer(Pointer { parameter, offset: 0.into(), is_indirect: false })
                }
                (_, Some((ty, value))) => Value::Integer(Integer::new(value, ty)),
                _ => Value::Data,
            }
        };
        let function = unit.items[kernel.item].function.as_ref().expect("a kernel is a function");
        self.run_function(function, (0..integers.len()).map(argument).collect()).map(drop)
    }

    /// Takes one step, one level deeper.
    pub fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Traced<T>) -> Traced<T> {
        self.steps += 1;
        if self.steps > MAX_STEPS || self.depth == MAX_DEPTH {
            return refuse("its kernel is too long");
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    pub fn run_function(&mut self, function: &Function, arguments: Vec<Value>) -> Traced<Value> {
        let scope = self.variables.len();
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            if let Some(symbol) = parameter.symbol {
                self.declare(symbol, argument)?;
            }
        }
        let outer_result = self.early_result.take();
        let flow = self.run_all(function.body.as_ref().map_or(&[], |body| &body.statements))?;
        self.variables.truncate(scope);
        let mut result = if let Flow::Return(value) = flow { value } else { Value::Data };
        if let Some(early) = std::mem::replace(&mut self.early_result, outer_result) {
            result = self.either(early, result)?;
        }
        self.convert(result, &self.launched.unit[function.symbol].ty)
    }

    fn declare(&mut self, symbol: SymbolId, value: Value) -> Traced<()> {
        let Type { shape, space, .. } = &self.launched.unit[symbol].ty;
        let value = self.convert(value, &self.launched.unit[symbol].ty)?;
        let is_scalar = !matches!(shape, Shape::Aggregate { .. });
        if is_scalar && *space == AddressSpace::Private && !self.unfollowed.contains(&symbol) {
            self.variables.push((symbol, value));
            return Ok(());
        }
        self.forget(value).map(drop)
    }

    fn run_all(&mut self, statements: &[Statement]) -> Traced<Flow> {
        let scope = self.variables.len();
        let mut flow = Flow::Next;
        for statement in statements {
            flow = self.nested(|tracer| tracer.run(statement))?;
            if flow != Flow::Next {
                break;
            }
        }
        self.variables.truncate(scope);
        Ok(flow)
    }

    fn run(&mut self, statement: &Statement) -> Traced<Flow> {
        match statement.kind {
            StatementKind::Nothing => {}
            StatementKind::Expression(id) => _ = self.evaluate(id)?,
            StatementKind::Declaration(ref variables) => {
                for &(variable, initialiser) in variables {
                    let value = initialiser.map_or(Ok(Value::Data), |id| self.evaluate(id))?;
                    self.declare(variable, value)?;
                }
            }
            StatementKind::Block(ref inner) => return self.run_all(inner),
            StatementKind::If { condition, ref arms } => return self.run_if(condition, arms),
            StatementKind::Loop { condition, step, ref body, tests_first } => {
                return self.run_loop(condition, step, body, tests_first);
            }
            StatementKind::Break => return Ok(Flow::Break),
            StatementKind::Continue => return Ok(Flow::Continue),
            StatementKind::Return(value) => {
                return value.map_or(Ok(Value::Data), |id| self.evaluate(id)).map(Flow::Return);
            }
            StatementKind::Switch { .. } | StatementKind::Goto => {
                return refuse("its kernel has a `switch` or a `goto`");
            }
        }
        Ok(Flow::Next)
    }

    fn run_if(&mut self, condition: ExpressionId, arms: &[Statement]) -> Traced<Flow> {
        let (then, otherwise) = arms.split_at(1);
        if let Some(holds) = self.test(condition)? {
            return self.run_all(if holds { then } else { otherwise });
        }
        let before = self.variables.clone();
        let first = self.run_all(then)?;
        let after_first = std::mem::replace(&mut self.variables, before);
        let second = self.run_all(otherwise)?;
        match (first, second) {
            (Flow::Return(value), flow) => self.may_return(value).map(|()| flow),
            (flow, Flow::Return(value)) => {
                self.variables = after_first;
                self.may_return(value).map(|()| flow)
            }
            _ if first == second => self.merge(&after_first).map(|()| first),
            _ => refuse("data decides how often one of its loops goes round"),
        }
    }

    fn may_return(&mut self, value: Value) -> Traced<()> {
        self.early_result = Some(self.either(self.early_result.unwrap_or(value), value)?);
        Ok(())
    }

    /// Lets each variable stand for its value in `others` too.
    pub fn merge(&mut self, others: &[(SymbolId, Value)]) -> Traced<()> {
        for (slot, &(_, other)) in others.iter().enumerate() {
            self.variables[slot].1 = self.either(self.variables[slot].1, other)?;
        }
        Ok(())
    }

    fn run_loop(
        &mut self,
        condition: Option<ExpressionId>,
        step: Option<ExpressionId>,
        body: &Statement,
        tests_first: bool,
    ) -> Traced<Flow> {
        let mut condition_now = condition.filter(|_| tests_first);
        loop {
            match condition_now.map_or(Ok(Some(true)), |id| self.test(id))? {
                Some(true) => {}
                Some(false) => return Ok(Flow::Next),
                None => return refuse("data or a param decides how often one of its loops goes round"),
            }
            match self.run_all(std::slice::from_ref(body))? {
                Flow::Next | Flow::Continue => {}
                Flow::Break => return Ok(Flow::Next),
                returned @ Flow::Return(_) => return Ok(returned),
            }
            step.map(|id| self.evaluate(id)).transpose()?;
            condition_now = condition;
        }
    }
}
