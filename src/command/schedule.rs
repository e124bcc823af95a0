//! `clflow schedule`.

use std::path::PathBuf;
use std::time::Duration;

use crate::Machine;
use crate::file::dag::{Dag, Processor};
use crate::plan::policy::Budget;
use crate::run::Devices;
use clap::Args;

use crate::command::failure::{Failure, Outcome};
use crate::command::options::{self, PolicyOption};
use crate::command::progress;

#[derive(Args)]
pub struct Arguments {
    /// A JSON file of tasks with their costs on each processor, or a workflow in WfFormat
    #[arg(value_name = "DAG")]
    path: PathBuf,
    #[command(flatten)]
    placement: PolicyOption,
    /// The machine file whose devices a WfFormat workflow is placed on
    #[arg(long, value_name = "FILE")]
    machine: Option<PathBuf>,
    /// Roughly how long the default policy may search [default: 0.5s]
    #[arg(long, value_name = "TIME", value_parser = options::duration)]
    search: Option<Duration>,
}

pub fn main(arguments: &Arguments) -> Outcome {
    let dag = match &arguments.machine {
        Some(path) => {
            Dag::load_on(&arguments.path, &processors(&options::read_machine(path, &Devices::All)?))
        }
        None => Dag::load(&arguments.path),
    };
    let dag = dag.map_err(|error| {
        let hint = if error.needs_processors() {
            " with `--machine FILE`, as `clflow devices --json` writes"
        } else {
            ""
        };
        Failure::refused(format!("{error}{hint}"))
    })?;
    let budget =
        arguments.search.map_or(Budget::DEFAULT, |time| Budget::from_micros(time.as_secs_f64() * 1e6));
    let schedule =
        progress::during("scheduling", || arguments.placement.policy.schedule(dag.problem(), budget));
    crate::command::print(dag.schedule_json(&schedule))
}

/// A workflow's recorded times are taken to be those of the slowest device.
fn processors(machine: &Machine) -> Vec<Processor> {
    let slowest = machine.devices.iter().map(|device| device.speed.gflops).fold(f64::INFINITY, f64::min);
    (machine.devices.iter().enumerate())
        .map(|(index, device)| Processor {
            name: format!("{index}: {}", device.name),
            speed: device.speed.gflops / slowest,
            bandwidth: device.link.gb_s * 1e9,
            latency: device.link.latency_us * 1e-6,
        })
        .collect()
}
