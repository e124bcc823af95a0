//! The ways to run an application, behind one interface so that all are timed alike.

use std::hint::black_box;
use std::time::{Duration, Instant};

use clflow::{Graph, Pipeline};

use crate::application::{self, Contents, Result};
use crate::script::{Command, Script, Stage};

/// Enough for a pipeline to learn its costs, and for an idle GPU to raise its clocks.
const WARM_UP: Effort = Effort { runs: 3, time: Duration::from_millis(50) };
/// Keeps sixteen applications, timed four ways, to about half a minute.
const MEASUREMENT: Effort = Effort { runs: 5, time: Duration::from_millis(250) };

/// At least so many runs, for at least so long.
struct Effort {
    runs: usize,
    time: Duration,
}

pub trait Runner {
    /// Puts the inputs in the host memory that they are uploaded from.
    fn set_inputs(&mut self, inputs: &Contents) -> Result<()>;
    /// Returns once the outputs are in host memory.
    fn run(&mut self) -> Result<()>;
    fn outputs(&mut self) -> Result<Contents>;

    /// The median time of a run, after warming up.
    fn median(&mut self, inputs: &Contents) -> Result<Duration> {
        let mut sample = |effort: Effort| -> Result<Vec<Duration>> {
            let began = Instant::now();
            let mut times = Vec::new();
            while times.len() < effort.runs || began.elapsed() < effort.time {
                // A run may have replaced an input by an output.
                self.set_inputs(inputs)?;
                let start = Instant::now();
                self.run()?;
                times.push(start.elapsed());
            }
            Ok(times)
        };
        sample(WARM_UP)?;
        let mut times = sample(MEASUREMENT)?;
        times.sort();
        Ok(times[times.len() / 2])
    }
}

pub struct Clflow {
    pub graph: Graph,
    pub pipeline: Pipeline,
}

impl Runner for Clflow {
    fn set_inputs(&mut self, inputs: &Contents) -> Result<()> {
        application::set_inputs(&mut self.pipeline, &self.graph, inputs)
    }

    fn run(&mut self) -> Result<()> {
        self.pipeline.run()?;
        for output in self.graph.buffers().filter(|buffer| buffer.is_output()) {
            black_box(self.pipeline.get_bytes(output.id())?);
        }
        Ok(())
    }

    fn outputs(&mut self) -> Result<Contents> {
        application::outputs(&self.pipeline, &self.graph)
    }
}

/// A device that has prepared the sequences of a script.
pub trait Device {
    /// Starts a sequence, to follow those already started.
    fn start(&mut self, sequence: usize) -> Result<()>;
    fn wait(&mut self) -> Result<()>;
    /// The pinned memory of an allocation that is transferred.
    ///
    /// # Safety
    /// Nothing may have been started since the last wait.
    unsafe fn host(&mut self, allocation: usize) -> &mut [u8];
}

/// Plays a script on a device.
pub struct Peer<'s, D> {
    script: &'s Script,
    device: D,
    launches_by_sequence: Vec<usize>,
    /// How many kernels the last run launched.
    pub launches: usize,
}

impl<'s, D: Device> Peer<'s, D> {
    pub fn new(script: &'s Script, device: D) -> Self {
        let is_launch = |command: &&Command| matches!(command, Command::Launch(_));
        let launches = script.sequences.iter().map(|sequence| sequence.iter().filter(is_launch).count());
        Self { script, device, launches_by_sequence: launches.collect(), launches: 0 }
    }

    fn play(&mut self, stages: &[Stage]) -> Result<()> {
        for stage in stages {
            match stage {
                Stage::Sequence(sequence) => {
                    self.device.start(*sequence)?;
                    self.launches += self.launches_by_sequence[*sequence];
                }
                Stage::While(looped) => {
                    let mut rounds = 0;
                    while (rounds == 0 && looped.starts_set)
                        || self.host(looped.flag)?[..looped.flag_bytes].iter().any(|&byte| byte != 0)
                    {
                        if rounds == looped.most_rounds {
                            return Err(format!("a `while` needs more than {rounds} rounds").into());
                        }
                        self.play(&looped.body)?;
                        rounds += 1;
                    }
                }
            }
        }
        Ok(())
    }

    fn host(&mut self, allocation: usize) -> Result<&mut [u8]> {
        self.device.wait()?;
        // SAFETY: it has just waited.
        Ok(unsafe { self.device.host(allocation) })
    }
}

impl<D: Device> Runner for Peer<'_, D> {
    fn set_inputs(&mut self, inputs: &Contents) -> Result<()> {
        for (name, &allocation) in &self.script.inputs {
            self.host(allocation)?.copy_from_slice(&inputs[name]);
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        self.launches = 0;
        self.play(&self.script.stages)?;
        self.device.wait()
    }

    fn outputs(&mut self) -> Result<Contents> {
        let outputs = self.script.outputs.iter();
        outputs.map(|(name, &allocation)| Ok((name.clone(), self.host(allocation)?.to_vec()))).collect()
    }
}
