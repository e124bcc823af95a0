//! Follows one kernel for its launches, and remembers the answers. Graphs and streams both use it.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::access::refined;
use super::call::{Call, Operand};
use super::promise::promise;
use super::words;
use crate::clc::Reason;
use crate::clc::footprint::{Footprint, Geometry, Given, Promise, Reader};
use crate::graph::{Argument, Finding, Mistake};
use crate::plan::machine::builds::Readings;
use crate::types::ElementType;

/// A kernel is followed for at most this many different launches. The rest share what holds for any, so
/// that planning a huge graph does not take a kernel's length for each node.
const MAX_LAUNCHES: usize = 256;
/// At most this many of a kernel's launches are searched for a fault. A search follows it a dozen times,
/// and one that is right but cannot be shown to be would pay that for every launch. Launches with no bare
/// buffer are followed only to be searched, so the same number holds for those.
const MAX_SEARCHES: usize = 16;

pub(crate) struct KernelReading {
    name: String,
    readings: Readings,
    /// For each parameter, what it points to in each reading.
    targets: Vec<Option<Vec<Target>>>,
    known: FxHashMap<Question, Arc<Answer>>,
    searched: FxHashSet<(Question, Vec<Option<Promise>>)>,
    /// The positions of the integers that are taken to have any value.
    varying: Vec<usize>,
    last: Option<Arc<Answer>>,
}

#[derive(Clone, Copy)]
enum Target {
    Numbers { ty: ElementType, lanes: usize },
    Struct { bytes: usize },
}

/// All that an answer depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Question {
    /// The global size, local size and offset, unless the answer is to hold for any.
    sizes: Option<[SmallVec<[usize; 3]>; 3]>,
    given: Vec<Given>,
    /// The positions of the bare buffers.
    bare: SmallVec<[usize; 8]>,
    /// The positions of the records that are as large as their parameters' structs seem to be. Binding has
    /// checked them against the compiler's.
    records: Vec<usize>,
}

pub(crate) struct Answer {
    question: Question,
    /// One for each argument.
    pub(super) footprints: Result<Vec<Footprint>, Reason>,
    findings: Arc<[Option<Finding>]>,
}

/// There is at least one.
fn readers<'u>(readings: &'u Readings, kernel: &str) -> Result<Vec<Reader<'u>>, Reason> {
    let units = readings.as_ref().map_err(Clone::clone)?;
    // Where a compiler would find no such kernel, nothing is launched.
    let mut defining: Vec<_> = units.iter().filter(|unit| unit.defines(kernel)).collect();
    defining.extend(units.first().filter(|_| defining.is_empty()));
    defining.into_iter().map(|unit| Reader::new(unit, kernel)).collect()
}

impl Target {
    fn of(reader: &Reader<'_>, parameter: usize) -> Option<Self> {
        match reader.target_numbers(parameter) {
            Some((ty, lanes)) => Some(Self::Numbers { ty, lanes }),
            None => reader.struct_bytes(parameter).map(|bytes| Self::Struct { bytes }),
        }
    }

    /// How many of a buffer's elements make one, if that is plain.
    fn width(self, operand: Operand<'_>) -> Option<usize> {
        match (self, operand.buffer.ty) {
            (Self::Numbers { ty, lanes }, element) => element.count_in(ty, lanes),
            (Self::Struct { bytes }, record @ ElementType::Record(_)) => {
                (record.size() == bytes && !operand.is_cast).then_some(1)
            }
            (Self::Struct { .. }, _) => None,
        }
    }
}

impl Question {
    fn readers<'u>(&self, readings: &'u Readings, kernel: &str) -> Result<Vec<Reader<'u>>, Reason> {
        let mut readers = readers(readings, kernel)?;
        for reader in &mut readers {
            self.records.iter().for_each(|&position| reader.confirm_struct(position));
        }
        Ok(readers)
    }

    fn geometry(&self) -> Option<Geometry<'_>> {
        self.sizes.as_ref().map(|[global, local, offset]| Geometry { global, local, offset })
    }

    /// What holds for every reading.
    fn footprints(&self, readers: &[Reader<'_>]) -> Result<Vec<Footprint>, Reason> {
        let mut footprints = readers[0].footprints(self.geometry(), &self.given)?;
        for reader in &readers[1..] {
            let others = reader.footprints(self.geometry(), &self.given)?;
            footprints = footprints.into_iter().zip(&others).map(|(known, other)| known.or(other)).collect();
        }
        Ok(footprints)
    }
}

impl Answer {
    /// Whether a bare buffer's access was found from the value of this argument.
    pub fn depends_on(&self, position: usize) -> bool {
        let Question { given, bare, .. } = &self.question;
        self.footprints.is_ok() && !bare.is_empty() && matches!(given[position], Given::Integer(_))
    }

    /// The end of the bytes that an argument may be used to reach, if the kernel could be read.
    pub fn reach(&self, position: usize) -> Option<usize> {
        usize::try_from(self.footprints.as_ref().ok()?[position].bytes.end).ok()
    }
}

impl KernelReading {
    pub fn new(readings: &Readings, name: &str) -> Self {
        let readers = readers(readings, name).unwrap_or_default();
        let targets = |parameter| readers.iter().map(|reader| Target::of(reader, parameter)).collect();
        Self {
            name: name.into(),
            readings: readings.clone(),
            targets: (0..readers.first().map_or(0, Reader::parameters)).map(targets).collect(),
            known: FxHashMap::default(),
            searched: FxHashSet::default(),
            varying: Vec::new(),
            last: None,
        }
    }

    /// How many of a buffer's elements make each of its parameter's targets, if every reading agrees.
    fn width(&self, operand: Operand<'_>) -> Option<usize> {
        let targets = self.targets.get(operand.position)?.as_ref()?;
        let mut widths = targets.iter().map(|target| target.width(operand));
        let first = widths.next()?;
        first.filter(|_| widths.all(|width| width == first))
    }

    fn question(&self, call: &Call<'_>) -> Question {
        let launch = &*call.launch;
        let given = |position: usize| match &launch.arguments[position] {
            Argument::Scalar(scalar) if scalar.lanes.len() == 1 && !self.varying.contains(&position) => {
                call.data.fixed_value(&scalar.lanes[0])?.to_int().map(Given::Integer)
            }
            _ => {
                let operand = call.operand(position).filter(|_| launch.computed.is_empty())?;
                call.cells(operand, self.width(operand)?).map(Given::Cells)
            }
        };
        let is_record = |operand: &Operand<'_>| {
            matches!(operand.buffer.ty, ElementType::Record(_)) && self.width(*operand).is_some()
        };
        Question {
            records: call.operands().filter(is_record).map(|operand| operand.position).collect(),
            sizes: launch.computed.is_empty().then(|| {
                [&launch.global, &launch.local, &launch.offset].map(|sizes| SmallVec::from_slice(sizes))
            }),
            given: (0..launch.arguments.len())
                .map(|position| given(position).unwrap_or(Given::Unknown))
                .collect(),
            bare: call.operands().filter(|operand| operand.is_bare).map(|operand| operand.position).collect(),
        }
    }

    pub fn read(&mut self, call: &Call<'_>) -> Arc<Answer> {
        self.answer(self.question(call))
    }

    /// As [`read`](Self::read), where later launches are not known. An integer that has changed while the
    /// sizes stayed is likely a counter, so from then on the answers hold for all its values.
    pub fn read_next(&mut self, call: &Call<'_>) -> Arc<Answer> {
        let mut question = self.question(call);
        if let Some(last) = self.last.take().filter(|last| last.question.sizes == question.sizes) {
            for (position, (old, new)) in last.question.given.iter().zip(&mut question.given).enumerate() {
                if matches!((old, &*new), (Given::Integer(old), Given::Integer(new)) if old != new) {
                    self.varying.push(position);
                    *new = Given::Unknown;
                }
            }
        }
        let answer = self.answer(question);
        self.last.insert(answer).clone()
    }

    fn answer(&mut self, mut question: Question) -> Arc<Answer> {
        let most = if question.bare.is_empty() { MAX_SEARCHES } else { MAX_LAUNCHES };
        if self.known.len() >= most && !self.known.contains_key(&question) {
            question.sizes = None;
            question.given.fill(Given::Unknown);
        }
        let answer = self.known.entry(question).or_insert_with_key(|question| {
            let footprints =
                question.readers(&self.readings, &self.name).and_then(|all| question.footprints(&all));
            let finding = |position: usize| {
                let footprint = footprints.as_ref().map(|all| &all[position]);
                Finding {
                    division: footprint.ok().and_then(|it| it.division.clone()),
                    grounds: words::grounds(footprint),
                }
            };
            let findings = (0..question.given.len())
                .map(|at| question.bare.contains(&at).then(|| finding(at)))
                .collect();
            Arc::new(Answer { question: question.clone(), footprints, findings })
        });
        answer.clone()
    }

    /// Gives the bare buffers their accesses.
    pub fn refine(&self, call: &mut Call<'_>, answer: &Answer) {
        if answer.question.bare.is_empty() {
            return;
        }
        call.launch.findings = Some(answer.findings.clone());
        let Ok(footprints) = &answer.footprints else { return };
        for &position in &answer.question.bare {
            let Some(operand) = call.operand(position).filter(|it| it.buffer.image().is_none()) else {
                continue;
            };
            let access = &mut call.accesses[operand.index];
            let width = self.width(operand).unwrap_or(access.lanes());
            *access = refined(access.with_width(width), &footprints[position], operand, call.launch);
        }
    }

    /// As [`check`](Self::check), however many launches came before.
    pub fn check_afresh(&mut self, call: &Call<'_>) -> Result<(), Mistake> {
        self.known.clear();
        self.searched.clear();
        let answer = self.read(call);
        self.check(call, &answer)
    }

    /// Refuses a launch that breaks a promise in every reading. It comes before [`refine`](Self::refine).
    pub fn check(&mut self, call: &Call<'_>, answer: &Answer) -> Result<(), Mistake> {
        let question = &answer.question;
        let (Ok(footprints), Some(geometry)) = (&answer.footprints, question.geometry()) else {
            return Ok(());
        };
        let promise_of =
            |position| call.operand(position).and_then(|operand| promise(call, operand, self.width(operand)));
        let is_doubtful =
            |(position, footprint)| promise_of(position).is_some_and(|it| !it.is_kept_by(footprint));
        if self.searched.len() == MAX_SEARCHES || !footprints.iter().enumerate().any(is_doubtful) {
            return Ok(());
        }
        let search = (question.clone(), (0..footprints.len()).map(promise_of).collect::<Vec<_>>());
        if self.searched.contains(&search) {
            return Ok(());
        }
        let readers = question.readers(&self.readings, &self.name).unwrap_or_default();
        let faults = readers.iter().map(|reader| reader.fault(geometry, &question.given, &search.1));
        match faults.collect::<Option<Vec<_>>>().as_deref() {
            Some([fault, ..]) => {
                Err(Mistake::Invalid(words::refusal(call, fault, readers[0].parameter_name(fault.parameter))))
            }
            _ => {
                self.searched.insert(search);
                Ok(())
            }
        }
    }
}
