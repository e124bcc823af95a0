//! Keeps each block, lowered and ready to replay, for each state that it has started in.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::command::Command;
use super::distributed::RankSchedule;
use super::in_flight::LargeTransfers;
use super::resources::Resources;
use super::trailing::contacts::left_in_use;
use super::trailing::tail::Tail;
use crate::graph::BufferIndex;
use crate::opencl::Event;
use crate::plan::block::{Action, Block, Task};
use crate::plan::lower;
use crate::plan::{Plan, State, Traffic};
use crate::run::Result;
use crate::run::pool::Replay;

/// The cache starts afresh when it holds this many states more than two for each block. Swaps and
/// eviction can make a great many.
const SPARE_STATES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Job {
    Nodes(Range<u32>),
    /// Some of a block's nodes, ascending, for an update.
    Chosen(Arc<[u32]>),
    /// Brings one of the user's buffers to the host.
    Fetch(BufferIndex),
    /// Brings some elements of a storage to the host.
    Bring(BufferIndex, Range<usize>),
}

impl Job {
    /// The nodes of the work that it runs.
    pub fn nodes(&self) -> impl Iterator<Item = u32> {
        let (all, chosen) = match self {
            Self::Nodes(nodes) => (nodes.clone(), &[][..]),
            Self::Chosen(nodes) => (0..0, &nodes[..]),
            Self::Fetch(_) | Self::Bring(..) => (0..0, &[][..]),
        };
        all.chain(chosen.iter().copied())
    }
}

pub(super) struct Prepared {
    pub steps: Steps,
    pub replay: Replay,
    pub traffic: Traffic,
    /// Whether any step is on the host.
    pub visits_host: bool,
    /// Whether the host waits for any command, and what the others may go on using.
    pub waits: bool,
    pub left_in_use: Vec<BufferIndex>,
    pub tail: Option<Arc<Tail>>,
    pub large: LargeTransfers,
    pub exit: u32,
    /// In a cluster, where `steps` are only this rank's.
    pub rank_schedule: Option<Box<RankSchedule>>,
}

pub(super) struct Steps {
    pub block: Arc<Block>,
    /// By step. Both are empty if no step is on a device.
    pub commands: Vec<Command>,
    pub events: Vec<RwLock<Option<Event>>>,
}

pub(super) struct Cache {
    /// The id of the state that the data is in.
    current: u32,
    states: Vec<Arc<State>>,
    ids: FxHashMap<Arc<State>, u32>,
    prepared: Vec<Prepared>,
    jobs: FxHashMap<(Job, u32), usize>,
    /// The state that follows another when these of the user's buffers are set.
    sets: FxHashMap<(u32, Vec<BufferIndex>), u32>,
    /// How many of the jobs are for updates. One state can have any number of those.
    partial: usize,
    capacity: usize,
}

impl Cache {
    pub fn new(state: State, blocks: usize) -> Self {
        let state = Arc::new(state);
        Self {
            current: 0,
            states: vec![state.clone()],
            // A state can be large, and most graphs never come back to the first.
            ids: FxHashMap::default(),
            prepared: Vec::new(),
            jobs: FxHashMap::default(),
            sets: FxHashMap::default(),
            partial: 0,
            capacity: SPARE_STATES + 2 * blocks,
        }
    }

    pub fn state(&self) -> &Arc<State> {
        &self.states[self.current as usize]
    }

    fn intern(&mut self, state: State) -> u32 {
        if state == **self.state() {
            return self.current;
        }
        *self.ids.entry(Arc::new(state)).or_insert_with_key(|state| {
            self.states.push(state.clone());
            self.states.len() as u32 - 1
        })
    }

    pub fn move_to(&mut self, state: State) {
        self.current = self.intern(state);
    }

    /// Follows a prepared block that ran whole.
    pub fn advance(&mut self, prepared: usize) {
        self.current = self.prepared[prepared].exit;
    }

    /// Records that the host has new contents for these buffers, and empties the list.
    pub fn set(&mut self, plan: &Plan, buffers: &mut Vec<BufferIndex>) {
        if buffers.is_empty() {
            return;
        }
        buffers.sort_unstable();
        buffers.dedup();
        let key = (self.current, std::mem::take(buffers));
        if let Some(&known) = self.sets.get(&key) {
            (self.current, *buffers) = (known, key.1);
            return buffers.clear();
        }
        let mut state = State::clone(self.state());
        for piece in key.1.iter().flat_map(|&buffer| plan.work.pieces(buffer)) {
            state.set(plan.arrangement(), piece.buffer, piece.range);
        }
        self.move_to(state);
        self.sets.insert(key, self.current);
    }

    /// Returns the index of `job`, prepared for the current state.
    #[inline]
    pub fn prepare(&mut self, job: &Job, plan: &Plan, resources: &mut Resources) -> Result<usize> {
        match self.jobs.get(&(job.clone(), self.current)) {
            Some(&index) => Ok(index),
            None => self.lower(job, plan, resources),
        }
    }

    pub fn has(&self, job: &Job) -> bool {
        self.jobs.contains_key(&(job.clone(), self.current))
    }

    /// Forgets all but the current state.
    pub fn clear(&mut self) {
        *self = Self { capacity: self.capacity, ..Self::new(State::clone(self.state()), 0) };
    }

    pub fn forget(&mut self, job: &Job) {
        self.jobs.remove(&(job.clone(), self.current));
    }

    fn lower(&mut self, job: &Job, plan: &Plan, resources: &mut Resources) -> Result<usize> {
        let _span = tracing::debug_span!("lower").entered();
        if self.states.len() + self.sets.len() + self.partial > self.capacity {
            self.clear();
            resources.forget_sub_buffers();
        }
        let (block, exit) = match job {
            Job::Nodes(nodes) => lower::block(plan.arrangement(), nodes.clone(), self.state()),
            Job::Chosen(nodes) => {
                self.partial += 1;
                lower::block(plan.arrangement(), nodes.iter().copied(), self.state())
            }
            Job::Fetch(buffer) => lower::fetch(plan.arrangement(), *buffer, self.state()),
            Job::Bring(storage, range) => lower::bring(plan.arrangement(), *storage, range, self.state()),
        };
        let exit = self.intern(exit);
        self.prepared.push(Prepared::new(plan, block, exit, resources)?);
        self.jobs.insert((job.clone(), self.current), self.prepared.len() - 1);
        Ok(self.prepared.len() - 1)
    }

    #[inline]
    pub fn get(&mut self, index: usize) -> &mut Prepared {
        &mut self.prepared[index]
    }
}

impl Prepared {
    fn new(plan: &Plan, block: Block, exit: u32, resources: &mut Resources) -> Result<Self> {
        let traffic = block.traffic(plan.arrangement());
        let (block, rank_schedule) = match resources.rank {
            None => (block, None),
            Some(rank) => RankSchedule::cut(plan, block, rank),
        };
        let on_host = || block.steps.iter().filter(|step| !step.elided && step.site.device().is_none());
        for step in on_host().take_while(|_| plan.layout.tracks_any()) {
            if let Action::Transfer(index) = step.action {
                resources.on_host(plan, block.transfers[index as usize].storage)?;
            }
            for access in block.accesses(&plan.work, step) {
                resources.on_host(plan, access.buffer)?;
            }
        }
        let mut commands = Vec::new();
        let replay = match &block.sequence {
            None => Replay::new(block.needs.clone(), Vec::new()),
            Some(sequence) => {
                for (device, &mask) in sequence.queues.iter().enumerate() {
                    resources.open_queues(device, mask)?;
                }
                for step in &block.steps {
                    let device = step.site.device().filter(|_| !step.elided);
                    commands.push(device.map_or(Ok(Command::Wait), |device| {
                        Command::new(plan, &block, step, device, resources)
                    })?);
                }
                let waiting = (0..).zip(&sequence.tasks).filter(|(_, task)| matches!(task, Task::Await(_)));
                Replay::new(sequence.preds.clone(), waiting.map(|(id, _)| id).collect())
            }
        };
        let visits_host = on_host().next().is_some();
        let events = commands.iter().map(|_| RwLock::new(None)).collect();
        Ok(Self {
            waits: block.sequence.iter().flat_map(|it| &it.tasks).any(|task| matches!(task, Task::Await(_))),
            left_in_use: left_in_use(&plan.work, &block),
            tail: Tail::of(plan, &block, resources.rank).map(Arc::new),
            large: LargeTransfers::of(plan, &block),
            steps: Steps { block: Arc::new(block), commands, events },
            replay,
            traffic,
            visits_host,
            exit,
            rank_schedule,
        })
    }
}
