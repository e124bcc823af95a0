//! One node of a group of stencils, and what it does to the group's fields.

use std::rc::Rc;

use crate::clc::footprint::{Geometry, Given, Reader};
use crate::clc::stencil::{Margin, Point, Role, Stencil};
use crate::clc::{DataDependence, Reason};
use crate::graph::{Access, Argument, BufferIndex, Launch, Mode};
use crate::plan::ir::{Work, WorkId, WorkOp};
use crate::plan::optimize::callee::Callee;
use crate::plan::optimize::context::Optimizer;
use crate::plan::optimize::stencils::fixed_integer;

#[derive(Clone)]
pub(super) struct Step {
    pub id: WorkId,
    pub kind: StepKind,
}

#[derive(Clone)]
pub(super) enum StepKind {
    Kernel(Box<Stage>),
    Copy { from: BufferIndex, to: BufferIndex },
    Swap([BufferIndex; 2]),
}

/// A launch that is a stencil.
#[derive(Clone)]
pub(super) struct Stage {
    pub callee: Rc<Callee>,
    pub stencil: Rc<Stencil>,
    pub launch: Launch,
    /// The parameters that it uses.
    pub operands: Vec<Operand>,
    /// Whether no data can make it stray from its buffers, or never end.
    is_safe_on_any_data: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub parameter: usize,
    pub access: Access,
    pub role: Role,
}

/// A step's write to a field.
pub(super) struct Write {
    pub buffer: BufferIndex,
    /// Whether nothing is left of what was there.
    pub replaces: bool,
}

fn is_whole(work: &Work, access: &Access) -> bool {
    let buffer = work.buffer(access.buffer);
    access.range() == (0..buffer.len) && buffer.image().is_none()
}

impl Step {
    /// `grids` are the extents that a launch of one axis may be running through.
    pub fn new(
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        id: WorkId,
        grids: &[Point],
    ) -> Result<Self, Reason> {
        let kind = match (&work.node(id).op, work.accesses(id)) {
            (WorkOp::Kernel(launch), _) => {
                StepKind::Kernel(Box::new(Stage::new(optimizer, work, id, launch, grids)?))
            }
            (WorkOp::Copy, [from, to, ..]) if is_whole(work, from) && is_whole(work, to) => {
                StepKind::Copy { from: from.buffer, to: to.buffer }
            }
            (WorkOp::Swap, [first, second, ..]) if is_whole(work, first) => {
                StepKind::Swap([first.buffer, second.buffer])
            }
            _ => return Err("it is no kernel, whole copy or swap".into()),
        };
        Ok(Self { id, kind })
    }

    pub fn stage(&self) -> Option<&Stage> {
        if let StepKind::Kernel(stage) = &self.kind { Some(stage) } else { None }
    }

    pub fn operands(&self) -> &[Operand] {
        self.stage().map_or(&[], |stage| &stage.operands)
    }

    /// The two fields of a copy or a swap.
    pub fn pair(&self) -> Option<[BufferIndex; 2]> {
        match self.kind {
            StepKind::Kernel(_) => None,
            StepKind::Copy { from, to } => Some([from, to]),
            StepKind::Swap(both) => Some(both),
        }
    }

    /// The fields that it reads, and how far from each cell. A swap has none.
    pub fn reads(&self) -> Vec<(BufferIndex, Margin)> {
        if let StepKind::Copy { from, .. } = self.kind {
            return vec![(from, Margin::default())];
        }
        let read = |operand: &Operand| match operand.role {
            Role::Field { reach, .. } => Some((operand.access.buffer, reach?)),
            _ => None,
        };
        self.operands().iter().filter_map(read).collect()
    }

    /// A swap has none.
    pub fn writes(&self, work: &Work) -> Vec<Write> {
        let stage = match &self.kind {
            StepKind::Kernel(stage) => stage,
            StepKind::Copy { to, .. } => return vec![Write { buffer: *to, replaces: true }],
            StepKind::Swap(_) => return Vec::new(),
        };
        let is_everywhere = stage.stencil.active.extents() == stage.stencil.extents;
        let write = |Operand { access, role, .. }: &Operand| {
            let overwrites =
                access.mode == Mode::Overwrite || matches!(role, Role::Field { replaces: true, .. });
            Write { buffer: access.buffer, replaces: is_everywhere && overwrites && is_whole(work, access) }
        };
        stage
            .operands
            .iter()
            .filter(|it| matches!(it.role, Role::Field { writes: true, .. }))
            .map(write)
            .collect()
    }

    pub fn uses(&self, buffer: BufferIndex) -> bool {
        self.pair().is_some_and(|pair| pair.contains(&buffer))
            || self.operands().iter().any(|operand| operand.access.buffer == buffer)
    }

    /// How many accesses it makes for a cell.
    pub fn taps(&self) -> i64 {
        self.stage().map_or(1, |stage| stage.stencil.taps as i64)
    }

    /// Whether it does no harm to run it on cells that hold nonsense.
    pub fn runs_on_any_data(&self) -> bool {
        !self.accumulates() && self.stage().is_none_or(|stage| stage.is_safe_on_any_data)
    }

    /// Whether each of its work items must run exactly once.
    pub fn accumulates(&self) -> bool {
        self.operands().iter().any(|operand| operand.role == Role::Accumulator)
    }
}

impl Stage {
    fn new(
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        id: WorkId,
        launch: &Launch,
        grids: &[Point],
    ) -> Result<Self, Reason> {
        let callee = optimizer.callees.of(launch)?;
        if callee.unit.dialect.may_reorder_floats() || callee.unit.contracts_across_statements() {
            return Err("its program lets the compiler round as it likes".into());
        }
        if optimizer.builds.is_refuted(&work.programs[launch.program as usize].source, &launch.kernel) {
            return Err("fused, it did not give the same bits in a trial".into());
        }
        let accesses = work.accesses(id);
        let mut read = |extents| optimizer.stencils.read(work, &callee, launch, accesses, extents);
        let mut flat_grids = grids.iter().filter(|_| launch.global.len() == 1);
        let stencil = match flat_grids.find_map(|&extents| read(Some(extents)).ok()) {
            Some(stencil) => stencil,
            None => read(None)?,
        };
        let mut operands = Vec::new();
        for (parameter, (argument, &role)) in launch.arguments.iter().zip(&stencil.roles).enumerate() {
            if let (Argument::Buffer(index), false) = (argument, role == Role::None) {
                operands.push(Operand { parameter, access: accesses[*index as usize], role });
            }
        }
        let breaks_promise = |operand: &Operand| match operand.role {
            Role::Field { writes: true, .. } => matches!(operand.access.mode, Mode::Read | Mode::Reduce(_)),
            Role::Accumulator => operand.access.mode == Mode::Read,
            _ => false,
        };
        if operands.iter().any(breaks_promise) {
            return Err("it does not use its buffers as declared".into());
        }
        // A trace follows a constant through memory only under one name, but a copy's compiler sees through both.
        let has_alias = |operand: &Operand| {
            operands.iter().filter(|other| other.access.buffer == operand.access.buffer).count() > 1
        };
        if operands.iter().any(|it| stencil.holding_constants.contains(&it.parameter) && has_alias(it)) {
            return Err("it stores constants in a buffer that it takes under two names".into());
        }
        let mut stage =
            Self { callee, stencil, launch: launch.clone(), operands, is_safe_on_any_data: false };
        let DataDependence { has_loops_or_indices, has_accesses, .. } = stage.dependence();
        stage.is_safe_on_any_data = !has_loops_or_indices
            && (!has_accesses || stage.stays_within_tables(work, |argument| fixed_integer(work, argument)));
        Ok(stage)
    }

    pub fn dependence(&self) -> DataDependence {
        DataDependence::of(&self.callee.unit, self.callee.kernel.item)
    }

    /// Whether it is shown to stay within the buffers that are no fields, given the integers that are known.
    pub fn stays_within_tables(&self, work: &Work, integer: impl Fn(&Argument) -> Option<i128>) -> bool {
        let tables: Vec<_> =
            self.operands.iter().filter(|it| !matches!(it.role, Role::Field { .. })).collect();
        if tables.is_empty() {
            return true;
        }
        let Launch { global, local, offset, arguments, .. } = &self.launch;
        let given: Vec<_> =
            arguments.iter().map(|it| integer(it).map_or(Given::Unknown, Given::Integer)).collect();
        let footprints = Reader::new(&self.callee.unit, &self.launch.kernel)
            .and_then(|reader| reader.footprints(Some(Geometry { global, local, offset }), &given));
        footprints.is_ok_and(|footprints| {
            let bytes = |table: &Operand| work.buffer(table.access.buffer).bytes();
            tables.iter().all(|table| footprints[table.parameter].is_within(bytes(table)))
        })
    }
}
