//! Works out how far past a patch each step of a group has to run, and which fields enter and leave it.

use std::collections::BTreeMap;

use super::step::{Operand, Stage, Step, StepKind};
use crate::clc::Reason;
use crate::clc::stencil::{Channels, Cuboid, Margin, Point, Role};
use crate::graph::BufferIndex;
use crate::plan::ir::Work;
use crate::types::ElementType;

/// Steps on one grid, which a work-group can run one after another on a patch of it.
pub(super) struct Group {
    pub steps: Vec<Step>,
    /// For each step, how far past the patch it runs in the last round.
    pub margins: Vec<Margin>,
    /// How much further each round before has to run. Zero unless the steps are a loop's.
    pub growth: Margin,
    pub fields: BTreeMap<BufferIndex, Field>,
    pub extents: Point,
    pub wraps: bool,
}

/// A buffer of which each work-group has its own patch.
#[derive(Clone, Copy)]
pub(super) struct Field {
    /// The element type and vector width of each of a cell's channels.
    pub cell: (ElementType, usize),
    pub channels: Channels,
    pub changes: bool,
    /// How far from a cell any step reads it.
    pub reach: Margin,
    /// How far past the patch one round needs its old contents, if it needs them.
    pub load: Option<Margin>,
    pub is_stored: bool,
}

impl Field {
    pub fn channel_bytes(&self) -> usize {
        self.cell.0.size() * self.cell.1.next_power_of_two()
    }

    pub fn cell_bytes(&self) -> usize {
        self.channel_bytes() * self.channels.count as usize
    }
}

impl Group {
    /// `is_temporary` says whether nothing outside the steps needs what they leave in a buffer.
    pub fn new(
        work: &Work,
        steps: Vec<Step>,
        is_loop: bool,
        is_temporary: impl Fn(BufferIndex) -> bool,
    ) -> Result<Self, Reason> {
        let stencils = || steps.iter().filter_map(Step::stage).map(|stage| &stage.stencil);
        let extents = stencils().next().ok_or("it has no kernel")?.extents;
        if stencils().any(|stencil| stencil.extents != extents) {
            return Err("their grids differ".into());
        }
        let mut group = Self {
            fields: fields(work, &steps)?,
            wraps: stencils().any(|stencil| stencil.wraps),
            margins: Vec::new(),
            growth: Margin::default(),
            extents,
            steps,
        };
        group.check_sharing(work)?;
        group.find_margins(work);
        for (&buffer, field) in &mut group.fields {
            field.is_stored = field.changes && (field.load.is_some() || !is_temporary(buffer));
        }
        if is_loop {
            let carried = group.fields.values().filter(|field| field.changes).filter_map(|field| field.load);
            group.growth = carried.fold(Margin::default(), Margin::max);
        }
        let runs_twice = |margin: &Margin| is_loop || !margin.is_zero();
        if group
            .steps
            .iter()
            .zip(&group.margins)
            .any(|(step, margin)| step.accumulates() && runs_twice(margin))
        {
            return Err("a kernel with atomics would run twice for a cell".into());
        }
        Ok(group)
    }

    pub fn cells(&self) -> i64 {
        self.extents.iter().product()
    }

    /// The slowest axis that has several cells.
    pub fn last_axis(&self) -> usize {
        self.extents.iter().rposition(|&extent| extent > 1).unwrap_or(0)
    }

    /// Whether a step takes a buffer for a table.
    pub fn has_table(&self, buffer: BufferIndex) -> bool {
        let mut operands = self.steps.iter().flat_map(Step::operands);
        operands.any(|it| it.access.buffer == buffer && matches!(it.role, Role::Table { .. }))
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.steps.iter().filter_map(Step::stage)
    }

    /// How far from a cell any step reads any field.
    pub fn reach(&self) -> Margin {
        self.fields.values().map(|field| field.reach).fold(Margin::default(), Margin::max)
    }

    /// Whether any step reads a neighbour.
    pub fn has_neighbours(&self) -> bool {
        !self.reach().is_zero()
    }

    /// The cells that are in the interior of every step.
    pub fn interior(&self) -> Cuboid {
        let grid = Cuboid::of_extents(self.extents);
        self.stages().fold(grid, |common, stage| common.intersection(&stage.stencil.interior))
    }

    /// The most bytes of one cell's fields that are in use at once.
    pub fn most_live_bytes(&self) -> usize {
        let is_live = |position: usize, buffer: BufferIndex, field: &Field| {
            let is_used = |steps: &[Step]| steps.iter().any(|step| step.uses(buffer));
            let is_carried = field.load.is_some() && !self.growth.is_zero();
            (field.load.is_some() || is_used(&self.steps[..=position]))
                && (field.is_stored || is_carried || is_used(&self.steps[position..]))
        };
        let bytes = |position| {
            let live = self.fields.iter().filter(|(buffer, field)| is_live(position, **buffer, field));
            live.map(|(_, field)| field.cell_bytes()).sum()
        };
        (0..self.steps.len()).map(bytes).max().unwrap_or(0)
    }

    /// Checks that work-groups can run the steps with no regard for each other.
    fn check_sharing(&self, work: &Work) -> Result<(), Reason> {
        for step in &self.steps {
            let is_written = |buffer| step.writes(work).iter().any(|write| write.buffer == buffer);
            if step.reads().iter().any(|&(buffer, reach)| !reach.is_zero() && is_written(buffer)) {
                return Err("a kernel reads neighbours that it also writes".into());
            }
        }
        let operands = || self.steps.iter().flat_map(Step::operands);
        for Operand { access, role, .. } in operands() {
            let field = self.fields.get(&access.buffer);
            let is_shared = match role {
                Role::Table { .. } => field.is_some_and(|field| field.changes),
                Role::Accumulator => {
                    field.is_some() || operands().filter(|it| it.access.buffer == access.buffer).count() > 1
                }
                _ => false,
            };
            if is_shared {
                let name = work.buffer_name(access.buffer);
                return Err(format!("`{name}` changes, and is not used only near a work item's own cell"));
            }
        }
        Ok(())
    }

    /// Goes back through one round, from the patch that it has to leave right in every field that changes.
    fn find_margins(&mut self, work: &Work) {
        let changing = self.fields.iter().filter(|(_, field)| field.changes);
        let mut needs: BTreeMap<_, _> = changing.map(|(&buffer, _)| (buffer, Margin::default())).collect();
        for step in self.steps.iter().rev() {
            if let StepKind::Swap([first, second]) = step.kind {
                let exchanged = [(second, needs.remove(&first)), (first, needs.remove(&second))];
                needs.extend(exchanged.into_iter().filter_map(|(buffer, need)| Some((buffer, need?))));
            }
            let writes = step.writes(work);
            let wanted = writes.iter().filter_map(|write| needs.get(&write.buffer).copied());
            let margin = wanted.fold(Margin::default(), Margin::max);
            for write in writes.iter().filter(|write| write.replaces) {
                needs.remove(&write.buffer);
            }
            for (buffer, reach) in step.reads() {
                let need = needs.entry(buffer).or_default();
                *need = need.max(margin.plus(reach));
            }
            self.margins.push(margin);
        }
        self.margins.reverse();
        for (buffer, field) in &mut self.fields {
            field.load = needs.get(buffer).copied();
        }
    }

    /// How far past its patch a work-group has to hold the fields, to run this many rounds.
    pub fn halo(&self, rounds: i64) -> Margin {
        let reads = self.steps.iter().zip(&self.margins).flat_map(|(step, &margin)| {
            step.reads().into_iter().map(move |(_, reach)| margin.plus(reach)).chain([margin])
        });
        reads.fold(self.growth, Margin::max).plus(self.growth.times(rounds - 1))
    }
}

/// The fields of some steps, with neither loads nor stores yet.
fn fields(work: &Work, steps: &[Step]) -> Result<BTreeMap<BufferIndex, Field>, Reason> {
    const MIXED: &str = "they take one buffer's cells to be of different types";
    let mut cells = BTreeMap::new();
    for stage in steps.iter().filter_map(Step::stage) {
        for operand in &stage.operands {
            let Role::Field { channels, .. } = operand.role else { continue };
            let cell = (stage.callee.kernel.parameters[operand.parameter].element.ok_or(MIXED)?, channels);
            if *cells.entry(operand.access.buffer).or_insert(cell) != cell {
                return Err(MIXED.into());
            }
        }
    }
    // A buffer that only copies and swaps use has the cells of its partner.
    let pairs: Vec<_> = steps.iter().filter_map(Step::pair).collect();
    for &[first, second] in pairs.iter().cycle().take(pairs.len() * pairs.len()) {
        if let Some(&cell) = cells.get(&first).or(cells.get(&second))
            && [first, second].iter().any(|&buffer| *cells.entry(buffer).or_insert(cell) != cell)
        {
            return Err(MIXED.into());
        }
    }
    if pairs.iter().flatten().any(|buffer| !cells.contains_key(buffer)) {
        return Err("a copy or a swap is of no field of theirs".into());
    }
    let changes = |buffer: BufferIndex| {
        steps.iter().any(|step| match step.kind {
            StepKind::Swap(both) => both.contains(&buffer),
            _ => step.writes(work).iter().any(|write| write.buffer == buffer),
        })
    };
    let reach = |buffer: BufferIndex| {
        let reads = steps.iter().flat_map(Step::reads).filter(|&(read, _)| read == buffer);
        reads.map(|(_, reach)| reach).fold(Margin::default(), Margin::max)
    };
    let field = |(buffer, (cell, channels))| {
        (
            buffer,
            Field {
                cell,
                channels,
                changes: changes(buffer),
                reach: reach(buffer),
                load: None,
                is_stored: false,
            },
        )
    };
    Ok(cells.into_iter().map(field).collect())
}
