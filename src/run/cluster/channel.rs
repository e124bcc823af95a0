//! Messages and meetings among the ranks, with waits that leave the core to the kernels.
//!
//! At a *meeting* every rank says how it has fared, and all learn the same. A rank that drops its
//! channel answers the next meeting in advance, so nobody waits for a rank that has left. After that,
//! or after ranks have met for different purposes, every meeting fails at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::report::{Cause, blame};
use super::wire::{Request, Wire, WireOperation};
use crate::run::{Error, Result};

/// Data goes in about `CHUNKS` messages of a size between these. MPI counts bytes in 31 bits, and each
/// chunk that ends shows a waiting rank that it is worth looking again soon.
const CHUNKS: usize = 256;
const SMALLEST_CHUNK: usize = 1 << 20;
const LARGEST_CHUNK: usize = 1 << 30;

/// What the ranks meet for.
#[derive(Clone, Copy)]
pub(in crate::run) enum Purpose {
    Gather,
    Describe,
    Build,
    Confirm,
    Open,
    Sizes,
    Start,
    Prepare,
    Check,
    Settle,
    Block,
    Condition,
    Clock,
    End,
}

/// The kinds of small message. The tags of data follow.
#[derive(Clone, Copy)]
pub(in crate::run) enum Tag {
    Step,
    Cancel,
    Profile,
}

const DATA_TAGS: u32 = 3;

/// Sleeps between looks at MPI, which has no way to wait but to spin. Each sleep is a small part of
/// the wait so far, which bounds both the delay and the processor time.
pub(in crate::run) struct Pause(Instant);

impl Pause {
    /// Less than the shortest sleep that the system gives.
    const SPIN: Duration = Duration::from_micros(25);
    /// Looking this seldom takes under 1% of a core.
    const LONGEST: Duration = Duration::from_millis(1);

    pub fn new() -> Self {
        Self(Instant::now())
    }

    /// Unparking the thread ends this early.
    pub fn pause(&self) {
        match self.0.elapsed() {
            waited if waited < Self::SPIN => std::hint::spin_loop(),
            waited => std::thread::park_timeout((waited / 8).min(Self::LONGEST)),
        }
    }

    /// Pauses when the core has better things to do: for about as long as the wait so far.
    pub fn doze(&self, longest: Duration) {
        std::thread::park_timeout(self.0.elapsed().clamp(longest / 8, longest));
    }
}

/// What a rank brings to a meeting. All learn the greatest of each field.
#[derive(Clone, Copy, Default)]
struct Ballot {
    /// One more than its rank if it has left, and otherwise 0.
    left: u64,
    report_bytes: u64,
    value: u64,
    purpose: u64,
    /// The greatest of these gives the least purpose.
    complement: u64,
}

type BallotWords = [u64; 5];

impl Ballot {
    /// Some MPIs compare words as if they had a sign, so the complement is kept small.
    const PURPOSES: u64 = u8::MAX as u64;

    fn new(purpose: Purpose, value: u64, report_bytes: usize) -> Self {
        let purpose = purpose as u64;
        let complement = Self::PURPOSES - purpose;
        Self { left: 0, report_bytes: report_bytes as u64, value, purpose, complement }
    }

    fn leaving(rank: usize) -> Self {
        Self { left: rank as u64 + 1, ..Self::default() }
    }

    fn to_words(self) -> BallotWords {
        [self.left, self.report_bytes, self.value, self.purpose, self.complement]
    }

    fn from_words([left, report_bytes, value, purpose, complement]: BallotWords) -> Self {
        Self { left, report_bytes, value, purpose, complement }
    }

    /// Of the greatest of all ballots: whether every rank has come, and for the same purpose.
    fn check(self) -> Result<()> {
        if let Some(rank) = self.left.checked_sub(1) {
            let why = format!("rank {rank} has left: it dropped this pipeline or its cluster");
            return Err(Error::Cluster(why));
        }
        let least_purpose = Self::PURPOSES - self.complement;
        if self.purpose != least_purpose {
            return Err(Error::Cluster("the ranks did not make the same calls in the same order".into()));
        }
        Ok(())
    }
}

/// The memory of a meeting, which MPI uses until that is over.
#[derive(Default)]
struct Ballots {
    own: BallotWords,
    greatest: BallotWords,
}

/// What a look at the network has found.
pub(in crate::run) struct Movement {
    /// Whether any operation has ended since the last look.
    pub has_progressed: bool,
    /// The tokens of the transfers that are now over.
    pub finished: Vec<u32>,
}

/// Why an operation is in progress.
enum Open {
    /// It uses this memory.
    Keeping(#[expect(dead_code, reason = "MPI has its address")] Vec<u8>),
    /// It is a chunk of the data with this token.
    Chunk(u32),
    Awaited,
}

struct Line {
    wire: Box<dyn Wire>,
    open: FxHashMap<Request, Open>,
    ballots: Box<Ballots>,
    /// How many chunks each token has left, and the tokens that have none.
    chunks: FxHashMap<u32, usize>,
    moved: Vec<u32>,
}

impl Line {
    fn new(wire: Box<dyn Wire>) -> Self {
        Self {
            wire,
            open: FxHashMap::default(),
            ballots: Box::default(),
            chunks: FxHashMap::default(),
            moved: Vec::new(),
        }
    }

    /// Says whether anything ended.
    fn poll(&mut self) -> bool {
        let finished = self.wire.finished();
        for request in &finished {
            if let Some(Open::Chunk(token)) = self.open.remove(request) {
                let left = self.chunks.get_mut(&token).expect("a transfer counts its chunks first");
                *left -= 1;
                if *left == 0 {
                    self.moved.push(token);
                }
            }
        }
        !finished.is_empty()
    }

    /// Waits for every operation.
    fn flush(&mut self, meanwhile: &mut dyn FnMut(&mut Self)) {
        let mut pause = Pause::new();
        while !self.open.is_empty() {
            if self.poll() {
                pause = Pause::new();
            } else {
                meanwhile(self);
                pause.pause();
            }
        }
    }

    fn start_meeting(&mut self, ballot: Ballot) {
        let Ballots { own, greatest: all } = &mut *self.ballots;
        *own = ballot.to_words();
        // SAFETY: the ballots are boxed, and the line is flushed before they are used or freed.
        let request = unsafe { self.wire.start(WireOperation::Max { own, all }) };
        self.open.insert(request, Open::Awaited);
    }

    /// Every rank's report, less the empty ones. None is longer than `longest`.
    fn gather<T: DeserializeOwned>(&mut self, mut own: Vec<u8>, longest: usize) -> Result<Vec<T>> {
        if longest == 0 {
            return Ok(Vec::new());
        }
        // JSON may end in spaces, and ours never starts with one.
        own.resize(longest, b' ');
        let mut all = vec![0; longest * self.wire.ranks()];
        // SAFETY: both are left alone until the line is flushed.
        let request = unsafe { self.wire.start(WireOperation::Gather { own: &own, all: &mut all }) };
        self.open.insert(request, Open::Awaited);
        self.flush(&mut |_| {});
        let made = all.chunks(longest).filter(|report| report[0] != b' ');
        let reports: Result<_, _> = made.map(serde_json::from_slice).collect();
        reports.map_err(|error| {
            Error::Cluster(format!("a rank sent something that this one cannot read: {error}"))
        })
    }

    fn post(&mut self, to: usize, tag: Tag, bytes: Vec<u8>) {
        // SAFETY: the bytes are kept until the request is finished.
        let request = unsafe { self.wire.start(WireOperation::Send { to, tag: tag as u32, bytes: &bytes }) };
        self.open.insert(request, Open::Keeping(bytes));
    }

    fn post_to_others(&mut self, tag: Tag, bytes: &[u8]) {
        let rank = self.wire.rank();
        (0..self.wire.ranks()).filter(|&to| to != rank).for_each(|to| self.post(to, tag, bytes.to_vec()));
    }
}

/// The lines of the channels that were dropped, each until the other ranks know.
#[derive(Default)]
struct Parted(Mutex<Vec<Line>>);

impl Drop for Parted {
    fn drop(&mut self) {
        self.0.get_mut().iter_mut().for_each(|line| line.flush(&mut |_| {}));
    }
}

pub(in crate::run) struct Channel {
    /// `None` only while it is dropped.
    line: Option<Line>,
    broken: Option<Error>,
    parted: Arc<Parted>,
}

/// Gives a message for all other ranks, if there is one to send now.
pub(in crate::run) type Warning<'a> = &'a mut dyn FnMut() -> Option<Cause>;

impl Channel {
    pub(super) fn new(wire: Box<dyn Wire>) -> Self {
        Self { line: Some(Line::new(wire)), broken: None, parted: Arc::default() }
    }

    /// Another channel among the same ranks, which must all have just met.
    pub(super) fn fork(&self) -> Self {
        self.parted.0.lock().retain_mut(|line| {
            line.poll();
            !line.open.is_empty()
        });
        let mut fork = Self::new(self.wire().duplicate());
        fork.parted = self.parted.clone();
        fork
    }

    fn line(&mut self) -> &mut Line {
        self.line.as_mut().expect("a channel keeps its line until it is dropped")
    }

    fn wire(&self) -> &dyn Wire {
        &*self.line.as_ref().expect("a channel keeps its line until it is dropped").wire
    }

    pub fn rank(&self) -> usize {
        self.wire().rank()
    }

    pub fn ranks(&self) -> usize {
        self.wire().ranks()
    }

    /// How many transfers can be told apart between two meetings.
    pub fn most_transfers(&self) -> usize {
        (self.wire().largest_tag() - DATA_TAGS) as usize
    }

    /// Meets, and returns the greatest `value` and each report that was made, by rank.
    pub fn meet<T: DeserializeOwned>(
        &mut self,
        purpose: Purpose,
        value: u64,
        report: Option<&impl Serialize>,
        warning: Warning<'_>,
    ) -> Result<(u64, Vec<T>)> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        let own = report.map_or_else(Vec::new, encode);
        let line = self.line();
        line.start_meeting(Ballot::new(purpose, value, own.len()));
        line.flush(&mut |line| {
            if let Some(cause) = warning() {
                line.post_to_others(Tag::Cancel, &encode(&cause));
            }
        });
        let greatest = Ballot::from_words(line.ballots.greatest);
        let reports = greatest.check().and_then(|()| line.gather(own, greatest.report_bytes as usize));
        self.broken = reports.as_ref().err().cloned();
        Ok((greatest.value, reports?))
    }

    /// Meets, and returns the greatest value, or an error if any rank has one. Values take 63 bits.
    pub fn agree(&mut self, purpose: Purpose, outcome: Result<u64>) -> Result<u64> {
        let cause = outcome.as_ref().err().map(|error| Cause::new(error, self.rank()));
        let met = self.meet(purpose, *outcome.as_ref().unwrap_or(&0), cause.as_ref(), &mut || None);
        let (value, causes) = met.map_err(|error| outcome.clone().err().unwrap_or(error))?;
        blame(outcome.err(), causes).map_or(Ok(value), Err)
    }

    /// Meets, and returns every rank's value, or an error if any rank has one.
    pub fn gather<T: Serialize + DeserializeOwned>(
        &mut self,
        purpose: Purpose,
        own: Result<&T>,
    ) -> Result<Vec<T>> {
        let report = own.as_ref().map_err(|error| Cause::new(error, self.rank()));
        let (_, reports) = self.meet::<Result<T, Cause>>(purpose, 0, Some(&report), &mut || None)?;
        let causes = reports.iter().filter_map(|report| report.as_ref().err().cloned());
        blame(own.err(), causes).map_or_else(|| Ok(reports.into_iter().flatten().collect()), Err)
    }

    pub fn post(&mut self, to: usize, tag: Tag, message: &impl Serialize) {
        self.line().post(to, tag, encode(message));
    }

    /// Tells the other ranks to stop.
    pub fn warn(&mut self, cause: &Cause) {
        self.line().post_to_others(Tag::Cancel, &encode(cause));
    }

    /// A message that was posted, if one has arrived.
    pub fn take<T: DeserializeOwned>(&mut self, tag: Tag) -> Option<T> {
        let (_, bytes) = self.line().wire.take(tag as u32)?;
        Some(serde_json::from_slice(&bytes).expect("ranks of one version read each other's messages"))
    }

    /// Waits for a message that is known to have been posted.
    pub fn expect<T: DeserializeOwned>(&mut self, tag: Tag) -> T {
        let pause = Pause::new();
        loop {
            match self.take(tag) {
                Some(message) => return message,
                None => pause.pause(),
            }
        }
    }

    /// Starts to send the data of a transfer, or to receive it. [`moved`](Self::moved) gives `token`
    /// when that is over.
    ///
    /// # Safety
    ///
    /// The bytes must stay allocated until then, with no other writer, nor any reader if they arrive.
    pub unsafe fn transfer(&mut self, index: u32, peer: usize, sends: bool, bytes: *mut [u8], token: u32) {
        let line = self.line();
        let tag = DATA_TAGS + index;
        line.chunks.insert(token, chunks(bytes).count());
        line.moved.extend(bytes.is_empty().then_some(token));
        // Messages with one tag arrive in the order sent.
        for chunk in chunks(bytes) {
            // SAFETY: the caller vouches for the memory.
            let request = unsafe {
                line.wire.start(if sends {
                    WireOperation::Send { to: peer, tag, bytes: &*chunk }
                } else {
                    WireOperation::Receive { from: peer, tag, bytes: &mut *chunk }
                })
            };
            line.open.insert(request, Open::Chunk(token));
        }
    }

    /// Whether any message or data is on its way.
    pub fn is_moving(&mut self) -> bool {
        !self.line().open.is_empty()
    }

    /// Moves messages and data along.
    pub fn moved(&mut self) -> Movement {
        let line = self.line();
        let has_progressed = line.poll();
        Movement { has_progressed, finished: std::mem::take(&mut line.moved) }
    }

    /// Copies each of rank 0's slices to the others' of the same length.
    ///
    /// # Safety
    ///
    /// They must be allocated, and nothing else may use them meanwhile.
    pub unsafe fn broadcast(&mut self, slices: &[*mut [u8]]) {
        let line = self.line();
        for chunk in slices.iter().flat_map(|&bytes| chunks(bytes)) {
            // SAFETY: the caller vouches for the memory, and the line is flushed.
            let request = unsafe { line.wire.start(WireOperation::Broadcast(&mut *chunk)) };
            line.open.insert(request, Open::Awaited);
            if line.open.len() >= CHUNKS {
                line.flush(&mut |_| {});
            }
        }
        self.flush();
    }

    /// Waits until all that was posted is on its way.
    pub fn flush(&mut self) {
        self.line().flush(&mut |_| {});
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let Some(mut line) = self.line.take() else { return };
        if self.broken.is_none() {
            line.start_meeting(Ballot::leaving(line.wire.rank()));
        }
        self.parted.0.lock().push(line);
    }
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).unwrap_or_else(|error| format!("{:?}", error.to_string()).into_bytes())
}

fn chunks(bytes: *mut [u8]) -> impl Iterator<Item = *mut [u8]> {
    let size = (bytes.len() / CHUNKS).clamp(SMALLEST_CHUNK, LARGEST_CHUNK);
    (0..bytes.len()).step_by(size).map(move |start| {
        std::ptr::slice_from_raw_parts_mut(
            bytes.cast::<u8>().wrapping_add(start),
            size.min(bytes.len() - start),
        )
    })
}
