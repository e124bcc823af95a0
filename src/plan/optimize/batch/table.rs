//! Writes launches down as a table of words, for the generated kernel to walk.
//!
//! Each task becomes a *record*: its kernel, then those of its *columns* that differ among the tasks of
//! that kernel. The others are constants in the code, except that a scalar never is, because a compiler
//! may round differently when it knows a value. The table is in units of four words:
//!
//! - for each work-group, where its entries start and end;
//! - for each phase, where its records start, their number, and the shift from work item to record;
//! - the records. With groups of one work item these are the entries, and there are no phases.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::code;
use super::format::{Kind, Shape, WHOLE};
use super::pack::Packs;
use super::schedule::Round;
use super::task::{SmallLaunch, lanes};
use crate::graph::{Access, Argument, BufferIndex, Catalog, Data, Launch, Mode, Scalar, Term};
use crate::plan::ir::position;
use crate::plan::optimize::generated::{Generated, ulong};
use crate::types::ElementType;

/// Local memory is handed out in multiples of the largest type.
const LOCAL_ALIGNMENT: usize = 128;

/// The launches of one generated kernel.
#[derive(Default)]
pub(super) struct Table {
    kinds: Vec<Kind>,
    kind_ids: FxHashMap<(usize, Vec<bool>), u32>,
    /// For each task, its kind and then all of its columns.
    rows: crate::types::Adjacency,
    entries: Vec<Entry>,
}

/// One launch.
#[derive(Default)]
struct Entry {
    /// For each work-group, each phase's shift and rows.
    groups: Vec<Vec<(u32, std::ops::Range<u32>)>>,
    memories: Vec<BufferIndex>,
    scalars: BTreeMap<ElementType, Vec<Term>>,
    local_bytes: usize,
    /// Where it starts in the table.
    start: usize,
}

/// A table whose buffer and kernel exist.
pub(super) struct Written {
    entries: Vec<Entry>,
    shape: Shape,
    buffer: BufferIndex,
    /// What all its launches have in common.
    launch: Launch,
}

fn index_in<T: PartialEq + Clone>(list: &mut Vec<T>, item: &T) -> u32 {
    let index = list.iter().position(|known| known == item).unwrap_or(list.len());
    list.extend((index == list.len()).then(|| item.clone()));
    index as u32
}

impl Table {
    /// Returns the launch's index.
    pub fn add(&mut self, round: &Round<'_>, packs: &Packs<'_>) -> usize {
        let mut entry = Entry::default();
        for phases in &round.groups {
            let mut group = Vec::with_capacity(phases.len());
            for phase in phases {
                let first = self.rows.len() as u32;
                phase.tasks.iter().for_each(|task| self.add_row(task, packs, &mut entry));
                group.push((phase.shift.unwrap_or(WHOLE), first..self.rows.len() as u32));
            }
            entry.groups.push(group);
        }
        self.entries.push(entry);
        self.entries.len() - 1
    }

    fn add_row(&mut self, task: &SmallLaunch<'_>, packs: &Packs<'_>, entry: &mut Entry) {
        let launch = task.launch;
        let local = if launch.local.is_empty() { &launch.global } else { &launch.local };
        // Each column, and whether it may become a constant.
        let mut columns = smallvec::SmallVec::<[(u32, bool); 32]>::new();
        for (sizes, beyond) in [(&launch.global, 1), (local, 1), (&launch.offset, 0)] {
            columns.extend((0..3).map(|axis| (sizes.get(axis).map_or(beyond, |&size| size as u32), true)));
        }
        columns.push((launch.global.len() as u32, true));
        let mut lanes_left = lanes(task);
        let mut local_bytes = 0_usize;
        for argument in &launch.arguments {
            match argument {
                Argument::Buffer(index) => {
                    let buffer = packs.work.accesses(task.id)[*index as usize].buffer;
                    let (memory, offset) = packs.locate(buffer);
                    // With constant offsets, the compiler would see that two pointers are one.
                    let uses = packs.work.accesses(task.id).iter().filter(|access| access.buffer == buffer);
                    let hides_alias = task.callee.kernel.has_floats && uses.count() > 1;
                    columns.extend([
                        (index_in(&mut entry.memories, &memory), true),
                        (offset as u32, memory == buffer && !hides_alias),
                    ]);
                }
                Argument::Local(bytes) => {
                    let start = local_bytes.next_multiple_of(LOCAL_ALIGNMENT);
                    columns.push((start as u32, true));
                    local_bytes = start + bytes;
                }
                Argument::Scalar(scalar) => {
                    for (ty, lane) in lanes_left.by_ref().take(scalar.lanes.len()) {
                        if lane.is_constant() {
                            columns.extend(words(ty, lane).map(|word| (word, false)));
                        } else {
                            columns.push((index_in(entry.scalars.entry(ty).or_default(), lane), true));
                        }
                    }
                }
                _ => unreachable!("a task takes only buffers, scalars and local memory"),
            }
        }
        entry.local_bytes = entry.local_bytes.max(local_bytes);

        let varies: Vec<_> = lanes(task).map(|(_, lane)| !lane.is_constant()).collect();
        let kind = *self.kind_ids.entry((task.callee.index, varies)).or_insert_with_key(|(_, varies)| {
            let constants = columns.iter().map(|&(value, _)| Some(value)).collect();
            self.kinds.push(Kind { callee: task.callee.clone(), varies: varies.clone(), constants });
            self.kinds.len() as u32 - 1
        });
        for (constant, &(value, foldable)) in self.kinds[kind as usize].constants.iter_mut().zip(&columns) {
            *constant = constant.filter(|&known| foldable && known == value);
        }
        self.rows.push([kind].into_iter().chain(columns.iter().map(|column| column.0)));
    }

    /// Adds the table's buffer, and the kernel for work-groups of `size`.
    pub fn write(mut self, size: usize, work: &mut Catalog, generated: &mut Generated) -> Written {
        let columns =
            self.kinds.iter().map(|kind| kind.constants.iter().filter(|each| each.is_none()).count());
        let mut shape = Shape { stride: (1 + columns.max().unwrap_or(0)).div_ceil(4), ..Shape::default() };
        let mut words = Vec::<u32>::new();
        for entry in &mut self.entries {
            shape.memories = shape.memories.max(entry.memories.len());
            shape.local |= entry.local_bytes > 0;
            for (&ty, terms) in &entry.scalars {
                shape
                    .scalars
                    .entry(ty)
                    .and_modify(|most| *most = terms.len().max(*most))
                    .or_insert(terms.len());
            }
            entry.start = words.len() / 4;
            let phases = entry.groups.iter().flatten();
            // The kernel reads two phases ahead.
            let described = if size == 1 { 0 } else { phases.clone().count() + 2 };
            let first_row = phases.clone().next().map_or(0, |phase| phase.1.start);
            let records = entry.start + entry.groups.len() + described;
            let record = |row: u32| (records + (row - first_row) as usize * shape.stride) as u32;
            let mut phase = (entry.start + entry.groups.len()) as u32;
            for group in &entry.groups {
                let rows = group[0].1.start..group[group.len() - 1].1.end;
                let bounds = if size == 1 {
                    [record(rows.start), record(rows.end)]
                } else {
                    [phase, phase + group.len() as u32]
                };
                words.extend([bounds[0], bounds[1], 0, 0]);
                phase += group.len() as u32;
            }
            for (shift, rows) in phases.clone().filter(|_| size > 1) {
                words.extend([record(rows.start), rows.len() as u32, *shift, 0]);
            }
            words.resize(4 * records, 0);
            for row in phases.flat_map(|phase| phase.1.clone()).map(|row| self.rows.row(row)) {
                let end = words.len() + 4 * shape.stride;
                let constants = &self.kinds[row[0] as usize].constants;
                // Kinds count from 1, and 0 is no task.
                words.push(row[0] + 1);
                words.extend(
                    row[1..].iter().zip(constants).filter(|each| each.1.is_none()).map(|each| each.0),
                );
                words.resize(end, 0);
            }
        }
        let buffer = work.add_buffer("(table of batched kernels)", ElementType::U32, &[words.len()]);
        work.buffer_mut(buffer).details_mut().contents =
            Data::Held(bytemuck::cast_slice(&words).to_vec()).into();
        let kernel = code::kernel(&self.kinds, &shape, size, generated);
        let launch = Launch { program: generated.program, kernel, local: vec![size], ..Launch::default() };
        Written { entries: self.entries, shape, buffer, launch }
    }
}

/// A constant as the table holds it: the low word, and the high one if it has 8 bytes.
fn words(ty: ElementType, value: &Term) -> impl Iterator<Item = u32> {
    let bytes = Scalar::single(Some(ty), value.clone()).encode(&[]).expect("a task's constants fit");
    let bits = match bytes.len() {
        1 => bytes[0].into(),
        2 => bytemuck::pod_read_unaligned::<u16>(&bytes).into(),
        4 => bytemuck::pod_read_unaligned::<u32>(&bytes).into(),
        _ => bytemuck::pod_read_unaligned::<u64>(&bytes),
    };
    [bits as u32, (bits >> 32) as u32].into_iter().take(ty.size().div_ceil(4))
}

impl Written {
    /// Appends the access to the table. Parameters that this launch has no use for get harmless values.
    pub fn launch(&self, index: usize, work: &Catalog, accesses: &mut Vec<Access>) -> Launch {
        let entry = &self.entries[index];
        accesses.push(Access::new(self.buffer, Mode::Read, 0..work.buffer(self.buffer).len));
        let memory = |index: usize| {
            Argument::Buffer(position(accesses, *entry.memories.get(index).unwrap_or(&self.buffer)))
        };
        let mut arguments = vec![memory(usize::MAX), ulong(entry.start)];
        arguments.extend((0..self.shape.memories).map(memory));
        for (&ty, &count) in &self.shape.scalars {
            let terms = entry.scalars.get(&ty).into_iter().flatten().cloned();
            let terms = terms.chain(std::iter::repeat(Term::Number(0.into()))).take(count);
            arguments.extend(terms.map(|term| Argument::Scalar(Scalar::single(Some(ty), term))));
        }
        arguments.extend(self.shape.local.then_some(Argument::Local(entry.local_bytes.max(LOCAL_ALIGNMENT))));
        Launch { global: vec![entry.groups.len() * self.launch.local[0]], arguments, ..self.launch.clone() }
    }
}
